//! Asking for more than the sandbox gives, and telling the model that it can.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cinnabar_os::path;
use cinnabar_session::text;

use crate::View;

const MAX_WISHES: usize = 16;
const REASON_CHARS: usize = 200;
/// How much of a command that succeeds is looked at, since `| tail` hides a failure.
const LAST_LINES: usize = 4;
/// What programs say when the sandbox has stopped them, in lower case.
const SIGNS: [&str; 21] = [
    "read-only file system",
    "permission denied",
    "operation not permitted",
    "resource busy",
    "no such process",
    "network is unreachable",
    "connection refused",
    "could not resolve",
    "couldn't resolve",
    "could not connect",
    "couldn't connect",
    "failed to connect",
    "name resolution",
    "dns error",
    "no new privileges",
    "failed to sign",
    "eacces",
    "eai_again",
    "econnrefused",
    "eperm",
    "erofs",
];

/// What one command needs beyond the usual.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct More {
    pub network: bool,
    pub write: Vec<PathBuf>,
    /// Secret files of the project.
    pub read: Vec<PathBuf>,
    pub off: bool,
    /// The model itself has asked for more than the network.
    pub reaches_files: bool,
    /// It goes on after the session has ended.
    pub outlives: bool,
    pub reason: String,
}

impl More {
    /// Each wish is `network`, `off` or a path. Where there is no sandbox, they mean nothing.
    pub(crate) fn read(command: &str, wishes: &[String], reason: &str, view: &View) -> Result<Self> {
        ensure!(wishes.len() <= MAX_WISHES, "`sandbox` takes at most {MAX_WISHES} entries.");
        let guard = view.context.guard.get();
        let Some(Ok((sandbox, _))) = guard.sandbox() else { return Ok(Self::default()) };
        ensure!(
            wishes.is_empty() || !reason.trim().is_empty(),
            "With `sandbox`, give a `reason` for the user to read."
        );
        let is = |wish: &String, word| wish.trim().eq_ignore_ascii_case(word);
        // A line that is sure to be stopped asks to leave at once, so that the user is not asked twice.
        let must_leave = wishes.is_empty() && guard.must_leave_sandbox(command, &view.folder);
        let off = must_leave || wishes.iter().any(|wish| is(wish, "off"));
        let mut more = Self { off, reason: reason.to_owned(), ..Self::default() };
        for wish in wishes {
            if is(wish, "network") {
                more.network = !off;
                continue;
            }
            let typed = view.path(wish)?;
            if guard.zones().has_secret_file(&typed) {
                more.read.push(typed);
                continue;
            }
            more.reaches_files = true;
            if off {
                continue;
            }
            let folder = path::resolve(&typed);
            let (shown, choices) = (folder.display(), "`sandbox` takes \"network\", \"off\", or folders to write");
            ensure!(folder.exists(), "{choices}, and {shown} does not exist. For a new one, name its parent.");
            ensure!(!sandbox.is_too_wide(&folder), "{shown} holds the home folder or Cinnabar's own. Ask for less.");
            more.write.push(folder);
        }
        Ok(more)
    }

    pub(crate) fn is_nothing(&self) -> bool {
        !self.network && !self.off && self.write.is_empty()
    }

    /// For the user who is asked.
    pub(crate) fn describe(&self) -> String {
        let wishes = match self.off {
            true => vec!["run outside the sandbox".to_owned()],
            false => (self.network.then(|| "use the network".to_owned()).into_iter())
                .chain(self.write.iter().map(|folder| format!("write {}", folder.display())))
                .collect(),
        };
        self.explained(&format!("it wants to {}", wishes.join(" and ")))
    }

    pub(crate) fn explained(&self, wish: &str) -> String {
        let reason = text::headline(&self.reason, REASON_CHARS);
        format!("{wish}{}{reason}", if reason.is_empty() { "" } else { ": " })
    }
}

/// What to add to the output of a confined command that seems to have been stopped.
pub fn hint(output: &str, has_failed: bool, is_planning: bool) -> Option<&'static str> {
    let mut lines = output.lines().rev().take(if has_failed { usize::MAX } else { LAST_LINES }).map(str::to_lowercase);
    let starts_word = |line: &str, at: usize| !line[..at].ends_with(char::is_alphabetic);
    let says = |line: &str, sign| line.match_indices(sign).any(|(at, _)| starts_word(line, at));
    lines.any(|line| SIGNS.iter().any(|sign| says(&line, *sign))).then_some(match is_planning {
        true => "[Your commands run in a sandbox that is read-only and has no network.]",
        false => {
            "[This ran in the sandbox. If that stopped it, call again with a `reason` and a `sandbox` list of the least \
             that it needs: \"network\" (localhost too), folders to write, or \"off\" (for credentials, Unix sockets, \
             git's config and other processes).]"
        }
    })
}
