//! The board: which sessions there are, and which of them need the user.

use serde::{Deserialize, Serialize};

use crate::{Kind, Mode, SessionId, standing::Ask};

/// The board as one window sees it, from one project.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Board {
    /// Every project's sessions that ask something or have crashed, the longest waiting first.
    pub needs: Vec<Card>,
    /// How many turns are running, in all projects.
    pub running: usize,
    /// Whether sessions outlast this window.
    pub outlasts: bool,
    /// The database of a fleet does not answer, so only this host's live sessions are known.
    pub is_cut_off: bool,
    /// Present for a window that asked for rows.
    pub rows: Option<Rows>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rows {
    pub project: String,
    /// With a runner or stopped, oldest first.
    pub live: Vec<Card>,
    /// Touched within a week, newest first.
    pub parked: Vec<Card>,
    /// How many more are parked.
    pub older: usize,
    /// The other projects that have live sessions, the busiest first.
    pub elsewhere: Vec<Project>,
}

/// One session, as a row and its preview.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub id: SessionId,
    pub project: String,
    pub label: Option<String>,
    pub state: State,
    pub kind: Kind,
    pub mode: Option<Mode>,
    /// The tool that it runs, why it crashed or failed, or else the last line of its reply.
    pub now: String,
    /// When it came to be in this state, in Unix milliseconds.
    pub since: i64,
    pub last_words: String,
    pub lines_added: u64,
    pub lines_removed: u64,
    pub has_messages: bool,
    pub is_recorded: bool,
    pub ask: Option<Ask>,
    /// The size of its log, in a listing.
    pub bytes: Option<u64>,
    /// Where its runner is, if that is another host.
    pub host: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Asking,
    Crashed,
    Running,
    /// Idle, after a turn that failed.
    Failed,
    Stopped,
    Parked,
    #[serde(other)]
    Idle,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Project {
    pub path: String,
    pub live: usize,
    pub running: usize,
    /// When it was last used, in Unix milliseconds.
    pub since: i64,
}
