//! The session's MCP servers, as the tools see them.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use cinnabar_mcp::{Hub, McpTool, Progress, ServerState};
use cinnabar_protocol::{
    facts::McpState,
    row::{ToolStatus, ToolUpdate, UpdateSource},
};
use cinnabar_session::ToolSpec;
use cinnabar_tools::{Output, ServerTool, Servers, View};
use serde_json::{Map, Value};

/// How long ToolSearch waits for servers that are still connecting.
const SEARCH_PATIENCE: Duration = Duration::from_secs(10);

pub struct Served(pub Hub);

pub fn offered(tool: McpTool) -> ServerTool {
    let spec = ToolSpec { name: tool.registered_as, description: tool.description, schema: tool.schema };
    ServerTool { spec, read_only: tool.read_only }
}

#[async_trait]
impl Servers for Served {
    fn tools(&self) -> Vec<ServerTool> {
        self.0.tools().into_iter().map(offered).collect()
    }

    fn connecting(&self) -> Vec<String> {
        self.0
            .status()
            .into_iter()
            .filter(|server| server.state == ServerState::Pending)
            .map(|server| server.name)
            .collect()
    }

    fn may_offer(&self, name: &str) -> bool {
        self.0.may_offer(name)
    }

    async fn settled(&self) {
        self.0.settled(SEARCH_PATIENCE).await;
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
        let answer = match self.0.call(name, input, Arc::new(progress), view.cancel.clone()).await {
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
