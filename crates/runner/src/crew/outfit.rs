//! Opening a crewmate's session: its log, its folder, its tools and its guard.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use cinnabar_config::{Loader, Places, Skill};
use cinnabar_mcp::{Hub, ServerState};
use cinnabar_os::{Scratch, git};
use cinnabar_protocol::Mode;
use cinnabar_session::{
    Config, FORMAT, Header, Record,
    crew::{Mate, Rights},
    store::StoreError,
};
use cinnabar_tools::{Context, Guard, Needs, Roster, Shells, Spill, Swap, Zones};
use tokio_util::sync::CancellationToken;

use super::{Member, berth::Berth};
use crate::{Runner, Session, briefing::Briefing, journal::Journal, roles, servers::Served, session};

const PREFACE: &str = include_str!("../../text/crewmate.md");
const REVIEW: &str = include_str!("../../text/review.md");

/// The mode that allows less.
pub fn narrower(one: Mode, other: Mode) -> Mode {
    let order = [Mode::Apollo, Mode::DontAsk, Mode::Default, Mode::Implement, Mode::Flow];
    order.into_iter().find(|mode| [one, other].contains(mode)).unwrap_or(Mode::Sovereign)
}

impl Session {
    /// How a crewmate goes on if its own folder is gone. One that was isolated must not change others' files.
    pub(super) fn displaced(&self, mate: &Mate) -> Option<Mate> {
        if Path::new(mate.place()).is_dir() {
            return None;
        }
        let mode = if mate.rights.is_isolated { Some(Mode::Apollo) } else { mate.rights.mode };
        let rights = Rights { mode, is_isolated: false, ..mate.rights.clone() };
        let folder = self.lead().place().display().to_string();
        Some(Mate { folder, worktree: None, review_receipt: None, rights, ..mate.clone() })
    }

    /// The lead's mode and rules as they are now, less what the crewmate's rights take away.
    fn guard_for(&self, mate: &Mate, zones: Zones) -> Result<Guard> {
        let (mode, own) = (self.config().mode, self.journal.read(|state| state.carry.rules.clone()));
        let mut rules = self.given.rules.clone();
        rules.deny.extend(roles::deny_rules(&mate.descent.role, &mate.rights)?);
        let guard = |mode| session::guard(mode, zones.clone(), &rules, &own);
        match mate.rights.mode.map(|most| narrower(most, mode)).filter(|narrowed| *narrowed != mode) {
            Some(narrowed) => Ok(guard(narrowed)?.under(guard(mode)?)),
            None => guard(mode),
        }
    }

    /// The lead's mode, rules or switches have changed.
    pub(crate) fn reguard_crew(&self) -> Result<()> {
        self.crewmates().iter().try_for_each(|session| self.reguard_one(session))
    }

    pub(super) fn reguard_one(&self, session: &Self) -> Result<()> {
        if let Some(mate) = session.mate() {
            session.tools.guard.set(self.guard_for(mate, session.tools.guard.get().zones().clone())?);
            session.follow_switches();
            session.guard_changed.send_replace(());
        }
        Ok(())
    }

    fn zones_for(&self, mate: &Mate, place: &Path, scratch: &Scratch) -> Zones {
        let own = self.tools.guard.get().zones().clone();
        let root = git::checkout_root(place);
        let mut zones = match place.starts_with(&own.project) && root == git::checkout_root(&own.project) {
            true => own.clone(),
            // A worktree is one project, wherever in it the crewmate starts. Of any other folder, only that was approved.
            false => own.moved_to(Some(if git::project_root(place) == root { place } else { root })),
        };
        if mate.worktree.is_some() {
            zones.checkout = Some(git::project_root(place).to_owned());
        }
        // What the lead has put in its temporary folder, it may well send a crewmate to read.
        zones.readable.push(own.scratch);
        Zones {
            scratch: scratch.path().to_owned(),
            plan: PathBuf::new(),
            is_isolated: mate.rights.is_isolated,
            ..zones
        }
    }

    /// What follows the usual system prompt, for a crewmate.
    pub(crate) fn crewmate_brief(&self) -> Option<String> {
        let mate = self.mate()?;
        let review = if mate.review_receipt.is_some() { REVIEW } else { "" };
        Some(format!("{PREFACE}\n{review}"))
    }

    async fn journal_for(self: &Arc<Self>, mate: &Mate, warnings: &mut Vec<String>) -> Result<Journal> {
        let (store, clock, host) = (self.crew_store(), self.given.clock, Arc::new(Berth::new(self, mate)));
        let create = || Journal::create(Arc::clone(store), mate.id, clock, Arc::clone(&host) as _);
        let journal = match self.journal.persist(crate::lifeline::Until::Closed, create).await {
            Err(StoreError::Exists(_)) => Journal::resume(Arc::clone(store), mate.id, clock, host, warnings).await?,
            created => created?,
        };
        if !journal.read(|state| state.carry.is_crewmate()) {
            let descent = Some(mate.descent.clone());
            journal.stage(Record::Created(Header {
                format: FORMAT,
                created_at: clock.now(),
                forked_from: None,
                descent,
                owner: self.journal.owner(),
            }));
            // With a title of its own, none is written for it.
            journal.stage(Record::Titled(mate.label().to_owned()));
        }
        // The lead's runner may have died before it heard that these were read.
        let mut read = self.roll(|crew| Vec::from_iter(crew.post.iter().map(|letter| letter.number)));
        read.retain(|number| journal.read(|state| state.carry.crew.read.contains(number)));
        read.into_iter().for_each(|number| self.journal.stage(Record::Delivered(number)));
        Ok(journal)
    }

    /// The servers of a crewmate's role. It waits for them, so that their tools are in its first request.
    async fn connect_for(&self, mate: &Mate, stop: &CancellationToken) -> Option<Hub> {
        let role = &mate.descent.role;
        let hub = self.hub.beside(self.given.role_servers.get(role)?.clone(), mate.place().into());
        // Each has a deadline of its own.
        stop.run_until_cancelled(hub.settled(Duration::MAX)).await;
        for server in hub.status().into_iter().filter(|server| server.state != ServerState::Connected) {
            let why = self.tools.secrets.mask(server.error.as_deref().unwrap_or("it is not connected")).into_owned();
            self.journal.warn(format!("the MCP server {} of the role {role}: {why}", server.name));
        }
        Some(hub)
    }

    async fn tools_for(&self, mate: &Mate, folder: &Path, own_servers: Option<&Hub>) -> Result<Context> {
        let (given, own, config) = (&self.given, &self.tools, self.config());
        // Inside the lead's, so that what a report names there stays until the session ends.
        let scratch =
            Scratch::new(&given.home.temp, config.project.as_ref(), &format!("{}/crew/{}", self.id(), mate.id));
        let worktrees = own.worktrees.for_another(git::project_root(folder));
        if let Some(worktree) = &mate.worktree {
            ensure!(worktrees.join(worktree).await?, "{} is no longer a worktree of this repository", worktree.path);
        }
        let place = mate.worktree.as_ref().map_or(folder, |worktree| Path::new(&worktree.path));
        let guard = self.guard_for(mate, self.zones_for(mate, place, &scratch))?;
        let roster = Roster::new(Needs {
            lean: config.lean,
            toolset: mate.rights.tools.as_deref(),
            has_skills: given.skills.iter().any(Skill::needs_listed_tool),
            is_in_git: false,
            has_memory: own.roster.offers("Recall", &own.guard.get()),
            can_answer: self.journal.host.can_answer(),
            is_crewmate: true,
            servers: Served::by([&self.hub].into_iter().chain(own_servers)),
        })?;
        Ok(Context {
            folder: folder.to_owned(),
            roster,
            guard: Swap::new(guard),
            services: own.services.clone(),
            shells: Shells::new(given.env.clone(), given.clock),
            scratch,
            // Its reports name these files, so they are the lead's, and outlast it.
            spill: Spill::clone(&own.spill),
            secrets: own.secrets.clone(),
            skills: Swap::new(Default::default()),
            // An editor's terminal is in no sandbox.
            editor: own.editor.clone().filter(|_| mate.rights.mode.is_none() && !mate.rights.is_isolated),
            changes: Default::default(),
            worktrees,
            conversation: Default::default(),
            memory: Default::default(),
            crew: Default::default(),
            schedules: Default::default(),
        })
    }

    pub(super) async fn outfit(self: &Arc<Self>, mate: Mate, stop: CancellationToken) -> Result<Runner> {
        let folder = PathBuf::from(&mate.folder);
        let servers = self.connect_for(&mate, &stop).await;
        let (tools, mut warnings) = (self.tools_for(&mate, &folder, servers.as_ref()).await?, Vec::new());
        let (journal, project) = (self.journal_for(&mate, &mut warnings).await?, git::project_root(&folder));
        let config = Config {
            folder: folder.display().to_string(),
            project: project.display().to_string(),
            model: mate.model.clone(),
            effort: mate.effort,
            mode: tools.guard.get().mode(),
            toolset: mate.rights.tools.clone(),
            agent: None,
            ..self.config()
        };
        // It also takes the shell back to where the crewmate started.
        journal.stage(Record::Moved(mate.worktree.clone()));
        journal.stage(Record::Configured(config));
        let (given, member) = (Arc::clone(&self.given), Some(Member { lead: Arc::clone(self), mate, servers }));
        let session = Arc::new(Session::new(journal, tools, self.hub.clone(), given, member, stop));
        session.open_compaction();
        session.open_facts();
        session.open_crew();
        let (home, extensions) = (&self.given.home, &self.given.launch.extensions[..]);
        let mut loader = Loader::new(Places { home, project, folder: &folder, extensions });
        let instructions = if session.config().lean { Vec::new() } else { loader.instructions() };
        let briefing = Briefing::new(instructions, project, &folder, &loader.warnings);
        Ok(Runner { warnings, ..Runner::new(session, briefing) })
    }
}
