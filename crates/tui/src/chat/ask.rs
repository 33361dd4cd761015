//! An open ask or question: how it reads, and how keys answer it.

use std::collections::BTreeSet;

use cinnabar_composer::Key;
use cinnabar_pager::{markdown_lines, patch_lines, text, theme};
use cinnabar_protocol::{
    chat,
    standing::{Answer, Ask, PLAN_APPROVALS, Question},
};
use ratatui::{buffer::Buffer, layout::Rect, text::Line};
use serde_json::Value;

use crate::{draw, keys};

const DENY: char = '3';
const NAME_WIDTH: usize = 30;
const HOLD_MS: i64 = 250;

pub struct Asking {
    pub ask: Ask,
    pub shown_at: i64,
    selected: usize,
    /// The composer takes the reason for a refusal, or an answer in the user's own words.
    pub is_writing: bool,
    /// A digit that has been pressed, and when it counts. It may yet turn out to start a sentence.
    pub held: Option<(char, i64)>,
    /// Whether the last frame had room for what is asked.
    pub is_legible: bool,
    answers: Vec<String>,
    ticked: BTreeSet<usize>,
    /// The body, and the width that it is for.
    laid_out: Option<(u16, Vec<Line<'static>>)>,
}

/// What a key has done.
pub enum Took {
    /// It is not one of the ask's.
    Not,
    Part,
    All(Answer),
}

fn wish(ask: &Ask) -> String {
    let subject = chat::subject(&ask.input);
    match (&ask.tool[..], &ask.patch) {
        ("Edit", Some(patch)) => format!("edit {} +{} -{}", patch.path, patch.added, patch.removed),
        (_, Some(patch)) => format!("write {} +{} -{}", patch.path, patch.added, patch.removed),
        _ if ask.plan().is_some() => "carry out this plan".to_owned(),
        ("Bash", _) => "run a command".to_owned(),
        ("Edit" | "Write" | "Read", _) => format!("{} {subject}", ask.tool.to_lowercase()),
        ("WebFetch", _) => "fetch a page".to_owned(),
        (tool, _) => format!("use {tool}"),
    }
}

/// For a row of the board.
pub fn in_a_line(ask: &Ask) -> String {
    let subject = ask.patch.as_ref().map_or(chat::subject(&ask.input), |patch| &patch.path);
    let words = match ask.questions.first() {
        Some(asked) => asked.question.clone(),
        None if ask.plan().is_some() => "approve the plan?".to_owned(),
        None if subject.is_empty() => format!("allow {}?", ask.tool),
        None => format!("allow {}({})?", ask.tool, text::fit(subject, 200)),
    };
    ask.asker.as_ref().map(|(_, name)| format!("{}: ", text::fit(name, NAME_WIDTH))).unwrap_or_default() + &words
}

/// Who asks, and what.
fn heading(ask: &Ask, asked: Option<&Question>) -> String {
    match (ask.asker.as_ref().map(|(_, name)| text::fit(name, NAME_WIDTH)), asked) {
        (None, Some(asked)) => asked.question.clone(),
        (None, None) => format!("Wants to {}", wish(ask)),
        (Some(name), Some(asked)) => format!("{name} (crewmate) asks: {}", asked.question),
        (Some(name), None) => format!("{name} (crewmate) wants to {}", wish(ask)),
    }
}

/// All that would be approved.
pub fn body(ask: &Ask, width: u16) -> Vec<Line<'static>> {
    if let Some(plan) = ask.plan() {
        return markdown_lines(&cinnabar_os::terminal::inert(plan), width);
    }
    if let Some(patch) = ask.patch.as_ref().filter(|patch| !patch.cut) {
        return patch_lines(patch, width);
    }
    let field = |(key, value): (&String, &Value)| {
        let laid_out = || if ask.tool == "Bash" { value.to_string() } else { format!("{value:#}") };
        let value = value.as_str().map_or_else(laid_out, str::to_owned);
        // Spelled out, since what is not seen is approved too.
        let value = cinnabar_os::terminal::inert(&value);
        let (mark, words, style) = match (&ask.tool[..], &key[..]) {
            ("Bash" | "Monitor" | "Service", "command") => ("$ ", value.into_owned(), theme::STRONG),
            ("Bash", "description") => ("# ", value.into_owned(), theme::FAINT),
            ("Edit", "old_string") => ("- ", value.into_owned(), theme::BAD),
            ("Edit", "new_string") | ("Write", "content") => ("+ ", value.into_owned(), theme::GOOD),
            _ => ("", format!("{key}: {value}"), theme::PLAIN),
        };
        let rows = text::wrap(&words, usize::from(width).saturating_sub(mark.len())).into_iter().enumerate();
        let row =
            move |(at, row)| Line::styled(format!("{}{row}", if at > 0 && mark == "$ " { "  " } else { mark }), style);
        rows.map(row).collect::<Vec<_>>()
    };
    ask.input.iter().flat_map(field).collect()
}

/// For the board's preview.
pub fn in_brief(ask: &Ask, width: u16) -> Vec<Line<'static>> {
    match ask.questions.first() {
        Some(asked) => draw::wrapped(&heading(ask, Some(asked)), width, theme::STRONG),
        None if ask.tool == "Bash" && ask.asker.is_none() => body(ask, width),
        None => [draw::wrapped(&heading(ask, None), width, theme::STRONG), body(ask, width)].concat(),
    }
}

/// What the digits do, if one digit can answer it.
pub fn choices_in_brief(ask: &Ask) -> Option<String> {
    let choices: Vec<_> = match &ask.questions[..] {
        [] => approvals(ask, "Deny").into_iter().map(|(digit, words)| format!("{digit} {words}")).collect(),
        [asked] if !asked.takes_several => {
            (1..).zip(&asked.options).map(|(digit, option)| format!("{digit} {}", option.label)).collect()
        }
        _ => return None,
    };
    Some(choices.join(" · "))
}

pub fn by_number(ask: &Ask, digit: char) -> Option<Answer> {
    match (ask.questions.first(), digit) {
        (Some(asked), _) => {
            Some(Answer::Answers(vec![asked.options.get(digit.to_digit(10)? as usize - 1)?.label.clone()]))
        }
        (None, _) if digit != DENY && ask.plan().is_some() => Answer::approving(digit),
        (None, '1') => Some(Answer::Once),
        (None, '2') if !ask.grants.is_empty() => Some(Answer::ForSession),
        (None, DENY) => Some(Answer::Deny(String::new())),
        _ => None,
    }
}

/// A digit always means the same, so 2 is left out where there is nothing to grant.
fn approvals(ask: &Ask, deny: &str) -> Vec<(char, String)> {
    if ask.plan().is_some() {
        let mut options: Vec<_> =
            PLAN_APPROVALS.iter().map(|(digit, _, words)| (*digit, (*words).to_owned())).collect();
        options.push((DENY, deny.replace("Deny", "Send it back")));
        options.sort();
        return options;
    }
    let grant = (!ask.grants.is_empty()).then(|| ('2', format!("Allow {} for this session", ask.grants.join(" and "))));
    [Some(('1', "Allow once".to_owned())), grant, Some((DENY, deny.to_owned()))].into_iter().flatten().collect()
}

impl Asking {
    pub fn new(ask: Ask, now: i64) -> Self {
        let (selected, is_writing, answers, ticked, laid_out) = Default::default();
        Self { ask, shown_at: now, held: None, is_legible: true, selected, is_writing, answers, ticked, laid_out }
    }

    pub fn question(&self) -> Option<&Question> {
        self.ask.questions.get(self.answers.len()).or(self.ask.questions.last())
    }

    /// Each with its digit, and what more there is to say of it. A refusal, or the last answer, opens the composer.
    fn options(&self) -> Vec<(char, String, &str)> {
        let Some(asked) = self.question() else {
            return approvals(&self.ask, "Deny and say why")
                .into_iter()
                .map(|(digit, words)| (digit, words, ""))
                .collect();
        };
        let own = asked.options.iter().enumerate().map(|(at, option)| {
            let tick = if !asked.takes_several {
                ""
            } else if self.ticked.contains(&at) {
                "[x] "
            } else {
                "[ ] "
            };
            (format!("{tick}{}", option.label), option.description.as_deref().unwrap_or_default())
        });
        let (typed, about) =
            if asked.options.is_empty() { ("Type the answer", "") } else { ("Something else", "in your own words") };
        let all = own.chain([(typed.to_owned(), about)]);
        ('1'..).zip(all).map(|(digit, (words, about))| (digit, words, about)).collect()
    }

    pub fn is_on_first(&self) -> bool {
        self.selected == 0
    }

    pub fn is_on_last(&self) -> bool {
        self.selected + 1 == self.options().len()
    }

    /// Returns whether `digit` is now held. One that only ticks a box need not be.
    pub fn hold(&mut self, digit: char, now: i64) -> bool {
        let at = self.options().iter().position(|(own, ..)| *own == digit);
        let at = at.filter(|_| !self.question().is_some_and(|asked| asked.takes_several));
        at.map(|at| (self.selected, self.held) = (at, Some((digit, now + HOLD_MS)))).is_some()
    }

    /// The held digit was no answer.
    pub fn release(&mut self) -> Option<char> {
        self.held.take().map(|(digit, _)| digit).inspect(|_| self.selected = 0)
    }

    pub fn key(&mut self, key: Key) -> Took {
        let digits: Vec<char> = self.options().iter().map(|(digit, ..)| *digit).collect();
        let takes_several = self.question().is_some_and(|asked| asked.takes_several);
        self.selected = match key {
            Key::Esc => return Took::All(Answer::Deny(String::new())),
            Key::Up | Key::Down => {
                self.selected = keys::step(key, self.selected, digits.len()).unwrap_or(0);
                return Took::Part;
            }
            Key::Enter => self.selected,
            Key::Char(' ') if takes_several => self.selected,
            Key::Char(digit) if let Some(at) = digits.iter().position(|own| *own == digit) => at,
            _ => return Took::Not,
        };
        let writer = if self.question().is_some() { digits[digits.len() - 1] } else { DENY };
        if digits[self.selected] == writer {
            self.is_writing = true;
            return Took::Part;
        }
        if self.question().is_none() {
            return by_number(&self.ask, digits[self.selected]).map_or(Took::Part, Took::All);
        }
        if (key != Key::Enter || self.ticked.is_empty()) && !self.ticked.remove(&self.selected) {
            self.ticked.insert(self.selected);
        }
        if takes_several && key != Key::Enter { Took::Part } else { self.answer(None) }
    }

    /// Takes the ticked options and the user's own `words` as the answer to the question in hand.
    pub fn answer(&mut self, words: Option<String>) -> Took {
        let (ticked, words) = (std::mem::take(&mut self.ticked), words.filter(|words| !words.trim().is_empty()));
        (self.selected, self.is_writing) = (0, false);
        let Some(asked) = self.question() else { return Took::All(Answer::Deny(words.unwrap_or_default())) };
        let parts: Vec<_> = ticked.into_iter().map(|at| asked.options[at].label.clone()).chain(words).collect();
        self.answers.extend((!parts.is_empty()).then(|| parts.join(", ")));
        if self.answers.len() < self.ask.questions.len() {
            Took::Part
        } else {
            Took::All(Answer::Answers(self.answers.clone()))
        }
    }

    /// Takes the rows that it needs from the bottom of `area`. `inert` says why keys do not reach it, if they do not.
    /// It is the first of `open` asks.
    pub fn draw(&mut self, area: &mut Rect, buf: &mut Buffer, inert: Option<&str>, open: usize) {
        let (width, is_live) = (draw::padded(*area).width.saturating_sub(2), inert.is_none() && !self.is_writing);
        let indented = |area: Rect| Rect { x: area.right() - width, width, ..area };
        let hints = match (inert, self.question()) {
            _ if self.is_writing => "↵ sends · esc goes back",
            (Some(why), _) => why,
            (None, Some(asked)) if asked.takes_several => "space ticks · ↵ done · esc declines",
            (None, Some(_)) => "↵ choose · esc declines",
            (None, None) => "↵ choose · ctrl+o shows it all · esc denies",
        };
        // The options, a row of heading, and for a call a row of what it would do.
        let least = self.options().len() + 1 + usize::from(self.question().is_none());
        self.is_legible = usize::from(area.height) >= least && width >= 10;
        if !self.is_legible {
            return draw::put(
                buf,
                draw::bottom(area, 1),
                &[("! An ask waits, and needs a larger window", theme::NEEDS)],
            );
        }
        let is_tight = usize::from(area.height) < 2 * least + 2;
        draw::put(buf, draw::padded(draw::bottom(area, usize::from(!is_tight))), &[(hints, theme::FAINT)]);
        let mut options = Vec::new();
        for (at, (digit, words, about)) in self.options().into_iter().enumerate() {
            let (mark, style) = draw::pointer(at == self.selected && inert.is_none());
            let (digit_style, style) = if is_live { (theme::ACCENT, style) } else { (theme::FAINT, theme::FAINT) };
            let whole = if about.is_empty() { words.clone() } else { format!("{words} · {about}") };
            let room = usize::from(width) - 2;
            let rows = if is_tight { vec![text::fit(&whole, room)] } else { text::wrap(&whole, room) };
            for (number, row) in rows.iter().enumerate() {
                let (own, rest) = row
                    .split_at_checked(words.len())
                    .filter(|_| number == 0)
                    .unwrap_or(if about.is_empty() { (row, "") } else { ("", row) });
                let lead =
                    if number == 0 { [mark, (&format!("{digit} ")[..], digit_style)] } else { [("  ", style); 2] };
                options
                    .push(draw::line(&[lead[0], lead[1], (own, style), (rest, theme::FAINT)], usize::from(width) + 2));
            }
        }
        draw::lines(
            buf,
            draw::padded(draw::bottom(
                area,
                options.len().min(usize::from(area.height) + self.options().len() - least),
            )),
            &options,
        );
        let (heading, count) = (heading(&self.ask, self.question()), self.ask.questions.len());
        if count == 0 {
            let ask = &self.ask;
            let laid_out =
                self.laid_out.take().filter(|(laid, _)| *laid == width).unwrap_or_else(|| (width, body(ask, width)));
            let lines = &self.laid_out.insert(laid_out).1;
            let room = (usize::from(area.height) * 3 / 4).saturating_sub(3).max(1);
            let is_cut = lines.len() > room + 1 && area.height > 2;
            if is_cut {
                let more = format!("… {} · ctrl+o shows it all", draw::count(lines.len() - room, "more line"));
                draw::put(buf, indented(draw::padded(draw::bottom(area, 1))), &[(&more, theme::NEEDS.bold())]);
            }
            let rows = if is_cut { room } else { lines.len() };
            draw::lines(buf, indented(draw::padded(draw::bottom(area, rows))), lines);
            let reason = match ask.plan() {
                Some(_) => Vec::new(),
                None => draw::wrapped(&format!("Asked because {}", ask.reason), width, theme::FAINT),
            };
            draw::lines(
                buf,
                indented(draw::padded(draw::bottom(
                    area,
                    reason.len().min(2).min(usize::from(area.height).saturating_sub(1)),
                ))),
                &reason,
            );
        }
        let heading = draw::wrapped(&heading, width, theme::STRONG);
        let place = draw::padded(draw::bottom(area, heading.len()));
        draw::put(buf, place, &[(if count == 0 { "!" } else { "?" }, theme::NEEDS.bold())]);
        draw::lines(buf, indented(place), &heading);
        let progress = if count > 1 {
            format!("question {} of {count}", (self.answers.len() + 1).min(count))
        } else {
            String::new()
        };
        let place = if open > 1 { format!("ask 1 of {open}") } else { String::new() };
        draw::rule(buf, draw::bottom(area, 1), &draw::dotted([&place[..], &progress]), theme::NEEDS);
    }
}
