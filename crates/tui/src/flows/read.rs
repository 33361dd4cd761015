//! Reading back through a conversation, and taking text out of the window and into it.

use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use cinnabar_composer::clipboard::{self, Copied};
use cinnabar_protocol::window::{self, Earlier, Stored};
use tokio::{sync::oneshot, task::spawn_blocking};

use super::Ui;
use crate::{app::Handoff, chat::Chat, draw};

impl Ui {
    /// Returns whether there was an earlier page.
    pub async fn load_earlier(&self) -> Result<bool> {
        let (tether, who, earlier) =
            self.chat(|chat| (Rc::clone(&chat.tether), chat.crew.viewed, chat.pager.earlier()))?;
        let page = match (earlier, tether.attached()) {
            (None, _) => None,
            (before, _) if let Some(id) = who => {
                Some(self.ask_runner::<window::CrewmateHistory>(&tether, &Stored { id, before }).await?)
            }
            (Some(before), Some(link)) => Some(link.call::<window::History>(&Earlier { before }).await?),
            (before, None) => Some(self.ask_daemon::<window::StoredHistory>(&Stored { id: tether.id, before }).await?),
        };
        let has_loaded = page.is_some();
        let is_open = self.in_chat(&tether, |chat| {
            chat.is_loading = false;
            // Another flow may have got there first.
            let pager = chat.pager_of(who);
            page.filter(|_| pager.earlier() == earlier).into_iter().for_each(|page| pager.prepend(page));
        });
        Ok(has_loaded && is_open.is_some())
    }

    /// Loads earlier pages until `look` finds something.
    async fn look_back<T>(&self, mut look: impl FnMut(&mut Chat) -> Option<T>) -> Result<Option<T>> {
        loop {
            let found = self.chat(&mut look)?;
            if found.is_some() || !self.load_earlier().await? {
                return Ok(found);
            }
        }
    }

    pub async fn go_to_start(&self) -> Result<()> {
        while self.load_earlier().await? {}
        self.chat(|chat| chat.pager.to_top())
    }

    pub async fn find(&self, needle: String, backwards: bool) -> Result<()> {
        let found = match backwards {
            true => self.look_back(|chat| chat.pager.find(&needle, true).then_some(())).await?.is_some(),
            false => self.chat(|chat| chat.pager.find(&needle, false))?,
        };
        if !found {
            self.with(|app| app.hint(format!("No {} match for {needle}", if backwards { "earlier" } else { "later" })));
        }
        Ok(())
    }

    /// Shows the whole conversation in the editor, or else in the terminal's own scrollback.
    pub async fn show_elsewhere(&self, in_editor: bool) -> Result<()> {
        while self.load_earlier().await? {}
        let words = self.chat(|chat| chat.pager.plain())?;
        self.with(|app| {
            app.ending =
                Some(Ok(if in_editor { Handoff::Edit(words, oneshot::channel().0) } else { Handoff::Print(words) }))
        });
        Ok(())
    }

    pub async fn edit_draft(&self) -> Result<()> {
        let ((sender, edited), draft) = (oneshot::channel(), self.chat(|chat| chat.composer.draft())?);
        self.with(|app| app.ending = Some(Ok(Handoff::Edit(draft.for_editor(), sender))));
        match edited.await {
            Ok(edited) => self.chat(|chat| chat.composer.set(draft.after_editor(&edited))),
            Err(_) => Ok(()),
        }
    }

    pub async fn copy_reply(&self, which: String) -> Result<()> {
        let (found, what) = if which.eq_ignore_ascii_case("code") {
            (
                self.look_back(|chat| chat.pager.last_code()).await?.context("No reply has a code block.")?,
                "the code block",
            )
        } else {
            let back = if which.is_empty() { Some(1) } else { which.parse().ok().filter(|back| *back > 0) };
            let back = back.context("/copy takes a number of replies to go back, or `code`.")?;
            (self.look_back(|chat| chat.pager.reply(back)).await?.context("There is no such reply.")?, "the reply")
        };
        self.copy(found, what).await
    }

    pub async fn copy(&self, words: String, what: &str) -> Result<()> {
        let (env, size) = (self.opening().env.clone(), draw::count(words.lines().count(), "line"));
        let copied = spawn_blocking(move || clipboard::copy(&words, &env)).await?;
        self.with(|app| match copied {
            Copied::By(program) => app.hint(format!("Copied {what} ({size}) with {program}")),
            Copied::ByTerminal(sequence) => {
                app.for_terminal += &sequence;
                app.hint(format!("Asked the terminal to copy {what} ({size}) by OSC 52"));
            }
        });
        Ok(())
    }

    pub async fn paste_image(&self) -> Result<()> {
        let env = self.opening().env.clone();
        let image = spawn_blocking(move || clipboard::image(&env)).await?.map_err(|why| anyhow!(why))?;
        self.chat(|chat| chat.composer.attach(image))
    }

    pub async fn list_files(&self) -> Result<()> {
        let (tether, folder) = self.chat(|chat| (Rc::clone(&chat.tether), chat.standing.folder.clone()))?;
        let files = self.opening().setup.files(&folder).await?;
        self.in_chat(&tether, |chat| chat.files = Some(files));
        self.with(|app| app.refresh_menu(true));
        Ok(())
    }
}
