//! Keeping a conversation within its window.
//!
//! `pressure` decides when, `attempt` runs one compaction, `summary` gets its prose, and `plan` chooses what is kept.

mod attempt;
mod ledger;
mod limits;
mod plan;
mod pressure;
mod prune;
mod report;
mod search;
mod skills;
mod summary;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow, ensure};
use async_trait::async_trait;
use cinnabar_protocol::{
    input::{Content, InputRow},
    standing::Compacting,
};
use cinnabar_session::{State, size::BYTES_PER_TOKEN, text};
use cinnabar_tools::conversation::Conversation;

use self::limits::{Density, Limits};
pub use self::{
    limits::{Switch, held_off_by},
    pressure::Pressure,
    report::report,
    search::room as room_for_result,
};
use crate::Session;

#[derive(Default)]
pub struct Compactor(Mutex<Watch>);

#[derive(Default)]
struct Watch {
    /// The session's model, and the window that served it last. A server can know better than the catalogue.
    window: Option<(String, u64)>,
    compacting: Option<Compacting>,
    /// The user has heard that this context is nearly full.
    has_warned: bool,
}

impl Compactor {
    fn watch(&self) -> MutexGuard<'_, Watch> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn compacting(&self) -> Option<Compacting> {
        self.watch().compacting
    }
}

impl Session {
    pub(crate) fn open_compaction(self: &Arc<Self>) {
        self.tools.conversation.fill(Arc::downgrade(self) as _);
    }

    /// `None` if the model's window is unknown.
    fn limits(&self) -> Option<Limits> {
        let model = self.config().model;
        let served = self.compactor.watch().window.as_ref().filter(|(of, _)| *of == model).map(|(_, window)| *window);
        let window = served.or_else(|| self.given.catalogue.resolve(&model).ok()?.context_window())?;
        Some(Limits::new(window, &Switch::of(&self.given)))
    }

    /// Whether a request with this state would leave too little room for its reply.
    pub(crate) fn is_blocked(&self, state: &State) -> bool {
        self.limits().is_some_and(|limits| state.size().tokens > limits.edge)
    }

    /// A conversation that is too large as it is, as text that fits one request.
    pub(crate) fn abridged(&self, state: &State) -> String {
        // If it was refused, its own size is too much, whatever the window is said to be.
        let size = state.size();
        let window = self.limits().map_or(size.tokens, |limits| limits.window.min(size.tokens));
        let room = (Density::of(size).estimated(window / 2) * BYTES_PER_TOKEN) as usize;
        text::abridge(&summary::shortened(state.transcript.messages(), room), room)
    }

    /// What is left before compaction, in percent.
    pub(crate) fn context_left(&self) -> Option<u8> {
        Some(self.limits()?.percent_left(self.journal.read(|state| state.size().tokens)))
    }

    /// A compaction needs the engine, so it waits for a turn of its own.
    pub(crate) async fn queue_compaction(&self, line: String) -> Result<()> {
        ensure!(self.given.launch.commands, "this session takes no commands in its queue, so it cannot /compact");
        let (schema, id, priority, sent_at, origin) = Default::default();
        let row = InputRow::Prompt { content: Content::Text(line), schema, id, priority, sent_at, origin };
        self.add(row).await.map(drop).map_err(|error| anyhow!(error.message))
    }
}

#[async_trait]
impl Conversation for Session {
    fn answer_contract(&self, op: cinnabar_tools::conversation::ContractOp, text: &str) -> anyhow::Result<String> {
        self.use_contract(op, text)
    }

    fn room(&self) -> String {
        report::countdown(self)
    }

    async fn search(&self, query: &str, before: Option<u64>) -> Result<String> {
        search::find(self, query, before).await
    }

    async fn inspect(&self, asked: cinnabar_tools::conversation::Inspection) -> Result<String> {
        crate::debugger::inspect(self, asked).await
    }

    async fn record(&self, number: u64) -> Result<String> {
        search::show(self, number).await
    }
}
