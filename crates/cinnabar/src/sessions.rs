//! `cinnabar sessions`: listing and deleting.

use std::{
    fs,
    io::{self, IsTerminal},
};

use cinnabar_checkpoints::Shelf;
use cinnabar_os::{clock, file, git};
use cinnabar_runner::{Refusal, World, find_session};
use cinnabar_session::{
    store::{Query, StoreError, Summary},
    text,
};

use crate::{
    args::{List, Sessions, SessionsCommand},
    console,
};

const LABEL_CHARS: usize = 80;

pub async fn run(args: Sessions, world: &World) -> Result<(), Refusal> {
    match args.command.unwrap_or(SessionsCommand::List(args.list)) {
        SessionsCommand::List(args) => list(&args, world).await,
        SessionsCommand::Import(args) => crate::import::run(args, world).await,
        SessionsCommand::Delete { id, yes } => delete(&id, yes, world).await,
    }
}

async fn list(args: &List, world: &World) -> Result<(), Refusal> {
    let project = (!args.all).then(|| git::project_root(&world.folder).to_string_lossy().into_owned());
    let found = world.store.list(Query { project, only_used: true, limit: args.limit, ..Query::default() }).await?;
    if found.is_empty() && args.limit != Some(0) {
        console::say(if args.all {
            "there are no saved sessions"
        } else {
            "this project has no saved sessions; --all lists every project's"
        });
    }
    console::print(&found.iter().map(|summary| line(summary, args.all)).collect::<String>()).map_err(Refusal::load)
}

fn line(Summary { meta, modified_at, bytes, live }: &Summary, with_project: bool) -> String {
    let (time, size, live) = (clock::local(*modified_at), file::size(*bytes), if *live { "live" } else { "" });
    let project = meta
        .project
        .as_ref()
        .filter(|_| with_project)
        .map(|project| format!("  ({})", project.escape_debug()))
        .unwrap_or_default();
    let label = text::headline(meta.label(), LABEL_CHARS);
    cinnabar_os::terminal::inert(&format!("{}  {time}  {size:>9}  {live:4}  {label}{project}\n", meta.id)).into_owned()
}

async fn delete(name: &str, confirmed: bool, world: &World) -> Result<(), Refusal> {
    let summary = find_session(&*world.store, name, &world.folder).await?;
    let id = summary.meta.id;
    if !summary.live && !confirmed {
        if !io::stdin().is_terminal() {
            return Err(Refusal::usage("there is no terminal on which to confirm; add --yes"));
        }
        if !console::confirms(&format!("{}Delete this session for good?", line(&summary, true)), false).await {
            return Err(Refusal::load("nothing was deleted"));
        }
    }
    world.store.delete(id).await.map_err(|error| match error {
        StoreError::InUse(_) => Refusal::load(format!("session {id} is live; delete it once its run has ended")),
        error => error.into(),
    })?;
    let (home, name) = (&world.home, id.to_string());
    for removed in [
        fs::remove_dir_all(home.overflow().join(&name)),
        fs::remove_file(home.plan(&name)),
        Shelf::under(&home.state).remove(&name),
        summary.meta.project.iter().try_for_each(|project| cinnabar_runner::forget(home, project.as_ref(), id)),
    ] {
        file::absent_is_none(removed).map_err(|error| {
            Refusal::load(format!(
                "the session is deleted, but not all that it left in {}: {error}",
                home.state.display()
            ))
        })?;
    }
    console::print(&format!("Deleted {id}.\n")).map_err(Refusal::load)
}
