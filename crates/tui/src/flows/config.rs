//! `/config`: picking a setting, and then its value.

use std::rc::Rc;

use anyhow::Result;
use cinnabar_composer::Draft;
use cinnabar_protocol::{
    method::Empty,
    window::{Line, ListSettings, RunCommand, Setting},
};

use super::{Tether, Ui};
use crate::draw;

const UNSET: &str = "unset";

impl Ui {
    /// The list comes back after each change, until it is dismissed.
    pub async fn pick_setting(&self, tether: &Rc<Tether>) -> Result<()> {
        let mut selected = None;
        loop {
            let mut settings = self.ask_runner::<ListSettings>(tether, &Empty {}).await?;
            let entry = |Setting { label, value, source, .. }: &Setting| {
                (
                    label.clone(),
                    draw::dotted([value.as_deref().unwrap_or("not set"), source.as_deref().unwrap_or_default()]),
                )
            };
            selected = self.pick("Settings", settings.iter().map(entry).collect(), selected).await;
            let Some(chosen) = selected else { return Ok(()) };
            let Setting { key, label, value, choices, .. } = settings.swap_remove(chosen);
            if choices.is_empty() {
                return self.chat(|chat| chat.put_in_front(Draft::from(&format!("/config {key} ")[..])));
            }
            let choices = choices.into_iter().map(|choice| (choice, ""));
            let options: Vec<_> = choices.chain([(UNSET.to_owned(), "Back to the default")]).collect();
            if let Some(value) = self.choose(&format!("{label} · {key}"), &options, value).await {
                self.configure(tether, format!("/config {key} {value}")).await?;
            }
        }
    }

    /// The runner changes the file. Some of what is in it is the window's to act on.
    pub async fn configure(&self, tether: &Rc<Tether>, line: String) -> Result<()> {
        self.ask_runner::<RunCommand>(tether, &Line { line }).await?;
        self.survey_again().await
    }
}
