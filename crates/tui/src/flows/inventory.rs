//! The inventory's actions. A row may be old, so the daemon checks each of them against the store.

use std::rc::Rc;

use anyhow::{Context, Result, bail};
use cinnabar_os::{clock, file};
use cinnabar_protocol::{
    SessionId, Standing,
    board::Card,
    chat::Tone,
    inventory::{Aged, Doomed, Freed, Row, Seen, Site, Tab},
    method::Empty,
    window::{self, Renaming, Selection, Within},
};
use tokio::sync::oneshot;

use super::{Tether, Ui, session::Ticket};
use crate::{
    app::{App, Handoff, Screen},
    board,
    dialog::Dialog,
    draw,
    inventory::Inspector,
    keys::Act,
};

const AGES: [(u64, &str); 5] = [(365, "a year"), (90, "90 days"), (30, "30 days"), (7, "a week"), (1, "a day")];
const DAY_SECONDS: u64 = 24 * 60 * 60;
/// How many sessions one request deletes.
const BATCH: usize = 200;

impl App {
    /// An id that the store lacks would start a new session, so the admission says that this one must be there.
    pub fn continue_stored(&mut self, card: &Card) {
        self.inventory.inspector = None;
        self.open_card(card);
        self.chat.iter().for_each(|chat| chat.tether.ticket.borrow_mut().copy_of = Some(card.id));
    }

    fn scope_name(&self) -> String {
        self.inventory.scope.as_deref().map_or("all projects", draw::folder_name).to_owned()
    }

    fn report_freed(&mut self, verb: &str, freed: &Freed) {
        let done =
            format!("{verb} {}, which freed {}.", draw::count(freed.sessions, "session"), file::size(freed.bytes));
        match &freed.failures[..] {
            [] => self.hint(done),
            failures => {
                let dialog = Dialog::of_text("Not all was done", format!("{done}\n\n{}", failures.join("\n")));
                self.overlays.push(crate::app::Overlay::Dialog(dialog));
            }
        }
    }
}

impl Ui {
    pub async fn fetch_rows(&self) -> Result<()> {
        while let Some(asked) = self.quietly(|app| app.inventory.wanted()) {
            let answer = self.ask_daemon::<window::Browse>(&asked).await.map_err(|error| format!("{error:#}"));
            self.with(|app| {
                app.inventory.take(asked, answer);
                app.rows_arrived();
            });
        }
        self.quietly(|app| app.inventory.is_fetching = false);
        Ok(())
    }

    /// Says what is being waited for, and reads the rows again whatever comes of it.
    async fn doing<T>(&self, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.with(|app| app.inventory.doing = Some(what.to_owned()));
        let done = work.await;
        self.with(|app| {
            app.inventory.doing = None;
            app.refresh_rows();
        });
        done
    }

    pub async fn rename_stored(&self, id: SessionId, title: String) -> Result<()> {
        if title.trim().is_empty() {
            return Ok(());
        }
        // The daemon knows no keys, and so cannot mask one.
        let holds_key = self.quietly(|app| app.survey.holds_key.as_ref().is_some_and(|holds_key| holds_key(&title)));
        anyhow::ensure!(!holds_key, "Not renamed: that title holds one of your keys");
        self.doing("Renaming…", self.ask_daemon::<window::Rename>(&Renaming { id, title }))
            .await
            .context("Not renamed")?;
        Ok(())
    }

    pub async fn fork_stored(&self, card: &Card) -> Result<()> {
        let ticket = Ticket { copy_of: Some(card.id), is_live: false, ..self.quietly(|app| app.ticket_for(card)) };
        self.doing("Forking…", self.open_fork(ticket)).await.context("Not forked")?;
        self.with(|app| app.hint(format!("This is a fork. {} is as it was.", board::label(card))));
        Ok(())
    }

    /// The screen changes only once the new session exists.
    async fn open_fork(&self, ticket: Ticket) -> Result<()> {
        let id = SessionId::generate();
        self.admit(id, ticket.clone()).await?;
        self.with(|app| {
            let standing = Standing { is_recorded: !app.survey.keeps_no_record, ..Standing::default() };
            app.focus(Tether::new(id, Ticket { is_live: true, ..ticket }), standing);
        });
        Ok(())
    }

    pub async fn delete_stored(&self, row: &Row) -> Result<()> {
        let words = format!(
            "{}\n{}\n\nIts transcript, crew, checkpoints and plan go for good. Your files stay as they are.",
            board::label(&row.card),
            row.card.id
        );
        if self.ask_user(Dialog::of_text("Delete this session?", words).numbered(["Keep it", "Delete it"])).await
            == Some(1)
        {
            self.delete(vec![Seen { id: row.card.id, modified_at: row.modified_at }]).await?;
        }
        Ok(())
    }

    async fn delete(&self, sessions: Vec<Seen>) -> Result<()> {
        let mut all = Freed::default();
        let delete = async {
            for batch in sessions.chunks(BATCH) {
                let freed = self.ask_daemon::<window::Delete>(&batch.to_vec()).await?;
                (all.sessions, all.bytes) = (all.sessions + freed.sessions, all.bytes + freed.bytes);
                all.failures.extend(freed.failures);
                self.with(|app| {
                    app.inventory.doing = Some(format!("Deleting… {} of {}", all.sessions, sessions.len()))
                });
            }
            Ok(())
        };
        self.doing("Deleting…", delete).await?;
        self.with(|app| {
            // A line sent to a chat that has been deleted would start an empty one under its id.
            let open = app.chat.as_ref().filter(|chat| sessions.iter().any(|seen| seen.id == chat.id()));
            open.into_iter().for_each(|chat| chat.tether.ticket.borrow_mut().copy_of = Some(chat.id()));
            app.report_freed("Deleted", &all);
        });
        Ok(())
    }

    pub async fn optimize(&self) -> Result<()> {
        let (project, name) = self.quietly(|app| (app.inventory.scope.clone(), app.scope_name()));
        let words = format!(
            "This compresses the logs of the parked sessions of {name}. Nothing is lost: they can still be searched, \
             inspected and continued."
        );
        if self.ask_user(Dialog::of_text("Optimize storage", words).numbered(["Optimize", "Not now"])).await == Some(0)
        {
            let freed = self.doing("Optimizing…", self.ask_daemon::<window::Optimize>(&Within { project })).await?;
            self.with(|app| app.report_freed("Compressed", &freed));
        }
        Ok(())
    }

    pub async fn clean_up(&self) -> Result<()> {
        let (project, tab, name) =
            self.quietly(|app| (app.inventory.scope.clone(), app.inventory.tab.unwrap_or_default(), app.scope_name()));
        let what = match tab {
            Tab::Child => bail!("Child runs go with their leads' sessions. Clean up another tab."),
            Tab::Chats => format!("chats of {name}"),
            tab => format!("{} runs of {name}", tab.name()),
        };
        let ages = AGES.map(|(_, age)| (format!("Unused for {age}"), String::new()));
        let Some(chosen) = self.pick(&format!("Clean up the {what}"), ages.into(), None).await else { return Ok(()) };
        let (days, age) = AGES[chosen];
        let aged = Aged { project, tab: Some(tab), seconds: days * DAY_SECONDS };
        let doomed = self.doing("Looking…", self.ask_daemon::<window::PlanCleanUp>(&aged)).await?;
        if doomed.is_empty() {
            self.with(|app| app.hint(format!("None of the {what} has been unused for {age}.")));
            return Ok(());
        }
        let (count, size) =
            (draw::count(doomed.len(), "session"), file::size(doomed.iter().map(|old| old.bytes).sum()));
        let line = |old: &Doomed| format!("\n{}  {}", clock::local(old.seen.modified_at), old.label);
        let words = format!(
            "Nothing is deleted yet. {count} would go for good, with {size} of logs:\n{}",
            String::from_iter(doomed.iter().map(line))
        );
        let dialog = Dialog::of_text("Clean up sessions", words).numbered(["Keep them", &format!("Delete {count}")]);
        if self.ask_user(dialog).await == Some(1) {
            self.delete(doomed.iter().map(|old| old.seen).collect()).await?;
        }
        Ok(())
    }

    /// Forks the open chat into another checkout. If that fails the chat stays, and the checkouts are listed afresh.
    pub async fn pick_worktree(&self, tether: &Rc<Tether>) -> Result<()> {
        loop {
            let mut sites = self.ask_runner::<window::Sites>(tether, &Empty {}).await?;
            sites.retain(|site| !site.is_current);
            if sites.is_empty() {
                bail!("This project has no other worktree. `cinnabar -w NAME` makes one, and so can the model.");
            }
            let entry = |site: &Site| {
                (site.name.clone().unwrap_or("the main checkout".to_owned()), site.branch.clone().unwrap_or_default())
            };
            let entries = Vec::from_iter(sites.iter().map(entry));
            let Some(chosen) = self.pick("Go on with a copy of this chat in", entries.clone(), None).await else {
                return Ok(());
            };
            let fork = async {
                let selection = Selection { selector: sites.swap_remove(chosen).selector };
                let window::Relaunch { launch, folder } =
                    self.ask_runner::<window::ForkInto>(tether, &selection).await?;
                self.open_fork(Ticket { launch, folder, is_live: true, ..Ticket::default() }).await
            };
            match fork.await {
                Ok(()) => {
                    let place = &entries[chosen].0;
                    self.with(|app| app.hint(format!("This copy works in {place}. /sessions has the original.")));
                    return Ok(());
                }
                Err(error) => self.with(|app| app.say(Tone::Error, &format!("This chat stays: {error:#}"))),
            }
        }
    }

    fn inspector<T>(&self, change: impl FnOnce(&mut Inspector) -> T) -> Option<T> {
        self.with(|app| app.inventory.inspector.as_mut().filter(|_| app.screen == Screen::Inventory).map(change))
    }

    pub async fn inspect(&self) -> Result<()> {
        let loaded = self.load_inspected(false).await.map(drop).context("Cannot inspect it");
        loaded.inspect_err(|_| {
            self.with(|app| {
                app.inventory.inspector = None;
                app.refresh_rows();
            })
        })
    }

    /// Returns whether there was more that way. After a failure, scrolling asks for no more.
    pub async fn load_inspected(&self, forwards: bool) -> Result<bool> {
        let Some(reading) = self.inspector(|inspector| inspector.reading(forwards)).flatten() else { return Ok(false) };
        let stretch = self.ask_daemon::<window::Inspect>(&reading).await?;
        let is_open = self.inspector(|inspector| {
            inspector.is_loading = false;
            // Another flow may have got there first.
            if inspector.reading(forwards).as_ref() == Some(&reading) {
                inspector.take(forwards, stretch);
            }
            inspector.row.card.id == reading.id
        });
        Ok(is_open == Some(true))
    }

    pub async fn find_inspected(&self, backwards: bool) -> Result<()> {
        while self.inspector(|inspector| inspector.pager.find(&inspector.needle, backwards)) == Some(false) {
            if !self.load_inspected(!backwards).await? {
                self.with(|app| app.hint(format!("No {} match", if backwards { "earlier" } else { "later" })));
                break;
            }
        }
        Ok(())
    }

    /// For the keys that need one end of the transcript, or both.
    pub async fn with_all_inspected(&self, act: Act) -> Result<()> {
        while act != Act::End && self.load_inspected(false).await? {}
        while act != Act::Top && self.load_inspected(true).await? {}
        let handoff = self.inspector(|inspector| {
            match act {
                Act::Top => inspector.pager.to_top(),
                Act::End => inspector.pager.to_end(),
                Act::Editor => return Some(Handoff::Edit(inspector.pager.plain(), oneshot::channel().0)),
                _ => return Some(Handoff::Print(inspector.pager.plain())),
            }
            None
        });
        handoff.flatten().into_iter().for_each(|handoff| self.with(|app| app.ending = Some(Ok(handoff))));
        Ok(())
    }
}
