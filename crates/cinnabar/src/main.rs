//! The `cinnabar` command.

mod args;
mod console;
mod launch;
mod logging;
mod mcp;
mod run;
mod runner;
mod sessions;
mod signals;
mod trust;

use std::{path::Path, process::ExitCode, sync::Arc};

use cinnabar_os::{Clock, Env, Home, process::reaper};
use cinnabar_protocol::ErrorClass;
use cinnabar_runner::{Refusal, World};
use cinnabar_store::FileStore;

use crate::args::{Cli, Command};

const FAILED: u8 = 1;
const USAGE: u8 = 2;

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == reaper::ARGUMENT) {
        return ExitCode::from(u8::from(reaper::main().is_err()));
    }
    ExitCode::from(start().unwrap_or_else(|Refusal(failure)| {
        console::say(&failure.message);
        if failure.class == ErrorClass::Option { USAGE } else { FAILED }
    }))
}

fn start() -> Result<u8, Refusal> {
    let Some(cli) = Cli::read()? else { return Ok(0) };
    let world = world(cli.project.as_deref())?;
    logging::start(&cli.logging, &world)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Refusal::load)?;
    let code = runtime.block_on(async {
        match cli.command {
            Command::Run(args) => run::run(*args, cli.project.is_some(), &world).await,
            Command::Runner(options) => runner::run(*options, cli.project.is_some(), world).await,
            Command::Sessions(args) => sessions::run(args, &world).await.map(|()| 0),
            Command::Mcp(args) => mcp::run(args, &world).await.map(|()| 0),
            Command::Trust(args) => trust::run(&args, &world).map(|()| 0).map_err(Refusal::load),
        }
    });
    // A search that was interrupted may still hold a thread, and is not worth waiting for.
    runtime.shutdown_background();
    code
}

fn world(project: Option<&Path>) -> Result<World, Refusal> {
    let env = Env::capture();
    if let Some((name, _)) = env.behaviour("STORE") {
        return Err(Refusal::usage(format!("{name} is set, but this version keeps sessions only in files; unset it")));
    }
    let home = Home::locate(&env).map_err(Refusal::load)?;
    let folder = launch::folder(project.unwrap_or(Path::new(".")))?;
    Ok(World { store: Arc::new(FileStore::new(home.sessions.clone())), env, home, folder, clock: Clock::SYSTEM })
}
