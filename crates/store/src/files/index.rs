//! The SQLite index that answers listings.
//!
//! A writer never opens it, and only leaves a flag. Whoever lists brings it up to date from the flags and, unless the
//! listing is quick, from the names of the session folders. So runs share no lock and pay nothing for it.

use std::{collections::HashSet, fs, io, time::Duration};

use cinnabar_os::file;
use cinnabar_protocol::SessionId;
use cinnabar_session::store::{Query, Summary};
use rusqlite::{Connection, ErrorCode, params, params_from_iter};

use super::{
    layout::{self, Layout},
    survey::Survey,
};

/// A change to the tables takes a new name, so builds of different ages never share an index.
pub const NAME: &str = "sessions-2.sqlite";

/// `tallies` counts the sessions of each sort, since SQLite counts rows by visiting them.
const TABLES: &str = "
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS sessions (
        id TEXT PRIMARY KEY, project TEXT, title TEXT, continuable INTEGER, used INTEGER, modified_ns INTEGER,
        created_at INTEGER, bytes INTEGER, live INTEGER, meta TEXT
    );
    CREATE INDEX IF NOT EXISTS newest ON sessions (modified_ns, created_at, id);
    CREATE INDEX IF NOT EXISTS newest_in_project ON sessions (project, modified_ns, created_at, id);
    CREATE TABLE IF NOT EXISTS tallies (
        project TEXT, continuable INTEGER, used INTEGER, total INTEGER, PRIMARY KEY (project, continuable, used)
    ) WITHOUT ROWID;
    CREATE TRIGGER IF NOT EXISTS counted AFTER INSERT ON sessions BEGIN
        INSERT INTO tallies VALUES (new.project, new.continuable, new.used, 1)
        ON CONFLICT DO UPDATE SET total = total + 1;
    END;
    CREATE TRIGGER IF NOT EXISTS uncounted AFTER DELETE ON sessions BEGIN
        UPDATE tallies SET total = total - 1
        WHERE (project, continuable, used) = (old.project, old.continuable, old.used);
        DELETE FROM tallies WHERE project = old.project AND total = 0;
    END;
    COMMIT;";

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
    match by_id(layout, query) {
        Some(found) => Ok(found.into_iter().take(query.limit.unwrap_or(1)).collect()),
        None => consult(layout, query.quick, |index| index.list(query)),
    }
}

pub fn count(layout: &Layout, query: &Query) -> io::Result<usize> {
    match by_id(layout, query) {
        Some(found) => Ok(found.len()),
        None => consult(layout, query.quick, |index| index.count(query)),
    }
}

/// An id names a folder, so it needs no index. `None` if the query must go there after all.
fn by_id(layout: &Layout, query: &Query) -> Option<Vec<Summary>> {
    let found = Survey::of(layout, query.whole_id()?).found.map(|(summary, _)| summary);
    (found.is_some() || query.id.is_some()).then(|| Vec::from_iter(found.filter(|summary| query.matches(summary))))
}

fn consult<T: Default>(layout: &Layout, quick: bool, ask: impl Fn(&Index) -> Result<T, Error>) -> io::Result<T> {
    if !layout.root.try_exists()? {
        return Ok(T::default());
    }
    let answer = |db, kept| {
        let index = Index { db, layout, kept };
        index.refresh(quick).and_then(|()| ask(&index))
    };
    let on_disk = || {
        let path = layout.index().join(NAME);
        // Closing any descriptor of the file would drop the locks that SQLite holds on it for another thread.
        if !path.try_exists()? {
            file::create_private_dir(&layout.index())?;
            file::private().open(&path)?;
        }
        answer(Connection::open(path)?, true)
    };
    on_disk().or_else(|error| {
        // A damaged index, or a disk too full to hold one, must not stand between people and their sessions.
        tracing::warn!(%error, "listing without the index");
        if !matches!(&error, Error::Sqlite(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy))
            && let Err(error) = fs::remove_file(layout.index().join(NAME))
        {
            tracing::warn!(%error, "could not remove the index");
        }
        answer(Connection::open_in_memory().map_err(io::Error::other)?, false).map_err(io::Error::other)
    })
}

/// Only the conditions that are set, and their values. With `?1 IS NULL OR …`, SQLite would use no index.
fn conditions(query: &Query) -> (String, Vec<String>) {
    let (mut sql, mut values) = ("1".to_owned(), Vec::new());
    if let Some(project) = &query.project {
        sql += " AND project = ?";
        values.push(project.clone());
    }
    if let Some(name) = &query.name {
        sql += " AND (instr(id, ?) = 1 OR title = ?)";
        values.extend([name.to_lowercase(), name.to_lowercase()]);
    }
    if query.only_continuable {
        sql += " AND continuable";
    }
    if query.only_used {
        sql += " AND used";
    }
    (sql, values)
}

fn listing(conditions: &str, limit: Option<usize>) -> String {
    let limit = limit.and_then(|limit| i64::try_from(limit).ok()).unwrap_or(-1);
    format!(
        "SELECT meta, modified_ns, bytes, live FROM sessions WHERE {conditions}
        ORDER BY modified_ns DESC, created_at DESC, id DESC LIMIT {limit}"
    )
}

struct Index<'a> {
    db: Connection,
    layout: &'a Layout,
    /// Whether it outlasts this listing, and so may use up the flags.
    kept: bool,
}

impl Index<'_> {
    fn refresh(&self, quick: bool) -> Result<(), Error> {
        self.db.busy_timeout(Duration::from_secs(5))?;
        self.db.execute_batch("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON;")?;
        // Set only after the first scan, so that one that was cut short is not trusted.
        let is_whole: bool = self.db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if !is_whole {
            self.db.execute_batch(TABLES)?;
        }
        let mut stale = if quick && is_whole { HashSet::new() } else { self.unmatched()? };
        stale.extend(layout::ids_in(&self.layout.flags())?);
        Vec::from_iter(stale).chunks(BATCH).try_for_each(|batch| self.take_in(batch))?;
        if !is_whole {
            self.db.pragma_update(None, "user_version", 1)?;
        }
        Ok(())
    }

    fn list(&self, query: &Query) -> Result<Vec<Summary>, Error> {
        let (conditions, values) = conditions(query);
        let mut select = self.db.prepare(&listing(&conditions, query.limit))?;
        let rows = select.query_and_then(params_from_iter(values), |row| {
            Ok(Summary {
                meta: serde_json::from_str(&row.get::<_, String>(0)?)?,
                modified_at: row.get::<_, i64>(1)? / 1_000_000,
                bytes: row.get::<_, i64>(2)?.unsigned_abs(),
                live: row.get(3)?,
                lead: None,
            })
        });
        rows?.collect()
    }

    fn count(&self, query: &Query) -> Result<usize, Error> {
        let (conditions, values) = conditions(query);
        let source = if query.name.is_some() { "count(*) FROM sessions" } else { "ifnull(sum(total), 0) FROM tallies" };
        let sql = format!("SELECT {source} WHERE {conditions}");
        Ok(self.db.query_row(&sql, params_from_iter(values), |row| row.get::<_, u32>(0))? as usize)
    }

    /// Sessions that only one of the folder and the index has.
    fn unmatched(&self) -> Result<HashSet<SessionId>, Error> {
        let mut unmatched: HashSet<SessionId> = layout::ids_in(&self.layout.root)?.into_iter().collect();
        let mut select = self.db.prepare("SELECT id FROM sessions")?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let id = row.get::<_, String>(0)?.parse().map_err(io::Error::other)?;
            if !unmatched.remove(&id) {
                unmatched.insert(id);
            }
        }
        Ok(unmatched)
    }

    fn take_in(&self, ids: &[SessionId]) -> Result<(), Error> {
        let transaction = rusqlite::Transaction::new_unchecked(&self.db, rusqlite::TransactionBehavior::Immediate)?;
        // Each survey keeps its session's next writer from flagging it until the old flag is gone.
        let mut settled = Vec::new();
        for &id in ids {
            let survey = Survey::of(self.layout, id);
            self.db.prepare_cached("DELETE FROM sessions WHERE id = ?")?.execute([id.to_string()])?;
            if let Some((summary, modified_ns)) = &survey.found {
                self.insert(summary, *modified_ns)?;
            }
            if !survey.live {
                settled.push((id, survey));
            } else if self.kept && !self.layout.flag(id).exists() {
                self.layout.set_flag(id, false)?;
            }
        }
        transaction.commit()?;
        for (id, _survey) in settled.iter().filter(|_| self.kept) {
            file::absent_is_none(fs::remove_file(self.layout.flag(*id)))?;
        }
        Ok(())
    }

    fn insert(&self, summary: &Summary, modified_ns: i64) -> Result<(), Error> {
        let meta = &summary.meta;
        self.db.prepare_cached("INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(params![
            meta.id.to_string(),
            meta.project.as_deref().unwrap_or_default(),
            meta.title.as_deref().map(str::to_lowercase),
            meta.continuable,
            summary.is_used(),
            modified_ns,
            meta.created_at,
            summary.bytes as i64,
            summary.live,
            serde_json::to_string(meta)?,
        ])?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_of_a_project_is_read_in_order_from_an_index() {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch(TABLES).unwrap();
        let (conditions, values) =
            conditions(&Query { project: Some("/a".into()), only_used: true, ..Query::default() });
        let mut explain = db.prepare(&format!("EXPLAIN QUERY PLAN {}", listing(&conditions, Some(20)))).unwrap();
        let steps = explain.query_map(params_from_iter(values), |row| row.get(3)).unwrap();
        let steps: Vec<String> = steps.map(Result::unwrap).collect();
        assert_eq!(steps, ["SEARCH sessions USING INDEX newest_in_project (project=?)"]);
    }
}
