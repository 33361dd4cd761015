//! Schedules in words, and as JSON.

use cinnabar_os::clock::rfc3339;
use cinnabar_session::{
    schedule::{Receipt, Schedule},
    text,
};
use serde_json::{Value, json};

use super::when::shown;

const SHOWN_RECEIPTS: usize = 3;

fn summary(schedule: &Schedule) -> String {
    let Schedule { id, cron, zone, session, mode, next, .. } = schedule;
    let when = cron.as_ref().map_or("once".to_owned(), |cron| format!("{cron} in {zone}"));
    let next = next.map_or("no more fires".to_owned(), |next| format!("next {}", shown(next, zone)));
    let place = session.map_or("a new headless session".to_owned(), |session| format!("session {session}"));
    format!("{id}: {when}; {next}; prompts {place}, in {mode} mode")
}

/// For whoever has just made it.
pub fn receipt_of(schedule: &Schedule) -> String {
    format!("Scheduled {}.", summary(schedule))
}

/// A line on the schedule, and then its prompt and its latest receipts.
pub fn lines(schedule: &Schedule) -> Vec<String> {
    let receipt = |Receipt { due, session, state, detail, missed_since, .. }: &Receipt| {
        let state = json!(state).as_str().unwrap_or_default().replace('_', " ");
        let place = session.filter(|_| schedule.session.is_none()).map(|session| format!(" in session {session}"));
        let missed = missed_since.map(|since| format!(" (for all times since {})", shown(since, &schedule.zone)));
        let (place, missed) = (place.unwrap_or_default(), missed.unwrap_or_default());
        format!(
            "{}{missed}: {state}{place}{}{detail}",
            shown(*due, &schedule.zone),
            if detail.is_empty() { "" } else { ": " }
        )
    };
    let receipts = schedule.receipts.iter().rev().take(SHOWN_RECEIPTS).map(receipt);
    [summary(schedule), format!("Prompt: {}", text::headline(&schedule.prompt, 100))]
        .into_iter()
        .chain(receipts)
        .collect()
}

/// All but what starts its runner.
pub fn json(schedule: &Schedule) -> Value {
    let receipt = |Receipt { due, at, session, state, detail, missed_since, .. }: &Receipt| {
        json!({
            "due": rfc3339(*due), "at": rfc3339(*at), "session_id": session, "state": state, "detail": detail,
            "missed_since": missed_since.map(rfc3339),
        })
    };
    let Schedule { id, prompt, cron, zone, session, mode, next, project, start, created_at, receipts, .. } = schedule;
    json!({
        "id": id, "prompt": prompt, "cron": cron, "time_zone": zone, "session_id": session, "mode": mode,
        "next_fire": next.map(rfc3339), "project": project, "folder": start.folder, "created_at": rfc3339(*created_at),
        "receipts": Vec::from_iter(receipts.iter().map(receipt)),
    })
}
