//! A daemon among others: it shows them its sessions, keeps up with theirs, and lends its runners its store.
//!
//! On any doubt about its station it takes a new one, and reads and publishes everything afresh.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    fs,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use cinnabar_os::{
    Env, file,
    socket::{Listener, Socket},
};
use cinnabar_postgres::fleet::{Fleet, Hosts, Station};
use cinnabar_protocol::{SessionId, board::Card};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{
    Daemon, Ready, board,
    elsewhere::Far,
    tunnels::{Letter, Outbox, Tunnels},
};

/// However busy the sessions are, cards are neither published nor read more often.
const CARD_PACE: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(250);
/// A station that has not answered by then is given up.
const PATIENCE: Duration = Duration::from_secs(10);
/// A host that dies tells no one, so the hosts are read this often in a lease's term, news or none.
const LOOKS_A_TERM: u32 = 5;
const LAST_LETTERS: Duration = Duration::from_millis(500);

pub struct Membership {
    pub fleet: Fleet,
    /// It says where this host keeps things.
    pub env: Env,
}

/// What a daemon knows of the others. With no station, it is nothing.
#[derive(Default)]
pub struct Others {
    pub hosts: Hosts,
    pub sessions: BTreeMap<SessionId, Far>,
    pub tunnels: Option<Arc<Tunnels>>,
    pub is_cut_off: bool,
}

impl Ready {
    /// The daemon's store must be the fleet's.
    pub async fn join(mut self, fleet: Fleet, env: Env) -> Result<Self> {
        let (daemon, sockets) = (Arc::clone(&self.daemon), &self.daemon.sockets);
        fleet.store().join().await?;
        if let Some(earlier) = file::absent_is_none(fs::read_to_string(sockets.host()))? {
            let mut survivors = Vec::new();
            for id in sockets.sessions()? {
                survivors.extend(Socket::connect(sockets.session(&id)).await.ok().map(|_| id));
            }
            fleet.succeed(&earlier, &survivors).await?;
        }
        file::put_derived(&sockets.host(), fleet.store().host_id().as_bytes())?;
        let relay = Listener::bind(sockets.store()).context("cannot listen on the store's socket")?;
        let store = Arc::clone(&daemon.store);
        // Both go on while the sessions are parked.
        self.relay = Some(tokio::spawn(async move {
            loop {
                tokio::spawn(cinnabar_store::relay::serve(Arc::clone(&store), relay.accept().await));
            }
        }));
        daemon.membership.get_or_init(|| Membership { fleet, env });
        tokio::spawn(daemon.keep_station());
        Ok(self)
    }
}

impl Daemon {
    pub(crate) fn fleet(&self) -> Option<&Fleet> {
        self.membership.get().map(|membership| &membership.fleet)
    }

    /// Once the sessions are parked, and windows on other hosts have been told.
    pub(crate) async fn leave_fleet(&self) {
        let Some(fleet) = self.fleet() else { return };
        let tunnels = self.state().others.tunnels.clone();
        if let Some(tunnels) = tunnels {
            drop(timeout(LAST_LETTERS, tunnels.flushed()).await);
        }
        if !matches!(timeout(LAST_LETTERS, fleet.leave()).await, Ok(Ok(()))) {
            tracing::debug!("the other hosts will find this one gone when its lease runs out");
        }
    }

    async fn keep_station(self: Arc<Self>) {
        let Some(fleet) = self.fleet() else { return };
        loop {
            let Err(error) = self.hold_station(fleet).await;
            tracing::warn!(%error, "lost touch with the other hosts");
            let old = self
                .update(|state| std::mem::replace(&mut state.others, Others { is_cut_off: true, ..Others::default() }));
            old.tunnels.iter().for_each(|tunnels| tunnels.close(|_| true));
            sleep(RETRY).await;
        }
    }

    async fn hold_station(self: &Arc<Self>, fleet: &Fleet) -> Result<Infallible> {
        let (station, (tunnels, outbox)) = (timeout(PATIENCE, fleet.station()).await??, Tunnels::new());
        self.state().others.tunnels = Some(Arc::clone(&tunnels));
        tokio::select! {
            ended = self.publish(&station) => ended,
            ended = self.read(&station, &tunnels, fleet.term() / LOOKS_A_TERM) => ended,
            ended = post(&station, outbox) => ended,
            ended = self.hear(&station) => ended,
        }
    }

    async fn hear(&self, Station { news, .. }: &Station) -> Result<Infallible> {
        loop {
            tokio::select! {
                () = news.store.notified() => self.store_changed(),
                () = news.schedules.notified() => self.rescheduled.notify_one(),
                () = news.lost.notified() => bail!("the connection was lost"),
            }
        }
    }

    /// A session that keeps no record keeps out of the database altogether.
    async fn publish(&self, station: &Station) -> Result<Infallible> {
        let (mut changes, mut published) = (self.changed.subscribe(), HashMap::<SessionId, Card>::new());
        loop {
            let cards: HashMap<_, _> = {
                let state = self.state();
                let recorded = state.live.iter().filter(|(_, live)| live.standing.is_recorded);
                recorded.map(|(id, live)| (*id, board::live_card(*id, &live.standing))).collect()
            };
            let gone = Vec::from_iter(published.keys().filter(|id| !cards.contains_key(id)).copied());
            let changed = cards.iter().filter(|(id, card)| published.get(id) != Some(card));
            let changed = Vec::from_iter(changed.map(|(id, card)| (*id, serde_json::json!(card).to_string())));
            if !gone.is_empty() || !changed.is_empty() {
                station.publish(&gone, changed).await?;
            }
            published = cards;
            sleep(CARD_PACE).await;
            changes.changed().await?;
        }
    }

    async fn read(self: &Arc<Self>, station: &Station, tunnels: &Arc<Tunnels>, pause: Duration) -> Result<Infallible> {
        let (mut last, mut next) = (Instant::now(), Instant::now());
        loop {
            tokio::select! {
                () = station.news.mail.notified() => timeout(PATIENCE, self.open_mail(station, tunnels)).await??,
                () = station.news.cards.notified() => next = last + CARD_PACE,
                () = sleep_until(next) => {
                    timeout(PATIENCE, self.look_around(station, tunnels)).await??;
                    (last, next) = (Instant::now(), Instant::now() + pause);
                }
            }
        }
    }

    async fn look_around(self: &Arc<Self>, station: &Station, tunnels: &Arc<Tunnels>) -> Result<()> {
        let (peers, known) =
            (tunnels.peers(), Vec::from_iter(self.state().others.sessions.values().map(|far| far.stamp)));
        let (cards, hosts) = tokio::try_join!(station.cards(&known), station.hosts())?;
        ensure!(hosts.stations.contains_key(&station.id), "the other hosts have taken this one for dead");
        // What a host said before it left still counts.
        self.open_mail(station, tunnels).await?;
        tunnels.close(|peer| peers.contains(&peer) && !hosts.stations.contains_key(&peer));
        let has_moved = self.update(|state| {
            let Others { sessions, hosts: old, is_cut_off, .. } = &mut state.others;
            let has_moved = *old != hosts || !sessions.keys().eq(cards.keys());
            let take = |(id, posted)| Some((id, Far::of(posted, &hosts, sessions.remove(&id))?));
            *sessions = cards.into_iter().filter_map(take).collect();
            (*old, *is_cut_off) = (hosts, false);
            has_moved
        });
        if has_moved {
            self.store_changed();
            self.rescheduled.notify_one();
        }
        Ok(())
    }

    async fn open_mail(self: &Arc<Self>, station: &Station, tunnels: &Arc<Tunnels>) -> Result<()> {
        for (peer, head, body) in station.collect().await? {
            match serde_json::from_str(&head) {
                Ok(Letter::Stop(id)) => {
                    let daemon = Arc::clone(self);
                    tokio::spawn(async move { daemon.stop_live(id).await });
                }
                Ok(letter) => tunnels.take(peer, letter, body, |id| self.sockets.session(id)),
                Err(_) => tunnels.close(|own| own == peer),
            }
        }
        Ok(())
    }
}

async fn post(station: &Station, mut outbox: Outbox) -> Result<Infallible> {
    loop {
        let sent = outbox.recv().await.context("the tunnels have gone")?;
        station.post(sent.to, &serde_json::to_string(&sent.letter)?, &sent.body).await?;
    }
}
