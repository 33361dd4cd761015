//! The MCP servers that `--debug-mcp` names: the user's own, over HTTP, and only their direct tools.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use cinnabar_config::Loader;
use cinnabar_os::Env;
use cinnabar_protocol::facts::McpState;
use cinnabar_session::{mcp::ServerSpec, text};
use cinnabar_tools::{Output, ServerTool, Servers, View};
use serde_json::{Map, Value};

use crate::{Refusal, Session, commands, servers::Served};

/// A new session is refused for a name that cannot serve. One that comes back goes on without that server.
pub fn chosen_servers(
    loader: &mut Loader<'_>,
    env: &Env,
    names: &[String],
    is_new: bool,
) -> Result<BTreeMap<String, ServerSpec>, Refusal> {
    let (mut known, mut chosen) = (BTreeMap::new(), BTreeMap::new());
    if !names.is_empty() {
        known = loader.users_mcp_servers(env);
    }
    for name in names {
        let why = match known.remove(name) {
            Some(spec @ ServerSpec::Http { .. }) => {
                chosen.insert(name.clone(), spec);
                continue;
            }
            Some(ServerSpec::Stdio { .. }) => {
                format!("{name} is a stdio server, and a debug session starts no program")
            }
            None => format!(
                "your own mcp.json has no usable server named `{}`{}",
                text::headline(name, 40),
                text::did_you_mean(name, known.keys().map(String::as_str))
            ),
        };
        if is_new {
            return Err(Refusal::usage(format!("--debug-mcp: {why}; `cinnabar mcp list` shows the servers")));
        }
        loader.warnings.push(why);
    }
    Ok(chosen)
}

/// The first request lists the servers' tools, so they are waited for. Connecting has a deadline of its own.
pub async fn await_servers(session: &Session, is_new: bool) -> Result<(), Refusal> {
    let settled = session.halt.run_until_cancelled(session.hub.settled(Duration::MAX)).await;
    settled.ok_or_else(|| Refusal::load("stopped while waiting for the MCP servers"))?;
    let tools = session.hub.tools();
    for server in session.servers().iter().filter(|_| is_new) {
        if server.state != McpState::Connected {
            let state = commands::server_in_words(server).replace("/mcp login", "cinnabar mcp login");
            return Err(Refusal::load(format!("--debug-mcp needs a server that is connected, unlike {state}")));
        }
        if !tools.iter().any(|tool| tool.server == server.name && tool.is_direct) {
            return Err(Refusal::load(format!("--debug-mcp: {} offers no tools; leave it out", server.name)));
        }
    }
    Ok(())
}

/// The servers' own tools, without those that stand for their resources.
pub struct Direct(pub Served);

#[async_trait]
impl Servers for Direct {
    fn tools(&self) -> Vec<ServerTool> {
        self.0
            .0
            .iter()
            .flat_map(cinnabar_mcp::Hub::tools)
            .filter(|tool| tool.is_direct)
            .map(crate::servers::offered)
            .collect()
    }

    fn connecting(&self) -> Vec<String> {
        self.0.connecting()
    }

    fn may_offer(&self, name: &str) -> bool {
        self.tools().iter().any(|tool| tool.spec.name == name)
    }

    async fn settled(&self) {
        self.0.settled().await;
    }

    async fn call(&self, name: &str, input: Map<String, Value>, view: &View) -> Result<Output> {
        self.0.call(name, input, view).await
    }
}
