//! Anthropic Messages: writing requests.

mod decode;

use std::borrow::Cow;

use cinnabar_protocol::{Effort, ReasoningMode};
use cinnabar_session::{Block, Brief, Fields, Image, ToolSpec, UserPart, model::Thinking};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::{Adapter, Decoder, List, Options, Scope, bearer, mark_last, preview_header, without_trailing_reasoning};
use crate::Model;

const VERSION: &str = "2026-10-21";
/// The field is required, and every current model allows this much.
const DEFAULT_MAX_TOKENS: u64 = 32_000;
const MIN_BUDGET: u64 = 1024;

pub struct Messages;

#[derive(Serialize)]
struct Message<T> {
    role: &'static str,
    content: Vec<T>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content<'a> {
    Text {
        text: Cow<'a, str>,
    },
    Image {
        source: Value,
    },
    ToolResult {
        tool_use_id: Cow<'a, str>,
        content: ResultContent<'a>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
    },
    ToolUse {
        id: Cow<'a, str>,
        name: &'a str,
        input: &'a RawValue,
        #[serde(flatten)]
        fields: Option<&'a Fields>,
    },
    Thinking {
        thinking: &'a str,
        #[serde(flatten)]
        fields: &'a Fields,
    },
    #[serde(untagged)]
    Verbatim(&'a Fields),
}

#[derive(Serialize)]
#[serde(untagged)]
enum ResultContent<'a> {
    Text(&'a str),
    Blocks(Vec<Content<'a>>),
}

impl Adapter for Messages {
    fn path(&self) -> &'static str {
        "/v1/messages"
    }

    fn headers(&self, model: &Model, key: Option<&str>, previews: &[String]) -> Vec<(&'static str, String)> {
        let provider = &model.provider;
        let is_token = provider.key.as_ref().is_some_and(|(name, _)| Some(name) == provider.quirks.bearer_env.as_ref());
        let key = if is_token { bearer(key) } else { key.map(|key| ("x-api-key", key.to_owned())) };
        let version = ("anthropic-version", VERSION.to_owned());
        [Some(version), key, preview_header("anthropic-beta", previews)].into_iter().flatten().collect()
    }

    fn options(&self, options: &Options<'_>) -> Value {
        let max_tokens = options.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS);
        let mut body = json!({ "model": options.model.id, "stream": true, "max_tokens": max_tokens });
        let kind = options.model.spec.thinking;
        let by_budget = kind.map_or(options.reasoning == Some(ReasoningMode::Enabled), |kind| kind == Thinking::Budget);
        let is_wanted =
            kind.map_or(options.reasoning.is_some() || options.effort.is_some(), |kind| kind != Thinking::None);
        if is_wanted && options.reasoning == Some(ReasoningMode::Disabled) {
            body["thinking"] = json!({ "type": "disabled" });
        } else if is_wanted && !by_budget {
            body["thinking"] = json!({ "type": "adaptive", "display": "summarized" });
        } else if is_wanted && max_tokens >= 2 * MIN_BUDGET {
            body["thinking"] =
                json!({ "type": "enabled", "budget_tokens": budget(options.effort).min(max_tokens / 2) });
        }
        if let Some(effort) = options.effort.filter(|_| !by_budget) {
            body["output_config"] = json!({ "effort": effort });
        }
        body
    }

    fn begin(&self, model: &Model, brief: &Brief) -> serde_json::Result<List> {
        let tool = |tool: &ToolSpec| {
            let mut spec = json!({ "name": tool.name, "description": tool.description, "input_schema": tool.schema });
            if model.provider.quirks.eager_arguments {
                spec["eager_input_streaming"] = true.into();
            }
            spec
        };
        let mut prefix = json!({});
        if !brief.tools.is_empty() {
            prefix["tools"] = json!(mark_last(brief.tools.iter().map(tool), true));
        }
        if !brief.system.trim().is_empty() {
            prefix["system"] = json!(mark_last([text(&brief.system)], true));
        }
        List::after(&prefix, "messages")
    }

    fn user(&self, list: &mut List, parts: &[UserPart], scope: &Scope<'_>) -> serde_json::Result<()> {
        let content = parts.iter().map(|part| match part {
            UserPart::Text(words) => text(words),
            UserPart::Image(picture) => image(picture, scope),
            UserPart::Result { call_id, failed, text: words, images } => {
                // An error result may hold only text.
                let content = if images.is_empty() || *failed {
                    ResultContent::Text(words)
                } else {
                    ResultContent::Blocks(
                        [text(words)].into_iter().chain(images.iter().map(|i| image(i, scope))).collect(),
                    )
                };
                Content::ToolResult { tool_use_id: scope.call_id(call_id), content, is_error: *failed }
            }
        });
        list.push(&Message { role: "user", content: mark_last(content, scope.mark) })
    }

    fn assistant(&self, list: &mut List, blocks: &[Block], scope: &Scope<'_>) -> serde_json::Result<()> {
        let mut content = Vec::new();
        for block in without_trailing_reasoning(blocks) {
            content.push(match block {
                Block::Text { text: words, .. } => text(words),
                Block::Call(call) => Content::ToolUse {
                    id: scope.call_id(&call.id),
                    name: &call.name,
                    input: serde_json::from_str(&call.arguments)?,
                    fields: scope.fields(&call.fields),
                },
                _ if !scope.own => continue,
                Block::Reasoning { fields, .. } if fields.contains_key("data") => Content::Verbatim(fields),
                Block::Reasoning { text, fields } if fields.contains_key("signature") => {
                    Content::Thinking { thinking: text, fields }
                }
                Block::Reasoning { .. } => continue,
                Block::Opaque(fields) => Content::Verbatim(fields),
            });
        }
        list.push(&Message { role: "assistant", content })
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decode::Stream>::default()
    }
}

fn text(text: &str) -> Content<'_> {
    Content::Text { text: text.into() }
}

fn image<'a>(image: &Image, scope: &Scope<'_>) -> Content<'a> {
    match scope.base64(image) {
        Ok(data) => {
            Content::Image { source: json!({ "type": "base64", "media_type": image.media_type, "data": data }) }
        }
        Err(note) => Content::Text { text: note.into() },
    }
}

fn budget(effort: Option<Effort>) -> u64 {
    match effort.unwrap_or(Effort::Medium) {
        Effort::Low => 2048,
        Effort::Medium => 8192,
        Effort::High => 16_384,
        Effort::ExtraHigh => 24_576,
        Effort::Max => 32_000,
    }
}
