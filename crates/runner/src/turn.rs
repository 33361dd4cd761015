//! The turn loop: from its input, through steps and their tool calls, to exactly one outcome.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use cinnabar_protocol::{
    ErrorClass, Failure, Outcome, Row, Status, Stop,
    row::{InReplyTo, TurnState},
};
use cinnabar_session::{Block, Call, Prune, Queued, Record, Reply, Work, store::StoreError};
use tokio_util::sync::CancellationToken;

use crate::{Runner, Shape, commands, compaction::Pressure, lifeline::Lifeline, repeats::Repeats, tally};

/// How many times in a row a reply that stopped short is asked to go on.
const MAX_CONTINUATIONS: u32 = 3;
/// How many more tries an answer gets to meet its schema.
const SCHEMA_RETRIES: u32 = 2;
const HEARTBEAT: Duration = Duration::from_secs(30);
/// A program's own tools are served on loopback and connect in moments. They are worth a wait, to be in the first request.
const INLINE_PATIENCE: Duration = Duration::from_millis(100);

pub struct Turn {
    /// Filled in as the turn goes.
    pub outcome: Outcome,
    /// Set by an interrupt, and by the time limit.
    pub cancel: CancellationToken,
    pub shape: Option<Shape>,
    pub repeats: Repeats,
    pub looping: Option<Failure>,
    /// An ask of the latest tool round that nobody answered. A turn that ends on one is blocked.
    pub unanswered: Option<Failure>,
    /// The host has refused a call and asked for the turn to end.
    pub stop_after_call: bool,
    /// Prompts that have joined the turn, and that no text has followed yet.
    pub unreplied: Vec<InReplyTo>,
    pub pressure: Pressure,
    /// What hooks have for the model, by the call whose result it will end.
    pub hook_context: Vec<(String, String)>,
    /// How long a crewmate has been paused by its provider, if it is.
    pub paused_for: Option<Duration>,
    /// A crewmate has been told that its background commands end with its report.
    pub has_outwaited_shells: bool,
}

pub fn unrecorded(error: StoreError) -> Failure {
    Failure::new(ErrorClass::Internal, error.to_string())
}

impl Runner {
    pub(crate) async fn turn(&mut self, inputs: Vec<Queued>) -> (u32, Outcome) {
        let (started, session) = (Instant::now(), Arc::clone(&self.session));
        let (journal, cancel) = (&session.journal, session.halt.child_token());
        let limit = session.given.launch.limits.time.filter(|_| session.member.is_none());
        let (outcome, (shape, repeats, looping, unanswered, unreplied)) =
            (Outcome::new(Status::Completed, None), Default::default());
        let mut turn = Turn {
            outcome,
            cancel: cancel.clone(),
            shape,
            repeats,
            looping,
            unanswered,
            stop_after_call: false,
            unreplied,
            pressure: Pressure::default(),
            hook_context: Vec::new(),
            paused_for: None,
            has_outwaited_shells: false,
        };
        session.live().running = Some((turn.outcome.turn_id, cancel.clone()));
        journal.lifeline().iter().for_each(|lifeline| lifeline.follow(Some(cancel.clone())));
        let mut timed_out = false;
        let timer = async {
            tokio::time::sleep(limit.unwrap_or(Duration::MAX)).await;
            timed_out = !cancel.is_cancelled();
            cancel.cancel();
            std::future::pending().await
        };
        let pulse = async {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                journal.show_now(Row::Heartbeat);
            }
        };
        let ended = tokio::select! {
            biased;
            ended = self.work(inputs, &mut turn) => ended,
            never = timer => never,
            never = pulse => never,
        };
        // Stopping a turn that waits for the store fails the call that waited.
        let has_given_up = cancel.is_cancelled() && journal.lifeline().is_some_and(Lifeline::is_away);
        let mut error = match ended.or_else(|failure| if has_given_up { Ok(false) } else { Err(failure) }) {
            Ok(true) => turn.unanswered,
            Ok(false) if timed_out => {
                session.stop_below(None, "the session's time limit was reached");
                let message = format!("stopped at the time limit of {:?}; continue with -c", limit.unwrap_or_default());
                Some(Failure::new(ErrorClass::TimeLimit, message))
            }
            Ok(false) => Some(Failure::new(ErrorClass::Interrupt, "interrupted; continue with -c")),
            Err(failure) => Some(failure),
        };
        let status = |error: &Option<Failure>| error.as_ref().map_or(Status::Completed, Failure::status);
        session.cut_calls().into_iter().for_each(|result| self.end_call(result));
        self.report_shells();
        session.end_checkpoint().await;
        session.look_after_check();
        if session.member.is_none() {
            session.settle_tab(&mut turn.outcome);
            if error.is_some() {
                session.hush();
            }
        }
        journal.stage(Record::TurnEnded { status: status(&error), error: error.clone() });
        let applied = session.turn_ended();
        match journal.commit().await {
            Ok(()) => applied.into_iter().for_each(|change| journal.host.applied(change)),
            Err(StoreError::Down { .. }) if let Some(error) = &mut error => {
                error.message.insert_str(0, "the store was away, so the turn's last step may not be recorded: ");
            }
            Err(cause) => error = Some(unrecorded(cause)),
        }
        journal.lifeline().iter().for_each(|lifeline| lifeline.follow(None));
        let (wall_ms, notices) = (started.elapsed().as_millis() as u64, journal.leave_turn());
        (session.live().turns, Outcome { status: status(&error), error, wall_ms, notices, ..turn.outcome })
    }

    /// Returns whether the work came to its own end, as opposed to being stopped.
    async fn work(&mut self, mut inputs: Vec<Queued>, turn: &mut Turn) -> Result<bool, Failure> {
        let session = Arc::clone(&self.session);
        let (journal, number) = (&session.journal, session.live().turns + 1);
        // Only hooks are awaited before the input is taken, and `screen` sees to what is withdrawn meanwhile.
        session.cut_calls().into_iter().for_each(|result| journal.stage(Record::ToolEnded(result)));
        if journal.read(|state| state.broken_prefix) {
            journal.stage(Record::Pruned { what: Prune::Reasoning, reason: "records before it are lost".into() });
        }
        let (message_ids, mut command) = (inputs.iter().map(|input| input.id.clone()).collect(), None);
        turn.shape =
            session.given.launch.shape.clone().filter(|_| session.member.is_none()).or_else(|| session.errand_shape());
        // With none, it is a letter or a notice that has started the turn.
        let has_inputs = !inputs.is_empty();
        let screening = self.screen(&mut inputs, turn).await;
        let (mut slash_command, is_idle) = (None, has_inputs && inputs.is_empty());
        for Queued { id, work, .. } in inputs {
            if let Some(line) = commands::line_of(&session, &work) {
                journal.stage(Record::Dequeued(id));
                slash_command = Some(line);
                continue;
            }
            match work {
                Work::Shell(line) => {
                    journal.stage(Record::Dequeued(id.clone()));
                    command = Some((id, line));
                }
                Work::Prompt { content, schema } => {
                    turn.shape = schema.and_then(|schema| Shape::new(schema).ok()).or(turn.shape.take());
                    self.take_prompt(id, content, turn);
                }
            }
        }
        if number == 1 {
            if session.member.is_none() {
                session.hub.settled_inline_http(INLINE_PATIENCE).await;
                journal.show(session.row());
                session.record_terms();
            }
            for (shell, command) in journal.read(|state| state.carry.shells.clone()) {
                let note = format!("The background command `{command}` was stopped when the last run ended.");
                journal.stage(Record::ShellEnded { shell, note });
            }
        }
        session.live().turns = number;
        journal.enter_turn(number);
        journal.show(Row::Turn {
            state: TurnState::Started,
            turn_id: turn.outcome.turn_id,
            message_ids,
            model: session.config().model,
            agents: None,
        });
        self.warnings.drain(..).for_each(|warning| journal.warn(warning));
        screening.record(&session, is_idle)?;
        if is_idle {
            return Ok(false);
        }
        if let Some((id, line)) = command {
            return self.run_shell(id, line, turn).await;
        }
        let focus = slash_command.as_deref().and_then(commands::compact_focus).map(str::to_owned);
        if let Some(line) = slash_command.take_if(|_| focus.is_none()) {
            return session.command_turn(line, turn).await;
        }
        let mut warnings = Vec::new();
        let followed = turn.cancel.run_until_cancelled(self.engine.follow(&session, &mut warnings)).await;
        warnings.into_iter().for_each(|warning| journal.warn(warning));
        followed.transpose().map_err(|refusal| refusal.0)?;
        if let Some((line, focus)) = slash_command.zip(focus) {
            session.pass_gate(&turn.cancel).await;
            let Some(answer) = self.compact_by_hand(&focus, turn).await else { return Ok(false) };
            return session.answer_turn(line, &answer, turn);
        }
        session.enter_ledger().await;
        if number > 1 {
            self.briefing.reread(&session).await;
        }
        // A run that was given its prompt has only just read them.
        if session.member.is_none() && (number > 1 || !session.live().input_ended) {
            self.briefing.warn(&session, session.reload_roles());
        }
        self.briefing.tell(&session, turn.shape.as_ref());
        session.tell_standing_rule();
        session.tell_late_note().await;
        self.steps_to_the_end(turn).await
    }

    pub(crate) async fn steps(&mut self, turn: &mut Turn) -> Result<bool, Failure> {
        let session = Arc::clone(&self.session);
        let (mut continuations, mut misses, mut last_words, mut at_boundary) = (0, 0, String::new(), false);
        loop {
            session.pass_gate(&turn.cancel).await;
            if turn.cancel.is_cancelled() {
                return Ok(false);
            }
            session.check_limits(&turn.outcome)?;
            self.report_shells();
            session.read_letters();
            self.briefing.refresh(&session, turn.shape.as_ref());
            if at_boundary {
                self.fold(turn).await?;
            }
            if self.make_room(turn).await {
                // The summary has taken time and money, and lines may have been held meanwhile.
                if turn.cancel.is_cancelled() {
                    return Ok(false);
                }
                session.check_limits(&turn.outcome)?;
                self.briefing.refresh(&session, turn.shape.as_ref());
                if at_boundary {
                    self.fold(turn).await?;
                }
            }
            at_boundary = false;
            let asked = Instant::now();
            let stepped = self.engine.step(&session.journal, &session.tools.secrets, &turn.cancel).await;
            tally::count(
                &mut turn.outcome,
                &mut session.live().usage,
                stepped.iter().flatten().next(),
                asked.elapsed(),
            );
            session.post_tab(&turn.outcome);
            let reply = match stepped {
                Ok(Some(reply)) => reply,
                Ok(None) => return Ok(false),
                Err(_) if self.sit_out(turn).await => continue,
                Err(failure) => {
                    self.recover(failure, turn).await?;
                    continue;
                }
            };
            turn.paused_for = None;
            self.note_answered(&reply, &mut turn.pressure);
            let (stop, calls) = (reply.stop, reply.calls().cloned().collect::<Vec<Call>>());
            match answer(&reply) {
                // A model may give its answer beside a last call, and then have nothing to add.
                text if calls.is_empty() && text.trim().is_empty() => {
                    turn.outcome.answer.get_or_insert_with(|| last_words.clone());
                }
                text if calls.is_empty() => turn.outcome.answer.get_or_insert_default().push_str(&text),
                text => last_words = text.trim().to_owned(),
            }
            self.take(reply, turn);
            self.engine.titling.consider(&session);
            match stop {
                Stop::Refusal => {
                    return Err(Failure::new(
                        ErrorClass::Model,
                        "the model declined to go on; reword the prompt, or choose another model with --model",
                    ));
                }
                _ if !calls.is_empty() => {
                    (continuations, at_boundary, turn.outcome.answer, turn.unanswered) = (0, true, None, None);
                    let before = session.journal.read(|state| state.size().tokens);
                    self.run_calls(&calls, turn).await.map_err(unrecorded)?;
                    if calls.len() > 1 {
                        self.share_room(before).await;
                    }
                    session.travel_light().await;
                    turn.looping.take().map_or(Ok(()), Err)?;
                }
                Stop::MaxTokens | Stop::Pause if continuations < MAX_CONTINUATIONS => {
                    continuations += 1;
                    session
                        .journal
                        .stage(Record::Note("Your reply was cut off. Go on from exactly where it stopped.".into()));
                }
                Stop::MaxTokens | Stop::Pause => {
                    let message = "the model's replies keep running into the output limit; raise its maxOutputTokens, or ask for less";
                    return Err(Failure::new(ErrorClass::OutputLimit, message));
                }
                _ if self.linger(turn).await? => {
                    (last_words, at_boundary) = (turn.outcome.answer.take().unwrap_or_default(), true);
                }
                _ if self.asks_for_verdict(turn, &mut misses) => {}
                Stop::EndTurn | Stop::StopSequence | Stop::ToolUse if self.meets_shape(turn, &mut misses)? => {
                    return Ok(true);
                }
                Stop::EndTurn | Stop::StopSequence | Stop::ToolUse => {}
            }
        }
    }

    /// Whether the answer can stand. If not, the model is told why, and the turn goes on.
    fn meets_shape(&self, turn: &mut Turn, misses: &mut u32) -> Result<bool, Failure> {
        // A blocked turn says what it needs, in words.
        let Some(shape) = turn.shape.as_ref().filter(|_| turn.unanswered.is_none()) else { return Ok(true) };
        match shape.check(turn.outcome.answer.as_deref().unwrap_or_default()) {
            Ok(value) => turn.outcome.structured = Some(value),
            Err(why) if *misses < SCHEMA_RETRIES => {
                (*misses, turn.outcome.answer) = (*misses + 1, None);
                self.session.journal.stage(Record::Note(format!(
                    "Your answer does not meet the schema: {why}. Answer again, with the JSON alone."
                )));
            }
            Err(why) => {
                return Err(Failure::new(
                    ErrorClass::SchemaUnmet,
                    format!("the answer did not meet the schema in {} tries: {why}", *misses + 1),
                ));
            }
        }
        Ok(turn.outcome.structured.is_some())
    }

    /// Stages a reply, and a row for each of its blocks.
    fn take(&self, reply: Reply, turn: &mut Turn) {
        let (journal, message_id) = (&self.session.journal, reply.id);
        for (block, content) in reply.blocks.iter().enumerate() {
            journal.show(match content {
                Block::Text { text, fields } => {
                    let phase = fields.get("phase").and_then(|phase| serde_json::from_value(phase.clone()).ok());
                    Row::Text {
                        message_id,
                        block,
                        text: text.clone(),
                        phase,
                        in_reply_to: std::mem::take(&mut turn.unreplied),
                    }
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
        if reply.calls().next().is_none() && !turn.unreplied.is_empty() {
            // A host learns only from a text row that its prompt has joined the turn.
            let in_reply_to = std::mem::take(&mut turn.unreplied);
            journal.show(Row::Text {
                message_id,
                block: reply.blocks.len(),
                text: String::new(),
                phase: None,
                in_reply_to,
            });
        }
        journal.show(Row::Step { message_id, model: reply.origin.model.clone(), stop: reply.stop, usage: reply.usage });
        journal.stage(Record::Replied(reply));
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
