//! What each view shows of one record, if anything. The sheet abridges it.

use cinnabar_protocol::{SessionId, row::ToolStatus};
use cinnabar_session::{
    Block, Cause, Effect, Entry, Part, Record, Shown,
    crew::{Letter, Mate},
    size, text,
    workflow::Event,
};
use serde_json::{Value, json};

use super::{reading::Reading, sheet::joined};

const GIST_CHARS: usize = 200;

fn row(kind: &str, fields: Value) -> Option<Value> {
    Some(joined(json!({ "kind": kind }), fields))
}

fn gist(words: &str) -> String {
    text::headline(words, GIST_CHARS)
}

fn words(content: &[Part]) -> String {
    let part = |part: &Part| match part {
        Part::Text(words) => words.clone(),
        Part::Image(image) => image.note("a view has only text"),
    };
    Vec::from_iter(content.iter().map(part)).join("\n")
}

fn block(block: &Block) -> Option<Value> {
    Some(match block {
        Block::Text { text, .. } => json!({ "text": text }),
        Block::Reasoning { text, .. } if !text.is_empty() => json!({ "reasoning": text }),
        Block::Call(call) if let Some(broken) = &call.broken => {
            json!({ "call_id": call.id, "tool": call.name, "broken_input": broken })
        }
        Block::Call(call) => json!({ "call_id": call.id, "tool": call.name, "input": call.arguments }),
        Block::Reasoning { .. } | Block::Opaque(_) => return None,
    })
}

/// What more than one view has, so that none of them reads as if the conversation had gone on unbroken.
fn landmark(record: &Record) -> Option<Value> {
    match record {
        Record::TurnEnded { status, error } => row("run_ended", json!({ "status": status, "error": error })),
        Record::Cleared(_) => row("cleared", json!({})),
        Record::Boundary(boundary) => match &boundary.cause {
            Cause::Compacted { report, .. } => row("compacted", json!({ "report": report })),
            Cause::Rewound { from, .. } => row("rewound", json!({ "rows_taken_back_from": from })),
        },
        _ => None,
    }
}

pub fn transcript(record: &Record, reading: &Reading) -> Option<Value> {
    match record {
        Record::Input { content, expansion, .. } => {
            row("prompt", json!({ "text": words(content), "expansion": expansion }))
        }
        Record::Replied(reply) => {
            row("reply", json!({ "stop": reply.stop, "blocks": Vec::from_iter(reply.blocks.iter().filter_map(block)) }))
        }
        Record::ToolEnded(result) => row(
            "result",
            json!({
                "call_id": result.call_id,
                "tool": reading.tool_of(&result.call_id),
                "status": result.status,
                "text": result.text,
                "images": Some(result.images.len()).filter(|count| *count > 0),
            }),
        ),
        Record::Note(note) | Record::ShellEnded { note, .. } if !note.is_empty() => {
            row("note", json!({ "text": note }))
        }
        Record::Heard(letter) => row("letter", json!({ "heading": letter.heading, "text": letter.text })),
        Record::Shown(Shown::Unfinished(text)) => row("unfinished_reply", json!({ "text": text })),
        record => landmark(record),
    }
}

pub fn activity(record: &Record, reading: &Reading) -> Option<Value> {
    let call = |id: &str| json!({ "call_id": id, "tool": reading.tool_of(id) });
    match record {
        Record::Created(_) => row("created", json!({})),
        Record::Launched(_) => row("runner_started", json!({})),
        Record::Configured(config) => {
            row("configured", json!({ "model": config.model, "effort": config.effort, "mode": config.mode }))
        }
        Record::Moved(worktree) => row("moved", json!({ "worktree": worktree })),
        Record::Queued(queued) => row("queued", json!({ "input": queued.id, "gist": gist(&queued.work.text()) })),
        Record::Withdrawn(id) => row("withdrawn", json!({ "input": id })),
        Record::Rejected(id) => row("rejected", json!({ "input": id })),
        Record::Input { id, content, .. } => row("prompt", json!({ "input": id, "gist": gist(&words(content)) })),
        Record::Heard(letter) => row("letter", json!({ "heading": letter.heading })),
        Record::Replied(reply) => {
            row("step", json!({ "stop": reply.stop, "calls": Vec::from_iter(reply.calls().map(|call| &call.name)) }))
        }
        Record::AttemptFailed(attempt) => {
            row("attempt_failed", json!({ "class": attempt.class, "decision": attempt.decision }))
        }
        Record::Asked { call_id, reason } => row("asked", joined(call(call_id), json!({ "reason": reason }))),
        Record::ToolStarted { call_id } => row("call_started", call(call_id)),
        Record::ToolEnded(result) => {
            let changed = result.effects.iter().find_map(|effect| match effect {
                Effect::Changed(patch) => Some(&patch.path),
                _ => None,
            });
            let why = (result.status != ToolStatus::Ok).then(|| gist(&result.text));
            let ending = json!({ "status": result.status, "gist": why, "changed": changed });
            row("call_ended", joined(call(&result.call_id), ending))
        }
        Record::ShellEnded { shell, note } => row("shell_ended", json!({ "shell": shell, "gist": gist(note) })),
        Record::Warned(text) => row("notice", json!({ "tone": "warning", "text": text })),
        Record::Shown(Shown::Notice { tone, text }) => row("notice", json!({ "tone": tone, "text": text })),
        Record::Shown(Shown::Shell { command, .. }) => row("users_shell_command", json!({ "gist": gist(command) })),
        Record::Shown(Shown::Command { line, text, failed }) => {
            row("slash_command", json!({ "line": line, "error": failed.then_some(text) }))
        }
        record => landmark(record),
    }
}

pub fn performance(entry: &Entry, reading: &Reading) -> Option<Value> {
    let took = reading.took(entry);
    match &entry.record {
        Record::Replied(reply) => row(
            "step",
            json!({ "ms": took.ms, "model": reply.origin.model, "usage": reply.usage, "cost_usd": reply.cost_usd }),
        ),
        Record::ToolEnded(result) => row(
            "call",
            json!({
                "ms": took.ms,
                "ask_ms": Some(took.ask_ms).filter(|ms| *ms > 0),
                "tool": reading.tool_of(&result.call_id),
                "result_bytes": result.text.len(),
            }),
        ),
        Record::AttemptFailed(attempt) => {
            row("attempt_failed", json!({ "ms": attempt.took_ms, "decision": attempt.decision }))
        }
        Record::Spent { usage, cost_usd } => row("summary", json!({ "usage": usage, "cost_usd": cost_usd })),
        _ => None,
    }
}

pub fn network(record: &Record) -> Option<Value> {
    let Record::AttemptFailed(attempt) = record else { return None };
    Some(json!(attempt))
}

pub struct Roll {
    pub target: SessionId,
    /// All below the target, in the order of their launches, which never changes.
    pub mates: Vec<Mate>,
}

impl Roll {
    const PREFIX: &str = "child-";

    pub fn handle(&self, id: SessionId) -> String {
        match self.mates.iter().position(|mate| mate.id == id) {
            Some(place) => format!("{}{}", Self::PREFIX, place + 1),
            None if id == self.target => "target".to_owned(),
            None => "outside".to_owned(),
        }
    }

    pub fn named(&self, handle: &str) -> Option<&Mate> {
        self.mates.get(handle.strip_prefix(Self::PREFIX)?.parse::<usize>().ok()?.checked_sub(1)?)
    }

    pub fn child(&self, mate: &Mate) -> Value {
        json!({
            "handle": self.handle(mate.id),
            "parent": self.handle(mate.descent.parent),
            "label": mate.label(),
            "role": mate.descent.role,
            "model": mate.model,
            "call_id": mate.call_id,
            "state": mate.state,
            "reason": mate.reason,
            "model_calls": mate.spent.calls,
        })
    }

    fn letter(&self, Letter { from, to, kind, heading, text, .. }: &Letter) -> Value {
        let from = from.map(|id| self.handle(id));
        json!({ "of": kind, "from": from, "to": self.handle(*to), "heading": heading, "text": text })
    }

    pub fn delegation(&self, record: &Record) -> Option<Value> {
        match record {
            Record::Enrolled(mate) => row("child", joined(self.child(mate), json!({ "rights": mate.rights }))),
            Record::Posted(posting) => row("letter_posted", self.letter(&posting.letter)),
            Record::Delivered(number) | Record::Heard(Letter { number, .. }) => {
                row("letter_read", json!({ "posted_as": number }))
            }
            Record::Charted { event, .. } => match &**event {
                Event::Began(plan, _) => row("workflow_began", json!({ "name": plan.name, "script": plan.script })),
                Event::Called(errand) => {
                    let handle = errand.mate.map(|id| self.handle(id));
                    row("workflow_called", json!({ "key": errand.key, "label": errand.label, "handle": handle }))
                }
                Event::Settled { key, result } => {
                    row("workflow_settled", json!({ "key": key, "error": result.as_ref().err() }))
                }
                Event::Logged(line) => row("workflow_logged", json!({ "line": line })),
                Event::Ended { state, reason, .. } => {
                    row("workflow_ended", json!({ "state": state, "reason": reason }))
                }
                Event::Cleared => None,
            },
            _ => None,
        }
    }
}

pub fn history(entry: &Entry, reading: &Reading) -> Option<Value> {
    let archive = || {
        let rows = json!({ "from": reading.context_from, "before": entry.seq });
        json!({ "archive_in_transcript": rows, "tokens_before": reading.state.size().tokens })
    };
    match &entry.record {
        Record::Pruned { what, reason } => row("pruned", json!({ "what": what, "reason": reason })),
        Record::Boundary(boundary) if let Cause::Compacted { receipts, .. } = &boundary.cause => {
            let kept = json!({
                "messages_kept": boundary.kept.messages.len(),
                "summary": boundary.kept.lore.summary,
                "calls_dropped": receipts,
            });
            Some(joined(joined(landmark(&entry.record)?, archive()), kept))
        }
        record if record.is_boundary() => Some(joined(landmark(record)?, archive())),
        _ => None,
    }
}

pub fn manifest(record: &Record) -> Option<Value> {
    match record {
        Record::Created(header) => row("created", json!({ "log_format": header.format })),
        Record::Configured(config) => row("configured", json!({ "config": config })),
        Record::Launched(terms) => row("runner_started", json!(terms)),
        Record::Briefed(brief) => row(
            "briefed",
            json!({
                "estimated_tokens": size::of_brief(brief),
                "topics": Vec::from_iter(brief.told.keys()),
                "system": brief.system,
                "tools": Vec::from_iter(brief.tools.iter().map(|tool| &tool.name)),
                "tool_definitions": json!(brief.tools).to_string(),
            }),
        ),
        Record::Told(fact) => row("told", json!(fact)),
        Record::Ruled(rules) => row("session_rules", json!(rules)),
        Record::Agreed(contract) => row("contract", json!({ "contract": contract })),
        _ => None,
    }
}
