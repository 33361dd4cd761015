//! Which saved session a launch means.

use std::path::Path;

use cinnabar_os::git;
use cinnabar_protocol::{SessionId, inventory::Tab};
use cinnabar_session::store::{Query, Store, Summary};

use crate::{Refusal, Start};

const NAMED_IN_ERROR: usize = 3;

pub async fn source(store: &dyn Store, start: &Start, folder: &Path) -> Result<Option<Summary>, Refusal> {
    let project = git::project_root(folder).to_string_lossy();
    match start {
        Start::New => Ok(None),
        Start::Latest => latest(store, &project).await,
        Start::Continue => latest(store, &project).await?.map(Some).ok_or_else(|| {
            Refusal::load(format!("there is no conversation to continue in {project}; leave out -c to start one"))
        }),
        Start::Named(name) => find_session(store, name, folder).await.map(Some),
    }
}

/// What a schedule ran overnight is not where the user left off.
async fn latest(store: &dyn Store, project: &str) -> Result<Option<Summary>, Refusal> {
    let query = Query { project: Some(project.to_owned()), only_continuable: true, limit: Some(1), ..Query::default() };
    let newest = store.list(query.clone()).await?.pop();
    if newest.as_ref().is_none_or(|newest| newest.tab() != Tab::Scheduled) {
        return Ok(newest);
    }
    let under = |tab| store.list(Query { tab: Some(tab), quick: true, ..query.clone() });
    Ok([under(Tab::Chats).await?, under(Tab::Other).await?].into_iter().flatten().max_by_key(|found| found.modified_at))
}

/// The one session that an id, the start of an id or a title names. Among several, this project's own is meant.
pub async fn find_session(store: &dyn Store, name: &str, folder: &Path) -> Result<Summary, Refusal> {
    let name = name.trim();
    if name.is_empty() {
        return Err(Refusal::usage("name a session by its id or its title"));
    }
    let id = name.parse::<SessionId>().ok();
    let query = Query { name: Some(id.map_or(name.to_owned(), |id| id.to_string())), ..Query::default() };
    let mut found = store.list(query).await?;
    let project = git::project_root(folder).to_string_lossy();
    let is_exact = |summary: &Summary| Some(summary.meta.id) == id;
    let is_titled_here = |summary: &Summary| {
        let meta = &summary.meta;
        meta.project.as_deref() == Some(&project)
            && meta.title.as_ref().is_some_and(|t| t.to_lowercase() == name.to_lowercase())
    };
    for is_better in [&is_exact as &dyn Fn(&Summary) -> bool, &is_titled_here] {
        if found.iter().any(is_better) {
            found.retain(is_better);
        }
    }
    match <[Summary; 1]>::try_from(found) {
        Ok([summary]) => Ok(summary),
        Err(none) if none.is_empty() => Err(Refusal::load(format!(
            "no session is named `{}`; `cinnabar sessions list --all` shows the saved ones",
            cinnabar_session::text::without_passwords(name)
        ))),
        Err(many) => {
            let ids: Vec<String> =
                many.iter().take(NAMED_IN_ERROR).map(|summary| summary.meta.id.to_string()).collect();
            Err(Refusal::load(format!(
                "`{name}` names {} sessions; give a whole id, such as {}",
                many.len(),
                ids.join(" or ")
            )))
        }
    }
}
