//! The folder that holds every session's history, and keeping it small.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use cinnabar_os::{file, lock::Lock, node};

use crate::{
    Claims, Outline,
    blobs::{Blobs, on_disk},
    ledger::{Event, Ledger},
    swap::Intent,
};

pub const CAP_BYTES: u64 = 500_000_000;
/// A claim matters only to commands that were running when it was made.
const CLAIM_AGE: Duration = Duration::from_hours(48);

/// All of it is for its owner alone, since it holds the user's files as they are.
#[derive(Clone)]
pub struct Shelf(PathBuf);

/// One session's part of the shelf.
pub(crate) struct Drawer {
    pub folder: PathBuf,
    pub ledger: Ledger,
    pub blobs: Blobs,
    /// Exists while a restore is under way.
    pub intent: PathBuf,
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn remove_all(folder: &Path) -> io::Result<()> {
    file::absent_is_none(fs::remove_dir_all(folder)).map(drop)
}

/// Each name of a file bears its share.
fn usage(folder: &Path) -> u64 {
    let share = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => usage(&entry.path()),
        Ok(metadata) => on_disk(metadata.len()).div_ceil(node::names(&metadata).max(1)),
        Err(_) => 0,
    };
    entries(folder).map(share).sum()
}

impl Shelf {
    pub fn under(state: &Path) -> Self {
        Self(state.join("file-history"))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub(crate) fn drawer(&self, session: &str) -> Drawer {
        let folder = self.0.join("sessions").join(session);
        Drawer {
            ledger: Ledger(folder.join("ledger.jsonl")),
            blobs: Blobs { own: folder.join("blobs"), pool: self.0.join("blobs"), added: 0.into() },
            intent: self.0.join("restoring").join(session),
            folder,
        }
    }

    pub fn claims(&self, session: &str) -> Claims {
        Claims { folder: self.0.join("claims"), session: session.to_owned() }
    }

    pub fn outline(&self, session: &str) -> io::Result<Outline> {
        self.drawer(session).ledger.outline()
    }

    /// The bytes that it takes.
    pub fn usage(&self) -> u64 {
        usage(&self.0)
    }

    /// Settles each restore whose runner died in the middle of it, and says what became of it.
    pub fn recover(&self) -> Vec<String> {
        let names = entries(&self.0.join("restoring")).filter_map(|entry| entry.file_name().into_string().ok());
        let recover = |session: String| {
            let drawer = self.drawer(&session);
            let settled = Lock::own(&drawer.lock()).and_then(|lock| lock.map_or(Ok(None), |_held| drawer.settle()));
            let outcome = match settled {
                Ok(None) => return None,
                Ok(Some(true)) => "had restored every file, and has now been tidied up".to_owned(),
                Ok(Some(false)) => "has been taken back, so the files are as they were before it".to_owned(),
                Err(error) => format!("cannot be taken back yet ({error}); mend that, and open a session again"),
            };
            Some(format!("a restore of files in session {session} was cut short, and {outcome}"))
        };
        names.filter(|name| !name.starts_with('.')).filter_map(recover).collect()
    }

    /// Removes a session's history.
    pub fn remove(&self, session: &str) -> io::Result<()> {
        let drawer = self.drawer(session);
        drawer.settle()?;
        remove_all(&drawer.folder)?;
        self.drop_unshared()
    }

    fn drop_unshared(&self) -> io::Result<()> {
        let pool = entries(&self.0.join("blobs"));
        let mut unshared = pool.filter(|blob| blob.metadata().is_ok_and(|blob| node::names(&blob) == 1));
        unshared.try_for_each(|blob| file::absent_is_none(fs::remove_file(blob.path())).map(drop))
    }

    /// Removes histories that are older than `retention`, and then the oldest until `cap` is met. One that is at work
    /// is spared. That of `own` goes last, and from its oldest checkpoints on.
    pub fn sweep(&self, own: &str, now: SystemTime, retention: Duration, cap: u64) -> io::Result<()> {
        let age = |path: &Path| now.duration_since(path.metadata().ok()?.modified().ok()?).ok();
        for claim in entries(&self.0.join("claims")).filter(|claim| age(&claim.path()) > Some(CLAIM_AGE)) {
            file::absent_is_none(fs::remove_file(claim.path()))?;
        }
        let names = entries(&self.0.join("sessions")).filter_map(|entry| entry.file_name().into_string().ok());
        let mut others = Vec::from_iter(names.filter(|name| name != own).map(|name| self.drawer(&name)));
        let age_of = |drawer: &Drawer| age(&drawer.ledger.0).or_else(|| age(&drawer.folder));
        others.sort_by_cached_key(|drawer| std::cmp::Reverse(age_of(drawer)));
        self.drop_unshared()?;
        let mut used = self.usage();
        for drawer in others {
            if (used > cap || age_of(&drawer) > Some(retention))
                && let Some(_idle) = drawer.while_idle()
            {
                remove_all(&drawer.folder)?;
                if used > cap {
                    self.drop_unshared()?;
                    used = self.usage();
                }
            }
        }
        self.drop_unshared()?;
        let own = self.drawer(own);
        let Some(_idle) = own.while_idle() else { return Ok(()) };
        // First go the copies that only the tables need, then half of the ledger at a time.
        let mut halve = false;
        while used > cap && own.trim(halve)? {
            self.drop_unshared()?;
            (used, halve) = (self.usage(), true);
        }
        Ok(())
    }
}

impl Drawer {
    pub fn lock(&self) -> PathBuf {
        self.folder.join("lock")
    }

    pub fn tables(&self) -> PathBuf {
        self.folder.join("tables")
    }

    fn while_idle(&self) -> Option<Lock> {
        Lock::share(&self.lock()).ok().flatten().filter(|_| !self.intent.exists())
    }

    /// Finishes or takes back the restore that is under way, if one is, and returns whether it stands.
    pub fn settle(&self) -> io::Result<Option<bool>> {
        let Some(bytes) = file::absent_is_none(fs::read(&self.intent))? else { return Ok(None) };
        let intent: Intent = serde_json::from_slice(&bytes)?;
        let is_its = |event: &Event| matches!(event, Event::Restored { token, .. } if *token == intent.token);
        let stands = self.ledger.read()?.iter().any(is_its);
        if stands { intent.tidy() } else { intent.roll_back(&self.blobs) }?;
        fs::remove_file(&self.intent).map(|()| Some(stands))
    }

    /// Returns whether there was anything to give up.
    fn trim(&self, halve: bool) -> io::Result<bool> {
        let mut events = self.ledger.read()?;
        if halve {
            if events.is_empty() {
                return Ok(false);
            }
            events.drain(..events.len().div_ceil(2));
            self.ledger.replace(&events)?;
        }
        remove_all(&self.tables())?;
        remove_all(&self.folder.join("recovered"))?;
        let states = events.iter().flat_map(Event::changes).flat_map(|change| [&change.before, &change.after]);
        let needed = BTreeSet::from_iter(states.filter_map(|state| state.digest()).map(String::from));
        let mut spare = entries(&self.blobs.own).filter(|blob| !needed.contains(&*blob.file_name().to_string_lossy()));
        spare.try_for_each(|blob| fs::remove_file(blob.path())).map(|()| true)
    }
}
