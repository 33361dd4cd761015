//! The desk, at which a remote window reads and changes the server's configuration. Both of its sides are here.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use cinnabar_gateway::{Client, Desks, Target};
use cinnabar_link::Link;
use cinnabar_os::path;
use cinnabar_protocol::{
    ErrorClass,
    credential::Credential,
    role::{Card, Change},
    rpc::{Method, RpcError},
};
use cinnabar_runner::{Launch, Refusal, World, metrics};
use cinnabar_tui::{Files, First, Setup, Sieve, Survey};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::task::spawn_local;

use crate::{launch, sessions, setup::Configuration, window};

/// A listing of files stops here, so that it fits a line of the link.
const MAX_LISTING_BYTES: usize = 16 * 1024 * 1024;
const OPENING_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Request {
    /// The window's flags, some of which say what configuration loads.
    launch: Launch,
    errand: Errand,
}

impl Method for Request {
    const NAME: &'static str = "desk";
    type Params = Self;
    type Result = Value;
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Errand {
    Open(Wish),
    Survey(String),
    Trust(String, Vec<(String, String)>),
    CheckCredentials(String),
    RunningModels(String),
    Roles(String),
    ChangeRole(String, String, Change),
    Prefer(String, String),
    Files(String),
    Sessions(String, sessions::List),
    BuildStarts,
}

/// What the command line says beside its launch.
#[derive(Default, Serialize, Deserialize)]
pub struct Wish {
    /// As it was typed.
    pub project: Option<PathBuf>,
    pub chat: bool,
    pub prompt: Option<String>,
}

/// All that a window needs for its first frame.
#[derive(Serialize, Deserialize)]
pub struct Opened {
    /// With the server's paths.
    pub launch: Launch,
    pub first: Option<First>,
    pub folder: String,
    pub survey: Survey,
    pub user_home: Option<PathBuf>,
    pub now: i64,
}

/// Answers every client's errands. It needs a `LocalSet`.
pub async fn attend(mut desks: Desks, world: World, executable: PathBuf) {
    let clerk = Rc::new(Clerk { world, executable });
    while let Some(channel) = desks.recv().await {
        let (clerk, (link, mut inbox)) = (Rc::clone(&clerk), Link::over(channel));
        spawn_local(async move {
            while let Some(incoming) = inbox.recv().await {
                let (clerk, link, Some(id)) = (Rc::clone(&clerk), Arc::clone(&link), incoming.id) else { continue };
                spawn_local(async move { link.respond(id, async { clerk.answer(incoming.params()?).await }.await) });
            }
        });
    }
}

struct Clerk {
    world: World,
    executable: PathBuf,
}

impl Clerk {
    fn setup(&self, launch: Launch) -> Configuration {
        let World { home, env, clock, .. } = &self.world;
        Configuration {
            home: home.clone(),
            env: env.clone(),
            clock: *clock,
            launch,
            executable: self.executable.clone(),
        }
    }

    async fn answer(&self, Request { launch, errand }: Request) -> Result<Value, RpcError> {
        let setup = self.setup(launch);
        let answer = match errand {
            Errand::Open(wish) => {
                return self.open(setup.launch, wish).await.map(|opened| json!(opened)).map_err(|Refusal(failure)| {
                    let is_usage = failure.class == ErrorClass::Option;
                    RpcError::new(if is_usage { RpcError::INVALID_PARAMS } else { RpcError::INTERNAL }, failure.message)
                });
            }
            Errand::Sessions(folder, args) => {
                let world = World { folder: folder.into(), ..self.world.clone() };
                return sessions::listing(&args, &world).await.map(Value::from).map_err(RpcError::internal);
            }
            Errand::Survey(folder) => setup.survey(&folder).await.map(|survey| json!(survey)),
            Errand::Trust(folder, claims) => setup.trust(&folder, &claims).await.map(|()| Value::Null),
            Errand::CheckCredentials(folder) => Ok(json!(setup.check_credentials(&folder).await)),
            Errand::RunningModels(folder) => Ok(json!(setup.running_models(&folder).await)),
            Errand::Roles(folder) => setup.roles(&folder).await.map(|roles| json!(roles)),
            Errand::ChangeRole(folder, name, change) => {
                setup.change_role(&folder, &name, change).await.map(|()| Value::Null)
            }
            Errand::Prefer(key, value) => setup.prefer(&key, &value).await.map(|()| Value::Null),
            Errand::Files(folder) => setup.files(&folder).await.map(|files| {
                let mut bytes = 0;
                let fits = |path: &&str| {
                    bytes += path.len();
                    bytes <= MAX_LISTING_BYTES
                };
                files.paths().take_while(fits).collect()
            }),
            Errand::BuildStarts => setup.build_starts().await.map(Value::from),
        };
        answer.map_err(RpcError::internal)
    }

    async fn open(&self, mut launch: Launch, Wish { project, chat, prompt }: Wish) -> Result<Opened, Refusal> {
        let (world, user_home) = (&self.world, self.world.home.user.clone());
        let find =
            |typed: &Path| launch::folder(&path::expand(&typed.to_string_lossy(), &world.folder, user_home.as_deref()));
        let folder = project.as_deref().map_or(Ok(world.folder.clone()), find)?;
        launch.extensions = launch.extensions.iter().map(|typed| find(typed)).collect::<Result<_, _>>()?;
        let first = window::first(&launch, chat, prompt, &folder, world).await?;
        let folder = folder.to_string_lossy().into_owned();
        let survey = self.setup(launch.for_others()).survey(&folder).await.map_err(Refusal::load)?;
        Ok(Opened { launch, first, folder, survey, user_home, now: world.clock.now() })
    }
}

/// A server's setup.
pub struct Desk {
    client: Client,
    link: RefCell<Option<Arc<Link>>>,
    launch: Launch,
    /// It knows this machine's keys. The server's never come here.
    holds_key: Sieve,
}

impl Desk {
    /// Connects, too: the request goes with the greeting.
    pub async fn open(
        client: &Client,
        launch: Launch,
        wish: Wish,
        holds_key: Sieve,
    ) -> Result<(Self, Opened), Refusal> {
        let mut desk = Self { client: client.clone(), link: RefCell::default(), launch, holds_key };
        let answer = desk.send(Errand::Open(wish));
        client.reached().await.map_err(Refusal::load)?;
        let late = |_| Refusal::load(format!("{} has not answered in {OPENING_PATIENCE:?}", client.name()));
        let answer = tokio::time::timeout(OPENING_PATIENCE, answer).await.map_err(late)?.map_err(|error| {
            let why = format!("{}: {error}", client.name());
            if error.code == RpcError::INVALID_PARAMS { Refusal::usage(why) } else { Refusal::load(why) }
        });
        let mut opened: Opened = serde_json::from_value(answer?).map_err(Refusal::load)?;
        (desk.launch, opened.survey) = (opened.launch.for_others(), desk.complete(opened.survey));
        Ok((desk, opened))
    }

    pub async fn listing(&self, folder: String, args: sessions::List) -> Result<String> {
        self.ask(Errand::Sessions(folder, args)).await
    }

    /// Adds what is this window's own.
    fn complete(&self, survey: Survey) -> Survey {
        Survey {
            holds_key: Some(Rc::clone(&self.holds_key)),
            admin_socket: metrics::socket().map(str::to_owned),
            ..survey
        }
    }

    fn send(&self, errand: Errand) -> impl Future<Output = Result<Value, RpcError>> + use<> {
        let mut link = self.link.borrow_mut();
        link.take_if(|link| link.is_closed());
        let link = link.get_or_insert_with(|| self.client.link(&Target::Desk).0);
        link.call::<Request>(&Request { launch: self.launch.clone(), errand })
    }

    async fn ask<T: DeserializeOwned>(&self, errand: Errand) -> Result<T> {
        Ok(serde_json::from_value(self.send(errand).await?)?)
    }
}

#[async_trait(?Send)]
impl Setup for Desk {
    async fn survey(&self, folder: &str) -> Result<Survey> {
        // It changes nothing, so it is asked again if the visit ends under it.
        let survey = match self.ask(Errand::Survey(folder.to_owned())).await {
            Err(_) => self.ask(Errand::Survey(folder.to_owned())).await,
            survey => survey,
        };
        Ok(self.complete(survey?))
    }

    async fn trust(&self, folder: &str, claims: &[(String, String)]) -> Result<()> {
        self.ask(Errand::Trust(folder.to_owned(), claims.to_vec())).await
    }

    async fn check_credentials(&self, folder: &str) -> Option<Vec<Credential>> {
        self.ask(Errand::CheckCredentials(folder.to_owned())).await.ok()?
    }

    async fn running_models(&self, folder: &str) -> Vec<String> {
        self.ask(Errand::RunningModels(folder.to_owned())).await.unwrap_or_default()
    }

    async fn roles(&self, folder: &str) -> Result<(Vec<Card>, Vec<String>)> {
        self.ask(Errand::Roles(folder.to_owned())).await
    }

    async fn change_role(&self, folder: &str, name: &str, change: Change) -> Result<()> {
        self.ask(Errand::ChangeRole(folder.to_owned(), name.to_owned(), change)).await
    }

    async fn prefer(&self, key: &str, value: &str) -> Result<()> {
        self.ask(Errand::Prefer(key.to_owned(), value.to_owned())).await
    }

    async fn files(&self, folder: &str) -> Result<Files> {
        let paths: Vec<String> = self.ask(Errand::Files(folder.to_owned())).await?;
        Ok(tokio::task::spawn_blocking(move || paths.into_iter().collect()).await?)
    }

    async fn build_starts(&self) -> Result<bool> {
        self.ask(Errand::BuildStarts).await
    }
}
