//! One step: a model call, with its retries, its repairs and its fall back to another model.

use std::time::{Duration, Instant};

use cinnabar_models::{Client, ClientOptions, Event, Fault, ModelError, Request};
use cinnabar_protocol::{
    Failure, MessageId, Row,
    row::{BlockKind, RateLimitStatus, Wait},
};
use cinnabar_session::{
    Brief, Image, Prune, Record, Reply, Secrets, Shown,
    diagnosis::{Decision, Purpose},
    store, text,
};
use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;

use super::{Engine, Seat, attempts::Miss, failure};
use crate::{journal::Journal, metrics, turn::unrecorded};

const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// With a backup at hand, a struggling model gets only this many more tries.
const RETRIES_BEFORE_BACKUP: u32 = 1;

/// Withdraws an attempt's deltas unless it settles. That it does so when dropped covers an interrupt too.
struct Attempt<'a> {
    journal: &'a Journal,
    id: MessageId,
    model: String,
    unsettled: bool,
    cancel: &'a CancellationToken,
    /// The text so far, if a window shows it.
    shown: String,
}

impl Engine {
    pub async fn step(
        &mut self,
        journal: &Journal,
        secrets: &Secrets,
        cancel: &CancellationToken,
    ) -> Result<Option<Reply>, Failure> {
        let (mut retries, mut dropped_reasoning, is_probing) = (0, false, std::mem::take(&mut self.is_probing));
        loop {
            self.fit_images(journal).await.map_err(unrecorded)?;
            // All that a new crewmate's log holds is its order, which is durable in its lead's.
            let is_covered = journal.recorded() == 0 && journal.read(|state| state.carry.is_crewmate());
            if !is_covered {
                journal.commit().await.map_err(unrecorded)?;
            }
            let started = Instant::now();
            let beside = OptionFuture::from(is_covered.then(|| journal.commit()));
            let (committed, called) = tokio::join!(beside, cancel.run_until_cancelled(self.attempt(journal, cancel)));
            committed.transpose().map_err(unrecorded)?;
            let miss = Miss { purpose: Purpose::Step, error: None, took: started.elapsed() };
            let Some(called) = called else {
                self.note_miss(journal, &miss, Decision::Abandoned);
                return Ok(None);
            };
            metrics::time_request(miss.took);
            let mut error = match called {
                Ok(answer) => {
                    if let Some(warning) = answer.warning.filter(|_| !std::mem::replace(&mut self.warned, true)) {
                        journal.warn(warning);
                    }
                    return Ok(Some(answer.reply));
                }
                Err(error) => error,
            };
            error.message = secrets.mask(&error.message).into_owned();
            tracing::debug!(%error, fault = ?error.fault, "the model call failed");
            if error.fault == Fault::RateLimit {
                let resets_at =
                    error.wait.and_then(|wait| i64::try_from(wait.as_secs()).ok()?.checked_add(journal.now() / 1000));
                journal.show_now(Row::RateLimit { status: RateLimitStatus::Rejected, resets_at });
            }
            self.learn(&error);
            let miss = Miss { error: Some(&error), ..miss };
            if repair(journal, &error, &mut dropped_reasoning) {
                self.note_miss(journal, &miss, Decision::Repair);
                continue;
            }
            let model = &self.seats[self.serving].model;
            let can_retry = !is_probing && self.can_retry(&error, retries);
            let is_down = matches!(error.fault, Fault::Server | Fault::Unreachable | Fault::Idle | Fault::Cut);
            match self.seats.get(self.serving + 1) {
                Some(backup) if is_down && (!can_retry || retries >= RETRIES_BEFORE_BACKUP) => {
                    journal.warn(format!(
                        "{} failed ({error}), so {} serves the rest of this turn",
                        model.name(),
                        backup.model.name()
                    ));
                    self.note_miss(journal, &miss, Decision::Backup { model: backup.model.name() });
                    (self.serving, retries) = (self.serving + 1, 0);
                }
                _ if can_retry => {
                    retries += 1;
                    let delay = self.announce_retry(journal, &error, retries);
                    cancel.run_until_cancelled(self.wait_to_retry(journal, &miss, delay)).await;
                }
                _ => {
                    self.note_miss(journal, &miss, self.why_no_retry(&error));
                    self.setback =
                        Some((if error.is_usage_limit() { Fault::RateLimit } else { error.fault }, error.wait));
                    return Err(failure::explain(model, &error, retries, journal.now()));
                }
            }
        }
    }

    pub(super) fn can_retry(&self, error: &ModelError, retries: u32) -> bool {
        error.retry && retries < self.retries && error.wait.is_none_or(|wait| wait <= self.max_wait)
    }

    /// Returns how long to wait first.
    pub(super) fn announce_retry(&self, journal: &Journal, error: &ModelError, attempt: u32) -> Duration {
        let delay = error.wait.unwrap_or_else(|| backoff(attempt - 1));
        journal.show_now(Row::Wait(Wait::Retry {
            model: self.seats[self.serving].model.name(),
            attempt,
            of: self.retries,
            reason: error.to_string(),
            delay_ms: delay.as_millis() as u64,
            http_status: error.status,
        }));
        delay
    }

    async fn attempt(
        &mut self,
        journal: &Journal,
        cancel: &CancellationToken,
    ) -> Result<cinnabar_models::Answer, ModelError> {
        journal.host.drained().await;
        let seat = &mut self.seats[self.serving];
        let model = seat.model.name();
        seat.await_server(journal);
        let client = connect(seat, &self.options, self.serving).await?;
        let no_brief = Brief::default();
        let mut attempt =
            Attempt { journal, id: MessageId::generate(), model, unsettled: false, cancel, shown: String::new() };
        let request = journal.read(|state| {
            client.encode(&Request {
                id: attempt.id,
                brief: state.carry.brief.as_ref().unwrap_or(&no_brief),
                transcript: &state.transcript,
                pictures: &self.pictures,
                effort: self.effort,
                reasoning: self.reasoning,
                tokens: Some(state.size()).filter(|size| size.is_counted).map(|size| size.tokens),
                enough: None,
            })
        })?;
        let wants_deltas = journal.host.wants_deltas();
        let mut watch = |event: Event<'_>| {
            if wants_deltas || matches!(event, Event::Silence(_) | Event::Alive) {
                attempt.show(event);
            }
        };
        let answer = client.send(request, &mut watch, |id| journal.read(|state| state.transcript.has_call(id))).await?;
        attempt.unsettled = false;
        Ok(answer)
    }

    /// Keeps the number of images within the serving model's limit, and has the bytes of each at hand.
    async fn fit_images(&mut self, journal: &Journal) -> store::Result<()> {
        let (held, most) =
            (journal.read(|state| state.transcript.images().len()), self.seats[self.serving].model.max_images());
        if most > 0 && held > most {
            // Well under the limit, so that the next image does not change the prefix again.
            drop_images(journal, held - most.div_ceil(2), &format!("a request may hold only {most}"));
        }
        self.load_pictures(journal, journal.read(|state| state.transcript.images().to_vec())).await
    }

    /// Holds the bytes of these images, and of no others.
    pub(super) async fn load_pictures(&mut self, journal: &Journal, images: Vec<Image>) -> store::Result<()> {
        if self.pictures.len() > images.len() {
            self.pictures.retain(|blob, _| images.iter().any(|image| image.blob == *blob));
        }
        for image in images {
            if !self.pictures.contains_key(&image.blob) {
                self.pictures.extend(journal.blob(&image.blob).await?.map(|bytes| (image.blob.clone(), bytes)));
            }
        }
        Ok(())
    }
}

impl Seat {
    /// Has the next [`connect`] start the local model's server again if it has ended, and says why that may take long.
    pub(super) fn await_server(&mut self, journal: &Journal) {
        if self.client.take_if(|client| client.has_lost_server()).is_some() {
            self.named_window = None;
        }
        if self.client.is_none() && self.model.is_own() {
            journal.show_now(Row::Wait(Wait::Loading { model: self.model.name() }));
        }
    }
}

/// The client of the seat at `place`, which is made at its first use.
pub(super) async fn connect<'a>(
    seat: &'a mut Seat,
    options: &ClientOptions,
    place: usize,
) -> Result<&'a mut Client, ModelError> {
    Ok(match &mut seat.client {
        Some(client) => client,
        empty => {
            // Previews are named for the session's own model, and another would refuse them.
            let previews = if place == 0 { options.previews.clone() } else { Vec::new() };
            let options = ClientOptions { previews, ..options.clone() };
            empty.insert(Client::new(seat.model.clone(), seat.command_key.clone(), options).await?)
        }
    })
}

/// Returns whether there was any earlier prompt that was too long to be answered.
pub fn drop_unanswered(journal: &Journal) -> bool {
    let is_any = !journal.read(|state| state.transcript.long_unanswered()).is_empty();
    if is_any {
        journal.warn("an earlier prompt that was too long to be answered is left out");
        journal.stage(Record::Pruned { what: Prune::Unanswered, reason: "it was too long".into() });
    }
    is_any
}

/// Takes out of the history what the provider has refused, if that can be done. Each repair leaves less to take.
fn repair(journal: &Journal, error: &ModelError, dropped_reasoning: &mut bool) -> bool {
    let images = journal.read(|state| state.transcript.images().len());
    match error.fault {
        Fault::Overflow | Fault::TooLarge if drop_unanswered(journal) => {}
        Fault::TooLarge if images > 0 => drop_images(journal, images.div_ceil(2), "the request was too large"),
        Fault::Image if images > 0 => drop_images(journal, images, &format!("the provider said: {}", error.message)),
        Fault::Reasoning if !std::mem::replace(dropped_reasoning, true) => {
            journal.warn(format!("the model's earlier reasoning is left out from here on ({error})"));
            journal.stage(Record::Pruned { what: Prune::Reasoning, reason: error.to_string() });
        }
        _ => return false,
    }
    true
}

fn drop_images(journal: &Journal, count: usize, reason: &str) {
    journal.warn(format!("the model no longer sees {}, the oldest first: {reason}", text::count(count, "image")));
    journal.stage(Record::Pruned { what: Prune::Images(count), reason: reason.to_owned() });
}

/// Doubles each time, with jitter so that many sessions do not all come back at once.
fn backoff(retries: u32) -> Duration {
    FIRST_DELAY.saturating_mul(2u32.saturating_pow(retries)).min(MAX_DELAY).mul_f64(0.75 + fastrand::f64() / 4.0)
}

impl Attempt<'_> {
    fn show(&mut self, event: Event<'_>) {
        let message_id = self.id;
        self.unsettled |= !matches!(event, Event::Silence(_) | Event::Alive);
        self.journal.show_now(match event {
            Event::Start { block, kind, tool } => {
                Row::BlockStart { message_id, block, of: kind, tool: tool.map(str::to_owned) }
            }
            Event::Delta { block, kind: BlockKind::Text, text } => {
                if self.journal.host.is_watched() {
                    self.shown += text;
                }
                Row::TextDelta { message_id, block, text: text.into() }
            }
            Event::Delta { block, kind: BlockKind::Reasoning, text } => {
                Row::ReasoningDelta { message_id, block, text: text.into() }
            }
            Event::Delta { block, kind: BlockKind::ToolCall, text } => {
                Row::ToolInputDelta { message_id, block, json: text.into() }
            }
            Event::Alive => return self.journal.note_progress(),
            Event::Silence(time) => {
                Row::Wait(Wait::Silence { model: self.model.clone(), silent_ms: time.as_millis() as u64 })
            }
        });
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if self.unsettled {
            self.journal.show_now(Row::Retracted { message_id: self.id });
            if self.cancel.is_cancelled() && !self.shown.trim().is_empty() {
                self.journal.stage(Record::Shown(Shown::Unfinished(std::mem::take(&mut self.shown))));
            }
        }
    }
}
