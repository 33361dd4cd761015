//! The runner: it owns one session, and takes it from a prompt to an outcome.

mod briefing;
mod calls;
mod engine;
mod host;
mod journal;
mod launch;
mod locate;
mod open;
mod repeats;
mod tally;
mod turn;

use std::sync::Arc;

use cinnabar_config::Skill;
use cinnabar_protocol::SessionId;
use cinnabar_tools::Context;
pub use host::{Answer, Ask, Host};
pub use launch::{Launch, Limits, Refusal, Start, World};
pub use locate::find_session;

use crate::{briefing::Briefing, engine::Engine, journal::Journal};

pub struct Runner {
    journal: Journal,
    engine: Engine,
    tools: Arc<Context>,
    briefing: Briefing,
    /// The skills that a prompt can start with `/name`.
    commands: Vec<Skill>,
    limits: Limits,
}

impl Runner {
    pub fn id(&self) -> SessionId {
        self.journal.id()
    }

    /// Ends every process that the session started, sweeps its temporary folder, and frees it for the next opener.
    pub async fn close(self) {
        self.tools.shells.end_all();
        if let Err(error) = self.tools.scratch.sweep() {
            tracing::warn!(%error, "could not sweep the temporary folder");
        }
        self.journal.close().await;
    }
}
