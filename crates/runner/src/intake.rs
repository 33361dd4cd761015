//! Taking input from the queue: to start a turn, or to join one at a tool boundary.

use cinnabar_protocol::{
    Failure, InputId, Row,
    command::{self, Command},
    input::{Content, InputRow, Priority},
    row::{InReplyTo, ToolStatus},
    rpc::RpcError,
};
use cinnabar_session::{Part, Queued, Record, Shown, ToolResult, Work};
use cinnabar_tools::{Output, Prepared};

use crate::{
    Runner, commands,
    turn::{Turn, unrecorded},
};

impl Runner {
    fn is_command(&self, queued: &Queued) -> bool {
        commands::line_of(&self.session, &queued.work).is_some()
    }

    /// Whether it is for the model.
    pub(crate) fn is_prompt(&self, queued: &Queued) -> bool {
        matches!(queued.work, Work::Prompt { .. }) && !self.is_command(queued)
    }

    /// A prompt with a schema of its own needs an answer of its own.
    fn can_share(&self, queued: &Queued) -> bool {
        matches!(queued.work, Work::Prompt { schema: None, .. }) && self.is_prompt(queued)
    }

    /// Gives the runner its one prompt.
    pub async fn only(&mut self, prompt: String) -> Result<(), RpcError> {
        let row = InputRow::Prompt {
            content: Content::Text(prompt),
            schema: None,
            id: None,
            priority: None,
            sent_at: None,
            origin: None,
        };
        self.opening = Some(self.session.admit(row).await?);
        self.session.end_input();
        Ok(())
    }

    /// Waits for what starts the next turn: one input, or all the prompts that a compaction held or a dead runner left,
    /// with ours after them. It is none for a turn that is only to read what has come.
    pub(crate) async fn next_inputs(&mut self) -> Option<Vec<Queued>> {
        let session = std::sync::Arc::clone(&self.session);
        // A crew that a dead runner left working goes on, unless this run is only for a command.
        if !self.opening.as_ref().is_some_and(|opening| self.is_command(opening)) {
            session.dispatch();
        }
        loop {
            // Nothing is awaited from here to the turn's start, so a rewind never finds one about to begin.
            session.checkpoints.calm().await;
            if session.live().is_finishing {
                // Its crew may still be at work.
                session.halt.cancelled().await;
            }
            if session.is_stopped() {
                return None;
            }
            let (mut inputs, takes_all) = session.journal.read(|state| {
                let queue = &state.carry.queue;
                let left = queue
                    .iter()
                    .take_while(|queued| {
                        self.can_share(queued) && (self.has_held || session.given.recovered.contains(&queued.id))
                    })
                    .count();
                (queue.iter().take(left.max(1)).cloned().collect::<Vec<_>>(), left == queue.len())
            });
            let stands_alone = self.opening.as_ref().is_some_and(|opening| self.is_command(opening));
            let is_next = takes_all && (inputs.is_empty() || !stands_alone);
            inputs.extend(self.opening.take_if(|_| is_next));
            let is_compact = |queued: &Queued| {
                command::parse(&queued.work.text()).is_some_and(|(entry, _)| entry.command == Command::Compact)
            };
            self.has_held = inputs.first().is_some_and(|first| self.is_command(first) && is_compact(first));
            if !inputs.is_empty() || session.is_finished() {
                return Some(inputs).filter(|inputs| !inputs.is_empty());
            }
            if session.is_stirred() {
                return Some(inputs);
            }
            tokio::select! {
                () = session.stirring() => {}
                () = session.wake.notified() => {}
                () = session.halt.cancelled() => {}
                () = session.journal.catch_up() => {}
                () = session.tools.shells.one_ended() => {
                    self.report_shells();
                    if let Err(error) = session.journal.commit().await {
                        tracing::warn!(%error, "could not record a shell's end");
                    }
                }
            }
        }
    }

    /// Whether another turn will follow.
    pub fn has_more(&self) -> bool {
        !self.session.is_finished() || (self.opening.is_some() && !self.session.halt.is_cancelled())
    }

    pub(crate) fn take_prompt(&self, id: InputId, content: Vec<Part>, turn: &Turn) {
        let expansion =
            content.first().and_then(Part::as_text).and_then(|prompt| commands::expansion(&self.session, prompt));
        let expansion = expansion
            .into_iter()
            .chain(self.session.initial_prompt())
            .chain(self.session.procedure())
            .reduce(|one, more| one + "\n\n" + &more);
        self.session.begin_checkpoint(&id);
        self.session.journal.stage(Record::Input { id, turn_id: turn.outcome.turn_id, content, expansion });
    }

    /// At a tool boundary, the prompts that wait for one join the turn. None passes a command that was sent before it.
    pub(crate) async fn fold(&self, turn: &mut Turn) -> Result<(), Failure> {
        let joins = |queued: &&Queued| queued.priority == Priority::Next && self.is_prompt(queued);
        let mut joining =
            self.session.journal.read(|state| Vec::from_iter(state.carry.queue.iter().take_while(joins).cloned()));
        let screening = self.screen(&mut joining, turn).await;
        for Queued { id, sent_at, work, .. } in joining {
            if let Work::Prompt { content, .. } = work {
                self.take_prompt(id.clone(), content, turn);
                turn.unreplied.push(InReplyTo { id, at: sent_at });
            }
        }
        screening.record(&self.session, false)
    }

    /// The user typed this command, so the guard is not asked.  It has left the queue before it runs, and so runs once.
    pub(crate) async fn run_shell(&self, id: InputId, command: String, turn: &mut Turn) -> Result<bool, Failure> {
        let (journal, call_id) = (&self.session.journal, id.0);

        self.session.pass_gate(&turn.cancel).await;
        if turn.cancel.is_cancelled() {
            return Ok(false);
        }
        journal.stage(Record::Shown(Shown::Shell { call_id: call_id.clone(), command: command.clone() }));
        journal.stage(Record::Note(format!("The user runs this command:\n{command}")));
        journal.commit().await.map_err(unrecorded)?;
        let Output { status, text, effects, .. } =
            match self.view(&call_id, turn).map(|view| (Prepared::shell(&command, &view), view)) {
                Ok((Ok(prepared), view)) => match self.session.before_call(&prepared, &turn.cancel).await {
                    Some(writing) => {
                        let output = prepared.run(view).await;
                        self.session.after_call(writing).await;
                        output
                    }
                    None => Output { status: ToolStatus::Aborted, ..Output::ok("Interrupted before it started.") },
                },
                Ok((Err(error), _)) => Output { status: ToolStatus::Error, ..Output::ok(format!("{error:#}")) },
                Err(output) => output,
            };
        journal.stage(Record::Note(format!("It printed:\n{}", text.replace("system-reminder", "system reminder"))));
        journal.show(Row::CommandOutput { command: command.clone(), text: text.clone() });
        // No call of the model's has this id, so the model does not read this result.
        let mut result = ToolResult { effects, ..ToolResult::new(&call_id, status, &text) };
        result.effects.extend(self.session.check_of(&command, &result).map(cinnabar_session::Effect::Checked));
        self.show_effects(&result);
        journal.stage(Record::ToolEnded(result));
        turn.outcome.answer = Some(text);
        Ok(status != ToolStatus::Aborted)
    }
}
