//! A session's shells: the next one, which is started ahead of need, and those in the background.

use std::{
    io,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};

use cinnabar_os::{
    Env,
    process::{Shell, Supervisor},
};

/// No one is there to page, to edit a message or to type a password.
const UNATTENDED: [(&str, &str); 6] = [
    ("CINNABAR", "1"),
    ("GIT_EDITOR", "true"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("PAGER", "cat"),
    ("TERM", "dumb"),
];

pub struct Shells {
    // Dropped before the supervisor, which then need not end it.
    spare: Mutex<Option<Shell>>,
    supervisor: Supervisor,
    ended: Mutex<Vec<ShellEnd>>,
}

/// What the model is told when a background shell has ended.
pub struct ShellEnd {
    pub shell: u64,
    pub note: String,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shells {
    pub fn new(mut env: Env) -> Self {
        UNATTENDED.into_iter().for_each(|(name, value)| env.set(name, value));
        // With this, `cd src` could leave the project without the guard seeing it.
        env.remove("CDPATH");
        Self { spare: Mutex::default(), supervisor: Supervisor::new(env), ended: Mutex::default() }
    }

    /// Starts bash ahead of a command, so that it loads while the command's record is synced.
    pub fn warm(&self) {
        let mut spare = locked(&self.spare);
        if spare.is_none() {
            // A failure comes again, and is reported, when the command starts.
            *spare = self.supervisor.shell().ok();
        }
    }

    /// Runs `command`, and returns its shell and its process group.
    pub async fn start(&self, folder: &Path, command: &str) -> io::Result<(Shell, i32)> {
        let spare = locked(&self.spare).take();
        // A spare can have been killed while it waited.
        if let Some(mut shell) = spare
            && let Ok(group) = shell.start(folder, command).await
        {
            return Ok((shell, group));
        }
        let mut shell = self.supervisor.shell()?;
        shell.start(folder, command).await.map(|group| (shell, group))
    }

    pub(crate) fn report(&self, end: ShellEnd) {
        locked(&self.ended).push(end);
    }

    /// The background shells that have ended since the last call.
    pub fn take_ended(&self) -> Vec<ShellEnd> {
        std::mem::take(&mut locked(&self.ended))
    }

    /// Ends every process that the session started, and waits until they are gone.
    pub fn end_all(&self) {
        locked(&self.spare).take();
        self.supervisor.end_all();
    }
}
