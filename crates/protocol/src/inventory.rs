//! The inventory: every stored session, in tabs.

use serde::{Deserialize, Serialize};

use crate::{SessionId, board::Card, chat::Logged};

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

/// Asks for one page.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Browsing {
    /// With none, every project's sessions.
    pub project: Option<String>,
    /// With none, the first that has any.
    pub tab: Option<Tab>,
    /// Unless it is blank, the page holds what a search for this finds under any tab.
    pub words: String,
    /// The chat that the window has open.
    pub except: Option<SessionId>,
    pub skip: usize,
    pub limit: usize,
    /// Sessions that were copied or removed by hand are looked for too, which takes longer.
    pub is_thorough: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sheet {
    pub tab: Tab,
    /// In the order of [`Tab::ALL`]. A search has none.
    pub counts: Option<[usize; 4]>,
    pub rows: Vec<Row>,
    /// What to skip for the next page, if there may be one.
    pub next: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub card: Card,
    pub tab: Tab,
    pub lead: Option<SessionId>,
    pub modified_at: i64,
    pub hit: Option<Found>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Found {
    pub excerpt: String,
    /// The cursor just after its record.
    pub after: u64,
}

/// A session as the user saw it. One that has been written since is not deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    pub id: SessionId,
    pub modified_at: i64,
}

/// Asks for the stretch of a transcript before a cursor, or after it. With no cursor, for the last.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub id: SessionId,
    pub lead: Option<SessionId>,
    pub cursor: Option<u64>,
    pub forwards: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub items: Vec<Logged>,
    /// Where to read on in the same direction.
    pub next: Option<u64>,
}

/// The sessions that have not been written for some time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Aged {
    pub project: Option<String>,
    pub tab: Option<Tab>,
    pub seconds: u64,
}

/// A session that a clean-up would delete.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Doomed {
    pub seen: Seen,
    pub label: String,
    pub bytes: u64,
}

/// What came of optimizing or deleting.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Freed {
    pub sessions: usize,
    /// Of their logs.
    pub bytes: u64,
    /// A sentence for each that could not be done.
    pub failures: Vec<String>,
}

/// A checkout that a copy of a session could go on in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Site {
    /// It means this only to the runner that gave it, and not for long.
    pub selector: String,
    /// The main checkout has none.
    pub name: Option<String>,
    pub branch: Option<String>,
    pub is_current: bool,
}
