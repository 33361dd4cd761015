//! The board, from what the runners say and what the store has.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cinnabar_os::build::Running;
use cinnabar_protocol::{
    Kind, SessionId, Standing,
    board::{Board, Card, Project, Rows, State},
    window::{Listing, View},
};
use cinnabar_runner::hosted::unseen_ending;
use cinnabar_session::store::{Mark, Query, Result, Summary};

use crate::Daemon;

const PARKED_ROWS: usize = 10;
const WEEK_MS: i64 = 7 * 24 * 60 * 60 * 1000;
/// The projects of this many of the newest sessions are offered beside those that have a card.
const RECENT_SESSIONS: usize = 200;

/// The store's part of one view, which holds for an epoch.
#[derive(Default)]
pub struct Stored {
    /// Crashed and stopped.
    marked: Vec<Card>,
    parked: Vec<Card>,
    older: usize,
}

fn last_line(text: &str) -> String {
    text.lines().rfind(|line| line.chars().any(char::is_alphanumeric)).unwrap_or_default().trim().to_owned()
}

pub fn live_card(id: SessionId, standing: &Standing) -> Card {
    let state = match standing {
        Standing { asks, .. } if !asks.is_empty() => State::Asking,
        Standing { is_running: true, .. } => State::Running,
        Standing { failure: Some(_), .. } => State::Failed,
        _ if standing.is_at_work() => State::Running,
        _ => State::Idle,
    };
    let trouble = standing.failure.clone().filter(|_| state == State::Failed);
    let now = standing.doing.clone().or(trouble);
    let now = match (standing.crew_at_work(), now) {
        (0, now) => now.unwrap_or_else(|| last_line(&standing.last_words)),
        (crew, Some(now)) => format!("{now} · crew {crew}"),
        (crew, None) => format!("crew {crew}"),
    };
    Card {
        id,
        project: standing.project.clone(),
        label: standing.label.clone(),
        state,
        kind: standing.kind,
        mode: standing.mode,
        now,
        since: standing.since,
        last_words: standing.last_words.clone(),
        lines_added: standing.lines_added,
        lines_removed: standing.lines_removed,
        has_messages: standing.has_messages,
        is_recorded: standing.is_recorded,
        ask: standing.asks.first().cloned(),
        bytes: None,
    }
}

fn stored_card(Summary { meta, modified_at, bytes, live, .. }: Summary, mark: Option<&Mark>, build: &Running) -> Card {
    let (state, now) = match mark {
        // Someone holds it who has no socket here.
        _ if live => (State::Running, None),
        Some(Mark::Crashed(why)) => (State::Crashed, Some(format!("its runner {why}"))),
        Some(Mark::Hosted) => (State::Crashed, Some(format!("its runner {}", unseen_ending(build, modified_at)))),
        Some(Mark::Stopped) => (State::Stopped, None),
        Some(Mark::Released(_)) | None => (State::Parked, None),
    };
    Card {
        id: meta.id,
        label: Some(meta.label().to_owned()).filter(|label| !label.is_empty()),
        project: meta.project.unwrap_or_default(),
        state,
        kind: if live { Kind::Headless } else { Kind::Oculus },
        mode: meta.mode,
        now: now.unwrap_or_else(|| last_line(&meta.last_words)),
        since: modified_at,
        last_words: meta.last_words,
        lines_added: meta.lines_added,
        lines_removed: meta.lines_removed,
        has_messages: meta.has_messages,
        is_recorded: true,
        ask: None,
        bytes: Some(bytes),
    }
}

impl Daemon {
    pub(crate) async fn summary(&self, id: SessionId) -> Result<Option<Summary>> {
        Ok(self.store.list(Query { id: Some(id), quick: true, ..Query::default() }).await?.pop())
    }

    pub(crate) fn card(&self, summary: Summary, marks: &BTreeMap<SessionId, Mark>) -> Card {
        let id = summary.meta.id;
        match self.state().live.get(&id) {
            Some(live) => Card { bytes: Some(summary.bytes), ..live_card(id, &live.standing) },
            None => stored_card(summary, marks.get(&id), &self.build),
        }
    }

    /// Its cost follows the sessions that are shown or marked, and not those that are stored.
    pub(crate) async fn stored(&self, view: &View) -> Result<Stored> {
        let (marks, mut stored) = (self.store.marks().await?, Stored::default());
        let mut hidden = BTreeSet::new();
        let (live, talking): (BTreeSet<_>, BTreeSet<_>) = {
            let live = &self.state().live;
            let here = live.iter().filter(|(_, live)| {
                live.standing.project == view.project && live.standing.has_messages && live.standing.is_recorded
            });
            (live.keys().copied().collect(), here.map(|(id, _)| *id).collect())
        };
        for (id, mark) in marks.iter().filter(|(id, _)| !live.contains(id)) {
            match mark {
                Mark::Released(project) => hidden.extend((*project == view.project).then_some(*id)),
                Mark::Stopped if !view.rows => {}
                // A hosted session that is locked has a runner that is starting or leaving.
                _ => stored.marked.extend(
                    self.summary(*id)
                        .await?
                        .filter(|found| !found.live)
                        .map(|found| stored_card(found, Some(mark), &self.build)),
                ),
            }
        }
        if view.rows {
            hidden.extend(
                stored
                    .marked
                    .iter()
                    .filter(|card| card.project == view.project && card.has_messages)
                    .map(|card| card.id),
            );
            let query =
                Query { project: Some(view.project.clone()), only_continuable: true, quick: true, ..Query::default() };
            let limit = PARKED_ROWS + hidden.len() + live.len();
            let newest = self.store.list(Query { limit: Some(limit), ..query.clone() }).await?;
            // Around a first prompt, the store and a standing disagree for a moment, so the listing decides where it can.
            hidden.extend(newest.iter().map(|found| found.meta.id).filter(|id| live.contains(id)));
            let total = if newest.len() < limit {
                newest.len()
            } else {
                hidden.extend(talking);
                self.store.count(query).await?
            };
            let is_shown = |found: &Summary| {
                !hidden.contains(&found.meta.id)
                    && !live.contains(&found.meta.id)
                    && self.clock.now() - found.modified_at < WEEK_MS
            };
            stored.parked = newest
                .into_iter()
                .filter(is_shown)
                .take(PARKED_ROWS)
                .map(|found| stored_card(found, None, &self.build))
                .collect();
            stored.older = total.saturating_sub(hidden.len() + stored.parked.len());
        }
        Ok(stored)
    }

    /// Once in its life, and behind the first board, the daemon takes in sessions that were copied or removed by hand.
    pub(crate) fn scan_once(self: &Arc<Self>) {
        if !std::mem::replace(&mut self.state().has_scanned, true) {
            let daemon = Arc::clone(self);
            tokio::spawn(async move {
                match daemon.store.list(Query { limit: Some(0), ..Query::default() }).await {
                    Ok(_) => daemon.store_changed(),
                    Err(error) => tracing::warn!(%error, "could not scan the sessions"),
                }
            });
        }
    }

    pub(crate) fn board(&self, view: &View, stored: &Stored) -> Board {
        let state = self.state();
        let wanted = state.live.iter().filter(|(_, live)| view.rows || !live.standing.asks.is_empty());
        let marked = stored.marked.iter().filter(|card| !state.live.contains_key(&card.id)).cloned();
        let (mut needs, rest): (Vec<_>, Vec<_>) = wanted
            .map(|(id, live)| live_card(*id, &live.standing))
            .chain(marked)
            .partition(|card| matches!(card.state, State::Asking | State::Crashed));
        needs.sort_by_key(|card| (card.since, card.id));
        let rows = view.rows.then(|| {
            let mut live: Vec<_> = rest.into_iter().filter(|card| card.project == view.project).collect();
            live.sort_by_key(|card| card.id);
            let mut elsewhere: Vec<_> =
                active(&state).into_values().filter(|other| other.path != view.project).collect();
            elsewhere.sort_by_key(|other| Reverse((other.running, other.live)));
            let parked = stored.parked.iter().filter(|card| !state.live.contains_key(&card.id)).cloned().collect();
            Rows { project: view.project.clone(), live, parked, older: stored.older, elsewhere }
        });

        Board {
            needs,
            running: state
                .live
                .values()
                .filter(|live| live.standing.is_at_work() && live.standing.asks.is_empty())
                .count(),
            outlasts: state.outlasts_a_window(),
            rows,
        }
    }

    /// Every session that holds a conversation, newest first.
    pub(crate) async fn list(&self, Listing { project, limit, with_released }: Listing) -> Result<Vec<Card>> {
        let query = Query { project, limit, only_continuable: true, quick: limit.is_some(), ..Query::default() };
        let (found, marks) = (self.store.list(query).await?, self.store.marks().await?);
        let is_listed =
            |found: &Summary| with_released || !matches!(marks.get(&found.meta.id), Some(Mark::Released(_)));
        Ok(found.into_iter().filter(is_listed).map(|found| self.card(found, &marks)).collect())
    }

    pub(crate) async fn projects(&self) -> Result<Vec<Project>> {
        let recent = self.store.list(Query { limit: Some(RECENT_SESSIONS), quick: true, ..Query::default() }).await?;
        let recent = recent.into_iter().filter_map(|found| Some((found.meta.project?, found.modified_at)));
        let mut projects = active(&self.state());
        for (path, since) in recent.chain(cinnabar_config::projects::known(&self.home)) {
            let project = projects.entry(path.clone()).or_insert(Project { path, ..Project::default() });
            project.since = project.since.max(since);
        }
        let mut projects: Vec<_> = projects.into_values().collect();
        projects.sort_by_key(|project| Reverse((project.running, project.since)));
        Ok(projects)
    }
}

/// The projects that have live sessions.
fn active(state: &crate::State) -> BTreeMap<String, Project> {
    let mut projects = BTreeMap::<_, Project>::new();
    for standing @ Standing { project: path, asks, since, .. } in state.live.values().map(|live| &live.standing) {
        let project = projects.entry(path.clone()).or_insert(Project { path: path.clone(), ..Project::default() });
        project.live += 1;
        project.running += usize::from(standing.is_at_work() && asks.is_empty());
        project.since = project.since.max(*since);
    }
    projects
}
