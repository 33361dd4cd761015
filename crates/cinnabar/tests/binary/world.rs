//! A scratch home, a project and a model server, with nothing of the machine's own environment but its PATH.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    sync::OnceLock,
};

use cinnabar_testkit::{Dialect, Reply, Server};
use rustix::process::{Pid, Signal};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_cinnabar");
pub const KEY: &str = "sk-test-0123456789abcdef";
pub const CLAUDE: &str = "anthropic/claude-sonnet-5-6";
pub const GPT: &str = "openai/gpt-6.2-sol";
pub const GEMINI: &str = "gemini/gemini-4-argon";

pub struct World {
    _folder: tempfile::TempDir,
    pub root: PathBuf,
    pub project: PathBuf,
    pub server: Server,
    pub env: BTreeMap<String, String>,
    /// Something may have started a daemon, which must not outlive the test.
    pub has_daemon: OnceLock<()>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    pub fn new() -> Self {
        Self::within(tempfile::tempdir().unwrap())
    }

    pub fn within(folder: tempfile::TempDir) -> Self {
        let (root, server) = (folder.path().canonicalize().unwrap(), Server::start());
        let project = root.join("project");
        fs::create_dir_all(project.join(".git")).unwrap();
        fs::create_dir(root.join("tmp")).unwrap();
        fs::write(project.join(".git/config"), "").unwrap();
        let mut world =
            Self { _folder: folder, root, project, server, env: BTreeMap::new(), has_daemon: OnceLock::new() };
        let (root, url) = (world.root.display().to_string(), world.server.url.clone());
        world.set("PATH", &std::env::var("PATH").unwrap());
        world.set("HOME", &format!("{root}/home"));
        world.set("TMPDIR", &format!("{root}/tmp"));
        world.set("CINNABAR_MODEL", CLAUDE);
        // Every provider leads to this server, the local ones included, so that no test can reach another.
        for name in ["ANTHROPIC", "OPENAI", "GOOGLE_GEMINI", "DEEPSEEK", "OPENROUTER", "LLAMACPP", "LMSTUDIO", "VLLM"] {
            world.set(&format!("{name}_BASE_URL"), &format!("{url}/{}", name.to_lowercase()));
        }
        world.set("CHATGPT_BASE_URL", &format!("{url}/chatgpt"));
        world.set("CHATGPT_AUTH_URL", &format!("{url}/issuer"));
        world.set("OPENROUTER_AUTH_URL", &format!("{url}/openrouter/auth"));
        world.set("OLLAMA_HOST", &format!("{url}/ollama/v1"));
        for name in ["ANTHROPIC", "OPENAI", "GEMINI", "DEEPSEEK", "OPENROUTER"] {
            world.set(&format!("{name}_API_KEY"), KEY);
        }
        world
    }

    /// One world for each dialect, with a model that speaks it.
    pub fn each_dialect() -> impl Iterator<Item = Self> {
        Dialect::ALL.into_iter().map(Self::speaking)
    }

    pub fn speaking(dialect: Dialect) -> Self {
        let mut world = Self::new();
        let model = match dialect {
            Dialect::Messages => CLAUDE,
            Dialect::Responses => GPT,
            Dialect::Chat => GEMINI,
        };
        world.set("CINNABAR_MODEL", model);
        world
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.env.insert(name.to_owned(), value.to_owned());
    }

    /// `path` is relative to the project.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.project.join(path)).unwrap()
    }

    pub fn has(&self, path: &str) -> bool {
        self.project.join(path).exists()
    }

    pub fn user_settings(&self, settings: Value) {
        self.write("../home/.config/cinnabar/settings.json", settings.to_string());
    }

    pub fn sessions_folder(&self) -> PathBuf {
        self.root.join("home/.local/state/cinnabar/sessions")
    }

    /// The ids of the saved sessions, oldest first.
    pub fn ids(&self) -> Vec<String> {
        let names = fs::read_dir(self.sessions_folder())
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut ids: Vec<String> = names.filter(|name| !name.starts_with('.')).collect();
        ids.sort();
        ids
    }

    /// The log of the oldest session.
    pub fn log(&self) -> PathBuf {
        self.sessions_folder().join(&self.ids()[0]).join("session.jsonl")
    }

    /// Any program, in the project and with this world's environment.
    pub fn program(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(&self.project).env_clear().envs(&self.env);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn cinnabar(&self, args: &[&str]) -> Ran {
        self.program(BINARY, args).output().unwrap().into()
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.run_in(&self.project, args)
    }

    pub fn run_in(&self, folder: &Path, args: &[&str]) -> Ran {
        self.program(BINARY, &["run"]).args(args).current_dir(folder).output().unwrap().into()
    }

    pub fn run_piped(&self, args: &[&str], input: &[u8]) -> Ran {
        let mut child = self.program(BINARY, &["run"]).args(args).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        finish(child)
    }

    /// Runs with the limits that `ulimit` sets.
    pub fn run_limited(&self, limit: &str, args: &[&str]) -> Ran {
        let script = format!("ulimit {limit} && exec \"$0\" run \"$@\"");
        self.program("bash", &["-c", &script, BINARY]).args(args).output().unwrap().into()
    }

    pub fn spawn(&self, args: &[&str]) -> Child {
        self.program(BINARY, &["run"]).args(args).spawn().unwrap()
    }

    /// Has the model make each call in a step of its own, in sovereign mode, and returns what it was told.
    pub fn results(&self, calls: impl IntoIterator<Item = Reply>) -> Vec<String> {
        self.results_with(&["--sovereign"], calls)
    }

    pub fn results_with(&self, flags: &[&str], calls: impl IntoIterator<Item = Reply>) -> Vec<String> {
        self.server.replies(calls);
        let ran = self.run(&[flags, &["--", "go"]].concat());
        assert_eq!(ran.stdout, "done\n", "{ran:?}");
        self.server.last().results().into_iter().map(str::to_owned).collect()
    }

    /// The live processes that have this world's home, wherever they have hidden.
    pub fn processes(&self) -> Vec<String> {
        self.processes_by_id().into_iter().map(|(_, command)| command).collect()
    }

    fn processes_by_id(&self) -> Vec<(Pid, String)> {
        let mark = format!("HOME={}\0", self.env["HOME"]);
        let read = |folder: &Path, name| {
            fs::read(folder.join(name)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).ok()
        };
        let folders = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path());
        let ours =
            folders.filter(|folder| read(folder, "environ").is_some_and(|environment| environment.contains(&mark)));
        let id = |folder: &Path| Pid::from_raw(folder.file_name()?.to_str()?.parse().ok()?);
        ours.filter_map(|folder| id(&folder).zip(read(&folder, "cmdline"))).collect()
    }

    pub fn in_role(&self, argument: &str) -> Vec<Pid> {
        self.processes_by_id().into_iter().filter(|(_, command)| command.contains(argument)).map(|(id, _)| id).collect()
    }

    pub fn daemons(&self) -> Vec<Pid> {
        self.in_role(cinnabar_link::daemon::ARGUMENT)
    }

    /// Those that a daemon has started.
    pub fn runners(&self) -> Vec<Pid> {
        self.in_role(cinnabar_runner::hosted::ARGUMENT)
    }

    #[track_caller]
    pub fn assert_requests_only_grew(&self) {
        for (number, pair) in self.server.requests().windows(2).enumerate() {
            assert!(
                pair[1].extends(&pair[0]),
                "request {number} is not the start of the next:\n{}\n{}",
                pair[0].body,
                pair[1].body
            );
        }
    }
}

impl Drop for World {
    /// Every test holds Cinnabar to the server's rules, unless it takes the refusals itself.
    fn drop(&mut self) {
        if self.has_daemon.get().is_some() {
            self.cinnabar(&["daemon", "stop"]);
        }
        let refusals = self.server.take_refusals();
        assert!(refusals.is_empty() || std::thread::panicking(), "{refusals:?}");
    }
}

pub fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

pub fn signal(child: &Child, signal: Signal) {
    rustix::process::kill_process(Pid::from_child(child), signal).unwrap();
}

pub fn kill(processes: &[Pid], signal: Signal) {
    assert!(!processes.is_empty());
    processes.iter().for_each(|process| rustix::process::kill_process(*process, signal).unwrap());
}

#[track_caller]
pub fn has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:?}");
        self
    }

    /// It failed with `code`, and with one line that holds `reason`.
    #[track_caller]
    pub fn fails(self, code: i32, reason: &str) -> Self {
        assert_eq!((self.code, self.stderr.lines().count()), (Some(code), 1), "{self:?}");
        has(&self.stderr, reason);
        self
    }

    pub fn rows(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn rows_of(&self, kind: &str) -> Vec<Value> {
        self.rows().into_iter().filter(|row| row["type"] == kind).collect()
    }

    #[track_caller]
    pub fn outcome(&self) -> Value {
        let last = self.rows().pop().unwrap_or_default();
        assert_eq!(last["type"], "outcome", "{self:?}");
        last
    }

    /// It ended with exit code 1, this status and this class of error, whose message is returned.
    #[track_caller]
    pub fn ends(&self, status: &str, class: &str) -> String {
        let outcome = self.outcome();
        assert_eq!(
            (self.code, outcome["status"].as_str(), outcome["error"]["class"].as_str()),
            (Some(1), Some(status), Some(class)),
            "{outcome}"
        );
        outcome["error"]["message"].as_str().unwrap().to_owned()
    }
}
