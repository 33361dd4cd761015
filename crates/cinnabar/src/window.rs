//! `cinnabar` with no subcommand: the window.

use std::{
    fs,
    io::{self, IsTerminal},
    path::Path,
    rc::Rc,
};

use async_trait::async_trait;
use cinnabar_config::{Claim, Loader, Notify, Places, Role, Settings, set_user_setting};
use cinnabar_models::Catalogue;
use cinnabar_os::{Clock, Env, Home, build, git, socket::Sockets, terminal};
use cinnabar_protocol::{
    Kind, SessionId,
    credential::Credential,
    role::{Card, Change},
};
use cinnabar_runner::{Launch, Refusal, Start, World};
use cinnabar_tui::{Alert, Farewell, First, Opening, RESTART_VARIABLE, Restart, Setup, Survey};
use serde_json::json;

use crate::{args::Window, launch, multiplex};

pub async fn run(args: Window, move_here: bool, mut world: World) -> Result<u8, Refusal> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() || world.env.get("TERM") == Some("dumb") {
        return Err(Refusal::usage(
            "the chat needs a terminal; without one, give it a task: cinnabar run \"fix the failing test\"",
        ));
    }
    if args.options.restore_files.is_some() {
        return Err(Refusal::usage("--restore-files is for `cinnabar run`; in a chat, use /rewind"));
    }
    if args.options.schema.is_some() {
        return Err(Refusal::usage("--schema is for `cinnabar run` and `cinnabar runner`"));
    }
    let (mut launch, _) = launch::resolve(args.options, move_here)?;
    launch.kind = Kind::Oculus;
    let executable = build::installed(&world.env).map_err(Refusal::load)?;
    let sockets = Sockets::open(&world.home, &world.env).map_err(Refusal::load)?;
    let restart = world.env.path(RESTART_VARIABLE).map(|path| restart(&path)).transpose().map_err(Refusal::load)?;
    world.env.remove(RESTART_VARIABLE);
    let (first, first_launch, others, stay) = match restart {
        Some(Restart { first, launch, stay }) => {
            (Some(first), None, serde_json::from_value(launch).map_err(Refusal::load)?, stay)
        }
        None => {
            let first = first(&launch, args.chat, args.prompt, &world).await?;
            if args.multiplex && world.env.get(multiplex::FAREWELL).is_none() {
                let has_prompt = first.is_some_and(|first| first.prompt.is_some());
                return multiplex::run(&executable, &launch, has_prompt, &sockets, &world);
            }
            let first_launch = first.is_none().then(|| json!(launch));
            (first, first_launch, launch.for_others(), None)
        }
    };
    let relay = world.env.path(multiplex::FAREWELL);
    let World { env, home, folder, clock, .. } = world;
    let opening = Opening {
        sockets,
        executable,
        folder: folder.to_string_lossy().into_owned(),
        clock,
        launch: json!(others),
        first_launch,
        first,
        on_inventory: args.on_inventory,
        history: Some(home.state.join("history.jsonl")),
        stay,
        setup: Rc::new(Configuration { home, env: env.clone(), clock, launch: others }),
        env,
    };
    cinnabar_tui::run(opening).await.map(|farewell| bid(farewell, relay.as_deref())).map_err(Refusal::load)
}

fn restart(path: &Path) -> io::Result<Restart> {
    let bytes = fs::read(path)?;
    fs::remove_file(path)?;
    Ok(serde_json::from_slice(&bytes)?)
}

/// The flags that only a runner that is starting can take.
pub fn fixed_at_start(launch: &Launch) -> Option<&'static str> {
    let limits = launch.limits;
    let flags = [
        (!launch.deny.is_empty() || !launch.allow.is_empty(), "its rules"),
        (launch.toolset.is_some() || launch.lean, "its choice of tools"),
        (launch.worktree.is_some() || launch.move_here, "its folder"),
        (limits.steps.is_some() || limits.budget_usd.is_some() || limits.time.is_some(), "its limits"),
        (launch.replay_to.is_some(), "its history"),
        (launch.agent.is_some() || launch.roles.is_some(), "its roles"),
        (launch.brief.is_some() || launch.brief_addition.is_some(), "its brief"),
        (!launch.servers.is_empty() || launch.only_these_servers, "its MCP servers"),
        (launch.settings.is_some() || !launch.extensions.is_empty(), "its settings"),
    ];
    flags.into_iter().find_map(|(is_given, name)| is_given.then_some(name))
}

/// The session that the flags name. What they cannot mean is refused before the screen is taken over.
async fn first(launch: &Launch, chat: bool, prompt: Option<String>, world: &World) -> Result<Option<First>, Refusal> {
    launch.worktree.as_deref().map(cinnabar_runner::check_worktree_name).transpose()?;
    let source = cinnabar_runner::source(&*world.store, &launch.start, &world.folder).await?;
    if let Some(name) = launch.agent.as_ref().filter(|_| source.is_none()) {
        let (home, folder, extensions) = (&world.home, &world.folder, &launch.extensions);
        let mut loader = Loader::new(Places { home, project: git::project_root(folder), folder, extensions });
        Role::named(&loader.roles(launch.roles.as_ref()), name).map_err(Refusal::usage)?;
    }
    if !chat
        && prompt.is_none()
        && launch.start == Start::New
        && launch.worktree.is_none()
        && launch.session_id.is_none()
    {
        return Ok(None);
    }
    if let Some(id) = launch.session_id
        && world.store.read_back(id, None).await.is_ok()
    {
        return Err(cinnabar_session::store::StoreError::Exists(id).into());
    }
    let same = source.as_ref().filter(|_| !launch.fork && !launch.ephemeral).map(|source| source.meta.id);
    if let Some(what) = fixed_at_start(launch).filter(|_| same.is_some() && source.iter().any(|source| source.live)) {
        return Err(Refusal::usage(format!(
            "that session is running, so {what} cannot be set now; stop it on the board first, or add --fork"
        )));
    }
    let start = source.as_ref().map_or(Start::New, |source| Start::Named(source.meta.id.to_string()));
    let own_project =
        source.as_ref().and_then(|source| source.meta.project.clone()).filter(|project| Path::new(project).is_dir());
    let commands = [
        launch.model.as_ref().map(|model| format!("/model {model}")),
        launch.effort.map(|effort| format!("/effort {effort}")),
        launch.mode.map(|mode| format!("/mode {mode}")),
        launch.title.as_ref().map(|title| format!("/rename {title}")),
    ];
    Ok(Some(First {
        id: same.or(launch.session_id).unwrap_or_else(SessionId::generate),
        launch: json!(Launch { start, ..launch.clone() }),
        folder: own_project.filter(|_| !launch.move_here).unwrap_or(world.folder.to_string_lossy().into_owned()),
        is_new: source.is_none(),
        prompt: prompt.filter(|prompt| !prompt.trim().is_empty()),
        if_live: commands.into_iter().flatten().collect(),
        note: None,
    }))
}

/// Inside tmux nothing that is printed outlasts the window, so it goes to `relay` too.
fn bid(Farewell { last_reply, session, remarks, code }: Farewell, relay: Option<&Path>) -> u8 {
    let resume = session
        .filter(|(_, has_messages)| *has_messages)
        .map(|(id, _)| format!("Resume this session with: cinnabar -r {id}"));
    let reply = last_reply.map(|reply| format!("{}\n", reply.trim_end()));
    let lines: String = reply.into_iter().chain(remarks).chain(resume).map(|line| line + "\n").collect();
    let words = multiplex::Words { lines: terminal::inert(&lines).into_owned(), session: session.map(|(id, _)| id) };
    words.print();
    relay.into_iter().for_each(|relay| words.leave(relay));
    code
}

struct Configuration {
    home: Home,
    env: Env,
    clock: Clock,
    launch: Launch,
}

impl Configuration {
    fn loader<'a>(&'a self, folder: &'a Path) -> Loader<'a> {
        Loader::new(Places {
            home: &self.home,
            project: git::project_root(folder),
            folder,
            extensions: &self.launch.extensions,
        })
    }

    fn catalogue(&self, settings: &Settings) -> Catalogue {
        Catalogue::new(&self.env, &settings.compat_provider, &settings.models.specs)
    }

    /// Settings that cannot be read may have named other endpoints, so then there is none to ask.
    fn catalogue_in(&self, folder: &str) -> Option<Catalogue> {
        let read = self.loader(folder.as_ref()).settings(&self.launch.layers, &self.env, self.launch.settings.as_ref());
        Some(self.catalogue(&read.ok()?.0))
    }
}

#[async_trait(?Send)]
impl Setup for Configuration {
    fn survey(&self, folder: &str) -> Survey {
        let (folder, launch) = (Path::new(folder), &self.launch);
        let mut loader = self.loader(folder);
        let (settings, trouble) = match loader.settings(&launch.layers, &self.env, launch.settings.as_ref()) {
            Ok((settings, _)) => (settings, None),
            Err(error) => (Default::default(), Some(format!("{error:#}"))),
        };
        // Loading all that a session would finds all that waits for approval.
        loader.instructions();
        loader.skills();
        loader.roles(None);
        let servers = loader.mcp_servers(&self.env, &[], launch.only_these_servers);
        let catalogue = self.catalogue(&settings);
        let secrets = catalogue.withdraw_keys(&mut self.env.clone());
        Survey {
            project: git::project_root(folder).to_string_lossy().into_owned(),
            branch: git::branch(folder),
            model: launch.model.clone().or(settings.engine.model).or_else(|| catalogue.keyed_default()),
            effort: launch.effort.or(settings.engine.effort),
            mode: launch.mode.or(settings.guardrails.mode),
            models: catalogue.usable_names(),
            credentials: catalogue.credentials(),
            holds_key: Some(Rc::new(move |text| secrets.are_in(text.as_bytes()))),
            hooks: loader.trust.pending.iter().flat_map(Claim::hooks).collect(),
            claims: loader
                .trust
                .pending
                .drain(..)
                .map(|claim| (claim.path.display().to_string(), claim.content))
                .collect(),
            keeps_no_record: launch.ephemeral || settings.records.retention_days == 0,
            switches: [settings.crew.enabled, settings.crew.workflows],
            leaves_mouse: !settings.screen.mouse,
            alert: match settings.screen.notify {
                Notify::Bell => Alert::Bell,
                Notify::Desktop => Alert::Desktop,
                Notify::Off => Alert::Off,
            },
            trouble: trouble.or(servers.err().map(|error| format!("{error:#}"))),
        }
    }

    fn trust(&self, folder: &str, claims: &[(String, String)]) -> io::Result<()> {
        let mut trust = self.loader(folder.as_ref()).trust;
        trust.pending =
            claims.iter().map(|(path, content)| Claim { path: path.into(), content: content.clone() }).collect();
        trust.approve_pending()
    }

    async fn check_credentials(&self, folder: &str) -> Option<Vec<Credential>> {
        Some(self.catalogue_in(folder)?.checked_credentials(self.clock).await)
    }

    async fn running_models(&self, folder: &str) -> Vec<String> {
        let Some(catalogue) = self.catalogue_in(folder) else { return Vec::new() };
        catalogue.running_models().await
    }

    fn roles(&self, folder: &str) -> (Vec<Card>, Vec<String>) {
        let mut loader = self.loader(folder.as_ref());
        let roles = loader.roles(self.launch.roles.as_ref());
        (roles.iter().map(cinnabar_runner::role_card).collect(), loader.warnings)
    }

    fn change_role(&self, folder: &str, name: &str, change: Change) -> anyhow::Result<()> {
        self.loader(folder.as_ref()).change_role(self.launch.roles.as_ref(), name, change)
    }

    fn prefer(&self, key: &str, value: &str) -> anyhow::Result<()> {
        set_user_setting(&self.home, key, Some(value)).map(drop)
    }
}
