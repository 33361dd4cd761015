//! What one pass over a whole log finds out: its state, its counters and its times.

use std::collections::{BTreeMap, HashMap};

use cinnabar_os::clock;
use cinnabar_protocol::{Failure, Status, TurnId, Usage, row::ToolStatus};
use cinnabar_session::{Cause, Entry, Record, Shown, State, diagnosis::Decision};
use serde::Serialize;
use serde_json::{Value, json};

/// A model can make up any number of names.
const MAX_TOOLS: usize = 200;

#[derive(Default)]
pub struct Reading {
    pub state: State,
    pub lifetime: Counts,
    run: Option<Run>,
    /// Those that have no result yet, by their ids.
    calls: HashMap<String, OpenCall>,
    tools: BTreeMap<String, ToolTimes>,
    /// When the next model call will have started, as nearly as the records tell.
    ready_at: i64,
    last_at: i64,
    /// The number of the record with which the present context began.
    pub context_from: u64,
    pub records: u64,
}

#[derive(Default, Serialize)]
pub struct Counts {
    runs: u64,
    /// Those with no recorded end, after which another began.
    runs_cut_off: u64,
    pub steps: u64,
    usage: Usage,
    tool_results: u64,
    tool_errors: u64,
    tool_refusals: u64,
    tool_aborts: u64,
    asks: u64,
    pub failed_attempts: BTreeMap<String, u64>,
    compactions: u64,
    rewinds: u64,
    clears: u64,
    #[serde(skip)]
    pub times: Times,
}

#[derive(Default, Serialize)]
pub struct Times {
    model_ms: i64,
    failed_attempts_ms: u64,
    retry_waits_ms: u64,
    tools_ms: i64,
    asks_ms: i64,
}

/// One turn.
#[derive(Default)]
struct Run {
    id: Option<TurnId>,
    from: u64,
    started_at: i64,
    /// With its record's number and time.
    end: Option<(u64, i64, Status, Option<Failure>)>,
    counts: Counts,
}

struct OpenCall {
    tool: String,
    asked_at: Option<i64>,
    started_at: Option<i64>,
    made_at: i64,
}

#[derive(Default, Serialize)]
struct ToolTimes {
    calls: u64,
    total_ms: i64,
    longest_ms: i64,
}

/// How long the step or the call that a record ends has taken.
#[derive(Clone, Copy, Default)]
pub struct Took {
    pub ms: i64,
    pub ask_ms: i64,
}

impl Counts {
    fn add(&mut self, record: &Record, took: Took) {
        match record {
            Record::Replied(reply) => {
                self.steps += 1;
                self.usage += reply.usage;
                self.times.model_ms += took.ms;
            }
            Record::Spent { usage, .. } => self.usage += *usage,
            Record::ToolEnded(result) => {
                self.tool_results += 1;
                self.tool_errors += u64::from(result.status == ToolStatus::Error);
                self.tool_refusals += u64::from(result.status == ToolStatus::Refused);
                self.tool_aborts += u64::from(result.status == ToolStatus::Aborted);
                self.times.tools_ms += took.ms;
                self.times.asks_ms += took.ask_ms;
            }
            Record::Asked { .. } => self.asks += 1,
            Record::AttemptFailed(attempt) => {
                *self.failed_attempts.entry(attempt.class.clone()).or_default() += 1;
                self.times.failed_attempts_ms += attempt.took_ms;
                self.times.retry_waits_ms += delay_ms(&attempt.decision);
            }
            Record::Boundary(boundary) if matches!(boundary.cause, Cause::Compacted { .. }) => self.compactions += 1,
            Record::Boundary(_) => self.rewinds += 1,
            Record::Cleared(_) => self.clears += 1,
            _ => {}
        }
    }
}

fn delay_ms(decision: &Decision) -> u64 {
    if let Decision::Retry { delay_ms } = decision { *delay_ms } else { 0 }
}

impl Reading {
    pub fn tool_of(&self, call_id: &str) -> Option<&str> {
        self.calls.get(call_id).map(|call| &call.tool[..])
    }

    /// For the entry that is next to be taken. A call that a crash left open has no known end.
    pub fn took(&self, Entry { at, record, .. }: &Entry) -> Took {
        match record {
            Record::Replied(_) => Took { ms: (at - self.ready_at).max(0), ask_ms: 0 },
            Record::ToolEnded(result)
                if let Some(call) = self.calls.get(&result.call_id)
                    && !State::is_cut(result) =>
            {
                // A launch has no record of its start, and a refused call has no start.
                let started_at = call.started_at.unwrap_or(if call.asked_at.is_some() { *at } else { call.made_at });
                Took { ms: at - started_at, ask_ms: call.asked_at.map_or(0, |asked_at| started_at - asked_at) }
            }
            _ => Took::default(),
        }
    }

    pub fn take(&mut self, entry: Entry) {
        let took = self.took(&entry);
        self.follow_run(&entry);
        self.lifetime.add(&entry.record, took);
        if let Some(run) = self.run.as_mut().filter(|run| run.end.is_none()) {
            run.counts.add(&entry.record, took);
            if let Record::TurnEnded { status, error } = &entry.record {
                run.end = Some((entry.seq, entry.at, *status, error.clone()));
            }
        }
        self.follow_calls(&entry, took);
        match &entry.record {
            Record::AttemptFailed(attempt) => {
                self.ready_at = entry.at.saturating_add_unsigned(delay_ms(&attempt.decision))
            }
            Record::Input { .. }
            | Record::Heard(_)
            | Record::Note(_)
            | Record::Replied(_)
            | Record::ToolEnded(_)
            | Record::Spent { .. }
            | Record::Boundary(_) => self.ready_at = entry.at,
            _ => {}
        }
        if self.records == 0 || entry.record.is_boundary() {
            self.context_from = entry.seq;
        }
        (self.records, self.last_at) = (self.records + 1, entry.at);
        self.state.apply(entry);
    }

    fn follow_run(&mut self, Entry { seq, at, record }: &Entry) {
        let id = match record {
            Record::Input { turn_id, .. } => Some(*turn_id),
            Record::Heard(_)
            | Record::Replied(_)
            | Record::AttemptFailed(_)
            | Record::Shown(Shown::Shell { .. })
            | Record::TurnEnded { .. } => None,
            _ => return,
        };
        match self.run.as_mut().filter(|run| run.end.is_none()) {
            Some(run) if id.is_none() || run.id.is_none() || run.id == id => return run.id = run.id.or(id),
            Some(_) => self.lifetime.runs_cut_off += 1,
            None => {}
        }
        self.lifetime.runs += 1;
        let counts = Counts { runs: 1, ..Counts::default() };
        self.run = Some(Run { id, from: *seq, started_at: *at, end: None, counts });
    }

    fn follow_calls(&mut self, Entry { at, record, .. }: &Entry, took: Took) {
        match record {
            Record::Replied(reply) => self.calls.extend(reply.calls().map(|call| {
                (call.id.clone(), OpenCall { tool: call.name.clone(), asked_at: None, started_at: None, made_at: *at })
            })),
            Record::Asked { call_id, .. } if let Some(call) = self.calls.get_mut(call_id) => call.asked_at = Some(*at),
            Record::ToolStarted { call_id } if let Some(call) = self.calls.get_mut(call_id) => {
                call.started_at = Some(*at)
            }
            Record::ToolEnded(result)
                if let Some(call) = self.calls.remove(&result.call_id)
                    && (self.tools.len() < MAX_TOOLS || self.tools.contains_key(&call.tool)) =>
            {
                let times = self.tools.entry(call.tool).or_default();
                (times.calls, times.total_ms) = (times.calls + 1, times.total_ms + took.ms);
                times.longest_ms = times.longest_ms.max(took.ms);
            }
            _ => {}
        }
    }

    fn latest_run(&self, is_live: bool) -> Option<Value> {
        let Run { from, started_at, end, counts, .. } = self.run.as_ref()?;
        let (last, ended_at, outcome, error) = match end {
            Some((last, at, status, error)) => (*last, *at, json!(status), error.as_ref()),
            None if is_live => (self.state.seq, self.last_at, "no end is recorded yet".into(), None),
            None => (self.state.seq, self.last_at, "cut off: its runner ended before the run did".into(), None),
        };
        Some(json!({
            "outcome": outcome,
            "error": error,
            "first_number": from,
            "last_number": last,
            "started_at": clock::rfc3339(*started_at),
            "wall_ms": ended_at - started_at,
            "counters": counts,
        }))
    }

    pub fn status(&self, is_live: bool) -> Value {
        let (carry, size) = (&self.state.carry, self.state.size());
        let (header, config) = (carry.header.as_ref(), carry.config.as_ref());
        let open = self.state.transcript.open_calls().iter().map(|(id, has_started)| {
            let is_asking = self.calls.get(id).is_some_and(|call| call.asked_at.is_some());
            let state = match (has_started, is_asking) {
                (true, _) => "started",
                (_, true) => "waiting for approval",
                _ => "no start is recorded",
            };
            json!({ "call_id": id, "tool": self.tool_of(id), "state": state })
        });
        json!({
            "label": carry.label(),
            "kind": config.map(|config| config.kind),
            "model": config.map(|config| &config.model),
            "mode": config.map(|config| config.mode),
            "folder": carry.place(),
            "created_at": header.map(|header| clock::rfc3339(header.created_at)),
            "last_written_at": clock::rfc3339(self.last_at),
            "latest_run": self.latest_run(is_live),
            "snapshot": {
                "about": "the state that a resume would start from",
                "context_tokens": size.tokens,
                "context_messages": self.state.transcript.messages().len(),
                "totals": carry.totals,
                "open_calls": Vec::from_iter(open),
                "queued": Vec::from_iter(carry.queue.iter().map(|queued| queued.work.text())),
                "background_shells": Vec::from_iter(carry.shells.values()),
                "failing_checks": Vec::from_iter(carry.failing.values()),
                "todos": carry.todos,
                "children": carry.crew.roll.len(),
            },
            "lifetime": self.lifetime,
        })
    }

    pub fn performance(&self) -> Value {
        let mut tools = Vec::from_iter(&self.tools);
        tools.sort_by_key(|(_, times)| std::cmp::Reverse(times.total_ms));
        json!({
            "latest_run": self.run.as_ref().map(|run| &run.counts.times),
            "lifetime": self.lifetime.times,
            "tools": Vec::from_iter(tools.into_iter().map(|(tool, times)| json!({ "tool": tool, "times": times }))),
            "about": "times are the gaps between records; calls that ran together each count the whole batch",
            "not_measured": "the time to the first token, CPU and memory",
        })
    }
}
