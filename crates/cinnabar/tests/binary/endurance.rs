//! Memory and processes follow what is live, however much has gone before.

use std::{
    fs::{self, File},
    io::{Seek, SeekFrom, Write},
};

use cinnabar_testkit::{Reply, wait_for};
use serde_json::json;

use crate::{
    compaction::with_window,
    crew::{agent, cast, last_of},
    host::Host,
    mcp_session::{SERVER, servers},
    world::{World, has},
};

/// In KiB, for `ulimit`.
const CAP: &str = "-d 100000";

#[test]
fn a_log_of_a_gigabyte_with_200_compactions_resumes_from_its_live_tail() {
    let world = World::new();
    world.results(vec![Reply::bash("seq 2000"); 12]);
    has(&world.run(&["-c", "/compact"]).ok().stdout, "Compacted");
    world.run(&["-c", "the tail"]).ok();
    let whole = fs::read_to_string(world.log()).unwrap();
    let (old, live) = whole.split_at(whole[..whole.find("\"boundary\":true").unwrap()].rfind('\n').unwrap() + 1);
    let (mut log, boundary) = (File::create(world.log()).unwrap(), live.lines().next().unwrap());
    log.write_all(old.as_bytes()).unwrap();
    for _ in 0..200 {
        // A hole takes no disk, and would be reported as damage if it were read.
        log.seek(SeekFrom::Current(5_000_000)).unwrap();
        write!(log, "\n{boundary}\n").unwrap();
    }
    log.write_all(&live.as_bytes()[boundary.len() + 1..]).unwrap();
    assert_eq!(world.run_limited(CAP, &["-r", &world.ids()[0], "on"]).ok().stderr, "");
    assert!(world.server.last().said().ends_with(&["the tail", "on"]));
}

#[test]
fn fifty_crewmates_in_turn_leave_no_process_and_little_memory() {
    let world = World::new();
    cast(&world, |who, results, request| match (who, results) {
        ("go", _) if results < if request.said().contains(&"more") { 55 } else { 5 } => agent("mate", json!({})),
        ("mate", 0) => Reply::call("mcp__s__cut", json!({})).and_bash("true"),
        _ => Reply::text("done"),
    });
    let mut host = Host::connect(&world, &["--sovereign", "--mcp", &servers(SERVER)], json!({}));
    let status = format!("/proc/{}/status", host.child.id());
    let mut kilobytes_after = |prompt| -> u64 {
        host.add(prompt, "next");
        host.row("outcome");
        let status = fs::read_to_string(&status).unwrap();
        status.split_whitespace().skip_while(|word| *word != "RssAnon:").nth(1).unwrap().parse().unwrap()
    };
    let (before, processes) = (kilobytes_after("go"), world.processes().len());
    let after = kilobytes_after("more");
    assert_eq!((last_of(&world, "go").results().len(), last_of(&world, "mate").results()[0]), (55, "half \u{fffd}"));
    assert!(after < before + 4096, "from {before} kB to {after}");
    wait_for("the crewmates' processes to end", || world.processes().len() <= processes);
    host.close().ok();
}

#[test]
fn a_window_that_has_shed_the_start_of_a_long_chat_can_still_go_there() {
    let (world, missing) = (World::new(), |reply: Reply, _| reply.and_call("Absent", json!({"n": fastrand::u32(..)})));
    world.server.replies((0..3).map(|_| (0..700).fold(Reply::default(), missing)).chain([Reply::text("The end.")]));
    let window = world.chat(&[]);
    window.say("The start.", "The end.").say("And more.", "done");
    window.press("\x1b[1;5H").shows("The start.").hides("And more.");
}

/// `CINNABAR_TEST_ROUNDS=500` makes the last a gigabyte.
#[test]
fn many_commands_of_a_megabyte_and_a_huge_one_stay_under_a_cap() {
    let rounds = std::env::var("CINNABAR_TEST_ROUNDS").map_or(100, |rounds| rounds.parse().unwrap());
    let (world, mut made) = (with_window(World::new(), 60_000), 0);
    world.server.forget();
    world.server.script(move |request| {
        made += usize::from(!request.wants_summary());
        match made {
            _ if request.wants_summary() || made > rounds + 1 => Reply::text("done"),
            _ if made > rounds => Reply::bash(&format!("head -c {} /dev/zero | tr '\\0' x", rounds * 2_000_000)),
            _ => Reply::bash(&format!("yes 'a line of round {made}' | head -c 1000000")),
        }
    });
    world.run_limited(CAP, &["--sovereign", "go"]).ok();
    has(world.server.last().results().last().unwrap(), &format!("[{} bytes left out.", rounds * 2_000_000 - 30_000));
}
