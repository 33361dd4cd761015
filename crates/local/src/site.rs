//! The folder that holds the server and the weights, and the choice that is saved there.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use cinnabar_os::{Env, Home, file, lock::Lock, path, socket::Sockets};
use serde::{Deserialize, Serialize};

const MAX_CHOICE_BYTES: u64 = 64 * 1024;

/// The starts of the variables that a server needs to find its libraries and its GPU. It gets no others, and so no keys.
const SERVER_VARIABLES: [&str; 11] =
    ["PATH", "LD_LIBRARY_PATH", "DYLD_", "GGML_", "CUDA_", "HIP_", "HSA_", "ROCR_", "VK_", "OMP_", "MKL_"];

/// What `cinnabar local` has set up.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    /// Saved whole, since a session's PATH may differ.
    pub server: PathBuf,
    /// The GGUF file, or the first of its parts.
    pub weights: PathBuf,
    /// The name by which it can be downloaded again.
    pub source: Option<String>,
    pub window: u64,
    /// More arguments for the server.
    pub arguments: Vec<String>,
}

impl Choice {
    pub fn name(&self) -> String {
        self.weights.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }
}

#[derive(Clone)]
pub struct Site {
    home: Home,
    pub(crate) env: Env,
}

impl Site {
    pub fn locate(env: &Env) -> io::Result<Self> {
        let is_needed = |name: &str| {
            Home::VARIABLES.contains(&name) || SERVER_VARIABLES.iter().any(|start| name.starts_with(start))
        };
        let needed = env.iter().filter(|(name, _)| name.to_str().is_some_and(is_needed));
        Ok(Self { home: Home::locate(env)?, env: needed.collect() })
    }

    pub fn folder(&self) -> PathBuf {
        self.home.state.join("local")
    }

    /// What the last server printed.
    pub fn log(&self) -> PathBuf {
        self.folder().join("server.log")
    }

    pub(crate) fn socket(&self) -> io::Result<PathBuf> {
        // One model serves the sessions of every store.
        Ok(Sockets::open(&Home { database: None, ..self.home.clone() }, &self.env)?.folder().join("local"))
    }

    pub(crate) fn keeper_lock(&self) -> io::Result<PathBuf> {
        Ok(self.socket()?.with_extension("lock"))
    }

    pub fn is_serving(&self) -> io::Result<bool> {
        Ok(Lock::share(&self.keeper_lock()?)?.is_none())
    }

    /// Keeps two setups from writing the same files.
    pub fn reserve(&self) -> Result<Lock> {
        let lock = file::create_private_dir(&self.folder()).and_then(|()| Lock::own(&self.folder().join("setup.lock")));
        lock.with_context(|| format!("cannot write in {}", self.folder().display()))?
            .context("another `cinnabar local` is at work; wait for it to end")
    }

    fn choice_file(&self) -> PathBuf {
        self.folder().join("choice.json")
    }

    pub fn is_set_up(&self) -> bool {
        self.choice_file().exists()
    }

    pub fn choice(&self) -> Result<Option<Choice>> {
        let path = self.choice_file();
        let read = || -> Result<_> {
            let text = file::absent_is_none(file::read_text(&path, MAX_CHOICE_BYTES))?;
            Ok(text.map(|text| serde_json::from_str(&text)).transpose()?)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// The choice, if all that it names is there.
    pub fn ready(&self) -> Result<Choice> {
        let choice = self.choice()?.context("no local model is set up")?;
        ensure!(path::is_program(&choice.server), "the local model's server {} is gone", choice.server.display());
        ensure!(choice.weights.is_file(), "the local model's file {} is gone", choice.weights.display());
        Ok(choice)
    }

    pub fn save(&self, choice: Option<&Choice>) -> Result<()> {
        let path = self.choice_file();
        let saved = match choice {
            Some(choice) => file::put_private(&path, &serde_json::to_vec_pretty(choice)?),
            None => file::absent_is_none(fs::remove_file(&path)).map(drop),
        };
        saved.with_context(|| format!("cannot write {}", path.display()))
    }

    pub(crate) fn models(&self) -> PathBuf {
        self.folder().join("models")
    }

    /// The bytes of every download, whole or not.
    pub fn downloaded(&self) -> u64 {
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let files = entries(&self.models()).flat_map(|model| entries(&model.path()));
        files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    }
}
