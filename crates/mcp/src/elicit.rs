//! A server's questions for the user.

use async_trait::async_trait;
use serde_json::{Map, Value};

/// Whoever can put a server's question to the user.
#[async_trait]
pub trait Elicitor: Send + Sync {
    /// The future is dropped if the question is withdrawn.
    async fn elicit(&self, request: Elicitation) -> ElicitationAnswer;

    /// The user has finished what a [`ElicitationKind::Url`] sent them to do.
    fn completed(&self, server: &str, elicitation_id: &str);
}

#[derive(Debug, Clone, PartialEq)]
pub struct Elicitation {
    pub server: String,
    pub message: String,
    pub kind: ElicitationKind,
}

#[derive(Debug, Clone, PartialEq)]
pub enum ElicitationKind {
    /// Fields to fill in, as a JSON Schema.
    Form { schema: Value },
    /// A page to visit.
    Url { url: String, elicitation_id: String },
}

#[derive(Debug, Clone, PartialEq)]
pub enum ElicitationAnswer {
    /// With a form's fields.
    Accept(Option<Map<String, Value>>),
    Decline,
    Cancel,
}

impl Elicitation {
    pub(crate) fn parse(server: &str, params: &Value) -> Option<Self> {
        let string = |key: &str| params[key].as_str().map(str::to_owned);
        let kind = match params["mode"].as_str() {
            Some("url") => ElicitationKind::Url { url: string("url")?, elicitation_id: string("elicitationId")? },
            _ => ElicitationKind::Form { schema: params.get("requestedSchema")?.clone() },
        };
        Some(Self { server: server.to_owned(), message: string("message")?, kind })
    }
}

impl ElicitationAnswer {
    pub(crate) fn into_result(self) -> Value {
        match self {
            Self::Accept(Some(content)) => serde_json::json!({ "action": "accept", "content": content }),
            Self::Accept(None) => serde_json::json!({ "action": "accept" }),
            Self::Decline => serde_json::json!({ "action": "decline" }),
            Self::Cancel => serde_json::json!({ "action": "cancel" }),
        }
    }
}
