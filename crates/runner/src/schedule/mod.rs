//! Schedules: making, showing and removing them. The daemon fires them.

mod fire;
mod listing;
mod tools;
mod when;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cinnabar_config::{Loader, Places, Settings};
use cinnabar_link::{Link, daemon::reach};
use cinnabar_models::{Catalogue, ChoiceError};
use cinnabar_os::{Env, Home, build, git, socket::Sockets};
use cinnabar_protocol::{Kind, Mode, SessionId, command, method::Empty, window::Reschedule};
use cinnabar_session::{
    Secrets,
    schedule::{Schedule, Start},
    store::Store,
    text,
};

pub(crate) use self::{fire::Keeper, tools::command};
pub use self::{
    listing::{json, lines, receipt_of},
    when::{Times, Timing},
};
use crate::{Launch, Refusal, World, locate};

const MAX_PENDING: usize = 100;
const KEPT_FINISHED: usize = 50;
const MAX_PROMPT_BYTES: usize = 64 * 1024;
/// For the turn of a headless fire whose maker has no limit of its own.
const TIME_LIMIT: Duration = Duration::from_hours(1);

pub fn check_prompt(prompt: &str) -> Result<()> {
    ensure!(!prompt.trim().is_empty(), "the prompt is empty; say what is to be done");
    ensure!(prompt.len() <= MAX_PROMPT_BYTES, "the prompt is over 64 KiB; put it in a file, and name that");
    ensure!(command::parse(prompt).is_none(), "a schedule sends words to the model, and cannot run a slash command");
    Ok(())
}

/// A schedule that has been asked for, and all that its maker gives it.
struct Draft<'a> {
    prompt: &'a str,
    timing: Timing,
    made_by: Option<SessionId>,
    session: Option<SessionId>,
    project: String,
    folder: String,
    model: String,
    mode: Mode,
    launch: Launch,
    settings: &'a Settings,
    secrets: &'a Secrets,
}

/// Without what is known to be a secret, and what is named or written like one.
fn keepable(env: &Env, secrets: &Secrets) -> Env {
    let has_login = |value: &str| {
        value.split("://").skip(1).any(|rest| rest.split('/').next().is_some_and(|host| host.contains('@')))
    };
    let is_secret =
        |name: &str, value: &str| Secrets::is_credential(name) || secrets.are_in(value.as_bytes()) || has_login(value);
    env.iter().filter(|(name, value)| !is_secret(&name.to_string_lossy(), &value.to_string_lossy())).collect()
}

impl Draft<'_> {
    fn launch(&self) -> Launch {
        let mut launch = Launch { allow_sovereign: false, is_worker: false, ..self.launch.clone() };
        if self.session.is_none() {
            (launch.kind, launch.model, launch.mode) = (Kind::Headless, Some(self.model.clone()), Some(self.mode));
            launch
                .title
                .get_or_insert_with(|| format!("Scheduled: {}", text::headline(&self.secrets.mask(self.prompt), 60)));
        }
        launch.is_scheduled = launch.kind == Kind::Headless;
        launch.limits.time = launch.limits.time.or(launch.is_scheduled.then_some(TIME_LIMIT));
        launch
    }

    /// Stores it and sees that a daemon knows, or else leaves nothing.
    async fn save(self, store: &dyn Store, home: &Home, env: &Env, now: i64) -> Result<Schedule> {
        let (env, launch) = (keepable(env, self.secrets), serde_json::json!(self.launch()));
        match Catalogue::new(&env, &self.settings.compat_provider, &self.settings.models.specs).resolve(&self.model) {
            Err(ChoiceError::NoKey { model, .. }) => bail!(
                "the key for {model} is only in the environment, and a schedule keeps no secret; store it with `cinnabar \
                 login {}`",
                model.split('/').next().unwrap_or_default()
            ),
            resolved => drop(resolved?),
        }
        ensure!(
            !self.secrets.are_in(launch.to_string().as_bytes()),
            "a flag such as --mcp or --config holds a secret, and a schedule keeps none; move that to your settings"
        );
        let (pending, finished): (Vec<_>, Vec<_>) =
            store.schedules().await?.into_iter().partition(Schedule::is_pending);
        ensure!(pending.len() < MAX_PENDING, "{MAX_PENDING} schedules are pending already; remove one first");
        let (executable, sockets) = (build::installed(&env)?, Sockets::open(home, &env)?);
        let schedule = Schedule {
            id: format!("{:08x}", fastrand::u32(..)),
            revision: 1,
            created_at: now,
            made_by: self.made_by,
            project: self.project,
            prompt: self.secrets.mask(self.prompt.trim()).into_owned(),
            cron: self.timing.cron,
            zone: self.timing.zone,
            session: self.session,
            mode: self.mode,
            next: Some(self.timing.first),
            receipts: Vec::new(),
            start: Start { executable: executable.display().to_string(), env: env.pack(), folder: self.folder, launch },
        };
        for old in finished.iter().rev().skip(KEPT_FINISHED) {
            store.remove_schedule(&old.id).await?;
        }
        ensure!(store.put_schedule(&schedule).await?, "its id is taken; try again");
        if let Err(error) = reach::<Reschedule>(&sockets, &executable, &env, &Empty {}).await {
            store.remove_schedule(&schedule.id).await?;
            bail!("no daemon could take it: {error}");
        }
        Ok(schedule)
    }
}

/// Makes a schedule from the command line. A launch that names a session prompts it, and any other starts its own.
pub async fn add(prompt: &str, timing: Timing, launch: Launch, world: &World) -> Result<Schedule, Refusal> {
    let World { env, home, folder, clock, store, .. } = world;
    let meta = locate::source(&**store, &launch.start, folder).await?.map(|found| found.meta);
    let folder = meta.as_ref().and_then(|meta| meta.folder.as_ref()).map_or(folder.clone(), Into::into);
    let project = git::project_root(&folder);
    let mut loader = Loader::new(Places { home, project, folder: &folder, extensions: &launch.extensions });
    let (settings, _) = loader.settings(&launch.layers, env, launch.settings.as_ref()).map_err(Refusal::load)?;
    if settings.records.retention_days == 0 {
        return Err(Refusal::load("a schedule needs its sessions recorded, and records.retentionDays is 0"));
    }
    let (catalogue, mut env) = (Catalogue::new(env, &settings.compat_provider, &settings.models.specs), env.clone());
    let servers = loader.mcp_servers(&env, &launch.servers, launch.only_these_servers).map_err(Refusal::usage)?;
    let secrets = crate::keys::withdraw(&catalogue, home, &mut env);
    servers.values().flat_map(|server| server.secrets()).for_each(|secret| secrets.add(secret));
    let own = meta.as_ref().and_then(|meta| meta.model.as_ref());
    let model = match own.or(launch.model.as_ref()).or(settings.engine.model.as_ref()) {
        Some(name) => catalogue.resolve(name)?,
        None => catalogue.fallback().await?,
    };
    let mode = launch.mode.or(meta.as_ref().and_then(|meta| meta.mode)).or(settings.guardrails.mode);
    let (title, worktree) = (launch.title.clone(), launch.worktree.clone());
    let draft = Draft {
        prompt,
        timing,
        made_by: None,
        session: meta.map(|meta| meta.id),
        project: project.display().to_string(),
        folder: folder.display().to_string(),
        model: model.name(),
        mode: mode.unwrap_or(Mode::Default),
        launch: match launch.start {
            crate::Start::New => Launch { title, worktree, keep_saved: false, ..launch.for_others() },
            _ => Launch { kind: Kind::Oculus, ..launch.for_others() },
        },
        settings: &settings,
        secrets: &secrets,
    };
    draft.save(&**store, home, &env, clock.now()).await.map_err(Refusal::load)
}

/// The schedule with this id, or with the only id that starts so.
pub async fn find(store: &dyn Store, id: &str) -> Result<Schedule> {
    let (id, mut all) = (id.trim().to_lowercase(), store.schedules().await?);
    all.retain(|schedule| !id.is_empty() && schedule.id.starts_with(&id));
    ensure!(all.len() < 2, "{} ids start with {id}; give more of it", all.len());
    all.pop().with_context(|| anyhow!("there is no schedule `{}`; list them to see their ids", text::headline(&id, 60)))
}

/// A fire that is running goes on. Returns words for whoever asked.
pub async fn remove(store: &dyn Store, schedule: &Schedule, home: &Home, env: &Env) -> Result<String> {
    store.remove_schedule(&schedule.id).await?;
    tell_daemon(home, env).await;
    Ok(format!("Removed the schedule {}.", schedule.id))
}

/// Has a daemon that is up read the schedules again.
async fn tell_daemon(home: &Home, env: &Env) {
    let told = async {
        let (link, _) = Link::connect(&Sockets::open(home, env)?.daemon()).await?;
        anyhow::Ok(tokio::time::timeout(Duration::from_secs(2), link.call::<Reschedule>(&Empty {})).await??)
    };
    if let Err(error) = told.await {
        tracing::debug!(%error, "no daemon has heard that a schedule changed");
    }
}
