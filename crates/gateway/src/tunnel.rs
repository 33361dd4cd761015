//! Channels of bytes over a connection that may be cut.
//!
//! Each end numbers its frames and keeps them until the other has heard them. On the next connection it sends them
//! again, and the other passes over those that it has had.

use std::{
    collections::{HashMap, VecDeque},
    io::{self, ErrorKind},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream},
    sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};

use crate::Never;

const FRAME_BYTES: usize = 16 * 1024;
/// A frame's kind, number, channel and length.
const HEAD_BYTES: usize = 1 + 8 + 4 + 4;
/// With this much unheard, the channels are not read. So a runner sees a slow window, and does not wait for it.
const UNHEARD_BYTES: usize = 2 * 1024 * 1024;
/// With this much that no channel has taken, the connection is not read.
const UNTAKEN_BYTES: usize = 32 * 1024 * 1024;
const MAX_CHANNELS: usize = 256;
/// An idle end speaks this often within the other's patience.
const BEATS: u32 = 3;

/// Its number is that of the last frame heard. It is also the heartbeat.
const HEARD: u8 = 0;
const OPEN: u8 = 1;
const DATA: u8 = 2;
const CLOSE: u8 = 3;
const BYE: u8 = 4;

/// Bytes, and their share of a limit.
type Held = (Vec<u8>, Option<OwnedSemaphorePermit>);

pub struct Tunnel {
    state: Mutex<State>,
    has_news: Notify,
    unheard: Arc<Semaphore>,
    untaken: Arc<Semaphore>,
}

#[derive(Default)]
struct State {
    /// The number of the last frame of `unheard`.
    said: u64,
    unheard: VecDeque<Held>,
    heard: u64,
    channels: HashMap<u32, mpsc::UnboundedSender<Held>>,
    opened: u32,
}

impl State {
    fn forgotten(&self) -> u64 {
        self.said - self.unheard.len() as u64
    }
}

struct Frame {
    kind: u8,
    number: u64,
    channel: u32,
    body: Vec<u8>,
}

fn encode(kind: u8, number: u64, channel: u32, body: &[u8]) -> Vec<u8> {
    [&[kind][..], &number.to_be_bytes(), &channel.to_be_bytes(), &(body.len() as u32).to_be_bytes(), body].concat()
}

fn breach(what: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.into())
}

impl Frame {
    async fn read(input: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let (kind, number) = (input.read_u8().await?, input.read_u64().await?);
        let (channel, len) = (input.read_u32().await?, input.read_u32().await? as usize);
        if len > FRAME_BYTES {
            return Err(breach(format!("a frame of {len} bytes is over the limit of {FRAME_BYTES}")));
        }
        let mut body = vec![0; len];
        input.read_exact(&mut body).await?;
        Ok(Self { kind, number, channel, body })
    }

    async fn next(input: &mut (impl AsyncBufRead + Unpin), patience: Duration) -> io::Result<Self> {
        let late = |what| io::Error::new(ErrorKind::TimedOut, format!("{what} {patience:?}"));
        timeout(patience, input.fill_buf()).await.map_err(|_| late("nothing came for"))??;
        timeout(patience, Self::read(input)).await.map_err(|_| late("a frame took longer than"))?
    }
}

impl Tunnel {
    pub fn new() -> Arc<Self> {
        let (unheard, untaken) = (Arc::new(Semaphore::new(UNHEARD_BYTES)), Arc::new(Semaphore::new(UNTAKEN_BYTES)));
        Arc::new(Self { state: Mutex::default(), has_news: Notify::new(), unheard, untaken })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn say(&self, kind: u8, channel: u32, body: &[u8], share: Option<OwnedSemaphorePermit>) {
        let mut state = self.state();
        state.said += 1;
        let frame = encode(kind, state.said, channel, body);
        state.unheard.push_back((frame, share));
        self.has_news.notify_waiters();
    }

    /// The cursor from which the other end is to go on.
    pub fn heard(&self) -> u64 {
        self.state().heard
    }

    /// The other end has heard every frame up to this one.
    pub fn forget(&self, heard: u64) -> io::Result<()> {
        let mut state = self.state();
        if heard > state.said {
            return Err(breach("the other end has heard a frame that was never sent"));
        }
        let count = heard.saturating_sub(state.forgotten()) as usize;
        state.unheard.drain(..count);
        Ok(())
    }

    /// It can be written to at once, connected or not.
    pub fn open(self: &Arc<Self>, target: &[u8]) -> DuplexStream {
        let channel = {
            let mut state = self.state();
            state.opened += 1;
            state.opened
        };
        self.say(OPEN, channel, target, None);
        self.join(channel)
    }

    /// The other end gets all that was said before, and then ends the visit.
    pub fn bye(&self, why: &str) {
        self.say(BYE, 0, why.as_bytes(), None);
    }

    /// Each channel closes once it has taken what has come for it.
    pub fn end(&self) {
        self.state().channels.clear();
        self.unheard.close();
    }

    fn join(self: &Arc<Self>, channel: u32) -> DuplexStream {
        let ((ours, theirs), (sender, mut arrivals)) = (tokio::io::duplex(FRAME_BYTES), mpsc::unbounded_channel());
        self.state().channels.insert(channel, sender);
        let (tunnel, (mut input, mut output)) = (Arc::clone(self), tokio::io::split(ours));
        tokio::spawn(async move {
            let outward = async {
                let mut bytes = vec![0; FRAME_BYTES];
                while let Ok(len @ 1..) = input.read(&mut bytes).await {
                    match Arc::clone(&tunnel.unheard).acquire_many_owned((HEAD_BYTES + len) as u32).await {
                        Ok(share) => tunnel.say(DATA, channel, &bytes[..len], Some(share)),
                        Err(_) => tracing::debug!("a channel writes to a visit that is over"),
                    }
                }
                tunnel.state().channels.remove(&channel);
                tunnel.say(CLOSE, channel, &[], None);
            };
            let inward = async {
                // After a failed write there may still be something to read.
                while let Some((bytes, _share)) = arrivals.recv().await {
                    if let Err(error) = output.write_all(&bytes).await {
                        tracing::debug!(%error, "no one reads this channel");
                    }
                }
            };
            tokio::select! {
                () = outward => {}
                () = inward => {}
            }
        });
        theirs
    }

    /// Writes to one connection, from the first frame that is not known to have been heard.
    pub async fn speak(&self, mut output: impl AsyncWrite + Unpin, patience: Duration) -> io::Result<Never> {
        let (mut written, mut told) = (0u64, None);
        loop {
            let (news, mut bytes) = (self.has_news.notified(), Vec::new());
            {
                let state = self.state();
                if told.replace(state.heard) != Some(state.heard) {
                    bytes = encode(HEARD, state.heard, 0, &[]);
                }
                let fresh = state.unheard.range(written.saturating_sub(state.forgotten()) as usize..);
                fresh.for_each(|(frame, _)| bytes.extend_from_slice(frame));
                written = state.said;
            }
            output.write_all(&bytes).await?;
            output.flush().await?;
            if timeout(patience / BEATS, news).await.is_err() {
                told = None;
            }
        }
    }

    /// Reads one connection, and gives `serve` each channel that the other end opens. Returns that end's last words.
    /// An error of the kind `InvalidData` is a breach of the protocol, and any other is a cut.
    pub async fn listen(
        self: &Arc<Self>,
        mut input: impl AsyncBufRead + Unpin,
        patience: Duration,
        serve: impl Fn(&[u8], DuplexStream),
    ) -> io::Result<String> {
        loop {
            let Frame { kind, number, channel, body } = Frame::next(&mut input, patience).await?;
            let share = Arc::clone(&self.untaken).acquire_many_owned((HEAD_BYTES + body.len()) as u32).await.ok();
            // Nothing is awaited from here on, so a frame is either taken whole or not heard.
            let (heard, channels) =
                Some(self.state()).map(|state| (state.heard, state.channels.len())).unwrap_or_default();
            match kind {
                HEARD => {
                    self.forget(number)?;
                    continue;
                }
                _ if number <= heard => continue,
                _ if number > heard + 1 => return Err(breach("a frame is missing")),
                OPEN if channels >= MAX_CHANNELS => {
                    return Err(breach(format!("a visit may have {MAX_CHANNELS} channels open at most")));
                }
                OPEN => serve(&body, self.join(channel)),
                DATA => drop(self.state().channels.get(&channel).map(|channel| channel.send((body, share)))),
                CLOSE => drop(self.state().channels.remove(&channel)),
                BYE => return Ok(String::from_utf8_lossy(&body).into_owned()),
                _ => return Err(breach(format!("there is no frame of kind {kind}"))),
            }
            self.state().heard = number;
            self.has_news.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{BufReader, copy, duplex, split};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    fn echo(_: &[u8], channel: DuplexStream) {
        tokio::spawn(async move {
            let (mut input, mut output) = split(channel);
            copy(&mut input, &mut output).await
        });
    }

    /// One connection, which is cut after so many bytes one way or the other.
    async fn connect(near: &Arc<Tunnel>, far: &Arc<Tunnel>, [out, back]: [u64; 2]) {
        let ((near_output, far_input), (far_output, near_input)) = (duplex(5000), duplex(5000));
        let error = tokio::select! {
            Err(error) = near.speak(near_output, PATIENCE) => error,
            Err(error) = far.speak(far_output, PATIENCE) => error,
            Err(error) = near.listen(BufReader::new(near_input.take(back)), PATIENCE, echo) => error,
            Err(error) = far.listen(BufReader::new(far_input.take(out)), PATIENCE, echo) => error,
        };
        assert_ne!(error.kind(), ErrorKind::InvalidData, "{error}");
    }

    #[tokio::test]
    async fn every_byte_arrives_once_and_in_order_wherever_the_connections_are_cut() {
        for seed in 0..20 {
            let (mut random, near, far) = (fastrand::Rng::with_seed(seed), Tunnel::new(), Tunnel::new());
            let mut talks = tokio::task::JoinSet::new();
            for _ in 0..3 {
                let (mut sent, piece) = (vec![0; random.usize(1..200_000)], random.usize(100..40_000));
                random.fill(&mut sent);
                let (mut input, mut output) = split(near.open(b""));
                talks.spawn(async move {
                    let mut echoed = vec![0; sent.len()];
                    let write = async {
                        for piece in sent.chunks(piece) {
                            output.write_all(piece).await.unwrap();
                        }
                    };
                    tokio::join!(write, input.read_exact(&mut echoed)).1.unwrap();
                    echoed == sent
                });
            }
            let cut = async {
                loop {
                    connect(&near, &far, [random.u64(..90_000), random.u64(..90_000)]).await;
                }
            };
            tokio::select! {
                same = talks.join_all() => assert_eq!(same, [true; 3], "seed {seed}"),
                () = cut => {}
            }
        }
    }

    #[tokio::test]
    async fn an_end_that_is_not_heard_stops_reading_its_channels() {
        let tunnel = Tunnel::new();
        let mut channel = tunnel.open(b"");
        let flood = vec![0; 2 * UNHEARD_BYTES];
        let full = async {
            while tunnel.unheard.available_permits() > 0 {
                tokio::task::yield_now().await;
            }
        };
        tokio::select! {
            _ = channel.write_all(&flood) => panic!("all of it was taken"),
            () = full => {}
        }
        assert!(
            tunnel.state().unheard.iter().map(|(frame, _)| frame.len()).sum::<usize>() <= UNHEARD_BYTES + HEAD_BYTES
        );
    }
}
