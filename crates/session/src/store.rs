//! The contract of a session store. It exposes no paths, so that a database can meet it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use cinnabar_protocol::{SessionId, inventory::Tab};
use serde::{Deserialize, Serialize};

use crate::{BlobId, Entry, Meta, Todo, schedule::Schedule, search::Needle};

/// The right to write one session. A later opener's token voids it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub id: SessionId,
    pub token: u64,
}

/// A place in one session's log, which only the store that gave it can interpret. The default is the start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor(pub u64);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Page {
    pub entries: Vec<Entry>,
    /// A sentence for each damaged record that was passed over.
    pub damage: Vec<String>,
    /// Where to read on in the same direction. `None` when nothing lies that way.
    pub next: Option<Cursor>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Opened {
    pub lease: Lease,
    /// A sentence on what had to be mended before the log could grow.
    pub repair: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub meta: Meta,
    /// Unix time in milliseconds.
    pub modified_at: i64,
    pub bytes: u64,
    /// Whether someone has it open.
    pub live: bool,
    /// For a crewmate, the session in whose [`Store::crew`] it is.
    pub lead: Option<SessionId>,
}

impl Summary {
    /// Where it is kept decides whether it is a child.
    pub fn tab(&self) -> Tab {
        match self.meta.tab {
            _ if self.lead.is_some() => Tab::Child,
            Tab::Child => Tab::Other,
            tab => tab,
        }
    }

    /// Whether there is anything to it: a message, a title, or someone who has it open.
    pub fn is_used(&self) -> bool {
        self.live || self.meta.has_messages || self.meta.title.is_some()
    }
}

/// Which sessions to list. Each condition that is set must hold.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Query {
    pub id: Option<SessionId>,
    pub project: Option<String>,
    /// The start of an id, or a whole title in any letter case. The whole id of a session means that session alone.
    pub name: Option<String>,
    pub only_continuable: bool,
    /// As [`Summary::is_used`].
    pub only_used: bool,
    /// As [`Summary::tab`]. Only [`Tab::Child`] lists crewmates: those of every lead, and nothing else.
    pub tab: Option<Tab>,
    /// How many to pass over before the limit counts, for a later page.
    pub skip: usize,
    pub limit: Option<usize>,
    /// The cost does not grow with the store, but a session that was added or removed behind its back may be missed.
    pub quick: bool,
}

impl Query {
    /// The one session that can match, if that session exists.
    pub fn whole_id(&self) -> Option<SessionId> {
        self.id.or_else(|| self.name.as_ref()?.parse().ok())
    }

    pub fn matches(&self, summary: &Summary) -> bool {
        let meta = &summary.meta;
        let is_named = |name: String| {
            meta.id.to_string().starts_with(&name) || meta.title.as_ref().is_some_and(|own| own.to_lowercase() == name)
        };
        self.id.is_none_or(|id| id == meta.id)
            && (self.project.is_none() || self.project == meta.project)
            && self.tab.is_none_or(|tab| tab == summary.tab())
            && (meta.continuable || !self.only_continuable)
            && (summary.is_used() || !self.only_used)
            && self.name.as_deref().map(str::to_lowercase).is_none_or(is_named)
    }
}

/// The last record of a session that a search has found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hit {
    pub summary: Summary,
    pub seq: u64,
    /// Just after the record: `read_back` from here ends with it, and `read` goes on with the next.
    pub after: Cursor,
    /// As [`Needle::excerpt`].
    pub excerpt: String,
}

/// What the board remembers of a session from one daemon to the next.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    Hosted,
    /// With the reason.
    Crashed(String),
    Stopped,
    /// Taken off the board of this project.
    Released(String),
}

/// The files of a project that one agent has asked others to leave alone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileLease {
    pub agent: SessionId,
    /// Who that is, in words.
    pub holder: String,
    /// Relative to the root of any of the project's checkouts.
    pub paths: BTreeSet<String>,
}

impl FileLease {
    /// The part of this lease that stands in the way of `wanted`.
    pub fn against(&self, wanted: &Self) -> Option<Self> {
        let paths: BTreeSet<String> = self.paths.intersection(&wanted.paths).cloned().collect();
        (self.agent != wanted.agent && !paths.is_empty()).then(|| Self { paths, ..self.clone() })
    }
}

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum StoreError {
    #[error("there is no session {0}; `cinnabar sessions list --all` shows the saved ones")]
    NotFound(SessionId),
    #[error("session {0} already exists; continue it with --resume, or choose another id")]
    Exists(SessionId),
    #[error("session {0} is in use by another process; wait for it to end, or continue a copy with --fork")]
    InUse(SessionId),
    #[error("another host has taken over session {0}, so it has stopped here; open it again to follow it")]
    Fenced(SessionId),
    #[error("record {got} cannot follow record {last}")]
    Gap { last: u64, got: u64 },
    #[error("the session was written by a newer Cinnabar; upgrade to open it")]
    Newer,
    #[error("there is no room to record the session in {0}; free some space, then continue with -c")]
    Full(String),
    #[error("cannot use the session store in {place}: {cause}")]
    Unavailable { place: String, cause: String },
    /// It may pass. What was asked may or may not have been done.
    #[error("cannot reach the session store at {place}: {cause}; see that it is running and that the address is right")]
    Down { place: String, cause: String },
}

pub type Result<T> = std::result::Result<T, StoreError>;

#[async_trait]
pub trait Store: Send + Sync {
    /// Whether a call can fail with [`StoreError::Down`], and a lease be lost. Any call to such a store may be dropped.
    fn is_remote(&self) -> bool {
        false
    }

    /// Returns once the lease is known to be over. Until then this store keeps it alive, even if another gave it out.
    async fn lost(&self, _: Lease) -> Result<()> {
        std::future::pending().await
    }

    /// Takes the lease on a new session, which comes to exist with its first append.
    async fn create(&self, id: SessionId) -> Result<Lease>;

    /// Takes the lease on a stored session.
    async fn open(&self, id: SessionId) -> Result<Opened>;

    /// Returns once the entries are durable. Those that the log already has, by their numbers, are skipped.
    async fn append(&self, lease: Lease, entries: &[Entry]) -> Result<()>;

    /// As [`append`](Self::append), for an import: a crash leaves all of the entries or none, and the session is listed
    /// by the time of the last. A store whose appends are transactions has nothing to add.
    async fn append_whole(&self, lease: Lease, entries: &[Entry]) -> Result<()> {
        self.append(lease, entries).await
    }

    /// Saves what listings and other programs show of the session. It need not be durable: the log has it all.
    async fn describe(&self, lease: Lease, meta: &Meta, todos: &[Todo]) -> Result<()>;

    /// As `append`, for a copy of another store's log: it may have the gaps that damage has left there, and the session
    /// counts as last written at `modified_at`. A store that no copy goes to just appends.
    async fn transcribe(&self, lease: Lease, entries: &[Entry], _modified_at: i64) -> Result<()> {
        self.append(lease, entries).await
    }

    /// Gives up the lease.
    async fn close(&self, lease: Lease) -> Result<()>;

    /// Where the live context starts: at the last intact boundary, or else at the first record.
    async fn live(&self, id: SessionId) -> Result<Cursor>;

    /// A bounded run of entries. Reading needs no lease.
    async fn read(&self, id: SessionId, from: Cursor) -> Result<Page>;

    /// A small run of entries, oldest first, that ends at `before` or else at the end of the log.
    async fn read_back(&self, id: SessionId, before: Option<Cursor>) -> Result<Page>;

    /// Returns once the blob is durable.
    async fn put_blob(&self, lease: Lease, bytes: Vec<u8>) -> Result<BlobId>;

    /// `None` if the blob is missing or damaged.
    async fn blob(&self, id: SessionId, blob: &BlobId) -> Result<Option<Vec<u8>>>;

    /// Sessions, the last written first.
    async fn list(&self, query: Query) -> Result<Vec<Summary>>;

    /// How many sessions match, whatever the query's limit and skip.
    async fn count(&self, query: Query) -> Result<usize>;

    /// One hit for each session that matches the query and has a record whose [text](crate::search::text_of) holds every
    /// term. With no tab, crewmates are searched too. The latest text comes first, as nearly as the store can tell.
    ///
    /// It finds all that has been appended, before a clear or a rewind too, and nothing of a deleted session. The search
    /// pays for the indexing, and an append never does.
    async fn search(&self, query: Query, needle: &Needle) -> Result<Vec<Hit>>;

    /// Keeps a session that nobody has open, and its crew, in less room, and returns how many bytes that has freed.
    /// Nothing else about it changes: not its records, its cursors or when it was written.
    async fn optimize(&self, _: SessionId) -> Result<u64> {
        Ok(0)
    }

    /// Every mark that can be read.
    async fn marks(&self) -> Result<BTreeMap<SessionId, Mark>>;

    /// Needs no lease, and the session need not exist yet. A mark outlasts its process, but may be lost with the power.
    async fn set_mark(&self, id: SessionId, mark: Option<Mark>) -> Result<()>;

    /// Every schedule that can be read, oldest first.
    async fn schedules(&self) -> Result<Vec<Schedule>>;

    /// Returns once it is durable, or else false: its revision must follow the stored one's, or be 1 if there is none.
    async fn put_schedule(&self, schedule: &Schedule) -> Result<bool>;

    /// Returns whether it was there.
    async fn remove_schedule(&self, id: &str) -> Result<bool>;

    /// Removes a session that nobody has open, with its mark, its crew and all its text in any index.
    async fn delete(&self, id: SessionId) -> Result<()>;

    /// As `delete`, with a result for each. It is for a store that can share the work among them.
    async fn delete_each(&self, ids: &[SessionId]) -> Result<Vec<Result<()>>> {
        let mut results = Vec::new();
        for &id in ids {
            results.push(self.delete(id).await);
        }
        Ok(results)
    }

    /// Makes these paths all that their agent holds, until it sets others or this store is gone. If others hold any,
    /// nothing changes, and what they hold of them is returned.
    async fn set_file_lease(&self, project: &str, lease: FileLease) -> Result<Vec<FileLease>>;

    async fn file_leases(&self, project: &str) -> Result<Vec<FileLease>>;

    /// The sessions of `lead`'s crewmates, which this store lists only under [`Tab::Child`].
    fn crew(&self, lead: SessionId) -> Arc<dyn Store>;

    /// Where a person can find a session's log, if anywhere.
    fn whereabouts(&self, id: SessionId) -> Option<String>;
}

/// The entries that a log ending at record `last` still lacks.
pub fn unwritten(entries: &[Entry], last: u64) -> Result<&[Entry]> {
    let fresh = &entries[entries.partition_point(|entry| entry.seq <= last)..];
    match fresh.iter().zip(last..).find(|(entry, before)| entry.seq != before + 1) {
        Some((entry, last)) => Err(StoreError::Gap { last, got: entry.seq }),
        None => Ok(fresh),
    }
}
