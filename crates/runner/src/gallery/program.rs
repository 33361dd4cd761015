//! A program that attaches to a chat. It has a window's seat, and hears runner protocol 1 in place of events.

use std::sync::Arc;

use cinnabar_link::Link;
use cinnabar_os::clock;
use cinnabar_protocol::{
    Envelope, Row, SessionId,
    host::{CancelRequest, PermissionAnswer, PermissionRequest},
    method::{Capabilities, InitializeParams, InitializeResult, RunnerInfo},
    rpc::{AskPermission, PROTOCOL, RefusalKind, RpcError, notification},
};

use super::{Gallery, Room, Seat};
use crate::Session;

/// No snapshot can stand in for rows, so a program that is this far behind is let go.
const MAX_BACKLOG_BYTES: usize = 64 * 1024 * 1024;

pub(super) struct Program {
    can: Capabilities,
    rows: u64,
}

/// Withdraws an ask that has been settled otherwise.
struct Put<'a>(&'a Link, Option<u64>);

impl Drop for Put<'_> {
    fn drop(&mut self) {
        if let Some(request_id) = self.1 {
            self.0.notify(notification::CANCEL, &CancelRequest { request_id, reason: None });
        }
    }
}

impl Seat {
    fn show(&mut self, row: &Row, session: &Session, turn: Option<u32>, from: (SessionId, Option<&str>)) {
        let Some(program) = self.program.as_mut().filter(|program| program.can.partial_rows || !row.is_partial())
        else {
            return;
        };
        if self.link.backlog() > MAX_BACKLOG_BYTES {
            return self.link.hang_up();
        }
        program.rows += 1;
        let (timestamp, (session_id, parent_call_id)) = (&clock::rfc3339(session.journal.now()), from);
        let envelope = Envelope { row, seq: program.rows, timestamp, session_id, turn, parent_call_id };
        self.link.notify(notification::ROW, &envelope);
    }
}

impl Room {
    pub(super) fn programs(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().filter(|seat| seat.program.is_some())
    }
}

impl Gallery {
    pub(super) fn seat_program(
        &self,
        session: &Session,
        link: &Arc<Link>,
        params: InitializeParams,
    ) -> Result<InitializeResult, RpcError> {
        if params.protocol != PROTOCOL {
            return Err(RpcError::refused(RefusalKind::Protocol, format!("this runner speaks protocol {PROTOCOL}")));
        } else if params.schema.is_some() {
            return Err(RpcError::refused(RefusalKind::Capability, "a chat has no schema; send one with each prompt"));
        }
        // The first turn brings it otherwise.
        let has_begun = session.live().turns > 0;
        let introduction = has_begun.then(|| session.row());
        let mut room = self.room();
        if room.seats.iter().any(|seat| Arc::ptr_eq(&seat.link, link)) {
            return Err(RpcError::refused(RefusalKind::AlreadyInitialized, "initialize has been called already"));
        }
        let (program, (views, is_behind, fell_behind)) =
            (Some(Program { can: params.capabilities, rows: 0 }), Default::default());
        let mut seat = Seat { link: Arc::clone(link), is_window: true, program, views, is_behind, fell_behind };
        introduction.iter().for_each(|row| seat.show(row, session, None, (session.id(), None)));
        room.seats.push(seat);
        self.tell(&mut room);
        self.changed.send_replace(());
        Ok(InitializeResult {
            protocol: PROTOCOL,
            runner: RunnerInfo { version: env!("CARGO_PKG_VERSION").to_owned(), pid: std::process::id() },
            session_id: Some(session.id()),
            file_checkpoints: session.file_checkpoints(),
        })
    }

    /// A crewmate's row comes `from` its own session, under the call that launched it.
    pub(super) fn show_programs(&self, room: &mut Room, row: &Row, turn: Option<u32>, from: (SessionId, Option<&str>)) {
        for seat in room.seats.iter_mut().filter(|seat| seat.program.is_some()) {
            self.session
                .get()
                .and_then(|session| session.upgrade())
                .iter()
                .for_each(|it| seat.show(row, it, turn, from));
        }
    }

    /// The latest to attach, since one before it may be cut off for good.
    fn holder(&self) -> Option<Arc<Link>> {
        let holds = |seat: &&Seat| seat.program.as_ref().is_some_and(|it| it.can.holds_asks) && !seat.link.is_closed();
        self.room().seats.iter().rfind(holds).map(|seat| Arc::clone(&seat.link))
    }

    /// Puts an ask to the program that holds asks, whenever there is one, and to each that takes its place.
    pub(super) async fn ask_programs(&self, request: &PermissionRequest) -> Option<PermissionAnswer> {
        let mut changed = self.changed.subscribe();
        loop {
            let Some(link) = self.holder() else {
                changed.changed().await.ok();
                continue;
            };
            let (answer, mut put) = (link.call::<AskPermission>(request), Put(&link, Some(link.last_call())));
            let replaced = async {
                while self.holder().is_some_and(|holder| Arc::ptr_eq(&holder, &link)) {
                    changed.changed().await.ok();
                }
            };
            let answer = tokio::select! {
                biased;
                answer = answer => answer,
                () = replaced => continue,
            };
            put.1.take();
            if answer.is_ok() || !link.is_closed() {
                return answer.inspect_err(|error| tracing::warn!(%error, "an ask got no answer")).ok();
            }
        }
    }
}
