//! Service: starting, reading and stopping a project's named servers.

use std::{
    num::NonZeroU16,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use cinnabar_os::sandbox::Confinement;
use cinnabar_protocol::{Mode, row::ToolStatus};
use serde::Deserialize;

use super::bash::shell_access;
use crate::{
    Access, Action, Output, View, sandbox,
    services::{Lifecycle, Plan, Service, plain_name, ready::Signs, start::start},
};

const DEFAULT_TIMEOUT_MS: u64 = 30_000;
const MAX_TIMEOUT_MS: u64 = 600_000;
const DEFAULT_LINES: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Op {
    Start,
    List,
    Logs,
    Wait,
    Stop,
    Restart,
}

#[derive(Deserialize)]
pub struct Input {
    op: Op,
    name: Option<String>,
    command: Option<String>,
    lifecycle: Option<Lifecycle>,
    ready_log: Option<String>,
    ready_port: Option<u16>,
    ready_url: Option<String>,
    timeout_ms: Option<u64>,
    lines: Option<usize>,
    sandbox: Option<Vec<String>>,
    reason: Option<String>,
    /// What was judged, and so what runs, whatever another session does to the record meanwhile.
    #[serde(skip)]
    plan: OnceLock<Plan>,
    #[serde(skip)]
    confinement: Option<Arc<Confinement>>,
}

/// Some models fill every field, with nothing.
fn given(text: Option<&String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty()).cloned()
}

impl Input {
    fn name(&self) -> Result<String> {
        plain_name(self.name.as_deref().context("Give the service's `name`.")?)
    }

    fn signs(&self) -> Signs {
        let port = self.ready_port.and_then(NonZeroU16::new).map(NonZeroU16::get);
        Signs { log: given(self.ready_log.as_ref()), port, url: given(self.ready_url.as_ref()) }
    }

    /// One that this session may stop.
    fn own(&self, view: &View) -> Result<Service> {
        let service = view.context.services.find(&self.name()?)?;
        let Plan { name, lifecycle, .. } = &service.plan;
        ensure!(view.context.guard.get().mode() != Mode::Apollo, "Not run: a read-only session stops no service.");
        ensure!(
            !service.is_running || *lifecycle == Lifecycle::Project || view.context.shells.services().contains(name),
            "{name} belongs to another session, and ends with it. The user can run `cinnabar services stop {name}`."
        );
        Ok(service)
    }

    /// A restart keeps whatever the call does not give anew.
    fn draft(&self, view: &View) -> Result<Plan> {
        let (name, services) = (self.name()?, &view.context.services);
        let old = if self.op == Op::Restart { Some(self.own(view)?.plan) } else { None };
        ensure!(
            old.is_some() || !services.find(&name).is_ok_and(|service| service.is_running),
            "{name} is running already. Use it, restart it, or choose another name."
        );
        let old = old.as_ref();
        let command = given(self.command.as_ref()).or(old.map(|old| old.command.clone()));
        let ready = Some(self.signs()).filter(|signs| *signs != Signs::default());
        let wishes = self.sandbox.clone().filter(|wishes| !wishes.is_empty());
        let mut plan = Plan {
            name,
            command: command.context("Give the `command` that runs it.")?,
            folder: old.map_or(&view.folder, |old| &old.folder).clone(),
            project: services.project().to_owned(),
            lifecycle: self.lifecycle.or(old.map(|old| old.lifecycle)).unwrap_or_default(),
            ready: ready.or(old.map(|old| old.ready.clone())).unwrap_or_default(),
            wishes: wishes.or(old.map(|old| old.wishes.clone())).unwrap_or_default(),
            reason: given(self.reason.as_ref()).or(old.and_then(|old| old.reason.clone())),
        };
        plan.ready.check()?;
        ensure!(plan.folder.is_dir(), "Its folder {} is gone. Stop it, and start it anew.", plan.folder.display());
        if plan.ready.needs_network() && !plan.wishes.iter().any(|wish| wish == "network") {
            plan.wishes.push("network".to_owned());
            plan.reason.get_or_insert_with(|| "it is a server on localhost".to_owned());
        }
        Ok(plan)
    }

    async fn wait(&self, signs: &Signs, view: &View) -> Result<Output> {
        let limit = Duration::from_millis(self.timeout_ms.filter(|&ms| ms > 0).unwrap_or(DEFAULT_TIMEOUT_MS));
        let (name, services) = (self.name()?, &view.context.services);
        let Some(waited) = view.cancel.run_until_cancelled(signs.wait(services, &name, limit)).await else {
            let text = format!("Interrupted while waiting for {name}, which has not been stopped.");
            return Ok(Output { status: ToolStatus::Aborted, ..Output::ok(text) });
        };
        if let Err(why) = waited {
            let why = format!("{why:#}");
            let hint = sandbox::hint(&why, true, false).filter(|_| self.confinement.is_some());
            anyhow::bail!("{why}{}", hint.map(|hint| format!("\n{hint}")).unwrap_or_default());
        }
        let ready = if *signs == Signs::default() { "" } else { "ready, and " };
        Ok(Output::ok(format!("{name} is {ready}{}.", services.find(&name)?.state())))
    }
}

#[async_trait]
impl Action for Input {
    fn access(&self, view: &View) -> Result<Access> {
        ensure!(
            self.timeout_ms <= Some(MAX_TIMEOUT_MS),
            "`timeout_ms` is at most {MAX_TIMEOUT_MS}. Wait more than once."
        );
        match self.op {
            Op::List | Op::Logs | Op::Wait => Ok(Access::Session),
            Op::Stop => self.own(view).map(|_| Access::Crew(None)),
            Op::Start | Op::Restart => {
                let draft = self.draft(view)?;
                let plan = self.plan.get_or_init(|| draft);
                let there = View { folder: plan.folder.clone(), ..view.clone() };
                let mut access = shell_access(&plan.command, Some(&plan.wishes), plan.reason.as_deref(), &there)?;
                if let Access::Shell { more, .. } = &mut access {
                    more.outlives = plan.lifecycle == Lifecycle::Project;
                }
                Ok(access)
            }
        }
    }

    fn confine(&mut self, confinement: Arc<Confinement>) {
        self.confinement = Some(confinement);
    }

    async fn run(self: Box<Self>, view: View) -> Result<Output> {
        let services = &view.context.services;
        match self.op {
            Op::List => {
                let lines = Vec::from_iter(services.list().iter().map(Service::line)).join("\n");
                Ok(Output::ok(if lines.is_empty() { "This project has no services." } else { &lines }))
            }
            Op::Logs => {
                let service = services.find(&self.name()?)?;
                let output = services.tail(&service, self.lines.filter(|&lines| lines > 0).unwrap_or(DEFAULT_LINES));
                Ok(Output::ok(format!("[{}]\n{output}", service.line())))
            }
            Op::Wait => {
                // A port or a URL is judged with the command, so only those that it started with are tried.
                let (saved, asked) = (services.find(&self.name()?)?.plan.ready, self.signs());
                ensure!(
                    asked.port.is_none_or(|port| saved.port == Some(port))
                        && (asked.url.is_none() || asked.url == saved.url),
                    "`wait` tries only the port and the URL that the service started with. Restart it to give others."
                );
                self.wait(&Signs { log: asked.log.or(saved.log), ..saved }, &view).await
            }
            Op::Stop => services.stop(&self.own(&view)?.plan.name).await.map(Output::ok),
            Op::Start | Op::Restart => {
                let plan = self.plan.get().context("The call has not been judged.")?;
                if self.op == Op::Restart && self.own(&view)?.is_running {
                    services.stop(&plan.name).await?;
                }
                start(plan.clone(), self.confinement.as_deref(), &view).await?;
                self.wait(&plan.ready, &view).await
            }
        }
    }
}
