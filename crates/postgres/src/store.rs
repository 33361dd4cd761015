//! The store's contract, met by one statement for each call that writes.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use cinnabar_protocol::SessionId;
use cinnabar_session::{
    BlobId, Entry, Meta, Todo,
    schedule::Schedule,
    search::Needle,
    store::{self, Cursor, FileLease, Hit, Lease, Mark, Opened, Page, Query, Result, Store, StoreError, Summary},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio_postgres::Row;

use crate::{Address, BadAddress, Role, database::Database, host::Host, plain};

/// Clones, and the stores of crews, share one pool and one heartbeat.
#[derive(Clone)]
pub struct PostgresStore {
    pub(crate) host: Arc<Host>,
    /// The id of the session whose crew this holds, or else empty.
    pub(crate) lead: String,
}

/// The JSON in each row's first column. What this build cannot read is passed over.
fn readable<T: DeserializeOwned>(rows: &[Row]) -> Vec<T> {
    rows.iter().filter_map(|row| serde_json::from_str(row.get(0)).ok()).collect()
}

/// What the database's `take` said against it.
fn refuse(id: SessionId, row: &Row) -> Result<()> {
    match row.get(0) {
        None => Ok(()),
        Some("exists") => Err(StoreError::Exists(id)),
        Some("held") => Err(StoreError::InUse(id)),
        Some(_) => Err(StoreError::NotFound(id)),
    }
}

impl PostgresStore {
    /// Connects only when it is used.
    pub fn new(address: &Address, role: Role) -> std::result::Result<Self, BadAddress> {
        Ok(Self { host: Arc::new(Host::new(address, role)?), lead: String::new() })
    }

    /// Starts the heartbeat now, and not with the first lease.
    pub async fn join(&self) -> Result<()> {
        self.host.join().await
    }

    /// This process's row in `hosts`.
    pub fn host_id(&self) -> &str {
        &self.host.id
    }

    pub(crate) fn under(&self, lead: String) -> Self {
        Self { host: Arc::clone(&self.host), lead }
    }

    pub(crate) fn database(&self) -> &Database {
        &self.host.database
    }

    pub(crate) fn json(&self, value: &impl Serialize) -> Result<String> {
        serde_json::to_string(value).map_err(|error| self.database().unusable(error.to_string()))
    }

    /// The database has refused this lease.
    pub(crate) fn fenced(&self, lease: Lease) -> StoreError {
        self.host.let_go(lease.token as i64);
        StoreError::Fenced(lease.id)
    }

    async fn take(&self, id: SessionId, is_new: bool) -> Result<Lease> {
        self.join().await?;
        let (sql, name) = ("SELECT * FROM take($1, $2, $3, $4)", id.to_string());
        let mut row = self.database().row(sql, &[&self.lead, &name, &self.host.id, &is_new]).await?;
        if matches!(refuse(id, &row), Err(StoreError::InUse(_))) {
            self.settle().await?;
            row = self.database().row(sql, &[&self.lead, &name, &self.host.id, &is_new]).await?;
        }
        refuse(id, &row)?;
        self.host.hold(row.get(1));
        Ok(Lease { id, token: row.get::<_, i64>(1) as u64 })
    }
}

#[async_trait]
impl Store for PostgresStore {
    fn is_remote(&self) -> bool {
        true
    }

    async fn create(&self, id: SessionId) -> Result<Lease> {
        self.take(id, true).await
    }

    async fn open(&self, id: SessionId) -> Result<Opened> {
        Ok(Opened { lease: self.take(id, false).await?, repair: None })
    }

    async fn lost(&self, lease: Lease) -> Result<()> {
        let fence = lease.token as i64;
        let over = match self.host.holding(fence) {
            Some(over) => over,
            None => {
                self.join().await?;
                let sql = "UPDATE sessions SET holder = $4, is_mended = false
                    WHERE lead = $1 AND id = $2 AND fence = $3 RETURNING key";
                if self
                    .database()
                    .query(sql, &[&self.lead, &lease.id.to_string(), &fence, &self.host.id])
                    .await?
                    .is_empty()
                {
                    return Ok(());
                }
                self.host.hold(fence)
            }
        };
        over.cancelled().await;
        Ok(())
    }

    async fn append(&self, lease: Lease, entries: &[Entry]) -> Result<()> {
        store::unwritten(entries, entries.first().map_or(0, |first| first.seq.saturating_sub(1)))?;
        self.write(lease, entries, None).await
    }

    async fn append_whole(&self, lease: Lease, entries: &[Entry]) -> Result<()> {
        self.write(lease, entries, entries.last().map(|last| last.at)).await
    }

    async fn describe(&self, lease: Lease, meta: &Meta, _: &[Todo]) -> Result<()> {
        self.put_meta(lease.id, lease.token as i64, meta, false).await?.then_some(()).ok_or_else(|| self.fenced(lease))
    }

    async fn transcribe(&self, lease: Lease, entries: &[Entry], modified_at: i64) -> Result<()> {
        self.write(lease, entries, Some(modified_at)).await
    }

    async fn close(&self, lease: Lease) -> Result<()> {
        // If the database does not hear of it now, the heartbeat tells it.
        self.host.let_go(lease.token as i64);
        let (id, fence) = (lease.id.to_string(), lease.token as i64);
        let row = self.database().row("SELECT release($1, $2, $3)", &[&self.lead, &id, &fence]).await?;
        row.get::<_, bool>(0).then_some(()).ok_or(StoreError::Fenced(lease.id))
    }

    async fn live(&self, id: SessionId) -> Result<Cursor> {
        let sql = "SELECT boundary - 1 FROM sessions WHERE lead = $1 AND id = $2 AND last_seq > 0";
        let rows = self.database().query(sql, &[&self.lead, &id.to_string()]).await?;
        rows.first().map(|row| Cursor(row.get::<_, i64>(0) as u64)).ok_or(StoreError::NotFound(id))
    }

    async fn read(&self, id: SessionId, from: Cursor) -> Result<Page> {
        self.page_after(id, from).await
    }

    async fn read_back(&self, id: SessionId, before: Option<Cursor>) -> Result<Page> {
        self.page_before(id, before).await
    }

    async fn put_blob(&self, lease: Lease, bytes: Vec<u8>) -> Result<BlobId> {
        let sql = "WITH own AS (SELECT key FROM sessions WHERE lead = $1 AND id = $2 AND fence = $3 FOR NO KEY UPDATE),
                put AS (INSERT INTO blobs SELECT key, $4::text, $5::bytea FROM own ON CONFLICT DO NOTHING)
            SELECT key FROM own";
        let (blob, id, fence) = (BlobId::of(&bytes), lease.id.to_string(), lease.token as i64);
        let rows =
            self.database().carry(bytes.len(), sql, &[&self.lead, &id, &fence, &blob.to_string(), &bytes]).await?;
        if rows.is_empty() { Err(self.fenced(lease)) } else { Ok(blob) }
    }

    async fn blob(&self, id: SessionId, blob: &BlobId) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT blobs.bytes FROM blobs JOIN sessions ON key = session
            WHERE lead = $1 AND sessions.id = $2 AND blobs.id = $3";
        let rows = self.database().query(sql, &[&self.lead, &id.to_string(), &blob.to_string()]).await?;
        Ok(rows.first().map(|row| row.get::<_, Vec<u8>>(0)).filter(|bytes| BlobId::of(bytes) == *blob))
    }

    async fn list(&self, query: Query) -> Result<Vec<Summary>> {
        self.summaries(&query).await
    }

    async fn count(&self, query: Query) -> Result<usize> {
        self.tally(&query).await
    }

    async fn search(&self, query: Query, needle: &Needle) -> Result<Vec<Hit>> {
        self.find(&query, needle).await
    }

    async fn marks(&self) -> Result<BTreeMap<SessionId, Mark>> {
        let read = |row: &Row| Some((row.get::<_, &str>(0).parse().ok()?, serde_json::from_str(row.get(1)).ok()?));
        Ok(self.database().query("SELECT id, mark FROM marks", &[]).await?.iter().filter_map(read).collect())
    }

    async fn set_mark(&self, id: SessionId, mark: Option<Mark>) -> Result<()> {
        let (database, id) = (self.database(), id.to_string());
        let put = "INSERT INTO marks VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET mark = excluded.mark";
        match mark {
            Some(mark) => database.query(put, &[&id, &self.json(&mark)?]).await.map(drop),
            None => database.query("DELETE FROM marks WHERE id = $1", &[&id]).await.map(drop),
        }
    }

    async fn schedules(&self) -> Result<Vec<Schedule>> {
        Ok(readable(&self.database().query("SELECT schedule FROM schedules ORDER BY created_at, id", &[]).await?))
    }

    async fn put_schedule(&self, schedule: &Schedule) -> Result<bool> {
        let sql = match schedule.revision {
            1 => "INSERT INTO schedules VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING id",
            _ => {
                "UPDATE schedules SET revision = $2, created_at = $3, schedule = $4
                WHERE id = $1 AND revision + 1 = $2 RETURNING id"
            }
        };
        let (id, revision, json) = (plain(&schedule.id), schedule.revision as i64, self.json(schedule)?);
        Ok(!self.database().carry(json.len(), sql, &[&id, &revision, &schedule.created_at, &json]).await?.is_empty())
    }

    async fn remove_schedule(&self, id: &str) -> Result<bool> {
        Ok(!self.database().query("DELETE FROM schedules WHERE id = $1 RETURNING id", &[&plain(id)]).await?.is_empty())
    }

    async fn delete(&self, id: SessionId) -> Result<()> {
        self.settle().await?;
        refuse(id, &self.database().row("SELECT remove($1, $2)", &[&self.lead, &id.to_string()]).await?)
    }

    async fn set_file_lease(&self, project: &str, lease: FileLease) -> Result<Vec<FileLease>> {
        self.join().await?;
        let (project, agent, json) = (plain(project), lease.agent.to_string(), self.json(&lease)?);
        let paths = Vec::from_iter(lease.paths.iter().map(|path| plain(path)));
        let sql = "SELECT lease_files($1, $2, $3, $4, $5)";
        let rows = self.database().query(sql, &[&project, &agent, &self.host.id, &paths, &json]).await?;
        Ok(readable::<FileLease>(&rows).iter().filter_map(|held| held.against(&lease)).collect())
    }

    async fn file_leases(&self, project: &str) -> Result<Vec<FileLease>> {
        let sql = "SELECT lease FROM file_leases WHERE project = $1 AND host IN (SELECT id FROM living) ORDER BY agent";
        Ok(readable(&self.database().query(sql, &[&plain(project)]).await?))
    }

    fn crew(&self, lead: SessionId) -> Arc<dyn Store> {
        Arc::new(self.under(lead.to_string()))
    }

    fn whereabouts(&self, _: SessionId) -> Option<String> {
        Some(self.database().place.clone())
    }
}
