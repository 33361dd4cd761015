//! A server's results, as text and images for a model.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct McpOutput {
    pub text: String,
    /// Encoded as the server sent them, and not yet checked.
    pub images: Vec<Vec<u8>>,
    pub is_error: bool,
}

impl McpOutput {
    pub(crate) fn of_call(result: &Value) -> Self {
        let mut output = Self { is_error: result["isError"] == true, ..Self::default() };
        for block in items(&result["content"]) {
            match string(block, "type") {
                "text" => output.say(string(block, "text")),
                "image" => output.image(string(block, "data")),
                "resource" => output.resource(&block["resource"]),
                "resource_link" => output.say(&format!("[resource] {}", summary(block))),
                kind => output.say(&format!("[{kind} content, which cannot be shown]")),
            }
        }
        // A server is meant to repeat its structured result as text, so both would say it twice.
        if output.text.is_empty() && !result["structuredContent"].is_null() {
            output.say(&result["structuredContent"].to_string());
        }
        output
    }

    pub(crate) fn of_contents(result: &Value) -> Self {
        let mut output = Self::default();
        items(&result["contents"]).for_each(|contents| output.resource(contents));
        output
    }

    pub(crate) fn of_listing(resources: &[Value]) -> Self {
        let mut output = Self::default();
        resources.iter().for_each(|resource| output.say(&summary(resource)));
        if resources.is_empty() {
            output.say("This server has no resources now.");
        }
        output
    }

    fn say(&mut self, text: &str) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.text += text;
    }

    fn image(&mut self, encoded: &str) {
        match BASE64_STANDARD.decode(encoded.split_ascii_whitespace().collect::<String>()) {
            Ok(bytes) => self.images.push(bytes),
            Err(_) => self.say("[an image that is not valid base64]"),
        }
    }

    fn resource(&mut self, contents: &Value) {
        match contents["text"].as_str() {
            Some(text) => self.say(text),
            None if string(contents, "mimeType").starts_with("image/") => self.image(string(contents, "blob")),
            None => self.say(&format!("[binary content, which cannot be shown] {}", summary(contents))),
        }
    }
}

fn summary(resource: &Value) -> String {
    let fields = ["uri", "uriTemplate", "name", "mimeType", "description"].map(|key| string(resource, key));
    fields.into_iter().filter(|field| !field.is_empty()).collect::<Vec<_>>().join(" | ")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn string<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}
