//! How the board looks.

use cinnabar_pager::{text, theme};
use cinnabar_protocol::{
    Kind,
    board::{Card, State},
};
use ratatui::{
    buffer::Buffer,
    layout::{Position, Rect},
    style::Style,
};

use super::{Field, Row, Spot, activity, label, preview};
use crate::{app::App, chat::ask, draw};

/// What a row's NOW cell says.
pub fn now(card: &Card) -> (String, Style) {
    let plain = card.now.replace("**", "").replace('`', "");
    let plain = plain.trim_start_matches(['#', '>', ' ']);
    let (words, style) = match (card.state, &card.ask) {
        (_, Some(open)) => (ask::in_a_line(open), theme::NEEDS),
        (State::Crashed, _) => (format!("crashed: {}", card.now), theme::BAD),
        (State::Failed, _) => (format!("failed: {}", card.now), theme::BAD),
        (State::Stopped, _) if card.has_messages => {
            ("stopped · ↵ resumes · ctrl+x ctrl+x parks".to_owned(), theme::FAINT)
        }
        (State::Stopped, _) => ("stopped · ↵ resumes · ctrl+x ctrl+x releases".to_owned(), theme::FAINT),
        (State::Running, _) if card.now.is_empty() => ("working".to_owned(), theme::PLAIN),
        (State::Running, _) => (card.now.clone(), theme::PLAIN),
        (State::Idle, _) if !card.has_messages => ("ready".to_owned(), theme::FAINT),
        _ => (plain.to_owned(), theme::FAINT),
    };
    (if card.kind == Kind::Headless { draw::dotted(["headless", &words]) } else { words }, style)
}

fn mark(state: State) -> (&'static str, Style) {
    match state {
        State::Asking => ("! ", theme::NEEDS.bold()),
        State::Crashed | State::Failed => ("! ", theme::BAD.bold()),
        State::Running => ("* ", theme::GOOD.bold()),
        State::Idle => ("· ", theme::GOOD),
        State::Stopped | State::Parked => ("  ", theme::PLAIN),
    }
}

impl App {
    pub fn board_hints(&self) -> &'static str {
        match self.concourse.field {
            Some(Field::Compose(None)) => "↵ starts it · tab writes to the selected session · esc back",
            Some(Field::Compose(_)) => "↵ sends · esc back",
            Some(Field::Rename(_)) => "↵ renames · esc cancels",
            Some(Field::Find) => "↵ open · tab keeps the filter · esc clears",
            None => "↵ open · tab compose · r rename · ctrl+x ctrl+x stop · / find · ? keys",
        }
    }

    pub fn draw_board(&mut self, mut area: Rect, buf: &mut Buffer) -> Option<Position> {
        let (needs, running) = self.tally();
        let filter =
            if self.concourse.query.is_empty() { String::new() } else { format!("  /{}", self.concourse.query) };
        let heading = [
            ("SESSION CONCOURSE  ", theme::ACCENT.bold()),
            (draw::folder_name(&self.survey.project), theme::PLAIN),
            (&filter, theme::NEEDS),
        ];
        draw::spread(
            buf,
            draw::padded(draw::top(&mut area, 1)),
            &heading,
            &[(&needs, theme::NEEDS.bold()), (&running, theme::FAINT)],
        );
        if self.board.is_cut_off {
            let words = "Waiting for the database. Only this host's live sessions are shown.";
            draw::put(buf, draw::padded(draw::top(&mut area, 1)), &[(words, theme::NEEDS)]);
        }
        let cursor = self.draw_field(&mut area, buf);
        let (spot, card) = self.selection();
        // Only an ask may make the preview grow, so that the list keeps still under the arrow keys.
        let (height, asked) =
            (usize::from(area.height), card.as_ref().map_or(0, |card| preview::ask_lines(card, area).len()));
        let rows = (height / 4).max(asked + 4).min(height * 3 / 5);
        let call_id = card.as_ref().and_then(|card| card.ask.as_ref()).map(|open| open.call_id.clone());
        let shown = self.concourse.answerable.take().filter(|(shown, _)| Some(shown) == call_id.as_ref());
        let is_armed = self.concourse.field.is_none()
            && shown.as_ref().is_some_and(|(_, since)| self.now - since >= crate::app::INERT_MS);
        if preview::draw(buf, draw::bottom(&mut area, rows), card.as_ref(), Some(is_armed))
            && self.concourse.field.is_none()
        {
            self.concourse.answerable = shown.or(call_id.map(|call_id| (call_id, self.now)));
        }
        let (rows, area, mut first) = (self.rows(), draw::padded(area), self.concourse.first);
        let place = self.concourse.place(&rows);
        draw::reveal(&mut first, place.saturating_sub(1), area.height.into(), rows.len());
        draw::reveal(&mut first, place, area.height.into(), rows.len());
        let name_width = (usize::from(area.width) * 3 / 10).clamp(12, 48);
        for ((at, row), area) in rows.iter().enumerate().skip(first).zip(area.rows()) {
            self.draw_row(row, at == place, name_width, area, buf);
        }
        // A session that has just been started has no row yet, and keeps the selection until it has.
        let is_awaited = matches!(self.concourse.selected, (Spot::Session(_), 0));
        if !is_awaited || spot == self.concourse.selected.0 {
            self.concourse.selected = (spot, place);
        }
        self.concourse.first = first;
        cursor
    }

    fn draw_field(&mut self, area: &mut Rect, buf: &mut Buffer) -> Option<Position> {
        let concourse = &mut self.concourse;
        let (name, composer, ghost) = match concourse.field.as_ref()? {
            Field::Compose(None) => ("new session > ".to_owned(), &mut concourse.draft, "what should it do?"),
            Field::Compose(Some(card)) => (format!("to {} > ", text::fit(label(card), 24)), &mut concourse.draft, ""),
            Field::Rename(_) => ("rename > ".to_owned(), &mut concourse.line, "a new title"),
            Field::Find => ("/ ".to_owned(), &mut concourse.line, "title, reply or id"),
        };
        let mut room = draw::padded(*area);
        let cursor = draw::composer(buf, &mut room, composer, &[(&name, theme::ACCENT.bold())], ghost);
        area.height = room.height;
        draw::rule(buf, draw::bottom(area, 1), "", theme::PLAIN);
        cursor
    }

    fn draw_row(&self, row: &Row<'_>, is_selected: bool, name_width: usize, area: Rect, buf: &mut Buffer) {
        let (pointer, style) = draw::pointer(is_selected);
        let words = match row {
            Row::Gap => return,
            Row::Heading(name) => {
                let style = if *name == "NEEDS YOU" { theme::NEEDS } else { theme::FAINT };
                let now = if *name == "LIVE" { "NOW" } else { "" };
                return draw::put(buf, area, &[(&draw::column(name, name_width + 6), style.bold()), (now, style)]);
            }
            Row::New => {
                let engine = format!(" · {} (m changes)", self.new_engine());
                return draw::put(
                    buf,
                    area,
                    &[pointer, ("+ ", theme::ACCENT), ("New session", style), (&engine, theme::FAINT)],
                );
            }
            Row::Session(card) => {
                let project = if card.project == self.survey.project {
                    String::new()
                } else {
                    format!("{}/", draw::folder_name(&card.project))
                };
                let name = draw::column(&format!("{project}{}", label(card)), name_width);
                let (now, now_style) =
                    self.closing_hint(card).map_or_else(|| now(card), |hint| (hint.to_owned(), theme::NEEDS.bold()));
                let left = [pointer, mark(card.state), (&name, style), ("  ", theme::PLAIN), (&now, now_style)];
                let (host, age) = (draw::on_host(card.host.as_deref()), text::age(self.now - card.since));
                return draw::spread(buf, area, &left, &[(&draw::dotted([&host[..], &age]), theme::FAINT)]);
            }
            Row::Found => format!(
                "{} found · esc clears",
                draw::count(self.rows().iter().filter(|row| matches!(row, Row::Session(_))).count(), "session")
            ),
            Row::Older(count) => format!("{} · ↵ to browse", draw::count(*count, "older chat")),
            Row::Project(project) => format!("{} in {}", activity(project), draw::folder_name(&project.path)),
            Row::MoreProjects(count) => format!("{} · ↵ to pick", draw::count(*count, "more project")),
        };
        draw::put(
            buf,
            area,
            &[pointer, ("  ", theme::PLAIN), (&words, if is_selected { style } else { theme::FAINT })],
        );
    }

    fn closing_hint(&self, card: &Card) -> Option<&'static str> {
        let is_staged = self.concourse.staged == Some(card.id);
        if self.concourse.closing.is_none_or(|(id, at)| id != card.id || self.now - at >= crate::app::PAIR_MS) {
            return is_staged.then_some("ctrl+x ctrl+x deletes this row · esc keeps it");
        }
        Some(match card.state {
            State::Parked if is_staged => "ctrl+x again deletes this row",
            State::Parked => "ctrl+x again stages its deletion",
            _ if !card.has_messages => "ctrl+x again releases it",
            State::Stopped => "ctrl+x again parks it",
            _ => "ctrl+x again stops it",
        })
    }
}
