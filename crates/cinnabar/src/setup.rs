//! This machine's configuration and files, as a window asks for them.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    rc::Rc,
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use cinnabar_config::{Claim, Loader, Notify, Places, Settings, set_user_setting};
use cinnabar_models::Catalogue;
use cinnabar_os::{Clock, Env, Home, git};
use cinnabar_protocol::{
    credential::Credential,
    role::{Card, Change},
};
use cinnabar_runner::{Launch, metrics};
use cinnabar_tui::{Alert, Files, Setup, Survey};

const START_PATIENCE: Duration = Duration::from_secs(30);

pub struct Configuration {
    pub home: Home,
    pub env: Env,
    pub clock: Clock,
    pub launch: Launch,
    pub executable: PathBuf,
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
    async fn survey(&self, folder: &str) -> Result<Survey> {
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
        let secrets = cinnabar_runner::keys::withdraw(&catalogue, &self.home, &mut self.env.clone());
        Ok(Survey {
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
            admin_socket: metrics::socket().map(str::to_owned),
            leaves_mouse: !settings.screen.mouse,
            alert: match settings.screen.notify {
                Notify::Bell => Alert::Bell,
                Notify::Desktop => Alert::Desktop,
                Notify::Off => Alert::Off,
            },
            trouble: trouble.or(servers.err().map(|error| format!("{error:#}"))),
        })
    }

    async fn trust(&self, folder: &str, claims: &[(String, String)]) -> Result<()> {
        let mut trust = self.loader(folder.as_ref()).trust;
        trust.pending =
            claims.iter().map(|(path, content)| Claim { path: path.into(), content: content.clone() }).collect();
        Ok(trust.approve_pending()?)
    }

    async fn check_credentials(&self, folder: &str) -> Option<Vec<Credential>> {
        Some(self.catalogue_in(folder)?.checked_credentials(self.clock).await)
    }

    async fn running_models(&self, folder: &str) -> Vec<String> {
        let Some(catalogue) = self.catalogue_in(folder) else { return Vec::new() };
        catalogue.running_models().await
    }

    async fn roles(&self, folder: &str) -> Result<(Vec<Card>, Vec<String>)> {
        let mut loader = self.loader(folder.as_ref());
        let roles = loader.roles(self.launch.roles.as_ref());
        Ok((roles.iter().map(cinnabar_runner::role_card).collect(), loader.warnings))
    }

    async fn change_role(&self, folder: &str, name: &str, change: Change) -> Result<()> {
        self.loader(folder.as_ref()).change_role(self.launch.roles.as_ref(), name, change)
    }

    async fn prefer(&self, key: &str, value: &str) -> Result<()> {
        set_user_setting(&self.home, key, Some(value)).map(drop)
    }

    async fn files(&self, folder: &str) -> Result<Files> {
        let folder = PathBuf::from(folder);
        Ok(tokio::task::spawn_blocking(move || Files::list(&folder)).await?)
    }

    async fn build_starts(&self) -> Result<bool> {
        let mut probe = tokio::process::Command::new(&self.executable);
        probe.arg("--version").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
        let status = tokio::time::timeout(START_PATIENCE, probe.status()).await;
        Ok(status.is_ok_and(|status| status.is_ok_and(|status| status.success())))
    }
}
