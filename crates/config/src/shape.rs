//! Checks a settings file against the schema. It keeps what is right, and names the line of what is not.

use anyhow::{Result, anyhow, bail};
use cinnabar_session::{Rule, text};
use jsonc_parser::{CollectOptions, ParseOptions, ast, common::Ranged};
use serde_json::{Map, Value};

const MAX_WARNINGS: usize = 20;

pub struct Checker<'a> {
    pub source: &'a str,
    pub text: &'a str,
    pub warnings: &'a mut Vec<String>,
}

impl Checker<'_> {
    /// The valid part of the text, with keys and choices in their proper letter case.
    pub fn check(&mut self, schema: &Value) -> Result<Value> {
        let source = self.source;
        let parsed = jsonc_parser::parse_to_ast(self.text, &CollectOptions::default(), &ParseOptions::default())
            .map_err(|error| anyhow!("{source}:{}: {}; mend it or move it away", error.line_display(), error.kind()))?;
        match parsed.value {
            None => Ok(Map::new().into()),
            Some(ast::Value::Object(object)) => self.object(object, schema, "").map(Value::Object),
            Some(_) => bail!("{source}: settings must be one JSON object, in braces"),
        }
    }

    fn object(&mut self, object: ast::Object<'_>, schema: &Value, path: &str) -> Result<Map<String, Value>> {
        let known = || schema["properties"].as_object().into_iter().flatten();
        let mut kept = Map::new();
        for property in object.properties {
            let (typed, at) = (property.name.as_str(), property.start());
            let (key, schema) = match known().find(|(key, _)| key.eq_ignore_ascii_case(typed)) {
                Some((key, schema)) => (&key[..], schema),
                None => (typed, &schema["additionalProperties"]),
            };
            let path = if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
            if !schema.is_object() {
                let hint = text::did_you_mean(typed, known().map(|(key, _)| &key[..]));
                self.warn(at, &format!("{path} is not a setting, and is ignored{hint}"));
            } else if let Some(value) = self.value(property.value, schema, &path)? {
                // A key that is written twice counts as two layers would, so that no rule is lost.
                merge(kept.entry(key).or_insert(Value::Null), value, schema);
            }
        }
        Ok(kept)
    }

    fn value(&mut self, node: ast::Value<'_>, schema: &Value, path: &str) -> Result<Option<Value>> {
        let at = node.start();
        let checked = match (schema["type"].as_str().unwrap_or_default(), node) {
            (_, ast::Value::NullKeyword(_)) => return Ok(None),
            ("object", ast::Value::Object(object)) => {
                let kept = self.object(object, schema, path)?;
                let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
                match required.find(|key| !kept.contains_key(*key)) {
                    Some(key) => Err(format!("it needs `{key}`")),
                    None => Ok(kept.into()),
                }
            }
            ("array", ast::Value::Array(array)) => Ok(self.list(array.elements, schema, path)?),
            ("array", alone) => Ok(self.list(vec![alone], schema, path)?),
            (kind, node) => scalar(kind, node.into(), schema),
        };
        Ok(checked.map_err(|why| self.warn(at, &format!("{path} is ignored: {why}"))).ok())
    }

    fn list(&mut self, nodes: Vec<ast::Value<'_>>, schema: &Value, path: &str) -> Result<Value> {
        let mut kept = Vec::new();
        for node in nodes {
            if !is_rule_list(schema) {
                let (at, item) = (node.start(), self.value(node, &schema["items"], path)?);
                // It may be the one that was to block something.
                if item.is_none() && schema["format"] == "hooks" {
                    bail!("{}: {path}: a hook is an object whose `run` is its command", self.place(at));
                }
                kept.extend(item);
                continue;
            }
            let (at, value) = (node.start(), Value::from(node));
            match value.as_str().map_or(Err("a rule is a string".into()), |rule| Rule::parse(rule, "")) {
                Ok(_) => kept.push(value),
                // Going on without it would allow what its author meant to stop.
                Err(why) if schema["format"] == "restrictions" => bail!("{}: {path}: {why}", self.place(at)),
                Err(why) => self.warn(at, &format!("an entry of {path} is ignored: {why}")),
            }
        }
        Ok(kept.into())
    }

    fn warn(&mut self, at: usize, problem: &str) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(format!("{}: {problem}", self.place(at)));
        }
    }

    fn place(&self, at: usize) -> String {
        format!("{}:{}", self.source, self.text[..at].matches('\n').count() + 1)
    }
}

pub fn scalar(kind: &str, value: Value, schema: &Value) -> Result<Value, String> {
    if let Some(words) = schema["enum"].as_array() {
        let words: Vec<&str> = words.iter().filter_map(Value::as_str).collect();
        let word =
            words.iter().find(|word| value.as_str().is_some_and(|typed| typed.trim().eq_ignore_ascii_case(word)));
        return word.map(|&word| word.into()).ok_or_else(|| format!("it must be one of {}", words.join(", ")));
    }
    // Some programs write every number with a point.
    let whole =
        value.as_f64().filter(|number| kind == "integer" && number.fract() == 0.0 && (0.0..1e15).contains(number));
    let value = whole.map_or(value, |number| (number as u64).into());
    let (fits, wanted) = match kind {
        "string" => (value.is_string(), "a string"),
        "boolean" => (value.is_boolean(), "true or false"),
        "integer" => (value.is_u64(), "a whole number"),
        "number" => (value.is_number(), "a number"),
        _ => (false, "an object"),
    };
    match (value.as_f64(), schema["minimum"].as_f64(), schema["maximum"].as_f64()) {
        _ if !fits => Err(format!("it must be {wanted}")),
        (Some(number), Some(least), _) if number < least => Err(format!("it must be at least {least}")),
        (Some(number), _, Some(most)) if number > most => Err(format!("it must be at most {most}")),
        _ => Ok(value),
    }
}

fn is_rule_list(schema: &Value) -> bool {
    schema["format"] == "rules" || schema["format"] == "restrictions"
}

/// Objects merge, lists of rules and of hooks add up, and anything else is replaced.
pub fn merge(base: &mut Value, layer: Value, schema: &Value) {
    match (base, layer) {
        (Value::Object(base), Value::Object(layer)) => {
            for (key, value) in layer {
                let schema = schema["properties"].get(&key).unwrap_or(&schema["additionalProperties"]);
                merge(base.entry(key).or_insert(Value::Null), value, schema);
            }
        }
        (Value::Array(base), Value::Array(layer)) if is_rule_list(schema) || schema["format"] == "hooks" => {
            base.extend(layer)
        }
        (base, layer) => *base = layer,
    }
}
