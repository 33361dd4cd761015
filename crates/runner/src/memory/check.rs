//! The last check of the project, and whether it still holds.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering},
    },
};

use cinnabar_memory::changes::{self, Change};
use cinnabar_protocol::{row::ToolStatus, standing::CheckState};
use cinnabar_session::{Call, Check, Effect, ToolResult, text};
use cinnabar_tools::memory::{CheckLine, check_line};

use super::line;
use crate::{Session, commands::markdown::code};

const COMMAND_CHARS: usize = 120;

/// Finds, for the windows, the changes that no Edit or Write has recorded.
#[derive(Default)]
pub struct Lookout {
    /// The time of the check that was found stale.
    stale: AtomicI64,
    is_due: AtomicBool,
    looking: tokio::sync::Mutex<()>,
}

impl Session {
    /// As far as it is known without a look at the files.
    pub(crate) fn check_state(&self) -> Option<CheckState> {
        let (root, stale) = (self.root(), self.memory.lookout.stale.load(Ordering::Relaxed));
        self.journal.read(|state| {
            let check = state.carry.check.as_ref()?;
            let is_stale =
                check.is_followed || check.edited.is_some() || check.at == stale || root != Path::new(&check.root);
            match check.passed {
                Some(true) if is_stale => Some(CheckState::Stale),
                _ if !state.carry.failing.is_empty() => Some(CheckState::Failed),
                Some(true) => Some(CheckState::Passed),
                _ => None,
            }
        })
    }

    /// Files may have changed. Nothing waits for the look, and at most one more waits behind it.
    pub(crate) fn look_after_check(self: &Arc<Self>) {
        let is_wanted =
            self.member.is_none() && self.journal.host.is_watched() && self.check_state() == Some(CheckState::Passed);
        if !is_wanted || self.memory.lookout.is_due.swap(true, Ordering::Relaxed) {
            return;
        }
        let session = Arc::clone(self);
        tokio::spawn(async move {
            let lookout = &session.memory.lookout;
            let _alone = lookout.looking.lock().await;
            lookout.is_due.store(false, Ordering::Relaxed);
            let Some(at) = session.journal.read(|state| Some(state.carry.check.as_ref()?.at)) else { return };
            if let Change::File(_) | Change::Folder(_) = session.change_since(at).await {
                lookout.stale.store(at, Ordering::Relaxed);
                session.journal.host.recorded(&[]);
            }
        });
    }

    async fn change_since(&self, at: i64) -> Change {
        let (root, clock) = (self.root(), self.given.clock);
        tokio::task::spawn_blocking(move || changes::since(&root, at, clock)).await.unwrap_or(Change::Unknown)
    }

    /// A call has ended, and its result is about to be staged.
    pub(crate) fn note_check(&self, call: &Call, result: &mut ToolResult) {
        let check = match call.name.eq_ignore_ascii_case("Bash") {
            true => call.input().get("command").and_then(|line| self.check_of(line.as_str()?, result)),
            false => self.outdated_by(result),
        };
        result.effects.extend(check.map(Effect::Checked));
    }

    /// The check that a command line with this result was, if it was one and ran to its end.
    pub(crate) fn check_of(&self, line: &str, result: &ToolResult) -> Option<Check> {
        let is_running = result.effects.iter().any(|effect| matches!(effect, Effect::ShellStarted { .. }));
        let has_run = match result.status {
            ToolStatus::Ok => !is_running,
            ToolStatus::Error => !result.text.starts_with("Not run"),
            ToolStatus::Aborted | ToolStatus::Refused => false,
        };
        let kind = check_line(line).filter(|_| has_run)?;
        Some(Check {
            command: text::headline(&text::one_line(&self.tools.secrets.mask(line)), COMMAND_CHARS),
            passed: (kind == CheckLine::Decisive).then_some(result.status == ToolStatus::Ok),
            kinds: line::kinds(line),
            is_followed: line::is_followed(line),
            at: self.journal.now(),
            root: self.root().to_string_lossy().into_owned(),
            edited: None,
        })
    }

    /// File times are too coarse to place an edit that follows its check at once, so the first such edit is recorded.
    fn outdated_by(&self, result: &ToolResult) -> Option<Check> {
        let patch = result.effects.iter().find_map(|effect| match effect {
            Effect::Changed(patch) => Some(patch),
            _ => None,
        })?;
        let check = self.journal.read(|state| state.carry.check.clone()).filter(|check| check.edited.is_none())?;
        let path = Path::new(&patch.path);
        (path.is_relative() || path.starts_with(&check.root))
            .then(|| Check { edited: Some(patch.path.clone()), ..check })
    }

    /// The checkout or the worktree that the session works in.
    fn root(&self) -> PathBuf {
        self.tools.guard.get().zones().project.clone()
    }

    /// One line on the last check and whether it has gone stale, if one has run.
    pub(crate) async fn check_status(&self) -> Option<String> {
        let (check, failing) = self.journal.read(|state| (state.carry.check.clone(), state.carry.failing.clone()));
        let check = check?;
        let is_news = |command: &String| check.passed != Some(false) || *command != check.command;
        let earlier: BTreeSet<String> = failing.into_values().filter(is_news).collect();
        let standing = |command| format!(" {} failed earlier, and has not passed since.", code(command));
        Some(self.status_of(check).await + &earlier.iter().map(standing).collect::<String>())
    }

    async fn status_of(&self, check: Check) -> String {
        let verdict = match check.passed {
            Some(true) => "passed",
            Some(false) => "failed",
            None => "ran, but another command hid its exit status",
        };
        let ran = format!("{} {verdict}", code(&check.command));
        if self.root() != Path::new(&check.root) {
            return format!("Last check: stale. {ran} in {}, which the session has left.", code(&check.root));
        }
        if check.is_followed && check.passed != Some(false) {
            return format!("Last check: stale. {ran}, and a later command of that line may have changed files.");
        }
        let change = match check.edited {
            Some(path) => Change::File(path.into()),
            None => self.change_since(check.at).await,
        };
        let since = match &change {
            Change::None => "no file has changed since".to_owned(),
            Change::File(path) => format!("{} has changed since", code(path.display())),
            Change::Folder(path) => {
                format!("a file has come or gone in {} since", code(Path::new(".").join(path).display()))
            }
            Change::Unknown => "the project is too large to tell whether a file has changed since".to_owned(),
        };
        let is_stale = check.passed != Some(false) && matches!(change, Change::File(_) | Change::Folder(_));
        format!("Last check: {}{ran}, and {since}.", if is_stale { "stale. " } else { "" })
    }
}
