//! OpenAI Responses: reading the stream.

use cinnabar_protocol::{Stop, Usage};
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
    /// One for each block of the draft, in the same order.
    items: Vec<Item>,
}

struct Item {
    index: Option<u64>,
    /// Its `id` and its `call_id`. llama.cpp sends no index, and points to a call by the second.
    names: [Option<String>; 2],
    done: bool,
}

/// Just enough of an event to take a delta, which nearly every event is.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type", borrow)]
    kind: Str<'a>,
    output_index: Option<u64>,
    #[serde(borrow)]
    item_id: Option<Str<'a>>,
    #[serde(borrow)]
    delta: Str<'a>,
}

impl Decoder for Stream {
    fn event(&mut self, data: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        let Ok(Event { kind, output_index, item_id, delta }) = serde_json::from_str(data) else {
            return self.other(&parse(data)?, draft);
        };
        let is_content = matches!(
            kind.0.trim_start_matches("response.").trim_end_matches(".delta"),
            "output_text" | "refusal" | "reasoning_summary_text" | "reasoning_text" | "function_call_arguments"
        );
        if let Some(block) = self.find(output_index, item_id.as_ref().map(|id| &*id.0)).filter(|_| is_content) {
            draft.push(block, &delta.0);
        }
        Ok(())
    }
}

impl Stream {
    fn other(&mut self, event: &Value, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        let (index, item, response) = (event["output_index"].as_u64(), &event["item"], &event["response"]);
        match event["type"].as_str().unwrap_or_default() {
            "response.output_item.added" => drop(self.start(index, item, draft)),
            "response.output_item.done" => self.settle(index, item, draft),
            "response.reasoning_summary_part.added" if event["summary_index"].as_u64() > Some(0) => {
                self.find(index, event["item_id"].as_str()).into_iter().for_each(|block| draft.push(block, "\n\n"));
            }
            "response.completed" | "response.incomplete" => return self.finish(response, draft),
            "response.failed" => return Err(ModelError::from_stream(&response["error"])),
            _ if !event["error"].is_null() => return Err(ModelError::from_stream(&event["error"])),
            "error" => return Err(ModelError::from_stream(event)),
            _ => {}
        }
        Ok(())
    }

    /// The unfinished item that an event is about.
    fn find(&self, index: Option<u64>, name: Option<&str>) -> Option<usize> {
        self.items.iter().rposition(|item| {
            !item.done
                && match (index, name) {
                    (Some(_), _) if item.index.is_some() => item.index == index,
                    (_, Some(name)) => item.names.iter().flatten().any(|own| own == name),
                    (_, None) => true,
                }
        })
    }

    fn start(&mut self, index: Option<u64>, item: &Value, draft: &mut Draft<'_>) -> usize {
        let string = |key: &str| item[key].as_str().map(str::to_owned);
        self.items.push(Item { index, names: [string("id"), string("call_id")], done: false });
        match item["type"].as_str().unwrap_or_default() {
            "message" => draft.start_text(Fields::new()),
            "reasoning" => draft.start_reasoning(Fields::new()),
            "function_call" => {
                draft.start_call(string("call_id").unwrap_or_default(), string("name").unwrap_or_default())
            }
            _ => draft.start(Block::Opaque(Fields::new())),
        }
    }

    /// The finished item outranks its deltas.
    fn settle(&mut self, index: Option<u64>, item: &Value, draft: &mut Draft<'_>) {
        let name = item["call_id"].as_str().or(item["id"].as_str());
        let block = self.find(index, name).unwrap_or_else(|| self.start(index, item, draft));
        self.items[block].done = true;
        let mut fields = item.as_object().cloned().unwrap_or_default();
        let text = match &mut draft.blocks[block] {
            Block::Reasoning { .. } => joined(&item["summary"], "\n\n").or_else(|| joined(&item["content"], "")),
            Block::Opaque(_) => None,
            Block::Text { .. } => {
                if item["content"][0]["type"] == "refusal" {
                    draft.stop = Some(Stop::Refusal);
                }
                keep_own(&mut fields);
                joined(&item["content"], "")
            }
            Block::Call(call) => {
                (call.id, call.name) = (take_string(&mut fields, "call_id"), take_string(&mut fields, "name"));
                keep_own(&mut fields);
                item["arguments"].as_str().map(str::to_owned)
            }
        };
        *draft.fields(block) = fields;
        text.into_iter().for_each(|text| draft.settle(block, text));
    }

    fn finish(&mut self, response: &Value, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        let only_here = self.items.is_empty();
        for (index, item) in (0..).zip(response["output"].as_array().into_iter().flatten()) {
            let is_same = |known: &Item| known.names[0].is_some() && known.names[0].as_deref() == item["id"].as_str();
            match self.items.iter().position(is_same) {
                // Azure sends this only now.
                Some(block) if item["encrypted_content"].is_string() && self.items[block].done => {
                    let content = draft.fields(block).entry("encrypted_content").or_insert(Value::Null);
                    if content.is_null() {
                        content.clone_from(&item["encrypted_content"]);
                    }
                }
                Some(block) if !self.items[block].done => self.settle(self.items[block].index, item, draft),
                None if only_here => self.settle(Some(index), item, draft),
                _ => {}
            }
        }
        draft.stop = match response["incomplete_details"]["reason"].as_str() {
            Some("content_filter") => Some(Stop::Refusal),
            Some("reasoning_deadline_exceeded") => {
                return Err(ModelError::new(Fault::Server, "reasoning ran out of time"));
            }
            Some(_) => Some(Stop::MaxTokens),
            None => draft.stop,
        };
        let usage = &response["usage"];
        let count = |count: &Value| count.as_u64().unwrap_or_default();
        draft.usage = Usage {
            input_tokens: count(&usage["input_tokens"]),
            cached_input_tokens: count(&usage["input_tokens_details"]["cached_tokens"]),
            cache_write_input_tokens: count(&usage["input_tokens_details"]["cache_write_tokens"]),
            output_tokens: count(&usage["output_tokens"]),
            reasoning_output_tokens: usage["output_tokens_details"]["reasoning_tokens"].as_u64(),
        };
        draft.lost_reasoning = !response["input_transformations"][0].is_null();
        (draft.whole, draft.closed) = (true, true);
        Ok(())
    }
}

/// Leaves the fields that the block itself does not hold, as they are to be sent back.
fn keep_own(fields: &mut Fields) {
    fields.retain(|key, value| !value.is_null() && !["type", "role", "content", "arguments"].contains(&&key[..]));
    fields.insert("status".into(), "completed".into());
}

fn joined(parts: &Value, separator: &str) -> Option<String> {
    let texts = parts.as_array()?.iter().filter_map(|part| part["text"].as_str().or(part["refusal"].as_str()));
    Some(texts.collect::<Vec<_>>().join(separator)).filter(|text| !text.is_empty())
}
