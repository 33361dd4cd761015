//! A session's temporary folder.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use crate::file;

/// `<temp root>/cinnabar-<uid>/<project>/<session>`, made on first use.
#[derive(Debug)]
pub struct Scratch {
    root: PathBuf,
    path: PathBuf,
    made: AtomicBool,
}

impl Scratch {
    pub fn new(temp: &Path, project: &Path, session: &str) -> Self {
        let root = crate::path::resolve(temp).join(format!("cinnabar-{}", rustix::process::geteuid().as_raw()));
        let path = root.join(project.file_name().unwrap_or("root".as_ref())).join(session);
        Self { root, path, made: AtomicBool::new(false) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn make(&self) -> io::Result<()> {
        if !self.made.load(Ordering::Relaxed) {
            file::create_private_dir(&self.root)?;
            self.check_root()?;
            file::create_private_dir(&self.path)?;
            self.made.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Removes the folder, with whatever a killed run left in it.
    pub fn sweep(&self) -> io::Result<()> {
        file::absent_is_none(self.check_root().and_then(|()| fs::remove_dir_all(&self.path))).map(drop)
    }

    /// The temporary root is shared, so another user may have put a folder or a link in our place.
    fn check_root(&self) -> io::Result<()> {
        let root = fs::symlink_metadata(&self.root)?;
        if root.is_dir() && root.uid() == rustix::process::geteuid().as_raw() {
            return Ok(());
        }
        let root = self.root.display();
        Err(io::Error::other(format!("{root} is not a folder of yours: remove it or set CINNABAR_TMPDIR")))
    }
}
