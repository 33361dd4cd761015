//! Chat Completions and its look-alikes: reading the stream.

use cinnabar_protocol::{Stop, Usage};
use cinnabar_session::{Block, Fields};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::TEXT_FIELD;
use crate::{
    Fault, ModelError,
    dialect::{Decoder, Str, parse, take_string},
    draft::Draft,
};

#[derive(Default)]
pub struct Stream {
    text: Option<usize>,
    reasoning: Option<usize>,
    /// The provider's index of each call, and its block.
    calls: Vec<(Option<u64>, usize)>,
}

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Value>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    finish_reason: Option<String>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Option<Str<'a>>,
    refusal: Option<Str<'a>>,
    reasoning_content: Option<Str<'a>>,
    reasoning: Option<Str<'a>>,
    reasoning_details: Option<Vec<Fields>>,
    extra_content: Option<Value>,
    tool_calls: Option<Vec<Fields>>,
}

impl Decoder for Stream {
    fn event(&mut self, data: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        if data == "[DONE]" {
            (draft.whole, draft.closed) = (true, true);
            return Ok(());
        }
        let mut chunk: Chunk<'_> = parse(data)?;
        let mut choice = chunk.choices.take().into_iter().flatten().next();
        if let Some(error) = chunk.error.or_else(|| choice.as_mut()?.error.take()) {
            return Err(ModelError::from_stream(&error));
        }
        if let Some(usage) = chunk.usage {
            (draft.usage, draft.cost_usd) = (tokens(&usage), usage["cost"].as_f64());
        }
        let Some(Choice { delta, finish_reason, .. }) = choice else { return Ok(()) };
        if let Some(delta) = delta {
            self.take(delta, draft);
        }
        if let Some(reason) = finish_reason.filter(|reason| !reason.is_empty()) {
            (draft.stop, draft.whole) = (draft.stop.or(Some(stop(&reason)?)), true);
        }
        Ok(())
    }
}

impl Stream {
    fn take(&mut self, delta: Delta<'_>, draft: &mut Draft<'_>) {
        let thoughts = [("reasoning_content", delta.reasoning_content), ("reasoning", delta.reasoning)];
        if let Some((name, Some(Str(text)))) = thoughts.into_iter().find(|(_, text)| has_text(text)) {
            let block = self.reasoning(draft);
            if !draft.fields(block).contains_key(TEXT_FIELD) {
                draft.fields(block).insert(TEXT_FIELD.into(), name.into());
            }
            draft.push(block, &text);
        }
        for detail in delta.reasoning_details.into_iter().flatten() {
            let block = self.reasoning(draft);
            if let Value::Array(details) =
                draft.fields(block).entry("reasoning_details").or_insert(Value::Array(vec![]))
            {
                merge_detail(details, detail);
            }
        }
        if let Some(extra) = delta.extra_content {
            let block = self.reasoning(draft);
            draft.fields(block).insert("extra_content".into(), extra);
        }
        if has_text(&delta.refusal) {
            draft.stop = Some(Stop::Refusal);
        }
        for Str(text) in [delta.content, delta.refusal].into_iter().filter(has_text).flatten() {
            let block = *self.text.get_or_insert_with(|| draft.start_text(Fields::new()));
            draft.push(block, &text);
        }
        delta.tool_calls.into_iter().flatten().for_each(|piece| self.call_piece(piece, draft));
    }

    fn reasoning(&mut self, draft: &mut Draft<'_>) -> usize {
        *self.reasoning.get_or_insert_with(|| draft.start_reasoning(Fields::new()))
    }

    fn call_piece(&mut self, mut piece: Fields, draft: &mut Draft<'_>) {
        let index = piece.shift_remove("index").and_then(|index| index.as_u64());
        let id = take_string(&mut piece, "id");
        let function = piece.shift_remove("function").unwrap_or_default();
        let name = function["name"].as_str().unwrap_or_default();
        let arguments = match &function["arguments"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            whole => whole.to_string(),
        };
        let block = self.continued(index, &id, name, &arguments, draft).unwrap_or_else(|| {
            let block = draft.start_call(id, name.to_owned());
            self.calls.push((index, block));
            block
        });
        if let Block::Call(call) = &mut draft.blocks[block] {
            if call.name.is_empty() {
                name.clone_into(&mut call.name);
            }
            call.fields.extend(piece.into_iter().filter(|(key, value)| key != "type" && !value.is_null()));
        }
        draft.push(block, &arguments);
    }

    /// The block of the call that a piece belongs to, unless it starts a new one.
    fn continued(&self, index: Option<u64>, id: &str, name: &str, arguments: &str, draft: &Draft<'_>) -> Option<usize> {
        let at_index = self.calls.iter().rev().filter(|(theirs, _)| index.is_none() || *theirs == index);
        let mut calls = at_index.filter_map(|&(_, block)| Some((block, draft.blocks[block].as_call()?)));
        let (block, call) = calls.find(|(_, call)| id.is_empty() || call.id == id)?;
        // Some servers send whole calls that share an index and an id, or have neither.
        let is_another = !name.is_empty()
            && arguments.starts_with('{')
            && serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok();
        (!is_another).then_some(block)
    }
}

fn has_text(text: &Option<Str<'_>>) -> bool {
    text.as_ref().is_some_and(|text| !text.0.is_empty())
}

/// OpenRouter streams one entry of text in many pieces. Encrypted entries are whole, and stay apart.
fn merge_detail(details: &mut Vec<Value>, detail: Fields) {
    let is_same = |last: &&mut Fields| ["type", "index"].iter().all(|&key| last.get(key) == detail.get(key));
    let last = details.last_mut().and_then(Value::as_object_mut).filter(is_same);
    let Some(last) = last.filter(|_| !detail.contains_key("data")) else { return details.push(detail.into()) };
    for (key, value) in detail {
        match (last.get_mut(&key), value) {
            (Some(Value::String(text)), Value::String(more)) if key == "text" || key == "summary" => {
                text.push_str(&more)
            }
            (_, Value::Null) => {}
            (Some(_), Value::String(blank)) if blank.is_empty() => {}
            (_, value) => drop(last.insert(key, value)),
        }
    }
}

fn tokens(usage: &Value) -> Usage {
    let details = &usage["prompt_tokens_details"];
    Usage {
        input_tokens: usage["prompt_tokens"].as_u64().unwrap_or_default(),
        cached_input_tokens: details["cached_tokens"]
            .as_u64()
            .or(usage["prompt_cache_hit_tokens"].as_u64())
            .unwrap_or_default(),
        cache_write_input_tokens: details["cache_write_tokens"].as_u64().unwrap_or_default(),
        output_tokens: usage["completion_tokens"].as_u64().unwrap_or_default(),
        reasoning_output_tokens: usage["completion_tokens_details"]["reasoning_tokens"].as_u64(),
    }
}

fn stop(reason: &str) -> Result<Stop, ModelError> {
    match reason {
        "length" => Ok(Stop::MaxTokens),
        "content_filter" => Ok(Stop::Refusal),
        "error" | "insufficient_system_resource" => {
            Err(ModelError::new(Fault::Server, format!("the reply ended with `{reason}`")))
        }
        _ => Ok(Stop::EndTurn),
    }
}
