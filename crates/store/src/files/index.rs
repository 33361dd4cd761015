//! The SQLite index that answers listings.
//!
//! A writer never opens it, and only leaves a mark. Whoever lists brings it up to date from the marks and the names of
//! the session folders, so runs share no lock and pay nothing for it.

use std::{collections::HashSet, fs, io, time::Duration, time::UNIX_EPOCH};

use cinnabar_os::{file, lock::Lock};
use cinnabar_protocol::SessionId;
use cinnabar_session::{
    Carry, Meta,
    store::{Query, Summary},
};
use rusqlite::{Connection, ErrorCode, params};

use super::{
    derived,
    layout::{self, Layout},
};

/// A change to the tables takes a new name, so builds of different ages never share an index.
const NAME: &str = "sessions-1.sqlite";

const SET_UP: &str = "
    PRAGMA synchronous = OFF;
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS sessions (
        id TEXT PRIMARY KEY, project TEXT, title TEXT, continuable INTEGER, modified_ns INTEGER, created_at INTEGER,
        bytes INTEGER, live INTEGER, meta TEXT
    );
    CREATE INDEX IF NOT EXISTS newest ON sessions (modified_ns, created_at, id);";

const SELECT: &str = "
    SELECT meta, modified_ns, bytes, live FROM sessions
    WHERE (?1 IS NULL OR project = ?1) AND (?2 IS NULL OR substr(id, 1, length(?2)) = ?2 OR title = ?2)
        AND (continuable OR NOT ?3)
    ORDER BY modified_ns DESC, created_at DESC, id DESC LIMIT ?4";

/// How many sessions one transaction takes in. Each keeps a lock file open meanwhile.
const BATCH: usize = 128;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

pub fn list(layout: &Layout, query: &Query) -> io::Result<Vec<Summary>> {
    if !layout.root.try_exists()? {
        return Ok(Vec::new());
    }
    let on_disk = || {
        file::create_private_dir(&layout.index())?;
        file::private().open(layout.index().join(NAME))?;
        Index { db: Connection::open(layout.index().join(NAME))?, layout, kept: true }.list(query)
    };
    on_disk().or_else(|error| {
        // A damaged index, or a disk too full to hold one, must not stand between people and their sessions.
        tracing::warn!(%error, "listing without the index");
        if !matches!(&error, Error::Sqlite(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy))
            && let Err(error) = fs::remove_file(layout.index().join(NAME))
        {
            tracing::warn!(%error, "could not remove the index");
        }
        let db = Connection::open_in_memory().map_err(io::Error::other)?;
        Index { db, layout, kept: false }.list(query).map_err(io::Error::other)
    })
}

struct Index<'a> {
    db: Connection,
    layout: &'a Layout,
    /// Whether it outlasts this listing, and so may use up the marks.
    kept: bool,
}

impl Index<'_> {
    fn list(&self, query: &Query) -> Result<Vec<Summary>, Error> {
        self.db.busy_timeout(Duration::from_secs(5))?;
        self.db.execute_batch(SET_UP)?;
        for batch in self.stale()?.chunks(BATCH) {
            self.take_in(batch)?;
        }
        let limit = query.limit.and_then(|limit| i64::try_from(limit).ok()).unwrap_or(-1);
        let name = query.name.as_deref().map(str::to_lowercase);
        let mut select = self.db.prepare(SELECT)?;
        let rows = select.query_and_then(params![query.project, name, query.only_continuable, limit], |row| {
            Ok(Summary {
                meta: serde_json::from_str(&row.get::<_, String>(0)?)?,
                modified_at: row.get::<_, i64>(1)? / 1_000_000,
                bytes: row.get::<_, i64>(2)?.unsigned_abs(),
                live: row.get(3)?,
            })
        });
        rows?.collect()
    }

    /// Sessions that are marked, or that only one of the folder and the index has.
    fn stale(&self) -> Result<Vec<SessionId>, Error> {
        let mut stale: HashSet<SessionId> = layout::ids_in(&self.layout.root)?.into_iter().collect();
        let mut select = self.db.prepare("SELECT id FROM sessions")?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let id = row.get::<_, String>(0)?.parse().map_err(io::Error::other)?;
            if !stale.remove(&id) {
                stale.insert(id);
            }
        }
        stale.extend(layout::ids_in(&self.layout.marks())?);
        Ok(stale.into_iter().collect())
    }

    fn take_in(&self, ids: &[SessionId]) -> Result<(), Error> {
        let transaction = rusqlite::Transaction::new_unchecked(&self.db, rusqlite::TransactionBehavior::Immediate)?;
        // Each lock keeps its session's next writer from marking it until the old mark is gone.
        let mut settled = Vec::new();
        for &id in ids {
            // Where no lock can be had, as in a read-only copy, there is no writer either.
            let lock = Lock::share(&self.layout.lock(id));
            let live = matches!(lock, Ok(None));
            match self.layout.stat(id) {
                Ok(Some(log)) => self.put(&self.meta(id, live), &log, live)?,
                Ok(None) | Err(_) => drop(self.db.execute("DELETE FROM sessions WHERE id = ?1", [id.to_string()])?),
            }
            if !live {
                settled.push((id, lock));
            } else if self.kept && !self.layout.mark(id).exists() {
                self.layout.set_mark(id, false)?;
            }
        }
        transaction.commit()?;
        for (id, _lock) in settled.iter().filter(|_| self.kept) {
            file::absent_is_none(fs::remove_file(self.layout.mark(*id)))?;
        }
        Ok(())
    }

    /// The log is read only when `meta.json` is gone, or a crash may have left it behind the log.
    fn meta(&self, id: SessionId, live: bool) -> Meta {
        let folder = self.layout.session(id);
        let saved = derived::read_meta(&folder, id);
        if let Some(meta) = saved.as_ref().filter(|_| live || !self.layout.was_cut_off(id)) {
            return meta.clone();
        }
        let Ok(carry) = derived::fold(&folder) else { return saved.unwrap_or_else(|| Meta::of(id, &Carry::default())) };
        let meta = Meta::of(id, &carry);
        if !live && let Err(error) = derived::write(&folder, &meta, &carry.todos) {
            tracing::warn!(%error, %id, "could not rebuild meta.json");
        }
        meta
    }

    fn put(&self, meta: &Meta, log: &fs::Metadata, live: bool) -> Result<(), Error> {
        let modified = log.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        self.db.prepare_cached("REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(params![
            meta.id.to_string(),
            meta.project,
            meta.title.as_deref().map(str::to_lowercase),
            meta.continuable,
            modified.as_nanos() as i64,
            meta.created_at,
            log.len() as i64,
            live,
            serde_json::to_string(meta)?,
        ])?;
        Ok(())
    }
}
