//! The worktrees of a project: cutting one, working in it, and removing it.
//!
//! Two kernel locks keep sessions out of each other's way. The repository's is held while git changes its list of
//! worktrees. A worktree's own is shared by all who work in it, and held alone while it is prepared or removed.

mod cut;
mod name;
mod ready;
mod remove;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use cinnabar_os::{
    Env, file,
    git::{self, Git, Hold},
    path,
};
use cinnabar_protocol::Worktree;
pub use name::Name;
pub use remove::{Removal, Work};

use crate::Swap;

/// Longer than a holder can take to prepare a worktree.
const LOCK_PATIENCE: Duration = Duration::from_mins(15);
/// In a worktree's git folder: the commit that it was cut from, and on the next line its pull request.
const ORIGIN_FILE: &str = "cinnabar-origin";
const MAX_ORIGIN_BYTES: u64 = 16 * 1024;

/// One session's dealings with the worktrees of its project.
pub struct Worktrees {
    /// The root of the main checkout.
    checkout: PathBuf,
    /// Git's environment, which holds no keys.
    env: Env,
    /// The setting `workspace.worktree.prepare`.
    prepare: Option<String>,
    stay: Swap<Option<Arc<Stay>>>,
}

/// A session's presence in a worktree, which keeps others from removing it.
struct Stay {
    worktree: Worktree,
    hold: Hold,
}

/// The repository, locked against other sessions' changes to its worktrees.
struct Repository {
    // Dropped before the lock, so that no git outlives it.
    git: Git,
    /// The git folder that its worktrees share.
    common: PathBuf,
    _lock: Hold,
}

impl Worktrees {
    pub fn new(checkout: &Path, env: Env, prepare: Option<String>) -> Self {
        let prepare = prepare.filter(|command| !command.trim().is_empty());
        Self { checkout: checkout.to_owned(), env, prepare, stay: Swap::new(None) }
    }

    /// For a crewmate in `checkout`. Only this project has a command to prepare a worktree.
    pub fn for_another(&self, checkout: &Path) -> Self {
        Self::new(checkout, self.env.clone(), self.prepare.clone().filter(|_| checkout == self.checkout))
    }

    pub(crate) fn prepares(&self) -> bool {
        self.prepare.is_some()
    }

    /// The one that the session works in.
    pub fn current(&self) -> Option<Worktree> {
        self.stay.get().as_deref().map(|stay| stay.worktree.clone())
    }

    /// The project's worktrees, by name.
    pub fn all(&self) -> Vec<Worktree> {
        let entries = std::fs::read_dir(self.checkout.join(git::WORKTREES)).into_iter().flatten().flatten();
        let mut all = Vec::from_iter(entries.filter_map(|entry| self.describe(&entry.path())));
        all.sort_by(|one, other| one.name.cmp(&other.name));
        all
    }

    /// The project's worktree whose root is `folder`, as its files describe it.
    pub fn describe(&self, folder: &Path) -> Option<Worktree> {
        let name = folder.strip_prefix(self.checkout.join(git::WORKTREES)).ok()?.to_str()?;
        // One that was made by hand has no such file.
        let origin = file::read_text(&self.git_dir(folder)?.join(ORIGIN_FILE), MAX_ORIGIN_BYTES).unwrap_or_default();
        let mut lines = origin.lines().map(str::to_owned);
        Some(Worktree {
            name: name.to_owned(),
            path: folder.to_str()?.to_owned(),
            branch: git::branch(folder).unwrap_or_else(|| own_branch(name)),
            base: lines.next().filter(|base| base.bytes().all(|byte| byte.is_ascii_hexdigit())).unwrap_or_default(),
            pull_request: lines.next().filter(|named| !named.is_empty()),
        })
    }

    /// Goes to work in a worktree that exists. Returns false if it does not, or is not this project's.
    pub async fn join(&self, worktree: &Worktree) -> Result<bool> {
        let folder = Path::new(&worktree.path);
        let Some(git_dir) = self.git_dir(folder) else { return Ok(false) };
        let hold = file::absent_is_none(Hold::shared(&git_dir, LOCK_PATIENCE).await)?;
        // It may have been removed during the wait.
        let Some(hold) = hold.filter(|_| self.git_dir(folder).is_some()) else { return Ok(false) };
        self.stay.set(Some(Arc::new(Stay { worktree: worktree.clone(), hold })));
        Ok(true)
    }

    /// Stops working in the worktree, and leaves it as it is.
    pub fn leave(&self) {
        self.stay.set(None);
    }

    /// The git folder of the worktree at `folder`, if it is one of this repository's. In any other folder, git would
    /// find the checkout around it and act on that.
    fn git_dir(&self, folder: &Path) -> Option<PathBuf> {
        let git_dir = git::git_dir(folder).filter(|_| folder.parent() == Some(&self.checkout.join(git::WORKTREES)))?;
        let git_dir = path::resolve(&git_dir);
        (git_dir.is_dir() && git_dir.parent()? == self.common().ok()?.join("worktrees")).then_some(git_dir)
    }

    fn common(&self) -> Result<PathBuf> {
        let git_dir = git::git_dir(&self.checkout);
        let missing = || format!("{} is not in a git repository; start one with `git init`", self.checkout.display());
        Ok(path::resolve(&git::common_dir(&git_dir.with_context(missing)?)))
    }

    async fn lock(&self) -> Result<Repository> {
        let common = self.common()?;
        // A repository could ship a link there, and have its files written anywhere.
        let holder = self.checkout.join(git::WORKTREES);
        ensure!(path::resolve(&holder) == holder, "{} leads through a link; make it a plain folder", holder.display());
        let lock = Hold::sole(&common, LOCK_PATIENCE).await?;
        Ok(Repository { git: Git::open(self.env.clone(), &self.checkout).await?, common, _lock: lock })
    }
}

impl Repository {
    async fn has_branch(&self, branch: &str) -> io::Result<bool> {
        let name = format!("refs/heads/{branch}");
        Ok(self.git.run(&["for-each-ref", "--format=%(refname)", &name]).await?.lines().any(|line| line == name))
    }

    /// Whether git counts `path` among its worktrees, as it goes on doing after the folder is deleted.
    async fn lists(&self, path: &str) -> io::Result<bool> {
        let list = self.git.run(&["worktree", "list", "--porcelain"]).await?;
        Ok(list.lines().any(|line| line.strip_prefix("worktree ") == Some(path)))
    }
}

/// The branch that is made with a worktree. No other is ever deleted with it.
fn own_branch(name: &str) -> String {
    format!("worktree-{name}")
}
