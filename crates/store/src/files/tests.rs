//! What can only happen to files: damage, lost derived files, and a log from a newer build.

use std::{fs, path::PathBuf};

use cinnabar_protocol::SessionId;
use cinnabar_session::{
    Entry, FORMAT, Header, Record,
    store::{Cursor, Mark, Query, Store, StoreError},
};
use tempfile::TempDir;

use crate::{
    FileStore,
    conformance::{hits, note, read_all, read_all_back, said, stored, titled, titles},
};

async fn closed(entries: &[Entry]) -> (TempDir, FileStore, SessionId, PathBuf) {
    let root = tempfile::tempdir().unwrap();
    let store = FileStore::new(root.path().to_owned());
    let lease = stored(&store, entries).await;
    store.close(lease).await.unwrap();
    let log = root.path().join(lease.id.to_string()).join("session.jsonl");
    (root, store, lease.id, log)
}

#[tokio::test]
async fn a_log_cut_at_any_byte_loses_only_its_last_record_and_grows_again() {
    let (_root, store, id, log) = closed(&[note(1, "kept"), note(2, "torn 語")]).await;
    let whole = fs::read(&log).unwrap();
    let last_line = whole.iter().position(|&byte| byte == b'\n').unwrap() + 1;
    for cut in last_line + 1..whole.len() {
        fs::write(&log, &whole[..cut]).unwrap();
        assert_eq!(read_all_back(&store, id).await, (vec![note(1, "kept")], Vec::new()), "cut at {cut}");
        let opened = store.open(id).await.unwrap();
        let mut expected = vec![note(1, "kept")];
        if cut == whole.len() - 1 {
            expected.push(note(2, "torn 語"));
        }
        assert_eq!(opened.repair.is_some(), expected.len() == 1, "cut at {cut}");
        expected.push(note(expected.len() as u64 + 1, "next"));
        store.append(opened.lease, &expected).await.unwrap();
        store.close(opened.lease).await.unwrap();
        assert_eq!(read_all(&store, id, Cursor::default()).await, (expected, Vec::new()), "cut at {cut}");
    }
}

#[tokio::test]
async fn damage_anywhere_costs_only_the_records_that_it_touches() {
    let entries: Vec<Entry> = (1..=12).map(|seq| note(seq, &"text ".repeat(seq as usize))).collect();
    let (_root, store, id, log) = closed(&entries).await;
    let whole = fs::read(&log).unwrap();
    let line_of = |offset: usize| whole[..offset].iter().filter(|&&byte| byte == b'\n').count();
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let start = rng.usize(..whole.len() - 2);
        let end = (start + rng.usize(1..120)).min(whole.len() - 1);
        let mut damaged = whole.clone();
        damaged[start..end].fill(rng.choice([0, 0xff, b'~']).unwrap());
        fs::write(&log, damaged).unwrap();
        let mut expected = entries.clone();
        expected.drain(line_of(start)..=line_of(end - 1));
        let (read, damage) = read_all(&store, id, Cursor::default()).await;
        assert_eq!((&read, damage.len()), (&expected, 1), "seed {seed}");
        assert_eq!(read_all_back(&store, id).await, (read, damage), "seed {seed}");
    }
}

#[tokio::test]
async fn a_mangled_log_gives_only_true_records_and_grows_again() {
    let entries: Vec<Entry> = (1..=6).map(|seq| note(seq, "a \"note\" 語\n")).collect();
    let (_root, store, id, log) = closed(&entries).await;
    for mangled in cinnabar_testkit::fuzz::bytes(100, &[fs::read(&log).unwrap()]).filter(|log| !log.is_empty()) {
        fs::write(&log, &*mangled).unwrap();
        let (read, damage) = read_all(&store, id, Cursor::default()).await;
        assert!(read.iter().all(|entry| entries.contains(entry)));
        assert_eq!(read_all_back(&store, id).await, (read.clone(), damage));
        let lease = store.open(id).await.unwrap().lease;
        let kept = read_all(&store, id, Cursor::default()).await.0;
        let next = note(kept.last().map_or(1, |last| last.seq + 1), "next");
        store.append(lease, std::slice::from_ref(&next)).await.unwrap();
        store.close(lease).await.unwrap();
        assert!(kept.starts_with(&read));
        assert_eq!(read_all(&store, id, Cursor::default()).await.0, [kept, vec![next]].concat());
    }
}

#[tokio::test]
async fn a_log_that_an_editor_saved_reads_the_same() {
    let entries = [note(1, "a"), note(2, "b")];
    let (_root, store, id, log) = closed(&entries).await;
    fs::write(&log, format!("\u{feff}{}", fs::read_to_string(&log).unwrap().replace('\n', "\r\n\r\n"))).unwrap();
    assert_eq!(read_all(&store, id, Cursor::default()).await, (entries.to_vec(), Vec::new()));
}

#[tokio::test]
async fn a_lost_blob_costs_its_record_alone() {
    let (_root, store, id, log) = closed(&[note(1, &"x".repeat(300_000)), note(2, "b")]).await;
    assert!(fs::metadata(&log).unwrap().len() < 1000);
    fs::remove_dir_all(log.with_file_name("blobs")).unwrap();
    let (read, damage) = read_all(&store, id, Cursor::default()).await;
    assert_eq!((read, damage.len()), (vec![note(2, "b")], 1));
}

#[tokio::test]
async fn a_newer_log_is_refused_and_left_as_it_is() {
    let header = Header { format: FORMAT + 1, created_at: 0, forked_from: None, descent: None, owner: None };
    let (_root, store, id, log) = closed(&[Entry { seq: 1, at: 0, record: Record::Created(header) }]).await;
    assert!(matches!(store.read(id, Cursor::default()).await, Err(StoreError::Newer)));
    let body = r#""seq":1,"at":0,"record":{"from_the_future":1}}"#;
    let line = format!("{{\"crc\":\"{:08x}\",{body}", crc32fast::hash(body.as_bytes()));
    fs::write(&log, &line).unwrap();
    assert!(matches!(store.open(id).await, Err(StoreError::Newer)));
    assert_eq!(fs::read_to_string(&log).unwrap(), line);
}

#[tokio::test]
async fn the_index_and_meta_are_rebuilt_from_the_logs() {
    let root = tempfile::tempdir().unwrap();
    let store = FileStore::new(root.path().to_owned());
    let first = titled(&store, "/a", "first", 1).await;
    store.close(first).await.unwrap();
    store.close(titled(&store, "/a", "second", 2).await).await.unwrap();
    let before = store.list(Query::default()).await.unwrap();
    assert_eq!(before.len(), 2);

    fs::write(root.path().join(".index").join(super::index::NAME), "not a database, whatever its name may say")
        .unwrap();
    assert_eq!(store.list(Query::default()).await.unwrap(), before);

    let meta = root.path().join(first.id.to_string()).join("meta.json");
    let saved = fs::read(&meta).unwrap();
    fs::remove_file(&meta).unwrap();
    fs::remove_dir_all(root.path().join(".index")).unwrap();
    assert_eq!(store.list(Query::default()).await.unwrap(), before);
    assert_eq!(fs::read(&meta).unwrap(), saved);
}

#[tokio::test]
async fn a_listing_shows_what_a_killed_writer_had_logged_but_not_described() {
    let root = tempfile::tempdir().unwrap();
    let store = FileStore::new(root.path().to_owned());
    let lease = titled(&store, "/a", "old", 1).await;
    assert_eq!(titles(&store, Query::default()).await, ["old"]);
    store.append(lease, &[Entry { seq: 3, at: 2, record: Record::Titled("new".into()) }]).await.unwrap();
    drop(store);
    assert_eq!(titles(&FileStore::new(root.path().to_owned()), Query::default()).await, ["new"]);
}

#[tokio::test]
async fn a_quick_listing_scans_the_folder_only_for_a_new_index() {
    let (root, store, id, log) = closed(&[note(1, "a")]).await;
    let quick = || Query { quick: true, ..Query::default() };
    fs::remove_dir_all(root.path().join(".index")).unwrap();
    assert_eq!(store.count(quick()).await.unwrap(), 1);
    let copy = SessionId::generate();
    fs::create_dir(root.path().join(copy.to_string())).unwrap();
    fs::copy(&log, root.path().join(copy.to_string()).join("session.jsonl")).unwrap();
    for id in [id, copy] {
        assert_eq!(store.list(Query { name: Some(id.to_string()), ..Query::default() }).await.unwrap().len(), 1);
    }
    assert_eq!(store.count(quick()).await.unwrap(), 1);
    assert_eq!(store.count(Query::default()).await.unwrap(), 2);
}

#[tokio::test]
async fn an_unreadable_mark_is_passed_over() {
    let (root, store, id, _) = closed(&[note(1, "a")]).await;
    store.set_mark(id, Some(Mark::Released("/shop".into()))).await.unwrap();
    fs::write(root.path().join(".board").join(SessionId::generate().to_string()), "\"from_the_future\"").unwrap();
    assert_eq!(store.marks().await.unwrap(), [(id, Mark::Released("/shop".into()))].into());
}

fn long_talk() -> Vec<Entry> {
    (1..=2000).map(|seq| said(seq, &format!("n{seq}x {}", "text ".repeat(80)))).collect()
}

#[tokio::test]
async fn whatever_a_kill_leaves_of_packing_or_unpacking_is_the_whole_log() {
    let entries = long_talk();
    let (_root, store, id, log) = closed(&entries).await;
    let (packed, unfinished) = (log.with_extension("jsonl.zst"), log.with_extension("unfinished"));
    let plain_bytes = fs::read(&log).unwrap();
    let freed = store.optimize(id).await.unwrap() as usize;
    let packed_bytes = fs::read(&packed).unwrap();
    assert!(!log.exists() && packed_bytes.len() + freed == plain_bytes.len() && packed_bytes.len() < freed / 10);
    assert_eq!(zstd::decode_all(&packed_bytes[..]).unwrap(), plain_bytes);
    let states: [&[(&PathBuf, &[u8])]; 4] = [
        &[(&log, &plain_bytes), (&unfinished, &packed_bytes[..100])],
        &[(&log, &plain_bytes), (&packed, &packed_bytes)],
        &[(&packed, &packed_bytes), (&unfinished, &plain_bytes[..100])],
        &[(&packed, &packed_bytes), (&log, b"")],
    ];
    for (files, optimizes) in states.into_iter().flat_map(|files| [(files, false), (files, true)]) {
        fs::remove_file(&log).ok();
        files.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        assert_eq!(read_all(&store, id, Cursor::default()).await, (entries.clone(), Vec::new()));
        if optimizes {
            store.optimize(id).await.unwrap();
        }
        store.close(store.open(id).await.unwrap().lease).await.unwrap();
        assert!(fs::read(&log).unwrap() == plain_bytes && !packed.exists() && !unfinished.exists());
    }
}

#[tokio::test]
async fn damage_to_a_packed_log_costs_one_stretch_and_the_file_is_kept() {
    let entries = long_talk();
    let (_root, store, id, log) = closed(&entries).await;
    store.optimize(id).await.unwrap();
    let packed = log.with_extension("jsonl.zst");
    let mut bytes = fs::read(&packed).unwrap();
    fs::write(&packed, &bytes[..bytes.len() - 1]).unwrap();
    assert!(store.open(id).await.unwrap_err().to_string().contains("`zstd -d`"));
    bytes[100] ^= 0xff;
    fs::write(&packed, &bytes).unwrap();
    let (read, damage) = read_all(&store, id, Cursor::default()).await;
    assert!((1400..2000).contains(&read.len()) && entries.ends_with(&read) && !damage.is_empty());
    store.close(store.open(id).await.unwrap().lease).await.unwrap();
    assert_eq!(read_all(&store, id, Cursor::default()).await.0, read);
    assert_eq!(fs::read(log.with_file_name(format!("damaged-{}.jsonl.zst", bytes.len()))).unwrap(), bytes);
}

#[tokio::test]
async fn a_deleted_session_leaves_no_word_in_any_index() {
    let (root, store, kept, _) = closed(&long_talk()).await;
    let index = root.path().join(".index");
    // A word is stored without the start that it shares with the one before.
    let is_held = || {
        let files = fs::read_dir(&index).unwrap().filter_map(|entry| fs::read(entry.unwrap().path()).ok());
        files.into_iter().any(|bytes| memchr::memmem::find(&bytes, b"uokka").is_some())
    };
    for way in ["by the store", "by hand", "by hand, with the listings"] {
        let lease = titled(&store, "/a", "quokka", 1).await;
        let talk = Vec::from_iter((3..2000).map(|seq| said(seq, &format!("quokka {}", "text ".repeat(80)))));
        store.append(lease, &talk).await.unwrap();
        let crew = store.crew(lease.id);
        crew.close(titled(&*crew, "/a", "zuokka", 1).await).await.unwrap();
        store.close(lease).await.unwrap();
        assert!(hits(&store, Query::default(), "quokka").await == [(lease.id, 1999)] && is_held());
        if way == "by the store" {
            store.delete(lease.id).await.unwrap();
        } else {
            fs::remove_dir_all(root.path().join(lease.id.to_string())).unwrap();
            if way != "by hand" {
                fs::remove_file(index.join(super::index::NAME)).unwrap();
            }
            assert_eq!(hits(&store, Query::default(), "quokka").await, []);
        }
        assert!(!is_held(), "{way}");
        assert_eq!(hits(&store, Query::default(), "text").await, [(kept, 2000)]);
    }
}

#[tokio::test]
async fn a_damaged_index_of_text_is_built_afresh() {
    let (root, store, id, _) = closed(&[said(1, "word")]).await;
    assert_eq!(hits(&store, Query::default(), "word").await, [(id, 1)]);
    fs::write(root.path().join(".index").join(super::text::NAME), "not a database, whatever its name may say").unwrap();
    assert_eq!(hits(&store, Query::default(), "word").await, [(id, 1)]);
}

#[tokio::test]
async fn a_search_finds_what_reading_every_log_would_after_any_history() {
    const WORDS: [&str; 8] = ["alpha", "alps", "al", "Beta", "語本", "x1", "gamma_ray", "ÉTÉ"];
    for seed in 0..6 {
        let (root, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let stores: [&dyn Store; 2] = [&FileStore::new(root.path().to_owned()), &crate::MemoryStore::default()];
        let mut logs = [(); 4].map(|()| (SessionId::generate(), 0));
        for _ in 0..40 {
            let words = Vec::from_iter((0..rng.usize(1..3)).map(|_| rng.choice(WORDS).unwrap())).join(" ");
            let ((id, last), step) = (&mut logs[rng.usize(..4)], rng.u8(..8));
            let text = format!("{words} {}", "filler ".repeat(rng.usize(..4000)));
            let mut found = Vec::new();
            for store in stores {
                match step {
                    0 if *last > 0 => store.delete(*id).await.unwrap(),
                    1 if *last > 0 => drop(store.optimize(*id).await.unwrap()),
                    0..4 => {
                        found.push(std::collections::BTreeSet::from_iter(hits(store, Query::default(), &words).await))
                    }
                    _ => {
                        let lease = if *last == 0 {
                            store.create(*id).await
                        } else {
                            store.open(*id).await.map(|opened| opened.lease)
                        };
                        let lease = lease.unwrap();
                        store.append(lease, &[said(*last + 1, &text)]).await.unwrap();
                        store.close(lease).await.unwrap();
                    }
                }
            }
            *last = if step == 0 { 0 } else { *last + u64::from(step >= 4) };
            assert_eq!(found.first(), found.last(), "seed {seed}: {words}");
        }
    }
}
