//! The session's model and its backups: getting them ready.

mod failure;
mod step;

use std::{path::Path, time::Duration};

use cinnabar_config::EngineSettings;
use cinnabar_models::{Catalogue, Client, ClientOptions, Model, Pictures};
use cinnabar_os::Clock;
use cinnabar_protocol::{Effort, ErrorClass, Failure, ReasoningMode, SessionId};
use cinnabar_session::{Config, Secrets};
use cinnabar_tools::Shells;

use crate::{Launch, Refusal};

const KEY_COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_KEY_BYTES: usize = 16 * 1024;

pub struct Engine {
    /// The session's model, and then its backups.
    seats: Vec<Seat>,
    /// The seat that serves this turn.
    serving: usize,
    options: ClientOptions,
    effort: Option<Effort>,
    reasoning: Option<ReasoningMode>,
    retries: u32,
    max_wait: Duration,
    pictures: Pictures,
    /// Whether the user has been told that the model seems not to read all that it is sent.
    warned: bool,
}

struct Seat {
    model: Model,
    command_key: Option<String>,
    /// Made at first use, which a backup may never have.
    client: Option<Client>,
}

impl Engine {
    pub fn new(session: SessionId, clock: Clock, settings: &EngineSettings, config: &Config, launch: &Launch) -> Self {
        let idle = Duration::from_secs_f64(settings.idle_seconds);
        Self {
            seats: Vec::new(),
            serving: 0,
            options: ClientOptions { session, previews: launch.previews.clone(), idle, clock },
            effort: config.effort,
            reasoning: config.reasoning,
            retries: settings.retries,
            max_wait: Duration::from_secs_f64(settings.max_wait_seconds),
            pictures: Pictures::new(),
            warned: false,
        }
    }

    /// A backup from settings that cannot be used is passed over, since the session can start without it.
    pub fn enlist(
        &mut self,
        catalogue: &Catalogue,
        model: &str,
        launch: &Launch,
        backups: &[String],
        warnings: &mut Vec<String>,
    ) -> Result<(), Refusal> {
        let mut models = vec![catalogue.resolve(model)?];
        warnings.extend(self.misfit(&models[0]));
        models.extend(launch.backup_model.as_deref().map(|name| catalogue.resolve(name)).transpose()?);
        for name in backups {
            match catalogue.resolve(name) {
                Ok(backup) if models.iter().any(|model| model.name() == backup.name()) => {}
                Ok(backup) => models.push(backup),
                Err(error) => warnings.push(format!("a backup model is passed over: {error}")),
            }
        }
        if let Some(name) =
            models.iter().find(|model| launch.limits.budget_usd.is_some() && !model.has_price()).map(Model::name)
        {
            return Err(Refusal::usage(format!(
                "--budget needs the price of {name}; set models.\"{name}\".prices in your settings"
            )));
        }
        self.seats = models.into_iter().map(|model| Seat { model, command_key: None, client: None }).collect();
        Ok(())
    }

    /// What the model cannot do of what was asked.
    fn misfit(&self, model: &Model) -> Option<String> {
        let name = model.name();
        if self.reasoning == Some(ReasoningMode::Disabled) && model.always_thinks() {
            return Some(format!("{name} cannot switch its reasoning off"));
        }
        let wanted = self.effort?;
        match model.effort(wanted) {
            None => Some(format!("{name} has no effort to set")),
            Some(effort) => (effort != wanted).then(|| format!("{name} has no {wanted} effort, so it uses {effort}")),
        }
    }

    /// Runs the key commands, before any tool can print what they print.
    pub async fn fetch_keys(&mut self, shells: &Shells, folder: &Path, secrets: &mut Secrets) -> Result<(), Refusal> {
        for seat in &mut self.seats {
            let Some(command) = seat.model.key_command() else { continue };
            let fetched = tokio::time::timeout(KEY_COMMAND_TIMEOUT, run_key_command(shells, folder, command)).await;
            let key =
                fetched.unwrap_or_else(|_| Err(format!("no answer in {KEY_COMMAND_TIMEOUT:?}"))).map_err(|why| {
                    let message = format!(
                        "the keyCommand of {} gave no key ({why}); run it yourself to see why",
                        seat.model.name()
                    );
                    Refusal(Failure::new(ErrorClass::Auth, message))
                })?;
            secrets.add(&key);
            seat.command_key = Some(key);
        }
        Ok(())
    }

    /// Each turn starts on the session's own model.
    pub fn begin_turn(&mut self) -> String {
        self.serving = 0;
        self.seats[0].model.name()
    }
}

async fn run_key_command(shells: &Shells, folder: &Path, command: &str) -> Result<String, String> {
    let started = shells.start(folder, &format!("exec 2>/dev/null\n{command}")).await;
    let mut output = Vec::new();
    let mut keep = |bytes: &[u8]| output.extend(bytes.iter().take(MAX_KEY_BYTES - output.len()));
    let exit =
        started.map_err(|error| error.to_string())?.0.wait(&mut keep).await.map_err(|error| error.to_string())?;
    match String::from_utf8_lossy(&output).trim().lines().next() {
        Some(key) if exit.success() => Ok(key.trim().to_owned()),
        _ => Err(exit.to_string()),
    }
}
