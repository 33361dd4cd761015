//! Deleting and compressing stored sessions, for the daemon and the command line alike.

use std::{fs, io};

use cinnabar_checkpoints::Shelf;
use cinnabar_os::{Clock, Home, file};
use cinnabar_protocol::{
    SessionId,
    inventory::{Aged, Freed, Seen, Tab},
};
use cinnabar_session::{
    Meta,
    store::{Query, Result, Store, StoreError, Summary},
};

pub fn seen(summary: &Summary) -> Seen {
    Seen { id: summary.meta.id, modified_at: summary.modified_at }
}

/// What a clean-up would delete, oldest first. It spares live sessions, and those that a schedule will prompt.
pub async fn aged(store: &dyn Store, aged: Aged, clock: Clock) -> Result<Vec<Summary>> {
    let (Aged { project, tab, seconds }, schedules) = (aged, store.schedules().await?);
    let before = clock.now().saturating_sub_unsigned(seconds.saturating_mul(1000));
    let is_awaited = |id| schedules.iter().any(|schedule| schedule.is_pending() && schedule.session == Some(id));
    let mut found = store.list(Query { project, tab, ..Query::default() }).await?;
    found.retain(|old| old.modified_at < before && !old.live && old.tab() != Tab::Child && !is_awaited(old.meta.id));
    found.reverse();
    Ok(found)
}

/// Deletes those that are still as they were seen, with all that they left in `home`.
pub async fn delete(store: &dyn Store, home: &Home, sessions: &[Seen]) -> Result<Freed> {
    let live = |id| format!("session {id} is live; delete it once its run has ended, or stop it on the board");
    let (mut freed, mut doomed) = (Freed::default(), Vec::new());
    for &Seen { id, modified_at } in sessions {
        match store.list(Query { id: Some(id), quick: true, ..Query::default() }).await?.pop() {
            None => freed.failures.push(StoreError::NotFound(id).to_string()),
            Some(found) if found.live => freed.failures.push(live(id)),
            Some(found) if found.modified_at != modified_at => {
                freed.failures.push(format!("session {id} has changed since it was listed, so it is kept"));
            }
            Some(found) => doomed.push(found),
        }
    }
    let results = store.delete_each(&Vec::from_iter(doomed.iter().map(|found| found.meta.id))).await?;
    for (Summary { meta, bytes, .. }, result) in doomed.into_iter().zip(results) {
        let id = meta.id;
        match result {
            Err(StoreError::InUse(_)) => freed.failures.push(live(id)),
            Err(error) => freed.failures.push(error.to_string()),
            Ok(()) => {
                (freed.sessions, freed.bytes) = (freed.sessions + 1, freed.bytes + bytes);
                let own_home = home.clone();
                let swept = tokio::task::spawn_blocking(move || remove_leavings(&own_home, &meta)).await;
                freed.failures.extend(swept.unwrap_or_else(|error| Err(error.into())).err().map(|error| {
                    format!("session {id} is deleted, but not all that it left in {}: {error}", home.state.display())
                }));
            }
        }
    }
    Ok(freed)
}

fn remove_leavings(home: &Home, meta: &Meta) -> io::Result<()> {
    let name = meta.id.to_string();
    let removals = [
        fs::remove_dir_all(home.overflow().join(&name)),
        fs::remove_file(home.plan(&name)),
        Shelf::under(&home.state).remove(&name),
        meta.project.iter().try_for_each(|project| crate::memory::forget(home, project.as_ref(), meta.id)),
    ];
    removals.into_iter().try_for_each(|removed| file::absent_is_none(removed).map(drop))
}

/// Optimizes each session that nobody has open. One that fails does not keep the others from it.
pub async fn optimize(store: &dyn Store, project: Option<String>) -> Result<Freed> {
    let (found, mut freed) = (store.list(Query { project, ..Query::default() }).await?, Freed::default());
    let parked: Vec<SessionId> = found.into_iter().filter(|found| !found.live).map(|found| found.meta.id).collect();
    for id in parked {
        match store.optimize(id).await {
            Ok(0) | Err(StoreError::InUse(_) | StoreError::NotFound(_)) => {}
            Ok(bytes) => (freed.sessions, freed.bytes) = (freed.sessions + 1, freed.bytes + bytes),
            Err(error) => freed.failures.push(format!("session {id} stays as it is: {error}")),
        }
    }
    Ok(freed)
}
