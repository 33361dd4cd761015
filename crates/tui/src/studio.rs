//! The Agent Studio: the roles, and a preview of one. It closes with each wish, and its flow opens it again.

use cinnabar_composer::{Composer, Draft, Input, Key};
use cinnabar_pager::theme;
use cinnabar_protocol::role::{COLORS, Card};
use ratatui::{
    buffer::Buffer,
    layout::{Position, Rect},
    style::{Color, Style},
    text::Line,
};
use tokio::sync::oneshot;

use crate::{draw, keys, picker};

const KEYS: &str = "↵ change · e prompt · n new · c copy · d delete · esc closes";
const LABEL_WIDTH: usize = 11;

pub enum Wish {
    Change,
    EditPrompt,
    New,
    Copy,
    Delete,
    /// The answer to its question.
    Typed(String),
}

/// What stays from one showing to the next.
#[derive(Clone, Default)]
pub struct Shelf {
    pub cards: Vec<Card>,
    pub selected: usize,
    pub notice: (String, Style),
}

pub struct Studio {
    shelf: Shelf,
    first: usize,
    scrolled: usize,
    question: Option<(String, Composer)>,
    wished: oneshot::Sender<(usize, Wish)>,
}

pub fn role_style(color: Option<&str>) -> Style {
    let known = COLORS.iter().find(|(name, _)| Some(*name) == color);
    known.map_or(theme::STRONG, |(_, index)| theme::STRONG.fg(Color::Indexed(*index)))
}

impl Studio {
    /// A `question` comes with the text to start from. The receiver fails if the Studio is dismissed.
    pub fn new(shelf: Shelf, question: Option<(&str, &str)>) -> (Self, oneshot::Receiver<(usize, Wish)>) {
        let question = question.map(|(label, text)| {
            let mut field = Composer::default();
            field.set(Draft::from(text));
            (format!("{label} > "), field)
        });
        let (wished, wish) = oneshot::channel();
        (Self { shelf, first: 0, scrolled: 0, question, wished }, wish)
    }

    /// Returns the Studio if it stays open.
    pub fn input(mut self, input: Input) -> Option<Self> {
        let wish = match (input, &mut self.question) {
            (Input::Key(Key::Esc | Key::Ctrl('c')), _) => return None,
            (Input::Key(Key::Enter), Some((_, field))) => Some(Wish::Typed(field.draft().text().trim().to_owned())),
            (Input::Key(key), Some((_, field))) if key != Key::ShiftEnter => {
                field.key(key);
                None
            }
            (Input::Paste(words), Some((_, field))) => {
                picker::type_in(field, &words);
                None
            }
            (Input::Key(key), None) => self.key(key),
            (Input::Wheel(step), None) => self.key([Key::PageUp, Key::PageDown][usize::from(step > 0)]),
            _ => None,
        };
        let Some(wish) = wish else { return Some(self) };
        self.wished.send((self.shelf.selected, wish)).ok().and(None)
    }

    fn key(&mut self, key: Key) -> Option<Wish> {
        match key {
            Key::Enter => return Some(Wish::Change),
            Key::Char('e') => return Some(Wish::EditPrompt),
            Key::Char('n') => return Some(Wish::New),
            Key::Char('c') => return Some(Wish::Copy),
            Key::Char('d') => return Some(Wish::Delete),
            Key::PageDown => self.scrolled += 5,
            Key::PageUp => self.scrolled = self.scrolled.saturating_sub(5),
            _ => {
                (self.shelf.selected, self.scrolled) =
                    (keys::step(key, self.shelf.selected, self.shelf.cards.len())?, 0)
            }
        }
        None
    }

    /// Takes all of `area`.
    pub fn draw(&mut self, area: &mut Rect, buf: &mut Buffer) -> Option<Position> {
        let Shelf { cards, selected, notice: (notice, style) } = &self.shelf;
        let footer = draw::padded(draw::bottom(area, 1));
        draw::rule(buf, draw::top(area, 1), "Agent Studio", theme::ACCENT.bold());
        let mut rest = draw::padded(draw::top(area, usize::MAX));
        let cursor = (self.question.as_mut())
            .and_then(|(label, field)| draw::composer(buf, &mut rest, field, &[(label, theme::ACCENT)], ""));
        let notice = if notice.is_empty() { Vec::new() } else { draw::wrapped(notice, rest.width, *style) };
        draw::lines(buf, draw::bottom(&mut rest, notice.len().min(4)), &notice);

        let rows = cards.len().min(usize::from(rest.height / 3).max(1));
        let (list, first) = (draw::top(&mut rest, rows), draw::reveal(&mut self.first, *selected, rows, cards.len()));
        let widest = cards.iter().map(|card| cinnabar_pager::text::width(&card.name) + 2).max().unwrap_or(0);
        for ((at, card), row) in cards.iter().enumerate().skip(first).zip(list.rows()) {
            let (mark, style) = draw::pointer(at == *selected);
            let style = if card.color.is_some() { role_style(card.color.as_deref()) } else { style };
            let name = draw::column(&card.name, widest.min(usize::from(row.width) / 2));
            let source = draw::column(card.source.words(), 10);
            draw::put(buf, row, &[mark, (&name, style), (&source, theme::FAINT), (&card.description, theme::FAINT)]);
        }
        let card = cards.get(*selected)?;
        draw::rule(buf, draw::top(&mut rest, 1), &card.name, role_style(card.color.as_deref()));
        let preview = preview(card, rest.width);
        let hidden = preview.len().saturating_sub(rest.height.into());
        self.scrolled = self.scrolled.min(hidden);
        draw::lines(buf, rest, &preview[self.scrolled..]);
        let keys = if self.question.is_some() { "↵ accepts · esc cancels" } else { KEYS };
        let more = if hidden > self.scrolled { "pgdn" } else { "" };
        draw::spread(buf, footer, &[(keys, theme::FAINT)], &[(more, theme::NEEDS)]);
        cursor
    }
}

fn preview(card: &Card, width: u16) -> Vec<Line<'static>> {
    let listed = |names: &[String]| (!names.is_empty()).then(|| names.join(", "));
    let tools = card.tools.as_deref().map_or(Some("all".to_owned()), listed).unwrap_or("none".to_owned());
    let facts = [
        ("File", card.path.clone()),
        ("Model", Some(draw::engine(card.model.as_deref().unwrap_or("the session's"), card.effort))),
        ("Tools", Some(tools)),
        ("Denied", listed(&card.disallowed_tools)),
        ("Mode", card.permission_mode.map(|mode| mode.to_string())),
        ("Steps", card.max_turns.map(|steps| steps.to_string())),
        ("Isolation", card.isolation.clone()),
        ("Runs", card.background.then(|| "in the background".to_owned())),
        ("Skills", listed(&card.skills)),
        ("Starts", card.initial_prompt.clone()),
        ("Rule", card.standing_rule.clone()),
        ("Not used", listed(&card.passed_over)),
    ];
    let fact = |(name, value): (&str, Option<String>)| {
        Some(draw::line(&[(&draw::column(name, LABEL_WIDTH), theme::FAINT), (&value?, theme::PLAIN)], width.into()))
    };
    let text = |words: &str, style| draw::wrapped(&cinnabar_os::terminal::inert(words), width, style);
    let prompt = match card.prompt.is_empty() {
        true => text("It has no prompt of its own.", theme::FAINT),
        false => text(&card.prompt, theme::PLAIN),
    };
    let facts = facts.into_iter().filter_map(fact).collect();
    [text(&card.description, theme::PLAIN), facts, vec![Line::default()], prompt].concat()
}
