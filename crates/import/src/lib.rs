//! Other agents' sessions, as records. Their files are only read.

mod claude;
mod codex;
mod conversation;
mod lines;
mod mew;
mod pi;
mod records;
mod save;
mod tree;

use std::{
    io,
    path::{Path, PathBuf},
    str::FromStr,
};

use cinnabar_os::Env;

use crate::conversation::Conversation;
pub use crate::save::{Importer, Outcome, Report};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Agent {
    Claude,
    Codex,
    Pi,
    Mew,
}

impl FromStr for Agent {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match &word.to_lowercase()[..] {
            "claude" => Ok(Self::Claude),
            "codex" => Ok(Self::Codex),
            "pi" => Ok(Self::Pi),
            "mew" => Ok(Self::Mew),
            _ => Err("expected claude, codex, pi or mew"),
        }
    }
}

impl Agent {
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
            Self::Pi => "pi",
            Self::Mew => "mew",
        }
    }

    /// The folders in which it keeps its sessions. They need not exist.
    pub fn places(self, env: &Env) -> Vec<PathBuf> {
        let home = |path: &str| Some(env.path("HOME")?.join(path));
        let root = |variable: &str, default: &str| env.path(variable).or_else(|| home(default));
        match self {
            Self::Claude => Vec::from_iter(root("CLAUDE_CONFIG_DIR", ".claude").map(|root| root.join("projects"))),
            Self::Codex => root("CODEX_HOME", ".codex")
                .iter()
                .flat_map(|root| codex::FOLDERS.map(|name| root.join(name)))
                .collect(),
            Self::Pi => {
                let usual = || Some(root("PI_CODING_AGENT_DIR", ".pi/agent")?.join("sessions"));
                Vec::from_iter(env.path("PI_CODING_AGENT_SESSION_DIR").or_else(usual))
            }
            Self::Mew => match env.path("MEW_SESSION_DIR") {
                Some(own) => vec![own],
                None => [".local/share/mew/sessions", ".config/mew/sessions"].into_iter().filter_map(home).collect(),
            },
        }
    }

    fn read(self, path: &Path) -> io::Result<Conversation> {
        match self {
            Self::Claude => claude::read(path),
            Self::Codex => codex::read(path),
            Self::Pi => pi::read(path),
            Self::Mew => mew::read(path),
        }
    }
}

/// `place` if it is a file, or else the transcripts under it, found one at a time.
pub fn transcripts(place: &Path) -> impl Iterator<Item = Result<PathBuf, ignore::Error>> + use<> {
    let mut walk = ignore::WalkBuilder::new(place);
    walk.standard_filters(false)
        .filter_entry(|entry| !["subagents", "blobs", ".writer-leases"].iter().any(|name| entry.file_name() == *name));
    let is_transcript = |entry: &ignore::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        (entry.depth() == 0 || name.ends_with(".jsonl") || name.ends_with(".jsonl.zst")) && !entry.path().is_dir()
    };
    walk.build().filter(move |entry| entry.as_ref().map_or(true, is_transcript)).map(|entry| Ok(entry?.into_path()))
}
