//! Sessions that run, or ran, on another host of a fleet.

use std::rc::Rc;

use anyhow::{Context, Result};
use cinnabar_composer::Key;
use cinnabar_protocol::window::{self, Missing, Named};

use super::{Tether, Ui};
use crate::dialog::Dialog;

const OFFERS: usize = 5;

impl Ui {
    /// Lets the user choose a folder for a session whose own is not on this host.
    pub(super) async fn find_folder(&self, tether: &Tether) -> Result<()> {
        let ticket = tether.ticket.borrow().clone();
        if ticket.newborn || ticket.launch["move_here"] == true {
            return Ok(());
        }
        let Some(Missing { folder, mut offers }) =
            self.ask_daemon::<window::MissingFolder>(&Named { id: tether.id }).await?
        else {
            return Ok(());
        };
        let here = &self.opening().folder;
        offers.retain(|offer| offer != here);
        offers.insert(0, here.clone());
        // The daemon has put namesakes of the project first, and they stay so.
        offers.sort_by_key(|offer| {
            !std::path::Path::new(offer)
                .file_name()
                .is_some_and(|name| std::path::Path::new(&folder).iter().any(|part| part == name))
        });
        offers.truncate(OFFERS);
        let words = format!(
            "This session worked in {folder}, which this host does not have. Its conversation is all here, but its files \
             are not. Where should it go on?"
        );
        let dialog = ('1'..).zip(&offers).fold(Dialog::of_text("Folder missing", words), |dialog, (key, offer)| {
            dialog.option(Some(Key::Char(key)), offer)
        });
        let chosen = self.ask_user(dialog).await.with_context(|| format!("{folder} is not on this host"))?;
        tether.ticket.borrow_mut().folder = offers.swap_remove(chosen);
        Ok(())
    }

    /// Attaches again if only the way to the runner was lost. To bring a session here is for the user to ask.
    pub(super) async fn rejoin(&self, tether: &Rc<Tether>) -> Result<()> {
        let is_there = self.ask_daemon::<window::Probe>(&Named { id: tether.id }).await?;
        if is_there && self.in_chat(tether, |_| ()).is_some() {
            self.runner(tether).await?;
        }
        Ok(())
    }
}
