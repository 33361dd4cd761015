//! Writing and reading a session's records. A cursor is the number of the record before it.

use cinnabar_protocol::SessionId;
use cinnabar_session::{
    Entry, Record,
    store::{Cursor, Lease, Page, Result, StoreError},
};
use tokio_postgres::Row;

use crate::PostgresStore;

const PAGE_BYTES: i64 = 1024 * 1024;
/// As much as fills a few screens.
const BACK_BYTES: i64 = 128 * 1024;

/// A page ends with the record that takes it past `$4` bytes. A log with nothing that way gives one row of nulls.
macro_rules! page {
    ($side:literal, $order:literal) => {
        concat!(
            "SELECT seq, at, record, last_seq FROM sessions LEFT JOIN LATERAL (
                SELECT *, sum(octet_length(record)) OVER (ORDER BY seq ",
            $order,
            ") - octet_length(record) AS before
                FROM records WHERE session = key AND seq ",
            $side,
            " $3 ORDER BY seq ",
            $order,
            " LIMIT 1024
            ) page ON before < $4 WHERE lead = $1 AND id = $2 AND last_seq > 0 ORDER BY seq"
        )
    };
}

impl PostgresStore {
    /// One round trip. A copy gives `modified_at`.
    pub(crate) async fn write(&self, lease: Lease, entries: &[Entry], modified_at: Option<i64>) -> Result<()> {
        let (seqs, ats): (Vec<i64>, Vec<i64>) = entries.iter().map(|entry| (entry.seq as i64, entry.at)).unzip();
        let records = entries.iter().map(|entry| self.json(&entry.record)).collect::<Result<Vec<_>>>()?;
        let boundary = entries.iter().rfind(|entry| entry.record.is_boundary()).map(|entry| entry.seq as i64);
        let (sql, bytes) = ("SELECT append($1, $2, $3, $4, $5, $6, $7, $8)", records.iter().map(String::len).sum());
        let (id, fence) = (lease.id.to_string(), lease.token as i64);
        let rows = self
            .database()
            .carry(bytes, sql, &[&self.lead, &id, &fence, &seqs, &ats, &records, &boundary, &modified_at])
            .await?;
        let last = rows.first().and_then(|row| row.get::<_, Option<i64>>(0)).ok_or_else(|| self.fenced(lease))? as u64;
        match entries.first() {
            Some(first) if first.seq > last => Err(StoreError::Gap { last, got: first.seq }),
            _ => Ok(()),
        }
    }

    pub(crate) async fn page_after(&self, id: SessionId, from: Cursor) -> Result<Page> {
        let (entries, last) = self.page(page!(">", "ASC"), id, from.0 as i64, PAGE_BYTES).await?;
        let next = entries.last().map(|entry| Cursor(entry.seq)).filter(|next| next.0 < last);
        Ok(Page { entries, damage: Vec::new(), next })
    }

    pub(crate) async fn page_before(&self, id: SessionId, before: Option<Cursor>) -> Result<Page> {
        let end = before.map_or(i64::MAX, |before| before.0 as i64);
        let (entries, _) = self.page(page!("<=", "DESC"), id, end, BACK_BYTES).await?;
        let next = entries.first().map(|entry| Cursor(entry.seq - 1)).filter(|next| next.0 > 0);
        Ok(Page { entries, damage: Vec::new(), next })
    }

    /// With the number of the log's last record.
    async fn page(&self, sql: &str, id: SessionId, place: i64, bytes: i64) -> Result<(Vec<Entry>, u64)> {
        let rows = self.database().carry(bytes as usize, sql, &[&self.lead, &id.to_string(), &place, &bytes]).await?;
        let last = rows.first().ok_or(StoreError::NotFound(id))?.get::<_, i64>(3);
        Ok((rows.iter().filter_map(entry).collect::<Result<_>>()?, last as u64))
    }
}

fn entry(row: &Row) -> Option<Result<Entry>> {
    let seq = row.get::<_, Option<i64>>(0)? as u64;
    let record = serde_json::from_str::<Record>(row.get(2)).ok().filter(|record| !record.is_too_new());
    Some(record.map(|record| Entry { seq, at: row.get(1), record }).ok_or(StoreError::Newer))
}
