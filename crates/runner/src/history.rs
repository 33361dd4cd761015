//! A session's log as a window shows it. None of this needs a runner.

use cinnabar_os::Clock;
use cinnabar_protocol::{
    ErrorClass, Failure, SessionId, Status,
    chat::{self, Item, Logged, Patch, Tone},
    inventory::Stretch,
};
use cinnabar_session::{
    Block, Call, Cause, Effect, Entry, Meta, Part, Record, Reply, Shown, State,
    crew::LetterKind,
    store::{self, Cursor, Lease, Store},
    text,
};
use serde_json::{Map, Value};

use crate::{journal, title};

/// A page is a store's small run of records and one of any size. JSON can take six bytes for one, and with these
/// limits that still fits a line of the protocol.
const TEXT_BYTES: usize = 1024 * 1024;
const REPLY_BYTES: usize = 2 * TEXT_BYTES;
const NAME_BYTES: usize = 1024;
/// What is kept of an input that is too large to show whole.
const INPUT_FIELDS: usize = 32;
const FIELD_BYTES: usize = 16 * 1024;
/// About what an item takes beside its text.
const ITEM_BYTES: usize = 128;
const NOTICE_BYTES: usize = 300;

/// What one record shows as. Most show as nothing.
pub fn items(entry: &Entry) -> Vec<Logged> {
    let items = match &entry.record {
        Record::Replied(reply) => blocks(reply),
        record => Vec::from_iter(item(record)),
    };
    items.into_iter().map(|item| Logged { seq: entry.seq, at: entry.at, item }).collect()
}

fn item(record: &Record) -> Option<Item> {
    Some(match record {
        Record::Input { content, .. } => {
            let texts: Vec<&str> = content.iter().filter_map(Part::as_text).collect();
            Item::Prompt { text: fit(&texts.join("\n")), images: content.len() - texts.len() }
        }
        Record::Shown(Shown::Notice { tone, text }) => Item::Notice { tone: *tone, text: fit(text) },
        Record::Shown(Shown::Shell { call_id, command }) => {
            Item::Shell { call_id: name(call_id), command: fit(command) }
        }
        Record::Shown(Shown::Command { line, text, failed }) => {
            Item::Command { line: fit(line), text: fit(text), failed: *failed }
        }
        Record::Shown(Shown::Unfinished(text)) => Item::Text { text: fit(text) },
        Record::Asked { call_id, .. } => Item::Asked { call_id: name(call_id) },
        Record::ToolStarted { call_id } => Item::Started { call_id: name(call_id) },
        Record::ToolEnded(result) => Item::Ended {
            call_id: name(&result.call_id),
            status: result.status,
            output: fit(&result.text),
            patch: result.effects.iter().find_map(patch),
        },
        Record::Heard(letter) if letter.kind == LetterKind::Order => {
            Item::Prompt { text: fit(&letter.text), images: 0 }
        }
        Record::Heard(letter) => Item::Letter { heading: name(&letter.heading), text: fit(&letter.text) },
        Record::ShellEnded { note, .. } if note.is_empty() => return None,
        Record::ShellEnded { note, .. } => {
            // The rest of the note is the output, for the model.
            let news = note.split(" Its output is in ").next().unwrap_or_default();
            Item::Notice { tone: Tone::Info, text: text::one_line(&text::abridge(news, NOTICE_BYTES)) }
        }
        Record::TurnEnded { status, error } => Item::TurnEnded {
            status: *status,
            error: error.as_ref().filter(|_| *status != Status::Interrupted).map(explain),
        },
        Record::Imported(import) => {
            Item::Notice { tone: Tone::Info, text: name(&format!("Imported from {}: {}", import.agent, import.source)) }
        }
        Record::Cleared(_) => Item::Cleared,
        Record::Boundary(boundary) => match &boundary.cause {
            Cause::Compacted { report, .. } => Item::Notice { tone: Tone::Info, text: fit(report) },
            Cause::Rewound { from, messages } => Item::Rewound {
                from: *from,
                text: format!("Rewound to here: {} taken back.", text::count(*messages, "message")),
            },
        },
        // A prune that the user should know of comes with a notice of its own.
        Record::Pruned { .. }
        | Record::Created(_)
        | Record::Configured(_)
        | Record::Deferred(_)
        | Record::Briefed(_)
        | Record::Bound(_)
        | Record::Launched(_)
        | Record::AttemptFailed(_)
        | Record::Warned(_)
        | Record::Titled(_)
        | Record::TitleWritten(_)
        | Record::Moved(_)
        | Record::Queued(_)
        | Record::Dequeued(_)
        | Record::Withdrawn(_)
        | Record::Rejected(_)
        | Record::Told(_)
        | Record::Enrolled(_)
        | Record::Charted { .. }
        | Record::Posted(_)
        | Record::Delivered(_)
        | Record::Agreed(_)
        | Record::Note(_)
        | Record::Replied(_)
        | Record::Spent { .. }
        | Record::Ruled(_) => return None,
    })
}

fn blocks(reply: &Reply) -> Vec<Item> {
    let (mut items, mut used) = (Vec::new(), 0);
    for block in &reply.blocks {
        if used > REPLY_BYTES {
            items.push(Item::Notice { tone: Tone::Warning, text: "the rest of this reply is too long to show".into() });
            break;
        }
        let (item, bytes) = match block {
            Block::Text { text, .. } | Block::Reasoning { text, .. } if text.trim().is_empty() => continue,
            Block::Text { text, .. } => (Item::Text { text: fit(text) }, text.len()),
            Block::Reasoning { text, .. } => (Item::Reasoning { text: fit(text) }, text.len()),
            Block::Call(call) => (
                Item::Call { call_id: name(&call.id), tool: name(&call.name), input: input(call) },
                call.id.len() + call.name.len() + call.arguments.len(),
            ),
            Block::Opaque(_) => continue,
        };
        items.push(item);
        used += ITEM_BYTES + bytes.min(TEXT_BYTES);
    }
    items
}

fn fit(text: &str) -> String {
    text::abridge(text, TEXT_BYTES)
}

fn name(text: &str) -> String {
    text::abridge(text, NAME_BYTES)
}

fn input(call: &Call) -> Map<String, Value> {
    if call.arguments.len() <= TEXT_BYTES {
        return call.input();
    }
    let shorten = |(key, value): (String, Value)| {
        let value = match value {
            Value::String(text) => text::abridge(&text, FIELD_BYTES).into(),
            Value::Array(_) | Value::Object(_) => text::abridge(&value.to_string(), FIELD_BYTES).into(),
            scalar => scalar,
        };
        (name(&key), value)
    };
    call.input().into_iter().take(INPUT_FIELDS).map(shorten).collect()
}

fn patch(effect: &Effect) -> Option<Patch> {
    let Effect::Changed(patch) = effect else { return None };
    let fits = patch.hunks.len() <= TEXT_BYTES;
    let hunks = if fits { patch.hunks.clone() } else { String::new() };
    Some(Patch { path: patch.path.clone(), hunks, cut: patch.cut || !fits, ..*patch })
}

/// A failure's message for someone in the chat, who has no command line to change.
pub fn explain(failure: &Failure) -> String {
    let message = fit(&failure.message).replace("with --model", "with /model").replace("`cinnabar login ", "`/logins ");
    let Some(end) = message.find("continue with -c").and_then(|advice| message[..advice].rfind("; ")) else {
        return message;
    };
    let advice = match failure.class {
        ErrorClass::Billing => "add credit or raise the limit, then send a message to go on",
        ErrorClass::RateLimit | ErrorClass::Server | ErrorClass::Cut => "try again later, or choose another /model",
        ErrorClass::IdleTimeout => "try again, and raise engine.idleSeconds for a slow model",
        ErrorClass::ContextOverflow => {
            "shorten or split the prompt, use /compact, start afresh with /clear, or choose a /model with a larger window"
        }
        ErrorClass::Image => "choose another /model",
        ErrorClass::InvalidRequest | ErrorClass::Internal => "send a message to go on once that is mended",
        ErrorClass::LoopStopped => "give it a hint to go on",
        ErrorClass::Blocked => "allow it with /permissions, or choose a wider /mode",
        _ => "send a message to go on",
    };
    format!("{}; {advice}", &message[..end])
}

/// Reads the conversation as it stands from its end: without what rewinds took back, and as far as the last clear.
pub(crate) struct Backwards<'a> {
    store: &'a dyn Store,
    id: SessionId,
    before: Option<Cursor>,
    is_done: bool,
    /// While within what a rewind took back, the number of its first record.
    hidden_from: Option<u64>,
}

pub(crate) struct Run {
    /// Oldest first.
    pub entries: Vec<Entry>,
    /// A notice of the records that could not be read, in their place.
    damage: Option<Logged>,
}

impl<'a> Backwards<'a> {
    pub fn new(store: &'a dyn Store, id: SessionId, before: Option<Cursor>) -> Self {
        Self { store, id, before, is_done: false, hidden_from: None }
    }

    pub async fn next(&mut self) -> store::Result<Option<Run>> {
        if self.is_done {
            return Ok(None);
        }
        let store::Page { mut entries, damage, next } = self.store.read_back(self.id, self.before).await?;
        let cleared = entries.iter().rposition(|entry| matches!(entry.record, Record::Cleared(_)));
        let gap = entries[cleared.unwrap_or(0)..].windows(2).find(|pair| pair[1].seq != pair[0].seq + 1);
        // Without a gap after it, the damage lies before the clear.
        let damage = (!damage.is_empty() && (gap.is_some() || cleared.is_none())).then(|| {
            let (seq, at) = gap.map(|pair| &pair[1]).or(entries.first()).map_or((0, 0), |next| (next.seq, next.at));
            let text = format!("{} of this conversation cannot be shown", text::count(damage.len(), "damaged record"));
            Logged { seq, at, item: Item::Notice { tone: Tone::Warning, text } }
        });
        let damage = damage.filter(|notice| self.hidden_from.is_none_or(|from| notice.seq < from));
        entries.drain(..cleared.map_or(0, |place| place + 1));
        entries.reverse();
        entries.retain(|entry| self.stands(entry));
        entries.reverse();
        self.before = next.filter(|_| cleared.is_none());
        self.is_done = self.before.is_none();
        Ok(Some(Run { entries, damage }))
    }

    fn stands(&mut self, entry: &Entry) -> bool {
        if self.hidden_from.is_some_and(|from| entry.seq >= from) {
            return false;
        }
        self.hidden_from = match &entry.record {
            Record::Boundary(boundary) if let Cause::Rewound { from, .. } = boundary.cause => Some(from),
            _ => None,
        };
        true
    }
}

/// The stretch of the conversation that ends at the cursor `before`, or else its newest. It is empty only if nothing
/// lies before it, and it goes back no further than the last clear.
pub async fn page(store: &dyn Store, id: SessionId, before: Option<u64>) -> store::Result<chat::Page> {
    let before = before.filter(|before| *before != chat::Page::END).map(Cursor);
    let (mut log, mut shown) = (Backwards::new(store, id, before), Vec::new());
    while let Some(Run { entries, damage }) = log.next().await? {
        let mut older: Vec<Logged> = entries.iter().flat_map(items).collect();
        if let Some(notice) = damage {
            older.insert(older.partition_point(|logged| logged.seq < notice.seq), notice);
        }
        shown.splice(..0, older);
        // A cursor cannot say that it points into what was taken back, so a page never ends there.
        if !shown.is_empty() && log.hidden_from.is_none() {
            break;
        }
    }
    Ok(chat::Page { items: shown, earlier: log.before.map(|cursor| cursor.0) })
}

/// A stretch of all that a session has recorded, with what a clear or a rewind has since taken out of the conversation.
pub async fn stretch(store: &dyn Store, id: SessionId, cursor: Option<u64>, forwards: bool) -> store::Result<Stretch> {
    let mut stretch = Stretch { items: Vec::new(), next: cursor };
    loop {
        let store::Page { entries, damage, next } = match stretch.next.map(Cursor) {
            Some(from) if forwards => store.read(id, from).await?,
            before => store.read_back(id, before).await?,
        };
        let notice = |tone, text: &str| Item::Notice { tone, text: text.to_owned() };
        if let Some(&Entry { seq, at, .. }) = entries.first().filter(|_| !damage.is_empty()) {
            let text = format!("{} near here cannot be shown", text::count(damage.len(), "damaged record"));
            stretch.items.push(Logged { seq, at, item: notice(Tone::Warning, &text) });
        }
        stretch.items.extend(entries.iter().flat_map(items).map(|logged| match &logged.item {
            Item::Cleared => Logged { item: notice(Tone::Info, "The conversation was cleared here."), ..logged },
            Item::Rewound { text, .. } => Logged { item: notice(Tone::Info, &text.replace(" to here", "")), ..logged },
            _ => logged,
        }));
        stretch.next = next.map(|cursor| cursor.0);
        if !stretch.items.is_empty() || next.is_none() {
            return Ok(stretch);
        }
    }
}

/// Names a session that has no runner. A blank title changes nothing.
pub async fn retitle(store: &dyn Store, id: SessionId, title: &str, clock: Clock) -> store::Result<()> {
    let Some(title) = title::typed(title) else { return Ok(()) };
    let lease = store.open(id).await?.lease;
    let appended = append(store, lease, Record::Titled(title), clock).await;
    let closed = store.close(lease).await;
    appended.and(closed)
}

async fn append(store: &dyn Store, lease: Lease, record: Record, clock: Clock) -> store::Result<()> {
    let mut state = State::default();
    // The next runner meets the same damage, and reports it.
    journal::read_live(store, lease.id, &mut Vec::new(), |entry| state.apply(entry)).await?;
    state.carry.apply(&record);
    store.append(lease, &[Entry { seq: state.seq + 1, at: clock.now(), record }]).await?;
    store.describe(lease, &Meta::of(lease.id, &state.carry), &state.carry.todos).await
}
