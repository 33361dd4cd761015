//! Where sessions live, and how they are found again.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use cinnabar_testkit::{Fault, Reply, wait_for};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::world::{CLAUDE, GPT, World, finish, has, signal};

const ID: &str = "11111111-2222-4333-8444-555555555555";

fn assert_private(path: &Path) {
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    fs::read_dir(path).into_iter().flatten().for_each(|entry| assert_private(&entry.unwrap().path()));
}

#[test]
fn a_session_is_an_owner_only_folder_with_its_log_meta_and_todos() {
    let world = World::new();
    let todos = json!([{"content": "one", "status": "in_progress"}]);
    world.results([Reply::call("TodoWrite", json!({"todos": todos}))]);
    world.cinnabar(&["sessions"]).ok();
    let file = |name| serde_json::from_slice::<Value>(&fs::read(world.log().with_file_name(name)).unwrap()).unwrap();
    let meta = file("meta.json");
    assert_eq!((&meta["id"], &meta["model"], &meta["depth"]), (&json!(world.ids()[0]), &json!(CLAUDE), &json!(0)));
    assert!(meta["created_at"].as_i64() > Some(1_700_000_000_000) && world.ids()[0].as_bytes()[14] == b'7');
    assert_private(&world.sessions_folder());
    fs::remove_file(world.log().with_file_name("todos.json")).unwrap();
    world.run(&["-c", "again"]).ok();
    assert_eq!(file("todos.json")["items"], todos);
}

#[test]
fn variables_move_the_home_and_the_sessions() {
    let mut world = World::new();
    for (name, folder, sessions) in [
        ("XDG_STATE_HOME", "xdg", "xdg/cinnabar/sessions"),
        ("CINNABAR_HOME", "own", "own/sessions"),
        ("CINNABAR_SESSION_DIR", "apart", "apart"),
    ] {
        world.set(name, world.root.join(folder).clone().to_str().unwrap());
        world.run(&["--session-id", ID, "go"]).ok();
        assert!(world.root.join(sessions).join(ID).join("session.jsonl").exists(), "{name}");
    }
}

#[test]
fn continue_takes_this_projects_latest_real_conversation() {
    let world = World::new();
    world.run(&["-c", "go"]).fails(1, "no conversation to continue");
    world.run(&["--resume-latest", "first"]).ok();
    world.run(&["second"]).ok();
    world.run(&["-r", &world.ids()[0], "back to the first"]).ok();
    world.run_in(&world.root.join("home"), &["elsewhere"]).ok();
    world.server.replies([Reply::error(401, "no")]);
    world.run(&["a husk"]).fails(1, "401");
    fs::write(world.sessions_folder().join("stray.receipts.jsonl"), "{}").unwrap();
    world.write("deep/file", "");
    world.run_in(&world.project.join("deep"), &["--continue", "on"]).ok();
    assert_eq!(world.server.last().said(), ["first", "back to the first", "on"]);
}

#[test]
fn a_session_resumes_by_id_prefix_or_title_and_keeps_its_choices() {
    let world = World::new();
    world
        .run(&[
            "--session-id",
            ID,
            "--title",
            "Cart Bug",
            "--model",
            GPT,
            "--effort",
            "low",
            "--mode",
            "flow",
            "--lean",
            "go",
        ])
        .ok();
    world.run(&["--session-id", ID, "go"]).fails(1, "already exists");
    for name in [ID, &ID[..12], "cart bug"] {
        let session = world.run(&["-r", name, "--format", "rows", "on"]).ok().rows().remove(0);
        assert_eq!(
            [&session["session_id"], &session["resume_of"], &session["model"], &session["mode"]],
            [ID, ID, GPT, "flow"]
        );
        assert_eq!(world.server.last().body["reasoning"]["effort"], "low");
    }
    assert_eq!(world.server.last().said(), ["go", "on", "on", "on"]);
    has(
        &world.run(&["-r", ID, "--model", CLAUDE, "--effort", "max", "on"]).ok().stderr,
        "goes on with anthropic/claude-sonnet-5-6 at max effort",
    );
    world.run(&["-r", ID, "on"]).ok();
    assert_eq!(world.server.last().body["output_config"]["effort"], "max");
    world.run(&["-r", "../../etc", "on"]).fails(1, "no session is named");
    world.run(&["--format", "rows", "-r", "absent", "on"]).ends("refused", "load");
    world.run(&["--title", "cart bug", "twin"]).ok();
    world.run(&["-r", "Cart Bug", "on"]).fails(1, "names 2 sessions");
}

#[test]
fn a_session_resumes_from_any_folder_and_says_when_its_own_is_missing() {
    let world = World::new();
    world.write("../tree/file", "");
    let (tree, pwd) =
        (world.root.join("tree"), || world.results_with(&["-r", ID], [Reply::bash("pwd")]).pop().unwrap());
    world.run_in(&tree, &["--session-id", ID, "go"]).ok();
    assert_eq!(Path::new(&pwd()), tree);
    fs::rename(&tree, world.root.join("renamed")).unwrap();
    has(&world.run(&["-r", ID, "on"]).ok().stderr, &format!("folder {} is missing", tree.display()));
    assert_eq!(Path::new(&pwd()), world.project);
    world.cinnabar(&["--project", "../renamed", "run", "-r", ID, "on"]).ok();
    assert_eq!(Path::new(&pwd()), world.root.join("renamed"));
}

#[test]
fn a_second_opener_is_refused_even_while_the_owner_is_paused() {
    let world = World::new();
    world.server.replies([Reply::text("slow").fault(Fault::Hang)]);
    let owner = world.spawn(&["--session-id", ID, "go"]);
    wait_for("the request", || world.server.count() == 1);
    signal(&owner, Signal::STOP);
    let before = fs::read(world.log()).unwrap();
    world.run(&["-r", ID, "intrude"]).fails(1, "in use by another process");
    world.cinnabar(&["sessions", "delete", ID, "--yes"]).fails(1, "is live");
    has(&world.cinnabar(&["sessions"]).stdout, "  live  go");
    world.run(&["-r", ID, "--fork", "beside it"]).ok();
    assert_eq!(world.server.last().said()[..2], ["go", "beside it"]);
    assert_eq!(world.ids().len(), 2);
    assert_eq!(fs::read(world.sessions_folder().join(ID).join("session.jsonl")).unwrap(), before);
    signal(&owner, Signal::KILL);
    finish(owner);
    world.run(&["-r", ID, "mine now"]).ok();
}

#[test]
fn sessions_are_listed_newest_first_and_deleted_on_purpose() {
    let world = World::new();
    assert_eq!(world.cinnabar(&["sessions", "list"]).ok().stdout, "");
    world.server.replies([Reply::bash("seq 100000")]);
    world.run(&["first \x1b[2J prompt\nand more"]).ok();
    world.run(&["--title", "Titled", "second"]).ok();
    world.run_in(&world.root.join("home"), &["elsewhere"]).ok();
    let list = |flags: &[&str]| world.cinnabar(&[&["sessions"], flags].concat()).ok().stdout;
    let (ids, listed) = (world.ids(), list(&[]));
    let lines: Vec<&str> = listed.lines().collect();
    assert!(lines.len() == 2 && lines[0].starts_with(&ids[1]) && lines[0].ends_with("KiB        Titled"), "{listed}");
    assert!(lines[1].ends_with("first \\u{1b}[2J prompt…"), "{listed}");
    assert_eq!((list(&["--all"]).lines().count(), list(&["list", "--all", "--limit", "1"]).lines().count()), (3, 1));
    fs::remove_dir_all(world.sessions_folder().join(".index")).unwrap();
    assert_eq!(list(&["list"]), listed);

    let overflow = world.sessions_folder().with_file_name("overflow").join(&ids[0]);
    world.cinnabar(&["sessions", "delete", &ids[0]]).fails(2, "add --yes");
    world.cinnabar(&["sessions", "delete", ID, "--yes"]).fails(1, "no session is named");
    assert!(overflow.exists());
    world.cinnabar(&["sessions", "delete", &ids[0], "--yes"]).ok();
    assert_eq!((world.ids(), overflow.exists(), list(&[]).lines().count()), (ids[1..].to_vec(), false, 1));
}

#[test]
fn an_unrecorded_run_leaves_nothing_and_can_still_build_on_a_saved_session() {
    let world = World::new();
    world.results_with(&["--ephemeral"], [Reply::bash("seq 100000")]);
    has(
        &world.run(&["--config", r#"{"records":{"retentionDays":0}}"#, "go"]).ok().stderr,
        "no record of this session is kept",
    );
    assert!(!world.root.join("home").exists());
    world.run(&["saved"]).ok();
    let before = fs::read(world.log()).unwrap();
    world.run(&["-c", "--no-store", "aside"]).ok();
    assert_eq!(world.server.last().said()[..2], ["saved", "aside"]);
    assert!(fs::read(world.log()).unwrap() == before);
}

#[test]
fn the_temporary_folder_is_outside_the_project_and_swept_at_the_end() {
    let mut world = World::new();
    world.set("CINNABAR_TMPDIR", world.root.join("moved").clone().to_str().unwrap());
    let folder = world.root.join(format!("moved/cinnabar-{}/project/{ID}", rustix::process::geteuid().as_raw()));
    let note = folder.join("note");
    let calls = [
        Reply::call("Write", json!({"file_path": note, "content": "x"})),
        Reply::bash(&format!("cat {}", note.display())),
    ];
    assert_eq!(world.results_with(&["--session-id", ID], calls)[1], "x");
    has(&world.server.last().system, folder.to_str().unwrap());
    assert!(!folder.exists());
}
