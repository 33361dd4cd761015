//! Closing the window, leaving sessions to run, and moving to a newer build.

use std::{rc::Rc, time::Duration};

use anyhow::{Context, Result, ensure};
use cinnabar_composer::Key;
use cinnabar_gateway::Client;
use cinnabar_os::{build::Stamp, file};
use cinnabar_protocol::{
    Kind,
    chat::Tone,
    method::Empty,
    window::{self, Builds, Executable, Leaving, Parking, Removal, Stay},
};
use tokio::{sync::oneshot, time::timeout};

use super::{Ui, session::Ticket};
use crate::{Farewell, First, RESTART_VARIABLE, Restart, app::Handoff, chat::Tie, dialog::Dialog, draw};

const GO_ON: &str = "Your sessions go on. `cinnabar` shows them, and `cinnabar daemon stop` parks them.";
const INSTALL_POLL: Duration = Duration::from_secs(30);
/// How long a closing window waits for its last lines to be accepted, and then for its sessions to park.
const CLOSING_PATIENCE: Duration = Duration::from_secs(3);

impl Ui {
    pub async fn quit(&self) -> Result<()> {
        if self.is_cut_off() {
            self.with(|app| {
                app.remarks.push(self.go_on());
                app.ending = Some(Err(0));
            });
            return Ok(());
        }
        let asked = timeout(CLOSING_PATIENCE, self.ask_daemon::<window::AtStake>(&Empty {})).await;
        // A daemon that hangs parks nothing.
        let at_stake = asked.ok().and_then(Result::ok).unwrap_or(0);
        if at_stake > 0 {
            let crew = self.crew_at_stake().map(|words| format!(" {words}")).unwrap_or_default();
            let words = format!(
                "{} at work. Closing the last window parks every session.{crew}",
                draw::count(at_stake, "session")
            );
            let dialog = Dialog::of_text("Quit?", words).numbered(["Park and quit", "Leave them running, and quit"]);
            match self.ask_user(dialog.shortcut(Key::Ctrl('c'), 0)).await {
                Some(0) => {}
                Some(_) => return self.detach().await,
                None => return Ok(()),
            }
        }
        if self.settle_worktree().await? {
            self.with(|app| {
                let at_work = app.board.running + app.board.needs.iter().filter(|card| card.ask.is_some()).count();
                app.remarks.extend((app.board.outlasts && at_work > 0).then(|| self.go_on()));
                app.ending = Some(Err(0));
            });
        }
        Ok(())
    }

    fn go_on(&self) -> String {
        let there = |client: &Client| format!("The sessions that run on {} go on.", client.name());
        self.opening().remote.as_ref().map_or(GO_ON.to_owned(), there)
    }

    pub(super) fn crew_at_stake(&self) -> Option<String> {
        let at_work = self.quietly(|app| app.chat.as_ref().map(|chat| chat.standing.crew_at_work()));
        let crew = draw::count(at_work.filter(|count| *count > 0)?, "crewmate");
        Some(format!("That interrupts {crew} of this chat; r in /runs resumes one, or its workflow."))
    }

    /// Offers to remove the open session's worktree. Returns whether the window may close.
    async fn settle_worktree(&self) -> Result<bool> {
        let open = self.quietly(|app| {
            let chat = app.chat.as_ref().filter(|chat| chat.standing.kind == Kind::Oculus)?;
            let goes_on =
                chat.standing.windows > 1 || chat.host.is_some() || (app.board.outlasts && chat.standing.is_busy());
            chat.tether.attached().zip(chat.standing.worktree.clone()).filter(|_| !goes_on)
        });
        let Some((link, worktree)) = open else { return Ok(true) };
        let kept = format!("The worktree stays in {}, on the branch {}.", worktree.path, worktree.branch);
        let (mut approved, title) = (None, format!("Worktree {}", worktree.name));
        // Files can change while the dialog is open, and no more may go than it named.
        let remark = loop {
            let work = match link.call::<window::WorktreeWork>(&Empty {}).await {
                Ok(work) => work,
                Err(error) => break format!("{error}\n{kept}"),
            };
            let parts = [(work.files, "changed file"), (work.commits, "unmerged commit")]
                .into_iter()
                .filter(|(number, _)| *number > 0);
            let lost = parts.map(|(number, noun)| draw::count(number, noun)).collect::<Vec<_>>().join(" and ");
            if approved.replace(work.clone()) == Some(work) {
                link.call::<window::RemoveWorktree>(&Removal { discard: !lost.is_empty() }).await?;
                break format!("Removed the worktree {}.", worktree.path);
            }
            let (state, remove) = match lost.is_empty() {
                true => ("It holds no work of its own.".to_owned(), "Remove it and its branch".to_owned()),
                false => (format!("It holds {lost}."), format!("Remove it, and lose {lost}")),
            };
            let dialog =
                Dialog::of_text(&title, format!("{}\n{state} Files that git ignores go with it.", worktree.path));
            match self.ask_user(dialog.numbered(["Keep it", &remove]).shortcut(Key::Ctrl('c'), 0)).await {
                None => return Ok(false),
                Some(0) => break kept,
                Some(_) => {}
            }
        };
        self.with(|app| app.remarks.push(remark));
        Ok(true)
    }

    pub async fn detach(&self) -> Result<()> {
        self.ask_daemon::<window::KeepUp>(&Stay { until_stopped: false }).await?;
        self.with(|app| {
            app.remarks.push(self.go_on());
            app.ending = Some(Err(0));
        });
        Ok(())
    }

    /// Drafts go to the history, where ↑ finds them.
    fn save_drafts(&self) {
        self.with(|app| {
            let open = app.chat.as_mut().filter(|chat| !chat.is_private()).map(|chat| chat.unsent());
            let drafts: Vec<_> =
                app.drafts.drain().map(|(_, draft)| draft).chain([app.concourse.take_draft()]).chain(open).collect();
            drafts.iter().filter(|draft| !draft.is_empty()).for_each(|draft| app.remember(draft));
        });
    }

    /// If this is the last window, it returns once the sessions are parked, so that the next command finds them free.
    pub async fn farewell(&self) -> Farewell {
        self.start_flows();
        tokio::task::yield_now().await;
        let patience = if self.is_cut_off() { Duration::ZERO } else { CLOSING_PATIENCE };
        if timeout(patience, self.0.sending.subscribe().wait_for(|count| *count == 0)).await.is_err()
            && self.opening().remote.is_some()
        {
            self.with(|app| {
                app.remarks.push("What you sent last may not have arrived. ↑ finds it in a chat.".to_owned())
            });
        }
        self.0.is_leaving.set(true);
        self.save_drafts();
        let (mut chat, remarks) = self.with(|app| (app.chat.take(), std::mem::take(&mut app.remarks)));
        let parked = async {
            // If the daemon was killed, it takes another to park what that one left.
            let daemon = self.daemon().await.ok()?;
            let is_attached = chat.as_ref().is_some_and(|chat| chat.tie == Tie::Attached && chat.host.is_none());
            let is_last = daemon.call::<window::Goodbye>(&Leaving { is_attached }).await.ok()?;
            is_last.then_some(daemon)?.closed().await;
            Some(())
        };
        drop(timeout(patience, parked).await);
        let last_reply = chat.as_mut().and_then(|chat| chat.pager_of(None).reply(1));
        let session = chat
            .filter(|chat| chat.standing.is_recorded && chat.has_met_runner())
            .map(|chat| (chat.id(), chat.standing.has_messages));
        Farewell { last_reply, session, remarks, code: 0 }
    }

    /// Only a look at the executable's times, until they change.
    pub(super) async fn watch_installs(&self) -> Result<()> {
        let mut seen = Stamp::of(&self.opening().executable);
        loop {
            tokio::time::sleep(INSTALL_POLL).await;
            if std::mem::replace(&mut seen, Stamp::of(&self.opening().executable)) != seen {
                self.look_for_build().await?;
            }
        }
    }

    /// Says once, between turns, that the open session is on an older build.
    pub(super) async fn look_for_build(&self) -> Result<()> {
        let idle = self.quietly(|app| {
            app.chat
                .as_ref()
                .filter(|chat| !chat.standing.is_running && chat.host.is_none())
                .map(|chat| Rc::clone(&chat.tether))
        });
        let Some(tether) = idle.filter(|tether| !self.0.told_of_build.borrow().contains(&tether.id)) else {
            return Ok(());
        };
        let Some(link) = tether.attached() else { return Ok(()) };
        // An install that is half done is found at the next look.
        if let Ok(Some(Builds { running, installed })) = link.call::<window::NewBuild>(&Empty {}).await
            && self.0.told_of_build.borrow_mut().insert(tether.id)
        {
            let words = format!(
                "A newer Cinnabar build is installed ({installed}). This chat still uses {running}. /restart switches to it; watches and background shells will stop and be listed."
            );
            self.in_chat(&tether, |chat| chat.pager.say(Tone::Info, &words));
        }
        Ok(())
    }

    /// The runner goes first, then the daemon, and last this process becomes the new build's window, unless it is remote.
    pub async fn restart(&self) -> Result<()> {
        let tether = self.chat(|chat| Rc::clone(&chat.tether))?;
        let (link, executable) = (self.runner(&tether).await?, &self.opening().executable);
        if let Some(host) = self.chat(|chat| chat.host.clone())? {
            anyhow::bail!("This session runs on {host}. Restart it there, or stop it on the board and open it here.");
        }
        let Some(Builds { running, installed }) = link.call::<window::NewBuild>(&Empty {}).await? else {
            return self.chat(|chat| chat.pager.say(Tone::Info, "This chat is on the installed build already."));
        };
        let works = self.opening().setup.build_starts().await?;
        ensure!(works, "The installed build does not start, so this chat stays on {running}. Install it again.");
        let standing = self.chat(|chat| chat.standing.clone())?;
        ensure!(
            !standing.is_running,
            "A turn is running. Wait for it to finish, or stop it with esc, and then /restart."
        );
        ensure!(
            standing.is_recorded,
            "No record of this session is kept, so it could not come back. /clear starts one on the new build."
        );
        if let Some(crew) = self.crew_at_stake() {
            let dialog = Dialog::of_text("Restart?", format!("A restart parks this session for a moment. {crew}"));
            if self.ask_user(dialog.numbered(["Not now", "Interrupt the crew, and restart"])).await != Some(1) {
                return Ok(());
            }
        }
        let ended = standing.shells.iter().map(|command| format!("`{command}`")).collect::<Vec<_>>().join(", ");
        let ended =
            if ended.is_empty() { ended } else { format!(" The restart ended these background shells: {ended}.") };
        let note = Some(format!("Restarted on build {installed}, from {running}.{ended}"));
        let window::Relaunch { launch, folder } = link.call::<window::Again>(&Empty {}).await?;
        self.0.is_leaving.set(true);
        let replaced = async {
            drop(link.call::<window::Park>(&Parking { stopped: false }));
            link.closed().await;
            let daemon = self.daemon().await?;
            let handed =
                daemon.call::<window::Handover>(&Executable { path: executable.display().to_string() }).await?;
            if handed.left {
                daemon.closed().await;
            }
            if self.opening().remote.is_some() {
                tether.ticket.replace(Ticket { launch, folder, note, ..Ticket::default() });
                return Ok(());
            }
            let first = First {
                id: tether.id,
                launch,
                folder,
                is_new: false,
                prompt: None,
                if_live: Vec::new(),
                note,
                is_vital: false,
            };
            let restart = Restart { first, launch: self.quietly(|app| app.launch.clone()), stay: handed.stay };
            let (mut command, (sender, failure)) = (std::process::Command::new(executable), oneshot::channel());
            command.current_dir(&self.opening().folder).env_clear().envs(self.opening().env.iter());
            let handed = self.opening().sockets.folder().join(format!("{}.restart", tether.id));
            file::put_derived(&handed, &serde_json::to_vec(&restart)?)?;
            command.env(RESTART_VARIABLE, handed);
            command.envs(self.opening().sockets.database().and_then(|own| Some(("CINNABAR_STORE", own.url.as_ref()?))));
            self.save_drafts();
            self.with(|app| app.ending = Some(Ok(Handoff::Replace(command, sender))));
            anyhow::Ok(Err(failure.await?)?)
        };
        let replaced: Result<()> = replaced.await;
        self.0.is_leaving.set(false);
        self.report(replaced.context("The move to the new build failed, so the session resumes on the daemon at hand"));
        self.runner(&tether).await.map(drop)
    }
}
