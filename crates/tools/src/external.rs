//! What tools reach through the runner: MCP servers, and the files and terminals of a host's editor.

use std::{path::Path, sync::Arc};

use anyhow::Result;
use async_trait::async_trait;
use cinnabar_protocol::host::{TerminalCreate, TerminalExit, TerminalOutput};
use cinnabar_session::ToolSpec;
use serde_json::{Map, Value};

use crate::{Access, Action, Output, View};

pub struct ServerTool {
    pub spec: ToolSpec,
    pub read_only: bool,
}

#[async_trait]
pub trait Servers: Send + Sync {
    /// In order of name.
    fn tools(&self) -> Vec<ServerTool>;

    /// The names of the servers whose tools are not known yet.
    fn connecting(&self) -> Vec<String>;

    /// Whether a tool is offered, or its server is still connecting.
    fn may_offer(&self, name: &str) -> bool;

    /// Returns when no server is connecting, or at a deadline.
    async fn settled(&self);

    async fn call(&self, name: &str, input: Map<String, Value>, view: &View) -> Result<Output>;
}

pub(crate) struct ServerCall {
    pub servers: Arc<dyn Servers>,
    pub name: String,
    pub input: Map<String, Value>,
}

#[async_trait]
impl Action for ServerCall {
    fn access(&self, _: &View) -> Result<Access> {
        Ok(Access::Server {
            read_only: self.servers.tools().iter().any(|tool| tool.spec.name == self.name && tool.read_only),
        })
    }

    async fn run(self: Box<Self>, view: View) -> Result<Output> {
        self.servers.call(&self.name, self.input, &view).await
    }
}

/// A host that holds unsaved buffers, or shows commands in terminals of its own.
#[async_trait]
pub trait Editor: Send + Sync {
    fn reads_files(&self) -> bool;

    fn writes_files(&self) -> bool;

    fn has_terminals(&self) -> bool;

    async fn read(&self, path: &Path) -> Result<String>;

    async fn write(&self, path: &Path, text: &str) -> Result<()>;

    /// Returns the terminal's id.
    async fn create_terminal(&self, request: TerminalCreate) -> Result<String>;

    async fn await_terminal(&self, id: &str) -> Result<TerminalExit>;

    async fn kill_terminal(&self, id: &str) -> Result<()>;

    /// Returns all that the terminal has shown, and gives it back to the host.
    async fn release_terminal(&self, id: &str) -> Result<TerminalOutput>;
}
