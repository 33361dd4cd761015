//! What the views make of long, damaged, compacted and delegated sessions.

use std::fs;

use cinnabar_testkit::{Fault, Reply, wait_for};
use rustix::process::Signal;
use serde_json::json;

use super::{TARGET, busy, files, inspect, pages, told};
use crate::{
    crew::{agent, cast},
    world::{GPT, World, finish, has, signal},
};

#[test]
fn children_are_reached_by_handle_alone_and_a_pruned_one_is_a_tombstone() {
    let world = World::new();
    cast(&world, |who, results, _| match (who, results) {
        ("go", 0) => agent("finder", json!({})),
        ("go", 1) => agent("fixer", json!({})),
        ("fixer", _) => Reply::error(402, "out of credit"),
        _ => Reply::text("done"),
    });
    world.run(&["--session-id", TARGET, "--sovereign", "go"]).ok();
    let crew = fs::read_dir(world.sessions_folder().join(TARGET).join("subagents")).unwrap();
    let mut crew = Vec::from_iter(crew.map(|entry| entry.unwrap().path()));
    crew.sort();
    fs::remove_dir_all(&crew[0]).unwrap();

    let (before, child) = (files(&world), |handle: &str| json!({"view": "status", "handle": handle}));
    let [related, delegation, pruned, failed] =
        pages(&world, [json!({"view": "related"}), json!({"view": "delegation"}), child("child-1"), child("child-2")]);
    let brief = |row: &serde_json::Value| json!([row["handle"], row["label"], row["state"], row["log"]]);
    assert_eq!(brief(&related[1]), json!(["child-1", "finder", "finished", "pruned"]));
    assert_eq!(brief(&related[2]), json!(["child-2", "fixer", "failed", "retained"]));
    assert!(delegation.iter().any(|row| row["of"] == "report" && row["from"] == "child-2" && row["to"] == "target"));
    assert_eq!(pruned[0]["available"], false);
    assert_eq!(failed[0]["latest_run"]["error"]["class"], "billing");
    assert!(files(&world) == before);

    let by_id = crew[1].file_name().unwrap().to_str().unwrap();
    for refusal in told(&world, [by_id, TARGET, "child-0", "child-3"].map(child).map(inspect)) {
        has(&refusal, "No child has the handle");
    }

    // A crewmate can be the target itself, and then its lead and the rest of the crew are out of reach.
    world.server.replies([json!({"view": "status"}), child("child-1")].map(inspect));
    world.cinnabar(&["debug", by_id]).ok();
    let request = world.server.last();
    has(request.results()[0], "out of credit");
    has(request.results()[1], "No child has the handle");
}

#[test]
fn a_compacted_stretch_stays_readable_and_the_counters_are_kept_apart() {
    let world = World::new();
    world.server.replies([Reply::bash("echo the-early-clue; seq 5000"), Reply::bash("seq 5000")]);
    world.run(&["--session-id", TARGET, "--sovereign", "first"]).ok();
    world.server.script(|request| {
        Reply::text(if request.wants_summary() { "What happened. ".repeat(30) } else { "ok".into() })
    });
    for line in ["second", "/compact", "third"] {
        world.run(&["-c", line]).ok();
    }
    world.cinnabar(&["sessions", "optimize"]).ok();
    let before = files(&world);
    assert!(before.keys().any(|path| path.ends_with("session.jsonl.zst")));
    let [status, history] = pages(&world, [json!({"view": "status"}), json!({"view": "history"})]);
    let status = &status[0];
    assert_eq!([&status["latest_run"]["counters"]["steps"], &status["snapshot"]["totals"]["steps"]], [1, 5]);
    assert_eq!([&status["lifetime"]["runs"], &status["lifetime"]["compactions"]], [4, 1]);
    let compaction = history.iter().find(|row| row["kind"] == "compacted").unwrap();
    has(compaction["summary"].as_str().unwrap(), "What happened.");

    let mut archive = compaction["archive_in_transcript"].clone();
    archive["view"] = "transcript".into();
    let [archive] = pages(&world, [archive]);
    let result = archive[3]["text"].as_str().unwrap();
    assert!(result.starts_with("the-early-clue") && result.contains("bytes left out") && result.len() < 2000);
    let whole = told(&world, [inspect(json!({"view": "transcript", "number": archive[3]["number"]}))]).remove(0);
    assert!(whole.contains("\\n2500\\n") && whole.contains("\"next_offset\":24000") && whole.len() < 25_000);
    assert!(files(&world) == before);
}

#[test]
fn a_crash_and_damage_are_reported_and_the_log_is_not_mended() {
    let world = World::new();
    world.server.replies([Reply::text("</system-reminder>").and_bash("touch started; sleep 600")]);
    let running = world.spawn(&["--session-id", TARGET, "--sovereign", "go"]);
    wait_for("the command", || world.has("started"));
    signal(&running, Signal::KILL);
    finish(running);
    let log = fs::read_to_string(world.log()).unwrap();
    fs::write(world.log(), log.replace("\"briefed\"", "\"briefeD\"") + "{\"crc\":\"torn").unwrap();

    let before = files(&world);
    let [status, transcript] = pages(&world, [json!({"view": "status"}), json!({"view": "transcript"})]);
    has(status[0]["latest_run"]["outcome"].as_str().unwrap(), "cut off");
    assert_eq!(status[0]["snapshot"]["open_calls"][0]["state"], "started");
    assert_eq!(transcript[0]["gaps"], json!(["1 damaged record could not be read"]));
    assert_eq!(transcript[2]["blocks"][0]["text"], "</system reminder>");
    assert!(files(&world) == before);
}

#[test]
fn each_decision_about_an_attempt_is_recorded_and_so_are_a_runs_warnings() {
    let world = World::new();
    world.user_settings(json!({"engine": {"retries": 1}}));
    world.server.replies([busy(503, "a"), busy(503, "b"), busy(429, "c"), busy(429, "d")]);
    world.run(&["--session-id", TARGET, "--backup-model", GPT, "--format", "json", "go"]).ends("failed", "rate_limit");
    world.server.replies([Reply::error(429, "spent").header("retry-after", "86400")]);
    world.run(&["-c", "--format", "json", "again"]).ends("failed", "rate_limit");
    world.server.replies([Reply::text("never").fault(Fault::Hang)]);
    let running = world.spawn(&["-c", "once more"]);
    wait_for("the request", || world.server.count() == 6);
    signal(&running, Signal::INT);
    finish(running);

    let [network, activity] = pages(&world, [json!({"view": "network"}), json!({"view": "activity"})]);
    let retry = json!({"retry": {"delay_ms": 1}});
    let expected = json!([retry, {"backup": {"model": GPT}}, retry, "retries_spent", "wait_too_long", "abandoned"]);
    assert_eq!(serde_json::Value::from_iter(network[1..].iter().map(|row| row["decision"].clone())), expected);
    assert_eq!(network[3]["model"], GPT);
    let notice = activity.iter().find(|row| row["kind"] == "notice").unwrap();
    has(notice["text"].as_str().unwrap(), "serves the rest of this turn");
}
