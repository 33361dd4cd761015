//! The Session Concourse: which rows it has, and what keys do to them.

mod draw;
pub mod preview;

use std::path::Path;

use cinnabar_composer::{Composer, Draft, Input, Key};
use cinnabar_protocol::{
    SessionId,
    board::{Card, Project, State},
    chat::Tone,
    window::{self, Answering, AnsweringFor, Named},
};

use crate::{
    app::{App, INERT_MS, PAIR_MS, Screen},
    chat::ask,
    draw::{dotted, folder_name, short_path},
    keys::{self, Act, Scope},
    picker,
};

const OTHER_PROJECTS: usize = 3;

#[derive(Default)]
pub struct Concourse {
    pub has_loaded: bool,
    /// The selection follows its row when rows move. If that goes, it stays at the place.
    selected: (Spot, usize),
    first: usize,
    field: Option<Field>,
    draft: Composer,
    /// What finds or renames.
    line: Composer,
    query: String,
    /// All the project's sessions, once the user has asked for the older ones.
    pub older: Option<Vec<Card>>,
    /// The row on which Ctrl+X has been pressed once, and when.
    closing: Option<(SessionId, i64)>,
    /// The parked row whose deletion is staged.
    staged: Option<SessionId>,
    /// The ask that the preview shows whole, and since when.
    answerable: Option<(String, i64)>,
}

#[derive(Clone, PartialEq)]
enum Field {
    /// To this session, or else to a new one.
    Compose(Option<Box<Card>>),
    Rename(SessionId),
    Find,
}

/// A row that can be selected.
#[derive(Debug, Clone, Default, PartialEq)]
enum Spot {
    #[default]
    New,
    Session(SessionId),
    Older,
    Project(String),
    MoreProjects,
}

enum Row<'a> {
    Gap,
    /// In place of the new session while there is a filter, so that Enter starts nothing by mistake.
    Found,
    Heading(&'static str),
    New,
    Session(&'a Card),
    Older(usize),
    Project(&'a Project),
    MoreProjects(usize),
}

impl Row<'_> {
    fn spot(&self) -> Option<Spot> {
        Some(match self {
            Self::Gap | Self::Heading(_) => return None,
            Self::New | Self::Found => Spot::New,
            Self::Session(card) => Spot::Session(card.id),
            Self::Older(_) => Spot::Older,
            Self::Project(project) => Spot::Project(project.path.clone()),
            Self::MoreProjects(_) => Spot::MoreProjects,
        })
    }
}

pub fn label(card: &Card) -> &str {
    card.label.as_deref().unwrap_or(crate::chat::READY)
}

/// Whether every word of `query` is in the card's title, its last words or its project, or starts its id.
pub fn matches(card: &Card, query: &str) -> bool {
    query.split_whitespace().map(str::to_lowercase).all(|word| {
        [label(card), &card.last_words, folder_name(&card.project)]
            .iter()
            .any(|text| text.to_lowercase().contains(&word))
            || (word.len() >= 8 && card.id.to_string().starts_with(&word))
    })
}

fn activity(project: &Project) -> String {
    match (project.running, project.live) {
        (0, 0) => String::new(),
        (0, live) => format!("{live} live"),
        (running, _) => format!("{running} running"),
    }
}

pub fn project_entry(project: &Project, home: Option<&Path>) -> picker::Entry {
    (folder_name(&project.path).to_owned(), dotted([&activity(project)[..], &short_path(&project.path, home)]))
}

impl Concourse {
    /// When an ask starts to take answers, or half a chord lapses.
    pub fn next_change(&self, now: i64) -> Option<i64> {
        let armed = self.answerable.as_ref().map(|(_, since)| since + INERT_MS);
        armed.into_iter().chain(self.closing.map(|(_, at)| at + PAIR_MS)).filter(|at| *at > now).min()
    }

    pub fn disarm(&mut self) {
        self.answerable = None;
    }

    pub fn clear_field(&mut self) {
        match self.field {
            Some(Field::Compose(_)) => self.draft.clear(),
            _ => (self.field, self.query) = Default::default(),
        }
    }

    /// Selects a session that may have no row yet.
    pub fn select(&mut self, id: SessionId) {
        self.selected = (Spot::Session(id), 0);
    }

    pub fn take_draft(&mut self) -> Draft {
        self.draft.take()
    }

    pub fn give_back(&mut self, draft: Draft) {
        let draft = crate::chat::join(draft, self.draft.take());
        self.draft.set(draft);
        self.field.get_or_insert(Field::Compose(None));
    }

    /// For a view of another project.
    pub fn reset(&mut self) {
        *self = Self { has_loaded: self.has_loaded, draft: std::mem::take(&mut self.draft), ..Self::default() };
    }

    /// The place of the selected row among `rows`.
    fn place(&self, rows: &[Row<'_>]) -> usize {
        let (spot, was) = &self.selected;
        let nearest = || (0..rows.len().min(was + 1)).rfind(|&at| rows[at].spot().is_some());
        rows.iter().position(|row| row.spot().as_ref() == Some(spot)).or_else(nearest).unwrap_or(1)
    }
}

impl App {
    fn rows(&self) -> Vec<Row<'_>> {
        fn section<'a>(rows: &mut Vec<Row<'a>>, heading: &'static str, members: impl Iterator<Item = Row<'a>>) {
            let mut members = members.peekable();
            rows.extend(members.peek().into_iter().flat_map(|_| [Row::Gap, Row::Heading(heading)]));
            rows.extend(members);
        }
        let (mut rows, query) = (vec![Row::Gap], &self.concourse.query);
        rows.push(if query.is_empty() { Row::New } else { Row::Found });
        let found = |card| matches(card, query).then_some(Row::Session(card));
        section(&mut rows, "NEEDS YOU", self.board.needs.iter().filter_map(found));
        let Some(own) = &self.board.rows else { return rows };
        section(&mut rows, "LIVE", own.live.iter().filter_map(found));
        let is_above =
            |card: &Card| own.live.iter().chain(&own.parked).chain(&self.board.needs).any(|shown| shown.id == card.id);
        let older = self.concourse.older.iter().flatten().filter(|card| card.state == State::Parked && !is_above(card));
        let folded = (own.older > 0 && self.concourse.older.is_none()).then_some(Row::Older(own.older));
        section(&mut rows, "PARKED", own.parked.iter().chain(older).filter_map(found).chain(folded));
        let rest = own.elsewhere.len().checked_sub(OTHER_PROJECTS).filter(|rest| *rest > 0).map(Row::MoreProjects);
        section(
            &mut rows,
            "OTHER PROJECTS",
            own.elsewhere.iter().take(OTHER_PROJECTS).map(Row::Project).chain(rest).filter(|_| query.is_empty()),
        );
        rows
    }

    fn selection(&self) -> (Spot, Option<Card>) {
        let rows = self.rows();
        let row = &rows[self.concourse.place(&rows)];
        (row.spot().unwrap_or_default(), if let Row::Session(card) = row { Some((*card).clone()) } else { None })
    }

    fn move_selection(&mut self, key: Key) -> bool {
        let rows = self.rows();
        let spots: Vec<_> = rows.iter().enumerate().filter_map(|(at, row)| Some((row.spot()?, at))).collect();
        let place = self.concourse.place(&rows);
        let to = keys::step(key, spots.iter().position(|(_, at)| *at == place).unwrap_or(0), spots.len());
        to.map(|to| (self.concourse.selected, self.concourse.staged) = (spots[to].clone(), None)).is_some()
    }

    pub fn board_input(&mut self, input: Input) {
        let (concourse, home) = (&mut self.concourse, self.user_home.as_deref());
        match (input, concourse.field.clone()) {
            (Input::Wheel(step), _) => drop(self.move_selection([Key::Up, Key::Down][usize::from(step > 0)])),
            (Input::Paste(words), None | Some(Field::Compose(_))) => {
                concourse.field.get_or_insert(Field::Compose(None));
                if let Err(why) =
                    crate::chat::paste(&mut concourse.draft, &words, &self.folder, home, self.server.as_ref())
                {
                    self.say(Tone::Error, &why);
                }
            }
            (Input::Paste(words), _) => picker::type_in(&mut concourse.line, &words),
            (Input::Key(key), Some(field)) => self.field_key(field, key),
            (Input::Key(key), None) => self.board_key(key),
            _ => {}
        }
        if self.concourse.field == Some(Field::Find) && self.concourse.query != self.concourse.line.shown() {
            self.concourse.query = self.concourse.line.shown().to_owned();
            self.concourse.selected = (Spot::New, 0);
            self.move_selection(Key::Down);
        }
    }

    fn field_key(&mut self, field: Field, key: Key) {
        let (card, concourse) = (self.selection().1, &mut self.concourse);
        match (field, key) {
            (Field::Find, Key::Esc) => (concourse.field, concourse.query) = Default::default(),
            (Field::Compose(None), Key::Tab) if card.is_some() => {
                concourse.field = Some(Field::Compose(card.map(Box::new)))
            }
            (_, Key::Esc | Key::Tab) => concourse.field = None,
            (Field::Find, Key::Enter) => {
                concourse.field = None;
                self.board_key(Key::Enter);
            }
            (Field::Find, Key::Up | Key::Down) => drop(self.move_selection(key)),
            (Field::Rename(id), Key::Enter) => {
                let title = concourse.line.take().text();
                concourse.field = None;
                self.start(async move |ui| ui.rename_stored(id, title).await);
            }
            (Field::Compose(_), Key::Enter)
                if concourse.draft.continue_line() || concourse.draft.shown().trim().is_empty() => {}
            (Field::Compose(card), Key::Enter) => {
                let draft = concourse.draft.take();
                concourse.field = None;
                self.send_from_board(card.as_deref(), draft);
            }
            (Field::Compose(_), key) => drop(concourse.draft.key(key)),
            (_, Key::ShiftEnter) => {}
            (_, key) => drop(concourse.line.key(key)),
        }
    }

    fn board_key(&mut self, key: Key) {
        let (closing, (spot, card)) = (self.concourse.closing.take(), self.selection());
        // A digit among letters is part of a sentence that was meant for a composer.
        if !matches!(key, Key::Char('1'..='9')) {
            self.concourse.disarm();
        }
        if self.move_selection(key) {
            return;
        }
        match (keys::act(Scope::Board, key), card) {
            (Some(Act::Open), Some(card)) => self.open_card(&card),
            (Some(Act::Open), None) => match spot {
                Spot::Older => self.start(async |ui| ui.list_older().await),
                Spot::Project(path) => self.start(async |ui| ui.view_project(path).await),
                Spot::MoreProjects => self.start(async |ui| ui.pick_project().await),
                Spot::New if self.concourse.query.is_empty() => self.new_chat(),
                Spot::New | Spot::Session(_) => {}
            },
            (Some(Act::Compose), _) => self.concourse.field = Some(Field::Compose(None)),
            (Some(Act::Rename), Some(card)) => {
                (self.concourse.field, self.concourse.line) = (Some(Field::Rename(card.id)), Composer::default())
            }
            (Some(Act::Find), _) => {
                (self.concourse.field, self.concourse.line) = (Some(Field::Find), Composer::default());
                self.start(async |ui| ui.list_older().await);
            }
            (Some(Act::Model), _) => self.start(async |ui| ui.pick_new_engine().await),
            (Some(Act::Projects), _) => self.start(async |ui| ui.pick_project().await),
            (Some(Act::Close), Some(card))
                if closing.is_some_and(|(id, at)| id == card.id && self.now - at < PAIR_MS) =>
            {
                self.close(&card)
            }
            (Some(Act::Close), Some(card)) => self.concourse.closing = Some((card.id, self.now)),
            (Some(Act::Help), _) => self.help(&[Scope::Board, Scope::Everywhere]),
            (Some(Act::Back), _) if !self.concourse.query.is_empty() => self.concourse.query.clear(),
            (Some(Act::Back), _) if self.concourse.staged.is_some() => self.concourse.staged = None,
            (Some(Act::Back), _) => self.show(Screen::Chat),
            (None, Some(card)) if let Key::Char(digit @ '1'..='9') = key => self.answer_in_place(&card, digit),
            (None, _) if matches!(key, Key::Char(_)) => {
                self.hint("Letters are commands here. Tab writes to a session, and ? lists the keys.")
            }
            _ => {}
        }
    }

    fn close(&mut self, card: &Card) {
        let id = card.id;
        if card.state == State::Parked && self.concourse.staged.replace(id) != Some(id) {
            return;
        }
        self.concourse.staged = None;
        if card.state == State::Parked {
            self.concourse.older.iter_mut().for_each(|older| older.retain(|card| card.id != id));
            self.hint("Its row is gone. The transcript stays, under /sessions.");
        }
        self.start(async move |ui| ui.ask_daemon::<window::Close>(&Named { id }).await.map(drop));
    }

    fn answer_in_place(&mut self, card: &Card, digit: char) {
        let Some(open) = &card.ask else { return };
        match &self.concourse.answerable {
            Some((shown, since)) if *shown == open.call_id && self.now - since < INERT_MS => {}
            Some((shown, _)) if *shown == open.call_id => {
                let Some(answer) = ask::by_number(open, digit) else { return };
                let answer =
                    AnsweringFor { id: card.id, answering: Answering { call_id: open.call_id.clone(), answer } };
                self.start(async move |ui| ui.ask_daemon::<window::AnswerInPlace>(&answer).await.map(drop));
            }
            _ => self.hint("The preview cannot show all of this ask. ↵ opens it."),
        }
    }
}
