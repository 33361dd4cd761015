//! What a person sees on standard error. Off a terminal, that is only waits, warnings, refusals and the failure.

use cinnabar_os::terminal;
use cinnabar_protocol::{
    Outcome, Row,
    row::{BlockKind, Compaction, CompactionExit, ToolStatus, Trigger, Wait},
};
use cinnabar_session::text;
use serde_json::{Map, Value};

use super::{say, to_stderr};

pub struct Progress {
    on_terminal: bool,
    /// Whether the cursor is at the end of a line that is to be written over.
    has_status: bool,
    /// Text of the present step. It is commentary if a call follows, and otherwise the answer.
    held: String,
    /// The id of each call that has no result yet, and how it is shown.
    waiting: Vec<(String, String)>,
}

impl Progress {
    pub fn new(on_terminal: bool) -> Self {
        Self { on_terminal, has_status: false, held: String::new(), waiting: Vec::new() }
    }

    pub fn show(&mut self, row: &Row) {
        match row {
            Row::Turn { agents: Some(agents), .. } => self.status(&format!("waiting for {}", text::count(*agents, "crewmate"))),
            Row::Turn { model, .. } => self.status(&format!("waiting for {model}")),
            Row::BlockStart { of: BlockKind::Reasoning, .. } => self.status("thinking"),
            Row::BlockStart { tool, .. } => {
                self.status(&tool.as_ref().map_or("writing".to_owned(), |tool| format!("preparing {tool}")))
            }
            Row::Text { text, .. } if self.on_terminal => self.held.push_str(text),
            Row::ToolCall { call_id, tool, input, .. } => {
                let commentary = std::mem::take(&mut self.held);
                self.line(commentary.trim());
                self.waiting.push((call_id.clone(), format!("{tool} {}", text::headline(subject(input), 100))));
            }
            Row::ToolUpdate(update) => {
                let call = self.waiting.iter().find(|(id, _)| *id == update.call_id).map(|(_, call)| call.clone());
                self.status(&[call, update.line.clone()].into_iter().flatten().collect::<Vec<_>>().join(": "));
            }
            Row::Step { .. } => {
                self.held.clear();
                self.show_next_call();
            }
            Row::ToolResult { call_id, status, output } => self.result(call_id, *status, output),
            Row::Wait(Wait::Retry { model, attempt, of, reason, delay_ms, .. }) => {
                self.say(&format!("{model}: {reason}; retry {attempt} of {of} in {:.1} s", *delay_ms as f64 / 1e3));
            }
            Row::Wait(Wait::Silence { model, silent_ms }) => {
                self.say(&format!("{model} has written nothing for {} s", silent_ms / 1000))
            }
            Row::Wait(Wait::Loading { .. }) => self.status("waiting for the local model to load"),
            Row::Wait(Wait::Store { reason }) => self.say(&format!("waiting for the session store: {reason}")),
            Row::Compaction(Compaction { exit: None, .. }) => self.status("compacting context"),
            Row::Compaction(Compaction { exit: Some(CompactionExit::Landed), trigger, reason: Some(receipt), .. })
                // That of `/compact` is the run's answer.
                if *trigger != Trigger::Manual =>
            {
                self.line(&format!("  {receipt}"));
            }
            Row::Notice(notice) => self.say(&format!("warning: {}", notice.text)),
            Row::Outcome(outcome) => {
                self.line(&summary(outcome));
                outcome.error.iter().for_each(|error| self.say(&error.message));
            }
            _ => {}
        }
    }

    fn result(&mut self, call_id: &str, status: ToolStatus, output: &str) {
        let Some(place) = self.waiting.iter().position(|(id, _)| id == call_id) else { return };
        let (_, call) = self.waiting.remove(place);
        // A command's last line says how it ended, and any other tool's first says what is wrong.
        let ending = output.lines().next_back().filter(|line| line.starts_with('[')).or(output.lines().next());
        let why = text::headline(ending.unwrap_or_default(), 200);
        match status {
            ToolStatus::Ok => self.line(&format!("  ✓ {call}")),
            ToolStatus::Refused if !self.on_terminal => {
                self.say(&format!("{call}: {}", why.split(". ").next().unwrap_or_default()))
            }
            _ => self.line(&format!("  ✗ {call}\n    {why}")),
        }
        self.show_next_call();
    }

    fn show_next_call(&mut self) {
        let next = self.waiting.first().map_or("waiting for the model".to_owned(), |(_, call)| call.clone());
        self.status(&next);
    }

    fn say(&mut self, message: &str) {
        self.clear_status();
        say(message);
    }

    fn line(&mut self, text: &str) {
        if self.on_terminal && !text.is_empty() {
            self.clear_status();
            to_stderr(&format!("{}\n", terminal::inert(text)));
        }
    }

    fn status(&mut self, text: &str) {
        if self.on_terminal {
            // Only ASCII has a sure width, and a line that wrapped could not be written over.
            let narrow: String = text.chars().map(|c| if c.is_ascii_graphic() { c } else { ' ' }).collect();
            let room = terminal::columns().unwrap_or(80).saturating_sub(5);
            to_stderr(&format!("\r\x1b[K  … {}", &narrow[..narrow.len().min(room)]));
            self.has_status = true;
        }
    }

    pub fn clear_status(&mut self) {
        if std::mem::take(&mut self.has_status) {
            to_stderr("\r\x1b[K");
        }
    }
}

/// The one input that says most about a call.
fn subject(input: &Map<String, Value>) -> &str {
    let keys = ["command", "file_path", "pattern", "url", "skill", "tool", "query", "name", "description", "to"];
    keys.into_iter().find_map(|key| input.get(key)?.as_str()).unwrap_or_default()
}

fn summary(outcome: &Outcome) -> String {
    let Outcome { steps, wall_ms, usage, cost_usd, .. } = outcome;
    let cost = cost_usd.map_or("cost unknown".to_owned(), |cost| format!("${cost:.4}"));
    let (steps, seconds) = (text::count(*steps as usize, "step"), *wall_ms as f64 / 1e3);
    format!("\n{steps} · {seconds:.1} s · {} tokens in, {} out · {cost}", usage.input_tokens, usage.output_tokens)
}
