//! `cinnabar` with no subcommand: the window.

use std::{
    fs,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    rc::Rc,
};

use cinnabar_config::{Loader, Places, Role};
use cinnabar_os::{Env, Home, build, git, socket::Sockets, terminal};
use cinnabar_protocol::{Kind, SessionId};
use cinnabar_runner::{Launch, Refusal, Start, World, metrics};
use cinnabar_tui::{Farewell, First, Opening, RESTART_VARIABLE, Restart, Setup};
use serde_json::json;

use crate::{
    args::{Options, Window},
    launch, multiplex,
    setup::Configuration,
};

pub fn has_terminal(env: &Env) -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal() && env.get("TERM") != Some("dumb")
}

/// The launch of a chat.
pub fn resolve(options: Options, move_here: bool) -> Result<Launch, Refusal> {
    if options.restore_files.is_some() {
        return Err(Refusal::usage("--restore-files is for `cinnabar run`; in a chat, use /rewind"));
    }
    if options.schema.is_some() {
        return Err(Refusal::usage("--schema is for `cinnabar run` and `cinnabar runner`"));
    }
    Ok(Launch { kind: Kind::Oculus, ..launch::resolve(options, move_here)?.0 })
}

pub async fn run(args: Window, move_here: bool, mut world: World) -> Result<u8, Refusal> {
    if !has_terminal(&world.env) {
        return Err(Refusal::usage(
            "the chat needs a terminal; without one, give it a task: cinnabar run \"fix the failing test\"",
        ));
    }
    let launch = resolve(args.options, move_here)?;
    let executable = build::installed(&world.env).map_err(Refusal::load)?;
    let sockets = Sockets::open(&world.home, &world.env).map_err(Refusal::load)?;
    let restart = world.env.path(RESTART_VARIABLE).map(|path| restart(&path)).transpose().map_err(Refusal::load)?;
    world.env.remove(RESTART_VARIABLE);
    let (first, first_launch, others, stay) = match restart {
        Some(Restart { first, launch, stay }) => {
            (Some(first), None, serde_json::from_value(launch).map_err(Refusal::load)?, stay)
        }
        None => {
            let first = match args.first {
                None => first(&launch, args.chat, args.prompt, &world.folder, &world).await?,
                given => given,
            };
            if args.multiplex && world.env.get(multiplex::FAREWELL).is_none() {
                let has_prompt = first.is_some_and(|first| first.prompt.is_some());
                return multiplex::run(&executable, &launch, has_prompt, &sockets, &world);
            }
            let first_launch = first.is_none().then(|| json!(launch));
            (first, first_launch, launch.for_others(), None)
        }
    };
    // A restart has dropped the flags.
    let _admin = (others.perf && metrics::socket().is_none()).then(|| crate::perf::start(&world)).transpose()?;
    let relay = world.env.path(multiplex::FAREWELL);
    let World { env, home, folder, clock, store, .. } = world;
    // From here on the daemon reads it, so a window keeps no connection to a database.
    drop(store);
    let (folder, user_home, history) = (folder.to_string_lossy().into_owned(), home.user.clone(), history(&home));
    let setup = Configuration { home, env: env.clone(), clock, launch: others, executable: executable.clone() };
    let opening = Opening {
        remote: None,
        sockets,
        executable,
        survey: setup.survey(&folder).await.map_err(Refusal::load)?,
        folder,
        user_home,
        clock,
        launch: json!(setup.launch),
        first_launch,
        first,
        on_inventory: args.on_inventory,
        history: Some(history),
        stay,
        setup: Rc::new(setup),
        env,
    };
    cinnabar_tui::run(opening).await.map(|farewell| bid(farewell, "cinnabar", relay.as_deref())).map_err(Refusal::load)
}

pub fn history(home: &Home) -> PathBuf {
    home.state.join("history.jsonl")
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
        (launch.perf, "--perf"),
        (launch.replay_to.is_some(), "its history"),
        (launch.agent.is_some() || launch.roles.is_some(), "its roles"),
        (launch.brief.is_some() || launch.brief_addition.is_some(), "its brief"),
        (!launch.servers.is_empty() || launch.only_these_servers, "its MCP servers"),
        (launch.settings.is_some() || !launch.extensions.is_empty(), "its settings"),
    ];
    flags.into_iter().find_map(|(is_given, name)| is_given.then_some(name))
}

/// The session that the flags name. What they cannot mean is refused before the screen is taken over.
pub async fn first(
    launch: &Launch,
    chat: bool,
    prompt: Option<String>,
    folder: &Path,
    world: &World,
) -> Result<Option<First>, Refusal> {
    launch.worktree.as_deref().map(cinnabar_runner::check_worktree_name).transpose()?;
    let source = cinnabar_runner::source(&*world.store, &launch.start, folder).await?;
    if let Some(name) = launch.agent.as_ref().filter(|_| source.is_none()) {
        let (home, extensions) = (&world.home, &launch.extensions);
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
        folder: own_project.filter(|_| !launch.move_here).unwrap_or(folder.to_string_lossy().into_owned()),
        is_new: source.is_none(),
        prompt: prompt.filter(|prompt| !prompt.trim().is_empty()),
        if_live: commands.into_iter().flatten().collect(),
        note: None,
        is_vital: false,
    }))
}

/// Inside tmux nothing that is printed outlasts the window, so it goes to `relay` too.
pub fn bid(Farewell { last_reply, session, remarks, code }: Farewell, command: &str, relay: Option<&Path>) -> u8 {
    let resume = session
        .filter(|(_, has_messages)| *has_messages)
        .map(|(id, _)| format!("Resume this session with: {command} -r {id}"));
    let reply = last_reply.map(|reply| format!("{}\n", reply.trim_end()));
    let lines: String = reply.into_iter().chain(remarks).chain(resume).map(|line| line + "\n").collect();
    let words = multiplex::Words { lines: terminal::inert(&lines).into_owned(), session: session.map(|(id, _)| id) };
    words.print();
    relay.into_iter().for_each(|relay| words.leave(relay));
    code
}
