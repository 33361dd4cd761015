//! The sandbox for shell commands: which backend serves, and what a command may touch in it.

mod caches;
mod census;
mod contents;
mod more;
mod repository;
mod status;
mod veil;
pub(crate) mod watch;

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock, PoisonError},
};

use cinnabar_os::{
    Env, Home, path,
    sandbox::{Backend, Policy},
    socket::Sockets,
};
use cinnabar_session::SandboxSpec;

pub(crate) use self::more::hint;
use self::{
    census::{Census, SecretFile},
    status::status,
};
pub use self::{
    more::More,
    status::{Obstacle, Status},
    veil::Veil,
};
use crate::{
    Zones,
    guard::{SECRET_NAMES, SECRETS_AT_HOME},
};

const TOO_WIDE: &str = "no sandbox fits a project that holds the home folder or Cinnabar's own";

/// What is found out about the machine at a session's first confined command, and not before.
pub struct Sandbox {
    spec: SandboxSpec,
    env: Env,
    home: Home,
    status: OnceLock<Status>,
    places: OnceLock<Places>,
    census: Mutex<Census>,
}

/// Every path here has its links resolved.
struct Places {
    /// The first is the one that `TMPDIR` names.
    temp: Vec<PathBuf>,
    /// The home folder, and those of Cinnabar's own files.
    own: Vec<PathBuf>,
    on_path: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
    caches: OnceLock<Vec<PathBuf>>,
}

impl std::fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sandbox").field("spec", &self.spec).finish_non_exhaustive()
    }
}

fn holds_any<'a>(folder: &Path, paths: impl IntoIterator<Item = &'a PathBuf>) -> bool {
    paths.into_iter().any(|path| path.starts_with(folder))
}

fn folders_on_path(env: &Env) -> Vec<PathBuf> {
    std::env::split_paths(&env.path("PATH").unwrap_or_default()).filter(|folder| folder.is_absolute()).collect()
}

impl Sandbox {
    pub fn new(spec: SandboxSpec, env: Env, home: Home) -> Self {
        Self { spec, env, home, status: OnceLock::new(), places: OnceLock::new(), census: Mutex::default() }
    }

    /// An error says why there is none.
    pub(crate) fn backend(&self, zones: &Zones) -> Result<&Backend, &'static str> {
        let project = zones.checkout.as_ref().unwrap_or(&zones.project);
        if self.is_too_wide(project) {
            return Err(TOO_WIDE);
        }
        let status = self.status.get_or_init(|| status(&self.spec, &self.env, project));
        status.backend.as_ref().ok_or("there is no sandbox, as /health explains")
    }

    /// How things stand now for a session in `project`. It blocks for a few milliseconds.
    pub fn examine(&self, project: &Path) -> Status {
        if self.is_too_wide(project) {
            let obstacle = Obstacle { problem: TOO_WIDE.to_owned(), fix: "start Cinnabar in a project's own folder" };
            return Status { backend: None, obstacles: vec![obstacle] };
        }
        status(&self.spec, &self.env, project)
    }

    fn places(&self) -> &Places {
        self.places.get_or_init(|| {
            let Home { user, config, state, sessions, temp } = &self.home;
            let resolved = |paths: Vec<PathBuf>| paths.iter().map(|path| path::resolve(path)).collect::<Vec<_>>();
            let temp =
                [self.env.path("TMPDIR").unwrap_or("/tmp".into()), temp.clone(), "/tmp".into(), "/var/tmp".into()];
            let secrets =
                user.iter().flat_map(|user| SECRETS_AT_HOME.iter().chain(&SECRET_NAMES).map(|place| user.join(place)));
            // These can hold keys, in headers and variables.
            let settings = ["settings.json", "mcp.json"].map(|name| config.join(name));
            // All of Cinnabar's state, since it holds other projects' sessions too.
            let state_alone = [state, sessions].into_iter().filter(|folder| !holds_any(folder, user));
            Places {
                temp: resolved(temp.into()),
                own: resolved(user.iter().chain([config, state, sessions]).cloned().collect()),
                on_path: resolved(folders_on_path(&self.env)),
                hidden: resolved(secrets.chain(settings).chain(state_alone.cloned()).collect()),
                caches: OnceLock::new(),
            }
        })
    }

    /// Those of the project, and from a worktree those of the main checkout too. A home folder is no project to walk.
    pub(crate) fn secret_files(&self, zones: &Zones) -> Vec<SecretFile> {
        let roots = zones.checkout.iter().chain([&zones.project]).filter(|root| !self.is_too_wide(root));
        let roots = Vec::from_iter(roots.map(PathBuf::as_path));
        self.census.lock().unwrap_or_else(PoisonError::into_inner).take(&roots, &self.env)
    }

    /// Whether a command that could write all of `folder` could rewrite its own permissions.
    pub(crate) fn is_too_wide(&self, folder: &Path) -> bool {
        holds_any(folder, &self.places().own)
    }

    /// The temporary folders that hold nothing which must stay as it is, such as `kept`.
    fn temp_folders(&self, kept: &[&PathBuf]) -> Vec<PathBuf> {
        let Places { temp, own, on_path, .. } = self.places();
        temp.iter()
            .filter(|folder| !holds_any(folder, own.iter().chain(on_path).chain(kept.iter().copied())))
            .cloned()
            .collect()
    }

    pub(crate) fn is_temporary(&self, path: &Path, zones: &Zones) -> bool {
        let is_shared = || self.temp_folders(&[&zones.project]).iter().any(|temp| path.starts_with(temp));
        path.starts_with(&zones.scratch) || is_shared()
    }

    /// A command may write temporary files and nothing else.
    pub fn read_only(&self, zones: &Zones) -> Policy {
        self.base(zones, Some(&zones.project))
    }

    /// What every policy starts from. No temporary folder that holds `kept` is writable.
    fn base(&self, zones: &Zones, kept: Option<&PathBuf>) -> Policy {
        let (places, sockets) = (self.places(), Sockets::folders(&self.home));
        let mut writable = self.temp_folders(&sockets.iter().chain(kept).collect::<Vec<_>>());
        let temp = (writable.first() != places.temp.first()).then(|| zones.scratch.clone());
        writable.push(zones.scratch.clone());
        let mut hidden = [&places.hidden[..], &zones.credentials, &sockets].concat();
        // A link from the home folder into a repository of dotfiles leads to one of the project's own files.
        hidden.retain(|path| !path.starts_with(&zones.project));
        let shown = zones.readable.iter().chain([&zones.plan]);
        let read_only = shown.filter(|path| hidden.iter().any(|folder| path.starts_with(folder))).cloned().collect();
        Policy { writable, read_only, protected: zones.protected.clone(), hidden, temp, ..Policy::default() }
    }

    /// A command may also write the project or the worktree, package caches, and what the settings add.
    pub fn for_project(&self, zones: &Zones) -> Policy {
        let mut policy = self.base(zones, zones.checkout.as_ref());
        let places = self.places();
        let caches = places.caches.get_or_init(|| caches::find(&self.env, &places.on_path));
        let named = self.spec.writable.iter().map(|typed| path::expand(typed, &zones.project, zones.home.as_deref()));
        let wide = caches.iter().cloned().chain(named.map(|folder| path::resolve(&folder)));
        policy.writable.extend(wide.filter(|folder| !self.is_too_wide(folder)));
        policy.network = self.spec.network;
        repository::open(&mut policy, &zones.project, zones.home.as_deref());
        policy
    }
}
