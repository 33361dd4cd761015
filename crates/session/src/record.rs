//! The records of a session's log. Everything else about a session is derived from them.

use cinnabar_protocol::{
    Effort, Failure, InputId, Kind, Mode, ReasoningMode, SessionId, Status, TurnId, Usage, Worktree,
    chat::{Patch, Tone},
    crew::SpawnSwitches,
    facts::TodoStatus,
    input::Priority,
    row::ToolStatus,
};
use serde::{Deserialize, Serialize};

use crate::{
    Boundary, Brief, Carry, Fact, Fields, Image, Part, Reply, WrittenTitle,
    crew::{Descent, Letter, Mate, Posting},
};

/// The version of the log format that this build writes.
pub const FORMAT: u32 = 1;

/// A record with its place in the log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Counts from 1 without gaps, so a gap shows damage.
    pub seq: u64,
    /// Unix time in milliseconds.
    pub at: i64,
    pub record: Record,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Created(Header),
    Configured(Config),
    /// The model, effort and switches of this one wait for the running turn's end, or else nothing does.
    Deferred(Option<Box<Config>>),
    Briefed(Brief),
    /// This is a debug session.
    Bound(crate::diagnosis::Binding),
    /// A runner has begun its first turn.
    Launched(Box<crate::diagnosis::Terms>),
    /// The user has named the session.
    Titled(String),
    TitleWritten(WrittenTitle),
    /// The session works in this worktree from now on, or else in its own folder again.
    Moved(Option<Worktree>),
    Shown(Shown),
    /// Input that has been accepted, and waits.
    Queued(Queued),
    /// Waiting input leaves its place: a command to run, or a prompt to be queued again further up.
    Dequeued(InputId),
    Withdrawn(InputId),
    /// Input could not be recorded in time to be accepted, so its id is free again.
    Rejected(InputId),
    /// A prompt reaches the model: it starts a turn, or joins one.
    Input {
        id: InputId,
        turn_id: TurnId,
        content: Vec<Part>,
        /// What the prompt's leading slash command stands for. The model reads it, and the chat does not show it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        expansion: Option<String>,
    },
    /// A fact has changed since the model was last told it.
    Told(Fact),
    /// Something else that Cinnabar tells the model.
    Note(String),
    Replied(Reply),
    AttemptFailed(crate::diagnosis::FailedAttempt),
    /// A warning of a session that has no screen. That of a chat is `Shown`.
    Warned(String),
    /// What a request for a summary has used, whatever came of it.
    Spent {
        usage: Usage,
        #[serde(skip_serializing_if = "Option::is_none")]
        cost_usd: Option<f64>,
    },
    Asked {
        call_id: String,
        reason: String,
    },
    /// The rules that answers to asks have made for the rest of the session, all of them.
    Ruled(SessionRules),
    /// The call is about to run. With no result after it, its outcome is unknown.
    ToolStarted {
        call_id: String,
    },
    ToolEnded(ToolResult),
    /// The work agreement, as it now stands.
    Agreed(Option<crate::Contract>),
    ShellEnded {
        shell: u64,
        /// Empty if a letter has said it all.
        note: String,
    },
    /// A crewmate is launched, or has changed.
    Enrolled(Box<Mate>),
    Posted(Box<Posting>),
    /// An entry in the journal of a workflow's run.
    Charted {
        run: SessionId,
        event: Box<crate::workflow::Event>,
    },
    /// This session's model reads a letter.
    Heard(Letter),
    /// A crewmate's own log has the letter of this number.
    Delivered(u64),
    Pruned {
        what: Prune,
        reason: String,
    },
    TurnEnded {
        status: Status,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<Failure>,
    },
    /// The records up to here were made from another agent's transcript.
    Imported(Box<crate::Import>),
    /// The context starts afresh. This holds all that outlasts it, so a resume reads nothing earlier.
    Cleared(Box<Carry>),
    /// As `Cleared`, but the context starts with what this keeps.
    Boundary(Box<Boundary>),
}

impl Record {
    /// Whether a resume can start reading here.
    pub fn is_boundary(&self) -> bool {
        self.carry().is_some()
    }

    /// Whether it says that its log has a format that this build does not know.
    pub fn is_too_new(&self) -> bool {
        let header = match self {
            Self::Created(header) => Some(header),
            other => other.carry().and_then(|carry| carry.header.as_ref()),
        };
        header.is_some_and(|header| header.format > FORMAT)
    }

    /// The images whose blobs it needs.
    pub fn images(&self) -> Vec<&Image> {
        match self {
            Self::Input { content, .. } | Self::Queued(Queued { work: Work::Prompt { content, .. }, .. }) => content
                .iter()
                .filter_map(|part| if let Part::Image(image) = part { Some(image) } else { None })
                .collect(),
            Self::ToolEnded(result) => result.images.iter().collect(),
            Self::Boundary(boundary) => boundary.kept.messages.iter().flat_map(crate::Message::images).collect(),
            _ => Vec::new(),
        }
    }

    /// What a boundary hands on.
    pub fn carry(&self) -> Option<&Carry> {
        match self {
            Self::Cleared(carry) => Some(carry),
            Self::Boundary(boundary) => Some(&boundary.carry),
            _ => None,
        }
    }
}

/// What the user sees in the conversation, and the model does not.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shown {
    Notice {
        tone: Tone,
        text: String,
    },
    /// A command of the user's own. Its output is in the `ToolEnded` record of this id.
    Shell {
        call_id: String,
        command: String,
    },
    /// A slash command, and its answer.
    Command {
        line: String,
        text: String,
        failed: bool,
    },
    /// What the model had written of a reply when it was interrupted.
    Unfinished(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    pub created_at: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forked_from: Option<SessionId>,
    /// Only a crewmate has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub descent: Option<Descent>,
    /// The remote client for whom it was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Queued {
    pub id: InputId,
    pub priority: Priority,
    /// When it was sent, in RFC 3339.
    pub sent_at: String,
    pub work: Work,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Prompt {
        content: Vec<Part>,
        #[serde(skip_serializing_if = "Option::is_none")]
        schema: Option<Fields>,
    },
    Shell(String),
}

impl Work {
    /// What the user typed.
    pub fn text(&self) -> String {
        match self {
            Self::Prompt { content, .. } => content.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n"),
            Self::Shell(command) => command.clone(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionRules {
    pub allow: Vec<String>,
    pub ask: Vec<String>,
    pub deny: Vec<String>,
}

/// The choices that a session keeps from one run to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub folder: String,
    pub project: String,
    /// `provider/id`. It is empty until an imported session first runs, and all but its place is then chosen afresh.
    pub model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<ReasoningMode>,
    pub mode: Mode,
    #[serde(default)]
    pub kind: Kind,
    pub lean: bool,
    /// The exact roster, if one was named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toolset: Option<Vec<String>>,
    #[serde(default)]
    pub switches: SpawnSwitches,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Box<crate::crew::Persona>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub call_id: String,
    pub status: ToolStatus,
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub effects: Vec<Effect>,
}

impl ToolResult {
    pub fn new(call_id: &str, status: ToolStatus, text: impl Into<String>) -> Self {
        Self { call_id: call_id.to_owned(), status, text: text.into(), images: Vec::new(), effects: Vec::new() }
    }
}

/// What a tool call changed about the session itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// The model knows this much of this file.
    Saw {
        path: String,
        sight: crate::Sight,
    },
    /// The shell moved to this folder.
    Entered(String),
    Todos(Vec<Todo>),
    Changed(Patch),
    Checked(crate::Check),
    /// As [`Record::Moved`].
    Moved(Option<Worktree>),
    ShellStarted {
        shell: u64,
        command: String,
        /// A monitor's description.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        watch: Option<String>,
    },
    /// The result is the letter of this number.
    Heard(u64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Todo {
    pub content: String,
    pub status: TodoStatus,
}

/// A change to what earlier requests held. Reasoning that was bound to the old prefix goes with it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prune {
    Reasoning,
    /// This many of the oldest images become notes.
    Images(usize),
    /// Long prompts that no reply followed become notes, all but the newest.
    Unanswered,
    /// The results of these calls become notes.
    Results(Vec<String>),
    /// The newest round's results, which no request has held yet, are cut to this many bytes each.
    Round(usize),
}

impl Prune {
    /// Whether it changes something that a reply has followed.
    pub(crate) fn drops_reasoning(&self) -> bool {
        !matches!(self, Self::Unanswered | Self::Round(_))
    }
}
