//! What a window is opened with, and what it leaves behind.

use std::{io, path::PathBuf, rc::Rc};

use async_trait::async_trait;
use cinnabar_os::{Clock, Env, socket::Sockets};
use cinnabar_protocol::{Effort, Mode, SessionId, credential::Credential, role, window::Stay};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Names the file that carries a [`Restart`] into the window of a new build.
pub const RESTART_VARIABLE: &str = "CINNABAR_WINDOW_RESTART";

pub struct Opening {
    pub sockets: Sockets,
    /// Where the installed build is, which need not be this one any more.
    pub executable: PathBuf,
    pub env: Env,
    pub folder: String,
    pub clock: Clock,
    /// The user's flags, for every session but the first. Only a runner reads them.
    pub launch: Value,
    /// The launch of the first new session, if the flags say more about it.
    pub first_launch: Option<Value>,
    /// Without one, the window opens on the home screen.
    pub first: Option<First>,
    /// With no `first`, the window opens on the inventory instead.
    pub on_inventory: bool,
    /// Where sent lines are kept, if they are.
    pub history: Option<PathBuf>,
    /// A daemon that was replaced had been told to stay.
    pub stay: Option<Stay>,
    pub setup: Rc<dyn Setup>,
}

/// The session that the window opens on.
#[derive(Serialize, Deserialize)]
pub struct First {
    pub id: SessionId,
    pub launch: Value,
    pub folder: String,
    pub is_new: bool,
    pub prompt: Option<String>,
    /// The commands that do what the flags would have, for a session that turns out to have a runner already.
    pub if_live: Vec<String>,
    pub note: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Restart {
    pub first: First,
    pub launch: Value,
    pub stay: Option<Stay>,
}

/// The user's configuration, which the window cannot read itself.
#[async_trait(?Send)]
pub trait Setup {
    fn survey(&self, folder: &str) -> Survey;

    /// Approves exactly these claims, so that a file that has changed since it was shown is not approved.
    fn trust(&self, folder: &str, claims: &[(String, String)]) -> io::Result<()>;

    /// Renews each sign-in that is past its expiry.
    async fn check_credentials(&self, folder: &str) -> Option<Vec<Credential>>;

    /// What the servers on this machine offer.
    async fn running_models(&self, folder: &str) -> Vec<String>;

    /// The roles, and what is wrong with the files of others.
    fn roles(&self, folder: &str) -> (Vec<role::Card>, Vec<String>);

    fn change_role(&self, folder: &str, name: &str, change: role::Change) -> anyhow::Result<()>;

    /// Saves one of the user's settings.
    fn prefer(&self, key: &str, value: &str) -> anyhow::Result<()>;
}

/// Tells whether a text holds one of the user's keys.
pub type Sieve = Rc<dyn Fn(&str) -> bool>;

/// What a new session in some folder would start with.
#[derive(Clone, Default)]
pub struct Survey {
    pub project: String,
    pub branch: Option<String>,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub mode: Option<Mode>,
    /// The models that there is a key for.
    pub models: Vec<String>,
    pub credentials: Vec<Credential>,
    pub holds_key: Option<Sieve>,
    /// The path and the content of all that waits for approval.
    pub claims: Vec<(String, String)>,
    /// A line for each hook in the claims.
    pub hooks: Vec<String>,
    pub keeps_no_record: bool,
    pub leaves_mouse: bool,
    /// Whether it could launch crewmates, and workflows.
    pub switches: [bool; 2],
    pub alert: Alert,
    /// Why the settings could not be read.
    pub trouble: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Alert {
    #[default]
    Bell,
    Desktop,
    Off,
}

/// What to print once the terminal is the shell's again.
#[derive(Default)]
pub struct Farewell {
    pub last_reply: Option<String>,
    /// The session that was on screen, if it is recorded, and whether it has messages.
    pub session: Option<(SessionId, bool)>,
    pub remarks: Vec<String>,
    pub code: u8,
}
