//! The `cinnabar` command.

mod about;
mod acp;
mod args;
mod attach;
mod connect;
mod console;
mod copy;
mod daemon;
mod debug;
mod desk;
mod health;
mod import;
mod launch;
mod local;
mod logging;
mod login;
mod mcp;
mod multiplex;
mod perf;
#[cfg(test)]
mod reference;
mod roster;
mod run;
mod runner;
mod schedule;
mod serve;
mod services;
mod sessions;
mod setup;
mod signals;
mod stores;
mod trust;
mod window;

use std::{path::Path, process::ExitCode, time::Duration};

use cinnabar_os::{
    Clock, Env, Home,
    process::{apart, reaper},
};
use cinnabar_protocol::ErrorClass;
use cinnabar_runner::{Refusal, World, hosted, metrics, services::keeper};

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
        Some(cinnabar_link::daemon::ARGUMENT) => block_on(daemon::be_the_daemon()),
        Some(cinnabar_os::screen::ARGUMENT) => cinnabar_os::screen::main().map(|()| 0).map_err(Refusal::load),
        Some(hosted::ARGUMENT) => block_on(daemon::host_a_session(world(None, Some(stores::FILES)))),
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
    let Some(mut cli) = Cli::read()? else { return Ok(0) };
    // That folder is the server's.
    let far_project = cli.project.take_if(|_| matches!(cli.command, Some(Command::Connect(_))));
    let (world, move_here) = (world(cli.project.as_deref(), cli.store.as_deref())?, cli.project.is_some());
    logging::start(&cli.logging, &world)?;
    let _admin = cli.logging.perf.then(|| perf::start(&world)).transpose()?;
    metrics::socket().into_iter().for_each(|socket| console::say(&format!("the admin socket is {socket}")));
    if local::is_to_be_offered(&cli, &world) {
        block_on(local::run(Default::default(), &world))?;
    }
    match cli.command {
        None => block_on(window::run(cli.window, move_here, world)),
        Some(Command::Run(args)) => block_on(run::run(*args, move_here, &world)),
        Some(Command::Runner(options)) => block_on(runner::run(*options, move_here, world)),
        Some(Command::Serve(args)) => block_on(serve::run(args, world)),
        Some(Command::Connect(args)) => block_on(connect::run(*args, far_project, world)),
        Some(Command::Acp(options)) => block_on(acp::run(*options, &world)),
        Some(Command::Daemon(command)) => block_on(daemon::run(command, &world)),
        Some(Command::Sessions(args)) if sessions::wants_inventory(&args, &world) => {
            block_on(window::run(args::Window { on_inventory: true, ..cli.window }, move_here, world))
        }
        Some(Command::Sessions(args)) => block_on(async { sessions::run(args, &world).await.map(|()| 0) }),
        Some(Command::Debug(args)) => block_on(debug::run(*args, world)),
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

fn world(project: Option<&Path>, store: Option<&str>) -> Result<World, Refusal> {
    let mut env = Env::capture();
    Home::pin(&mut env).map_err(Refusal::load)?;
    let address = stores::address(store, &mut env)?;
    let home = Home { database: address.as_ref().map(stores::database), ..Home::locate(&env).map_err(Refusal::load)? };
    let folder = launch::folder(project.unwrap_or(Path::new(".")))?;
    Ok(World {
        store: stores::open(address.as_ref(), &home)?,
        clock: Clock::of(&env),
        env,
        home,
        folder,
        manual: MANUAL,
    })
}
