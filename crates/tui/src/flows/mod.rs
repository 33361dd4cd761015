//! Flows: all that waits, for the daemon, a runner, another program or the user's choice.

mod choose;
mod config;
mod crew;
mod daemon;
mod inventory;
mod leave;
mod logins;
mod read;
mod rewind;
mod session;
mod studio;

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task,
};

use anyhow::{Context, Result};
use cinnabar_composer::History;
use cinnabar_link::Link;
use cinnabar_protocol::{SessionId, chat::Tone};
pub use session::Tether;
use tokio::sync::{Mutex, Notify};

use crate::{
    Opening,
    app::{App, Overlay, Screen},
    chat::Chat,
    dialog::Dialog,
    picker::{Entry, Picker},
    welcome::Welcome,
};

pub type Flow = Box<dyn FnOnce(Ui) -> Pin<Box<dyn Future<Output = Result<()>>>>>;

/// A flow's hold on the window.
#[derive(Clone)]
pub struct Ui(Rc<Shared>);

struct Shared {
    app: RefCell<App>,
    opening: Opening,
    changed: Arc<Notify>,
    /// Its lock is fair, so requests that wait for a daemon go to it in order.
    daemon: Mutex<Option<Arc<Link>>>,
    /// The claims that the user has been shown. Holding it makes sessions wait for the answer.
    vetted: Mutex<HashSet<Vec<(String, String)>>>,
    /// The sessions that have been told of a newer build.
    told_of_build: RefCell<HashSet<SessionId>>,
    /// How many lines are on their way to a runner. The window waits for them before it closes.
    sending: tokio::sync::watch::Sender<usize>,
    is_leaving: Cell<bool>,
}

impl Ui {
    pub fn open(mut opening: Opening) -> Self {
        let mut app = App::default();
        (app.now, app.folder, app.survey) =
            (opening.clock.now(), opening.folder.clone(), opening.setup.survey(&opening.folder));
        (app.launch, app.first_launch) = (opening.launch.take(), opening.first_launch.take());
        (app.user_home, app.has_colour) = (opening.env.path("HOME"), opening.env.get("NO_COLOR").is_none());
        app.history = Some(History::new(opening.history.take().filter(|_| !app.survey.keeps_no_record)));
        match opening.first.take() {
            None if opening.on_inventory => app.browse(None),
            first if app.lacks_model() && first.as_ref().is_none_or(|first| first.is_new) => {
                app.welcome = Some(Welcome::before(first));
                app.show(Screen::Home);
                app.start(async |ui| ui.welcome().await);
            }
            Some(first) => app.open_first(first),
            None => {
                app.show(Screen::Home);
                let folder = app.folder.clone();
                app.start(async move |ui| ui.vet(&folder).await);
            }
        }
        app.start(async |ui| ui.watch_installs().await);
        app.start(async |ui| ui.check_sign_ins().await);
        let (daemon, vetted, told_of_build, sending, is_leaving) = Default::default();
        let changed = Arc::new(Notify::new());
        let wake = Arc::clone(&changed);
        cinnabar_pager::on_highlighter_ready(move || wake.notify_one());
        Self(Rc::new(Shared {
            app: RefCell::new(app),
            opening,
            changed,
            daemon,
            vetted,
            told_of_build,
            sending,
            is_leaving,
        }))
    }

    pub fn opening(&self) -> &Opening {
        &self.0.opening
    }

    /// For a change that is to be drawn.
    pub fn with<T>(&self, change: impl FnOnce(&mut App) -> T) -> T {
        self.0.changed.notify_one();
        self.quietly(change)
    }

    pub fn quietly<T>(&self, look: impl FnOnce(&mut App) -> T) -> T {
        let mut app = self.0.app.borrow_mut();
        app.now = self.0.opening.clock.now();
        look(&mut app)
    }

    /// Does nothing if the window has moved on to another session.
    fn in_chat<T>(&self, tether: &Tether, change: impl FnOnce(&mut Chat) -> T) -> Option<T> {
        self.with(|app| app.chat.as_mut().filter(|chat| std::ptr::eq(&*chat.tether, tether)).map(change))
    }

    fn chat<T>(&self, look: impl FnOnce(&mut Chat) -> T) -> Result<T> {
        self.with(|app| app.chat.as_mut().map(look)).context("No session is open")
    }

    pub async fn changed(&self) {
        self.0.changed.notified().await;
    }

    /// Each runs at once up to its first wait, so that a picker that one key opens is there for the next key.
    pub fn start_flows(&self) {
        while let flows = self.quietly(|app| std::mem::take(&mut app.flows))
            && !flows.is_empty()
        {
            for flow in flows {
                let ui = self.clone();
                let mut flow = Box::pin(async move { ui.report(flow(ui.clone()).await) });
                if flow.as_mut().poll(&mut task::Context::from_waker(task::Waker::noop())).is_pending() {
                    tokio::task::spawn_local(flow);
                }
            }
        }
    }

    /// Reads the user's configuration again.
    fn survey_again(&self) {
        let setup = &self.opening().setup;
        self.with(|app| {
            app.survey = crate::Survey { project: app.survey.project.clone(), ..setup.survey(&app.folder) }
        });
    }

    pub fn report(&self, done: Result<()>) {
        if let Err(error) = done {
            self.with(|app| app.say(Tone::Error, &format!("{error:#}")));
        }
    }

    /// The number of the option that the user chooses, unless they dismiss the dialog.
    async fn ask_user(&self, mut dialog: Dialog) -> Option<usize> {
        let answer = dialog.answer();
        self.with(|app| app.overlays.push(Overlay::Dialog(dialog)));
        answer.await.ok()
    }

    async fn pick(&self, title: &str, entries: Vec<Entry>, selected: Option<usize>) -> Option<usize> {
        let (picker, choice) = Picker::new(title, entries, selected.unwrap_or(0));
        self.with(|app| app.overlays.push(Overlay::Picker(picker)));
        choice.await.ok()
    }
}
