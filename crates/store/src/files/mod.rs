//! The default store: one owner-only folder for each session.

mod blobs;
mod derived;
mod index;
mod layout;
mod leases;
mod line;
mod log;
mod marks;
mod packed;
mod schedules;
mod survey;
#[cfg(test)]
mod tests;
mod text;
mod whole;

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    io::{self, ErrorKind},
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use async_trait::async_trait;
use cinnabar_os::{file, lock::Lock};
use cinnabar_protocol::SessionId;
use cinnabar_session::{
    BlobId, Entry, Meta, Todo,
    schedule::Schedule,
    search::Needle,
    store::{self, Cursor, FileLease, Hit, Lease, Mark, Opened, Page, Query, Result, Store, StoreError, Summary},
};

use self::{blobs::Blobs, layout::Layout, log::Log};

pub struct FileStore(Arc<Files>);

struct Files {
    layout: Layout,
    writers: Mutex<HashMap<u64, Arc<Mutex<Writer>>>>,
    tokens_issued: AtomicU64,
    leases: leases::Leases,
}

struct Writer {
    log: Log,
    last_seq: u64,
    /// Folders whose new entries must be durable before the first append is.
    unsynced: Vec<PathBuf>,
    _lock: Lock,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Carries a refusal through code that otherwise fails with I/O errors.
fn refuse<T>(error: StoreError) -> io::Result<T> {
    Err(io::Error::other(error))
}

impl FileStore {
    /// Touches nothing on disk until it is used.
    pub fn new(root: PathBuf) -> Self {
        Self::over(Layout { root, is_indexed: true })
    }

    fn over(layout: Layout) -> Self {
        Self(Arc::new(Files {
            layout,
            writers: Mutex::default(),
            tokens_issued: AtomicU64::new(0),
            leases: Default::default(),
        }))
    }

    /// Runs `work` off the async thread, since a disk can stall for seconds.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let files = Arc::clone(&self.0);
        let done = tokio::task::spawn_blocking(move || work(&files)).await;
        done.unwrap_or_else(|error| Err(error.into())).map_err(|error| self.explain(error))
    }

    fn explain(&self, error: io::Error) -> StoreError {
        let place = || self.0.layout.root.display().to_string();
        match error.downcast::<StoreError>() {
            Ok(refusal) => refusal,
            Err(error) => match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                    StoreError::Full(place())
                }
                _ => StoreError::Unavailable { place: place(), cause: error.to_string() },
            },
        }
    }

    async fn with_text<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Layout, &Lock) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let lock = text::lock(&self.0.layout).await.map_err(|error| self.explain(error))?;
        self.blocking(move |files| work(&files.layout, &lock)).await
    }
}

impl Files {
    fn create(&self, id: SessionId) -> io::Result<Lease> {
        let folder = self.layout.session(id);
        let missing = folder.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        let unsynced = folder.ancestors().take(missing.max(1) + 1).map(PathBuf::from).collect();
        file::create_private_dir(&folder)?;
        let lock = self.own(id);
        if self.layout.stat(id)?.is_some() {
            return refuse(StoreError::Exists(id));
        }
        let lock = lock?;
        self.layout.set_flag(id, false)?;
        Ok(self.lease(id, Writer { log: Log::for_writing(&folder)?, last_seq: 0, unsynced, _lock: lock }))
    }

    fn open(&self, id: SessionId) -> io::Result<Opened> {
        let lock = self.own_stored(id)?;
        packed::unpack(&self.layout.session(id))?;
        let mut log = Log::for_writing(&self.layout.session(id))?;
        let last_seq = log.last_seq()?;
        self.layout.set_flag(id, false)?;
        let repair = log.mend()?;
        Ok(Opened { lease: self.lease(id, Writer { log, last_seq, unsynced: Vec::new(), _lock: lock }), repair })
    }

    fn own(&self, id: SessionId) -> io::Result<Lock> {
        Lock::own(&self.layout.lock(id))?.map_or_else(|| refuse(StoreError::InUse(id)), Ok)
    }

    fn own_stored(&self, id: SessionId) -> io::Result<Lock> {
        self.require(id)?;
        let lock = self.own(id)?;
        // It may have been deleted while we waited for the lock.
        self.require(id).map(|()| lock)
    }

    fn require(&self, id: SessionId) -> io::Result<()> {
        self.layout.stat(id)?.map_or_else(|| refuse(StoreError::NotFound(id)), |_| Ok(()))
    }

    fn reader(&self, id: SessionId) -> io::Result<Log> {
        self.require(id)?;
        Log::for_reading(&self.layout.session(id))
    }

    fn lease(&self, id: SessionId, writer: Writer) -> Lease {
        let token = self.tokens_issued.fetch_add(1, Ordering::Relaxed);
        locked(&self.writers).insert(token, Arc::new(Mutex::new(writer)));
        Lease { id, token }
    }

    fn writer(&self, lease: Lease) -> io::Result<Arc<Mutex<Writer>>> {
        locked(&self.writers).get(&lease.token).cloned().map_or_else(|| refuse(StoreError::Fenced(lease.id)), Ok)
    }

    fn append(&self, lease: Lease, entries: &[Entry]) -> io::Result<()> {
        let writer = self.writer(lease)?;
        let mut writer = locked(&writer);
        let fresh = store::unwritten(entries, writer.last_seq).or_else(refuse)?;
        if let Some(last) = fresh.last() {
            writer.log.append(fresh)?;
            writer.last_seq = last.seq;
        }
        writer.unsynced.iter().try_for_each(|folder| file::sync_dir(folder))?;
        writer.unsynced.clear();
        Ok(())
    }

    fn transcribe(&self, lease: Lease, entries: &[Entry], modified_at: i64) -> io::Result<()> {
        for run in entries.chunk_by(|entry, next| entry.seq + 1 == next.seq) {
            let writer = self.writer(lease)?;
            let before = locked(&writer).last_seq;
            locked(&writer).last_seq = before.max(run[0].seq.saturating_sub(1));
            self.append(lease, run)?;
        }
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_millis(modified_at.max(0) as u64);
        file::private().open(self.layout.session(lease.id).join(log::NAME))?.set_modified(time)
    }

    fn close(&self, lease: Lease) -> io::Result<()> {
        let writer = self.writer(lease)?;
        locked(&self.writers).remove(&lease.token);
        if locked(&writer).log.is_empty() {
            fs::remove_dir_all(self.layout.session(lease.id))?;
        }
        self.layout.set_flag(lease.id, true)
    }

    fn delete(&self, id: SessionId) -> io::Result<()> {
        let _lock = self.own_stored(id)?;
        self.layout.set_flag(id, true)?;
        // The log goes first, so that a crash leaves no session with missing blobs.
        for name in [packed::NAME, log::NAME] {
            file::absent_is_none(fs::remove_file(self.layout.session(id).join(name)))?;
        }
        fs::remove_dir_all(self.layout.session(id))?;
        marks::set(&self.layout, id, None)
    }

    fn optimize(&self, id: SessionId) -> io::Result<u64> {
        let (_lock, crew) = (self.own_stored(id)?, self.layout.crew(id));
        let mates = layout::ids_in(&crew.root)?.into_iter().map(|mate| crew.session(mate));
        let mut plain = Vec::from_iter(mates.chain([self.layout.session(id)]));
        plain.retain(|folder| fs::metadata(folder.join(log::NAME)).is_ok_and(|log| log.len() > 0));
        // A flag that is there may say that its writer was cut off.
        if !plain.is_empty() && !self.layout.flag(id).exists() {
            self.layout.set_flag(id, true)?;
        }
        plain.iter().map(|folder| packed::pack(folder)).sum()
    }
}

#[async_trait]
impl Store for FileStore {
    async fn create(&self, id: SessionId) -> Result<Lease> {
        self.blocking(move |files| files.create(id)).await
    }

    async fn open(&self, id: SessionId) -> Result<Opened> {
        self.blocking(move |files| files.open(id)).await
    }

    async fn append(&self, lease: Lease, entries: &[Entry]) -> Result<()> {
        let entries = entries.to_vec();
        self.blocking(move |files| files.append(lease, &entries)).await
    }

    async fn append_whole(&self, lease: Lease, entries: &[Entry]) -> Result<()> {
        let entries = entries.to_vec();
        self.blocking(move |files| files.append_whole(lease, &entries)).await
    }

    async fn describe(&self, lease: Lease, meta: &Meta, todos: &[Todo]) -> Result<()> {
        let (meta, todos) = (meta.clone(), todos.to_vec());
        self.blocking(move |files| {
            files.writer(lease)?;
            derived::write(&files.layout.session(lease.id), &meta, &todos)
        })
        .await
    }

    async fn transcribe(&self, lease: Lease, entries: &[Entry], modified_at: i64) -> Result<()> {
        let entries = entries.to_vec();
        self.blocking(move |files| files.transcribe(lease, &entries, modified_at)).await
    }

    async fn close(&self, lease: Lease) -> Result<()> {
        self.blocking(move |files| files.close(lease)).await
    }

    async fn live(&self, id: SessionId) -> Result<Cursor> {
        self.blocking(move |files| files.reader(id)?.live()).await
    }

    async fn read(&self, id: SessionId, from: Cursor) -> Result<Page> {
        self.blocking(move |files| files.reader(id)?.read(from)).await
    }

    async fn read_back(&self, id: SessionId, before: Option<Cursor>) -> Result<Page> {
        self.blocking(move |files| files.reader(id)?.read_back(before)).await
    }

    async fn put_blob(&self, lease: Lease, bytes: Vec<u8>) -> Result<BlobId> {
        self.blocking(move |files| {
            files.writer(lease)?;
            Blobs::of(&files.layout.session(lease.id)).put(&bytes)
        })
        .await
    }

    async fn blob(&self, id: SessionId, blob: &BlobId) -> Result<Option<Vec<u8>>> {
        let blob = blob.clone();
        self.blocking(move |files| Blobs::of(&files.layout.session(id)).get(&blob)).await
    }

    async fn list(&self, query: Query) -> Result<Vec<Summary>> {
        self.blocking(move |files| index::list(&files.layout, &query)).await
    }

    async fn count(&self, query: Query) -> Result<usize> {
        self.blocking(move |files| index::count(&files.layout, &query)).await
    }

    async fn search(&self, query: Query, needle: &Needle) -> Result<Vec<Hit>> {
        if !self.0.layout.root.exists() {
            return Ok(Vec::new());
        }
        let needle = needle.clone();
        self.with_text(move |layout, lock| text::search(layout, lock, &query, &needle)).await
    }

    async fn optimize(&self, id: SessionId) -> Result<u64> {
        self.blocking(move |files| files.optimize(id)).await
    }

    async fn marks(&self) -> Result<BTreeMap<SessionId, Mark>> {
        self.blocking(|files| marks::all(&files.layout)).await
    }

    async fn set_mark(&self, id: SessionId, mark: Option<Mark>) -> Result<()> {
        self.blocking(move |files| marks::set(&files.layout, id, mark.as_ref())).await
    }

    async fn schedules(&self) -> Result<Vec<Schedule>> {
        self.blocking(|files| schedules::all(&files.layout)).await
    }

    async fn put_schedule(&self, schedule: &Schedule) -> Result<bool> {
        let schedule = schedule.clone();
        self.blocking(move |files| schedules::put(&files.layout, &schedule)).await
    }

    async fn remove_schedule(&self, id: &str) -> Result<bool> {
        let id = id.to_owned();
        self.blocking(move |files| schedules::remove(&files.layout, &id)).await
    }

    async fn delete(&self, id: SessionId) -> Result<()> {
        self.delete_each(&[id]).await?.into_iter().collect()
    }

    async fn delete_each(&self, ids: &[SessionId]) -> Result<Vec<Result<()>>> {
        let (mut results, mut deleted) = (Vec::new(), Vec::new());
        for &id in ids {
            let result = self.blocking(move |files| files.delete(id)).await;
            deleted.extend(result.is_ok().then_some(id));
            results.push(result);
        }
        // Any listing takes their titles and first prompts out of the index.
        self.list(Query { limit: Some(0), quick: true, ..Query::default() }).await?;
        if text::exists(&self.0.layout) {
            self.with_text(move |layout, lock| text::forget(layout, lock, &deleted)).await?;
        }
        Ok(results)
    }

    async fn set_file_lease(&self, project: &str, lease: FileLease) -> Result<Vec<FileLease>> {
        let folder = self.0.layout.leases(project);
        self.blocking(move |files| files.leases.set(&folder, lease)).await
    }

    async fn file_leases(&self, project: &str) -> Result<Vec<FileLease>> {
        let folder = self.0.layout.leases(project);
        self.blocking(move |_| leases::all(&folder)).await
    }

    fn crew(&self, lead: SessionId) -> Arc<dyn Store> {
        Arc::new(Self::over(self.0.layout.crew(lead)))
    }

    fn whereabouts(&self, id: SessionId) -> Option<String> {
        let folder = self.0.layout.session(id);
        let found = log::in_any_form(&folder, |path| Ok(path.exists().then(|| path.to_owned()))).ok().flatten();
        Some(found.unwrap_or_else(|| folder.join(log::NAME)).display().to_string())
    }
}
