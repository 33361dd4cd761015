//! Standard output, written by a thread of its own so that a slow reader never keeps a signal from being heard.

use std::{
    io::{self, Write},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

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

    fn pump(&self) {
        loop {
            let waited = self.changed.wait_while(self.lock(), |queue| queue.bytes.is_empty());
            let bytes = std::mem::take(&mut waited.unwrap_or_else(PoisonError::into_inner).bytes);
            let failure = io::stdout().write_all(&bytes).err().map(Arc::new);
            let mut queue = self.lock();
            queue.unwritten = if failure.is_some() { 0 } else { queue.unwritten - bytes.len() };
            queue.failure = failure;
            self.changed.notify_all();
            self.written.notify_one();
            if queue.failure.is_some() {
                return;
            }
        }
    }
}

impl Output {
    pub fn start(reader_gone: CancellationToken) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let theirs = Arc::clone(&shared);
        thread::Builder::new().spawn(move || {
            theirs.pump();
            reader_gone.cancel();
        })?;
        Ok(Self(shared))
    }

    /// `lines` ends with a newline, which is what makes standard output pass it on.
    pub fn write(&self, lines: &[u8]) {
        let mut queue = self.0.lock();
        if queue.failure.is_none() {
            if queue.unwritten == 0 {
                self.0.changed.notify_all();
            }
            queue.bytes.extend_from_slice(lines);
            queue.unwritten += lines.len();
        }
    }

    /// Gives a terminal a moment to take what is queued.
    pub fn settle(&self) {
        drop(self.0.changed.wait_timeout_while(self.0.lock(), Duration::from_secs(1), |queue| queue.unwritten > 0));
    }

    pub async fn has_room(&self) {
        self.backlog_within(BACKLOG_BYTES).await;
    }

    pub async fn flushed(&self) -> io::Result<()> {
        self.backlog_within(0).await;
        self.0.lock().failure.clone().map_or(Ok(()), |error| Err(io::Error::new(error.kind(), error)))
    }

    async fn backlog_within(&self, bytes: usize) {
        while self.0.lock().unwritten > bytes {
            self.0.written.notified().await;
        }
    }
}
