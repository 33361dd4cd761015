//! A session's one way to its log. Rows wait here for their records, so what a host has seen is on disk.
//!
//! A turn and the requests that steer it share the journal, and both read the session's state from it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cinnabar_os::Clock;
use cinnabar_protocol::{
    Kind, Row, SessionId,
    chat::Tone,
    row::{Level, Notice, Wait},
};
use cinnabar_session::{
    BlobId, Carry, Cause, Entry, FORMAT, Header, Image, Meta, Naming, Record, Shown, State, Todo,
    store::{Lease, Result, Store},
    text,
};
use cinnabar_tools::Picture;
use tokio_util::sync::CancellationToken;

use crate::{
    Host,
    lifeline::{Lifeline, Until},
    metrics,
    points::{self, Cut},
};

pub struct Journal {
    store: Arc<dyn Store>,
    lease: Lease,
    clock: Clock,
    pub host: Arc<dyn Host>,
    pages: Mutex<Pages>,
    /// What the store was last told of the session. Holding it makes commits take turns.
    described: tokio::sync::Mutex<Option<(Meta, Vec<Todo>)>>,
    /// Only with a remote store, and only once the session is open: one that cannot open is refused at once.
    lifeline: Option<Box<Lifeline>>,
}

#[derive(Default)]
struct Pages {
    /// The fold of every record, staged ones included.
    state: State,
    /// Staged, and not yet durable.
    records: Vec<Entry>,
    rows: Vec<(Option<u32>, Row)>,
    /// The number of the running turn among this runner's, from 1.
    turn: Option<u32>,
    /// Every notice since the last outcome.
    notices: Vec<Notice>,
    /// When the session last got further. Absent while it waits for the answer to an ask.
    progress: Option<i64>,
}

impl Journal {
    fn over(store: Arc<dyn Store>, lease: Lease, clock: Clock, host: Arc<dyn Host>) -> Self {
        Self { store, lease, clock, host, pages: Mutex::default(), described: Default::default(), lifeline: None }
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
        let journal = Self::over(Arc::clone(&store), opened.lease, clock, host);
        if let Err(error) = read_live(&*store, id, warnings, |entry| journal.pages().state.apply(entry)).await {
            journal.close().await;
            return Err(error);
        }
        if journal.read(|state| state.carry.header.is_none()) {
            journal.begin(None, None);
        }
        Ok(journal)
    }

    pub fn begin(&self, forked_from: Option<SessionId>, owner: Option<String>) {
        self.stage(Record::Created(Header {
            format: FORMAT,
            created_at: self.clock.now(),
            forked_from,
            descent: None,
            owner,
        }));
    }

    pub fn owner(&self) -> Option<String> {
        self.read(|state| state.carry.header.as_ref()?.owner.clone())
    }

    /// Takes over another session's context, as it is or as it was before `cut`, without writing to that session. Its
    /// waiting input stays its own.
    pub async fn copy(
        &self,
        from: &dyn Store,
        id: SessionId,
        cut: Option<Cut>,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        // The copy is numbered afresh, so only the original shows where records are missing.
        let mut original = State::default();
        let mut take = |entry: Entry| {
            self.adopt(entry.record.clone());
            original.apply(entry);
        };
        if let Some(cut) = cut {
            points::context_before(from, id, cut.from).await?.into_iter().for_each(take);
            // Only the conversation goes back: a rule or a mode that has been tightened since stays so.
            let mut now = Carry::default();
            read_live(from, id, warnings, |entry| now.apply(&entry.record)).await?;
            let settings = [Record::Ruled(now.rules), Record::Moved(now.worktree)];
            now.config.map(Record::Configured).into_iter().chain(settings).for_each(|record| self.stage(record));
        } else {
            read_live(from, id, warnings, &mut take).await?;
        }
        self.pages().state.broken_prefix = original.broken_prefix;
        for image in original.transcript.images() {
            if let Some(bytes) = from.blob(id, &image.blob).await? {
                self.store.put_blob(self.lease, bytes).await?;
            }
        }
        Ok(())
    }

    /// Stages another session's record, without what was that session's alone.
    fn adopt(&self, mut record: Record) {
        let disown = |carry: &mut Carry| {
            (carry.header, carry.title, carry.queue) =
                (self.read(|state| state.carry.header.clone()), None, Vec::new());
            carry.crew = Default::default();
            carry.naming = Naming { prompts: std::mem::take(&mut carry.naming.prompts), ..Naming::default() };
        };
        match &mut record {
            Record::Created(_) | Record::Titled(_) | Record::TitleWritten(_) | Record::Queued(_) => return,
            Record::Enrolled(_) | Record::Posted(_) | Record::Delivered(_) | Record::Charted { .. } => return,
            Record::Cleared(carry) => disown(carry),
            Record::Boundary(boundary) => {
                disown(&mut boundary.carry);
                // What it took back is not in the copy.
                if let Cause::Rewound { from, .. } = &mut boundary.cause {
                    *from = self.read(|state| state.seq + 1);
                }
            }
            _ => {}
        }
        self.stage(record);
    }

    /// From now on it waits for a store that is away, and cancels `halt` if another host takes the session over.
    pub fn hold_on(&mut self, halt: &CancellationToken) {
        let lifeline = || Box::new(Lifeline::new(Arc::clone(&self.store), self.lease, halt.clone()));
        self.lifeline = self.store.is_remote().then(lifeline);
    }

    pub fn lifeline(&self) -> Option<&Lifeline> {
        self.lifeline.as_deref()
    }

    /// Makes a call to the store, and makes it again while that is away.
    pub async fn persist<T, F: Future<Output = Result<T>>>(&self, until: Until, call: impl Fn() -> F) -> Result<T> {
        let show = |reason| self.show_now(Row::Wait(Wait::Store { reason }));
        match self.lifeline() {
            Some(lifeline) => Box::pin(lifeline.persist(until, show, call)).await,
            None => call().await,
        }
    }

    /// Records what a wait that was given up has left, once the store is back. It never returns.
    pub async fn catch_up(&self) {
        if let Some(lifeline) = self.lifeline().filter(|lifeline| lifeline.is_away())
            && let Err(error) = Box::pin(lifeline.persist(Until::Closed, drop, || self.try_commit())).await
        {
            tracing::warn!(%error, "could not record what was left");
        }
        std::future::pending().await
    }

    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn id(&self) -> SessionId {
        self.lease.id
    }

    pub fn clock(&self) -> Clock {
        self.clock
    }

    pub fn now(&self) -> i64 {
        self.clock.now()
    }

    /// The number of the last record that is durable.
    pub fn recorded(&self) -> u64 {
        let pages = self.pages();
        pages.records.first().map_or(pages.state.seq, |staged| staged.seq - 1)
    }

    pub fn turn(&self) -> Option<u32> {
        self.pages().turn
    }

    /// `look` must not use the journal.
    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.pages().state)
    }

    /// Folds a record in now. It reaches the store with the next commit.
    pub fn stage(&self, record: Record) {
        let mut pages = self.pages();
        let entry = Entry { seq: pages.state.seq + 1, at: self.clock.now(), record };
        pages.progress = match entry.record {
            Record::Asked { .. } => None,
            Record::AttemptFailed(_) | Record::Warned(_) => pages.progress,
            _ => Some(entry.at),
        };
        // What a fork copies is staged outside any turn, and is not this process's work.
        if pages.turn.is_some() {
            metrics::count(&entry.record);
        }
        pages.records.push(entry.clone());
        pages.state.apply(entry);
    }

    /// For progress that makes no record.
    pub fn note_progress(&self) {
        self.pages().progress = Some(self.clock.now());
    }

    pub fn last_progress(&self) -> Option<i64> {
        self.pages().progress
    }

    /// The host gets this row after the next commit.
    pub fn show(&self, row: Row) {
        let pages = &mut *self.pages();
        pages.rows.push((pages.turn, row));
    }

    pub fn warn(&self, text: impl Into<String>) {
        let notice = Notice { level: Level::Warning, text: text.into() };
        if self.pages().notices.contains(&notice) {
            return;
        }
        self.stage(match self.has_screen() {
            true => Record::Shown(Shown::Notice { tone: Tone::Warning, text: notice.text.clone() }),
            false => Record::Warned(notice.text.clone()),
        });
        self.pages().notices.push(notice.clone());
        self.show(Row::Notice(notice));
    }

    fn has_screen(&self) -> bool {
        self.read(|state| state.carry.config.as_ref().is_some_and(|config| config.kind == Kind::Oculus))
    }

    /// Puts a line in the conversation of a session that has a screen.
    pub fn tell(&self, tone: Tone, text: &str) {
        if self.has_screen() {
            self.stage(Record::Shown(Shown::Notice { tone, text: text.to_owned() }));
        }
    }

    /// No commit happens while this is held, so what the store has is what the host has been told of.
    pub async fn still(&self) -> impl Drop + '_ {
        self.described.lock().await
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    /// For a row that stands for no record.
    pub fn show_now(&self, row: Row) {
        self.host.emit(self.id(), self.turn(), row);
    }

    pub fn enter_turn(&self, number: u32) {
        self.pages().turn = Some(number);
    }

    /// Returns the turn's notices. Rows that a failed commit has left are dropped, since none may follow the outcome.
    pub fn leave_turn(&self) -> Vec<Notice> {
        let mut pages = self.pages();
        pages.turn = None;
        pages.rows.retain(|(turn, _)| turn.is_none());
        std::mem::take(&mut pages.notices)
    }

    /// Makes what is staged durable, and only then shows it. After a failure, all of it is still staged.
    pub async fn commit(&self) -> Result<()> {
        self.commit_until(Until::TurnStops).await
    }

    pub async fn commit_until(&self, until: Until) -> Result<()> {
        self.persist(until, || self.try_commit()).await
    }

    async fn try_commit(&self) -> Result<()> {
        let mut described = self.described.lock().await;
        let (records, rows, description) = {
            let Pages { state, records, rows, .. } = &*self.pages();
            (records.clone(), rows.len(), (Meta::of(self.id(), &state.carry), state.carry.todos.clone()))
        };
        if !records.is_empty() {
            let started = std::time::Instant::now();
            self.store.append(self.lease, &records).await?;
            metrics::time_sync(started.elapsed());
        }
        let rows: Vec<_> = {
            let pages = &mut *self.pages();
            pages.records.drain(..records.len());
            pages.rows.drain(..rows.min(pages.rows.len())).collect()
        };
        self.host.recorded(&records);
        rows.into_iter().for_each(|(turn, row)| self.host.emit(self.id(), turn, row));
        if described.as_ref() != Some(&description) {
            match self.store.describe(self.lease, &description.0, &description.1).await {
                Ok(()) => *described = Some(description),
                Err(error) => tracing::warn!(%error, "could not describe the session"),
            }
        }
        Ok(())
    }

    pub async fn keep(&self, Picture { name, media_type, bytes }: Picture) -> Result<Image> {
        let blob = self.persist(Until::Interrupted, || self.store.put_blob(self.lease, bytes.clone())).await?;
        Ok(Image { name, media_type: media_type.to_owned(), blob })
    }

    pub async fn blob(&self, blob: &BlobId) -> Result<Option<Vec<u8>>> {
        self.persist(Until::TurnStops, || self.store.blob(self.id(), blob)).await
    }

    pub async fn close(&self) {
        self.lifeline().into_iter().for_each(Lifeline::release);
        let close = || async {
            let _no_commit = self.described.lock().await;
            self.store.close(self.lease).await
        };
        if let Err(error) = self.persist(Until::Closed, close).await {
            tracing::warn!(%error, "could not close the session");
        }
    }
}

pub async fn read_live(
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
