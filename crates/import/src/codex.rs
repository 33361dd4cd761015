//! Codex: a list of the Responses API's items, among events. A fork holds only what follows its original's lines.

use std::{
    collections::HashSet,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use cinnabar_os::file;
use serde_json::Value;

use crate::{
    conversation::{Conversation, Piece},
    lines::{self, list, owned, time, words},
};

/// Those of its home that hold transcripts.
pub const FOLDERS: [&str; 2] = ["sessions", "archived_sessions"];
const MAX_FORKS: usize = 32;
const MAX_INDEX_BYTES: u64 = 64 * 1024 * 1024;
/// How the texts start that Codex wrote in the user's name: those of no more use, and those that the model needs.
const NOISE: [&str; 5] =
    ["<environment_context>", "<user_instructions>", "# AGENTS.md instructions", "<image name=", "</image>"];
const NOTES: [&str; 4] = ["<turn_aborted>", "<subagent_notification>", "<user_shell_command>", "<skill>"];

#[derive(Default)]
struct Reader {
    talk: Conversation,
    /// The calls that an event has reported as failed, which their results do not say.
    failed: HashSet<String>,
    is_subagent: bool,
}

pub fn read(path: &Path) -> io::Result<Conversation> {
    let is_listed = |folder: &&Path| FOLDERS.iter().any(|name| folder.ends_with(name));
    let (home, mut reader) = (path.ancestors().find(is_listed).and_then(Path::parent), Reader::default());
    let places = match home {
        Some(home) => FOLDERS.map(|name| home.join(name)).to_vec(),
        None => Vec::from_iter(path.parent().map(Path::to_owned)),
    };
    reader.file(path, u64::MAX, &places, 0)?;
    let Reader { mut talk, is_subagent, .. } = reader;
    if is_subagent {
        return Ok(Conversation::default());
    }
    talk.title = home.zip(talk.id.as_deref()).and_then(|(home, id)| title(home, id));
    Ok(talk)
}

fn title(home: &Path, id: &str) -> Option<String> {
    let index = BufReader::new(file::open_regular(&home.join("session_index.jsonl")).ok()?.take(MAX_INDEX_BYTES));
    let last = index.lines().map_while(Result::ok).filter(|line| line.contains(id)).last()?;
    owned(&serde_json::from_str::<Value>(&last).ok()?["thread_name"])
}

impl Reader {
    /// Reads the lines that are numbered below `end`, after those that they follow. Originals lie in `places`.
    fn file(&mut self, path: &Path, end: u64, places: &[PathBuf], forks: usize) -> io::Result<()> {
        let mut has_header = false;
        let damage = lines::each(path, |line| {
            let payload = &line["payload"];
            if line["type"] == "session_meta" && !std::mem::replace(&mut has_header, true) {
                if let Some(id) = owned(&payload["history_base"]["thread_id"]) {
                    let own_end = payload["history_base"]["end_ordinal_exclusive"].as_u64().unwrap_or(u64::MAX);
                    let mut all = places.iter().flat_map(|place| crate::transcripts(place)).flatten();
                    let original = all.find(|path| forks < MAX_FORKS && path.to_string_lossy().contains(&id));
                    if original.is_none_or(|path| self.file(&path, end.min(own_end), places, forks + 1).is_err()) {
                        self.talk.troubles.push(format!("the session {id}, of which it is a fork, cannot be read"));
                    }
                }
                (self.talk.id, self.talk.folder) = (owned(&payload["id"]), owned(&payload["cwd"]));
                self.is_subagent = !payload["source"]["subagent"].is_null();
            } else if line["ordinal"].as_u64().is_none_or(|number| number < end) {
                self.line(&line);
            }
        })?;
        // An original's damage is named when that is imported.
        self.talk.troubles.extend(damage.filter(|_| forks == 0));
        Ok(())
    }

    fn line(&mut self, line: &Value) {
        let (talk, payload) = (&mut self.talk, &line["payload"]);
        talk.at = time(&line["timestamp"]).or(talk.at);
        match (words(&line["type"]), words(&payload["type"])) {
            ("turn_context", _) => talk.model = words(&payload["model"]).to_owned(),
            ("compacted", _) => {
                let (summary, mut kept) = (words(&payload["message"]), Conversation::default());
                let prompts = list(&payload["replacement_history"]).iter().filter(|item| item["role"] == "user");
                prompts.filter(|item| item["content"][0]["text"] != summary).for_each(|item| user(&mut kept, item));
                talk.compact_to(summary, kept.steps.into_iter().map(|(_, step)| step).collect());
            }
            ("event_msg", "thread_rolled_back") => talk.take_back(payload["num_turns"].as_u64().unwrap_or(0) as usize),
            ("event_msg", "item_completed") if payload["item"]["status"] == "failed" => {
                self.failed.extend(owned(&payload["item"]["id"]));
            }
            ("response_item", _) if line["metadata"]["compaction_output"] != true => self.item(payload),
            _ => {}
        }
    }

    fn item(&mut self, item: &Value) {
        let (talk, id) = (&mut self.talk, &item["call_id"]);
        match words(&item["type"]) {
            "message" if item["role"] == "user" => user(talk, item),
            "message" if item["role"] == "assistant" => {
                list(&item["content"]).iter().for_each(|block| talk.text(&block["text"]));
            }
            "reasoning" => list(&item["summary"]).iter().for_each(|block| talk.reasoning(&block["text"])),
            "function_call" => {
                let shallow = Some(words(&item["arguments"]))
                    .filter(|json| cinnabar_session::text::check_nesting(json.as_bytes()).is_ok());
                let input: Value =
                    shallow.and_then(|json| serde_json::from_str(json).ok()).unwrap_or(item["arguments"].clone());
                if item["name"] == "update_plan" {
                    talk.plan(&input["plan"], "step");
                }
                talk.call(id, &item["name"], input);
            }
            "custom_tool_call" => talk.call(id, &item["name"], item["input"].clone()),
            "local_shell_call" => talk.call(id, &"shell".into(), item["action"].clone()),
            "function_call_output" | "custom_tool_call_output" => {
                talk.answer(id, self.failed.remove(words(id)), Piece::all(&item["output"]));
            }
            _ => {}
        }
    }
}

fn user(talk: &mut Conversation, message: &Value) {
    let mut pieces = Piece::all(&message["content"]);
    pieces.retain(|piece| !piece.text().is_some_and(|text| NOISE.iter().any(|start| text.starts_with(start))));
    // Newer versions say who wrote each block.
    let kinds = list(&message["internal_chat_message_metadata_passthrough"]["content_item_kinds"]);
    let text = Piece::join(&pieces);
    if NOTES.iter().any(|start| text.starts_with(start)) {
        talk.note(&text);
    } else if kinds.is_empty() || kinds.iter().any(|kind| words(kind).starts_with("user.") || kind == "unknown") {
        talk.prompt(pieces);
    }
}
