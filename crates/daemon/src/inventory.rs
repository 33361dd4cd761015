//! The inventory's pages, and the transcripts that it inspects. No runner takes part.

use anyhow::Result;
use cinnabar_protocol::inventory::{Aged, Browsing, Doomed, Found, Freed, Reading, Row, Seen, Sheet, Stretch, Tab};
use cinnabar_runner::{history, upkeep};
use cinnabar_session::{
    search::Needle,
    store::{Query, Summary},
    text,
};

use crate::Daemon;

const MAX_ROWS: usize = 2000;
/// Fewer hex digits than this are taken for a word alone, and not for the start of an id too.
const ID_DIGITS: usize = 8;
const LABEL_CHARS: usize = 60;

impl Daemon {
    pub(crate) async fn browse(&self, browsing: Browsing) -> Result<Sheet> {
        let Browsing { project, tab, words, except, skip, limit, is_thorough } = browsing;
        let (words, limit) = (words.trim(), limit.min(MAX_ROWS));
        if is_thorough {
            self.store.list(Query { limit: Some(0), ..Query::default() }).await?;
        }
        let query = Query { project, skip, limit: Some(limit), quick: true, ..Query::default() };
        let (mut sheet, mut found) = (Sheet { tab: tab.unwrap_or_default(), ..Sheet::default() }, Vec::new());
        if words.is_empty() {
            let under = |tab| Query { tab: Some(tab), only_continuable: true, ..query.clone() };
            let open = match except {
                Some(id) => self.summary(id).await?,
                None => None,
            };
            let mut counts = [0; 4];
            for (count, tab) in counts.iter_mut().zip(Tab::ALL) {
                let is_open_here = open.as_ref().is_some_and(|open| under(tab).matches(open));
                *count = self.store.count(under(tab)).await?.saturating_sub(is_open_here.into());
            }
            let first_in_use =
                [Tab::Chats, Tab::Other, Tab::Scheduled].into_iter().find(|tab| counts[*tab as usize] > 0);
            (sheet.tab, sheet.counts) = (tab.or(first_in_use).unwrap_or_default(), Some(counts));
            found.extend(self.store.list(under(sheet.tab)).await?.into_iter().map(|summary| (summary, None)));
            sheet.next = (found.len() == limit).then_some(skip + limit);
            found.retain(|(summary, _)| Some(summary.meta.id) != except);
        } else {
            let hits = self.store.search(query.clone(), &Needle::parse(words)?).await?;
            sheet.next = (hits.len() == limit).then_some(skip + limit);
            if skip == 0 && words.len() >= ID_DIGITS && words.chars().all(|c| c.is_ascii_hexdigit() || c == '-') {
                let named = self.store.list(Query { name: Some(words.to_owned()), ..query }).await?;
                found.extend(named.into_iter().map(|summary| (summary, None)));
            }
            found.extend(
                hits.into_iter().map(|hit| (hit.summary, Some(Found { excerpt: hit.excerpt, after: hit.after.0 }))),
            );
        }
        let marks = self.store.marks().await?;
        let row = |(summary, hit): (Summary, _)| Row {
            tab: summary.tab(),
            lead: summary.lead,
            modified_at: summary.modified_at,
            card: self.card(summary, &marks),
            hit,
        };
        Ok(Sheet { rows: found.into_iter().map(row).collect(), ..sheet })
    }

    pub(crate) async fn inspect(&self, Reading { id, lead, cursor, forwards }: Reading) -> Result<Stretch> {
        let crew = lead.map(|lead| self.store.crew(lead));
        Ok(history::stretch(&**crew.as_ref().unwrap_or(&self.store), id, cursor, forwards).await?)
    }

    pub(crate) async fn doomed(&self, aged: Aged) -> Result<Vec<Doomed>> {
        let doomed = |old: &Summary| Doomed {
            seen: upkeep::seen(old),
            label: text::headline(old.meta.label(), LABEL_CHARS),
            bytes: old.bytes,
        };
        Ok(upkeep::aged(&*self.store, aged, self.clock).await?.iter().map(doomed).collect())
    }

    pub(crate) async fn delete(&self, sessions: &[Seen]) -> Result<Freed> {
        let freed = upkeep::delete(&*self.store, &self.home, sessions).await;
        self.store_changed();
        Ok(freed?)
    }
}
