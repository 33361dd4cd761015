//! Hooks: the user's own commands, run when something happens.
//!
//! [`Session::fire`] runs those of one event. `calls` and `turns` say what their answers mean.

mod calls;
mod process;
mod turns;

use std::{
    path::Path,
    sync::{OnceLock, atomic::AtomicBool},
    time::Duration,
};

use anyhow::ensure;
pub use cinnabar_config::Event;
use cinnabar_config::{Hook, Hooks};
use cinnabar_os::process::Supervisor;
use cinnabar_session::{Config, Rule, text};
use cinnabar_tools::{Roster, wildcard};
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use self::process::Run;
use crate::Session;

const TIMEOUT: Duration = Duration::from_secs(30);
/// For a hook that runs while someone waits for the turn or the runner to stop.
const PARTING_TIMEOUT: Duration = Duration::from_secs(3);
/// A hook that guards Bash guards these too.
const RUN_COMMANDS: [&str; 3] = ["Monitor", "Service", "mcp__cinnabar__render_tui"];
const MAX_TEXT_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub struct Keeper {
    /// Apart from the model's shells, so that nothing that is done to those is done to hooks.
    supervisor: OnceLock<Supervisor>,
    has_started: AtomicBool,
    of_role: OnceLock<Hooks>,
}

/// What the hooks of one event have answered. All of its text is masked.
#[derive(Default)]
pub struct Heard {
    /// Why it must not go ahead, as a clause that names the hook.
    pub block: Option<String>,
    /// The block is a hook's failure, and not its answer.
    pub is_broken: bool,
    /// For the model. Whoever fired the event puts it in the log.
    pub context: Option<String>,
    input: Option<Map<String, Value>>,
    warnings: Vec<String>,
}

/// A warning for each `match` that can never apply, since it names no tool.
pub fn misnamed(hooks: &Hooks) -> Vec<String> {
    let of_tools = [Event::ToolBefore, Event::ToolAfter, Event::PermissionAsk].map(|event| hooks.of(event));
    let patterns = of_tools.into_iter().flatten().flat_map(Hook::patterns);
    let is_unknown =
        |tool: &String| Roster::misnamed(&Rule { tool: tool.clone(), pattern: None, source: String::new() }).is_some();
    patterns
        .filter(is_unknown)
        .map(|tool| format!("a hook's match has `{tool}`, which is not the name of a tool"))
        .collect()
}

fn is_for(hook: &Hook, subject: &str) -> bool {
    let patterns = hook.patterns();
    let matches = |name: &str| patterns.iter().any(|pattern| wildcard(&pattern.to_lowercase(), &name.to_lowercase()));
    patterns.is_empty()
        || subject.is_empty()
        || matches(subject)
        || (RUN_COMMANDS.contains(&subject) && matches("Bash"))
}

impl Session {
    fn hooks(&self, event: Event) -> impl Iterator<Item = &Hook> {
        let own = || self.own_role().filter(|_| !self.config().lean).map(|role| role.hooks).unwrap_or_default();
        self.given.settings.events.hooks.of(event).iter().chain(self.hooks.of_role.get_or_init(own).of(event))
    }

    pub(crate) fn has_hooks(&self, event: Event) -> bool {
        self.hooks(event).next().is_some()
    }

    /// Runs the hooks of `event` that match `subject`, in order and until one blocks, and warns of those that fail.
    /// `details` gives the event's own fields, and is not called if no hook runs.
    pub(crate) async fn fire(
        &self,
        event: Event,
        subject: &str,
        details: impl FnOnce() -> Value,
        cancel: &CancellationToken,
    ) -> Heard {
        let mut heard = self.hear(event, subject, details, Some(cancel)).await;
        heard.warnings.drain(..).for_each(|warning| self.journal.warn(warning));
        heard
    }

    /// As [`fire`](Self::fire), for an event that also comes while `stop` is ending things.
    pub(crate) async fn fire_at_end(
        &self,
        event: Event,
        subject: &str,
        details: impl FnOnce() -> Value,
        stop: &CancellationToken,
    ) -> Heard {
        match stop.is_cancelled() {
            true => self.hear(event, subject, details, None).await,
            false => self.fire(event, subject, details, stop).await,
        }
    }

    /// With no `cancel`, something is being stopped already, so the hooks get little time and cannot block.
    async fn hear(
        &self,
        event: Event,
        subject: &str,
        details: impl FnOnce() -> Value,
        cancel: Option<&CancellationToken>,
    ) -> Heard {
        let mut heard = Heard::default();
        let hooks: Vec<&Hook> = self.hooks(event).filter(|hook| is_for(hook, subject)).collect();
        if hooks.is_empty() {
            return heard;
        }
        let (config, secrets, never) = (
            Config { project: self.lead().config().project, ..self.config() },
            &self.tools.secrets,
            CancellationToken::new(),
        );
        let mut message = json!({
            "event": event.name(),
            "session_id": self.lead().id(),
            "project": config.project,
            "cwd": self.place().to_string_lossy(),
            "mode": config.mode,
            "model": config.model,
        });
        self.mate().into_iter().for_each(|mate| message["agent_id"] = json!(mate.id));
        if let Value::Object(details) = details() {
            details.into_iter().for_each(|(key, value)| message[key] = value);
        }
        let can_block = event.can_block() && cancel.is_some();
        let fit = |words: &str| {
            text::abridge(&secrets.mask(words.trim()), MAX_TEXT_BYTES).replace("system-reminder", "system reminder")
        };
        for hook in hooks {
            let usual = if cancel.is_some() { TIMEOUT } else { PARTING_TIMEOUT };
            let run = Run {
                supervisor: self.lead().hooks.supervisor.get_or_init(|| Supervisor::new(self.given.env.clone())),
                secrets,
                // Never a worktree, whose scripts may be a stranger's pull request.
                folder: Path::new(&config.project),
                command: &hook.run,
                limit: hook.timeout.map_or(usual, Duration::from_secs_f64).min(cancel.map_or(usual, |_| Duration::MAX)),
                cancel: cancel.unwrap_or(&never),
            };
            let answer =
                Box::pin(run.with(&format!("{}\n", secrets.mask(&message.to_string())))).await.and_then(|answer| {
                    ensure!(
                        answer.input.is_none() || event == Event::ToolBefore,
                        "gave an `input`, which only tool.before takes"
                    );
                    Ok(answer)
                });
            let name = format!("the {} hook `{}`", event.name(), text::headline(&secrets.mask(&hook.run), 60));
            let answer = match answer {
                Ok(answer) => answer,
                Err(why) => {
                    let trouble = fit(&format!("{name} {why:#}"));
                    let is_interrupted = cancel.is_some_and(CancellationToken::is_cancelled);
                    heard.warnings.extend((!is_interrupted).then(|| trouble.clone()));
                    if is_interrupted || (can_block && hook.fail_closed != Some(false)) {
                        (heard.block, heard.is_broken) = (can_block.then_some(trouble), true);
                        break;
                    }
                    continue;
                }
            };
            if let Some(context) = answer.context.filter(|context| !context.trim().is_empty()) {
                heard.tell(format!("From a {} hook:\n{}", event.name(), fit(&context)));
            }
            if let Some(input) = answer.input {
                message["input"] = input.clone().into();
                heard.input = Some(input);
            }
            let Some(reason) = answer.block else { continue };
            let objection =
                if reason.is_empty() { format!("{name} objects") } else { format!("{name} says: {}", fit(&reason)) };
            match event {
                _ if can_block => {
                    heard.block = Some(objection);
                    break;
                }
                // A linter's complaint about an edit is for the model.
                Event::ToolAfter => heard.tell(format!("The call has run, but {objection}")),
                _ => heard.warnings.push(objection),
            }
        }
        heard
    }
}

impl Heard {
    fn tell(&mut self, words: String) {
        self.context = Some(self.context.take().map_or(words.clone(), |earlier| format!("{earlier}\n{words}")));
    }
}
