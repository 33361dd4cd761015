//! Rows: the events of a session, one JSON line each. An absent field is omitted, never null.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{InputId, MessageId, Mode, Outcome, SessionId, Stop, TurnId, Usage, facts::McpState};

/// The version of the row format.
pub const SCHEMA: u32 = 1;

/// A row with its place in the stream.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Envelope<'a> {
    #[serde(flatten)]
    pub row: &'a Row,
    /// Counts from 1 without gaps.
    pub seq: u64,
    pub timestamp: &'a str,
    pub session_id: SessionId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<u32>,
    /// On a crewmate's row, the call that launched it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_call_id: Option<&'a str>,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Row {
    Session(Box<Session>),
    Turn {
        state: TurnState,
        turn_id: TurnId,
        message_ids: Vec<InputId>,
        model: String,
        /// How many crewmates a waiting turn waits for.
        #[serde(skip_serializing_if = "Option::is_none")]
        agents: Option<usize>,
    },
    Text {
        message_id: MessageId,
        block: usize,
        text: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<Phase>,
        /// Prompts that joined the turn while it ran, and that this text is the first to follow.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        in_reply_to: Vec<InReplyTo>,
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
    ToolUpdate(ToolUpdate),
    /// The output of a shell row.
    CommandOutput {
        command: String,
        text: String,
    },
    /// The permission mode has changed.
    Mode {
        mode: Mode,
    },
    /// The task list has changed; the facts have it.
    MissionUpdated,
    Task(Task),
    Compaction(Compaction),
    /// The provider has refused a request for its rate limit, until `resets_at` in Unix seconds if it said.
    RateLimit {
        status: RateLimitStatus,
        #[serde(skip_serializing_if = "Option::is_none")]
        resets_at: Option<i64>,
    },
    /// A turn is still running.
    Heartbeat,
    /// The host has left the session.
    Close {
        state: NoteState,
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

impl Row {
    /// Whether it is only for a host that has asked for deltas.
    pub fn is_partial(&self) -> bool {
        use Row::{BlockStart, ReasoningDelta, Retracted, TextDelta, ToolInputDelta};
        matches!(
            self,
            BlockStart { .. } | TextDelta { .. } | ReasoningDelta { .. } | ToolInputDelta { .. } | Retracted { .. }
        )
    }
}

/// The first row: what this session is and can do.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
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
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Withheld {
    pub tool: String,
    pub rule: String,
    pub source: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct McpServer {
    pub name: String,
    pub status: McpState,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Extension {
    pub name: String,
    pub path: String,
    pub id: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TurnState {
    Started,
    /// The model has nothing to do until its crew reports.
    Waiting,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Commentary,
    FinalAnswer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BlockKind {
    Text,
    Reasoning,
    ToolCall,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolStatus {
    Ok,
    Error,
    Aborted,
    Refused,
}

/// Why nothing is happening.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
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
    /// The local model's server is being started.
    Loading {
        model: String,
    },
    /// The database that keeps the sessions cannot be reached. The work goes on when it is back.
    Store {
        reason: String,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Notice {
    pub level: Level,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Warning,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct InReplyTo {
    pub id: InputId,
    /// When it was sent.
    pub at: String,
}

/// Progress of a call that is still running.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
pub struct ToolUpdate {
    pub call_id: String,
    /// Counts this call's updates from 1.
    pub tick: u64,
    pub source: UpdateSource,
    pub line: Option<String>,
    pub elapsed_s: Option<f64>,
    pub bytes: Option<u64>,
    pub progress: Option<f64>,
    pub total: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UpdateSource {
    #[default]
    Shell,
    Mcp,
}

/// A background shell or a crewmate has started or ended.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Task {
    pub state: TaskState,
    pub task_id: String,
    pub task_type: String,
    pub call_id: Option<String>,
    pub description: Option<String>,
    pub status: Option<TaskStatus>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Started,
    Ended,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskStatus {
    Completed,
    Failed,
    Stopped,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RateLimitStatus {
    Rejected,
}

/// A compaction has started, moved on or ended.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Compaction {
    pub state: CompactionState,
    pub trigger: Trigger,
    pub tokens_before: u64,
    /// How much of it is done, from 0 to 1.
    pub fill: Option<f64>,
    pub summary_tokens: Option<u64>,
    pub summary_cap_tokens: Option<u64>,
    /// Counts its requests from 1.
    pub attempt: Option<u32>,
    pub exit: Option<CompactionExit>,
    /// The receipt of one that has landed, or why it failed.
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CompactionState {
    Started,
    Progress,
    Ended,
}

/// What started a compaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Manual,
    Auto,
    Overflow,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CompactionExit {
    Landed,
    Cancelled,
    Failed,
}

/// What became of the handoff note.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NoteState {
    Stored,
    Skipped,
    None,
}
