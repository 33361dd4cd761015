//! The SQLite index that answers listings.
//!
//! A writer never opens it, and only leaves a flag. Whoever lists brings it up to date from the flags and, unless the
//! listing is quick, from the names of the session folders. So runs share no lock and pay nothing for it.

use std::{collections::HashSet, fs, io, time::Duration};

use cinnabar_os::file;
use cinnabar_protocol::{SessionId, inventory::Tab};
use cinnabar_session::{
    Meta,
    store::{Query, Summary},
};
use rusqlite::{Connection, ErrorCode, params, params_from_iter};

use super::{
    layout::{self, Layout},
    survey::Survey,
};

/// A change to the tables takes a new name, so builds of different ages never share an index.
pub const NAME: &str = "sessions-3.sqlite";

/// A session's `top` is its own id or its lead's. `tallies` counts the sessions of each sort, since SQLite counts rows by
/// visiting them. `changes` numbers what has been taken in, for the index of text.
const TABLES: &str = "
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS sessions (
        id TEXT, top TEXT, tab TEXT, project TEXT, title TEXT, continuable INTEGER, used INTEGER, modified_ns INTEGER,
        created_at INTEGER, bytes INTEGER, live INTEGER, meta TEXT, PRIMARY KEY (top, id)
    );
    CREATE INDEX IF NOT EXISTS newest ON sessions (modified_ns, created_at, id);
    CREATE INDEX IF NOT EXISTS newest_in_project ON sessions (project, modified_ns, created_at, id);
    CREATE INDEX IF NOT EXISTS newest_in_tab ON sessions (tab, modified_ns, created_at, id);
    CREATE INDEX IF NOT EXISTS newest_in_both ON sessions (project, tab, modified_ns, created_at, id);
    CREATE TABLE IF NOT EXISTS changes (change INTEGER PRIMARY KEY AUTOINCREMENT, top TEXT UNIQUE);
    CREATE TABLE IF NOT EXISTS tallies (
        project TEXT, tab TEXT, continuable INTEGER, used INTEGER, total INTEGER,
        PRIMARY KEY (project, tab, continuable, used)
    ) WITHOUT ROWID;
    CREATE TRIGGER IF NOT EXISTS counted AFTER INSERT ON sessions BEGIN
        INSERT INTO tallies VALUES (new.project, new.tab, new.continuable, new.used, 1)
        ON CONFLICT DO UPDATE SET total = total + 1;
    END;
    CREATE TRIGGER IF NOT EXISTS uncounted AFTER DELETE ON sessions BEGIN
        UPDATE tallies SET total = total - 1
        WHERE (project, tab, continuable, used) = (old.project, old.tab, old.continuable, old.used);
        DELETE FROM tallies WHERE project = old.project AND total = 0;
    END;
    COMMIT;";

/// How many sessions one transaction takes in. Each keeps a lock file open meanwhile.
const BATCH: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

pub fn list(layout: &Layout, query: &Query) -> io::Result<Vec<Summary>> {
    match by_id(layout, query) {
        Some(found) => Ok(found.into_iter().skip(query.skip).take(query.limit.unwrap_or(1)).collect()),
        None => consult(layout, query, |index| index.list(query)),
    }
}

pub fn count(layout: &Layout, query: &Query) -> io::Result<usize> {
    match by_id(layout, query) {
        Some(found) => Ok(found.len()),
        None => consult(layout, query, |index| index.count(query)),
    }
}

/// How far someone has followed the changes. Each index that is built has an epoch of its own.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub epoch: i64,
    pub change: i64,
}

/// The sessions that may have changed or gone since `before`, the last written last.
pub fn changes(layout: &Layout, quick: bool, before: Progress) -> io::Result<(Progress, Vec<SessionId>)> {
    consult(layout, &Query { quick, ..Query::default() }, |index| {
        let epoch = index.db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let (mut now, mut ids) =
            (if epoch == before.epoch { before } else { Progress { epoch, change: 0 } }, Vec::new());
        let mut select = index.db.prepare(
            "SELECT change, changes.top FROM changes LEFT JOIN sessions ON sessions.top = changes.top AND id = changes.top
            WHERE change > ? ORDER BY modified_ns, created_at",
        )?;
        let mut rows = select.query([now.change])?;
        while let Some(row) = rows.next()? {
            now.change = now.change.max(row.get(0)?);
            ids.push(id_at(row, 1)?);
        }
        Ok((now, ids))
    })
}

pub fn id_at(row: &rusqlite::Row, column: usize) -> Result<SessionId, Error> {
    Ok(row.get::<_, String>(column)?.parse().map_err(io::Error::other)?)
}

/// An id names a folder, so it needs no index. `None` if the query must go there after all.
fn by_id(layout: &Layout, query: &Query) -> Option<Vec<Summary>> {
    let id = query.whole_id().filter(|_| query.tab != Some(Tab::Child))?;
    let found = Survey::of(layout, id).found.map(|(summary, _)| summary);
    (found.is_some() || query.id.is_some()).then(|| Vec::from_iter(found.filter(|summary| query.matches(summary))))
}

fn consult<T: Default>(layout: &Layout, query: &Query, ask: impl Fn(&Index) -> Result<T, Error>) -> io::Result<T> {
    if !layout.root.try_exists()? {
        return Ok(T::default());
    }
    let answer = |db, kept| {
        let index = Index { db, layout, kept, wants_crews: query.tab == Some(Tab::Child) };
        index.refresh(query.quick).and_then(|()| ask(&index))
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
    let mut sql = if query.tab.is_some() { "tab = ?" } else { "tab != ?" }.to_owned();
    let mut values = vec![query.tab.unwrap_or(Tab::Child).name().to_owned()];
    if let Some(id) = query.id {
        sql += " AND id = ?";
        values.push(id.to_string());
    }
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

fn listing(conditions: &str, limit: Option<usize>, skip: usize) -> String {
    let skip = i64::try_from(skip).unwrap_or(i64::MAX);
    let limit = limit.and_then(|limit| i64::try_from(limit).ok()).unwrap_or(-1);
    format!(
        "SELECT meta, modified_ns, bytes, live, top FROM sessions WHERE {conditions}
        ORDER BY modified_ns DESC, created_at DESC, id DESC LIMIT {limit} OFFSET {skip}"
    )
}

struct Index<'a> {
    db: Connection,
    layout: &'a Layout,
    /// Whether it outlasts this listing, and so may use up the flags.
    kept: bool,
    /// Otherwise a crew is looked at only once its lead has closed.
    wants_crews: bool,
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
            let epoch: i64 = self.db.query_row("SELECT random() & 0x7fffffff | 1", [], |row| row.get(0))?;
            self.db.pragma_update(None, "user_version", epoch)?;
        }
        Ok(())
    }

    fn list(&self, query: &Query) -> Result<Vec<Summary>, Error> {
        let (conditions, values) = conditions(query);
        let mut select = self.db.prepare(&listing(&conditions, query.limit, query.skip))?;
        let rows = select.query_and_then(params_from_iter(values), |row| {
            let meta: Meta = serde_json::from_str(&row.get::<_, String>(0)?)?;
            Ok(Summary {
                modified_at: row.get::<_, i64>(1)? / 1_000_000,
                bytes: row.get::<_, i64>(2)?.unsigned_abs(),
                live: row.get(3)?,
                lead: Some(id_at(row, 4)?).filter(|top| *top != meta.id),
                meta,
            })
        });
        rows?.collect()
    }

    fn count(&self, query: &Query) -> Result<usize, Error> {
        let (conditions, values) = conditions(query);
        let source = if query.name.is_some() || query.id.is_some() {
            "count(*) FROM sessions"
        } else {
            "ifnull(sum(total), 0) FROM tallies"
        };
        let sql = format!("SELECT {source} WHERE {conditions}");
        Ok(self.db.query_row(&sql, params_from_iter(values), |row| row.get::<_, u32>(0))? as usize)
    }

    /// Sessions that only one of the folder and the index has.
    fn unmatched(&self) -> Result<HashSet<SessionId>, Error> {
        let mut unmatched: HashSet<SessionId> = layout::ids_in(&self.layout.root)?.into_iter().collect();
        let mut select = self.db.prepare("SELECT id FROM sessions WHERE id = top")?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let id = id_at(row, 0)?;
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
            let (top, with_crew) = (id.to_string(), self.wants_crews || !survey.live);
            let mut delete = self.db.prepare_cached("DELETE FROM sessions WHERE top = ? AND (id = top OR ?)")?;
            delete.execute(params![top, with_crew])?;
            self.db.prepare_cached("REPLACE INTO changes (top) VALUES (?)")?.execute([&top])?;
            if let Some((summary, modified_ns)) = &survey.found {
                self.insert(summary, *modified_ns)?;
                if with_crew {
                    self.insert_crew(id)?;
                }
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

    fn insert_crew(&self, lead: SessionId) -> Result<(), Error> {
        let crew = self.layout.crew(lead);
        let mates = layout::ids_in(&crew.root).unwrap_or_default().into_iter().filter(|id| *id != lead);
        let mut found = mates.filter_map(|id| Survey::of(&crew, id).found);
        found.try_for_each(|(summary, modified_ns)| self.insert(&Summary { lead: Some(lead), ..summary }, modified_ns))
    }

    fn insert(&self, summary: &Summary, modified_ns: i64) -> Result<(), Error> {
        let meta = &summary.meta;
        self.db.prepare_cached("INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(
            params![
                meta.id.to_string(),
                summary.lead.unwrap_or(meta.id).to_string(),
                summary.tab().name(),
                meta.project.as_deref().unwrap_or_default(),
                meta.title.as_deref().map(str::to_lowercase),
                meta.continuable,
                summary.is_used(),
                modified_ns,
                meta.created_at,
                summary.bytes as i64,
                summary.live,
                serde_json::to_string(meta)?,
            ],
        )?;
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
        let mut explain = db.prepare(&format!("EXPLAIN QUERY PLAN {}", listing(&conditions, Some(20), 0))).unwrap();
        let steps = explain.query_map(params_from_iter(values), |row| row.get(3)).unwrap();
        let steps: Vec<String> = steps.map(Result::unwrap).collect();
        assert_eq!(steps, ["SEARCH sessions USING INDEX newest_in_project (project=?)"]);
    }
}
