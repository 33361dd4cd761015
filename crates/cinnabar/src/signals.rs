//! Stopping on a signal, and the exit code that follows.

use std::{
    io::{self, IsTerminal},
    sync::{Arc, OnceLock},
    time::Duration,
};

use cinnabar_os::signal::{Signal, Signals};
use cinnabar_runner::Refusal;
use tokio_util::sync::CancellationToken;

/// How long a stopped process waits for a reader that has stalled.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct Stopper {
    /// Cancelled by the first signal, and by whatever else stops the work.
    pub halt: CancellationToken,
    first: Arc<OnceLock<Signal>>,
}

impl Stopper {
    pub fn listen() -> io::Result<Self> {
        let mut signals = Signals::listen(io::stderr().is_terminal())?;
        let stopper = Self { halt: CancellationToken::new(), first: Arc::default() };
        let (halt, first) = (stopper.halt.clone(), Arc::clone(&stopper.first));
        tokio::spawn(async move {
            let signal = signals.next().await;
            first.get_or_init(|| signal);
            halt.cancel();
        });
        Ok(stopper)
    }

    pub fn signal(&self) -> Option<Signal> {
        self.first.get().copied()
    }

    /// Waits until the output is `flushed`. A signal's exit code outranks the work's.
    pub async fn leave(
        &self,
        flushed: impl Future<Output = io::Result<()>>,
        code: Result<u8, Refusal>,
    ) -> Result<u8, Refusal> {
        let stalled = async {
            self.halt.cancelled().await;
            tokio::time::sleep(LAST_WORDS).await;
        };
        tokio::select! {
            written = flushed => written.map_err(|error| Refusal::load(format!("cannot write the output: {error}; the session has it")))?,
            () = stalled => {}
        }
        self.signal().map_or(code, |signal| Ok(signal.exit_code()))
    }
}
