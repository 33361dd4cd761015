//! The open port, and all that happens on it before a token is checked.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use cinnabar_link::Link;
use cinnabar_os::endpoint::{self, Answer};
use cinnabar_protocol::window::{List, Listing};
use tokio::{
    io::AsyncBufReadExt,
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::{
    Gateway, Identity, Never,
    greeting::{self, Greeting, Welcome, Wire},
};

/// How many connections may be without a checked token.
const MAX_STRANGERS: usize = 64;
const STORE_PATIENCE: Duration = Duration::from_secs(3);
const TLS_HANDSHAKE: u8 = 0x16;

struct Stranger {
    address: IpAddr,
    /// Cancelled to make room, and once it is no stranger any more.
    place: CancellationToken,
}

/// Sends off the oldest of the address that has most. So those who hold connections open shut no one else out.
fn make_room(strangers: &mut Vec<Stranger>) {
    strangers.retain(|stranger| !stranger.place.is_cancelled());
    let company = |one: &&Stranger| strangers.iter().filter(|other| other.address == one.address).count();
    if strangers.len() >= MAX_STRANGERS {
        strangers.iter().rev().max_by_key(company).into_iter().for_each(|stranger| stranger.place.cancel());
    }
}

impl Gateway {
    /// A connection has `patience` to show its token.
    pub async fn listen(self: &Arc<Self>, listener: TcpListener, identity: Identity, patience: Duration) -> Never {
        let mut strangers = Vec::new();
        loop {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    make_room(&mut strangers);
                    let (place, acceptor) = (CancellationToken::new(), identity.acceptor.clone());
                    strangers.push(Stranger { address: peer.ip(), place: place.clone() });
                    tokio::spawn(Arc::clone(self).meet(socket, peer, acceptor, patience, place));
                    // Those who have spoken already are heard before a crowd behind them can take their place.
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    (self.report)(&format!("could not accept a connection: {error}"));
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn meet(
        self: Arc<Self>,
        socket: TcpStream,
        peer: SocketAddr,
        acceptor: TlsAcceptor,
        patience: Duration,
        place: CancellationToken,
    ) {
        let (_place, mut wire) = (place.clone().drop_guard(), None);
        let checked = tokio::select! {
            checked = self.check(socket, peer, acceptor, &mut wire) => checked.map_err(|why| (Welcome::Refused(why.clone()), why)),
            why = async {
                match timeout(patience, place.cancelled()).await {
                    Ok(()) => format!("over {MAX_STRANGERS} connections have yet to show a token"),
                    Err(_) => format!("the greeting took longer than {patience:?}"),
                }
            } => Err((Welcome::Unavailable(why.clone()), why)),
        };
        match (checked, wire) {
            (Ok(Some((owner, greeting))), Some(wire)) => self.receive(owner, greeting, wire).await,
            (Err((refusal, why)), wire) => {
                (self.report)(&format!("refused {peer}: {why}"));
                // One whose place is wanted gets its answer if that takes no wait.
                if let Some(mut wire) = wire {
                    tokio::select! {
                        biased;
                        () = refusal.turn_away(&mut wire) => {}
                        () = place.cancelled() => {}
                    }
                }
            }
            _ => {}
        }
    }

    /// Returns who the client is, unless it was only a probe. The connection is left in `held`, to be told the outcome.
    async fn check(
        &self,
        socket: TcpStream,
        peer: SocketAddr,
        acceptor: TlsAcceptor,
        held: &mut Option<Wire>,
    ) -> Result<Option<(String, Greeting)>, String> {
        socket.set_nodelay(true).map_err(|error| error.to_string())?;
        let is_secured = first_byte(held.insert(greeting::wire(socket))).await == Some(TLS_HANDSHAKE);
        if let Some(plain) = held.take_if(|_| is_secured) {
            let secured = acceptor.accept(plain).await;
            *held = Some(greeting::wire(secured.map_err(|error| format!("TLS failed: {}", greeting::cause(&error)))?));
        }
        let Some(wire) = held else { return Ok(None) };
        match first_byte(wire).await {
            None => Ok(None),
            // The first letter of an HTTP method.
            Some(b'A'..=b'Z') => {
                endpoint::serve(wire, |path, _| self.probe(path)).await;
                Ok(None)
            }
            Some(_) if !is_secured && !peer.ip().to_canonical().is_loopback() => {
                Err("a client on another machine must use TLS".to_owned())
            }
            Some(_) => {
                let greeting = Greeting::read(wire).await?;
                let owner = greeting.token.as_deref().and_then(|token| self.owner_of(token));
                let why = "the token is wrong; use one of the files that `cinnabar serve` names as it starts";
                Ok(Some((owner.ok_or(why)?, greeting)))
            }
        }
    }

    /// Anyone may ask, so the answers tell nothing more.
    async fn probe(&self, path: String) -> Answer {
        match &path[..] {
            "/healthz" => Answer::text(200, "ok\n"),
            "/readyz" if self.draining.is_cancelled() => Answer::text(503, "draining\n"),
            "/readyz" if timeout(STORE_PATIENCE, self.store_answers()).await == Ok(true) => {
                Answer::text(200, "ready\n")
            }
            "/readyz" => Answer::text(503, "the store does not answer\n"),
            _ => Answer::text(404, "there are /healthz and /readyz; the rest is for `cinnabar connect`\n"),
        }
    }

    async fn store_answers(&self) -> bool {
        let Ok((daemon, _)) = self.daemon().await.map(Link::over) else { return false };
        daemon.call::<List>(&Listing { project: None, limit: Some(1), with_released: true }).await.is_ok()
    }
}

async fn first_byte(wire: &mut Wire) -> Option<u8> {
    wire.fill_buf().await.ok()?.first().copied()
}
