//! The owner-only sockets on which the daemon and the runners listen.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use tokio::net::UnixListener;
pub use tokio::net::UnixStream as Socket;

use crate::{Database, Env, Home, file, scratch};

/// macOS allows a socket's path 103 bytes, and a session's name takes 42 of them.
const MAX_FOLDER_BYTES: usize = 61;
const SUFFIX: &str = ".sock";

/// The folder of the sockets that go with one store of sessions.
#[derive(Debug, Clone)]
pub struct Sockets(PathBuf, Option<Database>);

impl Sockets {
    /// Whoever comes first chooses the folder, and leaves a link to it. So logins that differ in their runtime folder
    /// still find one daemon.
    pub fn open(home: &Home, env: &Env) -> io::Result<Self> {
        let mut store = crate::path::resolve(&home.sessions).into_os_string();
        home.database.iter().for_each(|database| store.push(&database.key));
        let key = format!("{:08x}", crc32fast::hash(store.as_encoded_bytes()));
        Self::choose(home, env, &key).map(|folder| Self(folder, home.database.clone()))
    }

    fn choose(home: &Home, env: &Env, key: &str) -> io::Result<PathBuf> {
        let links = links(home);
        let link = links.join(key);
        if let Ok(folder) = fs::read_link(&link) {
            if make_own(&folder).is_ok() {
                return Ok(folder);
            }
            file::absent_is_none(fs::remove_file(&link))?;
        }
        file::create_private_dir(&links)?;
        let runtime = match env.path("CINNABAR_HOME") {
            Some(_) => None,
            None => env.path("XDG_RUNTIME_DIR").filter(|path| path.is_absolute()).map(|path| path.join("cinnabar")),
        };
        // A temporary folder comes last, since a sandbox must not let commands write where the sockets are.
        let roots = runtime.into_iter().chain([links]).chain([&home.temp, Path::new("/tmp")].map(scratch::root));
        let mut folders = roots.map(|root| root.join(format!("{key}.d")));
        let folder = folders
            .find(|folder| folder.as_os_str().len() <= MAX_FOLDER_BYTES && make_own(folder).is_ok())
            .ok_or_else(|| {
                io::Error::other("there is no folder for sockets; set XDG_RUNTIME_DIR to a short path of yours")
            })?;
        match symlink(&folder, &link) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => fs::read_link(&link),
            linked => linked.map(|()| folder),
        }
    }

    /// The folder of each store that has had one.
    pub fn folders(home: &Home) -> Vec<PathBuf> {
        let entries = fs::read_dir(links(home)).into_iter().flatten().flatten();
        entries.filter_map(|link| fs::canonicalize(link.path()).ok()).collect()
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn daemon(&self) -> PathBuf {
        self.0.join("daemon")
    }

    pub fn daemon_lock(&self) -> PathBuf {
        self.0.join("daemon.lock")
    }

    pub fn database(&self) -> Option<&Database> {
        self.1.as_ref()
    }

    /// Where the daemon of a database makes its runners' calls to it.
    pub fn store(&self) -> PathBuf {
        self.0.join("store")
    }

    /// Holds the id by which the database knows the latest daemon.
    pub fn host(&self) -> PathBuf {
        self.0.join("host")
    }

    /// Leads to a runner on another host.
    pub fn door(&self, number: u64) -> PathBuf {
        self.0.join(format!("{number:x}.door"))
    }

    pub fn session(&self, id: impl std::fmt::Display) -> PathBuf {
        self.0.join(format!("{id}{SUFFIX}"))
    }

    /// Takes what a runner prints as it dies.
    pub fn last_words(&self, id: impl std::fmt::Display) -> PathBuf {
        self.0.join(format!("{id}.err"))
    }

    /// The id of each session that has a socket, alive or stale.
    pub fn sessions(&self) -> io::Result<Vec<String>> {
        let names = fs::read_dir(&self.0)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        Ok(names.filter_map(|name| Some(name.strip_suffix(SUFFIX)?.to_owned())).collect())
    }
}

fn links(home: &Home) -> PathBuf {
    home.state.join("run")
}

/// The folder above may be in a shared place, so it is checked first.
fn make_own(folder: &Path) -> io::Result<()> {
    [folder.parent().unwrap_or(folder), folder].into_iter().try_for_each(|folder| {
        file::create_private_dir(folder)?;
        scratch::check_own(folder)
    })
}

/// Removes its socket when it is dropped.
pub struct Listener {
    socket: UnixListener,
    path: PathBuf,
}

impl Listener {
    /// The caller holds the lock that makes the name its own, so a socket that is there already is stale.
    pub fn bind(path: PathBuf) -> io::Result<Self> {
        file::absent_is_none(fs::remove_file(&path))?;
        let socket = UnixListener::bind(&path)?;
        file::keep_private(&path).map(|()| Self { socket, path })
    }

    /// Waits out a lack of file descriptors, since those who are connected are still being served.
    pub async fn accept(&self) -> Socket {
        loop {
            match self.socket.accept().await {
                Ok((socket, _)) => return socket,
                Err(error) => tracing::warn!(%error, "could not accept a connection"),
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_file(&self.path) {
            tracing::warn!(%error, "could not remove a socket");
        }
    }
}
