//! The rows on where work is kept, and the room for it.

use std::{fs, io, path::Path};

use cinnabar_checkpoints::{CAP_BYTES, Shelf};
use cinnabar_os::{file, machine};
use cinnabar_protocol::SessionId;
use cinnabar_session::{
    store::{Mark, Query},
    text,
};

use super::{Finding, State, Subject};
use crate::commands::markdown::code;

const LOW_BYTES: u64 = 1024 * 1024 * 1024;
const FULL_BYTES: u64 = 50 * 1024 * 1024;

pub async fn sessions(subject: &Subject<'_>) -> Vec<Finding> {
    let is_remote = subject.store.is_remote();
    let database = subject.store.whereabouts(cinnabar_protocol::SessionId::generate()).filter(|_| is_remote);
    let (place, elsewhere) = match database {
        Some(database) => (code(database), "check the database, and `--store` or `CINNABAR_STORE`"),
        None => (
            code(subject.home.sessions.display()),
            "make that folder writable, or set `CINNABAR_SESSION_DIR` to another",
        ),
    };
    if subject.settings.records.retention_days == 0 {
        let fix = "use `/config records.retentionDays unset`";
        return vec![Finding::warning("none is recorded, since `records.retentionDays` is 0", fix)];
    }
    if !is_remote && let Err(error) = try_writing(&subject.home.sessions) {
        return vec![Finding::problem(format!("nothing can be recorded in {place}: {error}"), elsewhere)];
    }
    let count = match subject.store.count(Query { quick: true, ..Query::default() }).await {
        Ok(count) => count,
        Err(error) => return vec![Finding::of_error(State::Problem, error, elsewhere)],
    };
    let unrecorded =
        subject.session.filter(|session| !session.is_recorded()).map_or("", |_| "; this one is not recorded");
    let mut findings = vec![Finding::ok(format!("{count} in {place}{unrecorded}"))];
    let marks = subject.store.marks().await.unwrap_or_default();
    let crashed = marks.values().filter(|mark| matches!(mark, Mark::Crashed(_))).count();
    if crashed > 0 {
        let detail = format!("{} crashed, and can be resumed", text::count(crashed, "session"));
        findings.push(Finding::warning(detail, "open or remove each on its project's board"));
    }
    findings
}

fn try_writing(folder: &Path) -> io::Result<()> {
    let probe = folder.join(format!(".probe-{}", SessionId::generate()));
    file::create_private_dir(folder)?;
    file::put_derived(&probe, b"probe")?;
    fs::remove_file(probe)
}

pub async fn disk(subject: &Subject<'_>) -> Vec<Finding> {
    let home = subject.home;
    let places = [&*home.sessions, &home.state, subject.folder, &home.temp];
    let mut frees = Vec::from_iter(places.into_iter().filter_map(|place| Some((machine::free_space(place)?, place))));
    frees.sort_by_key(|(free, _)| *free);
    Vec::from_iter(frees.first().map(|&(free, place)| {
        let low = format!("only {} is free in {}", file::size(free), code(place.display()));
        match free {
            ..FULL_BYTES => Finding::problem(low, "free some space there"),
            FULL_BYTES..LOW_BYTES => Finding::warning(low, "free some space there"),
            _ => Finding::ok(format!("{} is free", file::size(free))),
        }
    }))
}

pub async fn cleanup(subject: &Subject<'_>) -> Option<Finding> {
    let shelf = Shelf::under(&subject.home.state);
    let used = tokio::task::spawn_blocking(move || shelf.usage()).await.ok()?;
    let usage = format!("file history takes {:.1} MB of its {} MB limit", used as f64 / 1e6, CAP_BYTES / 1_000_000);
    let days = text::count(subject.settings.records.retention_days as usize, "day");
    let off = if subject.settings.checkpoints.enabled { "" } else { "; file checkpointing is off" };
    Some(match used > CAP_BYTES {
        true => {
            Finding::warning(usage, "chats trim it as they work; `cinnabar sessions delete` frees a session's part now")
        }
        false => Finding::ok(format!("{usage}, and is kept for {days}{off}")),
    })
}
