//! Sessions that run on other hosts, or last ran there.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use cinnabar_link::Link;
use cinnabar_os::socket::{Listener, Socket};
use cinnabar_postgres::fleet::{Hosts, Posted, StationId};
use cinnabar_protocol::{
    SessionId,
    board::Card,
    method::Empty,
    window::{Admitted, Missing, Ping},
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Daemon, State, tunnels::Letter};

/// A session's card comes a moment after its lease, and goes a moment before it. This is how long that is waited out.
const LOOKS: u32 = 60;
const LOOK_PACE: Duration = Duration::from_millis(50);
/// Its own daemon kills a runner that has not parked in ten seconds.
const STOP_PATIENCE: Duration = Duration::from_secs(12);

pub struct Far {
    pub card: Card,
    pub stamp: i64,
    station: StationId,
    /// The socket here that leads to its runner, once a window has wanted one.
    door: Option<(PathBuf, DropGuard)>,
}

impl Far {
    pub fn of(Posted { station, stamp, card }: Posted, hosts: &Hosts, old: Option<Self>) -> Option<Self> {
        let Some(card) = card else { return old };
        let card = Card { host: Some(hosts.stations.get(&station)?.clone()), ..serde_json::from_str(&card).ok()? };
        Some(Self { card, stamp, station, door: old.filter(|old| old.station == station).and_then(|old| old.door) })
    }
}

impl State {
    /// The cards of the sessions that are live on other hosts.
    pub(crate) fn far(&self) -> impl Iterator<Item = &Card> {
        self.others.sessions.values().map(|far| &far.card).filter(|card| !self.live.contains_key(&card.id))
    }

    /// On any host.
    pub(crate) fn is_live(&self, id: &SessionId) -> bool {
        self.live.contains_key(id) || self.others.sessions.contains_key(id)
    }
}

impl Daemon {
    /// A link to the session's runner, wherever that is.
    pub(crate) fn runner(&self, id: SessionId) -> Option<Arc<Link>> {
        self.link(id).or_else(|| {
            let (others, (ours, theirs)) = (&self.state().others, Socket::pair().ok()?);
            others.tunnels.as_ref()?.open(others.sessions.get(&id)?.station, id, theirs);
            Some(Link::over(ours).0)
        })
    }

    /// `None` unless the session has a runner on another host. A host that is silent is waited for, until it counts as dead.
    pub(crate) async fn admit_far(&self, id: SessionId) -> Result<Option<Admitted>> {
        if self.fleet().is_none() {
            return Ok(None);
        }
        for _ in 0..LOOKS {
            match self.runner(id) {
                Some(_) if self.link(id).is_some() => break,
                Some(runner) => {
                    if runner.call::<Ping>(&Empty {}).await.is_ok()
                        && let Some(admitted) = self.door(id)?
                    {
                        return Ok(Some(admitted));
                    }
                }
                None if !self.summary(id).await?.is_some_and(|found| found.live) => break,
                None => {}
            }
            sleep(LOOK_PACE).await;
        }
        Ok(None)
    }

    /// Whether the session has a runner on another host, once that can be known.
    pub(crate) async fn probe(&self, id: SessionId) -> Result<bool> {
        self.changed.subscribe().wait_for(|()| !self.state().others.is_cut_off).await?;
        Ok(self.admit_far(id).await?.is_some())
    }

    fn door(&self, id: SessionId) -> Result<Option<Admitted>> {
        let others = &mut self.state().others;
        let Some((far, tunnels)) = others.sessions.get_mut(&id).zip(others.tunnels.clone()) else { return Ok(None) };
        if far.door.is_none() {
            let (path, shut, station) = (self.sockets.door(fastrand::u64(..)), CancellationToken::new(), far.station);
            let listener = Listener::bind(path.clone()).context("cannot listen for a session of another host")?;
            far.door = Some((path, shut.clone().drop_guard()));
            tokio::spawn(async move {
                while let Some(socket) = shut.run_until_cancelled(listener.accept()).await {
                    tunnels.open(station, id, socket);
                }
            });
        }
        let admitted = |(path, _): &(PathBuf, _)| Admitted {
            socket: path.display().to_string(),
            was_live: true,
            host: far.card.host.clone(),
        };
        Ok(far.door.as_ref().map(admitted))
    }

    /// Returns whether the session was on another host.
    pub(crate) async fn stop_far(&self, id: SessionId) -> Result<bool> {
        let host = {
            let others = &self.state().others;
            let Some((far, tunnels)) = others.sessions.get(&id).zip(others.tunnels.as_ref()) else { return Ok(false) };
            tunnels.send(far.station, Letter::Stop(id), Vec::new());
            far.card.host.clone().unwrap_or_default()
        };
        let mut changed = self.changed.subscribe();
        if timeout(STOP_PATIENCE, changed.wait_for(|()| !self.state().is_live(&id))).await.is_err() {
            bail!("{host} has not stopped that session yet");
        }
        Ok(true)
    }

    pub(crate) async fn missing_folder(&self, id: SessionId) -> Result<Option<Missing>> {
        if self.fleet().is_none() || self.state().is_live(&id) {
            return Ok(None);
        }
        let meta = self.summary(id).await?.filter(|found| !found.live).map(|found| found.meta);
        let Some((folder, project)) = meta.and_then(|meta| meta.folder.zip(meta.project)) else { return Ok(None) };
        if Path::new(&folder).is_dir() {
            return Ok(None);
        }
        let mut offers = Vec::from_iter(self.projects().await?.into_iter().map(|project| project.path));
        offers.retain(|path| Path::new(path).is_dir());
        offers.sort_by_key(|path| Path::new(path).file_name() != Path::new(&project).file_name());
        Ok(Some(Missing { folder, offers }))
    }
}
