//! Whoever drives a session: it gets the rows, and may answer asks.

use async_trait::async_trait;
use cinnabar_protocol::{Row, SessionId};
use serde_json::{Map, Value};

#[async_trait]
pub trait Host: Send + Sync {
    /// Never waits: a slow reader is waited for in [`drained`](Self::drained), where a signal can still be heard.
    fn emit(&self, session: SessionId, turn: Option<u32>, row: Row);

    fn wants_deltas(&self) -> bool;

    /// Returns once the host has room for more rows.
    async fn drained(&self);

    /// Whether anyone is there to answer an ask.
    fn can_answer(&self) -> bool;

    async fn ask(&self, ask: &Ask<'_>) -> Answer;
}

pub struct Ask<'a> {
    pub tool: &'a str,
    pub input: &'a Map<String, Value>,
    pub reason: &'a str,
    /// The rules that [`Answer::Session`] would grant. Without any, it is not on offer.
    pub grants: &'a [String],
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Once,
    Session,
    /// With the user's words for the model, which may be empty.
    Deny(String),
    Unanswered,
}
