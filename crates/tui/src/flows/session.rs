//! Opening a session, and sending to it. A line that has been sent is delivered even if the window moves on.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
    sync::Arc,
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use cinnabar_composer::Draft;
use cinnabar_link::{Inbox, Link};
use cinnabar_protocol::{
    InputId, SessionId, Standing,
    board::{Card, State},
    chat::{Event, Tone},
    command::{self, Place},
    facts::SkillState,
    input::{Content, InputBlock, InputRow},
    method::{Empty, InterruptParams, QueueWithdrawParams},
    rpc::{Method, RpcError, call},
    window::{self, Admission, Choice, Stored},
};
use serde_json::Value;
use tokio::sync::Mutex;

use super::Ui;
use crate::{
    First, Opening,
    app::{App, Screen},
    chat::{self, Chat, Sent, Tie},
};

/// The way to one session's runner, which is opened by whoever first needs it.
pub struct Tether {
    pub id: SessionId,
    pub(super) ticket: RefCell<Ticket>,
    /// Its lock is fair, so lines that wait for a runner reach it in order.
    link: Mutex<Option<Arc<Link>>>,
}

/// What the next admission says.
#[derive(Clone, Default)]
pub(super) struct Ticket {
    pub launch: Value,
    pub folder: String,
    pub choice: Choice,
    pub newborn: bool,
    pub copy_of: Option<SessionId>,
    pub note: Option<String>,
    /// It is known to have a runner, so there is no configuration to approve.
    pub is_live: bool,
    pub if_live: Vec<String>,
    /// The first prompt of a session that the window cannot do without. It waits for the session to start.
    pub vital_prompt: Option<String>,
}

impl Tether {
    pub(super) fn new(id: SessionId, ticket: Ticket) -> Rc<Self> {
        Rc::new(Self { id, ticket: RefCell::new(ticket), link: Mutex::default() })
    }

    /// For a session that could not start: its next try is on this model.
    pub fn choose_model(&self, model: String) {
        self.ticket.borrow_mut().choice.model = Some(model);
    }

    /// The link that is open now. It starts no runner.
    pub(super) fn attached(&self) -> Option<Arc<Link>> {
        self.link.try_lock().ok()?.clone().filter(|link| !link.is_closed())
    }
}

impl App {
    fn new_tether(&mut self) -> Rc<Tether> {
        let launch = self.first_launch.take().unwrap_or_else(|| self.launch.clone());
        let ticket = Ticket {
            launch,
            folder: self.folder.clone(),
            choice: self.choice.clone(),
            newborn: true,
            ..Ticket::default()
        };
        Tether::new(SessionId::generate(), ticket)
    }

    pub(super) fn ticket_for(&self, card: &Card) -> Ticket {
        // A session keeps its own folder. This one serves if that is gone, which on a server its gateway sees to.
        let is_there = self.server.is_some() || std::path::Path::new(&card.project).is_dir();
        let folder = if is_there { &card.project } else { &self.folder };
        let is_live = !matches!(card.state, State::Parked | State::Stopped | State::Crashed);
        let copy_of = (self.survey.keeps_no_record && !is_live).then_some(card.id);
        Ticket { launch: self.launch.clone(), folder: folder.clone(), is_live, copy_of, ..Ticket::default() }
    }

    fn tether_of(&self, card: &Card) -> Rc<Tether> {
        let open = self.chat.as_ref().filter(|chat| chat.id() == card.id).map(|chat| Rc::clone(&chat.tether));
        let ticket = self.ticket_for(card);
        open.unwrap_or_else(|| Tether::new(ticket.copy_of.map_or(card.id, |_| SessionId::generate()), ticket))
    }

    /// What the status line says of a new session until its runner has started.
    fn expected(&self) -> Standing {
        Standing {
            folder: self.folder.clone(),
            model: self.choice.model.clone().or(self.survey.model.clone()).unwrap_or_default(),
            effort: self.choice.effort.or(self.survey.effort),
            mode: self.survey.mode,
            is_recorded: !self.survey.keeps_no_record,
            ..Standing::default()
        }
    }

    pub fn new_chat(&mut self) {
        let tether = self.new_tether();
        self.focus(tether, self.expected());
    }

    pub fn open_card(&mut self, card: &Card) {
        let standing = Standing {
            label: card.label.clone(),
            mode: card.mode,
            has_messages: card.has_messages,
            is_recorded: card.is_recorded && !self.survey.keeps_no_record,
            ..Standing::default()
        };
        self.focus(self.tether_of(card), standing);
    }

    pub fn open_first(&mut self, First { id, launch, folder, is_new, mut prompt, if_live, note, is_vital }: First) {
        let vital_prompt = prompt.take_if(|_| is_vital);
        let id = if self.survey.keeps_no_record && !is_new { SessionId::generate() } else { id };
        let standing = if is_new {
            self.expected()
        } else {
            Standing { has_messages: true, is_recorded: !self.survey.keeps_no_record, ..Standing::default() }
        };
        self.focus(
            Tether::new(
                id,
                Ticket { launch, folder, newborn: is_new, note, if_live, vital_prompt, ..Ticket::default() },
            ),
            standing,
        );
        prompt.into_iter().for_each(|prompt| self.run_line(Draft::from(&prompt[..])));
    }

    fn begin_vital(&mut self, tether: &Rc<Tether>, prompt: &str, failure: Option<&anyhow::Error>) {
        match failure {
            None => self.send(Rc::clone(tether), Draft::from(prompt)),
            Some(error) => {
                self.remarks.push(format!("cinnabar: {error:#}"));
                self.ending = Some(Err(1));
            }
        }
    }

    pub(super) fn focus(&mut self, tether: Rc<Tether>, standing: Standing) {
        // A runner reads all of a long log before it answers, and the end of it can be shown meanwhile.
        let wants_preview = standing.has_messages && !tether.ticket.borrow().is_live;
        if self.chat.as_ref().is_none_or(|chat| !Rc::ptr_eq(&chat.tether, &tether)) {
            let mut chat = Chat::new(Rc::clone(&tether), standing);
            chat.composer.set(self.drafts.remove(&tether.id).unwrap_or_default());
            if let Some(mut left) = self.chat.replace(chat) {
                left.take_drafts().into_iter().for_each(|draft| self.keep_draft(left.id(), draft));
            }
        }
        if wants_preview {
            let tether = Rc::clone(&tether);
            self.start(async move |ui| ui.preview(&tether).await);
        }
        self.start(async move |ui| ui.runner(&tether).await.map(drop));
        self.show(Screen::Chat);
    }

    /// Gives the user back what they had typed to a session, now or when they next open it.
    pub(super) fn keep_draft(&mut self, id: SessionId, draft: Draft) {
        if draft.is_empty() {
            return;
        }
        let mut open = self.chat.as_mut().filter(|chat| chat.id() == id);
        let held =
            open.as_mut().map_or_else(|| self.drafts.remove(&id).unwrap_or_default(), |chat| chat.composer.take());
        // Joined, the words would run as part of the command, or the command be sent as words.
        let (kept, shell) = match [&draft, &held].map(|draft| draft.shown().starts_with('!')) {
            [true, _] if !held.is_empty() => (held, Some(draft)),
            [_, true] => (draft, Some(held)),
            _ => (chat::join(draft, held), None),
        };
        match open {
            Some(chat) => chat.composer.set(kept),
            None => drop(self.drafts.insert(id, kept)),
        }
        if let Some(shell) = shell {
            self.remember(&shell);
            self.say(
                Tone::Info,
                &format!("{} has not run. ctrl+r finds it.", cinnabar_pager::text::fit(shell.shown(), 60)),
            );
        }
    }

    pub fn send(&mut self, tether: Rc<Tether>, draft: Draft) {
        let id = InputId::generate();
        if let Some(chat) = self.chat.as_mut().filter(|chat| chat.id() == tether.id) {
            chat.returned = None;
            chat.sent
                .retain(|sent| !sent.is_accepted || chat.standing.queue.iter().any(|waiting| waiting.id == sent.id));
            chat.sent.push(Sent { id: id.clone(), draft: draft.clone(), is_accepted: false });
        }
        self.start(async move |ui| {
            let delivered = ui.deliver(&tether, row(&id, &draft)).await;
            ui.in_chat(&tether, |chat| {
                chat.sent.retain_mut(|sent| {
                    sent.is_accepted |= sent.id == id;
                    sent.id != id || delivered.is_ok()
                })
            });
            delivered.inspect_err(|_| ui.with(|app| app.keep_draft(tether.id, draft))).context("Not sent")
        });
        if self.has_lost_daemon {
            self.start(async |ui| ui.watch_board().await);
        }
    }

    /// A line for a crewmate. It comes back to the composer if it is refused.
    pub fn send_note(&mut self, tether: Rc<Tether>, to: SessionId, draft: Draft) {
        let mate = self.chat.as_ref().and_then(|chat| chat.mate(Some(to)));
        let receipt = mate
            .filter(|mate| mate.ended_at.is_none())
            .map(|mate| format!("Sent. {} reads it at its next step.", mate.label));
        self.start(async move |ui| {
            let row = InputRow::Note { to: to.to_string(), content: draft.text(), id: Some(InputId::generate()) };
            let delivered = match draft.images().is_empty() {
                true => ui.deliver(&tether, row).await,
                false => Err(anyhow::anyhow!("a crewmate takes no images; name the file, and it can read that")),
            };
            delivered.inspect_err(|_| ui.with(|app| app.keep_draft(tether.id, draft))).context("Not sent")?;
            receipt.into_iter().for_each(|receipt| ui.with(|app| app.hint(receipt)));
            Ok(())
        });
    }

    pub fn send_from_board(&mut self, card: Option<&Card>, draft: Draft) {
        if card.is_none_or(|card| card.is_recorded) {
            self.remember(&draft);
        }
        let tether = card.map(|card| self.tether_of(card)).unwrap_or_else(|| self.new_tether());
        let line = draft.text();
        if command::parse(&line).is_some_and(|(entry, _)| entry.place != Place::Prompt) {
            if card.is_none() {
                self.concourse.give_back(draft);
                return self.hint("A command needs a session. Tab writes to the selected one.");
            }
            // Its answer belongs in the chat.
            card.into_iter().for_each(|card| self.open_card(card));
            return self.run_line(draft);
        }
        self.concourse.select(tether.id);
        self.start(async move |ui| {
            let delivered = ui.deliver(&tether, row(&InputId::generate(), &draft)).await;
            delivered.inspect_err(|_| ui.with(|app| app.concourse.give_back(draft))).context("Not sent")
        });
    }
}

fn row(id: &InputId, draft: &Draft) -> InputRow {
    let (words, id, (priority, sent_at, origin)) = (draft.text(), Some(id.clone()), Default::default());
    if let Some(command) = words.strip_prefix('!') {
        return InputRow::Shell { command: command.trim().to_owned(), id, priority, sent_at, origin };
    }
    let images = draft.images().into_iter();
    let images = images.map(|image| InputBlock::Image {
        media_type: image.media_type.to_owned(),
        data: BASE64_STANDARD.encode(image.bytes),
    });
    let content = Content::Blocks([InputBlock::Text { text: words }].into_iter().chain(images).collect());
    InputRow::Prompt { content, schema: None, id, priority, sent_at, origin }
}

impl Ui {
    /// Has the daemon give the session a runner if it has none, and attaches to that.
    pub async fn runner(&self, tether: &Rc<Tether>) -> Result<Arc<Link>> {
        let mut held = tether.link.lock().await;
        if let Some(link) = held.as_ref().filter(|link| !link.is_closed()) {
            return Ok(Arc::clone(link));
        }
        let now = self.opening().clock.now();
        self.in_chat(tether, |chat| chat.tie = Tie::Opening(now));
        let vital_prompt = tether.ticket.borrow_mut().vital_prompt.take();
        let attached = self.attach(tether).await;
        vital_prompt
            .into_iter()
            .for_each(|prompt| self.with(|app| app.begin_vital(tether, &prompt, attached.as_ref().err())));
        let link = attached.inspect_err(|_| self.in_chat(tether, |chat| chat.tie = Tie::Lost).unwrap_or(()))?;
        Ok(Arc::clone(held.insert(link)))
    }

    /// Returns the runner's socket, and whether it was there already.
    pub(super) async fn admit(&self, id: SessionId, ticket: Ticket) -> Result<window::Admitted> {
        let Ticket { launch, folder, choice, newborn, copy_of, note, is_live, .. } = ticket;
        if !is_live {
            self.vet(&folder).await?;
        }
        let (executable, env) = match self.opening() {
            Opening { remote: None, executable, env, .. } => (executable.display().to_string(), env.pack()),
            // The gateway fills in the server's.
            _ => Default::default(),
        };
        self.ask_daemon::<window::Admit>(&Admission {
            id,
            executable,
            env,
            folder,
            launch,
            choice,
            newborn,
            copy_of,
            note,
        })
        .await
    }

    async fn attach(&self, tether: &Rc<Tether>) -> Result<Arc<Link>> {
        self.find_folder(tether).await?;
        let ticket = tether.ticket.borrow().clone();
        let admitted = self.admit(tether.id, ticket.clone()).await?;
        self.in_chat(tether, |chat| chat.host.clone_from(&admitted.host));
        // What the flags chose is in the session's record now, and must not undo later changes.
        let launch = self.quietly(|app| app.launch.clone());
        tether.ticket.replace(Ticket { launch, folder: ticket.folder, newborn: ticket.newborn, ..Ticket::default() });
        let (link, inbox) = self.link_to(admitted.socket).await.context("Cannot reach the session's runner")?;
        let (attached, facts) = (link.call::<window::Attach>(&Empty {}), link.call::<call::Facts>(&Empty {}));
        let (listener, visit) = (Rc::downgrade(tether), self.visit());
        self.with(|app| app.start(async move |ui| ui.hear_runner(listener, inbox, visit).await));
        self.start_flows();
        attached.await?;
        let skills =
            facts.await.into_iter().flat_map(|facts| facts.skills).filter(|skill| skill.state != Some(SkillState::Off));
        self.in_chat(tether, |chat| chat.skills = skills.map(|skill| (skill.name, skill.description)).collect());
        for line in ticket.if_live.into_iter().filter(|_| admitted.was_live) {
            link.call::<window::RunCommand>(&window::Line { line }).await?;
        }
        if admitted.was_live {
            self.with(|app| app.start(async |ui| ui.look_for_build().await));
        }
        Ok(link)
    }

    async fn hear_runner(&self, tether: Weak<Tether>, mut inbox: Inbox, visit: u32) -> Result<()> {
        let mut was_running = false;
        while let Some(incoming) = inbox.recv().await {
            let (Some(tether), Ok(event)) = (tether.upgrade(), incoming.params::<Event>()) else { continue };
            let now = self.opening().clock.now();
            let is_running = self.in_chat(&tether, |chat| {
                chat.take(event, now);
                chat.standing.is_running
            });
            self.with(App::tend_returned);
            self.with(App::tend_crew);
            if std::mem::replace(&mut was_running, is_running == Some(true)) && is_running == Some(false) {
                self.with(|app| app.start(async |ui| ui.look_for_build().await));
            }
        }
        if let Some(tether) = tether.upgrade().filter(|_| !self.0.is_leaving.get()) {
            if visit != self.visit() && self.attach_afresh(&tether).await {
                return Ok(());
            }
            let was_far = self.in_chat(&tether, |chat| {
                let was_far = chat.host.is_some() && chat.tie == Tie::Attached;
                chat.let_go(self.opening().clock.now());
                was_far
            });
            if was_far == Some(true) && self.0.needs_daemon.get() {
                self.with(|app| app.start(async move |ui| ui.rejoin(&tether).await));
            }
        }
        Ok(())
    }

    async fn preview(&self, tether: &Tether) -> Result<()> {
        // If this fails so does the admission, which says why.
        if let Ok(page) = self.ask_daemon::<window::StoredHistory>(&Stored { id: tether.id, before: None }).await {
            self.in_chat(tether, |chat| (chat.tie != Tie::Attached).then(|| chat.pager_of(None).show(page)));
        }
        Ok(())
    }

    pub async fn ask_runner<M: Method>(&self, tether: &Rc<Tether>, params: &M::Params) -> Result<M::Result> {
        Ok(self.runner(tether).await?.call::<M>(params).await?)
    }

    /// A line whose answer is lost is sent again under the same id, and so runs once.
    async fn deliver(&self, tether: &Rc<Tether>, row: InputRow) -> Result<()> {
        const MOST_TRIES: u32 = 6;
        self.0.sending.send_modify(|count| *count += 1);
        let try_once = async |row: &InputRow| {
            let link = self.runner(tether).await?;
            let added = link.call::<call::QueueAdd>(row).await;
            if added.as_ref().is_err_and(|error| error.code == RpcError::GONE) {
                link.closed().await;
            }
            anyhow::Ok(added)
        };
        let (mut added, mut tries) = (try_once(&row).await, 1);
        // Once a runner may have it, only a runner's answer settles that.
        while tries < MOST_TRIES
            && added.as_ref().map_or(tries > 1, |answer| answer.as_ref().is_err_and(|it| it.code == RpcError::GONE))
        {
            (added, tries) = (try_once(&row).await, tries + 1);
        }
        self.0.sending.send_modify(|count| *count -= 1);
        Ok(added?.map(drop)?)
    }

    /// Brings waiting lines back to the composer, and then `stops` the turn.
    pub async fn take_back(&self, tether: &Rc<Tether>, ids: Vec<InputId>, stops: bool) -> Result<()> {
        let link = self.runner(tether).await?;
        // The last goes first, so that none behind it starts when the turn ends.
        let ask = |id: InputId| (link.call::<call::QueueWithdraw>(&QueueWithdrawParams { id: id.clone() }), id);
        let withdrawals: Vec<_> = ids.into_iter().rev().map(ask).collect();
        let stopped =
            stops.then(|| link.call::<call::Interrupt>(&InterruptParams { hard: None, op_id: None, turn_id: None }));
        let shells = self.in_chat(tether, |chat| {
            Vec::from_iter(
                chat.standing.queue.iter().filter(|waiting| waiting.is_shell).map(|waiting| waiting.id.clone()),
            )
        });
        for (withdrawal, id) in withdrawals {
            let Some(words) = withdrawal.await?.text else { continue };
            let own = self.in_chat(tether, |chat| chat.sent.extract_if(.., |sent| sent.id == id).next()).flatten();
            let mark = if shells.iter().flatten().any(|shell| *shell == id) { "!" } else { "" };
            let draft = own.map_or_else(|| Draft::from(&format!("{mark}{words}")[..]), |sent| sent.draft);
            self.with(|app| app.keep_draft(tether.id, draft));
        }
        if let Some(stopped) = stopped {
            stopped.await?;
        }
        Ok(())
    }

    /// The label changes at once, and changes back if the runner refuses.
    pub async fn retitle(&self, tether: &Rc<Tether>, line: String, title: &str) -> Result<()> {
        let holds_key = self.quietly(|app| app.survey.holds_key.as_ref().is_some_and(|holds_key| holds_key(title)));
        let shown = Some(cinnabar_pager::text::fit(title, 200)).filter(|_| !holds_key);
        let old = shown.and_then(|shown| self.in_chat(tether, |chat| chat.standing.label.replace(shown)));
        let named = self.ask_runner::<window::RunCommand>(tether, &window::Line { line }).await;
        if let Some(old) = old.filter(|_| named.is_err()) {
            self.in_chat(tether, |chat| chat.standing.label = old);
        }
        named.map(drop)
    }

    /// The session stays on screen until its successor exists.
    pub async fn clear(&self) -> Result<()> {
        if let Some(crew) = self.crew_at_stake() {
            let dialog = crate::dialog::Dialog::of_text("Clear?", format!("/clear parks this session. {crew}"));
            if self.ask_user(dialog.numbered(["Not now", "Interrupt the crew, and clear"])).await != Some(1) {
                return Ok(());
            }
        }
        let (tether, standing, was_clearing) = self.chat(|chat| {
            (Rc::clone(&chat.tether), chat.standing.clone(), std::mem::replace(&mut chat.is_clearing, true))
        })?;
        if was_clearing {
            return Ok(());
        }
        let succeeded = async {
            self.take_back(&tether, standing.queue.iter().map(|waiting| waiting.id.clone()).collect(), false).await?;
            let link = self.runner(&tether).await?;
            let window::Relaunch { launch, folder } = link.call::<window::Successor>(&Empty {}).await?;
            let (id, ticket) = (SessionId::generate(), Ticket { launch, folder, is_live: true, ..Ticket::default() });
            self.admit(id, ticket.clone()).await?;
            anyhow::Ok((link, Tether::new(id, ticket)))
        };
        let succeeded = succeeded.await;
        self.in_chat(&tether, |chat| chat.is_clearing = succeeded.is_ok());
        let (link, successor) = succeeded.context("This session stays, since a fresh one could not start")?;
        self.0.told_of_build.borrow_mut().insert(successor.id);
        let draft = self.in_chat(&tether, Chat::unsent).unwrap_or_default();
        self.with(|app| {
            let Standing { folder, model, effort, mode, is_recorded, .. } = standing;
            app.keep_draft(successor.id, draft);
            app.focus(successor, Standing { folder, model, effort, mode, is_recorded, ..Standing::default() });
            if standing.has_messages {
                app.hint = Some((Tone::Info, "The last session is parked. /sessions brings it back.".to_owned()));
            }
        });
        link.call::<window::Park>(&window::Parking { stopped: false }).await.map(drop).or(Ok(()))
    }
}
