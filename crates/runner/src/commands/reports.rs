//! Commands that only tell.

use anyhow::Result;
use cinnabar_os::{clock, file};
use cinnabar_protocol::{
    Kind, Usage,
    command::{COMMANDS, Entry, Place},
};
use cinnabar_session::{
    Carry,
    store::{Query, Summary},
    text,
};

use super::markdown::{code, list, quote};
use crate::Session;

const SESSIONS: usize = 20;
const SUMMARY_CHARS: usize = 80;

pub fn help(session: &Session) -> String {
    let has_window = session.config().kind == Kind::Oculus;
    let commands = COMMANDS.iter().filter(|entry| has_window || entry.place != Place::Window);
    let line = |Entry { name, arguments, summary, .. }: &Entry| {
        format!("{}: {summary}", code(format!("/{name} {arguments}").trim_end()))
    };
    let mut help = format!("Commands:\n\n{}", list(commands.map(line)));
    let skills = session.invocable_skills();
    if !skills.is_empty() {
        let lines = skills.iter().map(|skill| {
            format!("{}: {}", code(format!("/{}", skill.name)), text::headline(&skill.description, SUMMARY_CHARS))
        });
        help += &format!("\nSkills:\n\n{}", list(lines));
    }
    help
}

pub fn kind_in_words(kind: Kind) -> &'static str {
    match kind {
        Kind::Oculus => "oculus (opened at a screen)",
        Kind::Headless => "headless",
    }
}

pub fn session(session: &Session) -> String {
    let (config, carry) = (session.config(), session.journal.read(|state| state.carry.clone()));
    let is_recorded = std::sync::Arc::ptr_eq(session.journal.store(), &session.given.saved);
    let header = carry.header.as_ref();
    let facts = [
        ("Id", Some(code(session.id()))),
        ("Title", carry.name().map(quote)),
        ("Kind", Some(kind_in_words(config.kind).to_owned())),
        ("Agent", config.agent.as_ref().map(|agent| code(&agent.badge.name))),
        ("Folder", carry.place().map(code)),
        ("Project", Some(code(&config.project))),
        ("Worktree", carry.worktree.as_ref().map(|own| format!("{} on {}", code(&own.name), code(&own.branch)))),
        ("Model", Some(code(&config.model))),
        ("Mode", Some(config.mode.to_string())),
        ("Started", header.map(|header| clock::local(header.created_at))),
        ("Forked from", header.and_then(|header| header.forked_from).map(code)),
        ("Record", (!is_recorded).then(|| "none is kept".to_owned())),
    ];
    list(facts.into_iter().filter_map(|(name, value)| Some(format!("{name}: {}", value?))))
}

pub async fn sessions(session: &Session) -> Result<String> {
    let (saved, project) = (&session.given.saved, Some(session.config().project));
    let query = Query { project, only_used: true, limit: Some(SESSIONS), ..Query::default() };
    let found = saved.list(query.clone()).await?;
    if found.is_empty() {
        return Ok("This project has no saved sessions.".into());
    }
    let line = |Summary { meta, modified_at, bytes, live, .. }: &Summary| {
        let state = match live {
            _ if meta.id == session.id() => ", this one",
            true => ", live",
            false => "",
        };
        let label = Some(meta.label()).filter(|label| !label.is_empty());
        let label = label.map(|label| format!(" {}", code(text::headline(label, SUMMARY_CHARS)))).unwrap_or_default();
        format!("{} ({}, {}{state}){label}", meta.id, clock::local(*modified_at), file::size(*bytes))
    };
    let mut answer = list(found.iter().map(line));
    let more = saved.count(Query { quick: true, ..query }).await?.saturating_sub(found.len());
    if more > 0 {
        answer += &format!("\n`cinnabar sessions list` shows {more} more.");
    }
    Ok(answer)
}

pub fn cost(session: &Session) -> String {
    let Carry { totals, naming, .. } = session.journal.read(|state| state.carry.clone());
    let mut steps = text::count(totals.steps as usize, "step");
    if totals.summaries > 0 {
        steps += &format!(" and {} for a summary", text::count(totals.summaries as usize, "call"));
    }
    let mut lines = vec![
        format!(
            "Cost: {} in {steps}",
            dollars(totals.cost_usd, totals.unpriced_steps, totals.steps + totals.summaries)
        ),
        format!("Tokens: {}", tokens(&totals.usage)),
        format!("Lines: {} added, {} removed", totals.lines_added, totals.lines_removed),
    ];
    let crew = session.spent_by_crew();
    if crew.calls > 0 {
        let (cost, calls) =
            (dollars(crew.cost_usd, crew.unpriced_calls, crew.calls), text::count(crew.calls as usize, "call"));
        lines.push(format!("The crew, on top of that: {cost} in {calls}; tokens: {}", tokens(&crew.usage)));
    }
    if naming.calls > 0 {
        let cost = dollars(naming.cost_usd, naming.unpriced_calls, naming.calls);
        let calls = text::count(naming.calls as usize, "call");
        lines.push(format!("Titles, apart from that: {cost} in {calls}; tokens: {}", tokens(&naming.usage)));
    }
    list(lines)
}

fn dollars(known: f64, unpriced: u64, calls: u64) -> String {
    match unpriced {
        0 => format!("${known:.4}"),
        _ if unpriced == calls => "unknown".to_owned(),
        _ => format!("unknown (${known:.4}, and {} with no price)", text::count(unpriced as usize, "call")),
    }
}

fn tokens(usage: &Usage) -> String {
    let Usage { input_tokens: input, cached_input_tokens: read, cache_write_input_tokens: written, .. } = usage;
    format!("{input} in ({read} read from the cache, {written} written to it), {} out", usage.output_tokens)
}
