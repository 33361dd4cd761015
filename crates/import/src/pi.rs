//! pi: a header, and then a tree of entries.

use std::{collections::HashMap, io, path::Path};

use serde_json::Value;

use crate::{
    conversation::{Conversation, Piece},
    lines::{self, list, owned, time, words},
    tree::Tree,
};

pub fn read(path: &Path) -> io::Result<Conversation> {
    let (mut talk, mut tree, mut count) = (Conversation::default(), Tree::default(), 0_u64);
    let damage = lines::each(path, |line| {
        if line["type"] == "session" {
            (talk.id, talk.folder) = (owned(&line["id"]), owned(&line["cwd"]));
            return;
        }
        if line["type"] == "session_info" {
            talk.title = owned(&line["name"]);
        }
        count += 1;
        match owned(&line["id"]) {
            Some(id) => tree.add(&id, owned(&line["parentId"]).as_deref(), line),
            // The first version of the format is a plain list.
            None => tree.add(&format!("#{count}"), Some(""), line),
        }
    })?;
    talk.troubles.extend(damage);

    let lines = tree.into_lines(|_| true);
    let mut starts = HashMap::new();
    for (_, line) in lines.iter().filter(|(leads, _)| *leads) {
        talk.at = time(&line["timestamp"]).or(talk.at);
        starts.insert(words(&line["id"]), talk.steps.len());
        match words(&line["type"]) {
            "message" => message(&mut talk, &line["message"]),
            "compaction" => {
                talk.compact(words(&line["summary"]), starts.get(words(&line["firstKeptEntryId"])).copied());
            }
            "branch_summary" => talk.note(&format!("Another course was tried, and left:\n{}", words(&line["summary"]))),
            "custom_message" => talk.note(&Piece::join(&Piece::all(&line["content"]))),
            _ => {}
        }
    }
    Ok(talk)
}

fn message(talk: &mut Conversation, message: &Value) {
    let content = &message["content"];
    match words(&message["role"]) {
        "user" => talk.prompt(Piece::all(content)),
        "toolResult" => talk.answer(&message["toolCallId"], message["isError"] == true, Piece::all(content)),
        "assistant" => {
            talk.model = words(&message["model"]).to_owned();
            for block in list(content) {
                match words(&block["type"]) {
                    "text" => talk.text(&block["text"]),
                    "thinking" => talk.reasoning(&block["thinking"]),
                    "toolCall" => talk.call(&block["id"], &block["name"], block["arguments"].clone()),
                    _ => {}
                }
            }
        }
        // The user can keep a command and its output from the model.
        "bashExecution" if message["excludeFromContext"] != true => {
            let (command, output) = (words(&message["command"]), words(&message["output"]));
            talk.note(&format!("The user ran this command:\n{command}\nIt printed:\n{output}"));
        }
        _ => {}
    }
}
