//! All that the window shows, and which screen a key is for.

use std::{collections::HashMap, io, path::PathBuf, process::Command, time::Duration};

use anyhow::Result;
use cinnabar_composer::{Draft, History, Input, Key};
use cinnabar_pager::theme;
use cinnabar_protocol::{
    SessionId,
    board::{Board, Card},
    chat::Tone,
    window::Choice,
};
use ratatui::{
    buffer::Buffer,
    layout::{Position, Rect},
};
use serde_json::Value;
use tokio::sync::oneshot;

use crate::{
    Survey,
    board::Concourse,
    chat::{Chat, Tie, View},
    dialog::Dialog,
    draw,
    flows::{Flow, Ui},
    home::Home,
    inventory::Inventory,
    keys::{self, Act, Scope},
    picker::Picker,
    welcome::Welcome,
};

/// A second press counts as one of a pair for this long.
pub const PAIR_MS: i64 = 2000;
/// What has just appeared, or appeared while the user was typing, takes no answer for this long.
pub const INERT_MS: i64 = 400;

#[derive(Default)]
pub struct App {
    /// Unix time in milliseconds.
    pub now: i64,
    pub screen: Screen,
    pub home: Home,
    /// It stands in for the home screen until there is a model.
    pub welcome: Option<Welcome>,
    /// It stays attached while another screen is in front.
    pub chat: Option<Chat>,
    pub concourse: Concourse,
    pub inventory: Inventory,
    /// The last one is in front.
    pub overlays: Vec<Overlay>,
    pub board: Board,
    pub has_lost_daemon: bool,
    /// Where new sessions start, and what they start with.
    pub folder: String,
    pub survey: Survey,
    pub choice: Choice,
    pub launch: Value,
    pub first_launch: Option<Value>,
    pub user_home: Option<PathBuf>,
    pub history: Option<History>,
    /// What was being typed to sessions that are not on screen.
    pub drafts: HashMap<SessionId, Draft>,
    /// It takes the place of the bottom line until the next key.
    pub hint: Option<(Tone, String)>,
    pub has_colour: bool,
    /// Known once the terminal has said.
    has_focus: Option<bool>,
    quit_pressed: Option<i64>,
    pub flows: Vec<Flow>,
    pub remarks: Vec<String>,
    pub alert: Option<String>,
    /// A sequence for the terminal itself.
    pub for_terminal: String,
    pub wants_repaint: bool,
    /// The terminal is to be handed to something else, or the window is to close with this code.
    pub ending: Option<Result<Handoff, u8>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Screen {
    #[default]
    Home,
    Chat,
    Board,
    Inventory,
}

pub enum Overlay {
    Picker(Picker),
    Dialog(Dialog),
    Studio(crate::studio::Studio),
}

pub enum Handoff {
    Suspend,
    Print(String),
    Edit(String, oneshot::Sender<String>),
    /// The sender hears whether it has succeeded.
    Lend(Command, oneshot::Sender<bool>),
    /// The sender hears only of a failure.
    Replace(Command, oneshot::Sender<io::Error>),
}

impl App {
    /// Runs `flow` once this key has been dealt with. Its error is shown.
    pub fn start(&mut self, flow: impl AsyncFnOnce(Ui) -> Result<()> + 'static) {
        self.flows.push(Box::new(move |ui| Box::pin(flow(ui))));
    }

    pub fn take_ending(&mut self) -> Option<Result<Handoff, u8>> {
        self.ending.take()
    }

    pub fn history(&mut self) -> &mut History {
        self.history.get_or_insert_with(|| History::new(None))
    }

    pub fn hint(&mut self, words: impl Into<String>) {
        self.hint = Some((Tone::Info, words.into()));
    }

    /// In the conversation if that is on screen, where it stays, and otherwise on the bottom line.
    pub fn say(&mut self, tone: Tone, words: &str) {
        match &mut self.chat {
            Some(chat) if self.screen == Screen::Chat => chat.pager.say(tone, words),
            _ => self.hint = Some((tone, words.to_owned())),
        }
    }

    pub fn show(&mut self, screen: Screen) {
        self.screen = if screen == Screen::Chat && self.chat.is_none() { Screen::Home } else { screen };
        if let Some(chat) = &mut self.chat {
            chat.typed_at = self.now;
        }
        self.start(async |ui| ui.watch_board().await);
    }

    pub fn take_board(&mut self, board: Board) {
        let need = |card: &Card| (card.id, card.ask.as_ref().map(|ask| ask.call_id.clone()));
        let on_screen =
            self.chat.as_ref().filter(|_| self.screen == Screen::Chat && self.has_focus == Some(true)).map(Chat::id);
        let is_new =
            |card: &&Card| Some(card.id) != on_screen && !self.board.needs.iter().any(|old| need(old) == need(card));
        if let Some(card) = board.needs.iter().find(is_new).filter(|_| self.concourse.has_loaded) {
            self.alert = Some(format!("{} needs you", crate::board::label(card)));
        }
        // Rows that came earlier let the board open at once, while fresh ones are on their way.
        let rows = board.rows.or(self.board.rows.take()).filter(|rows| rows.project == self.survey.project);
        (self.board, self.concourse.has_loaded) = (Board { rows, ..board }, true);
    }

    pub fn input(&mut self, input: Input) {
        let was_covered = !self.overlays.is_empty();
        self.route(input);
        // What an overlay has hidden takes no answer from the key that follows its closing.
        if was_covered {
            self.chat.iter_mut().for_each(|chat| chat.typed_at = self.now);
            self.concourse.disarm();
        }
        self.refresh_menu(false);
        self.tend_crew();
    }

    /// Does what has come due.
    pub fn tick(&mut self) {
        if self.chat.as_ref().and_then(Chat::held_until).is_some_and(|until| until <= self.now) {
            self.answer_held();
        }
    }

    fn route(&mut self, input: Input) {
        if let Input::Focus(has_focus) = input {
            self.has_focus = Some(has_focus);
            return;
        }
        if let Input::Key(key) = input {
            self.hint = None;
            let quit_pressed = self.quit_pressed.take();
            match keys::act(Scope::Everywhere, key) {
                Some(Act::Suspend) => return self.ending = Some(Ok(Handoff::Suspend)),
                Some(Act::Repaint) => return self.wants_repaint = true,
                Some(_) if self.overlays.is_empty() => return self.quit_key(quit_pressed),
                _ => {}
            }
            if self.has_lost_daemon && self.screen != Screen::Chat {
                self.show(self.screen);
            }
        }
        let input = match self.overlays.pop() {
            Some(Overlay::Picker(picker)) => return self.overlays.extend(picker.input(input).map(Overlay::Picker)),
            Some(Overlay::Studio(studio)) => return self.overlays.extend(studio.input(input).map(Overlay::Studio)),
            Some(Overlay::Dialog(mut dialog)) => match dialog.typing(input, self.now) {
                Ok(typed) => {
                    self.overlays.push(Overlay::Dialog(dialog));
                    typed
                }
                Err(input) => return self.overlays.extend(dialog.input(&input, self.now).map(Overlay::Dialog)),
            },
            None => input,
        };
        match self.screen {
            Screen::Home if self.welcome.is_some() => self.welcome_input(input),
            Screen::Home => self.home_input(input),
            Screen::Chat => self.chat_input(input),
            Screen::Board => self.board_input(input),
            Screen::Inventory => self.inventory_input(input),
        }
    }

    fn quit_key(&mut self, pressed: Option<i64>) {
        if pressed.is_some_and(|at| self.now - at < PAIR_MS) {
            return self.start(async |ui| ui.quit().await);
        }
        match (self.screen, &mut self.chat) {
            (Screen::Chat, Some(chat)) if chat.crew.panel.is_some() => self.panel_act(Act::Back),
            (Screen::Chat, Some(chat)) if !matches!(chat.view, View::Chat) => self.chat_act(Act::Back),
            (Screen::Chat, Some(chat)) if chat.composer.is_empty() && chat.is_with_crewmate() => chat.turn_to(None),
            (Screen::Chat, Some(chat)) if chat.composer.is_empty() && chat.standing.is_running => {
                self.chat_act(Act::Stop)
            }
            (Screen::Chat, Some(chat)) => chat.composer.clear(),
            (Screen::Board, _) => self.concourse.clear_field(),
            _ => {}
        }
        self.quit_pressed = Some(self.now);
        self.hint(format!("{} again quits", Key::Ctrl('c')));
    }

    pub fn help(&mut self, scopes: &[Scope]) {
        self.overlays.push(Overlay::Dialog(Dialog::keys(scopes)));
    }

    /// Returns where the cursor is, if it shows.
    pub fn draw(&mut self, area: Rect, buf: &mut Buffer) -> Option<Position> {
        let mut area = area;
        let front = match self.overlays.last_mut() {
            Some(Overlay::Picker(picker)) => Some(picker.draw(&mut area, buf)),
            Some(Overlay::Studio(studio)) => return studio.draw(&mut area, buf),
            Some(Overlay::Dialog(dialog)) => Some(dialog.draw(&mut area, buf)),
            None => None,
        };
        let has_footer = front.is_none() && area.height > 1;
        let footer = draw::padded(draw::bottom(&mut area, has_footer.into()));
        let is_covered =
            self.overlays.last().is_some_and(|front| !matches!(front, Overlay::Dialog(dialog) if dialog.is_unasked()));
        let behind = match self.screen {
            Screen::Home if self.welcome.is_some() => self.draw_welcome(area, buf),
            Screen::Home => self.draw_home(area, buf),
            Screen::Chat => self.draw_chat(area, buf, is_covered),
            Screen::Board => self.draw_board(area, buf),
            Screen::Inventory => self.draw_inventory(area, buf),
        };
        match (&self.hint, self.screen) {
            (Some((tone, words)), _) => draw::put(buf, footer, &[(words, draw::tone(*tone))]),
            (None, Screen::Chat) => self.draw_status(footer, buf),
            _ if self.has_lost_daemon => {
                draw::put(buf, footer, &[("The daemon has gone. Any key starts a new one.", theme::NEEDS)])
            }
            (None, Screen::Home) if self.welcome.is_some() => {
                draw::put(buf, footer, &[("↑↓ ↵ choose · esc skips", theme::FAINT)])
            }
            (None, Screen::Home) => {
                draw::put(buf, footer, &[("↵ open · or just type to start a session", theme::FAINT)])
            }
            (None, Screen::Board) => draw::put(buf, footer, &[(self.board_hints(), theme::FAINT)]),
            (None, Screen::Inventory) => draw::put(buf, footer, &[(self.inventory.hints(), theme::FAINT)]),
        }
        front.unwrap_or(behind)
    }

    /// How soon the screen would change by time alone.
    pub fn next_tick(&self) -> Option<Duration> {
        const SECOND: i64 = 1000;
        const MINUTE: i64 = 60 * SECOND;
        let until_next = |since: i64, unit: i64| unit - (self.now - since).rem_euclid(unit);
        let armed_at = match (self.screen, &self.chat) {
            (Screen::Chat, Some(chat)) => chat.held_until().or(chat.armed_at()),
            (Screen::Board, _) => self.concourse.next_change(self.now),
            _ => None,
        };
        let clock = match (self.screen, &self.chat) {
            (Screen::Chat, Some(Chat { tie: Tie::Opening(since), .. })) => Some(until_next(*since, SECOND)),
            (Screen::Chat, Some(chat)) => {
                (chat.is_working() || chat.standing.crew_at_work() > 0).then(|| until_next(chat.standing.since, SECOND))
            }
            (Screen::Board, _) => {
                let rows = self.board.rows.iter().flat_map(|rows| rows.live.iter().chain(&rows.parked));
                let newest = rows.chain(&self.board.needs).map(|card| card.since).max();
                newest.map(|since| until_next(since, if self.now - since < MINUTE { SECOND } else { MINUTE }))
            }
            _ => None,
        };
        let armed = armed_at.map(|at| at - self.now).filter(|wait| *wait > 0);
        armed.into_iter().chain(clock).min().map(|ms| Duration::from_millis(ms.unsigned_abs()))
    }

    /// For the terminal's title bar.
    pub fn title(&self) -> String {
        let label =
            self.chat.as_ref().filter(|_| self.screen == Screen::Chat).and_then(|chat| chat.standing.label.as_deref());
        let name = label.unwrap_or(draw::folder_name(&self.survey.project));
        draw::dotted([&draw::needing(self.board.needs.len())[..], name, "Cinnabar"])
    }

    /// `! 2 need you` and `3 running`, either of which may be empty.
    pub fn tally(&self) -> (String, String) {
        let needs = draw::needing(self.board.needs.len());
        let running = match (self.board.running, needs.is_empty()) {
            (0, _) => String::new(),
            (running, true) => format!("{running} running"),
            (running, false) => format!(" · {running} running"),
        };
        (needs, running)
    }

    /// The model and the effort that a new session would have.
    pub fn new_engine(&self) -> String {
        let model = self.choice.model.as_ref().or(self.survey.model.as_ref());
        draw::engine(model.map_or("no model set", |model| model), self.choice.effort.or(self.survey.effort))
    }
}
