//! File leases: an agent's word to every other in the project that it is working on certain files.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result, ensure};
use cinnabar_os::{git, path};
use cinnabar_session::{store::FileLease, text};
use cinnabar_tools::crew::Leasing;

use crate::{Session, lifeline::Until};

const MAX_PATHS: usize = 1000;

fn words(lease: &FileLease) -> String {
    format!("{}: held by {}", Vec::from_iter(lease.paths.iter().map(String::as_str)).join(", "), lease.holder)
}

impl Session {
    /// A file's name in every checkout of the project, if it is in one.
    fn leasable(&self, file: &Path, project: &str) -> Option<String> {
        let file = path::resolve(file);
        let root = git::checkout_root(file.parent()?);
        let root = if git::project_root(root) == Path::new(project) { root } else { Path::new(project) };
        Some(file.strip_prefix(root).ok()?.to_str()?.to_owned())
    }

    async fn hold(&self, paths: BTreeSet<String>) -> Result<Vec<FileLease>> {
        let lead = self.lead();
        let title = lead.journal.read(|state| state.carry.label().map(|label| text::headline(label, 60)));
        let session = format!("session {}{}", lead.id(), title.map(|title| format!(" ({title})")).unwrap_or_default());
        let holder = self.mate().map_or(session.clone(), |mate| format!("{} ({}) of {session}", mate.label(), mate.id));
        let lease = FileLease { agent: self.id(), holder, paths: paths.clone() };
        let conflicts = self.given.saved.set_file_lease(&self.config().project, lease).await?;
        if conflicts.is_empty() {
            self.live().leased = paths;
        }
        Ok(conflicts)
    }

    pub(super) async fn manage_leases(&self, leasing: Leasing) -> Result<String> {
        let (project, place, mut held) = (self.config().project, self.place(), self.live().leased.clone());
        let root = if git::git_dir(git::checkout_root(&place)).is_some() {
            git::checkout_root(&place)
        } else {
            Path::new(&project)
        };
        let named = |typed: &[String]| {
            ensure!(typed.len() <= MAX_PATHS, "An agent holds at most {MAX_PATHS} files.");
            let name = |typed: &String| {
                let (file, shown) = (root.join(typed.trim()), text::headline(typed, 200));
                ensure!(!file.is_dir(), "`{shown}` is a folder, and a lease is on exact files. Name each.");
                self.leasable(&file, &project).with_context(|| format!("`{shown}` is outside the project."))
            };
            typed.iter().map(name).collect::<Result<BTreeSet<_>>>()
        };
        match leasing {
            Leasing::List => {
                let all = self.given.saved.file_leases(&project).await?;
                let line =
                    |lease: &FileLease| words(lease) + if lease.agent == self.id() { ", which is you" } else { "" };
                return Ok(all
                    .iter()
                    .map(line)
                    .reduce(|all, line| format!("{all}\n{line}"))
                    .unwrap_or("No file is leased.".into()));
            }
            Leasing::Take(paths) => held.extend(named(&paths)?),
            Leasing::Release(paths) if paths.is_empty() => held.clear(),
            Leasing::Release(paths) => held = &held - &named(&paths)?,
        }
        ensure!(held.len() <= MAX_PATHS, "An agent holds at most {MAX_PATHS} files. Release some.");
        let (count, conflicts) = (held.len(), self.hold(held).await?);
        Ok(match &conflicts[..] {
            [] => format!("You hold {}.", text::count(count, "file")),
            _ => format!(
                "Nothing is taken. Work on other files, or ask the holder.\n{}",
                Vec::from_iter(conflicts.iter().map(words)).join("\n")
            ),
        })
    }

    /// Why this agent may not change that file now. Leases that cannot be read hold nobody up.
    pub(crate) async fn lease_refusal(&self, file: &Path) -> Option<String> {
        let project = self.config().project;
        let leases = self.journal.persist(Until::TurnStops, || self.given.saved.file_leases(&project)).await;
        let leases =
            leases.inspect_err(|error| self.journal.warn(format!("file leases are not enforced: {error}"))).ok()?;
        let name = leases.first().and_then(|_| self.leasable(file, &project))?;
        let lease = leases.iter().find(|lease| lease.agent != self.id() && lease.paths.contains(&name))?;
        Some(format!(
            "Not changed: {name} is leased by {}. Work on other files, or ask the holder to release it.",
            lease.holder
        ))
    }

    pub(crate) async fn release_leases(&self) {
        let holds_any = !self.live().leased.is_empty();
        if holds_any && let Err(error) = self.hold(BTreeSet::new()).await {
            tracing::warn!(%error, "file leases stay until the process ends");
        }
    }
}
