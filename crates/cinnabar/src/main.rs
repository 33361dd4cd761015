//! The `cinnabar` command.

mod about;
mod args;
mod console;
mod daemon;
mod health;
mod launch;
mod local;
mod logging;
mod login;
mod mcp;
mod multiplex;
mod roster;
mod run;
mod runner;
mod schedule;
mod services;
mod sessions;
mod signals;
mod trust;
mod window;

use std::{path::Path, process::ExitCode, sync::Arc, time::Duration};

use cinnabar_os::{
    Clock, Env, Home,
    process::{apart, reaper},
};
use cinnabar_protocol::ErrorClass;
use cinnabar_runner::{Refusal, World, hosted, services::keeper};
use cinnabar_store::FileStore;

use crate::args::{Cli, Command};

/// The pages of `docs`, which the build script lists.
static MANUAL: cinnabar_session::Pages = &include!(concat!(env!("OUT_DIR"), "/manual.rs"));

const FAILED: u8 = 1;
const USAGE: u8 = 2;

/// A thread of the blocking pool that has had no work for this long ends, so that an idle process holds none.
const THREAD_PATIENCE: Duration = Duration::from_secs(2);

fn main() -> ExitCode {
    let ended = match std::env::args_os().nth(1).as_ref().and_then(|first| first.to_str()) {
        Some(reaper::ARGUMENT) => Ok(u8::from(reaper::main().is_err())),
        Some(cinnabar_script::ARGUMENT) => {
            Ok(u8::from(apart::leave_terminal().is_err() || cinnabar_script::main().is_err()))
        }
        Some(cinnabar_link::daemon::ARGUMENT) => block_on(daemon::be_the_daemon(world(None))),
        Some(cinnabar_os::screen::ARGUMENT) => cinnabar_os::screen::main().map(|()| 0).map_err(Refusal::load),
        Some(hosted::ARGUMENT) => block_on(daemon::host_a_session(world(None))),
        Some(cinnabar_local::keeper::ARGUMENT) => block_on(local::be_the_keeper()),
        Some(keeper::ARGUMENT) => block_on(async { keeper::main().await.map(|()| 0).map_err(Refusal::load) }),
        _ => start(),
    };
    ExitCode::from(ended.unwrap_or_else(|Refusal(failure)| {
        console::say(&failure.message);
        if failure.class == ErrorClass::Option { USAGE } else { FAILED }
    }))
}

fn start() -> Result<u8, Refusal> {
    let Some(cli) = Cli::read()? else { return Ok(0) };
    let (world, move_here) = (world(cli.project.as_deref())?, cli.project.is_some());
    logging::start(&cli.logging, &world)?;
    if local::is_to_be_offered(&cli, &world) {
        block_on(local::run(Default::default(), &world))?;
    }
    match cli.command {
        None => block_on(window::run(cli.window, move_here, world)),
        Some(Command::Run(args)) => block_on(run::run(*args, move_here, &world)),
        Some(Command::Runner(options)) => block_on(runner::run(*options, move_here, world)),
        Some(Command::Daemon(command)) => block_on(daemon::run(command, &world)),
        Some(Command::Sessions(args)) => block_on(async { sessions::run(args, &world).await.map(|()| 0) }),
        Some(Command::Services(args)) => {
            block_on(async { services::run(args, &world).await.map(|()| 0).map_err(Refusal::load) })
        }
        Some(Command::Schedule(command)) => block_on(schedule::run(command, &world)),
        Some(Command::Login(args)) => block_on(login::login(args, &world)),
        Some(Command::Logout(args)) => block_on(login::logout(args, &world)),
        Some(Command::Mcp(args)) => block_on(async { mcp::run(args, &world).await.map(|()| 0) }),
        Some(Command::Local(args)) => block_on(local::run(args, &world)),
        Some(Command::Health(args)) => block_on(health::run(args, &world)),
        Some(Command::Roster(args)) => roster::run(&args, &world),
        Some(Command::Completions { shell }) => about::completions(shell).map(|()| 0).map_err(Refusal::load),
        Some(Command::Man) => about::man().map(|()| 0).map_err(Refusal::load),
        Some(Command::Licences) => about::licences().map(|()| 0).map_err(Refusal::load),
        Some(Command::Trust(args)) => trust::run(&args, &world).map(|()| 0).map_err(Refusal::load),
    }
}

fn block_on(work: impl Future<Output = Result<u8, Refusal>>) -> Result<u8, Refusal> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().thread_keep_alive(THREAD_PATIENCE).build();
    let runtime = runtime.map_err(Refusal::load)?;
    let code = runtime.block_on(work);
    // A search that was interrupted may still hold a thread, and is not worth waiting for.
    runtime.shutdown_background();
    code
}

fn world(project: Option<&Path>) -> Result<World, Refusal> {
    let mut env = Env::capture();
    Home::pin(&mut env).map_err(Refusal::load)?;
    if let Some((name, _)) = env.behaviour("STORE") {
        return Err(Refusal::usage(format!("{name} is set, but this version keeps sessions only in files; unset it")));
    }
    let home = Home::locate(&env).map_err(Refusal::load)?;
    let folder = launch::folder(project.unwrap_or(Path::new(".")))?;
    Ok(World {
        store: Arc::new(FileStore::new(home.sessions.clone())),
        clock: Clock::of(&env),
        env,
        home,
        folder,
        manual: MANUAL,
    })
}
