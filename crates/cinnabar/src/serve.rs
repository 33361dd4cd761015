//! `cinnabar serve`: this machine's sessions, for windows and programs on others.

use std::{
    io::{self, IsTerminal},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use cinnabar_gateway::{Gateway, Host, Identity};
use cinnabar_link::tokens;
use cinnabar_os::{Home, build, clock::duration, file, process::apart, signal::Signals, socket::Sockets, stdio};
use cinnabar_protocol::{
    method::Empty,
    window::{Deadline, Drain, KeepUp, Stay, Stop},
};
use cinnabar_runner::{Refusal, World, metrics};
use tokio::{
    net::TcpListener,
    task::{LocalSet, spawn_local},
    time::{sleep, timeout},
};

use crate::{connect, console, desk};

const FIRST_OWNER: &str = "default";
/// Leaves time to park within the 30 seconds that supervisors commonly allow.
const DRAIN_TIME: Duration = Duration::from_secs(20);
const STAY: Stay = Stay { until_stopped: true };
const PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("way").required(true).args(["listen", "add_token", "stdio"]))]
pub struct Arguments {
    /// HOST:PORT, such as 127.0.0.1:7411, or 0.0.0.0:7411 for other machines
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// A certificate chain in PEM form, in place of the self-signed one
    #[arg(long, value_name = "FILE", requires = "key", requires = "listen")]
    cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// How long running turns may go on after a signal to stop; the default is 20s
    #[arg(long, value_name = "DURATION", value_parser = drain_time, requires = "listen")]
    drain_time: Option<Duration>,
    /// Make a token whose sessions have this owner, and say where it is
    #[arg(long, value_name = "NAME")]
    add_token: Option<String>,
    /// Serve one client on standard input and output, as `connect ssh://` asks
    #[arg(long)]
    stdio: bool,
}

fn drain_time(text: &str) -> Result<Duration, &'static str> {
    if text == "0" { Ok(Duration::ZERO) } else { duration(text) }
}

pub async fn run(args: Arguments, mut world: World) -> Result<u8, Refusal> {
    if let Some(name) = &args.add_token {
        let path = add_token(&world.home, name).map_err(Refusal::usage)?;
        let words = format!("The token of {name} is in {}. Removing that file revokes it.\n", path.display());
        return console::print(&words).map(|()| 0).map_err(Refusal::load);
    }
    while let Some((name, _)) = world.env.behaviour(tokens::BEHAVIOUR) {
        world.env.remove(&name);
    }
    let served = async {
        apart::allow_many_files()?;
        let (executable, sockets) = (build::installed(&world.env)?, Sockets::open(&world.home, &world.env)?);
        let (home, env, folder) = (world.home.clone(), world.env.clone(), world.folder.clone());
        let login = format!("ssh:{}", env.get("USER").or(env.get("LOGNAME")).unwrap_or("unknown"));
        let (gateway, desks) = Gateway::new(
            Host { home, sockets, executable: executable.clone(), env, folder, perf: metrics::socket().is_some() },
            console::say,
        );
        spawn_local(desk::attend(desks, world, executable));
        match &args.listen {
            Some(address) => listen(&gateway, address, &args).await,
            None => {
                let (socket, written) = stdio::as_socket()?;
                gateway.serve_login(&login, socket).await?;
                // The login may be cut, and take nothing more.
                drop(timeout(PAUSE, written).await);
                Ok(())
            }
        }
    };
    LocalSet::new().run_until(served).await.map(|()| 0).map_err(|error: anyhow::Error| Refusal::load(error))
}

fn add_token(home: &Home, name: &str) -> Result<PathBuf> {
    ensure!(
        tokens::is_name(name),
        "a token's name has up to 64 letters, digits and - _ . @, from a letter or digit on"
    );
    let (folder, token) = (tokens::folder(home), cinnabar_gateway::new_token()?);
    let path = folder.join(name);
    ensure!(!path.exists(), "{} exists already; remove it first, to replace that token", path.display());
    let written =
        file::create_private_dir(&folder).and_then(|()| file::put_private(&path, format!("{token}\n").as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

async fn listen(gateway: &Arc<Gateway>, address: &str, args: &Arguments) -> Result<()> {
    let (host, mut signals) = (gateway.host(), Signals::listen(io::stderr().is_terminal())?);
    let patience = connect::patience(&host.env)?;
    let identity = match args.cert.as_ref().zip(args.key.as_ref()) {
        Some((chain, key)) => Identity::read(chain, key)?,
        None => Identity::own(&host.home.remote())?,
    };
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}, which should be HOST:PORT"))?;
    let token = match tokens::all(&host.home).first() {
        Some((name, _)) => tokens::folder(&host.home).join(name),
        None => add_token(&host.home, FIRST_OWNER)?,
    };
    let (mut daemon, _) = host.reach::<KeepUp>(&STAY).await.context("cannot start the daemon")?;
    let pin = args.cert.is_none().then(|| format!(" --fingerprint {}", identity.fingerprint));
    console::print(&instructions(listener.local_addr()?, pin, &token, &host.folder))?;
    let keep_daemon = async {
        loop {
            daemon.closed().await;
            sleep(PAUSE).await;
            match host.reach::<KeepUp>(&STAY).await {
                Ok((next, _)) => daemon = next,
                Err(error) => console::say(&format!("cannot start the daemon: {error}")),
            }
        }
    };
    let serve = async {
        tokio::select! {
            () = keep_daemon => {}
            _ = signals.next() => {}
        }
        gateway.begin_draining();
        let drained = drain(host, args.drain_time.unwrap_or(DRAIN_TIME), signals).await;
        gateway.close().await;
        drained
    };
    tokio::select! {
        never = gateway.listen(listener, identity, patience) => match never {},
        drained = serve => drained,
    }
}

async fn drain(host: &Host, within: Duration, mut signals: Signals) -> Result<()> {
    console::say(&format!("draining: running turns have {within:?} to finish; another signal stops them now"));
    // Runners outlive a daemon that was killed, and it takes another to park them.
    let (daemon, _) = host.reach::<KeepUp>(&STAY).await.context("cannot park the sessions")?;
    drop(daemon.call::<Drain>(&Deadline { within }));
    tokio::select! {
        () = daemon.closed() => {}
        _ = signals.next() => drop(daemon.call::<Stop>(&Empty {})),
    }
    tokio::select! {
        () = daemon.closed() => console::say("every session is parked"),
        _ = signals.next() => anyhow::bail!("stopped while the daemon was still parking the sessions"),
    }
    Ok(())
}

/// `pin` is absent for a certificate that clients can check by themselves.
fn instructions(address: SocketAddr, pin: Option<String>, token: &Path, folder: &Path) -> String {
    let (token, folder) = (token.display().to_string(), folder.display());
    let how = if address.ip().is_loopback() {
        format!("On this machine, run:\n\n  cinnabar connect {address} --token-file {}", connect::quoted(&token))
    } else {
        let name = match address.ip().is_unspecified() || pin.is_none() {
            true => format!("{}:{}", host_name(), address.port()),
            false => address.to_string(),
        };
        format!(
            "Copy the token in {token} to the other machine as cinnabar.token, and run there:\n\n  \
             cinnabar connect {name}{} --token-file cinnabar.token",
            pin.unwrap_or_default()
        )
    };
    format!("Serving {folder} on {address}.\n{how}\n\nWhoever has a token can run commands here as you.\n")
}

fn host_name() -> String {
    let printed = Command::new("uname").arg("-n").output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8(printed)
        .ok()
        .filter(|name| !name.is_empty())
        .map_or("HOST".to_owned(), |name| name.trim().to_owned())
}
