//! A reply as it arrives. Each dialect's decoder writes into one of these.

use std::{collections::HashSet, time::Duration};

use cinnabar_protocol::{MessageId, Stop, Usage, row::BlockKind};
use cinnabar_session::{Block, Call, Fields, text};
use serde_json::{Map, Value};

/// What a caller sees of a model call while it runs.
#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    Start {
        block: usize,
        kind: BlockKind,
        tool: Option<&'a str>,
    },
    Delta {
        block: usize,
        kind: BlockKind,
        text: &'a str,
    },
    /// Nothing has been written for this long.
    Silence(Duration),
    /// Bytes have come, if only a ping.
    Alive,
}

pub struct Draft<'a> {
    pub blocks: Vec<Block>,
    pub stop: Option<Stop>,
    pub usage: Usage,
    /// The cost, where the provider states it.
    pub cost_usd: Option<f64>,
    /// The provider has said that the reply is whole.
    pub whole: bool,
    /// Nothing more will come.
    pub closed: bool,
    /// The provider left out reasoning that we sent back.
    pub lost_reasoning: bool,
    /// Grows with each piece of content, and so tells progress from pings.
    pub written: usize,
    pub watch: &'a mut (dyn FnMut(Event<'_>) + Send),
}

impl<'a> Draft<'a> {
    pub fn new(watch: &'a mut (dyn FnMut(Event<'_>) + Send)) -> Self {
        Self {
            blocks: Vec::new(),
            stop: None,
            usage: Usage::default(),
            cost_usd: None,
            whole: false,
            closed: false,
            lost_reasoning: false,
            written: 0,
            watch,
        }
    }

    pub fn start_text(&mut self, fields: Fields) -> usize {
        self.start(Block::Text { text: String::new(), fields })
    }

    pub fn start_reasoning(&mut self, fields: Fields) -> usize {
        self.start(Block::Reasoning { text: String::new(), fields })
    }

    pub fn start_call(&mut self, id: String, name: String) -> usize {
        self.start(Block::Call(Call { id, name, ..Call::default() }))
    }

    pub fn start(&mut self, mut block: Block) -> usize {
        let index = self.blocks.len();
        if let Some((kind, _)) = content(&mut block) {
            (self.watch)(Event::Start { block: index, kind, tool: block.as_call().map(|call| &call.name[..]) });
        }
        self.written += size_of::<Block>();
        self.blocks.push(block);
        index
    }

    pub fn push(&mut self, block: usize, text: &str) {
        if let Some((kind, content)) = content(&mut self.blocks[block]).filter(|_| !text.is_empty()) {
            content.push_str(text);
            self.written += text.len();
            (self.watch)(Event::Delta { block, kind, text });
        }
    }

    /// Replaces what the deltas gave with the provider's own final word.
    pub fn settle(&mut self, block: usize, text: String) {
        if let Some((_, content)) = content(&mut self.blocks[block]) {
            *content = text;
        }
    }

    pub fn fields(&mut self, block: usize) -> &mut Fields {
        match &mut self.blocks[block] {
            Block::Text { fields, .. } | Block::Reasoning { fields, .. } | Block::Opaque(fields) => fields,
            Block::Call(call) => &mut call.fields,
        }
    }

    /// Makes every call fit to be replayed, and says why the model stopped.
    pub fn finish(&mut self, is_taken: impl Fn(&str) -> bool) -> Stop {
        let (last, cut) = (self.blocks.len().saturating_sub(1), self.stop == Some(Stop::MaxTokens));
        let mut ids = HashSet::new();
        for (index, block) in self.blocks.iter_mut().enumerate() {
            let Block::Call(call) = block else { continue };
            if call.id.is_empty() || is_taken(&call.id) || ids.contains(&call.id) {
                call.id = format!("call_{}", MessageId::generate()).replace('-', "");
            }
            ids.insert(call.id.clone());
            let is_legal = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
            call.name = call.name.trim().chars().take(64).map(|c| if is_legal(c) { c } else { '_' }).collect();
            if call.name.is_empty() {
                call.name.push('_');
            }
            if call.arguments.trim().is_empty() && !(cut && index == last) {
                call.arguments = "{}".to_owned();
            } else if serde_json::from_str::<Map<String, Value>>(&call.arguments).is_err()
                || text::check_nesting(call.arguments.as_bytes()).is_err()
            {
                call.broken = Some(std::mem::replace(&mut call.arguments, "{}".to_owned()));
            }
        }
        match self.stop {
            // Several servers report an ordinary stop after calls, and one reports calls that it did not send.
            None | Some(Stop::EndTurn | Stop::ToolUse) if ids.is_empty() => Stop::EndTurn,
            None | Some(Stop::EndTurn) => Stop::ToolUse,
            Some(stop) => stop,
        }
    }
}

fn content(block: &mut Block) -> Option<(BlockKind, &mut String)> {
    match block {
        Block::Text { text, .. } => Some((BlockKind::Text, text)),
        Block::Reasoning { text, .. } => Some((BlockKind::Reasoning, text)),
        Block::Call(call) => Some((BlockKind::ToolCall, &mut call.arguments)),
        Block::Opaque(_) => None,
    }
}
