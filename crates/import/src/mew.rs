//! mew: a folder for each session, and a line for each message. A call holds its own result.

use std::{collections::HashMap, io, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use cinnabar_os::file;
use serde_json::Value;

use crate::{
    conversation::{Conversation, Piece, Step},
    lines::{self, list, owned, time, words},
};

const MAX_FILE_BYTES: u64 = 32 * 1024 * 1024;

pub fn read(path: &Path) -> io::Result<Conversation> {
    let (mut talk, mut messages, mut places) = (Conversation::default(), Vec::new(), HashMap::new());
    let damage = lines::each(path, |message| {
        let next = messages.len();
        let place = owned(&message["id"]).map_or(next, |id| *places.entry(id).or_insert(next));
        match messages.get_mut(place) {
            Some(earlier) => *earlier = message,
            None => messages.push(message),
        }
    })?;
    talk.troubles.extend(damage);
    let folder = path.parent().unwrap_or(path);
    let [meta, todos] = ["meta.json", "todos.json"].map(|name| {
        let text = file::absent_is_none(file::read_text(&folder.join(name), MAX_FILE_BYTES));
        let read = text.and_then(|text| Ok(text.as_deref().map(serde_json::from_str::<Value>).transpose()?));
        read.inspect_err(|_| talk.troubles.push(format!("its {name} is damaged"))).ok().flatten().unwrap_or_default()
    });
    if !meta["parent_session_id"].is_null() {
        return Ok(Conversation::default());
    }
    talk.id = messages.iter().find_map(|message| owned(&message["session_id"])).or_else(|| owned(&meta["id"]));
    (talk.folder, talk.title) = (owned(&meta["cwd"]), owned(&meta["custom_title"]));
    talk.plan(&todos["items"], "content");

    let mut starts = HashMap::new();
    for message in &messages {
        talk.at = time(&message["time"]["created"]).or(talk.at);
        talk.model = words(&message["assistant"]["model_id"]).to_owned();
        starts.insert(words(&message["id"]), talk.steps.len());
        let parts = list(&message["parts"]);
        match words(&message["role"]) {
            "user" => user(&mut talk, parts, folder),
            "assistant" => reply(&mut talk, parts),
            _ => {}
        }
        for part in parts.iter().filter(|part| part["type"] == "compaction") {
            talk.compact(
                words(&part["summary"]),
                part["tail_start_id"].as_str().and_then(|id| starts.get(id).copied()),
            );
        }
    }
    Ok(talk)
}

fn user(talk: &mut Conversation, parts: &[Value], folder: &Path) {
    let is_synthetic = |part: &&Value| part["synthetic"] == true;
    if let [only] = parts
        && is_synthetic(&only)
        && words(&only["text"]).starts_with("Context cleared.")
    {
        return talk.push(Step::Cleared);
    }
    let piece = |part: &Value| match words(&part["type"]) {
        "text" => owned(&part["text"]).map(Piece::Text),
        "file" => Some(attachment(words(&part["url"]), folder)),
        _ => None,
    };
    talk.prompt(parts.iter().filter(|part| !is_synthetic(part)).filter_map(piece).collect());
    parts.iter().filter(is_synthetic).for_each(|part| talk.note(words(&part["text"])));
}

fn attachment(url: &str, folder: &Path) -> Piece {
    let hash = url.strip_prefix("mew-blob://").filter(|hash| hash.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let read = |root: &Path| file::read(&root.join("blobs").join(hash?), MAX_FILE_BYTES).ok();
    let bytes = folder.ancestors().take(2).find_map(read);
    bytes.map_or_else(|| Piece::at(url), |bytes| Piece::Image(BASE64_STANDARD.encode(bytes)))
}

fn reply(talk: &mut Conversation, parts: &[Value]) {
    for part in parts {
        match words(&part["type"]) {
            "text" => talk.text(&part["text"]),
            "reasoning" => talk.reasoning(&part["text"]),
            "tool_call" => talk.call(&part["call_id"], &part["tool_name"], part["state"]["input"].clone()),
            _ => {}
        }
    }
    for call in parts.iter().filter(|part| part["type"] == "tool_call") {
        let (output, error) = (&call["state"]["output"], &call["state"]["error"]);
        if !output.is_null() || !error.is_null() {
            let text = |value: &Value| Piece::Text(value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            let content = [output, error].into_iter().filter(|value| !value.is_null()).map(text);
            talk.answer(&call["call_id"], !error.is_null(), content.collect());
        }
    }
}
