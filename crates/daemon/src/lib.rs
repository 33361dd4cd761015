//! The daemon: it starts runners, watches them and keeps the board. It holds nothing that the next one cannot find out.

mod board;
mod clients;
mod inventory;
mod runners;
mod schedules;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use cinnabar_link::Link;
use cinnabar_os::{
    Clock, Home,
    build::Running,
    lock::Lock,
    socket::{Listener, Socket, Sockets},
};
use cinnabar_protocol::{
    SessionId,
    method::Empty,
    window::{HANDING_OVER, Stay},
};
use cinnabar_session::store::Store;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::runners::Live;

/// How long a daemon waits for the window that started it, or that is changing builds.
const WINDOW_PATIENCE: Duration = Duration::from_secs(10);

pub struct Daemon {
    store: Arc<dyn Store>,
    home: Home,
    sockets: Sockets,
    clock: Clock,
    build: Running,
    state: Mutex<State>,
    changed: watch::Sender<()>,
    /// The schedules are to be read again.
    rescheduled: Notify,
    /// Held while they are, so that an older reading never outlasts a newer.
    looking: tokio::sync::Mutex<()>,
    /// Parks every session, and ends the daemon.
    stop: CancellationToken,
}

#[derive(Default)]
struct State {
    live: BTreeMap<SessionId, Live>,
    /// Held while a session is admitted or adopted, so that it gets one runner and one watcher.
    turns: HashMap<SessionId, Arc<tokio::sync::Mutex<()>>>,
    windows: Vec<Arc<Link>>,
    stay: Option<Stay>,
    /// Until then, a window is expected.
    waits_until: Option<Instant>,
    /// Changes whenever the store's part of the board may have.
    epoch: u64,
    has_scanned: bool,
    /// How many schedules are pending.
    schedules: usize,
    /// The session that each schedule is about to prompt.
    firing: HashMap<String, SessionId>,
    /// The daemon of another build takes over, so no session is parked.
    is_handing_over: bool,
}

impl State {
    /// The sessions that are the daemon's to park.
    fn hosted(&self) -> impl Iterator<Item = (&SessionId, &Live)> {
        self.live.iter().filter(|(_, live)| live.is_hosted())
    }

    /// Those of them that no schedule has a use for.
    fn chats(&self) -> Vec<SessionId> {
        let is_free =
            |id: &SessionId, live: &Live| !live.standing.is_firing && !self.firing.values().any(|own| own == id);
        self.hosted().filter(|(id, live)| is_free(id, live)).map(|(id, _)| *id).collect()
    }

    fn has_schedules(&self) -> bool {
        self.schedules > 0 || self.chats().len() < self.hosted().count()
    }

    fn stays(&self) -> bool {
        self.stay.as_ref().is_some_and(|stay| stay.until_stopped || self.hosted().next().is_some())
    }

    fn outlasts_a_window(&self) -> bool {
        self.windows.len() > 1 || self.stays()
    }

    /// A window that has lost an earlier daemon is still attached to its runner, and counts.
    fn is_wanted(&self) -> bool {
        !self.windows.is_empty() || self.stays() || self.hosted().any(|(_, live)| live.standing.windows > 0)
    }
}

/// A daemon that listens, and has not served yet.
pub struct Ready {
    daemon: Arc<Daemon>,
    listener: Listener,
    _lock: Lock,
}

impl Daemon {
    /// `None` if another daemon listens. One that is leaving is waited for.
    pub async fn start(
        store: Arc<dyn Store>,
        home: Home,
        sockets: Sockets,
        clock: Clock,
        stop: CancellationToken,
    ) -> Result<Option<Ready>> {
        let lock = loop {
            if let Some(lock) = Lock::own(&sockets.daemon_lock()).context("cannot take the daemon's lock")? {
                break lock;
            }
            if Socket::connect(sockets.daemon()).await.is_ok() {
                return Ok(None);
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        };
        let listener = Listener::bind(sockets.daemon()).context("cannot listen on the daemon's socket")?;
        let state = Mutex::new(State { waits_until: Some(Instant::now() + WINDOW_PATIENCE), ..State::default() });
        let (build, (changed, rescheduled, looking)) = (Running::hold()?, Default::default());
        let daemon = Self { store, home, sockets, clock, build, state, changed, rescheduled, looking, stop };
        Ok(Some(Ready { daemon: Arc::new(daemon), listener, _lock: lock }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.send_replace(());
        result
    }

    fn store_changed(&self) {
        self.update(|state| state.epoch += 1);
    }

    /// While it is only schedules that keep the daemon up, every other session is parked as if it had left.
    async fn needless(&self) {
        let mut changed = self.changed.subscribe();
        loop {
            self.unwanted().await;
            changed.mark_unchanged();
            // A reading that is under way may find one.
            drop(self.looking.lock().await);
            let chats = match &mut *self.state() {
                state if state.is_wanted() => continue,
                state if !state.has_schedules() => return,
                state => {
                    state.stay = None;
                    state.chats()
                }
            };
            self.park_each(chats).await;
            changed.changed().await.ok();
        }
    }

    async fn unwanted(&self) {
        let mut changed = self.changed.subscribe();
        loop {
            let (is_wanted, waits_until) =
                Some(self.state()).map(|state| (state.is_wanted(), state.waits_until)).unwrap_or_default();
            let patience = match waits_until {
                _ if is_wanted => Duration::MAX,
                Some(until) => until.saturating_duration_since(Instant::now()),
                None => return,
            };
            if tokio::time::timeout(patience, changed.changed()).await.is_err() {
                return;
            }
        }
    }
}

impl Ready {
    pub async fn serve(self) {
        let Self { daemon, listener, _lock } = self;
        daemon.adopt_all().await;
        let serve = async {
            loop {
                tokio::spawn(Arc::clone(&daemon).serve_client(listener.accept().await));
            }
        };
        tokio::select! {
            () = serve => {}
            () = daemon.keep_schedules() => {}
            () = daemon.needless() => daemon.stop.cancel(),
            () = daemon.stop.cancelled() => {}
        }
        drop(listener);
        let (windows, is_handing_over) = {
            let state = daemon.state();
            (state.windows.clone(), state.is_handing_over)
        };
        if is_handing_over {
            windows.iter().for_each(|window| window.notify(HANDING_OVER, &Empty {}));
        } else {
            daemon.park_all().await;
        }
        let flushed = futures_util::future::join_all(windows.iter().map(|window| window.flushed()));
        if tokio::time::timeout(Duration::from_secs(1), flushed).await.is_err() {
            tracing::debug!("a window has not heard the daemon's last words");
        }
    }
}
