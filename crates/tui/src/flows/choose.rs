//! Flows that put a choice to the user.

use anyhow::{Context, Result};
use cinnabar_composer::{Draft, Key};
use cinnabar_pager::{text, theme};
use cinnabar_protocol::{Effort, Kind, Mode};

use super::Ui;
use crate::{
    dialog::Dialog,
    draw,
    keys::{self, Act, Scope},
};

pub(super) const EFFORTS: [(Effort, &str); 5] = [
    (Effort::Low, "Quickest and cheapest"),
    (Effort::Medium, ""),
    (Effort::High, ""),
    (Effort::ExtraHigh, ""),
    (Effort::Max, "Thinks longest"),
];
const MODES: [(Mode, &str); 6] = [
    (Mode::Default, "Asks before edits and commands"),
    (Mode::Implement, "Edits the project freely, and runs commands in a sandbox"),
    (Mode::Flow, "Asks only before what is hard to undo"),
    (Mode::Apollo, "Plans, and changes nothing"),
    (Mode::DontAsk, "Refuses whatever would ask"),
    (Mode::Sovereign, "Never asks; needs --allow-sovereign"),
];

impl Ui {
    /// Shows what a repository configures, once, before a session there can use it.
    pub(super) async fn vet(&self, folder: &str) -> Result<()> {
        let (mut vetted, setup) = (self.0.vetted.lock().await, &self.opening().setup);
        let survey = match !self.0.has_vetted.replace(true) && folder == self.opening().folder {
            true => self.opening().survey.clone(),
            false => setup.survey(folder).await?,
        };
        if survey.claims.is_empty() || !vetted.insert(survey.claims.clone()) {
            return Ok(());
        }
        let (claims, hooks, project) = (survey.claims.clone(), survey.hooks.clone(), survey.project.clone());
        let body = move |width| {
            let why =
                "This project configures Cinnabar, which can run commands and send your code elsewhere. It asks for:";
            let claim = |(path, content): &(String, String)| {
                let path = path.strip_prefix(&project).map_or(&path[..], |rest| rest.trim_start_matches('/'));
                let content = cinnabar_os::terminal::inert(content.trim());
                [draw::wrapped(&format!("\n{path}"), width, theme::STRONG), draw::wrapped(&content, width, theme::LINK)]
                    .concat()
            };
            let hooks =
                hooks.iter().flat_map(|hook| draw::wrapped(&cinnabar_os::terminal::inert(hook), width, theme::NEEDS));
            draw::wrapped(why, width, theme::PLAIN)
                .into_iter()
                .chain(hooks)
                .chain(claims.iter().flat_map(claim))
                .collect()
        };
        let dialog = Dialog::new(format!("Trust {}?", draw::folder_name(&survey.project)), body);
        let dialog = dialog.option(None, "Go on without it").option(None, "Trust it, until it changes");
        if self.ask_user(dialog.unasked(self.opening().clock.now())).await == Some(1) {
            setup.trust(folder, &survey.claims).await.context("Cannot save the approval")?;
            self.survey_again().await?;
        }
        Ok(())
    }

    pub(super) async fn choose<T: ToString + PartialEq + Clone>(
        &self,
        title: &str,
        options: &[(T, &str)],
        now: Option<T>,
    ) -> Option<T> {
        let is_now = |option: &T| Some(option) == now.as_ref();
        let entry = |(option, about): &(T, &str)| {
            (option.to_string(), draw::dotted([if is_now(option) { "in use" } else { "" }, about]))
        };
        let chosen = self
            .pick(title, options.iter().map(entry).collect(), options.iter().position(|(option, _)| is_now(option)))
            .await?;
        Some(options[chosen].0.clone())
    }

    async fn choose_model(&self, title: &str, now: Option<String>) -> Result<Option<String>> {
        // A login may have come from another terminal.
        self.survey_again().await?;
        let models = self.quietly(|app| app.survey.models.clone());
        anyhow::ensure!(
            !models.is_empty(),
            "No provider has a key. /logins adds one, or name a local model: /model ollama/NAME"
        );
        Ok(self.choose(title, &models.into_iter().map(|model| (model, "")).collect::<Vec<_>>(), now).await)
    }

    fn command(&self, name: &str, chosen: Option<impl std::fmt::Display>) {
        chosen
            .into_iter()
            .for_each(|chosen| self.with(|app| app.run_line(Draft::from(&format!("/{name} {chosen}")[..]))));
    }

    pub async fn pick_model(&self) -> Result<()> {
        self.command("model", self.choose_model("Model", Some(self.chat(|chat| chat.standing.model.clone())?)).await?);
        Ok(())
    }

    pub async fn pick_effort(&self) -> Result<()> {
        self.command("effort", self.choose("Effort", &EFFORTS, self.chat(|chat| chat.standing.effort)?).await);
        Ok(())
    }

    pub async fn pick_mode(&self) -> Result<()> {
        self.command("mode", self.choose("Permission mode", &MODES, self.chat(|chat| chat.standing.mode)?).await);
        Ok(())
    }

    pub async fn pick_new_engine(&self) -> Result<()> {
        let (model, effort) = self.quietly(|app| {
            (app.choice.model.clone().or(app.survey.model.clone()), app.choice.effort.or(app.survey.effort))
        });
        let Some(model) = self.choose_model("Model of new sessions", model).await? else { return Ok(()) };
        self.with(|app| app.choice.model = Some(model));
        let effort = self.choose("Effort of new sessions", &EFFORTS, effort).await;
        self.with(|app| app.choice.effort = effort.or(app.choice.effort));
        Ok(())
    }

    pub async fn pick_sent(&self) -> Result<()> {
        let mut sent = self.quietly(|app| app.history().search(""));
        let entries = sent.iter().map(|draft| (text::fit(draft.shown(), 300), String::new())).collect();
        if let Some(chosen) = self.pick("What you have sent", entries, None).await {
            self.chat(|chat| chat.put_in_front(sent.swap_remove(chosen)))?;
        }
        Ok(())
    }

    pub async fn palette(&self) -> Result<()> {
        let is_of_use = |act| !matches!(act, Act::Send | Act::Type | Act::Palette);
        let bindings: Vec<_> =
            keys::within(&[Scope::Chat, Scope::Empty, Scope::Chord]).filter(|binding| is_of_use(binding.act)).collect();
        let commands = self.chat(|chat| chat.commands())?;
        let entries =
            commands.iter().cloned().chain(bindings.iter().map(|binding| (binding.help.to_owned(), binding.label())));
        if let Some(chosen) = self.pick("Commands and keys", entries.collect(), None).await {
            self.with(|app| match commands.get(chosen) {
                Some((name, _)) => app.run_named(name),
                None => app.chat_act(bindings[chosen - commands.len()].act),
            });
        }
        Ok(())
    }

    pub async fn show_session(&self) -> Result<()> {
        let (id, standing) = self.chat(|chat| (chat.id().to_string(), chat.standing.clone()))?;
        let worktree = standing.worktree.as_ref();
        let target = standing.debugs.map(|target| target.to_string());
        let (quoted, own_socket) =
            (target.as_ref().map(|id| format!("{id:?}")), self.quietly(|app| app.survey.admin_socket.clone()));
        let facts = [
            ("Id", Some(&id[..])),
            ("Target", quoted.as_deref()),
            ("Title", standing.label.as_deref()),
            ("Kind", Some(if standing.kind == Kind::Oculus { "oculus" } else { "headless" })),
            ("Agent", standing.agent.as_ref().map(|agent| &agent.name[..])),
            ("Owner", standing.owner.as_deref()),
            ("Server", self.opening().remote.as_ref().map(|client| client.name())),
            ("Model", Some(&standing.model[..])),
            ("Folder", Some(&standing.folder[..])),
            ("Branch", worktree.map(|worktree| &worktree.branch[..])),
            ("From", worktree.and_then(|worktree| worktree.pull_request.as_deref())),
            ("Runner", standing.admin_socket.as_deref()),
            ("Window", own_socket.as_deref()),
        ];
        let lines: Vec<_> = facts.into_iter().filter_map(|(name, value)| Some(format!("{name:8}{}", value?))).collect();
        let mut dialog = Dialog::of_text("Session", lines.join("\n")).option(Some(Key::Char('c')), "Copy the id");
        if target.is_some() {
            dialog = dialog.option(Some(Key::Char('t')), "Copy the target's id");
        }
        match (self.ask_user(dialog).await, target) {
            (Some(1), Some(target)) => self.copy(target, "the target's id").await,
            (Some(_), _) => self.copy(id, "the session's id").await,
            (None, _) => Ok(()),
        }
    }
}
