//! `cinnabar sessions`: listing, searching, deleting and compressing.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use cinnabar_os::{clock, file, git, terminal};
use cinnabar_protocol::inventory::{Aged, Freed, Tab};
use cinnabar_runner::{Refusal, World, find_session, upkeep};
use cinnabar_session::{
    search::Needle,
    store::{Hit, Query, Summary},
    text,
};
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use serde_json::{Value, json};

use crate::{
    args::{Sessions, SessionsCommand},
    console,
};

const LABEL_CHARS: usize = 80;
/// A search that takes longer than this says why.
const QUIET: Duration = Duration::from_secs(1);

#[derive(Args, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct List {
    /// List every project's sessions
    #[arg(long)]
    all: bool,
    /// List only those under this tab of the inventory
    #[arg(long, value_parser = tab())]
    tab: Option<Tab>,
    /// List at most this many
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Search {
    /// Words that one prompt, reply or tool result must all hold; put -- before one that starts with -
    #[arg(required = true)]
    words: Vec<String>,
    /// Search only this project's sessions
    #[arg(long)]
    here: bool,
    /// Search only those under this tab of the inventory
    #[arg(long, value_parser = tab())]
    tab: Option<Tab>,
    /// Print at most this many sessions
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Optimize {
    /// Compress every project's sessions
    #[arg(long)]
    all: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Cleanup {
    /// Delete those that have not been written for this long, such as 30d
    #[arg(long, value_name = "TIME", value_parser = age)]
    older_than: Duration,
    /// Delete every project's
    #[arg(long)]
    all: bool,
    /// Delete only those under this tab of the inventory
    #[arg(long, value_parser = tab())]
    tab: Option<Tab>,
    /// Only list them
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn tab() -> impl TypedValueParser<Value = Tab> {
    let named = |name: String| Tab::ALL.into_iter().find(|tab| tab.name() == name).unwrap_or_default();
    PossibleValuesParser::new(Tab::ALL.map(Tab::name)).map(named)
}

/// Whoever types `30` means days and `6m` months, and would lose nearly everything to seconds and minutes.
fn age(text: &str) -> Result<Duration, &'static str> {
    let age = clock::duration(text).ok().filter(|_| text.to_lowercase().contains(['h', 'd']));
    age.filter(|age| *age >= Duration::from_hours(1)).ok_or("expected hours or days, such as 12h or 30d")
}

/// Whether the window is to open, on the inventory.
pub fn wants_inventory(args: &Sessions, world: &World) -> bool {
    crate::window::has_terminal(&world.env) && args.command.is_none() && args.list == List::default()
}

pub async fn run(args: Sessions, world: &World) -> Result<(), Refusal> {
    match args.command.unwrap_or(SessionsCommand::List(args.list)) {
        SessionsCommand::List(args) => list(&args, world).await,
        SessionsCommand::Import(args) => crate::import::run(args, world).await,
        SessionsCommand::Search(args) => search(&args, world).await,
        SessionsCommand::Optimize(args) => optimize(&args, world).await,
        SessionsCommand::Cleanup(args) => clean_up(&args, world).await,
        SessionsCommand::Copy(args) => crate::copy::run(args, world).await,
        SessionsCommand::Delete { id, yes } => delete(&id, yes, world).await,
    }
}

fn project(is_all: bool, world: &World) -> Option<String> {
    (!is_all).then(|| git::project_root(&world.folder).to_string_lossy().into_owned())
}

fn print(text: &str) -> Result<(), Refusal> {
    console::print(text).map_err(Refusal::load)
}

fn render(found: &[Summary], with_project: bool, as_json: bool) -> String {
    match as_json {
        true => format!("{}\n", Value::from_iter(found.iter().map(object))),
        false => found.iter().map(|summary| line(summary, with_project)).collect(),
    }
}

/// For this machine's user, or for a remote one.
pub async fn listing(args: &List, world: &World) -> Result<String, Refusal> {
    let (project, tab, limit) = (project(args.all, world), args.tab, args.limit);
    let query = Query { project, tab, limit, only_used: true, quick: limit.is_some(), ..Query::default() };
    Ok(render(&world.store.list(query).await?, args.all, args.json))
}

async fn list(args: &List, world: &World) -> Result<(), Refusal> {
    let listing = listing(args, world).await?;
    if listing.is_empty() && args.limit != Some(0) {
        console::say(match (args.tab, args.all) {
            (Some(_), _) => "there are no saved sessions under that tab",
            (None, true) => "there are no saved sessions",
            (None, false) => "this project has no saved sessions; --all lists every project's",
        });
    }
    print(&listing)
}

fn line(Summary { meta, modified_at, bytes, live, .. }: &Summary, with_project: bool) -> String {
    let (time, size, live) = (clock::local(*modified_at), file::size(*bytes), if *live { "live" } else { "" });
    let project = meta.project.as_deref().filter(|_| with_project);
    let project = project.map(|project| format!("  ({})", project.escape_debug())).unwrap_or_default();
    let label = text::headline(meta.label(), LABEL_CHARS);
    terminal::inert(&format!("{}  {time}  {size:>9}  {live:4}  {label}{project}\n", meta.id)).into_owned()
}

fn object(summary: &Summary) -> Value {
    let Summary { meta, modified_at, bytes, live, lead, .. } = summary;
    json!({
        "id": meta.id, "tab": summary.tab(), "lead": lead, "title": meta.title, "first_prompt": meta.first_prompt,
        "project": meta.project, "model": meta.model, "forked_from": meta.forked_from,
        "created_at": clock::rfc3339(meta.created_at), "modified_at": clock::rfc3339(*modified_at),
        "bytes": bytes, "live": live,
    })
}

async fn search(args: &Search, world: &World) -> Result<(), Refusal> {
    let needle = Needle::parse(&args.words.join(" ")).map_err(Refusal::usage)?;
    let (project, limit) = (project(!args.here, world), Some(args.limit.saturating_add(1)));
    let mut searching =
        world.store.search(Query { project, tab: args.tab, limit, quick: true, ..Query::default() }, &needle);
    let mut hits = match tokio::time::timeout(QUIET, &mut searching).await {
        Ok(hits) => hits?,
        Err(_) => {
            console::say("indexing what has been written since the last search");
            searching.await?
        }
    };
    let has_more = hits.len() > args.limit;
    hits.truncate(args.limit);
    if args.json {
        let with_excerpt = |hit: &Hit| {
            let mut found = object(&hit.summary);
            (found["seq"], found["excerpt"]) = (json!(hit.seq), json!(hit.excerpt));
            found
        };
        return print(&format!("{}\n", Value::from_iter(hits.iter().map(with_excerpt))));
    }
    for Hit { summary, excerpt, .. } in &hits {
        let lead = summary.lead.map(|lead| format!("[crewmate of {lead}] ")).unwrap_or_default();
        print(&format!("{}    {lead}{}\n", line(summary, !args.here), terminal::inert(excerpt)))?;
    }
    if has_more {
        console::say("more sessions match; raise --limit, or add a word");
    } else if hits.is_empty() {
        console::say("no prompt, reply or tool result holds all of those words");
    }
    Ok(())
}

fn confirmable() -> Result<(), Refusal> {
    io::stdin()
        .is_terminal()
        .then_some(())
        .ok_or_else(|| Refusal::usage("there is no terminal on which to confirm; add --yes"))
}

async fn delete(name: &str, confirmed: bool, world: &World) -> Result<(), Refusal> {
    let summary = find_session(&*world.store, name, &world.folder).await?;
    if !summary.live && !confirmed {
        confirmable()?;
        if !console::confirms(&format!("{}Delete this session for good?", line(&summary, true)), false).await {
            return Err(Refusal::load("nothing was deleted"));
        }
    }
    match upkeep::delete(&*world.store, &world.home, &[upkeep::seen(&summary)]).await?.failures.pop() {
        Some(failure) => Err(Refusal::load(failure)),
        None => print(&format!("Deleted {}.\n", summary.meta.id)),
    }
}

async fn optimize(args: &Optimize, world: &World) -> Result<(), Refusal> {
    report("Compressed", &upkeep::optimize(&*world.store, project(args.all, world)).await?, args.json)
}

async fn clean_up(args: &Cleanup, world: &World) -> Result<(), Refusal> {
    if args.tab == Some(Tab::Child) {
        return Err(Refusal::usage("child runs go with their leads' sessions; clean up another tab"));
    }
    let aged = Aged { project: project(args.all, world), tab: args.tab, seconds: args.older_than.as_secs() };
    let doomed = upkeep::aged(&*world.store, aged, world.clock).await?;
    let size = file::size(doomed.iter().map(|old| old.bytes).sum());
    let count = format!("{}, with {size} of logs,", text::count(doomed.len(), "session"));
    if args.dry_run {
        print(&render(&doomed, args.all, args.json))?;
        console::say(&format!("{count} would be deleted"));
        return Ok(());
    }
    if !args.yes && !doomed.is_empty() {
        confirmable()?;
        let lines = String::from_iter(doomed.iter().map(|old| line(old, args.all)));
        if !console::confirms(&format!("{lines}Delete {count} for good?"), false).await {
            return Err(Refusal::load("nothing was deleted"));
        }
    }
    let seen = Vec::from_iter(doomed.iter().map(upkeep::seen));
    report("Deleted", &upkeep::delete(&*world.store, &world.home, &seen).await?, args.json)
}

fn report(verb: &str, freed: &Freed, as_json: bool) -> Result<(), Refusal> {
    let done = format!("{verb} {}, which freed {}.", text::count(freed.sessions, "session"), file::size(freed.bytes));
    print(&format!("{}\n", if as_json { json!(freed).to_string() } else { done }))?;
    let Some((last, others)) = freed.failures.split_last() else { return Ok(()) };
    others.iter().for_each(|failure| console::say(failure));
    Err(Refusal::load(last))
}
