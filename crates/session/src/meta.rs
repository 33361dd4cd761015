//! The summary of a session that a listing needs.

use cinnabar_protocol::{Kind, Mode, SessionId, inventory::Tab};
use serde::{Deserialize, Serialize};

use crate::Carry;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Meta {
    pub id: SessionId,
    pub model: Option<String>,
    pub parent_session_id: Option<SessionId>,
    pub children_session_ids: Vec<SessionId>,
    pub depth: u32,
    pub subagent_name: Option<String>,
    /// Unix time in milliseconds.
    pub created_at: i64,
    pub forked_from: Option<SessionId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The target of a debug session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub debugs: Option<SessionId>,
    pub folder: Option<String>,
    pub project: Option<String>,
    /// The user's, or else the generated one.
    pub title: Option<String>,
    pub first_prompt: Option<String>,
    /// Whether it holds a conversation: a prompt that met more than a refused sign-in. A debug session is none.
    pub continuable: bool,
    #[serde(default)]
    pub has_messages: bool,
    #[serde(default)]
    pub mode: Option<Mode>,
    /// This and the counts of lines are as of the last turn's end.
    #[serde(default)]
    pub last_words: String,
    #[serde(default)]
    pub lines_added: u64,
    #[serde(default)]
    pub lines_removed: u64,
    #[serde(default)]
    pub tab: Tab,
}

impl Meta {
    pub fn of(id: SessionId, carry: &Carry) -> Self {
        let (header, config) = (carry.header.as_ref(), carry.config.as_ref());
        let descent = header.and_then(|header| header.descent.as_ref());
        let children = carry.crew.roll.iter().filter(|mate| mate.descent.parent == id);
        Self {
            id,
            model: config.map(|config| config.model.clone()).filter(|model| !model.is_empty()),
            parent_session_id: descent.map(|descent| descent.parent),
            children_session_ids: children.map(|mate| mate.id).collect(),
            depth: descent.map_or(0, |descent| descent.depth),
            subagent_name: descent.map(|descent| descent.role.clone()),
            created_at: header.map_or(0, |header| header.created_at),
            forked_from: header.and_then(|header| header.forked_from),
            owner: header.and_then(|header| header.owner.clone()),
            debugs: carry.debugs(),
            folder: config.map(|config| config.folder.clone()),
            project: config.map(|config| config.project.clone()),
            title: carry.name().map(str::to_owned),
            first_prompt: carry.first_prompt.clone(),
            continuable: carry.binding.is_none() && (!carry.queue.is_empty() || (carry.has_messages() && !carry.husk)),
            has_messages: carry.has_messages(),
            mode: config.map(|config| config.mode),
            last_words: carry.recap.last_words.clone(),
            lines_added: carry.recap.lines_added,
            lines_removed: carry.recap.lines_removed,
            tab: match config.map(|config| config.kind) {
                _ if descent.is_some() => Tab::Child,
                _ if carry.binding.is_some() => Tab::Other,
                Some(Kind::Oculus) => Tab::Chats,
                _ if carry.scheduled => Tab::Scheduled,
                _ => Tab::Other,
            },
        }
    }

    /// The title, or else the first prompt.
    pub fn label(&self) -> &str {
        self.title.as_deref().or(self.first_prompt.as_deref()).unwrap_or_default()
    }
}
