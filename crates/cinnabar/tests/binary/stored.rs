//! Sessions that earlier builds wrote, in `tests/stored`. Every later build must list, show and continue them.

mod kinds;

use std::{
    fs,
    path::{Path, PathBuf},
};

use cinnabar_session::{FORMAT, Record};
use cinnabar_testkit::{fuzz, wait_for};
use kinds::{KINDS, Kind};
use serde_json::{Value, json};

use crate::{
    crew::{heard, send},
    world::{World, has},
};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");

fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    entries(folder).into_iter().flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn logs(world: &World) -> Vec<PathBuf> {
    let mut logs = files(&world.sessions_folder());
    logs.retain(|file| file.ends_with("session.jsonl"));
    logs.sort();
    logs
}

fn copy(from: &Path, to: &Path) {
    for file in files(from).into_iter().filter(|file| !file.ends_with("lock")) {
        let place = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(place.parent().unwrap()).unwrap();
        fs::copy(file, place).unwrap();
    }
}

/// Makes the kinds that the present format lacks. Delete a kind's folder to have it made again.
#[test]
#[ignore = "it writes to the repository"]
fn make_the_missing_ones() {
    for kind in KINDS {
        let place = Path::new(STORED).join(format!("v{FORMAT}/{}", kind.name));
        if !place.exists() {
            // Logs hold their folders, so these are the same on every machine.
            let folder = tempfile::Builder::new().prefix("cinnabar-stored").rand_bytes(0).tempdir_in("/tmp");
            let world = World::within(folder.unwrap());
            (kind.make)(&world);
            wait_for("every process to go", || world.processes().is_empty());
            world.ids().iter().for_each(|id| copy(&world.sessions_folder().join(id), &place.join(id)));
        }
    }
}

/// A world with each format's sessions of that kind, and the id of the newest.
fn worlds(kind: &str) -> impl Iterator<Item = (World, String)> {
    let places = Vec::from_iter(entries(STORED).into_iter().map(|format| format.join(kind)).filter(|it| it.exists()));
    assert!(!places.is_empty(), "no {kind} session is stored; run `cargo test --workspace stored -- --ignored`");
    places.into_iter().map(|place| {
        let world = World::new();
        copy(&place, &world.sessions_folder());
        let id = world.ids().pop().unwrap();
        (world, id)
    })
}

fn is_within(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(_)) => old.iter().all(|(key, value)| is_within(value, &new[key])),
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_within(old, new))
        }
        _ => old == new,
    }
}

/// A field that is renamed reads as its default, and nothing else would notice.
#[test]
fn every_field_of_every_record_is_still_read() {
    for log in files(STORED.as_ref()).into_iter().filter(|file| file.ends_with("session.jsonl")) {
        for line in fs::read_to_string(&log).unwrap().lines() {
            let mut line: Value = serde_json::from_str(line).unwrap();
            let blob = line["blob"].as_str().map(|hash| fs::read(log.with_file_name("blobs").join(hash)).unwrap());
            let old = blob.map_or_else(|| line["record"].take(), |blob| serde_json::from_slice(&blob).unwrap());
            let new = json!(serde_json::from_value::<Record>(old.clone()).unwrap());
            assert!(is_within(&old, &new), "{old}\nof {} reads as\n{new}", log.display());
        }
    }
}

#[test]
fn each_kind_is_listed_shown_and_continued_whole() {
    for Kind { name, label, shown, sent, unsent, .. } in KINDS {
        for (world, id) in worlds(name) {
            println!("{name}");
            let before = Vec::from_iter(logs(&world).into_iter().map(|log| (fs::read(&log).unwrap(), log)));
            has(&world.cinnabar(&["sessions", "list", "--all"]).ok().stdout, label);
            let ran = world.run(&["-r", &id, "Go on."]).ok();
            assert!(ran.stderr.lines().all(|line| line.contains("is missing")), "{ran:?}");
            let request = format!("{:?}", world.server.last().items);
            sent.iter().chain(&["Go on."]).for_each(|part| has(&request, part));
            assert_eq!(unsent.iter().find(|part| request.contains(*part)), None);
            let window = world.window_of(crate::world::BINARY, &["-r", &id], (100, 150));
            shown.iter().for_each(|part| _ = window.shows(part));
            window.shows("context left").exit();
            assert!(before.iter().all(|(old, log)| fs::read(log).unwrap().starts_with(old)));
        }
    }
}

#[test]
fn a_stored_crewmate_answers_from_its_transcript() {
    for (world, id) in worlds("crew") {
        world.server.replies([send("counter", "Count again.")]);
        world.run(&["-r", &id, "Go on."]).ok();
        let requests = world.server.requests();
        let request = requests.iter().find(|request| request.said()[0] == "counter").unwrap();
        assert_eq!(request.results(), ["1\n2\n3"]);
        has(&heard(request), "Count again.");
    }
}

/// Damage takes whole records, since each has its checksum.
#[test]
fn a_session_goes_on_whichever_records_it_has_lost() {
    for (seed, kind) in fuzz::seeds(10).zip(KINDS.iter().cycle()) {
        let mut rng = fastrand::Rng::with_seed(*seed);
        for (world, id) in worlds(kind.name) {
            for log in logs(&world) {
                let whole = fs::read_to_string(&log).unwrap();
                let lines = whole.split_inclusive('\n').map(|line| if rng.u8(..6) == 0 { "lost\n" } else { line });
                fs::write(log, String::from_iter(lines)).unwrap();
            }
            world.run(&["-r", &id, "Go on."]).ok();
            assert!(world.server.requests().iter().any(|request| heard(request).contains("Go on.")));
        }
    }
}
