//! What windows and runners ask of the daemon.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use cinnabar_link::Link;
use cinnabar_os::socket::Socket;
use cinnabar_protocol::{
    SessionId,
    method::Empty,
    rpc::RpcError,
    window::{BOARD, DaemonStatus, Handed, Line, Renaming, Reply, RunCommand, ToDaemon, View},
};
use cinnabar_runner::{find_session, history, upkeep};
use cinnabar_session::store::Mark;
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};

use crate::{Daemon, WINDOW_PATIENCE, board};

/// However busy the sessions are, a window gets no more boards than one in this time.
const BOARD_PACE: Duration = Duration::from_millis(30);

impl Daemon {
    pub(crate) async fn serve_client(self: Arc<Self>, socket: Socket) {
        let ((link, mut inbox), view) = (Link::over(socket), watch::Sender::new(None));
        let serve = async {
            while let Some(incoming) = inbox.recv().await {
                let Some(id) = incoming.id else { continue };
                let request = incoming.params().and_then(|params| ToDaemon::parse(&incoming.method, params));
                let (daemon, link, view) = (Arc::clone(&self), Arc::clone(&link), view.clone());
                tokio::spawn(async move {
                    let answer = async { daemon.request(request?, &link, &view).await.map_err(RpcError::internal) };
                    link.respond(id, answer.await);
                });
            }
        };
        tokio::select! {
            () = serve => {}
            () = self.show_board(&link, view.subscribe()) => {}
        }
        // A greeting that was still on its way must not count a window that has gone.
        tokio::task::yield_now().await;
        self.update(|state| state.windows.retain(|window| !Arc::ptr_eq(window, &link)));
    }

    async fn show_board(self: &Arc<Self>, link: &Link, mut view: watch::Receiver<Option<View>>) {
        let (mut changed, mut shown) = (self.changed.subscribe(), None);
        let (mut stored, mut stored_for) = (board::Stored::default(), None);
        loop {
            let (now, epoch) = (view.borrow_and_update().clone(), self.state().epoch);
            if let Some(now) = now {
                if stored_for.replace((now.clone(), epoch)) != stored_for {
                    // A store that cannot be read must not hide the live sessions.
                    let read = self.stored(&now).await;
                    stored = read
                        .inspect_err(|error| tracing::warn!(%error, "could not read the board"))
                        .unwrap_or_default();
                }
                let board = self.board(&now, &stored);
                if shown.as_ref() != Some(&board) {
                    link.notify(BOARD, &shown.insert(board));
                    link.flushed().await;
                }
                if now.rows {
                    self.scan_once();
                }
            }
            let paced = async {
                changed.changed().await.ok();
                tokio::time::sleep(BOARD_PACE).await;
            };
            tokio::select! {
                () = paced => {}
                // What a window asks for afresh is read afresh, and answered even if it is the same.
                _ = view.changed() => (stored_for, shown) = (None, None),
            }
        }
    }

    async fn request(
        self: &Arc<Self>,
        request: ToDaemon,
        link: &Arc<Link>,
        view: &watch::Sender<Option<View>>,
    ) -> Result<Value> {
        anyhow::ensure!(!self.stop.is_cancelled(), "the daemon is stopping; try again");
        match request {
            ToDaemon::Hello(_) => self.update(|state| {
                state.windows.push(Arc::clone(link));
                state.waits_until = None;
            }),
            ToDaemon::KeepUp(mut stay) => self.update(|state| {
                stay.until_stopped |= state.stay.as_ref().is_some_and(|old| old.until_stopped);
                (state.stay, state.waits_until) = (Some(stay), None);
            }),
            ToDaemon::WatchBoard(wanted) => drop(view.send_replace(Some(wanted))),
            ToDaemon::Announce(named) => Arc::clone(self).adopt(named.id).await,
            ToDaemon::Reschedule(_) => {
                self.look_at_schedules().await?;
                self.rescheduled.notify_one();
                anyhow::ensure!(!self.stop.is_cancelled(), "the daemon is stopping; try again");
            }
            ToDaemon::Rename(renaming) => self.rename(renaming).await?,
            ToDaemon::Close(named) => self.close(named.id).await?,
            ToDaemon::Goodbye(leaving) => {
                // A reading that is under way may find a schedule.
                drop(self.looking.lock().await);
                let chats = {
                    let state = self.state();
                    let attached: usize = state.hosted().map(|(_, live)| live.standing.windows).sum();
                    let is_last = state.windows.len() == 1 && !state.stays() && attached <= leaving.is_attached.into();
                    if is_last && !state.has_schedules() {
                        self.stop.cancel();
                    }
                    if is_last && state.has_schedules() { state.chats() } else { Vec::new() }
                };
                self.park_each(chats).await;
                return Ok(json!(self.stop.is_cancelled()));
            }
            ToDaemon::AtStake(_) => {
                let state = self.state();
                return Ok(json!(
                    state
                        .chats()
                        .iter()
                        .filter(|id| state.live[*id].standing.is_busy() && !state.outlasts_a_window())
                        .count()
                ));
            }
            ToDaemon::Status(_) => return Ok(json!(self.status().await?)),
            ToDaemon::Stop(_) => {
                // As a window, it is sure to get its answer.
                self.state().windows.push(Arc::clone(link));
                self.stop.cancel();
                return Ok(json!(self.state().hosted().count()));
            }
            ToDaemon::Handover(executable) => return Ok(json!(self.hand_over(executable.path.into()).await?)),
            ToDaemon::Admit(admission) => return Ok(json!(self.admit(admission).await?)),
            ToDaemon::StoredHistory(stored) => {
                return Ok(json!(history::page(&*self.store, stored.id, stored.before).await?));
            }
            ToDaemon::List(listing) => return Ok(json!(self.list(listing).await?)),
            ToDaemon::Browse(browsing) => return Ok(json!(self.browse(browsing).await?)),
            ToDaemon::Inspect(reading) => return Ok(json!(self.inspect(reading).await?)),
            ToDaemon::Optimize(within) => return Ok(json!(upkeep::optimize(&*self.store, within.project).await?)),
            ToDaemon::PlanCleanUp(aged) => return Ok(json!(self.doomed(aged).await?)),
            ToDaemon::Delete(sessions) => return Ok(json!(self.delete(&sessions).await?)),
            ToDaemon::Projects(_) => return Ok(json!(self.projects().await?)),
            ToDaemon::Find(search) => {
                let found = find_session(&*self.store, &search.name, search.folder.as_ref()).await?;
                return Ok(json!(self.card(found, &self.store.marks().await?)));
            }
            ToDaemon::AnswerInPlace(answer) => {
                let runner = self.link(answer.id).context("that session has no runner any more")?;
                return Ok(json!(runner.call::<Reply>(&answer.answering).await?));
            }
        }
        Ok(json!(Empty {}))
    }

    async fn status(self: &Arc<Self>) -> Result<DaemonStatus> {
        let daemon = Arc::clone(self);
        let build = tokio::task::spawn_blocking(move || daemon.build.name()).await??;
        let state = self.state();
        let sessions = state.live.iter().map(|(id, live)| board::live_card(*id, &live.standing)).collect();
        let stay = state.stay.clone().filter(|_| state.stays());
        Ok(DaemonStatus {
            pid: std::process::id(),
            build,
            windows: state.windows.len(),
            stay,
            schedules: state.schedules,
            sessions,
        })
    }

    async fn hand_over(self: &Arc<Self>, executable: PathBuf) -> Result<Handed> {
        let daemon = Arc::clone(self);
        let left = tokio::task::spawn_blocking(move || daemon.build.replaced_by(&executable)).await??.is_some();
        let stay = self.update(|state| {
            (state.is_handing_over, state.waits_until) = (left, Some(Instant::now() + WINDOW_PATIENCE));
            state.stay.clone()
        });
        if left {
            self.stop.cancel();
        }
        Ok(Handed { left, stay })
    }

    async fn rename(&self, Renaming { id, title }: Renaming) -> Result<()> {
        if let Some(runner) = self.link(id) {
            return Ok(runner.call::<RunCommand>(&Line { line: format!("/rename {title}") }).await.map(drop)?);
        }
        history::retitle(&*self.store, id, &title, self.clock).await?;
        // Any act on a crashed session clears its mark, and its row stays.
        if matches!(self.store.marks().await?.get(&id), Some(Mark::Hosted | Mark::Crashed(_))) {
            self.mark(id, Some(Mark::Stopped)).await;
        }
        self.store_changed();
        Ok(())
    }

    async fn close(&self, id: SessionId) -> Result<()> {
        let has_messages = self.state().live.get(&id).map(|live| live.standing.has_messages);
        if let Some(stays) = has_messages {
            self.park(id, stays).await;
            return Ok(());
        }
        let meta = self.summary(id).await?.ok_or_else(|| anyhow!("that session is no longer stored"))?.meta;
        let next = match self.store.marks().await?.get(&id) {
            _ if !meta.has_messages => None,
            Some(Mark::Hosted | Mark::Crashed(_)) => Some(Mark::Stopped),
            Some(Mark::Stopped) => None,
            Some(Mark::Released(_)) | None => Some(Mark::Released(meta.project.unwrap_or_default())),
        };
        self.store.set_mark(id, next).await?;
        self.store_changed();
        Ok(())
    }
}
