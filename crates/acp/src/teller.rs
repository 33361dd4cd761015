//! A runner's events as the updates of one session. An editor can take nothing back, so nothing is told twice.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use agent_client_protocol_schema::v1::{
    self as acp, ContentChunk, SessionUpdate, ToolCallContent, ToolCallStatus, ToolCallUpdateFields,
};
use cinnabar_protocol::{
    SessionId, Standing,
    chat::{Delta, Item, Logged, Patch, Tone},
    facts::TodoStatus,
    row::{BlockKind, ToolStatus},
    standing::Ask,
};
use cinnabar_runner::rpc::Wire;
use cinnabar_session::Secrets;
use serde_json::{Map, Value};

use crate::calls;

/// How much of a prompt's start shows that it is the editor's own.
const ECHO_BYTES: usize = 1024;

pub struct Teller {
    editor: Arc<Wire>,
    id: SessionId,
    /// The number of the last record that has been told.
    pub seq: u64,
    /// As it was last told.
    pub standing: Standing,
    /// The prompts that the editor has sent and shown, and whose turns have not been recorded yet.
    pub unechoed: Vec<String>,
    /// A prompt is open, whose answer will say how the turn ended.
    pub is_answering: bool,
    /// The answer of a command that failed has been shown.
    pub has_shown_failure: bool,
    /// What has been streamed of a reply that is not on record yet, and whether that has stopped.
    draft: Vec<Delta>,
    has_draft_ended: bool,
    /// The voice of the last update, if that was text, which the editor would join to the next.
    voice: Option<Voice>,
    /// Each call that has no result yet, with the file that it named.
    open: HashMap<String, Option<PathBuf>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Voice {
    User,
    Agent,
    Thought,
    /// Cinnabar's own, among the model's words.
    Remark,
}

impl Teller {
    pub fn new(editor: Arc<Wire>, id: SessionId) -> Self {
        let (seq, standing, unechoed, is_answering, draft, has_draft_ended, voice, open) = Default::default();
        Self {
            editor,
            id,
            seq,
            standing,
            unechoed,
            is_answering,
            has_shown_failure: false,
            draft,
            has_draft_ended,
            voice,
            open,
        }
    }

    pub fn send(&self, update: SessionUpdate) {
        self.editor.notify("session/update", acp::SessionNotification::new(self.id.to_string(), update));
    }

    fn folder(&self) -> &Path {
        Path::new(self.standing.shell_folder.as_ref().unwrap_or(&self.standing.folder))
    }

    fn chunk(&mut self, voice: Voice, text: &str, starts_block: bool) {
        if text.is_empty() {
            return;
        }
        let gap = match (self.voice.replace(voice), voice) {
            (Some(Voice::Remark), Voice::Agent) | (Some(Voice::Agent), Voice::Remark) => "\n\n",
            (Some(last), _) if last == voice && starts_block => "\n\n",
            _ => "",
        };
        let chunk = ContentChunk::new(format!("{gap}{text}").into());
        self.send(match voice {
            Voice::User => SessionUpdate::UserMessageChunk(chunk),
            Voice::Agent | Voice::Remark => SessionUpdate::AgentMessageChunk(chunk),
            Voice::Thought => SessionUpdate::AgentThoughtChunk(chunk),
        });
    }

    /// Something of Cinnabar's own, set apart from the model's words.
    pub fn remark(&mut self, text: &str) {
        self.chunk(Voice::Remark, &format!("> {}", text.trim().replace('\n', "\n> ")), true);
    }

    pub fn delta(&mut self, delta: Delta) {
        if std::mem::take(&mut self.has_draft_ended) && !std::mem::take(&mut self.draft).is_empty() {
            self.remark("That reply was cut off, and starts again.");
        }
        let voice = match delta.of {
            _ if delta.text.is_empty() => return,
            BlockKind::Text => Voice::Agent,
            BlockKind::Reasoning => Voice::Thought,
            BlockKind::ToolCall => return,
        };
        let place = self.draft.iter().position(|held| held.block == delta.block);
        self.chunk(voice, &delta.text, place.is_none());
        match place {
            Some(place) => self.draft[place].text += &delta.text,
            None => self.draft.push(delta),
        }
    }

    pub fn end_draft(&mut self) {
        self.has_draft_ended = true;
    }

    /// The whole of the reply that is being written, after events were missed.
    pub fn catch_up(&mut self, draft: Vec<Delta>) {
        for mut whole in draft {
            let told = self.draft.iter().find(|held| held.block == whole.block && !self.has_draft_ended);
            match whole.text.strip_prefix(told.map_or("", |told| &told.text)) {
                Some(rest) => whole.text = rest.to_owned(),
                None => self.end_draft(),
            }
            self.delta(whole);
        }
    }

    /// A recorded block, of which only what was not streamed is told.
    fn block(&mut self, of: BlockKind, voice: Voice, text: &str) {
        let streamed = self.draft.extract_if(.., |held| held.of == of && !held.text.trim().is_empty()).next();
        let streamed = streamed.map(|streamed| streamed.text).unwrap_or_default();
        match text.strip_prefix(&streamed) {
            Some(rest) => self.chunk(voice, rest, streamed.is_empty()),
            // Its item is trimmed or abridged.
            None if text.len() <= streamed.len() => {}
            None => self.chunk(voice, text, true),
        }
    }

    pub fn items(&mut self, items: Vec<Logged>) {
        let is_of_reply = |logged: &Logged| {
            matches!(
                logged.item,
                Item::Text { .. } | Item::Reasoning { .. } | Item::Call { .. } | Item::TurnEnded { .. }
            )
        };
        let told = self.seq;
        let ends_reply = items.iter().any(|logged| logged.seq > told && is_of_reply(logged));
        for Logged { seq, item, .. } in items.into_iter().filter(|logged| logged.seq > told) {
            self.seq = self.seq.max(seq);
            self.item(item);
        }
        if ends_reply {
            self.draft.clear();
        }
    }

    /// Whether the editor has this prompt already. Its record may have keys masked, or its middle left out.
    fn is_echo(&mut self, recorded: &str) -> bool {
        let start = recorded.split(Secrets::MASK).next().and_then(|start| start.trim_start().lines().next());
        let start = start.map_or("", |start| &start[..start.floor_char_boundary(ECHO_BYTES)]);
        let is_own = self.unechoed.extract_if(.., |sent| sent.trim_start().starts_with(start)).next().is_some();
        self.voice.take_if(|_| is_own);
        is_own
    }

    fn prompt(&mut self, text: &str, images: usize) {
        if !self.is_echo(text) {
            self.chunk(Voice::User, &format!("{text}{}", " [image]".repeat(images)), true);
        }
    }

    fn item(&mut self, item: Item) {
        match item {
            Item::Prompt { text, images } => self.prompt(&text, images),
            Item::Text { text } => self.block(BlockKind::Text, Voice::Agent, &text),
            Item::Reasoning { text } => self.block(BlockKind::Reasoning, Voice::Thought, &text),
            Item::Call { call_id, tool, input } => self.call(&call_id, &tool, &input),
            Item::Shell { call_id, command } => {
                self.call(&call_id, "Bash", &Map::from_iter([("command".to_owned(), command.into())]));
            }
            Item::Started { call_id } => {
                self.update(&call_id, ToolCallUpdateFields::new().status(ToolCallStatus::InProgress))
            }
            Item::Ended { call_id, status, output, patch } => self.end(&call_id, status, &output, patch.as_ref()),
            Item::Letter { heading, text } => self.remark(&format!("{heading}\n\n{text}")),
            Item::Command { line, text, failed } => {
                self.has_shown_failure = failed;
                self.prompt(&line, 0);
                self.chunk(Voice::Agent, &text, true);
            }
            Item::Notice { tone: Tone::Info, text } | Item::Rewound { text, .. } => self.remark(&text),
            Item::Notice { text, .. } => self.remark(&format!("Warning: {text}")),
            Item::TurnEnded { error: Some(error), .. } if !self.is_answering => self.remark(&error),
            Item::TurnEnded { .. } | Item::Asked { .. } | Item::Cleared | Item::Unknown => {}
        }
    }

    fn call(&mut self, id: &str, tool: &str, input: &Map<String, Value>) {
        let call = calls::describe(id, tool, input, self.folder());
        if self.open.insert(id.to_owned(), call.locations.first().map(|place| place.path.clone())).is_none() {
            self.voice = None;
            self.send(SessionUpdate::ToolCall(call));
        }
    }

    fn update(&self, id: &str, fields: ToolCallUpdateFields) {
        if self.open.contains_key(id) {
            self.send(SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(id.to_owned(), fields)));
        }
    }

    pub fn glimpse(&self, id: &str, text: &str) {
        self.update(id, ToolCallUpdateFields::new().content(vec![calls::fenced(text).into()]));
    }

    fn end(&mut self, id: &str, status: ToolStatus, output: &str, patch: Option<&Patch>) {
        let status = if status == ToolStatus::Ok { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
        let fields = ToolCallUpdateFields::new().status(status);
        self.update(
            id,
            match patch.map(|patch| calls::diffs(patch, self.open.get(id).cloned().flatten(), self.folder())) {
                Some((diffs, location)) => fields.content(diffs).locations(vec![location]),
                None => fields.content(Vec::from_iter((!output.is_empty()).then(|| calls::fenced(output).into()))),
            },
        );
        self.open.remove(id);
    }

    /// The call of an ask, as its request shows it. A crewmate's is not in the conversation, and is put there.
    pub fn asking(&mut self, ask: &Ask) -> acp::ToolCallUpdate {
        self.call(&ask.call_id, &ask.tool, &ask.input);
        let call = calls::describe(&ask.call_id, &ask.tool, &ask.input, self.folder());
        let title = ask.asker.as_ref().map_or(call.title.clone(), |(_, label)| format!("{label}: {}", call.title));
        // A title can hold only the start of a command, and the user must see all that they allow.
        let command = ask.input.get("command").and_then(Value::as_str).filter(|command| *command != call.title);
        let texts = [ask.plan().map(str::to_owned), command.map(calls::fenced), Some(ask.reason.clone())];
        let mut content: Vec<ToolCallContent> =
            texts.into_iter().flatten().filter(|text| !text.is_empty()).map(Into::into).collect();
        let named = call.locations.first().map(|place| place.path.clone());
        content.extend(ask.patch.iter().flat_map(|patch| calls::diffs(patch, named.clone(), self.folder()).0));
        let fields = ToolCallUpdateFields::new().title(title).kind(call.kind).locations(call.locations);
        acp::ToolCallUpdate::new(call.tool_call_id, fields.content(content).raw_input(call.raw_input))
    }

    /// Whether the conversation has this call, and so will bring its result.
    pub fn has_call(&self, id: &str) -> bool {
        self.open.contains_key(id)
    }

    /// Closes a call that only an ask had brought.
    pub fn dismiss(&mut self, id: &str) {
        self.end(id, ToolStatus::Ok, "Answered.", None);
    }

    /// The runner has gone, and with it whatever was running.
    pub fn abandon(&mut self) {
        for id in Vec::from_iter(self.open.keys().cloned()) {
            self.end(&id, ToolStatus::Aborted, "", None);
        }
        self.draft.clear();
    }

    pub fn stand(&mut self, now: Standing) {
        if let Some(mode) = now.mode.filter(|_| now.mode != self.standing.mode) {
            self.send(SessionUpdate::CurrentModeUpdate(acp::CurrentModeUpdate::new(mode.as_str())));
        }
        if now.label != self.standing.label {
            self.send(SessionUpdate::SessionInfoUpdate(acp::SessionInfoUpdate::new().title(now.label.clone())));
        }
        if now.todos != self.standing.todos {
            let entry = |(content, status): &(String, TodoStatus)| {
                let status = match status {
                    TodoStatus::Pending => acp::PlanEntryStatus::Pending,
                    TodoStatus::InProgress => acp::PlanEntryStatus::InProgress,
                    TodoStatus::Completed => acp::PlanEntryStatus::Completed,
                };
                acp::PlanEntry::new(content, acp::PlanEntryPriority::Medium, status)
            };
            self.send(SessionUpdate::Plan(acp::Plan::new(now.todos.iter().map(entry).collect())));
        }
        self.standing = now;
    }
}
