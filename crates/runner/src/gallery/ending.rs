//! How the turn of one input ended, for a window that owes its own user that answer.

use std::sync::Arc;

use cinnabar_link::Link;
use cinnabar_protocol::{ErrorClass, Failure, InputId, rpc::RpcError, window::Ending};

use super::Gallery;
use crate::{Session, history, memory::NO_CHECK};

impl Gallery {
    pub(super) async fn ending(&self, session: &Session, link: &Arc<Link>, id: &InputId) -> Result<Ending, RpcError> {
        let mut changed = self.changed.subscribe();
        let failure = loop {
            // Made before the look, so that an end between the two is not missed.
            let over = session.turn_over.notified();
            let (waits, stands) = session.journal.read(|state| {
                (state.carry.queue.iter().any(|queued| queued.id == *id), state.inputs.get(id) == Some(&true))
            });
            if !stands {
                break Some(Failure::new(ErrorClass::Interrupt, "withdrawn"));
            }
            if !waits {
                if session.live().running.is_some() {
                    over.await;
                }
                break session.journal.read(|state| state.carry.failure.clone());
            }
            tokio::select! {
                () = over => {}
                _ = changed.changed() => {}
            }
        };
        // A turn stages its end before it commits it.
        session.record().await?;
        let has_edits =
            session.journal.read(|state| state.carry.totals.lines_added + state.carry.totals.lines_removed > 0);
        let check = session.check_status().await.or(has_edits.then(|| NO_CHECK.to_owned()));
        while self.room().seats.iter().any(|seat| seat.is_behind && Arc::ptr_eq(&seat.link, link)) {
            changed.changed().await.ok();
        }
        Ok(Ending { failure: failure.map(|failure| Failure { message: history::explain(&failure), ..failure }), check })
    }
}
