//! Exports `schemas/protocol.json` from the types, and fails when the checked-in file differs.

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Map, Value, json};

use crate::{
    Envelope, host,
    method::Empty,
    rpc::{self, RefusalKind, RpcError, notification},
};

pub struct Table {
    generator: SchemaGenerator,
    methods: Map<String, Value>,
}

impl Table {
    pub fn request<P: JsonSchema, R: JsonSchema>(&mut self, from: &str, name: &str) {
        self.notification::<P>(from, name);
        self.methods[name]["result"] = self.generator.subschema_for::<R>().into();
    }

    fn notification<P: JsonSchema>(&mut self, from: &str, name: &str) {
        self.methods.insert(name.to_owned(), json!({ "from": from, "params": self.generator.subschema_for::<P>() }));
    }
}

/// A field that may be absent is never null.
fn forbid_null(schema: &mut Schema) {
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
    for (_, field) in fields.filter(|(name, _)| !required.contains(&json!(name))) {
        let Some(field) = field.as_object_mut() else { continue };
        if let Some(Value::Array(types)) = field.get("type") {
            field["type"] = types[0].clone();
        }
        if let Some(Value::Array(choices)) = field.shift_remove("anyOf") {
            field.extend(choices[0].as_object().cloned().unwrap_or_default());
        }
    }
}

#[test]
fn the_checked_in_protocol_schema_matches_the_types() {
    let settings = SchemaSettings::draft2020_12().for_serialize().with_transform(RecursiveTransform(forbid_null));
    let mut table = Table { generator: settings.into_generator(), methods: Map::new() };
    rpc::describe(&mut table);
    table.notification::<Envelope<'_>>("runner", notification::ROW);
    table.notification::<host::SessionApplied>("runner", notification::APPLIED);
    table.notification::<host::ElicitationComplete>("runner", notification::ELICITATION_COMPLETE);
    table.notification::<Empty>("host", notification::CREDENTIALS_CHANGED);
    table.notification::<host::CancelRequest>("both", notification::CANCEL);
    let errors = json!({ "error": table.generator.subschema_for::<RpcError>(), "refusal": table.generator.subschema_for::<RefusalKind>() });
    let document = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Cinnabar runner protocol",
        "protocol": rpc::PROTOCOL,
        "methods": table.methods,
        "errors": errors,
        "$defs": table.generator.take_definitions(true),
    });
    let (fresh, path) =
        (format!("{document:#}\n"), concat!(env!("CARGO_MANIFEST_DIR"), "/../../schemas/protocol.json"));
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        std::fs::write(path, &fresh).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == fresh,
        "the schema is stale; run the tests with UPDATE_SCHEMAS=1"
    );
}
