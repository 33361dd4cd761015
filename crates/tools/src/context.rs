//! What tools may know of their session.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{Arc, Once},
    time::Duration,
};

use anyhow::{Result, ensure};
use cinnabar_os::{Scratch, file, path};
use cinnabar_protocol::MessageId;
use cinnabar_session::Secrets;
use tokio_util::sync::CancellationToken;

use crate::{Guard, Roster, Shells};

/// What stays the same for as long as a runner has the session.
pub struct Context {
    /// The session's own folder.
    pub folder: PathBuf,
    pub roster: Roster,
    pub guard: Guard,
    pub shells: Shells,
    pub scratch: Scratch,
    pub spill: Spill,
    pub secrets: Secrets,
    /// The file of each skill that the model may load, by name.
    pub skills: BTreeMap<String, PathBuf>,
}

/// The session as one call sees it.
#[derive(Clone)]
pub struct View {
    pub context: Arc<Context>,
    /// The shell's folder, against which every relative path is read.
    pub folder: PathBuf,
    /// The digest that each file had when the model last read or wrote it.
    pub seen: Arc<HashMap<String, String>>,
    /// A number that no other call of the session has.
    pub serial: u64,
    pub cancel: CancellationToken,
}

impl View {
    pub(crate) fn path(&self, typed: &str) -> Result<PathBuf> {
        ensure!(!typed.trim().is_empty(), "The path is empty. Name a file.");
        Ok(path::expand(typed, &self.folder, self.context.guard.zones().home.as_deref()))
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
pub struct Spill {
    folder: PathBuf,
    /// How long other sessions' folders beside it are kept.
    retention: Option<Duration>,
    swept: Once,
}

impl Spill {
    pub fn new(folder: PathBuf, retention: Option<Duration>) -> Self {
        Self { folder, retention, swept: Once::new() }
    }

    pub(crate) fn create(&self) -> io::Result<(PathBuf, File)> {
        // Swept by whoever adds to it, so that runs that add nothing pay nothing.
        self.swept.call_once(|| self.sweep());
        file::create_private_dir(&self.folder)?;
        let id = MessageId::generate().to_string();
        let path = self.folder.join(format!("{}.txt", &id[id.len() - 12..]));
        file::private().open(&path).map(|file| (path, file))
    }

    fn sweep(&self) {
        let (Some(retention), Some(root)) = (self.retention, self.folder.parent()) else { return };
        for entry in fs::read_dir(root).into_iter().flatten().flatten() {
            let age = entry.metadata().and_then(|folder| folder.modified()).ok().and_then(|time| time.elapsed().ok());
            if age > Some(retention)
                && let Err(error) = fs::remove_dir_all(entry.path())
            {
                tracing::warn!(%error, "could not remove old overflow files");
            }
        }
    }
}
