//! Changing a session while it runs: its model and effort, interrupts, the pause gate and quiescing.

use cinnabar_protocol::{
    Effort, Row,
    host::{SessionApplied, Verb},
    method::{
        InterruptParams, InterruptResult, LeaveResult, Ledger, PauseGateResult, QuiesceAction, QuiesceParams,
        QuiescePhase, QuiesceResult, SetEffortResult, SetModelResult, ShellBackgroundResult, When,
    },
    row::NoteState,
    rpc::{RefusalKind, RpcError},
};
use tokio_util::sync::CancellationToken;

use super::Session;
use crate::engine;

pub enum Change {
    Model(String),
    Effort(Effort),
}

impl Session {
    pub async fn set_model(&self, request: u64, name: &str) -> Result<SetModelResult, RpcError> {
        let model = engine::usable(&self.given, name).map_err(|why| RpcError::refused(RefusalKind::Model, why))?.name();
        Ok(SetModelResult { at: self.change(request, Change::Model(model.clone())).await?, model })
    }

    pub async fn set_effort(&self, request: u64, effort: &str) -> Result<SetEffortResult, RpcError> {
        let effort = effort.parse().map_err(|why| RpcError::refused(RefusalKind::Effort, why))?;
        Ok(SetEffortResult { effort, at: self.change(request, Change::Effort(effort)).await? })
    }

    async fn change(&self, request: u64, change: Change) -> Result<When, RpcError> {
        {
            let mut live = self.live();
            live.quiesce = None;
            if live.running.is_some() {
                live.changes.push((request, change));
                return Ok(When::TurnEnd);
            }
        }
        self.apply(request, change);
        self.record().await.map(|()| When::Now)
    }

    fn apply(&self, request_id: u64, change: Change) -> SessionApplied {
        match change {
            Change::Model(model) => {
                self.configure(|config| config.model.clone_from(&model));
                SessionApplied { request_id, verb: Verb::SetModel, model: Some(model), effort: None }
            }
            Change::Effort(effort) => {
                self.configure(|config| config.effort = Some(effort));
                SessionApplied { request_id, verb: Verb::SetEffort, model: None, effort: Some(effort) }
            }
        }
    }

    /// The turn is over: stages the changes that waited for that, and returns what to tell the host of them.
    pub(crate) fn turn_ended(&self) -> Vec<SessionApplied> {
        let changes = {
            let mut live = self.live();
            live.running = None;
            std::mem::take(&mut live.changes)
        };
        self.turn_over.notify_waiters();
        changes.into_iter().map(|(request, change)| self.apply(request, change)).collect()
    }

    pub fn interrupt(&self, InterruptParams { hard, op_id, turn_id }: InterruptParams) -> InterruptResult {
        let mut live = self.live();
        let is_stale =
            turn_id.is_some_and(|meant| live.running.as_ref().is_none_or(|(running, _)| running.to_string() != meant));
        if is_stale || op_id.is_some_and(|op| !live.interrupts.insert(op)) {
            return InterruptResult { interrupted: false };
        }
        if hard == Some(true) {
            self.tools.shells.stop_background();
        }
        InterruptResult { interrupted: live.running.as_ref().inspect(|(_, turn)| turn.cancel()).is_some() }
    }

    pub fn background_shell(&self) -> Result<ShellBackgroundResult, RpcError> {
        let taken = self.tools.shells.release_foreground().then_some(ShellBackgroundResult { taken: 1 });
        taken.ok_or_else(|| RpcError::refused(RefusalKind::NoShell, "no turn is waiting on a command"))
    }

    pub fn pause(&self, paused: bool) -> PauseGateResult {
        PauseGateResult { paused, changed: self.gate.send_replace(paused) != paused, parked: self.live().parked.into() }
    }

    /// A safe point: waits here while the gate is shut.
    pub(crate) async fn pass_gate(&self, cancel: &CancellationToken) {
        if *self.gate.borrow() {
            if let Err(error) = self.journal.commit().await {
                // The next commit meets the same failure, and ends the turn.
                return tracing::warn!(%error, "could not record before pausing");
            }
            self.live().parked = true;
            cancel.run_until_cancelled(self.gate.subscribe().wait_for(|paused| !paused)).await;
            self.live().parked = false;
        }
    }

    /// After a commit, the caller ends the runner.
    pub async fn quiesce(&self, QuiesceParams { action, token }: QuiesceParams) -> Result<QuiesceResult, RpcError> {
        let refuse = |why| Err(RpcError::refused(RefusalKind::Quiesce, why));
        let has_work =
            self.journal.read(|state| !state.carry.queue.is_empty()) || !self.tools.shells.running().is_empty();
        let phase = {
            let mut live = self.live();
            match action {
                QuiesceAction::Cancel => {
                    live.quiesce.take_if(|prepared| *prepared == token);
                    QuiescePhase::Cancelled
                }
                _ if has_work || live.running.is_some() => {
                    return refuse("a turn, waiting input or a background shell is live");
                }
                QuiesceAction::Prepare => {
                    live.quiesce = Some(token.clone());
                    QuiescePhase::Prepared
                }
                QuiesceAction::Commit if live.quiesce.as_ref() == Some(&token) => QuiescePhase::Committed,
                QuiesceAction::Commit => {
                    return refuse("that token is not prepared, or there has been activity since; prepare again");
                }
            }
        };
        self.record().await.map(|()| QuiesceResult { token, phase })
    }

    /// Cinnabar keeps no handoff note and no ledger, so leaving only makes sure that all is on disk.
    pub async fn leave(&self) -> Result<LeaveResult, RpcError> {
        self.announce(Row::Close { state: NoteState::None });
        self.record().await.map(|()| LeaveResult { note: NoteState::None, ledger: Ledger::Absent })
    }

    /// Key commands run again before the next turn.
    pub fn credentials_changed(&self) {
        self.live().stale_credentials = true;
    }

    /// No row may come before the session row, which the first turn brings.
    pub(super) fn announce(&self, row: Row) {
        if self.live().turns > 0 {
            self.journal.show(row);
        }
    }
}
