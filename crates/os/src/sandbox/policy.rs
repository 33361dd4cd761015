//! What one confined command may touch.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use crate::path;

/// Everything may be read and nothing written, but as the lists say. Of two paths that cover a file, the deeper holds.
/// A path names a file or a folder, with its links resolved unless it is protected.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Policy {
    pub writable: Vec<PathBuf>,
    /// Inside what is hidden or writable. Landlock cannot enforce the second.
    pub read_only: Vec<PathBuf>,
    /// Read-only, whether they exist or not. Where the backend cannot enforce that, a change is undone.
    pub protected: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    /// Files that cannot be opened, though the folders that hold them can be moved. Landlock cannot enforce this.
    pub veiled: Vec<PathBuf>,
    pub network: bool,
    /// Takes the place of `TMPDIR`.
    pub temp: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Right {
    Write,
    Read,
    Nothing,
}

/// The rights that differ from those around them, with each folder before what it holds.
#[derive(Default)]
pub(super) struct Layers(pub Vec<(PathBuf, Right)>);

impl Layers {
    /// What holds in the folder that `path` is in.
    pub fn around(&self, path: &Path) -> Right {
        let holder = self.0.iter().rfind(|(folder, _)| path != folder && path.starts_with(folder));
        holder.map_or(Right::Read, |(_, right)| *right)
    }

    /// The writable folders on the way to `path`, by whose renaming something else could take its place.
    pub fn way_to<'a>(&self, path: &'a Path) -> Vec<&'a Path> {
        let is_layer = |folder: &Path| self.0.iter().any(|(layer, _)| layer == folder);
        let above = path.ancestors().skip(1).filter(|folder| !is_layer(folder) && self.around(folder) == Right::Write);
        above.collect()
    }
}

impl Policy {
    /// The protected paths that could otherwise be written.
    pub(super) fn exposed(&self) -> impl Iterator<Item = &Path> {
        let is_writable = |path: &Path| self.writable.iter().any(|folder| path.starts_with(folder));
        self.protected.iter().map(PathBuf::as_path).filter(move |path| is_writable(path))
    }

    /// `counts` picks the paths that the backend can use.
    pub(super) fn layers(&self, counts: impl Fn(&Path) -> bool) -> Layers {
        let protected: Vec<PathBuf> = self.exposed().flat_map(ends).collect();
        // A protected link must not lead out of hiding.
        let is_hidden = |path: &&PathBuf| self.hidden.iter().any(|folder| path.starts_with(folder));
        let read_only = self.read_only.iter().chain(protected.iter().filter(|path| !is_hidden(path)));
        let rights: BTreeMap<&PathBuf, Right> = (self.writable.iter().map(|path| (path, Right::Write)))
            .chain(read_only.map(|path| (path, Right::Read)))
            .chain(self.hidden.iter().map(|path| (path, Right::Nothing)))
            .collect();
        let mut layers = Layers::default();
        for (path, right) in rights {
            if layers.around(path) != right && counts(path) {
                layers.0.push((path.clone(), right));
            }
        }
        layers
    }
}

/// Where `path` leads, and the first link or file on its way there.
pub(super) fn ends(path: &Path) -> Vec<PathBuf> {
    match obstacle(path) {
        Some(link) if link.is_symlink() => vec![link.to_owned(), path::resolve(path)],
        file => vec![file.unwrap_or(path).to_owned()],
    }
}

/// Whether `path` exists with no link on the way, such as an earlier command could have put there to gain its rights.
#[cfg(target_os = "linux")]
pub(super) fn is_real(path: &Path) -> bool {
    obstacle(path).map_or_else(|| path.exists(), |file| file == path && !file.is_symlink())
}

/// The outermost part of `path` that exists and is not a folder.
pub(super) fn obstacle(path: &Path) -> Option<&Path> {
    // One call settles the usual case.
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        if let Ok(_) | Err(rustix::io::Errno::NOENT) =
            openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
        {
            return None;
        }
    }
    let parts: Vec<&Path> = path.ancestors().collect();
    let mut found = parts.into_iter().rev().skip(1).map_while(|part| Some((part, part.symlink_metadata().ok()?)));
    found.find(|(_, metadata)| !metadata.is_dir()).map(|(part, _)| part)
}
