//! `cinnabar services`: seeing and stopping the servers that sessions have started.

use anyhow::Result;
use cinnabar_os::{git, terminal};
use cinnabar_runner::{World, services::Services};
use clap::{Args, Subcommand};

use crate::console;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    /// List those of every project
    #[arg(long)]
    all: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Print what is kept of a service's output
    Logs {
        /// The service's name
        name: String,
    },
    /// End a service and all that it has started, or take one that has ended off the list
    Stop {
        /// The service's name
        name: String,
    },
}

pub async fn run(Arguments { all, command }: Arguments, world: &World) -> Result<()> {
    let services = Services::new(&world.home, git::project_root(&world.folder));
    let text = match command {
        Some(Command::Logs { name }) => services.tail(&services.find(&name)?, usize::MAX),
        Some(Command::Stop { name }) => services.stop(&name).await?,
        None => {
            let listed = if all { services.everywhere() } else { services.list() };
            let lines = listed.iter().map(|service| match all {
                true => format!("{}: {}", service.plan.project.display(), service.line()),
                false => service.line(),
            });
            Vec::from_iter(lines).join("\n")
        }
    };
    Ok(console::print(&text.lines().map(|line| format!("{}\n", terminal::inert(line))).collect::<String>())?)
}
