//! The daemon's side of the relay. A runner's leases last as long as its connection.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use cinnabar_link::Link;
use cinnabar_os::socket::Socket;
use cinnabar_protocol::{SessionId, rpc::RpcError};
use cinnabar_session::{
    FORMAT,
    store::{FileLease, Lease, Result, Store, StoreError},
};
use serde::Serialize;
use tokio::task::JoinSet;

use super::{Call, MAX_LINE_BYTES, Request};

const RETRY: Duration = Duration::from_secs(1);

struct Caller {
    link: Arc<Link>,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// Each with the store that it is of.
    leases: HashMap<SessionId, (Arc<dyn Store>, Lease)>,
    /// By agent: the project, and the lease on none of its files.
    files: HashMap<SessionId, (String, FileLease)>,
}

pub(super) fn answer(id: u64, result: Result<impl Serialize>) -> Vec<u8> {
    #[derive(Serialize)]
    struct Answer<T> {
        id: u64,
        result: T,
    }
    cinnabar_link::line(&Answer { id, result })
}

/// Returns once the runner has gone, and all that it held is free. If it is dropped, nothing is freed.
pub async fn serve(store: Arc<dyn Store>, socket: Socket) {
    let ((link, mut inbox), mut calls) = (Link::with_limit(socket, MAX_LINE_BYTES), JoinSet::new());
    let caller = Arc::new(Caller { link, held: Mutex::default() });
    let mut crews = HashMap::new();
    while let Some(incoming) = inbox.recv().await {
        let Some(number) = incoming.id else { continue };
        let Some(request) = incoming.params::<Request>().ok().filter(|request| request.format <= FORMAT) else {
            let why = "it is of another build than this session; /restart moves both to the installed one";
            caller.link.respond(number, Err(RpcError::internal(why)));
            continue;
        };
        let crew = request.lead.map(|lead| &*crews.entry(lead).or_insert_with(|| store.crew(lead)));
        let (caller, store) = (Arc::clone(&caller), Arc::clone(crew.unwrap_or(&store)));
        calls.spawn(async move { caller.link.send(&caller.make(request.call, store, number).await) });
        while calls.try_join_next().is_some() {}
    }
    calls.join_all().await;
    let Held { leases, files } = std::mem::take(&mut *caller.held());
    for (store, lease) in leases.into_values() {
        if let Err(error) = store.close(lease).await {
            tracing::debug!(%error, "could not close a dead runner's session");
        }
    }
    for (project, lease) in files.into_values() {
        while let Err(StoreError::Down { .. }) = store.set_file_lease(&project, lease.clone()).await {
            tokio::time::sleep(RETRY).await;
        }
    }
}

impl Caller {
    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn make(&self, call: Call, store: Arc<dyn Store>, number: u64) -> Vec<u8> {
        let hold = |lease: Lease| drop(self.held().leases.insert(lease.id, (Arc::clone(&store), lease)));
        match &call {
            Call::create { id } => return answer(number, store.create(*id).await.inspect(|lease| hold(*lease))),
            Call::open { id } => return answer(number, store.open(*id).await.inspect(|opened| hold(opened.lease))),
            // The lease may be of an earlier daemon's giving.
            Call::lost { lease } => {
                hold(*lease);
                return tokio::select! {
                    lost = store.lost(*lease) => answer(number, lost),
                    () = self.link.closed() => Vec::new(),
                };
            }
            Call::close { lease } => self.held().leases.retain(|_, (_, held)| held != lease),
            Call::set_file_lease { project, lease } => {
                let none = FileLease { paths: BTreeSet::new(), ..lease.clone() };
                self.held().files.insert(lease.agent, (project.clone(), none));
            }
            _ => {}
        }
        call.make(&*store, number).await
    }
}
