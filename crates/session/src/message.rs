//! What people and models say, in a form that no provider owns.

use std::fmt;

use cinnabar_protocol::{MessageId, Stop, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A provider's own fields on a block, such as a signature. They go back to that provider unchanged.
pub type Fields = Map<String, Value>;

/// Names a blob by the BLAKE3 hash of its bytes.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct BlobId(String);

impl BlobId {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).to_string())
    }
}

impl TryFrom<String> for BlobId {
    type Error = blake3::HexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        blake3::Hash::from_hex(&text).map(|_| Self(text))
    }
}

impl fmt::Display for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An image, already scaled to fit every provider.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub name: String,
    pub media_type: String,
    pub blob: BlobId,
}

impl Image {
    /// What the model reads in place of an image that it cannot be sent.
    pub fn note(&self, why: &str) -> String {
        format!("[image {} left out: {why}]", self.name)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(String),
    Image(Image),
}

impl Part {
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Image(_) => None,
        }
    }
}

/// Who wrote a reply. Reasoning and provider fields go back to the same origin only.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// `provider/id`.
    pub model: String,
    /// A short hash of the endpoint and the key.
    pub account: String,
}

/// One whole response of a model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub id: MessageId,
    pub origin: Origin,
    pub blocks: Vec<Block>,
    pub stop: Stop,
    pub usage: Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
}

impl Reply {
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.blocks.iter().filter_map(Block::as_call)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        fields: Fields,
    },
    Reasoning {
        text: String,
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        fields: Fields,
    },
    Call(Call),
    /// A kind of block that only its provider understands.
    Opaque(Fields),
}

impl Block {
    pub fn as_call(&self) -> Option<&Call> {
        match self {
            Self::Call(call) => Some(call),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// Unique in the session.
    pub id: String,
    pub name: String,
    /// A JSON object, as the model wrote it.
    pub arguments: String,
    /// What the model wrote, when that was no JSON object. Such a call never runs, and its `arguments` are `{}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broken: Option<String>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub fields: Fields,
}

impl Call {
    pub fn input(&self) -> Map<String, Value> {
        serde_json::from_str(&self.arguments).unwrap_or_default()
    }
}
