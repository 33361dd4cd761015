//! The wire formats, and what their adapters share.

mod chat;
mod messages;
mod responses;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use cinnabar_protocol::{Effort, ReasoningMode, SessionId};
use cinnabar_session::{Block, Brief, Fields, Image, UserPart, model::Dialect, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Fault, Model, ModelError, Pictures, draft::Draft};

pub fn adapter(dialect: Dialect) -> &'static dyn Adapter {
    match dialect {
        Dialect::Messages => &messages::Messages,
        Dialect::Responses => &responses::Responses,
        Dialect::Chat => &chat::Chat,
    }
}

pub trait Adapter: Sync {
    fn path(&self) -> &'static str;

    fn headers(&self, _: &Model, key: Option<&str>, previews: &[String]) -> Vec<(&'static str, String)> {
        bearer(key).into_iter().chain(preview_header("openai-beta", previews)).collect()
    }

    /// The fields of a request that are no part of its prefix.
    fn options(&self, options: &Options<'_>) -> Value;

    /// The system prompt and the tools, and then the open list of messages.
    fn begin(&self, model: &Model, brief: &Brief) -> serde_json::Result<List>;

    fn user(&self, list: &mut List, parts: &[UserPart], scope: &Scope<'_>) -> serde_json::Result<()>;

    fn assistant(&self, list: &mut List, blocks: &[Block], scope: &Scope<'_>) -> serde_json::Result<()>;

    fn decoder(&self) -> Box<dyn Decoder>;
}

pub trait Decoder: Send {
    /// Takes the data of one server-sent event.
    fn event(&mut self, data: &str, draft: &mut Draft<'_>) -> Result<(), ModelError>;
}

/// What is asked of one call, already fitted to the model.
pub struct Options<'a> {
    pub model: &'a Model,
    pub session: SessionId,
    pub effort: Option<Effort>,
    pub reasoning: Option<ReasoningMode>,
    pub max_tokens: Option<u64>,
}

/// JSON text that ends inside an array.
#[derive(Clone)]
pub struct List {
    pub bytes: Vec<u8>,
    started: bool,
}

impl List {
    /// The members of the object `fields`, and then the start of an array under `key`.
    fn after(fields: &Value, key: &str) -> serde_json::Result<Self> {
        let object = serde_json::to_string(fields)?;
        let members = &object[1..object.len() - 1];
        let comma = if members.is_empty() { "" } else { "," };
        Ok(Self { bytes: format!("{members}{comma}\"{key}\":[").into_bytes(), started: false })
    }

    fn push(&mut self, item: &impl Serialize) -> serde_json::Result<()> {
        if std::mem::replace(&mut self.started, true) {
            self.bytes.push(b',');
        }
        serde_json::to_writer(&mut self.bytes, item)
    }
}

/// What encoding one message needs to know.
pub struct Scope<'a> {
    pub model: &'a Model,
    pub pictures: &'a Pictures,
    /// Whether this model, on this account, wrote the reply (or the calls that these results answer).
    pub own: bool,
    /// Whether the message ends a prefix to cache.
    pub mark: bool,
}

impl Scope<'_> {
    /// A call's id as this provider accepts it. Its own ids go back unchanged.
    fn call_id<'a>(&self, id: &'a str) -> Cow<'a, str> {
        let portable = id.len() <= 40 && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if self.own || portable { id.into() } else { format!("call_{}", text::digest(id.as_bytes())).into() }
    }

    fn fields<'a>(&self, fields: &'a Fields) -> Option<&'a Fields> {
        self.own.then_some(fields)
    }

    /// An image in base64, or else the note that stands in for it.
    fn base64(&self, image: &Image) -> Result<String, String> {
        match self.pictures.get(&image.blob) {
            _ if self.model.max_images() == 0 => Err(image.note("this model reads only text")),
            Some(bytes) => Ok(BASE64_STANDARD.encode(bytes)),
            None => Err(image.note("its saved copy is lost")),
        }
    }

    fn data_url(&self, image: &Image) -> Result<String, String> {
        Ok(format!("data:{};base64,{}", image.media_type, self.base64(image)?))
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum CacheMark {
    Ephemeral,
}

/// A piece of content that may end a cached prefix.
#[derive(Serialize)]
struct Marked<T> {
    #[serde(flatten)]
    content: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<CacheMark>,
}

/// `contents`, the last of them marked if `mark` is set.
fn mark_last<T>(contents: impl IntoIterator<Item = T>, mark: bool) -> Vec<Marked<T>> {
    let mut marked: Vec<_> = contents.into_iter().map(|content| Marked { content, cache_control: None }).collect();
    if let Some(last) = marked.last_mut().filter(|_| mark) {
        last.cache_control = Some(CacheMark::Ephemeral);
    }
    marked
}

/// Providers refuse reasoning that leads to nothing.
fn without_trailing_reasoning(blocks: &[Block]) -> &[Block] {
    &blocks[..blocks.iter().rposition(|block| !matches!(block, Block::Reasoning { .. })).map_or(0, |last| last + 1)]
}

fn bearer(key: Option<&str>) -> Option<(&'static str, String)> {
    key.map(|key| ("authorization", format!("Bearer {key}")))
}

fn preview_header(name: &'static str, previews: &[String]) -> Option<(&'static str, String)> {
    (!previews.is_empty()).then(|| (name, previews.join(",")))
}

/// A string that borrows from the event unless it has escapes. A bare `Cow` inside an `Option` never borrows.
#[derive(Deserialize)]
struct Str<'a>(#[serde(borrow)] Cow<'a, str>);

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, ModelError> {
    let unreadable = |error| ModelError::new(Fault::Cut, format!("the reply holds an unreadable event: {error}"));
    serde_json::from_str(json).map_err(unreadable)
}

/// Takes a string out of a provider's object. Anything else there reads as empty.
fn take_string(fields: &mut Fields, key: &str) -> String {
    match fields.shift_remove(key) {
        Some(Value::String(text)) => text,
        _ => String::new(),
    }
}
