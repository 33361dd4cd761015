//! Starting runners, adopting those that run already, and finding out how each ends.

use std::{fs, path::Path, process::Stdio, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use cinnabar_link::{Inbox, Link};
use cinnabar_os::{Env, file, process::apart};
use cinnabar_protocol::{
    Kind, SessionId, Standing,
    chat::Event,
    method::Empty,
    window::{Admission, Admitted, Park, Parking, Ping, Watch},
};
use cinnabar_runner::hosted;
use cinnabar_session::{store::Mark, text};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    sync::OwnedMutexGuard,
};
use tokio_util::sync::CancellationToken;

use crate::Daemon;

/// A runner that has not parked by then is killed. Its log has all that it acknowledged.
const PARK_PATIENCE: Duration = Duration::from_secs(10);
/// A suspended runner must not keep the daemon from serving. It joins the board when it answers.
const ADOPTION_PATIENCE: Duration = Duration::from_millis(500);

pub struct Live {
    pub link: Arc<Link>,
    pub standing: Standing,
    /// The runner has gone, and the store says how.
    gone: CancellationToken,
}

impl Live {
    /// Otherwise the runner belongs to the program that started it.
    pub fn is_hosted(&self) -> bool {
        self.standing.kind == Kind::Oculus || self.standing.is_scheduled
    }
}

/// False if the runner is leaving. One that is only suspended still has its session, and the window waits for it.
async fn answers(runner: &Link) -> bool {
    tokio::time::timeout(ADOPTION_PATIENCE, runner.call::<Ping>(&Empty {})).await.map_or(true, |answer| answer.is_ok())
}

impl Daemon {
    async fn turn(&self, id: SessionId) -> OwnedMutexGuard<()> {
        let turn = {
            let turns = &mut self.state().turns;
            turns.retain(|_, turn| Arc::strong_count(turn) > 1);
            Arc::clone(turns.entry(id).or_default())
        };
        turn.lock_owned().await
    }

    pub(crate) fn link(&self, id: SessionId) -> Option<Arc<Link>> {
        self.state().live.get(&id).map(|live| Arc::clone(&live.link))
    }

    pub(crate) async fn admit(self: &Arc<Self>, admission: Admission) -> Result<Admitted> {
        let (id, _turn) = (admission.id, self.turn(admission.id).await);
        let socket = self.sockets.session(id).display().to_string();
        let held = self.state().live.get(&id).map(|live| (Arc::clone(&live.link), live.gone.clone()));
        match held {
            Some((link, _)) if answers(&link).await => {
                return Ok(Admitted { socket, was_live: true, host: None });
            }
            Some((_, gone)) => gone.cancelled().await,
            None if self.watch(id, &mut None).await => return Ok(Admitted { socket, was_live: true, host: None }),
            None => {}
        }
        if let Some(admitted) = self.admit_far(id).await? {
            return Ok(admitted);
        }
        let mut ending = String::new();
        // A runner that dies before it says anything gets a second try on the same id.
        for _ in 0..2 {
            anyhow::ensure!(!self.stop.is_cancelled(), "the daemon is stopping; try again");
            anyhow::ensure!(!self.is_closing(), "the server is shutting down, and starts no session");
            let (child, is_ready) = self.spawn(&admission).await?;
            let mut child = Some(child);
            if is_ready && self.watch(id, &mut child).await {
                return Ok(Admitted { socket, was_live: false, host: None });
            }
            // One that is ready and yet cannot be reached is of no use to anyone.
            child.iter_mut().filter(|_| is_ready).try_for_each(Child::start_kill)?;
            ending = self.ending(id, child).await;
        }
        bail!("the session's runner {ending}")
    }

    /// Waits for the runner however slow it is, and returns whether it listens.
    async fn spawn(&self, admission: &Admission) -> Result<(Child, bool)> {
        let Admission { id, executable, env, folder, .. } = admission;
        anyhow::ensure!(Path::new(folder).is_dir(), "the folder {folder} is gone");
        let last_words = file::private().truncate(true).open(self.sockets.last_words(id))?;
        let mut command = Command::new(executable);
        command.arg(hosted::ARGUMENT).env_clear().envs(Env::unpack(env)?.iter()).current_dir(folder);
        command.args(self.sockets.database().map(|database| &database.key));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(last_words);
        let mut child = command.spawn().with_context(|| format!("cannot run {executable}"))?;
        let (mut input, output) = child.stdin.take().zip(child.stdout.take()).context("a runner has no pipes")?;
        let (mut said, secrets) =
            (String::new(), self.sockets.database().map_or(&[][..], |database| &database.secrets));
        let line = cinnabar_link::line(&(Admission { env: String::new(), ..admission.clone() }, secrets));
        if input.write_all(&line).await.is_ok() {
            drop(input);
            BufReader::new(output).read_line(&mut said).await?;
        }
        if !said.trim().is_empty() {
            self.ending(*id, Some(child)).await;
            bail!("{}", said.trim());
        }
        Ok((child, !said.is_empty()))
    }

    pub(crate) async fn adopt_all(self: &Arc<Self>) {
        let ids = self.sockets.sessions().unwrap_or_default().into_iter().filter_map(|id| id.parse().ok());
        let adoptions = ids.map(|id| tokio::spawn(Arc::clone(self).adopt(id)));
        if tokio::time::timeout(ADOPTION_PATIENCE, futures_util::future::join_all(adoptions)).await.is_err() {
            tracing::debug!("a runner is slow to answer");
        }
    }

    pub(crate) async fn adopt(self: Arc<Self>, id: SessionId) {
        let _turn = self.turn(id).await;
        if self.link(id).is_none() {
            self.watch(id, &mut None).await;
        }
    }

    /// Puts a session on the board if a runner answers at its socket. It then takes the `child`.
    async fn watch(self: &Arc<Self>, id: SessionId, child: &mut Option<Child>) -> bool {
        let Ok((link, mut inbox)) = Link::connect(&self.sockets.session(id)).await else { return false };
        if link.call::<Watch>(&Empty {}).await.is_err() {
            return false;
        }
        let Some(Ok(Event::Standing(standing))) = inbox.recv().await.map(|first| first.params()) else { return false };
        let gone = CancellationToken::new();
        self.update(|state| state.live.insert(id, Live { link, standing: *standing, gone: gone.clone() }));
        self.store_changed();
        let (daemon, child) = (Arc::clone(self), child.take());
        tokio::spawn(async move {
            let _gone = gone.drop_guard();
            daemon.follow(id, inbox, child).await;
        });
        true
    }

    async fn follow(&self, id: SessionId, mut inbox: Inbox, child: Option<Child>) {
        let mut is_parked = false;
        while let Some(incoming) = inbox.recv().await {
            match incoming.params() {
                Ok(Event::Standing(standing)) => {
                    let is_firing = standing.is_firing;
                    let old =
                        self.update(|state| Some(std::mem::replace(&mut state.live.get_mut(&id)?.standing, *standing)));
                    if old.is_some_and(|old| old.is_firing && !is_firing) {
                        self.rescheduled.notify_one();
                    }
                }
                Ok(Event::Parked) => is_parked = true,
                _ => {}
            }
        }
        // A runner that has parked its session may linger, and no one need wait for that.
        let ending = self.ending(id, child.filter(|_| !is_parked)).await;
        let is_hosted = self.state().hosted().any(|(hosted, live)| *hosted == id && live.standing.is_recorded);
        if !is_parked && is_hosted {
            self.mark(id, Some(Mark::Crashed(ending))).await;
        }
        if self.update(|state| state.live.remove(&id)).is_some_and(|live| live.standing.is_firing) {
            self.rescheduled.notify_one();
        }
        self.store_changed();
    }

    /// How a runner has ended, in words that follow its name.
    async fn ending(&self, id: SessionId, child: Option<Child>) -> String {
        let status = match child {
            Some(mut child) => child.wait().await.ok(),
            None => None,
        };
        let path = self.sockets.last_words(id);
        let said = file::read_text(&path, 1024 * 1024).unwrap_or_default();
        if let Err(error) = file::absent_is_none(fs::remove_file(&path)) {
            tracing::warn!(%error, "could not remove a runner's last words");
        }
        let said = said.lines().rfind(|line| !line.trim().is_empty() && !line.starts_with("note:"));
        let ending = status.map_or("ended, cause unknown".to_owned(), apart::ending);
        said.map_or(ending.clone(), |said| format!("{ending}: {}", text::headline(said, 200)))
    }

    pub(crate) async fn mark(&self, id: SessionId, mark: Option<Mark>) {
        if let Err(error) = self.store.set_mark(id, mark).await {
            tracing::warn!(%error, %id, "could not mark a session");
        }
        self.store_changed();
    }

    /// Returns once the runner has gone.
    pub(crate) async fn park(&self, id: SessionId, stopped: bool) {
        let held =
            self.state().live.get(&id).map(|live| (Arc::clone(&live.link), live.standing.clone(), live.gone.clone()));
        let Some((link, standing, gone)) = held else { return };
        drop(link.call::<Park>(&Parking { stopped }));
        // A headless runner belongs to the program that started it.
        if tokio::time::timeout(PARK_PATIENCE, gone.cancelled()).await.is_err()
            && (standing.kind == Kind::Oculus || standing.is_scheduled)
        {
            match apart::kill(standing.pid) {
                Ok(()) => gone.cancelled().await,
                Err(error) => tracing::warn!(%error, %id, "could not end a runner"),
            }
        }
    }

    /// Gives a runner that has said that it is leaving the time to.
    pub(crate) async fn await_leaving(&self, id: SessionId) {
        let gone = self.state().live.get(&id).map(|live| live.gone.clone());
        if let Some(gone) = gone {
            drop(tokio::time::timeout(PARK_PATIENCE, gone.cancelled()).await);
        }
    }

    pub(crate) async fn park_each(&self, ids: Vec<SessionId>) {
        futures_util::future::join_all(ids.into_iter().map(|id| self.park(id, false))).await;
    }

    pub(crate) async fn await_admissions(&self) {
        let starting: Vec<_> = self.state().turns.keys().copied().collect();
        let started = futures_util::future::join_all(starting.into_iter().map(|id| self.turn(id)));
        drop(tokio::time::timeout(PARK_PATIENCE, started).await);
    }

    pub(crate) async fn park_all(&self) {
        // Runners that are still starting are waited for, and parked too.
        self.await_admissions().await;
        let ids: Vec<_> = self.state().hosted().map(|(id, _)| *id).collect();
        self.park_each(ids).await;
    }
}
