//! `/logins`, and the ways out of the first run. The terminal is lent to `cinnabar login`, so no key passes through here.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use cinnabar_protocol::{chat::Tone, credential::Credential};
use tokio::sync::oneshot;

use super::Ui;
use crate::{
    app::{App, Handoff, Screen},
    chat::Tie,
    picker::Entry,
    welcome::Way,
};

/// The name of the model that `cinnabar local` makes ready.
const LOCAL: &str = "local";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    SignIn,
    Key,
    LogOut,
}

fn entry(credential: &Credential) -> Entry {
    (credential.label.clone(), credential.standing().to_owned())
}

impl App {
    fn credential(&self, provider: &str) -> Option<Credential> {
        self.survey.credentials.iter().find(|credential| credential.provider.eq_ignore_ascii_case(provider)).cloned()
    }

    /// Says how a login stands now, and gets the chat going if that is what it waited for.
    fn take_login(&mut self, credential: &Credential) {
        let chat = self.chat.as_ref().filter(|_| self.screen == Screen::Chat);
        let is_own = chat.is_some_and(|chat| chat.provider() == credential.provider);
        let unstarted = chat.filter(|chat| chat.tie == Tie::Lost && !chat.has_met_runner());
        let tether = unstarted.filter(|chat| is_own || chat.provider().is_empty()).map(|chat| chat.tether.clone());
        let other = credential.default_model.as_ref().filter(|_| chat.is_some() && !is_own && tether.is_none());
        let advice = other.map(|model| format!(" /model {model} uses it.")).unwrap_or_default();
        self.say(Tone::Info, &format!("{}: {}.{advice}", credential.label, credential.standing()));
        match tether {
            Some(tether) => self.start(async move |ui| ui.runner(&tether).await.map(drop)),
            None if is_own => self.send_returned(),
            None => {}
        }
    }
}

impl Ui {
    /// Once, as the window opens.
    pub(super) async fn check_sign_ins(&self) -> Result<()> {
        let (folder, is_due) = self.quietly(|app| {
            let mut expiries = app.survey.credentials.iter().filter_map(|credential| credential.expires_at);
            (app.folder.clone(), expiries.any(|expiry| expiry <= app.now))
        });
        if is_due {
            // The answer holds the only token that still works, so the window does not close before it is stored.
            self.0.sending.send_modify(|count| *count += 1);
            let checked = self.opening().setup.check_credentials(&folder).await;
            self.0.sending.send_modify(|count| *count -= 1);
            checked.into_iter().for_each(|credentials| self.with(|app| app.survey.credentials = credentials));
        }
        self.quietly(|app| {
            let own = app.chat.as_ref().and_then(|chat| app.credential(chat.provider())?.problem);
            own.into_iter().for_each(|own| app.hint = Some((Tone::Warning, format!("{} · /logins", own.what))));
        });
        Ok(())
    }

    /// With no provider named, the user picks one.
    pub async fn logins(&self, provider: String) -> Result<()> {
        self.survey_again();
        let credential = if provider.is_empty() {
            let mut all = self.quietly(|app| app.survey.credentials.clone());
            let troubled = all.iter().position(|credential| credential.problem.is_some());
            let Some(chosen) = self.pick("Logins", all.iter().map(entry).collect(), troubled).await else {
                return Ok(());
            };
            all.swap_remove(chosen)
        } else {
            self.quietly(|app| app.credential(&provider)).context("There is no such provider. /logins lists them")?
        };
        let Credential { label, provider, .. } = &credential;
        let actions = [
            (credential.can_sign_in, Action::SignIn, format!("Continue with {label}")),
            (credential.takes_key, Action::Key, "Paste an API key".to_owned()),
            (credential.is_stored, Action::LogOut, "Log out".to_owned()),
        ];
        let actions: Vec<_> = actions.into_iter().filter(|(applies, ..)| *applies).collect();
        let entries = actions.iter().map(|(.., words)| (words.clone(), String::new())).collect();
        let chosen = if actions.len() == 1 { Some(0) } else { self.pick(label, entries, None).await };
        let Some(action) = chosen.map(|chosen| actions[chosen].1) else { return Ok(()) };
        if self.act(action, provider).await {
            self.with(|app| match app.credential(provider) {
                Some(now) if action != Action::LogOut => app.take_login(&now),
                _ => app.say(Tone::Info, &format!("The stored {label} login is removed.")),
            });
        }
        Ok(())
    }

    async fn act(&self, action: Action, provider: &str) -> bool {
        let words: &[&str] = match action {
            Action::SignIn => &["login", "--", provider],
            Action::Key => &["login", "--key", "--", provider],
            Action::LogOut => &["logout", "--", provider],
        };
        self.lend(words).await
    }

    /// Runs one of Cinnabar's own commands on the terminal, and returns whether it has succeeded.
    async fn lend(&self, words: &[&str]) -> bool {
        let (opening, (sender, done)) = (self.opening(), oneshot::channel());
        let mut command = Command::new(&opening.executable);
        command.args(words).env_clear().envs(opening.env.iter());
        self.with(|app| {
            command.current_dir(&app.folder);
            app.ending = Some(Ok(Handoff::Lend(command, sender)));
        });
        let succeeded = done.await == Ok(true);
        self.survey_again();
        succeeded
    }

    /// What the project configures may be the model that is missing.
    pub(super) async fn welcome(&self) -> Result<()> {
        let folder = self.quietly(|app| app.folder.clone());
        self.vet(&folder).await?;
        if self.quietly(|app| app.lacks_model()) {
            self.find_models().await;
        } else {
            self.with(|app| app.end_welcome(false));
        }
        Ok(())
    }

    async fn find_models(&self) -> Vec<String> {
        let (folder, own) = self.quietly(|app| (app.folder.clone(), app.survey.models.clone()));
        let mut found = self.opening().setup.running_models(&folder).await;
        found.extend(own.into_iter().filter(|own| !found.contains(own)).collect::<Vec<_>>());
        self.with(|app| app.welcome.iter_mut().for_each(|welcome| welcome.found = Some(found.clone())));
        found
    }

    pub async fn take_way(&self, way: Way) -> Result<()> {
        let is_taken = match way {
            Way::Key => {
                let mut keyed = self.quietly(|app| app.survey.credentials.clone());
                keyed.retain(|credential| credential.takes_key);
                let entries = keyed.iter().map(|credential| (credential.label.clone(), String::new())).collect();
                match self.pick("Whose key?", entries, None).await {
                    Some(chosen) => self.act(Action::Key, &keyed[chosen].provider).await,
                    None => false,
                }
            }
            Way::SignIn(provider) => self.act(Action::SignIn, &provider).await,
            Way::Server => {
                let found = self.find_models().await;
                ensure!(!found.is_empty(), "No server answers with a model. Start one, and choose this again");
                let entries = found.iter().map(|model| (model.clone(), String::new())).collect();
                let chosen = if found.len() == 1 { Some(0) } else { self.pick("Which model?", entries, None).await };
                chosen.map(|chosen| self.prefer(&found[chosen])).transpose()?.is_some()
            }
            Way::Local => self.lend(&[LOCAL]).await && self.prefer(LOCAL).map(|()| true)?,
        };
        if is_taken {
            ensure!(!self.quietly(|app| app.lacks_model()), "That gives no model yet. Name one with cinnabar --model");
            self.with(|app| app.end_welcome(true));
        }
        Ok(())
    }

    fn prefer(&self, model: &str) -> Result<()> {
        self.opening().setup.prefer("engine.model", model)?;
        self.survey_again();
        Ok(())
    }
}
