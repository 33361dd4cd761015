//! The inventory: every stored session in tabs, or those that a search finds, and under them the projects.

mod draw;
mod inspector;

use cinnabar_composer::{Composer, Input, Key};
use cinnabar_protocol::{
    SessionId,
    board::Project,
    inventory::{Browsing, Row, Sheet, Tab},
};
pub use inspector::Inspector;

use crate::{
    app::{App, Screen},
    chat::Chat,
    keys::{self, Act, Scope},
    picker,
};

const PAGE_ROWS: usize = 100;
/// Each hit costs a read of its log.
const PAGE_HITS: usize = 30;

#[derive(Default)]
pub struct Inventory {
    /// Whose sessions are listed. With none, every project's are.
    pub scope: Option<String>,
    /// Absent until the daemon has chosen one.
    pub tab: Option<Tab>,
    counts: Option<[usize; 4]>,
    rows: Vec<Row>,
    /// What the rows answer, as [`Self::question`] gave it.
    answered: Option<Browsing>,
    next: Option<usize>,
    /// Why there are no rows.
    trouble: Option<String>,
    /// The rows may have changed.
    is_dated: bool,
    has_been_thorough: bool,
    pub is_fetching: bool,
    /// Enter came before the rows that it was meant for.
    opens_on_arrival: bool,
    selected: usize,
    first: usize,
    pub projects: Vec<Project>,
    /// The project that is highlighted, while the keys are in that list.
    project: Option<usize>,
    first_project: usize,
    query: Composer,
    is_finding: bool,
    /// The session that is being renamed, and its new title.
    renaming: Option<(SessionId, Composer)>,
    pub inspector: Option<Inspector>,
    /// What the daemon is at. Meanwhile no other action starts.
    pub doing: Option<String>,
    /// The chat that is open behind it.
    except: Option<SessionId>,
    /// With none, leaving it closes the window.
    came_from: Option<Screen>,
}

impl Inventory {
    fn words(&self) -> &str {
        self.query.shown().trim()
    }

    fn question(&self) -> Browsing {
        let (project, words) = (self.scope.clone(), self.words().to_owned());
        Browsing { project, tab: self.tab, words, except: self.except, ..Browsing::default() }
    }

    fn is_current(&self) -> bool {
        self.answered.as_ref() == Some(&self.question())
    }

    fn row(&self) -> Option<&Row> {
        self.rows.get(self.selected)
    }

    /// What to ask the daemon for next, if anything. One request is out at a time, however fast the user types.
    pub fn wanted(&mut self) -> Option<Browsing> {
        let page = if self.words().is_empty() { PAGE_ROWS } else { PAGE_HITS };
        let (question, is_dated) = (Browsing { limit: page, ..self.question() }, std::mem::take(&mut self.is_dated));
        if !self.is_current() {
            return Some(question);
        }
        // The first rows do not wait for a look through the whole store.
        let is_thorough = !std::mem::replace(&mut self.has_been_thorough, true);
        if is_dated || is_thorough {
            return Some(Browsing { limit: page.max(self.rows.len()), is_thorough, ..question });
        }
        self.next.filter(|_| self.selected + page >= self.rows.len()).map(|skip| Browsing { skip, ..question })
    }

    pub fn take(&mut self, asked: Browsing, answer: Result<Sheet, String>) {
        let (skip, mut question) = (asked.skip, Browsing { skip: 0, limit: 0, is_thorough: false, ..asked });
        self.trouble = answer.as_ref().err().cloned();
        let Sheet { tab, counts, rows, next } = answer.unwrap_or_default();
        if counts.is_some() && question.tab.is_none() {
            (question.tab, self.tab) = (Some(tab), self.tab.or(Some(tab)));
        }
        let is_same = self.answered.replace(question) == self.answered;
        let was = self.row().filter(|_| is_same).map(|row| row.card.id);
        if skip == 0 {
            self.rows.clear();
        }
        // A session that was written between two pages has moved the others down.
        for row in rows {
            if self.rows.iter().all(|held| held.card.id != row.card.id) {
                self.rows.push(row);
            }
        }
        let nearest = if is_same { self.selected.min(self.rows.len().saturating_sub(1)) } else { 0 };
        self.selected = self.rows.iter().position(|row| Some(row.card.id) == was).unwrap_or(nearest);
        (self.counts, self.next) = (counts.or(self.counts), next);
    }
}

impl App {
    /// With nowhere to go `back` to, it is all that the window is for.
    pub fn browse(&mut self, back: Option<Screen>) {
        let chat = self.chat.as_ref().filter(|_| back == Some(Screen::Chat));
        let project = chat.map(|chat| chat.standing.project.clone()).filter(|project| !project.is_empty());
        let (scope, except) = (Some(project.unwrap_or(self.survey.project.clone())), chat.map(Chat::id));
        self.inventory = Inventory { scope, except, came_from: back, ..Inventory::default() };
        self.show(Screen::Inventory);
        self.fetch_rows();
        if back == Some(Screen::Home) {
            self.start(async |ui| ui.list_projects().await);
        }
    }

    fn fetch_rows(&mut self) {
        if !std::mem::replace(&mut self.inventory.is_fetching, true) {
            self.start(async |ui| ui.fetch_rows().await);
        }
    }

    pub fn refresh_rows(&mut self) {
        self.inventory.is_dated = true;
        self.fetch_rows();
    }

    pub fn rows_arrived(&mut self) {
        let inventory = &mut self.inventory;
        if inventory.is_current() && std::mem::take(&mut inventory.opens_on_arrival) && self.screen == Screen::Inventory
        {
            self.inventory_act(Act::Open);
        }
    }

    pub fn inventory_input(&mut self, input: Input) {
        if self.inventory.inspector.is_some() {
            return self.inspector_input(input);
        }
        let inventory = &mut self.inventory;
        match (input, &mut inventory.renaming) {
            (Input::Paste(words), Some((_, title))) => picker::type_in(title, &words),
            (Input::Key(Key::Enter), Some((id, title))) => {
                let (id, title) = (*id, title.take().text());
                inventory.renaming = None;
                self.start(async move |ui| ui.rename_stored(id, title).await);
            }
            (Input::Key(Key::Esc), Some(_)) => inventory.renaming = None,
            (Input::Key(key), Some((_, title))) if key != Key::ShiftEnter => _ = title.key(key),
            (Input::Paste(words), None) => {
                picker::type_in(&mut inventory.query, &words);
                (inventory.is_finding, inventory.project) = (true, None);
            }
            (Input::Key(key), None) => self.inventory_key(key),
            (Input::Wheel(step), None) => self.inventory_key([Key::Up, Key::Down][usize::from(step > 0)]),
            _ => {}
        }
        self.fetch_rows();
    }

    fn inventory_key(&mut self, key: Key) {
        let inventory = &mut self.inventory;
        inventory.opens_on_arrival = false;
        match inventory.project {
            Some(at) if let Some(to) = keys::step(key, at, inventory.projects.len()) => self.highlight_project(to),
            None if let Some(to) = keys::step(key, inventory.selected, inventory.rows.len()) => inventory.selected = to,
            _ if inventory.is_finding && matches!(key, Key::Tab | Key::BackTab) => inventory.is_finding = false,
            _ if inventory.is_finding && key != Key::ShiftEnter && inventory.query.key(key) => {}
            _ if let Some(act) = keys::act(Scope::Sessions, key) => self.inventory_act(act),
            _ if matches!(key, Key::Char(_)) => {
                self.hint("Letters are commands here. / searches, and ? lists the keys.")
            }
            _ => {}
        }
    }

    fn inventory_act(&mut self, act: Act) {
        let inventory = &mut self.inventory;
        let is_searching = inventory.is_finding || !inventory.words().is_empty();
        match act {
            Act::Back if is_searching => (inventory.is_finding, inventory.query) = Default::default(),
            Act::Back => match inventory.came_from {
                Some(screen) => self.show(screen),
                None => self.start(async |ui| ui.quit().await),
            },
            Act::Help => self.help(&[Scope::Sessions, Scope::Everywhere]),
            Act::Find => (inventory.is_finding, inventory.project) = (true, None),
            Act::Widen => {
                inventory.scope = inventory.scope.is_none().then(|| self.survey.project.clone());
                inventory.project = None;
            }
            Act::Pick(_) if is_searching => {}
            Act::Pick(step) => {
                let at = inventory.tab.unwrap_or_default() as i32 + step;
                inventory.tab = Some(Tab::ALL[at.rem_euclid(Tab::ALL.len() as i32) as usize]);
            }
            Act::Switch if inventory.projects.is_empty() => self.inventory_act(Act::Pick(1)),
            Act::Switch if inventory.project.is_some() => inventory.project = None,
            Act::Switch => {
                let at = inventory.projects.iter().position(|project| Some(&project.path) == inventory.scope.as_ref());
                self.highlight_project(at.unwrap_or(0));
            }
            _ if inventory.doing.is_some() => {}
            Act::Open if let Some(at) = inventory.project => {
                let path = inventory.projects[at].path.clone();
                self.start(async |ui| ui.enter_project(path).await);
            }
            Act::Optimize => self.start(async |ui| ui.optimize().await),
            Act::CleanUp if is_searching => self.hint("A clean-up goes by tab and age. Esc ends the search."),
            Act::CleanUp => self.start(async |ui| ui.clean_up().await),
            _ if !inventory.is_current() => inventory.opens_on_arrival = act == Act::Open,
            _ if let Some(row) = inventory.row().filter(|_| inventory.project.is_none()).cloned() => {
                self.row_act(act, row)
            }
            _ => {}
        }
    }

    fn row_act(&mut self, act: Act, row: Row) {
        let id = row.card.id;
        match act {
            Act::Copy => self.start(async move |ui| ui.copy(id.to_string(), "the session's id").await),
            Act::Open if row.tab == Tab::Chats && row.hit.is_none() => self.continue_stored(&row.card),
            Act::Open | Act::Detail => {
                self.inventory.inspector = Some(Inspector::new(row, self.inventory.words()));
                self.start(async |ui| ui.inspect().await);
            }
            _ if row.lead.is_some() => {
                self.hint("A child run belongs to its lead's session, and can only be inspected.")
            }
            Act::Resume => self.continue_stored(&row.card),
            Act::Fork => self.start(async move |ui| ui.fork_stored(&row.card).await),
            Act::Rename => self.inventory.renaming = Some((id, Composer::default())),
            Act::Close => self.start(async move |ui| ui.delete_stored(&row).await),
            _ => {}
        }
    }

    fn highlight_project(&mut self, at: usize) {
        let inventory = &mut self.inventory;
        (inventory.project, inventory.is_finding, inventory.tab) = (Some(at), false, None);
        inventory.scope = Some(inventory.projects[at].path.clone());
    }
}
