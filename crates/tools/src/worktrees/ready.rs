//! Making a new worktree ready to build.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use cinnabar_os::git;
use cinnabar_session::text;
use tokio_util::sync::CancellationToken;

use super::Repository;
use crate::{Context, capture::Capture};

const PREPARE_DEADLINE: Duration = Duration::from_mins(10);
/// How much of a failed command's output is quoted.
const QUOTED_BYTES: usize = 600;

/// Links each folder of dependencies that git ignores in the checkout, and that the worktree therefore lacks.
pub(super) async fn link_dependencies(repository: &Repository, checkout: &Path, worktree: &Path) -> Result<()> {
    let ignored = repository.git.run(&["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]);
    for relative in ignored.await?.split('\0').map(|entry| entry.trim_end_matches('/')) {
        if holds_dependencies(relative) && checkout.join(relative).is_dir() {
            git::link(&repository.common, checkout, worktree, relative).with_context(|| relative.to_owned())?;
        }
    }
    Ok(())
}

/// A `vendor` folder may be ignored whole, or pack by pack.
fn holds_dependencies(relative: &str) -> bool {
    let names: Vec<&str> = relative.split('/').collect();
    matches!(names[..], [.., "node_modules" | "vendor"] | [.., "vendor", _]) && !relative.starts_with(git::WORKTREES)
}

/// Runs the user's command in one of the session's shells, so that nothing it starts outlives the session.
pub(super) async fn prepare(
    command: &str,
    checkout: &Path,
    worktree: &Path,
    context: &Arc<Context>,
    cancel: &CancellationToken,
) -> Result<()> {
    // Long output may spill there.
    context.scratch.make()?;
    let quoted = cinnabar_os::process::quoted(&checkout.to_string_lossy());
    let (mut shell, _) =
        context.shells.start(worktree, &format!("export CINNABAR_CHECKOUT={quoted}; {command}")).await?;
    let mut capture = Capture::new(context, context.secrets.clone());
    let mut sink = |bytes: &[u8]| capture.push(bytes);
    let ending = match cancel.run_until_cancelled(tokio::time::timeout(PREPARE_DEADLINE, shell.wait(&mut sink))).await {
        Some(Ok(exit)) => match exit? {
            exit if exit.success() => return Ok(()),
            exit => exit.to_string(),
        },
        unfinished => {
            shell.stop(&mut sink).await?;
            unfinished.map_or("interrupted".to_owned(), |_| format!("timed out after {PREPARE_DEADLINE:?}"))
        }
    };
    match text::tail(capture.finish().trim(), QUOTED_BYTES) {
        "" => bail!("{ending}"),
        output => bail!("{ending}: {output}"),
    }
}
