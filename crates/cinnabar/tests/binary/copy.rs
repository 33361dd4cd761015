//! `cinnabar sessions copy`.

use std::{fs, time::Duration};

use cinnabar_testkit::Postgres;
use serde_json::json;

use crate::{
    crew,
    postgres::on,
    world::{Ran, World, has},
};

fn copy(world: &World, to: &str) -> Ran {
    world.cinnabar(&["sessions", "copy", "--to", to])
}

fn in_files(world: &World, args: &[&str]) -> Ran {
    world.run(&[&["--store", "files"], args].concat()).ok()
}

#[test]
fn a_session_goes_there_and_back_with_its_crew_images_and_time() {
    let (world, _) = on(Postgres::shared(), "");
    image::RgbImage::new(4, 3).save(world.project.join("shot.png")).unwrap();
    let shot = json!({"file_path": world.project.join("shot.png")});
    world.server.replies([crew::agent("mate", json!({})).and_call("Read", shot)]);
    in_files(&world, &["--title", "travels", "go"]);
    let long_ago = std::time::UNIX_EPOCH + Duration::from_millis(1_700_000_000_123);
    fs::File::open(world.log()).unwrap().set_modified(long_ago).unwrap();
    let folder = world.log().parent().unwrap().to_owned();
    let mate = fs::read_dir(folder.join("subagents")).unwrap().map(|entry| entry.unwrap().path().join("session.jsonl"));
    let mate = mate.into_iter().find(|log| log.exists()).unwrap();
    let saved = || [world.log(), mate.clone(), folder.join("meta.json")].map(|file| fs::read_to_string(file).unwrap());
    let before = saved();

    has(&copy(&world, "database").ok().stdout, "Copied 1 session; 0 had nothing new.");
    has(&copy(&world, "database").ok().stdout, "Copied 0 sessions; 1 had nothing new.");
    fs::remove_dir_all(world.sessions_folder()).unwrap();
    copy(&world, "files").ok();
    assert_eq!((saved(), fs::metadata(world.log()).unwrap().modified().unwrap()), (before, long_ago));

    world.run(&["-r", "travels", "there"]).ok();
    assert_eq!(world.server.last().images(), [(4, 3)]);
    has(&copy(&world, "database").ok().stdout, "1 had nothing new");
    has(&copy(&world, "files").ok().stdout, "Copied 1 session");
    in_files(&world, &["-c", "and back"]);
    let last = world.server.last();
    assert_eq!((last.said(), last.images()), (vec!["go", "there", "and back"], vec![(4, 3)]));
}

#[test]
fn a_log_that_has_gone_on_in_both_stores_is_refused_and_a_damaged_one_is_not() {
    let server = Postgres::shared();
    let (world, url) = on(server, "");
    in_files(&world, &["--title", "split", "go"]);
    copy(&world, "database").ok();
    in_files(&world, &["-c", "left"]);
    in_files(&world, &["-c", "further"]);
    world.run(&["-c", "right"]).ok();
    let both = || (fs::read(world.log()).unwrap(), server.sql(&url, "SELECT * FROM records WHERE session = 1"));
    let before = both();

    in_files(&world, &["--title", "hurt", "first"]);
    in_files(&world, &["-r", "hurt", "second"]);
    let hurt = world.sessions_folder().join(&world.ids()[1]).join("session.jsonl");
    fs::write(&hurt, fs::read_to_string(&hurt).unwrap().replacen("\"turn_ended\"", "\"turn_endex\"", 1)).unwrap();
    for (to, summary) in [("database", "Copied 1 session;"), ("files", "Copied 0 sessions; 1 had")] {
        let ran = copy(&world, to);
        assert_eq!((ran.code, both()), (Some(1), before.clone()));
        has(&ran.stderr, "its two logs differ from record");
        has(&ran.stdout, summary);
    }
    fs::remove_dir_all(hurt.parent().unwrap()).unwrap();
    world.cinnabar(&["sessions", "copy", "hurt", "--to", "files"]).ok();
    in_files(&world, &["-r", "hurt", "third"]);
    assert_eq!(world.server.last().said(), ["first", "second", "third"]);
    world.cinnabar(&["--store", "files", "sessions", "copy", "--to", "files"]).fails(2, "name the database");
}
