//! The link to a session's runner.

use std::{collections::VecDeque, sync::Arc};

use cinnabar_link::{Inbox, Link};
use cinnabar_protocol::{
    chat::Event,
    rpc::{Method, RpcError},
};

pub struct Runner {
    pub link: Arc<Link>,
    inbox: Inbox,
    /// The events that came while an answer was waited for.
    held: VecDeque<Event>,
}

impl Runner {
    pub fn new((link, inbox): (Arc<Link>, Inbox)) -> Self {
        Self { link, inbox, held: VecDeque::new() }
    }

    /// The answer comes behind events, which must be taken in meanwhile.
    pub async fn call<M: Method>(&mut self, params: &M::Params) -> Result<M::Result, RpcError> {
        let mut answer = std::pin::pin!(self.link.call::<M>(params));
        loop {
            tokio::select! {
                biased;
                answer = &mut answer => return answer,
                Some(incoming) = self.inbox.recv() => self.held.extend(incoming.params::<Event>().ok()),
            }
        }
    }

    /// An event that has come already. One of an unknown kind is passed over.
    pub fn ready(&mut self) -> Option<Event> {
        let mut waiting = std::iter::from_fn(|| self.inbox.try_recv().ok());
        self.held.pop_front().or_else(|| waiting.find_map(|incoming| incoming.params().ok()))
    }

    /// `None` once the runner has gone.
    pub async fn next(&mut self) -> Option<Event> {
        while self.held.is_empty() {
            self.held.extend(self.inbox.recv().await?.params::<Event>().ok());
        }
        self.held.pop_front()
    }
}
