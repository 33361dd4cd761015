//! The crew. A crewmate is a session of its own inside its lead's process, with the same turn loop and a log of its own.
//!
//! The lead's log holds the roll and the post, and all else follows from those: [`Session::dispatch`] gives each running
//! crewmate a task, and `life` is that task. `launch` and `steer` serve the tools and the host, and `post` the turn loop.

mod berth;
mod launch;
mod leases;
mod life;
mod outfit;
mod pause;
mod post;
mod review;
mod rows;
mod seat;
mod steer;
mod tab;
mod wait;
mod workflow;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak},
};

use cinnabar_protocol::SessionId;
use cinnabar_session::{
    crew::{Crew, Mate},
    store::Store,
};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

pub(crate) use self::outfit::narrower;
pub use self::{
    pause::Setback,
    post::Alarm,
    steer::{Actor, SERVICE},
};
use crate::Session;

/// A crewmate this far below the lead launches no others.
const MAX_DEPTH: usize = 3;
/// How many work at once at each depth. One limit for all would let parents that wait starve their own children.
const WIDTH: usize = 64;
const SMALL_CREW: usize = 8;
/// How many can be running or waiting their turn.
const MAX_RUNNING: usize = 1000;

/// What is true of a lead's crew in this process, and not of the log.
#[derive(Default)]
pub struct Keeper {
    lead: OnceLock<Weak<Session>>,
    store: OnceLock<Arc<dyn Store>>,
    places: OnceLock<[Arc<Semaphore>; MAX_DEPTH]>,
    hands: Mutex<HashMap<SessionId, Hand>>,
    tab: Mutex<tab::Tab>,
    /// Changes whenever the post, the roll or a queue does.
    news: watch::Sender<()>,
    /// Ends every crewmate's task, for good.
    closing: CancellationToken,
}

/// The task of a crewmate, or of a workflow's run.
struct Hand {
    stop: CancellationToken,
    /// Who has stopped it.
    stopped_by: Option<String>,
    /// Absent while it waits its turn, and once it has reported.
    session: Option<Arc<Session>>,
    /// Of a run: its agents, and theirs, wait at the gate.
    is_paused: bool,
}

/// What makes a session a crewmate.
pub struct Member {
    pub lead: Arc<Session>,
    /// As it was when this run began.
    pub mate: Mate,
    /// Those of its role, which end with this run.
    pub servers: Option<cinnabar_mcp::Hub>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Session {
    pub(crate) fn open_crew(self: &Arc<Self>) {
        self.crew.lead.get_or_init(|| Arc::downgrade(self));
        self.tools.crew.fill(Arc::downgrade(self) as _);
        self.follow_switches();
        self.follow_contract();
    }

    /// The session that the user drives, which may be this one.
    pub(crate) fn lead(&self) -> &Self {
        self.member.as_ref().map_or(self, |member| &member.lead)
    }

    pub(crate) fn mate(&self) -> Option<&Mate> {
        self.member.as_ref().map(|member| &member.mate)
    }

    /// `look` must not use the lead's journal.
    pub(crate) fn roll<T>(&self, look: impl FnOnce(&Crew) -> T) -> T {
        self.lead().journal.read(|state| look(&state.carry.crew))
    }

    pub(crate) fn crew_store(&self) -> &Arc<dyn Store> {
        let lead = self.lead();
        lead.crew.store.get_or_init(|| lead.journal.store().crew(lead.id()))
    }

    fn hands(&self) -> MutexGuard<'_, HashMap<SessionId, Hand>> {
        locked(&self.lead().crew.hands)
    }

    pub(crate) fn crewmate(&self, id: SessionId) -> Option<Arc<Self>> {
        self.hands().get(&id)?.session.clone()
    }

    /// Every crewmate whose session is open.
    pub(crate) fn crewmates(&self) -> Vec<Arc<Self>> {
        self.hands().values().filter_map(|hand| hand.session.clone()).collect()
    }

    pub(crate) fn has_crew_at_work(&self) -> bool {
        !self.hands().is_empty()
    }

    /// A reaper takes a megabyte and starts in a millisecond or two, so a large crew keeps none while its models think.
    pub(crate) async fn travel_light(&self) {
        if self.member.is_some() && self.hands().len() > SMALL_CREW {
            let tools = Arc::clone(&self.tools);
            tokio::task::spawn_blocking(move || tools.shells.rest()).await.unwrap_or_default();
        }
    }

    pub(crate) fn spread_news(&self) {
        self.lead().crew.news.send_replace(());
    }

    /// For after the roll or the post has been recorded: starts a task for each running crewmate that has none.
    pub(crate) fn dispatch(&self) {
        let (crew, recorded) = (&self.lead().crew, self.lead().journal.recorded());
        let running = self.roll(|crew| {
            // Whoever has posted such a letter dispatches again once it is recorded.
            let unrecorded = &crew.post[crew.post.partition_point(|letter| letter.number <= recorded)..];
            let is_ready = |mate: &&Mate| mate.is_running() && unrecorded.iter().all(|letter| letter.to != mate.id);
            Vec::from_iter(crew.roll.iter().filter(is_ready).map(|mate| mate.id))
        });
        if let Some(lead) = crew.lead.get().and_then(Weak::upgrade).filter(|lead| !lead.is_closing()) {
            let runs = self.running_runs();
            for id in running.into_iter().chain(runs.clone()) {
                self.hands().entry(id).or_insert_with(|| {
                    let stop = lead.halt.child_token();
                    match runs.contains(&id) {
                        true => tokio::spawn(workflow::run(Arc::clone(&lead), id, stop.clone())),
                        false => tokio::spawn(life::run(Arc::clone(&lead), id, stop.clone())),
                    };
                    Hand { stop, stopped_by: None, session: None, is_paused: false }
                });
            }
        }
        self.spread_news();
    }

    /// The last thing that a hand's task does.
    fn dismiss(&self, id: SessionId) {
        self.hands().remove(&id);
        self.rest_if_idle();
        self.dispatch();
    }

    fn is_being_stopped(&self, id: SessionId) -> bool {
        self.hands().get(&id).is_some_and(|hand| hand.stop.is_cancelled())
    }

    fn is_closing(&self) -> bool {
        self.halt.is_cancelled() || self.crew.closing.is_cancelled()
    }

    /// Returns once `is_over` holds, looking again at each change in the crew.
    async fn until(&self, is_over: impl Fn() -> bool) {
        let mut news = self.lead().crew.news.subscribe();
        while !is_over() && news.changed().await.is_ok() {}
    }

    /// Interrupts every crewmate, and returns once that is recorded.
    pub(crate) async fn close_crew(&self) {
        self.crew.closing.cancel();
        self.hands().values().for_each(|hand| hand.stop.cancel());
        self.until(|| !self.has_crew_at_work()).await;
    }
}
