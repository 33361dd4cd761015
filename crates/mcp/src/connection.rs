//! The task that holds one server's connection, from its handshake to its end.

use std::{sync::Arc, time::Duration};

use cinnabar_session::mcp::ServerSpec;
use futures_util::future::OptionFuture;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{
    board::{Phase, Slot},
    catalogue::Catalogue,
    hub::Shared,
    link::{Fault, Link},
    listener::Listener,
    transport::{self, Process, Service},
};

/// The least time between two listings, against a server that announces a change in answer to each.
const LISTING_INTERVAL: Duration = Duration::from_millis(100);
const FAREWELL_PATIENCE: Duration = Duration::from_millis(400);

/// Ends the server's present connection, if it has one, and begins another.
pub(crate) fn start(shared: &Arc<Shared>, name: &str) {
    if shared.closed.is_cancelled() {
        return;
    }
    let stop = shared.closed.child_token();
    shared.change(name, |slot| {
        std::mem::replace(&mut slot.stop, stop.clone()).cancel();
        slot.phase = Phase::Pending;
    });
    let running = shared.running.subscribe();
    let connection = Connection { shared: shared.clone(), name: name.to_owned(), stop };
    tokio::spawn(async move {
        connection.run().await;
        drop(running);
    });
}

struct Connection {
    shared: Arc<Shared>,
    name: String,
    stop: CancellationToken,
}

impl Connection {
    async fn run(&self) {
        let mut process = None;
        let opened = self.stop.run_until_cancelled(self.connect(&mut process)).await;
        let fault = match opened {
            None => None,
            Some(Err(fault)) => Some(fault),
            Some(Ok((service, link))) => self.hold(service, &link, process.as_ref()).await,
        };
        if let Some(fault) = fault {
            let phase = self.explain(fault, process.as_ref()).await;
            self.post(|slot| slot.phase = phase);
        }
        if let Some(process) = process {
            process.end().await;
        }
    }

    /// A task that has been replaced no longer speaks for its server.
    fn post(&self, change: impl FnOnce(&mut Slot)) {
        if !self.stop.is_cancelled() {
            self.shared.change(&self.name, change);
        }
    }

    async fn connect(&self, process: &mut Option<Process>) -> Result<(Service, Arc<Link>), Fault> {
        let (shared, name) = (&self.shared, &self.name);
        let listener = Listener::new(name, shared.options.elicitor.clone());
        let connected = async {
            let service = match &shared.specs[name] {
                ServerSpec::Stdio { command, args, env } => {
                    let (started, socket) = Process::start(shared, command, args, env).await?;
                    process.insert(started).open(socket, listener.clone()).await?
                }
                ServerSpec::Http { url, headers } => {
                    transport::http(shared, name, url, headers, listener.clone()).await?
                }
            };
            let link = Arc::new(Link::new(service.peer().clone(), listener, shared.call_patience));
            let catalogue = Catalogue::read(name, &link).await?;
            self.post(|slot| (slot.phase, slot.catalogue) = (Phase::Connected(link.clone()), Arc::new(catalogue)));
            Ok((service, link))
        };
        timeout(shared.connect_patience, connected).await.unwrap_or(Err(Fault::Silent(shared.connect_patience)))
    }

    /// Returns why the connection was lost, or `None` if it was ended on purpose.
    async fn hold(&self, service: Service, link: &Link, process: Option<&Process>) -> Option<Fault> {
        let farewell = service.cancellation_token();
        let mut ended = std::pin::pin!(service.waiting());
        let fault = tokio::select! {
            _ = &mut ended => return Some(Fault::Closed),
            Some(()) = OptionFuture::from(process.map(Process::gone)) => Some(Fault::Closed),
            fault = self.follow_changes(link) => Some(fault),
            () = self.stop.cancelled() => None,
        };
        let closed = async {
            // A session that is interrupted cancels its calls and closes in the same moment.
            link.flush().await;
            farewell.cancel();
            ended.await
        };
        if timeout(FAREWELL_PATIENCE, closed).await.is_err() {
            tracing::debug!(server = self.name, "the connection is slow to close");
        }
        fault
    }

    async fn follow_changes(&self, link: &Link) -> Fault {
        loop {
            link.listener.tools_changed().await;
            match Catalogue::read(&self.name, link).await {
                Ok(catalogue) => self.post(|slot| slot.catalogue = Arc::new(catalogue)),
                Err(fault @ Fault::Unauthorized(_)) => return fault,
                Err(fault) => tracing::warn!(server = self.name, %fault, "keeping the earlier list of tools"),
            }
            tokio::time::sleep(LISTING_INTERVAL).await;
        }
    }

    async fn explain(&self, fault: Fault, process: Option<&Process>) -> Phase {
        match (fault, process) {
            (fault, Some(process)) => Phase::Failed(process.explain(&fault).await),
            (fault, None) => fault.phase(&self.shared.specs[&self.name]),
        }
    }
}
