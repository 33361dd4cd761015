//! The SQLite index that answers searches. It has the words of each record and where that lies, and no text in order.
//!
//! It is apart from the index of listings, so that none of them waits for it, and learns from that one which sessions
//! have changed. The words are in shards of bounded size: a search stops at the shard that fills its page, and a deletion
//! rewrites only those that held the session.

mod intake;

use std::{
    collections::{BTreeSet, HashSet},
    fs, io,
    path::PathBuf,
    time::Duration,
};

use cinnabar_os::{file, lock::Lock};
use cinnabar_protocol::SessionId;
use cinnabar_session::{
    search::{Needle, Term},
    store::{Cursor, Hit, Query, Summary},
};
use rusqlite::{Connection, ErrorCode};

use super::{
    index::{Error, id_at},
    layout::Layout,
    log::Log,
    survey::Survey,
};

/// A change to the tables, or to what counts as a word, takes a new name.
pub const NAME: &str = "text-1.sqlite";

/// Longer than the first indexing of a large store.
const PATIENCE: Duration = Duration::from_mins(10);

/// A log's `top` is its own id or its lead's. A record's `run` is the first of the records of its log that lie in a row.
const TABLES: &str = "
    BEGIN;
    CREATE TABLE progress (epoch INTEGER, change INTEGER, shard INTEGER, shard_bytes INTEGER);
    INSERT INTO progress VALUES (0, 0, 0, 0);
    CREATE TABLE logs (
        log INTEGER PRIMARY KEY, top TEXT, id TEXT, project TEXT, created_at INTEGER, cursor INTEGER, UNIQUE (top, id)
    );
    CREATE TABLE records (record INTEGER PRIMARY KEY, log INTEGER, start INTEGER, shard INTEGER, run INTEGER);
    CREATE INDEX records_of_log ON records (log);
    PRAGMA user_version = 1;
    COMMIT;";

fn path(layout: &Layout) -> PathBuf {
    layout.index().join(NAME)
}

pub fn exists(layout: &Layout) -> bool {
    path(layout).exists()
}

/// Whoever uses the index has it alone.
pub async fn lock(layout: &Layout) -> io::Result<Lock> {
    file::create_private_dir(&layout.index())?;
    Lock::own_within(&layout.index().join("text.lock"), PATIENCE).await
}

pub fn search(layout: &Layout, _: &Lock, query: &Query, needle: &Needle) -> io::Result<Vec<Hit>> {
    let answer = || {
        let text = Text::open(layout)?;
        text.catch_up(query.quick)?;
        text.find(query, needle)
    };
    let answered = answer().or_else(|error| match error {
        Error::Sqlite(error) if error.sqlite_error_code() != Some(ErrorCode::DiskFull) => {
            tracing::warn!(%error, "building the index of text afresh");
            discard(layout)?;
            answer()
        }
        error => Err(error),
    });
    answered.map_err(io::Error::other)
}

/// Takes out all that came from these sessions and their crews.
pub fn forget(layout: &Layout, _: &Lock, ids: &[SessionId]) -> io::Result<()> {
    let forgotten = Text::open(layout).and_then(|text| {
        let (transaction, mut logs) = (text.db.unchecked_transaction()?, Vec::new());
        for id in ids {
            let mut select = text.db.prepare_cached("SELECT log FROM logs WHERE top = ?")?;
            logs.extend(select.query_map([id.to_string()], |row| row.get(0))?.collect::<Result<Vec<i64>, _>>()?);
        }
        text.scrub(&logs)?;
        Ok(transaction.commit()?)
    });
    // People delete sessions when the disk is full, and then there is no room to rewrite anything.
    forgotten.or_else(|error| {
        tracing::warn!(%error, "removing the index of text");
        discard(layout)
    })
}

fn discard(layout: &Layout) -> io::Result<()> {
    let names = [format!("{NAME}-journal"), NAME.to_owned()];
    names.iter().try_for_each(|name| file::absent_is_none(fs::remove_file(layout.index().join(name))).map(drop))
}

struct Text<'a> {
    db: Connection,
    layout: &'a Layout,
}

/// The folder of the log `id`, and the lead that it has.
fn place(layout: &Layout, top: SessionId, id: SessionId) -> (Layout, Option<SessionId>) {
    if top == id { (layout.clone(), None) } else { (layout.crew(top), Some(top)) }
}

impl<'a> Text<'a> {
    fn open(layout: &'a Layout) -> Result<Self, Error> {
        file::private().open(path(layout))?;
        let db = Connection::open(path(layout))?;
        db.execute_batch("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;")?;
        if !db.pragma_query_value(None, "user_version", |row| row.get::<_, bool>(0))? {
            db.execute_batch(TABLES)?;
        }
        Ok(Self { db, layout })
    }

    /// Removes these logs. FTS5 only hides a deleted row, and keeps its words until it merges.
    fn scrub(&self, logs: &[i64]) -> Result<(), Error> {
        let mut shards = BTreeSet::new();
        for log in logs {
            let mut delete = self.db.prepare_cached("DELETE FROM records WHERE log = ? RETURNING shard, record")?;
            let records = delete.query_map([log], |row| Ok((row.get(0)?, row.get(1)?)))?;
            for (shard, record) in records.collect::<Result<Vec<(i64, i64)>, _>>()? {
                self.db.prepare_cached(&format!("DELETE FROM words_{shard} WHERE rowid = ?"))?.execute([record])?;
                shards.insert(shard);
            }
            self.db.prepare_cached("DELETE FROM logs WHERE log = ?")?.execute([log])?;
        }
        shards.into_iter().try_for_each(|shard| self.merge(shard))
    }

    fn merge(&self, shard: i64) -> Result<(), Error> {
        Ok(self.db.execute_batch(&format!("INSERT INTO words_{shard} (words_{shard}) VALUES ('optimize')"))?)
    }

    fn find(&self, query: &Query, needle: &Needle) -> Result<Vec<Hit>, Error> {
        // A word holds no quote, so nothing that was typed is syntax.
        let quoted = |term: &Term| format!("\"{}\"{}", term.word, if term.is_prefix { "*" } else { "" });
        let terms = Vec::from_iter(needle.terms().iter().map(quoted)).join(" ");
        let last_shard: i64 = self.db.query_row("SELECT shard FROM progress", [], |row| row.get(0))?;
        let mut describe = self
            .db
            .prepare("SELECT log, top, id, project, start, run FROM records JOIN logs USING (log) WHERE record = ?")?;
        let (mut hits, mut to_skip, mut settled) = (Vec::new(), query.skip, HashSet::new());
        // Records from this one on are of logs that are settled.
        let mut passed = i64::MAX;
        for shard in (1..=last_shard).rev() {
            let mut select = self.db.prepare(&format!("SELECT rowid FROM words_{shard} (?) ORDER BY rowid DESC"))?;
            for record in select.query_map([&terms], |row| row.get::<_, i64>(0))? {
                let record = record?;
                if Some(hits.len()) == query.limit {
                    return Ok(hits);
                } else if record >= passed {
                    continue;
                }
                let mut rows = describe.query([record])?;
                let Some(row) = rows.next()? else { continue };
                passed = row.get(5)?;
                let project: Option<String> = row.get(3)?;
                if !settled.insert(row.get::<_, i64>(0)?) || (query.project.is_some() && query.project != project) {
                    continue;
                }
                let start = row.get::<_, i64>(4)?.unsigned_abs();
                match self.hit(id_at(row, 1)?, id_at(row, 2)?, start, query, needle) {
                    Some(_) if to_skip > 0 => to_skip -= 1,
                    hit => hits.extend(hit),
                }
            }
        }
        Ok(hits)
    }

    /// The log has the last word: it may have been damaged or removed since it was indexed.
    fn hit(&self, top: SessionId, id: SessionId, start: u64, query: &Query, needle: &Needle) -> Option<Hit> {
        let (layout, lead) = place(self.layout, top, id);
        let summary =
            Some(Summary { lead, ..Survey::of(&layout, id).found?.0 }).filter(|found| query.matches(found))?;
        let (entry, after) = Log::for_reading(&layout.session(id)).and_then(|log| log.entry_at(start)).ok()??;
        Some(Hit { summary, seq: entry.seq, after: Cursor(after), excerpt: needle.excerpt(&entry.record)? })
    }
}
