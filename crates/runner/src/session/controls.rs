//! Changing a session while it runs: its model and effort, interrupts, the pause gate and quiescing.

use cinnabar_protocol::{
    Effort, Row,
    host::{SessionApplied, Verb},
    method::{
        InterruptParams, InterruptResult, LeaveResult, PauseGateResult, QuiesceAction, QuiesceParams, QuiescePhase,
        QuiesceResult, SetEffortResult, SetModelResult, SetSpawnSwitchParams, SetSpawnSwitchResult,
        ShellBackgroundResult, SpawnSwitch, When,
    },
    rpc::{RefusalKind, RpcError},
};
use cinnabar_session::{Config, Record};
use tokio_util::sync::CancellationToken;

use super::Session;
use crate::{engine, host::Happening, lifeline::Lifeline};

pub enum Change {
    Model(String),
    Effort(Effort),
    Clear,
    Switch(SpawnSwitch, bool),
}

impl Change {
    fn alter(&self, config: &mut Config) {
        match self {
            Self::Model(model) => config.model.clone_from(model),
            Self::Effort(effort) => config.effort = Some(*effort),
            Self::Switch(switch, on) => config.switches.set(*switch, *on),
            Self::Clear => {}
        }
    }
}

/// Where a change is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    /// Outside the turn loop, so a turn that is running goes on as it began.
    BesideTurn,
    /// By a command that is the running turn.
    OwnTurn,
}

impl Session {
    pub async fn set_model(&self, request: u64, name: &str) -> Result<SetModelResult, RpcError> {
        let model = engine::usable(&self.given, name).map_err(|why| RpcError::refused(RefusalKind::Model, why))?.name();
        Ok(SetModelResult { at: self.request(request, Change::Model(model.clone())).await?, model })
    }

    pub async fn set_effort(&self, request: u64, effort: &str) -> Result<SetEffortResult, RpcError> {
        let effort = effort.parse().map_err(|why| RpcError::refused(RefusalKind::Effort, why))?;
        Ok(SetEffortResult { effort, at: self.request(request, Change::Effort(effort)).await? })
    }

    pub async fn set_spawn_switch(
        &self,
        request: u64,
        SetSpawnSwitchParams { switch, on }: SetSpawnSwitchParams,
    ) -> Result<SetSpawnSwitchResult, RpcError> {
        Ok(SetSpawnSwitchResult { switch, on, at: self.request(request, Change::Switch(switch, on)).await? })
    }

    async fn request(&self, request: u64, change: Change) -> Result<When, RpcError> {
        let when = self.change(Some(request), change, Timing::BesideTurn);
        self.record().await.map(|()| when)
    }

    /// Stages a change, or keeps it for the running turn's end. The host hears of that only if it made a `request`.
    pub(crate) fn change(&self, request: Option<u64>, change: Change, timing: Timing) -> When {
        let (mut next, mut live) = (self.config(), self.live());
        live.quiesce = None;
        if live.running.is_some() && timing == Timing::BesideTurn {
            live.changes.push((request, change));
            live.changes.iter().for_each(|(_, change)| change.alter(&mut next));
            drop(live);
            self.journal.stage(Record::Deferred(Some(Box::new(next))));
            return When::TurnEnd;
        }
        drop(live);
        self.apply(request, change);
        When::Now
    }

    fn apply(&self, request: Option<u64>, change: Change) -> Option<SessionApplied> {
        let applied = |verb| {
            let (model, effort, switch, on) = Default::default();
            Some(SessionApplied { request_id: request?, verb, model, effort, switch, on })
        };
        self.configure(|config| change.alter(config));
        match change {
            Change::Switch(switch, on) => {
                self.follow_switches();
                self.crewmates().iter().for_each(|mate| mate.follow_switches());
                Some(SessionApplied { switch: Some(switch), on: Some(on), ..applied(Verb::SetSpawnSwitch)? })
            }
            Change::Model(model) => Some(SessionApplied { model: Some(model), ..applied(Verb::SetModel)? }),
            Change::Effort(effort) => Some(SessionApplied { effort: Some(effort), ..applied(Verb::SetEffort)? }),
            Change::Clear => {
                let (carry, had_todos) =
                    self.journal.read(|state| (state.carry.cleared(), !state.carry.todos.is_empty()));
                self.journal.stage(Record::Cleared(Box::new(carry)));
                if had_todos {
                    self.announce(Row::MissionUpdated);
                }
                None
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
        let has_deferred = !changes.is_empty();
        let applied = changes.into_iter().filter_map(|(request, change)| self.apply(request, change)).collect();
        if has_deferred {
            self.journal.stage(Record::Deferred(None));
        }
        applied
    }

    /// Interrupts the running turn, if there is one, and returns once its end is recorded. Waiting input still runs.
    pub async fn settle(&self) {
        // Made before the look, so that an end between the two is not missed.
        let over = self.turn_over.notified();
        let running = self.live().running.clone();
        if let Some((_, turn)) = running {
            turn.cancel();
            over.await;
        }
        // A turn stages its end before it commits it. With no turn so far, a commit would only create the session.
        let has_run = self.live().turns > 0;
        if has_run && let Err(error) = self.journal.commit().await {
            tracing::warn!(%error, "could not record a turn's end");
        }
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
        self.journal.lifeline().into_iter().for_each(Lifeline::interrupt);
        InterruptResult { interrupted: live.running.as_ref().inspect(|(_, turn)| turn.cancel()).is_some() }
    }

    pub fn background_shell(&self) -> Result<ShellBackgroundResult, RpcError> {
        let taken = self.tools.shells.release_foreground().then_some(ShellBackgroundResult { taken: 1 });
        taken.ok_or_else(|| RpcError::refused(RefusalKind::NoShell, "no turn is waiting on a command"))
    }

    pub fn pause(&self, paused: bool) -> PauseGateResult {
        let changed = self.gate.send_replace(paused) != paused;
        self.journal.host.crewmate(self.id(), Happening::Changed);
        PauseGateResult { paused, changed, parked: self.parked() }
    }

    pub(crate) fn is_paused(&self) -> bool {
        *self.lead().gate.borrow()
    }

    /// Has those who wait at the gate look again.
    pub(crate) fn stir_gate(&self) {
        self.lead().gate.send_modify(|_| {});
    }

    /// How many agents wait at the gate.
    pub(super) fn parked(&self) -> u32 {
        u32::from(self.live().parked) + self.crewmates().iter().filter(|mate| mate.live().parked).count() as u32
    }

    /// A safe point: waits here while the gate is shut.
    pub(crate) async fn pass_gate(&self, cancel: &CancellationToken) {
        let mut gate = self.lead().gate.subscribe();
        let is_held = || self.is_paused() || (self.mate().is_some() && self.is_in_paused_run());
        if is_held() {
            if let Err(error) = self.journal.commit().await {
                // The next commit meets the same failure, and ends the turn.
                return tracing::warn!(%error, "could not record before pausing");
            }
            self.live().parked = true;
            while is_held() && cancel.run_until_cancelled(gate.changed()).await.is_some() {}
            self.live().parked = false;
        }
    }

    /// After a commit, the caller ends the runner.
    pub async fn quiesce(&self, QuiesceParams { action, token }: QuiesceParams) -> Result<QuiesceResult, RpcError> {
        let refuse = |why| Err(RpcError::refused(RefusalKind::Quiesce, why));
        let has_work = self.journal.read(|state| !state.carry.queue.is_empty())
            || !self.tools.shells.running().is_empty()
            || !self.tools.shells.services().is_empty()
            || self.has_crew_at_work();
        let phase = {
            let mut live = self.live();
            match action {
                QuiesceAction::Cancel => {
                    live.quiesce.take_if(|prepared| *prepared == token);
                    QuiescePhase::Cancelled
                }
                _ if has_work || live.running.is_some() => {
                    return refuse("a turn, waiting input, a crewmate or a background shell is live");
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

    /// Ends the running turn, closes the ledger entry and writes the handoff note. A later turn opens another entry.
    pub async fn leave(&self) -> Result<LeaveResult, RpcError> {
        self.settle().await;
        let (ledger, note) = tokio::join!(self.close_ledger(), self.hand_off(self.halt.cancelled()));
        self.announce(Row::Close { state: note });
        self.record().await.map(|()| LeaveResult { note, ledger })
    }

    /// Key commands run again before the next turn.
    pub fn credentials_changed(&self) {
        self.live().stale_credentials = true;
        self.crewmates().iter().for_each(|mate| mate.live().stale_credentials = true);
        self.spread_news();
    }

    /// No row may come before the session row, which the first turn brings.
    pub(crate) fn announce(&self, row: Row) {
        if self.live().turns > 0 {
            self.journal.show(row);
        }
    }
}
