//! What is examined: a session, or what stands in for one where none is open.

use std::{path::Path, sync::Arc};

use cinnabar_config::{Claim, Layer, Loader, Places, Settings};
use cinnabar_mcp::{Hub, HubOptions};
use cinnabar_models::Catalogue;
use cinnabar_os::{Clock, Env, Home, git};
use cinnabar_session::{Secrets, mcp::ServerSpec, store::Store};
use cinnabar_tools::Roster;

use crate::{Launch, Session, World};

pub struct Subject<'a> {
    /// `None` for `cinnabar health`.
    pub session: Option<&'a Session>,
    pub home: &'a Home,
    /// Without its keys.
    pub env: &'a Env,
    pub folder: &'a Path,
    pub clock: Clock,
    pub store: &'a dyn Store,
    /// Those that the session was opened with.
    pub settings: &'a Settings,
    pub catalogue: &'a Catalogue,
    pub hub: &'a Hub,
    pub secrets: &'a Secrets,
    /// `None` if a new session would take the first model that it finds.
    pub model: Option<String>,
    pub files: Files,
}

/// What comes of reading the configuration as it is on disk now.
#[derive(Clone, Default)]
pub struct Files {
    /// Why no session could open.
    pub error: Option<String>,
    pub warnings: Vec<String>,
    pub server_warnings: Vec<String>,
    pub pending: Vec<Claim>,
}

type Servers = std::collections::BTreeMap<String, ServerSpec>;

fn read(home: &Home, env: &Env, folder: &Path, launch: &Launch) -> (Files, Settings, Servers) {
    let mut loader =
        Loader::new(Places { home, project: git::project_root(folder), folder, extensions: &launch.extensions });
    let loaded = loader.settings(&launch.layers, env, launch.settings.as_ref());
    let error = loaded.as_ref().err().map(|error| format!("{error:#}"));
    let (settings, rules) = loaded.unwrap_or_default();
    loader.warnings.extend(rules.deny.iter().chain(&rules.ask).filter_map(Roster::misnamed));
    loader.instructions();
    loader.skills();
    loader.roles(launch.roles.as_ref());
    let mut warnings = std::mem::take(&mut loader.warnings);
    let servers = loader.mcp_servers(env, &[], launch.only_these_servers || launch.lean).unwrap_or_default();
    let mut server_warnings = loader.warnings;
    // These have a row of their own.
    for list in [&mut warnings, &mut server_warnings] {
        list.retain(|warning| !warning.contains("`cinnabar trust`"));
    }
    (Files { error, warnings, server_warnings, pending: loader.trust.pending }, settings, servers)
}

impl<'a> Subject<'a> {
    pub fn of_session(session: &'a Session) -> Self {
        let (given, folder) = (&session.given, &session.tools.folder);
        let (mut files, ..) = read(&given.home, &given.env, folder, &given.launch);
        // The keys are gone from its environment, so a server that was given one would now seem to lack it.
        for server in session.hub.status() {
            files.server_warnings.retain(|warning| !warning.contains(&format!("MCP server {} ", server.name)));
        }
        Self {
            session: Some(session),
            home: &given.home,
            env: &given.env,
            folder,
            clock: given.clock,
            store: &*given.saved,
            settings: &given.settings,
            catalogue: &given.catalogue,
            hub: &session.hub,
            secrets: &session.tools.secrets,
            model: Some(session.config().model),
            files,
        }
    }

    pub fn project(&self) -> &Path {
        git::project_root(self.folder)
    }
}

pub struct StandIn {
    env: Env,
    settings: Settings,
    catalogue: Catalogue,
    hub: Hub,
    secrets: Secrets,
    model: Option<String>,
    files: Files,
}

impl StandIn {
    /// Starts the MCP servers as a session would.
    pub fn new(World { env, home, folder, .. }: &World, model: Option<String>) -> Self {
        let (files, settings, servers) =
            read(home, env, folder, &Launch { layers: Layer::ALL.to_vec(), ..Launch::default() });
        let (catalogue, mut env) =
            (Catalogue::new(env, &settings.compat_provider, &settings.models.specs), env.clone());
        let secrets = crate::keys::withdraw(&catalogue, home, &mut env);
        // Unread settings may name more keys, which a server must not be given.
        let servers = if files.error.is_some() { Servers::new() } else { servers };
        servers.values().flat_map(ServerSpec::secrets).for_each(|secret| secrets.add(secret));
        env.remove_values(|value| secrets.are_in(value));
        let known = secrets.clone();
        let on_secret = Arc::new(move |secret: &str| known.add(secret));
        let (folder, state) = (folder.clone(), home.state.clone());
        let hub = Hub::start(servers, HubOptions { env: env.clone(), folder, state, on_secret, elicitor: None });
        Self { model: model.or(settings.engine.model.clone()), env, settings, catalogue, hub, secrets, files }
    }

    pub fn subject<'a>(&'a self, world: &'a World) -> Subject<'a> {
        let (Self { env, settings, catalogue, hub, secrets, .. }, World { home, folder, .. }) = (self, world);
        let (model, files, clock, store) = (self.model.clone(), self.files.clone(), world.clock, &*world.store);
        Subject { session: None, home, env, folder, clock, store, settings, catalogue, hub, secrets, model, files }
    }

    pub async fn close(self) {
        self.hub.close().await;
        self.catalogue.finish_renewals().await;
    }
}
