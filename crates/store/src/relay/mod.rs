//! A store that makes each call through its daemon, so that all of a host's runners share one pool of connections.
//!
//! With no daemon a call fails as it would with the database down, and the next daemon takes over its leases.

mod serve;

use std::{
    collections::{BTreeMap, HashMap},
    marker::PhantomData,
    path::PathBuf,
    sync::Arc,
};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use cinnabar_link::Link;
use cinnabar_os::socket::Socket;
use cinnabar_protocol::{
    SessionId,
    rpc::{Method, RpcError},
};
use cinnabar_session::{
    BlobId, Entry, FORMAT, Meta, Todo,
    schedule::Schedule,
    search::Needle,
    store::{Cursor, FileLease, Hit, Lease, Mark, Opened, Page, Query, Result, Store, StoreError, Summary},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
pub use serve::serve;

/// As much as PostgreSQL takes in one value.
const MAX_LINE_BYTES: usize = 1024 * 1024 * 1024;
const PLACE: &str = "this host's daemon";

#[derive(Clone)]
pub struct RelayStore {
    way: Arc<Way>,
    /// The session whose crew this holds.
    lead: Option<SessionId>,
}

struct Way {
    socket: PathBuf,
    link: tokio::sync::Mutex<Option<Arc<Link>>>,
    /// By agent, with their projects. Each new daemon is told of them.
    file_leases: tokio::sync::Mutex<HashMap<SessionId, (String, FileLease)>>,
}

#[derive(Serialize, Deserialize)]
struct Request {
    /// Of the caller's records. A daemon that knows less would drop a part of them.
    format: u32,
    lead: Option<SessionId>,
    call: Call,
}

struct Relayed<T>(PhantomData<fn() -> T>);

impl<T: DeserializeOwned> Method for Relayed<T> {
    const NAME: &'static str = "store";
    type Params = Request;
    type Result = Result<T>;
}

struct Bytes(Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

impl RelayStore {
    /// Connects only when it is used.
    pub fn new(socket: PathBuf) -> Self {
        Self { way: Arc::new(Way { socket, link: Default::default(), file_leases: Default::default() }), lead: None }
    }

    async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        send(&*self.link().await?, self.lead, call).await
    }

    async fn link(&self) -> Result<Arc<Link>> {
        let mut held = self.way.link.lock().await;
        if let Some(link) = held.as_ref().filter(|link| !link.is_closed()) {
            return Ok(Arc::clone(link));
        }
        let (link, _) = Link::with_limit(Socket::connect(&self.way.socket).await.map_err(|_| down())?, MAX_LINE_BYTES);
        for (project, lease) in self.way.file_leases.lock().await.values().cloned() {
            send::<Vec<FileLease>>(&link, None, Call::set_file_lease { project, lease }).await?;
        }
        Ok(Arc::clone(held.insert(link)))
    }
}

async fn send<T: DeserializeOwned>(link: &Link, lead: Option<SessionId>, call: Call) -> Result<T> {
    link.call::<Relayed<T>>(&Request { format: FORMAT, lead, call }).await.map_err(|error| match error.code {
        RpcError::GONE => down(),
        _ => StoreError::Unavailable { place: PLACE.to_owned(), cause: error.message },
    })?
}

fn down() -> StoreError {
    let cause = "the daemon has gone; a window or `cinnabar daemon start` starts another".to_owned();
    StoreError::Down { place: PLACE.to_owned(), cause }
}

/// The first of the two, if there are two.
macro_rules! either {
    ([$($first:tt)+] $($second:tt)*) => { $($first)+ };
    ($($only:tt)+) => { $($only)+ };
}

/// Each line makes a method of the store, its call, and the daemon's side of it. What is lent travels `as` its owned form.
macro_rules! relay {
    ($($method:ident($($name:ident: $type:ty $(as $owned:ty)?),*) -> $result:ty;)+) => {
        #[derive(Serialize, Deserialize)]
        #[expect(non_camel_case_types, reason = "each is named for its method")]
        enum Call {
            $($method { $($name: either!($([$owned])? $type)),* },)+
            put_blob { lease: Lease, bytes: Bytes },
            blob { id: SessionId, blob: BlobId },
            set_file_lease { project: String, lease: FileLease },
        }

        impl Call {
            /// Returns the line that answers request `number`.
            async fn make(self, store: &dyn Store, number: u64) -> Vec<u8> {
                match self {
                    $(Self::$method { $($name),* } => {
                        serve::answer(number, store.$method($(either!($([&$name as &$owned])? $name)),*).await)
                    })+
                    Self::put_blob { lease, bytes } => serve::answer(number, store.put_blob(lease, bytes.0).await),
                    Self::blob { id, blob } => serve::answer(number, store.blob(id, &blob).await.map(|found| found.map(Bytes))),
                    Self::set_file_lease { project, lease } => serve::answer(number, store.set_file_lease(&project, lease).await),
                }
            }
        }

        #[async_trait]
        impl Store for RelayStore {
            $(async fn $method(&self, $($name: $type),*) -> Result<$result> {
                self.call(Call::$method { $($name: either!($([<$owned as From<_>>::from($name.to_owned())])? $name)),* }).await
            })+

            async fn put_blob(&self, lease: Lease, bytes: Vec<u8>) -> Result<BlobId> {
                self.call(Call::put_blob { lease, bytes: Bytes(bytes) }).await
            }

            async fn blob(&self, id: SessionId, blob: &BlobId) -> Result<Option<Vec<u8>>> {
                Ok(self.call::<Option<Bytes>>(Call::blob { id, blob: blob.clone() }).await?.map(|bytes| bytes.0))
            }

            async fn set_file_lease(&self, project: &str, lease: FileLease) -> Result<Vec<FileLease>> {
                let call = Call::set_file_lease { project: project.to_owned(), lease: lease.clone() };
                let conflicts: Vec<FileLease> = self.call(call).await?;
                let mut held = self.way.file_leases.lock().await;
                if lease.paths.is_empty() {
                    held.remove(&lease.agent);
                } else if conflicts.is_empty() {
                    held.insert(lease.agent, (project.to_owned(), lease));
                }
                Ok(conflicts)
            }

            fn is_remote(&self) -> bool {
                true
            }

            fn crew(&self, lead: SessionId) -> Arc<dyn Store> {
                Arc::new(Self { way: Arc::clone(&self.way), lead: Some(lead) })
            }

            fn whereabouts(&self, _: SessionId) -> Option<String> {
                None
            }
        }
    };
}

relay! {
    create(id: SessionId) -> Lease;
    open(id: SessionId) -> Opened;
    lost(lease: Lease) -> ();
    append(lease: Lease, entries: &[Entry] as Vec<Entry>) -> ();
    describe(lease: Lease, meta: &Meta as Meta, todos: &[Todo] as Vec<Todo>) -> ();
    transcribe(lease: Lease, entries: &[Entry] as Vec<Entry>, modified_at: i64) -> ();
    close(lease: Lease) -> ();
    live(id: SessionId) -> Cursor;
    read(id: SessionId, from: Cursor) -> Page;
    read_back(id: SessionId, before: Option<Cursor>) -> Page;
    list(query: Query) -> Vec<Summary>;
    count(query: Query) -> usize;
    search(query: Query, needle: &Needle as Needle) -> Vec<Hit>;
    optimize(id: SessionId) -> u64;
    marks() -> BTreeMap<SessionId, Mark>;
    set_mark(id: SessionId, mark: Option<Mark>) -> ();
    schedules() -> Vec<Schedule>;
    put_schedule(schedule: &Schedule as Schedule) -> bool;
    remove_schedule(id: &str as String) -> bool;
    delete(id: SessionId) -> ();
    delete_each(ids: &[SessionId] as Vec<SessionId>) -> Vec<Result<()>>;
    file_leases(project: &str as String) -> Vec<FileLease>;
}
