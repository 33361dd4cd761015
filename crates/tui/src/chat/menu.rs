//! The menu over the composer: commands after `/`, and files after `@`.

use std::cmp::Reverse;

use cinnabar_composer::{Draft, History, Key, rank};
use cinnabar_pager::theme;
use cinnabar_protocol::command::COMMANDS;
use ratatui::{buffer::Buffer, layout::Rect};

use super::Chat;
use crate::{draw, keys, picker, picker::Entry};

const MAX_ROWS: usize = 8;
const MAX_FILES: usize = 50;

#[derive(Default)]
pub struct Menu {
    /// What it was made for, from its `/` or `@` on.
    word: String,
    entries: Vec<Entry>,
    selected: usize,
    first: usize,
}

impl Menu {
    pub fn is_open(&self) -> bool {
        !self.entries.is_empty()
    }

    pub fn close(&mut self) {
        self.entries.clear();
    }

    /// Takes the rows that it needs from the bottom of `area`.
    pub fn draw(&mut self, area: &mut Rect, buf: &mut Buffer) {
        if self.is_open() {
            let place = draw::padded(draw::bottom(area, self.entries.len().min(MAX_ROWS)));
            picker::draw_list(buf, place, &self.entries.iter().collect::<Vec<_>>(), self.selected, &mut self.first);
            draw::rule(buf, draw::bottom(area, 1), "", theme::PLAIN);
        }
    }
}

impl Chat {
    pub fn has_command(&self, entry: &cinnabar_protocol::command::Entry) -> bool {
        self.standing.debugs.is_none() || entry.suits_debugging()
    }

    /// Every command and skill, each with its slash.
    pub fn commands(&self) -> Vec<Entry> {
        let built_in = COMMANDS
            .iter()
            .filter(|entry| self.has_command(entry))
            .map(|entry| (entry.name, draw::dotted([entry.summary, entry.arguments])));
        let skills =
            self.skills.iter().filter(|(name, _)| COMMANDS.iter().all(|entry| !entry.name.eq_ignore_ascii_case(name)));
        built_in
            .chain(skills.map(|(name, about)| (&name[..], about.clone())))
            .map(|(name, about)| (format!("/{name}"), about))
            .collect()
    }

    /// Follows the draft. Returns whether a file has just begun to be named, and so the files should be listed.
    pub fn refresh_menu(&mut self, history: &mut History, is_stale: bool) -> bool {
        let shown = self.composer.shown();
        let command = Some(shown).filter(|shown| shown.starts_with('/') && !shown.contains(char::is_whitespace));
        let word =
            command.map(str::to_owned).or(self.composer.mention().map(|word| format!("@{word}"))).unwrap_or_default();
        if word == self.menu.word && !is_stale {
            return false;
        }
        let entries = match word.split_at_checked(1) {
            Some(("/", typed)) => {
                let mut all = self.commands();
                all.sort_by_cached_key(|(name, _)| Reverse(history.uses(&name[1..])));
                let mut found: Vec<_> =
                    rank(typed, all.iter().map(|(name, _)| &name[1..])).into_iter().map(|at| all[at].clone()).collect();
                found.sort_by_key(|(name, _)| {
                    (!name.eq_ignore_ascii_case(&word), !name.starts_with(&word.to_lowercase()))
                });
                found
            }
            Some((_, typed)) => self
                .files
                .iter()
                .flat_map(|files| files.rank(typed, MAX_FILES))
                .map(|path| (path, String::new()))
                .collect(),
            None => Vec::new(),
        };
        let has_begun = word.starts_with('@') && !self.menu.word.starts_with('@');
        self.menu = Menu { word, entries, selected: 0, first: 0 };
        has_begun
    }

    /// Returns whether the menu has used the key up. Enter on a command completes it, and goes on to send it.
    pub(super) fn menu_key(&mut self, key: Key) -> bool {
        let Some((name, _)) = self.menu.entries.get(self.menu.selected).cloned() else { return false };
        match key {
            Key::Up | Key::Down => {
                self.menu.selected = keys::step(key, self.menu.selected, self.menu.entries.len()).unwrap_or(0)
            }
            Key::Esc => self.menu.close(),
            Key::Enter if self.menu.word.strip_prefix('@') == Some(&name) => return false,
            Key::Tab | Key::Enter if self.menu.word.starts_with('@') => self.composer.complete_mention(&name),
            Key::Tab => self.composer.set(Draft::from(&format!("{name} ")[..])),
            // A guess, as of /ext for /exit or of /c for /clear, is shown before it is run.
            Key::Enter => {
                let (word, entries) = (self.menu.word.to_lowercase(), &self.menu.entries);
                let begun: Vec<_> = entries
                    .iter()
                    .map(|(name, _)| name)
                    .filter(|name| name.to_lowercase().starts_with(&word))
                    .collect();
                self.composer.set(Draft::from(&name[..]));
                return !(self.menu.selected > 0 || name.eq_ignore_ascii_case(&word) || begun == [&name]);
            }
            _ => return false,
        }
        true
    }
}
