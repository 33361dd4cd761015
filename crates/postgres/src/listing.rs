//! What listings show of sessions, and keeping that true when a writer dies.

use cinnabar_os::machine;
use cinnabar_protocol::SessionId;
use cinnabar_session::{
    Carry, Meta,
    store::{Query, Result, Store, StoreError, Summary},
};
use tokio_postgres::{Row, types::ToSql};

use crate::{PostgresStore, plain};

const IS_LIVE: &str = "coalesce(holder IN (SELECT id FROM living), false)";

/// The conditions of a query. Only those that are set are in the text, so that each kind has a plan of its own.
#[derive(Default)]
struct Filter {
    conditions: Vec<String>,
    values: Vec<String>,
}

impl Filter {
    /// Each `?` stands for the value.
    fn add(&mut self, condition: &str, value: &str) {
        self.values.push(plain(value));
        self.conditions.push(condition.replace('?', &format!("${}", self.values.len())));
    }

    fn of(lead: &str, query: &Query) -> Self {
        let mut filter = Self::default();
        filter.add("lead = ? AND last_seq > 0", lead);
        if let Some(id) = query.id {
            filter.add("id = ?", &id.to_string());
        } else if let Some(id) = query.whole_id() {
            let unless_absent =
                "(id = ? OR NOT EXISTS (SELECT FROM sessions WHERE lead = $1 AND id = ? AND last_seq > 0))";
            filter.add(unless_absent, &id.to_string());
        }
        query.project.iter().for_each(|project| filter.add("project = ?", project));
        query.name.iter().for_each(|name| filter.add("(starts_with(id, ?) OR lower_title = ?)", &name.to_lowercase()));
        filter.conditions.extend(query.only_continuable.then(|| "continuable".to_owned()));
        filter.conditions.extend(query.only_used.then(|| format!("(is_used OR {IS_LIVE})")));
        filter
    }

    fn sql(&self) -> String {
        self.conditions.join(" AND ")
    }

    fn parameters(&self) -> Vec<&(dyn ToSql + Sync)> {
        self.values.iter().map(|value| value as _).collect()
    }
}

fn summary(row: &Row) -> Option<Summary> {
    let id = row.get::<_, &str>(0).parse().ok()?;
    let meta = row.get::<_, Option<&str>>(1).and_then(|json| serde_json::from_str(json).ok());
    Some(Summary {
        meta: meta.unwrap_or_else(|| Meta::of(id, &Carry::default())),
        modified_at: row.get(2),
        bytes: row.get::<_, i64>(3) as u64,
        live: row.get(4),
    })
}

impl PostgresStore {
    pub(crate) async fn summaries(&self, query: &Query) -> Result<Vec<Summary>> {
        self.settle().await?;
        let filter = Filter::of(&self.lead, query);
        let limit = query.limit.and_then(|limit| i64::try_from(limit).ok());
        let sql = format!(
            "SELECT id, meta, modified_at, bytes, {IS_LIVE} FROM sessions WHERE {}
            ORDER BY modified_at DESC, created_at DESC, id DESC LIMIT ${}",
            filter.sql(),
            filter.values.len() + 1,
        );
        let mut parameters = filter.parameters();
        parameters.push(&limit);
        Ok(self.database().query(&sql, &parameters).await?.iter().filter_map(summary).collect())
    }

    pub(crate) async fn tally(&self, query: &Query) -> Result<usize> {
        self.settle().await?;
        let filter = Filter::of(&self.lead, query);
        let sql = format!("SELECT count(*) FROM sessions WHERE {}", filter.sql());
        Ok(self.database().row(&sql, &filter.parameters()).await?.get::<_, i64>(0) as usize)
    }

    /// Returns whether the fence was the session's. The commit waits for no disk, since the log has it all.
    pub(crate) async fn put_meta(&self, id: SessionId, fence: i64, meta: &Meta, is_mended: bool) -> Result<bool> {
        let sql = "UPDATE sessions SET meta = $4, created_at = $5, project = $6, lower_title = $7, continuable = $8,
                is_used = $9, is_mended = $10
            WHERE lead = $1 AND id = $2 AND fence = $3 RETURNING set_config('synchronous_commit', 'off', true)";
        let (project, title) =
            (meta.project.as_deref().map(plain), meta.title.as_ref().map(|t| plain(&t.to_lowercase())));
        let (id, json, is_used) = (id.to_string(), self.json(meta)?, meta.has_messages || meta.title.is_some());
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
        ];
        Ok(!self.database().query(sql, &parameters).await?.is_empty())
    }

    /// Buries the runners of this machine that have ended without a word, and describes anew what any dead host held,
    /// since it may have died between an append and the description that follows.
    pub(crate) async fn settle(&self) -> Result<()> {
        let sql = "SELECT sessions.id, fence, holder, living.pid FROM sessions LEFT JOIN living ON living.id = holder
            WHERE lead = $1 AND holder IS NOT NULL AND CASE WHEN living.id IS NULL THEN NOT is_mended ELSE machine = $2 END";
        for row in self.database().query(sql, &[&self.lead, &self.host.machine]).await? {
            let (fence, holder, pid): (i64, &str, Option<i32>) = (row.get(1), row.get(2), row.get(3));
            let Some(id) = row.get::<_, &str>(0).parse().ok().filter(|_| !pid.is_some_and(machine::has_process)) else {
                continue;
            };
            if pid.is_some() {
                self.database().query("UPDATE hosts SET gone = true WHERE id = $1", &[&holder]).await?;
            }
            match self.fold(id).await {
                Ok(carry) => drop(self.put_meta(id, fence, &Meta::of(id, &carry), true).await?),
                Err(StoreError::NotFound(_)) => {
                    let sql = "DELETE FROM sessions WHERE lead = $1 AND id = $2 AND fence = $3 AND last_seq = 0";
                    self.database().query(sql, &[&self.lead, &id.to_string(), &fence]).await?;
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
