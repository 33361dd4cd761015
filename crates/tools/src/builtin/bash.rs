//! Bash: one command in a shell of its own, in the foreground or the background.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use cinnabar_os::{file, process::Shell};
use cinnabar_protocol::row::ToolStatus;
use cinnabar_session::{Effect, text};
use serde::Deserialize;

use crate::{Access, Action, Output, ShellEnd, View, capture::Capture};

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
}

#[async_trait]
impl Action for Input {
    fn access(&self, view: &View) -> Result<Access> {
        let limit = file::size(MAX_COMMAND_BYTES as u64);
        ensure!(
            self.command.len() <= MAX_COMMAND_BYTES,
            "The command is over {limit}. Write it to a file and run that."
        );
        ensure!(!self.command.trim().is_empty(), "The command is empty. Give one to run.");
        Ok(Access::Shell { command: self.command.clone(), folder: view.folder.clone() })
    }

    async fn run(self: Box<Self>, view: View) -> Result<Output> {
        let mut capture = Capture::new(&view.context);
        let path = match self.run_in_background {
            Some(true) => Some(capture.file().context("Cannot make a file for the output")?.display().to_string()),
            _ => None,
        };
        let started = view.context.shells.start(&view.folder, &self.command).await;
        let (shell, group) = started.context("Not run: bash did not start (is it on the PATH?)")?;
        let Some(path) = path else { return self.wait(shell, capture, &view).await };
        let effect = Effect::ShellStarted { shell: view.serial, command: text::headline(&self.command, 200) };
        tokio::spawn(self.watch(shell, capture, view, path.clone()));
        Ok(Output::ok(format!("Running in the background, with its output in {path}. To stop it: kill -- -{group}"))
            .with(effect))
    }
}

impl Input {
    async fn wait(&self, mut shell: Shell, mut capture: Capture, view: &View) -> Result<Output> {
        let limit =
            Duration::from_millis(self.timeout.filter(|&ms| ms > 0).unwrap_or(DEFAULT_TIMEOUT_MS).min(MAX_TIMEOUT_MS));
        let mut sink = |bytes: &[u8]| capture.push(bytes);
        let waited = view.cancel.run_until_cancelled(tokio::time::timeout(limit, shell.wait(&mut sink))).await;
        let (status, ending, folder) = match waited {
            Some(Ok(Ok(exit))) if exit.success() => (ToolStatus::Ok, None, exit.folder),
            Some(Ok(Ok(exit))) => (ToolStatus::Error, Some(exit.to_string()), exit.folder),
            Some(Ok(Err(error))) => (ToolStatus::Error, Some(format!("{error}, so check what the command did")), None),
            unfinished => {
                let (status, why) = match unfinished {
                    Some(_) => (
                        ToolStatus::Error,
                        format!("timed out after {limit:?}; give a longer timeout, or use run_in_background"),
                    ),
                    None => (ToolStatus::Aborted, "interrupted before it finished".to_owned()),
                };
                let stuck = shell.stop(&mut sink).await.is_err();
                (status, Some(if stuck { why + "; it may still be running" } else { why }), None)
            }
        };
        let mut lines = vec![capture.finish().trim_end().to_owned()];
        lines.extend(ending.map(|ending| format!("[{ending}]")));
        let moved = folder.filter(|folder| *folder != view.folder).map(|folder| folder.display().to_string());
        lines.extend(moved.iter().map(|folder| format!("[the current folder is now {folder}]")));
        lines.retain(|line| !line.is_empty());
        Ok(Output { status, effects: moved.into_iter().map(Effect::Entered).collect(), ..Output::ok(lines.join("\n")) })
    }

    async fn watch(self: Box<Self>, mut shell: Shell, mut capture: Capture, view: View, path: String) {
        let (context, serial) = (Arc::clone(&view.context), view.serial);
        drop(view);
        let mut sink = |bytes: &[u8]| capture.push(bytes);
        let limit = self.timeout.filter(|&ms| ms > 0).map_or(Duration::MAX, Duration::from_millis);
        let ending = match tokio::time::timeout(limit, shell.wait(&mut sink)).await {
            Ok(Ok(exit)) => exit.to_string(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => {
                shell.stop(&mut sink).await.map_or("timed out, and may still be running", |_| "timed out").to_owned()
            }
        };
        let output = capture.finish();
        // The report is Cinnabar's word, so the output in it must not be able to end it.
        let tail = output[output.ceil_char_boundary(output.len().saturating_sub(REPORT_BYTES))..]
            .replace("system-reminder", "system reminder");
        let command = text::headline(&self.command, 200);
        let note = format!(
            "The background command `{command}` has ended: {ending}. Its output is in {path}, and ends:\n{tail}"
        );
        context.shells.report(ShellEnd { shell: serial, note: note.trim_end().to_owned() });
    }
}
