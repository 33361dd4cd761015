//! Streams as particular servers write them. Whole exchanges are tested through the binary.

use cinnabar_protocol::Stop;
use cinnabar_session::{Block, Fields, model::Dialect};
use cinnabar_testkit::fuzz;
use serde_json::{Value, json};

use crate::{draft::Draft, sse::Events};

fn wire(events: &[Value]) -> String {
    events.iter().map(|event| format!(": ping\r\nnovel: field\r\nevent: x\r\ndata: {event}\r\n\r\n")).collect()
}

fn decode(dialect: Dialect, chunks: &[&[u8]]) -> (Vec<Block>, Stop) {
    let mut watch = |_: crate::Event<'_>| {};
    let (mut draft, mut events) = (Draft::new(&mut watch), Events::default());
    let mut decoder = super::adapter(dialect).decoder();
    for chunk in chunks {
        events.feed(chunk, &mut |data| decoder.event(data, &mut draft)).unwrap();
    }
    assert!(draft.whole);
    let stop = draft.finish(|_| false);
    (draft.blocks, stop)
}

/// Decodes `events`, split at every byte in turn, and compares the blocks as the log would hold them. Then it
/// tries mangled forms of them.
#[track_caller]
fn check(dialect: Dialect, events: &[Value], expected: Value) {
    let stream = wire(events);
    for split in 0..stream.len() {
        let (head, tail) = stream.as_bytes().split_at(split);
        assert_eq!(json!(decode(dialect, &[head, tail]).0), expected, "split at {split}");
    }
    fuzz::bytes(50, &[stream]).for_each(|stream| survives(dialect, &stream));
    for events in fuzz::json(50, &[events.into()]) {
        survives(dialect, wire(events.as_array().map_or(&[], |events| events)).as_bytes());
    }
}

/// Any stream is refused, or else gives a reply that its pieces give too, and that can be recorded and replayed.
fn survives(dialect: Dialect, stream: &[u8]) {
    let [whole, pieces] = [stream.len().max(1), 7].map(|size| {
        let mut watch = |_: crate::Event<'_>| {};
        let (mut draft, mut events, mut decoder) =
            (Draft::new(&mut watch), Events::default(), super::adapter(dialect).decoder());
        stream.chunks(size).try_for_each(|it| events.feed(it, &mut |data| decoder.event(data, &mut draft))).ok()?;
        let arrived = draft.blocks.clone();
        draft.finish(|_| false);
        for call in draft.blocks.iter().filter_map(Block::as_call) {
            assert!(serde_json::from_str::<Fields>(&call.arguments).is_ok() && !call.id.is_empty());
            assert!((1..=64).contains(&call.name.len()));
        }
        // A boundary holds blocks about this far down.
        let recorded = (0..12).fold(json!(draft.blocks), |inner, _| json!([inner]));
        assert_eq!(serde_json::from_str::<Value>(&recorded.to_string()).unwrap(), recorded);
        Some(arrived)
    });
    assert_eq!(whole, pieces);
}

fn chat(deltas: &[Value]) -> Vec<Value> {
    let chunks = deltas.iter().map(|delta| json!({"choices": [{"delta": delta}]}));
    chunks.chain([json!({"choices": [{"delta": {}, "finish_reason": "stop"}]})]).collect()
}

fn piece(index: Option<u64>, id: Option<&str>, name: Option<&str>, arguments: &str) -> Value {
    json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]})
}

fn call(id: &str, name: &str, arguments: &str) -> Value {
    json!({"call": {"id": id, "name": name, "arguments": arguments}})
}

#[test]
fn messages_keep_signed_redacted_and_unknown_blocks() {
    let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta = |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let events = [
        start(0, json!({"type": "thinking", "thinking": "", "signature": ""})),
        delta(0, json!({"type": "signature_delta", "signature": "ab"})),
        delta(0, json!({"type": "signature_delta", "signature": "cd"})),
        start(1, json!({"type": "redacted_thinking", "data": "x"})),
        start(2, json!({"type": "novel", "n": 1})),
        json!({"type": "novel_event", "delta": 5}),
        start(3, json!({"type": "text", "text": "語"})),
        delta(3, json!({"type": "text_delta", "text": "🦀\n"})),
        start(4, json!({"type": "tool_use", "id": "t", "name": "Read"})),
        json!({"type": "message_delta", "delta": {"stop_reason": "novel"}}),
        json!({"type": "message_stop"}),
    ];
    let expected = json!([
        {"reasoning": {"text": "", "fields": {"signature": "abcd"}}},
        {"reasoning": {"text": "", "fields": {"type": "redacted_thinking", "data": "x"}}},
        {"opaque": {"type": "novel", "n": 1}},
        {"text": {"text": "語🦀\n"}},
        call("t", "Read", "{}"),
    ]);
    check(Dialect::Messages, &events, expected);
}

#[test]
fn responses_need_no_indexes_and_take_late_encrypted_content() {
    let item = |when, item| json!({"type": format!("response.output_item.{when}"), "item": item});
    let thought = json!({"type": "reasoning", "id": "rs", "summary": [{"text": "é"}]});
    let events = [
        item("added", thought.clone()),
        item("added", json!({"type": "function_call", "call_id": "c", "name": "Read"})),
        json!({"type": "response.function_call_arguments.delta", "item_id": "c", "delta": "{"}),
        item("done", thought),
        item("done", json!({"type": "function_call", "call_id": "c", "name": "Read", "arguments": "{\"a\":\"語\"}"})),
        json!({"type": "response.completed", "response": {"output": [{"id": "rs", "encrypted_content": "late"}]}}),
    ];
    let fields = json!({"type": "reasoning", "id": "rs", "summary": [{"text": "é"}], "encrypted_content": "late"});
    let mut read = call("c", "Read", "{\"a\":\"語\"}");
    read["call"]["fields"] = json!({"status": "completed"});
    check(Dialect::Responses, &events, json!([{"reasoning": {"text": "é", "fields": fields}}, read]));
}

#[test]
fn chat_pieces_join_by_index_and_a_new_id_starts_a_new_call() {
    let expected = json!([call("a", "Read", "{\"x\":1}"), call("b", "Grep", "{\"語\":2}")]);
    let (a, b) = ((Some("a"), Some("Read")), (Some("b"), Some("Grep")));
    let interleaved = [
        piece(Some(0), a.0, a.1, "{\"x\""),
        piece(Some(1), b.0, b.1, "{\"語\""),
        piece(Some(0), None, None, ":1}"),
        piece(Some(1), None, None, ":2}"),
    ];
    check(Dialect::Chat, &chat(&interleaved), expected.clone());
    for index in [Some(0), None] {
        let in_turn = [
            piece(index, a.0, a.1, "{\"x\""),
            piece(index, None, None, ":1}"),
            piece(index, b.0, b.1, "{\"語\""),
            piece(index, b.0, None, ":2}"),
        ];
        check(Dialect::Chat, &chat(&in_turn), expected.clone());
    }
}

#[test]
fn whole_chat_calls_without_ids_stay_apart_and_get_ids() {
    let whole = piece(Some(0), None, Some("functions.Read"), "{}");
    let (blocks, stop) = decode(Dialect::Chat, &[wire(&chat(&[whole.clone(), whole])).as_bytes()]);
    let [Block::Call(first), Block::Call(second)] = &blocks[..] else { panic!("{blocks:?}") };
    assert!(first.id != second.id && first.id.len() <= 40);
    assert_eq!((&second.name[..], &second.arguments[..], stop), ("functions_Read", "{}", Stop::ToolUse));
}

#[test]
fn chat_keeps_reasoning_details_and_fields_on_calls() {
    let details = |detail| json!({"reasoning_details": [detail]});
    let deltas = [
        json!({"reasoning_content": "", "reasoning": "hm", "reasoning_details": [{"type": "t", "text": "h"}]}),
        details(json!({"type": "t", "text": "m", "signature": "s"})),
        details(json!({"type": "e", "data": "1"})),
        details(json!({"type": "e", "data": "2"})),
        piece(None, Some("a"), Some("Read"), "{}"),
        json!({"tool_calls": [{"extra_content": {"google": 1}}]}),
    ];
    let merged =
        json!([{"type": "t", "text": "hm", "signature": "s"}, {"type": "e", "data": "1"}, {"type": "e", "data": "2"}]);
    let mut read = call("a", "Read", "{}");
    read["call"]["fields"] = json!({"extra_content": {"google": 1}});
    let fields = json!({"text_field": "reasoning", "reasoning_details": merged});
    check(Dialect::Chat, &chat(&deltas), json!([{"reasoning": {"text": "hm", "fields": fields}}, read]));
}
