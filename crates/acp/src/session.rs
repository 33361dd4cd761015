//! One session that the editor has open. It takes the editor's requests and the runner's events, each in their order.

use std::{collections::HashMap, sync::Arc};

use agent_client_protocol_schema::v1::{self as acp, StopReason};
use cinnabar_protocol::{
    ErrorClass, InputId, Kind, Standing,
    chat::{Event, Page},
    facts::Facts,
    input::{Content, InputBlock, InputRow, Priority},
    method::{Empty, InterruptParams, QueueWithdrawParams, SetModeParams},
    rpc::{RpcError, call},
    standing::Answer,
    window::{self, Answering, Awaited, Earlier, Ending, Parking},
};
use cinnabar_runner::rpc::Wire;
use serde_json::{Map, Value, json};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Host, asks, host::Ticket, menus, not_open, runner::Runner, teller::Teller};

const INTERRUPT: InterruptParams = InterruptParams { hard: None, op_id: None, turn_id: None };
const LOST: &str = "the session's runner has ended; all that it had done is saved, and a message sets it going again";

/// Each `Value` is the id of the editor's request.
pub enum Order {
    Open(Value, Opening),
    Prompt(Value, Vec<InputBlock>),
    SetMode(Value, String),
    /// All that runs, or else only if that request is a prompt of this session's.
    Cancel(Option<Value>),
    Close(Value),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    New,
    /// With the conversation so far.
    Load,
    Resume,
}

pub struct Session {
    host: Arc<Host>,
    editor: Arc<Wire>,
    ticket: Ticket,
    runner: Option<Runner>,
    teller: Teller,
    has_opened: bool,
    prompts: Vec<Prompt>,
    endings: JoinSet<(InputId, Result<Ending, RpcError>)>,
    /// Dropping one withdraws its request. The flag is set if the conversation does not have its call.
    asks: HashMap<String, (DropGuard, bool)>,
    /// The check status that was last shown.
    check: Option<String>,
}

/// One that the editor has had no answer to.
struct Prompt {
    request: Value,
    id: InputId,
    is_cancelled: bool,
}

impl Session {
    pub fn new(host: Arc<Host>, editor: Arc<Wire>, ticket: Ticket) -> Self {
        let teller = Teller::new(Arc::clone(&editor), ticket.id);
        let (runner, has_opened, prompts, endings, asks, check) = Default::default();
        Self { host, editor, ticket, runner, teller, has_opened, prompts, endings, asks, check }
    }

    pub async fn serve(mut self, mut orders: mpsc::Receiver<Order>) {
        loop {
            // While the editor is slow, the runner holds its events back, and sends a snapshot afterwards.
            let event = async {
                self.editor.drained().await;
                match &mut self.runner {
                    Some(runner) => runner.next().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                order = orders.recv() => {
                    let Some(order) = order else { return };
                    self.obey(order).await;
                    if !self.has_opened {
                        orders.close();
                    }
                }
                event = event => match event {
                    Some(event) => self.hear(event).await,
                    None => self.lose_runner(),
                },
                Some(Ok((id, ending))) = self.endings.join_next() => self.answer(&id, ending).await,
            }
        }
    }

    async fn obey(&mut self, order: Order) {
        let (request, done) = match order {
            Order::Open(request, opening) => (request.clone(), self.open(request, opening).await),
            Order::Prompt(request, blocks) => (request.clone(), self.prompt(request, blocks).await),
            Order::SetMode(request, mode) => (request.clone(), self.set_mode(request, mode).await),
            Order::Cancel(request) => return self.cancel(request.as_ref()),
            Order::Close(request) => return self.close(request).await,
        };
        if let Err(error) = done {
            self.editor.respond(request, Err(error));
        }
    }

    /// The session's runner, which is started again if it has ended.
    async fn runner(&mut self) -> Result<&mut Runner, RpcError> {
        if !self.has_opened {
            return Err(not_open(self.ticket.id));
        }
        if self.runner.as_ref().is_none_or(|runner| runner.link.is_closed()) {
            self.hear_ready().await;
            self.lose_runner();
            self.attach(false).await?;
            self.hear_ready().await;
        }
        self.runner.as_mut().ok_or_else(|| RpcError::internal(LOST))
    }

    /// A snapshot follows, which is not heard yet.
    async fn attach(&mut self, is_new: bool) -> Result<Facts, RpcError> {
        let runner = match self.runner.take().filter(|runner| !runner.link.is_closed()) {
            Some(runner) => runner,
            None => Runner::new(self.host.admit(&self.ticket, is_new).await?),
        };
        let runner = self.runner.insert(runner);
        runner.call::<window::Attach>(&Empty {}).await?;
        runner.call::<call::Facts>(&Empty {}).await
    }

    async fn open(&mut self, request: Value, opening: Opening) -> Result<(), RpcError> {
        let facts = self.attach(opening == Opening::New).await?;
        self.has_opened = true;
        // The editor starts from nothing, even if it had the session open.
        let mut teller = Teller::new(Arc::clone(&self.editor), self.ticket.id);
        (teller.standing.mode, teller.is_answering) = (Some(facts.permission_mode), !self.prompts.is_empty());
        self.teller = teller;
        self.asks.clear();
        let mut events = std::iter::from_fn(|| self.runner.as_mut()?.ready());
        let snapshot = events.find(|event| matches!(event, Event::Snapshot { .. }));
        if let (Opening::Resume, Some(Event::Snapshot { page, .. })) = (opening, &snapshot) {
            self.teller.seq = page.items.last().map_or(0, |last| last.seq);
        }
        let launch = &self.ticket.launch;
        let (modes, commands) = (
            menus::modes(facts.permission_mode, launch.allow_sovereign),
            menus::commands(&facts.skills, launch.commands),
        );
        // An editor can take no update of a new session before it has the id, and takes a load's answer as the replay's end.
        let answer = match opening {
            Opening::New => {
                let answer = acp::NewSessionResponse::new(self.ticket.id.to_string()).modes(modes);
                self.editor.respond(&request, Ok(json!(answer)));
                None
            }
            Opening::Load => Some(json!(acp::LoadSessionResponse::new().modes(modes))),
            Opening::Resume => Some(json!(acp::ResumeSessionResponse::new().modes(modes))),
        };
        if let Some(snapshot) = snapshot {
            self.hear(snapshot).await;
        }
        answer.into_iter().for_each(|answer| self.editor.respond(&request, Ok(answer)));
        self.teller.send(commands);
        Ok(())
    }

    async fn set_mode(&mut self, request: Value, mode: String) -> Result<(), RpcError> {
        self.runner().await?.call::<call::SetMode>(&SetModeParams { mode }).await?;
        self.editor.respond(request, Ok(json!({})));
        Ok(())
    }

    async fn prompt(&mut self, request: Value, blocks: Vec<InputBlock>) -> Result<(), RpcError> {
        let words = match blocks.first() {
            Some(InputBlock::Text { text }) => text.clone(),
            _ => String::new(),
        };
        let (id, (schema, sent_at, origin)) = (InputId::generate(), Default::default());
        // A turn of its own, since the editor waits for that turn's end.
        let (content, priority) = (Content::Blocks(blocks), Some(Priority::Later));
        let row = InputRow::Prompt { content, id: Some(id.clone()), priority, schema, sent_at, origin };
        let link = &self.runner().await?.link;
        let (added, ended) =
            (link.call::<call::QueueAdd>(&row), link.call::<window::AwaitEnding>(&Awaited { id: id.clone() }));
        self.prompts.push(Prompt { request, id: id.clone(), is_cancelled: false });
        self.teller.unechoed.push(words);
        (self.teller.is_answering, self.teller.has_shown_failure) = (true, false);
        self.endings.spawn(async move { (id, async { added.await.map(|_| ended)?.await }.await) });
        Ok(())
    }

    async fn answer(&mut self, id: &InputId, ending: Result<Ending, RpcError>) {
        self.hear_ready().await;
        let Some(prompt) = self.prompts.extract_if(.., |prompt| prompt.id == *id).next() else { return };
        self.teller.is_answering = !self.prompts.is_empty();
        if self.prompts.is_empty() {
            self.teller.unechoed.clear();
        }
        let answer = match ending {
            Ok(ending) => self.conclude(ending, prompt.is_cancelled),
            Err(_) if prompt.is_cancelled => Ok(acp::PromptResponse::new(StopReason::Cancelled)),
            Err(error) if error.code == RpcError::GONE => {
                self.teller.abandon();
                Err(RpcError::internal(LOST))
            }
            Err(error) => Err(error),
        };
        self.editor.respond(prompt.request, answer.map(|answer| json!(answer)));
    }

    fn conclude(
        &mut self,
        Ending { failure, check }: Ending,
        is_cancelled: bool,
    ) -> Result<acp::PromptResponse, RpcError> {
        if let Some(news) = check.as_ref().filter(|_| check != self.check) {
            self.teller.remark(news);
        }
        self.check.clone_from(&check);
        let reason = match failure {
            _ if is_cancelled => StopReason::Cancelled,
            None => StopReason::EndTurn,
            Some(failure) => match failure.class {
                ErrorClass::Interrupt => StopReason::Cancelled,
                ErrorClass::Option if self.teller.has_shown_failure => StopReason::EndTurn,
                ErrorClass::TurnLimit => StopReason::MaxTurnRequests,
                ErrorClass::OutputLimit => StopReason::MaxTokens,
                class => {
                    return Err(RpcError {
                        data: Some(json!({ "class": class })),
                        ..RpcError::internal(failure.message)
                    });
                }
            },
        };
        let meta = check.map(|check| Map::from_iter([("cinnabar".to_owned(), json!({ "check": check }))]));
        Ok(acp::PromptResponse::new(reason).meta(meta))
    }

    fn cancel(&mut self, request: Option<&Value>) {
        let Some(Runner { link, .. }) = &self.runner else { return };
        // The last goes first, so that none behind it starts when the turn ends.
        let meant = self.prompts.iter_mut().rev().filter(|prompt| request.is_none_or(|id| *id == prompt.request));
        for prompt in meant {
            prompt.is_cancelled = true;
            drop(link.call::<call::QueueWithdraw>(&QueueWithdrawParams { id: prompt.id.clone() }));
        }
        if request.is_none() || self.prompts.first().is_some_and(|first| first.is_cancelled) {
            drop(link.call::<call::Interrupt>(&INTERRUPT));
        }
    }

    /// Parks the session, unless another window has it open or a program drives it.
    async fn close(&mut self, request: Value) {
        if !self.prompts.is_empty() {
            self.cancel(None);
        }
        self.hear_ready().await;
        let Standing { windows, kind, .. } = self.teller.standing;
        if let Some(runner) = self.runner.as_mut() {
            let sent = match windows == 1 && kind == Kind::Oculus {
                true => runner.call::<window::Park>(&Parking { stopped: false }).await,
                false => runner.call::<window::Ping>(&Empty {}).await,
            };
            sent.inspect_err(|error| tracing::debug!(error.message, "the runner had gone already")).ok();
        }
        for prompt in self.prompts.drain(..) {
            self.editor.respond(prompt.request, Ok(json!(acp::PromptResponse::new(StopReason::Cancelled))));
        }
        self.editor.respond(request, Ok(json!({})));
        self.runner = None;
    }

    fn lose_runner(&mut self) {
        self.runner = None;
        self.asks.clear();
        self.teller.abandon();
    }

    async fn hear_ready(&mut self) {
        while let Some(event) = self.runner.as_mut().and_then(Runner::ready) {
            self.hear(event).await;
        }
    }

    async fn hear(&mut self, event: Event) {
        match event {
            Event::Snapshot { page, draft, standing } => {
                let told = &mut self.teller.standing;
                (told.folder, told.shell_folder) = (standing.folder.clone(), standing.shell_folder.clone());
                self.replay(page).await;
                self.teller.catch_up(draft);
                // A snapshot does not count the window that it is for.
                self.stand(Standing { windows: standing.windows + 1, ..*standing });
            }
            Event::Items(items) => self.teller.items(items),
            Event::Delta(delta) => self.teller.delta(delta),
            Event::DraftEnded => self.teller.end_draft(),
            Event::Glimpse { call_id, text } => self.teller.glimpse(&call_id, &text),
            Event::Standing(standing) => self.stand(*standing),
            Event::Trouble(text) => self.teller.remark(&text),
            Event::Crewmate { .. } | Event::Unauthorised { .. } | Event::Parked => {}
        }
    }

    /// Tells all that the editor lacks, up to the end of `newest`.
    async fn replay(&mut self, newest: Page) {
        let mut pages = vec![newest];
        while let Some(Page { items, earlier: Some(before) }) = pages.last()
            && items.first().is_none_or(|first| first.seq > self.teller.seq)
            && let Some(runner) = &mut self.runner
        {
            match runner.call::<window::History>(&Earlier { before: *before }).await {
                Ok(page) => pages.push(page),
                Err(error) => {
                    self.teller.remark(&format!("Earlier messages cannot be shown: {error}"));
                    break;
                }
            }
        }
        for page in pages.into_iter().rev() {
            self.teller.items(page.items);
            self.editor.drained().await;
        }
    }

    /// Any window may answer an ask, so the editor's requests follow those that are open.
    fn stand(&mut self, standing: Standing) {
        let is_gone = |id: &String, _: &mut _| standing.asks.iter().all(|ask| ask.call_id != *id);
        for (id, _) in self.asks.extract_if(is_gone).filter(|(_, (_, is_apart))| *is_apart) {
            self.teller.dismiss(&id);
        }
        for ask in &standing.asks {
            let Some(runner) = self.runner.as_ref().filter(|_| !self.asks.contains_key(&ask.call_id)) else { continue };
            let (is_apart, call) = (!self.teller.has_call(&ask.call_id), self.teller.asking(ask));
            let (editor, link, id, ask) =
                (Arc::clone(&self.editor), Arc::clone(&runner.link), self.ticket.id, ask.clone());
            let gone = CancellationToken::new();
            self.asks.insert(ask.call_id.clone(), (gone.clone().drop_guard(), is_apart));
            tokio::spawn(gone.run_until_cancelled_owned(async move {
                let answer = asks::put(&editor, id, &ask, call).await.unwrap_or_else(|| {
                    drop(link.call::<call::Interrupt>(&INTERRUPT));
                    Answer::Deny("the user cancelled the turn".to_owned())
                });
                drop(link.call::<window::Reply>(&Answering { call_id: ask.call_id, answer }));
            }));
        }
        self.teller.stand(standing);
    }
}
