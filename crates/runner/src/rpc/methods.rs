//! Which request does what.

use std::sync::Arc;

use cinnabar_protocol::{
    method::{Empty, QuiescePhase},
    rpc::{RefusalKind, Request, RpcError},
};
use serde::Serialize;
use serde_json::Value;

use super::Server;
use crate::Session;

fn value(result: impl Serialize) -> Value {
    serde_json::json!(result)
}

impl Server<'_> {
    /// `None` if the answer comes later, or never.
    pub(super) async fn request(&mut self, id: u64, method: &str, params: Value) -> Result<Option<Value>, RpcError> {
        let request = Request::parse(method, params);
        let is_known = !matches!(&request, Err(error) if error.code == RpcError::METHOD_NOT_FOUND);
        if is_known && method != "initialize" && self.peer.capabilities.get().is_none() {
            return Err(RpcError::new(RpcError::NOT_INITIALIZED, "call initialize first"));
        }
        let request = match request? {
            Request::Initialize(params) => return Ok(self.initialize(params).await?.map(value)),
            Request::Claim(params) => return Ok(Some(value(self.claim(params).await?))),
            request => request,
        };
        let unclaimed = || RpcError::refused(RefusalKind::Claim, "this runner is unclaimed; call session/claim first");
        let session = Arc::clone(&self.session.as_ref().ok_or_else(unclaimed)?.0);
        // A rewind waits for the running turn's end, which may wait for an answer of the host's.
        if matches!(
            request,
            Request::Leave(_)
                | Request::McpAction(_)
                | Request::SetKit(_)
                | Request::AgentStop(_)
                | Request::Rewind(_)
                | Request::FileRestore(_)
        ) {
            self.in_background(id, async move { steer(&session, id, request).await });
            // It takes its place before the next request can start a turn.
            tokio::task::yield_now().await;
            return Ok(None);
        }
        steer(&session, id, request).await.map(Some)
    }
}

/// The requests for a session that is open, from its host or from a window.
pub async fn steer(session: &Arc<Session>, id: u64, request: Request) -> Result<Value, RpcError> {
    match request {
        Request::SetModel(_) | Request::SetEffort(_) => session.unless_debugging("change its model or its effort")?,
        Request::Rewind(_) | Request::FileRestore(_) => session.unless_debugging("rewind")?,
        _ => {}
    }
    Ok(match request {
        Request::Initialize(_) | Request::Claim(_) => {
            return Err(RpcError::refused(RefusalKind::AlreadyInitialized, "this runner has a session already"));
        }
        Request::Facts(_) => value(session.facts().await),
        Request::QueueAdd(row) => value(session.add(row).await?),
        Request::QueueWithdraw(params) => value(session.withdraw(params.id).await?),
        Request::SendNow(_) => value(session.send_now().await?),
        Request::Interrupt(params) => value(session.interrupt(params)),
        Request::ShellBackground(_) => value(session.background_shell()?),
        Request::SetModel(params) => {
            value(session.set_model(id, &params.model.or(params.words).unwrap_or_default()).await?)
        }
        Request::SetEffort(params) => value(session.set_effort(id, &params.effort).await?),
        Request::SetMode(params) => value(session.set_mode(&params.mode).await?),
        Request::PauseGate(params) => value(session.pause(params.paused)),
        Request::Leave(_) => value(session.leave().await?),
        Request::Quiesce(params) => {
            let result = session.quiesce(params).await?;
            if result.phase == QuiescePhase::Committed {
                session.halt.cancel();
            }
            value(result)
        }
        Request::McpTools(params) => value(session.mcp_tools(params.name)),
        Request::McpAction(params) => value(session.mcp_action(params).await),
        Request::SetKit(params) => value(session.set_kit(params.kit).await?),
        Request::Rewind(params) => value(session.rewind(params).await),
        Request::FileRestore(params) => value(session.file_restore(params).await?),
        Request::SetSpawnSwitch(params) => value(session.set_spawn_switch(id, params).await?),
        Request::AgentStop(params) => value(session.stop_agent(params).await?),
        Request::AgentResume(params) => value(session.resume_agent(params).await?),
        Request::ScheduleRoster(params) => {
            session.live().schedules.roster = Some(params.schedules);
            value(Empty {})
        }
    })
}
