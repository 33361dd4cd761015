//! A tool call whose input has been checked: what it would touch, and how to run it.

use std::{net::IpAddr, path::PathBuf, sync::Arc};

use anyhow::Result;
use async_trait::async_trait;
use cinnabar_os::sandbox::Confinement;
use cinnabar_protocol::{chat::Patch, row::ToolStatus};
use cinnabar_session::Effect;
use reqwest::Url;

use crate::{View, sandbox::More};

#[async_trait]
pub trait Action: Send + Sync {
    /// What the guard judges. An error says how to mend the call.
    fn access(&self, view: &View) -> Result<Access>;

    /// What running it now would do to a file.
    async fn preview(&self, _: &View) -> Option<Patch> {
        None
    }

    /// Looks up where an allowed call would connect, for the guard to judge too. It then connects nowhere else.
    async fn locate(&mut self) -> Option<Access> {
        None
    }

    /// Has the command that it runs run in a sandbox.
    fn confine(&mut self, _: Arc<Confinement>) {}

    /// An error goes to the model, so it says what to do next.
    async fn run(self: Box<Self>, view: View) -> Result<Output>;
}

#[derive(Debug, Clone, PartialEq)]
pub enum Access {
    /// Only the session's own state.
    Session,
    Read(PathBuf),
    Write(PathBuf),
    Shell {
        command: String,
        folder: PathBuf,
        more: More,
    },
    Fetch(Url),
    /// The addresses that the host of an allowed fetch has turned out to have.
    Reach {
        host: String,
        addresses: Vec<IpAddr>,
    },
    Skill(String),
    /// It puts the plan to the user.
    Plan,
    /// It is for the user to answer.
    Question,
    /// A tool of an MCP server, which may say that it changes nothing.
    Server {
        read_only: bool,
    },
    /// A debug session's call of a server's tool that may change something.
    Publish,
    Worktree(Move),
    /// It launches a crewmate at these sites, or else steers one.
    Crew(Option<crate::crew::Sites>),
    /// It makes a schedule, or else removes one.
    Schedule {
        adds: bool,
    },
    /// It only lets time pass, which the calls after it must wait for.
    Wait,
}

/// How a call takes the session into or out of a worktree.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Move {
    Enter,
    /// Enters one, and runs the project's command to prepare it.
    Prepare,
    /// Enters one that is cut from a pull request.
    Fetch,
    Leave,
    /// Removes it, unless work would be lost.
    Remove,
    /// Removes it, whatever is lost.
    Discard,
}

impl Access {
    /// Whether the call may run beside others of its kind.
    pub fn is_read_only(&self) -> bool {
        !matches!(
            self,
            Self::Write(_)
                | Self::Shell { .. }
                | Self::Question
                | Self::Plan
                | Self::Server { read_only: false }
                | Self::Publish
                | Self::Worktree(_)
                | Self::Crew(None)
                | Self::Schedule { .. }
                | Self::Wait
        )
    }
}

#[derive(Debug)]
pub struct Output {
    pub status: ToolStatus,
    pub text: String,
    pub pictures: Vec<Picture>,
    pub effects: Vec<Effect>,
}

#[derive(Debug)]
pub struct Picture {
    pub name: String,
    pub media_type: &'static str,
    pub bytes: Vec<u8>,
}

impl Output {
    pub fn ok(text: impl Into<String>) -> Self {
        Self { status: ToolStatus::Ok, text: text.into(), pictures: Vec::new(), effects: Vec::new() }
    }

    pub fn with(mut self, effect: Effect) -> Self {
        self.effects.push(effect);
        self
    }
}

/// Runs work that computes or waits on the disk off the async thread.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
