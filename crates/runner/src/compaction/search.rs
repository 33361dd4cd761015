//! Searching the session's own log, which still has all that was compacted.

use anyhow::{Result, bail, ensure};
use cinnabar_session::{Block, Entry, Part, Record, size::BYTES_PER_TOKEN, text};

use crate::Session;

const MAX_HITS: usize = 10;
const EXCERPT_BYTES: usize = 400;
const MAX_ANSWER_BYTES: usize = 40_000;
/// Every answer starts with this, so that no search finds an earlier one.
const HEADING: &str = "From the history";

/// A record as the model may read it.
fn text_of(record: &Record) -> Option<String> {
    Some(match record {
        Record::Input { content, .. } => {
            format!("user: {}", content.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n"))
        }
        Record::Replied(reply) => {
            let lines = reply.blocks.iter().filter_map(|block| match block {
                Block::Text { text, .. } => Some(format!("you: {text}")),
                Block::Call(call) if call.name == "SearchHistory" || call.arguments.contains("\"SearchHistory\"") => {
                    None
                }
                Block::Call(call) => Some(format!("call {}: {} {}", call.id, call.name, call.arguments)),
                Block::Reasoning { .. } | Block::Opaque(_) => None,
            });
            lines.collect::<Vec<_>>().join("\n")
        }
        Record::ToolEnded(result) if !result.text.starts_with(HEADING) => {
            format!("result of {}: {}", result.call_id, result.text)
        }
        Record::Heard(letter) => format!("message: {}", letter.words()),
        Record::ShellEnded { note, .. } => format!("note: {note}"),
        _ => return None,
    })
}

/// An answer must not itself fill a small window.
pub fn room(session: &Session) -> usize {
    session
        .limits()
        .map_or(MAX_ANSWER_BYTES, |limits| MAX_ANSWER_BYTES.min((limits.window * BYTES_PER_TOKEN / 8) as usize))
}

/// The newest records before the number `before` that hold every word of the query.
pub async fn find(session: &Session, query: &str, before: Option<u64>) -> Result<String> {
    let words: Vec<String> = query.split_whitespace().map(str::to_lowercase).collect();
    ensure!(!words.is_empty(), "Give the words to look for as query, or a record's number as record.");
    let (mut log, mut hits) = (session.backwards().await?, Vec::new());
    let most = MAX_HITS.min(room(session) / EXCERPT_BYTES).max(1);
    while let Some(log) = &mut log
        && let Some(run) = log.next().await?
    {
        for Entry { seq, record, .. } in
            run.entries.iter().rev().filter(|entry| before.is_none_or(|end| entry.seq < end))
        {
            let Some(excerpt) = text_of(record).and_then(|text| excerpt(&text, &words)) else { continue };
            hits.push(format!("[record {seq}] {excerpt}"));
            if hits.len() == most {
                return Ok(format!(
                    "{HEADING}, the latest first:\n{}\nFor older ones, set before to {seq}.",
                    hits.join("\n")
                ));
            }
        }
    }
    Ok(match hits.is_empty() {
        true => format!("{HEADING}: no record holds all of those words."),
        false => format!("{HEADING}, the latest first:\n{}", hits.join("\n")),
    })
}

pub async fn show(session: &Session, number: u64) -> Result<String> {
    let mut log = session.backwards().await?;
    while let Some(log) = &mut log
        && let Some(run) = log.next().await?
    {
        if let Some(text) =
            run.entries.iter().find(|entry| entry.seq == number).and_then(|entry| text_of(&entry.record))
        {
            return Ok(format!("{HEADING}, record {number}:\n{}", text::abridge(&text, room(session))));
        }
    }
    bail!("The conversation has no record {number}. Search with query for the numbers.")
}

/// The text around the first word, if it holds them all.
fn excerpt(text: &str, words: &[String]) -> Option<String> {
    let lower = text.to_lowercase();
    let found = lower.find(words.first()?).filter(|_| words.iter().all(|word| lower.contains(word)))?;
    // A change of case can change a length, so this is only near the word.
    let start = text.floor_char_boundary(found.saturating_sub(EXCERPT_BYTES / 3));
    let end = text.floor_char_boundary(start + EXCERPT_BYTES);
    let gap = |is_there| if is_there { "…" } else { "" };
    Some(format!("{}{}{}", gap(start > 0), text::one_line(&text[start..end]), gap(end < text.len())))
}
