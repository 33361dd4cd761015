//! Write: a new file, or new content for one that the model has read.

use anyhow::Result;
use async_trait::async_trait;
use cinnabar_session::text;
use serde::Deserialize;

use super::{line_endings, user_file::UserFile};
use crate::{Access, Action, Output, View, action::blocking};

#[derive(Deserialize)]
pub struct Input {
    file_path: String,
    content: String,
}

#[async_trait]
impl Action for Input {
    fn access(&self, view: &View) -> Result<Access> {
        view.path(&self.file_path).map(Access::Write)
    }

    async fn run(self: Box<Self>, view: View) -> Result<Output> {
        blocking(move || {
            let path = view.path(&self.file_path)?;
            let (verb, effect) = match UserFile::for_change(&path, &view)? {
                None => ("Created", UserFile::create(&path, &self.content, &view)?),
                Some(file) => {
                    let body = line_endings::fit(&file.body, 0..file.body.len(), self.content.as_bytes());
                    ("Rewrote", file.save(&body, &view)?)
                }
            };
            let lines = text::count(self.content.lines().count(), "line");
            Ok(Output::ok(format!("{verb} {} ({lines}).", view.show(&path))).with(effect))
        })
        .await
    }
}
