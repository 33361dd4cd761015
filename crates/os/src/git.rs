//! Facts about a repository, read from its files. Running git would run whatever its config names.

use std::path::{Path, PathBuf};

use crate::file;

const MAX_POINTER_BYTES: u64 = 4096;

/// The project that holds `folder`: the root of its repository, or else the folder itself.
pub fn project_root(folder: &Path) -> &Path {
    folder.ancestors().find(|ancestor| ancestor.join(".git").exists()).unwrap_or(folder)
}

/// The git folder of the checkout at `root`. In a worktree or a submodule, `.git` is a file that points to it.
pub fn git_dir(root: &Path) -> Option<PathBuf> {
    let dot_git = root.join(".git");
    if dot_git.is_dir() {
        return Some(dot_git);
    }
    let pointer = file::read_text(&dot_git, MAX_POINTER_BYTES).ok()?;
    Some(root.join(pointer.strip_prefix("gitdir:")?.trim()))
}

/// The git folder that all worktrees of a repository share, which holds its config and hooks.
pub fn common_dir(git_dir: &Path) -> PathBuf {
    match file::read_text(&git_dir.join("commondir"), MAX_POINTER_BYTES) {
        Ok(pointer) => git_dir.join(pointer.trim()),
        Err(_) => git_dir.to_owned(),
    }
}
