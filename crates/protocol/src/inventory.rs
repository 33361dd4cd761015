//! The inventory: every stored session, in tabs.

use serde::{Deserialize, Serialize};

/// The tab that a session is under.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tab {
    /// It was last opened at a screen.
    #[default]
    Chats,
    /// A schedule started it.
    Scheduled,
    /// A crewmate.
    Child,
    /// A program drove it.
    Other,
}

impl Tab {
    pub const ALL: [Self; 4] = [Self::Chats, Self::Scheduled, Self::Child, Self::Other];

    pub fn name(self) -> &'static str {
        match self {
            Self::Chats => "chats",
            Self::Scheduled => "scheduled",
            Self::Child => "child",
            Self::Other => "other",
        }
    }
}
