//! The hooks around a tool call. What they tell the model goes at the end of the call's result.

use cinnabar_protocol::{Denial, host::PermissionRequest, row::ToolStatus};
use cinnabar_session::{Call, text};
use cinnabar_tools::{Output, Prepared, View};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Event, Heard};
use crate::{Runner, Session, turn::Turn};

const SHOWN_INPUT_BYTES: usize = 2000;

fn describe(prepared: &Prepared, view: &View) -> Value {
    json!({"tool": prepared.tool, "call_id": view.call_id, "input": prepared.input, "cwd": view.folder.to_string_lossy()})
}

impl Turn {
    fn keep_context(&mut self, call_id: &str, heard: &mut Heard) {
        self.hook_context.extend(heard.context.take().map(|context| (call_id.to_owned(), context)));
    }

    pub(crate) fn add_hook_context(&mut self, call_id: &str, result: &mut String) {
        for (_, context) in self.hook_context.extract_if(.., |(own, _)| own == call_id) {
            *result += &format!("\n<system-reminder>{context}</system-reminder>");
        }
    }
}

fn refusal(block: &str) -> String {
    format!("Refused: {block}\nDo not work around it.")
}

impl Runner {
    /// The call as the guard is to judge it, or its result.
    pub(crate) async fn before_tool(
        &self,
        call: &Call,
        prepared: Prepared,
        view: &View,
        turn: &mut Turn,
    ) -> Result<Prepared, Output> {
        let details = || describe(&prepared, view);
        let mut heard = self.session.fire(Event::ToolBefore, &prepared.tool, details, &turn.cancel).await;
        let input = heard.input.take().filter(|input| *input != prepared.input && heard.block.is_none());
        if let Some(input) = &input {
            let shown = self.session.tools.secrets.mask(&json!(input).to_string()).into_owned();
            heard.tell(format!("A hook changed the input to {}", text::abridge(&shown, SHOWN_INPUT_BYTES)));
        }
        turn.keep_context(&call.id, &mut heard);
        if let Some(block) = heard.block {
            turn.outcome.denials.push(Denial { tool: prepared.tool, call_id: call.id.clone(), input: prepared.input });
            return Err(Output { status: ToolStatus::Refused, ..Output::ok(refusal(&block)) });
        }
        let Some(input) = input else { return Ok(prepared) };
        let checked = self.session.tools.roster.check(&prepared.tool, input, view);
        checked.map_err(|why| Output { status: ToolStatus::Error, ..Output::ok(format!("{why:#}")) })
    }

    /// What to tell the model, if a hook refuses the call in the user's place.
    pub(crate) async fn before_ask(&self, request: &PermissionRequest, turn: &mut Turn) -> Option<String> {
        let mut heard = self.session.announce_ask(request, &turn.cancel).await;
        turn.keep_context(&request.tool_use_id, &mut heard);
        heard.block.as_deref().map(refusal)
    }

    pub(crate) async fn after_tool(&self, call: &Call, details: Value, output: &Output, turn: &mut Turn) {
        let mut heard = self.session.announce_result(details, output, &turn.cancel).await;
        turn.keep_context(&call.id, &mut heard);
    }
}

impl Session {
    /// A script's launch as the guard is to judge it. No model made the call, so none gets the hooks' context.
    pub(crate) async fn before_scripted(&self, prepared: Prepared, view: &View) -> anyhow::Result<Prepared> {
        let heard = self.fire(Event::ToolBefore, &prepared.tool, || describe(&prepared, view), &view.cancel).await;
        heard.block.map_or(Ok(()), |block| Err(anyhow::anyhow!("refused: {block}")))?;
        heard.input.map_or(Ok(prepared), |input| Prepared::launch(input, view))
    }

    pub(crate) async fn announce_ask(&self, request: &PermissionRequest, cancel: &CancellationToken) -> Heard {
        if !self.journal.host.can_answer() {
            return Heard::default();
        }
        let PermissionRequest { tool_name, tool_use_id, input, reason, cwd, .. } = request;
        let details =
            || json!({"tool": tool_name, "call_id": tool_use_id, "input": input, "cwd": cwd, "reason": reason});
        self.fire(Event::PermissionAsk, tool_name, details, cancel).await
    }

    /// What [`announce_result`](Self::announce_result) needs of a call that is about to run, if there are such hooks.
    pub(crate) fn for_after_tool(&self, prepared: &Prepared, view: &View) -> Option<Value> {
        self.has_hooks(Event::ToolAfter).then(|| describe(prepared, view))
    }

    pub(crate) async fn announce_result(
        &self,
        mut details: Value,
        output: &Output,
        cancel: &CancellationToken,
    ) -> Heard {
        if cancel.is_cancelled() {
            return Heard::default();
        }
        let tool = details["tool"].as_str().unwrap_or_default().to_owned();
        (details["status"], details["output"]) = (json!(output.status), json!(output.text));
        self.fire(Event::ToolAfter, &tool, || details, cancel).await
    }
}
