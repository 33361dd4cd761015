//! A record that holds a whole context, so that a resume reads nothing before it.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::{Carry, Message, Topic};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Boundary {
    pub cause: Cause,
    pub carry: Carry,
    pub kept: Kept,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Compacted {
        /// What was kept and freed, for the user.
        report: String,
        /// One for each call that has left the context.
        receipts: Vec<Receipt>,
    },
    /// The records from the number `from` up to this one are no longer part of the conversation.
    Rewound { from: u64, messages: usize },
}

/// What is known of a call without its result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub call_id: String,
    pub tool: String,
    pub subject: String,
    pub failed: bool,
    /// The size of its result.
    pub bytes: usize,
}

/// The context that follows a boundary. A clear keeps none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kept {
    pub messages: Vec<Message>,
    /// As [`State::seen`](crate::State::seen).
    pub seen: HashMap<String, crate::Sight>,
    pub lore: Lore,
}

/// What a compaction needs to know of a context, and cannot tell from its messages.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lore {
    /// The latest word on each topic that has changed since the system prompt.
    pub amended: BTreeMap<Topic, String>,
    /// The file that each call read or wrote, by the call's id.
    pub touched: HashMap<String, String>,
    /// What the last compaction wrote.
    pub summary: String,
    /// The tools that ToolSearch had described by then.
    pub loaded: Vec<String>,
    /// The skills that had been loaded by then, the latest first, each with its text if that was kept.
    pub skills: Vec<(String, Option<String>)>,
    /// The files that had been touched by then, the latest first.
    pub files: Vec<String>,
}
