//! An MCP server's form, put to the windows as one question for each field.

use async_trait::async_trait;
use cinnabar_mcp::{Elicitation, ElicitationAnswer, ElicitationKind, Elicitor};
use cinnabar_protocol::{
    InputId,
    standing::{Answer, Ask, Choice, Question},
};
use cinnabar_session::text;
use serde_json::{Map, Value, json};

use super::Gallery;
use crate::Shape;

const WORDS_CHARS: usize = 400;
/// Each has a digit, and so has the option to type.
const MAX_OPTIONS: usize = 8;
const AGREE: &str = "Yes";

/// One property of a form's schema.
struct Field<'a> {
    name: &'a str,
    schema: &'a Value,
    is_required: bool,
}

fn in_a_line(words: &str) -> String {
    text::headline(&text::one_line(words), WORDS_CHARS)
}

fn shown(value: &Value) -> String {
    in_a_line(&value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

fn question(question: String, labels: impl IntoIterator<Item = String>, takes_several: bool) -> Question {
    let options = labels.into_iter().map(|label| Choice { label, description: None }).collect();
    Question { question, options, takes_several }
}

impl Field<'_> {
    fn is_list(&self) -> bool {
        self.schema["type"] == "array"
    }

    /// The label and the value of each, if it has a fixed set.
    fn choices(&self) -> Vec<(String, Value)> {
        let schema = if self.is_list() { &self.schema["items"] } else { self.schema };
        if schema["type"] == "boolean" {
            return vec![(AGREE.to_owned(), json!(true)), ("No".to_owned(), json!(false))];
        }
        let list = |key: &str| schema[key].as_array().into_iter().flatten();
        let plain = list("enum").enumerate().map(|(at, value)| (&schema["enumNames"][at], value));
        let titled = list("oneOf").chain(list("anyOf")).map(|choice| (&choice["title"], &choice["const"]));
        let label = |title: &Value, value: &Value| shown(if title.is_string() { title } else { value });
        plain.chain(titled).map(|(title, value)| (label(title, value), value.clone())).collect()
    }

    /// The option that gives no value of the user's own.
    fn pass(&self) -> Option<String> {
        let default = self.schema.get("default").map(|value| format!("Keep {}", shown(value)));
        default.or_else(|| (!self.is_required).then(|| "Leave it out".to_owned()))
    }

    fn question(&self, opening: &str) -> Question {
        let mut labels = Vec::from_iter(self.choices().into_iter().map(|(label, _)| label));
        let mut words = format!("{opening} {}", in_a_line(self.schema["title"].as_str().unwrap_or(self.name)));
        words.extend(self.schema["description"].as_str().map(|about| format!(" ({})", in_a_line(about))));
        if labels.len() >= MAX_OPTIONS {
            words += &format!(", of: {}", in_a_line(&std::mem::take(&mut labels).join(", ")));
        }
        question(words, labels.into_iter().chain(self.pass()), self.is_list())
    }

    /// `None` leaves the field out.
    fn read(&self, answer: &str) -> Result<Option<Value>, String> {
        if self.pass().is_some_and(|pass| pass == answer) {
            return Ok(self.schema.get("default").cloned());
        }
        let (choices, answer) = (self.choices(), answer.trim());
        let value = if self.is_list() {
            let ticked = format!(", {answer}, ");
            let chosen = choices.into_iter().filter(|(label, _)| ticked.contains(&format!(", {label}, ")));
            let chosen = Vec::from_iter(chosen.map(|(_, value)| value));
            (!chosen.is_empty()).then(|| chosen.into()).ok_or("it names none of the choices")?
        } else if let Some((_, value)) = choices.into_iter().find(|(label, _)| label.eq_ignore_ascii_case(answer)) {
            value
        } else if self.schema["type"] == "string" {
            json!(answer)
        } else {
            serde_json::from_str(answer).unwrap_or_else(|_| json!(answer))
        };
        match self.schema.as_object().and_then(|schema| Shape::new(schema.clone()).ok()) {
            Some(shape) => shape.check(&value.to_string()).map(Some).map_err(|why| why.replace("at /: ", "")),
            None => Ok(Some(value)),
        }
    }
}

impl Gallery {
    /// `None` if the user declines.
    async fn inquire(&self, question: Question) -> Option<String> {
        let now = self.session.get().and_then(std::sync::Weak::upgrade).map(|session| session.journal.now());
        self.room().scene.asked_at = now.unwrap_or_default();
        let (call_id, questions) = (InputId::generate().0, vec![question]);
        let (asker, tool, input, reason, grants, patch) = Default::default();
        match self.put(&Ask { call_id, asker, tool, input, reason, grants, patch, questions }).await? {
            Answer::Answers(mut answers) => answers.pop(),
            _ => None,
        }
    }

    async fn confirm(&self, words: String) -> Option<()> {
        let answer = self.inquire(question(words, [AGREE, "No"].map(str::to_owned), false)).await?;
        answer.trim().eq_ignore_ascii_case(AGREE).then_some(())
    }

    async fn fill_in(&self, opening: &str, schema: &Value) -> Option<Map<String, Value>> {
        let Some(properties) = schema["properties"].as_object().filter(|all| !all.is_empty()) else {
            return self.confirm(opening.to_owned()).await.map(|()| Map::new());
        };
        let mut content = Map::new();
        for (at, (name, own)) in properties.iter().enumerate() {
            let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            let field = Field { name, schema: own, is_required };
            let mut asked = field.question(&format!("{opening} · {} of {}:", at + 1, properties.len()));
            let words = asked.question.clone();
            let value = loop {
                match field.read(&self.inquire(asked.clone()).await?) {
                    Ok(value) => break value,
                    Err(why) => asked.question = format!("{words} · Not taken: {}", in_a_line(&why)),
                }
            };
            content.extend(value.map(|value| (name.clone(), value)));
        }
        Some(content)
    }
}

#[async_trait]
impl Elicitor for Gallery {
    async fn elicit(&self, Elicitation { server, message, kind }: Elicitation) -> ElicitationAnswer {
        let opening = format!("The MCP server {server} asks: {}", in_a_line(&message));
        let content = match kind {
            ElicitationKind::Form { schema } => self.fill_in(&opening, &schema).await.map(Some),
            ElicitationKind::Url { url, .. } => {
                self.confirm(format!("{opening} · Will you open {} ?", text::one_line(&url))).await.map(|()| None)
            }
        };
        content.map_or(ElicitationAnswer::Decline, ElicitationAnswer::Accept)
    }

    /// The question is off the screen once it is answered, so there is nothing to take back.
    fn completed(&self, _server: &str, _elicitation_id: &str) {}
}
