//! Glob: files by name, the newest first.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use anyhow::Result;
use async_trait::async_trait;
use ignore::types::Types;
use serde::Deserialize;

use super::walk::{self, Filter};
use crate::{Access, Action, Output, View, action::blocking};

const MAX_FILES: usize = 200;

#[derive(Deserialize)]
pub struct Input {
    pattern: String,
    path: Option<String>,
}

#[async_trait]
impl Action for Input {
    fn access(&self, view: &View) -> Result<Access> {
        Ok(Access::Read(self.split(view).0))
    }

    async fn run(self: Box<Self>, view: View) -> Result<Output> {
        blocking(move || self.list(&view).map(Output::ok)).await
    }
}

impl Input {
    /// The folder in which every match must lie, and the rest of the pattern.
    fn split(&self, view: &View) -> (PathBuf, &str) {
        let root = view.root(self.path.as_deref());
        let plain = self.pattern.find(['*', '?', '[', '{', '!']).unwrap_or(self.pattern.len());
        match self.pattern[..plain].rfind('/') {
            Some(slash) => {
                let guard = view.context.guard.get();
                let home = guard.zones().home.as_deref();
                (
                    cinnabar_os::path::expand(&self.pattern[..=slash], &root, home).components().collect(),
                    &self.pattern[slash..],
                )
            }
            None => (root, &self.pattern),
        }
    }

    fn list(&self, view: &View) -> Result<String> {
        let (root, pattern) = self.split(view);
        let found = Mutex::new((BinaryHeap::new(), 0));
        walk::files(&root, (Some(&Filter::new(pattern)?), Types::empty()), view, || {
            |entry| {
                let modified = entry.metadata().ok().and_then(|metadata| metadata.modified().ok());
                let (newest, total) = &mut *found.lock().unwrap_or_else(PoisonError::into_inner);
                *total += 1;
                newest.push((Reverse(modified), entry.path().to_owned()));
                if newest.len() > MAX_FILES {
                    newest.pop();
                }
            }
        })?;
        let (newest, total) = found.into_inner().unwrap_or_else(PoisonError::into_inner);
        let mut lines: Vec<String> =
            newest.into_sorted_vec().iter().map(|(_, path)| view.show(path).to_string()).collect();
        match total {
            0 => lines.push(format!("No file under {} matches. Git-ignored files are skipped.", root.display())),
            _ if total > MAX_FILES => {
                lines.push(format!("[the newest {MAX_FILES} of {total}; narrow the pattern or the path]"))
            }
            _ => {}
        }
        Ok(lines.join("\n"))
    }
}
