//! The session's MCP servers, as the tools see them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use cinnabar_mcp::{Hub, McpTool, Progress, ServerState};
use cinnabar_protocol::{
    facts::McpState,
    row::{ToolStatus, ToolUpdate, UpdateSource},
};
use cinnabar_session::{ToolSpec, mcp::ServerSpec};
use cinnabar_tools::{Output, ServerTool, Servers, View};
use futures_util::future::join_all;
use serde_json::{Map, Value};

/// How long ToolSearch waits for servers that are still connecting.
const SEARCH_PATIENCE: Duration = Duration::from_secs(10);

/// By the role's name, and then by the server's.
pub type RoleServers = BTreeMap<String, BTreeMap<String, ServerSpec>>;

/// The session's hub, and then that of a crewmate's role. No two have a server of one name.
pub struct Served(pub Vec<Hub>);

impl Served {
    /// `None` if there are no servers.
    pub fn by<'a>(hubs: impl IntoIterator<Item = &'a Hub>) -> Option<Arc<dyn Servers>> {
        let hubs = Vec::from_iter(hubs.into_iter().filter(|hub| !hub.status().is_empty()).cloned());
        (!hubs.is_empty()).then(|| Arc::new(Self(hubs)) as _)
    }
}

pub fn offered(tool: McpTool) -> ServerTool {
    let spec = ToolSpec { name: tool.registered_as, description: tool.description, schema: tool.schema };
    ServerTool { spec, read_only: tool.read_only }
}

#[async_trait]
impl Servers for Served {
    fn tools(&self) -> Vec<ServerTool> {
        self.0.iter().flat_map(Hub::tools).map(offered).collect()
    }

    fn connecting(&self) -> Vec<String> {
        self.0
            .iter()
            .flat_map(Hub::status)
            .filter(|server| server.state == ServerState::Pending)
            .map(|server| server.name)
            .collect()
    }

    fn may_offer(&self, name: &str) -> bool {
        self.0.iter().any(|hub| hub.may_offer(name))
    }

    async fn settled(&self) {
        join_all(self.0.iter().map(|hub| hub.settled(SEARCH_PATIENCE))).await;
    }

    async fn call(&self, name: &str, input: Map<String, Value>, view: &View) -> Result<Output> {
        let tell = Arc::clone(&view.progress);
        let progress = move |Progress { progress, total, message }| {
            tell(ToolUpdate {
                source: UpdateSource::Mcp,
                progress: Some(progress),
                total,
                line: message,
                ..ToolUpdate::default()
            });
        };
        let hub = self.0.iter().find(|hub| hub.may_offer(name)).unwrap_or(&self.0[0]);
        let answer = match hub.call(name, input, Arc::new(progress), view.cancel.clone()).await {
            Err(_) if view.cancel.is_cancelled() => {
                return Ok(Output {
                    status: ToolStatus::Aborted,
                    ..Output::ok("Interrupted, so its outcome is unknown.")
                });
            }
            answer => answer?,
        };
        let mut output = Output {
            status: if answer.is_error { ToolStatus::Error } else { ToolStatus::Ok },
            ..Output::ok(answer.text)
        };
        for bytes in answer.images {
            let name = format!("from {name}");
            match tokio::task::spawn_blocking(move || cinnabar_tools::picture(&name, &bytes)).await? {
                Ok(picture) => output.pictures.push(picture),
                Err(why) => output.text += &format!("\n[an image is left out: {why:#}]"),
            }
        }
        Ok(output)
    }
}

pub fn state(state: ServerState) -> McpState {
    match state {
        ServerState::Pending => McpState::Pending,
        ServerState::Connected => McpState::Connected,
        ServerState::NeedsAuth => McpState::NeedsAuth,
        ServerState::Failed => McpState::Failed,
        ServerState::Disabled => McpState::Disabled,
    }
}
