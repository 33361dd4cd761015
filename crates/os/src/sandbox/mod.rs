//! Confining a process, and all that it starts, to a policy.

#[cfg(target_os = "linux")]
mod bubblewrap;
#[cfg(target_os = "linux")]
mod calls;
#[cfg(target_os = "linux")]
mod landlock;
mod policy;
mod probe;
mod seatbelt;
mod sentry;

use std::{
    io,
    path::PathBuf,
    process::{Child, Command},
};

pub use self::{
    policy::Policy,
    sentry::{Breach, Sentry},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Backend {
    /// With the path of `bwrap`.
    Bubblewrap(PathBuf),
    Landlock,
    Seatbelt,
}

impl Backend {
    /// Whether it enforces [`Policy::veiled`].
    pub fn hides_files(&self) -> bool {
        *self != Self::Landlock
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Bubblewrap(_) => "bubblewrap",
            Self::Landlock => "Landlock",
            Self::Seatbelt => "Seatbelt",
        }
    }
}

/// A policy, and what enforces it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Confinement {
    pub backend: Backend,
    pub policy: Policy,
}

impl Confinement {
    /// Starts `program` confined, or not at all. `prepare` gives it its arguments and its streams.
    pub(crate) fn spawn(&self, program: &str, prepare: impl FnOnce(&mut Command)) -> io::Result<Child> {
        let mut command = match &self.backend {
            #[cfg(target_os = "linux")]
            Backend::Bubblewrap(bwrap) => bubblewrap::command(bwrap, &self.policy, program),
            Backend::Seatbelt => seatbelt::command(&self.policy, program),
            _ => Command::new(program),
        };
        command.envs(self.policy.temp.iter().map(|temp| ("TMPDIR", temp)));
        prepare(&mut command);
        // A child inherits the restrictions of the thread that starts it, so no helper program has to be loaded.
        std::thread::scope(|scope| {
            let spawning = std::thread::Builder::new().spawn_scoped(scope, || {
                self.restrict_thread()?;
                command.spawn()
            });
            spawning?.join().unwrap_or_else(|_| Err(io::Error::other("the sandbox could not be set up")))
        })
    }

    fn restrict_thread(&self) -> io::Result<()> {
        match self.backend {
            #[cfg(target_os = "linux")]
            Backend::Bubblewrap(_) => calls::restrict(calls::Sockets { internet: true, unix: false }),
            #[cfg(target_os = "linux")]
            Backend::Landlock => {
                landlock::restrict(&self.policy)?;
                calls::restrict(calls::Sockets { internet: self.policy.network, unix: landlock::guards_sockets() })
            }
            Backend::Seatbelt => Ok(()),
            #[cfg(not(target_os = "linux"))]
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// The protected paths that the backend cannot keep from changing, which need a [`Sentry`].
    fn unguarded(&self) -> Vec<PathBuf> {
        let exposed = self.policy.exposed().flat_map(policy::ends);
        match self.backend {
            // A mount needs something to stand on, and does not stand on a link.
            Backend::Bubblewrap(_) => exposed.filter(|path| path.is_symlink() || !path.exists()).collect(),
            Backend::Landlock => exposed.collect(),
            Backend::Seatbelt => Vec::new(),
        }
    }
}
