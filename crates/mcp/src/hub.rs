//! The handle through which a session and its crew share their servers.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use cinnabar_os::{Env, http, process::Supervisor};
use cinnabar_session::{mcp::ServerSpec, text};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Elicitor, McpTool, ServerState, ServerStatus,
    board::{Board, Phase, Slot},
    connection, names,
};

const CONNECT_PATIENCE: Duration = Duration::from_secs(30);
const CALL_PATIENCE: Duration = Duration::from_secs(10 * 60);
/// How long servers have to take their leave before their processes are ended.
const CLOSE_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct HubOptions {
    /// What stdio servers inherit, so it must hold no provider's key.
    pub env: Env,
    /// Where stdio servers start.
    pub folder: PathBuf,
    /// OAuth tokens are kept under this folder, for its owner alone.
    pub state: PathBuf,
    /// Called with each credential and token, before it is first used.
    pub on_secret: Arc<dyn Fn(&str) + Send + Sync>,
    /// Without one, every elicitation is declined.
    pub elicitor: Option<Arc<dyn Elicitor>>,
}

/// What [`Hub::set_enabled`] did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct KitChange {
    pub connected: Vec<String>,
    pub disconnected: Vec<String>,
    /// By server.
    pub errors: BTreeMap<String, String>,
}

/// When the last clone is dropped, its servers are ended.
#[derive(Clone)]
pub struct Hub {
    pub(crate) shared: Arc<Shared>,
    _owner: Arc<DropGuard>,
}

pub(crate) struct Shared {
    pub specs: BTreeMap<String, ServerSpec>,
    pub options: HubOptions,
    pub board: watch::Sender<Board>,
    pub supervisor: Supervisor,
    /// The parent of every task's token.
    pub closed: CancellationToken,
    /// Each connection's task holds a receiver, so this closes when all have ended.
    pub running: watch::Sender<()>,
    pub connect_patience: Duration,
    pub call_patience: Duration,
}

impl Hub {
    /// Returns at once, and connects in the background.
    pub fn start(servers: BTreeMap<String, ServerSpec>, options: HubOptions) -> Self {
        servers.values().flat_map(ServerSpec::secrets).for_each(&*options.on_secret);
        let patience =
            |name| options.env.behaviour(name)?.1.parse::<u32>().ok().map(u64::from).map(Duration::from_millis);
        let slots = servers.keys().map(|name| (name.clone(), Slot::new())).collect();
        let shared = Arc::new(Shared {
            specs: servers,
            board: watch::Sender::new(Board { slots, revision: 0 }),
            supervisor: Supervisor::new(options.env.clone()),
            closed: CancellationToken::new(),
            running: watch::Sender::new(()),
            connect_patience: patience("MCP_CONNECT_TIMEOUT_MS").unwrap_or(CONNECT_PATIENCE),
            call_patience: patience("MCP_CALL_TIMEOUT_MS").unwrap_or(CALL_PATIENCE),
            options,
        });
        shared.specs.keys().for_each(|name| connection::start(&shared, name));
        Self { _owner: Arc::new(shared.closed.clone().drop_guard()), shared }
    }

    /// Another hub with this one's surroundings, whose stdio servers start in `folder`.
    pub fn beside(&self, servers: BTreeMap<String, ServerSpec>, folder: PathBuf) -> Self {
        Self::start(servers, HubOptions { folder, ..self.shared.options.clone() })
    }

    /// In order of name.
    pub fn status(&self) -> Vec<ServerStatus> {
        self.shared.board.borrow().slots.iter().map(|(name, slot)| slot.status(name)).collect()
    }

    /// Changes when a server's state or tools do, and only then.
    pub fn revision(&self) -> u64 {
        self.shared.board.borrow().revision
    }

    /// In order of `registered_as`. A server that was lost keeps its tools, and the next call starts it again.
    pub fn tools(&self) -> Vec<McpTool> {
        let board = self.shared.board.borrow();
        let offers = board.slots.values().flat_map(|slot| slot.catalogue.offers.values());
        let mut tools: Vec<_> = offers.map(|offer| offer.tool.clone()).collect();
        tools.sort_by(|a, b| a.registered_as.cmp(&b.registered_as));
        tools
    }

    /// Whether this tool is offered, or belongs to a server that is still connecting.
    pub fn may_offer(&self, registered_as: &str) -> bool {
        let board = self.shared.board.borrow();
        self.shared.owner(registered_as).is_some_and(|server| {
            board.is_pending(server) || board.slots[server].catalogue.offers.contains_key(registered_as)
        })
    }

    /// Waits until no server is connecting, or for `patience`.
    pub async fn settled(&self, patience: Duration) {
        self.settled_where(patience, |_| true).await;
    }

    /// As [`Hub::settled`], for the HTTP servers on this machine alone.
    pub async fn settled_inline_http(&self, patience: Duration) {
        let is_local = |url: &str| url.parse().is_ok_and(|url| http::is_loopback(&url));
        self.settled_where(patience, |spec| matches!(spec, ServerSpec::Http { url, .. } if is_local(url))).await;
    }

    async fn settled_where(&self, patience: Duration, counts: impl Fn(&ServerSpec) -> bool) {
        let specs = &self.shared.specs;
        let settled =
            self.shared.until(|board| !specs.iter().any(|(name, spec)| board.is_pending(name) && counts(spec)));
        if timeout(patience, settled).await.is_err() {
            tracing::debug!("some MCP servers are still connecting");
        }
    }

    /// Switches on exactly these servers, and waits for those that were off.
    pub async fn set_enabled(&self, names: &[String]) -> KitChange {
        let (mut change, mut started) = (KitChange::default(), Vec::new());
        for name in names {
            change.errors.extend(self.shared.spec(name).err().map(|error| (name.clone(), error.to_string())));
        }
        for ServerStatus { name, state, .. } in self.status() {
            match (state == ServerState::Disabled, names.contains(&name)) {
                (true, true) => {
                    connection::start(&self.shared, &name);
                    started.push(name);
                }
                (false, false) => {
                    self.shared.change(&name, Slot::disable);
                    change.disconnected.push(name);
                }
                _ => {}
            }
        }
        for name in started {
            match self.shared.link(&name).await {
                Ok(_) => change.connected.push(name),
                Err(error) => drop(change.errors.insert(name, error.to_string())),
            }
        }
        change
    }

    /// Ends the server's connection, and waits for a new one.
    pub async fn reconnect(&self, name: &str) -> Result<()> {
        self.shared.enabled_spec(name)?;
        connection::start(&self.shared, name);
        self.shared.link(name).await.map(drop)
    }

    /// Ends every connection, and waits until every process that was started is gone.
    pub async fn close(&self) {
        self.shared.closed.cancel();
        if self.shared.specs.is_empty() {
            return;
        }
        self.shared.specs.keys().for_each(|name| self.shared.change(name, Slot::disable));
        if timeout(CLOSE_PATIENCE, self.shared.running.closed()).await.is_err() {
            tracing::debug!("an MCP server is slow to leave");
        }
        let shared = self.shared.clone();
        if let Err(error) = tokio::task::spawn_blocking(move || shared.supervisor.end_all()).await {
            tracing::warn!(%error, "could not wait for the MCP servers to end");
        }
    }
}

impl Shared {
    pub fn spec(&self, name: &str) -> Result<&ServerSpec> {
        self.specs.get(name).with_context(|| {
            format!(
                "there is no MCP server named {name}{}",
                text::did_you_mean(name, self.specs.keys().map(|name| &name[..]))
            )
        })
    }

    pub fn enabled_spec(&self, name: &str) -> Result<&ServerSpec> {
        let spec = self.spec(name)?;
        if self.board.borrow().slots[name].state() == ServerState::Disabled {
            bail!("the MCP server {name} is switched off in this session");
        }
        Ok(spec)
    }

    /// The server to which a tool's name would belong.
    pub fn owner(&self, registered_as: &str) -> Option<&str> {
        self.specs.keys().map(String::as_str).find(|server| registered_as.starts_with(&names::prefix(server)))
    }

    pub fn change(&self, name: &str, change: impl FnOnce(&mut Slot)) {
        self.board.send_modify(|board| board.change(name, change));
    }

    pub async fn until(&self, condition: impl FnMut(&Board) -> bool) {
        // The sender is a field of `self`, so it cannot go away.
        drop(self.board.subscribe().wait_for(condition).await);
    }

    /// The server's phase once it is no longer connecting, which its own deadline ensures.
    pub async fn outcome(&self, name: &str) -> Phase {
        self.until(|board| !board.is_pending(name)).await;
        self.board.borrow().slots[name].phase.clone()
    }

    pub async fn link(&self, name: &str) -> Result<Arc<crate::link::Link>> {
        match self.outcome(name).await {
            Phase::Connected(link) => Ok(link),
            Phase::NeedsAuth(_) => bail!(needs_sign_in(name)),
            Phase::Failed(why) => bail!("the MCP server {name} is not connected: {why}"),
            Phase::Pending | Phase::Disabled => bail!("the MCP server {name} is switched off in this session"),
        }
    }
}

pub(crate) fn needs_sign_in(name: &str) -> String {
    format!("the MCP server {name} needs a sign-in, with `cinnabar mcp login {name}`")
}
