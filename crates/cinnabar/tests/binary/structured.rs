//! Structured output.

use cinnabar_testkit::Reply;
use serde_json::json;

use crate::{
    host::Host,
    world::{World, has},
};

const SCHEMA: &str = r#"{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}"#;

#[test]
fn an_answer_gets_two_more_tries_to_meet_its_schema() {
    let world = World::new();
    world.write("schema.json", format!("\u{feff}{SCHEMA}\r\n"));
    world.server.replies(["Three.", r#"{"n": "3"}"#, "Here:\n```json\n{\"n\": 3}\n```\n"].map(Reply::text));
    assert_eq!(world.run(&["--schema", "schema.json", "count"]).ok().stdout, "{\"n\":3}\n");
    has(world.server.last().said()[3], "at /n: \"3\" is not of type \"integer\"");
    let ran = world.run(&["--schema", SCHEMA, "--format", "json", "count"]);
    has(&ran.ends("schema_unmet", "schema_unmet"), "in 3 tries: it is not JSON");
    assert_eq!((ran.outcome().get("structured"), world.server.count()), (None, 6));
    world.run(&["--schema", r#"{"type": "thing"}"#, "count"]).fails(2, "--schema is not a JSON Schema");
}

#[test]
fn changing_the_schema_between_turns_keeps_the_prefix() {
    for world in World::each_dialect() {
        world.server.replies(["{\"n\": 1}", "[true]", "words"].map(|text| Reply::text(text).thinking("hm")));
        let mut host = Host::connect(&world, &[], json!({}));
        let schemas = [Some(serde_json::from_str(SCHEMA).unwrap()), Some(json!({"type": "array"})), None];
        let answers = schemas.map(|schema| {
            host.call("queue/add", json!({"type": "prompt", "content": "go", "schema": schema}));
            host.row("outcome").get("structured").cloned()
        });
        assert_eq!(answers, [Some(json!({"n": 1})), Some(json!([true])), None]);
        has(world.server.last().said().last().unwrap(), "no schema applies now");
        world.assert_requests_only_grew();
        host.close().ok();
    }
}
