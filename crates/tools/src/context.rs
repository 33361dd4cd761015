//! What tools may know of their session.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::{
        Arc, PoisonError, RwLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use cinnabar_os::{Scratch, file, path};
use cinnabar_protocol::{MessageId, row::ToolUpdate};
use cinnabar_session::Secrets;
use tokio_util::sync::CancellationToken;

use crate::{Editor, Guard, Roster, Shells, worktrees::Worktrees};

/// What all the calls of a session share.
pub struct Context {
    /// The session's own folder, which is in the main checkout even while it works in a worktree.
    pub folder: PathBuf,
    pub roster: Roster,
    /// Replaced when the mode, the session's rules or its worktree change.
    pub guard: Swap<Guard>,
    pub shells: Shells,
    pub services: crate::services::Services,
    pub scratch: Scratch,
    pub spill: Spill,
    pub secrets: Secrets,
    /// Each skill that the model may load, by name.
    pub skills: Swap<BTreeMap<String, cinnabar_session::SkillText>>,
    pub editor: Option<Arc<dyn Editor>>,
    pub changes: Changes,
    pub worktrees: Worktrees,
    pub conversation: crate::conversation::Slot,
    pub memory: crate::memory::Slot,
    pub crew: crate::crew::Slot,
    pub schedules: crate::schedules::Slot,
}

/// A value that is read often, and now and then replaced whole.
pub struct Swap<T>(RwLock<Arc<T>>);

impl<T> Swap<T> {
    pub fn new(value: T) -> Self {
        Self(RwLock::new(Arc::new(value)))
    }

    pub fn get(&self) -> Arc<T> {
        Arc::clone(&self.0.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn set(&self, value: T) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(value);
    }
}

/// How many lines Edit and Write have added and removed.
#[derive(Default)]
pub struct Changes {
    pub added: AtomicU64,
    pub removed: AtomicU64,
}

impl Changes {
    pub fn count(&self, patch: &cinnabar_protocol::chat::Patch) {
        self.added.fetch_add(patch.added, Ordering::Relaxed);
        self.removed.fetch_add(patch.removed, Ordering::Relaxed);
    }
}

/// The session as one call sees it.
#[derive(Clone)]
pub struct View {
    pub context: Arc<Context>,
    /// The shell's folder, against which every relative path is read.
    pub folder: PathBuf,
    /// Each file that the model has read or written.
    pub seen: Arc<HashMap<String, cinnabar_session::Sight>>,
    pub call_id: String,
    /// A number that no other call of the session has.
    pub serial: u64,
    pub cancel: CancellationToken,
    /// Takes news of a call that is still running. The caller fills in its id and its tick.
    pub progress: Arc<dyn Fn(ToolUpdate) + Send + Sync>,
    pub audience: Arc<dyn Audience>,
    /// Empty until the call runs.
    pub veil: Arc<crate::sandbox::Veil>,
}

/// Whoever may be looking at one call while it runs. They can come and go.
pub trait Audience: Send + Sync {
    fn is_watching(&self) -> bool;

    /// The last lines that the call has printed.
    fn glimpse(&self, text: String);
}

impl View {
    pub(crate) fn path(&self, typed: &str) -> Result<PathBuf> {
        ensure!(!typed.trim().is_empty(), "The path is empty. Name a file.");
        Ok(path::expand(typed, &self.folder, self.context.guard.get().zones().home.as_deref()))
    }

    /// Where a search starts.
    pub(crate) fn root(&self, typed: Option<&str>) -> PathBuf {
        typed.and_then(|typed| self.path(typed).ok()).unwrap_or_else(|| self.folder.clone())
    }

    /// A path as the model can type it back.
    pub(crate) fn show<'a>(&self, path: &'a Path) -> std::path::Display<'a> {
        path.strip_prefix(&self.folder).ok().filter(|rest| !rest.as_os_str().is_empty()).unwrap_or(path).display()
    }
}

/// The folder for a session's output that is too long to send.
#[derive(Clone)]
pub struct Spill {
    folder: PathBuf,
    retention: Option<Duration>,
}

impl Spill {
    pub fn new(folder: PathBuf, retention: Option<Duration>) -> Self {
        Self { folder, retention }
    }

    /// How long its files are kept, unless they go with the session.
    pub fn retention(&self) -> Option<Duration> {
        self.retention
    }

    pub(crate) fn create(&self) -> io::Result<(PathBuf, File)> {
        file::create_private_dir(&self.folder)?;
        let id = MessageId::generate().to_string();
        let path = self.folder.join(format!("{}.txt", &id[id.len() - 12..]));
        file::private().open(&path).map(|file| (path, file))
    }
}
