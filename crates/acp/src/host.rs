//! The way to the daemon, which gives sessions their runners and lists them.

use std::{path::PathBuf, sync::Arc};

use agent_client_protocol_schema::v1 as acp;
use cinnabar_config::Inline;
use cinnabar_link::{Inbox, Link, daemon};
use cinnabar_os::{Env, clock, git, path, socket::Sockets};
use cinnabar_protocol::{
    SessionId,
    board::Card,
    method::Empty,
    rpc::{Method, RpcError},
    window::{self, Admission, Listing, Search},
};
use cinnabar_runner::Launch;
use serde_json::json;
use tokio::sync::Mutex;

use crate::NOT_FOUND;

const PAGE_SESSIONS: usize = 100;

pub struct Host {
    sockets: Sockets,
    executable: PathBuf,
    env: Env,
    launch: Launch,
    /// While this is open, the daemon counts the editor as a window.
    daemon: Mutex<Option<Arc<Link>>>,
}

/// What it takes to give one session a runner.
pub struct Ticket {
    pub id: SessionId,
    pub launch: Launch,
    folder: String,
}

impl Host {
    pub fn new(sockets: Sockets, executable: PathBuf, env: Env, launch: Launch) -> Self {
        Self { sockets, executable, env, launch, daemon: Mutex::default() }
    }

    pub(crate) fn ticket(&self, id: SessionId, folder: String, servers: Inline) -> Ticket {
        let mut launch = self.launch.clone();
        launch.servers.push(servers);
        Ticket { id, launch, folder }
    }

    async fn ask<M: Method>(&self, params: &M::Params) -> Result<M::Result, RpcError> {
        let link = {
            let mut held = self.daemon.lock().await;
            match held.as_ref().filter(|link| !link.is_closed()) {
                Some(link) => Arc::clone(link),
                None => {
                    let reached = daemon::reach::<window::Hello>(&self.sockets, &self.executable, &self.env, &Empty {});
                    Arc::clone(held.insert(reached.await.map_err(RpcError::internal)?.0))
                }
            }
        };
        link.call::<M>(params).await
    }

    /// Links to the session's runner, which is started if there is none.
    pub(crate) async fn admit(&self, ticket: &Ticket, is_new: bool) -> Result<(Arc<Link>, Inbox), RpcError> {
        let (id, folder) = (ticket.id, ticket.folder.clone());
        // An admission would make a session that does not exist.
        if !is_new {
            let found = self.ask::<window::Find>(&Search { name: id.to_string(), folder: folder.clone() }).await;
            found.map_err(|error| RpcError { code: NOT_FOUND, ..error })?;
        }
        let admission = Admission {
            id,
            executable: self.executable.display().to_string(),
            env: self.env.pack(),
            folder,
            launch: json!(if is_new { ticket.launch.clone() } else { ticket.launch.for_others() }),
            choice: Default::default(),
            copy_of: None,
            // An editor opens a session for each empty panel, and those must not pile up.
            newborn: false,
            note: None,
        };
        let admitted = self.ask::<window::Admit>(&admission).await?;
        Link::connect(admitted.socket.as_ref()).await.map_err(RpcError::internal)
    }

    pub(crate) async fn list(&self, request: acp::ListSessionsRequest) -> Result<acp::ListSessionsResponse, RpcError> {
        let stale = |_| RpcError::invalid(vec!["cursor".to_owned()], "it is not one that was given".to_owned());
        let start = request.cursor.map_or(Ok(0), |cursor| cursor.parse::<u32>()).map_err(stale)? as usize;
        let project = request.cwd.as_deref().map(|cwd| git::project_root(&path::resolve(cwd)).display().to_string());
        let end = start + PAGE_SESSIONS;
        let cards = self.ask::<window::List>(&Listing { project, limit: Some(end + 1), with_released: true }).await?;
        let next = (cards.len() > end).then(|| end.to_string());
        let info = |card: Card| {
            let cwd = request.cwd.clone().unwrap_or(card.project.into());
            acp::SessionInfo::new(card.id.to_string(), cwd).title(card.label).updated_at(clock::rfc3339(card.since))
        };
        Ok(acp::ListSessionsResponse::new(cards.into_iter().take(end).skip(start).map(info).collect())
            .next_cursor(next))
    }
}
