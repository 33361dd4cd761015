//! Recording the attempts that fail, for the debugger. Each record rides on a commit that is made anyway, or on a wait.

use std::time::Duration;

use cinnabar_models::{Fault, ModelError};
use cinnabar_session::{
    Record,
    diagnosis::{Decision, FailedAttempt, Purpose},
};

use super::Engine;
use crate::journal::Journal;

/// A model call that has ended without a reply.
pub(super) struct Miss<'a> {
    pub purpose: Purpose,
    /// Absent if it was given up before it had an answer.
    pub error: Option<&'a ModelError>,
    pub took: Duration,
}

fn class(fault: Fault) -> &'static str {
    match fault {
        Fault::Auth => "auth",
        Fault::Billing => "billing",
        Fault::RateLimit => "rate_limit",
        Fault::Server => "server",
        Fault::Unreachable => "unreachable",
        Fault::Cut => "stream_cut",
        Fault::Idle => "idle_timeout",
        Fault::Overflow => "context_overflow",
        Fault::TooLarge => "request_too_large",
        Fault::Image => "image",
        Fault::Reasoning => "reasoning_refused",
        Fault::UnknownModel => "unknown_model",
        Fault::Invalid => "invalid_request",
    }
}

fn millis(time: Duration) -> u64 {
    u64::try_from(time.as_millis()).unwrap_or(u64::MAX)
}

impl Engine {
    pub(super) fn note_miss(&self, journal: &Journal, &Miss { purpose, error, took }: &Miss<'_>, decision: Decision) {
        journal.stage(Record::AttemptFailed(FailedAttempt {
            model: self.seats[self.serving].model.name(),
            purpose,
            class: error.map_or("interrupted", |error| class(error.fault)).to_owned(),
            http_status: error.and_then(|error| error.status),
            retry_after_ms: error.and_then(|error| error.wait).map(millis),
            took_ms: millis(took),
            decision,
        }));
    }

    /// The record is synced during the wait, so that a debugger sees why a live session is waiting.
    pub(super) async fn wait_to_retry(&self, journal: &Journal, miss: &Miss<'_>, delay: Duration) {
        self.note_miss(journal, miss, Decision::Retry { delay_ms: millis(delay) });
        if let (Err(error), ()) = tokio::join!(journal.commit(), tokio::time::sleep(delay)) {
            // The next commit meets the same failure, and ends the turn.
            tracing::warn!(%error, "could not record a failed attempt");
        }
    }

    pub(super) fn why_no_retry(&self, error: &ModelError) -> Decision {
        match error.wait {
            _ if !error.retry => Decision::NotRetryable,
            Some(wait) if wait > self.max_wait => Decision::WaitTooLong,
            _ => Decision::RetriesSpent,
        }
    }
}
