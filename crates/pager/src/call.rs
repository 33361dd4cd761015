//! A call of a tool, or a command of the user's: how it stands, and what of it is shown.

use std::ops::Range;

use cinnabar_protocol::{
    chat::{self, Patch},
    row::ToolStatus,
};
use serde_json::{Map, Value};

use crate::{
    diff, letter, output,
    part::{self, Part, Shape},
    theme,
};

/// How far a call's details are set in from its heading.
const INDENT: usize = 2;
const SUBJECT_LINES: usize = 4;
const SUBJECT_BYTES: usize = 480;
const DIFF_LINES: usize = 20;
const DIFF_BYTES: usize = 3000;
/// What a line of folded output may take on average, so that one endless line cannot fill the screen.
const TAIL_LINE_BYTES: usize = 150;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// The user's own command.
    Shell,
    Command,
    /// It only looks at files.
    Read,
    Todos,
    Question,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Phase {
    /// The model is still writing it.
    Drafted,
    Queued,
    Asked,
    /// Since this time.
    Running(i64),
    Done,
    /// With this exit code.
    Failed(Option<i32>),
    Refused,
    Interrupted,
    NotRun,
    Unknown,
}

/// What a call adds to its entry. The entry's source holds the subject, the other inputs, the diff and the output.
#[derive(Debug)]
pub struct Call {
    pub tool: String,
    pub role: Role,
    pub phase: Phase,
    /// Lines added and removed.
    pub counts: Option<(u64, u64)>,
    pub subject_end: usize,
    input_end: usize,
}

/// The parts of an entry when it is folded, and when it is not.
pub type Views = (Vec<Part>, Vec<Part>);

impl Call {
    /// The call, and the start of its source.
    pub fn new(tool: String, input: &Map<String, Value>, phase: Phase) -> (Self, String) {
        let role = match tool.as_str() {
            "Bash" => Role::Command,
            "Read" | "Grep" | "Glob" => Role::Read,
            "TodoWrite" => Role::Todos,
            "AskUserQuestion" => Role::Question,
            _ => Role::Other,
        };
        let subject = Some(chat::subject(input)).filter(|subject| !subject.is_empty());
        let subject = subject.or_else(|| input.values().find_map(Value::as_str)).unwrap_or_default();
        let mut source = progress(input)
            .filter(|_| role == Role::Todos)
            .or_else(|| letter::subject(&tool, input))
            .unwrap_or_else(|| subject.trim_end().into());
        let subject_end = source.len();
        for (key, value) in input {
            match value.as_str() {
                Some(text) if std::ptr::eq(text, subject) => {}
                Some(text) => source.extend(["\n", key, if text.contains('\n') { ":\n" } else { ": " }, text]),
                None => source.extend(["\n", key, ": ", &value.to_string()]),
            }
        }
        (Self { tool, role, phase, counts: None, subject_end, input_end: source.len() }, source)
    }

    pub fn shell(command: &str, at: i64) -> Self {
        let (tool, end) = (String::new(), command.len());
        Self { tool, role: Role::Shell, phase: Phase::Running(at), counts: None, subject_end: end, input_end: end }
    }

    /// Notes how it ended, and then does as [`Self::show`].
    pub fn end(&mut self, source: &mut String, status: ToolStatus, output: &str, patch: Option<&Patch>) -> Views {
        // Only the runner's words tell a call that was stopped from one that was found unfinished after a crash.
        self.phase = match status {
            ToolStatus::Ok => Phase::Done,
            ToolStatus::Error => Phase::Failed(output.lines().rev().take(2).find_map(exit_code)),
            ToolStatus::Refused => Phase::Refused,
            ToolStatus::Aborted if output.starts_with("Not run") => Phase::NotRun,
            ToolStatus::Aborted if output.starts_with("Interrupted: the session stopped") => Phase::Unknown,
            ToolStatus::Aborted => Phase::Interrupted,
        };
        self.counts = patch.map(|patch| (patch.added, patch.removed));
        // A whole diff says all that the inputs do.
        if patch.is_some_and(|patch| !patch.cut) {
            self.input_end = self.subject_end;
        }
        self.show(source, output, patch)
    }

    /// Puts `output` and `patch` in the source, in place of any that it had.
    pub fn show(&self, source: &mut String, output: &str, patch: Option<&Patch>) -> Views {
        source.truncate(self.input_end);
        source.push('\n');
        let changes = patch.map(|patch| diff::push(source, patch, INDENT)).unwrap_or_default();
        let start = source.len();
        output::push(source, output);
        let output = start..source.len();

        let subject = 0..self.subject_end;
        let brief = part::head(source, subject.clone(), SUBJECT_LINES, SUBJECT_BYTES);
        let mut folded = vec![Part { range: brief, shape: Shape::Heading }];
        folded.extend(first_changes(&changes));
        folded.extend(self.gist(source, output.clone()));

        let mut whole = part::literal(source, subject, theme::PLAIN, INDENT);
        match whole.first_mut() {
            Some(first) => first.shape = Shape::Heading,
            None => whole.push(Part { range: 0..0, shape: Shape::Heading }),
        }
        whole.extend(part::literal(source, self.subject_end + 1..self.input_end, theme::FAINT, INDENT));
        whole.extend(changes);
        whole.extend(part::literal(source, output, theme::PLAIN, INDENT));
        (folded, whole)
    }

    /// What is shown of the output when the call is folded.
    fn gist(&self, source: &str, output: Range<usize>) -> Vec<Part> {
        let text = &source[output.clone()];
        let after = |prefix: &str| text.strip_prefix(prefix).map(|rest| output.end - rest.len()..output.end);
        // The heading says what such a last line does.
        let last = text.rsplit('\n').next().unwrap_or_default();
        let is_said = exit_code(last).is_some() || matches!(last, "[interrupted before it finished]" | "Interrupted.");
        let unsaid = if is_said { text[..text.len() - last.len()].trim_end() } else { text };
        let unsaid = output.start..output.start + unsaid.len();
        match (self.phase, self.role) {
            (Phase::Running(_), _) => {
                let start = text.rmatch_indices('\n').nth(4).map_or(0, |(at, _)| at + 1);
                vec![clipped(output.start + start..output.end)]
            }
            (Phase::Failed(_), _) => wrapped_tail(source, unsaid, 8),
            (Phase::Refused, _) => match after("Refused by the user, who says: ") {
                Some(reason) => wrapped_tail(source, reason, 8),
                None if text.starts_with("Refused by the user") => Vec::new(),
                None => wrapped_tail(source, output, 8),
            },
            (Phase::Interrupted, _) => clipped_tail(source, unsaid),
            (Phase::Done, Role::Command) => clipped_tail(source, output),
            (Phase::Done, Role::Question) => {
                // The heading has the first question already.
                let answers = after(&format!("{} The user answers: ", &source[..self.subject_end]));
                wrapped_tail(source, answers.unwrap_or(output), 20)
            }
            (Phase::Done, _) if self.tool == "Sleep" => vec![clipped(output)],
            (Phase::Done, _) if self.tool == "Agent" && !is_launch_receipt(text) => {
                // An imported report has no heading of Cinnabar's.
                let heading = text.split_inclusive('\n').next().filter(|line| line.starts_with("Report from "));
                let report = output.start + heading.map_or(0, str::len)..output.end;
                let (end, note) = letter::fold(source, report.clone(), INDENT).unzip();
                let shown = part::literal(source, report.start..end.unwrap_or(report.end), theme::FAINT, INDENT);
                shown.into_iter().chain(note).collect()
            }
            (Phase::Done, _) if self.tool == "Agent" && !source[..self.subject_end].ends_with(letter::DETACHED) => {
                vec![Part::note(output.start, format!("It goes on {}.", letter::DETACHED), INDENT)]
            }
            (Phase::Done, Role::Shell) => wrapped_tail(source, output, 20),
            _ => Vec::new(),
        }
    }
}

fn is_launch_receipt(result: &str) -> bool {
    !result.starts_with("Report from ") && result.lines().next().is_some_and(|line| line.contains(letter::DETACHED))
}

fn exit_code(line: &str) -> Option<i32> {
    line.strip_prefix("[exit code ")?.strip_suffix(']')?.parse().ok()
}

fn progress(input: &Map<String, Value>) -> Option<String> {
    let todos = input.get("todos")?.as_array()?;
    let done = todos.iter().filter(|todo| todo["status"] == "completed").count();
    Some(format!("{done} of {} done", todos.len()))
}

fn first_changes(changes: &[Part]) -> Vec<Part> {
    let start = changes.first().map_or(0, |first| first.range.start);
    let most = if changes.len() <= DIFF_LINES + 4 { changes.len() } else { DIFF_LINES };
    let (shown, hidden) =
        changes.split_at(changes[..most].partition_point(|part| part.range.end - start <= DIFF_BYTES));
    let is_line = |part: &&Part| matches!(&part.shape, Shape::Change(change) if change.number.is_some());
    let note = hidden.first().map(|first| {
        let lines = crate::text::count(hidden.iter().filter(is_line).count(), "more line");
        Part::note(first.range.start, format!("… {lines}"), INDENT)
    });
    shown.iter().cloned().chain(note).collect()
}

fn clipped(range: Range<usize>) -> Part {
    Part { range, shape: Shape::Clipped { style: theme::FAINT, indent: INDENT } }
}

fn clipped_tail(source: &str, output: Range<usize>) -> Vec<Part> {
    let shown = part::tail(source, output.clone(), 3);
    omitted(source, output.start..shown.start).into_iter().chain([clipped(shown)]).collect()
}

fn wrapped_tail(source: &str, output: Range<usize>, lines: usize) -> Vec<Part> {
    let mut shown = part::tail(source, output.clone(), lines);
    let most = lines * TAIL_LINE_BYTES;
    if shown.len() > most {
        let start = source.ceil_char_boundary(shown.end - most);
        shown.start =
            source[start..shown.end].find('\n').filter(|at| *at < most / 2).map_or(start, |at| start + at + 1);
    }
    let note = omitted(source, output.start..shown.start);
    note.into_iter().chain(part::literal(source, shown, theme::PLAIN, INDENT)).collect()
}

fn omitted(source: &str, hidden: Range<usize>) -> Option<Part> {
    (!hidden.is_empty()).then(|| Part::note(hidden.start, part::omission(&source[hidden], "earlier"), INDENT))
}
