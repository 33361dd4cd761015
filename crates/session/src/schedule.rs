//! A schedule as the store keeps it, with the receipts of its fires.

use cinnabar_protocol::{InputId, Mode, SessionId, Status};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::store::{Result, Store};

const KEPT_RECEIPTS: usize = 20;

/// Times are Unix milliseconds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    /// Letters and digits.
    pub id: String,
    /// 1 when it is made, and one more with each change.
    pub revision: u64,
    pub created_at: i64,
    pub made_by: Option<SessionId>,
    pub project: String,
    pub prompt: String,
    /// With none, it fires once.
    pub cron: Option<String>,
    pub zone: String,
    /// The session that it prompts. With none, each fire starts a headless one.
    pub session: Option<SessionId>,
    /// The widest that a fire runs in.
    pub mode: Mode,
    /// None once it will not fire again.
    pub next: Option<i64>,
    /// Oldest first.
    pub receipts: Vec<Receipt>,
    pub start: Start,
}

/// What starts the runner of a fire. It holds no secret.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub executable: String,
    pub env: String,
    pub folder: String,
    pub launch: Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub due: i64,
    /// When the daemon took it up.
    pub at: i64,
    pub session: Option<SessionId>,
    pub state: Fate,
    /// The start of the answer, or why there is none.
    pub detail: String,
    /// The first of the earlier times that were missed, for which this fire stands too.
    pub missed_since: Option<i64>,
    /// In a fleet, the daemon that has taken the fire on. The others leave it alone while that one lives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// Its session may not have the prompt yet, so any daemon that finds it sends that.
    Starting,
    Running,
    Skipped,
    Missed,
    #[serde(untagged)]
    Ended(Status),
}

impl Fate {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Starting | Self::Running)
    }
}

/// One time of one schedule.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fire {
    pub schedule: String,
    pub due: i64,
    pub mode: Mode,
}

impl Fire {
    /// A session takes an id once, however often it is sent. The mode is in it so that it outlasts a crash in the queue.
    pub fn input_id(&self) -> InputId {
        InputId(format!("schedule:{}:{}:{}", self.schedule, self.due, self.mode))
    }

    pub fn of(id: &InputId) -> Option<Self> {
        let mut parts = id.0.strip_prefix("schedule:")?.split(':');
        let (schedule, due, mode) = (parts.next()?, parts.next()?, parts.next()?);
        Some(Self { schedule: schedule.to_owned(), due: due.parse().ok()?, mode: mode.parse().ok()? })
    }
}

impl Schedule {
    pub fn open_receipt(&self) -> Option<&Receipt> {
        self.receipts.iter().rfind(|receipt| receipt.state.is_open())
    }

    pub fn is_pending(&self) -> bool {
        self.next.is_some() || self.open_receipt().is_some()
    }

    pub fn receipt(&mut self, due: i64) -> Option<&mut Receipt> {
        self.receipts.iter_mut().find(|receipt| receipt.due == due)
    }

    /// The oldest receipt makes room, unless its fire is still open.
    pub fn file(&mut self, receipt: Receipt) {
        let oldest = self.receipts.iter().position(|receipt| !receipt.state.is_open());
        if let Some(oldest) = oldest.filter(|_| self.receipts.len() >= KEPT_RECEIPTS) {
            self.receipts.remove(oldest);
        }
        self.receipts.push(receipt);
    }
}

/// Changes a stored schedule, if it is still there. `change` runs again if someone else writes meanwhile.
pub async fn amend(store: &dyn Store, id: &str, change: impl Fn(&mut Schedule) + Send) -> Result<()> {
    while let Some(old) = store.schedules().await?.into_iter().find(|schedule| schedule.id == id) {
        let mut new = old.clone();
        change(&mut new);
        if new == old || store.put_schedule(&Schedule { revision: old.revision + 1, ..new }).await? {
            break;
        }
    }
    Ok(())
}
