//! The three formats, pipes and signals.

use std::io::{BufRead, BufReader, Read};

use cinnabar_testkit::{Fault, Reply, wait_for};
use rustix::process::Signal;
use serde_json::json;

use crate::world::{CLAUDE, World, finish, has, signal};

fn two_steps() -> [Reply; 2] {
    [
        Reply::text("Looking.").thinking("hm").and_bash("echo hi").input_tokens(2000),
        Reply::text("All well.").input_tokens(4000),
    ]
}

#[test]
fn text_format_prints_the_answer_alone() {
    for world in World::each_dialect() {
        world.server.replies(two_steps());
        let ran = world.run(&["go"]).ok();
        assert_eq!((&ran.stdout[..], &ran.stderr[..]), ("All well.\n", ""));
    }
}

#[test]
fn rows_tell_the_whole_turn_in_order() {
    for world in World::each_dialect() {
        world.server.replies(two_steps());
        let ran = world.run(&["--format", "rows", "go"]).ok();
        let rows = ran.rows();
        let kinds: Vec<&str> = rows.iter().map(|row| row["type"].as_str().unwrap()).collect();
        assert_eq!(kinds.join(" "), "session turn reasoning text tool_call step tool_result text step outcome");
        for (seq, row) in (1..).zip(&rows) {
            assert_eq!((&row["seq"], &row["session_id"]), (&json!(seq), &json!(world.ids()[0])));
            assert_eq!(row["turn"], json!((seq > 1).then_some(1)));
        }
        assert!(!ran.stdout.contains("null"));
        assert_eq!((&rows[4]["input"], &rows[4]["call_id"]), (&json!({"command": "echo hi"}), &rows[6]["call_id"]));
        assert_eq!(
            (&rows[5]["stop"], &rows[6]["status"], &rows[6]["output"]),
            (&json!("tool_use"), &json!("ok"), &json!("hi"))
        );
        let usage = json!({"input_tokens": 6000, "cached_input_tokens": 3000, "cache_write_input_tokens": 0, "output_tokens": 20});
        assert_eq!(
            (&rows[9]["usage"], &rows[9]["turn_id"], &rows[9]["answer"]),
            (&usage, &rows[1]["turn_id"], &json!("All well."))
        );
    }
}

#[test]
fn json_format_prints_the_outcome_with_its_cost() {
    let world = World::new();
    world.server.replies(two_steps());
    let ran = world.run(&["--format", "json", "go"]).ok();
    assert_eq!(ran.rows().len(), 1);
    let cost = ran.outcome()["models"][CLAUDE]["cost_usd"].as_f64().unwrap();
    assert!((cost - (3000.0 * 2.0 + 3000.0 * 0.1 + 20.0 * 10.0) / 1e6).abs() < 1e-12, "{cost}");
    assert_eq!(ran.outcome()["cost_usd"], cost);
}

#[test]
fn deltas_come_before_their_block_and_a_failed_attempt_is_retracted() {
    for world in World::each_dialect() {
        world.server.replies([Reply::text("wrong").fault(Fault::End), Reply::text("ri語ght").thinking("hm")]);
        let rows = world.run(&["--format", "rows", "--partial", "go"]).ok().rows();
        let kinds: Vec<&str> = rows[2..].iter().map(|row| row["type"].as_str().unwrap()).collect();
        let attempt = "block_start reasoning_delta reasoning_delta block_start text_delta text_delta";
        assert_eq!(
            kinds.join(" "),
            format!("block_start text_delta retracted wait {attempt} reasoning text step outcome")
        );
        assert_eq!(rows[3]["message_id"], rows[4]["message_id"]);
        assert_eq!(
            format!("{}{}", rows[10]["text"].as_str().unwrap(), rows[11]["text"].as_str().unwrap()),
            rows[13]["text"]
        );
        assert_eq!((&rows[11]["message_id"], &rows[11]["block"]), (&rows[13]["message_id"], &rows[13]["block"]));
    }
}

#[test]
fn the_last_row_reaches_a_slow_reader() {
    let (world, answer) = (World::new(), "word ".repeat(1_000_000));
    world.server.replies([Reply::text(&answer)]);
    let mut child = world.spawn(&["--format", "rows", "go"]);
    // Nothing is read until the turn is over and the pipe has long been full.
    wait_for("the turn's end", || {
        !world.ids().is_empty() && std::fs::read_to_string(world.log()).is_ok_and(|log| log.contains("turn_ended"))
    });
    let mut rows = String::new();
    child.stdout.take().unwrap().read_to_string(&mut rows).unwrap();
    finish(child).ok();
    assert!(serde_json::from_str::<serde_json::Value>(rows.lines().last().unwrap()).unwrap()["answer"] == answer);
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let world = World::new();
    world.server.script(|_| Reply::bash("true"));
    let mut child = world.spawn(&["--format", "rows", "go"]);
    BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let ran = finish(child);
    assert_eq!((ran.code, &ran.stderr[..]), (Some(1), ""));
    world.server.replies([]);
    world.run(&["-c", "again"]).ok();
}

#[test]
fn sigint_prints_the_outcome_and_sigterm_only_logs_it() {
    for (sent, code, last_row) in [(Signal::INT, 130, "outcome"), (Signal::TERM, 143, "turn")] {
        let world = World::new();
        world.server.replies([Reply::text("never ends").fault(Fault::Ping)]);
        let child = world.spawn(&["--format", "rows", "go"]);
        wait_for("the request", || world.server.count() == 1);
        signal(&child, sent);
        let ran = finish(child);
        assert_eq!((ran.code, &ran.rows().pop().unwrap()["type"]), (Some(code), &json!(last_row)));
        has(
            std::fs::read_to_string(world.log()).unwrap().lines().last().unwrap(),
            r#""turn_ended":{"status":"interrupted""#,
        );
    }
}

#[test]
fn text_from_a_model_or_a_provider_cannot_act_on_standard_error() {
    let world = World::new();
    world.server.replies([Reply::bash("touch '\x1b]0;title\x07'"), Reply::error(400, "bad \x1b[2J")]);
    let ran = world.run(&["go"]);
    assert!(!ran.stderr.contains(['\x1b', '\x07']), "{ran:?}");
    has(&ran.stderr, "bad \\u{1b}[2J");
}

#[test]
fn an_answer_given_beside_the_last_call_is_still_printed() {
    let world = World::new();
    world.server.replies([Reply::text("All fixed.").and_call("TodoWrite", json!({"todos": []})), Reply::default()]);
    assert_eq!(world.run(&["go"]).ok().stdout, "All fixed.\n");
}
