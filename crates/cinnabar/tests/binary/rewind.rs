//! Checkpoints and rewinds, through a runner.

mod interleaved;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use cinnabar_checkpoints::Shelf;
use cinnabar_testkit::{Reply, wait_for};
use serde_json::{Value, json};

use crate::{
    host::{Host, hello},
    world::{Ran, World, has},
};

fn connect(world: &World, flags: &[&str]) -> Host {
    let (mut host, mut params) = (Host::spawn(world, &[&["--sovereign"], flags].concat()), hello(json!({})));
    params["file_checkpoints"] = true.into();
    host.call("initialize", params);
    host
}

/// The prompt's id is its text.
fn turn(world: &World, host: &mut Host, prompt: &str, calls: impl IntoIterator<Item = Reply>) -> Value {
    world.server.replies(calls);
    host.add(prompt, "later");
    host.row("outcome")
}

fn command(host: &mut Host, line: &str) -> String {
    host.call("queue/add", json!({"type": "prompt", "content": line}));
    let outcome = host.row("outcome");
    outcome["answer"].as_str().unwrap_or_else(|| panic!("{outcome}")).to_owned()
}

fn write(path: &str, content: &str) -> Reply {
    Reply::call("Write", json!({"file_path": path, "content": content}))
}

fn rewind(host: &mut Host, id: &str, mode: &str) -> Value {
    host.call("session/rewind", json!({"user_message_id": id, "mode": mode}))
}

#[track_caller]
fn restore(host: &mut Host, id: &str) -> Value {
    let result = rewind(host, id, "code");
    assert_eq!(result["outcome"], "applied", "{result}");
    result
}

fn undo(host: &mut Host) -> Value {
    host.call("session/file_restore", json!({"action": "undo"}))
}

fn shell(world: &World, script: &str) {
    Ran::from(world.program("bash", &["-ec", script]).output().unwrap()).ok();
}

fn state(world: &World) -> PathBuf {
    world.root.join("home/.local/state/cinnabar")
}

/// Each entry's mode, and its bytes or its target.
fn picture(folder: &Path) -> BTreeMap<PathBuf, (u32, String)> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|it| !it.ends_with(".git")) {
        let metadata = path.symlink_metadata().unwrap();
        let content = match fs::read_link(&path) {
            Ok(target) => target.display().to_string(),
            Err(_) => fs::read(&path).unwrap_or_default().escape_ascii().to_string(),
        };
        if metadata.is_dir() {
            all.extend(picture(&path));
        }
        all.insert(path, (metadata.mode(), content));
    }
    all
}

#[test]
fn what_the_shell_and_the_tools_did_goes_back_and_forth() {
    let world = World::new();
    shell(&world, "mkdir -p d/e empty; echo 1 >a; echo 2 >d/e/b; echo 3 >c; echo 4 >$'\\xff'; ln -s a l; ln c hard");
    shell(&world, "echo key >.env; printf '.env\\n*.log\\n' >.gitignore; chmod 700 d");
    let (before, mut host) = (picture(&world.project), connect(&world, &[]));
    let work = "echo x >a; chmod +x a; rm -r d .gitignore $'\\xff'; rmdir empty; ln -s .. d; rm l; mkdir -p l/m; \
                echo y >l/m/n; echo z >>c";
    turn(&world, &mut host, "one", [write("new/x.log", "x"), write("../outside", "x"), Reply::bash(work)]);
    let after = picture(&world.project);

    let dry = host.call("session/rewind", json!({"user_message_id": "one", "mode": "code", "dry_run": true}));
    assert_eq!(picture(&world.project), after);
    assert_eq!(restore(&mut host, "one")["code"], dry["code"]);
    assert_eq!((picture(&world.project), world.has("../outside")), (before, false));
    assert_eq!(world.project.join("c").metadata().unwrap().nlink(), 2);
    assert_eq!(rewind(&mut host, "one", "code")["outcome"], "noop");

    assert_eq!(undo(&mut host)["outcome"], "applied");
    assert_eq!((picture(&world.project), world.has("../outside")), (after, true));
    assert_eq!(undo(&mut host)["refusal"], "no-checkpoint");
    turn(&world, &mut host, "two", []);
    has(&world.server.last().body.to_string(), "The user has restored an earlier state of these files");
    let private = picture(&state(&world).join("file-history"));
    assert!(private.values().all(|(mode, _)| mode & 0o077 == 0), "{private:?}");
    host.close().ok();
}

#[test]
fn a_later_hand_edit_refuses_by_name_and_one_file_can_still_go_back() {
    let world = World::new();
    let mut host = connect(&world, &[]);
    turn(&world, &mut host, "one", [write("a", "1"), write("b", "2")]);
    world.write("b", "mine");
    let refused = rewind(&mut host, "one", "both");
    assert_eq!((&refused["refusal"], world.has("a")), (&json!("drift"), true));
    has(refused["detail"].as_str().unwrap(), "b has been changed by someone else");
    host.call("session/file_restore", json!({"action": "restore", "user_message_id": "one", "file_path": "a"}));
    assert_eq!((world.has("a"), &world.read("b")[..]), (false, "mine"));
    world.write("a", "mine too");
    assert_eq!(undo(&mut host)["refusal"], "drift");
    assert_eq!(rewind(&mut host, "none", "code")["refusal"], "not-found");
    assert_eq!(host.error("session/file_restore", json!({"action": "restore"}))["code"], -32602);
    host.close().ok();
}

#[test]
fn a_missing_copy_refuses_and_deletes_nothing() {
    let world = World::new();
    world.write("a", "old");
    let mut host = connect(&world, &[]);
    turn(&world, &mut host, "one", [Reply::bash("echo new >a; touch b")]);
    let copies = picture(&state(&world).join("file-history")).into_iter().filter(|(_, (_, bytes))| bytes == "old");
    copies.for_each(|(copy, _)| fs::remove_file(copy).unwrap());
    assert_eq!(rewind(&mut host, "one", "code")["refusal"], "backup-missing");
    assert_eq!((&world.read("a")[..], world.has("b")), ("new\n", true));
    host.close().ok();
}

#[test]
fn a_failed_capture_is_shown_and_stops_no_work() {
    let world = World::new();
    world.write("../home/.local/state/cinnabar/file-history", "not a folder");
    let mut host = connect(&world, &[]);
    let outcome = turn(&world, &mut host, "one", [Reply::bash("touch a")]);
    has(&outcome["notices"].to_string(), "a checkpoint failed");
    assert_eq!((&rewind(&mut host, "one", "code")["refusal"], world.has("a")), (&json!("no-checkpoint"), true));
    host.close().ok();
}

#[test]
fn a_session_in_the_state_folder_keeps_no_history_of_its_history() {
    let mut world = World::new();
    world.set("CINNABAR_HOME", &world.project.display().to_string());
    let mut host = connect(&world, &[]);
    for prompt in ["one", "two"] {
        turn(&world, &mut host, prompt, [Reply::bash("echo x >>mine"), Reply::bash("echo x >>mine")]);
    }
    let tracked = host.call("session/facts", json!({})).to_string();
    assert!(tracked.contains("mine") && !tracked.contains("file-history"), "{tracked}");
    host.close().ok();
}

#[test]
fn a_huge_file_is_named_and_git_gets_nothing() {
    let world = World::new();
    shell(&world, "git init -q; truncate -s 10G huge");
    let (store, mut host) = (picture(&world.project.join(".git")), connect(&world, &[]));
    for number in 0..5 {
        turn(&world, &mut host, &format!("p{number}"), [Reply::bash("echo x >>huge; echo x >>small")]);
    }
    has(restore(&mut host, "p0")["detail"].as_str().unwrap(), "too big to keep or unreadable: huge");
    assert_eq!((world.has("huge"), world.has("small")), (true, false));
    assert!(Shelf::under(&state(&world)).usage() < 1_000_000);
    assert_eq!(picture(&world.project.join(".git")), store);
    host.close().ok();
}

#[test]
fn a_full_disk_changes_nothing_and_the_flag_restores_later() {
    let world = World::new();
    shell(&world, "echo old >a; head -c 300000 /dev/zero >z");
    let (before, mut host) = (picture(&world.project), connect(&world, &[]));
    turn(&world, &mut host, "one", [Reply::bash("echo new | tee a z")]);
    host.close().ok();
    let (after, flags) = (picture(&world.project), ["-c", "--restore-files", "one"]);
    let ran = world.run_limited("-f 100", &flags);
    has(&ran.stderr, "no file has changed");
    assert_eq!((ran.code, picture(&world.project)), (Some(1), after));
    has(&world.run(&flags).ok().stdout, "Restored 2 files");
    assert_eq!((picture(&world.project), world.server.count()), (before, 2));
    world.cinnabar(&["sessions", "delete", "--yes", &world.ids()[0]]).ok();
    assert_eq!(picture(&state(&world).join("file-history/blobs")).len(), 0);
}

#[test]
fn a_kill_in_the_middle_of_a_restore_leaves_all_or_nothing() {
    let world = World::new();
    shell(&world, "mkdir d; for n in {100..399}; do echo old >$n; echo old >d/$n; done");
    let (before, mut host) = (picture(&world.project), connect(&world, &[]));
    turn(&world, &mut host, "one", [Reply::bash("rm -r d; for n in *; do echo new >$n; echo new >x$n; done")]);
    let (after, params) = (picture(&world.project), json!({"user_message_id": "one", "mode": "code"}));
    host.send(json!({"jsonrpc": "2.0", "id": 99, "method": "session/rewind", "params": params}));
    let deadline = SystemTime::now() + Duration::from_secs(60);
    while fs::read(world.project.join("100")).unwrap_or_default() != b"old\n" {
        assert!(SystemTime::now() < deadline);
    }
    host.child.kill().unwrap();
    host.close();
    let (told, now) = (world.run(&["any session will do"]).ok().stderr, picture(&world.project));
    assert!(now == if told.contains("has been taken back") { after } else { before }, "{told}");
}

#[test]
fn the_command_lists_rewinds_and_recovers() {
    let world = World::new();
    let mut host = connect(&world, &[]);
    turn(&world, &mut host, "first", [write("a", "1")]);
    host.call("queue/add", json!({"type": "shell", "command": "echo typed >b"}));
    host.row("outcome");
    turn(&world, &mut host, "second", [write("c", "3")]);
    has(&command(&mut host, "/rewind"), "**0** `first` (3 files)");
    has(&command(&mut host, "/rewind 1"), "from the conversation");
    assert!(world.has("c"));
    has(&command(&mut host, "/rewind 0 files"), "Restored 3 files");
    turn(&world, &mut host, "third", []);
    assert!(!world.server.last().body.to_string().contains("\"second"));
    assert_eq!(host.call("session/facts", json!({}))["file_checkpoints"]["restorable"], json!(["first", "third"]));
    has(&turn(&world, &mut host, "/rewind undo", []).to_string(), "no restore to undo");
    let recovered = command(&mut host, "/rewind recover");
    let copy = recovered.lines().find_map(|line| line.strip_prefix("- `b`: ")).unwrap().trim_matches('`');
    assert_eq!(world.read(copy), "typed\n");
    host.close().ok();
}

#[test]
fn a_running_turn_is_interrupted_first() {
    let world = World::new();
    let mut host = connect(&world, &[]);
    world.server.replies([Reply::bash("touch a; sleep 600")]);
    host.add("one", "next");
    wait_for("the command", || world.has("a"));
    restore(&mut host, "one");
    assert_eq!((&host.row("outcome")["status"], world.has("a")), (&json!("interrupted"), false));
    host.close().ok();
}

#[test]
fn it_follows_the_session_into_a_worktree() {
    let world = World::new();
    shell(&world, "git init -q; echo old >a; git add a; git -c user.name=n -c user.email=e commit -qm m");
    let mut host = connect(&world, &[]);
    turn(&world, &mut host, "one", [Reply::call("EnterWorktree", json!({"name": "w"})), Reply::bash("echo new >a")]);
    assert_eq!(world.read(".cinnabar/worktrees/w/a"), "new\n");
    restore(&mut host, "one");
    assert_eq!(world.read(".cinnabar/worktrees/w/a"), "old\n");
    host.close().ok();
}

#[test]
fn nothing_is_captured_by_run_or_against_the_setting() {
    let world = World::new();
    world.results([write("a", "1"), Reply::bash("touch b")]);
    let mut host = connect(&world, &["--config", r#"{"checkpoints":{"enabled":false}}"#]);
    turn(&world, &mut host, "one", [write("c", "1")]);
    assert_eq!(host.call("session/facts", json!({}))["file_checkpoints"]["source"], "setting");
    assert_eq!(rewind(&mut host, "one", "code")["refusal"], "capture-off");
    host.close().ok();
    assert!(!state(&world).join("file-history").exists());
}

#[test]
fn the_sweep_takes_the_oldest_first_and_its_own_last() {
    let world = World::new();
    for number in 0..3 {
        let mut host = connect(&world, &[]);
        turn(&world, &mut host, "one", [Reply::bash("head -c 1000000 /dev/urandom >a")]);
        host.close().ok();
        assert_eq!(world.ids().len(), number + 1);
    }
    let (shelf, ids, day) = (Shelf::under(&state(&world)), world.ids(), Duration::from_hours(24));
    let kept = || Vec::from_iter(ids.iter().map(|id| !shelf.outline(id).unwrap().points.is_empty()));
    assert!(shelf.usage() < 3_500_000, "equal files share a copy");
    shelf.sweep(&ids[0], SystemTime::now(), day, 1_500_000).unwrap();
    assert_eq!(kept(), [true, false, false]);
    shelf.sweep(&ids[0], SystemTime::now(), day, 500_000).unwrap();
    assert!(shelf.usage() <= 500_000);
    shelf.sweep(&ids[1], SystemTime::now() + 2 * day, day, u64::MAX).unwrap();
    assert_eq!((shelf.usage(), world.ids().len()), (0, 3));
}

#[test]
fn ignored_files_are_spared_named_or_followed() {
    let world = World::new();
    shell(&world, "git init -q; mkdir data out; echo key | tee .env data/x out/kept out/junk old.log");
    shell(&world, "printf '.env\\n/data\\nout\\n*.log\\n' >.gitignore; git add -f out/kept");
    shell(&world, "git -c user.name=n -c user.email=e commit -qm m");
    let mut host = connect(&world, &[]);
    let work = "mv .env env.bak; mv data data2; rm old.log; echo new | tee out/kept out/junk own.log fresh; \
                git -c user.name=n -c user.email=e commit -qam n";
    turn(&world, &mut host, "one", [write("own.log", "1"), Reply::bash(work)]);
    let receipt = command(&mut host, "/rewind 0 files");
    for part in [
        "env.bak (was .env), data2 (was data)",
        "not brought back: old.log",
        "HEAD has moved",
        "removed fresh, own.log",
    ] {
        has(&receipt, part);
    }
    assert_eq!(
        ["env.bak", "data2/x", "out/kept", "out/junk"].map(|it| world.read(it)),
        ["key\n", "key\n", "key\n", "new\n"]
    );
    host.close().ok();
}

#[test]
fn a_folder_goes_back_undo_takes_each_in_turn_and_the_model_is_told_again() {
    let world = World::new();
    world.write("big", "small");
    let mut host = connect(&world, &[]);
    turn(&world, &mut host, "one", [write("d/a", "1"), write("b", "2"), Reply::bash("truncate -s 40M big")]);
    has(&turn(&world, &mut host, "/rewind 0 file typo", []).to_string(), "changed nothing at that path");
    has(&command(&mut host, "/rewind 0 file d"), "removed d/a");
    has(&command(&mut host, "/rewind 0 files"), "before it grew too big");
    for _ in 0..2 {
        assert_eq!(undo(&mut host)["outcome"], "applied");
    }
    assert!(world.has("d/a") && world.has("b"));
    let recovered = command(&mut host, "/rewind recover");
    let copy = recovered.lines().find_map(|line| line.strip_prefix("- `big`: ")).unwrap().trim_matches('`');
    assert_eq!(world.read(copy), "small");
    has(&command(&mut host, "/rewind 0"), "That leaves 3 files as changed");
    turn(&world, &mut host, "two", []);
    has(&world.server.last().body.to_string(), "restored an earlier state of these files");
    host.close().ok();
}

#[test]
fn a_glob_beside_a_name_that_is_not_utf8_runs() {
    let world = World::new();
    shell(&world, "touch plain $'\\xff'");
    let mut host = connect(&world, &[]);
    turn(&world, &mut host, "one", [Reply::bash("ls *")]);
    has(&world.server.last().body.to_string(), "plain\\n");
    host.close().ok();
}
