//! What a turn has used so far, and whether that is within its limits.

use cinnabar_protocol::{ErrorClass, Failure, ModelUsage, Outcome, Usage};
use cinnabar_session::{Reply, text};

use crate::Limits;

pub fn count(outcome: &mut Outcome, reply: &Reply) {
    let add = |sum: Option<f64>| Some(sum? + reply.cost_usd?);
    let fresh = ModelUsage { usage: Usage::default(), cost_usd: Some(0.0), web_searches: 0 };
    let model = outcome.models.entry(reply.origin.model.clone()).or_insert(fresh);
    model.usage += reply.usage;
    model.cost_usd = add(model.cost_usd);
    outcome.usage += reply.usage;
    outcome.cost_usd = add(outcome.cost_usd);
    outcome.steps += 1;
    outcome.stop = Some(reply.stop);
}

/// Checked before each step, so the step that crosses a limit is the last.
pub fn check(outcome: &Outcome, limits: &Limits) -> Result<(), Failure> {
    let stop = |class, why: String| Err(Failure::new(class, format!("{why}; continue with -c")));
    match (limits.steps, limits.budget_usd, outcome.cost_usd) {
        (Some(most), ..) if outcome.steps >= most => {
            stop(ErrorClass::TurnLimit, format!("stopped at the limit of {}", text::count(most as usize, "model step")))
        }
        (_, Some(budget), Some(cost)) if cost >= budget => {
            stop(ErrorClass::BudgetLimit, format!("stopped after spending ${cost:.4} of a budget of ${budget}"))
        }
        (_, Some(_), None) => {
            stop(ErrorClass::BudgetLimit, "stopped, since the provider reports no usage to hold to the budget".into())
        }
        _ => Ok(()),
    }
}
