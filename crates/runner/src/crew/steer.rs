//! Messaging, stopping and resuming crewmates, for an agent's tools and for the host alike.

use anyhow::{Context, Result, ensure};
use cinnabar_protocol::{
    InputId, SessionId,
    crew::{AgentResumeResult, AgentStopResult, Fallback, MateState, StopReceipt, StoppedKind},
    method::AgentParams,
    rpc::{RefusalKind, RpcError},
};
use cinnabar_session::{
    crew::{Letter, LetterKind, Mate},
    text,
    workflow::Run,
};
use cinnabar_tools::{
    View,
    crew::{LAUNCH_TOOL, WORKFLOW_TOOL, WorkflowOrder},
};

use super::post::letter;
use crate::Session;

/// How many names a refusal lists.
const NAMED: usize = 20;
/// What comes before a service's name in the id of its row.
pub const SERVICE: &str = "service/";

#[derive(Clone, Copy)]
pub enum Actor<'a> {
    /// This session's model, in that call.
    Agent(&'a View),
    /// With the id that the host gave its input.
    User(Option<&'a InputId>),
}

pub struct Sent {
    pub words: String,
    /// The receiver as it was before, unless that is the lead.
    receiver: Option<Mate>,
    has_moved: bool,
}

pub(super) fn refused(why: anyhow::Error) -> RpcError {
    RpcError::refused(RefusalKind::Agent, format!("{why:#}"))
}

impl Session {
    fn find_mate(&self, name: &str) -> Result<Mate> {
        self.roll(|crew| {
            crew.named(name).cloned().with_context(|| {
                let known =
                    crew.roll.iter().rev().take(NAMED).map(|mate| mate.name.clone().unwrap_or(mate.id.to_string()));
                let known = Vec::from_iter(known.chain(["main".to_owned()])).join(", ");
                format!("there is no agent `{}`; this session has {known}", text::headline(name, 100))
            })
        })
    }

    pub(crate) async fn message(&self, actor: Actor<'_>, to: &str, message: &str) -> Result<Sent> {
        let (lead, parent) = (self.lead().id(), self.mate().map(|mate| mate.descent.parent));
        let id = match &to.trim().to_lowercase()[..] {
            "main" => parent.unwrap_or(lead),
            name if name == "lead" || name.parse() == Ok(lead) => lead,
            _ => self.find_mate(to)?.id,
        };
        ensure!(id != self.id(), "`{}` is you", to.trim());
        // What follows is decided without a wait, so it still holds when the letter is posted.
        let mut slip = match actor {
            Actor::Agent(view) => Some(self.slip(&view.call_id, "").await?),
            Actor::User(_) => None,
        };
        let receiver = self.roll(|crew| crew.mate(id).cloned());
        if let (Actor::Agent(view), Some(mate)) = (actor, &receiver)
            && let Some(ceiling) = self.fire_ceiling(&view.call_id)
        {
            let mode = mate.rights.mode.into_iter().fold(self.config().mode, super::narrower);
            ensure!(super::narrower(mode, ceiling) == mode, "{} may do more than this schedule may", mate.label());
        }
        let ended = receiver.as_ref().filter(|mate| !mate.is_running());
        let refuge = ended.and_then(|mate| self.displaced(mate));
        let mut words = match (&receiver, ended) {
            (_, Some(mate)) => {
                let why = mate.reason.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
                format!(
                    "{} ({id}) is resumed with this message. Its earlier run had {}{why}.",
                    mate.label(),
                    ending(mate)
                )
            }
            (Some(mate), None) => format!("Sent. {} reads it at its next step.", mate.label()),
            (None, _) => "Sent.".to_owned(),
        };
        if let Some((mate, refuge)) = ended.zip(refuge.as_ref()) {
            let how = if mate.rights.is_isolated { ", where it can only read" } else { "" };
            words += &format!(" Its folder {} is gone, so it works in {}{how}.", mate.place(), refuge.folder);
        }
        let (from, input) = match actor {
            Actor::Agent(_) => (Some(self.id()), None),
            Actor::User(input) => (None, input.cloned()),
        };
        let is_order = from.is_none_or(|from| receiver.as_ref().is_some_and(|mate| mate.descent.parent == from));
        let sender = self.mate().map_or("the lead".to_owned(), |mate| format!("{} ({})", mate.label(), mate.id));
        let kind = if is_order { LetterKind::Order } else { LetterKind::Message };
        let message = letter(from, id, kind, format!("Message from {sender}"), message.to_owned());
        self.check_letter(&message)?;
        slip.iter_mut().for_each(|slip| slip.text.clone_from(&words));
        self.post(message, slip, input);
        if let Some(mate) = ended.filter(|_| from != Some(lead)) {
            let heading =
                format!("{} ({id}) has been resumed by {}.", mate.label(), from.map_or("the user", |_| &sender));
            self.post(
                Letter { wakes: false, ..letter(None, lead, LetterKind::Notice, heading, String::new()) },
                None,
                None,
            );
        }
        self.deliver().await?;
        Ok(Sent { words, receiver, has_moved: refuge.is_some() })
    }

    /// Returns once the end is recorded.
    pub(super) async fn stop_task(&self, actor: Actor<'_>, task: &str, note: Option<&str>) -> Result<AgentStopResult> {
        let result =
            |kind, status: &str| AgentStopResult { receipt: StopReceipt::Applied, kind, status: status.to_owned() };
        if let (Actor::User(_), Some(name)) = (actor, task.strip_prefix(SERVICE)) {
            return self.tools.services.stop(name).await.map(|_| result(StoppedKind::Task, "stopped"));
        }
        let (owner, number) = task.trim().split_once('/').filter(|_| self.member.is_none()).unzip();
        if let Ok(shell) = number.unwrap_or(task.trim()).parse() {
            let is_stopped = match owner {
                Some(owner) => {
                    owner.parse().ok().and_then(|id| self.crewmate(id)).is_some_and(|it| it.tools.shells.stop(shell))
                }
                None => self.tools.shells.stop(shell),
            };
            ensure!(is_stopped, "no background command with the id {} is running", text::headline(task, 100));
            return Ok(result(StoppedKind::Task, "stopped"));
        }
        let by = match actor {
            Actor::Agent(_) => self.mate().map_or("the lead", Mate::label),
            Actor::User(_) => "the user",
        };
        let note = note
            .filter(|note| !note.trim().is_empty())
            .map(|note| format!(", who says: {}", text::headline(note, 500)));
        let why = self.tools.secrets.mask(&format!("stopped by {by}{}", note.unwrap_or_default())).into_owned();
        if let Some(run) = self.run_named(task).filter(|_| self.member.is_none()) {
            ensure!(self.stop_hand(run, &why), "that workflow is not running");
            self.until(|| !self.is_being_stopped(run)).await;
            return Ok(result(
                StoppedKind::Workflow,
                self.look_at_run(run, |run| run.state.word()).unwrap_or_default(),
            ));
        }
        let mate = self.find_mate(task)?;
        let is_below = self.roll(|crew| crew.line(mate.id).any(|above| above.descent.parent == self.id()));
        ensure!(is_below, "an agent stops only the crewmates that it has launched, and theirs");
        ensure!(self.stop_hand(mate.id, &why), "{} had {} already", mate.label(), ending(&mate));
        self.until(|| !self.is_being_stopped(mate.id)).await;
        Ok(result(StoppedKind::Agent, self.find_mate(&mate.id.to_string())?.state.word()))
    }

    pub(super) fn stop_hand(&self, id: SessionId, why: &str) -> bool {
        let mut hands = self.hands();
        let Some(hand) = hands.get_mut(&id) else { return false };
        hand.stopped_by.get_or_insert_with(|| why.to_owned());
        hand.stop.cancel();
        true
    }

    /// Stops the crewmates that `parent` has launched, or else all, and the workflows.
    pub(crate) fn stop_below(&self, parent: Option<SessionId>, why: &str) {
        self.running_runs().into_iter().filter(|_| parent.is_none()).for_each(|run| _ = self.stop_hand(run, why));
        let is_below = |mate: &&Mate| mate.is_running() && parent.is_none_or(|parent| mate.descent.parent == parent);
        for id in self.roll(|crew| Vec::from_iter(crew.roll.iter().filter(is_below).map(|mate| mate.id))) {
            self.stop_hand(id, why);
        }
    }

    pub async fn stop_agent(&self, AgentParams { agent_id, note }: AgentParams) -> Result<AgentStopResult, RpcError> {
        self.stop_task(Actor::User(None), &agent_id, note.as_deref()).await.map_err(refused)
    }

    pub async fn resume_agent(
        &self,
        AgentParams { agent_id, note }: AgentParams,
    ) -> Result<AgentResumeResult, RpcError> {
        if let Some(run) = self.run_named(&agent_id) {
            let is_done =
                |run: &Run| run.state == MateState::Finished && run.errands.iter().all(|it| it.failure().is_none());
            if self.look_at_run(run, is_done) == Some(true) {
                return Err(refused(anyhow::anyhow!("that workflow has finished, and none of its agents has failed")));
            }
            let order = WorkflowOrder { resume_from_run_id: Some(agent_id), ..WorkflowOrder::default() };
            let note = Some(self.begin_run(order, None).await.map_err(refused)?);
            let output_file = Some(self.journal.store().whereabouts(self.id()).unwrap_or_default());
            let (queued, recorded_cwd, cwd_fallback) = Default::default();
            return Ok(AgentResumeResult { agent_id: run, queued, output_file, note, recorded_cwd, cwd_fallback });
        }
        let id = self.find_mate(&agent_id).map_err(refused)?.id;
        let note =
            note.filter(|note| !note.trim().is_empty()).unwrap_or_else(|| "Go on from where you were.".to_owned());
        let Sent { words, receiver, has_moved } =
            self.message(Actor::User(None), &id.to_string(), &note).await.map_err(refused)?;
        let ended = receiver.filter(|mate| !mate.is_running());
        Ok(AgentResumeResult {
            agent_id: id,
            queued: ended.is_none().then_some(true),
            output_file: ended.as_ref().map(|_| self.crew_store().whereabouts(id).unwrap_or_default()),
            note: ended.as_ref().map(|_| words),
            recorded_cwd: ended.filter(|_| has_moved).map(|mate| mate.place().to_owned()),
            cwd_fallback: has_moved.then_some(Fallback::ParentDirectory),
        })
    }

    /// A host's note for a crewmate. Returns false if its id has been taken before.
    pub(crate) async fn note_to(&self, to: &str, note: &str, id: Option<InputId>) -> Result<bool, RpcError> {
        if id.as_ref().is_some_and(|id| self.journal.read(|state| state.inputs.contains_key(id))) {
            return Ok(false);
        }
        self.message(Actor::User(id.as_ref()), to, note).await.map(|_| true).map_err(refused)
    }

    pub(crate) async fn clear_crewmate(&self, id: SessionId) -> Result<(), RpcError> {
        if self.look_at_run(id, |_| ()).is_some() {
            return self.forget_run(id).await.map_err(refused);
        }
        let mate = self.find_mate(&id.to_string()).map_err(refused)?;
        if mate.is_running() {
            return Err(refused(anyhow::anyhow!("{} is still running; stop it first", mate.label())));
        }
        self.enrol(Mate { is_cleared: true, ..mate });
        self.record().await
    }

    /// Offers the tools that the lead's switches allow.
    pub(crate) fn follow_switches(&self) {
        let switches = self.lead().config().switches;
        let tools = [(switches.subagents, LAUNCH_TOOL), (switches.workflows, WORKFLOW_TOOL)];
        self.tools
            .roster
            .switch_off(tools.into_iter().filter(|(switch, _)| !switch.on).map(|(_, tool)| tool).collect());
    }
}

/// As words that follow "had".
fn ending(mate: &Mate) -> String {
    use cinnabar_protocol::crew::MateState::{Interrupted, Stopped};
    format!("{}{}", if matches!(mate.state, Stopped | Interrupted) { "been " } else { "" }, mate.state.word())
}
