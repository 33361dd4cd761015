//! The host of `cinnabar run`: standard output in the chosen format, and standard error for people.

mod ask;
mod input;
mod output;
mod progress;

use std::{
    io::{self, ErrorKind, IsTerminal, Write},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

pub use ask::{confirms, question};
use async_trait::async_trait;
use cinnabar_os::{Clock, clock, terminal};
use cinnabar_protocol::{
    Envelope, Row, SessionId,
    chat::Patch,
    host::{PermissionAnswer, PermissionRequest},
};
use cinnabar_runner::{
    Host,
    rpc::{self, Link},
};
use tokio_util::sync::CancellationToken;

use self::progress::Progress;
pub use self::{input::lines, output::Output};
use crate::args::Format;

pub struct Console {
    format: Format,
    partial: bool,
    clock: Clock,
    /// Text format, with a terminal on standard error.
    watched: bool,
    /// Standard input carries rows, so it cannot carry answers.
    reads_rows: bool,
    output: Output,
    progress: Mutex<Progress>,
    rows_printed: AtomicU64,
    /// A crew can ask several things at once, and a terminal answers one.
    asking: tokio::sync::Mutex<()>,
}

impl Console {
    /// `reader_gone` is cancelled when standard output can no longer be written.
    pub fn new(
        format: Format,
        partial: bool,
        reads_rows: bool,
        clock: Clock,
        reader_gone: CancellationToken,
    ) -> io::Result<Self> {
        let watched = format == Format::Text && io::stderr().is_terminal();
        let (output, progress) = (Output::start(reader_gone, None)?, Mutex::new(Progress::new(watched)));
        Ok(Self {
            format,
            partial,
            clock,
            watched,
            reads_rows,
            output,
            progress,
            rows_printed: AtomicU64::new(0),
            asking: Default::default(),
        })
    }

    /// Returns once all output is written. A reader that has gone wants none, so that is no error.
    pub async fn finish(&self) -> io::Result<()> {
        self.progress().clear_status();
        self.output.flushed().await
    }

    fn progress(&self) -> std::sync::MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn print_row(&self, session_id: SessionId, turn: Option<u32>, parent_call_id: Option<&str>, row: &Row) {
        let (seq, timestamp) =
            (self.rows_printed.fetch_add(1, Ordering::Relaxed) + 1, &clock::rfc3339(self.clock.now()));
        self.output.send(&rpc::line(&Envelope { row, seq, timestamp, session_id, turn, parent_call_id }));
    }
}

#[async_trait]
impl Host for Console {
    fn emit(&self, session: SessionId, turn: Option<u32>, row: Row) {
        match (self.format, &row) {
            (Format::Rows, _) | (Format::Json, Row::Outcome(_)) => self.print_row(session, turn, None, &row),
            (Format::Text, Row::Outcome(outcome)) => {
                self.progress().clear_status();
                let structured = outcome.structured.as_ref().map(ToString::to_string);
                if let Some(answer) =
                    structured.as_deref().or(outcome.answer.as_deref()).filter(|answer| !answer.is_empty())
                {
                    let line = format!("{}\n", answer.strip_suffix('\n').unwrap_or(answer));
                    self.output.send(for_stdout(&line).as_bytes());
                    if self.watched {
                        // The summary belongs below the answer, on the same screen.
                        self.output.settle();
                    }
                }
                self.progress().show(&row);
            }
            _ => self.progress().show(&row),
        }
    }

    fn relay(&self, session: SessionId, turn: Option<u32>, parent_call_id: &str, row: Row) {
        match (self.format, &row) {
            (Format::Rows, _) => self.print_row(session, turn, Some(parent_call_id), &row),
            (_, Row::Notice(_)) => self.progress().show(&row),
            _ => {}
        }
    }

    fn relays_deltas(&self) -> bool {
        self.partial
    }

    fn wants_deltas(&self) -> bool {
        self.partial || self.watched
    }

    async fn drained(&self) {
        self.output.drained().await;
    }

    fn can_answer(&self) -> bool {
        self.watched && !self.reads_rows && io::stdin().is_terminal()
    }

    fn has_clock(&self) -> bool {
        false
    }

    async fn ask(&self, ask: &PermissionRequest, _: Option<Patch>) -> Option<PermissionAnswer> {
        let _alone = self.asking.lock().await;
        self.progress().clear_status();
        ask::on_terminal(ask).await
    }
}

fn for_stdout(text: &str) -> std::borrow::Cow<'_, str> {
    if io::stdout().is_terminal() { terminal::inert(text) } else { text.into() }
}

fn unless_closed(error: io::Error) -> io::Result<()> {
    if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) }
}

pub fn print(text: &str) -> io::Result<()> {
    io::stdout().write_all(for_stdout(text).as_bytes()).or_else(unless_closed)
}

/// One line on standard error.
pub fn say(message: &str) {
    to_stderr(&format!(
        "cinnabar: {}\n",
        terminal::inert(&cinnabar_session::text::without_passwords(message)).replace('\n', " ")
    ));
}

pub fn to_stderr(text: &str) {
    if let Err(error) = io::stderr().write_all(text.as_bytes()) {
        tracing::debug!(%error, "cannot write to standard error");
    }
}
