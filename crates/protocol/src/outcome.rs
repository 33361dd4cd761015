//! How a turn ended.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    ModelUsage, TurnId, Usage,
    row::{Notice, SCHEMA},
};

/// The last row of a turn.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Outcome {
    pub schema: u32,
    pub turn_id: TurnId,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Stop>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    /// The answer as JSON, when the turn had a schema and met it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub structured: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    pub steps: u32,
    pub wall_ms: u64,
    pub api_ms: u64,
    /// Absent when the price of any step is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    pub usage: Usage,
    pub models: BTreeMap<String, ModelUsage>,
    pub denials: Vec<Denial>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<Notice>,
}

impl Outcome {
    /// The outcome of a turn that has done nothing.
    pub fn new(status: Status, error: Option<Failure>) -> Self {
        Self {
            schema: SCHEMA,
            turn_id: TurnId::generate(),
            status,
            stop: None,
            answer: None,
            structured: None,
            error,
            steps: 0,
            wall_ms: 0,
            api_ms: 0,
            cost_usd: Some(0.0),
            usage: Usage::default(),
            models: BTreeMap::new(),
            denials: Vec::new(),
            notices: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Completed,
    /// The turn ended on an ask that nobody answered.
    Blocked,
    /// Cinnabar declined to start the turn.
    Refused,
    Interrupted,
    TurnLimit,
    BudgetLimit,
    TimeLimit,
    SchemaUnmet,
    LoopStopped,
    Failed,
}

/// Why the model stopped writing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    EndTurn,
    MaxTokens,
    StopSequence,
    ToolUse,
    Refusal,
    Pause,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub message: String,
    pub class: ErrorClass,
}

impl Failure {
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self { message: message.into(), class }
    }

    /// The status of a started turn that ends with this failure.
    pub fn status(&self) -> Status {
        match self.class {
            ErrorClass::Interrupt => Status::Interrupted,
            ErrorClass::TurnLimit => Status::TurnLimit,
            ErrorClass::BudgetLimit => Status::BudgetLimit,
            ErrorClass::TimeLimit => Status::TimeLimit,
            ErrorClass::LoopStopped => Status::LoopStopped,
            ErrorClass::Blocked => Status::Blocked,
            ErrorClass::SchemaUnmet => Status::SchemaUnmet,
            _ => Status::Failed,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorClass {
    Model,
    Auth,
    Billing,
    RateLimit,
    InvalidRequest,
    Server,
    OutputLimit,
    ContextOverflow,
    Image,
    IdleTimeout,
    Cut,
    Internal,
    Option,
    Load,
    Interrupt,
    TurnLimit,
    BudgetLimit,
    TimeLimit,
    SchemaUnmet,
    LoopStopped,
    Blocked,
}

/// A tool call that the guard or the user refused.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Denial {
    pub tool: String,
    pub call_id: String,
    pub input: Map<String, Value>,
}
