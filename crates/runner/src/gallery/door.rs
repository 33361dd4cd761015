//! The runner's socket, and the requests that come over it.

use std::{io, path::PathBuf, sync::Arc};

use cinnabar_link::{Incoming, Link};
use cinnabar_os::socket::{Listener, Socket, Sockets};
use cinnabar_protocol::{
    chat::Event,
    command::{self, Command},
    method::Empty,
    rpc::{self, Method, RefusalKind, Request, RpcError},
    window::{self, Builds, EVENT, Named, Relaunch, ToRunner, Work},
};
use serde_json::{Value, json};
use tokio::{sync::Notify, task::JoinHandle};

use super::{Gallery, Seat, crew, hosted::Hosting, sites::Selectors};
use crate::{Launch, Session, World, history, launch::Heritage, lifeline::Requests, rpc::steer};

/// Listens until it is shut.
pub struct Door(JoinHandle<()>);

impl Door {
    /// Returns once the socket is gone, which must be before another runner can own its name.
    pub async fn shut(self) {
        self.0.abort();
        drop(self.0.await);
    }
}

/// One link, and all that its requests need.
#[derive(Clone)]
struct Visitor {
    link: Arc<Link>,
    gallery: Arc<Gallery>,
    session: Arc<Session>,
    /// Absent for a headless session.
    hosting: Option<Arc<Hosting>>,
    selectors: Arc<Selectors>,
}

impl Gallery {
    pub(super) fn open_door(
        self: &Arc<Self>,
        session: &Arc<Session>,
        world: &World,
        hosting: Option<Arc<Hosting>>,
    ) -> io::Result<()> {
        let sockets = Sockets::open(&world.home, &world.env)?;
        let listener = Listener::bind(sockets.session(session.id()))?;
        self.session.get_or_init(|| Arc::downgrade(session));
        let (gallery, session) = (Arc::clone(self), Arc::clone(session));
        tokio::spawn(announce(sockets.daemon(), Named { id: session.id() }));
        self.room().door = Some(Door(tokio::spawn(async move {
            loop {
                let socket = listener.accept().await;
                tokio::spawn(visit(socket, Arc::clone(&gallery), Arc::clone(&session), hosting.clone()));
            }
        })));
        Ok(())
    }
}

/// A daemon that starts later finds the socket by itself.
async fn announce(daemon: PathBuf, session: Named) {
    if let Ok((link, _)) = Link::connect(&daemon).await
        && let Err(error) = link.call::<window::Announce>(&session).await
    {
        tracing::debug!(error.message, "the daemon did not take the session");
    }
}

async fn visit(socket: Socket, gallery: Arc<Gallery>, session: Arc<Session>, hosting: Option<Arc<Hosting>>) {
    let (link, inbox) = Link::over(socket);
    let (visitor, mut inbox) =
        (Visitor { link, gallery, session, hosting, selectors: Arc::default() }, Requests::new(inbox));
    let pass = |incoming: Incoming| {
        if ![rpc::call::Interrupt::NAME, window::Park::NAME, window::Ping::NAME].contains(&&incoming.method[..]) {
            return Some(incoming);
        }
        tokio::spawn(visitor.clone().answer(incoming));
        None
    };
    while let Some(incoming) = inbox.next().await {
        if incoming.method == rpc::notification::CREDENTIALS_CHANGED {
            visitor.session.credentials_changed();
        }
        // Input keeps its order. What may take long must not hold up an interrupt behind it.
        let is_slow = [
            window::RunCommand::NAME,
            window::Finish::NAME,
            window::AwaitEnding::NAME,
            window::RemoveWorktree::NAME,
            window::CrewmateDiff::NAME,
            rpc::call::Leave::NAME,
            rpc::call::AgentStop::NAME,
            rpc::call::McpAction::NAME,
        ]
        .contains(&&incoming.method[..])
            || incoming.method.starts_with("rewind/");
        let answer = visitor.clone().answer(incoming);
        if is_slow {
            tokio::spawn(answer);
            tokio::task::yield_now().await;
        } else {
            inbox.during(answer, Some(&visitor.session), pass).await;
        }
    }
    let mut room = visitor.gallery.room();
    room.seats.retain(|seat| !Arc::ptr_eq(&seat.link, &visitor.link));
    visitor.gallery.tell(&mut room);
    visitor.gallery.changed.send_replace(());
}

fn for_a_chat(error: RpcError) -> RpcError {
    RpcError { message: error.message.replace("continue with -c", "try again"), ..error }
}

impl Visitor {
    async fn answer(self, incoming: Incoming) {
        if let Some(id) = incoming.id {
            self.link.respond(id, self.request(id, &incoming).await.map_err(for_a_chat));
        }
    }

    async fn request(&self, id: u64, incoming: &Incoming) -> Result<Value, RpcError> {
        let (session, method, params) = (&self.session, &incoming.method[..], incoming.params()?);
        if session.halt.is_cancelled() {
            return Err(RpcError::new(RpcError::GONE, "the session is being parked"));
        }
        if method == window::Successor::NAME
            || ["rewind/", "schedule/", "worktree/"].iter().any(|kind| method.starts_with(kind))
        {
            session.unless_debugging("be replaced, rewound, scheduled or moved")?;
        }
        if !ToRunner::knows(method) {
            let request = Request::parse(method, params)?;
            if !matches!(request, Request::Facts(_) | Request::Interrupt(_)) {
                self.hosted()?;
            }
            if let Request::Initialize(params) = request {
                return Ok(json!(self.gallery.seat_program(session, &self.link, params)?));
            }
            let is_unrecorded = matches!(request, Request::PauseGate(_));
            let answer = steer(session, id, request).await;
            if is_unrecorded {
                self.gallery.tell(&mut self.gallery.room());
            }
            return answer;
        }
        Ok(match ToRunner::parse(method, params)? {
            ToRunner::Attach(_) => json!(self.take_seat(true).await?),
            ToRunner::Watch(_) => json!(self.take_seat(false).await?),
            ToRunner::Ping(_) => json!(Empty {}),
            ToRunner::History(earlier) => json!(self.page(Some(earlier.before)).await?),
            ToRunner::Reply(reply) => json!(self.gallery.answer(&reply.call_id, reply.answer)),
            ToRunner::RunCommand(typed) => {
                use Command::{Cost, Export, Help, Rename, Session};
                let named = command::parse(&typed.line).map(|(entry, _)| entry.command);
                if !matches!(named, Some(Cost | Export | Help | Rename | Session)) {
                    self.hosted()?;
                }
                json!(session.command(&typed.line).await.map(|()| Empty {})?)
            }
            ToRunner::AwaitEnding(awaited) => json!(self.gallery.ending(session, &self.link, &awaited.id).await?),
            ToRunner::Successor(_) => {
                self.hosted()?;
                session.settle().await;
                json!(self.relaunch(Some(session.heritage())))
            }
            ToRunner::Again(_) => json!(self.hosted().map(|_| self.relaunch(None))?),
            ToRunner::NewBuild(_) => {
                let hosting = self.hosted()?;
                let compared =
                    tokio::task::spawn_blocking(move || hosting.build.replaced_by(&hosting.executable)).await;
                let builds = compared.map_err(RpcError::internal)?.map_err(RpcError::internal)?;
                json!(builds.map(|(running, installed)| Builds { running, installed }))
            }
            ToRunner::Park(parking) => {
                self.hosting.iter().for_each(|hosting| hosting.leave_as(parking.stopped));
                session.halt.cancel();
                json!(Empty {})
            }
            ToRunner::Finish(_) => {
                self.hosted()?;
                session.live().is_finishing = true;
                let mut changed = self.gallery.changed.subscribe();
                while self.gallery.standing(&self.gallery.room()).is_some_and(|standing| standing.is_at_work()) {
                    changed.changed().await.ok();
                }
                json!(Empty {})
            }
            ToRunner::Fire(firing) => {
                self.hosted()?;
                json!(Box::pin(session.take_fire(firing)).await.map(|()| Empty {})?)
            }
            ToRunner::ViewCrewmate(viewing) => {
                json!(self.gallery.view(session, &self.link, viewing.id).await.map(|()| Empty {})?)
            }
            ToRunner::CrewmateHistory(stored) => json!(crew::page(session, stored.id, stored.before).await?),
            ToRunner::ClearCrewmate(named) => {
                self.hosted()?;
                json!(session.clear_crewmate(named.id).await.map(|()| Empty {})?)
            }
            ToRunner::PauseRun(pausing) => {
                self.hosted()?;
                json!(session.pause_run(pausing.id, pausing.paused).map(|()| Empty {})?)
            }
            ToRunner::CrewmateDiff(named) => {
                json!(crate::commands::diff::of_crewmate(session, named.id).await.map_err(RpcError::internal)?)
            }
            ToRunner::CredentialsChanged(_) => {
                session.credentials_changed();
                json!(Empty {})
            }
            ToRunner::ListSettings(_) => json!(session.everyday_settings().map_err(RpcError::internal)?),
            ToRunner::WorktreeWork(_) => {
                let (files, commits) = session.worktree_work().await.map_err(RpcError::internal)?;
                json!(Work { files, commits })
            }
            ToRunner::Sites(_) => json!(self.hosted().map(|_| self.selectors.list(session))?),
            ToRunner::ForkInto(selection) => {
                let launch = self.selectors.redeem(session, &selection.selector).map_err(RpcError::internal)?;
                json!(Relaunch { launch: json!(launch), folder: session.config().folder })
            }
            ToRunner::RewindPoints(_) => json!(session.rewind_points().await?),
            ToRunner::RewindPreview(at) => json!(session.rewind_preview(at.id).await?),
            ToRunner::Restore(restoring) => {
                self.hosted()?;
                json!(session.restore_picked(restoring).await.map(|()| Empty {})?)
            }
            ToRunner::UndoRewind(_) => {
                self.hosted()?;
                json!(session.undo_picked().await.map(|()| Empty {})?)
            }
            ToRunner::Branch(at) => {
                self.hosted()?;
                json!(Relaunch { launch: json!(session.branch(&at.id).await?), folder: session.config().folder })
            }
            ToRunner::RemoveWorktree(removal) => {
                self.hosted()?;
                session.settle().await;
                session.remove_worktree(removal.discard).await.map_err(RpcError::internal)?;
                json!(Empty {})
            }
        })
    }

    /// A program that drives a session would not expect turns that it did not start.
    fn hosted(&self) -> Result<Arc<Hosting>, RpcError> {
        let why = "a program drives this session, so it can only be watched and stopped from here";
        self.hosting.clone().ok_or_else(|| RpcError::refused(RefusalKind::Capability, why))
    }

    async fn page(&self, before: Option<u64>) -> Result<cinnabar_protocol::chat::Page, RpcError> {
        match history::page(&**self.session.journal.store(), self.session.id(), before).await {
            Err(cinnabar_session::store::StoreError::NotFound(_)) => Ok(Default::default()),
            page => page.map_err(RpcError::internal),
        }
    }

    fn relaunch(&self, heritage: Option<Heritage>) -> Relaunch {
        let launch = Launch { heritage, ..self.session.given.launch.for_others() };
        Relaunch { launch: json!(launch), folder: self.session.config().folder }
    }

    async fn take_seat(&self, is_window: bool) -> Result<Empty, RpcError> {
        let (visitor, fell_behind) = (self.clone(), Arc::<Notify>::default());
        self.bring_up_to_date(is_window, &fell_behind).await?;
        tokio::spawn(async move {
            let keep_up = async {
                loop {
                    fell_behind.notified().await;
                    visitor.link.flushed().await;
                    let is_own = |seat: &&Seat| Arc::ptr_eq(&seat.link, &visitor.link);
                    let viewed = visitor.gallery.room().seats.iter().find(is_own).and_then(|seat| seat.views);
                    if visitor.bring_up_to_date(is_window, &fell_behind).await.is_err()
                        || visitor.gallery.view(&visitor.session, &visitor.link, viewed).await.is_err()
                    {
                        return visitor.link.hang_up();
                    }
                }
            };
            tokio::select! {
                biased;
                () = visitor.link.closed() => {}
                () = keep_up => {}
            }
        });
        Ok(Empty {})
    }

    async fn bring_up_to_date(&self, is_window: bool, fell_behind: &Arc<Notify>) -> Result<(), RpcError> {
        let _no_commit = self.session.journal.still().await;
        let page = if is_window { self.page(None).await? } else { Default::default() };
        let mut room = self.gallery.room();
        room.seats.retain(|seat| !Arc::ptr_eq(&seat.link, &self.link));
        let standing = Box::new(self.gallery.standing(&room).unwrap_or_default());
        if is_window {
            self.link.notify(EVENT, &Event::Snapshot { page, draft: room.scene.draft.clone(), standing });
            room.scene.glimpse.iter().for_each(|glimpse| self.link.notify(EVENT, glimpse));
        } else {
            self.link.notify(EVENT, &Event::Standing(standing));
        }
        let (link, fell_behind) = (Arc::clone(&self.link), Arc::clone(fell_behind));
        room.seats.push(Seat { link, is_window, program: None, views: None, is_behind: false, fell_behind });
        self.gallery.tell(&mut room);
        self.gallery.changed.send_replace(());
        Ok(())
    }
}
