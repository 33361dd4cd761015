//! The tokens that admit remote clients: a file each, named for its owner.

use std::{fs, path::PathBuf};

use cinnabar_os::{Home, file};

/// `CINNABAR_TOKEN` holds the token that `cinnabar connect` shows.
pub const BEHAVIOUR: &str = "TOKEN";
/// A shorter one could be guessed, so it admits no one.
pub const MIN_BYTES: usize = 16;
pub const MAX_BYTES: u64 = 1024;

pub fn folder(home: &Home) -> PathBuf {
    home.remote().join("tokens")
}

/// Each name and its token, in the order of the names.
pub fn all(home: &Home) -> Vec<(String, String)> {
    let read = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok().filter(|name| is_name(name))?;
        let token = file::read_text(&entry.path(), MAX_BYTES).ok()?.trim().to_owned();
        (token.len() >= MIN_BYTES).then_some((name, token))
    };
    let mut all: Vec<_> = fs::read_dir(folder(home)).into_iter().flatten().flatten().filter_map(read).collect();
    all.sort();
    all
}

/// An editor's backup of a removed token has none.
pub fn is_name(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(char::is_alphanumeric)
        && name.chars().all(|c| c.is_alphanumeric() || "-_.@".contains(c))
}
