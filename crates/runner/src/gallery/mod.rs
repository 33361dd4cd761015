//! The gallery: the windows that watch a session, and the daemon. Every runner has one, in front of its own host.

mod crew;
mod door;
mod ending;
mod forms;
pub mod hosted;
mod program;
mod scene;
mod sites;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use cinnabar_link::Link;
use cinnabar_mcp::Elicitor;
use cinnabar_protocol::{
    Row, SessionId, Standing,
    chat::{Event, Patch},
    host::{PermissionAnswer, PermissionRequest, SessionApplied},
    schedule::{ScheduleEditParams, ScheduleEditResult},
    standing::{Answer, Ask},
    window::EVENT,
};
use cinnabar_session::Entry;
use cinnabar_tools::Editor;
use tokio::sync::{Notify, oneshot, watch};
use tokio_util::sync::CancellationToken;

use self::{door::Door, scene::Scene};
use crate::{Host, Launch, Refusal, Runner, Session, World, host::Happening};

/// A watcher that is this far behind gets no more events, and a new snapshot once it has caught up.
const MAX_BACKLOG_BYTES: usize = 1024 * 1024;
/// While a reply streams, the board hears of it no more often than this.
const STREAM_PACE: Duration = Duration::from_millis(250);

pub(crate) struct Gallery {
    /// The host of a headless session, which gets every row and holds the asks.
    primary: Option<Arc<dyn Host>>,
    /// A schedule started it, headless, so no ask is put to a window.
    is_unattended: bool,
    this: Weak<Self>,
    session: OnceLock<Weak<Session>>,
    room: Mutex<Room>,
    /// Changes with the standing, and with who watches.
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct Room {
    door: Option<Door>,
    seats: Vec<Seat>,
    scene: Scene,
    /// Of each crewmate at work.
    crew: HashMap<SessionId, Scene>,
    /// A timer is set to tell the standing.
    will_tell: bool,
    asks: Vec<(Ask, oneshot::Sender<Answer>)>,
    /// The standing that the watchers have, and when they got it.
    told: Option<(Standing, Instant)>,
}

struct Seat {
    link: Arc<Link>,
    /// Otherwise it is the daemon, which gets only the standing.
    is_window: bool,
    program: Option<program::Program>,
    /// The crewmate whose events it gets too.
    views: Option<SessionId>,
    is_behind: bool,
    fell_behind: Arc<Notify>,
}

impl Runner {
    /// Opens a session that `host` drives, and puts it on the board. It waits for no daemon.
    pub async fn open_headless(
        launch: &Launch,
        world: &World,
        host: Arc<dyn Host>,
        halt: CancellationToken,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Refusal> {
        let gallery = Gallery::new(Some(host), false);
        let runner = Self::open(launch, world, Arc::clone(&gallery) as _, halt, warnings).await?;
        let session = runner.session();
        if session.is_recorded() {
            if let Err(error) = gallery.open_door(session, world, None) {
                tracing::warn!(%error, "the session is not on the board");
            }
            if session.given.resume_of.is_some() {
                session.mark(None).await;
            }
        }
        Ok(runner)
    }
}

impl Gallery {
    fn new(primary: Option<Arc<dyn Host>>, is_unattended: bool) -> Arc<Self> {
        let (session, room, changed) = Default::default();
        Arc::new_cyclic(|this| Self { primary, is_unattended, this: this.clone(), session, room, changed })
    }

    fn room(&self) -> MutexGuard<'_, Room> {
        self.room.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The room, unless no one could care: a headless run that no one watches pays for none of this.
    fn attended(&self) -> Option<MutexGuard<'_, Room>> {
        Some(self.room()).filter(|room| self.primary.is_none() || !room.seats.is_empty())
    }

    fn standing(&self, room: &Room) -> Option<Standing> {
        let session = self.session.get()?.upgrade()?;
        let asks = room.asks.iter().map(|(ask, _)| ask.clone()).collect();
        let mut standing = room.scene.standing(&session);
        for mate in standing.crew.iter_mut().filter(|mate| mate.doing.is_none()) {
            mate.doing = room.crew.get(&mate.id).and_then(Scene::doing);
        }
        let asked_at = room.crew.values().chain([&room.scene]).map(|scene| scene.asked_at).max();
        let since = asked_at.filter(|_| !room.asks.is_empty()).unwrap_or(standing.since);
        Some(Standing { asks, since, windows: room.windows(), ..standing })
    }

    /// Tells every watcher how the session stands, if that has changed.
    fn tell(&self, room: &mut Room) {
        let Some(standing) = self.standing(room) else { return };
        if room.told.as_ref().is_none_or(|(told, _)| *told != standing) {
            room.send(&Event::Standing(Box::new(standing.clone())));
            self.changed.send_replace(());
        }
        room.told = Some((standing, Instant::now()));
    }

    /// Shows an ask on every screen until one answers it.
    async fn put(&self, ask: &Ask) -> Option<Answer> {
        let ((sender, answer), _posted) = (oneshot::channel(), Posted(self, &ask.call_id));
        {
            let mut room = self.room();
            room.asks.push((ask.clone(), sender));
            self.tell(&mut room);
        }
        answer.await.ok()
    }

    /// Returns whether that ask was still open. The first answer from any window counts.
    fn answer(&self, call_id: &str, answer: Answer) -> bool {
        let mut room = self.room();
        let open = room.asks.extract_if(.., |(ask, _)| ask.call_id == call_id).next();
        open.is_some_and(|(_, waiter)| waiter.send(answer).is_ok())
    }
}

impl Room {
    fn windows(&self) -> usize {
        self.seats.iter().filter(|seat| seat.is_window).count()
    }

    fn send(&mut self, event: &Event) {
        let is_for = |seat: &Seat| match event {
            _ if seat.program.is_some() => false,
            Event::Standing(_) | Event::Parked => true,
            Event::Crewmate { id, .. } => seat.views == Some(*id),
            _ => seat.is_window,
        };
        let mut line = None;
        for seat in self.seats.iter_mut().filter(|seat| !seat.is_behind && is_for(seat)) {
            seat.is_behind = seat.link.backlog() > MAX_BACKLOG_BYTES;
            if seat.is_behind {
                seat.fell_behind.notify_one();
            } else {
                seat.link.send(line.get_or_insert_with(|| cinnabar_link::notification(EVENT, event)));
            }
        }
    }
}

/// Takes an ask off every screen when it is answered, withdrawn or dropped.
struct Posted<'a>(&'a Gallery, &'a str);

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        let mut room = self.0.room();
        room.asks.retain(|(ask, _)| ask.call_id != self.1);
        self.0.tell(&mut room);
    }
}

#[async_trait]
impl Host for Gallery {
    fn emit(&self, session: SessionId, turn: Option<u32>, row: Row) {
        if let Some(mut room) = self.attended() {
            self.show_programs(&mut room, &row, turn, (session, None));
            let event = room.scene.see_row(&row);
            event.iter().for_each(|event| room.send(event));
            let is_due = room.told.as_ref().is_none_or(|(_, at)| at.elapsed() > STREAM_PACE);
            if is_due || matches!(row, Row::Wait(_) | Row::Compaction(_) | Row::BlockStart { .. } | Row::Outcome(_)) {
                self.tell(&mut room);
            }
        }
        if let Some(primary) = self.primary.as_ref().filter(|primary| !row.is_partial() || primary.wants_deltas()) {
            primary.emit(session, turn, row);
        }
    }

    fn recorded(&self, entries: &[Entry]) {
        let Some(mut room) = self.attended() else { return };
        room.scene.see_records(entries).iter().for_each(|event| room.send(event));
        self.tell(&mut room);
    }

    fn relay(&self, session: SessionId, turn: Option<u32>, parent_call_id: &str, row: Row) {
        self.show_programs(&mut self.room(), &row, turn, (session, Some(parent_call_id)));
        if let Some(primary) = self.primary.as_ref().filter(|primary| !row.is_partial() || primary.relays_deltas()) {
            primary.relay(session, turn, parent_call_id, row);
        }
    }

    fn relays_deltas(&self) -> bool {
        self.primary.as_ref().is_some_and(|primary| primary.relays_deltas())
    }

    fn crewmate(&self, id: SessionId, happening: Happening<'_>) {
        self.see_crewmate(id, happening);
    }

    fn views(&self, id: SessionId) -> bool {
        self.room().views(id)
    }

    fn windows(&self) -> usize {
        self.room().windows()
    }

    fn is_watched(&self) -> bool {
        self.primary.is_none() || self.room().windows() > 0
    }

    fn glimpse(&self, call_id: &str, text: String) {
        let (event, mut room) = (Event::Glimpse { call_id: call_id.to_owned(), text }, self.room());
        room.send(&event);
        room.scene.glimpse = Some(event);
    }

    fn wants_deltas(&self) -> bool {
        self.is_watched() || self.primary.as_ref().is_some_and(|primary| primary.wants_deltas())
    }

    async fn drained(&self) {
        if let Some(primary) = &self.primary {
            primary.drained().await;
        }
    }

    fn can_answer(&self) -> bool {
        self.primary.as_ref().map_or(!self.is_unattended, |primary| primary.can_answer())
    }

    fn has_clock(&self) -> bool {
        self.primary.as_ref().is_some_and(|primary| primary.has_clock())
    }

    async fn ask(&self, request: &PermissionRequest, patch: Option<Patch>) -> Option<PermissionAnswer> {
        if let Some(primary) = &self.primary {
            return primary.ask(request, patch).await;
        }
        let ask = Ask::of(request, patch);
        tokio::select! {
            biased;
            answer = self.put(&ask) => answer.map(|answer| answer.to(&ask, request)),
            answer = self.ask_programs(request) => answer,
        }
    }

    fn applied(&self, change: SessionApplied) {
        self.room()
            .programs()
            .for_each(|seat| seat.link.notify(cinnabar_protocol::rpc::notification::APPLIED, &change));
        self.primary.iter().for_each(|primary| primary.applied(change.clone()));
    }

    fn owns_schedules(&self) -> bool {
        self.primary.as_ref().is_some_and(|primary| primary.owns_schedules())
    }

    async fn edit_schedule(&self, edit: &ScheduleEditParams) -> anyhow::Result<ScheduleEditResult> {
        anyhow::Context::context(self.primary.as_ref(), "there is no host")?.edit_schedule(edit).await
    }

    async fn closing(&self) {
        let door = self.room().door.take();
        if let Some(door) = door {
            door.shut().await;
        }
        self.room().send(&Event::Parked);
    }

    fn editor(self: Arc<Self>) -> Option<Arc<dyn Editor>> {
        self.primary.clone()?.editor()
    }

    fn elicitor(self: Arc<Self>) -> Option<Arc<dyn Elicitor>> {
        match self.primary.clone() {
            Some(primary) => primary.elicitor(),
            None if self.is_unattended => None,
            None => Some(self),
        }
    }
}
