//! One machine on a PostgreSQL store: fencing, outages and bad addresses.

use std::{
    io::{BufRead, BufReader, Read},
    process::Child,
    sync::{Arc, OnceLock},
};

use cinnabar_testkit::{Postgres, Reply, wait_for};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    crew,
    host::Host,
    window::ESC,
    world::{World, finish, has, signal},
};

/// A world whose sessions are in a new database, and that database's URL.
pub fn on(server: &Postgres, parameters: &str) -> (World, String) {
    let (mut world, url) = (World::new(), server.database());
    world.set("CINNABAR_STORE", &format!("{url}{parameters}"));
    (world, url)
}

fn records(server: &Postgres, url: &str) -> String {
    server.sql(url, "SELECT record FROM records ORDER BY session, seq")
}

/// Returns the rest of what it says, once it has said that it waits.
fn waiting(run: &mut Child) -> impl Read + use<> {
    let (mut said, mut line) = (BufReader::new(run.stderr.take().unwrap()), String::new());
    said.read_line(&mut line).unwrap();
    has(&line, "waiting for the session store");
    said
}

#[test]
fn a_run_keeps_its_session_and_its_crew_in_the_database_over_one_connection() {
    let server = Postgres::shared();
    let (mut world, url) = on(server, "");
    let calls = crew::agent("one", json!({})).and_call("Agent", json!({"prompt": "two", "description": "two"}));
    world.server.replies([calls, Reply::text("a\0b")]);
    world.run(&["--title", "kept", "go"]).ok();
    let name = url.rsplit('/').next().unwrap();
    assert_eq!(server.log().matches(&format!("database={name} application_name=cinnabar")).count(), 1);
    assert_eq!(server.sql(&url, "SELECT count(*), count(holder) FROM sessions"), "3|0");

    world.env.remove("CINNABAR_STORE");
    world.run(&["--store", &url, "-c", "again"]).ok();
    assert_eq!(world.server.last().said(), ["go", "again"]);
    has(&world.cinnabar(&["--store", &url, "health"]).stdout, "1 in `postgres://cinnabar@127.0.0.1:");
    world.cinnabar(&["sessions", "delete", "kept", "--yes", "--store", &url]).ok();
    assert_eq!((records(server, &url), world.ids()), (String::new(), Vec::new()));
}

#[test]
fn a_killed_run_is_continued_at_once_on_its_own_machine() {
    let (world, _) = on(Postgres::shared(), "?lease_seconds=3600");
    world.server.replies([Reply::bash("echo >> started; sleep 60")]);
    let run = world.spawn(&["--sovereign", "go"]);
    wait_for("the command", || world.has("started"));
    world.run(&["-c", "too soon"]).fails(1, "is in use");
    signal(&run, Signal::KILL);
    finish(run);
    world.run(&["-c", "again"]).ok();
    assert_eq!((world.server.last().said(), &world.read("started")[..]), (vec!["go", "again"], "\n"));
}

#[test]
fn a_run_that_was_paused_past_its_lease_stops_its_tools_and_writes_nothing() {
    let server = Postgres::shared();
    let (world, url) = on(server, "?lease_seconds=1");
    world.server.script(|request| match (request.said().last().copied(), request.results().len()) {
        (Some("go"), 0) => crew::background("mate").and_bash("touch lead; sleep 61"),
        (Some("mate"), 0) => Reply::bash("touch mate; sleep 62"),
        _ => Reply::text("done"),
    });
    let run = world.spawn(&["--sovereign", "--format", "json", "go"]);
    wait_for("both commands", || world.has("lead") && world.has("mate"));
    signal(&run, Signal::STOP);
    wait_for("the lease to run out", || server.sql(&url, "SELECT count(*) FROM living") == "0");
    world.run(&["-c", "mine now"]).ok();
    let (before, requests) = (records(server, &url), world.server.count());

    signal(&run, Signal::CONT);
    has(&finish(run).ends("failed", "internal"), "another host has taken over session");
    assert_eq!((records(server, &url), world.server.count()), (before, requests));
    wait_for("its commands to end", || world.processes().is_empty());
}

#[test]
fn an_idle_runner_that_is_fenced_says_so_and_ends() {
    let server = Postgres::shared();
    let (world, url) = on(server, "?lease_seconds=1");
    let mut host = Host::connect(&world, &[], json!({}));
    server.sql(&url, "UPDATE sessions SET holder = 'another', fence = nextval('fences')");
    wait_for("the runner to end", || host.child.try_wait().unwrap().is_some());
    host.close().fails(1, "another host has taken over session");
}

#[test]
fn a_turn_waits_out_a_restart_unless_it_is_interrupted() {
    let server = Postgres::new();
    let (world, url) = on(&server, "");
    let command =
        |name: &str| Reply::bash(&format!("echo >> {name}; until [ -e {name}.down ]; do sleep 0.01; done; echo ran"));
    world.server.replies([command("first"), Reply::text("done"), command("second")]);
    let mut run = world.spawn(&["--sovereign", "go"]);
    wait_for("the command", || world.has("first"));
    server.crash();
    world.write("first.down", "");
    let _said = waiting(&mut run);
    assert_eq!(world.server.count(), 1);
    server.start();
    assert_eq!(finish(run).ok().stdout, "done\n");
    assert_eq!((world.read("first"), world.server.last().results()[0].trim()), ("\n".into(), "ran"));
    assert_eq!(server.sql(&url, "SELECT count(*) = max(seq) FROM records"), "t");

    let mut run = world.spawn(&["--format", "json", "--sovereign", "-c", "more"]);
    wait_for("the command", || world.has("second"));
    server.stop();
    world.write("second.down", "");
    let _said = waiting(&mut run);
    signal(&run, Signal::INT);
    let ran = finish(run);
    assert_eq!((ran.code, &ran.outcome()["status"]), (Some(130), &json!("interrupted")));
    world.run(&["-c", "down"]).fails(1, "cannot reach the session store at postgres://cinnabar@127.0.0.1:");
    server.start();
    world.run(&["-c", "last"]).ok();
    assert_eq!((world.server.last().said(), world.read("second")), (vec!["go", "more", "last"], "\n".into()));
}

#[test]
fn input_is_acknowledged_only_once_it_is_stored_and_an_interrupt_passes_it() {
    let (server, cue) = (Postgres::new(), Arc::new(OnceLock::new()));
    let (world, url) = on(&server, "");
    let add = |host: &mut Host, id: u64, text: &str| {
        host.send(
            json!({"jsonrpc": "2.0", "id": id, "method": "queue/add", "params": {"type": "prompt", "content": text}}),
        );
    };
    world.server.replies([Reply::text("unheard").after(&cue)]);
    let mut host = Host::connect(&world, &[], json!({}));
    host.add("first", "next");
    wait_for("the request", || world.server.count() == 1);
    server.stop();
    add(&mut host, 100, "refused");
    assert_eq!(host.row("wait")["state"], "store");
    assert_eq!(host.call("turn/interrupt", json!({})), json!({"interrupted": true}));
    has(&host.until(|message| message["id"] == 100)["error"].to_string(), "cannot reach the session store");
    assert_eq!(host.row("outcome")["status"], "interrupted");
    cue.set(()).unwrap();

    // What the interrupt left is recorded with no further input.
    server.start();
    wait_for("the turn's end", || records(&server, &url).contains("turn_ended"));
    server.stop();
    add(&mut host, 101, "patient");
    host.row("wait");
    server.start();
    assert_eq!(host.until(|message| message["id"] == 101)["result"], json!({"accepted": true}));
    has(&records(&server, &url), "patient");
    assert_eq!(host.row("outcome")["status"], "completed");
    assert_eq!(world.server.last().said(), ["first", "patient"]);
    host.close().ok();
}

#[test]
fn a_bad_address_is_named_without_its_password() {
    let (server, world) = (Postgres::shared(), World::new());
    let (url, newer) = (server.database(), server.database());
    world.cinnabar(&["sessions", "list", "--store", &newer]).ok();
    server.sql(&newer, "INSERT INTO migrations VALUES (2000)");
    for (url, code, reason) in [
        (url.replace("postgres:", "mysql:"), 2, "write it as postgres://USER"),
        (url.replace('@', "@x@"), 2, "write @ as %40"),
        (format!("{url}?sslmode=always"), 2, "sslmode must be"),
        (format!("{url}?colour=red"), 2, "unknown option `colour`"),
        (format!("{url}?sslmode=verify-full&sslrootcert=none.pem"), 2, "cannot read"),
        (format!("{url}_none"), 1, "does not exist"),
        (url.replace('@', "x@"), 1, "password authentication failed"),
        (newer, 1, "upgrade Cinnabar on this host"),
    ] {
        let ran = world.run(&["--store", &url, "go"]).fails(code, reason);
        assert!(!format!("{ran:?}").contains(Postgres::PASSWORD));
    }
    assert!(!world.cinnabar(&[&url]).fails(2, "goes after --store").stderr.contains(Postgres::PASSWORD));
    let asking = format!("postgres:///work?password={}", Postgres::PASSWORD);
    for words in [&["run", "go", "--format", "rows", "-r"][..], &["debug"], &["sessions", "import", "pi"]] {
        for url in [&url, &asking] {
            let ran = world.cinnabar(&[words, &[url]].concat());
            assert!(ran.code != Some(0) && !format!("{ran:?}").contains(Postgres::PASSWORD), "{ran:?}");
        }
    }
    assert_eq!((world.server.count(), world.ids().len()), (0, 0));
}

#[test]
fn the_password_is_masked_while_a_flag_outranks_its_url() {
    let (world, url) = on(Postgres::shared(), "");
    world.write("notes", &url);
    world.server.replies([Reply::bash("env > env.txt; cat notes")]);
    world.chat(&["--sovereign", "--store", "files"]).say("go", "done");
    assert_eq!(world.server.last().results(), ["[masked key]"]);
    assert!(!world.read("env.txt").contains(Postgres::PASSWORD));
}

#[test]
fn the_password_reaches_no_command_log_or_model() {
    let server = Postgres::shared();
    let (mut world, url) = on(server, "");
    world.set("DATABASE_URL", &url);
    world.write(".env", format!("URL={url}\nPASS={}\n", Postgres::PASSWORD));
    let flags = ["--sovereign", "--debug", "trace", "--log-file", "debug.log"];
    let results = world.results_with(&flags, [Reply::bash("env > env.txt; cat .env")]);
    has(&results[0], "URL=[masked key]\nPASS=[masked key]");
    let request = world.server.last().body.to_string();
    for text in [world.read("env.txt"), world.read("debug.log"), records(server, &url), request] {
        assert!(!text.is_empty() && !text.contains(Postgres::PASSWORD), "{text}");
    }
}

#[test]
fn a_chat_and_its_schedule_keep_the_password_out_too() {
    let server = Postgres::shared();
    let (mut world, url) = on(server, "");
    world.set("DATABASE_URL", &url);
    world.write(".env", &url);
    world.server.replies([Reply::bash("env > env.txt; cat .env")]);
    world.chat(&["--sovereign"]).say("go", "done");
    assert_eq!(world.server.last().results(), ["[masked key]"]);

    world.store_key("anthropic", crate::world::KEY).ok();
    world.cinnabar(&["schedule", "add", "--in", "1h", &format!("look at {url}")]).ok();
    let schedule = server.sql(&url, "SELECT schedule FROM schedules");
    let env =
        server.sql(&url, "SELECT encode(decode(schedule::json #>> '{start,env}', 'base64'), 'escape') FROM schedules");
    for text in [world.read("env.txt"), records(server, &url), schedule, env] {
        assert!(!text.is_empty() && !text.contains(Postgres::PASSWORD), "{text}");
    }
}

#[test]
fn a_chat_shows_the_wait_and_escape_ends_it() {
    let server = Postgres::new();
    let (world, url) = on(&server, "");
    world
        .server
        .replies([Reply::bash("touch started; until [ -e down ]; do sleep 0.01; done"), Reply::text("carried on")]);
    let window = world.chat(&["--sovereign"]);
    window.send("first");
    wait_for("the command", || world.has("started"));
    server.stop();
    world.write("down", "");
    window.shows("Waiting for the session store").press(ESC).hides("esc stops");
    window.send("second");
    server.start();
    window.shows("carried on");
    assert_eq!((world.server.last().said(), world.server.count()), (vec!["first", "second"], 2));
    has(&records(&server, &url), "interrupted");
}
