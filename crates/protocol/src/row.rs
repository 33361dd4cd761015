//! Rows: the events of a session, one JSON line each. An absent field is omitted, never null.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{MessageId, Mode, Outcome, SessionId, Stop, TurnId, Usage};

/// The version of the row format.
pub const SCHEMA: u32 = 1;

/// A row with its place in the stream.
#[derive(Debug, Serialize)]
pub struct Envelope<'a> {
    #[serde(flatten)]
    pub row: &'a Row,
    /// Counts from 1 without gaps.
    pub seq: u64,
    pub timestamp: &'a str,
    pub session_id: SessionId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Row {
    Session(Box<Session>),
    Turn {
        state: TurnState,
        turn_id: TurnId,
        message_ids: Vec<MessageId>,
        model: String,
    },
    Text {
        message_id: MessageId,
        block: usize,
        text: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<Phase>,
    },
    Reasoning {
        message_id: MessageId,
        block: usize,
        text: String,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        redacted: bool,
    },
    ToolCall {
        message_id: MessageId,
        block: usize,
        call_id: String,
        tool: String,
        input: Map<String, Value>,
    },
    ToolResult {
        call_id: String,
        status: ToolStatus,
        output: String,
    },
    Step {
        message_id: MessageId,
        model: String,
        stop: Stop,
        usage: Usage,
    },
    Wait(Wait),
    Notice(Notice),
    Outcome(Box<Outcome>),
    BlockStart {
        message_id: MessageId,
        block: usize,
        of: BlockKind,
        #[serde(skip_serializing_if = "Option::is_none")]
        tool: Option<String>,
    },
    TextDelta {
        message_id: MessageId,
        block: usize,
        text: String,
    },
    ReasoningDelta {
        message_id: MessageId,
        block: usize,
        text: String,
    },
    ToolInputDelta {
        message_id: MessageId,
        block: usize,
        json: String,
    },
    /// Withdraws the deltas of an attempt that failed.
    Retracted {
        message_id: MessageId,
    },
}

/// The first row: what this session is and can do.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Session {
    pub schema: u32,
    pub version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume_of: Option<SessionId>,
    pub cwd: String,
    pub model: String,
    pub mode: Mode,
    pub tools: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools_withheld: Vec<Withheld>,
    pub mcp_servers: Vec<McpServer>,
    pub commands: Vec<String>,
    pub agents: Vec<String>,
    pub skills: Vec<String>,
    pub extensions: Vec<Extension>,
}

/// A tool that a deny rule keeps from the model.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Withheld {
    pub tool: String,
    pub rule: String,
    pub source: String,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct McpServer {
    pub name: String,
    pub status: String,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Extension {
    pub name: String,
    pub path: String,
    pub id: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnState {
    Started,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Commentary,
    FinalAnswer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BlockKind {
    Text,
    Reasoning,
    ToolCall,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolStatus {
    Ok,
    Error,
    Aborted,
    Refused,
}

/// Why nothing is happening.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Wait {
    Retry {
        model: String,
        attempt: u32,
        of: u32,
        reason: String,
        delay_ms: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        http_status: Option<u16>,
    },
    Silence {
        model: String,
        silent_ms: u64,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Notice {
    pub level: Level,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Warning,
}
