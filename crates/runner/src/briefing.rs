//! What the model is told: in the system prompt when a session starts, and in appended notes once something changes.

use std::path::{Path, PathBuf};

use cinnabar_config::{Instructions, Loader, Places};
use cinnabar_os::clock;
use cinnabar_protocol::{Kind, Mode, Worktree, facts::McpState, standing::PLAN_TOOL};
use cinnabar_session::{Brief, Fact, Prune, Record, ToolSpec, Topic};
use cinnabar_tools::{Zones, crew::LAUNCH_TOOL};

use crate::{Session, Shape};

const SYSTEM: &str = include_str!("../text/system.md");
const LEAN: &str = include_str!("../text/lean.md");

pub struct Briefing {
    instructions: Vec<Instructions>,
    /// The project and the folder whose instruction files apply.
    origin: (PathBuf, PathBuf),
    warned: std::collections::HashSet<String>,
    /// How things stood when the model was last told.
    told_at: Option<Stamp>,
}

/// All that can change between steps: the mode, the revision of the MCP servers, the place and the agreement.
type Stamp = (Mode, u64, PathBuf, Option<String>);

fn stamp(session: &Session) -> Option<Stamp> {
    Some((session.tools.guard.get().mode(), session.hub.revision(), session.place(), session.agreement()))
}

impl Briefing {
    /// `warned` is what the user hears as the session opens.
    pub fn new(instructions: Vec<Instructions>, project: &Path, folder: &Path, warned: &[String]) -> Self {
        let (origin, warned) = ((project.to_owned(), folder.to_owned()), warned.iter().cloned().collect());
        Self { instructions, origin, warned, told_at: None }
    }

    /// Reads the instruction files and the project's facts again, for the next `tell`.
    pub async fn reread(&mut self, session: &Session) {
        session.reread_facts().await;
        if session.config().lean {
            return;
        }
        let ((project, folder), given) = (&self.origin, &session.given);
        let mut loader =
            Loader::new(Places { home: &given.home, project, folder, extensions: &given.launch.extensions });
        self.instructions = loader.instructions();
        self.warn(session, loader.warnings);
    }

    pub fn warn(&mut self, session: &Session, warnings: Vec<String>) {
        let news = warnings.into_iter().filter(|warning| self.warned.insert(warning.clone()));
        news.for_each(|warning| session.journal.warn(warning));
    }

    /// Makes the next `refresh` look at everything.
    pub fn outdate(&mut self) {
        self.told_at = None;
    }

    pub fn refresh(&mut self, session: &Session, shape: Option<&Shape>) {
        if self.told_at != stamp(session) {
            self.tell(session, shape);
        }
    }

    /// Records the system prompt if the session has none. Otherwise that one stands, and each change becomes a note.
    pub fn tell(&mut self, session: &Session, shape: Option<&Shape>) {
        let (journal, servers) = (&session.journal, session.servers());
        self.told_at = stamp(session);
        session.follow_contract();
        for server in servers.iter().filter(|server| server.state != McpState::Pending) {
            let trouble = server
                .error
                .as_deref()
                .or((server.state == McpState::NeedsAuth).then_some("it needs `cinnabar mcp login`"));
            let warning = trouble.map(|why| format!("the MCP server {}: {why}", server.name));
            // A chat keeps its warnings on screen, and a program reads each turn's alone.
            let is_news =
                |warning: &String| session.given.launch.kind == Kind::Headless || self.warned.insert(warning.clone());
            warning.filter(is_news).into_iter().for_each(|warning| journal.warn(warning));
        }
        let listed = journal
            .read(|state| state.carry.brief.as_ref().map(|brief| brief.tools.clone()))
            .unwrap_or_else(|| self.begin(session));
        // A server that is connecting again will most likely bring back the tools that the model knows of.
        let is_unsettled = servers.iter().any(|server| server.state == McpState::Pending);
        let asked = shape.map(|shape| {
            format!(
                "Your final message must be one JSON value, and nothing else, that meets this JSON Schema:\n{}",
                shape.text
            )
        });
        for (topic, text) in self.facts(session, &listed).into_iter().chain([(Topic::Schema, asked)]) {
            let withdrawn =
                || withdrawal(topic).filter(|_| journal.read(|state| state.was_told(topic))).map(str::to_owned);
            let fact = text
                .or_else(withdrawn)
                .filter(|_| !(topic == Topic::Tools && is_unsettled))
                .map(|text| Fact { topic, text });
            if let Some(fact) = fact.filter(|fact| !journal.read(|state| state.knows(fact))) {
                journal.stage(Record::Told(fact));
            }
        }
    }

    /// Returns the tools that requests will list.
    fn begin(&self, session: &Session) -> Vec<ToolSpec> {
        let offered = session.tools.roster.offered(&session.tools.guard.get());
        let listed: Vec<ToolSpec> =
            offered.into_iter().filter(|(_, is_listed)| *is_listed).map(|(spec, _)| spec).collect();
        let mut facts = self.facts(session, &listed);
        facts[0].1.get_or_insert_with(|| if session.config().lean { LEAN } else { SYSTEM }.trim().to_owned());
        // It changes with every session that runs, so it is told here and never again.
        let entry_page = masked(session, Topic::Lineage, &session.memory_pages().entry);
        let facts: Vec<Fact> = facts
            .into_iter()
            .chain([entry_page])
            .filter_map(|(topic, text)| Some(Fact { topic, text: text? }))
            .collect();
        let system = facts.iter().map(|fact| &fact.text[..]).collect::<Vec<_>>().join("\n\n");
        let told = facts.iter().map(|fact| (fact.topic, fact.digest())).collect();
        if session.journal.read(|state| state.carry.replied) {
            session
                .journal
                .stage(Record::Pruned { what: Prune::Reasoning, reason: "the saved system prompt is lost".into() });
        }
        session.journal.stage(Record::Briefed(Brief { system, tools: listed.clone(), told }));
        listed
    }

    /// What stays the same between sessions comes first, so that they share a cached prefix.
    fn facts(&self, session: &Session, listed: &[ToolSpec]) -> Vec<(Topic, Option<String>)> {
        let (tools, launch, guard, offered) =
            (&session.tools, &session.given.launch, session.tools.guard.get(), session.tools.skills.get());
        let instruction = |file: &Instructions| format!("# Instructions from {}\n{}", file.path.display(), file.text);
        let skills = session.given.skills.iter().filter(|skill| offered.contains_key(&skill.name));
        let skills: String = skills.map(|skill| format!("\n- {}: {}", skill.name, skill.description)).collect();
        let roles: String =
            session.given.roles.get().iter().map(|role| format!("\n- {}: {}", role.name, role.description)).collect();
        let (zones, can_answer) = (guard.zones(), session.journal.host.can_answer());
        let can_present = can_answer && tools.roster.offers(PLAN_TOOL, &guard);
        let presenting =
            if can_present { " When the plan is written, call ExitPlanMode to have it approved." } else { "" };
        [
            (Topic::Brief, launch.brief.clone().filter(|_| session.member.is_none()).unwrap_or_default()),
            (Topic::BriefAddition, session.crewmate_brief().or(launch.brief_addition.clone()).unwrap_or_default()),
            (Topic::OwnRole, session.role_brief()),
            (Topic::Tools, tools.roster.beyond(listed, &guard)),
            (Topic::Skills, if skills.is_empty() { skills } else { format!("# Skills{skills}") }),
            (
                Topic::Roles,
                if tools.roster.offers(LAUNCH_TOOL, &guard) {
                    format!("# Roles for Agent{roles}")
                } else {
                    String::new()
                },
            ),
            (Topic::Instructions, self.instructions.iter().map(instruction).collect::<Vec<_>>().join("\n\n")),
            (Topic::Place, place(&session.place(), zones, tools.worktrees.current())),
            (
                Topic::Mode,
                permissions(guard.mode(), can_answer, launch.kind, &zones.plan, session.config().lean) + presenting,
            ),
            (Topic::Date, format!("Today is {} (UTC).", clock::date(session.journal.now()))),
            (Topic::Memory, session.memory_pages().facts),
            (Topic::Contract, session.contract_brief()),
        ]
        .map(|(topic, text)| {
            // A debug session has no folder, and its own prompt says what it may do.
            let is_moot = matches!(topic, Topic::Place | Topic::Mode) && session.debugs().is_some();
            masked(session, topic, if is_moot { "" } else { &text })
        })
        .into()
    }
}

fn masked(session: &Session, topic: Topic, text: &str) -> (Topic, Option<String>) {
    (topic, Some(session.tools.secrets.mask(text.trim()).into_owned()).filter(|text| !text.is_empty()))
}

/// What to say when a topic that the model was told of has nothing left. A brief stands until another is given.
fn withdrawal(topic: Topic) -> Option<&'static str> {
    match topic {
        Topic::Instructions => Some("No instruction file applies now."),
        Topic::Contract => Some("No work agreement applies now."),
        Topic::Memory => Some("No project memory applies now."),
        Topic::Schema => Some("Answer in plain words again: no schema applies now."),
        Topic::Skills => Some("There are no skills now."),
        Topic::Tools => Some("Exactly the tools that the request lists are on offer."),
        Topic::Brief
        | Topic::BriefAddition
        | Topic::OwnRole
        | Topic::Roles
        | Topic::Place
        | Topic::Mode
        | Topic::Date
        | Topic::Lineage => None,
    }
}

fn place(
    folder: &Path,
    Zones { project, checkout, scratch, is_isolated, .. }: &Zones,
    worktree: Option<Worktree>,
) -> String {
    let repository = match worktree {
        Some(worktree) => format!("a git worktree with the branch {}", worktree.branch),
        None if !project.join(".git").exists() => "not in git".to_owned(),
        None if folder == project => "a git repository".to_owned(),
        None => format!("in the git repository {}", project.display()),
    };
    let apart = checkout.as_ref().map(|main| {
        format!(
            "\nWork here, and leave the main checkout {} as it is. Linked dependency folders are shared with it.",
            main.display()
        )
    });
    let commit = " You can change only this worktree. Commit what you change, and do not push.";
    let apart = apart.map(|apart| if *is_isolated { apart + commit } else { apart });
    let (folder, system, scratch, apart) =
        (folder.display(), std::env::consts::OS, scratch.display(), apart.unwrap_or_default());
    format!(
        "# This session\nFolder: {folder} ({repository}, on {system}){apart}\nPut temporary files in {scratch}, which is emptied when the session ends."
    )
}

fn permissions(mode: Mode, can_answer: bool, kind: Kind, plan: &Path, is_lean: bool) -> String {
    let needs_leave = match mode {
        Mode::Default | Mode::DontAsk => "Changes to files, and commands that do more than read the project,",
        Mode::Implement if is_lean => {
            "Commands are sandboxed. Leaving the sandbox, pushing and changes outside the project"
        }
        Mode::Implement => {
            "Commands run in a sandbox, if there is one: no network, and writes only to the project, temporary folders \
             and package caches. If one needs more, give Bash a `reason` and a `sandbox` list: \"network\", folders to \
             write, or \"off\". That, pushing, rewriting history and changes outside the project"
        }
        Mode::Flow => "Pushing, rewriting history, publishing, sudo and changes outside the project",
        Mode::Sovereign | Mode::Apollo => "",
    };
    let permissions = match mode {
        Mode::Sovereign => String::new(),
        Mode::Apollo if plan.as_os_str().is_empty() => {
            "You are read-only: a call that would change anything is refused. ".to_owned()
        }
        Mode::Apollo => {
            format!("You are planning: read and search, change nothing, and write your plan to {}. ", plan.display())
        }
        _ if can_answer && mode != Mode::DontAsk => format!("{needs_leave} wait for the user's approval. "),
        _ => format!("{needs_leave} are refused unless a rule allows them; try the call to find out. "),
    };
    let questions = if kind == Kind::Oculus {
        "The user is at the screen and may be away for a while, so a slow answer does not mean that no one is there. Ask only what is theirs to decide."
    } else if can_answer {
        "Ask the user only what is theirs to decide."
    } else {
        "No one can answer questions while you work: decide sensibly, and state your assumptions."
    };
    format!("{permissions}{questions}")
}
