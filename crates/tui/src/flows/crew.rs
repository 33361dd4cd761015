//! Listing, stopping and resuming a session's work, and the switches of new sessions.

use std::{rc::Rc, time::Duration};

use anyhow::{Context, Result, ensure};
use cinnabar_pager::markdown_lines;
use cinnabar_protocol::{
    SessionId,
    chat::Tone,
    method::{AgentParams, Empty, PauseGateParams},
    rpc::{Method, call},
    window::{ClearCrewmate, CrewmateDiff, Named, PauseRun, Pausing},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Tether, Ui};
use crate::{
    app::{App, Overlay},
    dialog::Dialog,
    home::SWITCHES,
};

/// The list is asked for no more often than this.
const PACE: Duration = Duration::from_millis(100);
/// Work that runs can change with no word from the runner, so it is asked for at least this often.
const POLL: Duration = Duration::from_millis(900);

impl Ui {
    /// Keeps the panel up to date until it is closed.
    pub async fn watch_work(&self, tether: &Rc<Tether>, mut changes: watch::Receiver<()>) -> Result<()> {
        let close = |_: &_| self.in_chat(tether, |chat| chat.crew.panel = None).unwrap_or(());
        let link = self.runner(tether).await.inspect_err(close)?;
        // A link that fails has closed the panel, and the chat says why.
        while let Ok(facts) = link.call::<call::Facts>(&Empty {}).await
            && changes.has_changed().is_ok()
        {
            let is_live = self.in_chat(tether, |chat| Some(chat.crew.panel.as_mut()?.fill(facts.work))).flatten();
            sleep(PACE).await;
            let changed = match is_live {
                Some(true) => timeout(POLL, changes.changed()).await.unwrap_or(Ok(())),
                _ => changes.changed().await,
            };
            if changed.is_err() {
                break;
            }
        }
        Ok(())
    }

    /// The receipt, or the runner's reason after `failure`, goes on the bottom line.
    async fn steer<M: Method>(
        &self,
        params: M::Params,
        failure: &str,
        receipt: impl FnOnce(M::Result) -> String,
    ) -> Result<()> {
        let tether = self.chat(|chat| Rc::clone(&chat.tether))?;
        let hint = match self.ask_runner::<M>(&tether, &params).await {
            Ok(result) => (Tone::Info, receipt(result)),
            Err(error) => (Tone::Error, format!("{failure}: {error:#}")),
        };
        self.in_chat(&tether, |chat| chat.crew.panel.iter().for_each(|panel| panel.refresh()));
        self.with(|app| app.hint = Some(hint));
        Ok(())
    }

    pub async fn stop_work(&self, agent_id: String, name: String) -> Result<()> {
        self.with(|app| app.hint(format!("Stopping {name}…")));
        let params = AgentParams { agent_id, note: None };
        self.steer::<call::AgentStop>(params, "Not stopped", |stopped| format!("{name} has {}.", stopped.status)).await
    }

    pub async fn resume_work(&self, agent_id: String, name: String) -> Result<()> {
        self.steer::<call::AgentResume>(AgentParams { agent_id, note: None }, "Not resumed", |resumed| {
            match resumed.recorded_cwd {
                Some(gone) => format!("{name} is resumed in the session's folder, since {gone} is gone."),
                None => format!("{name} is resumed."),
            }
        })
        .await
    }

    pub async fn clear_crewmate(&self, id: SessionId, name: String) -> Result<()> {
        self.steer::<ClearCrewmate>(Named { id }, "Not cleared", |_| format!("{name} is cleared from the lists.")).await
    }

    pub async fn pause_run(&self, id: SessionId, name: String, paused: bool) -> Result<()> {
        let receipt = if paused { "pauses after its agents' replies or tools in hand" } else { "goes on" };
        self.steer::<PauseRun>(Pausing { id, paused }, "Nothing has changed", |_| format!("{name} {receipt}.")).await
    }

    pub async fn set_paused(&self, paused: bool) -> Result<()> {
        let receipt = match paused {
            true => "Every agent pauses after its reply or tool in hand. p resumes them.",
            false => "Every agent goes on.",
        };
        self.steer::<call::PauseGate>(PauseGateParams { paused }, "Nothing has changed", |_| receipt.to_owned()).await
    }

    pub async fn show_diff(&self, id: SessionId, name: String) -> Result<()> {
        let tether = self.chat(|chat| Rc::clone(&chat.tether))?;
        let diff = self.ask_runner::<CrewmateDiff>(&tether, &Named { id }).await.context("No diff")?;
        let title = format!("{name} · its worktree against its base");
        let dialog = Dialog::new(title, move |width| markdown_lines(&diff, width));
        // It would take keys that are meant for the composer, if the panel has been closed meanwhile.
        if self.in_chat(&tether, |chat| chat.crew.panel.is_some()) == Some(true) {
            self.with(|app| app.overlays.push(Overlay::Dialog(dialog)));
        }
        Ok(())
    }

    /// The list comes back after each change, until it is dismissed.
    pub async fn pick_switches(&self) -> Result<()> {
        let (mut selected, states) = (None, |app: &mut App| app.survey.switches);
        loop {
            let before = self.quietly(states);
            let entry = |((name, _), is_on): (&(&str, &str), bool)| {
                ((*name).to_owned(), if is_on { "on · ↵ turns off" } else { "off · ↵ turns on" }.to_owned())
            };
            selected =
                self.pick("Agents in new sessions", SWITCHES.iter().zip(before).map(entry).collect(), selected).await;
            let Some(at) = selected else { return Ok(()) };
            let (_, key) = SWITCHES[at];
            self.opening().setup.prefer(key, &(!before[at]).to_string()).await?;
            self.survey_again().await?;
            ensure!(self.quietly(states) != before, "Saved, but another layer of settings decides {key} here");
        }
    }
}
