//! The Agent Client Protocol, for editors. To the daemon and the runners, the adapter is one more window.

mod asks;
mod calls;
mod host;
mod input;
mod menus;
mod runner;
mod session;
mod teller;

use std::{collections::HashMap, path::Path, sync::Arc};

use agent_client_protocol_schema::{ProtocolVersion, v1 as acp};
use cinnabar_protocol::{
    SessionId,
    rpc::{RpcError, notification, parse},
};
use cinnabar_runner::rpc::{Line, Link, Message, Wire};
use serde_json::{Value, json};
use tokio::sync::mpsc;

pub use crate::host::Host;
use crate::session::{Opening, Order, Session};

/// The protocol's code for something that does not exist.
const NOT_FOUND: i32 = -32002;
/// How many requests may wait for one session.
const MAX_ORDERS: usize = 256;

struct Adapter {
    host: Arc<Host>,
    editor: Arc<Wire>,
    is_initialized: bool,
    sessions: HashMap<SessionId, mpsc::Sender<Order>>,
}

/// Returns at the end of the editor's input.
pub async fn serve(host: Host, link: Arc<dyn Link>, mut lines: mpsc::Receiver<Line>) {
    let editor = Arc::new(Wire::new(link, |id| json!({ "requestId": id })));
    let (host, sessions) = (Arc::new(host), HashMap::new());
    let mut adapter = Adapter { host, editor: Arc::clone(&editor), is_initialized: false, sessions };
    while let Some(line) = lines.recv().await {
        match Message::<Value>::of(line) {
            Ok(Message::Request { id, method, params }) => {
                if let Err(error) = adapter.request(id.clone(), &method, params) {
                    editor.respond(id, Err(error));
                }
            }
            Ok(Message::Notification { method, params }) => {
                if let Err(error) = adapter.notification(&method, params) {
                    tracing::debug!(method, error.message, "a notification is passed over");
                }
            }
            Ok(Message::Response { id, answer }) => editor.answered(id.as_u64().unwrap_or_default(), answer),
            Err((id, error)) => editor.respond(id, Err(error)),
        }
    }
}

impl Adapter {
    /// Never waits: whoever carries the request out answers it.
    fn request(&mut self, id: Value, method: &str, params: Value) -> Result<(), RpcError> {
        match method {
            "initialize" => {
                parse::<acp::InitializeRequest>(params)?;
                self.is_initialized = true;
                self.editor.respond(id, Ok(json!(greeting())));
                Ok(())
            }
            _ if !self.is_initialized => Err(RpcError::new(RpcError::INVALID_REQUEST, "call initialize first")),
            "session/new" => {
                let acp::NewSessionRequest { cwd, mcp_servers, .. } = parse(params)?;
                self.open(id, SessionId::generate(), Opening::New, &cwd, &mcp_servers)
            }
            "session/load" => {
                let acp::LoadSessionRequest { session_id, cwd, mcp_servers, .. } = parse(params)?;
                self.open(id, own_id(&session_id)?, Opening::Load, &cwd, &mcp_servers)
            }
            "session/resume" => {
                let acp::ResumeSessionRequest { session_id, cwd, mcp_servers, .. } = parse(params)?;
                self.open(id, own_id(&session_id)?, Opening::Resume, &cwd, &mcp_servers)
            }
            "session/list" => {
                let (request, host, editor) = (parse(params)?, Arc::clone(&self.host), Arc::clone(&self.editor));
                tokio::spawn(async move { editor.respond(id, host.list(request).await.map(|page| json!(page))) });
                Ok(())
            }
            "session/prompt" => {
                let acp::PromptRequest { session_id, prompt, .. } = parse(params)?;
                self.order(own_id(&session_id)?, Order::Prompt(id, input::blocks(prompt)?))
            }
            "session/set_mode" => {
                let acp::SetSessionModeRequest { session_id, mode_id, .. } = parse(params)?;
                self.order(own_id(&session_id)?, Order::SetMode(id, mode_id.0.to_string()))
            }
            "session/close" => {
                let session = own_id(&parse::<acp::CloseSessionRequest>(params)?.session_id)?;
                self.order(session, Order::Close(id))?;
                self.sessions.remove(&session);
                Ok(())
            }
            _ => Err(RpcError::no_method(method)),
        }
    }

    fn notification(&self, method: &str, params: Value) -> Result<(), RpcError> {
        match method {
            "session/cancel" => {
                self.order(own_id(&parse::<acp::CancelNotification>(params)?.session_id)?, Order::Cancel(None))
            }
            notification::CANCEL => {
                let cancel = |id: &SessionId| self.order(*id, Order::Cancel(Some(params["requestId"].clone())));
                self.sessions.keys().map(cancel).fold(Ok(()), Result::and)
            }
            _ => Err(RpcError::no_method(method)),
        }
    }

    fn open(
        &mut self,
        request: Value,
        id: SessionId,
        opening: Opening,
        cwd: &Path,
        servers: &[acp::McpServer],
    ) -> Result<(), RpcError> {
        let ticket = self.host.ticket(id, input::folder(cwd)?, input::servers(servers)?);
        self.sessions.retain(|_, orders| !orders.is_closed());
        self.sessions.entry(id).or_insert_with(|| {
            let (sender, orders) = mpsc::channel(MAX_ORDERS);
            tokio::spawn(Session::new(Arc::clone(&self.host), Arc::clone(&self.editor), ticket).serve(orders));
            sender
        });
        self.order(id, Order::Open(request, opening))
    }

    fn order(&self, id: SessionId, order: Order) -> Result<(), RpcError> {
        let orders = self.sessions.get(&id).filter(|orders| !orders.is_closed()).ok_or_else(|| not_open(id))?;
        let busy = |_| RpcError::new(RpcError::INVALID_REQUEST, "too many requests wait for that session; try again");
        orders.try_send(order).map_err(busy)
    }
}

fn own_id(id: &acp::SessionId) -> Result<SessionId, RpcError> {
    id.0.parse().map_err(|_| RpcError::new(NOT_FOUND, format!("there is no session {:.100}", id.0)))
}

fn not_open(id: SessionId) -> RpcError {
    RpcError::new(NOT_FOUND, format!("session {id} is not open; load it first"))
}

/// There is one version to offer, and an editor that lacks it hangs up.
fn greeting() -> acp::InitializeResponse {
    let sessions = acp::SessionCapabilities::new()
        .list(acp::SessionListCapabilities::new())
        .resume(acp::SessionResumeCapabilities::new())
        .close(acp::SessionCloseCapabilities::new());
    let capabilities = acp::AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(acp::PromptCapabilities::new().image(true).embedded_context(true))
        .mcp_capabilities(acp::McpCapabilities::new().http(true))
        .session_capabilities(sessions);
    let info = acp::Implementation::new("cinnabar", env!("CARGO_PKG_VERSION")).title("Cinnabar");
    acp::InitializeResponse::new(ProtocolVersion::V1).agent_capabilities(capabilities).agent_info(info)
}
