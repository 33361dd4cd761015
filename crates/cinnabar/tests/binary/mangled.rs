//! Lines and streams that no one meant to write, and text that no limit was meant to cut.

use cinnabar_testkit::{Reply, fuzz};
use serde_json::{Value, json};

use crate::{
    crew::order,
    host::Host,
    window::LEFT,
    world::{GPT, World, has},
};

#[test]
fn a_runner_outlasts_any_line_and_its_session_opens_again() {
    let schema = json!({"type": "object", "default": {}, "properties": {"a": {"enum": [1]}}});
    let requests = [
        ("queue/add", json!({"type": "prompt", "content": [{"type": "text", "text": "go"}], "priority": "now"})),
        ("queue/add", json!({"type": "prompt", "content": "go", "schema": schema})),
        ("queue/add", json!({"type": "note", "to": "main", "content": "hello", "id": "n"})),
        ("queue/withdraw", json!({"id": "n"})),
        ("session/set_model", json!({"model": GPT})),
        ("session/set_effort", json!({"effort": "low"})),
        ("session/set_mode", json!({"mode": "apollo"})),
        ("session/rewind", json!({"user_message_id": "first", "mode": "conversation", "dry_run": true})),
        ("turn/interrupt", json!({"hard": true, "op_id": "1"})),
        ("agent/resume", json!({"agent_id": "a", "note": "on"})),
        ("mcp/action", json!({"name": "s", "action": "reconnect"})),
        ("$/cancel_request", json!({"request_id": 1})),
    ];
    let id = u32::MAX;
    let lines =
        requests.map(|(method, params)| json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
    let world = World::new();
    world.server.forget();
    let mut host = Host::connect(&world, &[], json!({}));
    host.add("first", "next");
    let mut survives = |line: String| {
        // Three bad lines in a row end a runner, on purpose.
        host.send(line.replace('\n', " "));
        host.call("queue/withdraw", json!({"id": "none"}));
    };
    fuzz::json(80, &lines).for_each(|line| survives(line.to_string()));
    fuzz::text(40, &lines.each_ref().map(Value::to_string)).for_each(|line| survives(line.clone()));
    host.child.kill().unwrap();
    host.close();
    assert_eq!(world.run(&["-r", &world.ids()[0], "/title Whole"]).ok().stderr, "");
}

#[test]
fn no_stream_crashes_a_run_or_costs_its_session() {
    let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let usage = json!({"input_tokens": 9, "cache_read_input_tokens": 9, "output_tokens": 9});
    let input = json!({"file_path": "f", "offset": 1, "limit": 1});
    let events = json!([
        {"type": "message_start", "message": {"usage": usage}},
        start(0, json!({"type": "novel", "value": 1})),
        start(1, json!({"type": "tool_use", "id": "t", "name": "Read", "input": input})),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage},
        {"type": "message_stop"},
    ]);
    for events in fuzz::json(6, &[events]) {
        let world = World::new();
        world.write("f", "one\ntwo\n");
        let stream = String::from_iter(events.as_array().into_iter().flatten().map(|it| format!("data: {it}\n\n")));
        world.server.replies(vec![Reply::plain(200, "text/event-stream", stream); 2]);
        world.run(&["--format", "json", "--config", r#"{"engine":{"retries":0}}"#, "go"]).outcome();
        world.run(&["-r", &world.ids()[0], "/title Whole"]).ok();
        // A provider's own blocks go back unchanged, and this server knows that they are not its own.
        world.server.take_refusals();
    }
}

#[test]
fn counts_at_the_end_of_their_range_overflow_nothing() {
    for world in World::each_dialect() {
        world.server.replies(vec![Reply::bash("true").input_tokens(u64::MAX); 4]);
        world.run(&["--format", "json", "go"]).outcome();
        ["/context", "/cost", "again"]
            .iter()
            .for_each(|line| drop(world.run(&["-c", "--format", "json", line]).outcome()));
    }
}

#[test]
fn json_too_deep_to_read_back_never_reaches_the_log() {
    let (world, deep) = (World::new(), (0..122).fold(json!(1), |inner, _| json!([inner])));
    let build = "let v = 1; for (let i = 0; i < 118; i++) v = [v]; await agent('x', {schema: {default: v}})";
    let calls = [json!({"script": "return 1", "args": {"a": deep}}), json!({"script": build})];
    world.results(calls.map(|input| Reply::call("Workflow", input)));
    has(&format!("{:?}", world.server.last().items), "nests more than 100 levels deep");
    let mut host = Host::connect(&world, &["-c"], json!({}));
    host.error("queue/add", json!({"type": "prompt", "content": "go", "schema": {"default": deep}}));
    host.close().ok();
    assert_eq!(world.run(&["-c", "again"]).ok().stderr, "");
}

/// Of two neighbouring offsets, at least one puts a character across any cut, from either end.
#[test]
fn wide_characters_pass_every_cut() {
    for (wide, offset) in [("語", 0), ("語", 1), ("🦀", 0), ("🦀", 1)] {
        let text = "x".repeat(offset) + &wide.repeat(12_000) + &"x".repeat(offset);
        let (world, short) = (World::new(), &text[..text.floor_char_boundary(3000)]);
        world.write("f", &text);
        world.server.replies([
            Reply::error(429, &text).header("retry-after", "0"),
            Reply::text(&text[..])
                .thinking(&text)
                .and_bash(&format!("cat f # {text}"))
                .and_call("Read", json!({"file_path": "f"}))
                .and_call("Grep", json!({"pattern": "."}))
                .and_call(short, json!({}))
                .and_call("TodoWrite", json!({"todos": [{"content": short, "status": "in_progress"}]}))
                .and_call("Agent", order(&text, json!({"name": "mate"}))),
            Reply::text(&text[..]),
            Reply::text(format!("{text} END")),
        ]);
        world.run(&["--sovereign", "--log-file", "../log", "--title", short, &text]).ok();
        ["/export", "/context", "/memory", "/compact"]
            .iter()
            .for_each(|line| drop(world.run(&["-c", "--format", "json", line]).outcome()));
        world.cinnabar(&["sessions"]).ok();
        world.window(&["-c"]).shows("context left").press(LEFT).shows("CONCOURSE");
    }
}
