//! Files that no one meant to write.

use cinnabar_testkit::fuzz;
use serde_json::{Value, json};

use crate::{SCHEMA, Settings, roles::definition, shape::Checker};

#[test]
fn mangled_front_matter_is_refused_or_gives_a_role_that_can_be_listed() {
    let samples = [
        "---\nname: reviewer\ndescription: Use when: asked\ntools: Read, Bash(git *)\nmaxTurns: 5\n---\nReview.\n",
        "---\ndescription: >-\n  Two\n  lines\nskills: &s [a, 'b']\ndisallowedTools:\n  - Edit\neffort: 90 # much\n---\n",
    ];
    let mut roles = 0;
    for text in fuzz::text(2000, &samples) {
        let Ok(role) = definition::parse("role.md".as_ref(), &text) else { continue };
        roles += 1;
        assert!((1..=64).contains(&role.name.chars().count()) && role.description.chars().count() <= 1024);
        assert!(!(role.name + &role.description).contains(char::is_control));
    }
    assert!(roles > 0);
}

/// A value with every key that the schema has.
fn filled(schema: &Value) -> Value {
    match schema["type"].as_str().unwrap_or_default() {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        "object" => {
            let named = schema["properties"].as_object().into_iter().flatten().map(|(key, inner)| (&key[..], inner));
            let any = schema.get("additionalProperties").filter(|inner| inner.is_object()).map(|inner| ("any", inner));
            named.chain(any).map(|(key, inner)| (key, filled(inner))).collect()
        }
        "array" => json!([filled(&schema["items"])]),
        "boolean" => json!(true),
        "string" => json!("Read"),
        _ => json!(schema["minimum"].as_u64().unwrap_or(1)),
    }
}

fn check(text: &str, schema: &Value) -> Option<Value> {
    Checker { source: "settings.json", text, warnings: &mut Vec::new() }.check(schema).ok()
}

#[test]
fn whatever_is_kept_of_mangled_settings_can_be_used() {
    let schema: Value = serde_json::from_str(SCHEMA).unwrap();
    let groups = filled(&schema).as_object().unwrap().clone().into_iter().map(|group| Value::from_iter([group]));
    let groups = Vec::from_iter(groups);
    let texts = Vec::from_iter(groups.iter().map(|group| format!("// mine\n{group:#}")));
    assert!(texts.iter().all(|text| check(text, &schema).is_some()));
    let is_usable = |text: &str| check(text, &schema).map(|kept| serde_json::from_value::<Settings>(kept).unwrap());
    fuzz::text(150, &texts).for_each(|text| drop(is_usable(&text)));
    fuzz::json(150, &groups).for_each(|value| drop(is_usable(&value.to_string())));
}

#[test]
fn a_whole_number_may_be_written_with_a_point() {
    let schema: Value = serde_json::from_str(SCHEMA).unwrap();
    let days =
        |text: &str| check(&format!("{{records: {{retentionDays: {text}}}}}"), &schema).unwrap()["records"].take();
    assert_eq!([days("0.0"), days("0.5")], [json!({"retentionDays": 0}), json!({})]);
}
