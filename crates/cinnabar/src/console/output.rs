//! Standard output, written by a thread of its own so that a slow reader never keeps a signal from being heard.

use std::{
    io,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use async_trait::async_trait;
use cinnabar_os::terminal;
use cinnabar_runner::rpc::Link;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// With more than this unwritten, the runner waits before its next step.
const BACKLOG_BYTES: usize = 1024 * 1024;

pub struct Output(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    written: Notify,
}

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    /// Counts `bytes`, and what the thread is writing now.
    unwritten: usize,
    failure: Option<Arc<io::Error>>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pump(&self, patience: Option<Duration>) {
        loop {
            let waited = self.changed.wait_while(self.lock(), |queue| queue.bytes.is_empty());
            let bytes = std::mem::take(&mut waited.unwrap_or_else(PoisonError::into_inner).bytes);
            let failure = terminal::write_out(&bytes, patience).err().map(Arc::new);
            let mut queue = self.lock();
            queue.unwritten = if failure.is_some() { 0 } else { queue.unwritten - bytes.len() };
            queue.failure = failure;
            self.changed.notify_all();
            self.written.notify_waiters();
            if queue.failure.is_some() {
                return;
            }
        }
    }
}

impl Output {
    /// `reader_gone` is cancelled when a write fails, or when the reader takes nothing for as long as `patience`.
    pub fn start(reader_gone: CancellationToken, patience: Option<Duration>) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let theirs = Arc::clone(&shared);
        thread::Builder::new().spawn(move || {
            theirs.pump(patience);
            reader_gone.cancel();
        })?;
        Ok(Self(shared))
    }

    /// Gives a terminal a moment to take what is queued.
    pub fn settle(&self) {
        drop(self.0.changed.wait_timeout_while(self.0.lock(), Duration::from_secs(1), |queue| queue.unwritten > 0));
    }

    /// Returns once all is written. A reader that has gone wants none of it, so that is no error.
    pub async fn flushed(&self) -> io::Result<()> {
        self.backlog_within(0).await;
        self.0.lock().failure.clone().map_or(Ok(()), |error| super::unless_closed(io::Error::new(error.kind(), error)))
    }

    async fn backlog_within(&self, bytes: usize) {
        loop {
            // Made before the look, so that no write between the two is missed.
            let written = self.0.written.notified();
            if self.0.lock().unwritten <= bytes {
                return;
            }
            written.await;
        }
    }
}

#[async_trait]
impl Link for Output {
    fn send(&self, lines: &[u8]) {
        let mut queue = self.0.lock();
        if queue.failure.is_none() {
            if queue.unwritten == 0 {
                self.0.changed.notify_all();
            }
            queue.bytes.extend_from_slice(lines);
            queue.unwritten += lines.len();
        }
    }

    async fn drained(&self) {
        self.backlog_within(BACKLOG_BYTES).await;
    }
}
