//! The slash commands that a runner carries out. Each answers in Markdown, which the model never reads.

pub mod config;
mod contract;
pub mod crew;
pub mod diff;
mod directory;
mod export;
mod logins;
pub mod markdown;
mod permissions;
mod reports;
mod steering;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use cinnabar_config::Skill;
use cinnabar_protocol::{
    ErrorClass, Failure, Row,
    command::{self, Command, Place},
    method::SpawnSwitch,
    rpc::RpcError,
};
use cinnabar_session::{Part, Record, Shown, Work, text};

pub use self::reports::kind_in_words;
use crate::{Session, history, session::Timing, turn::Turn};

const INIT: &str = include_str!("../../text/init.md");

/// The line of a prompt that is a built-in command, and so is not for the model.
pub fn line_of(session: &Session, work: &Work) -> Option<String> {
    let Work::Prompt { content, .. } = work else { return None };
    let (entry, _) = command::parse(content.first().and_then(Part::as_text)?)?;
    (session.given.launch.commands && entry.place != Place::Prompt).then(|| work.text().trim().to_owned())
}

/// The words after `/compact`, if that is the command.
pub fn compact_focus(line: &str) -> Option<&str> {
    command::parse(line).filter(|(entry, _)| entry.command == Command::Compact).map(|(_, focus)| focus)
}

/// What the model reads after a prompt that starts with a skill's name, or with a command that stands for a prompt.
pub fn expansion(session: &Session, prompt: &str) -> Option<String> {
    let (name, arguments) = command::split(prompt).filter(|_| session.given.launch.commands)?;
    let skills = session.invocable_skills();
    let named =
        |name| skills.iter().find(|skill| skill.name.eq_ignore_ascii_case(name)).map(|skill| skill.text.clone());
    let skill = match command::parse(prompt).map(|(entry, _)| entry.command) {
        Some(Command::Init) => return Some(INIT.trim().to_owned()),
        Some(Command::Verify) => named(Skill::VERIFIER).unwrap_or(Skill::VERIFIER_TEXT),
        Some(_) => return None,
        None => named(name)?,
    };
    let text = cinnabar_tools::expand_skill(&skill, arguments);
    let text = text.map_err(|error| session.journal.warn(format!("{error:#}"))).ok()?;
    Some(session.tools.secrets.mask(&text).into_owned())
}

impl Session {
    /// Carries out a command now, even mid-turn, and records its answer. One that fails is recorded as failed, so an
    /// error here means only that nothing could be recorded.
    pub async fn command(self: &Arc<Self>, line: &str) -> Result<(), RpcError> {
        self.given.catalogue.reload_logins();
        let line = self.tools.secrets.mask(line.trim());
        let answer = self.carry_out(&line, Timing::BesideTurn).await;
        // A compaction that has been queued answers when it runs.
        if answer.is_err() || compact_focus(&line).is_none() {
            self.show_answer(&line, &answer);
        }
        self.record().await
    }

    /// Carries out a command that came through the queue. Returns whether it came to its own end.
    pub(crate) async fn command_turn(self: &Arc<Self>, line: String, turn: &mut Turn) -> Result<bool, Failure> {
        self.pass_gate(&turn.cancel).await;
        let Some(answer) = turn.cancel.run_until_cancelled(self.carry_out(&line, Timing::OwnTurn)).await else {
            return Ok(false);
        };
        self.answer_turn(line, &answer, turn)
    }

    /// Makes a command's answer the turn's.
    pub(crate) fn answer_turn(&self, line: String, answer: &Result<String>, turn: &mut Turn) -> Result<bool, Failure> {
        let text = match answer {
            // The chat has the receipt from the boundary.
            Ok(receipt) if turn.pressure.has_landed => receipt.clone(),
            _ => self.show_answer(&line, answer),
        };
        self.journal.show(Row::CommandOutput { command: line, text: text.clone() });
        if answer.is_err() {
            return Err(Failure::new(ErrorClass::Option, text));
        }
        turn.outcome.answer = Some(text);
        Ok(true)
    }

    /// Stages the answer or the error, and returns its text.
    fn show_answer(&self, line: &str, answer: &Result<String>) -> String {
        let text = match answer {
            Ok(text) => text.trim_end().to_owned(),
            Err(error) => history::explain(&Failure::new(ErrorClass::Option, text::one_line(&format!("{error:#}")))),
        };
        let text = self.tools.secrets.mask(&text).into_owned();
        let shown = Shown::Command { line: line.to_owned(), text: text.clone(), failed: answer.is_err() };
        self.journal.stage(Record::Shown(shown));
        text
    }

    async fn carry_out(self: &Arc<Self>, line: &str, timing: Timing) -> Result<String> {
        let Some((entry, arguments)) = command::parse(line) else {
            bail!("there is no command {}; /help lists them", text::headline(line, 60));
        };
        let name = entry.name;
        ensure!(entry.place != Place::Window, "/{name} works only in the chat window");
        ensure!(arguments.is_empty() || !entry.arguments.is_empty(), "/{name} takes no arguments");
        match entry.command {
            Command::Help => Ok(reports::help(self)),
            Command::Session => Ok(reports::session(self)),
            Command::Health => Ok(Box::pin(crate::health::of_session(self)).await.markdown()),
            Command::Sessions => reports::sessions(self).await,
            Command::Cost => Ok(reports::cost(self)),
            Command::Model => steering::model(self, arguments, timing),
            Command::Effort => steering::effort(self, arguments, timing),
            Command::Mode => steering::mode(self, arguments).await,
            Command::Logins => logins::run(self, arguments).await,
            Command::Mcp => steering::mcp(self, arguments, timing).await,
            Command::Title => steering::title(self, arguments).await,
            Command::Rename => steering::rename(self, arguments),
            Command::Clear => steering::clear(self, arguments, timing).await,
            Command::Permissions => permissions::run(self, arguments),
            Command::Config => config::run(self, arguments).await,
            Command::Export => export::run(self, arguments).await,
            Command::Diff => diff::run(self).await,
            Command::Compact => self.queue_compaction(line.to_owned()).await.map(|()| String::new()),
            Command::Context => crate::compaction::report(self),
            Command::Rewind | Command::Checkpoint => crate::rewind::command(self, arguments, timing).await,
            Command::Memory => crate::memory::report(self).await,
            Command::Run => crate::memory::run_report(self).await,
            Command::Contract => contract::run(self, arguments),
            Command::Schedules => Box::pin(crate::schedule::command(self, arguments)).await,
            Command::Crewmates => Ok(crew::crewmates(self)),
            Command::Crew => Ok(directory::run(self)),
            Command::Runs | Command::Tasks => Ok(crew::runs(self)),
            Command::Workflows => crew::switch(self, SpawnSwitch::Workflows, arguments, timing),
            Command::Subagents => crew::switch(self, SpawnSwitch::Subagents, arguments, timing),
            Command::Agents => Ok(self.roles_report()),
            Command::Init
            | Command::Verify
            | Command::Resume
            | Command::Copy
            | Command::Detach
            | Command::Restart
            | Command::Worktrees
            | Command::Exit => {
                bail!("/{name} stands for a prompt; send it as one")
            }
        }
    }
}
