//! A stored transcript, read without opening its session. It starts at a hit, or else at the end.

use cinnabar_composer::{Composer, Input, Key};
use cinnabar_pager::{Pager, theme};
use cinnabar_protocol::{
    chat::Page,
    inventory::{Reading, Row, Stretch},
};
use ratatui::{
    buffer::Buffer,
    layout::{Position, Rect},
};

use crate::{
    app::App,
    board, draw,
    keys::{self, Act, Scope},
    picker,
};

const WHEEL_ROWS: i32 = 3;

pub struct Inspector {
    pub row: Row,
    pub pager: Pager,
    /// The cursor of what follows all that is held.
    later: Option<u64>,
    has_loaded: bool,
    pub is_loading: bool,
    /// The pager can go to the hit only once it has been laid out, and shows a result only once it has the call.
    is_placed: bool,
    pub needle: String,
    field: Option<Composer>,
    rows: u16,
}

impl Inspector {
    /// `words` are those that found the row. The pager finds only a whole phrase, so it may get just one of them.
    pub fn new(row: Row, words: &str) -> Self {
        let excerpt = row.hit.as_ref().map(|hit| hit.excerpt.to_lowercase()).unwrap_or_default();
        let phrases = words.split(|c: char| !c.is_alphanumeric()).chain([words]);
        let shown = phrases.filter(|phrase| excerpt.contains(&phrase.to_lowercase()));
        let (needle, mut pager) =
            (shown.max_by_key(|phrase| phrase.len()).unwrap_or_default().to_owned(), Pager::default());
        pager.set_detailed(true);
        pager.set_folder(&row.card.project);
        let later = row.hit.as_ref().map(|hit| hit.after);
        Self { row, pager, later, has_loaded: false, is_loading: true, is_placed: false, needle, field: None, rows: 0 }
    }

    pub fn hints(&self) -> &'static str {
        match (&self.field, self.row.lead) {
            (Some(_), _) => "↵ finds · esc cancels",
            (None, Some(_)) => "/ find · n N step · esc back · ? keys",
            (None, None) => "↵ continue · f fork · / find · n N step · esc back · ? keys",
        }
    }

    /// The request for what lies next that way, if anything does.
    pub fn reading(&self, forwards: bool) -> Option<Reading> {
        let cursor = if forwards || !self.has_loaded { self.later } else { self.pager.earlier() };
        let reading = Reading { id: self.row.card.id, lead: self.row.lead, cursor, forwards };
        if self.has_loaded { cursor.map(|_| reading) } else { (!forwards).then_some(reading) }
    }

    pub fn take(&mut self, forwards: bool, Stretch { items, next }: Stretch) {
        if forwards {
            let was_empty = self.pager.is_empty();
            self.pager.stay();
            self.pager.push(items);
            self.later = next;
            if was_empty {
                self.pager.to_top();
            }
        } else if std::mem::replace(&mut self.has_loaded, true) {
            self.pager.prepend(Page { items, earlier: next });
        } else {
            self.pager.show(Page { items, earlier: next });
        }
    }
}

impl App {
    pub(super) fn inspector_input(&mut self, input: Input) {
        let Some(inspector) = &mut self.inventory.inspector else { return };
        inspector.is_placed |= inspector.has_loaded && !matches!(input, Input::Focus(_));
        match (input, &mut inspector.field) {
            (Input::Paste(words), Some(field)) => picker::type_in(field, &words),
            (Input::Key(Key::Esc), Some(_)) => inspector.field = None,
            (Input::Key(Key::Enter), Some(field)) => {
                (inspector.needle, inspector.field) = (field.take().text(), None);
                self.inspector_act(Act::Next);
            }
            (Input::Key(key), Some(field)) if key != Key::ShiftEnter => _ = field.key(key),
            (Input::Key(key), None) if let Some(act) = keys::act(Scope::Transcript, key) => self.inspector_act(act),
            (Input::Key(key), None) if self.inventory.doing.is_none() => {
                let row = inspector.row.clone();
                match keys::act(Scope::Sessions, key) {
                    Some(Act::Open) => self.row_act(Act::Resume, row),
                    Some(act @ (Act::Resume | Act::Fork | Act::Copy)) => self.row_act(act, row),
                    _ => {}
                }
            }
            (Input::Wheel(step), _) => inspector.pager.scroll(step * WHEEL_ROWS),
            (Input::Press(column, row), _) => inspector.pager.press(column, row),
            (Input::Drag(column, row), _) => inspector.pager.drag(column, row),
            (Input::Release, _) if let Some(words) = inspector.pager.release() => {
                self.start(async |ui| ui.copy(words, "the selection").await)
            }
            _ => {}
        }
    }

    fn inspector_act(&mut self, act: Act) {
        let Some(inspector) = &mut self.inventory.inspector else { return };
        match act {
            Act::Back => self.inventory.inspector = None,
            Act::Help => self.help(&[Scope::Transcript]),
            Act::Find => inspector.field = Some(Composer::default()),
            Act::Scroll(rows) => inspector.pager.scroll(rows),
            Act::Page(pages) => inspector.pager.scroll(pages * i32::from(inspector.rows).saturating_sub(2).max(1)),
            Act::Next | Act::Previous if inspector.needle.is_empty() => {}
            Act::Next | Act::Previous => self.start(async move |ui| ui.find_inspected(act == Act::Next).await),
            _ => self.start(async move |ui| ui.with_all_inspected(act).await),
        }
    }

    pub(super) fn draw_inspector(&mut self, mut area: Rect, buf: &mut Buffer) -> Option<Position> {
        let inspector = self.inventory.inspector.as_mut()?;
        let (card, heading) = (&inspector.row.card, draw::padded(draw::top(&mut area, 1)));
        let title = [("INSPECT  ", theme::ACCENT.bold()), (board::label(card), theme::PLAIN)];
        draw::spread(buf, heading, &title, &[(&card.id.to_string(), theme::FAINT)]);
        let mut area = draw::padded(area);
        let label = [("/ ", theme::ACCENT)];
        let cursor = inspector.field.as_mut().and_then(|field| draw::composer(buf, &mut area, field, &label, ""));
        inspector.rows = area.height;
        inspector.pager.draw(area, buf, self.now);
        if inspector.has_loaded && !inspector.is_placed {
            inspector.is_placed = inspector.needle.is_empty() || inspector.pager.find(&inspector.needle, true);
            inspector.pager.draw(area, buf, self.now);
        }
        let forwards = inspector.later.is_some() && inspector.pager.is_following();
        if (forwards || inspector.pager.wants_earlier()) && !std::mem::replace(&mut inspector.is_loading, true) {
            self.start(async move |ui| ui.load_inspected(forwards).await.map(drop));
        }
        cursor
    }
}
