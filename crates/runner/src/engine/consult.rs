//! A call to the serving model whose reply is no part of the conversation. It has a step's effort and patience.

use cinnabar_models::{Event, Fault, ModelError, Request};
use cinnabar_protocol::{
    MessageId, Row,
    row::{BlockKind, Wait},
};
use cinnabar_session::{
    Brief, Reply, Secrets, Transcript,
    diagnosis::{Decision, Purpose},
};

use super::{Engine, attempts::Miss, step};
use crate::{journal::Journal, metrics};

pub struct Question {
    /// With none, the session's own is sent, and `transcript` must be the session's with more at its end.
    pub brief: Option<Brief>,
    pub transcript: Transcript,
    /// The size of the request.
    pub tokens: u64,
    /// As [`Request::enough`].
    pub enough: u64,
}

impl Engine {
    /// `wrote` hears how many bytes of text have come.
    pub async fn consult(
        &mut self,
        journal: &Journal,
        secrets: &Secrets,
        question: &Question,
        wrote: impl Fn(usize) + Sync,
    ) -> Result<Reply, ModelError> {
        let mut retries = 0;
        loop {
            let started = std::time::Instant::now();
            let (answered, took) = (self.consult_once(journal, question, &wrote).await, started.elapsed());
            metrics::time_request(took);
            let mut error = match answered {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            error.message = secrets.mask(&error.message).into_owned();
            self.learn(&error);
            let miss = Miss { purpose: Purpose::Summary, error: Some(&error), took };
            // The caller has a better answer to a reply that broke off: it asks for less.
            if error.fault == Fault::Cut || !self.can_retry(&error, retries) {
                let decision = if error.fault == Fault::Cut { Decision::Repair } else { self.why_no_retry(&error) };
                self.note_miss(journal, &miss, decision);
                return Err(error);
            }
            retries += 1;
            self.wait_to_retry(journal, &miss, self.announce_retry(journal, &error, retries)).await;
        }
    }

    async fn consult_once(
        &mut self,
        journal: &Journal,
        question: &Question,
        wrote: &(impl Fn(usize) + Sync),
    ) -> Result<Reply, ModelError> {
        if let Err(error) = self.load_pictures(journal, question.transcript.images().to_vec()).await {
            tracing::warn!(%error, "the summary is written without the images");
        }
        let (seat, no_brief) = (&mut self.seats[self.serving], Brief::default());
        let model = seat.model.name();
        seat.await_server(journal);
        let client = step::connect(seat, &self.options, self.serving).await?;
        let request = journal.read(|state| {
            let request = Request {
                id: MessageId::generate(),
                brief: question.brief.as_ref().or(state.carry.brief.as_ref()).unwrap_or(&no_brief),
                transcript: &question.transcript,
                pictures: &self.pictures,
                effort: self.effort,
                reasoning: self.reasoning,
                tokens: Some(question.tokens),
                enough: Some(question.enough),
            };
            if question.brief.is_some() { client.encode_apart(&request) } else { client.encode(&request) }
        })?;
        let mut bytes = 0;
        let mut watch = |event: Event<'_>| match event {
            Event::Delta { kind: BlockKind::Text, text, .. } => {
                bytes += text.len();
                wrote(bytes);
            }
            Event::Alive => journal.note_progress(),
            Event::Silence(time) => {
                journal.show_now(Row::Wait(Wait::Silence { model: model.clone(), silent_ms: time.as_millis() as u64 }));
            }
            _ => {}
        };
        Ok(client.send(request, &mut watch, |_| false).await?.reply)
    }
}
