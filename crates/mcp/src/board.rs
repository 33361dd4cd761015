//! What is known about each server, in one value that waiters watch.

use std::{collections::BTreeMap, sync::Arc};

use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{catalogue::Catalogue, link::Link};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ServerState {
    Pending,
    Connected,
    NeedsAuth,
    Failed,
    Disabled,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServerStatus {
    pub name: String,
    pub state: ServerState,
    pub tool_count: usize,
    /// Why it is not connected, or which tools of a connected server are left out.
    pub error: Option<String>,
    /// Set while a sign-in waits for the user.
    pub authorization_url: Option<String>,
}

pub(crate) struct Board {
    pub slots: BTreeMap<String, Slot>,
    pub revision: u64,
}

pub(crate) struct Slot {
    pub phase: Phase,
    /// It outlasts a connection, so that a server that restarts does not change what the model was told.
    pub catalogue: Arc<Catalogue>,
    /// Ends the task that holds the connection.
    pub stop: CancellationToken,
    pub sign_in: SignIn,
}

#[derive(Clone)]
pub(crate) enum Phase {
    Pending,
    Connected(Arc<Link>),
    /// With the server's `WWW-Authenticate` header.
    NeedsAuth(Option<String>),
    Failed(String),
    Disabled,
}

pub(crate) enum SignIn {
    None,
    Waiting { url: String, _stop: DropGuard },
    Failed(String),
}

impl Board {
    /// Changes one server's slot, and counts a revision if its state or its tools differ afterwards.
    pub fn change(&mut self, name: &str, change: impl FnOnce(&mut Slot)) {
        let Some(slot) = self.slots.get_mut(name) else { return };
        let (state, catalogue) = (slot.state(), slot.catalogue.clone());
        change(slot);
        self.revision += u64::from(state != slot.state() || catalogue.offers != slot.catalogue.offers);
    }

    pub fn is_pending(&self, name: &str) -> bool {
        self.slots.get(name).is_some_and(|slot| slot.state() == ServerState::Pending)
    }
}

impl Slot {
    pub fn new() -> Self {
        Self { phase: Phase::Pending, catalogue: Arc::default(), stop: CancellationToken::new(), sign_in: SignIn::None }
    }

    pub fn state(&self) -> ServerState {
        match self.phase {
            Phase::Pending => ServerState::Pending,
            Phase::Connected(_) => ServerState::Connected,
            Phase::NeedsAuth(_) => ServerState::NeedsAuth,
            Phase::Failed(_) => ServerState::Failed,
            Phase::Disabled => ServerState::Disabled,
        }
    }

    pub fn disable(&mut self) {
        self.stop.cancel();
        *self = Self { phase: Phase::Disabled, ..Self::new() };
    }

    pub fn status(&self, name: &str) -> ServerStatus {
        let error = match (&self.phase, &self.sign_in) {
            (Phase::Connected(_), _) => self.catalogue.complaint(),
            (Phase::Failed(why), _) | (_, SignIn::Failed(why)) => Some(why.clone()),
            _ => None,
        };
        let authorization_url = match &self.sign_in {
            SignIn::Waiting { url, .. } => Some(url.clone()),
            _ => None,
        };
        let tool_count = self.catalogue.offers.len();
        ServerStatus { name: name.to_owned(), state: self.state(), tool_count, error, authorization_url }
    }
}
