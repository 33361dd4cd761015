//! Write: a new file, or new content for one that the model has read whole.

use anyhow::{Result, bail};
use async_trait::async_trait;
use cinnabar_protocol::chat::Patch;
use cinnabar_session::text;
use serde::Deserialize;

use super::{
    change::{self, Change, Changer},
    line_endings,
    user_file::UserFile,
};
use crate::{Access, Action, Output, View};

#[derive(Clone, Deserialize)]
pub struct Input {
    file_path: String,
    content: String,
}

#[async_trait]
impl Action for Input {
    fn access(&self, view: &View) -> Result<Access> {
        view.path(&self.file_path).map(Access::Write)
    }

    async fn preview(&self, view: &View) -> Option<Patch> {
        change::preview(self, view).await
    }

    async fn run(self: Box<Self>, view: View) -> Result<Output> {
        change::make(*self, view).await
    }
}

impl Changer for Input {
    fn plan(&self, view: &View) -> Result<Change> {
        let path = view.path(&self.file_path)?;
        let report =
            |verb| format!("{verb} {} ({}).", view.show(&path), text::count(self.content.lines().count(), "line"));
        let Some(file) = UserFile::for_change(&path, view)? else {
            return Change::new(&path, None, self.content.as_bytes(), report("Created"), view);
        };
        if let Some(line) = file.first_unread {
            bail!(
                "Not written: you have read only part of {}, and Write replaces all of it. Use Edit, or first Read the rest, from line {line}.",
                view.show(&path)
            );
        }
        let body = line_endings::fit(&file.body, 0..file.body.len(), self.content.as_bytes());
        Change::new(&path, Some(file), &body, report("Rewrote"), view)
    }
}
