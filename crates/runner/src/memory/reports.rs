//! `/memory` and `/run`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use cinnabar_memory::{Ending, Memory, Note, Visit};
use cinnabar_os::clock;
use cinnabar_protocol::facts::TodoStatus;
use cinnabar_session::{Effect, Record, Todo, store::StoreError, text};

use super::on_disk;
use crate::{
    Session,
    commands::markdown::{code, fence, list, quote},
};

const SESSIONS: usize = 20;
const FACTS_BYTES: usize = 32 * 1024;
const FILES: usize = 50;
/// How many pages back from the log's end edits are looked for.
const EDIT_PAGES: usize = 128;

pub async fn report(session: &Session) -> Result<String> {
    let Some(memory) = session.memory.memory.get() else {
        return Ok(format!("Project memory is off: {}.", session.why_no_memory().unwrap_or_default()));
    };
    let unreadable = || format!("cannot read the ledger in {}", memory.folder().display());
    let running = session.reconcile(memory).await.with_context(unreadable)?;
    let read =
        |memory: &Memory| Ok((memory.facts(), memory.lineage(running, SESSIONS)?, memory.notes()?, memory.runs()?));
    let (facts, lineage, notes, runs) = on_disk(memory, read).await.with_context(unreadable)?;
    let facts = match facts {
        Ok(facts) if facts.is_empty() => "Nothing is retained yet.\n".to_owned(),
        Ok(facts) => fence("markdown", &text::abridge(&session.tools.secrets.mask(&facts), FACTS_BYTES)),
        Err(error) => format!("It is left out: {error:#}.\n"),
    };
    let paths = list([
        format!("Memory, which you can edit: {}", code(memory.facts_file().display())),
        format!("Ledger, notes and {}: {}", text::count(runs.len(), "run state"), code(memory.folder().display())),
    ]);
    let mut answer = format!("{paths}\n## Memory\n\n{facts}\n## Lineage\n\n");
    if lineage.is_empty() {
        answer += "No session has worked here yet.\n";
    }
    for visit in &lineage {
        answer += &visit_report(session, visit, &notes);
    }
    // New sessions still get it, however many have come since.
    let last = notes.iter().find(|note| note.text.is_ok());
    if let Some(last) = last.filter(|last| lineage.iter().all(|visit| visit.session != last.session)) {
        answer += &format!("From the earlier session {}:\n\n{}", last.session, note_report(last));
    }
    if !notes.is_empty() {
        let cost: f64 = notes.iter().filter_map(|note| note.cost_usd).fold(0.0, |sum, cost| sum + cost);
        let unpriced = notes.iter().filter(|note| note.cost_usd.is_none()).count();
        let unpriced = if unpriced > 0 { format!(", and {unpriced} had no price") } else { String::new() };
        answer += &format!("Asking for {} has cost ${cost:.4}{unpriced}.\n", text::count(notes.len(), "note"));
    }
    Ok(answer)
}

fn visit_report(session: &Session, visit: &Visit, notes: &[Note]) -> String {
    let state = match visit.ending {
        Ending::Running if visit.session == session.id() => "this one, since",
        Ending::Running => "running since",
        ending => ending.words(),
    };
    let label = if visit.label.is_empty() { String::new() } else { format!(" {}", quote(&visit.label)) };
    let own = || notes.iter().filter(|note| note.session == visit.session);
    let (failed, written) = (own().next().filter(|note| note.text.is_err()), own().find(|note| note.text.is_ok()));
    let notes: String = written.into_iter().chain(failed).map(note_report).collect();
    format!("{} ({state} {}){label}\n\n{notes}", visit.session, clock::local(visit.at))
}

fn note_report(Note { at, text, model, usage, cost_usd, .. }: &Note) -> String {
    let cost = cost_usd.map_or("no price".to_owned(), |cost| format!("${cost:.4}"));
    let (input, cached, output) = (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens);
    let asked =
        format!("{}, {}, {cost}, {input} tokens in ({cached} cached), {output} out", clock::local(*at), code(model));
    match text {
        Ok(words) => format!("Its note ({asked}):\n\n{}\n", fence("", words)),
        Err(why) => format!("It left no note ({asked}): {}\n\n", code(why)),
    }
}

pub async fn run_report(session: &Session) -> Result<String> {
    let (files, is_whole) = edited_files(session).await?;
    let mut answer = format!("{}\n## Changed by Edit and Write\n\n", run_state(session).await);
    let line = |(path, (added, removed)): (&String, &(u64, u64))| format!("{} +{added} -{removed}", code(path));
    answer += &if files.is_empty() { "Nothing.\n".to_owned() } else { list(files.iter().take(FILES).map(line)) };
    if files.len() > FILES || !is_whole {
        answer += "\nThere may be more; `/diff` shows every change.\n";
    }
    Ok(answer)
}

/// The goal, the last check and the tasks.
pub(super) async fn run_state(session: &Session) -> String {
    let (goal, todos) = session.journal.read(|state| (state.carry.first_prompt.clone(), state.carry.todos.clone()));
    let goal = goal.map_or("none yet".to_owned(), |goal| quote(&goal));
    let check = session.check_status().await.unwrap_or(super::NO_CHECK.to_owned());
    let task = |Todo { content, status }: &Todo| {
        let status = match status {
            TodoStatus::Pending => "To do",
            TodoStatus::InProgress => "In progress",
            TodoStatus::Completed => "Done",
        };
        format!("{status}: {}", quote(content))
    };
    let tasks =
        if todos.is_empty() { String::new() } else { format!("\n## Tasks\n\n{}", list(todos.iter().map(task))) };
    format!("{}{tasks}", list([format!("Goal: {goal}"), check]))
}

/// The lines added to and removed from each file, and whether the whole log was read for them.
async fn edited_files(session: &Session) -> Result<(BTreeMap<String, (u64, u64)>, bool)> {
    let (mut files, mut before) = (BTreeMap::<String, (u64, u64)>::new(), None);
    for _ in 0..EDIT_PAGES {
        let page = match session.journal.store().read_back(session.id(), before).await {
            Err(StoreError::NotFound(_)) => return Ok((files, true)),
            page => page?,
        };
        for entry in page.entries {
            let Record::ToolEnded(result) = entry.record else { continue };
            for effect in result.effects {
                let Effect::Changed(patch) = effect else { continue };
                let (added, removed) = files.entry(patch.path).or_default();
                (*added, *removed) = (*added + patch.added, *removed + patch.removed);
            }
        }
        before = page.next;
        if before.is_none() {
            break;
        }
    }
    Ok((files, before.is_none()))
}
