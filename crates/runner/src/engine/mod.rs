//! The session's model and its backups: getting them ready.

mod aside;
mod attempts;
mod consult;
mod failure;
mod step;

use std::{path::Path, time::Duration};

use cinnabar_models::{Client, ClientOptions, Fault, Model, ModelError, Pictures};
use cinnabar_os::Clock;
use cinnabar_protocol::{Effort, ErrorClass, Failure, ReasoningMode};
use cinnabar_tools::Shells;

pub use self::{aside::aside, consult::Question, step::drop_unanswered};
use crate::{Refusal, Session, session::Given, title};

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
    /// A key command may print a token that runs out, so after a refusal it runs again.
    is_key_refused: bool,
    pub titling: title::Automatic,
    pub setback: Option<crate::crew::Setback>,
    /// The next step is tried only once.
    pub is_probing: bool,
}

struct Seat {
    model: Model,
    command_key: Option<String>,
    /// Made at first use, which a backup may never have.
    client: Option<Client>,
    /// The window that the provider has named in a refusal.
    named_window: Option<u64>,
}

/// The model of that name, if this launch can use it.
pub fn usable(given: &Given, name: &str) -> Result<Model, Refusal> {
    given.catalogue.reload_logins();
    let model = given.catalogue.resolve(name)?;
    if given.launch.limits.budget_usd.is_some() && !model.has_price() {
        let name = model.name();
        return Err(Refusal::usage(format!(
            "--budget needs the price of {name}; set models.\"{name}\".prices in your settings"
        )));
    }
    Ok(model)
}

impl Engine {
    pub fn new(session: &Session, clock: Clock) -> Self {
        let engine = &session.given.engine;
        Self {
            seats: Vec::new(),
            serving: 0,
            options: client_options(session, clock),
            effort: None,
            reasoning: None,
            retries: engine.retries,
            max_wait: Duration::from_secs_f64(engine.max_wait_seconds),
            pictures: Pictures::new(),
            warned: false,
            is_key_refused: false,
            titling: title::Automatic::default(),
            setback: None,
            is_probing: false,
        }
    }

    /// Takes up the session's model and effort as they are now. Each turn starts on that model.
    pub async fn follow(&mut self, session: &Session, warnings: &mut Vec<String>) -> Result<(), Refusal> {
        let (config, is_stale) = (session.config(), std::mem::take(&mut session.live().stale_credentials));
        let is_new = self.seats.first().is_none_or(|seat| seat.model.name() != config.model);
        let has_changed = is_new || self.effort != config.effort;
        (self.serving, self.effort, self.reasoning) = (0, config.effort, config.reasoning);
        if std::mem::take(&mut self.is_key_refused) || is_new || is_stale {
            // If this fails, the next turn tries again.
            self.seats.clear();
            let mut seats = Vec::new();
            for model in models(&session.given, &config.model, warnings)? {
                seats.push(Seat {
                    command_key: command_key(&model, session).await?,
                    model,
                    client: None,
                    named_window: None,
                });
            }
            self.seats = seats;
        } else {
            session.given.catalogue.reload_logins();
            self.seats.iter_mut().for_each(|seat| drop(seat.client.take_if(|client| client.is_outdated())));
        }
        warnings.extend(self.misfit(&self.seats[0].model).filter(|_| has_changed));
        Ok(())
    }

    /// The name of the session's own model, which may not be the one that serves.
    pub fn own_model(&self) -> Option<String> {
        self.seats.first().map(|seat| seat.model.name())
    }

    /// The serving model's window, in tokens.
    pub async fn window(&mut self) -> Option<u64> {
        let seat = self.seats.get_mut(self.serving)?;
        let served = seat.client.as_ref().and_then(Client::context_window);
        match seat.named_window.or(served).or(seat.model.context_window()) {
            // The step meets the same failure to connect, and reports it.
            None => step::connect(seat, &self.options, self.serving).await.ok()?.context_window(),
            known => known,
        }
    }

    fn learn(&mut self, error: &ModelError) {
        let seat = &mut self.seats[self.serving];
        seat.named_window = error.window().or(seat.named_window);
        self.is_key_refused |= error.fault == Fault::Auth;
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
}

fn client_options(session: &Session, clock: Clock) -> ClientOptions {
    let Given { engine, launch, .. } = &*session.given;
    let idle = Duration::from_secs_f64(engine.idle_seconds);
    ClientOptions { session: session.id(), previews: launch.previews.clone(), idle, clock }
}

/// The model and its backups. One from settings that cannot be used is passed over, since the session can do without.
fn models(given: &Given, name: &str, warnings: &mut Vec<String>) -> Result<Vec<Model>, Refusal> {
    let mut models = vec![usable(given, name)?];
    models.extend(given.launch.backup_model.as_deref().map(|name| usable(given, name)).transpose()?);
    for name in &given.engine.backups {
        match usable(given, name) {
            Ok(backup) if models.iter().any(|model| model.name() == backup.name()) => {}
            Ok(backup) => models.push(backup),
            Err(error) => warnings.push(format!("a backup model is passed over: {error}")),
        }
    }
    Ok(models)
}

/// Runs the model's key command, if it has one, before any tool can print what that prints.
async fn command_key(model: &Model, session: &Session) -> Result<Option<String>, Refusal> {
    let (tools, Some(command)) = (&session.tools, model.key_command()) else { return Ok(None) };
    // A crew does not run it once for each launch. After a refusal, a crewmate has one of its own to replace.
    let leads = session.lead().live().command_keys.get(command).cloned().filter(|_| session.member.is_some());
    if let Some(key) = leads
        && session.live().command_keys.insert(command.to_owned(), key.clone()).is_none()
    {
        return Ok(Some(key));
    }
    let fetched =
        tokio::time::timeout(KEY_COMMAND_TIMEOUT, run_key_command(&tools.shells, &tools.folder, command)).await;
    let key = fetched.unwrap_or_else(|_| Err(format!("no answer in {KEY_COMMAND_TIMEOUT:?}"))).map_err(|why| {
        let message = format!("the keyCommand of {} gave no key ({why}); run it yourself to see why", model.name());
        Refusal(Failure::new(ErrorClass::Auth, message))
    })?;
    tools.secrets.add(&key);
    for holder in [session, session.lead()] {
        holder.live().command_keys.insert(command.to_owned(), key.clone());
    }
    Ok(Some(key))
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
