//! Which tools a session offers, and the way from a model's call to something that can run.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::{Context as _, Result, bail};
use cinnabar_protocol::{Mode, row::Withheld, standing::PLAN_TOOL};
use cinnabar_session::{Call, Rule, ToolSpec, text};
use serde_json::{Map, Value};

use crate::{
    Access, Action, Guard, Prepared, Servers, Swap, View,
    conversation::CONTRACT_TOOL,
    external::ServerCall,
    table::{SEARCH, TOOLS, Tier, Tool},
};

/// The servers' tools are listed while they take no more of each request than this.
const LISTED_SERVER_BYTES: usize = 8000;
/// Past this many, deferred tools are named without their purposes.
const DESCRIBED_TOOLS: usize = 45;
/// Every request pays for a purpose, and these names say theirs.
const SELF_EVIDENT: [&str; 9] = [
    "SendMessage",
    "Sleep",
    "TaskStop",
    "ExitWorktree",
    "ContextLeft",
    "CronList",
    "CronDelete",
    "mcp__cinnabar__lease_release",
    "mcp__cinnabar__lease_list",
];

/// For a model that is told of a tool in text.
pub(crate) fn definition(tool: &ToolSpec) -> String {
    format!("{}: {}\nInput: {}", tool.name, tool.description, tool.schema)
}

/// What decides which tools a session offers.
pub struct Needs<'a> {
    pub lean: bool,
    /// The exact roster.
    pub toolset: Option<&'a [String]>,
    /// With only the built-in ones, Skill is deferred.
    pub has_skills: bool,
    pub is_in_git: bool,
    pub has_memory: bool,
    pub can_answer: bool,
    pub is_crewmate: bool,
    /// `None` if there are no MCP servers.
    pub servers: Option<Arc<dyn Servers>>,
}

/// The tools that a session offers, unless a deny rule withholds them.
pub struct Roster {
    tools: Vec<&'static Tool>,
    toolset: Option<Vec<String>>,
    can_answer: bool,
    is_crewmate: bool,
    lists_skill: bool,
    switched_off: Swap<Vec<&'static str>>,
    has_contract: AtomicBool,
    servers: Option<Arc<dyn Servers>>,
}

pub(crate) fn built_in(name: &str) -> Option<&'static Tool> {
    TOOLS.iter().find(|tool| tool.name.eq_ignore_ascii_case(name))
}

impl Roster {
    pub fn new(
        Needs { lean, toolset, has_skills, is_in_git, has_memory, can_answer, is_crewmate, servers }: Needs<'_>,
    ) -> Result<Self> {
        let is_wanted = |tool: &&Tool| match toolset {
            _ if tool.tier == Tier::Debugging => false,
            _ if ["Retain", "Recall"].contains(&tool.name) && (lean || !has_memory) => false,
            _ if is_crewmate && tool.tier == Tier::Crew => true,
            // A crewmate stays where it was put, and has no plan of its own to present.
            _ if is_crewmate && (tool.name.ends_with("Worktree") || tool.name == PLAN_TOOL) => false,
            _ if is_crewmate && tool.name == crate::crew::WORKFLOW_TOOL => false,
            // A schedule would outlast it, and the limits of its role.
            _ if is_crewmate && tool.name.starts_with("Cron") => false,
            Some(names) => names.iter().any(|name| name.eq_ignore_ascii_case(tool.name)),
            None if lean => tool.tier == Tier::Lean || (tool.name == SEARCH && servers.is_some()),
            None if tool.name.ends_with("Worktree") => is_in_git,
            None => true,
        };
        if let Some(unknown) = toolset.into_iter().flatten().find(|name| !Self::is_tool(name)) {
            let names = TOOLS.iter().filter(|tool| tool.tier != Tier::Debugging).map(|tool| tool.name);
            let names = Vec::from_iter(names).join(", ");
            bail!("--toolset names `{unknown}`, which is not a tool; the tools are {names}");
        }
        Ok(Self {
            tools: TOOLS.iter().filter(is_wanted).collect(),
            toolset: toolset.map(<[String]>::to_vec),
            can_answer,
            is_crewmate,
            lists_skill: has_skills || toolset.is_some(),
            switched_off: Swap::new(Vec::new()),
            has_contract: AtomicBool::new(false),
            servers,
        })
    }

    /// A debug session's: InspectSession, and the tools of these servers.
    pub fn for_debugging(self, servers: Arc<dyn Servers>) -> Self {
        let tools = TOOLS.iter().filter(|tool| tool.tier == Tier::Debugging).collect();
        Self { tools, toolset: None, servers: Some(servers), ..self }
    }

    pub fn is_tool(name: &str) -> bool {
        built_in(name).is_some() || name.starts_with("mcp__")
    }

    /// Offers every tool again but these.
    pub fn switch_off(&self, names: Vec<&'static str>) {
        self.switched_off.set(names);
    }

    pub fn offer_contract(&self, is_offered: bool) {
        self.has_contract.store(is_offered, Ordering::Relaxed);
    }

    /// A warning, if a rule can never apply because it names no tool.
    pub fn misnamed(rule: &Rule) -> Option<String> {
        let is_known = Self::is_tool(&rule.tool) || rule.tool.contains('*');
        let hint = || text::did_you_mean(&rule.tool, TOOLS.iter().map(|tool| tool.name));
        (!is_known).then(|| format!("the rule {rule} in {} names no tool{}", rule.source, hint()))
    }

    pub fn withheld(&self, guard: &Guard) -> Vec<Withheld> {
        let withheld = |tool: &&Tool| {
            let rule = guard.withholds(tool.name)?;
            Some(Withheld { tool: tool.name.to_owned(), rule: rule.to_string(), source: rule.source.clone() })
        };
        self.tools.iter().filter_map(withheld).collect()
    }

    pub fn offers(&self, name: &str, guard: &Guard) -> bool {
        if (name == PLAN_TOOL && guard.mode() != Mode::Apollo) || self.switched_off.get().contains(&name) {
            return false;
        }
        if name == CONTRACT_TOOL && !self.has_contract.load(Ordering::Relaxed) {
            return false;
        }
        let is_named = || self.toolset.as_ref().is_none_or(|names| names.iter().any(|named| named == name));
        let is_served = || is_named() && self.servers.as_ref().is_some_and(|servers| servers.may_offer(name));
        (self.tools.iter().any(|tool| tool.name == name) || is_served()) && guard.withholds(name).is_none()
    }

    /// Each tool, and whether it is for requests to list.
    pub fn offered(&self, guard: &Guard) -> Vec<(ToolSpec, bool)> {
        let is_listed = |tier| match tier {
            Tier::Lean | Tier::Everyday | Tier::Debugging => true,
            Tier::Asking => self.can_answer,
            Tier::Crew => self.is_crewmate,
            Tier::Deferred => false,
        };
        let served: Vec<ToolSpec> =
            self.servers.iter().flat_map(|servers| servers.tools()).map(|tool| tool.spec).collect();
        let is_small = served.iter().map(|spec| definition(spec).len()).sum::<usize>() <= LISTED_SERVER_BYTES;
        let all = self
            .tools
            .iter()
            .map(|tool| (tool.spec(), is_listed(tool.tier) && (self.lists_skill || tool.name != "Skill")))
            .chain(served.into_iter().map(|spec| (spec, is_small)));
        let can_defer = self.offers(SEARCH, guard);
        all.filter(|(spec, _)| self.offers(&spec.name, guard))
            .map(|(spec, listed)| (spec, listed || !can_defer))
            .collect()
    }

    pub fn names(&self, guard: &Guard) -> Vec<String> {
        self.offered(guard).into_iter().map(|(spec, _)| spec.name).collect()
    }

    /// What the model must be told beyond `listed`, the tools that its requests list.
    pub fn beyond(&self, listed: &[ToolSpec], guard: &Guard) -> String {
        let is_listed = |name: &str| listed.iter().any(|spec| spec.name == name);
        let is_of_use = |name: &str| self.can_answer || built_in(name).is_none_or(|tool| tool.tier != Tier::Asking);
        let can_search = is_listed(SEARCH) && self.offers(SEARCH, guard);
        let more: Vec<ToolSpec> = self
            .offered(guard)
            .into_iter()
            .map(|(spec, _)| spec)
            .filter(|spec| !is_listed(&spec.name) && is_of_use(&spec.name))
            .collect();
        let describe = |tool: &ToolSpec| match text::headline(
            tool.description.split_inclusive(". ").next().unwrap_or_default(),
            150,
        ) {
            _ if !can_search => format!("\n- {}", definition(tool)),
            _ if more.len() > DESCRIBED_TOOLS || SELF_EVIDENT.contains(&&tool.name[..]) => format!("\n- {}", tool.name),
            purpose => format!("\n- {}: {purpose}", tool.name),
        };
        let connecting = self.servers.iter().flat_map(|servers| servers.connecting());
        let more: String = more
            .iter()
            .map(describe)
            .chain(connecting.map(|server| format!("\n- the tools of {server}, which is connecting")))
            .collect();
        let gone: Vec<&str> =
            listed.iter().map(|spec| &spec.name[..]).filter(|name| !self.offers(name, guard)).collect();
        let sections = [
            (!more.is_empty()).then(|| format!("# More tools{more}")),
            (!gone.is_empty()).then(|| format!("These tools are switched off: {}.", gone.join(", "))),
        ];
        sections.into_iter().flatten().collect::<Vec<_>>().join("\n")
    }

    pub(crate) async fn servers_settled(&self) {
        if let Some(servers) = &self.servers {
            servers.settled().await;
        }
    }

    /// Checks a call. One made through ToolSearch becomes a call of the tool that it names, rules and all.
    pub fn prepare(&self, call: &Call, view: &View) -> Result<Prepared> {
        if let Some(broken) = &call.broken {
            text::check_nesting(broken.as_bytes()).or_else(|why| bail!("Not run: the input {why}."))?;
            let why = serde_json::from_str::<Map<String, Value>>(broken).err().context("the input is broken")?;
            bail!(
                "Not run: the input is not a JSON object ({why}). Send it again; if it was cut off, in smaller parts."
            );
        }
        let input = call.input();
        let is_relay = call.name.eq_ignore_ascii_case(SEARCH) && self.offers(SEARCH, &view.context.guard.get());
        let (name, mut input) =
            match input.get("tool").and_then(Value::as_str).filter(|name| is_relay && !name.is_empty()) {
                Some(name) => {
                    (name.to_owned(), input.get("input").and_then(Value::as_object).cloned().unwrap_or_default())
                }
                None => (call.name.clone(), input),
            };
        if built_in(&name).is_some_and(|tool| tool.tier == Tier::Asking) {
            // Only the user answers.
            input.shift_remove("answers");
        }
        self.check(&name, input, view)
    }

    /// Checks input for the tool of that name.
    pub fn check(&self, name: &str, input: Map<String, Value>, view: &View) -> Result<Prepared> {
        let (guard, tool) = (view.context.guard.get(), built_in(name));
        let name = tool.map_or(name, |tool| tool.name);
        if self.switched_off.get().contains(&name) {
            bail!("{name} is switched off in this session. Do the work yourself.");
        }
        // A tool that a rule withholds goes on to the guard, which names the rule.
        if !self.offers(name, &guard) && guard.withholds(name).is_none() {
            bail!(
                "There is no tool named {}. Use one of: {}.",
                text::headline(name, 64),
                self.names(&guard).join(", ")
            );
        }
        match (tool, &self.servers) {
            (Some(tool), _) => Prepared::built_in(tool, input, view),
            (None, servers) => {
                let servers = Arc::clone(servers.as_ref().context("There are no MCP servers.")?);
                let action = Box::new(ServerCall { servers, name: name.to_owned(), input: input.clone() });
                let is_debugging = self.tools.iter().any(|tool| tool.tier == Tier::Debugging);
                let access = match action.access(view)? {
                    Access::Server { read_only: false } if is_debugging => Access::Publish,
                    access => access,
                };
                Ok(Prepared { tool: name.to_owned(), input, access, action, confinement: None, veil: Arc::default() })
            }
        }
    }
}
