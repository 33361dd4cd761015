//! Reaching the daemon, and starting one where there is none.

use std::{io, path::Path, process::Stdio, sync::Arc, time::Duration};

use cinnabar_os::{Clock, Env, Home, socket::Sockets};
use cinnabar_protocol::{
    method::Empty,
    rpc::Method,
    window::{DaemonStatus, Status},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use crate::{Inbox, Link};

/// The first argument of a process that is to be the daemon. It reads its database's URL, if any, from standard input,
/// and prints one line: nothing once a daemon listens, or else why none does.
pub const ARGUMENT: &str = "--be-the-daemon";
/// What the other hosts of a fleet call this one, in place of the machine's name.
pub const HOST_NAME: &str = "CINNABAR_HOST_NAME";
const TRIES: u32 = 5;
const ANSWER_PATIENCE: Duration = Duration::from_secs(10);
/// A daemon that is leaving parks its sessions first.
const START_PATIENCE: Duration = Duration::from_secs(30);

/// Sends `M` as a greeting, since a daemon that is just leaving can still take a connection.
pub async fn reach<M: Method>(
    sockets: &Sockets,
    executable: &Path,
    env: &Env,
    greeting: &M::Params,
) -> io::Result<(Arc<Link>, Inbox)> {
    for _ in 0..TRIES {
        if let Ok((link, inbox)) = Link::connect(&sockets.daemon()).await
            && patiently(link.call::<M>(greeting)).await?.is_ok()
        {
            return Ok((link, inbox));
        }
        tokio::time::timeout(START_PATIENCE, start(sockets, executable, env))
            .await
            .map_err(|_| io::Error::other("the daemon did not start in 30 seconds; see `cinnabar daemon status`"))??;
    }
    Err(io::Error::other("the daemon keeps going away; see `cinnabar daemon status`"))
}

/// How the daemon stands, if one is up.
pub async fn running(sockets: &Sockets) -> io::Result<Option<DaemonStatus>> {
    let Ok((link, _)) = Link::connect(&sockets.daemon()).await else { return Ok(None) };
    Ok(patiently(link.call::<Status>(&Empty {})).await?.ok())
}

async fn patiently<T>(answer: impl Future<Output = T>) -> io::Result<T> {
    let why = "the daemon does not answer; if it is suspended, continue it or kill it, which loses nothing";
    tokio::time::timeout(ANSWER_PATIENCE, answer).await.map_err(|_| io::Error::other(why))
}

/// The daemon gets no keys: each runner has the environment of its own window.
async fn start(sockets: &Sockets, executable: &Path, env: &Env) -> io::Result<()> {
    let url = sockets.database().map_or(Some(""), |database| database.url.as_deref());
    let url = url.ok_or_else(|| io::Error::other("the daemon has gone; open a window, which starts another"))?;
    let names = Home::VARIABLES.into_iter().chain(Clock::VARIABLES).chain([HOST_NAME, "SSL_CERT_FILE", "SSL_CERT_DIR"]);
    let places = names.filter_map(|name| Some((name, env.path(name)?)));
    let mut command = Command::new(executable);
    command.arg(ARGUMENT).env_clear().envs(places).current_dir("/");
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut daemon =
        spawned.map_err(|error| io::Error::other(format!("cannot run {}: {error}", executable.display())))?;
    // If it has ended already, what it said tells why.
    daemon.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?.write_all(url.as_bytes()).await.ok();
    let mut said = String::new();
    BufReader::new(daemon.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).read_line(&mut said).await?;
    if said.trim().is_empty() { Ok(()) } else { Err(io::Error::other(said.trim().to_owned())) }
}
