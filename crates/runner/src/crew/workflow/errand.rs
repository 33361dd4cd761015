//! One call of `agent`: its launch, and the report that settles it.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use cinnabar_protocol::{SessionId, crew::MateState};
use cinnabar_script::Request;
use cinnabar_session::{
    Fields,
    crew::{Letter, Mate},
    workflow::{Errand, Event},
};
use cinnabar_tools::{Audience, Output, Prepared, View, crew::Order};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::stall::STALLED;
use crate::{Session, Shape};

const LABEL_CHARS: usize = 80;
const CAUSE_CHARS: usize = 500;

/// A script's launch has no call in the conversation for a window to show.
struct Nobody;

impl Audience for Nobody {
    fn is_watching(&self) -> bool {
        false
    }

    fn glimpse(&self, _: String) {}
}

impl Session {
    /// Stages the call together with its crewmate, or with the refusal as its result.
    pub(super) async fn send_on_errand(
        &self,
        run: SessionId,
        call_id: &str,
        key: String,
        Request { mut order, schema, label, phase }: Request,
        stop: &CancellationToken,
    ) {
        let named = ["name", "prompt"].into_iter().find_map(|field| order.get(field)?.as_str());
        let label = label.as_deref().filter(|label| !label.trim().is_empty()).or(named).unwrap_or_default();
        let (label, phase) = (self.one_line(label, LABEL_CHARS), phase.map(|title| self.one_line(&title, LABEL_CHARS)));
        order.insert("description".to_owned(), label.clone().into());
        let view = View {
            context: Arc::clone(&self.tools),
            folder: self.place(),
            seen: Arc::default(),
            call_id: call_id.to_owned(),
            serial: 0,
            cancel: stop.clone(),
            progress: Arc::new(drop),
            audience: Arc::new(Nobody),
            veil: Arc::default(),
        };
        let readied = self.ready_for_errand(order, schema.clone(), &view).await;
        let errand = Errand { key: key.clone(), label, phase, schema, mate: None, result: None };
        match readied {
            Ok((mate, prompt, hooked)) => {
                let receipt = Output::ok(format!("{} is working, with the id {}.", mate.label(), mate.id));
                self.chart(run, Event::Called(Errand { mate: Some(mate.id), ..errand }));
                self.enrol(mate);
                self.post(prompt, None, None);
                if let Some(details) = hooked {
                    self.announce_result(details, &receipt, stop).await;
                }
            }
            Err(_) if stop.is_cancelled() => {}
            Err(why) => {
                let why = self.one_line(format!("{why:#}").trim_end_matches('.'), CAUSE_CHARS);
                self.chart(run, Event::Called(errand));
                self.chart(run, Event::Settled { key, result: Err(why) });
            }
        }
    }

    /// With what the hooks that follow a call are to be told, if there are any.
    async fn ready_for_errand(
        &self,
        order: Fields,
        schema: Option<Fields>,
        view: &View,
    ) -> Result<(Mate, Letter, Option<Value>)> {
        schema.map(Shape::new).transpose().map_err(|why| anyhow!("its schema is not valid: {}", why.message))?;
        let prepared = self.before_scripted(Prepared::launch(order, view)?, view).await?;
        let allowed = self.judge_apart(prepared, view).await?;
        let hooked = self.for_after_tool(&allowed, view);
        let (order, sites) = serde_json::from_value::<Order>(allowed.input.into())?.settled(view)?;
        self.ready(order, sites, view, &mut Vec::new()).await.map(|(mate, prompt)| (mate, prompt, hooked))
    }

    /// What this crewmate's answer must meet, if a script waits for it.
    pub(crate) fn errand_shape(&self) -> Option<Shape> {
        let id = self.mate()?.id;
        Shape::new(self.roll(|crew| crew.errand_of(id)?.1.schema.clone())?).ok()
    }

    /// Gives the end of a crewmate's run to the script that waits for it. Returns whether no one else is to hear of it.
    pub(in crate::crew) fn settle_errand(&self, ended: &Mate, answer: &str, report: &str) -> bool {
        let errand = self.roll(|crew| crew.errand_of(ended.id).map(|(run, it)| (run.id, run.is_running(), it.clone())));
        let Some((run, is_running, Errand { key, schema, .. })) = errand else { return false };
        let is_cut_short = !is_running || self.is_being_stopped(run) || ended.reason.as_deref() == Some(STALLED);
        let mask = |words| self.tools.secrets.mask(words).into_owned();
        let result = match (ended.state, schema.and_then(|schema| Shape::new(schema).ok())) {
            (MateState::Finished, Some(shape)) => shape.check(&mask(answer)),
            (MateState::Finished, None) => Ok(Value::String(mask(report))),
            // It has been told more, and its next report is the one that counts.
            (MateState::Running | MateState::Interrupted, _) => return is_running,
            (MateState::Stopped, _) if is_cut_short => return is_running,
            _ => Err(self.one_line(ended.reason.as_deref().unwrap_or_default(), CAUSE_CHARS)),
        };
        self.chart(run, Event::Settled { key, result });
        is_running
    }

    /// The running crewmates that owe this run a result.
    pub(super) fn agents_at_work(&self, run: SessionId) -> Vec<SessionId> {
        self.roll(|crew| {
            let errands = crew.run(run).into_iter().flat_map(|run| &run.errands);
            let mates = errands.filter(|errand| errand.result.is_none()).filter_map(|errand| crew.mate(errand.mate?));
            mates.filter(|mate| mate.is_running()).map(|mate| mate.id).collect()
        })
    }
}
