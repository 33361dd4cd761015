//! What a host puts in a session's queue.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use serde_with::skip_serializing_none;

use crate::InputId;

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum InputRow {
    Prompt {
        content: Content,
        /// A JSON Schema for this turn's answer, in place of the session's.
        schema: Option<Map<String, Value>>,
        id: Option<InputId>,
        priority: Option<Priority>,
        sent_at: Option<String>,
        origin: Option<Origin>,
    },
    /// A command that the user runs. The model sees it and its output.
    Shell {
        command: String,
        id: Option<InputId>,
        priority: Option<Priority>,
        sent_at: Option<String>,
        origin: Option<Origin>,
    },
    /// A message for an agent. The session's own agent is `main`.
    Note { to: String, content: String, id: Option<InputId> },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "text, or a list of text and image blocks")]
pub enum Content {
    Text(String),
    Blocks(Vec<InputBlock>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum InputBlock {
    Text {
        text: String,
    },
    /// `data` is base64.
    Image {
        media_type: String,
        data: String,
    },
}

/// `now` ends the running turn and runs first. `next` joins it at its next tool boundary. `later` waits for its end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    Now,
    #[default]
    Next,
    Later,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    pub kind: String,
}
