//! Structured output: a JSON Schema that a turn's answer must meet.

use cinnabar_protocol::rpc::RpcError;
use cinnabar_session::{Fields, text};
use serde_json::Value;

const MAX_SCHEMA_BYTES: usize = 256 * 1024;
const QUOTED_PROBLEMS: usize = 10;

#[derive(Debug, Clone)]
pub struct Shape {
    /// As the model reads it.
    pub(crate) text: String,
    validator: std::sync::Arc<jsonschema::Validator>,
}

impl Shape {
    /// A reference to another document is an error: none is ever fetched.
    pub fn new(schema: Fields) -> Result<Self, RpcError> {
        let bad = |path: &str, why: String| {
            let path = ["schema"].into_iter().chain(path.split('/').filter(|step| !step.is_empty()));
            RpcError::invalid(path.map(str::to_owned).collect(), why)
        };
        let schema = Value::from(schema);
        let text = schema.to_string();
        if text.len() > MAX_SCHEMA_BYTES {
            return Err(bad("", "it is over the limit of 256 KiB".to_owned()));
        }
        text::check_nesting(text.as_bytes()).map_err(|why| bad("", format!("it {why}")))?;
        let validator = jsonschema::validator_for(&schema)
            .map_err(|error| bad(error.instance_path().as_str(), text::headline(&error.to_string(), 300)))?;
        Ok(Self { text, validator: validator.into() })
    }

    /// The value in an answer, or what is wrong with it.
    pub(crate) fn check(&self, answer: &str) -> Result<Value, String> {
        // Models fence JSON however they are asked, and some put a sentence before the fence.
        let fenced =
            || answer.trim_end().strip_suffix("```")?.split_once("```")?.1.split_once('\n').map(|(_, json)| json);
        text::check_nesting(answer.as_bytes()).map_err(|why| format!("it {why}"))?;
        let value: Value = serde_json::from_str(answer)
            .or_else(|error| fenced().map_or(Err(error), serde_json::from_str))
            .map_err(|error| format!("it is not JSON ({error})"))?;
        let describe = |error: jsonschema::ValidationError<'_>| {
            format!(
                "at /{}: {}",
                error.instance_path().as_str().trim_start_matches('/'),
                text::headline(&error.to_string(), 200)
            )
        };
        let problems: Vec<String> = self.validator.iter_errors(&value).take(QUOTED_PROBLEMS).map(describe).collect();
        if problems.is_empty() { Ok(value) } else { Err(problems.join("; ")) }
    }
}
