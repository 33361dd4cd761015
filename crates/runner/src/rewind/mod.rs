//! Checkpoints, and going back to one.

mod capture;
mod command;
mod picker;
mod restore;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

pub use capture::Writing;
use cinnabar_checkpoints::{History, Outline, Shelf};
use cinnabar_os::path;
use cinnabar_protocol::{
    InputId, Kind,
    facts::CheckpointFacts,
    method::{CheckpointSource, FileCheckpoints},
};
use cinnabar_session::text;
pub use command::command;
use tokio::sync::oneshot;

use crate::{Refusal, Session};

/// How many files one sentence names.
const NAMED: usize = 10;

#[derive(Default)]
pub struct Keeper {
    /// Unset for a headless session whose host has not asked for checkpoints.
    source: OnceLock<CheckpointSource>,
    history: OnceLock<Arc<Mutex<History>>>,
    /// Closes when all the work that has been given to the history is done.
    last_job: Mutex<Option<oneshot::Receiver<()>>>,
    capture: Mutex<capture::Progress>,
    /// Held through a rewind, so that no turn starts.
    rewinding: Arc<tokio::sync::Mutex<()>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Keeper {
    /// Returns once no rewind is under way.
    pub async fn calm(&self) {
        drop(self.rewinding.lock().await);
    }
}

impl Session {
    pub(crate) async fn open_checkpoints(self: &Arc<Self>, warnings: &mut Vec<String>) -> Result<(), Refusal> {
        if self.debugs().is_some() {
            return Ok(());
        }
        // With nothing to recover, as nearly always, this is one look at one folder.
        warnings.extend(self.shelf().recover());
        if self.given.launch.kind == Kind::Oculus {
            self.ask_for_checkpoints(CheckpointSource::Interactive);
        }
        if let Some(id) = self.given.launch.restore_files.clone() {
            warnings.push(self.restore_files(InputId(id)).await?);
        }
        Ok(())
    }

    pub(crate) fn ask_for_checkpoints(&self, asker: CheckpointSource) {
        let is_allowed = self.given.settings.checkpoints.enabled && self.is_recorded() && self.debugs().is_none();
        self.checkpoints.source.get_or_init(|| if is_allowed { asker } else { CheckpointSource::Setting });
    }

    pub(crate) fn file_checkpoints(&self) -> FileCheckpoints {
        self.checkpoints.source.get().copied().unwrap_or(CheckpointSource::Headless).into()
    }

    fn captures(&self) -> bool {
        self.file_checkpoints().capture
    }

    fn shelf(&self) -> Shelf {
        Shelf::under(&self.given.home.state)
    }

    /// Has the history do this on a thread that may block, after all that it was given before, and whether or not anyone
    /// waits for the result.
    fn with_history<T: Send + 'static, Work: FnOnce(&mut History) -> T + Send + 'static>(
        &self,
        work: Work,
    ) -> oneshot::Receiver<T> {
        let history = Arc::clone(self.checkpoints.history.get_or_init(|| {
            let home = &self.given.home;
            // The shelf is named apart from the state folder, since a session may work in that very folder.
            let shelf = self.shelf();
            let apart =
                [&home.state, &home.sessions, shelf.folder(), self.tools.scratch.path()].map(path::resolve).into();
            Arc::new(Mutex::new(History::new(&shelf, &self.id().to_string(), self.given.env.clone(), apart)))
        }));
        let ((done, is_done), (answer, result)) = (oneshot::channel(), oneshot::channel());
        let earlier = locked(&self.checkpoints.last_job).replace(is_done);
        tokio::spawn(async move {
            if let Some(earlier) = earlier {
                earlier.await.unwrap_or_default();
            }
            tokio::task::spawn_blocking(move || {
                let result = work(&mut locked(&history));
                drop((answer.send(result), done));
            });
        });
        result
    }

    /// It does not wait for the history's work.
    async fn outline(&self) -> Outline {
        let (shelf, id) = (self.shelf(), self.id().to_string());
        let outline = tokio::task::spawn_blocking(move || shelf.outline(&id)).await.unwrap_or_else(|it| Err(it.into()));
        outline.inspect_err(|error| tracing::warn!(%error, "could not read the checkpoints")).unwrap_or_default()
    }

    pub(crate) async fn checkpoint_facts(&self) -> CheckpointFacts {
        let (FileCheckpoints { capture, source }, outline) = (self.file_checkpoints(), self.outline().await);
        let has_any = capture || !outline.points.is_empty();
        CheckpointFacts {
            capture,
            source,
            restorable: outline.points.into_iter().map(InputId).collect(),
            tracked: has_any.then(|| outline.tracked.iter().map(|path| path.display().to_string()).collect()),
            undo: has_any.then_some(outline.can_undo),
        }
    }

    /// A path as the user reads it, and can type it back.
    fn spell(&self, path: &Path) -> String {
        let below = path.strip_prefix(self.place()).ok().filter(|below| !below.as_os_str().is_empty());
        self.tools.secrets.mask(&below.unwrap_or(path).to_string_lossy()).into_owned()
    }

    /// The first few, and how many more.
    fn spell_some(&self, paths: &[PathBuf]) -> String {
        let named = Vec::from_iter(paths.iter().take(NAMED).map(|path| self.spell(path))).join(", ");
        match paths.len().saturating_sub(NAMED) {
            0 => named,
            more => format!("{named} and {}", text::count(more, "other")),
        }
    }
}
