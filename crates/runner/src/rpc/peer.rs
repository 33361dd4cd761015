//! The host at the far end of the protocol: rows and requests go to it, and its answers come back.

use std::{
    path::Path,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use cinnabar_mcp::{Elicitation, ElicitationAnswer, ElicitationKind, Elicitor};
use cinnabar_os::{Clock, clock};
use cinnabar_protocol::{
    Envelope, Row, SessionId,
    chat::Patch,
    host::{
        self, CancelRequest, ElicitationAction, ElicitationMode, PermissionAnswer, PermissionRequest, SessionApplied,
        Terminal,
    },
    method::Capabilities,
    rpc::{self, notification},
    schedule::{ScheduleEditParams, ScheduleEditResult},
};
use cinnabar_tools::Editor;

use super::{Link, Wire};
use crate::Host;

/// How long the host has to do what needs no person.
const PATIENCE: Duration = Duration::from_secs(30);
const SCHEDULE_PATIENCE: Duration = Duration::from_secs(10);
const ELICITATION_PATIENCE: Duration = Duration::from_mins(10);

pub struct Peer {
    pub wire: Wire,
    clock: Clock,
    pub capabilities: OnceLock<Capabilities>,
    rows: Mutex<u64>,
}

impl Peer {
    pub fn new(link: Arc<dyn Link>, clock: Clock) -> Self {
        let wire = Wire::new(link, |request_id| serde_json::json!(CancelRequest { request_id, reason: None }));
        Self { wire, clock, capabilities: OnceLock::new(), rows: Mutex::default() }
    }

    fn can(&self) -> Capabilities {
        self.capabilities.get().copied().unwrap_or_default()
    }

    fn send_row(&self, session_id: SessionId, turn: Option<u32>, parent_call_id: Option<&str>, row: &Row) {
        // Held while the row is sent, so that rows leave in the order of their numbers.
        let mut rows = self.rows.lock().unwrap_or_else(PoisonError::into_inner);
        *rows += 1;
        let timestamp = &clock::rfc3339(self.clock.now());
        self.wire.notify(notification::ROW, Envelope { row, seq: *rows, timestamp, session_id, turn, parent_call_id });
    }
}

#[async_trait]
impl Host for Peer {
    fn emit(&self, session_id: SessionId, turn: Option<u32>, row: Row) {
        self.send_row(session_id, turn, None, &row);
    }

    fn relay(&self, session_id: SessionId, turn: Option<u32>, parent_call_id: &str, row: Row) {
        self.send_row(session_id, turn, Some(parent_call_id), &row);
    }

    fn wants_deltas(&self) -> bool {
        self.can().partial_rows
    }

    async fn drained(&self) {
        self.wire.drained().await;
    }

    fn can_answer(&self) -> bool {
        self.can().holds_asks
    }

    fn has_clock(&self) -> bool {
        true
    }

    async fn ask(&self, request: &PermissionRequest, _: Option<Patch>) -> Option<PermissionAnswer> {
        let answer = self.wire.call::<rpc::AskPermission>(request, Duration::MAX).await;
        if answer.is_err() && self.wire.has_hung_up() {
            // The runner is about to interrupt the turn, and the model must not go on as if it had been refused.
            std::future::pending::<()>().await;
        }
        answer.inspect_err(|error| tracing::warn!(%error, "an ask got no answer")).ok()
    }

    fn applied(&self, change: SessionApplied) {
        self.wire.notify(notification::APPLIED, change);
    }

    fn owns_schedules(&self) -> bool {
        true
    }

    async fn edit_schedule(&self, edit: &ScheduleEditParams) -> Result<ScheduleEditResult> {
        self.wire.call::<rpc::EditSchedule>(edit, SCHEDULE_PATIENCE).await
    }

    fn editor(self: Arc<Self>) -> Option<Arc<dyn Editor>> {
        Some(self)
    }

    fn elicitor(self: Arc<Self>) -> Option<Arc<dyn Elicitor>> {
        self.can().elicitation.then_some(self)
    }
}

fn terminal(id: &str) -> Terminal {
    Terminal { terminal_id: id.to_owned() }
}

#[async_trait]
impl Editor for Peer {
    fn reads_files(&self) -> bool {
        self.can().fs_read_text_file == Some(true)
    }

    fn writes_files(&self) -> bool {
        self.can().fs_write_text_file == Some(true)
    }

    fn has_terminals(&self) -> bool {
        self.can().terminal == Some(true)
    }

    async fn read(&self, path: &Path) -> Result<String> {
        Ok(self
            .wire
            .call::<rpc::ReadFile>(&host::ReadTextFile { path: path.display().to_string() }, PATIENCE)
            .await?
            .content)
    }

    async fn write(&self, path: &Path, text: &str) -> Result<()> {
        let file = host::WriteTextFile { path: path.display().to_string(), content: text.to_owned() };
        self.wire.call::<rpc::WriteFile>(&file, PATIENCE).await.map(drop)
    }

    async fn create_terminal(&self, request: host::TerminalCreate) -> Result<String> {
        Ok(self.wire.call::<rpc::CreateTerminal>(&request, PATIENCE).await?.terminal_id)
    }

    async fn await_terminal(&self, id: &str) -> Result<host::TerminalExit> {
        self.wire.call::<rpc::AwaitTerminal>(&terminal(id), Duration::MAX).await
    }

    async fn kill_terminal(&self, id: &str) -> Result<()> {
        self.wire.call::<rpc::KillTerminal>(&terminal(id), PATIENCE / 2).await.map(drop)
    }

    async fn release_terminal(&self, id: &str) -> Result<host::TerminalOutput> {
        let output = self.wire.call::<rpc::ReadTerminal>(&terminal(id), PATIENCE).await;
        self.wire.call::<rpc::ReleaseTerminal>(&terminal(id), PATIENCE / 2).await.and(output)
    }
}

#[async_trait]
impl Elicitor for Peer {
    async fn elicit(&self, request: Elicitation) -> ElicitationAnswer {
        let Elicitation { server, message, kind } = request;
        let (mode, schema, url, elicitation_id) = match kind {
            ElicitationKind::Form { schema } => (ElicitationMode::Form, schema.as_object().cloned(), None, None),
            ElicitationKind::Url { url, elicitation_id } => {
                (ElicitationMode::Url, None, Some(url), Some(elicitation_id))
            }
        };
        let request = host::ElicitationRequest { server, message, mode: Some(mode), url, elicitation_id, schema };
        match self
            .wire
            .call::<rpc::Elicit>(&request, ELICITATION_PATIENCE)
            .await
            .map(|answer| (answer.action, answer.content))
        {
            Ok((ElicitationAction::Accept, content)) => ElicitationAnswer::Accept(content),
            Ok((ElicitationAction::Decline, _)) => ElicitationAnswer::Decline,
            Ok((ElicitationAction::Cancel, _)) | Err(_) => ElicitationAnswer::Cancel,
        }
    }

    fn completed(&self, server: &str, elicitation_id: &str) {
        let complete =
            host::ElicitationComplete { server: server.to_owned(), elicitation_id: elicitation_id.to_owned() };
        self.wire.notify(notification::ELICITATION_COMPLETE, complete);
    }
}
