//! Input schemas, brought into the part of JSON Schema that every provider takes.
//!
//! One schema that a provider refuses fails every request of the session. The result here only ever accepts more than
//! the original, and the server still checks its input. A constraint that is dropped is told in the description.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

type Schema = Map<String, Value>;

/// References can make a small schema stand for a huge one.
const MAX_NODES: usize = 5000;
const MAX_DEPTH: usize = 32;
const MAX_BYTES: usize = 128 * 1024;

const TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];
const BOUNDS: [&str; 2] = ["minimum", "maximum"];
const COUNTS: [&str; 4] = ["minLength", "maxLength", "minItems", "maxItems"];
/// Some provider refuses each of these, or some of its values.
const TOLD: [&str; 9] = [
    "const",
    "default",
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "multipleOf",
    "pattern",
    "uniqueItems",
];

pub(crate) fn adapt(original: &Value) -> Result<Value> {
    ensure!(original.is_object() || original.is_null(), "its input schema is not an object");
    let mut root = Adapter { root: original, open: vec!["#"], nodes: 0 }.schema(original, 0)?;
    flatten_union(&mut root);
    ensure!(root.get("type").is_none_or(|kind| kind == "object"), "its input is not an object");
    root.shift_remove("enum");
    root.insert("type".to_owned(), "object".into());
    let properties = root.entry("properties").or_insert(json!({}));
    if let Some(name) = properties.as_object().into_iter().flat_map(Map::keys).find(|name| !is_parameter_name(name)) {
        bail!("providers refuse the parameter name {name:?}");
    }
    let mut root = Value::Object(root);
    require_only_declared(&mut root);
    let json = root.to_string();
    ensure!(json.len() <= MAX_BYTES, "its input schema is too large, at over {} KiB", MAX_BYTES >> 10);
    cinnabar_session::text::check_nesting(json.as_bytes()).map_err(|why| anyhow::anyhow!("its input schema {why}"))?;
    Ok(root)
}

/// Gemini refuses a required name that has no schema beside it. This comes last, once all parts are joined.
fn require_only_declared(node: &mut Value) {
    let Value::Object(schema) = node else { return };
    let is_declared = |name: &&str| schema.get("properties").is_some_and(|declared| declared.get(name).is_some());
    let required = distinct(names(schema.get("required")).filter(is_declared).map(Value::from));
    if required.is_empty() {
        schema.shift_remove("required");
    } else {
        schema.insert("required".to_owned(), required.into());
    }
    for (key, inner) in schema {
        match (&key[..], inner) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(require_only_declared),
            ("anyOf", Value::Array(branches)) => branches.iter_mut().for_each(require_only_declared),
            ("items" | "additionalProperties", inner) => require_only_declared(inner),
            _ => {}
        }
    }
}

fn is_parameter_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

struct Adapter<'a> {
    root: &'a Value,
    /// The references that are being replaced.
    open: Vec<&'a str>,
    nodes: usize,
}

impl<'a> Adapter<'a> {
    fn schema(&mut self, node: &'a Value, depth: usize) -> Result<Schema> {
        self.nodes += 1;
        ensure!(self.nodes <= MAX_NODES && depth <= MAX_DEPTH, "its input schema is too large");
        let mut schema = plain_keywords(node);
        if let Some(properties) = node["properties"].as_object() {
            let adapted =
                properties.iter().map(|(name, inner)| Ok((name.clone(), self.schema(inner, depth + 1)?.into())));
            schema.insert("properties".to_owned(), adapted.collect::<Result<Schema>>()?.into());
        }
        for key in ["items", "additionalProperties"] {
            // Beside patterns or a tuple, which are dropped, these would bind more than they did.
            if node[key].is_object() && node.get("patternProperties").or(node.get("prefixItems")).is_none() {
                schema.insert(key.to_owned(), self.schema(&node[key], depth + 1)?.into());
            }
        }
        if let Some(branches) = node["anyOf"].as_array().or(node["oneOf"].as_array()).filter(|list| !list.is_empty()) {
            let adapted = branches.iter().map(|branch| self.schema(branch, depth + 1).map(Value::Object));
            schema.insert("anyOf".to_owned(), adapted.collect::<Result<_>>()?);
        }
        if let Some(reference) = node["$ref"].as_str() {
            absorb(&mut schema, self.target(reference, depth)?);
        }
        for part in node["allOf"].as_array().into_iter().flatten() {
            absorb(&mut schema, self.schema(part, depth + 1)?);
        }
        let required = distinct(names(node.get("required")).chain(names(schema.get("required"))).map(Value::from));
        if !required.is_empty() {
            schema.insert("required".to_owned(), required.into());
        }
        settle_type(&mut schema, &node["type"]);
        Ok(schema)
    }

    fn target(&mut self, reference: &'a str, depth: usize) -> Result<Schema> {
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        let target =
            target.with_context(|| format!("its input schema refers to {reference}, which it does not hold"))?;
        if self.open.contains(&reference) {
            // A schema that holds itself is spelled out once.
            let mut outline = plain_keywords(target);
            settle_type(&mut outline, &target["type"]);
            return Ok(outline);
        }
        self.open.push(reference);
        let schema = self.schema(target, depth + 1);
        self.open.pop();
        schema
    }
}

/// The keywords that hold no schema.
fn plain_keywords(node: &Value) -> Schema {
    let (mut schema, mut told) = (Schema::new(), Vec::new());
    let is_texts =
        |value: &Value| value.as_array().is_some_and(|all| !all.is_empty() && all.iter().all(Value::is_string));
    for (key, value) in node.as_object().into_iter().flatten() {
        match &key[..] {
            "type" if value.as_str().is_some_and(|kind| TYPES.contains(&kind)) => {}
            "description" if value.is_string() => {}
            "enum" if is_texts(value) => {}
            key if BOUNDS.contains(&key) && value.is_number() || COUNTS.contains(&key) && value.is_u64() => {}
            "const" if value.is_string() => {
                schema.insert("enum".to_owned(), json!([value]));
                continue;
            }
            key => {
                told.extend((TOLD.contains(&key) && !value.is_null()).then(|| format!("{key}: {value}")));
                continue;
            }
        }
        schema.insert(key.clone(), value.clone());
    }
    if !told.is_empty() {
        tell(&mut schema, &format!("({})", told.join(", ")));
    }
    schema
}

fn tell(schema: &mut Schema, note: &str) {
    let before = schema.get("description").and_then(Value::as_str).unwrap_or_default();
    schema.insert("description".to_owned(), format!("{before} {note}").trim().into());
}

/// Gives a schema the one type that it implies, and turns a list of types into a union.
fn settle_type(schema: &mut Schema, written: &Value) {
    if written.is_array() && !schema.contains_key("anyOf") {
        let branch = |kind: &str| {
            let own: &[&str] = match kind {
                "object" => &["properties", "required", "additionalProperties"],
                "array" => &["items"],
                "string" => &["enum"],
                _ => &[],
            };
            let mut branch = Schema::from_iter([("type".to_owned(), kind.into())]);
            branch.extend(own.iter().filter_map(|key| schema.shift_remove_entry(*key)));
            settle_type(&mut branch, &Value::Null);
            Value::Object(branch)
        };
        let branches: Vec<_> = names(Some(written)).filter(|kind| TYPES.contains(kind)).map(branch).collect();
        if !branches.is_empty() {
            schema.insert("anyOf".to_owned(), branches.into());
        }
    }
    for (key, kind) in [("properties", "object"), ("items", "array"), ("enum", "string")] {
        if schema.contains_key(key) {
            schema.entry("type").or_insert(kind.into());
        }
    }
    if schema.get("type").is_some_and(|kind| kind == "array") {
        schema.entry("items").or_insert(json!({}));
    }
}

/// Adds what another schema says of the same value. Where both speak, the first stands.
fn absorb(schema: &mut Schema, other: Schema) {
    for (key, value) in other {
        match (&key[..], schema.get_mut(&key), value) {
            ("properties", Some(Value::Object(own)), Value::Object(more)) => {
                more.into_iter().for_each(|(name, inner)| _ = own.entry(name).or_insert(inner));
            }
            ("required", Some(Value::Array(own)), Value::Array(more)) => own.extend(more),
            (_, Some(_), _) => {}
            (_, None, value) => drop(schema.insert(key, value)),
        }
    }
}

/// Replaces a union of objects by one object that has the parameters of all.
fn flatten_union(schema: &mut Schema) {
    let Some(Value::Array(branches)) = schema.shift_remove("anyOf") else { return };
    let (mut forms, mut shapes) = (Vec::new(), Schema::new());
    let mut common: Option<Vec<Value>> = None;
    for branch in branches {
        let Value::Object(mut branch) = branch else { continue };
        flatten_union(&mut branch);
        let Some(Value::Object(properties)) = branch.shift_remove("properties") else { continue };
        forms.push(format!("{{{}}}", properties.keys().cloned().collect::<Vec<_>>().join(", ")));
        let required: Vec<_> = names(branch.get("required")).map(Value::from).collect();
        common.get_or_insert_with(|| required.clone()).retain(|name| required.contains(name));
        for (name, shape) in properties {
            if let Value::Array(known) = shapes.entry(name).or_insert(json!([])) {
                known.push(shape);
            }
        }
    }
    let either = |shapes: Value| match &distinct(shapes.as_array().into_iter().flatten().cloned())[..] {
        [only] => only.clone(),
        several => json!({ "anyOf": several }),
    };
    let properties: Schema = shapes.into_iter().map(|(name, shapes)| (name, either(shapes))).collect();
    let required = distinct(names(schema.get("required")).map(Value::from).chain(common.unwrap_or_default()));
    absorb(schema, Schema::from_iter([("properties".to_owned(), properties.into())]));
    if !required.is_empty() {
        schema.insert("required".to_owned(), required.into());
    }
    if forms.len() > 1 {
        tell(schema, &format!("Give the parameters of one of: {}.", forms.join(", ")));
    }
}

fn names(list: Option<&Value>) -> impl Iterator<Item = &str> {
    list.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

fn distinct(values: impl Iterator<Item = Value>) -> Vec<Value> {
    let mut seen = std::collections::HashSet::new();
    values.filter(|value| seen.insert(value.clone())).collect()
}
