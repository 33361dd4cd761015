//! Starting a Service from a session, and that session's hold on its keeper.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdin, Stdio},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Context as _, Result, bail, ensure};
use cinnabar_os::{
    process::{self, apart},
    sandbox::Confinement,
};

use super::{
    Lifecycle, Plan,
    keeper::{ARGUMENT, Order},
};
use crate::{View, action::blocking, shells::locked};

const MAX_RUNNING: usize = 32;

/// The keepers that one session has started.
#[derive(Default)]
pub struct Keepers(Mutex<Vec<Keeper>>);

struct Keeper {
    name: String,
    process: Child,
    /// Only a Service that ends with the session has one. Closing it is that end.
    leash: Option<Arc<ChildStdin>>,
    is_confined: bool,
}

impl Keepers {
    fn alive(&self) -> MutexGuard<'_, Vec<Keeper>> {
        let mut all = locked(&self.0);
        all.retain_mut(|keeper| matches!(keeper.process.try_wait(), Ok(None)));
        all
    }

    pub fn any_confined(&self) -> bool {
        self.alive().iter().any(|keeper| keeper.is_confined)
    }

    /// The names of those that end with the session.
    pub fn leashed(&self) -> Vec<String> {
        self.alive().iter().filter(|keeper| keeper.leash.is_some()).map(|keeper| keeper.name.clone()).collect()
    }

    /// Ends those, and waits until they are gone.
    pub fn end_all(&self) {
        let mut all = std::mem::take(&mut *self.alive());
        all.retain_mut(|keeper| keeper.leash.take().is_some());
        for error in all.iter_mut().filter_map(|keeper| keeper.process.wait().err()) {
            tracing::warn!(%error, "could not wait for a service");
        }
    }
}

/// Returns once the command runs.
pub async fn start(plan: Plan, confinement: Option<&Confinement>, view: &View) -> Result<()> {
    let context = &view.context;
    let (services, name) = (&context.services, plan.name.clone());
    let running = services.list().iter().filter(|service| service.is_running).count();
    ensure!(running < MAX_RUNNING, "Not started: this project has {MAX_RUNNING} services running. Stop one first.");
    plan.ready.check_port_is_free().await?;
    let mut confinement = confinement.cloned();
    if let Some(Confinement { policy, .. }) = &mut confinement {
        let scratch = services.scratch(&name);
        scratch.sweep().and_then(|()| scratch.make()).context("Cannot make the service's temporary folder")?;
        policy.writable.push(scratch.path().to_owned());
        policy.temp = Some(scratch.path().to_owned());
    }
    let mut command = apart::this_program(ARGUMENT, &context.shells.env)?;
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut process = spawned.context("Not started: its keeper did not start")?;
    let (input, output) = process.stdin.take().map(Arc::new).zip(process.stdout.take()).context("No pipes")?;
    let leash = (plan.lifecycle == Lifecycle::Session).then(|| Arc::clone(&input));
    let (folder, is_confined) = (services.folder(&name), confinement.is_some());
    context.shells.keepers.alive().push(Keeper { name, process, leash, is_confined });
    confinement.iter().for_each(|confinement| context.keep_watch(confinement));
    let order =
        Order { plan, folder, confinement: confinement.as_ref().map(process::pack), keys: view.secrets().all() };
    blocking(move || {
        (&*input).write_all((serde_json::to_string(&order)? + "\n").as_bytes())?;
        match BufReader::new(output).lines().next().transpose()?.as_deref() {
            Some("") => Ok(()),
            why => bail!("Not started: {}.", why.unwrap_or("its keeper ended")),
        }
    })
    .await
}
