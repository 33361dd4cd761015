//! A session's hold on a remote store: waiting out its absence, and stopping when another host has taken over.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cinnabar_session::store::{Lease, Result, Store, StoreError};
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use crate::Session;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A call that takes this long is shown as a wait. Even a session that is stopping gives it so long.
const SLOW: Duration = Duration::from_secs(5);
/// The same, once the store is known to be away.
const GLANCE: Duration = Duration::from_millis(500);
/// How many requests are read past in search of an interrupt.
const MAX_HELD: usize = 32;

/// What ends a wait for the store, besides the session's end.
#[derive(Clone, Copy)]
pub enum Until {
    /// The running turn is stopped, if there is one.
    TurnStops,
    /// Any interrupt, with or without a turn.
    Interrupted,
    Closed,
}

pub struct Lifeline {
    lease: Lease,
    place: String,
    halt: CancellationToken,
    fenced: CancellationToken,
    closing: CancellationToken,
    released: CancellationToken,
    stops: Mutex<Stops>,
    away: watch::Sender<bool>,
}

struct Stops {
    turn: Option<CancellationToken>,
    interrupt: CancellationToken,
}

impl Lifeline {
    /// `halt` is cancelled as soon as the lease is known to be lost, whatever the session is doing then.
    pub fn new(store: Arc<dyn Store>, lease: Lease, halt: CancellationToken) -> Self {
        let (fenced, released, closing) = (CancellationToken::new(), CancellationToken::new(), halt.child_token());
        let (ends, over) = ([fenced.clone(), halt.clone()], released.clone());
        let place = store.whereabouts(lease.id).unwrap_or_default();
        let lost = async move {
            while store.lost(lease).await.is_err() {
                sleep(LONGEST_PAUSE).await;
            }
        };
        tokio::spawn(async move {
            if over.run_until_cancelled(lost).await.is_some() && !over.is_cancelled() {
                ends.iter().for_each(CancellationToken::cancel);
            }
        });
        let stops = Mutex::new(Stops { turn: None, interrupt: closing.child_token() });
        Self { lease, place, halt, fenced, closing, released, stops, away: watch::Sender::new(false) }
    }

    fn stops(&self) -> MutexGuard<'_, Stops> {
        self.stops.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn follow(&self, turn: Option<CancellationToken>) {
        self.stops().turn = turn;
    }

    /// This reaches a turn that has done all but record its end, too.
    pub fn interrupt(&self) {
        let mut stops = self.stops();
        stops.turn.iter().for_each(CancellationToken::cancel);
        std::mem::replace(&mut stops.interrupt, self.closing.child_token()).cancel();
    }

    /// From now on each call gets one try.
    pub fn stop_waiting(&self) {
        self.closing.cancel();
    }

    /// The lease is about to be given up, and its end is no news.
    pub fn release(&self) {
        self.stop_waiting();
        self.released.cancel();
    }

    pub fn is_away(&self) -> bool {
        *self.away.borrow()
    }

    pub fn is_fenced(&self) -> bool {
        self.fenced.is_cancelled()
    }

    /// Makes `call` again for as long as the store is away. `show` is told the cause, once.
    pub async fn persist<T, F: Future<Output = Result<T>>>(
        &self,
        until: Until,
        show: impl Fn(String),
        call: impl Fn() -> F,
    ) -> Result<T> {
        let stop = match until {
            Until::TurnStops => self.stops().turn.clone().unwrap_or_else(|| self.closing.clone()),
            Until::Interrupted => self.stops().interrupt.clone(),
            Until::Closed => self.closing.clone(),
        };
        let is_shown = AtomicBool::new(false);
        let miss = |cause: &str| {
            self.away.send_replace(true);
            if !is_shown.swap(true, Ordering::Relaxed) {
                show(cause.to_owned());
            }
        };
        let tries = async {
            let mut pause = FIRST_PAUSE;
            while !self.is_fenced() {
                let error = match call().await {
                    Err(StoreError::Fenced(_)) => break,
                    Err(error @ StoreError::Down { .. }) => error,
                    answer => {
                        self.away.send_if_modified(std::mem::take);
                        return answer;
                    }
                };
                // One failure may be no more than a connection that had gone stale.
                if let StoreError::Down { cause, .. } = &error
                    && pause > FIRST_PAUSE
                {
                    miss(cause);
                }
                if stop.run_until_cancelled(sleep(pause)).await.is_none() && !self.is_fenced() {
                    self.away.send_replace(true);
                    return Err(error);
                }
                pause = LONGEST_PAUSE.min(pause * 2);
            }
            self.fenced.cancel();
            self.halt.cancel();
            Err(StoreError::Fenced(self.lease.id))
        };
        let silence = async {
            let cause = "it does not answer";
            sleep(if self.is_away() { GLANCE } else { SLOW }).await;
            if !stop.is_cancelled() {
                miss(cause);
                stop.cancelled().await;
            }
            self.away.send_replace(true);
            StoreError::Down { place: self.place.clone(), cause: cause.into() }
        };
        tokio::select! {
            biased;
            answer = tries => answer,
            error = silence => Err(error),
        }
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        self.release();
    }
}

/// A host's requests, which are answered in order, except that an interrupt passes those that wait for the store.
pub struct Requests<T> {
    source: mpsc::Receiver<T>,
    held: VecDeque<T>,
}

impl<T> Requests<T> {
    pub fn new(source: mpsc::Receiver<T>) -> Self {
        Self { source, held: VecDeque::new() }
    }

    pub async fn next(&mut self) -> Option<T> {
        match self.held.pop_front() {
            None => self.source.recv().await,
            held => held,
        }
    }

    /// Awaits `answer`. While the store is away, `pass` sees each later request, and gives back those that must wait.
    pub async fn during(
        &mut self,
        answer: impl Future<Output = ()>,
        session: Option<&Session>,
        pass: impl Fn(T) -> Option<T>,
    ) {
        let read_on = async {
            if let Some(lifeline) = session.and_then(|session| session.journal.lifeline()) {
                let mut away = lifeline.away.subscribe();
                while self.held.len() < MAX_HELD && away.wait_for(|away| *away).await.is_ok() {
                    let Some(request) = self.source.recv().await else { break };
                    self.held.extend(pass(request));
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = answer => {}
            () = read_on => {}
        }
    }
}

impl Session {
    /// Why the session has stopped, if that is because another host has taken it over.
    pub fn fenced(&self) -> Option<StoreError> {
        self.journal.lifeline().is_some_and(Lifeline::is_fenced).then(|| StoreError::Fenced(self.id()))
    }
}
