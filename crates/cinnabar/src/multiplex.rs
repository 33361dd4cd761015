//! `--multiplex`: the same command line again, in a tmux session of its own.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use cinnabar_os::{file, git, socket::Sockets};
use cinnabar_protocol::SessionId;
use cinnabar_runner::{Launch, Refusal, World};
use cinnabar_session::text;
use serde::{Deserialize, Serialize};

use crate::console;

/// Set inside tmux. It names the file in which the window leaves its last words for the process outside.
pub const FAREWELL: &str = "CINNABAR_MULTIPLEXED";

/// What a window prints as it closes.
#[derive(Serialize, Deserialize)]
pub struct Words {
    pub lines: String,
    pub session: Option<SessionId>,
}

impl Words {
    pub fn print(&self) {
        if console::print(&self.lines).is_ok() {
            self.session.iter().for_each(|id| console::say(&format!("final-session-id=\"{id}\"")));
        }
    }

    pub fn leave(&self, path: &Path) {
        if let Err(error) = file::put_derived(path, &cinnabar_link::line(self)) {
            tracing::warn!(%error, "could not pass the last words out of tmux");
        }
    }
}

/// The store's URL goes in the environment, since it may hold a password.
fn without_store(mut words: impl Iterator<Item = String>) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || {
        loop {
            match words.next()? {
                flag if flag == "--store" => drop(words.next()),
                word if word.starts_with("--store=") => {}
                word => return Some(word),
            }
        }
    })
}

/// A server of its own gives the session this environment, keys included, without putting any on a command line.
pub fn run(
    executable: &Path,
    launch: &Launch,
    has_prompt: bool,
    sockets: &Sockets,
    world: &World,
) -> Result<u8, Refusal> {
    let worktree = launch.worktree.clone().filter(|name| !name.is_empty()).unwrap_or(std::process::id().to_string());
    let project = git::project_root(&world.folder);
    let digest = text::digest(format!("{} {worktree}", project.display()).as_bytes());
    let name = format!("cinnabar-{:.20}-{digest:.6}", worktree.rsplit('/').next().unwrap_or_default());
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let relay = sockets.folder().join(&name);
    let tmux = |arguments: &[&str]| {
        let mut tmux = Command::new("tmux");
        tmux.args(["-L", &name]).args(arguments).env(FAREWELL, &relay).env_remove("TMUX");
        tmux.env(
            "CINNABAR_STORE",
            sockets.database().and_then(|own| own.url.as_deref()).unwrap_or(crate::stores::FILES),
        );
        tmux
    };
    let unstarted = |error| {
        Refusal::load(format!(
            "--multiplex needs tmux, which did not start ({error}); install it, or leave the flag out"
        ))
    };
    let is_up =
        || tmux(&["has-session"]).stderr(Stdio::null()).status().map(|status| status.success()).map_err(unstarted);
    if has_prompt && is_up()? {
        return Err(Refusal::usage("that worktree's tmux session is open already; leave out --prompt to go to it"));
    }
    // tmux reads a semicolon at the end of a word as the end of its command.
    let words = without_store(std::env::args().skip(1))
        .map(|word| word.strip_suffix(';').map_or(word.clone(), |start| format!("{start}\\;")));
    let status =
        tmux(&["new-session", "-A", "-s", &name, "--"]).arg(executable).args(words).status().map_err(unstarted)?;
    match fs::read(&relay).ok().and_then(|bytes| serde_json::from_slice::<Words>(&bytes).ok()) {
        Some(words) => fs::remove_file(&relay).map(|()| words.print()).map_err(Refusal::load)?,
        None if is_up()? => console::say(&format!("the chat goes on; return to it with: tmux -L {name} attach")),
        None => {}
    }
    Ok(u8::from(!status.success()))
}
