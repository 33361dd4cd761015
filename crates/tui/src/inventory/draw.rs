//! The inventory on the screen.

use cinnabar_os::file;
use cinnabar_pager::{text, theme};
use cinnabar_protocol::{board::State, inventory::Tab};
use ratatui::{
    buffer::Buffer,
    layout::{Position, Rect},
};

use super::Inventory;
use crate::{
    app::App,
    board::{self, preview},
    draw,
};

const PROJECT_ROWS: usize = 5;
const TAB_NAMES: [&str; 4] = ["Chats", "Scheduled", "Child", "Other"];

impl Inventory {
    pub fn hints(&self) -> &str {
        let opens_a_chat = self.tab.unwrap_or_default() == Tab::Chats;
        match self {
            Self { inspector: Some(inspector), .. } => inspector.hints(),
            Self { doing: Some(doing), .. } => doing,
            Self { renaming: Some(_), .. } => "↵ renames · esc cancels",
            Self { is_finding: true, .. } => "↵ opens at the hit · tab to the rows · esc clears",
            Self { project: Some(_), .. } => "↵ opens its latest chat · tab sessions · esc back",
            _ if !self.words().is_empty() => "↵ opens at the hit · c continue · a all projects · esc clears · ? keys",
            _ if !self.projects.is_empty() => "↵ open · ←→ tabs · tab projects · / search · a all projects · ? keys",
            _ if opens_a_chat => "↵ continue · i inspect · f fork · ←→ tabs · / search · a all projects · ? keys",
            _ if self.tab == Some(Tab::Child) => "↵ inspect · ←→ tabs · / search · a all projects · ? keys",
            _ => "↵ inspect · c continue · f fork · ←→ tabs · / search · a all projects · ? keys",
        }
    }

    fn draw_tabs(&self, area: Rect, buf: &mut Buffer) {
        let name = |(at, name): (usize, &str)| match self.counts {
            Some(counts) => format!(" {name} {} ", counts[at]),
            None => format!(" {name} "),
        };
        let names = Vec::from_iter(TAB_NAMES.into_iter().enumerate().map(name));
        let style = |tab| if self.tab == Some(tab) { theme::SELECTED } else { theme::FAINT };
        let parts = names.iter().zip(Tab::ALL).flat_map(|(name, tab)| [(" ", theme::PLAIN), (&name[..], style(tab))]);
        draw::put(buf, area, &Vec::from_iter(parts));
    }

    fn draw_rows(&mut self, area: Rect, buf: &mut Buffer, now: i64) {
        let is_search = self.answered.as_ref().is_some_and(|answered| !answered.words.is_empty());
        if self.rows.is_empty() && self.answered.is_some() {
            let nothing = match (is_search, &self.scope) {
                (true, Some(_)) => "Nothing matches in this project",
                (true, None) => "Nothing matches",
                (false, _) => "No saved sessions here",
            };
            let words = format!("  {}", self.trouble.as_deref().unwrap_or(nothing));
            return draw::lines(buf, area, &draw::wrapped(&words, area.width, theme::FAINT));
        }
        let (height, mut area) = (if is_search { 2 } else { 1 }, area);
        let room = (usize::from(area.height) / height).max(1);
        let first = draw::reveal(&mut self.first, self.selected, room, self.rows.len());
        for (place, row) in self.rows.iter().enumerate().skip(first).take(room) {
            let (card, (mark, style)) = (&row.card, draw::pointer(place == self.selected && self.project.is_none()));
            let project =
                if self.scope.is_none() { format!("{}/", draw::folder_name(&card.project)) } else { String::new() };
            let (state, state_style) = match card.state {
                State::Parked | State::Stopped => ("", theme::PLAIN),
                State::Crashed => ("crashed", theme::BAD),
                _ => ("live", theme::GOOD),
            };
            let tab = if is_search && row.tab != Tab::Chats { format!("  {}", row.tab.name()) } else { String::new() };
            let facts = format!("{tab}{:>10}{:>5}", file::size(card.bytes.unwrap_or(0)), text::age(now - card.since));
            draw::spread(
                buf,
                draw::top(&mut area, 1),
                &[mark, (&project, theme::FAINT), (board::label(card), style)],
                &[(state, state_style), (&facts, theme::FAINT)],
            );
            let excerpt = row.hit.as_ref().map_or("", |hit| &hit.excerpt);
            draw::put(buf, draw::top(&mut area, height - 1), &[("    ", theme::PLAIN), (excerpt, theme::FAINT)]);
        }
    }
}

impl App {
    pub fn draw_inventory(&mut self, mut area: Rect, buf: &mut Buffer) -> Option<Position> {
        if self.inventory.inspector.is_some() {
            return self.draw_inspector(area, buf);
        }
        let inventory = &mut self.inventory;
        let is_searching = inventory.is_finding || !inventory.words().is_empty();
        let scope = inventory.scope.as_deref().map_or("all projects", draw::folder_name);
        let total = inventory.counts.zip(inventory.tab).map(|(counts, tab)| counts[tab as usize]);
        let count = match (inventory.words().is_empty(), inventory.is_current()) {
            (true, true) => total.map(|total| draw::count(total, "session")).unwrap_or_default(),
            (true, false) => String::new(),
            (false, true) if inventory.next.is_some() => {
                format!("{} or more", draw::count(inventory.rows.len(), "session"))
            }
            (false, true) => draw::count(inventory.rows.len(), "session"),
            (false, false) => "indexing and searching…".to_owned(),
        };
        let heading = [("SESSIONS  ", theme::ACCENT.bold()), (scope, theme::PLAIN)];
        draw::spread(buf, draw::padded(draw::top(&mut area, 1)), &heading, &[(&count, theme::FAINT)]);
        let mut field = draw::padded(draw::top(&mut area, 1));
        let cursor = if let Some((_, title)) = &mut inventory.renaming {
            draw::composer(buf, &mut field, title, &[("Rename to ", theme::ACCENT)], "")
        } else if is_searching {
            let ghost = "words from any prompt, reply or tool result, or an id";
            draw::composer(buf, &mut field, &mut inventory.query, &[("/ ", theme::ACCENT)], ghost)
                .filter(|_| inventory.is_finding)
        } else {
            inventory.draw_tabs(field, buf);
            None
        };
        let rows = usize::from(area.height) / 4;
        preview::draw(buf, draw::bottom(&mut area, rows), inventory.row().map(|row| &row.card), None);
        if !inventory.projects.is_empty() {
            let rows = inventory.projects.len().min(PROJECT_ROWS).min(usize::from(area.height) / 3);
            let list = draw::padded(draw::bottom(&mut area, rows));
            let home = self.user_home.as_deref();
            let entries = Vec::from_iter(inventory.projects.iter().map(|project| board::project_entry(project, home)));
            let first = draw::reveal(&mut inventory.first_project, inventory.project.unwrap_or(0), rows, entries.len());
            for ((at, (name, about)), row) in entries.iter().enumerate().skip(first).zip(list.rows()) {
                let (mark, style) = draw::pointer(inventory.project == Some(at));
                draw::put(buf, row, &[mark, (&draw::column(name, 22), style), (about, theme::FAINT)]);
            }
            draw::put(buf, draw::padded(draw::bottom(&mut area, 1)), &[("PROJECTS", theme::FAINT.bold())]);
        }
        inventory.draw_rows(draw::padded(area), buf, self.now);
        cursor
    }
}
