//! The index of words. A search brings it up to date for the sessions that it asks about, and no writer touches it.

use std::collections::BTreeSet;

use cinnabar_session::{
    Entry, Record,
    search::{self, Needle},
    store::{Cursor, Hit, Query, Result, StoreError},
};
use tokio_postgres::Row;

use crate::{
    PostgresStore,
    listing::{Filter, SUMMARY},
};

/// A `tsvector` holds a megabyte, so a record with more distinct words than this is split over several rows.
const PART_WORDS: usize = 4000;

const PUT: &str = "
    WITH own AS (SELECT key, set_config('synchronous_commit', 'off', true) FROM sessions WHERE key = $1 FOR KEY SHARE),
        put AS (
            INSERT INTO words SELECT key, seq, part, at, array_to_tsvector(string_to_array(text, ' '))
            FROM own, unnest($3::bigint[], $4::integer[], $5::bigint[], $6::text[]) AS given (seq, part, at, text)
            ON CONFLICT DO NOTHING)
    INSERT INTO indexed SELECT key, $2::bigint FROM own
        ON CONFLICT (session) DO UPDATE SET upto = greatest(indexed.upto, excluded.upto)";

/// Rows for `words`, by column.
#[derive(Default)]
struct Words {
    seqs: Vec<i64>,
    parts: Vec<i32>,
    ats: Vec<i64>,
    texts: Vec<String>,
}

impl Words {
    fn add(&mut self, entry: &Entry) {
        let text = search::text_of(&entry.record).unwrap_or_default();
        let distinct = Vec::from_iter(BTreeSet::from_iter(search::words(&text)));
        for (part, words) in (i32::from(distinct.len() > PART_WORDS)..).zip(distinct.chunks(PART_WORDS)) {
            self.seqs.push(entry.seq as i64);
            self.parts.push(part);
            self.ats.push(entry.at);
            self.texts.push(words.join(" "));
        }
    }
}

impl PostgresStore {
    pub(crate) async fn find(&self, query: &Query, needle: &Needle) -> Result<Vec<Hit>> {
        self.settle().await?;
        let filter = Filter::of(&self.lead, query, true);
        let behind = format!(
            "SELECT key, lead, id, coalesce(upto, 0) FROM sessions LEFT JOIN indexed ON session = key
            WHERE {filter} AND coalesce(upto, 0) < last_seq"
        );
        for row in self.database().query(&behind, &filter.parameters(&[])).await? {
            match self.index(&row).await {
                Ok(()) | Err(StoreError::NotFound(_) | StoreError::Newer) => {}
                Err(error) => return Err(error),
            }
        }

        // A word has no quote or backslash, so it stays one word.
        let term = |term: &search::Term| format!("'{}'{}", term.word, if term.is_prefix { ":*" } else { "" });
        let (terms, (limit, skip)) = (Vec::from_iter(needle.terms().iter().map(term)), Filter::window(query));
        let [all, each, most, from] = filter.further();
        let sql = format!(
            "WITH found AS (
                SELECT session, seq, at FROM words WHERE words @@ {all}::text::tsquery
                UNION ALL
                SELECT session, seq, at FROM words, unnest({each}::text[]) AS term WHERE part > 0 AND words @@ term::tsquery
                GROUP BY session, seq, at HAVING count(DISTINCT term) = cardinality({each}::text[])
            ), last AS (SELECT session, max(seq) AS seq, max(at) AS at FROM found GROUP BY session)
            SELECT {SUMMARY}, seq, (SELECT record FROM records WHERE records.session = key AND records.seq = last.seq)
            FROM last JOIN sessions ON key = session WHERE {filter}
            ORDER BY at DESC, modified_at DESC, key DESC LIMIT {most} OFFSET {from}"
        );
        let rows =
            self.database().query(&sql, &filter.parameters(&[&terms.join(" & "), &terms, &limit, &skip])).await?;
        let hit = |row: &Row| {
            let (seq, record) =
                (row.get::<_, i64>("seq") as u64, serde_json::from_str::<Record>(row.get("record")).ok()?);
            Some(Hit { summary: self.summary(row)?, seq, after: Cursor(seq), excerpt: needle.excerpt(&record)? })
        };
        Ok(rows.iter().filter_map(hit).collect())
    }

    /// Each page is kept as it is done, so a search that is cut short has not worked in vain.
    async fn index(&self, session: &Row) -> Result<()> {
        let (key, store) = (session.get::<_, i64>(0), self.under(session.get(1)));
        let Ok(id) = session.get::<_, &str>(2).parse() else { return Ok(()) };
        let mut cursor = Some(Cursor(session.get::<_, i64>(3) as u64));
        while let Some(from) = cursor {
            let (page, mut words) = (store.page_after(id, from).await?, Words::default());
            page.entries.iter().for_each(|entry| words.add(entry));
            let (upto, Words { seqs, parts, ats, texts }) =
                (page.entries.last().map_or(0, |last| last.seq as i64), words);
            let bytes = texts.iter().map(String::len).sum();
            self.database().carry(bytes, PUT, &[&key, &upto, &seqs, &parts, &ats, &texts]).await?;
            cursor = page.next;
        }
        Ok(())
    }
}
