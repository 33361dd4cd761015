//! Anthropic Messages: reading the stream.

use cinnabar_protocol::Stop;
use cinnabar_session::{Block, Fields};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Fault, ModelError,
    dialect::{Decoder, Str, parse, take_string},
    draft::Draft,
};

#[derive(Default)]
pub struct Stream {
    /// The provider's index of each block, and ours.
    blocks: Vec<(u64, usize)>,
    /// The input that was neither read from the cache nor written to it.
    uncached: u64,
}

/// Just enough of an event to take a delta, which nearly every event is.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type", borrow)]
    kind: Option<Str<'a>>,
    index: Option<u64>,
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow, alias = "thinking", alias = "partial_json")]
    text: Option<Str<'a>>,
    signature: Option<String>,
}

impl Decoder for Stream {
    fn event(&mut self, data: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        match parse(data) {
            Ok(Event { kind: Some(Str(kind)), index, delta }) if kind == "content_block_delta" => {
                let found = self.blocks.iter().rfind(|(theirs, _)| index.is_none_or(|index| index == *theirs));
                let (Some(&(_, block)), Some(delta)) = (found, delta) else { return Ok(()) };
                if let Some(Str(text)) = delta.text {
                    draft.push(block, &text);
                }
                if let Some(more) = delta.signature.filter(|signature| !signature.is_empty()) {
                    let signature = take_string(draft.fields(block), "signature") + &more;
                    draft.fields(block).insert("signature".into(), signature.into());
                }
                Ok(())
            }
            _ => self.other(parse(data)?, draft),
        }
    }
}

impl Stream {
    fn other(&mut self, event: Value, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => self.report(&event["message"], draft),
            "content_block_start" => {
                let block = start(event["content_block"].as_object().cloned().unwrap_or_default(), draft);
                self.blocks.push((event["index"].as_u64().unwrap_or_default(), block));
            }
            "content_block_delta" => return Err(ModelError::new(Fault::Cut, "the reply holds an unreadable delta")),
            "message_delta" => {
                self.report(&event, draft);
                if let Some(reason) = event["delta"]["stop_reason"].as_str() {
                    draft.stop = Some(stop(reason)?);
                }
            }
            "message_stop" => (draft.whole, draft.closed) = (true, true),
            _ if !event["error"].is_null() => return Err(ModelError::from_stream(&event["error"])),
            _ => {}
        }
        Ok(())
    }

    /// Counts are running totals, so each one that is given replaces the last.
    fn report(&mut self, report: &Value, draft: &mut Draft<'_>) {
        let usage = &mut draft.usage;
        for (name, count) in [
            ("input_tokens", &mut self.uncached),
            ("cache_read_input_tokens", &mut usage.cached_input_tokens),
            ("cache_creation_input_tokens", &mut usage.cache_write_input_tokens),
            ("output_tokens", &mut usage.output_tokens),
        ] {
            *count = report["usage"][name].as_u64().unwrap_or(*count);
        }
        usage.input_tokens =
            self.uncached.saturating_add(usage.cached_input_tokens).saturating_add(usage.cache_write_input_tokens);
        draft.lost_reasoning |= !report["input_transformations"][0].is_null();
    }
}

fn start(mut fields: Fields, draft: &mut Draft<'_>) -> usize {
    let (block, opening) = match fields.get("type").and_then(Value::as_str).unwrap_or_default() {
        "text" => (draft.start_text(Fields::new()), take_string(&mut fields, "text")),
        "thinking" => {
            let opening = take_string(&mut fields, "thinking");
            fields.retain(|key, value| {
                key != "type" && !(key == "signature" && value.as_str().is_none_or(str::is_empty))
            });
            (draft.start_reasoning(fields), opening)
        }
        "redacted_thinking" => (draft.start_reasoning(fields), String::new()),
        "tool_use" => {
            let block = draft.start_call(take_string(&mut fields, "id"), take_string(&mut fields, "name"));
            let whole = fields.shift_remove("input").filter(|input| input.as_object().is_some_and(|i| !i.is_empty()));
            fields.shift_remove("type");
            *draft.fields(block) = fields;
            (block, whole.map(|input| input.to_string()).unwrap_or_default())
        }
        _ => (draft.start(Block::Opaque(fields)), String::new()),
    };
    draft.push(block, &opening);
    block
}

fn stop(reason: &str) -> Result<Stop, ModelError> {
    Ok(match reason {
        "max_tokens" | "model_context_window_exceeded" => Stop::MaxTokens,
        "stop_sequence" => Stop::StopSequence,
        "pause_turn" => Stop::Pause,
        "refusal" => Stop::Refusal,
        "schema_enforcement_failed" => return Err(ModelError::new(Fault::Server, "the reply failed its schema")),
        _ => Stop::EndTurn,
    })
}
