//! Kills, torn and damaged logs, a full disk, and the order of syncs.

use std::{
    collections::HashSet,
    fs,
    io::{BufRead, BufReader, Read},
    time::Duration,
};

use cinnabar_testkit::{Dialect, Item, Reply, Request, wait_for};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::world::{BINARY, World, finish, has, signal};

/// Set `CINNABAR_TEST_KILLS` for a longer hunt.
fn kills() -> u64 {
    std::env::var("CINNABAR_TEST_KILLS").map_or(20, |count| count.parse().unwrap())
}

/// An endless task. Each call leaves a mark, and some leave a double fork that ignores polite signals.
fn busy_agent() -> impl FnMut(&Request) -> Reply {
    let mut calls = 0;
    move |request| {
        if request.said().iter().any(|said| said.starts_with("finish")) {
            return Reply::text("done");
        }
        let start = Reply::text(format!("step {calls}")).thinking("hm");
        (0..=calls % 3).fold(start, |reply, _| {
            calls += 1;
            let stray = if calls % 4 == 0 { "(trap '' TERM HUP; setsid sleep 600 >/dev/null 2>&1 &);" } else { "" };
            reply.and_bash(&format!("echo {calls} >> marks; {stray} echo result {calls}"))
        })
    }
}

#[test]
fn a_run_killed_at_random_points_loses_nothing_repeats_nothing_and_leaves_nothing() {
    for (seed, dialect) in (0..kills().div_ceil(7)).zip(Dialect::ALL.into_iter().cycle()) {
        let (world, mut rng) = (World::speaking(dialect), fastrand::Rng::with_seed(seed));
        world.server.script(busy_agent());
        let mut acknowledged = Vec::new();
        for life in 0..7 {
            let prompt = format!("life {life}");
            let mut child = world.spawn(&["--sovereign", "--resume-latest", "--format", "rows", &prompt]);
            let (mut output, mut rows) = (BufReader::new(child.stdout.take().unwrap()), String::new());
            for _row in 0..rng.usize(..25) {
                output.read_line(&mut rows).unwrap();
            }
            // This is not a wait: it puts the kill somewhere between two rows.
            std::thread::sleep(Duration::from_micros(rng.u64(..8000)));
            signal(&child, Signal::KILL);
            output.read_to_string(&mut rows).unwrap();
            assert_eq!(finish(child).code, None, "seed {seed}: {rows}");
            let rows = rows.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            acknowledged.extend(rows.map(|row| (prompt.clone(), row)));
        }
        world.run(&["--resume-latest", "finish"]).ok();
        wait_for("every process to end", || world.processes().is_empty());

        let request = world.server.last();
        for (prompt, row) in acknowledged {
            let is_kept = |item: &Item| match (row["type"].as_str().unwrap(), item) {
                ("turn", Item::User(text)) => text.starts_with(&prompt),
                ("text", Item::Assistant(text)) => row["text"] == *text,
                ("tool_call", Item::Call { id, .. }) => row["call_id"] == *id,
                ("tool_result", Item::Result { id, text }) => row["call_id"] == *id && row["output"] == *text,
                (kind, _) => ["session", "reasoning", "step", "notice"].contains(&kind),
            };
            assert!(request.items.iter().any(is_kept), "seed {seed} lost {row}");
        }
        let (marks, history) = (world.read("marks"), request.body.to_string());
        assert_eq!(marks.lines().count(), marks.lines().collect::<HashSet<_>>().len(), "seed {seed}: a call ran twice");
        assert!(
            marks.lines().all(|mark| history.contains(&format!("echo {mark} >> marks"))),
            "seed {seed}: an unrecorded call ran"
        );
        assert!(world.server.requests().iter().all(|earlier| request.items.starts_with(&earlier.items)), "seed {seed}");
    }
}

/// A kill leaves the page cache whole, so only the order of system calls can show that a sync is missing.
#[test]
#[cfg(target_os = "linux")]
fn each_sync_comes_before_what_it_acknowledges() {
    let world = World::new();
    let write = Reply::call("Write", json!({"file_path": "made", "content": "x"}));
    world.server.replies([Reply::bash("echo RAN_$((1+1))"), write, Reply::text("THE_ANSWER")]);
    let calls = "trace=write,writev,pwrite64,sendto,sendmsg,fsync,fdatasync,renameat2,linkat";
    let mut strace = world.program("strace", &["-f", "-y", "-s", "99999", "-e", calls, "-o", "../trace", BINARY]);
    let output = strace
        .args(["run", "--sovereign", "--format", "rows", "THE_PROMPT"])
        .output()
        .expect("scripts/test installs strace");
    assert!(output.status.success(), "{output:?}");
    let trace = world.read("../trace");
    let lines: Vec<&str> = trace.lines().collect();
    let find = |from: usize, parts: &[&str]| {
        let found = lines[from..].iter().position(|line| parts.iter().all(|part| line.contains(part)));
        from + found.unwrap_or_else(|| panic!("no {parts:?} after line {from} of:\n{trace}"))
    };
    // Where the next sync of `file` returns, which is on a later line when other threads ran meanwhile.
    let synced = |from: usize, file: &str| {
        let call = find(from, &["sync(", file]);
        find(call, &[&format!("{} ", lines[call].split(' ').next().unwrap()), "sync", "= 0"])
    };
    let durable =
        |parts: &[&str]| synced(find(0, &[&["pwrite64(", "session.jsonl>"], parts].concat()), "session.jsonl>");
    let (row, sent) = (|part| find(0, &["write(1<pipe", part]), |part| find(0, &["<socket", part]));

    let prompt = durable(&["THE_PROMPT"]);
    let folders = synced(synced(prompt, &format!("{}>", world.ids()[0])), "/sessions>");
    assert!(folders < row("session_id") && folders < sent("THE_PROMPT"), "the prompt");
    let intent = durable(&["RAN_$", "tool_started"]);
    assert!(intent < row("RAN_$") && intent < sent("\\0echo RAN_$"), "the intent to run a command");
    let result = durable(&["RAN_2"]);
    assert!(result < row("tool_result") && result < sent("RAN_2"), "a result");
    let content = synced(durable(&["made", "tool_started"]), "/project/.cinnabar-");
    let name = synced(find(content, &["/project/made\""]), "/project>");
    assert!(name < find(0, &["pwrite64(", "Created made"]), "a written file");
    assert!(durable(&["THE_ANSWER", "turn_ended"]) < row("THE_ANSWER"), "the answer");
}

fn recorded_turn(world: &World) -> Vec<u8> {
    world.results([
        Reply::text("first").thinking("a").and_bash("echo one").and_bash("echo two"),
        Reply::bash("echo three").thinking("b"),
    ]);
    fs::read(world.log()).unwrap()
}

#[test]
fn a_log_cut_anywhere_resumes_to_requests_that_are_accepted() {
    for (seed, world) in (0..).zip(World::each_dialect()) {
        let (whole, mut rng) = (recorded_turn(&world), fastrand::Rng::with_seed(seed));
        let id = world.ids().remove(0);
        for end in (1..=whole.len()).filter(|&end| whole[end - 1] == b'\n') {
            let cut = if rng.bool() { end } else { end - rng.usize(2..40) };
            fs::write(world.log(), &whole[..cut]).unwrap();
            let warnings = world.run(&["-r", &id, "second"]).ok().stderr;
            assert_eq!(warnings.contains("the last record was cut off"), cut != end, "{warnings}");
            assert_eq!(world.run(&["-r", &id, "third"]).ok().stderr, "");
            assert!(world.server.last().said().ends_with(&["second", "third"]));
        }
    }
}

#[test]
fn damage_to_any_one_record_is_reported_and_costs_no_other() {
    for world in World::each_dialect() {
        let whole = String::from_utf8(recorded_turn(&world)).unwrap();
        for line in whole.lines() {
            fs::write(world.log(), whole.replace(line, &line.replace("\"at\":", "\"at\":1"))).unwrap();
            has(&world.run(&["-r", &world.ids()[0], "again"]).ok().stderr, "without 1 damaged record");
            let history = format!("{:?}", world.server.last().items);
            for kept in ["\"go\"", "\"first\"", "echo three", "\"done\"", "one", "two", "three"]
                .into_iter()
                .filter(|kept| !line.contains(kept))
            {
                has(&history, kept);
            }
        }
    }
}

#[test]
fn a_full_disk_fails_the_turn_and_the_session_goes_on_once_there_is_room() {
    let world = World::new();
    world.run_limited("-f 1", &["too big to start"]).fails(1, "no room to record the session");
    assert_eq!((world.server.count(), world.ids().len()), (0, 0));
    let mut step = 0;
    world.server.script(move |_| {
        step += 1;
        Reply::bash(&format!("echo {step} >> marks; seq 2000"))
    });
    has(
        &world.run_limited("-f 64", &["--sovereign", "--format", "json", "go"]).ends("failed", "internal"),
        "free some space",
    );
    world.server.replies([]);
    assert_eq!(world.run(&["-c", "again"]).ok().stderr, "");
    assert_eq!(world.server.last().results().len(), world.read("marks").lines().count());
}
