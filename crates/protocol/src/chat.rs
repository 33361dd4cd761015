//! A conversation as a window shows it. Windows and runners of different builds meet, so unknown kinds are passed over.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    SessionId, Standing, Status,
    row::{BlockKind, ToolStatus},
};

/// What a runner tells an attached window.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The first event, and the next one for a window that has fallen behind. Later events follow on from it.
    Snapshot {
        page: Page,
        draft: Vec<Delta>,
        standing: Box<Standing>,
    },
    /// These are on disk.
    Items(Vec<Logged>),
    Delta(Delta),
    /// The reply that was being written is over: it has been withdrawn, or its items come next.
    DraftEnded,
    /// The last lines that a running call has printed.
    Glimpse {
        call_id: String,
        text: String,
    },
    Standing(Box<Standing>),
    /// Something has gone wrong that could not be recorded.
    Trouble(String),
    /// An event of the crewmate that this window views. The standing in its snapshot is empty.
    Crewmate {
        id: SessionId,
        event: Box<Event>,
    },
    /// A turn has ended for want of a credential. The model had replied to the first `answered` of its prompts.
    Unauthorised {
        prompts: Vec<crate::InputId>,
        answered: usize,
    },
    /// The runner is closing in good order.
    Parked,
}

/// More of one block of the reply that is being written.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delta {
    pub block: usize,
    pub of: BlockKind,
    /// For a call, this is the tool's name, and comes once.
    pub text: String,
}

/// A stretch of a conversation, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub items: Vec<Logged>,
    /// The cursor of the page before this one, if there is one.
    pub earlier: Option<u64>,
}

impl Page {
    /// The cursor that stands after all of a log.
    pub const END: u64 = u64::MAX;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Logged {
    /// The number of its record. The items of one record share it, and are never split between pages or events.
    pub seq: u64,
    /// Unix time in milliseconds.
    pub at: i64,
    pub item: Item,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Item {
    Prompt {
        text: String,
        images: usize,
    },
    /// Markdown.
    Text {
        text: String,
    },
    Reasoning {
        text: String,
    },
    /// The model wants this call made. It has not been judged yet.
    Call {
        call_id: String,
        tool: String,
        input: Map<String, Value>,
    },
    /// The user runs a command of their own. It has started.
    Shell {
        call_id: String,
        command: String,
    },
    Asked {
        call_id: String,
    },
    Started {
        call_id: String,
    },
    Ended {
        call_id: String,
        status: ToolStatus,
        output: String,
        patch: Option<Patch>,
    },
    /// What another agent has sent, in Markdown, under a line that says who and what.
    Letter {
        heading: String,
        text: String,
    },
    /// A slash command, and its answer in Markdown.
    Command {
        line: String,
        text: String,
        failed: bool,
    },
    Notice {
        tone: Tone,
        text: String,
    },
    TurnEnded {
        status: Status,
        error: Option<String>,
    },
    /// What came before is no longer shown.
    Cleared,
    /// The items of the records from the number `from` on are no longer shown, and `text` says so.
    Rewound {
        from: u64,
        text: String,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    Info,
    Warning,
    Error,
}

/// A change to one file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    /// Relative to the folder that the call ran in, if the file is under it.
    pub path: String,
    pub added: u64,
    pub removed: u64,
    /// Unified hunks, each from its `@@` line on.
    pub hunks: String,
    /// The hunks were too long to keep whole.
    pub cut: bool,
}

/// What a call works on, in a few words: its command, its file or its pattern.
pub fn subject(input: &Map<String, Value>) -> &str {
    let keys = ["command", "file_path", "pattern", "url", "skill", "query", "name", "description", "to", "task_id"];
    let question = || input.get("questions")?.get(0)?.get("question")?.as_str();
    keys.iter().find_map(|key| input.get(*key)?.as_str()).or_else(question).unwrap_or_default()
}
