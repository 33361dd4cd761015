//! What a role means for the agent that has it: a crewmate, or a session that was started with `--agent`.

use cinnabar_config::{Loader, Places, Role};
use cinnabar_models::Catalogue;
use cinnabar_protocol::{
    Mode,
    role::{Badge, Card, Source},
};
use cinnabar_session::{
    Config, Record, Rule,
    crew::{Persona, Rights},
};
use cinnabar_tools::{Access, Roster, Verdict};

use crate::{
    Launch, Refusal, Session,
    commands::markdown::{code, list},
    crew::narrower,
};

/// A lean session has no Agent tool, and so reads no roles unless it runs as one.
pub fn load(loader: &mut Loader<'_>, launch: &Launch, config: &Config) -> Vec<Role> {
    let is_unused = config.lean && config.toolset.is_none() && config.agent.is_none() && launch.agent.is_none();
    if is_unused { Vec::new() } else { loader.roles(launch.roles.as_ref()) }
}

/// Those of a role's tools that are `offered`. Roles that were written for other agents name some that do not exist.
pub fn tools_within(own: Option<&[String]>, offered: Option<Vec<String>>) -> Option<Vec<String>> {
    let is_offered = |tool: &&String| {
        Roster::is_tool(tool) && offered.iter().all(|names| names.iter().any(|name| name.eq_ignore_ascii_case(tool)))
    };
    own.map(|tools| tools.iter().filter(is_offered).cloned().collect()).or(offered)
}

pub fn deny_rules(role: &str, rights: &Rights) -> anyhow::Result<Vec<Rule>> {
    let source = format!("the role {role}");
    rights.denied.iter().map(|rule| Rule::parse(rule, &source).map_err(anyhow::Error::msg)).collect()
}

/// All in a role's definition that has no effect.
fn unused(role: &Role) -> Vec<String> {
    let denied = role.denied.iter().filter_map(|rule| Rule::parse(rule, "").ok());
    let rules = denied.filter(|rule| Roster::misnamed(rule).is_some()).map(|rule| format!("the rule {rule}"));
    let tools =
        role.tools.iter().flatten().filter(|tool| !Roster::is_tool(tool)).map(|tool| format!("the tool {tool}"));
    role.passed_over.iter().cloned().chain(tools).chain(rules).collect()
}

pub fn card(role: &Role) -> Card {
    Card { passed_over: unused(role), ..role.card() }
}

/// A warning, unless all of a role's definition has an effect.
pub fn passed_over(role: &Role) -> Option<String> {
    let all = unused(role);
    (!all.is_empty()).then(|| format!("the role {} has what Cinnabar passes over: {}", role.name, all.join(", ")))
}

/// Makes the session the role that `--agent` names, or keeps it the one that it was.
pub fn assume(
    config: &mut Config,
    saved: Option<&Config>,
    launch: &Launch,
    roles: &[Role],
    catalogue: &Catalogue,
    warnings: &mut Vec<String>,
) -> Result<(), Refusal> {
    let named = launch.agent.as_ref().filter(|_| saved.is_none() || !launch.keep_saved);
    let named = named.map(|name| Role::named(roles, name)).transpose().map_err(Refusal::usage)?;
    let is_of_note = |role: &&Role| role.source == Source::Inline || named.is_some_and(|own| own.name == role.name);
    warnings.extend(roles.iter().filter(is_of_note).filter_map(passed_over));
    if let Some(role) = named {
        let rights =
            Rights { tools: role.tools.clone(), denied: role.denied.clone(), steps: role.steps, ..Rights::default() };
        let badge = Badge { name: role.name.clone(), color: role.color.clone() };
        let before = config.agent.replace(Box::new(Persona { badge, rights }));
        if before.as_ref().is_some_and(|before| before.rights.tools.is_some()) {
            config.toolset.clone_from(&launch.toolset);
        }
        // The user may have changed these since the session took the role.
        if before.is_none_or(|before| before.badge.name != role.name) {
            if let Some(model) = role.model.as_ref().filter(|_| launch.model.is_none()) {
                let why = |why| Refusal::usage(format!("the model of the role {}: {why}", role.name));
                config.model = catalogue.resolve_beside(model, &config.model).map_err(why)?.name();
            }
            config.effort = launch.effort.or(role.effort).or(config.effort);
            config.mode = mode_of(role, config.mode, launch, warnings);
        } else if launch.mode.is_some() {
            config.mode = mode_of(role, config.mode, launch, warnings);
        }
    }
    let Some(Persona { badge, rights }) = config.agent.as_deref() else { return Ok(()) };
    if Role::find(roles, &badge.name).is_none() {
        warnings.push(format!("the role {} is gone; the session keeps its prompt and its limits", badge.name));
    }
    config.toolset = tools_within(rights.tools.as_deref(), config.toolset.take());
    Ok(())
}

/// Only the user's own role can widen the mode, and only if no flag names one.
fn mode_of(role: &Role, otherwise: Mode, launch: &Launch, warnings: &mut Vec<String>) -> Mode {
    let Some(own) = role.mode else { return otherwise };
    let may_widen =
        role.source != Source::Project && launch.mode.is_none() && (own != Mode::Sovereign || launch.allow_sovereign);
    let (mode, name) = (if may_widen { own } else { narrower(own, otherwise) }, &role.name);
    match launch.mode {
        Some(asked) if asked != mode => warnings.push(format!("the role {name} narrows the mode to {mode}")),
        None if own != mode => warnings.push(format!("the role {name} cannot widen the mode to {own}; --mode can")),
        _ => {}
    }
    mode
}

impl Session {
    /// Reads the roles again, and returns what the user should hear of them.
    pub(crate) fn reload_roles(&self) -> Vec<String> {
        let (given, config) = (&self.given, self.config());
        let (project, folder, extensions) = (config.project.as_ref(), config.folder.as_ref(), &given.launch.extensions);
        let mut loader = Loader::new(Places { home: &given.home, project, folder, extensions });
        given.roles.set(load(&mut loader, &given.launch, &config));
        loader.warnings
    }

    pub(crate) fn persona<T>(&self, look: impl FnOnce(&Persona) -> T) -> Option<T> {
        self.journal.read(|state| state.carry.config.as_ref()?.agent.as_deref().map(look))
    }

    /// This agent's role as it is defined now.
    pub(crate) fn own_role(&self) -> Option<Role> {
        let name = self.mate().map(|mate| mate.descent.role.clone());
        let name = name.or_else(|| self.persona(|persona| persona.badge.name.clone()))?;
        Role::find(&self.given.roles.get(), &name).cloned()
    }

    /// A role gets a skill only if its model could have loaded that without asking.
    fn skill_for_role(&self, name: &str) -> Option<String> {
        let mut skills = self.skills().into_iter().filter(|(_, state)| state.is_none());
        let (skill, _) = skills.find(|(skill, _)| skill.name.eq_ignore_ascii_case(name))?;
        let verdict = self.tools.guard.get().judge("Skill", &Access::Skill(skill.name.clone()));
        let text = matches!(verdict, Verdict::Allow).then(|| cinnabar_tools::expand_skill(&skill.text, "").ok())??;
        Some(format!("\n\n# The skill {}, loaded for you\n{text}", skill.name))
    }

    pub(crate) fn missing_skills(&self, role: &Role) -> Option<String> {
        let missing = role.skills.iter().filter(|name| self.skill_for_role(name).is_none());
        let missing = Vec::from_iter(missing.map(String::as_str)).join(", ");
        (!missing.is_empty()).then(|| format!("the role {} names skills that it cannot load: {missing}", role.name))
    }

    /// The prompt of this agent's role, and its skills.
    pub(crate) fn role_brief(&self) -> String {
        let Some(role) = self.own_role() else { return String::new() };
        role.prompt + &role.skills.iter().filter_map(|name| self.skill_for_role(name)).collect::<String>()
    }

    /// What goes with the first prompt of a session that runs as a role.
    pub(crate) fn initial_prompt(&self) -> Option<String> {
        let role = self.own_role().filter(|_| self.member.is_none() && !self.journal.read(|it| it.carry.prompted))?;
        self.missing_skills(&role).into_iter().for_each(|warning| self.journal.warn(warning));
        Some(self.tools.secrets.mask(&role.initial_prompt?).into_owned())
    }

    pub(crate) fn tell_standing_rule(&self) {
        if let Some(rule) = self.own_role().and_then(|role| role.standing_rule) {
            let rule = self.tools.secrets.mask(&rule).replace("system-reminder", "system reminder");
            // It follows a crewmate's order, as it does a prompt.
            self.read_letters();
            self.journal.stage(Record::Note(format!("Your role's standing rule: {rule}")));
        }
    }

    /// The answer to `/agents`.
    pub(crate) fn roles_report(&self) -> String {
        let (mut warnings, roles) = (self.reload_roles(), self.given.roles.get());
        if roles.is_empty() {
            return "A lean session has no roles. `cinnabar roster` lists them.".to_owned();
        }
        warnings.extend(roles.iter().filter_map(passed_over));
        let line = |role: &Role| format!("{} ({}): {}", code(&role.name), role.source.words(), code(&role.description));
        list(roles.iter().map(line).chain(warnings.iter().map(|warning| format!("Warning: {}", code(warning)))))
    }
}
