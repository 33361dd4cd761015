//! A PostgreSQL cluster of a test's own, in a temporary folder and on a port of its own.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

/// PostgreSQL refuses to run as root, so root's tests run it as this user and group.
const NOBODY: &str = "65534";
/// Waits for the test's process to let go of it, however that ends, and then clears up.
const SEXTON: &str = r#"read _; "$1" stop -D "$2/data" -m immediate; rm -rf "$2""#;

static IS_ROOT: LazyLock<bool> = LazyLock::new(|| Command::new("id").arg("-u").output().unwrap().stdout == b"0\n");

/// Debian keeps the server's programs off the path.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let debian =
        fs::read_dir("/usr/lib/postgresql").into_iter().flatten().map(|entry| entry.unwrap().path().join("bin"));
    let path = env::var_os("PATH").unwrap_or_default();
    let found = debian.chain(env::split_paths(&path)).find(|folder| folder.join("initdb").exists());
    found.expect("PostgreSQL is not installed; scripts/test installs it")
});

pub struct Postgres {
    folder: PathBuf,
    port: u16,
    databases: AtomicU32,
    sexton: Child,
}

fn unprivileged(program: &Path) -> Command {
    let mut command = Command::new(if *IS_ROOT { Path::new("setpriv") } else { program });
    if *IS_ROOT {
        command.args(["--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"]).arg(program);
    }
    command.env_clear().env("PATH", env::var_os("PATH").unwrap_or_default()).current_dir("/").stdin(Stdio::null());
    command
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap().trim_end().to_owned()
}

impl Postgres {
    pub const PASSWORD: &str = "tin-whistle-4417";

    /// For tests that leave the server running, and need only a database of their own.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::new);
        &SHARED
    }

    /// A cluster that is running, with the default limit of connections.
    #[expect(clippy::new_without_default, reason = "it starts a server")]
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("cinnabar-pg-").tempdir_in("/tmp").unwrap().keep();
        if *IS_ROOT {
            succeed(Command::new("chown").arg(format!("{NOBODY}:{NOBODY}")).arg(&folder));
        }
        let mut sexton = unprivileged(Path::new("sh"));
        sexton.args(["-c", SEXTON, "sh"]).arg(PROGRAMS.join("pg_ctl")).arg(&folder);
        let sexton = sexton.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut server = Self { folder, port: 1, databases: AtomicU32::new(0), sexton };
        let password = server.put("password", Self::PASSWORD);
        let options = "-U cinnabar -E UTF8 --locale C --no-sync --auth-local trust --auth-host password";
        succeed(server.program("initdb").args(options.split(' ')).arg("--pwfile").arg(password));
        // A test crashes the server and never the machine, so nothing need reach the disk.
        server.configure("listen_addresses = '127.0.0.1'\nfsync = off\nshared_buffers = 16MB\nlog_connections = on");
        server.configure(&format!("unix_socket_directories = '{}'", server.folder.display()));
        // Below the ports that the system hands out, one of which could be taken while the server is stopped.
        let is_up = (0..10).any(|_| {
            server.port = fastrand::u16(15_000..30_000);
            server.launch().output().unwrap().status.success()
        });
        assert!(is_up, "{}", server.log());
        server
    }

    fn program(&self, name: &str) -> Command {
        let mut command = unprivileged(&PROGRAMS.join(name));
        command
            .env("PGDATA", self.folder.join("data"))
            .env("PGHOST", &self.folder)
            .env("PGPORT", self.port.to_string());
        command
    }

    fn launch(&self) -> Command {
        let mut command = self.program("pg_ctl");
        command.args(["start", "-l"]).arg(self.folder.join("log"));
        command
    }

    /// Writes a file that only the server's user can read. `data/pg_hba.conf` is one.
    pub fn put(&self, name: &str, text: &str) -> PathBuf {
        let file = self.folder.join(name);
        succeed(
            unprivileged(Path::new("sh")).args(["-c", r#"umask 077; printf %s "$2" >"$1""#, "sh"]).arg(&file).arg(text),
        );
        file
    }

    /// Adds settings, which hold from the next start.
    pub fn configure(&self, lines: &str) {
        let file = self.folder.join("data/postgresql.conf");
        fs::write(&file, format!("{}\n{lines}\n", fs::read_to_string(&file).unwrap())).unwrap();
    }

    /// Returns once a stopped server takes connections again.
    pub fn start(&self) {
        succeed(&mut self.launch());
    }

    pub fn stop(&self) {
        succeed(self.program("pg_ctl").args(["stop", "-m", "fast"]));
    }

    /// Stops it with no checkpoint, so that the next start is a recovery.
    pub fn crash(&self) {
        succeed(self.program("pg_ctl").args(["stop", "-m", "immediate"]));
    }

    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// The URL of a new, empty database. It has no parameters.
    pub fn database(&self) -> String {
        let name = format!("test{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.sql("postgres", &format!("CREATE DATABASE {name}"));
        format!("postgres://cinnabar:{}@127.0.0.1:{}/{name}", Self::PASSWORD, self.port)
    }

    /// What `sql` prints in the database that `url` ends with: a line for each row, with `|` between the columns.
    #[track_caller]
    pub fn sql(&self, url: &str, sql: &str) -> String {
        let name = url.split('?').next().unwrap().rsplit('/').next().unwrap();
        let mut psql = self.program("psql");
        succeed(
            psql.env("PGOPTIONS", "-c search_path=cinnabar").args(["-XqAt", "-U", "cinnabar", "-d", name, "-c", sql]),
        )
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.sexton.wait().unwrap();
    }
}
