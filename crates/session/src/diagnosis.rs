//! What a log holds for the debugger: what each runner was started with, the attempts that have failed, and
//! the target of a debug session.

use cinnabar_protocol::SessionId;
use serde::{Deserialize, Serialize};

/// What a debug session is bound to, for good.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub target: SessionId,
    /// For a target that is a crewmate, the session in whose crew it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lead: Option<SessionId>,
    /// The names of the user's MCP servers whose tools it has too.
    pub servers: Vec<String>,
}

/// What holds for one runner, and is in no other record: its build, and what its flags and settings allow.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub version: String,
    pub rules: crate::SessionRules,
    pub max_steps: Option<u32>,
    pub budget_usd: Option<f64>,
    pub max_seconds: Option<f64>,
    pub retries: u32,
    pub idle_seconds: f64,
}

/// A model call that brought no reply. It holds no word of the request's or of the provider's.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailedAttempt {
    pub model: String,
    pub purpose: Purpose,
    pub class: String,
    pub http_status: Option<u16>,
    /// How long the provider asked us to wait.
    pub retry_after_ms: Option<u64>,
    pub took_ms: u64,
    pub decision: Decision,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Step,
    Summary,
}

/// What came of a failed attempt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Retry {
        delay_ms: u64,
    },
    /// What the provider refused was taken out, and the rest sent again.
    Repair,
    Backup {
        model: String,
    },
    NotRetryable,
    RetriesSpent,
    /// The provider asked for a longer wait than the settings allow.
    WaitTooLong,
    /// The user or a limit ended the turn first.
    Abandoned,
}
