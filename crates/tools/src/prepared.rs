//! A call that has been checked, and the running of it.

use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow};
use cinnabar_os::sandbox::Confinement;
use cinnabar_protocol::{chat::Patch, row::ToolStatus};
use cinnabar_session::text;
use serde_json::{Map, Value};

use crate::{
    Access, Action, Output, View,
    builtin::exit_plan_mode,
    capture::Capture,
    sandbox::Veil,
    table::{TOOLS, Tool},
};

pub struct Prepared {
    pub tool: String,
    pub input: Map<String, Value>,
    pub access: Access,
    pub(crate) action: Box<dyn Action>,
    pub(crate) confinement: Option<Arc<Confinement>>,
    pub(crate) veil: Arc<Veil>,
}

impl Prepared {
    pub(crate) fn built_in(tool: &Tool, input: Map<String, Value>, view: &View) -> Result<Self> {
        let action = (tool.parse)(input.clone().into()).map_err(|error| {
            let error = text::headline(&error.to_string(), 300);
            anyhow!("Not run: the input does not fit {} ({error}). Its schema is {}", tool.name, tool.spec().schema)
        })?;
        let access = action.access(view)?;
        let input = if access == Access::Plan { exit_plan_mode::presented(view)? } else { input };
        Ok(Self { tool: tool.name.to_owned(), input, access, action, confinement: None, veil: Arc::default() })
    }

    /// For a plan that has been approved with changes.
    pub fn with_plan(self, plan: &str) -> Self {
        Self { action: Box::new(exit_plan_mode::Input { revised: Some(plan.to_owned()) }), ..self }
    }

    /// Looks up where the call would connect, and returns whether the guard has more to judge.
    pub async fn locate(&mut self) -> bool {
        self.action.locate().await.map(|access| self.access = access).is_some()
    }

    /// Settles the sandbox of a call that has just been allowed, so that no later change of mode lets it out.
    pub fn confine(&mut self, view: &View) {
        let guard = view.context.guard.get();
        let (mut confinement, mut veil) = (guard.confinement(&self.access), guard.veil(&self.access));
        match confinement.as_mut().filter(|confinement| confinement.backend.hides_files()) {
            Some(confinement) => confinement.policy.veiled.clone_from(&veil.hidden),
            None => veil.hidden.clear(),
        }
        (self.confinement, self.veil) = (confinement.map(Arc::new), Arc::new(veil));
        self.confinement.iter().for_each(|confinement| self.action.confine(Arc::clone(confinement)));
    }

    /// Starts bash ahead of a command, so that it loads while the command's record is synced.
    pub fn warm(&self, view: &View) {
        let context = &view.context;
        let is_hosted = self.confinement.is_none() && context.editor.iter().any(|editor| editor.has_terminals());
        // A Service's keeper starts its own.
        let takes_shell = matches!(self.access, Access::Shell { .. }) && self.tool != "Service";
        // A sandbox lets in only what exists when it starts.
        if takes_shell && !is_hosted && context.scratch.make().is_ok() {
            context.shells.warm(self.confinement.as_ref());
        }
    }

    /// A command that the user typed, which needs no place in the roster.
    pub fn shell(command: &str, view: &View) -> Result<Self> {
        Self::built_in(&TOOLS[0], Map::from_iter([("command".to_owned(), command.into())]), view)
    }

    /// A workflow's launch, which needs no place in the roster.
    pub fn launch(input: Map<String, Value>, view: &View) -> Result<Self> {
        Self::built_in(
            crate::roster::built_in(crate::crew::LAUNCH_TOOL).context("There is no such tool.")?,
            input,
            view,
        )
    }

    /// What an Edit or a Write would do, without doing it. `None` for one that would fail, and for any other call.
    pub async fn preview(&self, view: &View) -> Option<Patch> {
        self.action.preview(view).await
    }

    /// Runs the call, and caps what it says.
    pub async fn run(self, view: View) -> Output {
        let view = View { veil: self.veil, ..view };
        let (context, cancel, secrets) = (Arc::clone(&view.context), view.cancel.clone(), view.secrets());
        let ran = async {
            if !self.access.is_read_only() || matches!(self.access, Access::Server { .. } | Access::Crew(_)) {
                context.scratch.make().context("Cannot make the session's temporary folder")?;
                // A call that only waits or stops something must not cover for what a confined command does meanwhile.
                let may_write = !self.access.is_read_only() && !matches!(self.access, Access::Wait | Access::Crew(_));
                let _excuse = (self.confinement.is_none() && may_write).then(|| context.excuse());
                // What changes things, or runs elsewhere, sees to its own stopping, so that its result is true.
                return self.action.run(view).await;
            }
            let stopped = Output { status: ToolStatus::Aborted, ..Output::ok("Interrupted.") };
            cancel
                .run_until_cancelled(self.action.run(view))
                .await
                .filter(|_| !cancel.is_cancelled())
                .unwrap_or(Ok(stopped))
        };
        let output =
            ran.await.unwrap_or_else(|error| Output { status: ToolStatus::Error, ..Output::ok(format!("{error:#}")) });
        Output { text: Capture::cap(&context, secrets, output.text), ..output }
    }
}
