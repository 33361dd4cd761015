//! What listings show of sessions, and keeping that true when a writer dies.

use std::fmt;

use cinnabar_os::machine;
use cinnabar_protocol::{SessionId, inventory::Tab};
use cinnabar_session::{
    Carry, Meta,
    store::{Query, Result, Store, StoreError, Summary},
};
use tokio_postgres::{Row, types::ToSql};

use crate::{PostgresStore, database::Parameters, plain};

/// The columns that [`PostgresStore::summary`] reads.
pub const SUMMARY: &str = "id, meta, modified_at, bytes, coalesce(holder IN (SELECT id FROM living), false), lead";

/// The conditions of a query. Only those that are set are in the text, so that each kind has a plan of its own.
#[derive(Default)]
pub struct Filter {
    conditions: Vec<String>,
    values: Vec<String>,
}

impl Filter {
    /// Each `?` stands for the value.
    fn add(&mut self, condition: &str, value: &str) {
        self.values.push(plain(value));
        self.conditions.push(condition.replace('?', &format!("${}", self.values.len())));
    }

    /// `with_crews` holds for a query with no tab.
    pub fn of(lead: &str, query: &Query, with_crews: bool) -> Self {
        let mut filter = Self::default();
        match query.tab {
            Some(Tab::Child) => filter.add("? = '' AND lead > ''", lead),
            None if with_crews => filter.add("? IN ('', lead)", lead),
            _ => filter.add("lead = ?", lead),
        }
        filter.conditions.push("last_seq > 0".into());
        query.tab.iter().filter(|&&tab| tab != Tab::Child).for_each(|tab| filter.add("tab = ?", tab.name()));
        if let Some(id) = query.id {
            filter.add("id = ?", &id.to_string());
        } else if let Some(id) = query.whole_id() {
            let unless_absent =
                "(id = ? OR NOT EXISTS (SELECT FROM sessions WHERE lead = $1 AND id = ? AND last_seq > 0))";
            filter.add(unless_absent, &id.to_string());
        }
        query.project.iter().for_each(|project| filter.add("project = ?", project));
        query.name.iter().for_each(|name| filter.add("(starts_with(id, ?) OR lower_title = ?)", &name.to_lowercase()));
        filter.conditions.extend(query.only_continuable.then(|| "continuable".into()));
        filter.conditions.extend(query.only_used.then(|| "(is_used OR holder IN (SELECT id FROM living))".into()));
        filter
    }

    /// The names of the parameters that follow its own.
    pub fn further<const N: usize>(&self) -> [String; N] {
        std::array::from_fn(|index| format!("${}", self.values.len() + index + 1))
    }

    pub fn parameters<'a>(&'a self, further: Parameters<'a>) -> Vec<&'a (dyn ToSql + Sync)> {
        self.values.iter().map(|value| value as _).chain(further.iter().copied()).collect()
    }

    /// For `LIMIT` and `OFFSET`.
    pub fn window(query: &Query) -> (Option<i64>, i64) {
        (query.limit.and_then(|limit| limit.try_into().ok()), query.skip.try_into().unwrap_or(i64::MAX))
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.conditions.join(" AND "))
    }
}

impl PostgresStore {
    pub(crate) fn summary(&self, row: &Row) -> Option<Summary> {
        let id = row.get::<_, &str>(0).parse().ok()?;
        let meta = row.get::<_, Option<&str>>(1).and_then(|json| serde_json::from_str(json).ok());
        Some(Summary {
            meta: meta.unwrap_or_else(|| Meta::of(id, &Carry::default())),
            modified_at: row.get(2),
            bytes: row.get::<_, i64>(3) as u64,
            live: row.get(4),
            lead: row.get::<_, &str>(5).parse().ok().filter(|_| self.lead.is_empty()),
        })
    }

    pub(crate) async fn summaries(&self, query: &Query) -> Result<Vec<Summary>> {
        self.settle().await?;
        let (filter, (limit, skip)) = (Filter::of(&self.lead, query, false), Filter::window(query));
        let [most, from] = filter.further();
        let sql = format!(
            "SELECT {SUMMARY} FROM sessions WHERE {filter}
            ORDER BY modified_at DESC, created_at DESC, id DESC LIMIT {most} OFFSET {from}"
        );
        let rows = self.database().query(&sql, &filter.parameters(&[&limit, &skip])).await?;
        Ok(rows.iter().filter_map(|row| self.summary(row)).collect())
    }

    pub(crate) async fn tally(&self, query: &Query) -> Result<usize> {
        self.settle().await?;
        let filter = Filter::of(&self.lead, query, false);
        let sql = format!("SELECT count(*) FROM sessions WHERE {filter}");
        Ok(self.database().row(&sql, &filter.parameters(&[])).await?.get::<_, i64>(0) as usize)
    }

    /// Returns whether the fence was the session's. The commit waits for no disk, since the log has it all.
    pub(crate) async fn put_meta(&self, id: SessionId, fence: i64, meta: &Meta, is_mended: bool) -> Result<bool> {
        let sql = "UPDATE sessions SET meta = $4, created_at = $5, project = $6, lower_title = $7, continuable = $8,
                is_used = $9, is_mended = $10, tab = $11
            WHERE lead = $1 AND id = $2 AND fence = $3 RETURNING set_config('synchronous_commit', 'off', true)";
        let (project, title) =
            (meta.project.as_deref().map(plain), meta.title.as_ref().map(|t| plain(&t.to_lowercase())));
        let (id, json, is_used) = (id.to_string(), self.json(meta)?, meta.has_messages || meta.title.is_some());
        let tab = if meta.tab == Tab::Child { Tab::Other } else { meta.tab }.name();
        let parameters: [&(dyn ToSql + Sync); _] = [
            &self.lead,
            &id,
            &fence,
            &json,
            &meta.created_at,
            &project,
            &title,
            &meta.continuable,
            &is_used,
            &is_mended,
            &tab,
        ];
        Ok(!self.database().query(sql, &parameters).await?.is_empty())
    }

    /// Buries the runners of this machine that have ended without a word, and describes anew what any dead host held,
    /// since it may have died between an append and the description that follows.
    pub(crate) async fn settle(&self) -> Result<()> {
        let sql =
            "SELECT sessions.id, fence, holder, living.pid, lead FROM sessions LEFT JOIN living ON living.id = holder
            WHERE holder IS NOT NULL AND CASE WHEN living.id IS NULL THEN NOT is_mended ELSE machine = $1 END";
        for row in self.database().query(sql, &[&self.host.machine]).await? {
            let (fence, holder, pid): (i64, &str, Option<i32>) = (row.get(1), row.get(2), row.get(3));
            let Some(id) = row.get::<_, &str>(0).parse().ok().filter(|_| !pid.is_some_and(machine::has_process)) else {
                continue;
            };
            if pid.is_some() {
                self.database().query("UPDATE hosts SET gone = true WHERE id = $1", &[&holder]).await?;
            }
            let store = self.under(row.get(4));
            match store.fold(id).await {
                Ok(carry) => drop(store.put_meta(id, fence, &Meta::of(id, &carry), true).await?),
                Err(StoreError::NotFound(_)) => {
                    let sql = "DELETE FROM sessions WHERE lead = $1 AND id = $2 AND fence = $3 AND last_seq = 0";
                    self.database().query(sql, &[&store.lead, &id.to_string(), &fence]).await?;
                }
                Err(StoreError::Newer) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn fold(&self, id: SessionId) -> Result<Carry> {
        let (mut carry, mut cursor) = (Carry::default(), Some(self.live(id).await?));
        while let Some(from) = cursor {
            let page = self.read(id, from).await?;
            page.entries.iter().for_each(|entry| carry.apply(&entry.record));
            cursor = page.next;
        }
        Ok(carry)
    }
}
