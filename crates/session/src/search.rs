//! What a search of the sessions looks through, and what it finds. Every store indexes by these rules.

use std::{borrow::Cow, collections::BTreeSet, ops::Range};

use serde_json::Value;

use crate::{Block, Part, Record, Shown, text};

/// A longer word counts as its start.
const WORD_BYTES: usize = 40;
/// A typed word that is shorter than this must match whole.
const PREFIX_BYTES: usize = 3;
const MAX_TYPED_BYTES: usize = 1000;
const EXCERPT_LEAD_BYTES: usize = 40;
const EXCERPT_BYTES: usize = 200;

/// What can be found in a record: a prompt, a reply with the arguments of its calls, a tool's result, or a title.
pub fn text_of(record: &Record) -> Option<Cow<'_, str>> {
    let mut pieces: Vec<Cow<str>> = Vec::new();
    match record {
        Record::Input { content, .. } => pieces.extend(content.iter().filter_map(Part::as_text).map(Cow::from)),
        Record::Replied(reply) => {
            for block in &reply.blocks {
                match block {
                    Block::Text { text, .. } => pieces.push(text.into()),
                    Block::Call(call) => strings(call.input().into(), &mut pieces),
                    Block::Reasoning { .. } | Block::Opaque(_) => {}
                }
            }
        }
        Record::ToolEnded(result) => pieces.push(result.text[..].into()),
        Record::Heard(letter) => pieces.push(letter.text[..].into()),
        Record::TitleWritten(written) => pieces.extend(written.title.as_deref().map(Cow::from)),
        Record::Titled(text) | Record::Shown(Shown::Unfinished(text) | Shown::Shell { command: text, .. }) => {
            pieces.push(text.into());
        }
        _ => {}
    }
    if pieces.len() > 1 { Some(pieces.join("\n").into()) } else { pieces.pop() }
}

fn strings(value: Value, found: &mut Vec<Cow<str>>) {
    match value {
        Value::String(text) => found.push(text.into()),
        Value::Array(values) => values.into_iter().for_each(|value| strings(value, found)),
        Value::Object(fields) => fields.into_values().for_each(|value| strings(value, found)),
        _ => {}
    }
}

/// Whether its script puts no spaces between words: Thai and Lao, the kana, and the Han ideographs.
fn is_unspaced(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..)
}

/// Where the words are. A word is a run of letters and digits. Without spaces, each letter starts a word of two.
fn spans(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut letters = text.char_indices().peekable();
    std::iter::from_fn(move || {
        let (start, first) = letters.find(|(_, letter)| letter.is_alphanumeric())?;
        if is_unspaced(first) {
            let second = letters.peek().filter(|(_, next)| next.is_alphanumeric() && is_unspaced(*next));
            return Some(start..start + first.len_utf8() + second.map_or(0, |(_, next)| next.len_utf8()));
        }
        while letters.next_if(|(_, next)| next.is_alphanumeric() && !is_unspaced(*next)).is_some() {}
        Some(start..letters.peek().map_or(text.len(), |(end, _)| *end))
    })
}

fn folded(word: &str) -> Cow<'_, str> {
    let word = &word[..word.floor_char_boundary(WORD_BYTES)];
    if word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit()) {
        return word.into();
    }
    word.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// The words that an index must hold for a text: in lower case, with no ASCII but letters and digits, and with repeats.
pub fn words(text: &str) -> impl Iterator<Item = Cow<'_, str>> {
    spans(text).map(|span| folded(&text[span]))
}

/// One of the words that a record must hold. It is as [`words`] gives them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    pub word: String,
    /// A longer word that starts so will do.
    pub is_prefix: bool,
}

/// What someone has typed to search for. It has no syntax: all but letters and digits only parts the words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Needle(Vec<Term>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadNeedle {
    #[error("a search needs a word with a letter or a digit in it")]
    Wordless,
    #[error("a search takes at most {MAX_TYPED_BYTES} bytes; give a few words")]
    TooLong,
}

impl Needle {
    pub fn parse(typed: &str) -> Result<Self, BadNeedle> {
        if typed.len() > MAX_TYPED_BYTES {
            return Err(BadNeedle::TooLong);
        }
        let term = |word: Cow<str>| Term { is_prefix: word.len() >= PREFIX_BYTES, word: word.into_owned() };
        let terms = BTreeSet::from_iter(words(typed).map(term));
        if terms.is_empty() { Err(BadNeedle::Wordless) } else { Ok(Self(Vec::from_iter(terms))) }
    }

    /// Never empty.
    pub fn terms(&self) -> &[Term] {
        &self.0
    }

    /// One line from the first place where the terms are closest together, if the record holds them all.
    pub fn excerpt(&self, record: &Record) -> Option<String> {
        let text = text_of(record)?;
        let (mut last_seen, mut best) = (vec![None; self.0.len()], None::<Range<usize>>);
        for span in spans(&text) {
            let word = folded(&text[span.clone()]);
            let fits = |term: &Term| if term.is_prefix { word.starts_with(&term.word) } else { word == term.word };
            for at in (0..self.0.len()).filter(|at| fits(&self.0[*at])) {
                last_seen[at] = Some(span.start);
                if let Some(&Some(start)) = last_seen.iter().min()
                    && best.as_ref().is_none_or(|best| span.start - start < best.len())
                {
                    best = Some(start..span.start);
                }
            }
        }
        let found = best?.start;
        let line = text[..found].rfind('\n').map_or(0, |newline| newline + 1);
        let start = text.ceil_char_boundary(found.saturating_sub(EXCERPT_LEAD_BYTES)).max(line);
        let end = text.floor_char_boundary(start + EXCERPT_BYTES);
        let cut = |is_cut| if is_cut { "…" } else { "" };
        Some(format!("{}{}{}", cut(start > line), text::one_line(&text[start..end]), cut(end < text.len())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpt(typed: &str, text: &str) -> Option<String> {
        Needle::parse(typed).unwrap().excerpt(&Record::Titled(text.into()))
    }

    #[test]
    fn words_are_folded_and_unspaced_scripts_go_in_pairs() {
        let found = Vec::from_iter(words("Retry_backOff(2) STRAßE ΟΔΟΣ 日本語ok"));
        assert_eq!(found, ["retry", "backoff", "2", "strasse", "οδοσ", "日本", "本語", "語", "ok"]);
    }

    #[test]
    fn an_excerpt_shows_where_the_words_meet() {
        let text = format!("retry alone\n{}\nthe retry\x1b backoff is capped", "filler ".repeat(50));
        assert_eq!(excerpt("BACK retry", &text).unwrap(), "the retry backoff is capped");
        assert_eq!(excerpt("ba retry", &text), None);
        assert_eq!(Needle::parse("\"*\" -"), Err(BadNeedle::Wordless));
    }
}
