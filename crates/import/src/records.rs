//! Steps as the records of a log. They are folded as they are made, by the fold that will resume them.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use cinnabar_protocol::{InputId, MessageId, Status, Stop, TurnId, Usage, row::ToolStatus};
use cinnabar_session::{
    BlobId, Block, Boundary, Call, Cause, Entry, Fields, Image, Kept, Lore, Message, Origin, Part, Record, Reply,
    Secrets, Shown, State, ToolResult, UserPart,
};
use serde_json::json;

use crate::conversation::{Answer, Piece, Said, Step, Timed};

/// The strictest provider's limit.
const TOOL_NAME_CHARS: usize = 64;
const NO_RESULT: &str = "Interrupted: no result of this call was recorded, so its outcome is unknown.";

pub struct Writer<'a> {
    pub state: State,
    pub entries: Vec<Entry>,
    pub blobs: HashMap<BlobId, Vec<u8>>,
    /// The time of the next record.
    pub at: i64,
    agent: &'a str,
    secrets: &'a Secrets,
    calls: u64,
}

impl<'a> Writer<'a> {
    pub fn new(state: State, at: i64, agent: &'a str, secrets: &'a Secrets) -> Self {
        Self { state, entries: Vec::new(), blobs: HashMap::new(), at, agent, secrets, calls: 0 }
    }

    pub fn stage(&mut self, record: Record) {
        let entry = Entry { seq: self.state.seq + 1, at: self.at, record };
        self.state.apply(entry.clone());
        self.entries.push(entry);
    }

    pub fn mask(&self, text: &str) -> String {
        self.secrets.mask(text).into_owned()
    }

    pub fn turn(&mut self, steps: &[Timed]) {
        let mut is_open = false;
        for (at, step) in steps {
            self.at = at.unwrap_or(self.at);
            is_open |= matches!(step, Step::Prompt(_) | Step::Reply { .. });
            self.records(step).into_iter().for_each(|record| self.stage(record));
        }
        if is_open {
            self.stage(Record::TurnEnded { status: Status::Completed, error: None });
        }
    }

    fn records(&mut self, step: &Step) -> Vec<Record> {
        vec![match step {
            Step::Prompt(pieces) => Record::Input {
                id: InputId::generate(),
                turn_id: TurnId::generate(),
                content: pieces.iter().map(|piece| self.part(piece)).collect(),
                expansion: None,
            },
            Step::Reply { model, blocks } => return self.reply(model, blocks),
            Step::Note(text) => Record::Note(self.quoted(text)),
            Step::Command { line, answer } => {
                Record::Shown(Shown::Command { line: self.mask(line), text: self.mask(answer), failed: false })
            }
            Step::Compacted { summary, kept } => Record::Boundary(Box::new(self.boundary(summary, kept))),
            Step::Cleared => Record::Cleared(Box::new(self.state.carry.cleared())),
        }]
    }

    /// Another's text inside a note must not be able to end the note.
    fn quoted(&self, text: &str) -> String {
        self.mask(text).replace("system-reminder", "system reminder")
    }

    fn boundary(&mut self, summary: &str, kept: &[Step]) -> Boundary {
        let (summary, mut context) = (self.quoted(summary), State::default());
        let note = UserPart::note(&format!("{} summarised the earlier conversation:\n{summary}", self.agent));
        let opening = Kept { messages: vec![Message::User(vec![note])], ..Kept::default() };
        let report = format!("{} compacted the conversation here.", self.agent);
        let (cause, carry) = (Cause::Compacted { report, receipts: Vec::new() }, self.state.carry.clone());
        let boundary = Boundary { cause, carry, kept: opening };
        let mut records = vec![Record::Boundary(Box::new(boundary.clone()))];
        records.extend(kept.iter().flat_map(|step| self.records(step)));
        (1..).zip(records).for_each(|(seq, record)| context.apply(Entry { seq, at: self.at, record }));
        let (messages, lore) = (context.transcript.messages().to_vec(), Lore { summary, ..Lore::default() });
        Boundary { kept: Kept { messages, lore, ..Kept::default() }, ..boundary }
    }

    /// The reply, and then one result for each of its calls, in their order.
    fn reply(&mut self, model: &str, said: &[Said]) -> Vec<Record> {
        let (mut blocks, mut results) = (Vec::new(), Vec::new());
        for block in said {
            blocks.push(match block {
                Said::Text(text) => Block::Text { text: self.mask(text), fields: Fields::new() },
                Said::Reasoning(text) => Block::Reasoning { text: self.mask(text), fields: Fields::new() },
                Said::Call { tool, input, result } => {
                    // Ids of our own are unique, and of a form that every provider takes.
                    self.calls += 1;
                    let id = format!("imported_{}_{}", self.state.seq, self.calls);
                    results.push(Record::ToolEnded(self.result(&id, result.as_ref())));
                    let arguments = if input.is_object() { input.clone() } else { json!({ "input": input }) };
                    let (name, arguments) = (tool_name(&self.mask(tool)), self.masked(arguments).to_string());
                    Block::Call(Call { id, name, arguments, ..Call::default() })
                }
            });
        }
        let reply = Reply {
            id: MessageId::generate(),
            // No account has this name, so the reasoning, which has lost its signature, goes back to no model.
            origin: Origin { model: self.mask(model), account: "imported".to_owned() },
            blocks,
            stop: if results.is_empty() { Stop::EndTurn } else { Stop::ToolUse },
            usage: Usage::default(),
            cost_usd: Some(0.0),
        };
        [Record::Replied(reply)].into_iter().chain(results).collect()
    }

    /// Masks each string by itself, so that what is left is still JSON.
    fn masked(&self, value: serde_json::Value) -> serde_json::Value {
        use serde_json::Value::{Array, Object, String};
        match value {
            String(text) => String(self.mask(&text)),
            Array(items) => items.into_iter().map(|item| self.masked(item)).collect(),
            Object(fields) => fields.into_iter().map(|(key, value)| (self.mask(&key), self.masked(value))).collect(),
            scalar => scalar,
        }
    }

    fn result(&mut self, id: &str, answer: Option<&Answer>) -> ToolResult {
        let Some(Answer { failed, content }) = answer else {
            return ToolResult::new(id, ToolStatus::Aborted, NO_RESULT);
        };
        let (mut texts, mut images) = (Vec::new(), Vec::new());
        for piece in content {
            match self.part(piece) {
                Part::Text(text) => texts.push(text),
                Part::Image(image) => images.push(image),
            }
        }
        let status = if *failed { ToolStatus::Error } else { ToolStatus::Ok };
        ToolResult { images, ..ToolResult::new(id, status, texts.join("\n")) }
    }

    fn part(&mut self, piece: &Piece) -> Part {
        let data = match piece {
            Piece::Text(text) => return Part::Text(self.mask(text)),
            Piece::Image(data) => BASE64_STANDARD.decode(data).map_err(anyhow::Error::from),
        };
        match data.and_then(|bytes| cinnabar_tools::picture(&format!("from {}", self.agent), &bytes)) {
            Ok(picture) => {
                let blob = BlobId::of(&picture.bytes);
                self.blobs.insert(blob.clone(), picture.bytes);
                Part::Image(Image { name: picture.name, media_type: picture.media_type.to_owned(), blob })
            }
            Err(_) => Part::Text("[an attachment is left out: it is not an image that can be read]".to_owned()),
        }
    }
}

fn tool_name(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    if name.is_empty() { "unknown".to_owned() } else { name.chars().take(TOOL_NAME_CHARS).map(plain).collect() }
}
