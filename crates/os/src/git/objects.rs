//! Reading a repository's objects raw, from a thread that may block. No filter, hook or fetch runs.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
    process::{ChildStdout, Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use super::cli::{REDIRECTIONS, SETTINGS};
use crate::Env;

const DEADLINE: Duration = Duration::from_secs(30);

pub struct Objects {
    env: Env,
    root: PathBuf,
}

impl Objects {
    /// `None` unless `root` is that of a checkout.
    pub fn of(root: &Path, env: &Env) -> Option<Self> {
        let mut env = env.clone();
        REDIRECTIONS.into_iter().for_each(|name| env.remove(name));
        env.set("GIT_NO_LAZY_FETCH", "1");
        env.set("GIT_ALLOW_PROTOCOL", "none");
        super::git_dir(root).map(|_| Self { env, root: root.to_owned() })
    }

    /// The id of the tree that is checked out.
    pub fn head(&self) -> io::Result<String> {
        let mut id = String::new();
        self.run(&["rev-parse", "--verify", "--quiet", "HEAD^{tree}"], "", |output| {
            output.read_line(&mut id).map(drop)
        })?;
        Ok(id.trim().to_owned())
    }

    /// The tracked files that an ignore rule matches.
    pub fn tracked_though_ignored(&self) -> io::Result<Vec<PathBuf>> {
        self.files(&["ls-files", "-ci", "--exclude-standard", "-z"])
    }

    /// Those of `files` that are tracked.
    pub fn tracked(&self, files: &[&Path]) -> io::Result<Vec<PathBuf>> {
        let names = files.iter().filter_map(|file| file.strip_prefix(&self.root).ok()?.to_str());
        self.files(&Vec::from_iter(["--literal-pathspecs", "ls-files", "-z", "--"].into_iter().chain(names)))
    }

    fn files(&self, arguments: &[&str]) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        self.run(arguments, "", |output| {
            output.split(0).try_for_each(|name| name.map(|name| paths.push(self.root.join(crate::node::path_of(name)))))
        })?;
        Ok(paths)
    }

    /// Visits the id of each blob below a tree.
    pub fn list(&self, tree: &str, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        self.run(&["ls-tree", "-r", "-z", tree], "", |output| {
            for entry in output.split(0) {
                let entry = entry?;
                let mut words = entry.split(u8::is_ascii_whitespace);
                if let (Some(b"blob"), Some(id)) = (words.nth(1), words.next()) {
                    visit(id);
                }
            }
            Ok(())
        })
    }

    /// Visits the bytes of each of these blobs that exists. `ids` has one on each line.
    pub fn read(&self, ids: &str, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        self.run(&["cat-file", "--batch"], ids, |output| {
            let mut head = String::new();
            while output.read_line(&mut head)? > 0 {
                if let Some(size) = head.split_whitespace().nth(2).and_then(|size| size.parse::<u64>().ok()) {
                    let mut bytes = Vec::new();
                    output.take(size).read_to_end(&mut bytes)?;
                    output.skip_until(b'\n')?;
                    visit(&bytes)?;
                }
                head.clear();
            }
            Ok(())
        })
    }

    /// These commands start no others, and end when their pipes close, so they need no reaper.
    fn run(
        &self,
        arguments: &[&str],
        input: &str,
        read: impl FnOnce(&mut BufReader<ChildStdout>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut git = Command::new("git");
        git.args(["--no-optional-locks", "--no-replace-objects"]);
        git.args(SETTINGS.into_iter().flat_map(|pair| ["-c", pair])).args(arguments);
        git.current_dir(&self.root).env_clear().envs(self.env.iter());
        let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (mut stdin, stdout) = git.stdin.take().zip(git.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let (reading, over) = mpsc::channel::<()>();
        let read = thread::scope(|scope| {
            let git = &mut git;
            scope.spawn(move || stdin.write_all(input.as_bytes()));
            scope.spawn(move || match over.recv_timeout(DEADLINE) {
                Err(mpsc::RecvTimeoutError::Timeout) => git.kill(),
                _ => Ok(()),
            });
            let read = read(&mut BufReader::new(stdout));
            drop(reading);
            read
        });
        match git.wait()? {
            exit if exit.success() => read,
            exit => read.and(Err(io::Error::other(format!("git failed with {exit}")))),
        }
    }
}
