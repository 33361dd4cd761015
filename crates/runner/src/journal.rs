//! The runner's one way to its log. Rows wait here for their records, so what a host has seen is on disk.

use std::sync::Arc;

use cinnabar_os::Clock;
use cinnabar_protocol::{
    Row, SessionId,
    row::{Level, Notice},
};
use cinnabar_session::{
    BlobId, Entry, FORMAT, Header, Meta, Record, State, Todo,
    store::{Lease, Result, Store},
    text,
};

use crate::Host;

pub struct Journal {
    store: Arc<dyn Store>,
    lease: Lease,
    clock: Clock,
    pub host: Arc<dyn Host>,
    /// The fold of every record, staged ones included.
    pub state: State,
    records: Vec<Entry>,
    rows: Vec<(Option<u32>, Row)>,
    /// The number of the running turn among this runner's, from 1.
    pub turn: Option<u32>,
    /// Every notice since the last outcome.
    pub notices: Vec<Notice>,
    described: Option<(Meta, Vec<Todo>)>,
}

impl Journal {
    fn over(store: Arc<dyn Store>, lease: Lease, clock: Clock, host: Arc<dyn Host>) -> Self {
        let (records, rows, notices) = Default::default();
        Self { store, lease, clock, host, state: State::default(), records, rows, turn: None, notices, described: None }
    }

    /// A new session. Nothing of it is kept before the first commit.
    pub async fn create(store: Arc<dyn Store>, id: SessionId, clock: Clock, host: Arc<dyn Host>) -> Result<Self> {
        let lease = store.create(id).await?;
        Ok(Self::over(store, lease, clock, host))
    }

    pub async fn resume(
        store: Arc<dyn Store>,
        id: SessionId,
        clock: Clock,
        host: Arc<dyn Host>,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let opened = store.open(id).await?;
        warnings.extend(opened.repair);
        let mut journal = Self::over(Arc::clone(&store), opened.lease, clock, host);
        read_live(&*store, id, warnings, |entry| journal.state.apply(entry)).await?;
        if journal.state.carry.header.is_none() {
            journal.begin(None);
        }
        Ok(journal)
    }

    pub fn begin(&mut self, forked_from: Option<SessionId>) {
        self.stage(Record::Created(Header { format: FORMAT, created_at: self.clock.now(), forked_from }));
    }

    /// Takes over another session's live context, without writing to that session.
    pub async fn copy(&mut self, from: &dyn Store, id: SessionId, warnings: &mut Vec<String>) -> Result<()> {
        // The copy is numbered afresh, so only the original shows where records are missing.
        let mut original = State::default();
        read_live(from, id, warnings, |entry| {
            match entry.record.clone() {
                Record::Created(_) | Record::Titled(_) => {}
                Record::Cleared(mut carry) => {
                    (carry.header, carry.title) = (self.state.carry.header.clone(), None);
                    self.stage(Record::Cleared(carry));
                }
                record => self.stage(record),
            }
            original.apply(entry);
        })
        .await?;
        self.state.broken_prefix = original.broken_prefix;
        for image in original.transcript.images() {
            if let Some(bytes) = from.blob(id, &image.blob).await? {
                self.put_blob(bytes).await?;
            }
        }
        Ok(())
    }

    pub fn id(&self) -> SessionId {
        self.lease.id
    }

    pub fn now(&self) -> i64 {
        self.clock.now()
    }

    /// Folds a record in now. It reaches the store with the next commit.
    pub fn stage(&mut self, record: Record) {
        let entry = Entry { seq: self.state.seq + 1, at: self.clock.now(), record };
        self.records.push(entry.clone());
        self.state.apply(entry);
    }

    /// The host gets this row after the next commit.
    pub fn show(&mut self, row: Row) {
        self.rows.push((self.turn, row));
    }

    pub fn warn(&mut self, text: impl Into<String>) {
        let notice = Notice { level: Level::Warning, text: text.into() };
        if !self.notices.contains(&notice) {
            self.notices.push(notice.clone());
            self.show(Row::Notice(notice));
        }
    }

    /// For a row that stands for no record.
    pub fn show_now(&self, row: Row) {
        self.host.emit(self.id(), self.turn, row);
    }

    /// Makes what is staged durable, and only then shows it. After a failure, all of it is still staged.
    pub async fn commit(&mut self) -> Result<()> {
        if !self.records.is_empty() {
            self.store.append(self.lease, &self.records).await?;
            self.records = Vec::new();
        }
        for (turn, row) in self.rows.drain(..) {
            self.host.emit(self.lease.id, turn, row);
        }
        self.describe().await;
        Ok(())
    }

    async fn describe(&mut self) {
        let (meta, todos) = (Meta::of(self.id(), &self.state.carry), &self.state.carry.todos);
        if self.described.as_ref().is_none_or(|(old_meta, old_todos)| (old_meta, old_todos) != (&meta, todos)) {
            match self.store.describe(self.lease, &meta, todos).await {
                Ok(()) => self.described = Some((meta, todos.clone())),
                Err(error) => tracing::warn!(%error, "could not describe the session"),
            }
        }
    }

    pub async fn put_blob(&self, bytes: Vec<u8>) -> Result<BlobId> {
        self.store.put_blob(self.lease, bytes).await
    }

    pub async fn blob(&self, blob: &BlobId) -> Result<Option<Vec<u8>>> {
        self.store.blob(self.id(), blob).await
    }

    pub async fn close(self) {
        if let Err(error) = self.store.close(self.lease).await {
            tracing::warn!(%error, "could not close the session");
        }
    }
}

async fn read_live(
    store: &dyn Store,
    id: SessionId,
    warnings: &mut Vec<String>,
    mut take: impl FnMut(Entry),
) -> Result<()> {
    let (mut cursor, mut first, mut damaged) = (Some(store.live(id).await?), None, 0);
    while let Some(from) = cursor {
        let page = store.read(id, from).await?;
        page.entries.into_iter().for_each(&mut take);
        damaged += page.damage.len();
        first = first.or(page.damage.into_iter().next());
        cursor = page.next;
    }
    let count = text::count(damaged, "damaged record");
    warnings.extend(first.map(|first| format!("the session goes on without {count}, from {first}")));
    Ok(())
}
