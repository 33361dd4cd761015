//! The signals that ask a run to stop.

use std::io;

use tokio::signal::unix::{self, SignalKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Hangup = 1,
    Interrupt = 2,
    Terminate = 15,
}

impl Signal {
    /// The exit code by which shells know this signal.
    pub fn exit_code(self) -> u8 {
        128 + self as u8
    }
}

pub struct Signals {
    hangup: Option<unix::Signal>,
    interrupt: unix::Signal,
    terminate: unix::Signal,
    _file_size: unix::Signal,
}

impl Signals {
    /// A hangup counts only `on_terminal`: elsewhere it keeps the meaning that `nohup` may have given it.
    pub fn listen(on_terminal: bool) -> io::Result<Self> {
        Ok(Self {
            hangup: on_terminal.then(|| unix::signal(SignalKind::hangup())).transpose()?,
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            // Once handled, passing `ulimit -f` is a failed write that can be reported.
            _file_size: unix::signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?,
        })
    }

    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            Some(()) = async { self.hangup.as_mut()?.recv().await } => Signal::Hangup,
            _ = self.interrupt.recv() => Signal::Interrupt,
            _ = self.terminate.recv() => Signal::Terminate,
        }
    }
}
