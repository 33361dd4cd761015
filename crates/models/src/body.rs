//! Building request bodies, so that a round encodes only what is new.

use std::collections::HashMap;

use bytes::Bytes;
use cinnabar_session::{BlobId, Block, Brief, Message, Origin, Transcript, UserPart};

use crate::{
    Model,
    dialect::{Adapter, List, Scope},
};

/// The bytes of the images in a conversation.
pub type Pictures = HashMap<BlobId, Vec<u8>>;

/// The newest messages are encoded afresh each time, since they carry the cache marks and the last may still grow.
const UNSETTLED: usize = 3;
/// Settled bytes are shared between requests in pieces of at least this size.
const PIECE_BYTES: usize = 32 * 1024;
const BYTES_PER_TOKEN: usize = 4;

/// The encoded start of a conversation, for one model.
pub struct History {
    revision: u64,
    pieces: Vec<Bytes>,
    open: List,
    messages: usize,
    text_bytes: usize,
}

pub struct Source<'a> {
    pub adapter: &'a dyn Adapter,
    pub model: &'a Model,
    pub origin: &'a Origin,
    pub brief: &'a Brief,
    pub transcript: &'a Transcript,
    pub pictures: &'a Pictures,
}

impl History {
    /// The body from the system prompt to its last brace, and a rough count of the tokens in its text.
    pub fn encode(cache: &mut Option<Self>, source: &Source<'_>) -> serde_json::Result<(Vec<Bytes>, u64)> {
        let history = match cache.take().filter(|history| history.revision == source.transcript.revision()) {
            Some(history) => cache.insert(history),
            None => cache.insert(Self::begin(source)?),
        };
        let count = source.transcript.messages().len();
        while history.messages + UNSETTLED < count {
            history.text_bytes += source.write(&mut history.open, history.messages, false)?;
            history.messages += 1;
            if history.open.bytes.len() >= PIECE_BYTES {
                history.pieces.push(Bytes::copy_from_slice(&history.open.bytes));
                history.open.bytes.clear();
                history.open.bytes.shrink_to(2 * PIECE_BYTES);
            }
        }
        let (mut tail, mut text_bytes) = (history.open.clone(), history.text_bytes);
        for index in history.messages..count {
            // One mark is new. The other is the last request's, which a long round would put out of the new one's reach.
            text_bytes += source.write(&mut tail, index, index + 1 == count || index + UNSETTLED == count)?;
        }
        tail.bytes.extend_from_slice(b"]}");
        let pieces = history.pieces.iter().cloned().chain([tail.bytes.into()]).collect();
        Ok((pieces, (text_bytes / BYTES_PER_TOKEN) as u64))
    }

    fn begin(source: &Source<'_>) -> serde_json::Result<Self> {
        let open = source.adapter.begin(source.model, source.brief)?;
        let (revision, text_bytes) = (source.transcript.revision(), open.bytes.len());
        Ok(Self { revision, pieces: Vec::new(), open, messages: 0, text_bytes })
    }
}

impl Source<'_> {
    /// Encodes one message, and returns the size of its text.
    fn write(&self, list: &mut List, index: usize, mark: bool) -> serde_json::Result<usize> {
        let messages = self.transcript.messages();
        let is_own = |message: &Message| matches!(message, Message::Assistant { origin, .. } if origin == self.origin);
        let scope = |own| Scope { model: self.model, pictures: self.pictures, own, mark };
        match &messages[index] {
            Message::User(parts) => {
                self.adapter.user(list, parts, &scope(messages[..index].last().is_some_and(is_own)))?;
                let size = |part: &UserPart| match part {
                    UserPart::Result { text, .. } | UserPart::Text(text) => text.len(),
                    UserPart::Image(_) => 0,
                };
                Ok(parts.iter().map(size).sum())
            }
            message @ Message::Assistant { blocks, .. } => {
                self.adapter.assistant(list, blocks, &scope(is_own(message)))?;
                let size = |block: &Block| match block {
                    Block::Text { text, .. } => text.len(),
                    Block::Call(call) => call.arguments.len(),
                    Block::Reasoning { .. } | Block::Opaque(_) => 0,
                };
                Ok(blocks.iter().map(size).sum())
            }
        }
    }
}
