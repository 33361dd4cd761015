//! What differs when the sessions are on a server. A cut link only delays the other flows.

use std::{io, rc::Rc, sync::Arc};

use anyhow::Result;
use cinnabar_gateway::{Client, Contact, Target};
use cinnabar_link::{Inbox, Link};
use cinnabar_protocol::{method::Empty, window::Hello};

use super::{Tether, Ui};
use crate::chat::Tie;

impl Ui {
    /// When it changes, every link to the server has closed, though the sessions may be running still.
    pub(super) fn visit(&self) -> u32 {
        self.opening().remote.as_ref().map_or(0, Client::visit)
    }

    pub(super) fn is_cut_off(&self) -> bool {
        self.opening().remote.as_ref().is_some_and(|client| !client.is_up())
    }

    /// The gateway starts a daemon if need be, so the greeting is not worth a round trip.
    pub(super) fn remote_daemon(&self) -> Option<(Arc<Link>, Inbox)> {
        let (link, inbox) = self.opening().remote.as_ref()?.link(&Target::Daemon);
        drop(link.call::<Hello>(&Empty {}));
        Some((link, inbox))
    }

    /// To the socket that an admission has returned.
    pub(super) async fn link_to(&self, socket: String) -> io::Result<(Arc<Link>, Inbox)> {
        match &self.opening().remote {
            Some(client) => Ok(client.link(&Target::Runner(socket))),
            None => Link::connect(socket.as_ref()).await,
        }
    }

    /// After a visit has ended under an open chat. Returns whether the chat has its runner again.
    pub(super) async fn attach_afresh(&self, tether: &Rc<Tether>) -> bool {
        let can_return = self.in_chat(tether, |chat| chat.tie != Tie::Parked && chat.standing.is_recorded);
        can_return == Some(true) && self.runner(tether).await.is_ok()
    }

    pub(super) async fn watch_contact(&self, client: &Client) -> Result<()> {
        let mut contact = client.contact();
        loop {
            let trouble = match &*contact.borrow_and_update() {
                Contact::Cut(why) | Contact::Refused(why) => Some(cinnabar_os::terminal::inert(why).into_owned()),
                Contact::Dialling | Contact::Up => None,
            };
            self.with(|app| {
                if trouble.is_none() && app.has_lost_daemon {
                    app.start(async |ui| ui.watch_board().await);
                }
                app.server.iter_mut().for_each(|server| server.trouble.clone_from(&trouble));
            });
            contact.changed().await?;
        }
    }
}
