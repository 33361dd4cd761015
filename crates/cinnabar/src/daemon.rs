//! `cinnabar daemon`, and the two roles that this binary takes in the background: the daemon, and a hosted runner.

use std::{
    io::{self, Write},
    sync::Arc,
};

use cinnabar_daemon::Daemon;
use cinnabar_link::daemon::{HOST_NAME, reach, running};
use cinnabar_os::{Database, build, process::apart, socket::Sockets};
use cinnabar_postgres::fleet::Fleet;
use cinnabar_protocol::{
    Kind,
    board::{Card, State},
    method::Empty,
    window::{self, DaemonStatus, Stay},
};
use cinnabar_runner::{Refusal, World, hosted::Hosted};
use cinnabar_session::text;
use cinnabar_store::relay::RelayStore;
use clap::Subcommand;

use crate::{FAILED, console, signals::Stopper, stores};

#[derive(Subcommand)]
pub enum Command {
    /// Start the daemon, and keep it up with no window until it is stopped
    Start,
    /// Park every session, and end the daemon
    Stop,
    /// Say whether the daemon is up, and list its sessions; the exit code is 1 if it is not
    Status,
}

pub async fn run(command: Command, world: &World) -> Result<u8, Refusal> {
    let sockets = Sockets::open(&world.home, &world.env).map_err(Refusal::load)?;
    let start = async |stay| {
        let executable = build::installed(&world.env).map_err(Refusal::load)?;
        reach::<window::KeepUp>(&sockets, &executable, &world.env, &stay).await.map_err(Refusal::load)
    };
    let has_runners = sockets.sessions().is_ok_and(|sessions| !sessions.is_empty());
    let (words, code) = match (command, running(&sockets).await.map_err(Refusal::load)?) {
        (Command::Start, _) => {
            let status = start(Stay { until_stopped: true }).await?.0.call::<window::Status>(&Empty {}).await;
            (describe(&status.map_err(Refusal::load)?), 0)
        }
        (Command::Status, Some(status)) => (describe(&status), 0),
        (Command::Status, None) if has_runners => (
            "No daemon is running, though some runners may be; `cinnabar daemon start` adopts them.\n".to_owned(),
            FAILED,
        ),
        (Command::Status, None) => ("No daemon is running.\n".to_owned(), FAILED),
        (Command::Stop, None) if !has_runners => ("No daemon is running.\n".to_owned(), 0),
        // Runners outlive a daemon that was killed, and it takes another to park them.
        (Command::Stop, _) => {
            let (link, _) = start(Stay { until_stopped: true }).await?;
            let parked = link.call::<window::Stop>(&Empty {}).await.map_err(Refusal::load)?;
            link.closed().await;
            if world.store.schedules().await.is_ok_and(|all| all.iter().any(|schedule| schedule.next.is_some())) {
                console::say("warning: no schedule fires until a window or `cinnabar daemon start` starts it again");
            }
            (format!("Stopped the daemon, and parked {}.\n", text::count(parked, "session")), 0)
        }
    };
    console::print(&words).map(|()| code).map_err(Refusal::load)
}

fn describe(DaemonStatus { pid, build, windows, stay, schedules, sessions }: &DaemonStatus) -> String {
    let until = match stay {
        Some(Stay { until_stopped: true }) => "it is stopped",
        _ if *schedules > 0 => "it is stopped, or has no pending schedule and no window",
        Some(_) => "it is stopped, or has no session and no window",
        None => "the last window closes",
    };
    let line = |card: &Card| {
        let state = match card.state {
            State::Asking => "asking",
            State::Running => "running",
            _ => "idle",
        };
        let kind = if card.kind == Kind::Headless { "headless" } else { "" };
        format!("{}  {state:7}  {kind:8}  {}\n", card.id, text::headline(card.label.as_deref().unwrap_or_default(), 60))
    };
    let (windows, count) = (text::count(*windows, "window"), text::count(sessions.len(), "live session"));
    let lines: String = sessions.iter().map(line).collect();
    format!("The daemon runs as process {pid} on build {build}, with {windows} and {count}, until {until}.\n{lines}")
}

/// Tells whoever started this process that it is ready, or why it is not. They may have gone meanwhile.
pub fn report<T>(started: Result<T, Refusal>) -> Result<T, Refusal> {
    let why = started.as_ref().err().map(|refusal| refusal.to_string().replace('\n', " ")).unwrap_or_default();
    if let Err(error) = writeln!(io::stdout(), "{why}") {
        tracing::debug!(%error, "no one waits for this process");
    }
    started
}

pub async fn be_the_daemon() -> Result<u8, Refusal> {
    let started = async {
        let url = Some(io::read_to_string(io::stdin()).map_err(Refusal::load)?).filter(|url| !url.is_empty());
        let World { mut env, home, clock, store, .. } = crate::world(None, url.as_deref())?;
        let fleet = stores::address(url.as_deref(), &mut env)?.map(|address| Fleet::new(address, env.get(HOST_NAME)));
        let fleet = fleet.transpose().map_err(Refusal::usage)?;
        let store = fleet.as_ref().map_or(store, |fleet| Arc::new(fleet.store().clone()));
        apart::leave_terminal().and_then(|()| apart::allow_many_files()).map_err(Refusal::load)?;
        let (sockets, stopper) =
            (Sockets::open(&home, &env).map_err(Refusal::load)?, Stopper::listen().map_err(Refusal::load)?);
        match (Daemon::start(store, home, sockets, clock, stopper.halt).await.map_err(Refusal::load)?, fleet) {
            (Some(ready), Some(fleet)) => Box::pin(ready.join(fleet, env)).await.map(Some).map_err(Refusal::load),
            (ready, _) => Ok(ready),
        }
    };
    if let Some(ready) = report(started.await)? {
        ready.serve().await;
    }
    Ok(0)
}

pub async fn host_a_session(world: Result<World, Refusal>) -> Result<u8, Refusal> {
    let opened = async {
        apart::leave_terminal().map_err(Refusal::load)?;
        let (admission, secrets) = serde_json::from_reader(io::stdin().lock()).map_err(Refusal::load)?;
        let mut world = world?;
        // The daemon of a database names it, and keeps its URL.
        if let Some(key) = std::env::args().nth(2) {
            world.home.database = Some(Database { key, url: None, secrets });
            world.store =
                Arc::new(RelayStore::new(Sockets::open(&world.home, &world.env).map_err(Refusal::load)?.store()));
        }
        let admin = Hosted::wants_perf(&admission).then(|| crate::perf::start(&world)).transpose()?;
        Ok((Hosted::open(admission, &world, Stopper::listen().map_err(Refusal::load)?.halt).await?, admin))
    };
    let (hosted, _admin) = report(opened.await)?;
    hosted.serve().await;
    Ok(0)
}
