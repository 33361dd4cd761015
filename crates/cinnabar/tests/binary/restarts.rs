//! What must be the same after the daemon, the runner or the folder has gone.

use std::fs;

use cinnabar_testkit::{Reply, wait_for};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    crew::{agent, background, cast, heard, last_of, requests_of, send},
    world::{World, has, kill},
};

#[test]
fn a_crewmates_open_call_reads_as_unknown_and_nothing_shows_as_running() {
    let world = World::new();
    cast(&world, |who, results, _| match (who, results) {
        ("go", 0) => agent("mate", json!({})),
        ("mate", 0) => Reply::bash("echo >>started; sleep 600"),
        _ => Reply::text("done"),
    });
    let window = world.chat(&["--sovereign"]);
    window.send("go");
    wait_for("the crewmate's call", || world.has("started"));
    let both = [world.daemons(), world.runners()].concat();
    [Signal::STOP, Signal::KILL].into_iter().for_each(|signal| kill(&both, signal));
    drop(window);
    wait_for("the shell to go too", || world.processes().is_empty());
    world.cinnabar(&["daemon", "start"]).ok();
    has(&world.cinnabar(&["daemon", "status"]).ok().stdout, "0 live sessions");
    assert!(!world.cinnabar(&["sessions"]).ok().stdout.contains("live"));
    world.run(&["-c", "on"]).ok();
    has(last_of(&world, "mate").results()[0], "its outcome is unknown");
    assert_eq!(world.read("started"), "\n");
}

#[test]
fn the_lead_and_its_crewmate_keep_their_prefixes_across_a_restart_of_the_daemon() {
    for world in World::each_dialect() {
        cast(&world, |who, results, request| match (who, results) {
            ("go", 0) => agent("mate", json!({})).thinking("hm"),
            ("go", 1) if heard(request).contains("third") => send("mate", "again"),
            ("go", _) if heard(request).contains("REPORT 2") => Reply::text("all heard"),
            ("go", _) => Reply::text(format!("reply {}", request.said().len())),
            _ => Reply::text(format!("REPORT {}", request.said().len())).thinking("hm"),
        });
        let window = world.chat(&[]);
        window.say("go", "reply 1").say("second", "reply 2");
        world.cinnabar(&["daemon", "stop"]).ok();
        drop(window);
        world.window(&["-c"]).shows("context left").say("third", "all heard");
        for requests in ["go", "mate"].map(|who| requests_of(&world, who)) {
            assert!(requests.len() > 1 && requests.windows(2).all(|pair| pair[1].extends(&pair[0])));
        }
    }
}

#[test]
fn a_background_commands_end_reaches_its_crewmate_once_across_a_restart_of_the_daemon() {
    let world = World::new();
    let command = "touch started; until [ -e go ]; do sleep 0.01; done; echo BUILT | tr A-Z a-z";
    cast(&world, move |who, results, request| match (who, results) {
        ("go", 0) => background("mate"),
        ("mate", 0) => Reply::call("Bash", json!({"command": command, "run_in_background": true})),
        ("mate", _) if heard(request).contains("built") => Reply::text("REPORT"),
        ("go", _) if heard(request).contains("REPORT") => Reply::text("all heard"),
        _ => Reply::text("waiting"),
    });
    let window = world.chat(&["--sovereign"]);
    window.send("go");
    wait_for("both to wait", || world.has("started") && world.server.count() == 4);
    kill(&world.daemons(), Signal::KILL);
    window.shows("The daemon has gone");
    world.cinnabar(&["daemon", "start"]).ok();
    world.write("go", "");
    window.shows("all heard");
    let count = |who, text| heard(&last_of(&world, who)).matches(text).count();
    assert_eq!([count("mate", "built"), count("go", "built"), count("go", "REPORT")], [1, 0, 1]);
}

#[test]
fn a_session_outlasts_its_worktree_and_the_name_of_its_project() {
    let world = World::new();
    let git = |line: &str| assert!(world.program("bash", &["-c", line]).output().unwrap().status.success());
    git("git init -q && git -c user.name=t -c user.email=t@example.com commit -qm a --allow-empty");
    world.run(&["-w", "w", "first"]).ok();
    git("git worktree remove --force --force .cinnabar/worktrees/w");
    let (id, renamed) = (world.ids().remove(0), world.root.join("renamed"));
    has(&world.run(&["-r", &id, "second"]).ok().stderr, "worktrees/w");
    fs::rename(&world.project, &renamed).unwrap();
    has(&world.run_in(&renamed, &["-r", &id, "third"]).ok().stderr, "is missing");
    ["first", "second", "third"].iter().for_each(|prompt| has(&heard(&world.server.last()), prompt));
}

#[test]
fn resizes_during_a_stream_repeat_no_line_and_spare_what_the_shell_had_printed() {
    let (world, cue) = (World::new(), std::sync::Arc::default());
    world.server.replies([Reply::text(String::from_iter((100..300).map(|it| format!("line {it}\n")))).pausing(&cue)]);
    let window = world.window_of("bash", &["-c", "echo earlier; exec $0 --chat", crate::world::BINARY], (80, 24));
    window.shows("context left").send("go").shows("line 199");
    for (columns, rows) in [(30, 10), (120, 50), (12, 40), (60, 8)] {
        let drawn = window.output().len();
        window.resize(columns, rows).until("a new frame", |window| window.output().len() > drawn);
    }
    cue.set(()).unwrap();
    window.resize(70, 250).shows("line 299").shows("line 100").hides("esc stops");
    assert!((100..300).all(|number| window.screen().matches(&format!("line {number}\n")).count() == 1));
    assert!(window.exit().starts_with("earlier\n") && !window.output().contains("\x1b[3J"));
}
