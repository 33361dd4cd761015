//! The queue: input is on disk before it is accepted, and waits in the log.

use base64::{Engine, prelude::BASE64_STANDARD};
use cinnabar_os::clock;
use cinnabar_protocol::{
    InputId, command,
    input::{Content, InputBlock, InputRow, Priority},
    method::{NotAccepted, NotWithdrawn, QueueAddResult, QueueWithdrawResult, SendNowResult},
    rpc::{RefusalKind, RpcError},
};
use cinnabar_session::{Part, Queued, Record, Work};

use super::{Session, unrecorded};
use crate::{Shape, lifeline::Until};

const MAX_WAITING: usize = 1000;
const MAX_ID_BYTES: usize = 256;
/// The names by which a note reaches the session's own agent.
const OWN_NAMES: [&str; 2] = ["main", "lead"];

fn invalid(field: &str, why: impl std::fmt::Display) -> RpcError {
    RpcError::invalid(vec![field.to_owned()], format!("{why:#}"))
}

fn checked(id: InputId) -> Result<InputId, RpcError> {
    let fits = (1..=MAX_ID_BYTES).contains(&id.0.len());
    fits.then_some(id).ok_or_else(|| invalid("id", format!("it must have 1 to {MAX_ID_BYTES} bytes")))
}

impl Session {
    pub async fn add(&self, row: InputRow) -> Result<QueueAddResult, RpcError> {
        if let InputRow::Note { to, content, id } = &row
            && !OWN_NAMES.iter().any(|name| name.eq_ignore_ascii_case(to))
        {
            if content.trim().is_empty() {
                return Err(invalid("content", "it is empty"));
            }
            let accepted = self.note_to(to, content, id.clone().map(checked).transpose()?).await?;
            return Ok(QueueAddResult { accepted, reason: (!accepted).then_some(NotAccepted::Duplicate) });
        }
        let queued = self.admit(row).await?;
        let (id, priority) = (queued.id.clone(), queued.priority);
        let is_finishing = self.live().is_finishing;
        match self.journal.read(|state| (state.inputs.contains_key(&id), state.carry.queue.len())) {
            (true, _) => return Ok(QueueAddResult { accepted: false, reason: Some(NotAccepted::Duplicate) }),
            _ if is_finishing => {
                return Err(RpcError::refused(
                    RefusalKind::Queue,
                    "the server is shutting down; send it when it is back",
                ));
            }
            (_, MAX_WAITING..) => {
                return Err(RpcError::refused(RefusalKind::Queue, format!("{MAX_WAITING} inputs are waiting already")));
            }
            _ => self.journal.stage(Record::Queued(queued)),
        }
        let running = {
            let mut live = self.live();
            live.quiesce = None;
            live.running.clone()
        };
        // Before the sync, so that the turn that it ends is the one that was running when it came.
        running.iter().filter(|_| priority == Priority::Now).for_each(|(_, turn)| turn.cancel());
        if let Err(error) = self.journal.commit_until(Until::Interrupted).await {
            self.journal.stage(Record::Rejected(id));
            // An idle runner records that as soon as it can, since the input may have reached the store.
            self.wake.notify_one();
            return Err(unrecorded(error));
        }
        // Not before the sync, or a line that is refused for a full disk could be taken all the same. An idle runner gets to
        // start on it now, so that the host's next request finds it running.
        self.wake.notify_one();
        self.spread_news();
        tokio::task::yield_now().await;
        Ok(QueueAddResult { accepted: true, reason: None })
    }

    /// Checks a row, masks its text and stores its images.
    pub(crate) async fn admit(&self, row: InputRow) -> Result<Queued, RpcError> {
        self.given.catalogue.reload_logins();
        let (work, id, priority, sent_at) = match row {
            InputRow::Prompt { content, schema, id, priority, sent_at, .. } => {
                schema.clone().map(Shape::new).transpose()?;
                (Work::Prompt { content: self.parts(content).await?, schema }, id, priority, sent_at)
            }
            InputRow::Shell { command, .. } if command.trim().is_empty() => {
                return Err(invalid("command", "it is empty"));
            }
            // It could be neither recorded as it is nor run as it would be recorded.
            InputRow::Shell { command, .. } if self.tools.secrets.are_in(command.as_bytes()) => {
                return Err(invalid("command", "it holds one of the session's keys; run it outside Cinnabar"));
            }
            InputRow::Shell { command, id, priority, sent_at, .. } => (Work::Shell(command), id, priority, sent_at),
            InputRow::Note { content, id, .. } => {
                (Work::Prompt { content: self.parts(Content::Text(content)).await?, schema: None }, id, None, None)
            }
        };
        let id = checked(id.unwrap_or_else(InputId::generate))?;
        if matches!(work, Work::Shell(_)) {
            self.unless_debugging("run a command")?;
        } else if self.debugs().is_some()
            && let Some((entry, _)) = command::parse(&work.text())
        {
            crate::commands::check_offered(self, entry)?;
        }
        let sent_at = sent_at.unwrap_or_else(|| clock::rfc3339(self.journal.now()));
        Ok(Queued { id, priority: priority.unwrap_or_default(), sent_at, work })
    }

    async fn parts(&self, content: Content) -> Result<Vec<Part>, RpcError> {
        let blocks = match content {
            Content::Text(text) => vec![InputBlock::Text { text }],
            Content::Blocks(blocks) => blocks,
        };
        let mut parts = Vec::new();
        for (number, block) in (1..).zip(blocks) {
            match block {
                InputBlock::Text { text } if text.trim().is_empty() => {}
                InputBlock::Text { text } => parts.push(Part::Text(self.tools.secrets.mask(&text).into_owned())),
                InputBlock::Image { data, .. } => {
                    let fit = move || {
                        cinnabar_tools::picture(&format!("block {number} of a prompt"), &BASE64_STANDARD.decode(data)?)
                    };
                    let picture = tokio::task::spawn_blocking(fit).await.map_err(|error| invalid("content", error))?;
                    let picture = picture.map_err(|error| invalid("content", format!("block {number}: {error:#}")))?;
                    parts.push(Part::Image(self.journal.keep(picture).await.map_err(unrecorded)?));
                }
            }
        }
        if parts.is_empty() { Err(invalid("content", "it is empty")) } else { Ok(parts) }
    }

    pub async fn withdraw(&self, id: InputId) -> Result<QueueWithdrawResult, RpcError> {
        let (waiting, is_taken) = self.journal.read(|state| {
            (
                state.carry.queue.iter().find(|queued| queued.id == id).map(|queued| queued.work.text()),
                state.inputs.get(&id) == Some(&true),
            )
        });
        if waiting.is_none() {
            let reason = Some(if is_taken { NotWithdrawn::Taken } else { NotWithdrawn::Unknown });
            return Ok(QueueWithdrawResult { withdrawn: false, text: None, reason });
        }
        self.journal.stage(Record::Withdrawn(id));
        self.record().await?;
        Ok(QueueWithdrawResult { withdrawn: true, text: waiting, reason: None })
    }

    /// Lets the waiting prompts open the turn's next step, and stops waiting for whatever holds it up.
    pub async fn send_now(&self) -> Result<SendNowResult, RpcError> {
        let mut prompts = self.journal.read(|state| state.carry.queue.clone());
        prompts.retain(|queued| matches!(queued.work, Work::Prompt { .. }));
        let queued = prompts.len();
        for waiting in prompts.into_iter().filter(|waiting| waiting.priority == Priority::Later) {
            self.journal.stage(Record::Dequeued(waiting.id.clone()));
            self.journal.stage(Record::Queued(Queued { priority: Priority::Next, ..waiting }));
        }
        let shells = usize::from(queued > 0 && self.tools.shells.release_foreground());
        let (waits, crewmates) = if queued > 0 { self.release_waits() } else { (0, 0) };
        self.record().await?;
        Ok(SendNowResult { queued, released: shells + waits, crewmates, shells })
    }

    /// Returns once the queue is short, for a source of input that can wait.
    pub async fn has_room(&self) {
        loop {
            let taken = self.turn_over.notified();
            if self.journal.read(|state| state.carry.queue.len()) < MAX_WAITING {
                return;
            }
            taken.await;
        }
    }

    /// No more input will come. What waits still runs.
    pub fn end_input(&self) {
        self.live().input_ended = true;
        self.wake.notify_one();
    }

    /// The host has gone, so what waits stays in the queue for the next runner.
    pub(crate) fn abandon(&self) {
        self.live().abandoned = true;
        self.wake.notify_one();
    }

    /// Whether no turn may start, whatever waits.
    pub(crate) fn is_stopped(&self) -> bool {
        self.halt.is_cancelled() || self.live().abandoned
    }

    /// Whether no further turn will start.
    pub fn is_finished(&self) -> bool {
        self.is_stopped() || (self.live().input_ended && self.journal.read(|state| state.carry.queue.is_empty()))
    }
}
