//! A project's paths, for completing `@`.

use std::{cmp::Reverse, path::Path};

use cinnabar_os::{git, path, terminal::inert};
use ignore::{DirEntry, WalkBuilder};
use nucleo_matcher::Config;

use crate::fuzzy::Scorer;

const UNLISTED: [&str; 5] = [".git", ".hg", ".jj", ".svn", ".cinnabar/worktrees"];
/// Enough to put a match in a name above as good a match in the folders that lead to one.
const NAME_BONUS: u32 = 24;

#[derive(Default)]
pub struct Files {
    /// Shallowest first, then by name.
    entries: Vec<Entry>,
}

struct Entry {
    /// From the root. A folder ends in `/`.
    path: Box<str>,
    /// Rules out most paths without running the matcher.
    letters: u64,
}

impl Files {
    /// The most files and folders that are listed.
    pub const MAX_PATHS: usize = 200_000;

    /// Walks `root`, leaving out what is ignored or cannot be read. It blocks.
    pub fn list(root: &Path) -> Self {
        // Inside a repository, as for git, the ignore files above its root do not count.
        let is_in_git = git::project_root(&path::resolve(root)).join(".git").exists();
        let mut walk = WalkBuilder::new(root);
        walk.hidden(false).require_git(is_in_git).current_dir(root);
        walk.filter_entry(|entry| !UNLISTED.iter().any(|name| entry.path().ends_with(name)));
        walk.build().flatten().filter_map(|entry| spell(&entry, root)).collect()
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| &*entry.path)
    }

    /// Whether the listing stopped at [`Self::MAX_PATHS`].
    pub fn is_capped(&self) -> bool {
        self.entries.len() == Self::MAX_PATHS
    }

    /// The best matches. An empty query, or a folder with its `/`, gives what is in it, shallowest first.
    pub fn rank(&self, query: &str, limit: usize) -> Vec<String> {
        let query = query.strip_prefix("./").unwrap_or(query);
        let paths = self.entries.iter().map(|entry| &*entry.path);
        if query.is_empty() || (query.ends_with('/') && paths.clone().any(|path| path == query)) {
            let inside = paths.filter(|path| path.starts_with(query) && *path != query);
            return inside.take(limit).map(String::from).collect();
        }
        let (mut scorer, needed) = (Scorer::new(query, Config::DEFAULT.match_paths()), letters(query));
        let mut matches: Vec<_> = (self.entries.iter())
            .filter(|entry| entry.letters & needed == needed)
            .filter_map(|Entry { path, .. }| {
                let name = path.trim_end_matches('/').rsplit('/').next()?;
                let score = scorer.score(name).map(|score| score + NAME_BONUS).or_else(|| scorer.score(path))?;
                Some((Reverse((name.eq_ignore_ascii_case(query), score)), path.ends_with('/'), path.len(), &**path))
            })
            .collect();
        if matches.len() > limit {
            matches.select_nth_unstable(limit);
            matches.truncate(limit);
        }
        matches.sort_unstable();
        matches.into_iter().map(|(.., path)| path.to_owned()).collect()
    }
}

impl FromIterator<String> for Files {
    fn from_iter<I: IntoIterator<Item = String>>(paths: I) -> Self {
        let entry = |path: String| {
            // An accented letter matches its plain one, so such a path may hold any.
            Entry { letters: if path.is_ascii() { letters(&path) } else { u64::MAX }, path: path.into() }
        };
        let mut entries: Vec<_> = paths.into_iter().take(Self::MAX_PATHS).map(entry).collect();
        entries.sort_unstable_by(|left, right| left.path.cmp(&right.path));
        entries.sort_by_cached_key(|entry| entry.path.trim_end_matches('/').matches('/').count());
        Self { entries }
    }
}

/// `None` for the root itself, and for a name that could not be typed or safely drawn.
fn spell(entry: &DirEntry, root: &Path) -> Option<String> {
    let path = entry.path().strip_prefix(root).ok()?.to_str()?;
    let is_plain = !path.is_empty() && !path.contains(['\n', '\t']) && inert(path) == path;
    is_plain.then(|| if entry.file_type().is_some_and(|kind| kind.is_dir()) { format!("{path}/") } else { path.into() })
}

/// A bit for each ASCII letter or digit in `text`, in either case.
fn letters(text: &str) -> u64 {
    text.chars().filter_map(|c| c.to_digit(36)).fold(0, |bits, digit| bits | 1 << digit)
}
