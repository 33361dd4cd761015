//! Where Cinnabar keeps its own files.

use std::{
    io,
    path::{self, PathBuf},
};

use crate::Env;

#[derive(Debug, Clone)]
pub struct Home {
    /// The user's home folder, which `~` names.
    pub user: Option<PathBuf>,
    /// Settings, instructions and skills.
    pub config: PathBuf,
    /// Approvals, overflow files, plans and debug logs.
    pub state: PathBuf,
    pub sessions: PathBuf,
    /// The folder under which each session gets its scratch folder.
    pub temp: PathBuf,
    /// Where the sessions are, if that is not in `sessions`.
    pub database: Option<Database>,
}

/// A database of sessions, which has a daemon of its own.
#[derive(Clone)]
pub struct Database {
    /// Tells it from other databases, and holds no secret.
    pub key: String,
    /// What starts its daemon. A runner that a daemon has started does not have it.
    pub url: Option<String>,
    /// Its password in each form that it could be seen in, for masking.
    pub secrets: Vec<String>,
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.key)
    }
}

impl Home {
    /// The variables that say where things are.
    pub const VARIABLES: [&str; 8] = [
        "HOME",
        "XDG_CONFIG_HOME",
        "XDG_STATE_HOME",
        "XDG_RUNTIME_DIR",
        "TMPDIR",
        "CINNABAR_HOME",
        "CINNABAR_SESSION_DIR",
        "CINNABAR_TMPDIR",
    ];

    /// Makes the relative ones absolute, so that a process in another folder finds the same places.
    pub fn pin(env: &mut Env) -> io::Result<()> {
        for name in Self::VARIABLES.into_iter().filter(|name| !name.starts_with("XDG")) {
            if let Some(place) = env.path(name).filter(|place| place.is_relative()) {
                env.set(name, path::absolute(place)?);
            }
        }
        Ok(())
    }

    pub fn locate(env: &Env) -> io::Result<Self> {
        let own = |name| env.path(name).map(path::absolute).transpose();
        let user = env.path("HOME");
        let xdg = |name, default| {
            let base = env.path(name).filter(|path| path.is_absolute());
            base.or_else(|| Some(user.as_ref()?.join(default)))
                .map(|base| base.join("cinnabar"))
                .ok_or_else(|| io::Error::other("there is no home folder: set HOME or CINNABAR_HOME"))
        };
        let (config, state) = match own("CINNABAR_HOME")? {
            Some(home) => (home.clone(), home),
            None => (xdg("XDG_CONFIG_HOME", ".config")?, xdg("XDG_STATE_HOME", ".local/state")?),
        };
        let sessions = own("CINNABAR_SESSION_DIR")?.unwrap_or_else(|| state.join("sessions"));
        let temp = own("CINNABAR_TMPDIR")?.or(own("TMPDIR")?).unwrap_or_else(|| "/tmp".into());
        Ok(Self { user, config, state, sessions, temp, database: None })
    }

    /// Those of its database, if it has one.
    pub fn secrets(&self) -> &[String] {
        self.database.as_ref().map_or(&[], |database| &database.secrets)
    }

    /// Holds one folder per session, with the tool output that was too long to send.
    pub fn overflow(&self) -> PathBuf {
        self.state.join("overflow")
    }

    /// Holds the tokens and the certificate of `cinnabar serve`.
    pub fn remote(&self) -> PathBuf {
        self.state.join("remote")
    }

    /// The one file that a session in planning mode may write.
    pub fn plan(&self, session: &str) -> PathBuf {
        self.state.join("plans").join(format!("{session}.md"))
    }
}
