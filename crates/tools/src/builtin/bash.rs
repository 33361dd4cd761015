//! Bash: one command in a shell of its own, in the foreground or the background.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use cinnabar_os::{file, sandbox::Confinement};
use cinnabar_protocol::{
    Mode,
    row::{TaskStatus, ToolStatus, ToolUpdate},
};
use cinnabar_session::{Effect, text};
use serde::Deserialize;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    job::{Ending, Job},
    monitor::Relay,
};
use crate::{
    Access, Action, Output, ShellEnd, View,
    capture::Capture,
    sandbox::{self, More},
};

const TICK: Duration = Duration::from_secs(1);
const GLIMPSE_GAP: Duration = Duration::from_millis(100);
const DEFAULT_TIMEOUT_MS: u64 = 120_000;
const MAX_TIMEOUT_MS: u64 = 3_600_000;
const MAX_COMMAND_BYTES: usize = 1024 * 1024;
/// How much of its output a background shell's report quotes.
const REPORT_BYTES: usize = 2000;

#[derive(Deserialize)]
pub struct Input {
    command: String,
    timeout: Option<u64>,
    run_in_background: Option<bool>,
    sandbox: Option<Vec<String>>,
    reason: Option<String>,
    #[serde(skip)]
    confinement: Option<Arc<Confinement>>,
    /// The background shell that it stops, in place of being run. It is settled with the access.
    #[serde(skip)]
    stops: OnceLock<Option<CancellationToken>>,
}

/// What the guard judges, whichever tool runs the command.
pub(super) fn shell_access(
    command: &str,
    wishes: Option<&[String]>,
    reason: Option<&str>,
    view: &View,
) -> Result<Access> {
    let limit = file::size(MAX_COMMAND_BYTES as u64);
    ensure!(command.len() <= MAX_COMMAND_BYTES, "The command is over {limit}. Write it to a file and run that.");
    ensure!(!command.trim().is_empty(), "The command is empty. Give one to run.");
    let more = More::read(command, wishes.unwrap_or_default(), reason.unwrap_or_default(), view)?;
    Ok(Access::Shell { command: command.to_owned(), folder: view.folder.clone(), more })
}

#[async_trait]
impl Action for Input {
    fn access(&self, view: &View) -> Result<Access> {
        if self.stops.get_or_init(|| view.context.shells.stopped_by(&self.command)).is_some() {
            return Ok(Access::Session);
        }
        shell_access(&self.command, self.sandbox.as_deref(), self.reason.as_deref(), view)
    }

    fn confine(&mut self, confinement: Arc<Confinement>) {
        self.confinement = Some(confinement);
    }

    async fn run(self: Box<Self>, view: View) -> Result<Output> {
        if let Some(Some(stop)) = self.stops.get() {
            stop.cancel();
            return Ok(Output::ok("It is being stopped."));
        }
        let mut capture = Capture::new(&view.context, view.secrets());
        let in_background = self.run_in_background == Some(true);
        if in_background {
            capture.file().context("Cannot make a file for the output")?;
        }
        let limit = self.timeout.filter(|&ms| ms > 0);
        let job = Job::start(&self.command, self.confinement.as_ref(), &view).await?;
        let running = Running { job, capture, command: self.command, view, relay: None };
        if in_background {
            return Ok(running.detach("Running in", limit.map_or(Duration::MAX, Duration::from_millis)));
        }
        Ok(running.attend(Duration::from_millis(limit.unwrap_or(DEFAULT_TIMEOUT_MS).min(MAX_TIMEOUT_MS))).await)
    }
}

pub(super) struct Running {
    pub job: Job,
    pub capture: Capture,
    pub command: String,
    pub view: View,
    /// Only a monitor has one.
    pub relay: Option<Arc<Relay>>,
}

/// Why the wait for a command is over.
enum Over {
    Ended(Result<Ending>),
    TimedOut(Duration),
    Stopped,
}

impl Running {
    /// Waits for the command, unless the user moves it to the background.
    async fn attend(mut self, limit: Duration) -> Output {
        let (context, cancel) = (self.view.context.clone(), self.view.cancel.clone());
        let released = context.shells.enter_foreground();
        let waited = released.run_until_cancelled(self.wait(limit, &cancel, true)).await;
        context.shells.release_foreground();
        let Some(over) = waited else { return self.detach("The user moved it to", Duration::MAX) };
        let (was_in, timed_out) = (self.view.folder.clone(), matches!(over, Over::TimedOut(_)));
        let (status, output, ending, folder) = self.finish(over).await;
        let advice = if timed_out { "; give a longer timeout, or use run_in_background" } else { "" };
        let moved = folder.filter(|folder| *folder != was_in).map(|folder| folder.display().to_string());
        let mut lines = vec![output.trim_end().to_owned()];
        lines.extend(ending.map(|ending| format!("[{ending}{advice}]")));
        lines.extend(moved.iter().map(|folder| format!("[the current folder is now {folder}]")));
        lines.retain(|line| !line.is_empty());
        Output { status, effects: moved.into_iter().map(Effect::Entered).collect(), ..Output::ok(lines.join("\n")) }
    }

    pub fn detach(mut self, how: &str, limit: Duration) -> Output {
        let path =
            self.capture.file().map_or_else(|error| format!("no file ({error})"), |path| path.display().to_string());
        let (context, shell, command) =
            (self.view.context.clone(), self.view.serial, text::headline(&self.command, 200));
        let has_task_stop = context.roster.offers("TaskStop", &context.guard.get());
        let task = if has_task_stop { format!("Its id for TaskStop is {shell}. ") } else { String::new() };
        let text = format!("{how} the background, with its output in {path}. {task}{}", self.job.how_to_stop());
        let (relay, watch) = (self.relay.clone(), self.relay.as_ref().map(|relay| relay.description.clone()));
        let output =
            Output::ok(text).with(Effect::ShellStarted { shell, command: command.clone(), watch: watch.clone() });
        let stop = context.shells.enter_background(shell, self.job.stop_line(), watch);
        // Held for minutes, the files that the model has seen would be copied at each read.
        self.view.seen = Default::default();
        tokio::spawn(async move {
            let run = async {
                let _over = relay.as_ref().map(|relay| relay.over.clone().drop_guard());
                let over = self.wait(limit, &stop, false).await;
                self.finish(over).await
            };
            let told = async {
                if let Some(relay) = &relay {
                    relay.run(&stop).await;
                }
            };
            let ((status, output, ending, _), ()) = tokio::join!(run, told);
            let status = match status {
                _ if relay.as_ref().is_some_and(|relay| relay.has_flooded()) => TaskStatus::Failed,
                ToolStatus::Ok => TaskStatus::Completed,
                ToolStatus::Aborted => TaskStatus::Stopped,
                ToolStatus::Error | ToolStatus::Refused => TaskStatus::Failed,
            };
            let (ending, tail) = (ending.as_deref().unwrap_or("exit code 0"), text::tail(&output, REPORT_BYTES));
            let note = match &relay {
                Some(relay) => relay.close(ending, status == TaskStatus::Stopped, &path).await,
                None => format!(
                    "The background command `{command}` has ended: {ending}. Its output is in {path}, and ends:\n{tail}"
                ),
            };
            // The report is Cinnabar's word, so the output in it must not be able to end it.
            let note = note.trim_end().replace("system-reminder", "system reminder");
            context.shells.report(ShellEnd { shell, note, status, is_monitor: relay.is_some() });
        });
        output
    }

    /// While a turn waits for the command, this tells of its progress.
    async fn wait(&mut self, limit: Duration, stop: &CancellationToken, in_foreground: bool) -> Over {
        let (started, capture) = (Instant::now(), std::sync::Mutex::new(&mut self.capture));
        let with = || capture.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let (audience, news) = (&self.view.audience, Notify::new());
        let nudge = || {
            if in_foreground && audience.is_watching() {
                news.notify_one();
            }
        };
        let ticks = async {
            loop {
                tokio::time::sleep(TICK).await;
                let ((bytes, line), elapsed_s) = (with().so_far(), Some(started.elapsed().as_secs_f64()));
                (self.view.progress)(ToolUpdate { line, elapsed_s, bytes: Some(bytes), ..ToolUpdate::default() });
                // A window may have come since the command last printed.
                nudge();
            }
        };
        let glimpses = async {
            let mut shown = String::new();
            loop {
                news.notified().await;
                let text = with().glimpse();
                if text != shown {
                    shown.clone_from(&text);
                    audience.glimpse(text);
                    tokio::time::sleep(GLIMPSE_GAP).await;
                }
            }
        };
        let mut sink = |bytes: &[u8]| {
            with().push(bytes);
            self.relay.iter().for_each(|relay| relay.push(bytes));
            nudge();
        };
        tokio::select! {
            biased;
            () = stop.cancelled() => Over::Stopped,
            ended = tokio::time::timeout(limit, self.job.ended(&mut sink)) => ended.map_or(Over::TimedOut(limit), Over::Ended),
            never = ticks, if in_foreground => never,
            never = glimpses => never,
        }
    }

    /// The status, the output, how it failed, and the folder that it ended in.
    async fn finish(mut self, over: Over) -> (ToolStatus, String, Option<String>, Option<PathBuf>) {
        let is_running = matches!(over, Over::TimedOut(_) | Over::Stopped);
        let is_confined = self.job.is_confined();
        let mut sink = |bytes: &[u8]| {
            self.capture.push(bytes);
            self.relay.iter().for_each(|relay| relay.push(bytes));
        };
        let finished = self.job.finish(is_running, &mut sink).await;
        self.view.context.inspect();
        let (status, failure, folder) = match over {
            Over::Ended(Ok(Ending { failure: None, folder })) if finished.is_ok() => (ToolStatus::Ok, None, folder),
            Over::Ended(Ok(Ending { failure, folder })) => (ToolStatus::Error, failure, folder),
            Over::Ended(Err(error)) => {
                (ToolStatus::Error, Some(format!("{error}, so check what the command did")), None)
            }
            Over::TimedOut(limit) => (ToolStatus::Error, Some(format!("timed out after {limit:?}")), None),
            Over::Stopped => (ToolStatus::Aborted, Some("interrupted before it finished".to_owned()), None),
        };
        let trouble = finished.err().map(|error| format!("it may still be running, or have printed more ({error})"));
        let ending = [failure, trouble].into_iter().flatten().reduce(|first, second| format!("{first}; {second}"));
        let (mut output, is_planning) = (self.capture.finish(), self.view.context.guard.get().mode() == Mode::Apollo);
        let has_failed = status == ToolStatus::Error;
        let stopped = sandbox::hint(&output, has_failed, is_planning).filter(|_| is_confined).map(str::to_owned);
        for hint in [self.view.veil.hint(&output, has_failed, &self.view), stopped].into_iter().flatten() {
            output = format!("{}\n{hint}", output.trim_end());
        }
        (status, output, ending, folder)
    }
}
