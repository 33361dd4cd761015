//! `cinnabar sessions import`: the sessions of another agent.

use std::path::PathBuf;

use cinnabar_config::{Layer, Loader, Places};
use cinnabar_import::{Agent, Importer, Outcome, Report};
use cinnabar_models::Catalogue;
use cinnabar_os::{git, terminal};
use cinnabar_runner::{Refusal, World};
use cinnabar_session::{Secrets, text};
use clap::Args;

use crate::console;

const LABEL_CHARS: usize = 80;

#[derive(Args)]
pub struct Import {
    /// claude, codex, pi or mew
    agent: Agent,
    /// One transcript, or a folder of them, in place of the agent's own folder
    path: Option<PathBuf>,
}

#[derive(Default)]
struct Tally {
    imported: usize,
    updated: usize,
    unchanged: usize,
    empty: usize,
    skipped: usize,
}

pub async fn run(Import { agent, path }: Import, world: &World) -> Result<(), Refusal> {
    let places = match path {
        Some(path) => {
            let unusable = |error| Refusal::usage(format!("cannot read {}: {error}", path.display()));
            vec![path.canonicalize().map_err(unusable)?]
        }
        None => agent.places(&world.env),
    };
    let (store, secrets) = (&*world.store, known_keys(world)?);
    let (importer, mut tally) =
        (Importer { agent, store, secrets, folder: &world.folder, clock: world.clock }, Tally::default());
    for found in places.iter().filter(|place| place.exists()).flat_map(|place| cinnabar_import::transcripts(place)) {
        match found {
            Ok(path) => tally.take(&path.display().to_string(), importer.import(&path).await?)?,
            Err(error) => tally.skip(&error.to_string()),
        }
    }
    let Tally { imported, updated, unchanged, empty, skipped } = tally;
    if imported + updated + unchanged + skipped == 0 {
        let places = Vec::from_iter(places.iter().map(|place| place.display().to_string())).join(" or ");
        return Err(Refusal::load(format!(
            "there are no sessions of {} in {places}; name the folder that holds them",
            agent.name()
        )));
    }
    let others = [(updated, "updated"), (unchanged, "unchanged"), (empty, "with no conversation of its own")];
    let others: String =
        others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}")).collect();
    let hint = if imported + updated > 0 { " Continue one with: cinnabar -r ID" } else { "" };
    console::print(&format!("{} imported{others}.{hint}\n", text::count(imported, "session")))
        .map_err(Refusal::load)?;
    match skipped {
        0 => Ok(()),
        _ => Err(Refusal::load(format!("{} could not be imported", text::count(skipped, "transcript")))),
    }
}

impl Tally {
    fn take(&mut self, source: &str, Report { outcome, troubles }: Report) -> Result<(), Refusal> {
        troubles.iter().for_each(|trouble| console::say(&format!("warning: {source}: {trouble}; the rest is read")));
        let (count, shown) = match outcome {
            Outcome::Imported(meta) => (&mut self.imported, Some((meta, "imported"))),
            Outcome::Updated(meta) => (&mut self.updated, Some((meta, "updated"))),
            Outcome::Parted(meta, other) => {
                console::say(&format!(
                    "{source} and its session {other} have both gone on, so it is now {} too",
                    meta.id
                ));
                (&mut self.imported, Some((meta, "imported")))
            }
            Outcome::Unchanged => (&mut self.unchanged, None),
            Outcome::Empty => (&mut self.empty, None),
            Outcome::Skipped(why) => {
                self.skip(&format!("{source}: {why}"));
                return Ok(());
            }
        };
        *count += 1;
        let Some((meta, what)) = shown else { return Ok(()) };
        let line = format!("{}  {what:8}  {}\n", meta.id, text::headline(meta.label(), LABEL_CHARS));
        console::print(&terminal::inert(&line)).map_err(Refusal::load)
    }

    fn skip(&mut self, what: &str) {
        self.skipped += 1;
        console::say(&format!("skipped {what}"));
    }
}

/// Those that a session in this folder would mask.
fn known_keys(World { home, env, folder, .. }: &World) -> Result<Secrets, Refusal> {
    let mut loader = Loader::new(Places { home, project: git::project_root(folder), folder, extensions: &[] });
    let (settings, _) = loader.settings(&Layer::ALL, env, None).map_err(Refusal::load)?;
    let catalogue = Catalogue::new(env, &settings.compat_provider, &settings.models.specs);
    let secrets = cinnabar_runner::keys::withdraw(&catalogue, home, &mut env.clone());
    let servers = loader.mcp_servers(env, &[], false).map_err(Refusal::load)?;
    servers.values().flat_map(|server| server.secrets()).for_each(|secret| secrets.add(secret));
    Ok(secrets)
}
