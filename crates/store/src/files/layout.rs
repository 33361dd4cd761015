//! The names of things under the sessions folder.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use cinnabar_os::file;
use cinnabar_protocol::SessionId;

use super::log;

#[derive(Clone)]
pub struct Layout {
    pub root: PathBuf,
    /// A crew is listed from its lead's log.
    pub is_indexed: bool,
}

impl Layout {
    pub fn session(&self, id: SessionId) -> PathBuf {
        self.root.join(id.to_string())
    }

    pub fn crew(&self, lead: SessionId) -> Self {
        Self { root: self.session(lead).join("subagents"), is_indexed: false }
    }

    /// Never replaced, so that every opener locks the same file.
    pub fn lock(&self, id: SessionId) -> PathBuf {
        self.session(id).join("lock")
    }

    /// Everything in here can be deleted.
    pub fn index(&self) -> PathBuf {
        self.root.join(".index")
    }

    /// One file for each of the board's marks. They are not derived, so they are kept apart from the index.
    pub fn board(&self) -> PathBuf {
        self.root.join(".board")
    }

    pub fn leases(&self, project: &str) -> PathBuf {
        self.root.join(".leases").join(cinnabar_session::text::digest(project.as_bytes()))
    }

    pub fn schedules(&self) -> PathBuf {
        self.root.join(".schedules")
    }

    pub fn flags(&self) -> PathBuf {
        self.index().join("changed")
    }

    pub fn flag(&self, id: SessionId) -> PathBuf {
        self.flags().join(id.to_string())
    }

    /// Tells the index to look at a session again. The flag is empty until its writer has closed the session.
    pub fn set_flag(&self, id: SessionId, closed: bool) -> io::Result<()> {
        if !self.is_indexed {
            return Ok(());
        }
        file::create_private_dir(&self.flags())?;
        file::private().open(self.flag(id))?.set_len(u64::from(closed))
    }

    pub fn was_cut_off(&self, id: SessionId) -> bool {
        fs::metadata(self.flag(id)).is_ok_and(|flag| flag.len() == 0)
    }

    /// The log's size and times, if the session exists: that is, if its log holds anything.
    pub fn stat(&self, id: SessionId) -> io::Result<Option<fs::Metadata>> {
        log::in_any_form(&self.session(id), |path| Ok(Some(fs::metadata(path)?).filter(|log| log.len() > 0)))
    }
}

/// The entries of `folder` that are named by an id.
pub fn ids_in(folder: &Path) -> io::Result<Vec<SessionId>> {
    let mut ids = Vec::new();
    for entry in file::absent_is_none(fs::read_dir(folder))?.into_iter().flatten() {
        ids.extend(entry?.file_name().to_str().and_then(|name| name.parse::<SessionId>().ok()));
    }
    Ok(ids)
}
