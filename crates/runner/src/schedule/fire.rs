//! A fire in its session. The runner writes the receipt, so that no daemon need see the turn end.

use cinnabar_protocol::{
    Mode, Outcome,
    input::{Content, InputRow, Priority},
    rpc::RpcError,
    window::Firing,
};
use cinnabar_session::{
    Queued,
    schedule::{self, Fate, Fire, Receipt, Schedule},
    store, text,
};
use serde_json::Value;

use super::when::shown;
use crate::{Runner, Session, lifeline::Until};

const DETAIL_CHARS: usize = 200;

#[derive(Default)]
pub(crate) struct Keeper {
    /// Those that the running turn answers.
    pub fires: Vec<Fire>,
    /// When their turn began, in Unix milliseconds.
    pub since: i64,
    /// The widest mode that their turn may have, until the user chooses one.
    pub ceiling: Option<Mode>,
    /// As a host that owns the schedules last pushed them.
    pub roster: Option<Value>,
}

impl Session {
    /// Queues a fire's prompt, unless the session has had it.
    pub(crate) async fn take_fire(&self, Firing { id, due }: Firing) -> Result<(), RpcError> {
        let queued = async {
            let all = self.given.saved.schedules().await.map_err(RpcError::internal)?;
            let Some(mut found) = all.into_iter().find(|schedule| schedule.id == id) else { return Ok(()) };
            if found.receipt(due).is_none_or(|receipt| receipt.state != Fate::Starting) {
                return Ok(());
            }
            if self.is_finished() {
                return Err(RpcError::new(RpcError::GONE, "the session is being parked"));
            }
            let fire = Fire { schedule: id, due, mode: found.mode };
            let words = format!("The schedule {}, due {}:\n{}", found.id, shown(due, &found.zone), found.prompt);
            let (content, id, priority) = (Content::Text(words), Some(fire.input_id()), Some(Priority::Later));
            self.add(InputRow::Prompt { content, id, priority, schema: None, sent_at: None, origin: None }).await?;
            let begin = |receipt: &mut Receipt| {
                if receipt.state == Fate::Starting {
                    (receipt.state, receipt.detail) = (Fate::Running, String::new());
                }
            };
            self.file(&fire, begin).await.map_err(RpcError::internal)
        };
        let queued = queued.await;
        if self.given.launch.is_scheduled {
            self.end_input();
        }
        queued
    }

    /// Whether a fire waits or runs here.
    pub(crate) fn is_firing(&self) -> bool {
        let is_running = !self.live().schedules.fires.is_empty();
        let is_fire = |queued: &Queued| Fire::of(&queued.id).is_some();
        is_running || self.given.launch.is_scheduled || self.journal.read(|state| state.carry.queue.iter().any(is_fire))
    }

    /// The widest mode of what that call launches or sets going, if it is a fire's doing. An older workflow's is not.
    pub(crate) fn fire_ceiling(&self, call_id: &str) -> Option<Mode> {
        let (ceiling, since) = {
            let schedules = &self.live().schedules;
            (schedules.ceiling?, schedules.since)
        };
        let is_older =
            self.roll(|crew| crew.runs.iter().any(|run| run.plan.call_id == call_id && run.plan.started_at < since));
        (!is_older).then_some(ceiling)
    }

    async fn file(&self, fire: &Fire, change: impl Fn(&mut Receipt) + Sync) -> store::Result<()> {
        let own = |schedule: &mut Schedule| {
            // A fork has its original's queue, and none of its receipts.
            schedule
                .receipt(fire.due)
                .filter(|receipt| receipt.session == Some(self.id()))
                .into_iter()
                .for_each(&change);
        };
        self.journal.persist(Until::Closed, || schedule::amend(&*self.given.saved, &fire.schedule, &own)).await
    }
}

impl Runner {
    /// A turn that holds fires is never wider than their makers were, and ends their receipts.
    pub(crate) async fn turn_with_fires(&mut self, inputs: Vec<Queued>) -> (u32, Outcome) {
        let fires: Vec<_> = inputs.iter().filter_map(|input| Fire::of(&input.id)).collect();
        let (session, ceiling) =
            (self.session.clone(), fires.iter().map(|fire| fire.mode).reduce(crate::crew::narrower));
        if ceiling.is_some() {
            session.live().schedules.fires.clone_from(&fires);
            session.live().schedules.since = session.journal.now();
            session.cap_mode(ceiling);
        }
        let (number, outcome) = self.turn(inputs).await;
        for fire in &fires {
            let words = outcome.error.as_ref().map(|error| &error.message).or(outcome.answer.as_ref());
            let words = session.tools.secrets.mask(words.map_or("", |words| words));
            let ending = (Fate::Ended(outcome.status), text::headline(&text::one_line(&words), DETAIL_CHARS));
            if let Err(error) = session.file(fire, |receipt| (receipt.state, receipt.detail) = ending.clone()).await {
                tracing::warn!(%error, "could not write a schedule's receipt");
            }
        }
        if ceiling.is_some() {
            session.live().schedules.fires.clear();
            session.cap_mode(None);
        }
        (number, outcome)
    }
}
