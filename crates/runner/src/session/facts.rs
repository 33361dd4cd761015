//! What a session says of itself: the session row, and the facts.

use std::{path::PathBuf, sync::atomic::Ordering};

use cinnabar_config::Skill;
use cinnabar_protocol::{
    Row,
    command::{COMMANDS, Place},
    facts::{
        Facts, Identity, McpFacts, MissionItem, ModelFacts, PauseGate, QueueItem, QueueMode, SkillFacts, SkillState,
        UsageFacts, WorkItem, WorkKind, Workspace,
    },
    row::{self, Extension, McpServer},
};
use cinnabar_session::{Queued, Todo, Work};

use super::{Session, kit::extension_name};
use crate::{commands, servers};

/// A full queue must fit one line of the protocol.
const VALUE_CHARS: usize = 4000;

impl Session {
    pub(crate) fn row(&self) -> Row {
        let (config, guard, launch) = (self.config(), self.tools.guard.get(), &self.given.launch);
        let skills = self.skills().into_iter().filter(|(_, state)| *state != Some(SkillState::Off));
        let skills: Vec<String> = skills.map(|(skill, _)| skill.name.clone()).collect();
        let built_in = COMMANDS
            .iter()
            .filter(|entry| entry.place != Place::Window && commands::check_offered(self, entry).is_ok());
        let built_in = built_in.map(|entry| entry.name.to_owned());
        let commands = built_in.chain(self.invocable_skills().into_iter().map(|skill| skill.name.clone()));
        let extension = |folder: &PathBuf| Extension {
            id: extension_name(folder),
            name: extension_name(folder),
            path: folder.display().to_string(),
        };
        Row::Session(Box::new(row::Session {
            schema: row::SCHEMA,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            resume_of: self.given.resume_of,
            cwd: self.place().display().to_string(),
            model: config.model,
            mode: config.mode,
            tools: self.tools.roster.names(&guard),
            tools_withheld: self.tools.roster.withheld(&guard),
            mcp_servers: self
                .servers()
                .into_iter()
                .map(|server| McpServer { name: server.name, status: server.state })
                .collect(),
            commands: if launch.commands { commands.collect() } else { Vec::new() },
            agents: self.given.roles.get().iter().map(|role| role.name.clone()).collect(),
            skills,
            extensions: launch.extensions.iter().map(extension).collect(),
        }))
    }

    /// The skills that `/name` starts. A built-in command keeps its name.
    pub fn invocable_skills(&self) -> Vec<&Skill> {
        let is_free = |skill: &&Skill| COMMANDS.iter().all(|entry| !entry.name.eq_ignore_ascii_case(&skill.name));
        let skills = self.skills().into_iter().filter(|(_, state)| *state != Some(SkillState::Off));
        skills.map(|(skill, _)| skill).filter(is_free).collect()
    }

    pub(crate) fn servers(&self) -> Vec<McpFacts> {
        let facts = self.hub.status().into_iter().map(|server| McpFacts {
            state: servers::state(server.state),
            name: server.name,
            tool_count: server.tool_count,
            authorization_url: server.authorization_url,
            error: server.error.map(|why| self.tools.secrets.mask(&why).into_owned()),
        });
        facts.collect()
    }

    /// The lead's, and then its crew's, whose ids start with their crewmate's.
    pub(crate) fn shell_work(&self) -> Vec<WorkItem> {
        let mut crew = self.crewmates();
        crew.sort_by_key(|mate| mate.id());
        let theirs = crew.iter().flat_map(|session| {
            let label = session.mate().map_or("", |mate| mate.label());
            session.own_shell_work().into_iter().map(move |item| WorkItem {
                id: format!("{}/{}", session.id(), item.id),
                name: format!("{label}: {}", item.name),
                ..item
            })
        });
        self.own_shell_work().into_iter().chain(theirs).collect()
    }

    fn service_work(&self) -> impl Iterator<Item = WorkItem> {
        self.tools.services.list().into_iter().filter(|service| service.is_running).map(|service| WorkItem {
            id: format!("{}{}", crate::crew::SERVICE, service.plan.name),
            name: format!("Service {}", service.plan.name),
            status: "running".to_owned(),
            start_time: service.started,
            command: Some(service.plan.command),
            ..WorkItem::default()
        })
    }

    fn own_shell_work(&self) -> Vec<WorkItem> {
        let work = self.tools.shells.running().into_iter().filter_map(|(shell, start_time)| {
            let name = self.journal.read(|state| state.carry.shells.get(&shell).cloned())?;
            let (id, status, command) = (shell.to_string(), "running".to_owned(), Some(name.clone()));
            let description = self.tools.shells.watch_of(shell);
            let kind = if description.is_some() { WorkKind::Monitor } else { WorkKind::Shell };
            let name = description.clone().unwrap_or(name);
            Some(WorkItem { id, kind, name, status, start_time, command, description, ..WorkItem::default() })
        });
        work.collect()
    }

    pub async fn facts(&self) -> Facts {
        let file_checkpoints = self.checkpoint_facts().await;
        let (config, carry) = (self.config(), self.journal.read(|state| state.carry.clone()));
        let model = self.given.catalogue.resolve(&config.model).ok();
        let first_party = model.as_ref().is_some_and(|model| model.is_first_party());
        let waiting = |queued: Queued| {
            let mode = if matches!(queued.work, Work::Shell(_)) { QueueMode::Bash } else { QueueMode::Prompt };
            QueueItem {
                value: queued.work.text().chars().take(VALUE_CHARS).collect(),
                uuid: queued.id,
                mode,
                priority: queued.priority,
            }
        };
        let task = |(number, todo): (u32, Todo)| MissionItem {
            id: number.to_string(),
            subject: todo.content,
            status: todo.status,
        };
        let skill = |(skill, state): (&Skill, _)| SkillFacts {
            name: skill.name.clone(),
            description: skill.description.clone(),
            state,
        };
        let usage = self.live().usage.clone();
        Facts {
            effort_sent: config.effort.and_then(|effort| model?.effort(effort)),
            model: ModelFacts { effective: config.model, setting: self.given.engine.model.clone() },
            usage: UsageFacts {
                total_duration_ms: self.given.opened.elapsed().as_millis() as u64,
                total_lines_added: self.tools.changes.added.load(Ordering::Relaxed),
                total_lines_removed: self.tools.changes.removed.load(Ordering::Relaxed),
                ..usage
            },
            identity: Identity {
                first_party_api: first_party,
                console_billing: first_party,
                claude_ai_billing: false,
                account_email: None,
            },
            skills: self.skills().into_iter().map(skill).collect(),
            mcp: self.servers(),
            permission_mode: config.mode,
            workspace: Workspace {
                cwd: carry.shell_folder.unwrap_or_else(|| self.place().display().to_string()),
                original_cwd: config.folder,
                project_root: config.project,
            },
            queue: carry.queue.into_iter().map(waiting).collect(),
            recovered_command_ids: self.given.recovered.clone(),
            work: self
                .shell_work()
                .into_iter()
                .chain(self.service_work())
                .chain(self.workflow_work())
                .chain(self.crew_work())
                .collect(),
            mission: (1..).zip(carry.todos).map(task).collect(),
            kit: self.kit(),
            file_checkpoints,
            stream_idle_timeout_ms: (self.given.engine.idle_seconds * 1e3) as u64,
            pause_gate: PauseGate { paused: self.is_paused(), parked: self.parked() },
            spawn_switches: config.switches,
        }
    }
}
