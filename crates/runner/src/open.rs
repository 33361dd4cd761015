//! From a launch to a runner that is ready for a prompt. Nothing is recorded until that prompt is.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use cinnabar_config::{Loader, Places, Rules, Settings, Skill};
use cinnabar_models::Catalogue;
use cinnabar_os::{Scratch, git, path};
use cinnabar_protocol::{
    Mode, Row, SessionId,
    row::{self, Extension, Withheld},
};
use cinnabar_session::{
    Config, Record, Secrets,
    store::{Store, Summary},
    text,
};
use cinnabar_store::MemoryStore;
use cinnabar_tools::{Context, Guard, Roster, Shells, Spill, Zones};

use crate::{Host, Launch, Refusal, Runner, World, briefing::Briefing, engine::Engine, journal::Journal, locate};

const TITLE_CHARS: usize = 200;

/// What is settled before the session's own record is read.
struct Opening<'a> {
    launch: &'a Launch,
    world: &'a World,
    source: Option<SessionId>,
    folder: &'a Path,
    project: &'a Path,
    loader: Loader<'a>,
    settings: Settings,
    rules: Rules,
}

impl Runner {
    /// `warnings` gathers what the user should hear, whether or not the session opens.
    pub async fn open(
        launch: &Launch,
        world: &World,
        host: Arc<dyn Host>,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Refusal> {
        let source = locate::source(&*world.store, &launch.start, &world.folder).await?;
        let folder = &folder(source.as_ref().filter(|_| !launch.move_here), &world.folder, warnings);
        let project = git::project_root(folder);
        let mut loader = Loader::new(Places { home: &world.home, project, folder, extensions: &launch.extensions });
        let (settings, rules) =
            loader.settings(&launch.layers, &world.env, launch.settings.as_ref()).map_err(Refusal::load)?;
        let source = source.map(|summary| summary.meta.id);
        let mut opening = Opening { launch, world, source, folder, project, loader, settings, rules };
        let opened = opening.open(host).await;
        warnings.append(&mut opening.loader.warnings);
        opened
    }
}

/// A session keeps its own folder, for as long as that exists.
fn folder(source: Option<&Summary>, here: &Path, warnings: &mut Vec<String>) -> PathBuf {
    match source.and_then(|summary| summary.meta.folder.as_deref()) {
        Some(own) if Path::new(own).is_dir() => return path::resolve(Path::new(own)),
        Some(own) => {
            warnings.push(format!("the session's folder {own} is missing, so it goes on in {}", here.display()))
        }
        None => {}
    }
    here.to_owned()
}

impl Opening<'_> {
    async fn open(&mut self, host: Arc<dyn Host>) -> Result<Runner, Refusal> {
        let mut journal = self.journal(host).await?;
        match self.equip(&mut journal).await {
            Ok((engine, tools, briefing, commands)) => {
                Ok(Runner { journal, engine, tools: Arc::new(tools), briefing, commands, limits: self.launch.limits })
            }
            Err(refusal) => {
                journal.close().await;
                Err(refusal)
            }
        }
    }

    fn is_recorded(&self) -> bool {
        !self.launch.ephemeral && self.settings.records.retention_days > 0
    }

    async fn journal(&mut self, host: Arc<dyn Host>) -> Result<Journal, Refusal> {
        let (World { store: saved, clock, .. }, is_recorded) = (self.world, self.is_recorded());
        let (same, warnings) = (self.source.filter(|_| !self.launch.fork), &mut self.loader.warnings);
        if let Some(id) = same.filter(|_| is_recorded) {
            return Ok(Journal::resume(Arc::clone(saved), id, *clock, host, warnings).await?);
        }
        if !is_recorded && !self.launch.ephemeral {
            warnings.push("no record of this session is kept, since records.retentionDays is 0".into());
        }
        let store: Arc<dyn Store> = if is_recorded { Arc::clone(saved) } else { Arc::new(MemoryStore::default()) };
        // An unrecorded copy takes an id of its own too, since the original may be live in its temporary folder.
        let id = self.launch.session_id.unwrap_or_else(SessionId::generate);
        let mut journal = Journal::create(store, id, *clock, host).await?;
        journal.begin(self.source);
        if let Some(source) = self.source {
            journal.copy(&**saved, source, warnings).await?;
        }
        Ok(journal)
    }

    async fn equip(&mut self, journal: &mut Journal) -> Result<(Engine, Context, Briefing, Vec<Skill>), Refusal> {
        let (launch, mut env) = (self.launch, self.world.env.clone());
        let catalogue = Catalogue::new(&env, &self.settings.compat_provider, &self.settings.models);
        let mut secrets = catalogue.withdraw_keys(&mut env);
        let config = self.config(journal.state.carry.config.as_ref(), &catalogue).await?;
        let shells = Shells::new(env);
        let mut engine = Engine::new(journal.id(), self.world.clock, &self.settings.engine, &config, launch);
        engine.enlist(&catalogue, &config.model, launch, &self.settings.engine.backups, &mut self.loader.warnings)?;
        engine.fetch_keys(&shells, self.folder, &mut secrets).await?;

        let (instructions, skills) =
            if config.lean { Default::default() } else { (self.loader.instructions(), self.loader.skills()) };
        let (tools, withheld) = self.tools(journal, &config, shells, secrets, &skills)?;
        for rule in [&self.rules.deny, &self.rules.ask, &launch.deny].into_iter().flatten() {
            self.loader.warnings.extend(Roster::misnamed(rule));
        }
        let offered = skills.iter().filter(|skill| tools.skills.contains_key(&skill.name)).cloned().collect();
        let (brief, addition) = (launch.brief.clone(), launch.brief_addition.clone());
        let briefing =
            Briefing { brief, addition, lean: config.lean, mode: config.mode, instructions, skills: offered };
        journal.show(self.session_row(&config, &tools, withheld, &skills));
        if journal.state.carry.config.as_ref() != Some(&config) {
            journal.stage(Record::Configured(config));
        }
        let title = launch.title.as_deref().map(|title| text::headline(&tools.secrets.mask(title), TITLE_CHARS));
        if let Some(title) = title.filter(|title| journal.state.carry.title.as_ref() != Some(title)) {
            journal.stage(Record::Titled(title));
        }
        Ok((engine, tools, briefing, if launch.commands { skills } else { Vec::new() }))
    }

    /// The launch outranks the session's record, and that outranks settings.
    async fn config(&mut self, saved: Option<&Config>, catalogue: &Catalogue) -> Result<Config, Refusal> {
        let (launch, settings) = (self.launch, &self.settings);
        let model = match launch.model.as_ref().or(saved.map(|saved| &saved.model)).or(settings.engine.model.as_ref()) {
            Some(name) => catalogue.resolve(name)?,
            None => catalogue.fallback().await?,
        };
        let config = Config {
            folder: self.folder.to_string_lossy().into_owned(),
            project: self.project.to_string_lossy().into_owned(),
            model: model.name(),
            effort: launch.effort.or(saved.map_or(settings.engine.effort, |saved| saved.effort)),
            reasoning: launch.reasoning.or(saved.and_then(|saved| saved.reasoning)),
            mode: launch.mode.or(saved.map(|saved| saved.mode)).or(settings.guardrails.mode).unwrap_or(Mode::Default),
            lean: launch.lean || saved.is_some_and(|saved| saved.lean),
            toolset: launch.toolset.clone().or_else(|| saved.filter(|_| !launch.lean)?.toolset.clone()),
        };
        if let Some(saved) = saved.filter(|saved| (&saved.model, saved.effort) != (&config.model, config.effort)) {
            let engine = |config: &Config| {
                config.effort.map_or(config.model.clone(), |effort| format!("{} at {effort} effort", config.model))
            };
            self.loader.warnings.push(format!(
                "the session was on {}, and goes on with {}",
                engine(saved),
                engine(&config)
            ));
        }
        Ok(config)
    }

    fn tools(
        &self,
        journal: &Journal,
        config: &Config,
        shells: Shells,
        secrets: Secrets,
        skills: &[Skill],
    ) -> Result<(Context, Vec<Withheld>), Refusal> {
        let (home, id) = (&self.world.home, journal.id().to_string());
        let scratch = Scratch::new(&home.temp, self.project, &id);
        let retention = Duration::from_hours(24) * self.settings.records.retention_days;
        let spill = match self.is_recorded() {
            true => Spill::new(home.overflow().join(&id), Some(retention)),
            false => Spill::new(scratch.path().join("overflow"), None),
        };
        let skill_folders = skills.iter().filter_map(|skill| Some(path::resolve(&skill.path).parent()?.to_owned()));
        let own = [home.config.join("settings.json"), home.state.join("trust"), home.sessions.clone()];
        let extensions = self.launch.extensions.iter().map(|folder| folder.join("settings.json"));
        let named = self.launch.settings.as_ref().map(|inline| self.world.folder.join(&inline.source));
        let inherited = journal.state.carry.header.as_ref().and_then(|header| header.forked_from);
        let overflows =
            inherited.into_iter().chain([journal.id()]).map(|id| path::resolve(&home.overflow().join(id.to_string())));
        let zones = Zones {
            project: self.project.to_owned(),
            home: home.user.clone(),
            scratch: scratch.path().to_owned(),
            plan: path::resolve(&home.plan(&id)),
            readable: skill_folders.chain(overflows).collect(),
            protected: own.into_iter().chain(extensions).chain(named).map(|own| path::resolve(&own)).collect(),
        };
        let (allow, deny) =
            ([&self.rules.allow[..], &self.launch.allow].concat(), [&self.rules.deny[..], &self.launch.deny].concat());
        let guard = Guard::new(config.mode, zones, &allow, &self.rules.ask, &deny).map_err(Refusal::load)?;
        journal.state.carry.grants.iter().try_for_each(|rule| guard.grant(rule)).map_err(Refusal::load)?;

        let mut skills: Vec<&Skill> = skills.iter().filter(|skill| !skill.by_hand_only).collect();
        let mut roster =
            Roster::new(config.lean, config.toolset.as_deref(), !skills.is_empty()).map_err(Refusal::usage)?;
        let mut withheld = Vec::new();
        roster.retain(|tool| {
            let rule = guard.withholds(tool);
            withheld.extend(rule.map(|rule| Withheld {
                tool: tool.to_owned(),
                rule: rule.to_string(),
                source: rule.source.clone(),
            }));
            rule.is_none()
        });
        skills.retain(|_| roster.names().contains(&"Skill"));
        let skills = skills.into_iter().map(|skill| (skill.name.clone(), skill.path.clone())).collect();
        Ok((
            Context { folder: self.folder.to_owned(), roster, guard, shells, scratch, spill, secrets, skills },
            withheld,
        ))
    }

    fn session_row(&self, config: &Config, tools: &Context, tools_withheld: Vec<Withheld>, skills: &[Skill]) -> Row {
        let skills: Vec<String> = skills.iter().map(|skill| skill.name.clone()).collect();
        let extension = |folder: &PathBuf| {
            let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            Extension { id: name.clone(), name, path: folder.display().to_string() }
        };
        Row::Session(Box::new(row::Session {
            schema: row::SCHEMA,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            resume_of: self.source,
            cwd: config.folder.clone(),
            model: config.model.clone(),
            mode: config.mode,
            tools: tools.roster.names().into_iter().map(str::to_owned).collect(),
            tools_withheld,
            mcp_servers: Vec::new(),
            commands: if self.launch.commands { skills.clone() } else { Vec::new() },
            agents: Vec::new(),
            skills,
            extensions: self.launch.extensions.iter().map(extension).collect(),
        }))
    }
}
