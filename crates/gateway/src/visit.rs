//! A server's side of a visit. It keeps the links to the daemon and the runners while the client is cut off.

use std::{
    collections::HashMap,
    io::{self, ErrorKind},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use cinnabar_link::{Link, tokens};
use cinnabar_protocol::{
    SessionId,
    window::{KeepUp, Stay},
};
use tokio::{
    io::{BufReader, DuplexStream},
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Host, Never,
    greeting::{self, Greeting, LINGER, Welcome, Wire},
    relay::Relay,
    tunnel::Tunnel,
};

/// How long a visit waits for its client to come back.
const ABSENCE: Duration = Duration::from_hours(1);
const MAX_VISITS: usize = 1024;

/// The channels that clients open to [`Target::Desk`](crate::Target::Desk).
pub type Desks = mpsc::UnboundedReceiver<DuplexStream>;

pub struct Gateway {
    pub(crate) host: Host,
    pub(crate) desks: mpsc::UnboundedSender<DuplexStream>,
    /// Takes a line for whoever runs the server.
    pub(crate) report: fn(&str),
    /// No daemon is started from then on, and the server is not ready.
    pub(crate) draining: CancellationToken,
    closing: CancellationToken,
    visits: Mutex<HashMap<SessionId, Visit>>,
    count: watch::Sender<usize>,
}

struct Visit {
    owner: String,
    returns: mpsc::UnboundedSender<(Greeting, Wire)>,
}

impl Gateway {
    pub fn new(host: Host, report: fn(&str)) -> (Arc<Self>, Desks) {
        let ((desks, opened), (draining, closing, visits, count)) = (mpsc::unbounded_channel(), Default::default());
        (Arc::new(Self { host, desks, report, draining, closing, visits, count }), opened)
    }

    fn visits(&self) -> MutexGuard<'_, HashMap<SessionId, Visit>> {
        self.visits.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin_draining(&self) {
        self.draining.cancel();
    }

    /// Tells every client that the server is going.
    pub async fn close(&self) {
        self.closing.cancel();
        self.deserted().await;
    }

    pub(crate) async fn deserted(&self) {
        drop(self.count.subscribe().wait_for(|count| *count == 0).await);
    }

    /// Takes a connection of someone who has shown that they are `owner`.
    pub(crate) async fn receive(self: &Arc<Self>, owner: String, greeting: Greeting, mut wire: Wire) {
        let refusal = {
            let mut visits = self.visits();
            match visits.get(&greeting.visit) {
                _ if self.closing.is_cancelled() => Welcome::Unavailable("the server is shutting down".to_owned()),
                Some(visit) if visit.owner == owner => return drop(visit.returns.send((greeting, wire))),
                Some(_) => Welcome::Forgotten,
                None if greeting.cursor.is_some() => Welcome::Forgotten,
                None if visits.len() >= MAX_VISITS => {
                    Welcome::Unavailable(format!("the server has its limit of {MAX_VISITS} clients"))
                }
                None => {
                    let (returns, returned) = mpsc::unbounded_channel();
                    visits.insert(greeting.visit, Visit { owner: owner.clone(), returns });
                    self.count.send_replace(visits.len());
                    return drop(tokio::spawn(Arc::clone(self).attend(owner, (greeting, wire), returned)));
                }
            }
        };
        refusal.turn_away(&mut wire).await;
    }

    async fn attend(
        self: Arc<Self>,
        owner: String,
        first: (Greeting, Wire),
        mut returned: mpsc::UnboundedReceiver<(Greeting, Wire)>,
    ) {
        let (id, tunnel, relay) = (first.0.visit, Tunnel::new(), Relay::new(Arc::clone(&self), owner));
        let mut next = Some(first);
        while let Some((greeting, wire)) = next.take() {
            let carried = async {
                if let Err(error) = self.carry(&tunnel, &relay, &greeting, wire).await {
                    (self.report)(&format!("the link of {} is cut: {}", relay.owner, greeting::cause(&error)));
                    if self.closing.run_until_cancelled(sleep(ABSENCE)).await.is_some() {
                        self.keep_sessions().await;
                    }
                }
            };
            // A client may be back before its last connection is known to be dead.
            next = tokio::select! {
                () = carried => None,
                back = returned.recv() => back,
            };
        }
        tunnel.end();
        let mut visits = self.visits();
        visits.remove(&id);
        self.count.send_replace(visits.len());
    }

    /// A window that was cut off has not asked for its sessions to be parked.
    async fn keep_sessions(&self) {
        if let Ok((daemon, _)) = Link::connect(&self.host.sockets.daemon()).await {
            drop(timeout(LINGER, daemon.call::<KeepUp>(&Stay { until_stopped: false })).await);
        }
    }

    /// It is `Ok` when the visit is over, and an error when the connection is cut.
    async fn carry(&self, tunnel: &Arc<Tunnel>, relay: &Arc<Relay>, greeting: &Greeting, wire: Wire) -> io::Result<()> {
        let ((input, mut output), patience) = (tokio::io::split(wire), greeting.patience());
        let mut input = BufReader::new(input);
        let speak = async {
            greeting::write_line(&mut output, &Welcome::Taken).await?;
            tunnel.speak(&mut output, patience).await
        };
        let listen = async {
            let heard = async {
                tunnel.forget(greeting.cursor.unwrap_or_default())?;
                tunnel.listen(&mut input, patience, |target, channel| relay.serve(target, channel)).await
            };
            let why = tokio::select! {
                heard = heard => match heard {
                    Err(breach) if breach.kind() == ErrorKind::InvalidData => breach.to_string(),
                    heard => return heard.map(drop),
                },
                () = self.revoked(greeting, patience) => "its token has been removed".to_owned(),
                () = self.closing.cancelled() => "the server has shut down".to_owned(),
            };
            (self.report)(&format!("ended the link of {}: {why}", relay.owner));
            tunnel.bye(&why);
            drop(timeout(LINGER, tokio::io::copy(&mut input, &mut tokio::io::sink())).await);
            Ok(())
        };
        tokio::select! {
            biased;
            ended = listen => ended,
            Err(error) = speak => Err(error),
        }
    }

    async fn revoked(&self, greeting: &Greeting, pace: Duration) {
        let Some(token) = &greeting.token else { match std::future::pending::<Never>().await {} };
        while self.owner_of(token).is_some() {
            sleep(pace.min(Duration::from_secs(15))).await;
        }
    }

    /// The tokens are read each time, so that adding or removing one needs no restart.
    pub(crate) fn owner_of(&self, token: &str) -> Option<String> {
        let is_same =
            |known: &str| aws_lc_rs::constant_time::verify_slices_are_equal(known.as_bytes(), token.as_bytes());
        tokens::all(&self.host.home).into_iter().find(|(_, known)| is_same(known).is_ok()).map(|(name, _)| name)
    }
}
