//! Putting a session in a worktree, and taking it out again.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use cinnabar_os::git;
use cinnabar_protocol::{Kind, Worktree};
use cinnabar_session::Record;
use cinnabar_tools::worktrees::{Name, Removal, Worktrees};

use crate::{Refusal, Session};

/// What a launch says of worktrees, beside what the session has recorded.
pub(crate) struct Wish {
    /// The root of the worktree that the launch comes from, if the session is to work where it was launched.
    pub launched_in: Option<PathBuf>,
    pub name: Option<Name>,
}

/// A folder inside one of a project's worktrees stands for its like in the checkout. Returns that, and the worktree.
pub(crate) fn in_checkout(folder: &Path) -> (PathBuf, Option<PathBuf>) {
    let (project, root) = (git::project_root(folder), git::checkout_root(folder));
    if project == root {
        return (folder.to_owned(), None);
    }
    let alike = folder.strip_prefix(root).map(|below| project.join(below).components().collect::<PathBuf>());
    (alike.ok().filter(|alike| alike.is_dir()).unwrap_or_else(|| project.to_owned()), Some(root.to_owned()))
}

/// The worktree of this name, or for an empty name the main checkout.
pub(crate) fn named(worktrees: &Worktrees, name: &str) -> anyhow::Result<Option<Worktree>> {
    let found =
        || worktrees.all().into_iter().find(|own| own.name == name).context(format!("the worktree {name} is gone"));
    (!name.is_empty()).then(found).transpose()
}

impl Session {
    /// The folder that the tools work in, until the shell moves.
    pub(crate) fn place(&self) -> PathBuf {
        self.journal.read(|state| state.carry.place().map_or_else(|| self.tools.folder.clone(), PathBuf::from))
    }

    /// Puts a session that is being opened where its launch and its record say.
    pub(crate) async fn take_place(&self, wish: Wish, warnings: &mut Vec<String>) -> Result<(), Refusal> {
        let (worktrees, recorded) = (&self.tools.worktrees, self.journal.read(|state| state.carry.worktree.clone()));
        let own = wish.launched_in.and_then(|root| worktrees.describe(&root)).or(recorded.clone());
        let mut notes = Vec::new();
        let settled = async {
            // A bare `-w` asks for any worktree, and the session may have one.
            if let Some(own) = own.filter(|_| wish.name.as_ref().is_none_or(Name::is_made_up)) {
                match self.halt.run_until_cancelled(worktrees.join(&own)).await.transpose()? {
                    Some(true) => return Ok(Some(own)),
                    Some(false) => notes.push(format!(
                        "the session's worktree {} is gone, or is not this project's, so it goes on {}",
                        own.path,
                        wish.name
                            .as_ref()
                            .map_or(format!("in {}", self.tools.folder.display()), |_| "in a new one".into())
                    )),
                    None => bail!("stopped while waiting for the worktree {}", own.path),
                }
            }
            match &wish.name {
                Some(name) => worktrees.enter(name, &self.tools, &self.halt, &mut notes).await.map(Some),
                None => Ok(None),
            }
        };
        let (settled, mask) = (settled.await, |text: &str| self.tools.secrets.mask(text).into_owned());
        warnings.extend(notes.iter().map(|note| mask(note)));
        let worktree = settled.map_err(|why| Refusal::load(mask(&format!("{why:#}"))))?;
        if worktree.is_some() {
            self.rezone(worktree.as_ref()).map_err(Refusal::load)?;
        }
        warnings.extend(self.whereabouts(worktree.as_ref()));
        if worktree != recorded {
            self.journal.stage(Record::Moved(worktree));
        }
        Ok(())
    }

    /// Brings what the log does not hold in line with a move that is being recorded.
    pub(crate) fn follow(&self, worktree: Option<&Worktree>) {
        if worktree.is_none() {
            self.tools.worktrees.leave();
        }
        if let Err(why) = self.rezone(worktree) {
            self.journal.warn(format!("the permission rules have not followed the session's move: {why:#}"));
        }
        self.whereabouts(worktree).into_iter().for_each(|text| self.journal.warn(text));
    }

    /// Without a screen, nothing else would show where the work has gone.
    fn whereabouts(&self, worktree: Option<&Worktree>) -> Option<String> {
        let Worktree { path, branch, .. } = worktree.filter(|_| self.given.launch.kind == Kind::Headless)?;
        Some(format!("the session works in {path} on the branch {branch}, and both stay when it ends"))
    }

    /// The changed files in the session's worktree, and the commits that exist only on its branch.
    pub async fn worktree_work(&self) -> anyhow::Result<(usize, usize)> {
        self.tools.worktrees.work().await.map(|work| (work.files, work.commits))
    }

    /// Removes the session's worktree and its branch. Without `discard`, it refuses if work would be lost.
    pub async fn remove_worktree(&self, discard: bool) -> anyhow::Result<()> {
        // The rest of the turn would land in the checkout.
        ensure!(self.live().running.is_none(), "A turn is running in the worktree. Interrupt it, and try again.");
        ensure!(!self.has_crew_at_work(), "Crewmates are still at work. Stop them, and try again.");
        let path = self.place();
        match self.tools.worktrees.remove(discard).await? {
            Removal::Removed(note) => note.into_iter().for_each(|note| self.journal.warn(note)),
            Removal::WouldLose(work) => bail!("{} is kept, since {work} would be lost with it.", path.display()),
            Removal::Occupied => bail!("{} is kept, since another session works in it.", path.display()),
        }
        self.follow(None);
        self.journal.stage(Record::Moved(None));
        Ok(self.journal.commit().await?)
    }
}

/// So that a window can refuse a bad name before it takes the screen.
pub fn check_name(typed: &str) -> Result<(), Refusal> {
    Name::parse(typed).map(drop).map_err(Refusal::usage)
}
