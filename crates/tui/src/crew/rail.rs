//! The CREW rail: a column beside the conversation, or one line in a narrow window.

use cinnabar_composer::Key;
use cinnabar_pager::{text, theme};
use cinnabar_protocol::{crew::MateState, standing::CheckState};
use ratatui::{
    buffer::Buffer,
    layout::{Position, Rect},
    style::Style,
};

use super::{LEAD, Who, mark};
use crate::{
    app::App,
    chat::Chat,
    draw,
    keys::{self, Act, Scope},
};

/// A narrower window gets the line.
const COLUMN_FROM: u16 = 90;
const HEADING: &str = "CREW";
const IDLE: (&str, Style) = ("· ", theme::FAINT);
const NAME_IN_LINE: usize = 14;
/// What the line keeps for saying how many it leaves out.
const TAIL: usize = 6;

#[derive(Default)]
pub struct Rail {
    /// While the rail has the keys. The lead is at 0.
    pub cursor: Option<usize>,
    first: usize,
    /// Where each entry was in the last frame.
    pub places: Vec<(Rect, usize)>,
}

struct Entry<'a> {
    mark: (&'static str, Style),
    name: (&'a str, Style),
    state: (String, Style),
}

impl Chat {
    fn who_at(&self, at: usize) -> Who {
        Some(self.standing.crew.get(at.checked_sub(1)?)?.id)
    }

    fn viewed_at(&self) -> usize {
        self.standing.crew.iter().position(|mate| Some(mate.id) == self.crew.viewed).map_or(0, |at| at + 1)
    }

    /// Returns whether there is a rail to enter.
    pub fn enter_rail(&mut self) -> bool {
        self.crew.rail.cursor = (!self.standing.crew.is_empty()).then(|| self.viewed_at().max(1));
        self.crew.rail.cursor.is_some()
    }

    fn open_entry(&mut self, at: usize) {
        match self.who_at(at) {
            None => self.turn_to(None),
            who => {
                self.crew.target = self.crew.target.filter(|_| self.crew.target == who);
                self.look_at(who);
            }
        }
    }

    /// Returns whether the click was on an entry. A draft keeps the keys.
    pub fn press_rail(&mut self, place: Position) -> bool {
        let hit = self.crew.rail.places.iter().find(|(area, _)| area.contains(place)).map(|(_, at)| *at);
        self.crew.rail.cursor = hit.filter(|_| self.composer.is_empty());
        hit.inspect(|at| self.open_entry(*at)).is_some()
    }

    fn entry(&self, at: usize, now: i64) -> Entry<'_> {
        let (who, mate) = (self.who_at(at), at.checked_sub(1).and_then(|at| self.standing.crew.get(at)));
        let is_asking = self.crew.askers.contains(&who);
        let (sign, state, is_over) = match mate {
            None if self.standing.is_running => (mark("running", is_asking), String::new(), false),
            None => (IDLE, String::new(), false),
            Some(mate) => match mate.state {
                MateState::Running
                    if mate.pause.is_some() || self.standing.is_paused || mate.doing.as_deref() == Some("Paused") =>
                {
                    (mark("paused", is_asking), "paused".to_owned(), false)
                }
                MateState::Running => (mark("running", is_asking), text::age(now - mate.started_at), false),
                MateState::Finished => (mark("finished", false), "done".to_owned(), true),
                // Its own word would leave no room for the name.
                MateState::Interrupted => (mark("", false), "cut off".to_owned(), true),
                state => (mark(state.word(), false), state.word().to_owned(), true),
            },
        };
        let style = match (who == self.crew.viewed, is_over) {
            (true, _) => theme::STRONG,
            (_, true) => theme::FAINT,
            _ => theme::PLAIN,
        };
        let style = if self.crew.rail.cursor == Some(at) { theme::SELECTED } else { style };
        let state = if is_asking { ("asks".to_owned(), theme::NEEDS) } else { (state, theme::FAINT) };
        Entry { mark: sign, name: (mate.map_or(LEAD, |mate| &mate.label), style), state }
    }

    fn heading_style(&self) -> Style {
        if self.crew.rail.cursor.is_some() { theme::HEADING } else { theme::FAINT.bold() }
    }

    pub fn has_rail_column(&self, area: Rect) -> bool {
        !self.standing.crew.is_empty() && area.width >= COLUMN_FROM
    }

    /// Takes its columns from the left of `area`, if that is wide.
    pub fn draw_rail(&mut self, area: &mut Rect, buf: &mut Buffer, now: i64) {
        if !self.has_rail_column(*area) {
            return;
        }
        let width = (area.width / 5).clamp(23, 32);
        let mut rail = Rect { x: area.x + 1, width: width - 3, ..*area };
        for row in (Rect { x: area.x + width - 1, width: 1, ..*area }).positions() {
            buf[row].set_symbol("│").set_style(theme::RULE);
        }
        (area.x, area.width) = (area.x + width, area.width - width);
        let at_work = Some(self.standing.crew_at_work()).filter(|count| *count > 0);
        let at_work = at_work.map(|count| format!("{count} at work")).unwrap_or_default();
        draw::spread(buf, draw::top(&mut rail, 1), &[(HEADING, self.heading_style())], &[(&at_work, theme::FAINT)]);
        let (len, viewed) = (self.standing.crew.len() + 1, self.viewed_at());
        if let Some(check) = self.standing.check {
            let style = if check == CheckState::Passed { theme::FAINT } else { theme::NEEDS };
            draw::put(buf, draw::bottom(&mut rail, 1), &[(check.words(), style)]);
        }
        let is_cut = len > usize::from(rail.height);
        let last = draw::bottom(&mut rail, usize::from(is_cut));
        let (at, rows) = (self.crew.rail.cursor.unwrap_or(viewed), usize::from(rail.height));
        let first = draw::reveal(&mut self.crew.rail.first, at, rows, len);
        for (at, row) in (first..len).zip(rail.rows()) {
            let Entry { mark, name, state } = self.entry(at, now);
            draw::spread(buf, row, &[draw::pointer(at == viewed).0, mark, name], &[(&state.0, state.1)]);
            self.crew.rail.places.push((row, at));
        }
        let hidden = format!("  +{} · /crewmates", len.saturating_sub(rows));
        draw::put(buf, last, &[(&hidden, theme::FAINT)]);
    }

    /// Takes a row from the bottom of `area`, if that is narrow.
    pub fn draw_rail_line(&mut self, area: &mut Rect, buf: &mut Buffer, now: i64) {
        if self.standing.crew.is_empty() || area.width >= COLUMN_FROM || area.height < 6 {
            return;
        }
        let (row, len) = (draw::padded(draw::bottom(area, 1)), self.standing.crew.len() + 1);
        let (viewed, room) = (self.viewed_at(), usize::from(row.width).saturating_sub(HEADING.len() + TAIL));
        let cell = |at: usize| {
            let Entry { mark, name, state } = self.entry(at, now);
            let (label, words) = (text::fit(name.0, NAME_IN_LINE), format!(" {}", state.0));
            let pointer = (if at == viewed { "  > " } else { "  " }, theme::HEADING);
            let mark = if mark == IDLE { ("", theme::PLAIN) } else { mark };
            draw::line(&[pointer, mark, (&label, name.1), (words.trim_end(), state.1)], room)
        };
        // The line starts as early as it can, and still reach the entry in hand.
        let (at, mut used) = (self.crew.rail.cursor.unwrap_or(viewed), 0);
        let mut fits = |at: &usize| {
            used += cell(*at).width();
            used <= room
        };
        let first = (0..=at).rev().take_while(|at| fits(at)).last().unwrap_or(at);
        draw::put(buf, row, &[(HEADING, self.heading_style())]);
        let (mut used, mut places) = (0, Vec::new());
        for (at, cell) in (first..len).map(|at| (at, cell(at))) {
            if used + cell.width() > room {
                break;
            }
            let place = Rect { x: row.x + (HEADING.len() + used) as u16, width: cell.width() as u16, ..row };
            used += cell.width();
            draw::lines(buf, place, &[cell]);
            places.push((place, at));
        }
        if places.len() < len {
            draw::spread(buf, row, &[], &[(&format!("+{}", len - places.len()), theme::FAINT)]);
        }
        self.crew.rail.places = places;
    }
}

impl App {
    /// Returns whether the rail has used the key up. Any key that is not its own goes on to the composer.
    pub fn rail_key(&mut self, key: Key) -> bool {
        let Some(chat) = &mut self.chat else { return false };
        let Some(at) = chat.crew.rail.cursor else { return false };
        let (who, last) = (chat.who_at(at), chat.standing.crew.len());
        match (keys::act(Scope::Rail, key), keys::act(Scope::Chat, key)) {
            (Some(Act::Pick(step)), _) => {
                chat.crew.rail.cursor = Some(at.saturating_add_signed(step as isize).min(last))
            }
            (Some(Act::Open), _) => chat.open_entry(at),
            (Some(Act::Target), _) => chat.turn_to(who),
            (Some(Act::Back), _) => chat.turn_to(chat.crew.target),
            (Some(Act::Clear), _) => {
                if let Some((id, name)) = chat.mate(who).map(|mate| (mate.id, mate.label.clone())) {
                    self.start(async move |ui| ui.clear_crewmate(id, name).await);
                }
            }
            (_, Some(act @ (Act::Page(_) | Act::Top | Act::End | Act::Detail))) => self.chat_act(act),
            _ => {
                chat.crew.rail.cursor = None;
                return false;
            }
        }
        self.chat.iter_mut().for_each(|chat| chat.typed_at = self.now);
        true
    }
}
