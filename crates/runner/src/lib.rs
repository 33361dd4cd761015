//! The runner: it owns one session, takes input from its queue, and turns each into an outcome.

mod asks;
mod briefing;
mod calls;
mod commands;
mod compaction;
mod crew;
pub mod debugger;
mod engine;
mod gallery;
pub mod health;
pub mod history;
mod hooks;
mod host;
mod intake;
mod journal;
pub mod keys;
mod launch;
mod lifeline;
mod locate;
mod memory;
pub mod metrics;
mod open;
mod points;
mod repeats;
mod rewind;
mod roles;
pub mod rpc;
pub mod schedule;
mod servers;
mod session;
mod shape;
mod tally;
mod title;
mod turn;
pub mod upkeep;
mod worktree;

use std::sync::Arc;

pub use cinnabar_memory::sweep::debug_logs;
use cinnabar_protocol::Outcome;
use cinnabar_session::Queued;
pub use cinnabar_tools::questions;
pub use cinnabar_tools::services;
pub use gallery::hosted;
pub use host::Host;
pub use launch::{Launch, Limits, Refusal, Start, World};
pub use locate::{find_session, source};
pub use roles::{card as role_card, passed_over};
pub use session::Session;
pub use shape::Shape;
pub use worktree::check_name as check_worktree_name;

use crate::{briefing::Briefing, engine::Engine, launch::minutes};

/// The side of a session that runs turns. Everything that steers it goes through [`Session`].
pub struct Runner {
    session: Arc<Session>,
    engine: Engine,
    briefing: Briefing,
    /// What the first turn is to tell the host.
    warnings: Vec<String>,
    /// A prompt that came with the launch. No one waits to hear that it is accepted, so it skips the queue.
    opening: Option<Queued>,
    /// The last turn was a `/compact`, so the lines that it held make one turn.
    has_held: bool,
}

impl Runner {
    fn new(session: Arc<Session>, briefing: Briefing) -> Self {
        let engine = Engine::new(&session, session.given.clock);
        Self { session, engine, briefing, warnings: Vec::new(), opening: None, has_held: false }
    }

    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }

    /// Waits for input and runs it. The outcome is recorded but not shown: that is for the caller. `None` when no
    /// more will come.
    pub async fn next_turn(&mut self) -> Option<(u32, Outcome)> {
        let inputs = self.next_inputs().await?;
        Some(self.turn_with_fires(inputs).await)
    }

    /// Ends every process that the session started, sweeps its temporary folder, and frees it for the next opener.
    pub async fn close(self) {
        let Session { tools, hub, journal, .. } = &*self.session;
        journal.lifeline().into_iter().for_each(lifeline::Lifeline::stop_waiting);
        if let Some(member) = &self.session.member {
            if let Some(servers) = &member.servers {
                servers.close().await;
            }
            // The rest of the crew works on while a stubborn process is waited for.
            let tools = Arc::clone(tools);
            tokio::task::spawn_blocking(move || tools.shells.end_all()).await.unwrap_or_default();
        } else {
            self.session.close_crew().await;
            tools.inspect();
            self.session.close_hooks().await;
            hub.close().await;
            tools.shells.end_all();
            // The session's next runner may be on this machine too.
            if self.session.fenced().is_none()
                && let Err(error) = tools.scratch.sweep()
            {
                tracing::warn!(%error, "could not sweep the temporary folder");
            }
        }
        tools.inspect();
        self.report_breaches();
        self.session.release_leases().await;
        self.session.close_ledger().await;
        journal.host.closing().await;
        journal.close().await;
        self.session.given.catalogue.finish_renewals().await;
    }
}
