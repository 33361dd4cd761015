//! Where a project's secret files are. After the first walk, only the folders that have changed are listed again.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs::{self, Metadata},
    path::{Path, PathBuf},
    sync::Arc,
};

use cinnabar_os::{Env, git, node, path, watch::Watch};

use super::contents;
use crate::guard::{NOT_THE_USERS, holds_secrets, may_hold_secrets};

const MAX_FOLDERS: usize = 20_000;
/// Below this, looking at each folder costs less than a watch.
const WATCHED_FROM: usize = 200;
/// A folder with one of these is a tool's cache or a Python environment.
const GENERATED: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

#[derive(Debug, Clone)]
pub struct SecretFile {
    /// With its links resolved.
    pub path: PathBuf,
    pub values: Arc<[String]>,
    /// False once it has gone, and for a file that git tracks: its objects hold a copy, and it must compare the two.
    pub can_be_hidden: bool,
}

#[derive(Default)]
pub struct Census {
    folders: BTreeMap<PathBuf, Folder>,
    watch: Option<Watch>,
    /// What a file held stays known after it is moved or deleted.
    files: BTreeMap<PathBuf, Known>,
}

struct Folder {
    stamp: Option<u64>,
    watched_as: Option<i32>,
    /// With their inodes, since another folder can be moved into the place of one.
    below: BTreeSet<(PathBuf, u64)>,
    suspects: Vec<PathBuf>,
}

#[derive(Default)]
struct Known {
    stamp: Option<u64>,
    /// That of git's index, when git was asked about the file.
    index: Option<Option<u64>>,
    is_tracked: bool,
    found: Option<SecretFile>,
}

/// `None` while another change could leave it the same.
fn stamp(metadata: &Metadata) -> Option<u64> {
    node::is_settled(metadata).then(|| node::stamp(metadata))
}

impl Census {
    /// The secret files that are, or have been, in or below `roots`.
    pub fn take(&mut self, roots: &[&Path], env: &Env) -> Vec<SecretFile> {
        let stale = self.stale();
        let new = roots.iter().filter(|root| !self.folders.contains_key(**root)).map(|root| root.to_path_buf());
        let mut pending = VecDeque::from_iter(stale.into_iter().chain(new));
        while let Some(folder) = pending.pop_front() {
            self.list(folder, &mut pending);
        }
        let is_below = |path: &&PathBuf| roots.iter().any(|root| path.starts_with(root));
        let suspects: BTreeSet<PathBuf> =
            self.folders.values().flat_map(|folder| &folder.suspects).filter(is_below).cloned().collect();
        suspects.iter().for_each(|suspect| self.read(suspect));
        self.ask_git(&suspects, env);
        let found = self.files.iter().filter(|(name, _)| is_below(name)).filter_map(|(name, known)| {
            Some(SecretFile { can_be_hidden: suspects.contains(name) && !known.is_tracked, ..known.found.clone()? })
        });
        found.collect()
    }

    fn stale(&self) -> Vec<PathBuf> {
        let changed = self.watch.as_ref().and_then(Watch::changed);
        let is_stale = |path: &Path, folder: &Folder| match changed.as_ref().zip(folder.watched_as) {
            Some((changed, number)) if !changed.contains(&number) => false,
            _ => folder.stamp.is_none() || folder.stamp != path.symlink_metadata().ok().as_ref().and_then(stamp),
        };
        self.folders.iter().filter(|(path, folder)| is_stale(path, folder)).map(|(path, _)| path.clone()).collect()
    }

    fn list(&mut self, folder: PathBuf, pending: &mut VecDeque<PathBuf>) {
        if self.folders.len() >= WATCHED_FROM && self.watch.is_none() {
            self.watch = Watch::new().ok();
        }
        let watched_as = self.watch.as_ref().and_then(|watch| watch.add(&folder).ok());
        let metadata = folder.symlink_metadata().ok().filter(Metadata::is_dir);
        let (Some(metadata), Ok(entries)) = (metadata, fs::read_dir(&folder)) else {
            return self.forget(&folder);
        };
        let (mut below, mut suspects) = (BTreeSet::new(), Vec::new());
        for entry in entries.flatten() {
            let name = entry.file_name();
            if GENERATED.iter().any(|sign| name == *sign) && self.has_parent(&folder) {
                (below, suspects) = Default::default();
                break;
            } else if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                suspects.extend(may_hold_secrets(name.as_ref()).then(|| entry.path()));
            } else if !NOT_THE_USERS.iter().any(|other| name == *other) {
                below.insert((entry.path(), node::entry_inode(&entry)));
            }
        }
        let old = self.folders.remove(&folder).map(|old| old.below).unwrap_or_default();
        old.difference(&below).for_each(|(gone, _)| self.forget(gone));
        let room = MAX_FOLDERS.saturating_sub(self.folders.len() + pending.len());
        pending.extend(below.difference(&old).take(room).map(|(new, _)| new.clone()));
        self.folders.insert(folder, Folder { stamp: stamp(&metadata), watched_as, below, suspects });
    }

    fn has_parent(&self, folder: &Path) -> bool {
        folder.parent().is_some_and(|parent| self.folders.contains_key(parent))
    }

    fn forget(&mut self, folder: &Path) {
        let below = self.folders.remove(folder).map(|gone| gone.below).unwrap_or_default();
        below.iter().for_each(|(inner, _)| self.forget(inner));
    }

    fn read(&mut self, name: &Path) {
        let Some(metadata) = name.metadata().ok().filter(Metadata::is_file) else { return };
        let known = self.files.entry(name.to_owned()).or_default();
        if known.stamp.is_none() || known.stamp != stamp(&metadata) {
            known.stamp = stamp(&metadata);
            known.found = holds_secrets(name).then(|| SecretFile {
                path: path::resolve(name),
                values: contents::values(name).into(),
                can_be_hidden: false,
            });
        }
    }

    fn ask_git(&mut self, suspects: &BTreeSet<PathBuf>, env: &Env) {
        let mut by_checkout = BTreeMap::<&Path, Vec<(&Path, &mut Known)>>::new();
        for (name, known) in
            self.files.iter_mut().filter(|(name, known)| known.found.is_some() && suspects.contains(*name))
        {
            by_checkout.entry(git::checkout_root(name.parent().unwrap_or(name))).or_default().push((name, known));
        }
        for (root, files) in by_checkout {
            let index = git::git_dir(root).and_then(|folder| folder.join("index").metadata().ok());
            let index = Some(index.as_ref().map(node::stamp));
            if files.iter().any(|(_, known)| known.index != index) {
                let names = Vec::from_iter(files.iter().map(|(name, _)| *name));
                let tracked = git::Objects::of(root, env).and_then(|git| git.tracked(&names).ok()).unwrap_or_default();
                for (name, known) in files {
                    (known.index, known.is_tracked) = (index, tracked.iter().any(|path| path == name));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kept_census_agrees_with_a_fresh_one_whatever_is_made_moved_or_removed() {
        let present = |census: &mut Census, root: &Path| {
            let found = census.take(&[root], &Env::default()).into_iter().filter(|file| file.can_be_hidden);
            Vec::from_iter(found.map(|file| (file.path, file.values)))
        };
        for (seed, padding) in [(1, 0), (2, 0), (3, WATCHED_FROM), (4, WATCHED_FROM)] {
            let (scratch, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
            let root = path::resolve(scratch.path());
            (0..padding).for_each(|number| fs::create_dir(root.join(number.to_string())).unwrap());
            let (mut kept, mut most) = (Census::default(), 0);
            for step in 0..120 {
                let mut place =
                    || root.join(PathBuf::from_iter((0..rng.usize(1..4)).map(|_| ["a", "b"][rng.usize(..2)])));
                let (here, there) = (place(), place());
                let done = match rng.u8(..5) {
                    0 => fs::remove_dir_all(here),
                    1 => fs::rename(here, there),
                    2 => fs::remove_file(here.join(".env")),
                    _ => fs::create_dir_all(&here)
                        .and_then(|()| fs::write(here.join(".env"), format!("TOKEN=t{step:020}"))),
                };
                if done.is_ok() && rng.bool() {
                    let fresh = present(&mut Census::default(), &root);
                    assert_eq!(present(&mut kept, &root), fresh, "seed {seed}, step {step}");
                    most = most.max(fresh.len());
                }
            }
            assert!(most > 2);
        }
    }
}
