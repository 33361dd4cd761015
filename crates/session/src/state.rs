//! The fold from records to a session's state. It is the same live and on resume.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use cinnabar_protocol::{ErrorClass, Failure, InputId, Usage, Worktree, crew::Spent, row::ToolStatus};
use serde::{Deserialize, Serialize};

use crate::{
    Block, Boundary, Brief, Cause, Config, Effect, Entry, Fact, Header, Kept, Lore, Naming, Part, Prune, Queued,
    Record, Reply, SessionRules, Todo, ToolResult, Topic, Transcript,
    crew::{Crew, LetterKind},
    naming,
    size::{self, Count, Size},
    text,
};

const CUT_RUNNING: &str = "Interrupted: the session stopped while this call ran, so its outcome is unknown. It was not \
                           run again. Check what it did before you repeat it.";
const CUT_WAITING: &str = "Not run: the turn ended before this call started.";
const PROMPT_LABEL_CHARS: usize = 200;
const LAST_WORDS_BYTES: usize = 600;

/// The part of the state that outlasts a fresh start of the context. Damage can take any record, so each is optional.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Carry {
    pub header: Option<Header>,
    pub config: Option<Config>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deferred: Option<Box<Config>>,
    pub brief: Option<Brief>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binding: Option<crate::diagnosis::Binding>,
    /// The user's own.
    pub title: Option<String>,
    pub naming: Naming,
    /// The first line of the first prompt that had more than a slash command.
    pub first_prompt: Option<String>,
    pub prompted: bool,
    /// Its first prompt was a schedule's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub scheduled: bool,
    pub replied: bool,
    /// Nothing has happened but a refused sign-in, so there is nothing to continue.
    pub husk: bool,
    pub todos: Vec<Todo>,
    pub rules: SessionRules,
    /// Waiting input, in the order in which it will run.
    pub queue: Vec<Queued>,
    /// The shell's folder, once it has left the session's.
    pub shell_folder: Option<String>,
    /// The command of each background shell that has not been reported as ended.
    pub shells: BTreeMap<u64, String>,
    pub worktree: Option<Worktree>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contract: Option<crate::Contract>,
    pub totals: Totals,
    pub check: Option<crate::Check>,
    /// The command line of each kind of check that has failed, and has not passed since.
    pub failing: BTreeMap<String, String>,
    /// The end of the latest reply that had text.
    pub last_words: String,
    pub recap: Recap,
    #[serde(skip_serializing_if = "Crew::is_empty")]
    pub crew: Crew,
    pub turns_ended: u64,
    /// Why the last turn did not complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

/// How things stood when the last turn ended. A listing shows this, so that no step has to describe the session again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recap {
    pub last_words: String,
    pub lines_added: u64,
    pub lines_removed: u64,
}

/// What the whole session has used and changed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub steps: u64,
    /// The requests for a summary, which are in the usage and the cost but are not steps.
    pub summaries: u64,
    pub usage: Usage,
    pub cost_usd: f64,
    pub unpriced_steps: u64,
    pub lines_added: u64,
    pub lines_removed: u64,
    /// The most by which a request has turned out larger than was expected, in tokens.
    pub underestimate: u64,
}

impl Totals {
    pub fn spent(&self) -> Spent {
        let (calls, unpriced_calls) = (self.steps + self.summaries, self.unpriced_steps);
        Spent { usage: self.usage, cost_usd: self.cost_usd, calls, unpriced_calls }
    }

    fn spend(&mut self, usage: Usage, cost_usd: Option<f64>) {
        self.usage += usage;
        self.cost_usd += cost_usd.unwrap_or(0.0);
        self.unpriced_steps += u64::from(cost_usd.is_none());
    }
}

impl Carry {
    /// The folder that the session's tools work in.
    pub fn place(&self) -> Option<&str> {
        let own = self.config.as_ref().map(|config| &config.folder[..]);
        self.worktree.as_ref().map(|worktree| &worktree.path[..]).or(own)
    }

    /// The target, if this is a debug session.
    pub fn debugs(&self) -> Option<cinnabar_protocol::SessionId> {
        self.binding.as_ref().map(|binding| binding.target)
    }

    /// With the changes that waited for the end of a turn which its runner did not live to see.
    pub fn settled_config(&self) -> Option<Config> {
        let config = self.config.clone()?;
        let Some(next) = &self.deferred else { return Some(config) };
        Some(Config { model: next.model.clone(), effort: next.effort, switches: next.switches, ..config })
    }

    pub fn is_crewmate(&self) -> bool {
        self.header.as_ref().is_some_and(|header| header.descent.is_some())
    }

    pub fn has_messages(&self) -> bool {
        self.replied || self.prompted || !self.queue.is_empty() || self.contract.is_some()
    }

    /// The user's title, or else the generated one.
    pub fn name(&self) -> Option<&str> {
        self.title.as_deref().or(self.naming.generated.as_deref())
    }

    /// Its name, or else the first line of its first prompt.
    pub fn label(&self) -> Option<&str> {
        self.name().or(self.first_prompt.as_deref())
    }

    /// What is left when the user clears the conversation.
    pub fn cleared(&self) -> Self {
        let mut carry = Self { todos: Vec::new(), last_words: String::new(), ..self.clone() };
        carry.recap.last_words.clear();
        carry
    }

    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Created(header) => self.header = Some(header.clone()),
            Record::Configured(config) => {
                if self.config.as_ref().is_some_and(|old| old.folder != config.folder) {
                    self.shell_folder = None;
                }
                self.config = Some(config.clone());
            }
            Record::Deferred(config) => self.deferred.clone_from(config),
            Record::Briefed(brief) => self.brief = Some(brief.clone()),
            Record::Bound(binding) => self.binding = Some(binding.clone()),
            Record::Titled(title) => self.title = Some(title.clone()),
            Record::TitleWritten(written) => {
                self.naming.take(written);
                self.title.take_if(|_| written.on_request && written.title.is_some());
            }
            Record::Input { id, content, .. } => {
                self.queue.retain(|waiting| waiting.id != *id);
                self.scheduled |= !self.prompted && crate::schedule::Fire::of(id).is_some();
                (self.prompted, self.husk) = (true, false);
                if let Some(words) = naming::own_words(content) {
                    self.first_prompt.get_or_insert_with(|| text::headline(words, PROMPT_LABEL_CHARS));
                    self.naming.hear(words);
                }
            }
            Record::Replied(reply) => {
                (self.replied, self.husk) = (true, false);
                self.totals.steps += 1;
                self.totals.spend(reply.usage, reply.cost_usd);
                for block in &reply.blocks {
                    if let Block::Text { text, .. } = block
                        && !text.trim().is_empty()
                    {
                        self.last_words = text::tail(text.trim(), LAST_WORDS_BYTES).to_owned();
                    }
                }
            }
            Record::Moved(worktree) => (self.worktree, self.shell_folder) = (worktree.clone(), None),
            Record::Imported(import) => self.todos.clone_from(&import.todos),
            Record::Agreed(contract) => self.contract.clone_from(contract),
            Record::Ruled(rules) => self.rules = rules.clone(),
            Record::Queued(queued) => {
                self.queue
                    .insert(self.queue.partition_point(|waiting| waiting.priority <= queued.priority), queued.clone());
            }
            Record::Dequeued(id) | Record::Withdrawn(id) | Record::Rejected(id) => {
                self.queue.retain(|waiting| waiting.id != *id)
            }
            Record::ToolEnded(result) => result.effects.iter().for_each(|effect| self.take(effect)),
            Record::ShellEnded { shell, .. } => drop(self.shells.remove(shell)),
            Record::Enrolled(mate) => self.crew.enrol(mate),
            Record::Posted(posting) => self.crew.take(posting),
            Record::Charted { run, event } => self.crew.follow(*run, event),
            Record::Heard(letter) => self.hear(letter.number),
            Record::Delivered(number) => self.crew.deliver(*number),
            Record::TurnEnded { error, .. } => {
                (self.turns_ended, self.failure) = (self.turns_ended + 1, error.clone());
                self.husk |= !self.replied && error.as_ref().is_some_and(|error| error.class == ErrorClass::Auth);
                let Totals { lines_added, lines_removed, .. } = self.totals;
                self.recap = Recap { last_words: self.last_words.clone(), lines_added, lines_removed };
            }
            Record::Cleared(carry) => self.clone_from(carry),
            Record::Boundary(boundary) => self.clone_from(&boundary.carry),
            Record::Spent { usage, cost_usd } => {
                self.totals.summaries += 1;
                self.totals.spend(*usage, *cost_usd);
            }
            Record::Told(_)
            | Record::Shown(_)
            | Record::Note(_)
            | Record::Launched(_)
            | Record::AttemptFailed(_)
            | Record::Warned(_)
            | Record::Asked { .. }
            | Record::ToolStarted { .. }
            | Record::Pruned { .. } => {}
        }
    }

    fn hear(&mut self, number: u64) {
        match self.is_crewmate() {
            true => drop(self.crew.read.insert(number)),
            false => self.crew.deliver(number),
        }
    }

    fn take(&mut self, effect: &Effect) {
        match effect {
            Effect::Heard(number) => self.hear(*number),
            Effect::Entered(folder) => self.shell_folder = Some(folder.clone()),
            Effect::Todos(todos) => self.todos.clone_from(todos),
            Effect::ShellStarted { shell, command, .. } => drop(self.shells.insert(*shell, command.clone())),
            Effect::Moved(worktree) => (self.worktree, self.shell_folder) = (worktree.clone(), None),
            Effect::Checked(check) => {
                for kind in &check.kinds {
                    match check.passed {
                        Some(true) => {
                            self.failing.retain(|failed, _| failed != kind && failed.split('\t').next() != Some(kind))
                        }
                        Some(false) => drop(self.failing.insert(kind.clone(), check.command.clone())),
                        None => {}
                    }
                }
                self.check = Some(check.clone());
            }
            Effect::Changed(patch) => {
                self.totals.lines_added += patch.added;
                self.totals.lines_removed += patch.removed;
            }
            Effect::Saw { .. } => {}
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct State {
    pub carry: Carry,
    pub transcript: Transcript,
    /// Each file that the model has read or written.
    pub seen: Arc<HashMap<String, crate::Sight>>,
    /// Every id that input has had, so that none is accepted twice, and whether it still stands.
    pub inputs: HashMap<InputId, bool>,
    /// The number of the last record.
    pub seq: u64,
    /// Records are missing from before reasoning that was bound to them.
    pub broken_prefix: bool,
    pub lore: Lore,
    told: BTreeMap<Topic, String>,
    /// The estimate for the system prompt and the tools.
    fixed: u64,
    count: Option<Count>,
    /// A turn has ended for want of a credential, and no reply has come since.
    is_unauthorised: bool,
}

impl State {
    pub fn apply(&mut self, Entry { seq, record, .. }: Entry) {
        self.broken_prefix |= seq != self.seq + 1;
        self.seq = seq;
        self.carry.apply(&record);
        match record {
            Record::Briefed(brief) => (self.fixed, self.told) = (size::of_brief(&brief), brief.told),
            Record::Queued(queued) => drop(self.inputs.insert(queued.id, true)),
            Record::Withdrawn(id) => drop(self.inputs.insert(id, false)),
            Record::Rejected(id) => drop(self.inputs.remove(&id)),
            Record::Input { id, mut content, expansion, .. } => {
                self.inputs.insert(id, true);
                content.extend(expansion.map(Part::Text));
                // A prompt that is sent again after a sign-in is read once.
                if !(self.is_unauthorised && self.transcript.is_unanswered(&content)) {
                    self.transcript.prompt(content);
                }
            }
            Record::Told(fact) => {
                let replaces = self
                    .told
                    .insert(fact.topic, fact.digest())
                    .map(|_| "This replaces what you were told on the subject.\n");
                self.transcript.note(&format!("{}{}", replaces.unwrap_or_default(), fact.text));
                self.lore.amended.insert(fact.topic, fact.text);
            }
            Record::ShellEnded { note, .. } if note.is_empty() => {}
            Record::Note(note) | Record::ShellEnded { note, .. } => self.transcript.note(&note),
            Record::Posted(posting) => self.inputs.extend(posting.input.map(|id| (id, true))),
            Record::Heard(letter) if letter.kind == LetterKind::Order => {
                self.transcript.prompt(vec![Part::Text(letter.text)]);
            }
            Record::Heard(letter) => self.transcript.note(&letter.words()),
            Record::Replied(reply) => self.reply(reply),
            Record::ToolStarted { call_id } => self.transcript.start(&call_id),
            Record::ToolEnded(result) => {
                for effect in &result.effects {
                    if let Effect::Saw { path, sight } = effect {
                        let sight = sight.after(self.seen.get(path));
                        Arc::make_mut(&mut self.seen).insert(path.clone(), sight);
                        self.lore.touched.insert(result.call_id.clone(), path.clone());
                    }
                }
                self.transcript.result(result);
            }
            Record::Pruned { what, reason } => {
                self.transcript.prune(&what, &reason);
                self.broken_prefix &= !what.drops_reasoning();
            }
            Record::TurnEnded { error: Some(error), .. } => self.is_unauthorised |= error.class == ErrorClass::Auth,
            Record::Cleared(_) => self.restart(Kept::default()),
            Record::Boundary(boundary) => self.restart(boundary.kept),
            Record::Created(_)
            | Record::Configured(_)
            | Record::Deferred(_)
            | Record::Titled(_)
            | Record::TitleWritten(_)
            | Record::Moved(_)
            | Record::Shown(_)
            | Record::Asked { .. }
            | Record::Ruled(_)
            | Record::Bound(_)
            | Record::Launched(_)
            | Record::AttemptFailed(_)
            | Record::Warned(_)
            | Record::Dequeued(_)
            | Record::Enrolled(_)
            | Record::Charted { .. }
            | Record::Delivered(_)
            | Record::Agreed(_)
            | Record::Imported(_)
            | Record::Spent { .. }
            | Record::TurnEnded { .. } => {}
        }
    }

    fn reply(&mut self, reply: Reply) {
        let (expected, usage) = (self.size(), reply.usage);
        self.transcript.reply(reply);
        self.is_unauthorised = false;
        if expected.is_plausible(usage.input_tokens) {
            let most = &mut self.carry.totals.underestimate;
            *most = usage.input_tokens.saturating_sub(expected.tokens).max(*most);
            let estimate = self.size().estimate;
            let written = usage.output_tokens.max(estimate - expected.estimate);
            self.count = Some(Count { tokens: usage.input_tokens.saturating_add(written), estimate });
        }
    }

    /// Starts the context again, from the carry as it is and what is kept.
    fn restart(&mut self, Kept { messages, seen, lore }: Kept) {
        let brief = self.carry.brief.as_ref();
        self.transcript.restart(messages);
        self.inputs.extend(self.carry.queue.iter().map(|queued| (queued.id.clone(), true)));
        self.told = brief.map(|brief| brief.told.clone()).unwrap_or_default();
        self.told.extend(lore.amended.iter().map(|(topic, text)| (*topic, text::digest(text.as_bytes()))));
        (self.fixed, self.count, self.is_unauthorised) = (brief.map_or(0, size::of_brief), None, false);
        (self.seen, self.lore, self.broken_prefix) = (Arc::new(seen), lore, false);
    }

    pub fn size(&self) -> Size {
        Size::new(self.fixed, self.transcript.tokens(), self.count)
    }

    /// The boundary that brings back the conversation of `then`. The session's settings, queue and totals stay as they
    /// are now, and no file counts as read, since any may have changed.
    pub fn rewound(&self, mut then: Self, from: u64, messages: usize) -> Boundary {
        then.cut_calls().into_iter().for_each(|result| then.transcript.result(result));
        if then.broken_prefix || then.carry.brief != self.carry.brief {
            then.transcript.prune(&Prune::Reasoning, "");
        }
        let mut carry = Carry { todos: then.carry.todos, last_words: then.carry.last_words, ..self.carry.clone() };
        carry.recap.last_words.clone_from(&carry.last_words);
        let kept = Kept { messages: then.transcript.into_messages(), seen: HashMap::new(), lore: then.lore };
        Boundary { cause: Cause::Rewound { from, messages }, carry, kept }
    }

    pub fn was_told(&self, topic: Topic) -> bool {
        self.told.contains_key(&topic)
    }

    pub fn knows(&self, fact: &Fact) -> bool {
        self.told.get(&fact.topic) == Some(&fact.digest())
    }

    /// Whether a result is one that [`cut_calls`](Self::cut_calls) has made up, at any time after its call.
    pub fn is_cut(result: &ToolResult) -> bool {
        [CUT_RUNNING, CUT_WAITING].contains(&&result.text[..])
    }

    /// A result for each call that was left open. No such call is ever run.
    pub fn cut_calls(&self) -> Vec<ToolResult> {
        let cut = |(id, started): &(String, bool)| {
            ToolResult::new(id, ToolStatus::Aborted, if *started { CUT_RUNNING } else { CUT_WAITING })
        };
        self.transcript.open_calls().iter().map(cut).collect()
    }
}
