//! Links to the runners of other hosts. Their bytes go as letters through the database, so no host need reach another.

use std::{
    collections::{BTreeSet, HashMap},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use cinnabar_os::socket::Socket;
use cinnabar_postgres::fleet::StationId;
use cinnabar_protocol::SessionId;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::{Semaphore, mpsc, watch},
};

const LETTER_BYTES: usize = 64 * 1024;
/// No more of a tunnel's letters are on their way at once, so a slow reader holds up its writer as a socket would.
const CREDIT: usize = 32;

#[derive(Serialize, Deserialize)]
pub enum Letter {
    Open(u64, SessionId),
    /// Only this kind has a body.
    Bytes(u64),
    /// Half of the credit is free again.
    Taken(u64),
    Close(u64),
    /// Stop this session, as its own board would.
    Stop(SessionId),
}

pub struct Sent {
    pub to: StationId,
    pub letter: Letter,
    pub body: Vec<u8>,
    _unposted: watch::Receiver<()>,
}

pub type Outbox = mpsc::UnboundedReceiver<Sent>;

/// The tunnels of one station. A letter can be lost only with a station, and its tunnels end with it.
pub struct Tunnels {
    outbox: mpsc::UnboundedSender<Sent>,
    /// Each tunnel has a receiver, and so has each letter until it is posted.
    busy: watch::Sender<()>,
    open: Mutex<HashMap<(StationId, u64), End>>,
}

/// Dropping it closes the socket, once that has taken all that came.
struct End {
    came: mpsc::Sender<Vec<u8>>,
    credit: Arc<Semaphore>,
}

impl Tunnels {
    pub fn new() -> (Arc<Self>, Outbox) {
        let (outbox, letters) = mpsc::unbounded_channel();
        (Arc::new(Self { outbox, busy: watch::Sender::default(), open: Mutex::default() }), letters)
    }

    fn ends(&self) -> MutexGuard<'_, HashMap<(StationId, u64), End>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn send(&self, to: StationId, letter: Letter, body: Vec<u8>) {
        if self.outbox.send(Sent { to, letter, body, _unposted: self.busy.subscribe() }).is_err() {
            self.ends().clear();
        }
    }

    /// Returns once every tunnel has closed, and all that it carried is posted.
    pub async fn flushed(&self) {
        self.busy.closed().await;
    }

    /// Joins `socket` to a session's runner at that station.
    pub fn open(self: &Arc<Self>, peer: StationId, session: SessionId, socket: Socket) {
        let number = fastrand::u64(..);
        self.carry(peer, number, async { Some(socket) });
        self.send(peer, Letter::Open(number, session), Vec::new());
    }

    /// `runner` says where a session of this host listens.
    pub fn take(
        self: &Arc<Self>,
        peer: StationId,
        letter: Letter,
        body: Vec<u8>,
        runner: impl Fn(SessionId) -> PathBuf,
    ) {
        match letter {
            Letter::Open(number, session) => {
                let runner = runner(session);
                self.carry(peer, number, async { Socket::connect(runner).await.ok() });
            }
            Letter::Bytes(number) => {
                let mut ends = self.ends();
                if ends.get(&(peer, number)).is_some_and(|end| end.came.try_send(body).is_err()) {
                    ends.remove(&(peer, number));
                }
            }
            Letter::Taken(number) => {
                self.ends().get(&(peer, number)).into_iter().for_each(|end| end.credit.add_permits(CREDIT / 2));
            }
            Letter::Close(number) => drop(self.ends().remove(&(peer, number))),
            Letter::Stop(_) => {}
        }
    }

    pub fn peers(&self) -> BTreeSet<StationId> {
        self.ends().keys().map(|(peer, _)| *peer).collect()
    }

    pub fn close(&self, is_over: impl Fn(StationId) -> bool) {
        self.ends().retain(|(peer, _), _| !is_over(*peer));
    }

    fn carry(
        self: &Arc<Self>,
        peer: StationId,
        number: u64,
        socket: impl Future<Output = Option<Socket>> + Send + 'static,
    ) {
        let ((sender, mut came), credit) = (mpsc::channel::<Vec<u8>>(CREDIT), Arc::new(Semaphore::new(CREDIT)));
        self.ends().insert((peer, number), End { came: sender, credit: Arc::clone(&credit) });
        let (tunnels, busy) = (Arc::clone(self), self.busy.subscribe());
        tokio::spawn(async move {
            let _busy = busy;
            if let Some((mut input, mut output)) = socket.await.map(Socket::into_split) {
                let outward = async {
                    let mut bytes = vec![0; LETTER_BYTES];
                    while let Ok(permit) = credit.acquire().await
                        && let Ok(length @ 1..) = input.read(&mut bytes).await
                    {
                        permit.forget();
                        tunnels.send(peer, Letter::Bytes(number), bytes[..length].to_vec());
                    }
                };
                let inward = async {
                    for count in 1_usize.. {
                        let Some(bytes) = came.recv().await else { break };
                        // A failed write leaves the other half to carry what was said before the end.
                        output.write_all(&bytes).await.ok();
                        if count.is_multiple_of(CREDIT / 2) {
                            tunnels.send(peer, Letter::Taken(number), Vec::new());
                        }
                    }
                };
                tokio::select! {
                    () = outward => {}
                    () = inward => {}
                }
            }
            tunnels.ends().remove(&(peer, number));
            tunnels.send(peer, Letter::Close(number), Vec::new());
        });
    }
}

#[cfg(test)]
mod tests {
    use cinnabar_os::socket::Listener;

    use super::*;

    #[tokio::test]
    async fn bytes_arrive_whole_and_in_order_however_the_post_and_the_reader_lag() {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut random) = (folder.path().join("runner"), fastrand::Rng::with_seed(9));
        let listener = Listener::bind(path.clone()).unwrap();
        for _ in 0..10 {
            let ((near, from_near), (far, from_far)) = (Tunnels::new(), Tunnels::new());
            let post = async |mut outbox: Outbox, from, to: &Arc<Tunnels>, mut random: fastrand::Rng| {
                while let Some(sent) = outbox.recv().await {
                    for _ in 0..random.usize(..4) {
                        tokio::task::yield_now().await;
                    }
                    assert!(outbox.len() <= CREDIT + 2);
                    to.take(from, sent.letter, sent.body, |_| path.clone());
                }
            };
            let (mut said, (mut window, ours)) = (vec![0; random.usize(..8_000_000)], Socket::pair().unwrap());
            random.fill(&mut said);
            near.open(2, SessionId::generate(), ours);
            let (piece, gulp) = (random.usize(1000..200_000), random.usize(1000..200_000));
            let speak = async {
                let mut runner = listener.accept().await;
                for piece in said.chunks(piece) {
                    runner.write_all(piece).await.unwrap();
                    tokio::task::yield_now().await;
                }
            };
            let listen = async {
                let (mut heard, mut bytes) = (Vec::new(), vec![0; gulp]);
                while let length @ 1.. = window.read(&mut bytes).await.unwrap() {
                    heard.extend_from_slice(&bytes[..length]);
                    tokio::task::yield_now().await;
                }
                heard
            };
            let heard = tokio::select! {
                () = post(from_near, 1, &far, random.fork()) => unreachable!(),
                () = post(from_far, 2, &near, random.fork()) => unreachable!(),
                ((), heard) = async { tokio::join!(speak, listen) } => heard,
            };
            assert!(heard == said, "{} of {} bytes", heard.len(), said.len());
        }
    }
}
