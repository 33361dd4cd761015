//! A store that ends with its process.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_trait::async_trait;
use cinnabar_protocol::{SessionId, inventory::Tab};
use cinnabar_session::{
    BlobId, Carry, Entry, Meta, Todo,
    schedule::Schedule,
    search::Needle,
    store::{self, Cursor, FileLease, Hit, Lease, Mark, Opened, Page, Query, Result, Store, StoreError, Summary},
};

use crate::BACK_BYTES;

const PAGE_ENTRIES: usize = 256;

#[derive(Default)]
pub struct MemoryStore(Mutex<Sessions>);

#[derive(Default)]
struct Sessions {
    by_id: HashMap<SessionId, Session>,
    marks: BTreeMap<SessionId, Mark>,
    schedules: BTreeMap<String, Schedule>,
    tokens_issued: u64,
    file_leases: HashMap<String, BTreeMap<SessionId, FileLease>>,
}

#[derive(Default)]
struct Session {
    entries: Vec<Entry>,
    blobs: HashMap<BlobId, Vec<u8>>,
    meta: Option<Meta>,
    token: Option<u64>,
    crew: Arc<MemoryStore>,
}

impl MemoryStore {
    fn lock(&self) -> MutexGuard<'_, Sessions> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What `take` makes of each session that matches, the last written first.
    fn matching<T>(&self, query: &Query, with_crews: bool, take: impl Fn(Summary, &[Entry]) -> Option<T>) -> Vec<T> {
        let (sessions, mut found) = (self.lock(), Vec::new());
        let only = query.whole_id().filter(|id| sessions.by_id.get(id).is_some_and(|own| !own.entries.is_empty()));
        let mut visit = |id, session: &Session, lead| {
            let Some(last) = session.entries.last() else { return };
            let meta = session.meta.clone().unwrap_or_else(|| Meta::of(id, &Carry::default()));
            let order = Reverse((last.at, meta.created_at, id));
            let summary = Summary { modified_at: last.at, meta, bytes: 0, live: session.token.is_some(), lead };
            if query.matches(&summary) && only.is_none_or(|only| only == id) {
                found.extend(take(summary, &session.entries).map(|taken| (order, taken)));
            }
        };
        for (&id, session) in &sessions.by_id {
            visit(id, session, None);
            if with_crews {
                session.crew.lock().by_id.iter().for_each(|(&mate, session)| visit(mate, session, Some(id)));
            }
        }
        found.sort_by_key(|(order, _)| *order);
        found.into_iter().map(|(_, taken)| taken).collect()
    }
}

impl Sessions {
    fn stored(&mut self, id: SessionId) -> Result<&mut Session> {
        self.by_id.get_mut(&id).filter(|session| !session.entries.is_empty()).ok_or(StoreError::NotFound(id))
    }

    fn held(&mut self, Lease { id, token }: Lease) -> Result<&mut Session> {
        self.by_id.get_mut(&id).filter(|session| session.token == Some(token)).ok_or(StoreError::Fenced(id))
    }

    fn lease(&mut self, id: SessionId) -> Result<Lease> {
        let session = self.by_id.entry(id).or_default();
        if session.token.is_some() {
            return Err(StoreError::InUse(id));
        }
        self.tokens_issued += 1;
        session.token = Some(self.tokens_issued);
        Ok(Lease { id, token: self.tokens_issued })
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn create(&self, id: SessionId) -> Result<Lease> {
        let mut sessions = self.lock();
        if sessions.stored(id).is_ok() {
            return Err(StoreError::Exists(id));
        }
        sessions.lease(id)
    }

    async fn open(&self, id: SessionId) -> Result<Opened> {
        let mut sessions = self.lock();
        sessions.stored(id)?;
        Ok(Opened { lease: sessions.lease(id)?, repair: None })
    }

    async fn append(&self, lease: Lease, entries: &[Entry]) -> Result<()> {
        let mut sessions = self.lock();
        let log = &mut sessions.held(lease)?.entries;
        log.extend_from_slice(store::unwritten(entries, log.len() as u64)?);
        Ok(())
    }

    async fn describe(&self, lease: Lease, meta: &Meta, _: &[Todo]) -> Result<()> {
        self.lock().held(lease)?.meta = Some(meta.clone());
        Ok(())
    }

    async fn close(&self, lease: Lease) -> Result<()> {
        self.lock().held(lease)?.token = None;
        Ok(())
    }

    async fn live(&self, id: SessionId) -> Result<Cursor> {
        let boundary = self.lock().stored(id)?.entries.iter().rposition(|e| e.record.is_boundary());
        Ok(Cursor(boundary.unwrap_or(0) as u64))
    }

    async fn read(&self, id: SessionId, from: Cursor) -> Result<Page> {
        let mut sessions = self.lock();
        let rest = sessions.stored(id)?.entries.get(from.0 as usize..).unwrap_or_default();
        Ok(Page {
            entries: rest.iter().take(PAGE_ENTRIES).cloned().collect(),
            damage: Vec::new(),
            next: (rest.len() > PAGE_ENTRIES).then_some(Cursor(from.0 + PAGE_ENTRIES as u64)),
        })
    }

    async fn read_back(&self, id: SessionId, before: Option<Cursor>) -> Result<Page> {
        let mut sessions = self.lock();
        let log = &sessions.stored(id)?.entries;
        let end = before.map_or(log.len(), |before| log.len().min(before.0 as usize));
        let (mut start, mut bytes) = (end, 0);
        while start > 0 && bytes < BACK_BYTES {
            start -= 1;
            bytes += serde_json::to_vec(&log[start].record).map_or(BACK_BYTES, |json| json.len());
        }
        let next = (start > 0).then_some(Cursor(start as u64));
        Ok(Page { entries: log[start..end].to_vec(), damage: Vec::new(), next })
    }

    async fn put_blob(&self, lease: Lease, bytes: Vec<u8>) -> Result<BlobId> {
        let blob = BlobId::of(&bytes);
        self.lock().held(lease)?.blobs.insert(blob.clone(), bytes);
        Ok(blob)
    }

    async fn blob(&self, id: SessionId, blob: &BlobId) -> Result<Option<Vec<u8>>> {
        Ok(self.lock().by_id.get(&id).and_then(|session| session.blobs.get(blob).cloned()))
    }

    async fn list(&self, query: Query) -> Result<Vec<Summary>> {
        let found = self.matching(&query, query.tab == Some(Tab::Child), |summary, _| Some(summary));
        Ok(found.into_iter().skip(query.skip).take(query.limit.unwrap_or(usize::MAX)).collect())
    }

    async fn count(&self, query: Query) -> Result<usize> {
        Ok(self.list(Query { limit: None, skip: 0, ..query }).await?.len())
    }

    async fn search(&self, query: Query, needle: &Needle) -> Result<Vec<Hit>> {
        let found = self.matching(&query, true, |summary, entries| {
            let (seq, excerpt) = entries.iter().rev().find_map(|e| Some((e.seq, needle.excerpt(&e.record)?)))?;
            Some(Hit { summary, seq, after: Cursor(seq), excerpt })
        });
        Ok(found.into_iter().skip(query.skip).take(query.limit.unwrap_or(usize::MAX)).collect())
    }

    async fn marks(&self) -> Result<BTreeMap<SessionId, Mark>> {
        Ok(self.lock().marks.clone())
    }

    async fn set_mark(&self, id: SessionId, mark: Option<Mark>) -> Result<()> {
        let marks = &mut self.lock().marks;
        marks.remove(&id);
        marks.extend(mark.map(|mark| (id, mark)));
        Ok(())
    }

    async fn schedules(&self) -> Result<Vec<Schedule>> {
        let mut all = Vec::from_iter(self.lock().schedules.values().cloned());
        all.sort_by_key(|schedule| schedule.created_at);
        Ok(all)
    }

    async fn put_schedule(&self, schedule: &Schedule) -> Result<bool> {
        let schedules = &mut self.lock().schedules;
        let follows = schedules.get(&schedule.id).map_or(0, |old| old.revision) + 1 == schedule.revision;
        schedules.extend(follows.then(|| (schedule.id.clone(), schedule.clone())));
        Ok(follows)
    }

    async fn remove_schedule(&self, id: &str) -> Result<bool> {
        Ok(self.lock().schedules.remove(id).is_some())
    }

    async fn delete(&self, id: SessionId) -> Result<()> {
        let mut sessions = self.lock();
        sessions.stored(id)?;
        sessions.lease(id)?;
        sessions.by_id.remove(&id);
        sessions.marks.remove(&id);
        Ok(())
    }

    async fn set_file_lease(&self, project: &str, lease: FileLease) -> Result<Vec<FileLease>> {
        let mut sessions = self.lock();
        let held = sessions.file_leases.entry(project.to_owned()).or_default();
        let conflicts = Vec::from_iter(held.values().filter_map(|held| held.against(&lease)));
        if conflicts.is_empty() {
            held.insert(lease.agent, lease);
            held.retain(|_, lease| !lease.paths.is_empty());
        }
        Ok(conflicts)
    }

    async fn file_leases(&self, project: &str) -> Result<Vec<FileLease>> {
        Ok(self.lock().file_leases.get(project).into_iter().flat_map(BTreeMap::values).cloned().collect())
    }

    fn crew(&self, lead: SessionId) -> Arc<dyn Store> {
        Arc::clone(&self.lock().by_id.entry(lead).or_default().crew) as _
    }

    fn whereabouts(&self, _: SessionId) -> Option<String> {
        None
    }
}
