//! What a project remembers from one session to the next.

mod check;
mod handoff;
mod line;
mod lineage;
mod news;
mod reports;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, atomic::AtomicBool},
};

use anyhow::Result;
use cinnabar_config::RoleMemory;
use cinnabar_memory::{Memory, OpenEntry, page, sweep};
use cinnabar_os::Home;
use cinnabar_protocol::SessionId;
use cinnabar_tools::{
    Access,
    memory::{self as tools, Wanted},
};

pub use self::reports::{report, run_report};
use crate::Session;

pub const NO_CHECK: &str = "Last check: none has run.";

#[derive(Default)]
pub struct Keeper {
    /// Empty while memory is off.
    memory: OnceLock<Memory>,
    entry: Mutex<Option<OpenEntry>>,
    /// Read at the runner's first turn.
    pages: OnceLock<Pages>,
    /// The facts, once they have been read again.
    facts: Mutex<Option<String>>,
    /// No note that was being written when the session began can still come.
    has_all_notes: AtomicBool,
    /// Held while a note is being written, so that a second request finds that one.
    noting: tokio::sync::Mutex<()>,
    /// What the model is told of its role's own memory, if that has one.
    role_page: OnceLock<String>,
    lookout: check::Lookout,
}

/// What the model is told of the project. Either may be empty.
#[derive(Clone, Default)]
pub struct Pages {
    pub facts: String,
    pub entry: String,
}

impl Keeper {
    fn facts(&self) -> MutexGuard<'_, Option<String>> {
        self.facts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn entry(&self) -> MutexGuard<'_, Option<OpenEntry>> {
        self.entry.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Removes a deleted session's ledger entries, notes and run states from its project's memory.
pub fn forget(home: &Home, project: &Path, session: SessionId) -> std::io::Result<()> {
    Memory::of(home, project).forget(session)
}

/// Runs `work` off the async thread.
async fn on_disk<T: Send + 'static>(
    memory: &Memory,
    work: impl FnOnce(&Memory) -> Result<T> + Send + 'static,
) -> Result<T> {
    let memory = memory.clone();
    tokio::task::spawn_blocking(move || work(&memory)).await?
}

impl Session {
    pub(crate) fn open_memory(self: &Arc<Self>) {
        self.sweep();
        if self.why_no_memory().is_none() {
            self.memory.memory.get_or_init(|| Memory::of(&self.given.home, self.config().project.as_ref()));
        }
        self.open_facts();
    }

    /// Gives Retain and Recall the lead's memory, and that of this agent's role.
    pub(crate) fn open_facts(&self) {
        let Some(project) = self.lead().memory.memory.get() else { return };
        let role = self.own_role().and_then(|role| {
            let within = (role.memory? == RoleMemory::Project).then_some(project);
            Some(Memory::of_role(&self.given.home, within, &role.name))
        });
        if let Some(role) = role.as_ref().filter(|role| self.rules_permit("Recall", Access::Read(role.facts_file()))) {
            let facts =
                role.facts().inspect_err(|why| self.journal.warn(format!("the role's memory is left out: {why:#}")));
            let facts = self.tools.secrets.mask(&facts.unwrap_or_default()).into_owned();
            self.memory.role_page.get_or_init(|| page::role_facts(&facts, self.can_recall()));
        }
        self.tools.memory.fill(Arc::new(ForTools { project: project.clone(), role }));
    }

    fn why_no_memory(&self) -> Option<&'static str> {
        let given = &self.given;
        let reasons = [
            (self.config().lean, "the session is `--lean`"),
            (!given.settings.memory.enabled, "`memory.enabled` is false"),
            (given.launch.ephemeral, "the session is `--ephemeral`, so no record is kept"),
            (!self.is_recorded(), "`records.retentionDays` is 0, so no record is kept"),
        ];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }

    /// Nothing waits for it, not even the end of the process.
    fn sweep(&self) {
        let (home, now) = (self.given.home.clone(), self.journal.now());
        if let Some(retention) =
            self.tools.spill.retention().filter(|_| self.debugs().is_none() && sweep::is_due(&home, now))
        {
            tokio::task::spawn_blocking(move || {
                if let Err(error) = sweep::run(&home, retention, now) {
                    tracing::warn!(%error, "could not remove all old overflow files and debug logs");
                }
            });
        }
    }

    pub(crate) fn memory_pages(&self) -> Pages {
        let Pages { mut facts, entry } = self.lead().project_pages();
        facts.extend(self.memory.role_page.get().map(|page| format!("\n\n{page}")));
        Pages { facts, entry: if self.member.is_some() { String::new() } else { entry } }
    }

    fn project_pages(&self) -> Pages {
        if self.is_recorded() || self.config().lean {
            let Pages { facts, entry } = self.memory.pages.get().cloned().unwrap_or_default();
            return Pages { facts: self.memory.facts().clone().unwrap_or(facts), entry };
        }
        Pages { entry: page::UNRECORDED.to_owned(), ..Pages::default() }
    }

    /// Whether the rules let Cinnabar do unasked what a call of `tool` would do.
    fn rules_permit(&self, tool: &str, access: Access) -> bool {
        !self.tools.guard.get().restricts(tool, &access)
    }

    fn can_recall(&self) -> bool {
        self.tools.roster.offers("Recall", &self.tools.guard.get())
    }

    /// Moves a compaction's summary to project memory, and returns a line that says how to read it back.
    pub(crate) async fn retire(&self, summary: &str) -> Option<String> {
        let memory = self.memory.memory.get()?;
        if !self.rules_permit("Retain", Access::Write(memory.facts_file())) {
            return None;
        }
        let state = format!("{}\n## Summary\n\n{}\n", reports::run_state(self).await, summary.trim());
        let (state, id) = (self.tools.secrets.mask(&state).into_owned(), self.id());
        let seq = self.journal.read(|state| state.seq);
        match on_disk(memory, move |memory| Ok(memory.retire(id, seq, &state)?)).await {
            Ok(name) if self.can_recall() => {
                Some(format!("The run's state is in project memory: Recall with run `{name}` reads it back."))
            }
            Ok(name) => Some(format!("The run's state is in project memory, in {}.", memory.run_file(&name).display())),
            Err(error) => {
                self.journal
                    .warn(format!("the run's state could not be kept in {}: {error}", memory.folder().display()));
                None
            }
        }
    }
}

struct ForTools {
    project: Memory,
    /// It takes what is retained, and is recalled first.
    role: Option<Memory>,
}

impl tools::Memory for ForTools {
    fn file(&self) -> PathBuf {
        self.role.as_ref().unwrap_or(&self.project).facts_file()
    }

    fn retain(&self, fact: &str) -> Result<bool> {
        self.role.as_ref().unwrap_or(&self.project).retain(fact)
    }

    fn recall(&self, wanted: &Wanted) -> Result<String> {
        let look = |memory: &Memory| match wanted {
            Wanted::Overview => memory.overview(),
            Wanted::Matches(query) => memory.search(query),
            Wanted::Run(name) => memory.read_back(name),
        };
        match self.role.as_ref().filter(|_| !matches!(wanted, Wanted::Run(_))) {
            Some(role) => Ok(format!("Your role's:\n{}\n\nThe project's:\n{}", look(role)?, look(&self.project)?)),
            None => look(&self.project),
        }
    }
}
