//! What a window's rewind picker is told, and what it can ask for.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use cinnabar_checkpoints::{Diff, Refusal};
use cinnabar_protocol::{
    InputId,
    chat::Patch,
    method::RewindMode,
    rewind::{Change, Point, Points, Preview, Restoring},
    rpc::RpcError,
};
use cinnabar_session::text;

use super::restore::{Scope, Wish};
use crate::{Launch, Session, Start, launch::Heritage};

const MAX_CHANGES: usize = 2000;
const MAX_PATCHES: usize = 200;
const PATCH_BYTES: usize = 16_000;

impl Session {
    pub(crate) async fn rewind_points(&self) -> Result<Points, RpcError> {
        let points = self.points().await.map_err(RpcError::internal)?;
        let ids = points.iter().map(|point| point.id.0.clone()).collect();
        self.catch_up();
        let counts = self.with_history(move |history| history.counts(&ids));
        self.rest_if_idle();
        // Without the files, the conversation can still go back.
        let counts = counts.await.map_err(RpcError::internal)?.unwrap_or_default();
        let points = points.into_iter().map(|it| Point {
            files: counts.get(&it.id.0).copied(),
            id: it.id,
            at: it.at,
            text: it.text,
        });
        Ok(Points { points: points.collect(), can_undo: self.outline().await.can_undo })
    }

    pub(crate) async fn rewind_preview(&self, id: InputId) -> Result<Preview, RpcError> {
        self.catch_up();
        let planned = self.with_history(move |history| {
            let plan = history.plan(&id.0, None)?;
            let diffs = Vec::from_iter(plan.shown().take(MAX_PATCHES).map(|(path, step)| history.diff(path, step)));
            Ok((plan, diffs))
        });
        self.rest_if_idle();
        let (plan, diffs) = match planned.await.map_err(RpcError::internal)? {
            Ok(planned) => planned,
            Err(none @ Refusal::NoCheckpoint) => {
                return Ok(Preview {
                    files: Vec::new(),
                    unlisted: 0,
                    warnings: vec![self.explain(none, false).to_string()],
                });
            }
            Err(refusal) => return Err(RpcError::internal(self.explain(refusal, false))),
        };
        let mut diffs = diffs.into_iter();
        let files = plan.shown().take(MAX_CHANGES).map(|(path, step)| {
            let path = self.spell(path) + if step.is_folder() { "/" } else { "" };
            let patch = diffs.next().flatten().filter(|_| !step.is_folder()).map(|diff| self.patch(&path, diff));
            Change { path, by_command: step.by_command, conflict: step.obstacle.is_some(), patch }
        });
        let (files, mut warnings) = (files.collect(), self.caveats(&plan));
        let unlisted = plan.shown().count().saturating_sub(MAX_CHANGES);
        if unlisted > 0 {
            warnings.push(format!("the list leaves out {} that will go back too", text::count(unlisted, "file")));
        }
        Ok(Preview { files, unlisted, warnings })
    }

    fn patch(&self, path: &str, Diff { added, removed, hunks }: Diff) -> Patch {
        // Masked before it is cut, since half a key would not be found.
        let hunks = self.tools.secrets.mask(&hunks);
        let kept = &hunks[..hunks.floor_char_boundary(PATCH_BYTES)];
        Patch { path: path.to_owned(), added, removed, cut: kept.len() < hunks.len(), hunks: kept.to_owned() }
    }

    pub(crate) async fn restore_picked(self: &Arc<Self>, restoring: Restoring) -> Result<(), RpcError> {
        let Restoring { id, paths, except, files, conversation } = restoring;
        let mode = match (files, conversation) {
            (true, true) => RewindMode::Both,
            (true, false) => RewindMode::Code,
            (false, true) => RewindMode::Conversation,
            (false, false) => return Ok(()),
        };
        let only = match files && (paths.is_some() || !except.is_empty()) {
            true => Scope::Exactly(self.picked(&id, paths, except).await),
            false => Scope::All,
        };
        self.go_for_window(Wish::Back { id, mode, only }).await
    }

    /// Looked up in the plan, since the way that a name is shown can lose some of its bytes.
    async fn picked(&self, id: &InputId, names: Option<Vec<String>>, except: Vec<String>) -> Vec<PathBuf> {
        let set = |names: Vec<String>| BTreeSet::from_iter(names.iter().map(|it| it.trim_end_matches('/').to_owned()));
        let (names, except) = (names.map(set), set(except));
        let id = id.0.clone();
        // Whatever fails here fails again in the restore, which reports it.
        let plan =
            self.with_history(move |history| history.plan(&id, None).ok()).await.ok().flatten().unwrap_or_default();
        plan.shown()
            .map(|(path, _)| path.to_owned())
            // These cannot go back, but the receipt must name them.
            .chain(plan.unkept.iter().cloned())
            .filter(|path| {
                let name = self.spell(path);
                names.as_ref().is_none_or(|names| names.contains(&name)) && !except.contains(&name)
            })
            .collect()
    }

    pub(crate) async fn undo_picked(self: &Arc<Self>) -> Result<(), RpcError> {
        self.go_for_window(Wish::Undo).await
    }

    /// The launch of a new session that holds the conversation as it was before this prompt.
    pub(crate) async fn branch(&self, id: &InputId) -> Result<Launch, RpcError> {
        let (points, others) = (self.points().await.map_err(RpcError::internal)?, self.given.launch.for_others());
        let place = points.iter().position(|point| point.id == *id);
        let place =
            place.ok_or_else(|| RpcError::invalid(vec!["id".into()], "the conversation has no such prompt".into()))?;
        if place == 0 {
            return Ok(Launch { heritage: Some(self.heritage()), ..others });
        }
        if !self.is_recorded() {
            return Err(RpcError::internal("this session is not recorded, so there is nothing to branch from"));
        }

        Ok(Launch { start: Start::Named(self.id().to_string()), fork: true, replay_before: Some(id.clone()), ..others })
    }

    /// The choices that a session in this one's place starts with.
    pub(crate) fn heritage(&self) -> Heritage {
        let (rules, worktree) = self.journal.read(|state| (state.carry.rules.clone(), state.carry.worktree.clone()));
        Heritage { config: self.config(), rules, worktree, owner: self.journal.owner() }
    }
}
