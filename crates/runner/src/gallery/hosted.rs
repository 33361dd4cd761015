//! The life of a runner that the daemon has started: from its admission until it is parked.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cinnabar_os::build::Running;
use cinnabar_protocol::{
    Kind, Row,
    chat::Tone,
    host::{Behavior, Destination, PermissionUpdate, RuleUpdate, WireRule},
    window::Admission,
};
use cinnabar_session::{
    Record,
    store::{Mark, StoreError},
};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::Gallery;
use crate::{Host, Launch, Refusal, Runner, Session, Start, World};

/// The first argument of a process that is to be such a runner. It reads a pair from standard input: its admission,
/// and what to mask of the store's address. It prints one line: nothing once it listens, or else why it does not.
pub const ARGUMENT: &str = "--host-a-session";
/// Long enough for the daemon of a new build to take over.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(5);
const DEFAULT_RETIREMENT: Duration = Duration::from_mins(10);
const LAST_WORDS: Duration = Duration::from_secs(1);

pub(super) struct Hosting {
    pub build: Running,
    /// Where a newer build would be.
    pub executable: PathBuf,
    is_stopped: AtomicBool,
}

impl Hosting {
    pub fn leave_as(&self, stopped: bool) {
        self.is_stopped.store(stopped, Ordering::Relaxed);
    }
}

pub struct Hosted {
    runner: Runner,
    gallery: Arc<Gallery>,
    hosting: Arc<Hosting>,
    /// How long it may stay empty with no window.
    retirement: Option<Duration>,
}

impl Hosted {
    /// Whether the window that asks for this runner has `--perf`.
    pub fn wants_perf(admission: &Admission) -> bool {
        Launch::deserialize(&admission.launch).is_ok_and(|launch| launch.perf)
    }

    /// Returns once the session is on disk and its socket listens.
    pub async fn open(admission: Admission, world: &World, halt: CancellationToken) -> Result<Self, Refusal> {
        let retirement = match admission.newborn {
            true => crate::minutes(&world.env, "SESSION_NEWBORN_GRACE_MINUTES")?,
            false => crate::minutes(&world.env, "SESSION_IDLE_RETIRE_MINUTES")?.or(Some(DEFAULT_RETIREMENT)),
        };
        let (build, executable) = (Running::hold().map_err(Refusal::load)?, admission.executable.clone().into());
        let hosting = Arc::new(Hosting { build, executable, is_stopped: AtomicBool::new(false) });
        let launch = launch(&admission, world).await?;
        let gallery = Gallery::new(None, launch.is_scheduled);
        let mut runner = Runner::open(&launch, world, Arc::clone(&gallery) as _, halt, &mut Vec::new()).await?;
        let session = Arc::clone(runner.session());
        greet(&mut runner, admission.note, &hosting.build).await;
        let opened = async {
            if session.id() != admission.id {
                return Err(Refusal::load(
                    "no record is kept here, so this session can only be opened as a copy: cinnabar -r ID --fork",
                ));
            }
            keep_rules(&session).map_err(Refusal::load)?;
            session.record().await.map_err(|error| Refusal::load(error.message))?;
            gallery.open_door(&session, world, Some(Arc::clone(&hosting))).map_err(Refusal::load)
        };
        if let Err(refusal) = opened.await {
            runner.close().await;
            return Err(refusal);
        }
        if session.is_recorded() {
            session.mark(Some(Mark::Hosted)).await;
            if let Err(error) = cinnabar_config::projects::remember(&world.home, session.config().project.as_ref()) {
                tracing::warn!(%error, "could not write the project's card");
            }
        }
        Ok(Self { runner, gallery, hosting, retirement })
    }

    pub async fn serve(self) {
        let Self { mut runner, gallery, hosting, retirement } = self;
        let session = Arc::clone(runner.session());
        let is_for_program = session.given.launch.is_for_program;
        session.look_after_check();
        let turns = async {
            while let Some((turn, outcome)) = runner.next_turn().await {
                gallery.emit(session.id(), Some(turn), Row::Outcome(Box::new(outcome)));
            }
            session.halt.cancel();
        };
        let leave = async {
            if let Some(stopped) = session.halt.run_until_cancelled(gallery.deserted(retirement, is_for_program)).await
            {
                hosting.leave_as(stopped);
                session.halt.cancel();
            }
        };
        tokio::join!(turns, leave);
        if let Some(why) = session.fenced().map(|why| why.to_string()) {
            let mut room = gallery.room();
            room.scene.trouble(why).iter().for_each(|event| room.send(event));
        }
        // The mark of a hosted session that outlives its runner is what shows a crash.
        session.mark(hosting.is_stopped.load(Ordering::Relaxed).then_some(Mark::Stopped)).await;
        runner.close().await;
        let links: Vec<_> = gallery.room().seats.iter().map(|seat| Arc::clone(&seat.link)).collect();
        let flushed = futures_util::future::join_all(links.iter().map(|link| link.flushed()));
        if tokio::time::timeout(LAST_WORDS, flushed).await.is_err() {
            tracing::debug!("a watcher has not heard that the session is parked");
        }
        // The session is free and no one is listening, so no one waits for the note.
        links.iter().for_each(|link| link.hang_up());
        if session.fenced().is_none() {
            session.hand_off_chat().await;
        }
    }
}

impl Gallery {
    /// Returns when the runner should leave by itself, with whether that is because it has stayed empty.
    async fn deserted(&self, retirement: Option<Duration>, is_for_program: bool) -> bool {
        let mut changed = self.changed.subscribe();
        loop {
            let (standing, has_daemon) = {
                let room = self.room();
                (self.standing(&room).unwrap_or_default(), room.seats.iter().any(|seat| !seat.is_window))
            };
            let is_kept = has_daemon && !is_for_program;
            let patience = match is_kept {
                _ if standing.windows > 0 || standing.is_busy() => None,
                true => retirement.filter(|_| !standing.has_messages),
                false => Some(ORPHAN_PATIENCE),
            };
            if tokio::time::timeout(patience.unwrap_or(Duration::MAX), changed.changed()).await.is_err() {
                return is_kept;
            }
        }
    }
}

async fn launch(admission: &Admission, world: &World) -> Result<Launch, Refusal> {
    let mut launch: Launch = serde_json::from_value(admission.launch.clone()).map_err(Refusal::usage)?;
    launch.kind = if launch.is_scheduled { Kind::Headless } else { Kind::Oculus };
    launch.model = admission.choice.model.clone().or(launch.model);
    launch.effort = admission.choice.effort.or(launch.effort);
    match world.store.read_back(admission.id, None).await {
        Ok(_) => {
            // A branch that exists has been cut already.
            launch.replay_to = launch.replay_to.filter(|_| !launch.fork);
            (launch.start, launch.fork, launch.heritage, launch.replay_before) =
                (Start::Named(admission.id.to_string()), false, None, None);
        }
        Err(StoreError::NotFound(_)) if admission.copy_of == Some(admission.id) => {
            return Err(Refusal::load("that session has been deleted; /sessions shows the others"));
        }
        Err(StoreError::NotFound(_)) => launch.session_id = Some(admission.id),
        Err(error) => return Err(error.into()),
    }
    let copy_of = admission.copy_of.filter(|_| launch.start == Start::New);
    launch.start = copy_of.map_or(launch.start, |source| Start::Named(source.to_string()));
    // What widens or reshapes a session is for those that the window makes or names, and not for any that it opens.
    if launch.keep_saved && launch.start != Start::New && !launch.fork && !launch.is_scheduled {
        (launch.allow, launch.lean, launch.toolset, launch.brief, launch.brief_addition) = Default::default();
    }
    launch.fork |= copy_of.is_some();
    Ok(launch)
}

/// A chat can come back from any window, with its mode, so the rules that its flags made must come back with it.
fn keep_rules(session: &Session) -> anyhow::Result<()> {
    let launch = &session.given.launch;
    for (rules, behavior) in [(&launch.allow, Behavior::Allow), (&launch.deny, Behavior::Deny)] {
        let rules: Vec<_> = rules
            .iter()
            .map(|rule| WireRule { tool_name: rule.tool.clone(), rule_content: rule.pattern.clone() })
            .collect();
        if !rules.is_empty() && !launch.is_scheduled {
            session.update(PermissionUpdate::AddRules(RuleUpdate {
                rules,
                behavior,
                destination: Destination::Session,
            }))?;
        }
    }
    Ok(())
}

/// How a runner ended that no daemon saw end, in words that follow its name.
pub fn unseen_ending(build: &Running, last_written: i64) -> &'static str {
    if build.installed_at() > Some(last_written) {
        "ended around an update, cause unknown"
    } else {
        "ended, cause unknown"
    }
}

/// Stages what the user should read on opening the session, before any turn.
async fn greet(runner: &mut Runner, note: Option<String>, build: &Running) {
    let session = Arc::clone(runner.session());
    let (journal, marks) = (&session.journal, session.given.saved.marks().await);
    session.cut_calls().into_iter().for_each(|result| journal.stage(Record::ToolEnded(result)));
    let ending = match marks.ok().and_then(|mut marks| marks.remove(&session.id())) {
        Some(Mark::Crashed(why)) => Some(why),
        Some(Mark::Hosted) => {
            let last = journal.store().read_back(session.id(), None).await.ok().and_then(|mut page| page.entries.pop());
            Some(unseen_ending(build, last.map_or(i64::MAX, |entry| entry.at)).to_owned())
        }
        _ => None,
    };
    if let Some(ending) = ending {
        journal.tell(
            Tone::Info,
            &format!("Runner restarted: the last one {ending}. If it was at work, a message sets it going again."),
        );
    }
    if let Some(note) = note {
        journal.tell(Tone::Info, &note);
        journal.stage(Record::Note(note));
    }
    runner.warnings.drain(..).for_each(|warning| journal.tell(Tone::Warning, &warning));
}

impl Session {
    pub(crate) fn is_recorded(&self) -> bool {
        Arc::ptr_eq(self.journal.store(), &self.given.saved)
    }

    pub(super) async fn mark(&self, mark: Option<Mark>) {
        let set = || self.given.saved.set_mark(self.id(), mark.clone());
        // Once the session is another host's, this is refused, and that host's mark stands.
        if self.is_recorded()
            && let Err(error) = self.journal.persist(crate::lifeline::Until::Closed, set).await
        {
            tracing::warn!(%error, "could not mark the session for the board");
        }
    }
}
