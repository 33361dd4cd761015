//! Claude Code: a tree of lines, one for each block of a reply and for each result.

use std::{
    collections::{HashMap, HashSet},
    io,
    path::Path,
};

use serde_json::Value;

use crate::{
    conversation::{Conversation, Piece, Step},
    lines::{self, list, owned, time, words},
    tree::Tree,
};

/// How the texts start that Claude Code wrote in the user's name: those of no more use, and those that the model needs.
const NOISE: [&str; 3] = ["<system-reminder>", "<local-command-caveat>", "[Image: source:"];
const NOTES: [&str; 4] = ["[Request interrupted", "<bash-input>", "<bash-stdout>", "<task-notification>"];

pub fn read(path: &Path) -> io::Result<Conversation> {
    let (mut talk, mut tree, mut generated) = (Conversation::default(), Tree::default(), None);
    let damage = lines::each(path, |mut line| {
        talk.title = owned(&line["customTitle"]).or(talk.title.take());
        generated = owned(&line["aiTitle"]).or(generated.take());
        let Some(id) = owned(&line["uuid"]).filter(|_| line["isSidechain"] != true) else { return };
        talk.id = owned(&line["sessionId"]).or(talk.id.take());
        // Later lines have the folder that the shell has moved to.
        talk.folder = talk.folder.take().or_else(|| owned(&line["cwd"]));
        let parent = owned(&line["parentUuid"]).or_else(|| owned(&line["logicalParentUuid"]));
        // These are most of a transcript's bytes, and none of its conversation.
        line["toolUseResult"].take();
        if line["attachment"]["type"] != "queued_command" {
            line["attachment"].take();
        }
        tree.add(&id, parent.as_deref(), line);
    })?;
    talk.troubles.extend(damage);
    talk.title = talk.title.take().or(generated);

    let lines = tree.into_lines(|line| line["message"].is_object());
    // Parallel calls and their results hang beside the branch.
    let replies: HashSet<&str> =
        lines.iter().filter(|(leads, _)| *leads).filter_map(|(_, line)| line["message"]["id"].as_str()).collect();
    let (mut starts, mut kept_from) = (HashMap::new(), None);
    for (leads, line) in &lines {
        let message = &line["message"];
        talk.at = time(&line["timestamp"]).or(talk.at);
        starts.insert(words(&line["uuid"]), talk.steps.len());
        for result in list(&message["content"]).iter().filter(|block| block["type"] == "tool_result") {
            talk.answer(&result["tool_use_id"], result["is_error"] == true, Piece::all(&result["content"]));
        }
        match words(&line["type"]) {
            "assistant" if *leads || replies.contains(words(&message["id"])) => reply(&mut talk, message),
            _ if !leads => {}
            "user" if line["isCompactSummary"] == true => {
                talk.compact(&Piece::join(&Piece::all(&message["content"])), kept_from.take());
            }
            "user" => user(&mut talk, &message["content"], line["isMeta"] == true),
            "attachment" => user(&mut talk, &line["attachment"]["prompt"], false),
            "system" if line["subtype"] == "compact_boundary" => {
                kept_from = starts.get(words(&line["compactMetadata"]["preservedSegment"]["headUuid"])).copied();
            }
            _ => {}
        }
    }
    Ok(talk)
}

fn reply(talk: &mut Conversation, message: &Value) {
    // Claude Code's own stand-ins for a reply, such as the text of an API error.
    if message["model"] == "<synthetic>" {
        return;
    }
    talk.model = words(&message["model"]).to_owned();
    for block in list(&message["content"]) {
        match words(&block["type"]) {
            "text" => talk.text(&block["text"]),
            "thinking" => talk.reasoning(&block["thinking"]),
            "tool_use" => {
                if block["name"] == "TodoWrite" {
                    talk.plan(&block["input"]["todos"], "content");
                }
                talk.call(&block["id"], &block["name"], block["input"].clone());
            }
            _ => {}
        }
    }
}

fn user(talk: &mut Conversation, content: &Value, is_meta: bool) {
    let is_of = |starts: &[&str], text: &str| starts.iter().any(|start| text.trim_start().starts_with(start));
    let mut pieces = Piece::all(content);
    pieces.retain(|piece| !piece.text().is_some_and(|text| is_of(&NOISE, text)));
    let text = Piece::join(&pieces);
    if is_meta || is_of(&NOTES, &text) {
        talk.note(&text);
    } else if let Some(name) = tagged(&text, "command-name").filter(|_| text.starts_with("<command-")) {
        let line = format!("{name} {}", tagged(&text, "command-args").unwrap_or_default());
        talk.prompt(vec![Piece::Text(line.trim_end().to_owned())]);
    } else if let Some(answer) = tagged(&text, "local-command-stdout").filter(|_| text.starts_with("<local-")) {
        if let Some((_, last)) = talk.steps.last_mut()
            && let Step::Prompt(command) = last
        {
            *last = Step::Command { line: Piece::join(command), answer: answer.to_owned() };
        }
    } else {
        talk.prompt(pieces);
    }
}

fn tagged<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    Some(text.split_once(&format!("<{tag}>"))?.1.split_once(&format!("</{tag}>"))?.0)
}
