//! What a window that arrives now needs, and the log does not have: the reply being written, and what is going on.

use cinnabar_protocol::{
    ErrorClass, InputId, Row, Standing, Status,
    chat::{self, Delta, Event, Item, Logged},
    crew::Spent,
    row::{BlockKind, Wait},
    standing::Waiting,
};
use cinnabar_session::{Entry, Record, Work, text};

use crate::{Session, history};

const SUBJECT_CHARS: usize = 200;
const LAST_WORDS_BYTES: usize = 600;
const STORE_WAIT: &str = "Waiting for the session store";

#[derive(Default)]
pub struct Scene {
    pub draft: Vec<Delta>,
    pub glimpse: Option<Event>,
    calls: Vec<Call>,
    wait: Option<String>,
    /// Nothing has been recorded since the store went away, so a call may seem to run that has ended.
    is_store_away: bool,
    /// When the turn started, or the last one ended.
    since: Option<i64>,
    pub asked_at: i64,
    is_in_turn: bool,
    failure: Option<String>,
    /// The prompts of this turn, and how many of them a reply has followed.
    prompts: (Vec<InputId>, usize),
}

/// A call that has no result yet.
struct Call {
    id: String,
    words: String,
    has_started: bool,
}

impl Scene {
    pub fn see_row(&mut self, row: &Row) -> Option<Event> {
        let (block, of, text) = match row {
            Row::BlockStart { block, of, tool, .. } => (*block, *of, tool.as_deref().unwrap_or_default()),
            Row::TextDelta { block, text, .. } => (*block, BlockKind::Text, &text[..]),
            Row::ReasoningDelta { block, text, .. } => (*block, BlockKind::Reasoning, &text[..]),
            Row::Retracted { .. } => return Some(self.end_draft()),
            Row::Wait(wait) => {
                self.wait = Some(match wait {
                    Wait::Retry { attempt, of, reason, delay_ms, .. } => {
                        let (reason, seconds) = (text::headline(reason, SUBJECT_CHARS), delay_ms.div_ceil(1000));
                        format!("Retry {attempt} of {of} after {seconds}s: {reason}")
                    }
                    Wait::Silence { model, silent_ms } => format!("{model} has been silent for {}s", silent_ms / 1000),
                    Wait::Loading { .. } => "Waiting for the local model to load".to_owned(),
                    Wait::Store { reason } => {
                        let words = format!("{STORE_WAIT} ({reason}). The work goes on when it is back.");
                        return (!std::mem::replace(&mut self.is_store_away, true)).then_some(Event::Trouble(words));
                    }
                });
                return None;
            }
            Row::Compaction(_) => {
                self.wait = None;
                return None;
            }
            // The turn's end could not be recorded, so no item tells of it.
            Row::Outcome(outcome) if outcome.error.iter().any(|error| error.class == ErrorClass::Internal) => {
                self.failure = outcome.error.as_ref().map(crate::history::explain);
                (self.is_in_turn, self.wait) = (false, None);
                self.calls.clear();
                return self.failure.clone().map(Event::Trouble);
            }
            _ => return None,
        };
        (self.wait, self.is_store_away) = (None, false);
        match self.draft.iter_mut().rfind(|held| held.block == block) {
            Some(held) => held.text += text,
            None => self.draft.push(Delta { block, of, text: text.to_owned() }),
        }
        Some(Event::Delta(Delta { block, of, text: text.to_owned() }))
    }

    /// For why the runner ends, unless its last turn has said so.
    pub fn trouble(&mut self, why: String) -> Option<Event> {
        (self.failure.replace(why.clone()).as_ref() != Some(&why)).then_some(Event::Trouble(why))
    }

    pub fn see_records(&mut self, entries: &[Entry]) -> Vec<Event> {
        self.is_store_away &= entries.is_empty();
        let has_reply = entries.iter().any(|entry| matches!(entry.record, Record::Replied(_)));
        let ended = has_reply.then(|| self.end_draft());
        let items: Vec<_> = entries.iter().flat_map(history::items).collect();
        items.iter().for_each(|logged| self.see(logged));
        let refusals = entries.iter().filter_map(|entry| self.see_record(&entry.record));
        ended.into_iter().chain((!items.is_empty()).then_some(Event::Items(items))).chain(refusals).collect()
    }

    fn see_record(&mut self, record: &Record) -> Option<Event> {
        match record {
            Record::Input { id, .. } => self.prompts.0.push(id.clone()),
            Record::Replied(_) => self.prompts.1 = self.prompts.0.len(),
            Record::TurnEnded { error, .. } => {
                let (prompts, answered) = std::mem::take(&mut self.prompts);
                return (error.as_ref()?.class == ErrorClass::Auth)
                    .then_some(Event::Unauthorised { prompts, answered });
            }
            _ => {}
        }
        None
    }

    fn end_draft(&mut self) -> Event {
        self.draft = Vec::new();
        Event::DraftEnded
    }

    fn see(&mut self, Logged { at, item, .. }: &Logged) {
        let call = |id: &str, tool: &str, subject: &str, has_started| Call {
            id: id.to_owned(),
            words: format!("{tool} {}", text::headline(subject, SUBJECT_CHARS)).trim_end().to_owned(),
            has_started,
        };
        if matches!(item, Item::Prompt { .. } | Item::Shell { .. } | Item::Letter { .. })
            && !std::mem::replace(&mut self.is_in_turn, true)
        {
            (self.since, self.failure) = (Some(*at), None);
        }
        match item {
            Item::Call { call_id, tool, input } => self.calls.push(call(call_id, tool, chat::subject(input), false)),
            Item::Shell { call_id, command } => self.calls.push(call(call_id, "!", command, true)),
            Item::Asked { .. } => self.asked_at = *at,
            Item::Started { call_id } => {
                self.calls.iter_mut().filter(|call| call.id == *call_id).for_each(|call| call.has_started = true);
            }
            Item::Ended { call_id, .. } => {
                self.calls.retain(|call| call.id != *call_id);
                self.glimpse = None;
            }
            Item::TurnEnded { status, error } => {
                (self.since, self.is_in_turn, self.wait) = (Some(*at), false, None);
                self.failure = error.clone().filter(|_| *status != Status::Interrupted);
                self.calls.clear();
            }
            _ => {}
        }
    }

    /// The tool that is running, or why nothing is.
    pub fn doing(&self) -> Option<String> {
        let call = self.calls.iter().find(|call| call.has_started);
        let writing = self.draft.last().and_then(|block| match block.of {
            BlockKind::Text => None,
            BlockKind::Reasoning => Some("Thinking".to_owned()),
            BlockKind::ToolCall => Some(format!("Preparing {}", block.text)),
        });
        let away = self.is_store_away.then(|| STORE_WAIT.to_owned());
        away.or(call.map(|call| call.words.clone())).or(self.wait.clone()).or(writing)
    }

    /// All of the standing but the asks and the windows.
    pub fn standing(&self, session: &Session) -> Standing {
        let (config, is_running) = (session.config(), session.live().running.is_some());
        let (is_firing, check) = (session.is_firing(), session.check_state());
        let (context_left, compacting) = (session.context_left(), session.compactor.compacting());
        let call = self.calls.iter().find(|call| call.has_started);
        let written = self.draft.iter().rfind(|block| block.of == BlockKind::Text && !block.text.trim().is_empty());
        let (doing, is_paused, crew) = (self.doing(), session.is_paused(), session.crew_rows());
        let spent: Spent =
            [session.journal.read(|state| state.carry.totals.spent()), session.spent_by_crew()].into_iter().sum();
        let (shells, opened) = (session.tools.shells.running(), session.given.opened.elapsed().as_millis() as i64);
        // To the second, so that it does not seem to change at each look.
        let opened_at = (session.journal.now() - opened) / 1000 * 1000;
        session.journal.read(|state| {
            let (carry, totals) = (&state.carry, &state.carry.totals);
            let label = |(shell, _): &(u64, i64)| {
                let mark = if session.tools.shells.watch_of(*shell).is_some() { "Monitor: " } else { "" };
                Some(format!("{mark}{}", carry.shells.get(shell)?))
            };
            let services = session.tools.shells.services().into_iter().map(|name| format!("Service: {name}"));
            let waiting = carry.queue.iter().map(|queued| {
                let is_shell = matches!(queued.work, Work::Shell(_));
                let mark = if is_shell { "!" } else { "" };
                Waiting {
                    is_shell,
                    id: queued.id.clone(),
                    text: format!("{mark}{}", text::headline(&queued.work.text(), SUBJECT_CHARS)),
                }
            });
            Standing {
                kind: config.kind,
                is_firing,
                is_scheduled: session.given.launch.is_scheduled,
                pid: std::process::id(),
                folder: carry.place().unwrap_or_default().to_owned(),
                shell_folder: carry.shell_folder.clone(),
                project: config.project,
                worktree: carry.worktree.clone(),
                label: carry.label().map(str::to_owned),
                agent: config.agent.map(|agent| agent.badge),
                owner: carry.header.as_ref().and_then(|header| header.owner.clone()),
                debugs: carry.debugs(),
                admin_socket: crate::metrics::socket().map(str::to_owned),
                model: config.model,
                effort: config.effort,
                mode: Some(config.mode),
                context_left,
                compacting,
                cost_usd: (spent.unpriced_calls == 0).then_some(spent.cost_usd),
                lines_added: totals.lines_added,
                lines_removed: totals.lines_removed,
                has_messages: carry.has_messages(),
                is_recorded: session.is_recorded(),
                is_running,
                since: self.since.unwrap_or(opened_at),
                doing: doing.or_else(|| compacting.map(|_| "Compacting context".to_owned())),
                is_in_call: call.is_some() && !self.is_store_away,
                last_words: written
                    .map_or(&carry.last_words[..], |block| text::tail(block.text.trim(), LAST_WORDS_BYTES))
                    .to_owned(),
                failure: self.failure.clone(),
                queue: waiting.collect(),
                todos: carry.todos.iter().map(|todo| (todo.content.clone(), todo.status)).collect(),
                shells: shells.iter().filter_map(label).chain(services).collect(),
                check,
                crew,
                is_paused,
                ..Standing::default()
            }
        })
    }
}
