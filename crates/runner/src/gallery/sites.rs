//! The checkouts that a window may fork its session into. It names one only by a selector that it was just given.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use cinnabar_os::git;
use cinnabar_protocol::{InputId, inventory::Site};

use crate::{Launch, Session, Start};

const LIFE: Duration = Duration::from_mins(5);

/// When the last listing's selectors expire, and the name that each stands for. The main checkout's is empty.
#[derive(Default)]
pub struct Selectors(Mutex<(i64, HashMap<String, String>)>);

impl Selectors {
    pub fn list(&self, session: &Session) -> Vec<Site> {
        let (worktrees, project) = (&session.tools.worktrees, session.config().project);
        let others = worktrees.all().into_iter().map(|worktree| (Some(worktree.name), Some(worktree.branch)));
        let current = worktrees.current().map(|worktree| worktree.name);
        let site = |(name, branch)| Site { selector: InputId::generate().0, is_current: name == current, name, branch };
        let sites = Vec::from_iter([(None, git::branch(project.as_ref()))].into_iter().chain(others).map(site));
        let names = sites.iter().map(|site| (site.selector.clone(), site.name.clone().unwrap_or_default())).collect();
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = (session.given.clock.after(LIFE), names);
        sites
    }

    /// The launch of a session that has this one's history, and works in that checkout.
    pub fn redeem(&self, session: &Session, selector: &str) -> Result<Launch> {
        let (expiry, mut names) = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let name = names.remove(selector).filter(|_| session.given.clock.now() < expiry);
        let name = name.context("that list of worktrees has expired")?;
        crate::worktree::named(&session.tools.worktrees, &name)?;
        ensure!(session.live().running.is_none(), "a turn is running; let it end, or interrupt it");
        let launch = Launch { fork_into: Some(name), ..session.given.launch.for_others() };
        if !session.journal.read(|state| state.carry.has_messages()) {
            return Ok(Launch { heritage: Some(session.heritage()), ..launch });
        }
        ensure!(session.is_recorded(), "this session is not recorded, so it has no history to carry");
        Ok(Launch { start: Start::Named(session.id().to_string()), fork: true, ..launch })
    }
}
