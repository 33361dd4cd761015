//! Judging a call, and asking the host where the guard cannot decide.

use std::time::Duration;

use cinnabar_protocol::{
    Denial, ErrorClass, Failure, Kind, Mode,
    host::{
        AskKind, Behavior, Destination, PermissionAnswer, PermissionRequest, PermissionUpdate, RuleUpdate, WireRule,
    },
};
use cinnabar_session::{Call, Record, Rule, store};
use cinnabar_tools::{Access, Prepared, Verdict, View, questions};
use serde_json::{Map, Value};

use crate::{Runner, Session, hooks::Event, turn::Turn};

/// How an ask ends.
enum Reply {
    Answered(PermissionAnswer),
    /// The mode or a rule changed while it was open.
    Decided(Verdict),
    Unanswered,
}

impl Runner {
    /// The call as it is to run, or what to tell the model of its refusal.
    pub(crate) async fn judge(
        &self,
        call: &Call,
        prepared: Prepared,
        view: &View,
        turn: &mut Turn,
    ) -> store::Result<Result<Prepared, String>> {
        let mut prepared = match self.judge_access(call, prepared, view, turn).await? {
            Ok(prepared) => prepared,
            refused => return Ok(refused),
        };
        prepared.confine(view);
        // Only now, since the look-up of a name already tells its owner something.
        if turn.cancel.run_until_cancelled(prepared.locate()).await == Some(true) {
            return self.judge_access(call, prepared, view, turn).await;
        }
        Ok(Ok(prepared))
    }

    async fn judge_access(
        &self,
        call: &Call,
        prepared: Prepared,
        view: &View,
        turn: &mut Turn,
    ) -> store::Result<Result<Prepared, String>> {
        let denial = Denial { tool: prepared.tool.clone(), call_id: call.id.clone(), input: prepared.input.clone() };
        let verdict = self.verdict(&prepared);
        let Verdict::Ask { reason, grants } = &verdict else {
            return Ok(decided(verdict, prepared).inspect_err(|_| turn.outcome.denials.push(denial)));
        };
        self.session.journal.stage(Record::Asked { call_id: call.id.clone(), reason: reason.clone() });
        let is_question = prepared.access == Access::Question;
        let request = request(&call.id, &prepared, view, reason, grants);
        if let Some(refusal) = self.before_ask(&request, turn).await {
            turn.outcome.denials.push(denial);
            return Ok(Err(refusal));
        }
        let judged = match self.session.ask(&request, &prepared, view).await? {
            Reply::Decided(verdict) => decided(verdict, prepared),
            Reply::Answered(PermissionAnswer::Allow { input, rules })
                if !is_question || input.iter().any(|input| input.contains_key("answers")) =>
            {
                // A link in its path may have changed while the ask was open.
                let now = self.verdict(&prepared);
                let has_moved = blocked_path(&prepared) != request.blocked_path;
                for why in rules.into_iter().flatten().filter_map(|update| self.session.update(update).err()) {
                    self.session.journal.warn(format!("a change of permissions is not made: {why:#}"));
                }
                match now {
                    Verdict::Deny { .. } => decided(now, prepared),
                    _ if has_moved => {
                        Err("Not run: its path leads elsewhere than when the user was asked. Call again.".to_owned())
                    }
                    _ if prepared.access == Access::Plan => self.approved(prepared, input),
                    _ => self.amended(prepared, input, view),
                }
            }
            Reply::Answered(PermissionAnswer::Deny { message, stop }) => {
                turn.stop_after_call = stop == Some(true);
                Err(match message.filter(|words| !words.trim().is_empty()) {
                    Some(words) => {
                        format!("Refused by the user, who says: {}", self.session.tools.secrets.mask(&words))
                    }
                    None => "Refused by the user. Do not work around it.".to_owned(),
                })
            }
            // Its batch will find the turn interrupted, and run nothing.
            _ if turn.cancel.is_cancelled() => Ok(prepared),
            _ if is_question => {
                let asked: Vec<String> =
                    questions(&prepared.input).into_iter().map(|asked| format!("\"{}\"", asked.question)).collect();
                turn.unanswered = Some(Failure::new(
                    ErrorClass::Blocked,
                    format!("no one answered {}; give the answer in the next prompt", asked.join(" and ")),
                ));
                Err("No one answered. Go on if you can decide sensibly; otherwise end your turn with the question."
                    .to_owned())
            }
            _ if prepared.access == Access::Plan => {
                let message = "no one could approve the plan; continue with -c and another --mode to carry it out";
                turn.unanswered = Some(Failure::new(ErrorClass::Blocked, message));
                Err("No one is there to approve it. End your turn with the plan.".to_owned())
            }
            _ => {
                turn.unanswered = Some(blocked(&prepared.tool, reason, grants));
                Err(format!(
                    "Refused: it needs approval ({reason}), and no one gave it. Do what you can without it, and say what you need."
                ))
            }
        };
        Ok(judged.inspect_err(|_| turn.outcome.denials.push(denial)))
    }

    fn verdict(&self, prepared: &Prepared) -> Verdict {
        self.session.verdict(prepared)
    }

    /// A host that approves a plan and names no mode gets the one that asks most.
    fn approved(&self, prepared: Prepared, input: Option<Map<String, Value>>) -> Result<Prepared, String> {
        if self.session.tools.guard.get().mode() == Mode::Apollo {
            let update = PermissionUpdate::SetMode { mode: Mode::Default, destination: Destination::Session };
            self.session.update(update).map_err(|why| format!("The mode could not be changed: {why:#}"))?;
        }
        let revised =
            input.as_ref().and_then(|input| input.get("plan")).filter(|plan| prepared.input.get("plan") != Some(plan));
        Ok(match revised.and_then(Value::as_str) {
            Some(plan) => prepared.with_plan(plan),
            None => prepared,
        })
    }

    /// The host's input takes the place of the model's. It is approved by coming from the host, but no deny rule is lifted.
    fn amended(&self, prepared: Prepared, input: Option<Map<String, Value>>, view: &View) -> Result<Prepared, String> {
        let Some(mut input) = input.filter(|input| *input != prepared.input) else { return Ok(prepared) };
        if matches!(prepared.access, Access::Reach { .. }) {
            return Err(format!("Not run: the user has changed the input to {}. Call again.", Value::from(input)));
        }
        if prepared.access == Access::Question {
            input = prepared.input.into_iter().chain(input).collect();
        }
        let amended = self
            .session
            .tools
            .roster
            .check(&prepared.tool, input, view)
            .map_err(|why| format!("The user changed the input. {why:#}"))?;
        match self.verdict(&amended) {
            Verdict::Ask { .. } => Ok(amended),
            verdict => decided(verdict, amended),
        }
    }
}

impl Session {
    fn verdict(&self, prepared: &Prepared) -> Verdict {
        match self.tools.guard.get().judge(&prepared.tool, &prepared.access) {
            Verdict::Ask { .. } if prepared.access == Access::Publish && self.given.launch.kind == Kind::Headless => {
                let reason = "it may change something, and a debug session does that only for a user at its window";
                Verdict::Deny { reason: reason.to_owned() }
            }
            verdict => verdict,
        }
    }

    /// Judges a call that belongs to no turn. A script's input is not the host's to change.
    pub(crate) async fn judge_apart(&self, prepared: Prepared, view: &View) -> anyhow::Result<Prepared> {
        let mut verdict = self.verdict(&prepared);
        if let Verdict::Ask { reason, grants } = &verdict {
            let id = format!("{}-{}", view.call_id, self.journal.read(|state| state.seq));
            let request = request(&id, &prepared, view, reason, grants);
            if let Some(block) = self.announce_ask(&request, &view.cancel).await.block {
                anyhow::bail!("refused: {block}");
            }
            verdict = match self.ask(&request, &prepared, view).await? {
                Reply::Decided(verdict) => verdict,
                Reply::Answered(PermissionAnswer::Allow { input, rules })
                    if input.iter().all(|it| *it == prepared.input) =>
                {
                    rules.into_iter().flatten().try_for_each(|update| self.update(update))?;
                    Some(self.verdict(&prepared))
                        .filter(|now| matches!(now, Verdict::Deny { .. }))
                        .unwrap_or(Verdict::Allow)
                }
                Reply::Answered(_) => anyhow::bail!("refused by the user"),
                Reply::Unanswered => anyhow::bail!("it needs approval ({reason}), and no one gave it"),
            };
        }
        match verdict {
            Verdict::Allow => Ok(prepared),
            Verdict::Deny { reason } | Verdict::Ask { reason, .. } => anyhow::bail!("refused: {reason}"),
        }
    }

    async fn ask(&self, request: &PermissionRequest, prepared: &Prepared, view: &View) -> store::Result<Reply> {
        let session = self;
        if !session.journal.host.can_answer() {
            return Ok(Reply::Unanswered);
        }
        let mut guard_changed = session.guard_changed.subscribe();
        // The mode can have changed while a hook ran.
        if session.has_hooks(Event::PermissionAsk) {
            guard_changed.mark_changed();
        }
        session.journal.commit().await?;
        let patch = if session.journal.host.shows_asks() { prepared.preview(view).await } else { None };
        let decided = async {
            while guard_changed.changed().await.is_ok() && matches!(self.verdict(prepared), Verdict::Ask { .. }) {}
            self.verdict(prepared)
        };
        let clock = session.given.ask_expiry.unwrap_or(match session.tools.guard.get().mode() {
            Mode::Flow => Duration::from_mins(10),
            Mode::Sovereign => Duration::from_mins(3),
            _ if session.member.is_some() => Duration::from_mins(10),
            _ => Duration::MAX,
        });
        Ok(tokio::select! {
            biased;
            () = view.cancel.cancelled() => Reply::Unanswered,
            verdict = decided => Reply::Decided(verdict),
            answer = session.journal.host.ask(request, patch) => answer.map_or(Reply::Unanswered, Reply::Answered),
            () = session.given.clock.sleep_until(session.given.clock.after(clock)), if session.journal.host.has_clock() => Reply::Unanswered,
        })
    }
}

fn decided(verdict: Verdict, prepared: Prepared) -> Result<Prepared, String> {
    match verdict {
        Verdict::Allow => Ok(prepared),
        Verdict::Deny { reason } | Verdict::Ask { reason, .. } => {
            Err(format!("Refused: {reason}. Do not work around it."))
        }
    }
}

fn blocked_path(prepared: &Prepared) -> Option<String> {
    match &prepared.access {
        Access::Read(path) | Access::Write(path) => Some(cinnabar_os::path::resolve(path).display().to_string()),
        _ => None,
    }
}

fn request(call_id: &str, prepared: &Prepared, view: &View, reason: &str, grants: &[String]) -> PermissionRequest {
    let rules = grants.iter().filter_map(|rule| Rule::parse(rule, "").ok());
    let rules: Vec<WireRule> =
        rules.map(|rule| WireRule { tool_name: rule.tool, rule_content: rule.pattern }).collect();
    let update = RuleUpdate { rules, behavior: Behavior::Allow, destination: Destination::Session };
    let suggestion = match prepared.access {
        Access::Plan => Some(PermissionUpdate::SetMode { mode: Mode::Implement, destination: Destination::Session }),
        _ => (!update.rules.is_empty()).then_some(PermissionUpdate::AddRules(update)),
    };
    PermissionRequest {
        kind: AskKind::Tool,
        tool_use_id: call_id.to_owned(),
        tool_name: prepared.tool.clone(),
        input: prepared.input.clone(),
        reason: Some(reason.to_owned()),
        suggestions: suggestion.map(|update| vec![update]),
        blocked_path: blocked_path(prepared),
        cwd: Some(view.folder.display().to_string()),
        mode: Some(view.context.guard.get().mode()),
        agent_id: None,
        title: None,
    }
}

fn blocked(tool: &str, reason: &str, grants: &[String]) -> Failure {
    let quoted: Vec<String> = grants.iter().map(|rule| format!("'{rule}'")).collect();
    let remedy = match &quoted[..] {
        [] => "on a terminal, where you are asked".to_owned(),
        rules => format!("and --allowed-tools {}, or a wider --mode", rules.join(" ")),
    };
    Failure::new(
        ErrorClass::Blocked,
        format!("{tool} needs approval ({reason}) and no one could give it; continue with -c {remedy}"),
    )
}
