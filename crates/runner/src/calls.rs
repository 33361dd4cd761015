//! The one path of a tool call: check its input, run its hooks, judge it, record the intent, run it, record the result.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use cinnabar_protocol::{
    ErrorClass, Failure, Kind, Row,
    row::{Task, TaskState, TaskStatus, ToolStatus, ToolUpdate},
};
use cinnabar_session::{Call, Effect, Record, ToolResult, store};
use cinnabar_tools::{Access, Audience, Output, Prepared, View};
use futures_util::{StreamExt, stream};

use crate::{Host, Runner, repeats, rewind::Writing, turn::Turn};

/// How many reads run at once.
const CONCURRENCY: usize = 8;

/// A call that is ready to run, or that has its result already.
enum Slot {
    Ready(Prepared, Box<View>),
    Settled(Output),
}

/// The windows that show a call.
struct Windows {
    host: Arc<dyn Host>,
    call_id: String,
}

impl Audience for Windows {
    fn is_watching(&self) -> bool {
        self.host.is_watched()
    }

    fn glimpse(&self, text: String) {
        self.host.glimpse(&self.call_id, text);
    }
}

fn failed(status: ToolStatus, text: String) -> Output {
    Output { status, ..Output::ok(text) }
}

impl Runner {
    /// Adjacent read-only calls run together, and any other alone. After an interrupt the rest stay open.
    pub(crate) async fn run_calls(&self, calls: &[Call], turn: &mut Turn) -> store::Result<()> {
        let mut batch = Vec::new();
        for call in calls {
            let mut slot = self.prepare(call, turn);
            let is_alone = matches!(&slot, Slot::Ready(prepared, _) if !prepared.access.is_read_only());
            if is_alone && !batch.is_empty() {
                // It must see what the reads before it have seen.
                self.run_batch(std::mem::take(&mut batch), turn).await?;
                slot = self.prepare(call, turn);
            }
            self.session.pass_gate(&turn.cancel).await;
            if turn.cancel.is_cancelled() {
                break;
            }
            if let Slot::Ready(prepared, view) = slot {
                slot = match self.before_tool(call, prepared, &view, turn).await {
                    Ok(prepared) => Slot::Ready(prepared, view),
                    Err(output) => Slot::Settled(output),
                };
            }
            // Before an ask, which would be in vain, and after it, since a lease can be taken meanwhile.
            slot = self.unless_leased(slot).await;
            if let Slot::Ready(prepared, view) = slot {
                let asked = self.session.journal.read(|state| state.seq);
                slot = match self.judge(call, prepared, &view, turn).await? {
                    Ok(prepared) => Slot::Ready(prepared, view),
                    Err(refusal) => Slot::Settled(failed(ToolStatus::Refused, refusal)),
                };
                if asked != self.session.journal.read(|state| state.seq) {
                    slot = self.unless_leased(slot).await;
                }
            }
            // An ask can outlast the shutting of the gate.
            self.session.pass_gate(&turn.cancel).await;
            batch.push((call, slot));
            if is_alone || turn.stop_after_call {
                self.run_batch(std::mem::take(&mut batch), turn).await?;
            }
            if turn.stop_after_call {
                turn.cancel.cancel();
            }
        }
        self.run_batch(batch, turn).await
    }

    async fn unless_leased(&self, slot: Slot) -> Slot {
        let Slot::Ready(Prepared { access: Access::Write(file), .. }, _) = &slot else { return slot };
        self.session.lease_refusal(file).await.map_or(slot, |why| Slot::Settled(failed(ToolStatus::Refused, why)))
    }

    /// The session as a call sees it, or the result of a call that cannot run.
    pub(crate) fn view(&self, call_id: &str, turn: &Turn) -> Result<View, Output> {
        let (session, tools) = (Arc::clone(&self.session), &self.session.tools);
        let (entered, seen, serial) =
            session.journal.read(|state| (state.carry.shell_folder.clone(), Arc::clone(&state.seen), state.seq));
        let folder = entered.map_or_else(|| session.place(), PathBuf::from);
        if !folder.is_dir() {
            return Err(self.take_refuge(&folder));
        }
        let audience = Arc::new(Windows { host: Arc::clone(&session.journal.host), call_id: call_id.to_owned() });
        let (own_id, call_id, ticks) = (call_id.to_owned(), call_id.to_owned(), AtomicU64::new(0));
        let printed = AtomicU64::new(0);
        let progress = Arc::new(move |update: ToolUpdate| {
            if update.bytes.is_some_and(|bytes| printed.swap(bytes, Ordering::Relaxed) != bytes) {
                session.journal.note_progress();
            }
            let line = update.line.as_deref().map(|line| session.tools.secrets.mask(line).into_owned());
            let tick = ticks.fetch_add(1, Ordering::Relaxed) + 1;
            session.journal.show_now(Row::ToolUpdate(ToolUpdate { call_id: own_id.clone(), tick, line, ..update }));
        });
        Ok(View {
            context: Arc::clone(tools),
            folder,
            seen,
            call_id,
            serial,
            cancel: turn.cancel.clone(),
            progress,
            audience,
            veil: Arc::default(),
        })
    }

    /// Running a call anyway, in another folder than the model thinks, could destroy something.
    fn take_refuge(&self, gone: &Path) -> Output {
        let (own, place) = (&self.session.tools.folder, self.session.place());
        if self.session.mate().is_some_and(|mate| mate.rights.is_isolated) && !place.is_dir() {
            return failed(
                ToolStatus::Error,
                format!("Not run: your worktree {} is gone. Report that.", place.display()),
            );
        }
        let has_lost_worktree = place != *own && !place.is_dir();
        let start = if has_lost_worktree { own } else { &place };
        let refuge = start.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("/")).display();
        let text = format!("Not run: the current folder {} is gone. It is now {refuge}; call again.", gone.display());
        let mut output = failed(ToolStatus::Error, text);
        if has_lost_worktree {
            self.session
                .journal
                .warn(format!("the worktree {} is gone, so the session goes on in {refuge}", place.display()));
            output.text += " That is the main checkout: the session is no longer in a worktree.";
            output.effects.push(Effect::Moved(None));
        }
        output.with(Effect::Entered(refuge.to_string()))
    }

    fn prepare(&self, call: &Call, turn: &Turn) -> Slot {
        let ready = self.view(&call.id, turn).and_then(|view| match self.session.tools.roster.prepare(call, &view) {
            Ok(prepared) => Ok(Slot::Ready(prepared, Box::new(view))),
            Err(error) => Err(failed(ToolStatus::Error, format!("{error:#}"))),
        });
        ready.unwrap_or_else(Slot::Settled)
    }

    async fn run_batch(&self, batch: Vec<(&Call, Slot)>, turn: &mut Turn) -> store::Result<()> {
        if turn.cancel.is_cancelled() {
            return Ok(());
        }
        let (journal, (calls, slots)): (_, (Vec<&Call>, Vec<Slot>)) =
            (&self.session.journal, batch.into_iter().unzip());
        // A call that may write is alone in its batch.
        let may_write = matches!(&slots[..], [Slot::Ready(prepared, _)] if !prepared.access.is_read_only());
        let writing = match &slots[..] {
            [Slot::Ready(prepared, _)] => self.session.before_call(prepared, &turn.cancel).await,
            _ => Some(Writing::Nothing),
        };
        let Some(writing) = writing else { return Ok(()) };
        let (mut hooked, mut has_intent, mut width) = (Vec::new(), false, CONCURRENCY);
        for (place, (call, slot)) in calls.iter().zip(&slots).enumerate() {
            let Slot::Ready(prepared, view) = slot else { continue };
            hooked.extend(self.session.for_after_tool(prepared, view).map(|details| (place, details)));
            prepared.warm(view);
            tracing::debug!(tool = prepared.tool, call = call.id, "running");
            if matches!(prepared.access, Access::Crew(_)) {
                // The letter that it posts is its intent, and it mostly waits.
                width += 1;
            } else {
                journal.stage(Record::ToolStarted { call_id: call.id.clone() });
                has_intent = true;
            }
        }
        if has_intent {
            journal.commit().await?;
        }
        let runs: Vec<_> = slots.into_iter().map(run).collect();
        let outputs: Vec<Output> = stream::iter(runs).buffered(width).collect().await;
        // Before the checkpoint looks, so that what a formatter does to an edited file counts as part of the edit.
        for (place, details) in hooked {
            self.after_tool(calls[place], details, &outputs[place], turn).await;
        }
        self.session.after_call(writing).await;
        for (call, output) in calls.into_iter().zip(outputs) {
            self.record(call, output, turn).await?;
        }
        if may_write {
            self.session.look_after_check();
        }
        Ok(())
    }

    async fn record(
        &self,
        call: &Call,
        Output { status, text, pictures, effects }: Output,
        turn: &mut Turn,
    ) -> store::Result<()> {
        let mut result = ToolResult { effects, ..ToolResult::new(&call.id, status, text) };
        for picture in pictures {
            result.images.push(self.session.journal.keep(picture).await?);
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
        self.session.note_check(call, &mut result);
        turn.add_hook_context(&call.id, &mut result.text);
        self.end_call(result);
        Ok(())
    }

    pub(crate) fn end_call(&self, result: ToolResult) {
        let journal = &self.session.journal;
        journal.show(Row::ToolResult {
            call_id: result.call_id.clone(),
            status: result.status,
            output: result.text.clone(),
        });
        self.show_effects(&result);
        journal.stage(Record::ToolEnded(result));
    }

    /// Carries the effects of a result to the host, and a move to the guard.
    pub(crate) fn show_effects(&self, result: &ToolResult) {
        for effect in &result.effects {
            self.session.journal.show(match effect {
                Effect::Todos(_) => Row::MissionUpdated,
                Effect::ShellStarted { shell, command, watch } => Row::Task(Task {
                    call_id: Some(result.call_id.clone()),
                    description: Some(watch.as_ref().unwrap_or(command).clone()),
                    ..task(*shell, watch.is_some(), None)
                }),
                Effect::Moved(worktree) => {
                    self.session.catch_up();
                    self.session.follow(worktree.as_ref());
                    self.session.take_baseline();
                    continue;
                }
                Effect::Checked(_)
                | Effect::Saw { .. }
                | Effect::Entered(_)
                | Effect::Changed(_)
                | Effect::Heard(_) => continue,
            });
        }
    }

    /// Tells the user and the model of each change to a protected file that has been undone.
    pub(crate) fn report_breaches(&self) {
        for report in self.session.tools.take_breaches() {
            let note =
                format!("{report}. If you need that change, make it with Edit or ask for the sandbox to be off.");
            self.session.journal.stage(Record::Note(note.replace("system-reminder", "system reminder")));
            self.session.journal.warn(report);
        }
    }

    /// Stages the end of each background shell that has ended.
    pub(crate) fn report_shells(&self) {
        self.report_breaches();
        let all = self.session.tools.shells.take_ended();
        if !all.is_empty() {
            self.session.catch_up();
            self.session.rest_if_idle();
        }
        for ended in all {
            // A program would not expect a turn that it did not start, so one comes only as a last resort.
            let (given, is_unasked) =
                (&self.session.given, ended.status != TaskStatus::Stopped && !ended.note.is_empty());
            if is_unasked {
                self.session.nudge_in(if given.launch.kind == Kind::Oculus {
                    Duration::ZERO
                } else {
                    given.notice_deadline
                });
            }
            self.session.journal.stage(Record::ShellEnded { shell: ended.shell, note: ended.note });
            self.session.journal.show(Row::Task(task(ended.shell, ended.is_monitor, Some(ended.status))));
        }
    }
}

fn task(shell: u64, is_monitor: bool, status: Option<TaskStatus>) -> Task {
    let state = if status.is_some() { TaskState::Ended } else { TaskState::Started };
    let task_type = if is_monitor { "monitor" } else { "shell" }.to_owned();
    Task { state, task_id: shell.to_string(), task_type, call_id: None, description: None, status }
}

async fn run(slot: Slot) -> Output {
    match slot {
        Slot::Ready(prepared, view) => prepared.run(*view).await,
        Slot::Settled(output) => output,
    }
}
