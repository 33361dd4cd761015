//! The turn loop: from a prompt, through steps and their tool calls, to exactly one outcome.

use std::time::{Duration, Instant};

use cinnabar_protocol::{ErrorClass, Failure, MessageId, Outcome, Row, Status, Stop, row::TurnState};
use cinnabar_session::{Block, Call, Part, Prune, Record, Reply, store::StoreError};
use tokio_util::sync::CancellationToken;

use crate::{Runner, repeats::Repeats, tally};

/// How many times in a row a reply that stopped short is asked to go on.
const MAX_CONTINUATIONS: u32 = 3;

pub struct Turn {
    /// Filled in as the turn goes.
    pub outcome: Outcome,
    /// Set by an interrupt, and by the time limit.
    pub cancel: CancellationToken,
    pub repeats: Repeats,
    pub looping: Option<Failure>,
    /// An ask of the latest tool round that nobody answered. A turn that ends on one is blocked.
    pub unanswered: Option<Failure>,
}

pub fn unrecorded(error: StoreError) -> Failure {
    Failure::new(ErrorClass::Internal, error.to_string())
}

impl Runner {
    /// Answers `prompt`. The outcome is recorded but not shown: showing it is the caller's last act.
    pub async fn turn(&mut self, prompt: &str, warnings: Vec<String>, interrupt: &CancellationToken) -> Outcome {
        let started = Instant::now();
        let (outcome, cancel) = (Outcome::new(Status::Completed, None), interrupt.child_token());
        let mut turn =
            Turn { outcome, cancel: cancel.clone(), repeats: Repeats::default(), looping: None, unanswered: None };
        let limit = self.limits.time;
        let timer = async {
            tokio::time::sleep(limit.unwrap_or(Duration::MAX)).await;
            cancel.cancel();
            std::future::pending().await
        };
        self.accept(prompt, warnings, &turn);
        let ended = tokio::select! {
            ended = self.steps(&mut turn) => ended,
            never = timer => never,
        };
        let mut error = match ended {
            Ok(true) => turn.unanswered,
            Ok(false) if interrupt.is_cancelled() => {
                Some(Failure::new(ErrorClass::Interrupt, "interrupted; continue with -c"))
            }
            Ok(false) => {
                let message = format!("stopped at the time limit of {:?}; continue with -c", limit.unwrap_or_default());
                Some(Failure::new(ErrorClass::TimeLimit, message))
            }
            Err(failure) => Some(failure),
        };
        let status = |error: &Option<Failure>| error.as_ref().map_or(Status::Completed, Failure::status);
        self.journal.state.cut_calls().into_iter().for_each(|result| self.end_call(result));
        self.report_shells();
        self.journal.stage(Record::TurnEnded { status: status(&error), error: error.clone() });
        if let Err(cause) = self.journal.commit().await {
            error = Some(unrecorded(cause));
        }
        let (wall_ms, notices) = (started.elapsed().as_millis() as u64, std::mem::take(&mut self.journal.notices));
        Outcome { status: status(&error), error, wall_ms, notices, ..turn.outcome }
    }

    /// Stages the prompt, after whatever a dead runner left open and before whatever has changed since.
    fn accept(&mut self, prompt: &str, warnings: Vec<String>, turn: &Turn) {
        let (id, turn_id, journal) = (MessageId::generate(), turn.outcome.turn_id, &mut self.journal);
        let is_first = journal.turn.is_none();
        journal.turn = Some(journal.turn.unwrap_or(0) + 1);
        journal.show(Row::Turn {
            state: TurnState::Started,
            turn_id,
            message_ids: vec![id],
            model: self.engine.begin_turn(),
        });
        warnings.into_iter().for_each(|warning| journal.warn(warning));
        journal.state.cut_calls().into_iter().for_each(|result| journal.stage(Record::ToolEnded(result)));
        if journal.state.broken_prefix {
            journal.stage(Record::Pruned { what: Prune::Reasoning, reason: "records before it are lost".into() });
        }
        let texts = [Some(prompt.to_owned()), self.command(prompt)].into_iter().flatten();
        let content = texts.map(|text| Part::Text(self.tools.secrets.mask(&text).into_owned())).collect();
        self.journal.stage(Record::Input { id, turn_id, content });
        self.briefing.tell(&mut self.journal, &self.tools);
        if is_first {
            for (shell, command) in self.journal.state.carry.shells.clone() {
                let note = format!("The background command `{command}` was stopped when the last run ended.");
                self.journal.stage(Record::ShellEnded { shell, note });
            }
        }
    }

    /// The skill that a prompt starts with `/name`.
    fn command(&mut self, prompt: &str) -> Option<String> {
        let line = prompt.trim().strip_prefix('/')?;
        let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let skill = self.commands.iter().find(|skill| skill.name.eq_ignore_ascii_case(name))?;
        cinnabar_tools::expand_skill(&skill.path, arguments.trim())
            .map_err(|error| self.journal.warn(format!("{error:#}")))
            .ok()
    }

    /// Returns whether the model gave its final answer, as opposed to being stopped.
    async fn steps(&mut self, turn: &mut Turn) -> Result<bool, Failure> {
        let (mut continuations, mut last_words) = (0, String::new());
        while !turn.cancel.is_cancelled() {
            tally::check(&turn.outcome, &self.limits)?;
            self.report_shells();
            let asked = Instant::now();
            let stepped = self.engine.step(&mut self.journal, &self.tools.secrets, &turn.cancel).await;
            turn.outcome.api_ms += asked.elapsed().as_millis() as u64;
            let Some(reply) = stepped? else { break };
            tally::count(&mut turn.outcome, &reply);
            let (stop, calls) = (reply.stop, reply.calls().cloned().collect::<Vec<Call>>());
            match answer(&reply) {
                // A model may give its answer beside a last call, and then have nothing to add.
                text if calls.is_empty() && text.trim().is_empty() => {
                    turn.outcome.answer.get_or_insert_with(|| last_words.clone());
                }
                text if calls.is_empty() => turn.outcome.answer.get_or_insert_default().push_str(&text),
                text => last_words = text.trim().to_owned(),
            }
            self.take(reply);
            match stop {
                Stop::Refusal => {
                    return Err(Failure::new(
                        ErrorClass::Model,
                        "the model declined to go on; reword the prompt, or choose another --model",
                    ));
                }
                _ if !calls.is_empty() => {
                    (continuations, turn.outcome.answer, turn.unanswered) = (0, None, None);
                    self.run_calls(&calls, turn).await.map_err(unrecorded)?;
                    turn.looping.take().map_or(Ok(()), Err)?;
                }
                Stop::MaxTokens | Stop::Pause if continuations < MAX_CONTINUATIONS => {
                    continuations += 1;
                    self.journal
                        .stage(Record::Note("Your reply was cut off. Go on from exactly where it stopped.".into()));
                }
                Stop::MaxTokens | Stop::Pause => {
                    let message = "the model's replies keep running into the output limit; raise its maxOutputTokens, or ask for less";
                    return Err(Failure::new(ErrorClass::OutputLimit, message));
                }
                Stop::EndTurn | Stop::StopSequence | Stop::ToolUse => return Ok(true),
            }
        }
        Ok(false)
    }

    fn report_shells(&mut self) {
        for ended in self.tools.shells.take_ended() {
            self.journal.stage(Record::ShellEnded { shell: ended.shell, note: ended.note });
        }
    }

    /// Stages a reply, and a row for each of its blocks.
    fn take(&mut self, reply: Reply) {
        let message_id = reply.id;
        for (block, content) in reply.blocks.iter().enumerate() {
            self.journal.show(match content {
                Block::Text { text, fields } => {
                    let phase = fields.get("phase").and_then(|phase| serde_json::from_value(phase.clone()).ok());
                    Row::Text { message_id, block, text: text.clone(), phase }
                }
                Block::Reasoning { text, .. } => {
                    Row::Reasoning { message_id, block, text: text.clone(), redacted: text.is_empty() }
                }
                Block::Call(call) => Row::ToolCall {
                    message_id,
                    block,
                    call_id: call.id.clone(),
                    tool: call.name.clone(),
                    input: call.input(),
                },
                Block::Opaque(_) => continue,
            });
        }
        self.journal.show(Row::Step {
            message_id,
            model: reply.origin.model.clone(),
            stop: reply.stop,
            usage: reply.usage,
        });
        self.journal.stage(Record::Replied(reply));
    }
}

/// A reply's text, without its commentary if it has anything else.
fn answer(reply: &Reply) -> String {
    let texts = |commentary: bool| {
        let texts = reply.blocks.iter().filter_map(|block| match block {
            Block::Text { text, fields }
                if fields.get("phase").is_some_and(|phase| phase == "commentary") == commentary =>
            {
                Some(&text[..])
            }
            _ => None,
        });
        texts.collect::<Vec<_>>().join("\n\n")
    };
    Some(texts(false)).filter(|text| !text.is_empty()).unwrap_or_else(|| texts(true))
}
