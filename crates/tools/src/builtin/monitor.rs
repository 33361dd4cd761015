//! Monitor: a background command whose lines reach the model as they come.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use cinnabar_os::{file, sandbox::Confinement};
use cinnabar_session::Secrets;
use cinnabar_session::text;
use serde::Deserialize;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    bash::{Running, shell_access},
    job::Job,
};
use crate::{Access, Action, Context, Output, View, capture::Capture, shells::locked};

const DEFAULT_TIMEOUT_MS: u64 = 300_000;
const MAX_TIMEOUT_MS: u64 = 3_600_000;
/// Lines that come within this long of the first make one notice.
const BATCH: Duration = Duration::from_millis(200);
const LINE_BYTES: usize = 1000;
/// More than this in a minute is a flood.
const FLOOD_LINES: usize = 300;
const FLOOD_BYTES: usize = 64 * 1024;
/// How much of a flood the model is shown.
const SAMPLE_LINES: usize = 10;

#[derive(Deserialize)]
pub struct Input {
    command: String,
    description: String,
    timeout_ms: Option<u64>,
    persistent: Option<bool>,
    sandbox: Option<Vec<String>>,
    reason: Option<String>,
    #[serde(skip)]
    confinement: Option<Arc<Confinement>>,
}

impl Input {
    fn limit(&self) -> Result<Duration> {
        if self.persistent == Some(true) {
            return Ok(Duration::MAX);
        }
        let ms = self.timeout_ms.filter(|&ms| ms > 0).unwrap_or(DEFAULT_TIMEOUT_MS);
        ensure!(ms <= MAX_TIMEOUT_MS, "`timeout_ms` is at most {MAX_TIMEOUT_MS}. For longer, set `persistent`.");
        Ok(Duration::from_millis(ms))
    }
}

#[async_trait]
impl Action for Input {
    fn access(&self, view: &View) -> Result<Access> {
        self.limit()?;
        ensure!(!self.description.trim().is_empty(), "The description is empty. Say what is watched.");
        shell_access(&self.command, self.sandbox.as_deref(), self.reason.as_deref(), view)
    }

    fn confine(&mut self, confinement: Arc<Confinement>) {
        self.confinement = Some(confinement);
    }

    async fn run(self: Box<Self>, view: View) -> Result<Output> {
        let (limit, mut capture) = (self.limit()?, Capture::new(&view.context, view.secrets()));
        capture.file().context("Cannot make a file for the output")?;
        // A host's terminal gives its output only at the end.
        let job = Job::own(&self.command, self.confinement.as_ref(), &view).await?;
        let relay = Some(Arc::new(Relay {
            context: Arc::clone(&view.context),
            secrets: view.secrets(),
            task: view.serial,
            description: text::headline(&view.context.secrets.mask(&self.description), 100),
            lines: Mutex::default(),
            news: Notify::new(),
            over: CancellationToken::new(),
        }));
        Ok(Running { job, capture, command: self.command, view, relay }.detach("Watching in", limit))
    }
}

/// Turns a monitor's output into notices.
pub(super) struct Relay {
    context: Arc<Context>,
    secrets: Secrets,
    task: u64,
    pub description: String,
    lines: Mutex<Lines>,
    news: Notify,
    /// Cancelled once the command has ended.
    pub over: CancellationToken,
}

#[derive(Default)]
struct Lines {
    /// What may be the start of a key.
    held: Vec<u8>,
    unfinished: Vec<u8>,
    untold: Vec<String>,
    /// When the present minute began, and how many lines and bytes it has brought.
    minute: Option<(Instant, usize, usize)>,
    /// Why it has been stopped.
    flood: Option<String>,
}

impl Lines {
    fn take(&mut self, masked: &[u8]) {
        for piece in masked.split_inclusive(|&byte| byte == b'\n') {
            if self.flood.is_some() {
                return;
            }
            self.minute.take_if(|(began, ..)| began.elapsed() >= Duration::from_mins(1));
            let (_, lines, bytes) = self.minute.get_or_insert_with(|| (Instant::now(), 0, 0));
            (*lines, *bytes) = (*lines + usize::from(piece.ends_with(b"\n")), *bytes + piece.len());
            if *lines > FLOOD_LINES || *bytes > FLOOD_BYTES {
                let most = file::size(FLOOD_BYTES as u64);
                self.flood = Some(format!("over {FLOOD_LINES} lines or {most} in a minute"));
                self.untold.truncate(SAMPLE_LINES);
                return;
            }
            let room = (LINE_BYTES + 1).saturating_sub(self.unfinished.len());
            self.unfinished.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let bytes = std::mem::take(&mut self.unfinished);
        let line = String::from_utf8_lossy(bytes.trim_ascii_end());
        let kept = &line[..line.floor_char_boundary(LINE_BYTES)];
        if !kept.is_empty() {
            self.untold.push(format!("{kept}{}", if kept.len() < line.len() { " [cut]" } else { "" }));
        }
    }
}

impl Relay {
    pub fn push(&self, bytes: &[u8]) {
        let lines = &mut *locked(&self.lines);
        let mut held = std::mem::take(&mut lines.held);
        held.extend_from_slice(bytes);
        self.secrets.mask_stream(&mut held, &mut |masked| lines.take(masked));
        lines.held = held;
        if !lines.untold.is_empty() || lines.flood.is_some() {
            self.news.notify_one();
        }
    }

    fn name(&self) -> String {
        format!("Monitor {} ({})", self.task, self.description)
    }

    async fn tell(&self, heading: String, lines: Vec<String>) -> Result<()> {
        self.context.crew.get()?.notify(heading, lines.join("\n")).await
    }

    /// Tells of lines until the command has ended. A flood cancels `stop`.
    pub async fn run(&self, stop: &CancellationToken) {
        let batch = || async {
            self.news.notified().await;
            if locked(&self.lines).flood.is_none() {
                tokio::time::sleep(BATCH).await;
            }
        };
        while self.over.run_until_cancelled(batch()).await.is_some() && !stop.is_cancelled() {
            if locked(&self.lines).flood.is_some() {
                return stop.cancel();
            }
            let untold = std::mem::take(&mut locked(&self.lines).untold);
            if !untold.is_empty()
                && let Err(why) = self.tell(format!("{} printed:", self.name()), untold).await
            {
                locked(&self.lines).flood = Some(format!("{why:#}"));
                return stop.cancel();
            }
        }
    }

    pub fn has_flooded(&self) -> bool {
        locked(&self.lines).flood.is_some()
    }

    /// Tells of the end and the last lines, behind the earlier ones. Returns what is left to say in a note: that is
    /// all, for an end that was asked for and so wakes no one.
    pub async fn close(&self, ending: &str, was_asked: bool, path: &str) -> String {
        let mut lines = std::mem::take(&mut *locked(&self.lines));
        let held = std::mem::take(&mut lines.held);
        lines.take(&held);
        lines.end_line();
        let how = match &lines.flood {
            Some(why) => format!("was stopped for flooding: {why}. Watch less, or filter more"),
            None if was_asked => "was stopped".to_owned(),
            None => format!("has ended: {ending}"),
        };
        let more = if lines.untold.is_empty() { "" } else { " It also printed:" };
        let heading = format!("{} {how}. Its output is in {path}.{more}", self.name());
        let note = format!("{heading}\n{}", lines.untold.join("\n"));
        let is_told = !was_asked && self.tell(heading, lines.untold).await.is_ok();
        if is_told { String::new() } else { note }
    }
}
