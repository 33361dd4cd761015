//! The one path of a tool call: check its input, judge it, record the intent, run it, record the result.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use cinnabar_protocol::{Denial, ErrorClass, Failure, Row, row::ToolStatus};
use cinnabar_session::{Call, Effect, Image, Record, ToolResult, store};
use cinnabar_tools::{Access, Output, Prepared, Verdict, View};
use futures_util::{StreamExt, stream};

use crate::{Answer, Ask, Runner, repeats, turn::Turn};

/// How many reads run at once.
const CONCURRENCY: usize = 8;

/// A call that is ready to run, or that has its result already.
enum Slot {
    Ready(Prepared, View),
    Settled(Output),
}

fn settled(status: ToolStatus, text: String) -> Slot {
    Slot::Settled(Output { status, ..Output::ok(text) })
}

impl Runner {
    /// Adjacent read-only calls run together, and any other alone. After an interrupt the rest stay open.
    pub(crate) async fn run_calls(&mut self, calls: &[Call], turn: &mut Turn) -> store::Result<()> {
        let mut batch = Vec::new();
        for call in calls {
            let mut slot = self.prepare(call);
            let is_alone = matches!(&slot, Slot::Ready(prepared, _) if !prepared.access.is_read_only());
            if is_alone && !batch.is_empty() {
                // It must see what the reads before it have seen.
                self.run_batch(std::mem::take(&mut batch), turn).await?;
                slot = self.prepare(call);
            }
            if turn.cancel.is_cancelled() {
                break;
            }
            batch.push((call, self.judge(call, slot, turn).await?));
            if is_alone {
                self.run_batch(std::mem::take(&mut batch), turn).await?;
            }
        }
        self.run_batch(batch, turn).await
    }

    fn prepare(&self, call: &Call) -> Slot {
        let state = &self.journal.state;
        let folder = state.carry.shell_folder.as_ref().map_or_else(|| self.tools.folder.clone(), PathBuf::from);
        if !folder.is_dir() {
            // Running it anyway, in another folder than the model thinks, could destroy something.
            let refuge =
                self.tools.folder.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("/")).display();
            let text =
                format!("Not run: the current folder {} is gone. It is now {refuge}; call again.", folder.display());
            return Slot::Settled(Output {
                status: ToolStatus::Error,
                ..Output::ok(text).with(Effect::Entered(refuge.to_string()))
            });
        }
        let (context, seen) = (Arc::clone(&self.tools), Arc::clone(&state.seen));
        let view = View { context, folder, seen, serial: state.seq, cancel: Default::default() };
        match self.tools.roster.prepare(call, &view) {
            Ok(prepared) => Slot::Ready(prepared, view),
            Err(error) => settled(ToolStatus::Error, format!("{error:#}")),
        }
    }

    async fn judge(&mut self, call: &Call, slot: Slot, turn: &mut Turn) -> store::Result<Slot> {
        let Slot::Ready(prepared, _) = &slot else { return Ok(slot) };
        let refusal = match self.tools.guard.judge(prepared.tool, &prepared.access) {
            Verdict::Allow => return Ok(slot),
            Verdict::Deny { reason } => format!("Refused: {reason}. Do not work around it."),
            Verdict::Ask { reason, grants } => {
                self.journal.stage(Record::Asked { call_id: call.id.clone(), reason: reason.clone() });
                match self
                    .ask(&Ask { tool: prepared.tool, input: &prepared.input, reason: &reason, grants: &grants }, turn)
                    .await?
                {
                    Answer::Once => return Ok(slot),
                    Answer::Session => {
                        for rule in grants.into_iter().filter(|rule| self.tools.guard.grant(rule).is_ok()) {
                            self.journal.stage(Record::Granted(rule));
                        }
                        return Ok(slot);
                    }
                    Answer::Deny(words) if words.is_empty() => "Refused by the user. Do not work around it.".to_owned(),
                    Answer::Deny(words) => {
                        format!("Refused by the user, who says: {}", self.tools.secrets.mask(&words))
                    }
                    // The batch will find the turn interrupted, and run nothing.
                    Answer::Unanswered if turn.cancel.is_cancelled() => return Ok(slot),
                    Answer::Unanswered => {
                        turn.unanswered = Some(blocked(prepared.tool, &reason, &grants));
                        format!(
                            "Refused: it needs approval ({reason}), and no one is there to give it. Do what you can without it, and say what you need."
                        )
                    }
                }
            }
        };
        turn.outcome.denials.push(Denial {
            tool: prepared.tool.to_owned(),
            call_id: call.id.clone(),
            input: prepared.input.clone(),
        });
        Ok(settled(ToolStatus::Refused, refusal))
    }

    async fn ask(&mut self, ask: &Ask<'_>, turn: &Turn) -> store::Result<Answer> {
        if !self.journal.host.can_answer() {
            return Ok(Answer::Unanswered);
        }
        self.journal.commit().await?;
        Ok(turn.cancel.run_until_cancelled(self.journal.host.ask(ask)).await.unwrap_or(Answer::Unanswered))
    }

    async fn run_batch(&mut self, batch: Vec<(&Call, Slot)>, turn: &mut Turn) -> store::Result<()> {
        if turn.cancel.is_cancelled() {
            return Ok(());
        }
        let (calls, slots): (Vec<&Call>, Vec<Slot>) = batch.into_iter().unzip();
        for (call, slot) in calls.iter().zip(&slots) {
            let Slot::Ready(prepared, _) = slot else { continue };
            if matches!(prepared.access, Access::Shell { .. }) {
                self.tools.shells.warm();
            }
            tracing::debug!(tool = prepared.tool, call = call.id, "running");
            self.journal.stage(Record::ToolStarted { call_id: call.id.clone() });
        }
        if slots.iter().any(|slot| matches!(slot, Slot::Ready(..))) {
            self.journal.commit().await?;
        }
        let runs: Vec<_> = slots.into_iter().map(|slot| run(slot, turn.cancel.clone())).collect();
        let outputs: Vec<Output> = stream::iter(runs).buffered(CONCURRENCY).collect().await;
        for (call, output) in calls.into_iter().zip(outputs) {
            self.record(call, output, turn).await?;
        }
        Ok(())
    }

    async fn record(
        &mut self,
        call: &Call,
        Output { status, text, picture, effects }: Output,
        turn: &mut Turn,
    ) -> store::Result<()> {
        let mut result = ToolResult { effects, ..ToolResult::new(&call.id, status, text) };
        if let Some(picture) = picture {
            let blob = self.journal.put_blob(picture.bytes).await?;
            result.images.push(Image { name: picture.name, media_type: picture.media_type.to_owned(), blob });
        }
        let failures = turn.repeats.note(call, turn.outcome.steps, status == ToolStatus::Ok);
        if failures >= repeats::STOP_AT {
            let message = format!(
                "stopped, since the model made the same failing {} call {failures} times; continue with -c and a hint",
                call.name
            );
            turn.looping = Some(Failure::new(ErrorClass::LoopStopped, message));
        } else if failures >= repeats::WARN_AT {
            result.text += &format!(
                "\n[This same call has failed {failures} times, and at {} the turn is stopped. Try another way.]",
                repeats::STOP_AT
            );
        }
        self.end_call(result);
        Ok(())
    }

    pub(crate) fn end_call(&mut self, result: ToolResult) {
        self.journal.show(Row::ToolResult {
            call_id: result.call_id.clone(),
            status: result.status,
            output: result.text.clone(),
        });
        self.journal.stage(Record::ToolEnded(result));
    }
}

async fn run(slot: Slot, cancel: tokio_util::sync::CancellationToken) -> Output {
    match slot {
        Slot::Ready(prepared, view) => prepared.run(View { cancel, ..view }).await,
        Slot::Settled(output) => output,
    }
}

fn blocked(tool: &str, reason: &str, grants: &[String]) -> Failure {
    let quoted: Vec<String> = grants.iter().map(|rule| format!("'{rule}'")).collect();
    let remedy = match &quoted[..] {
        [] => "on a terminal, where you are asked".to_owned(),
        rules => format!("and --allowed-tools {}, or a wider --mode", rules.join(" ")),
    };
    Failure::new(
        ErrorClass::Blocked,
        format!("{tool} needs approval ({reason}) and no one could give it; continue with -c {remedy}"),
    )
}
