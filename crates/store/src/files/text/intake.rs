//! Bringing the index of text up to date. Each log is read on from where the last search left it.

use std::{
    collections::{HashMap, HashSet},
    io,
    path::PathBuf,
    sync::mpsc::{self, SyncSender},
    thread,
};

use cinnabar_protocol::SessionId;
use cinnabar_session::search;
use rusqlite::params;

use super::{Text, place};
use crate::files::{
    index::{self, Error, Progress, id_at},
    layout,
    log::Log,
    survey::Survey,
};

/// Of words. Deleting a session rewrites the shards that held it.
const SHARD_BYTES: i64 = if cfg!(test) { 64 * 1024 } else { 64 * 1024 * 1024 };
/// A kill costs no more indexing than this.
const COMMIT_BYTES: usize = 16 * 1024 * 1024;
const PARCEL_BYTES: usize = 256 * 1024;

/// A log that has grown.
struct Job {
    log: i64,
    folder: PathBuf,
    cursor: u64,
}

/// Records that follow each other in one log.
struct Parcel {
    log: i64,
    /// Where each starts, and its words.
    records: Vec<(u64, String)>,
    end: u64,
}

impl Text<'_> {
    pub(super) fn catch_up(&self, quick: bool) -> Result<(), Error> {
        let read = |row: &rusqlite::Row| Ok(Progress { epoch: row.get(0)?, change: row.get(1)? });
        let before = self.db.query_row("SELECT epoch, change FROM progress", [], read)?;
        let (now, mut changed) = index::changes(self.layout, quick, before)?;
        if now == before {
            return Ok(());
        }
        if now.epoch != before.epoch {
            // A new index of listings has not heard of what was deleted before it.
            let listed = HashSet::<SessionId>::from_iter(changed.iter().copied());
            let mut select = self.db.prepare("SELECT DISTINCT top FROM logs")?;
            let known = select.query_and_then([], |row| id_at(row, 0))?.collect::<Result<Vec<_>, _>>()?;
            changed.extend(known.into_iter().filter(|id| !listed.contains(id)));
        }
        self.db.execute_batch("PRAGMA cache_size = -16384; BEGIN")?;
        let jobs = self.plan(&changed)?;
        // Reading the logs takes about as long as filing their words.
        thread::scope(|scope| {
            let (sender, parcels) = mpsc::sync_channel(8);
            scope.spawn(move || {
                for job in jobs {
                    match read_on(&job, &sender) {
                        Ok(true) => {}
                        Ok(false) => return,
                        Err(error) => tracing::warn!(%error, folder = %job.folder.display(), "could not index a log"),
                    }
                }
            });
            self.file(parcels.into_iter())
        })?;
        self.db.execute("UPDATE progress SET epoch = ?, change = ?", [now.epoch, now.change])?;
        Ok(self.db.execute_batch("COMMIT")?)
    }

    /// Removes the logs that have gone or been replaced, and returns those that are to be read.
    fn plan(&self, changed: &[SessionId]) -> Result<Vec<Job>, Error> {
        let (mut present, mut gone) = (Vec::new(), Vec::new());
        for &top in changed {
            let mut select = self.db.prepare_cached("SELECT id, log, created_at, cursor FROM logs WHERE top = ?")?;
            let known = select.query_and_then([top.to_string()], |row| {
                Ok((id_at(row, 0)?, (row.get(1)?, row.get(2)?, row.get::<_, i64>(3)?.unsigned_abs())))
            })?;
            let mut known: HashMap<_, (i64, i64, u64)> = known.collect::<Result<_, Error>>()?;
            for id in layout::ids_in(&self.layout.crew(top).root).unwrap_or_default().into_iter().chain([top]) {
                let layout = place(self.layout, top, id).0;
                let folder = layout.session(id);
                let found = Survey::of(&layout, id).found.zip(Log::for_reading(&folder).ok());
                let Some(((summary, _), log)) = found else { continue };
                let old = known.remove(&id);
                let kept = old.filter(|(_, made, cursor)| *made == summary.meta.created_at && *cursor <= log.len());
                gone.extend(old.filter(|_| kept.is_none()).map(|(log, ..)| log));
                let cursor = kept.map_or(0, |(.., cursor)| cursor);
                if cursor < log.len() {
                    present.push((top, id, summary.meta.project, summary.meta.created_at, folder, cursor));
                }
            }
            gone.extend(known.into_values().map(|(log, ..)| log));
        }
        self.scrub(&gone)?;
        let mut upsert = self.db.prepare(
            "INSERT INTO logs VALUES (NULL, ?, ?, ?, ?, 0)
            ON CONFLICT DO UPDATE SET project = excluded.project RETURNING log",
        )?;
        let mut jobs = Vec::new();
        for (top, id, project, created_at, folder, cursor) in present {
            let log =
                upsert.query_row(params![top.to_string(), id.to_string(), project, created_at], |row| row.get(0))?;
            jobs.push(Job { log, folder, cursor });
        }
        Ok(jobs)
    }

    fn file(&self, parcels: impl Iterator<Item = Parcel>) -> Result<(), Error> {
        let (mut shard, mut shard_bytes, mut record): (i64, i64, i64) = self.db.query_row(
            "SELECT shard, shard_bytes, (SELECT ifnull(max(record), 0) FROM records) FROM progress",
            [],
            |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)),
        )?;
        let (mut uncommitted, mut run) = (0, (0, 0));
        let save = |shard, bytes| self.db.execute("UPDATE progress SET shard = ?, shard_bytes = ?", [shard, bytes]);
        for Parcel { log, records, end } in parcels {
            if shard == 0 || shard_bytes >= SHARD_BYTES {
                (shard, shard_bytes) = (self.next_shard(shard)?, 0);
            }
            if run.0 != log {
                run = (log, record + 1);
            }
            let mut locate = self.db.prepare_cached("INSERT INTO records VALUES (?, ?, ?, ?, ?)")?;
            let mut insert =
                self.db.prepare_cached(&format!("INSERT INTO words_{shard} (rowid, words) VALUES (?, ?)"))?;
            for (start, words) in records {
                record += 1;
                locate.execute([record, log, start as i64, shard, run.1])?;
                insert.execute(params![record, words])?;
                shard_bytes += words.len() as i64;
                uncommitted += words.len();
            }
            self.db.prepare_cached("UPDATE logs SET cursor = ? WHERE log = ?")?.execute([end as i64, log])?;
            if uncommitted >= COMMIT_BYTES {
                save(shard, shard_bytes)?;
                self.db.execute_batch("COMMIT; BEGIN")?;
                uncommitted = 0;
            }
        }
        save(shard, shard_bytes)?;
        Ok(())
    }

    /// Shards count from 1. One that is full is merged, so that a search looks in one place of it.
    fn next_shard(&self, full: i64) -> Result<i64, Error> {
        if full > 0 {
            self.merge(full)?;
        }
        let shard = full + 1;
        self.db.execute_batch(&format!(
            "CREATE VIRTUAL TABLE words_{shard}
            USING fts5 (words, content = '', contentless_delete = 1, detail = none, tokenize = ascii);
            INSERT INTO words_{shard} (words_{shard}, rank) VALUES ('hashsize', {COMMIT_BYTES});"
        ))?;
        Ok(shard)
    }
}

/// Returns false if the parcels are no longer wanted.
fn read_on(job: &Job, parcels: &SyncSender<Parcel>) -> io::Result<bool> {
    let (log, mut end) = (Log::for_reading(&job.folder)?, job.cursor);
    loop {
        let (mut records, mut bytes) = (Vec::new(), 0);
        let has_more = log.walk(end, |line, decoded| {
            if let Some(text) = decoded.entry.as_ref().and_then(|entry| search::text_of(&entry.record)) {
                let mut words = String::with_capacity(text.len() + 1);
                search::words(&text).for_each(|word| words.extend([&word[..], " "]));
                bytes += words.len();
                records.push((line.start, words));
            }
            end = line.end;
            bytes < PARCEL_BYTES
        })?;
        let is_wanted = parcels.send(Parcel { log: job.log, records, end }).is_ok();
        if !is_wanted || !has_more {
            return Ok(is_wanted);
        }
    }
}
