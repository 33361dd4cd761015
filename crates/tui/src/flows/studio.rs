//! `/agents`: carrying out what is wished in the Agent Studio.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use cinnabar_composer::Key;
use cinnabar_pager::theme;
use cinnabar_protocol::role::{COLORS, Card, Change, Start};
use tokio::sync::oneshot;

use super::{Ui, choose::EFFORTS};
use crate::{
    app::{Handoff, Overlay},
    dialog::Dialog,
    draw,
    studio::{Shelf, Studio, Wish},
};

const UNSET: &str = "unset";

/// One visit to the Studio.
struct Visit<'a> {
    ui: &'a Ui,
    project: String,
    shelf: Shelf,
}

impl Ui {
    pub async fn studio(&self) -> Result<()> {
        let project = self.chat(|chat| chat.standing.project.clone())?;
        let project = if project.is_empty() { self.quietly(|app| app.folder.clone()) } else { project };
        let mut visit = Visit { ui: self, project, shelf: Shelf::default() };
        visit.shelf.notice = (visit.stock(None).await?.join("\n"), theme::NEEDS);
        while let Some((selected, wish)) = visit.show(None).await {
            (visit.shelf.selected, visit.shelf.notice) = (selected, Default::default());
            if let Err(error) = visit.grant(wish).await {
                visit.shelf.notice = (format!("{error:#}."), theme::BAD);
            }
        }
        Ok(())
    }
}

impl Visit<'_> {
    /// Reads the roles, selects the one of that name, and returns what is wrong with their files.
    async fn stock(&mut self, name: Option<&str>) -> Result<Vec<String>> {
        let (mut cards, warnings) = self.ui.opening().setup.roles(&self.project).await?;
        let home = self.ui.quietly(|app| app.user_home.clone());
        for path in cards.iter_mut().filter_map(|card| card.path.as_mut()) {
            *path = draw::short_path(path, home.as_deref());
        }
        let nearest = self.shelf.selected.min(cards.len().saturating_sub(1));
        self.shelf.selected = cards.iter().position(|card| Some(&card.name[..]) == name).unwrap_or(nearest);
        self.shelf.cards = cards;
        Ok(warnings)
    }

    async fn show(&self, question: Option<(&str, &str)>) -> Option<(usize, Wish)> {
        let (studio, wish) = Studio::new(self.shelf.clone(), question);
        self.ui.with(|app| app.overlays.push(Overlay::Studio(studio)));
        wish.await.ok()
    }

    async fn ask(&self, label: &str, text: &str) -> Option<String> {
        let (_, Wish::Typed(answer)) = self.show(Some((label, text))).await? else { return None };
        Some(answer)
    }

    async fn grant(&mut self, wish: Wish) -> Result<()> {
        let card = self.shelf.cards.get(self.shelf.selected).context("There is no role")?.clone();
        let (name, is_new) = (&card.name, matches!(wish, Wish::New | Wish::Copy));
        ensure!(is_new || card.path.is_some(), "{name} has no file to change; c makes a copy that has");
        let change = match wish {
            Wish::New | Wish::Copy => return self.create(matches!(wish, Wish::Copy).then_some(card)).await,
            Wish::EditPrompt => return self.edit_prompt(card).await,
            Wish::Change => self.setting(&card).await,
            Wish::Delete => {
                let words = format!("This deletes {}, and cannot be undone.", card.path.unwrap_or_default());
                let dialog = Dialog::of_text(format!("Delete {name}?"), words);
                let dialog = dialog.option(Some(Key::Char('n')), "Keep it").option(Some(Key::Char('y')), "Delete it");
                (self.ui.ask_user(dialog).await == Some(1)).then_some(Change::Delete)
            }
            Wish::Typed(_) => None,
        };
        let Some(change) = change else { return Ok(()) };
        self.apply(name, change).await
    }

    async fn apply(&mut self, name: &str, change: Change) -> Result<()> {
        let receipt = match change {
            Change::Create { .. } => format!("{name} is made. e edits its prompt, and ↵ changes the rest."),
            Change::Delete => format!("{name} is deleted."),
            Change::Set { .. } | Change::Prompt { .. } => "Saved. Sessions have it from their next turn.".to_owned(),
        };
        let changed = self.ui.opening().setup.change_role(&self.project, name, change).await;
        self.stock(Some(name)).await?;
        changed.map(|()| self.shelf.notice = (receipt, theme::GOOD))
    }

    async fn create(&mut self, original: Option<Card>) -> Result<()> {
        let places = [("This project", "in .cinnabar/agents"), ("All your projects", "in your config folder")];
        let places = places.map(|(name, about)| (name.to_owned(), about.to_owned()));
        let Some(place) = self.ui.pick("Where the role is for", places.into(), None).await else { return Ok(()) };
        let (mut name, mut description) = (String::new(), String::new());
        // What has been typed stays until it is accepted or given up.
        while let Some(typed) = self.ask("name", &name).await {
            name = typed;
            let start = match &original {
                Some(card) => Start::CopyOf(card.name.clone()),
                None => {
                    let Some(typed) = self.ask("when to use it", &description).await else { break };
                    description = typed;
                    Start::Description(description.clone())
                }
            };
            match self.apply(&name, Change::Create { start, in_project: place == 0 }).await {
                Ok(()) => break,
                Err(error) => self.shelf.notice = (format!("{error:#}."), theme::BAD),
            }
        }
        Ok(())
    }

    async fn setting(&self, card: &Card) -> Option<Change> {
        let keys = [
            ("description", Some(card.description.clone())),
            ("model", card.model.clone()),
            ("effort", card.effort.map(|effort| effort.to_string())),
            ("tools", card.tools.as_ref().map(|tools| tools.join(", "))),
            ("isolation", card.isolation.clone()),
            ("color", card.color.clone()),
        ];
        let entries = keys.iter().map(|(key, now)| (key.to_string(), now.clone().unwrap_or("not set".to_owned())));
        let (key, now) = keys[self.ui.pick(&card.name, entries.collect(), None).await?].clone();
        let choices: Vec<String> = match key {
            "model" => self.ui.quietly(|app| app.survey.models.clone()),
            "effort" => EFFORTS.iter().map(|(effort, _)| effort.to_string()).collect(),
            "isolation" => vec!["worktree".to_owned()],
            "color" => COLORS.iter().map(|(name, _)| name.to_string()).collect(),
            _ => {
                let (label, now) =
                    (if key == "tools" { "tools (empty for all)" } else { key }, now.unwrap_or_default());
                return self
                    .ask(label, &now)
                    .await
                    .filter(|value| *value != now)
                    .map(|value| Change::Set { key: key.to_owned(), value });
            }
        };
        let options = Vec::from_iter(choices.into_iter().chain([UNSET.to_owned()]).map(|choice| (choice, "")));
        let value = self.ui.choose(&format!("{} · {key}", card.name), &options, now).await?;
        Some(Change::Set { key: key.to_owned(), value: if value == UNSET { String::new() } else { value } })
    }

    async fn edit_prompt(&mut self, Card { name, prompt: was, .. }: Card) -> Result<()> {
        let (sender, edited) = oneshot::channel();
        let text = if was.is_empty() { String::new() } else { format!("{was}\n") };
        self.ui.with(|app| app.ending = Some(Ok(Handoff::Edit(text, sender))));
        let now = edited.await.ok().context("The editor failed, so nothing has changed; the chat says why")?;
        if now.trim() == was {
            return Ok(());
        }
        self.apply(&name, Change::Prompt { was, now: now.clone() }).await.or_else(|error| {
            let (mut file, path) = tempfile::Builder::new().prefix("cinnabar-").suffix(".md").tempfile()?.keep()?;
            file.write_all(now.as_bytes())?;
            Err(error.context(format!("Your text is kept in {}", path.display())))
        })
    }
}
