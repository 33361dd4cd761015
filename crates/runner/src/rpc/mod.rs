//! Runner protocol 1, over any link that carries lines.

mod boot;
mod message;
mod methods;
mod peer;
mod wire;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
pub use boot::Boot;
pub use cinnabar_link::line;
use cinnabar_protocol::{
    Row,
    host::CancelRequest,
    rpc::{self, BAD_LINE_LIMIT, RpcError, notification},
};
pub use message::{Id, Line, Message, read_line};
pub(crate) use methods::steer;
use serde_json::Value;
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;
pub use wire::Wire;

use self::peer::Peer;
use crate::{Launch, Refusal, Runner, Session, World, lifeline::Requests};

/// After the end of its input, the runner gives the running turn this long to finish.
const LAST_WORK: Duration = Duration::from_secs(1);

/// The way to the host.
#[async_trait]
pub trait Link: Send + Sync {
    /// Never waits. `line` ends with its newline.
    fn send(&self, line: &[u8]);

    /// Returns once the host has room for more.
    async fn drained(&self);
}

/// One runner's side of the protocol.
pub struct Server<'a> {
    launch: Launch,
    boot: Boot,
    world: &'a World,
    peer: Arc<Peer>,
    halt: CancellationToken,
    wants_checkpoints: bool,
    session: Option<(Arc<Session>, JoinHandle<()>)>,
    /// The requests that are being answered in the background, which the host may cancel.
    slow: HashMap<u64, CancellationToken>,
    /// Set when the session cannot be opened, and so the runner ends.
    refusal: Option<Refusal>,
}

/// Answers an interrupt now, and gives back any other line.
fn unless_interrupt(line: Line, session: &Session, peer: &Peer) -> Option<Line> {
    if line.as_ref().is_ok_and(|line| line["method"] == <rpc::call::Interrupt as rpc::Method>::NAME)
        && let Ok(Message::Request { id, method, params }) = Message::<u64>::of(line.clone())
        && let Ok(rpc::Request::Interrupt(params)) = rpc::Request::parse(&method, params)
    {
        peer.wire.respond(Some(id), Ok(serde_json::json!(session.interrupt(params))));
        return None;
    }
    Some(line)
}

impl<'a> Server<'a> {
    /// `halt` ends the running turn and the runner.
    pub fn new(launch: Launch, boot: Boot, world: &'a World, link: Arc<dyn Link>, halt: CancellationToken) -> Self {
        let (peer, wants_checkpoints) = (Arc::new(Peer::new(link, world.clock)), false);
        Self { launch, boot, world, peer, halt, wants_checkpoints, session: None, slow: HashMap::new(), refusal: None }
    }

    /// Serves until the input ends, the session is quiesced, or the runner is halted. The session is closed by then.
    ///
    /// `ended` is cancelled at the end of input, which is so heard even while a request is being answered.
    pub async fn serve(mut self, lines: mpsc::Receiver<Line>, ended: CancellationToken) -> Result<(), Refusal> {
        let halt = self.halt.clone();
        tokio::spawn(async move {
            ended.cancelled().await;
            tokio::time::sleep(LAST_WORK).await;
            halt.cancel();
        });
        let (halt, peer, mut lines, mut bad_lines) =
            (self.halt.clone(), Arc::clone(&self.peer), Requests::new(lines), 0);
        while let Some(Some(line)) = halt.run_until_cancelled(lines.next()).await {
            match Message::of(line) {
                Ok(message) => {
                    bad_lines = 0;
                    let session = self.session.as_ref().map(|(session, _)| Arc::clone(session));
                    let pass = |line| unless_interrupt(line, session.as_deref()?, &peer);
                    lines.during(self.take(message), session.as_deref(), pass).await;
                }
                Err((id, error)) => {
                    bad_lines += 1;
                    if bad_lines >= BAD_LINE_LIMIT {
                        self.refuse(Refusal::load(format!(
                            "the host sent {bad_lines} bad lines in a row; the last: {}",
                            error.message
                        )));
                    }
                    self.peer.wire.respond(id, Err(error));
                }
            }
        }
        self.peer.wire.hang_up();
        if let Some((session, turns)) = self.session.take() {
            session.abandon();
            turns.await.map_err(Refusal::load)?;
            self.refusal = self.refusal.take().or(session.fenced().map(Refusal::from));
        }
        self.refusal.map_or(Ok(()), Err)
    }

    async fn take(&mut self, message: Message<u64>) {
        match message {
            Message::Response { id, answer } => self.peer.wire.answered(id, answer),
            Message::Request { id, method, params } => {
                if let Some(answer) = self.request(id, &method, params).await.transpose() {
                    self.peer.wire.respond(Some(id), answer);
                }
            }
            Message::Notification { method, params } => match (&method[..], &self.session) {
                (notification::CREDENTIALS_CHANGED, Some((session, _))) => session.credentials_changed(),
                (notification::CANCEL, _) => {
                    let cancelled = rpc::parse::<CancelRequest>(params)
                        .ok()
                        .and_then(|cancel| self.slow.remove(&cancel.request_id));
                    cancelled.iter().for_each(CancellationToken::cancel);
                }
                _ => tracing::debug!(method, "a notification is passed over"),
            },
        }
    }

    /// Answers a request when `work` is done, and reads on meanwhile.
    fn in_background(&mut self, id: u64, work: impl Future<Output = Result<Value, RpcError>> + Send + 'static) {
        let (peer, cancel) = (Arc::clone(&self.peer), self.halt.child_token());
        self.slow.retain(|_, over| !over.is_cancelled());
        self.slow.insert(id, cancel.clone());
        tokio::spawn(async move {
            let answer = cancel.run_until_cancelled(work).await;
            peer.wire.respond(Some(id), answer.unwrap_or_else(|| Err(RpcError::new(RpcError::CANCELLED, "cancelled"))));
            cancel.cancel();
        });
    }

    fn run(&mut self, mut runner: Runner) {
        let session = Arc::clone(runner.session());
        let turns = tokio::spawn(async move {
            while let Some((turn, outcome)) = runner.next_turn().await {
                let session = runner.session();
                session.journal.host.emit(session.id(), Some(turn), Row::Outcome(Box::new(outcome)));
            }
            runner.close().await;
        });
        self.session = Some((session, turns));
    }

    fn refuse(&mut self, refusal: Refusal) {
        self.refusal = Some(refusal);
        self.halt.cancel();
    }
}
