//! The last run of a project's tests, build or lints.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub command: String,
    /// Absent if another command gave the line its exit status.
    pub passed: Option<bool>,
    /// What the line checked, such as `make test`, without options. Words that narrow it follow after a tab.
    #[serde(default)]
    pub kinds: Vec<String>,
    /// A later command of the same line may have changed a file, at a time that would not show it.
    #[serde(default)]
    pub is_followed: bool,
    /// When it ended, in Unix milliseconds.
    pub at: i64,
    /// The checkout or the worktree that it ran in.
    pub root: String,
    /// The first file of that tree that the session has edited since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edited: Option<String>,
}
