//! The session's own conversation, as the tools see it.

use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Context, Result};
use async_trait::async_trait;

pub const CONTRACT_TOOL: &str = "Contract";
pub const INSPECT_TOOL: &str = "InspectSession";

#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContractOp {
    Read,
    Acknowledge,
    Report,
}

/// What a debug session asks to see of its target.
#[derive(serde::Deserialize)]
pub struct Inspection {
    pub view: Aspect,
    pub handle: Option<String>,
    pub from: Option<u64>,
    pub before: Option<u64>,
    pub number: Option<u64>,
    pub offset: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aspect {
    Status,
    Transcript,
    Activity,
    Performance,
    Network,
    Related,
    Delegation,
    History,
    Manifest,
}

/// Each method answers in words for the model.
#[async_trait]
pub trait Conversation: Send + Sync {
    /// How much of the window is left.
    fn room(&self) -> String;

    fn answer_contract(&self, op: ContractOp, text: &str) -> Result<String>;

    /// The newest records that hold every word of the query, among those numbered below `before`.
    async fn search(&self, query: &str, before: Option<u64>) -> Result<String>;

    async fn record(&self, number: u64) -> Result<String>;

    async fn inspect(&self, asked: Inspection) -> Result<String>;
}

/// The session owns the tools' context, so it is put here once both exist.
#[derive(Default)]
pub struct Slot(OnceLock<Weak<dyn Conversation>>);

impl Slot {
    pub fn fill(&self, conversation: Weak<dyn Conversation>) {
        self.0.get_or_init(|| conversation);
    }

    pub(crate) fn get(&self) -> Result<Arc<dyn Conversation>> {
        self.0.get().and_then(Weak::upgrade).context("The session has ended.")
    }
}
