//! A project's memory, its ledger of sessions and their notes. Everything here blocks on the disk.

pub mod changes;
mod facts;
mod ledger;
mod lines;
mod notes;
pub mod page;
mod recall;
mod runs;
pub mod sweep;
#[cfg(test)]
mod tests;

use std::{
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use cinnabar_os::{Home, file};
use cinnabar_protocol::SessionId;
use cinnabar_session::text;

pub use self::{
    ledger::{Ending, OpenEntry, Visit},
    notes::Note,
};

/// Writers hold the lock for moments, so only a suspended one outlasts this.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
const NAME_CHARS: usize = 40;

/// The folder of one project's memory. Nothing of it exists until something is written.
#[derive(Debug, Clone)]
pub struct Memory {
    folder: PathBuf,
}

impl Memory {
    pub fn of(home: &Home, project: &Path) -> Self {
        // The name is for the user to find it by, and the digest tells projects of one name apart.
        let name = project.file_name().unwrap_or("root".as_ref()).to_string_lossy();
        let name: String = text::one_line(&name).chars().take(NAME_CHARS).collect();
        let digest = text::digest(project.as_os_str().as_encoded_bytes());
        Self { folder: home.state.join("memory").join(format!("{name}-{}", &digest[..12])) }
    }

    /// A role's own facts: within a project's memory, or else for every project.
    pub fn of_role(home: &Home, project: Option<&Self>, role: &str) -> Self {
        let role = role.to_lowercase();
        let name: String = role.chars().filter(|c| c.is_alphanumeric() || *c == '-').take(NAME_CHARS).collect();
        let holder = project.map_or_else(|| home.state.join("memory"), |project| project.folder.clone());
        Self { folder: holder.join("roles").join(format!("{name}-{}", &text::digest(role.as_bytes())[..12])) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Removes all that is kept of a deleted session. The facts that it retained are the project's, and stay.
    pub fn forget(&self, session: SessionId) -> io::Result<()> {
        if !self.folder.exists() {
            return Ok(());
        }
        let _lock = self.lock()?;
        self.forget_visits(session)?;
        self.forget_notes(session)?;
        self.forget_runs(session)
    }

    /// Makes writers take turns. Readers need no lock, since a file is only appended to or replaced whole.
    fn lock(&self) -> io::Result<File> {
        file::create_private_dir(&self.folder)?;
        let (lock, deadline) = (file::private().open(self.folder.join("lock"))?, Instant::now() + LOCK_PATIENCE);
        while !try_lock(&lock)? {
            if Instant::now() > deadline {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "another session holds its lock"));
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(lock)
    }
}

fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// The entries of a folder that may not exist.
fn entries(folder: &Path) -> io::Result<Vec<std::fs::DirEntry>> {
    file::absent_is_none(std::fs::read_dir(folder))?.into_iter().flatten().collect()
}

/// Removes a file that another session may be removing too.
fn remove(path: &Path) -> io::Result<()> {
    file::absent_is_none(std::fs::remove_file(path)).map(drop)
}

/// In Unix milliseconds, or 0 where the file system keeps no such time.
fn millis(time: io::Result<std::time::SystemTime>) -> i64 {
    time.ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok()).map_or(0, |age| age.as_millis() as i64)
}
