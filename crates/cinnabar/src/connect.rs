//! `cinnabar connect`: the window, or a program, on the sessions of another machine.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use cinnabar_gateway::{Client, Dial, Fingerprint, Route, Trust};
use cinnabar_link::tokens;
use cinnabar_models::Catalogue;
use cinnabar_os::{Clock, Env, build, file, socket::Sockets, terminal::Hidden};
use cinnabar_runner::{Launch, Refusal, World};
use cinnabar_tui::{Opening, Sieve};
use serde_json::json;

use crate::{
    args::{Options, Runner, Window},
    attach, console, debug,
    desk::{Desk, Opened, Wish},
    sessions, window,
};

const PATIENCE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Arguments {
    /// HOST:PORT of `cinnabar serve`, or ssh://[USER@]HOST[:PORT]
    address: String,
    #[command(flatten)]
    way: Way,
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    window: Window,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
struct Way {
    /// The file that holds the token; otherwise it is CINNABAR_TOKEN, or is asked for
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust only the certificate with this fingerprint, which `cinnabar serve` prints
    #[arg(long, global = true, value_name = "SHA256", conflicts_with = "ca")]
    fingerprint: Option<Fingerprint>,
    /// Trust the authorities in this PEM file, in place of the platform's
    #[arg(long, global = true, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// For ssh://, the command that stands for ssh, such as 'ssh -i KEY'
    #[arg(long, global = true, value_name = "COMMAND")]
    ssh: Option<String>,
    /// For ssh://, where Cinnabar is on that machine
    #[arg(long, global = true, value_name = "PATH")]
    remote_binary: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Open the inventory of the sessions there, or with no terminal list them
    Sessions(sessions::List),
    /// Diagnose a session that is stored there
    #[command(args_override_self = true)]
    Debug(Box<debug::Arguments>),
    /// Attach a program to a chat there, in JSON-RPC on standard input and output
    #[command(args_override_self = true)]
    Runner(Box<Runner>),
}

/// What is done once the server has answered.
enum Purpose {
    Window,
    Inventory,
    Debugger(Box<debug::Arguments>),
    Listing(sessions::List),
    Program,
}

/// How long a link may be silent, and how long a new connection has to show its token.
pub fn patience(env: &Env) -> Result<Duration> {
    let Some((name, seconds)) = env.behaviour("LINK_PATIENCE_SECONDS") else { return Ok(PATIENCE) };
    let seconds = seconds.parse().ok().filter(|seconds| (0.1..=600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).with_context(|| format!("{name} must be a number of seconds from 0.1 to 600"))
}

/// As one word for a shell.
pub fn quoted(word: &str) -> String {
    match !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "/._-:@=+".contains(c)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

impl Way {
    /// The command that connects in the same way again.
    fn command(&self, address: &str) -> String {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let flags = [
            ("--token-file", path(&self.token_file)),
            ("--fingerprint", self.fingerprint.as_ref().map(Fingerprint::to_string)),
            ("--ca", path(&self.ca)),
            ("--ssh", self.ssh.clone()),
            ("--remote-binary", self.remote_binary.clone()),
        ];
        let flags = flags.into_iter().filter_map(|(flag, value)| Some(format!(" {flag} {}", quoted(&value?))));
        format!("cinnabar connect {}{}", quoted(address), flags.collect::<String>())
    }

    async fn dial(self, address: &str, env: &Env) -> Result<Dial> {
        let Self { token_file, fingerprint, ca, ssh, remote_binary } = self;
        let patience = patience(env)?;
        if let Some(name) = address.strip_prefix("ssh://").map(|name| name.trim_end_matches('/')) {
            ensure!(
                !name.is_empty() && !name.contains('/'),
                "give ssh://[USER@]HOST[:PORT], and a folder with --project"
            );
            ensure!(
                token_file.is_none() && fingerprint.is_none() && ca.is_none(),
                "ssh checks both ends itself, so leave out --token-file, --fingerprint and --ca"
            );
            let (program, binary) =
                (ssh.unwrap_or("ssh".to_owned()).into(), remote_binary.unwrap_or("cinnabar".to_owned()));
            let binary = binary.strip_prefix("~/").map_or(quoted(&binary), |rest| format!("~/{}", quoted(rest)));
            let route = Route::Ssh { program, destination: format!("ssh://{name}"), binary };
            return Ok(Dial { name: name.to_owned(), route, patience });
        }
        ensure!(ssh.is_none() && remote_binary.is_none(), "--ssh and --remote-binary go with an ssh:// address");
        let parts = address.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains(['/', '@']));
        let (host, port) = parts
            .and_then(|(host, port)| Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?)))
            .context("the address must be HOST:PORT, as `cinnabar serve` prints it, or ssh://HOST")?;
        let trust = match (fingerprint, ca) {
            (Some(fingerprint), _) => Trust::Pinned(fingerprint),
            (_, Some(path)) => Trust::authority(&path)?,
            _ => Trust::Platform,
        };
        let route = Route::Tcp { host, port, trust, token: token(token_file, address, env).await? };
        Ok(Dial { name: address.to_owned(), route, patience })
    }
}

async fn token(path: Option<PathBuf>, address: &str, env: &Env) -> Result<String> {
    let token = match (path, env.behaviour(tokens::BEHAVIOUR)) {
        // It may be a pipe, as `<(…)` makes.
        (Some(path), _) => std::fs::File::open(&path)
            .and_then(|source| file::read_capped(source, tokens::MAX_BYTES))
            .map(|bytes| file::decode(&bytes))
            .with_context(|| format!("cannot read the token in {}", path.display()))?,
        (_, Some((_, token))) => token.to_owned(),
        _ if io::stdin().is_terminal() => {
            let _hidden = Hidden::begin()?;
            console::question(format!("Paste the token for {address}, which will not show: ")).await.unwrap_or_default()
        }
        _ => bail!("{address} needs a token; give --token-file, or set CINNABAR_TOKEN"),
    };
    ensure!(!token.trim().is_empty(), "the token is empty; `cinnabar serve` says where it keeps one");
    Ok(token.trim().to_owned())
}

/// Files that flags name are read here, and folders are looked for there.
fn resolve(mut options: Options, move_here: bool) -> Result<Launch, Refusal> {
    let extensions = std::mem::take(&mut options.extension);
    Ok(Launch { extensions, ..window::resolve(options, move_here)? })
}

pub async fn run(args: Arguments, project: Option<PathBuf>, world: World) -> Result<u8, Refusal> {
    let Arguments { address, way, command, window: flags } = args;
    let (move_here, again) = (project.is_some(), way.command(&address));
    let (mut wish, has_terminal) =
        (Wish { project, chat: flags.chat, prompt: flags.prompt }, window::has_terminal(&world.env));
    let mut launch = resolve(flags.options, move_here)?;
    let purpose = match command {
        Some(Command::Runner(runner)) => {
            (launch, wish.chat) = (Launch { is_for_program: true, ..resolve(runner.options, move_here)? }, true);
            Purpose::Program
        }
        Some(Command::Sessions(listed)) if listed != Default::default() || !has_terminal => Purpose::Listing(listed),
        Some(Command::Sessions(_)) => Purpose::Inventory,
        Some(Command::Debug(args)) if args.format.is_some() || !has_terminal => {
            return Err(Refusal::usage(
                "from afar the debugger opens a window; for a printed answer, run it on the server",
            ));
        }
        Some(Command::Debug(args)) => Purpose::Debugger(args),
        None if flags.multiplex => return Err(Refusal::usage("--multiplex is for a chat on this machine")),
        None if !has_terminal => {
            return Err(Refusal::usage(
                "the chat needs a terminal; a program can attach with `connect ADDRESS runner`",
            ));
        }
        None => Purpose::Window,
    };
    let dial = way.dial(&address, &world.env).await.map_err(Refusal::usage)?;
    let holds_key = sieve(&dial, &world);
    let client = Client::start(dial);
    let ended = async {
        let (desk, opened) = Desk::open(&client, launch, wish, holds_key).await?;
        match purpose {
            Purpose::Window => show(&client, desk, opened, false, &again, world).await,
            Purpose::Inventory => show(&client, desk, opened, true, &again, world).await,
            Purpose::Debugger(args) => {
                let first = Some(args.first(opened.folder.clone(), "remote")?);
                show(&client, desk, Opened { first, ..opened }, false, &again, world).await
            }
            Purpose::Listing(args) => {
                let listing = desk.listing(opened.folder, args).await.map_err(Refusal::load)?;
                console::print(&cinnabar_os::terminal::inert(&listing)).map(|()| 0).map_err(Refusal::load)
            }
            Purpose::Program => attach::run(&client, opened).await.map_err(Refusal::load),
        }
    };
    let ended = ended.await;
    client.leave().await;
    ended
}

fn sieve(dial: &Dial, World { env, home, .. }: &World) -> Sieve {
    let secrets = cinnabar_runner::keys::withdraw(
        &Catalogue::new(env, &Default::default(), &Default::default()),
        home,
        &mut env.clone(),
    );
    dial.route.token().iter().for_each(|token| secrets.add(token));
    Rc::new(move |text| secrets.are_in(text.as_bytes()))
}

async fn show(
    client: &Client,
    desk: Desk,
    opened: Opened,
    on_inventory: bool,
    again: &str,
    world: World,
) -> Result<u8, Refusal> {
    let (World { env, home, .. }, Opened { launch, first, folder, survey, user_home, now }) = (world, opened);
    let opening = Opening {
        remote: Some(client.clone()),
        sockets: Sockets::open(&home, &env).map_err(Refusal::load)?,
        executable: build::installed(&env).map_err(Refusal::load)?,
        env,
        folder,
        survey,
        user_home,
        clock: Clock::showing(now),
        launch: json!(launch.for_others()),
        first_launch: first.is_none().then(|| json!(launch)),
        first,
        on_inventory,
        history: Some(window::history(&home)),
        stay: None,
        setup: Rc::new(desk),
    };
    cinnabar_tui::run(opening).await.map(|farewell| window::bid(farewell, again, None)).map_err(Refusal::load)
}
