//! A session as its host steers it. Every method here answers at once, even while a turn runs.

mod controls;
mod facts;
mod kit;
mod policy;
mod queue;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use cinnabar_config::{EngineSettings, Rules, Skill};
use cinnabar_mcp::Hub;
use cinnabar_models::Catalogue;
use cinnabar_protocol::{InputId, SessionId, TurnId, facts::UsageFacts, method::Kit, rpc::RpcError};
use cinnabar_session::{Config, Record, store::StoreError};
use cinnabar_tools::Context;
pub(crate) use controls::{Change, Timing};
pub(crate) use policy::guard;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::{Launch, journal::Journal, lifeline::Until};

pub struct Session {
    pub(crate) journal: Journal,
    pub(crate) tools: Arc<Context>,
    pub(crate) hub: Hub,
    /// A lead and its crew share it.
    pub(crate) given: Arc<Given>,
    pub(crate) member: Option<crate::crew::Member>,
    pub(crate) crew: crate::crew::Keeper,
    pub(crate) compactor: crate::compaction::Compactor,
    pub(crate) memory: crate::memory::Keeper,
    pub(crate) checkpoints: crate::rewind::Keeper,
    pub(crate) hooks: crate::hooks::Keeper,
    live: Mutex<Live>,
    /// Input has come, or none will.
    pub(crate) wake: Notify,
    pub(crate) turn_over: Notify,
    /// Whether the pause gate is shut.
    gate: watch::Sender<bool>,
    /// Changes whenever the guard does, so that an open ask can be judged again.
    pub(crate) guard_changed: watch::Sender<()>,
    /// Ends the running turn, and starts no other.
    pub(crate) halt: CancellationToken,
}

/// What was settled when the session was opened.
pub(crate) struct Given {
    pub launch: Launch,
    pub resume_of: Option<SessionId>,
    pub catalogue: Catalogue,
    pub engine: EngineSettings,
    /// From settings and flags, as opposed to those that answers to asks have made.
    pub rules: Rules,
    pub skills: Vec<Skill>,
    pub roles: cinnabar_tools::Swap<Vec<cinnabar_config::Role>>,
    pub role_servers: crate::servers::RoleServers,
    /// How long an agent may leave a notice unread before it is nudged.
    pub notice_deadline: std::time::Duration,
    /// In place of each mode's own clock for asks.
    pub ask_expiry: Option<std::time::Duration>,
    /// Input that a dead runner had accepted and not read.
    pub recovered: Vec<InputId>,
    pub opened: Instant,
    /// The setting `models.slots.title`.
    pub title_model: Option<String>,
    pub home: cinnabar_os::Home,
    /// The environment, without its keys.
    pub env: cinnabar_os::Env,
    pub clock: cinnabar_os::Clock,
    pub settings: cinnabar_config::Settings,
    pub switches: cinnabar_tools::Swap<crate::commands::config::Switches>,
    /// Where sessions are kept, even if this one is not.
    pub saved: Arc<dyn cinnabar_session::store::Store>,
}

/// What is true of this runner, and not of the log.
#[derive(Default)]
pub(crate) struct Live {
    pub turns: u32,
    pub running: Option<(TurnId, CancellationToken)>,
    /// No more input will be added.
    pub input_ended: bool,
    abandoned: bool,
    /// The server is shutting down, so no turn starts.
    pub is_finishing: bool,
    /// Changes that wait for the turn's end, each with the host's request that asked for it, if one did.
    changes: Vec<(Option<u64>, Change)>,
    interrupts: HashSet<String>,
    /// The token of a quiesce that is prepared.
    quiesce: Option<String>,
    pub parked: bool,
    /// The files that it has leased.
    pub leased: std::collections::BTreeSet<String>,
    pub alarm: crate::crew::Alarm,
    /// What ends each call that only waits, and whether that is for a crewmate.
    pub waits: Vec<(bool, CancellationToken)>,
    /// Why a crewmate waits between steps.
    pub wait: Option<(String, Option<cinnabar_protocol::crew::Pause>)>,
    kit: Option<Kit>,
    pub stale_credentials: bool,
    /// What each key command last printed.
    pub command_keys: HashMap<String, String>,
    pub usage: UsageFacts,
    pub schedules: crate::schedule::Keeper,
}

impl Session {
    pub(crate) fn new(
        mut journal: Journal,
        tools: Context,
        hub: Hub,
        given: Arc<Given>,
        member: Option<crate::crew::Member>,
        halt: CancellationToken,
    ) -> Self {
        let (live, wake, turn_over, gate, guard_changed) = Default::default();
        let (compactor, memory, checkpoints) = Default::default();
        journal.hold_on(&halt);
        let session = Self {
            journal,
            tools: Arc::new(tools),
            hub,
            given,
            member,
            crew: Default::default(),
            compactor,
            memory,
            checkpoints,
            hooks: Default::default(),
            live,
            wake,
            turn_over,
            gate,
            guard_changed,
            halt,
        };
        session.offer_skills();
        session
    }

    pub fn id(&self) -> SessionId {
        self.journal.id()
    }

    pub(crate) fn live(&self) -> MutexGuard<'_, Live> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn config(&self) -> Config {
        self.journal.read(|state| state.carry.config.clone()).expect("opening a session configures it")
    }

    fn configure(&self, change: impl FnOnce(&mut Config)) {
        let mut config = self.config();
        change(&mut config);
        if config != self.config() {
            self.journal.stage(Record::Configured(config));
        }
    }

    /// Makes the session exist on disk, with all that has been asked of it so far.
    pub async fn record(&self) -> Result<(), RpcError> {
        self.journal.commit_until(Until::Closed).await.map_err(unrecorded)
    }
}

fn unrecorded(error: StoreError) -> RpcError {
    RpcError::new(RpcError::INTERNAL, error.to_string())
}
