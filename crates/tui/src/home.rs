//! The home screen. Typing on it starts a session, and loses no key.

use cinnabar_composer::{Input, Key};
use cinnabar_pager::{text, theme};
use cinnabar_protocol::{Mode, board::Card};
use ratatui::{
    buffer::Buffer,
    layout::{Position, Rect},
};

use crate::{
    app::{App, Screen},
    board, draw,
    keys::{self, Scope},
};

const ENTRIES: [(Entry, &str); 6] = [
    (Entry::New, "New Session"),
    (Entry::Continue, "Continue Last Session"),
    (Entry::Board, "Session Concourse"),
    (Entry::Library, "Sessions · Projects"),
    (Entry::Logins, "Logins"),
    (Entry::Agents, "Agents"),
];

/// The name and the setting of each of the survey's switches.
pub const SWITCHES: [(&str, &str); 2] = [("Crewmates", "crew.enabled"), ("Workflows", "crew.workflows")];

#[derive(Clone, Copy)]
enum Entry {
    New,
    Continue,
    Board,
    Library,
    Logins,
    Agents,
}

#[derive(Default)]
pub struct Home {
    selected: usize,
    /// The project's latest conversation, once the daemon has said whether there is one.
    pub latest: Option<Option<Card>>,
}

impl App {
    pub fn home_input(&mut self, input: Input) {
        match input {
            Input::Key(Key::Enter) => match ENTRIES[self.home.selected].0 {
                Entry::New => self.new_chat(),
                Entry::Continue => self.start(async |ui| ui.continue_latest().await),
                Entry::Board => self.show(Screen::Board),
                Entry::Library => self.browse(Some(Screen::Home)),
                Entry::Logins => self.start(async |ui| ui.logins(String::new()).await),
                Entry::Agents => self.start(async |ui| ui.pick_switches().await),
            },
            Input::Key(Key::Left) => self.show(Screen::Board),
            Input::Key(Key::Esc) if self.chat.is_some() => self.show(Screen::Chat),
            Input::Key(Key::Ctrl('d')) => self.start(async |ui| ui.quit().await),
            Input::Key(Key::Char('?')) => self.help(&[Scope::Chat, Scope::Empty, Scope::Chord, Scope::Everywhere]),
            Input::Key(Key::Char(_)) | Input::Paste(_) => {
                self.new_chat();
                self.chat_input(input);
            }
            Input::Key(key) => {
                self.home.selected = keys::step(key, self.home.selected, ENTRIES.len()).unwrap_or(self.home.selected)
            }
            _ => {}
        }
    }

    /// The product's name, the folder and its branch.
    pub fn draw_heading(&self, area: Rect, buf: &mut Buffer, folder: &str, right: &str) {
        let branch = self.survey.branch.as_deref().filter(|_| folder == self.folder).unwrap_or_default();
        let place = draw::dotted([&draw::short_path(folder, self.user_home.as_deref())[..], branch]);
        draw::spread(
            buf,
            area,
            &[("CINNABAR  ", theme::ACCENT.bold()), (&place, theme::PLAIN)],
            &[(right, theme::FAINT)],
        );
    }

    pub fn draw_home(&self, area: Rect, buf: &mut Buffer) -> Option<Position> {
        let mut area = draw::padded(area);
        let gap = usize::from(area.height > 10);
        draw::top(&mut area, gap);
        let defaults = draw::dotted([&self.new_engine()[..], self.survey.mode.unwrap_or(Mode::Default).as_str()]);
        self.draw_heading(draw::top(&mut area, 1), buf, &self.folder, &defaults);
        let (needs, running) = self.tally();
        draw::put(buf, draw::top(&mut area, 1), &[(&needs, theme::NEEDS.bold()), (&running, theme::FAINT)]);
        draw::top(&mut area, gap);
        let credentials = self.survey.credentials.iter();
        let problem = credentials.clone().find_map(|credential| credential.problem.as_ref());
        let ready = credentials.filter(|credential| credential.is_ready()).map(|credential| &credential.label[..]);
        for (at, (entry, name)) in ENTRIES.into_iter().enumerate() {
            let about = match (entry, &self.home.latest) {
                (Entry::Continue, Some(Some(card))) => {
                    format!("{} · {}", text::fit(board::label(card), 40), text::age(self.now - card.since))
                }
                (Entry::Continue, Some(None)) => "none in this project yet".to_owned(),
                (Entry::Logins, _) => {
                    problem.map_or_else(|| draw::dotted(ready.clone()), |problem| problem.what.clone())
                }
                (Entry::Agents, _) => {
                    let word = |at: usize| {
                        format!("{} {}", SWITCHES[at].0, if self.survey.switches[at] { "on" } else { "off" })
                    };
                    draw::dotted([&word(0)[..], &word(1)])
                }
                _ => String::new(),
            };
            let tone = if matches!(entry, Entry::Logins) && problem.is_some() { theme::NEEDS } else { theme::FAINT };
            let (mark, style) = draw::pointer(at == self.home.selected);
            draw::put(buf, draw::top(&mut area, 1), &[mark, (&draw::column(name, 24), style), (&about, tone)]);
        }
        draw::top(&mut area, gap);
        let unrecorded = self.survey.keeps_no_record.then_some("No record of new sessions is kept.");
        let words = self.survey.trouble.as_deref().or(unrecorded).unwrap_or_default();
        draw::lines(buf, area, &draw::wrapped(words, area.width, theme::NEEDS));
        None
    }
}
