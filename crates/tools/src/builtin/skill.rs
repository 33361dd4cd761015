//! Skill: a skill's instructions, read when they are needed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use async_trait::async_trait;
use cinnabar_os::file;
use cinnabar_session::text;
use serde::Deserialize;

use crate::{Access, Action, Output, View};

const MAX_BYTES: u64 = 256 * 1024;

#[derive(Deserialize)]
pub struct Input {
    #[serde(alias = "name")]
    skill: String,
    args: Option<String>,
}

#[async_trait]
impl Action for Input {
    fn access(&self, view: &View) -> Result<Access> {
        Ok(Access::Skill(self.find(view)?.0))
    }

    async fn run(self: Box<Self>, view: View) -> Result<Output> {
        expand(&self.find(&view)?.1, self.args.as_deref().unwrap_or_default()).map(Output::ok)
    }
}

impl Input {
    fn find(&self, view: &View) -> Result<(String, PathBuf)> {
        let skills = view.context.skills.get();
        let found = skills.iter().find(|(name, _)| name.eq_ignore_ascii_case(self.skill.trim_start_matches('/')));
        let names = || skills.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        found
            .map(|(name, path)| (name.clone(), path.clone()))
            .with_context(|| format!("There is no such skill. The skills are: {}", names()))
    }
}

/// What the model reads for the skill in the file at `path`.
pub fn expand(path: &Path, arguments: &str) -> Result<String> {
    let text = file::read_text(path, MAX_BYTES).with_context(|| format!("Cannot read {}", path.display()))?;
    let body = text::front_matter(&text).1.trim_end();
    let is_unplaced = !arguments.is_empty() && !body.contains("$ARGUMENTS");
    let rest = if is_unplaced { format!("\n\nArguments: {arguments}") } else { String::new() };
    let folder = path.parent().unwrap_or(path).display();
    Ok(format!("This skill's files are in {folder}.\n\n{}{rest}", body.replace("$ARGUMENTS", arguments)))
}
