use serde_json::{Value, json};

use crate::schema::adapt;

#[track_caller]
fn check(parameter: Value, expected: Value) {
    let adapted = adapt(&json!({ "properties": { "p": parameter } })).unwrap();
    assert_eq!(adapted, json!({ "type": "object", "properties": { "p": expected } }));
}

#[test]
fn keywords_that_a_provider_refuses_are_rewritten_or_told() {
    check(json!({ "type": "array" }), json!({ "type": "array", "items": {} }));
    check(json!({ "const": "a" }), json!({ "enum": ["a"], "type": "string" }));
    check(json!({ "type": "integer", "enum": [1, 2] }), json!({ "type": "integer", "description": "(enum: [1,2])" }));
    check(json!({ "type": ["string", "null"] }), json!({ "anyOf": [{ "type": "string" }, { "type": "null" }] }));
    check(json!(true), json!({}));
    check(
        json!({ "type": ["object", "null"], "properties": { "a": {} }, "required": ["a", "absent"] }),
        json!({ "anyOf": [{ "type": "object", "properties": { "a": {} }, "required": ["a"] }, { "type": "null" }] }),
    );
}

#[test]
fn a_union_at_the_top_becomes_one_object() {
    let form = |kind: &str, own: &str| json!({ "properties": { "kind": { "const": kind }, own: {} }, "required": ["kind", own] });
    let adapted = adapt(&json!({ "anyOf": [form("x", "a"), form("y", "b")] })).unwrap();
    assert_eq!((&adapted["type"], &adapted["required"]), (&json!("object"), &json!(["kind"])));
    assert_eq!(adapted["properties"]["kind"]["anyOf"][1]["enum"], json!(["y"]));
    assert_eq!(adapted["description"], "Give the parameters of one of: {kind, a}, {kind, b}.");
    assert_eq!(adapted.get("anyOf"), None);
}

#[test]
fn a_schema_that_holds_itself_is_spelled_out_once_and_one_that_explodes_is_refused() {
    let node = json!({ "type": "object", "properties": { "next": { "$ref": "#/$defs/Node" } } });
    let adapted = adapt(&json!({ "$ref": "#/$defs/Node", "$defs": { "Node": node } })).unwrap();
    assert_eq!(adapted, json!({ "type": "object", "properties": { "next": { "type": "object" } } }));
    let doubling = |level: usize| {
        let next = json!({ "$ref": format!("#/levels/{}", level + 1) });
        json!({ "properties": { "a": next, "b": next } })
    };
    let levels: Vec<_> = (0..14).map(doubling).chain([json!({})]).collect();
    assert!(adapt(&json!({ "$ref": "#/levels/0", "levels": levels })).unwrap_err().to_string().contains("too large"));
}
