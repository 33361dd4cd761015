//! What this process has done, in Prometheus's text format. Until [`enable`] is called, nothing is counted.

use std::{
    collections::BTreeMap,
    sync::{Mutex, OnceLock, PoisonError},
    time::Duration,
};

use cinnabar_protocol::Usage;
use cinnabar_session::{Cause, Record, diagnosis::Decision};
use serde::Serialize;

/// The upper bounds of a histogram's buckets, in seconds: from a sync on a fast disk to a long reply.
const BOUNDS: [f64; 13] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0];

/// They are the process's, whichever of its sessions adds to them.
static METRICS: OnceLock<(String, Mutex<Metrics>)> = OnceLock::new();

#[derive(Default)]
struct Metrics {
    turns: Labelled,
    steps: u64,
    tool_calls: Labelled,
    tokens: Labelled,
    failures: Labelled,
    retries: u64,
    compactions: u64,
    requests: Histogram,
    syncs: Histogram,
}

#[derive(Default)]
struct Labelled(BTreeMap<String, u64>);

#[derive(Default)]
struct Histogram {
    /// How many were within each bound.
    within: [u64; BOUNDS.len()],
    count: u64,
    seconds: f64,
}

/// `socket` is where they are served.
pub fn enable(socket: String) {
    METRICS.get_or_init(|| (socket, Mutex::default()));
}

pub fn socket() -> Option<&'static str> {
    METRICS.get().map(|(socket, _)| &socket[..])
}

fn with<T>(work: impl FnOnce(&mut Metrics) -> T) -> Option<T> {
    METRICS.get().map(|(_, metrics)| work(&mut metrics.lock().unwrap_or_else(PoisonError::into_inner)))
}

pub(crate) fn count(record: &Record) {
    with(|metrics| match record {
        Record::TurnEnded { status, .. } => metrics.turns.add(status, 1),
        Record::Replied(reply) => {
            metrics.steps += 1;
            metrics.spend(&reply.usage);
        }
        Record::Spent { usage, .. } => metrics.spend(usage),
        Record::ToolEnded(result) => metrics.tool_calls.add(result.status, 1),
        Record::AttemptFailed(attempt) => {
            metrics.failures.add(&attempt.class, 1);
            metrics.retries += u64::from(matches!(attempt.decision, Decision::Retry { .. }));
        }
        Record::Boundary(boundary) if matches!(boundary.cause, Cause::Compacted { .. }) => metrics.compactions += 1,
        _ => {}
    });
}

pub(crate) fn time_request(took: Duration) {
    with(|metrics| metrics.requests.observe(took));
}

pub(crate) fn time_sync(took: Duration) {
    with(|metrics| metrics.syncs.observe(took));
}

impl Metrics {
    fn spend(&mut self, usage: &Usage) {
        self.tokens.add("input", usage.input_tokens);
        self.tokens.add("cache_read", usage.cached_input_tokens);
        self.tokens.add("cache_write", usage.cache_write_input_tokens);
        self.tokens.add("output", usage.output_tokens);
    }
}

impl Labelled {
    /// Each value is a word of Cinnabar's own, which JSON quotes as Prometheus does.
    fn add(&mut self, value: impl Serialize, amount: u64) {
        let sum = self.0.entry(serde_json::json!(value).to_string()).or_default();
        *sum = sum.saturating_add(amount);
    }

    fn samples(&self, label: &str) -> Vec<String> {
        self.0.iter().map(|(value, sum)| format!("{{{label}={value}}} {sum}")).collect()
    }
}

impl Histogram {
    fn observe(&mut self, took: Duration) {
        let seconds = took.as_secs_f64();
        self.within.iter_mut().zip(BOUNDS).for_each(|(count, bound)| *count += u64::from(seconds <= bound));
        (self.count, self.seconds) = (self.count + 1, self.seconds + seconds);
    }

    fn samples(&self) -> Vec<String> {
        let Self { within, count, seconds } = self;
        let buckets = BOUNDS.iter().zip(within).map(|(bound, count)| format!("_bucket{{le=\"{bound}\"}} {count}"));
        let totals = [format!("_bucket{{le=\"+Inf\"}} {count}"), format!("_sum {seconds}"), format!("_count {count}")];
        buckets.chain(totals).collect()
    }
}

/// Each sample is what follows the family's name on its line.
fn family((name, kind, help, samples): (&str, &str, &str, Vec<String>)) -> String {
    let lines: String = samples.iter().map(|sample| format!("{name}{sample}\n")).collect();
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{lines}")
}

fn sample(value: Option<impl std::fmt::Display>) -> Vec<String> {
    Vec::from_iter(value.map(|value| format!(" {value}")))
}

pub fn render() -> String {
    let used = cinnabar_os::usage::of_this_process();
    let process = [
        ("process_cpu_seconds_total", "counter", "User and system CPU time.", sample(used.cpu_seconds)),
        ("process_resident_memory_bytes", "gauge", "Resident memory.", sample(used.resident_bytes)),
        ("process_threads", "gauge", "Threads.", sample(used.threads)),
        ("process_open_fds", "gauge", "Open file descriptors.", sample(used.descriptors)),
        ("process_max_fds", "gauge", "The limit on open file descriptors.", sample(used.max_descriptors)),
    ];
    let own = with(|metrics| {
        let Metrics { turns, steps, tool_calls, tokens, failures, retries, compactions, requests, syncs } = &*metrics;
        [
            ("cinnabar_turns_total", "counter", "Turns that have ended.", turns.samples("status")),
            ("cinnabar_steps_total", "counter", "Replies of the model.", sample(Some(steps))),
            ("cinnabar_tool_calls_total", "counter", "Tool calls that have ended.", tool_calls.samples("status")),
            (
                "cinnabar_tokens_total",
                "counter",
                "Tokens. Input includes both kinds of cached.",
                tokens.samples("kind"),
            ),
            ("cinnabar_failed_requests_total", "counter", "Model requests with no reply.", failures.samples("class")),
            ("cinnabar_retries_total", "counter", "Model requests sent again after a wait.", sample(Some(retries))),
            ("cinnabar_compactions_total", "counter", "Compactions.", sample(Some(compactions))),
            ("cinnabar_request_seconds", "histogram", "Model requests, to their last byte.", requests.samples()),
            ("cinnabar_sync_seconds", "histogram", "Durable appends to a session's log.", syncs.samples()),
        ]
    });
    process.into_iter().chain(own.into_iter().flatten()).map(family).collect()
}
