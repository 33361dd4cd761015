//! What every store must do. Each check runs once for each store.

use cinnabar_protocol::{Kind, Mode, SessionId, inventory::Tab};
use cinnabar_session::{
    BlobId, Carry, Config, Entry, Meta, Record,
    schedule::{self, Schedule},
    search::Needle,
    store::{Cursor, FileLease, Lease, Mark, Query, Store, StoreError},
};

use crate::{FileStore, MemoryStore};

macro_rules! conformance {
    ($($check:ident),+ $(,)?) => {$(
        mod $check {
            #[tokio::test]
            async fn memory() {
                super::$check(&super::MemoryStore::default()).await;
            }

            #[tokio::test]
            async fn files() {
                let folder = tempfile::tempdir().unwrap();
                super::$check(&super::FileStore::new(folder.path().join("sessions"))).await;
            }
        }
    )+};
}

conformance!(
    records_read_back_in_pages,
    a_repeated_append_adds_nothing_and_a_gap_is_refused,
    there_is_one_writer_and_an_old_lease_is_void,
    a_session_exists_from_its_first_append,
    the_live_context_starts_at_the_last_clear,
    blobs_read_back_by_hash,
    listings_filter_and_put_the_newest_first,
    only_a_closed_session_can_be_deleted,
    a_log_reads_backwards_in_small_pages,
    quick_listings_and_counts_follow_every_change,
    marks_need_no_lease_and_go_with_their_session,
    a_crew_is_not_listed_and_goes_with_its_lead,
    a_file_has_one_holder_in_each_project,
    a_schedule_changes_only_from_its_stored_revision,
    listings_go_by_tab_and_in_pages,
    a_search_finds_the_last_record_with_every_word,
    a_search_follows_appends_crews_and_deletions,
    an_optimized_session_reads_searches_and_grows_as_before,
);

pub fn note(seq: u64, text: &str) -> Entry {
    Entry { seq, at: seq as i64, record: Record::Note(text.to_owned()) }
}

pub async fn stored(store: &dyn Store, entries: &[Entry]) -> Lease {
    let lease = store.create(SessionId::generate()).await.unwrap();
    store.append(lease, entries).await.unwrap();
    lease
}

pub async fn read_all(store: &dyn Store, id: SessionId, from: Cursor) -> (Vec<Entry>, Vec<String>) {
    let (mut entries, mut damage, mut cursor) = (Vec::new(), Vec::new(), Some(from));
    while let Some(from) = cursor {
        let page = store.read(id, from).await.unwrap();
        entries.extend(page.entries);
        damage.extend(page.damage);
        cursor = page.next;
    }
    (entries, damage)
}

/// As `read_all`, from the end.
pub async fn read_all_back(store: &dyn Store, id: SessionId) -> (Vec<Entry>, Vec<String>) {
    let (mut entries, mut damage, mut before) = (Vec::new(), Vec::new(), None);
    loop {
        let page = store.read_back(id, before).await.unwrap();
        entries.splice(..0, page.entries);
        damage.splice(..0, page.damage);
        before = page.next;
        if before.is_none() {
            return (entries, damage);
        }
    }
}

/// A described session with a title, in a project.
pub async fn titled(store: &dyn Store, project: &str, title: &str, at: i64) -> Lease {
    let config = Config {
        switches: Default::default(),
        kind: Default::default(),
        folder: project.into(),
        project: project.into(),
        model: "a/b".into(),
        effort: None,
        reasoning: None,
        mode: Mode::Default,
        lean: false,
        toolset: None,
        agent: None,
    };
    let records = [Record::Configured(config), Record::Titled(title.into())];
    let entries: Vec<Entry> = (1..).zip(records).map(|(seq, record)| Entry { seq, at, record }).collect();
    let mut carry = Carry::default();
    entries.iter().for_each(|entry| carry.apply(&entry.record));
    let lease = stored(store, &entries).await;
    store.describe(lease, &Meta::of(lease.id, &carry), &[]).await.unwrap();
    lease
}

pub async fn titles(store: &dyn Store, query: Query) -> Vec<String> {
    store.list(query).await.unwrap().iter().map(|summary| summary.meta.label().to_owned()).collect()
}

async fn records_read_back_in_pages(store: &dyn Store) {
    let mut entries: Vec<Entry> = (1..=3000).map(|seq| note(seq, "line\nbreak \0 \u{2028} \"語\"")).collect();
    entries.push(note(3001, &"large ".repeat(200_000)));
    let id = stored(store, &entries).await.id;
    assert!(store.read(id, Cursor::default()).await.unwrap().entries.len() < entries.len());
    assert_eq!(read_all(store, id, Cursor::default()).await, (entries, Vec::new()));
}

async fn a_repeated_append_adds_nothing_and_a_gap_is_refused(store: &dyn Store) {
    let entries = [note(1, "a"), note(2, "b"), note(3, "c")];
    let lease = stored(store, &entries[..2]).await;
    store.append(lease, &entries[..2]).await.unwrap();
    store.append(lease, &entries[1..]).await.unwrap();
    assert!(matches!(store.append(lease, &[note(5, "e")]).await, Err(StoreError::Gap { last: 3, got: 5 })));
    assert_eq!(read_all(store, lease.id, Cursor::default()).await.0, entries);
}

async fn there_is_one_writer_and_an_old_lease_is_void(store: &dyn Store) {
    let first = stored(store, &[note(1, "a")]).await;
    assert!(matches!(store.open(first.id).await, Err(StoreError::InUse(_))));
    store.close(first).await.unwrap();
    let second = store.open(first.id).await.unwrap().lease;
    assert!(matches!(store.append(first, &[note(2, "stale")]).await, Err(StoreError::Fenced(_))));
    assert!(matches!(store.put_blob(first, vec![1]).await, Err(StoreError::Fenced(_))));
    store.append(second, &[note(2, "b")]).await.unwrap();
    assert_eq!(read_all(store, first.id, Cursor::default()).await.0, [note(1, "a"), note(2, "b")]);
}

async fn a_session_exists_from_its_first_append(store: &dyn Store) {
    let id = SessionId::generate();
    let lease = store.create(id).await.unwrap();
    assert!(matches!(store.create(id).await, Err(StoreError::InUse(_))));
    assert_eq!(store.list(Query::default()).await.unwrap(), []);
    store.close(lease).await.unwrap();
    assert!(matches!(store.open(id).await, Err(StoreError::NotFound(_))));
    let lease = store.create(id).await.unwrap();
    store.append(lease, &[note(1, "a")]).await.unwrap();
    assert_eq!(store.list(Query::default()).await.unwrap()[0].meta.id, id);
    assert!(matches!(store.create(id).await, Err(StoreError::Exists(_))));
}

async fn the_live_context_starts_at_the_last_clear(store: &dyn Store) {
    let clear = |seq| Entry { seq, at: 0, record: Record::Cleared(Box::default()) };
    let decoy = note(5, &format!(",\"record\":{{\"cleared\":{}", "x".repeat(100_000)));
    let lease = stored(store, &[note(1, "a")]).await;
    assert_eq!(store.live(lease.id).await.unwrap(), Cursor::default());
    store.append(lease, &[clear(2), note(3, "b"), clear(4), decoy.clone()]).await.unwrap();
    let live = store.live(lease.id).await.unwrap();
    assert_eq!(read_all(store, lease.id, live).await.0, [clear(4), decoy]);
}

async fn blobs_read_back_by_hash(store: &dyn Store) {
    let lease = stored(store, &[note(1, "a")]).await;
    let blob = store.put_blob(lease, b"\0\xff".to_vec()).await.unwrap();
    assert_eq!(store.put_blob(lease, b"\0\xff".to_vec()).await.unwrap(), blob);
    assert_eq!(store.blob(lease.id, &blob).await.unwrap().unwrap(), b"\0\xff");
    assert_eq!(store.blob(lease.id, &BlobId::of(b"other")).await.unwrap(), None);
}

async fn listings_filter_and_put_the_newest_first(store: &dyn Store) {
    let first = titled(store, "/a", "Ünï 100%", 1).await;
    titled(store, "/b", "second", 2).await;
    titled(store, "/a", "third", 3).await;
    store.close(first).await.unwrap();
    let all = store.list(Query::default()).await.unwrap();
    assert_eq!(all.iter().map(|summary| summary.live).collect::<Vec<_>>(), [true, true, false]);
    let named = |name: &str| Query { name: Some(name.to_owned()), ..Query::default() };
    assert_eq!(titles(store, Query { project: Some("/a".into()), ..Query::default() }).await, ["third", "Ünï 100%"]);
    assert_eq!(titles(store, Query { limit: Some(2), ..Query::default() }).await, ["third", "second"]);
    assert_eq!(titles(store, named("üNÏ 100%")).await, ["Ünï 100%"]);
    assert_eq!(titles(store, named(&first.id.to_string().to_uppercase()[..35])).await, ["Ünï 100%"]);
    assert!(titles(store, named("%")).await.is_empty());
    assert!(titles(store, Query { only_continuable: true, ..Query::default() }).await.is_empty());
}

async fn only_a_closed_session_can_be_deleted(store: &dyn Store) {
    let lease = titled(store, "/a", "doomed", 1).await;
    assert!(matches!(store.delete(lease.id).await, Err(StoreError::InUse(_))));
    store.close(lease).await.unwrap();
    assert_eq!(titles(store, Query::default()).await, ["doomed"]);
    store.delete(lease.id).await.unwrap();
    assert!(titles(store, Query::default()).await.is_empty());
    assert!(matches!(store.delete(lease.id).await, Err(StoreError::NotFound(_))));
}

async fn a_log_reads_backwards_in_small_pages(store: &dyn Store) {
    let mut entries: Vec<Entry> = (1..=3000).map(|seq| note(seq, &"語\n".repeat(seq as usize % 90))).collect();
    entries.extend((3001..=3003).map(|seq| note(seq, &"large ".repeat(100_000))));
    let id = stored(store, &entries).await.id;
    assert_eq!(store.read_back(id, None).await.unwrap().entries, entries[3002..]);
    assert_eq!(read_all_back(store, id).await, (entries, Vec::new()));
    assert!(matches!(store.read_back(SessionId::generate(), None).await, Err(StoreError::NotFound(_))));
}

async fn quick_listings_and_counts_follow_every_change(store: &dyn Store) {
    let quick = || Query { quick: true, ..Query::default() };
    let count = async |query| store.count(query).await.unwrap();
    assert_eq!(count(quick()).await, 0);
    let (first, blank) = (titled(store, "/a", "first", 1).await, stored(store, &[note(1, "a")]).await);
    assert_eq!(count(Query { only_used: true, ..quick() }).await, 2);
    store.close(first).await.unwrap();
    store.close(blank).await.unwrap();
    titled(store, "/a", "second", 2).await;
    titled(store, "/b", &first.id.to_string(), 3).await;
    let in_a = || Query { project: Some("/a".into()), limit: Some(1), ..quick() };
    assert_eq!(titles(store, in_a()).await, ["second"]);
    assert_eq!(
        [count(quick()).await, count(Query { only_used: true, ..quick() }).await, count(in_a()).await],
        [4, 3, 2]
    );
    assert_eq!(count(Query { name: Some("SECOND".into()), ..quick() }).await, 1);

    let (by_id, by_name) =
        (Query { id: Some(first.id), ..quick() }, Query { name: Some(first.id.to_string()), ..quick() });
    assert_eq!(titles(store, by_id.clone()).await, ["first"]);
    assert_eq!(titles(store, by_name.clone()).await, ["first"]);
    assert_eq!(count(Query { project: Some("/b".into()), ..by_id.clone() }).await, 0);
    store.delete(first.id).await.unwrap();
    assert_eq!([count(by_id).await, count(in_a()).await], [0, 1]);
    assert_eq!(titles(store, by_name).await, [first.id.to_string()]);
}

async fn marks_need_no_lease_and_go_with_their_session(store: &dyn Store) {
    assert!(store.marks().await.unwrap().is_empty());
    let (lease, unborn, crashed) =
        (titled(store, "/a", "a", 1).await, SessionId::generate(), Mark::Crashed("why".into()));
    store.set_mark(unborn, None).await.unwrap();
    for (id, mark) in [(lease.id, Mark::Hosted), (unborn, Mark::Stopped), (lease.id, crashed.clone())] {
        store.set_mark(id, Some(mark)).await.unwrap();
    }
    assert_eq!(store.marks().await.unwrap(), [(lease.id, crashed), (unborn, Mark::Stopped)].into());
    store.set_mark(unborn, None).await.unwrap();
    store.close(lease).await.unwrap();
    store.delete(lease.id).await.unwrap();
    assert!(store.marks().await.unwrap().is_empty());
}

async fn a_crew_is_not_listed_and_goes_with_its_lead(store: &dyn Store) {
    let lead = stored(store, &[note(1, "lead")]).await;
    let crew = store.crew(lead.id);
    let mate = stored(&*crew, &[note(1, "mate")]).await;
    crew.close(mate).await.unwrap();
    store.close(lead).await.unwrap();
    assert_eq!(read_all(&*store.crew(lead.id), mate.id, Cursor::default()).await.0, [note(1, "mate")]);
    assert_eq!(store.count(Query::default()).await.unwrap(), 1);
    store.delete(lead.id).await.unwrap();
    assert!(matches!(store.crew(lead.id).open(mate.id).await, Err(StoreError::NotFound(_))));
}

async fn a_file_has_one_holder_in_each_project(store: &dyn Store) {
    let (one, other) = (SessionId::generate(), SessionId::generate());
    let lease = |agent, paths: &[&str]| FileLease {
        agent,
        holder: "someone".into(),
        paths: paths.iter().map(|path| (*path).to_owned()).collect(),
    };
    assert_eq!(store.set_file_lease("/p", lease(one, &["a", "b"])).await.unwrap(), []);
    assert_eq!(store.set_file_lease("/p", lease(other, &["b", "c"])).await.unwrap(), [lease(one, &["b"])]);
    assert_eq!(store.file_leases("/p").await.unwrap(), [lease(one, &["a", "b"])]);
    assert_eq!(store.file_leases("/q").await.unwrap(), []);
    assert_eq!(store.set_file_lease("/p", lease(one, &[])).await.unwrap(), []);
    assert_eq!(store.set_file_lease("/p", lease(other, &["b", "c"])).await.unwrap(), []);
    assert_eq!(store.file_leases("/p").await.unwrap(), [lease(other, &["b", "c"])]);
}

async fn a_schedule_changes_only_from_its_stored_revision(store: &dyn Store) {
    let made = |id: &str, created_at| Schedule {
        id: id.into(),
        revision: 1,
        created_at,
        made_by: None,
        project: "/p".into(),
        prompt: String::new(),
        cron: None,
        zone: "UTC".into(),
        session: None,
        mode: Mode::Default,
        next: Some(9),
        receipts: Vec::new(),
        start: Default::default(),
    };
    assert_eq!(store.schedules().await.unwrap(), []);
    for (schedule, is_stored) in [(made("a", 2), true), (made("b", 1), true), (made("a", 3), false)] {
        assert_eq!(store.put_schedule(&schedule).await.unwrap(), is_stored);
    }
    assert_eq!(store.schedules().await.unwrap(), [made("b", 1), made("a", 2)]);
    let add = || schedule::amend(store, "a", |schedule| schedule.prompt.push('x'));
    tokio::try_join!(add(), add(), add(), add()).unwrap();
    for (id, was_there) in [("b", true), ("b", false), ("../a", false)] {
        assert_eq!(store.remove_schedule(id).await.unwrap(), was_there);
    }
    // A writer that is late does not bring it back.
    assert!(!store.put_schedule(&Schedule { revision: 2, ..made("b", 1) }).await.unwrap());
    assert_eq!(store.schedules().await.unwrap(), [Schedule { revision: 5, prompt: "xxxx".into(), ..made("a", 2) }]);
}

/// A record that a search looks through.
pub fn said(seq: u64, text: &str) -> Entry {
    Entry { seq, at: seq as i64, record: Record::Shown(cinnabar_session::Shown::Unfinished(text.to_owned())) }
}

/// The session and the record of each hit.
pub async fn hits(store: &dyn Store, query: Query, typed: &str) -> Vec<(SessionId, u64)> {
    let found = store.search(query, &Needle::parse(typed).unwrap()).await.unwrap();
    found.iter().map(|hit| (hit.summary.meta.id, hit.seq)).collect()
}

async fn listings_go_by_tab_and_in_pages(store: &dyn Store) {
    let chat = store.create(SessionId::generate()).await.unwrap();
    let (run, last) = (titled(store, "/a", "run", 1).await, titled(store, "/a", "last run", 2).await);
    let Record::Configured(config) = read_all(store, run.id, Cursor::default()).await.0.remove(0).record else {
        panic!("no config")
    };
    let (record, mut carry) = (Record::Configured(Config { kind: Kind::Oculus, ..config }), Carry::default());
    carry.apply(&record);
    store.append(chat, &[Entry { seq: 1, at: 3, record }]).await.unwrap();
    store.describe(chat, &Meta::of(chat.id, &carry), &[]).await.unwrap();
    let crew = store.crew(last.id);
    titled(&*crew, "/a", "mate", 4).await;

    let under = |tab| Query { tab: Some(tab), project: Some("/a".into()), quick: true, ..Query::default() };
    for (tab, count) in Tab::ALL.into_iter().zip([1, 0, 1, 2]) {
        assert_eq!((store.count(under(tab)).await.unwrap(), titles(store, under(tab)).await.len()), (count, count));
    }
    assert_eq!(store.count(Query::default()).await.unwrap(), 3);
    assert_eq!(store.list(under(Tab::Child)).await.unwrap()[0].lead, Some(last.id));
    for (skip, page) in [(0, &["last run"][..]), (1, &["run"]), (2, &[])] {
        assert_eq!(titles(store, Query { skip, limit: Some(1), ..under(Tab::Other) }).await, page);
    }
}

async fn a_search_finds_the_last_record_with_every_word(store: &dyn Store) {
    let large = format!("{} haystack", "large ".repeat(100_000));
    let texts = ["Retry the BACKOFF", "retry_backoff(2) \0 NOT near", "only retry", "Ünï 日本語の文", &large];
    let mut entries = Vec::from_iter((1..).zip(texts).map(|(seq, text)| said(seq, text)));
    entries.push(note(6, "unsaid"));
    let id = stored(store, &entries).await.id;
    let cases = [
        ("backoff retry", Some(2)),
        ("retr", Some(3)),
        ("re", None),
        ("only backoff", None),
        ("\"retry\" NOT NEAR(* ^2:", Some(2)),
        ("retry OR only", None),
        ("'; DROP TABLE sessions; --", None),
        ("üNÏ", Some(4)),
        ("本語", Some(4)),
        ("語本", None),
        ("haystack", Some(5)),
        ("unsaid", None),
    ];
    for (typed, seq) in cases {
        assert_eq!(hits(store, Query::default(), typed).await, Vec::from_iter(seq.map(|seq| (id, seq))), "{typed}");
    }
    let hit = store.search(Query::default(), &Needle::parse("only").unwrap()).await.unwrap().remove(0);
    assert_eq!(hit.excerpt, "only retry");
    assert_eq!(store.read_back(id, Some(hit.after)).await.unwrap().entries, entries[..3]);
    assert_eq!(read_all(store, id, hit.after).await.0, entries[3..]);
}

async fn a_search_follows_appends_crews_and_deletions(store: &dyn Store) {
    let all = Query::default;
    assert_eq!(hits(store, all(), "word").await, []);
    let first = titled(store, "/a", "word", 1).await;
    assert_eq!(hits(store, all(), "word").await, [(first.id, 2)]);
    let second = titled(store, "/b", "a word", 2).await;
    assert_eq!(hits(store, all(), "word").await, [(second.id, 2), (first.id, 2)]);
    assert_eq!(hits(store, Query { skip: 1, limit: Some(1), ..all() }, "word").await, [(first.id, 2)]);
    assert_eq!(hits(store, Query { project: Some("/a".into()), ..all() }, "word").await, [(first.id, 2)]);
    store.append(first, &[said(3, "word again")]).await.unwrap();
    assert_eq!(hits(store, all(), "word").await, [(first.id, 3), (second.id, 2)]);

    let crew = store.crew(first.id);
    let mate = titled(&*crew, "/a", "word of a mate", 4).await;
    assert_eq!(hits(store, all(), "mate").await, [(mate.id, 2)]);
    assert_eq!(hits(store, Query { tab: Some(Tab::Child), ..all() }, "word").await, [(mate.id, 2)]);
    assert_eq!(hits(store, Query { tab: Some(Tab::Other), ..all() }, "mate").await, []);
    crew.close(mate).await.unwrap();
    store.close(first).await.unwrap();
    let results = store.delete_each(&[first.id, second.id]).await.unwrap();
    assert!(matches!(results[..], [Ok(()), Err(StoreError::InUse(_))]));
    assert_eq!(hits(store, all(), "word").await, [(second.id, 2)]);

    // The id may be taken again.
    store.append(store.create(first.id).await.unwrap(), &[said(1, "afresh")]).await.unwrap();
    assert_eq!(hits(store, all(), "afresh").await, [(first.id, 1)]);
    assert_eq!(hits(store, all(), "again").await, []);
}

async fn an_optimized_session_reads_searches_and_grows_as_before(store: &dyn Store) {
    let mut entries = Vec::from_iter((1..=3000).map(|seq| said(seq, &format!("n{seq}x {}", "text ".repeat(80)))));
    entries[1500].record = Record::Cleared(Box::default());
    let lease = stored(store, &entries).await;
    store.close(lease).await.unwrap();
    let id = lease.id;
    let look = async || (store.live(id).await.unwrap(), store.list(Query::default()).await.unwrap()[0].modified_at);
    let before = look().await;
    store.optimize(id).await.unwrap();
    assert_eq!(store.optimize(id).await.unwrap(), 0);
    assert_eq!(look().await, before);
    assert_eq!(read_all(store, id, Cursor::default()).await, (entries.clone(), Vec::new()));
    assert_eq!(read_all_back(store, id).await, (entries.clone(), Vec::new()));
    assert_eq!(hits(store, Query::default(), "n2000x").await, [(id, 2000)]);
    entries.push(said(3001, "grown"));
    store.append(store.open(id).await.unwrap().lease, &entries[3000..]).await.unwrap();
    assert_eq!(read_all(store, id, Cursor::default()).await, (entries, Vec::new()));
    assert_eq!(hits(store, Query::default(), "grown").await, [(id, 3001)]);
}
