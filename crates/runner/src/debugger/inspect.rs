//! Answering InspectSession. It only reads, and takes no lease, so the target may be live or be resumed meanwhile.

use anyhow::{Context, Result};
use cinnabar_os::clock;
use cinnabar_protocol::SessionId;
use cinnabar_session::{
    Carry, Entry,
    diagnosis::Binding,
    store::{self, Cursor, Query, Store, StoreError},
    text,
};
use cinnabar_tools::conversation::{Aspect, Inspection};
use serde_json::{Value, json};

use super::{
    reading::Reading,
    rows::{self, Roll},
    sheet::{Sheet, joined},
};
use crate::{Session, compaction, journal};

/// The bytes of a page's rows: less for a small window, but always enough for a row.
const ROOM: (usize, usize) = (4000, 24_000);

pub async fn inspect(session: &Session, asked: Inspection) -> Result<String> {
    let binding = session.journal.read(|state| state.carry.binding.clone()).context("This session has no target.")?;
    let handle = asked.handle.as_deref().map(str::trim).filter(|handle| !["", "target"].contains(handle));
    let heading = json!({ "view": asked.view, "of": handle.unwrap_or("target") });
    let mut sheet =
        Sheet::new(&asked, compaction::room_for_result(session).clamp(ROOM.0, ROOM.1), &session.tools.secrets);
    match fill(&mut sheet, &*session.given.saved, &binding, handle, asked.view).await {
        Ok(facts) if asked.view == Aspect::Status => Ok(sheet.fitted(joined(heading, facts))),
        Ok(facts) => sheet.finish(joined(heading, facts)),
        Err(error) if matches!(error.downcast_ref(), Some(StoreError::NotFound(_))) => {
            Ok(sheet.fitted(joined(heading, json!({ "available": false, "why": "its log is no longer stored" }))))
        }
        Err(error) => Err(error),
    }
}

/// Offers the sheet every row of the view, and returns what its heading says.
async fn fill(
    sheet: &mut Sheet<'_>,
    store: &dyn Store,
    &Binding { target, lead, .. }: &Binding,
    handle: Option<&str>,
    view: Aspect,
) -> Result<Value> {
    let top = lead.unwrap_or(target);
    let (crew, mut carry) = (store.crew(top), Carry::default());
    if handle.is_some() || lead.is_some() || matches!(view, Aspect::Related | Aspect::Delegation) {
        journal::read_live(store, top, &mut Vec::new(), |entry| carry.apply(&entry.record)).await?;
    }
    let below =
        carry.crew.roll.iter().filter(|mate| carry.crew.line(mate.id).any(|above| above.descent.parent == target));
    let roll = Roll { target, mates: below.cloned().collect() };
    let unknown =
        |handle| format!("No child has the handle `{}`. The related view lists them.", text::headline(handle, 40));
    let child = handle.map(|handle| roll.named(handle).with_context(|| unknown(handle))).transpose()?;
    let id = child.map_or(target, |mate| mate.id);
    let log = if id == top { store } else { &*crew };

    let (mut reading, mut cursor, mut damaged) = (Reading::default(), Some(Cursor::default()), 0);
    while let Some(from) = cursor {
        let page = log.read(id, from).await?;
        for entry in page.entries {
            if let Some(row) = row(view, &entry, &reading, &roll) {
                sheet.offer(entry.seq, joined(json!({ "at": clock::rfc3339(entry.at) }), row));
            }
            reading.take(entry);
        }
        (cursor, damaged) = (page.next, damaged + page.damage.len());
    }

    // A listing that fails must not keep a log that can be read from being diagnosed.
    let listed = store.list(Query { id: Some(top), ..Query::default() }).await.ok();
    let is_live = listed.is_some_and(|found| found.iter().any(|summary| summary.live))
        && carry.crew.mate(id).is_none_or(|mate| mate.is_running());
    let facts = match view {
        Aspect::Status => {
            let mark = store.marks().await.ok().and_then(|mut marks| marks.remove(&id));
            joined(json!({ "id": id, "board_mark": mark }), reading.status(is_live))
        }
        Aspect::Performance => reading.performance(),
        Aspect::Network => json!({
            "successful_steps": reading.lifetime.steps,
            "failed_attempts": reading.lifetime.failed_attempts,
            "not_measured": "successful attempts, the times of DNS, TCP and TLS, and requests for titles, notes and tools",
        }),
        Aspect::Related => {
            for (number, mate) in
                (1..).zip(&roll.mates).filter(|(_, mate)| child.is_none() || mate.descent.parent == id)
            {
                let kept = if is_stored(&*crew, mate.id).await? { "retained" } else { "pruned" };
                sheet.offer(number, joined(roll.child(mate), json!({ "log": kept })));
            }
            json!({})
        }
        _ => json!({}),
    };
    Ok(joined(completeness(&reading, damaged, is_live), facts))
}

fn row(view: Aspect, entry: &Entry, reading: &Reading, roll: &Roll) -> Option<Value> {
    match view {
        Aspect::Status | Aspect::Related => None,
        Aspect::Transcript => rows::transcript(&entry.record, reading),
        Aspect::Activity => rows::activity(&entry.record, reading),
        Aspect::Performance => rows::performance(entry, reading),
        Aspect::Network => rows::network(&entry.record),
        Aspect::Delegation => roll.delegation(&entry.record),
        Aspect::History => rows::history(entry, reading),
        Aspect::Manifest => rows::manifest(&entry.record),
    }
}

async fn is_stored(store: &dyn Store, id: SessionId) -> store::Result<bool> {
    match store.read_back(id, None).await {
        Err(StoreError::NotFound(_)) => Ok(false),
        read => read.map(|_| true),
    }
}

/// Whether the log is all that there is to know, and why not.
fn completeness(reading: &Reading, damaged: usize, is_live: bool) -> Value {
    let lost = damaged.max(reading.state.seq.saturating_sub(reading.records) as usize);
    let is_fork = reading.state.carry.header.as_ref().is_some_and(|header| header.forked_from.is_some());
    let gaps = [
        (lost > 0).then(|| format!("{} could not be read", text::count(lost, "damaged record"))),
        is_fork.then(|| {
            "it is a fork: it starts with a copy of a context, whose rows all have the fork's time".to_owned()
        }),
        is_live.then(|| "it is live, so its log may grow".to_owned()),
    ];
    let gaps = Vec::from_iter(gaps.into_iter().flatten());
    json!({ "available": true, "complete": gaps.is_empty(), "live": is_live, "gaps": Some(gaps).filter(|gaps| !gaps.is_empty()) })
}
