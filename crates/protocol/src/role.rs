//! Roles as people see them, and what the Agent Studio can do to one.

use serde::{Deserialize, Serialize};

use crate::{Effort, Mode};

/// The colours that a role can have, each with its place in a terminal's palette.
pub const COLORS: [(&str, u8); 8] = [
    ("red", 167),
    ("orange", 172),
    ("yellow", 178),
    ("green", 71),
    ("cyan", 37),
    ("blue", 68),
    ("purple", 133),
    ("pink", 175),
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    #[default]
    BuiltIn,
    Inline,
    Project,
    User,
}

impl Source {
    pub fn words(self) -> &'static str {
        match self {
            Self::BuiltIn => "built in",
            Self::Inline => "inline",
            Self::Project => "project",
            Self::User => "user",
        }
    }
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Card {
    pub name: String,
    pub description: String,
    pub source: Source,
    pub path: Option<String>,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub tools: Option<Vec<String>>,
    pub disallowed_tools: Vec<String>,
    pub permission_mode: Option<Mode>,
    pub max_turns: Option<u32>,
    pub isolation: Option<String>,
    pub background: bool,
    pub color: Option<String>,
    pub skills: Vec<String>,
    pub initial_prompt: Option<String>,
    pub standing_rule: Option<String>,
    pub prompt: String,
    /// What its definition has that Cinnabar does not act on.
    pub passed_over: Vec<String>,
}

/// The role that a session runs as.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Badge {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub color: Option<String>,
}

/// What to do with the role of some name.
#[derive(Serialize, Deserialize)]
pub enum Change {
    Create {
        start: Start,
        in_project: bool,
    },
    /// An empty value takes the key out.
    Set {
        key: String,
        value: String,
    },
    Prompt {
        was: String,
        now: String,
    },
    Delete,
}

/// What a new role is made from.
#[derive(Serialize, Deserialize)]
pub enum Start {
    Description(String),
    CopyOf(String),
}
