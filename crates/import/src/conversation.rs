//! A conversation in the terms that every agent shares. Each result is put with its call, wherever it was written.

use std::collections::HashMap;

use cinnabar_protocol::facts::TodoStatus;
use cinnabar_session::Todo;
use serde::Serialize;
use serde_json::Value;

use crate::lines::{list, owned, words};

/// A step and its time, if that is known.
pub type Timed = (Option<i64>, Step);

#[derive(Default)]
pub struct Conversation {
    /// What its agent calls it.
    pub id: Option<String>,
    pub folder: Option<String>,
    pub title: Option<String>,
    pub todos: Vec<Todo>,
    pub steps: Vec<Timed>,
    /// What could not be read.
    pub troubles: Vec<String>,
    /// The time and the model of the steps that come next.
    pub at: Option<i64>,
    pub model: String,
    /// The step and the block of each call that has no result yet.
    open: HashMap<String, (usize, usize)>,
    /// The last step is a reply that can still grow.
    is_replying: bool,
}

#[derive(Clone, Serialize)]
pub enum Step {
    Prompt(Vec<Piece>),
    Reply {
        model: String,
        blocks: Vec<Said>,
    },
    /// Something that the agent told its model.
    Note(String),
    /// A command of the agent's own, which its model did not answer.
    Command {
        line: String,
        answer: String,
    },
    /// The context is this summary from here on, and then those steps.
    Compacted {
        summary: String,
        kept: Vec<Step>,
    },
    Cleared,
}

#[derive(Clone, Serialize)]
pub enum Piece {
    Text(String),
    /// In base64.
    Image(String),
}

#[derive(Clone, Serialize)]
pub enum Said {
    Text(String),
    Reasoning(String),
    Call { tool: String, input: Value, result: Option<Answer> },
}

#[derive(Clone, Serialize)]
pub struct Answer {
    pub failed: bool,
    pub content: Vec<Piece>,
}

impl Conversation {
    pub fn push(&mut self, step: Step) {
        self.is_replying = false;
        self.steps.push((self.at, step));
    }

    pub fn prompt(&mut self, mut content: Vec<Piece>) {
        content.retain(|piece| !matches!(piece, Piece::Text(text) if text.trim().is_empty()));
        if !content.is_empty() {
            self.push(Step::Prompt(content));
        }
    }

    pub fn note(&mut self, text: &str) {
        if !text.trim().is_empty() {
            self.push(Step::Note(text.to_owned()));
        }
    }

    pub fn text(&mut self, text: &Value) {
        if let Some(text) = owned(text) {
            self.say(Said::Text(text));
        }
    }

    pub fn reasoning(&mut self, text: &Value) {
        if let Some(text) = owned(text) {
            self.say(Said::Reasoning(text));
        }
    }

    /// Adds to the reply that is being written, or starts one. Returns the block's place.
    fn say(&mut self, block: Said) -> (usize, usize) {
        let count = self.steps.len();
        if let Some((_, Step::Reply { blocks, .. })) = self.steps.last_mut().filter(|_| self.is_replying) {
            blocks.push(block);
            return (count - 1, blocks.len() - 1);
        }
        self.push(Step::Reply { model: self.model.clone(), blocks: vec![block] });
        self.is_replying = true;
        (count, 0)
    }

    pub fn call(&mut self, id: &Value, tool: &Value, input: Value) {
        let place = self.say(Said::Call { tool: words(tool).to_owned(), input, result: None });
        self.open.insert(words(id).to_owned(), place);
    }

    /// A result that answers no call is dropped.
    pub fn answer(&mut self, id: &Value, failed: bool, content: Vec<Piece>) {
        self.is_replying = false;
        if let Some((step, block)) = self.open.remove(words(id))
            && let Some((_, Step::Reply { blocks, .. })) = self.steps.get_mut(step)
            && let Some(Said::Call { result, .. }) = blocks.get_mut(block)
        {
            *result = Some(Answer { failed, content });
        }
    }

    /// A compaction that keeps the steps from the one numbered `from`. With no summary to read, all stays.
    pub fn compact(&mut self, summary: &str, from: Option<usize>) {
        let tail = from.and_then(|from| self.steps.get(from..)).unwrap_or_default().iter().map(|(_, step)| step);
        let kept = tail.filter(|step| matches!(step, Step::Prompt(_) | Step::Reply { .. } | Step::Note(_)));
        self.compact_to(summary, kept.cloned().collect());
    }

    pub fn compact_to(&mut self, summary: &str, kept: Vec<Step>) {
        if !summary.trim().is_empty() {
            self.push(Step::Compacted { summary: summary.to_owned(), kept });
        }
    }

    pub fn take_back(&mut self, prompts: usize) {
        let starts = self.steps.iter().enumerate().rev().filter(|(_, (_, step))| matches!(step, Step::Prompt(_)));
        if let Some(start) = starts.take(prompts).map(|(place, _)| place).min() {
            self.steps.truncate(start);
            self.open.clear();
            self.is_replying = false;
        }
    }

    /// Takes the task list from `items`, each of which has its words under `key`.
    pub fn plan(&mut self, items: &Value, key: &str) {
        let todo = |item: &Value| {
            let status = match words(&item["status"]) {
                "completed" | "done" => TodoStatus::Completed,
                "in_progress" => TodoStatus::InProgress,
                _ => TodoStatus::Pending,
            };
            Some(Todo { content: owned(&item[key])?, status })
        };
        self.todos = list(items).iter().filter_map(todo).collect();
    }
}

impl Piece {
    /// A string, or the text and the images in a list of blocks of any vendor's.
    pub fn all(content: &Value) -> Vec<Self> {
        match content {
            Value::String(text) => vec![Self::Text(text.clone())],
            blocks => list(blocks).iter().filter_map(Self::of).collect(),
        }
    }

    fn of(block: &Value) -> Option<Self> {
        match words(&block["type"]) {
            "image" => Some(Self::Image(owned(&block["data"]).or_else(|| owned(&block["source"]["data"]))?)),
            "input_image" => Some(Self::at(words(&block["image_url"]))),
            "document" | "input_file" => Some(Self::Text("[an attached document is left out]".to_owned())),
            _ => owned(&block["text"]).map(Self::Text),
        }
    }

    /// An image in a data URL, or else a mention of what the URL names. Nothing is fetched.
    pub fn at(url: &str) -> Self {
        match url.strip_prefix("data:").and_then(|rest| rest.split_once(',')) {
            Some((_, data)) => Self::Image(data.to_owned()),
            None => Self::Text(format!("[attached: {url}]")),
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn join(pieces: &[Self]) -> String {
        pieces.iter().filter_map(Self::text).collect::<Vec<_>>().join("\n")
    }
}
