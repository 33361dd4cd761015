//! The conversation as a provider will see it.
//!
//! Whatever records arrive, each call is followed by exactly one result, and no message is empty.

use std::collections::HashSet;

use cinnabar_protocol::row::ToolStatus;
use serde::{Deserialize, Serialize};

use crate::{Block, Fields, Image, Origin, Part, Prune, Reply, ToolResult, size, text};

const LONG_BYTES: usize = 4096;
const NOTE_START: &str = "<system-reminder>\n";
const LOST: &str = "The record of this call's result is lost, so its outcome is unknown. Check before you repeat it.";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// Results come first, in the order of their calls.
    User(Vec<UserPart>),
    Assistant {
        origin: Origin,
        blocks: Vec<Block>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UserPart {
    Result { call_id: String, failed: bool, text: String, images: Vec<Image> },
    Text(String),
    Image(Image),
}

impl Message {
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        let parts = if let Self::User(parts) = self { &parts[..] } else { &[] };
        parts.iter().flat_map(|part| match part {
            UserPart::Result { images, .. } => images,
            UserPart::Image(image) => std::slice::from_ref(image),
            UserPart::Text(_) => &[],
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Transcript {
    messages: Vec<Message>,
    /// Calls of the last reply that have no result yet, each with whether it has started.
    open: Vec<(String, bool)>,
    call_ids: HashSet<String>,
    /// Every image that is still in the conversation, oldest first.
    images: Vec<Image>,
    revision: u64,
    /// The estimate for all the messages, kept up as they come.
    tokens: u64,
}

impl Transcript {
    /// A conversation of one prompt, for a side job.
    pub fn of(prompt: String) -> Self {
        Self::default().followed_by(prompt)
    }

    pub fn followed_by(mut self, prompt: String) -> Self {
        self.prompt(vec![Part::Text(prompt)]);
        self
    }

    pub fn tokens(&self) -> u64 {
        self.tokens
    }

    /// Complete, unless there are [`open_calls`](Self::open_calls).
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Changes whenever a message other than the last does.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn images(&self) -> &[Image] {
        &self.images
    }

    /// The places of the long texts that came after the last reply and before the newest message.
    pub fn long_unanswered(&self) -> Vec<(usize, usize)> {
        let mut places = Vec::new();
        for (index, message) in self.messages.iter().enumerate().rev() {
            let Message::User(parts) = message else { break };
            let is_long = |part: &usize| matches!(&parts[*part], UserPart::Text(text) if text.len() > LONG_BYTES);
            places.extend(
                (0..parts.len()).filter(is_long).filter(|_| index + 1 < self.messages.len()).map(|part| (index, part)),
            );
        }
        places
    }

    /// Whether this very prompt has come since the last reply.
    pub(crate) fn is_unanswered(&self, content: &[Part]) -> bool {
        let prompt: Vec<UserPart> = content.iter().cloned().filter_map(UserPart::of).collect();
        let mut since = self.messages.iter().rev().take_while(|message| !message.is_reply());
        since.any(|message| message.parts().iter().filter(|part| part.is_users_own()).eq(&prompt))
    }

    pub fn has_call(&self, id: &str) -> bool {
        self.call_ids.contains(id)
    }

    /// The id of each call that waits for its result, and whether it has started.
    pub fn open_calls(&self) -> &[(String, bool)] {
        &self.open
    }

    /// A prompt opens a message of its own, since the one before it may already have been sent.
    pub(crate) fn prompt(&mut self, content: Vec<Part>) {
        self.close_calls(self.open.len());
        let parts: Vec<UserPart> = content.into_iter().filter_map(UserPart::of).collect();
        for part in &parts {
            if let UserPart::Image(image) = part {
                self.images.push(image.clone());
            }
        }
        if !parts.is_empty() {
            self.tokens += size::of_message(self.messages.push_mut(Message::User(parts)));
        }
    }

    pub(crate) fn note(&mut self, text: &str) {
        self.close_calls(self.open.len());
        self.push(UserPart::note(text));
    }

    pub(crate) fn reply(&mut self, Reply { origin, mut blocks, .. }: Reply) {
        self.close_calls(self.open.len());
        blocks.retain(|block| match block {
            Block::Text { text, .. } => !text.trim().is_empty(),
            Block::Call(call) => self.call_ids.insert(call.id.clone()),
            Block::Reasoning { .. } | Block::Opaque(_) => true,
        });
        if !blocks.iter().any(|block| matches!(block, Block::Text { .. } | Block::Call(_))) {
            return;
        }
        if !matches!(self.messages.last(), Some(Message::User(_))) {
            self.note("Continue.");
        }
        self.open = blocks.iter().filter_map(Block::as_call).map(|call| (call.id.clone(), false)).collect();
        self.tokens += size::of_message(self.messages.push_mut(Message::Assistant { origin, blocks }));
    }

    pub(crate) fn start(&mut self, call_id: &str) {
        if let Some((_, started)) = self.open.iter_mut().find(|(id, _)| id == call_id) {
            *started = true;
        }
    }

    pub(crate) fn result(&mut self, ToolResult { call_id, status, text, images, .. }: ToolResult) {
        let Some(place) = self.open.iter().position(|(id, _)| *id == call_id) else { return };
        self.close_calls(place);
        self.open.remove(0);
        self.images.extend_from_slice(&images);
        let text = if text.trim().is_empty() { "(no output)".to_owned() } else { text };
        self.push(UserPart::Result { call_id, failed: status != ToolStatus::Ok, text, images });
    }

    pub(crate) fn prune(&mut self, what: &Prune, reason: &str) {
        let parts = self.messages.iter_mut().flat_map(Message::parts_mut);
        match what {
            Prune::Reasoning => {}
            Prune::Unanswered => self.drop_unanswered(reason),
            Prune::Round(bytes) => {
                self.messages.last_mut().into_iter().for_each(|last| last.cut_results(*bytes, reason))
            }
            Prune::Images(count) => {
                let mut left = self.images.len().min(*count);
                self.images.drain(..left);
                parts.for_each(|part| part.drop_images(&mut left, reason));
            }
            Prune::Results(calls) => {
                let calls: HashSet<&String> = calls.iter().collect();
                for part in parts {
                    if let UserPart::Result { call_id, text, .. } = part
                        && calls.contains(call_id)
                    {
                        *text = format!("[{reason}]");
                    }
                }
            }
        }
        if what.drops_reasoning() {
            self.messages.iter_mut().for_each(Message::drop_reasoning);
        }
        self.revision += u64::from(!matches!(what, Prune::Round(_)));
        self.tokens = size::of_messages(&self.messages);
    }

    fn drop_unanswered(&mut self, reason: &str) {
        for (message, part) in self.long_unanswered() {
            if let Message::User(parts) = &mut self.messages[message]
                && let UserPart::Text(text) = &mut parts[part]
            {
                *text = format!("{}\n[the rest is left out: {reason}]", text::headline(text, 200));
            }
        }
    }

    /// Starts again from messages in which each call has its result.
    pub(crate) fn restart(&mut self, messages: Vec<Message>) {
        *self = Self { revision: self.revision + 1, tokens: size::of_messages(&messages), ..Self::default() };
        for part in messages.iter().flat_map(Message::parts) {
            match part {
                UserPart::Result { call_id, images, .. } => {
                    self.call_ids.insert(call_id.clone());
                    self.images.extend_from_slice(images);
                }
                UserPart::Image(image) => self.images.push(image.clone()),
                UserPart::Text(_) => {}
            }
        }
        self.messages = messages;
    }

    pub(crate) fn into_messages(mut self) -> Vec<Message> {
        self.close_calls(self.open.len());
        self.messages
    }

    /// Answers the first `count` open calls, whose own results damage has taken.
    fn close_calls(&mut self, count: usize) {
        for (call_id, _) in self.open.drain(..count).collect::<Vec<_>>() {
            self.push(UserPart::Result { call_id, failed: true, text: LOST.to_owned(), images: Vec::new() });
        }
    }

    fn push(&mut self, part: UserPart) {
        self.tokens += size::of_part(&part);
        match self.messages.last_mut() {
            Some(Message::User(parts)) => parts.push(part),
            _ => self.messages.push(Message::User(vec![part])),
        }
    }
}

impl Message {
    /// Empty for a reply.
    pub fn parts(&self) -> &[UserPart] {
        if let Self::User(parts) = self { parts } else { &[] }
    }

    /// Empty for all but a reply.
    pub fn blocks(&self) -> &[Block] {
        if let Self::Assistant { blocks, .. } = self { blocks } else { &[] }
    }

    pub fn is_reply(&self) -> bool {
        matches!(self, Self::Assistant { .. })
    }

    /// An empty block stays, since what followed reasoning is replayed differently without it.
    pub fn drop_reasoning(&mut self) {
        let Self::Assistant { blocks, .. } = self else { return };
        for block in blocks.iter_mut().filter(|block| matches!(block, Block::Reasoning { .. })) {
            *block = Block::Reasoning { text: String::new(), fields: Fields::new() };
        }
    }

    /// Cuts the middle out of each result that is longer than `bytes`.
    pub fn cut_results(&mut self, bytes: usize, reason: &str) {
        for part in self.parts_mut() {
            if let UserPart::Result { text, .. } = part
                && text.len() > bytes + reason.len()
            {
                *text = format!("{}\n[{reason}]", text::abridge(text, bytes));
            }
        }
    }

    fn parts_mut(&mut self) -> &mut [UserPart] {
        if let Self::User(parts) = self { parts } else { &mut [] }
    }
}

impl UserPart {
    fn of(part: Part) -> Option<Self> {
        match part {
            Part::Text(text) => (!text.trim().is_empty()).then_some(Self::Text(text)),
            Part::Image(image) => Some(Self::Image(image)),
        }
    }

    /// Something that Cinnabar tells the model.
    pub fn note(text: &str) -> Self {
        Self::Text(format!("{NOTE_START}{text}\n</system-reminder>"))
    }

    pub fn is_note(&self) -> bool {
        matches!(self, Self::Text(text) if text.starts_with(NOTE_START))
    }

    /// Whether it is part of a prompt.
    pub fn is_users_own(&self) -> bool {
        !self.is_note() && !matches!(self, Self::Result { .. })
    }

    fn drop_images(&mut self, left: &mut usize, reason: &str) {
        match self {
            Self::Image(image) if *left > 0 => {
                *left -= 1;
                *self = Self::Text(image.note(reason));
            }
            Self::Result { text, images, .. } => {
                for image in images.drain(..images.len().min(*left)) {
                    *left -= 1;
                    text.push('\n');
                    text.push_str(&image.note(reason));
                }
            }
            Self::Image(_) | Self::Text(_) => {}
        }
    }
}
