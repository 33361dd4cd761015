//! From a launch to a runner that is ready for a prompt. Nothing is recorded until its first commit.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use cinnabar_config::{Crew, Loader, Places, Role, Rules, Settings, Skill};
use cinnabar_mcp::{Hub, HubOptions};
use cinnabar_models::Catalogue;
use cinnabar_os::{Env, Scratch, git, path};
use cinnabar_protocol::{
    Kind, Mode, SessionId,
    crew::{SpawnSwitches, SwitchSource, SwitchState},
};
use cinnabar_session::{
    Config, Record, Secrets,
    store::{Store, Summary},
    text,
};
use cinnabar_store::MemoryStore;
use cinnabar_tools::{
    Changes, Context, Needs, Roster, Shells, Spill, Swap, Zones,
    sandbox::Sandbox,
    worktrees::{Name, Worktrees},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Host, Launch, Refusal, Runner, Session, World,
    briefing::Briefing,
    debugger::{self, Direct},
    journal::Journal,
    launch::Heritage,
    locate, points, roles,
    servers::{RoleServers, Served},
    session::{self, Given},
    worktree::{self, Wish},
};

const TITLE_CHARS: usize = 200;
const NOTICE_DEADLINE: Duration = Duration::from_mins(3);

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
    /// `halt` ends the running turn and starts no other. `warnings` is left with what the user should hear, if the
    /// session does not open.
    pub async fn open(
        launch: &Launch,
        world: &World,
        host: Arc<dyn Host>,
        halt: CancellationToken,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Refusal> {
        let source = locate::source(&*world.store, &launch.start, &world.folder).await?;
        let is_debugging = source.as_ref().map_or(launch.debugging.is_some(), |source| source.meta.debugs.is_some());
        let confined = is_debugging.then(|| debugger::confined(launch, warnings));
        let launch = confined.as_ref().unwrap_or(launch);
        let name = launch.worktree.as_deref().map(Name::parse).transpose().map_err(Refusal::usage)?;
        let own = own_folder(source.as_ref().filter(|_| !launch.move_here), &world.folder, warnings);
        let (folder, launched_in) = worktree::in_checkout(own.as_ref().unwrap_or(&world.folder));
        let folder = &folder;
        // A session that only comes back, or takes another's place, stays where that one was.
        let wish = match &launch.heritage {
            Some(heritage) => {
                Wish { launched_in: None, name: name.filter(|_| heritage.worktree.is_none() && !launch.keep_saved) }
            }
            None => Wish { launched_in, name: name.filter(|_| source.is_none() || !launch.keep_saved) },
        };
        let project = git::project_root(folder);
        let mut loader = Loader::new(Places { home: &world.home, project, folder, extensions: &launch.extensions });
        let (settings, rules) =
            loader.settings(&launch.layers, &world.env, launch.settings.as_ref()).map_err(Refusal::load)?;
        let source = source.map(|summary| summary.meta.id);
        let mut opening = Opening { launch, world, source, folder, project, loader, settings, rules };
        let opened = opening.open(wish, host, halt).await;
        warnings.append(&mut opening.loader.warnings);
        opened.map(|runner| Self { warnings: std::mem::take(warnings), ..runner })
    }
}

/// A session keeps its own folder, for as long as that exists.
fn own_folder(source: Option<&Summary>, here: &Path, warnings: &mut Vec<String>) -> Option<PathBuf> {
    match source.and_then(|summary| summary.meta.folder.as_deref()) {
        Some(own) if Path::new(own).is_dir() => return Some(path::resolve(Path::new(own))),
        Some(own) => {
            warnings.push(format!("the session's folder {own} is missing, so it goes on in {}", here.display()))
        }
        None => {}
    }
    None
}

/// A session keeps those that it began with, except for as long as it runs in a worker.
pub(crate) fn switches(crew: &Crew, saved: Option<&Config>, is_worker: bool) -> SpawnSwitches {
    let one = |is_set: bool, saved: Option<SwitchState>| match saved.filter(|saved| saved.source != SwitchSource::Env) {
        _ if is_worker && !crew.while_backgrounded => SwitchState { on: false, source: SwitchSource::Env },
        Some(saved) => saved,
        None if is_set => SwitchState::default(),
        None => SwitchState { on: false, source: SwitchSource::BootMenu },
    };
    SpawnSwitches {
        subagents: one(crew.enabled, saved.map(|saved| saved.switches.subagents)),
        workflows: one(crew.workflows, saved.map(|saved| saved.switches.workflows)),
    }
}

fn notice_deadline(env: &Env) -> Result<Duration, Refusal> {
    let Some((name, millis)) = env.behaviour("NOTICE_DEADLINE_MS") else { return Ok(NOTICE_DEADLINE) };
    millis
        .trim()
        .parse()
        .map(Duration::from_millis)
        .map_err(|_| Refusal::usage(format!("{name} must be a number of milliseconds")))
}

impl Opening<'_> {
    async fn open(&mut self, mut wish: Wish, host: Arc<dyn Host>, halt: CancellationToken) -> Result<Runner, Refusal> {
        let journal = self.journal(host).await?;
        let (tools, hub, given) = match self.equip(&journal).await {
            Ok(equipment) => equipment,
            Err(refusal) => {
                journal.close().await;
                return Err(refusal);
            }
        };
        let session = Arc::new(Session::new(journal, tools, hub, Arc::new(given), None, halt));
        let is_new = self.source.is_none() && self.launch.heritage.is_none() && wish.launched_in.is_none();
        if is_new && wish.name.is_none() && session.own_role().is_some_and(|role| role.is_isolated) {
            wish.name = Name::parse("").ok();
        }
        let instructions = if session.config().lean { Vec::new() } else { self.loader.instructions() };
        let briefing = Briefing::new(instructions, self.project, self.folder, &self.loader.warnings);
        let mut runner = Runner::new(session, briefing);
        let followed = runner
            .session
            .halt
            .run_until_cancelled(runner.engine.follow(&runner.session, &mut self.loader.warnings))
            .await;
        let ready = match followed.unwrap_or_else(|| Err(Refusal::load("stopped while waiting for the keyCommand"))) {
            Ok(()) if runner.session.debugs().is_some() => {
                debugger::await_servers(&runner.session, self.source.is_none()).await
            }
            // Last, so that a launch that is refused for another reason leaves no worktree.
            Ok(()) => runner.session.take_place(wish, &mut self.loader.warnings).await,
            refused => refused,
        };
        runner.session.open_compaction();
        runner.session.open_memory();
        runner.session.open_crew();
        runner.session.tools.schedules.fill(Arc::downgrade(&runner.session) as _);
        let ready = match ready {
            Ok(()) => runner.session.open_checkpoints(&mut self.loader.warnings).await,
            refused => refused,
        };
        if let Err(refusal) = ready {
            runner.close().await;
            return Err(refusal);
        }
        Ok(runner)
    }

    fn is_recorded(&self) -> bool {
        !self.launch.ephemeral && self.settings.records.retention_days > 0
    }

    async fn journal(&mut self, host: Arc<dyn Host>) -> Result<Journal, Refusal> {
        let (World { store: saved, clock, .. }, is_recorded) = (self.world, self.is_recorded());
        let (same, warnings) = (self.source.filter(|_| !self.launch.fork), &mut self.loader.warnings);
        let cut = match (&self.launch.replay_to, self.source) {
            (Some(message), Some(source)) => points::cut_after(&**saved, source, message).await?,
            (Some(_), None) => return Err(Refusal::usage("--replay-to needs a session to resume")),
            (None, Some(source)) if let Some(prompt) = &self.launch.replay_before => {
                points::cut_before(&**saved, source, prompt).await?
            }
            (None, _) => None,
        };
        if let Some(id) = same.filter(|_| is_recorded) {
            let journal = Journal::resume(Arc::clone(saved), id, *clock, host, warnings).await?;
            if let Some(cut) = cut
                && let Err(error) = points::rewind(&journal, cut).await
            {
                journal.close().await;
                return Err(error.into());
            }
            return Ok(journal);
        }
        if !is_recorded && !self.launch.ephemeral {
            warnings.push("no record of this session is kept, since records.retentionDays is 0".into());
        }
        let store: Arc<dyn Store> = if is_recorded { Arc::clone(saved) } else { Arc::new(MemoryStore::default()) };
        // An unrecorded copy takes an id of its own too, since the original may be live in its temporary folder.
        let id = self.launch.session_id.unwrap_or_else(SessionId::generate);
        let worktrees = Worktrees::new(self.project, self.world.env.clone(), None);
        let site = self.launch.fork_into.as_ref().map(|name| worktree::named(&worktrees, name));
        let site = site.transpose().map_err(Refusal::load)?;
        let journal = Journal::create(store, id, *clock, host).await?;
        let inherited = self.launch.heritage.as_ref().and_then(|heritage| heritage.owner.clone());
        journal.begin(self.source, inherited.or(self.launch.owner.clone()));
        if let Some(Heritage { config, rules, worktree, .. }) = self.launch.heritage.clone() {
            for record in [Record::Configured(config), Record::Ruled(rules), Record::Moved(worktree)] {
                journal.stage(record);
            }
        }
        if let Some(source) = self.source {
            journal.copy(&**saved, source, cut, warnings).await?;
        }
        site.into_iter().for_each(|worktree| journal.stage(Record::Moved(worktree)));
        Ok(journal)
    }

    async fn equip(&mut self, journal: &Journal) -> Result<(Context, Hub, Given), Refusal> {
        let (launch, mut env) = (self.launch, self.world.env.clone());
        let catalogue = Catalogue::new(&env, &self.settings.compat_provider, &self.settings.models.specs);
        let secrets = crate::keys::withdraw(&catalogue, &self.world.home, &mut env);
        if let Some(debugging) = launch.debugging.as_ref().filter(|_| self.source.is_none()) {
            debugger::bind(journal, debugging, self.world).await?;
        }
        let carry = journal.read(|state| state.carry.clone());
        debugger::check_binding(&carry)?;
        let saved = carry.settled_config().filter(|saved| !saved.model.is_empty());
        let mut config = self.config(saved.as_ref(), &catalogue).await?;
        let roles = roles::load(&mut self.loader, launch, &config);
        roles::assume(&mut config, saved.as_ref(), launch, &roles, &catalogue, &mut self.loader.warnings)?;
        let mut rules = std::mem::take(&mut self.rules);
        rules.allow.extend_from_slice(&launch.allow);
        rules.deny.extend_from_slice(&launch.deny);
        self.loader.warnings.extend(rules.deny.iter().chain(&rules.ask).filter_map(Roster::misnamed));
        if let Some(agent) = &config.agent {
            rules.deny.extend(roles::deny_rules(&agent.badge.name, &agent.rights).map_err(Refusal::load)?);
        }
        if config.lean {
            self.settings.events = Default::default();
        }
        self.loader.warnings.extend(crate::hooks::misnamed(&self.settings.events.hooks));

        let (home, manual) = (&self.world.home, self.world.manual);
        let skills = if config.lean { Vec::new() } else { Skill::with_built_in(self.loader.skills(), manual) };
        let scratch = Scratch::new(&home.temp, self.project, &journal.id().to_string());
        let zones = self.zones(journal.id(), carry.header.and_then(|header| header.forked_from), &scratch, &skills);
        let guard = session::guard(config.mode, zones, &rules, &carry.rules).map_err(Refusal::load)?;
        let ask_expiry = crate::minutes(&env, "PERMISSION_ASK_EXPIRY_MINUTES")?;
        let notice_deadline = notice_deadline(&env)?;
        let own_role = config.agent.as_ref().map(|agent| &agent.badge.name[..]);
        let (hub, role_servers) = self.hub(&mut env, journal, &secrets, &roles, own_role)?;
        let roster = Roster::new(Needs {
            lean: config.lean,
            toolset: config.toolset.as_deref(),
            has_skills: skills.iter().any(Skill::needs_listed_tool),
            is_in_git: self.project.join(".git").exists(),
            has_memory: self.settings.memory.enabled && self.is_recorded(),
            can_answer: journal.host.can_answer(),
            is_crewmate: false,
            servers: Served::by([&hub]),
        });
        let retention = Duration::from_hours(24) * self.settings.records.retention_days;
        let mut roster = roster.map_err(Refusal::usage)?;
        if carry.binding.is_some() {
            roster = roster.for_debugging(Arc::new(Direct(Served(vec![hub.clone()]))));
        }
        let tools = Context {
            folder: self.folder.to_owned(),
            roster,
            guard: Swap::new(guard),
            worktrees: Worktrees::new(self.project, env.clone(), self.settings.workspace.worktree.prepare.take()),
            services: cinnabar_tools::services::Services::new(home, self.project),
            shells: Shells::new(env.clone(), self.world.clock),
            conversation: Default::default(),
            memory: Default::default(),
            crew: Default::default(),
            schedules: Default::default(),
            spill: match self.is_recorded() {
                true => Spill::new(home.overflow().join(journal.id().to_string()), Some(retention)),
                false => Spill::new(scratch.path().join("overflow"), None),
            },
            scratch,
            secrets,
            skills: Swap::new(Default::default()),
            editor: Arc::clone(&journal.host).editor(),
            changes: Changes::default(),
        };
        if carry.config.as_ref() != Some(&config) {
            journal.stage(Record::Configured(config));
        }
        if carry.deferred.is_some() {
            journal.stage(Record::Deferred(None));
        }
        let title = launch.title.as_deref().map(|title| text::headline(&tools.secrets.mask(title), TITLE_CHARS));
        title
            .filter(|title| carry.title.as_ref() != Some(title))
            .into_iter()
            .for_each(|title| journal.stage(Record::Titled(title)));
        let (engine, recovered) =
            (std::mem::take(&mut self.settings.engine), carry.queue.into_iter().map(|queued| queued.id).collect());
        let (title_model, home) = (self.settings.models.slots.title.take(), home.clone());
        let (launch, resume_of, opened) = (launch.clone(), self.source, Instant::now());
        Ok((
            tools,
            hub,
            Given {
                launch,
                resume_of,
                catalogue,
                engine,
                rules,
                skills,
                roles: Swap::new(roles),
                role_servers,
                ask_expiry,
                notice_deadline,
                recovered,
                opened,
                title_model,
                home,
                env,
                clock: self.world.clock,
                switches: Swap::new(crate::commands::config::Switches::of(&self.settings)),
                settings: std::mem::take(&mut self.settings),
                saved: Arc::clone(&self.world.store),
            },
        ))
    }

    /// The servers start to connect now, and nothing waits for them. Those of other roles wait for their crewmates.
    fn hub(
        &mut self,
        env: &mut Env,
        journal: &Journal,
        secrets: &Secrets,
        roles: &[Role],
        own_role: Option<&str>,
    ) -> Result<(Hub, RoleServers), Refusal> {
        let only_named = self.launch.only_these_servers || self.launch.lean;
        let binding = journal.read(|state| state.carry.binding.clone());
        let mut servers = match &binding {
            Some(binding) => {
                debugger::chosen_servers(&mut self.loader, &self.world.env, &binding.servers, self.source.is_none())?
            }
            None => {
                self.loader.mcp_servers(&self.world.env, &self.launch.servers, only_named).map_err(Refusal::usage)?
            }
        };
        let with_servers = roles.iter().filter(|role| !role.servers.is_empty() && !only_named && binding.is_none());
        let mut of_roles: RoleServers =
            with_servers.map(|role| (role.name.clone(), self.loader.role_servers(&self.world.env, role))).collect();
        for (name, server) in own_role.and_then(|role| of_roles.remove(role)).unwrap_or_default() {
            servers.entry(name).or_insert(server);
        }
        let all = of_roles.values().chain([&servers]).flat_map(|servers| servers.values());
        all.flat_map(|server| server.secrets()).for_each(|secret| secrets.add(secret));
        of_roles.values_mut().for_each(|own| own.retain(|name, _| !servers.contains_key(name)));
        // A key is kept from commands under whatever name it has.
        env.remove_values(|value| secrets.are_in(value));
        let secrets = secrets.clone();
        let options = HubOptions {
            env: env.clone(),
            folder: self.folder.to_owned(),
            state: self.world.home.state.clone(),
            on_secret: Arc::new(move |secret: &str| secrets.add(secret)),
            elicitor: Arc::clone(&journal.host).elicitor(),
        };
        Ok((Hub::start(servers, options), of_roles))
    }

    /// The launch outranks the session's record, and that outranks settings.
    async fn config(&mut self, saved: Option<&Config>, catalogue: &Catalogue) -> Result<Config, Refusal> {
        let (launch, settings) = (self.launch, &self.settings);
        let kept = saved.filter(|_| launch.keep_saved);
        let named = launch.model.as_ref().filter(|_| kept.is_none());
        let own = saved.filter(|_| named.is_none()).map(|saved| catalogue.resolve(&saved.model));
        let (model, unusable) = match own {
            Some(Ok(model)) => (model, None),
            // Someone at a screen can choose again, and a program cannot.
            Some(Err(why)) if launch.kind == Kind::Headless => return Err(why.into()),
            other => match launch.model.as_ref().or(settings.engine.model.as_ref()) {
                Some(name) => (catalogue.resolve(name)?, other.and_then(Result::err)),
                None => (catalogue.fallback().await?, other.and_then(Result::err)),
            },
        };
        let config = Config {
            folder: self.folder.to_string_lossy().into_owned(),
            project: self.project.to_string_lossy().into_owned(),
            model: model.name(),
            effort: kept
                .map_or(launch.effort, |kept| kept.effort)
                .or(saved.map_or(settings.engine.effort, |saved| saved.effort)),
            kind: launch.kind,
            reasoning: launch.reasoning.or(saved.and_then(|saved| saved.reasoning)),
            mode: kept
                .map(|kept| kept.mode)
                .or(launch.mode)
                .or(saved.map(|saved| saved.mode))
                .or(settings.guardrails.mode)
                .unwrap_or(Mode::Default),
            lean: launch.lean || saved.is_some_and(|saved| saved.lean),
            toolset: launch.toolset.clone().or_else(|| saved.filter(|_| !launch.lean)?.toolset.clone()),
            switches: switches(&settings.crew, saved, launch.is_worker),
            agent: saved.and_then(|saved| saved.agent.clone()),
        };
        if let Some(saved) = saved.filter(|_| unusable.is_some()) {
            let (own, default) = (&saved.model, &config.model);
            self.loader
                .warnings
                .push(format!("{own} cannot start here, so the session goes on with {default}; /model changes it"));
        } else if let Some(saved) = saved.filter(|saved| (&saved.model, saved.effort) != (&config.model, config.effort))
        {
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

    fn zones(&self, id: SessionId, forked_from: Option<SessionId>, scratch: &Scratch, skills: &[Skill]) -> Zones {
        let (home, launch) = (&self.world.home, self.launch);
        let skill_folders =
            skills.iter().filter_map(|skill| Some(path::resolve(skill.text.path()?).parent()?.to_owned()));
        let overflows =
            forked_from.into_iter().chain([id]).map(|id| path::resolve(&home.overflow().join(id.to_string())));
        let configs = launch
            .extensions
            .iter()
            .chain([&home.config])
            .flat_map(|folder| ["settings.json", "mcp.json"].map(|name| folder.join(name)));
        let named = launch
            .settings
            .iter()
            .chain(&launch.servers)
            .chain(&launch.roles)
            .map(|inline| self.world.folder.join(&inline.source));
        let own = [home.state.join("trust"), home.sessions.clone()];
        Zones {
            project: self.project.to_owned(),
            checkout: None,
            is_isolated: false,
            sandbox: Some(Arc::new(Sandbox::new(self.settings.sandbox.clone(), self.world.env.clone(), home.clone()))),
            home: home.user.as_deref().map(path::resolve),
            scratch: scratch.path().to_owned(),
            plan: path::resolve(&home.plan(&id.to_string())),
            readable: skill_folders.chain(overflows).collect(),
            credentials: ["credentials", "mcp", "remote", "remote/tokens"]
                .map(|name| path::resolve(&home.state.join(name)))
                .into(),
            protected: configs.chain(named).chain(own).map(|own| path::resolve(&own)).collect(),
        }
    }
}
