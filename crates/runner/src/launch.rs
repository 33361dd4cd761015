//! What a runner is started with, and how it can decline to start.

use std::{path::PathBuf, sync::Arc, time::Duration};

use cinnabar_config::{Inline, Layer};
use cinnabar_models::ChoiceError;
use cinnabar_os::{Clock, Env, Home};
use cinnabar_protocol::{Effort, ErrorClass, Failure, Kind, Mode, ReasoningMode, SessionId, Worktree};
use cinnabar_session::{
    Config, Rule, SessionRules,
    store::{Store, StoreError},
};
use serde::{Deserialize, Serialize};

use crate::Shape;

/// The user's choices. What is `None` comes from the session's record, or else from settings.
///
/// A window sends it to a runner that may be of another build, so every field has a default.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub kind: Kind,
    /// A model, effort and mode that the session has recorded outrank these.
    pub keep_saved: bool,
    pub heritage: Option<Heritage>,
    /// Start a debug session.
    pub debugging: Option<crate::debugger::Debugging>,
    /// A runner that the daemon starts serves its metrics and profiles.
    pub perf: bool,
    /// Keep the history only through the turn of this message.
    pub replay_to: Option<String>,
    /// Keep the history only up to this prompt, which may have joined a turn midway.
    pub replay_before: Option<cinnabar_protocol::InputId>,
    /// Restore the files to before this message, and do nothing else.
    pub restore_files: Option<String>,
    /// Work in the worktree of this name. With an empty name, one is made up.
    pub worktree: Option<String>,
    /// A new or forked session works in the worktree of this name, which must exist. Empty means the main checkout.
    pub fork_into: Option<String>,
    pub start: Start,
    /// Continue under a new id.
    pub fork: bool,
    /// The id of a new or forked session.
    pub session_id: Option<SessionId>,
    pub title: Option<String>,
    pub ephemeral: bool,
    /// Work in [`World::folder`] even if the session has a folder of its own.
    pub move_here: bool,
    pub model: Option<String>,
    pub backup_model: Option<String>,
    pub effort: Option<Effort>,
    pub reasoning: Option<ReasoningMode>,
    pub previews: Vec<String>,
    pub mode: Option<Mode>,
    /// A host may switch to sovereign mode.
    pub allow_sovereign: bool,
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
    pub toolset: Option<Vec<String>>,
    pub lean: bool,
    /// The role to run as.
    pub agent: Option<String>,
    /// More roles.
    pub roles: Option<Inline>,
    pub brief: Option<String>,
    pub brief_addition: Option<String>,
    pub layers: Vec<Layer>,
    pub settings: Option<Inline>,
    pub extensions: Vec<PathBuf>,
    /// More MCP servers.
    pub servers: Vec<Inline>,
    pub only_these_servers: bool,
    /// The shape of every turn's answer, unless a prompt brings its own.
    #[serde(skip)]
    pub shape: Option<Shape>,
    pub commands: bool,
    pub limits: Limits,
    /// The runner started unclaimed, as one of a pool.
    pub is_worker: bool,
    /// A schedule started the runner, headless. It ends when its fire has.
    pub is_scheduled: bool,
    /// A program has attached to it from afar, so the runner parks once it is idle and alone.
    pub is_for_program: bool,
    /// The remote client that asks. The gateway fills it in.
    pub owner: Option<String>,
}

impl Launch {
    /// For the other sessions that a window opens: its flags, without those that name or place one session.
    pub fn for_others(&self) -> Self {
        let (start, fork, session_id, title, move_here, worktree, heritage) = Default::default();
        Self {
            start,
            fork,
            session_id,
            title,
            move_here,
            worktree,
            heritage,
            fork_into: None,
            replay_to: None,
            debugging: None,
            replay_before: None,
            restore_files: None,
            keep_saved: true,
            is_scheduled: false,
            is_for_program: false,
            ..self.clone()
        }
    }
}

/// The time that the variable `CINNABAR_<name>` gives.
pub(crate) fn minutes(env: &Env, name: &str) -> Result<Option<Duration>, Refusal> {
    let read = |(name, minutes): (String, &str)| {
        let time = minutes.parse().ok().and_then(|minutes: f64| Duration::try_from_secs_f64(minutes * 60.0).ok());
        time.filter(|time| !time.is_zero())
            .ok_or_else(|| Refusal::usage(format!("{name} must be a number of minutes above zero")))
    };
    env.behaviour(name).map(read).transpose()
}

/// What a new session takes over from the one that it replaces.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Heritage {
    pub config: Config,
    pub rules: SessionRules,
    pub worktree: Option<Worktree>,
    pub owner: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    #[default]
    New,
    /// The project's latest conversation, which must exist.
    Continue,
    /// The project's latest conversation, or else a new one.
    Latest,
    /// By id, the start of an id, or title.
    Named(String),
}

/// Limits on one turn.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Limits {
    pub steps: Option<u32>,
    pub budget_usd: Option<f64>,
    pub time: Option<Duration>,
}

/// The surroundings of whoever opened the session.
#[derive(Clone)]
pub struct World {
    pub env: Env,
    pub home: Home,
    /// With its links resolved.
    pub folder: PathBuf,
    pub clock: Clock,
    pub store: Arc<dyn Store>,
    pub manual: cinnabar_session::Pages,
}

/// Why a session did not start. The class `Option` means that the launch itself is at fault.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Refusal(pub Failure);

impl Refusal {
    pub fn usage(error: impl std::fmt::Display) -> Self {
        Self(Failure::new(ErrorClass::Option, format!("{error:#}")))
    }

    pub fn load(error: impl std::fmt::Display) -> Self {
        Self(Failure::new(ErrorClass::Load, format!("{error:#}")))
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::load(error)
    }
}

impl From<ChoiceError> for Refusal {
    fn from(error: ChoiceError) -> Self {
        let class = match error {
            ChoiceError::Unknown { .. } => ErrorClass::Option,
            ChoiceError::NoKey { .. } | ChoiceError::None(_) => ErrorClass::Auth,
            ChoiceError::Url(_) | ChoiceError::NotSetUp(_) => ErrorClass::Load,
        };
        Self(Failure::new(class, error.to_string()))
    }
}
