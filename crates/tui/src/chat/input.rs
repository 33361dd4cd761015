//! What keys do in the chat.

use cinnabar_composer::{Draft, History, Input, Key};
use cinnabar_pager::text;
use cinnabar_protocol::{
    Mode,
    chat::Tone,
    command::{self, COMMANDS, Command, Place},
    method::{Empty, SetModeParams},
    rpc::call,
    window::{self, Answering},
};

use ratatui::layout::Position;

use super::{
    Tie, View,
    ask::{self, Took},
};
use crate::{
    app::{App, Overlay, PAIR_MS, Screen},
    crew::Subject,
    dialog::Dialog,
    keys::{self, Act, Scope},
    picker,
};

const WHEEL_ROWS: i32 = 3;

impl App {
    pub fn chat_input(&mut self, input: Input) {
        let Some(chat) = &mut self.chat else { return };
        if chat.crew.panel.is_some() {
            return self.panel_input(&input);
        }
        if let Some(asking) = chat.asking.as_mut().filter(|asking| asking.held.is_some()) {
            match input {
                Input::Key(Key::Enter) => return self.answer_held(),
                Input::Key(Key::Char(_)) | Input::Paste(_) => {
                    asking.release().into_iter().for_each(|digit| _ = chat.composer.key(Key::Char(digit)))
                }
                Input::Key(_) => _ = asking.release(),
                _ => {}
            }
        }
        if matches!(chat.view, View::Chat) {
            chat.make_way(&input);
        }
        match input {
            Input::Key(key) => self.chat_key(key),
            Input::Paste(words) if let View::Finding(field) = &mut chat.view => picker::type_in(field, &words),
            Input::Paste(words) => {
                (chat.typed_at, chat.crew.rail.cursor) = (self.now, None);
                if let Err(why) =
                    super::paste(&mut chat.composer, &words, &chat.standing.folder, self.user_home.as_deref())
                {
                    chat.pager.say(Tone::Error, &why);
                }
                self.chat_act(Act::Back);
            }
            Input::Wheel(step) => chat.pager.scroll(step * WHEEL_ROWS),
            Input::Press(column, row) if chat.press_rail(Position::new(column, row)) => {}
            Input::Press(column, row) => chat.pager.press(column, row),
            Input::Drag(column, row) => chat.pager.drag(column, row),
            Input::Release if let Some(words) = chat.pager.release() => {
                self.start(async |ui| ui.copy(words, "the selection").await)
            }
            Input::Release | Input::Focus(_) => {}
        }
    }

    pub fn refresh_menu(&mut self, is_stale: bool) {
        let history = self.history.get_or_insert_with(|| History::new(None));
        if self.chat.as_mut().is_some_and(|chat| chat.refresh_menu(history, is_stale)) {
            self.start(async |ui| ui.list_files().await);
        }
    }

    fn chat_key(&mut self, key: Key) {
        let Some(chat) = &mut self.chat else { return };
        match (&mut chat.view, key) {
            (View::Chat, _) => {}
            (View::Transcript(_), _) => {
                return keys::act(Scope::Transcript, key).into_iter().for_each(|act| self.chat_act(act));
            }
            (View::Finding(_), Key::Esc) => return chat.view = View::Transcript(String::new()),
            (View::Finding(field), Key::Enter) => {
                chat.view = View::Transcript(field.take().text());
                return self.chat_act(Act::Next);
            }
            (View::Finding(_), Key::ShiftEnter) => return,
            (View::Finding(field), _) => {
                field.key(key);
                return;
            }
        }
        if self.rail_key(key) {
            return;
        }
        let Some(chat) = &mut self.chat else { return };
        if std::mem::take(&mut chat.is_after_prefix) && (key == Key::Esc || keys::act(Scope::Chord, key).is_some()) {
            return keys::act(Scope::Chord, key).into_iter().for_each(|act| self.chat_act(act));
        }
        if key == Key::Ctrl('x') {
            chat.is_after_prefix = true;
            let chords =
                keys::within(&[Scope::Chord]).map(|chord| format!("{} {}", chord.keys[0], chord.help.to_lowercase()));
            return self.hint(format!("ctrl+x, then {}", chords.collect::<Vec<_>>().join(" · ")));
        }
        if self.ask_key(key) {
            return;
        }
        let Some(chat) = &mut self.chat else { return };
        chat.escaped_at = chat.escaped_at.filter(|_| key == Key::Esc);
        chat.typed_at = self.now;
        chat.stashed_at = chat.stashed_at.filter(|_| key == Key::Ctrl('s'));
        if !chat.menu_key(key) {
            match keys::act(Scope::Empty, key).filter(|_| chat.composer.is_empty()).or(keys::act(Scope::Chat, key)) {
                Some(Act::Type) | None if chat.composer.key(key) => {}
                Some(Act::Type) | None => self.recall(key),
                Some(act) => self.chat_act(act),
            }
        }
    }

    /// Returns whether the open ask has used the key up. With a draft open, or just after typing, none reaches it.
    fn ask_key(&mut self, key: Key) -> bool {
        let Some(chat) = &mut self.chat else { return false };
        let is_armed = chat.armed_at().is_some_and(|at| at <= self.now);
        let Some(asking) = chat.asking.as_mut().filter(|_| !chat.is_clearing) else { return false };
        let took = match key {
            Key::Enter if asking.is_writing => asking.answer(Some(chat.composer.take().text())),
            Key::Esc if asking.is_writing => {
                asking.is_writing = false;
                Took::Part
            }
            Key::Ctrl('o') if asking.question().is_none() => {
                let (open, title) = (asking.ask.clone(), ask::in_a_line(&asking.ask));
                self.overlays.push(Overlay::Dialog(Dialog::new(title, move |width| ask::body(&open, width))));
                Took::Part
            }
            _ if !is_armed || asking.is_writing => Took::Not,
            Key::Up if asking.is_on_first() && !chat.standing.queue.is_empty() => Took::Not,
            Key::Down if asking.is_on_last() && !chat.standing.crew.is_empty() => Took::Not,
            Key::Char(digit) if asking.hold(digit, self.now) => Took::Part,
            _ => asking.key(key),
        };
        self.conclude(took)
    }

    /// Nothing has followed the digit, so it was an answer.
    pub fn answer_held(&mut self) {
        let asking = self.chat.as_mut().and_then(|chat| chat.asking.as_mut());
        if let Some(took) = asking.and_then(|asking| asking.held.take().map(|(digit, _)| asking.key(Key::Char(digit))))
        {
            self.conclude(took);
        }
    }

    /// Returns whether the ask took the key.
    fn conclude(&mut self, took: Took) -> bool {
        let Took::All(answer) = took else { return matches!(took, Took::Part) };
        let Some(chat) = &mut self.chat else { return false };
        let call_id = chat.asking.iter().map(|asking| asking.ask.call_id.clone()).collect();
        let (tether, draft) = (chat.tether.clone(), chat.unsent());
        // A draft that was stashed to make way for the ask comes back.
        chat.composer.set(draft);
        chat.typed_at = self.now;
        self.start(async move |ui| {
            ui.ask_runner::<window::Reply>(&tether, &Answering { call_id, answer }).await.map(drop)
        });
        true
    }

    /// Up and Down, past the edge of the draft.
    fn recall(&mut self, key: Key) {
        let (Some(chat), Some(history)) = (&mut self.chat, &mut self.history) else { return };
        let recalled = match key {
            Key::Up
                if chat.composer.is_empty()
                    && chat.crew.target.is_none()
                    && let Some(waiting) = chat.standing.queue.last() =>
            {
                let (tether, id) = (chat.tether.clone(), waiting.id.clone());
                return self.start(async move |ui| ui.take_back(&tether, vec![id], false).await);
            }
            Key::Up => history.older(chat.composer.draft()),
            Key::Down => history.newer(),
            _ => None,
        };
        if let Some(draft) = recalled {
            chat.composer.set(draft);
            chat.refresh_menu(history, false);
            // Or the arrows would be the menu's from here on.
            chat.menu.close();
        }
    }

    pub fn chat_act(&mut self, act: Act) {
        let Some(chat) = &mut self.chat else { return };
        let (tether, page) = (chat.tether.clone(), i32::from(chat.rows).saturating_sub(2).max(1));
        match act {
            Act::Send if chat.composer.continue_line() => {}
            Act::Send => self.submit(),
            Act::Stop if chat.pager.picked().is_some() => chat.pager.unpick(),
            Act::Stop if chat.is_with_crewmate() => self.escape_crewmate(),
            Act::Board if chat.is_with_crewmate() => chat.turn_to(None),
            Act::Crew if chat.enter_rail() => {}
            Act::Crew => self.recall(Key::Down),
            Act::Stop if chat.tie == Tie::Attached && (chat.standing.is_running || !chat.standing.queue.is_empty()) => {
                let waiting = chat.standing.queue.iter().map(|waiting| waiting.id.clone()).collect();
                self.start(async move |ui| ui.take_back(&tether, waiting, true).await);
            }
            Act::Stop if chat.composer.is_empty() && chat.pager.is_following() => {
                let is_second = chat.escaped_at.take().is_some_and(|at| self.now - at < PAIR_MS);
                chat.escaped_at = (!is_second).then_some(self.now);
                if is_second { self.start(async |ui| ui.rewind().await) } else { self.hint("esc again rewinds") }
            }
            Act::Stop | Act::End => chat.pager.to_end(),
            Act::NextMode => {
                let mode = match chat.standing.mode.unwrap_or(Mode::Default) {
                    Mode::Default => Mode::Implement,
                    Mode::Implement => Mode::Flow,
                    Mode::Flow => Mode::Apollo,
                    Mode::Apollo | Mode::DontAsk | Mode::Sovereign => Mode::Default,
                };
                self.start(async move |ui| {
                    ui.ask_runner::<call::SetMode>(&tether, &SetModeParams { mode: mode.to_string() }).await.map(drop)
                });
            }
            Act::Detail => {
                chat.view = View::Transcript(String::new());
                chat.pager.set_detailed(true);
            }
            Act::Back if matches!(chat.view, View::Chat) => {}
            Act::Back => {
                (chat.view, chat.typed_at) = (View::Chat, self.now);
                chat.pager.end_find();
                chat.pager.set_detailed(false);
            }
            Act::Stash => {
                let draft = std::mem::replace(&mut chat.stash, chat.composer.take());
                chat.composer.set(draft);
                let is_second = chat.stashed_at.take().is_some_and(|at| self.now - at < PAIR_MS);
                (chat.stashed_at, chat.typed_at) = ((!is_second).then_some(self.now), self.now);
                if is_second && !chat.standing.queue.is_empty() {
                    self.chat_act(Act::SendNow);
                }
            }
            Act::SendNow => {
                self.start(async move |ui| ui.ask_runner::<call::SendNow>(&tether, &Empty {}).await.map(drop))
            }
            Act::Background => {
                self.start(async move |ui| ui.ask_runner::<call::ShellBackground>(&tether, &Empty {}).await.map(drop))
            }
            Act::Copy => match chat.pager.picked() {
                Some(words) => self.start(async |ui| ui.copy(words, "the message").await),
                None => self.start(async |ui| ui.copy_reply(String::new()).await),
            },
            Act::Editor if matches!(chat.view, View::Chat) => self.start(async |ui| ui.edit_draft().await),
            Act::Editor | Act::Print => self.start(async move |ui| ui.show_elsewhere(act == Act::Editor).await),
            Act::SearchHistory => self.start(async |ui| ui.pick_sent().await),
            Act::Palette => self.start(async |ui| ui.palette().await),
            Act::PasteImage => self.start(async |ui| ui.paste_image().await),
            Act::Pick(step) => chat.pager.pick(step),
            Act::Scroll(rows) => chat.pager.scroll(rows),
            Act::Page(pages) => chat.pager.scroll(pages * page),
            Act::Top => self.start(async |ui| ui.go_to_start().await),
            Act::Find => chat.view = View::Finding(Box::default()),
            Act::Next | Act::Previous
                if let View::Transcript(needle) = &chat.view
                    && !needle.is_empty() =>
            {
                let needle = needle.clone();
                self.start(async move |ui| ui.find(needle, act == Act::Next).await);
            }
            Act::Board => {
                let waiting = self.board.needs.iter().map(|card| card.id).find(|id| *id != tether.id);
                self.concourse.select(waiting.unwrap_or(tether.id));
                self.show(Screen::Board);
            }
            Act::Help if matches!(chat.view, View::Chat) => {
                self.help(&[Scope::Chat, Scope::Empty, Scope::Chord, Scope::Everywhere])
            }
            Act::Help => self.help(&[Scope::Transcript]),
            Act::Exit => self.start(async |ui| ui.quit().await),
            _ => {}
        }
    }

    fn submit(&mut self) {
        let Some(chat) = &mut self.chat else { return };
        let words = chat.composer.draft().text();
        let unknown = command::split(&words).map(|(name, _)| format!("/{name}")).filter(|name| {
            let is_word = name[1..].chars().all(|c| c.is_alphanumeric() || "-_:".contains(c));
            let may_be_a_skill = chat.tie != Tie::Attached || std::path::Path::new(name).exists();
            is_word && !may_be_a_skill && chat.commands().iter().all(|(known, _)| !known.eq_ignore_ascii_case(name))
        });
        if chat.is_clearing {
            return self.hint("The fresh session is on its way.");
        } else if chat.asking.is_some() && matches!(words.as_bytes(), [b'1'..=b'5']) {
            chat.composer.clear();
            return self.hint("That came too soon to be an answer. Press it again.");
        } else if let Some(name) = unknown.filter(|_| words.starts_with('/')) {
            let name = text::fit(&name, 24);
            return self.hint = Some((
                Tone::Warning,
                format!("There is no {name}. /help lists the commands; a leading space sends it as text."),
            ));
        } else if matches!(words.trim(), "" | "!") {
            if matches!(chat.tie, Tie::Parked | Tie::Lost) {
                let tether = chat.tether.clone();
                self.start(async move |ui| ui.runner(&tether).await.map(drop));
            }
            return;
        }
        let (draft, stash) = (chat.composer.take(), std::mem::take(&mut chat.stash));
        chat.composer.set(stash);
        chat.typed_at = self.now;
        chat.pager.unpick();
        chat.pager.to_end();
        if !chat.is_private() {
            self.remember(&draft);
        }
        self.run_line(draft);
    }

    pub fn remember(&mut self, draft: &Draft) {
        let holds_key = self.survey.holds_key.as_ref().is_some_and(|holds_key| holds_key(&draft.text()));
        if !holds_key && let Err(error) = self.history().push(draft) {
            tracing::warn!(%error, "could not save a line to the history");
        }
        self.history().reset();
    }

    /// Carries out a command, or sends a line to the session.
    pub fn run_line(&mut self, draft: Draft) {
        let (Some(chat), line) = (&mut self.chat, draft.text()) else { return };
        let tether = chat.tether.clone();
        let Some((entry, arguments)) = command::parse(&line).filter(|(entry, _)| entry.place != Place::Prompt) else {
            // The shell and the skills are the lead's.
            let named = command::split(&line).map(|(name, _)| format!("/{name}"));
            let is_skill =
                named.is_some_and(|name| chat.commands().iter().any(|(own, _)| own.eq_ignore_ascii_case(&name)));
            let to = chat.crew.target.filter(|_| !is_skill && !line.starts_with('!'));
            chat.look_at(to);
            chat.pager.to_end();
            return match to {
                Some(id) => self.send_note(tether, id, draft),
                None => self.send(tether, draft),
            };
        };
        let arguments = arguments.to_owned();
        // A command acts on the session, and its answer is in the lead's conversation.
        if !matches!(entry.command, Command::Copy | Command::Crewmates | Command::Runs | Command::Tasks) {
            chat.look_at(None);
        }
        match (entry.command, arguments.is_empty()) {
            (Command::Model, true) => self.start(async |ui| ui.pick_model().await),
            (Command::Model, false) if chat.tie == Tie::Lost && !chat.has_met_runner() => {
                tether.choose_model(arguments);
                self.start(async move |ui| ui.runner(&tether).await.map(drop));
            }
            (Command::Effort, true) => self.start(async |ui| ui.pick_effort().await),
            (Command::Mode, true) => self.start(async |ui| ui.pick_mode().await),
            (Command::Config, true) => self.start(async move |ui| ui.pick_setting(&tether).await),
            (Command::Config, false) => self.start(async move |ui| ui.configure(&tether, line).await),
            (Command::Agents, true) => self.start(async |ui| ui.studio().await),
            (Command::Logins, _) => self.start(async |ui| ui.logins(arguments).await),
            (Command::Session, true) => self.start(async |ui| ui.show_session().await),
            (Command::Sessions | Command::Resume, true) => self.browse(Some(Screen::Chat)),
            (Command::Worktrees, true) => self.start(async move |ui| ui.pick_worktree(&tether).await),
            (Command::Title | Command::Rename, false) if !arguments.eq_ignore_ascii_case("auto") => {
                self.start(async move |ui| ui.retitle(&tether, line, &arguments).await)
            }
            (Command::Resume, false) => self.start(async |ui| ui.resume(arguments).await),
            (Command::Rewind | Command::Checkpoint, true) => self.start(async |ui| ui.rewind().await),
            (Command::Clear, true) => self.start(async |ui| ui.clear().await),
            (Command::Copy, _) => self.start(async |ui| ui.copy_reply(arguments).await),
            (Command::Crewmates, true) => self.open_panel(Subject::Crewmates),
            (Command::Runs | Command::Tasks, true) => self.open_panel(Subject::Runs),
            (Command::Detach, _) => self.start(async |ui| ui.detach().await),
            (Command::Restart, _) => self.start(async |ui| ui.restart().await),
            (Command::Exit, _) => self.start(async |ui| ui.quit().await),
            _ => self.start(async move |ui| {
                ui.ask_runner::<window::RunCommand>(&tether, &window::Line { line }).await.map(drop)
            }),
        }
    }

    /// Runs a command from the palette. One that cannot do without arguments is put in the composer.
    pub fn run_named(&mut self, name: &str) {
        let is_bare = COMMANDS
            .iter()
            .any(|entry| entry.name == &name[1..] && (entry.arguments.is_empty() || entry.arguments.starts_with('[')));
        match &mut self.chat {
            Some(chat) if !is_bare => chat.put_in_front(Draft::from(&format!("{name} ")[..])),
            _ => self.run_line(Draft::from(name)),
        }
    }
}
