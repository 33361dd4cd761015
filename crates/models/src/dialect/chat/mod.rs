//! Chat Completions and its look-alikes: writing requests.

mod decode;

use std::borrow::Cow;

use cinnabar_protocol::ReasoningMode;
use cinnabar_session::{Block, Brief, Fields, Image, ToolSpec, UserPart, model::Thinking};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Adapter, Decoder, List, Marked, Options, Scope, mark_last};
use crate::Model;

/// In a reasoning block's fields, the name of the field in which its text arrived. The rest go back as they are.
const TEXT_FIELD: &str = "text_field";

pub struct Chat;

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Message<'a> {
    System {
        content: Content<'a>,
    },
    User {
        content: Content<'a>,
    },
    Tool {
        tool_call_id: Cow<'a, str>,
        content: Content<'a>,
    },
    Assistant {
        content: Option<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<ToolCall<'a>>,
        #[serde(flatten)]
        fields: Fields,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Marked<Part<'a>>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    Text { text: Cow<'a, str> },
    ImageUrl { image_url: Value },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ToolCall<'a> {
    id: Cow<'a, str>,
    function: Function<'a>,
    #[serde(flatten)]
    fields: &'a Fields,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: &'a str,
}

impl Adapter for Chat {
    fn path(&self) -> &'static str {
        "/chat/completions"
    }

    fn options(&self, options: &Options<'_>) -> Value {
        let quirks = &options.model.provider.quirks;
        let mut body =
            json!({ "model": options.model.id, "stream": true, "stream_options": { "include_usage": true } });
        if let Some(tokens) = options.max_tokens {
            body[quirks.max_tokens_field.as_deref().unwrap_or("max_tokens")] = tokens.into();
        }
        match (options.reasoning, options.effort) {
            _ if options.model.spec.thinking == Some(Thinking::None) => {}
            (Some(ReasoningMode::Disabled), _) => match &quirks.thinking_off {
                Some(fields) => fields.iter().for_each(|(key, value)| body[key] = value.clone()),
                None => body["reasoning_effort"] = "none".into(),
            },
            (_, Some(effort)) if quirks.nested_effort => body["reasoning"] = json!({ "effort": effort }),
            (_, Some(effort)) => body["reasoning_effort"] = json!(effort),
            (_, None) => {}
        }
        body
    }

    fn begin(&self, model: &Model, brief: &Brief) -> serde_json::Result<List> {
        let tool = |ToolSpec { name, description, schema }: &ToolSpec| json!({ "type": "function", "function": { "name": name, "description": description, "parameters": schema } });
        let tools: Vec<Value> = brief.tools.iter().map(tool).collect();
        let mut list = List::after(&if tools.is_empty() { json!({}) } else { json!({ "tools": tools }) }, "messages")?;
        if !brief.system.trim().is_empty() {
            list.push(&Message::System { content: content(vec![text(&brief.system)], model, true) })?;
        }
        Ok(list)
    }

    fn user(&self, list: &mut List, parts: &[UserPart], scope: &Scope<'_>) -> serde_json::Result<()> {
        // A tool message holds only text, so its images follow in a user message.
        let mut rest = Vec::new();
        for (place, part) in (1..).zip(parts) {
            match part {
                UserPart::Text(words) => rest.push(text(words)),
                UserPart::Image(picture) => rest.push(image(picture, scope)),
                UserPart::Result { call_id, text: words, images, .. } => {
                    rest.extend(images.iter().map(|picture| image(picture, scope)));
                    let mark = scope.mark && place == parts.len() && rest.is_empty();
                    let content = content(vec![text(words)], scope.model, mark);
                    list.push(&Message::Tool { tool_call_id: scope.call_id(call_id), content })?;
                }
            }
        }
        if rest.is_empty() {
            return Ok(());
        }
        list.push(&Message::User { content: content(rest, scope.model, scope.mark) })
    }

    fn assistant(&self, list: &mut List, blocks: &[Block], scope: &Scope<'_>) -> serde_json::Result<()> {
        let quirks = &scope.model.provider.quirks;
        let (mut content, mut tool_calls, mut fields) = (None::<String>, Vec::new(), Fields::new());
        for block in blocks {
            match block {
                Block::Text { text, .. } => content.get_or_insert_default().push_str(text),
                Block::Call(call) => tool_calls.push(ToolCall {
                    id: scope.call_id(&call.id),
                    function: Function { name: &call.name, arguments: &call.arguments },
                    fields: scope.fields(&call.fields).unwrap_or(&quirks.foreign_call_fields),
                }),
                Block::Reasoning { text, fields: own } if scope.own => {
                    fields.extend(own.clone());
                    if let Some(Value::String(name)) = fields.shift_remove(TEXT_FIELD) {
                        fields.insert(name, text.clone().into());
                    }
                }
                Block::Reasoning { .. } | Block::Opaque(_) => {}
            }
        }
        if let Some(name) = &quirks.required_reasoning_field {
            fields.entry(name).or_insert("".into());
        }
        list.push(&Message::Assistant { content, tool_calls, fields })
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decode::Stream>::default()
    }
}

/// A plain string wherever one will do, since not every server takes parts.
fn content<'a>(parts: Vec<Part<'a>>, model: &Model, mark: bool) -> Content<'a> {
    let takes_marks = model.provider.quirks.cache_marks_for.as_ref().is_some_and(|start| model.id.starts_with(start));
    let as_text = |part: &Part<'a>| match part {
        Part::Text { text } if !takes_marks => Some(text.clone()),
        _ => None,
    };
    match parts.iter().map(as_text).collect::<Option<Vec<_>>>() {
        Some(mut texts) if texts.len() == 1 => Content::Text(texts.remove(0)),
        Some(texts) => Content::Text(texts.join("\n\n").into()),
        None => Content::Parts(mark_last(parts, mark && takes_marks)),
    }
}

fn text(text: &str) -> Part<'_> {
    Part::Text { text: text.into() }
}

fn image<'a>(image: &Image, scope: &Scope<'_>) -> Part<'a> {
    match scope.data_url(image) {
        Ok(url) => Part::ImageUrl { image_url: json!({ "url": url }) },
        Err(note) => Part::Text { text: note.into() },
    }
}
