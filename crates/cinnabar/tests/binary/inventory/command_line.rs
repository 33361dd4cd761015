//! Searching, optimizing and cleaning up from a script.

use std::fs;

use cinnabar_testkit::Reply;
use serde_json::json;

use super::{listed, saved};
use crate::{
    board::age,
    crew::{agent, cast},
    world::{BINARY, KEY, World, has},
};

#[test]
fn a_search_covers_every_project_and_crew_takes_no_syntax_and_costs_a_run_nothing() {
    let world = World::new();
    let search = |args: &[&str]| world.cinnabar(&[&["sessions", "search"], args].concat());
    has(&search(&["anything"]).ok().stderr, "no prompt, reply or tool result");
    cast(&world, |who, results, _| match (who, results) {
        ("ask about pelicans", 0) => agent("finder", json!({})),
        ("finder", 0) => Reply::bash("printf 'sto%s \\033[2J AND-NOT' rks"),
        _ => Reply::text("The herons have left."),
    });
    world.run(&["--sovereign", "ask about pelicans"]).ok();
    world.run_in(&world.root.join("home"), &["elsewhere"]).ok();
    let (ids, index) = (world.ids(), world.sessions_folder().join(".index/text-1.sqlite"));
    assert!(!index.exists());
    let found = search(&["PELICAN"]).ok().stdout;
    assert!(found.starts_with(&ids[0]) && found.ends_with("\n    ask about pelicans\n"), "{found}");
    has(&search(&["storks"]).ok().stdout, &format!("[crewmate of {}] storks [2J AND-NOT\n", ids[0]));
    let count = |args: &[&str]| listed(&world, &[&["search"], args].concat()).len();
    assert_eq!([count(&["herons"]), count(&["herons", "--here"]), count(&["herons", "--tab", "other"])], [3, 2, 2]);
    assert_eq!([count(&["\"storks\" AND NOT*"]), count(&["storks OR herons"]), count(&["words:storks^"])], [1, 0, 0]);
    assert_eq!(listed(&world, &["search", "elsewhere"])[0]["excerpt"], "elsewhere");
    has(&search(&["herons", "--limit", "1"]).ok().stderr, "more sessions match");
    search(&["\"*\""]).fails(2, "a letter or a digit");
    search(&[&"word ".repeat(300)]).fails(2, "at most 1000 bytes");

    let before = fs::read(&index).unwrap();
    world.run(&["-r", &ids[1], "ibises"]).ok();
    assert!(fs::read(&index).unwrap() == before);
    assert_eq!(count(&["ibises"]), 1);
    world.cinnabar(&["sessions", "delete", &ids[0], "--yes"]).ok();
    let holds = |bytes: &[u8]| ["elicans", "orks"].map(|word| String::from_utf8_lossy(bytes).contains(word));
    assert_eq!([holds(&before), holds(&fs::read(&index).unwrap())], [[true; 2], [false; 2]]);
}

#[test]
fn a_compressed_session_is_searched_forked_resumed_and_rewound() {
    let world = World::new();
    let id = saved(&world, "Packed", "The first reply.");
    world.run(&["-c", "second"]).ok();
    let before = listed(&world, &[]).remove(0);
    let optimize = || world.cinnabar(&["sessions", "optimize"]).ok().stdout;
    has(&optimize(), "Compressed 1 session, which freed");
    has(&optimize(), "Compressed 0 sessions");
    let after = listed(&world, &[]).remove(0);
    assert!(after["bytes"].as_u64() < before["bytes"].as_u64() && after["modified_at"] == before["modified_at"]);
    assert_eq!(listed(&world, &["search", "first", "reply"])[0]["id"], id);
    world.run(&["-r", &id, "--fork", "forked"]).ok();
    assert!(world.server.last().said()[..3] == ["go", "second", "forked"] && !world.log().exists());
    world.run(&["-r", &id, "resumed"]).ok();
    assert_eq!(world.server.last().said(), ["go", "second", "resumed"]);
    has(&optimize(), "Compressed 2 sessions");
    world.run(&["-r", &id, "/rewind 2"]).ok();
    optimize();
    world.run(&["-r", &id, "again"]).ok();
    let said = world.server.last().said().join("\n");
    assert!(said.starts_with("go\n") && said.ends_with("again") && !said.contains("second"), "{said}");
}

#[test]
fn a_kill_at_each_step_of_compressing_or_expanding_loses_nothing() {
    let world = World::new();
    saved(&world, "Packed", "The first reply.");
    let (log, whole) = (world.log(), fs::read(world.log()).unwrap());
    let paths =
        [log.clone(), log.with_extension("jsonl.zst"), log.with_extension("unfinished"), log.with_file_name("")];
    let paths = Vec::from_iter(paths.iter().flat_map(|path| ["-P", path.to_str().unwrap().trim_end_matches('/')]));
    let (optimize, open) = (["sessions", "optimize"], ["run", "-c", "/cost"]);
    for args in [&optimize[..], &open] {
        for (calls, when) in [("write", 1), ("fsync", 1), ("/^rename", 1), ("fsync", 2), ("/^unlink", 2)] {
            if args == open {
                world.cinnabar(&optimize).ok();
            }
            let inject = format!("inject={calls}:signal=KILL:when={when}");
            let mut strace = world.program("strace", &["-f", "-o", "../trace", "-e", &inject]);
            let killed = strace.args(&paths).arg(BINARY).args(args).output().unwrap();
            assert_eq!(killed.status.code(), None, "{args:?} {inject}");
            assert_eq!(listed(&world, &["search", "first", "reply"]).len(), 1, "{args:?} {inject}");
            world.cinnabar(&open).ok();
            assert!(fs::read(&log).unwrap().starts_with(&whole) && !log.with_extension("jsonl.zst").exists());
        }
    }
}

#[test]
fn a_clean_up_shows_what_it_would_delete_and_spares_what_is_in_use() {
    let world = World::new();
    let ids = ["Old", "Awaited", "Live", "Recent"].map(|title| saved(&world, title, "Here."));
    world.run_in(&world.root.join("home"), &["elsewhere"]).ok();
    world.store_key("anthropic", KEY).ok();
    let _window = world.chat(&["-r", "Live"]);
    world.cinnabar(&["schedule", "add", "--in", "1h", "-r", "Awaited", "wake"]).ok();
    world.ids().iter().for_each(|id| age(&world, id, if *id == ids[3] { 29 } else { 31 }));
    fs::remove_dir_all(world.sessions_folder().join(".index")).unwrap();
    let clean_up = |args: &[&str]| world.cinnabar(&[&["sessions", "cleanup", "--older-than"], args].concat());
    let planned = clean_up(&["30d", "--dry-run", "--yes"]).ok();
    assert!(planned.stdout.starts_with(&ids[0]) && planned.stdout.lines().count() == 1, "{planned:?}");
    assert_eq!(listed(&world, &["cleanup", "--older-than", "30d", "--dry-run", "--all"]).len(), 2);
    clean_up(&["30d"]).fails(2, "add --yes");
    ["30", "6m", "0d"].into_iter().for_each(|age| drop(clean_up(&[age, "--yes"]).fails(2, "hours or days")));
    has(&clean_up(&["30d", "--tab", "chats", "--yes"]).ok().stdout, "Deleted 0 sessions");
    assert_eq!(world.ids().len(), 5);
    assert_eq!(clean_up(&["30d", "--yes", "--json"]).ok().rows()[0]["sessions"], 1);
    assert_eq!(world.ids()[..3], ids[1..]);
    has(&world.cinnabar(&["sessions", "optimize"]).ok().stdout, "Compressed 2 sessions");
}
