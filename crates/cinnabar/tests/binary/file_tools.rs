//! Read, Edit and Write.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use cinnabar_testkit::Reply;
use serde_json::json;

use crate::world::{KEY, World, has};

fn read(path: &str) -> Reply {
    Reply::call("Read", json!({"file_path": path}))
}

fn edit(path: &str, old: &str, new: &str) -> Reply {
    Reply::call("Edit", json!({"file_path": path, "old_string": old, "new_string": new}))
}

fn write(path: &str, content: &str) -> Reply {
    Reply::call("Write", json!({"file_path": path, "content": content}))
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn read_pages_and_says_what_to_do_next() {
    let world = World::new();
    world.write("lines.txt", "\u{feff}one\r\ntwo\r\nthree");
    world.write("wide", "語".repeat(10_000));
    world.write("empty", "");
    world.write("binary", b"a\0b");
    let page = |offset: u32| Reply::call("Read", json!({"file_path": "lines.txt", "offset": offset, "limit": 1}));
    let calls = [
        read("lines.txt"),
        page(2),
        page(9),
        read("wide"),
        read("empty"),
        read("binary"),
        read("lines.text"),
        read("."),
        read("/dev/zero"),
    ];
    let results = world.results(calls);
    assert_eq!(results[..2], ["1\tone\n2\ttwo\n3\tthree", "2\ttwo\n[lines 2-2 of 3; for more, use offset 3]"]);
    let hints = [
        "has only 3 lines",
        "語[line cut:",
        "is empty",
        "binary file",
        "did you mean lines.txt?",
        "is a folder",
        "not a regular file",
    ];
    results[2..].iter().zip(hints).for_each(|(result, hint)| has(result, hint));
}

#[test]
fn a_file_must_be_known_as_it_is_before_it_changes_even_across_runs() {
    let world = World::new();
    world.write("a", "theirs");
    let results = world.results([write("a", "mine"), edit("a", "theirs", "mine"), read("a"), write("new/b", "one")]);
    results[..2].iter().for_each(|result| has(result, "you have not read it"));
    world.write("a", "edited");
    let results =
        world.results_with(&["-c"], [write("a", "mine"), edit("new/b", "one", "two"), edit("./new/b", "two", "three")]);
    has(&results[4], "has changed since you read it");
    assert_eq!([world.read("a"), world.read("new/b")], ["edited", "three"]);
}

#[test]
fn calls_in_one_reply_run_in_order() {
    let world = World::new();
    world.write("a", "1");
    let change = json!({"file_path": "a", "old_string": "1", "new_string": "22"});
    let all = json!({"file_path": "a", "old_string": "2", "new_string": "3", "replace_all": true});
    let results = world.results([read("a")
        .and_call("Edit", change)
        .and_call("Edit", all)
        .and_call("Read", json!({"file_path": "a"}))]);
    assert_eq!(results, ["1\t1", "Edited a at line 1.", "Edited a in 2 places.", "1\t33"]);
}

#[test]
fn a_files_mark_encoding_and_endings_survive_every_edit_and_rewrite() {
    let cases: [[Vec<u8>; 3]; 3] = [
        ["\u{feff}one\r\ntwo\r\n", "\u{feff}1\r\n1\r\ntwo\r\n", "\u{feff}new\r\ntext\r\n"].map(Vec::from),
        ["\u{feff}one\r\n語", "\u{feff}1\r\n1\r\n語", "\u{feff}new\r\ntext\r\n"].map(utf16),
        [&b"one\ncaf\xe9"[..], b"1\n1\ncaf\xe9", b"new\ntext\n"].map(Vec::from),
    ];
    for [before, edited, rewritten] in cases {
        let world = World::new();
        world.write("a", before);
        world.results([read("a"), edit("a", "one", "1\n1")]);
        assert_eq!(fs::read(world.project.join("a")).unwrap(), edited);
        world.results_with(&["-c"], [write("a", "new\ntext\n")]);
        assert_eq!(fs::read(world.project.join("a")).unwrap(), rewritten);
    }
}

#[test]
fn an_edit_keeps_the_mode_and_every_link() {
    let world = World::new();
    let path = |name| world.project.join(name);
    world.write("script", "old");
    world.write("twin", "a longer old");
    fs::set_permissions(path("script"), Permissions::from_mode(0o751)).unwrap();
    symlink("script", path("link")).unwrap();
    fs::hard_link(path("twin"), path("other")).unwrap();
    world.results([read("script"), edit("link", "old", "new"), read("twin"), edit("twin", "a longer old", "new")]);
    assert_eq!([world.read("script"), world.read("other")], ["new", "new"]);
    assert_eq!(
        (path("link").is_symlink(), fs::metadata(path("script")).unwrap().permissions().mode() & 0o777),
        (true, 0o751)
    );
    assert_eq!(fs::read_dir(&world.project).unwrap().count(), 5);
}

#[test]
fn a_write_that_finds_no_room_leaves_the_file_whole() {
    let (world, before) = (World::new(), format!("start\n{}", "x\n".repeat(51_190)));
    world.write("a", &before);
    world.write("twin", &before);
    fs::hard_link(world.project.join("twin"), world.project.join("other")).unwrap();
    let peek = |path| Reply::call("Read", json!({"file_path": path, "limit": 1}));
    world.server.replies([
        peek("a"),
        peek("twin"),
        edit("a", "start", &"y".repeat(99)),
        edit("twin", "start", &"y".repeat(99)),
    ]);
    world.run_limited("-f 100", &["--sovereign", "go"]).ok();
    world.server.last().results()[2..].iter().for_each(|result| has(result, "Nothing has changed"));
    assert!(world.read("a") == before && world.read("twin") == before);
}

#[test]
fn what_read_could_not_show_is_never_written_back_as_its_stand_in() {
    let world = World::new();
    world.write("wide", "x".repeat(5000));
    world.write("latin", b"caf\xe9");
    let results = world.results([
        read("wide"),
        read("latin"),
        write("wide", "xx[line cut: 3000 more bytes]"),
        write("latin", "caf\u{fffd}!"),
    ]);
    results[2..].iter().for_each(|result| has(result, "Not written"));
    assert_eq!((world.read("wide").len(), fs::read(world.project.join("latin")).unwrap()), (5000, b"caf\xe9".to_vec()));
}

#[test]
fn each_change_is_recorded_as_a_patch_without_keys() {
    let world = World::new();
    world.write("a.txt", format!("{KEY}\nold\n"));
    world.results([read("a.txt"), edit("a.txt", "absent", "x"), edit("a.txt", "old", "new"), write("./b.txt", "b\n")]);
    let log = fs::read_to_string(world.log()).unwrap();
    let patches = [
        json!({"path": "a.txt", "added": 1, "removed": 1, "hunks": "@@ -1,2 +1,2 @@\n [masked key]\n-old\n+new\n", "cut": false}),
        json!({"path": "b.txt", "added": 1, "removed": 0, "hunks": "@@ -0,0 +1,1 @@\n+b\n", "cut": false}),
    ];
    patches.iter().for_each(|patch| has(&log, &json!({"changed": patch}).to_string()));
    assert_eq!((log.matches("\"hunks\"").count(), log.contains(KEY)), (2, false));
}

#[test]
fn write_replaces_only_a_file_that_has_been_read_whole() {
    let world = World::new();
    world.write("long", "one\ntwo\nthree\nfour\n");
    let page = |offset: u32, limit: u32| json!({"file_path": "long", "offset": offset, "limit": limit});
    let replace = || Reply::call("Write", json!({"file_path": "long", "content": "short\n"}));
    let change = Reply::call("Edit", json!({"file_path": "long", "old_string": "one", "new_string": "1"}));
    let results = world.results([Reply::call("Read", page(1, 2)), replace(), change, replace()]);
    has(&results[1], "first Read the rest, from line 3");
    has(&results[3], "you have read only part of long");
    assert_eq!(world.read("long"), "1\ntwo\nthree\nfour\n");
    // Pages add up, in any order and within one reply.
    world.results([
        Reply::call("Read", page(4, 9)).and_call("Read", page(1, 1)),
        Reply::call("Read", page(2, 2)),
        replace(),
    ]);
    assert_eq!(world.read("long"), "short\n");
}
