//! The link to the daemon, and the listings that come over it.

use std::sync::Arc;

use anyhow::{Context, Result};
use cinnabar_link::{Inbox, Link};
use cinnabar_protocol::{
    board::Card,
    chat::Tone,
    method::Empty,
    rpc::Method,
    window::{self, BOARD, HANDING_OVER, Listing, Search, View},
};

use super::Ui;
use crate::{Opening, app::Screen, board};

impl Ui {
    /// Starts a daemon if there is none.
    pub(super) async fn daemon(&self) -> Result<Arc<Link>> {
        let mut held = self.0.daemon.lock().await;
        if let Some(link) = held.as_ref().filter(|link| !link.is_closed()) {
            return Ok(Arc::clone(link));
        }
        let Opening { sockets, executable, env, stay, .. } = self.opening();
        let reached = cinnabar_link::daemon::reach::<window::Hello>(sockets, executable, env, &Empty {}).await;
        let (link, inbox) = reached.context("Cannot start the daemon")?;
        if let Some(stay) = stay.as_ref().filter(|_| held.is_none()) {
            drop(link.call::<window::KeepUp>(stay));
        }
        self.with(|app| {
            app.has_lost_daemon = false;
            app.start(async |ui| ui.hear_daemon(inbox).await);
        });
        drop(link.call::<window::WatchBoard>(&self.view()));
        Ok(Arc::clone(held.insert(link)))
    }

    async fn hear_daemon(&self, mut inbox: Inbox) -> Result<()> {
        let mut is_handing_over = false;
        while let Some(incoming) = inbox.recv().await {
            match &incoming.method[..] {
                BOARD if let Ok(board) = incoming.params() => self.with(|app| app.take_board(board)),
                HANDING_OVER => is_handing_over = true,
                _ => {}
            }
        }
        if self.0.is_leaving.get() {
            return Ok(());
        } else if is_handing_over {
            return self.daemon().await.map(drop);
        }
        self.with(|app| {
            (app.has_lost_daemon, app.board) = (true, Default::default());
            if let Some(chat) = &mut app.chat {
                chat.pager.say(Tone::Warning, "The daemon has gone. Your next prompt starts a new one.");
            }
        });
        Ok(())
    }

    pub async fn ask_daemon<M: Method>(&self, params: &M::Params) -> Result<M::Result> {
        Ok(self.daemon().await?.call::<M>(params).await?)
    }

    fn view(&self) -> View {
        self.quietly(|app| View { project: app.survey.project.clone(), rows: app.screen == Screen::Board })
    }

    /// Asks for as much of the board as the screen in front shows.
    pub async fn watch_board(&self) -> Result<()> {
        self.daemon().await?.call::<window::WatchBoard>(&self.view()).await?;
        if self.quietly(|app| app.screen == Screen::Home) {
            let latest = self.latest(self.view().project).await?;
            self.with(|app| app.home.latest = Some(latest));
        }
        Ok(())
    }

    async fn latest(&self, project: String) -> Result<Option<Card>> {
        let listing = Listing { project: Some(project), limit: Some(1), with_released: true };
        Ok(self.ask_daemon::<window::List>(&listing).await?.pop())
    }

    pub async fn continue_latest(&self) -> Result<()> {
        let latest =
            self.latest(self.view().project).await?.context("There is no conversation to continue in this project.")?;
        self.with(|app| app.open_card(&latest));
        Ok(())
    }

    pub async fn resume(&self, name: String) -> Result<()> {
        let card =
            self.ask_daemon::<window::Find>(&Search { name, folder: self.quietly(|app| app.folder.clone()) }).await?;
        self.with(|app| app.open_card(&card));
        Ok(())
    }

    pub async fn list_older(&self) -> Result<()> {
        let project = self.view().project;
        let cards = self
            .ask_daemon::<window::List>(&Listing { project: Some(project.clone()), limit: None, with_released: false })
            .await?;
        self.with(|app| app.concourse.older = (app.survey.project == project).then_some(cards));
        Ok(())
    }

    /// The one in view is always among them.
    async fn projects(&self) -> Result<Vec<cinnabar_protocol::board::Project>> {
        let (mut projects, path) = (self.ask_daemon::<window::Projects>(&Empty {}).await?, self.view().project);
        if projects.iter().all(|project| project.path != path) {
            projects.insert(0, cinnabar_protocol::board::Project { path, ..Default::default() });
        }
        Ok(projects)
    }

    pub async fn list_projects(&self) -> Result<()> {
        let projects = self.projects().await?;
        self.with(|app| app.inventory.projects = projects);
        Ok(())
    }

    pub async fn pick_project(&self) -> Result<()> {
        let (mut projects, home) = (self.projects().await?, self.quietly(|app| app.user_home.clone()));
        let entries = projects.iter().map(|project| board::project_entry(project, home.as_deref())).collect();
        let in_view = projects.iter().position(|project| project.path == self.view().project);
        match self.pick("Project", entries, in_view).await {
            Some(chosen) => self.view_project(projects.swap_remove(chosen).path).await,
            None => Ok(()),
        }
    }

    /// From here on, the board shows this project and new sessions start in it.
    pub async fn view_project(&self, path: String) -> Result<()> {
        let opening = self.opening();
        let is_first = cinnabar_os::git::project_root(opening.folder.as_ref()).as_os_str() == &path[..];
        let folder = if is_first { opening.folder.clone() } else { path.clone() };
        let survey = crate::Survey { project: path, ..opening.setup.survey(&folder) };
        self.with(|app| {
            (app.folder, app.survey, app.board.rows) = (folder, survey, None);
            app.concourse.reset();
        });
        self.watch_board().await
    }

    /// Opens a project's latest chat, or else a new one.
    pub async fn enter_project(&self, path: String) -> Result<()> {
        self.view_project(path.clone()).await?;
        let latest = self.latest(path).await?;
        self.with(|app| match latest {
            Some(card) => app.open_card(&card),
            None => app.new_chat(),
        });
        Ok(())
    }
}
