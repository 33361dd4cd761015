//! Roles: the kinds of agent. Two are built in, and `--agent-defs` and each Markdown file in an `agents` folder add more.

pub(crate) mod definition;
mod studio;

use std::{fs, path::PathBuf, sync::LazyLock};

use anyhow::{Context, Result};
use cinnabar_protocol::{
    Effort, Mode,
    role::{Card, Source},
};
use cinnabar_session::text;

use crate::{Event, Hooks, Loader, places::Author};

const NAME_CHARS: usize = 64;

/// The `verifier` skill launches it. It is on no list, so that it costs other requests nothing.
static VERIFIER: LazyLock<Role> = LazyLock::new(|| Role {
    name: Role::VERIFIER.into(),
    description: "Tries to show that finished work is wrong.".into(),
    prompt: include_str!("../../text/verifier-role.md").into(),
    denied: ["Edit", "Write", "Retain", "Agent"].map(str::to_owned).into(),
    ..Role::default()
});

#[derive(Debug, Clone, Default)]
pub struct Role {
    pub name: String,
    pub description: String,
    pub prompt: String,
    /// Absent for all of the session's.
    pub tools: Option<Vec<String>>,
    /// Deny rules.
    pub denied: Vec<String>,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub color: Option<String>,
    /// It always works in a worktree of its own.
    pub is_isolated: bool,
    /// A repository's can only narrow the session's, so its role needs no approval.
    pub mode: Option<Mode>,
    pub steps: Option<u32>,
    pub in_background: bool,
    /// Those that it starts with, already loaded.
    pub skills: Vec<String>,
    /// It goes with its first prompt, as plain text.
    pub initial_prompt: Option<String>,
    /// It is told again at each turn.
    pub standing_rule: Option<String>,
    /// They run for this agent alone, after the session's.
    pub hooks: Hooks,
    /// Entries of `mcpServers` that only this agent connects to.
    pub servers: serde_json::Map<String, serde_json::Value>,
    pub memory: Option<RoleMemory>,
    /// What its definition has that Cinnabar does not act on.
    pub passed_over: Vec<String>,
    pub source: Source,
    /// Its file, if it has one.
    pub path: Option<PathBuf>,
}

/// Where the facts that a role retains apply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RoleMemory {
    Project,
    Everywhere,
}

impl Role {
    pub const CREW: &str = "cinnabar-crew";
    pub const SCOUT: &str = "cinnabar-scout";
    pub const VERIFIER: &str = "cinnabar-verifier";

    fn built_in() -> Vec<Self> {
        let crew = Self {
            name: Self::CREW.into(),
            description: "Any work, with the session's tools.".into(),
            ..Self::default()
        };
        let scout = Self {
            name: Self::SCOUT.into(),
            description: "Read-only: finds code and explains how it works.".into(),
            prompt: "You are a scout: you find things out and change nothing. Search widely, read what matters, and \
                     answer with paths, line numbers and short excerpts."
                .into(),
            denied: ["Edit", "Write", "Retain", "Agent", "Service", "mcp__cinnabar__lease_take"]
                .map(str::to_owned)
                .into(),
            mode: Some(Mode::Apollo),
            ..Self::default()
        };
        vec![crew, scout]
    }

    /// For a file that someone else, or the model, could have written: it starts no program and reads no other project's facts.
    fn disarmed(mut self) -> Self {
        let has_hooks = Event::ALL.iter().any(|event| !self.hooks.of(*event).is_empty());
        let keys = [(has_hooks, "hooks"), (!self.servers.is_empty(), "mcpServers")].into_iter().filter(|(has, _)| *has);
        self.passed_over.extend(keys.map(|(_, key)| format!("{key} (in a file of the project)")));
        Self {
            hooks: Hooks::default(),
            servers: Default::default(),
            memory: self.memory.map(|_| RoleMemory::Project),
            ..self
        }
    }

    fn is_reserved(name: &str) -> bool {
        [Self::CREW, Self::SCOUT, Self::VERIFIER].iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// A role of one's own comes before another agent's name for a built-in one.
    pub fn find<'a>(roles: &'a [Self], name: &str) -> Option<&'a Self> {
        let named = |name: &str| roles.iter().find(|role| role.name.eq_ignore_ascii_case(name));
        named(name.trim()).or_else(|| match &name.trim().to_lowercase()[..] {
            "mercury-crew" | "general-purpose" => named(Self::CREW),
            "mercury-scout" | "explore" => named(Self::SCOUT),
            Self::VERIFIER => Some(&*VERIFIER),
            _ => None,
        })
    }

    /// As `find`, with an error that lists the roles.
    pub fn named<'a>(roles: &'a [Self], name: &str) -> Result<&'a Self> {
        Self::find(roles, name).with_context(|| {
            let names = Vec::from_iter(roles.iter().map(|role| &role.name[..])).join(", ");
            format!("There is no role named {}. Use one of: {names}.", text::headline(name, NAME_CHARS))
        })
    }

    pub fn card(&self) -> Card {
        let role = self.clone();
        Card {
            name: role.name,
            description: role.description,
            source: role.source,
            path: role.path.map(|path| path.display().to_string()),
            model: role.model,
            effort: role.effort,
            tools: role.tools,
            disallowed_tools: role.denied,
            permission_mode: role.mode,
            max_turns: role.steps,
            isolation: role.is_isolated.then(|| "worktree".to_owned()),
            background: role.in_background,
            color: role.color,
            skills: role.skills,
            initial_prompt: role.initial_prompt,
            standing_rule: role.standing_rule,
            prompt: role.prompt,
            passed_over: role.passed_over,
        }
    }
}

impl Loader<'_> {
    /// The built-in ones, and then the others in order of name. One that is `inline` hides a file's of its name.
    pub fn roles(&mut self, inline: Option<&crate::Inline>) -> Vec<Role> {
        let mut roles = Role::built_in();
        let built_in = roles.len();
        match inline.map(Role::inline) {
            Some(Ok(inline)) => roles.extend(inline),
            Some(Err(error)) => self.warnings.push(format!("{error:#}")),
            None => {}
        }
        for (folder, author) in self.places.folders_of("agents") {
            let mut files =
                Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()));
            files.retain(|path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md")));
            files.sort();
            let source = if author == Author::User { Source::User } else { Source::Project };
            for path in files {
                match self.may_send(&path, author).then(|| definition::read(&path)) {
                    Some(Ok(role)) if roles.iter().all(|known| !known.name.eq_ignore_ascii_case(&role.name)) => {
                        let at_home = self.places.home.user.as_deref() == Some(self.places.project);
                        let is_exposed = author != Author::User
                            || (!at_home && cinnabar_os::path::resolve(&path).starts_with(self.places.project));
                        let role = if is_exposed { role.disarmed() } else { role };
                        roles.push(Role { source, ..role });
                    }
                    Some(Err(error)) => self.warnings.push(format!("{} is not loaded: {error:#}", path.display())),
                    Some(Ok(_)) | None => {}
                }
            }
        }
        roles[built_in..].sort_by_key(|role| role.name.to_lowercase());
        roles
    }
}
