//! What Recall answers.

use std::cmp::Reverse;

use anyhow::Result;
use cinnabar_session::text;

use crate::{
    Memory,
    page::{quote, row, time},
};

const SESSIONS: usize = 10;
const NOTES: usize = 3;
const RUNS: usize = 10;
const MATCHES: usize = 40;

impl Memory {
    /// The facts whole, and the latest of the rest.
    pub fn overview(&self) -> Result<String> {
        let sessions: Vec<_> = self.lineage(Vec::new(), SESSIONS)?.iter().map(row).collect();
        let notes = self.written_notes()?.into_iter().take(NOTES);
        let runs: Vec<_> = self.runs()?.iter().take(RUNS).map(|name| format!("- {name}")).collect();
        let sections = [("Facts".to_owned(), quote(&self.facts()?)), ("Sessions".to_owned(), sessions.join("\n"))]
            .into_iter()
            .chain(notes.map(|(source, words)| (source, quote(&words))))
            .chain([("Runs".to_owned(), runs.join("\n"))])
            .filter(|(_, body)| !body.is_empty());
        let sections: Vec<_> = sections.map(|(heading, body)| format!("# {heading}\n{body}")).collect();
        Ok(if sections.is_empty() { "The memory is empty.".to_owned() } else { sections.join("\n\n") })
    }

    pub fn read_back(&self, run: &str) -> Result<String> {
        self.run(run).map(|state| quote(&state))
    }

    /// The lines that hold the most words of `query`. Among equals, facts come first, and then the newest.
    pub fn search(&self, query: &str) -> Result<String> {
        let query = query.to_lowercase();
        let words: Vec<&str> = query.split_whitespace().collect();
        let runs = self.runs()?.into_iter().filter_map(|name| Some((format!("Run {name}"), self.run(&name).ok()?)));
        let mut found = Vec::new();
        for (source, body) in [("Fact".to_owned(), self.facts()?)].into_iter().chain(self.written_notes()?).chain(runs)
        {
            for line in body.lines() {
                let lower = line.to_lowercase();
                let score = words.iter().filter(|word| lower.contains(**word)).count();
                found.extend((score > 0).then(|| (Reverse(score), format!("{source} {}", quote(line)))));
            }
        }
        if found.is_empty() {
            return Ok("Nothing matches. Try other words, or no query.".to_owned());
        }
        found.sort_by_key(|(score, _)| *score);
        let more = found.len().saturating_sub(MATCHES);
        let more = (more > 0).then(|| format!("[{} left out; use rarer words]", text::count(more, "line")));
        Ok(found.into_iter().take(MATCHES).map(|(_, line)| line).chain(more).collect::<Vec<_>>().join("\n"))
    }

    /// The name and the text of each, newest first.
    fn written_notes(&self) -> Result<Vec<(String, String)>> {
        let named = |note: crate::Note| Some((format!("Note of {}", time(note.at)), note.text.ok()?));
        Ok(self.notes()?.into_iter().filter_map(named).collect())
    }
}
