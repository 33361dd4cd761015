//! How models and providers are described. The built-in data and the user's settings share these shapes.

use std::collections::BTreeMap;

use cinnabar_protocol::{Effort, Usage};
use schemars::JsonSchema;
use serde::Deserialize;

/// A model's limits, prices and abilities.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ModelSpec {
    /// Tokens that the model can hold, prompt and reply together.
    #[schemars(range(min = 1))]
    pub context_window: Option<u64>,
    /// Tokens that one reply may use.
    #[schemars(range(min = 1))]
    pub max_output_tokens: Option<u64>,
    pub prices: Option<Prices>,
    /// Images that one request may hold; 0 for a model that reads only text.
    pub max_images: Option<usize>,
    pub thinking: Option<Thinking>,
    /// The efforts that the model accepts. Another effort becomes the nearest of these.
    pub efforts: Option<Vec<Effort>>,
}

impl ModelSpec {
    /// This description, with what it leaves out taken from `base`.
    pub fn over(self, base: Self) -> Self {
        Self {
            context_window: self.context_window.or(base.context_window),
            max_output_tokens: self.max_output_tokens.or(base.max_output_tokens),
            prices: self.prices.or(base.prices),
            max_images: self.max_images.or(base.max_images),
            thinking: self.thinking.or(base.thinking),
            efforts: self.efforts.or(base.efforts),
        }
    }
}

/// How a model thinks: `none`; within a token `budget`; by effort, which can be switched off (`optional`) or not (`always`).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Thinking {
    None,
    Budget,
    Optional,
    Always,
}

/// US dollars per million tokens.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Prices {
    #[schemars(range(min = 0))]
    pub input: f64,
    #[schemars(range(min = 0))]
    pub output: f64,
    /// The input price, if not given.
    #[schemars(range(min = 0))]
    pub cache_read: Option<f64>,
    /// The input price, if not given.
    #[schemars(range(min = 0))]
    pub cache_write: Option<f64>,
    pub step: Option<PriceStep>,
}

/// A long prompt costs more: past `above` input tokens, the input and output prices are multiplied by these.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PriceStep {
    pub above: u64,
    #[schemars(range(min = 0))]
    pub input: f64,
    #[schemars(range(min = 0))]
    pub output: f64,
}

impl Prices {
    pub fn cost(&self, usage: &Usage) -> f64 {
        let (read, written) = (usage.cached_input_tokens, usage.cache_write_input_tokens);
        let input = usage.input_tokens.saturating_sub(read).saturating_sub(written) as f64 * self.input
            + read as f64 * self.cache_read.unwrap_or(self.input)
            + written as f64 * self.cache_write.unwrap_or(self.input);
        let output = usage.output_tokens as f64 * self.output;
        match self.step.as_ref().filter(|step| usage.input_tokens > step.above) {
            Some(step) => (input * step.input + output * step.output) / 1e6,
            None => (input + output) / 1e6,
        }
    }
}

/// An endpoint of your own, or changes to the built-in provider of the same name.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProviderSpec {
    /// For `messages`, without `/v1`; for the other dialects, with it.
    pub base_url: Option<String>,
    pub dialect: Option<Dialect>,
    /// Sent with each request.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// The environment variable that holds the key.
    pub key_env: Option<String>,
    /// A shell command that prints the key.
    pub key_command: Option<String>,
    /// The models that it serves, by id.
    #[serde(default)]
    pub models: BTreeMap<String, ModelSpec>,
}

/// The wire format: Anthropic `messages`, OpenAI `responses`, or `chat` completions (the default).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Dialect {
    Messages,
    Responses,
    #[default]
    Chat,
}
