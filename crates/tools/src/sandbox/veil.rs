//! What one call is kept from of the project's secret files: those that the user has not let it read.

use std::path::{Path, PathBuf};

use cinnabar_session::Secrets;

use super::census::SecretFile;
use crate::View;

/// Each is a mount, which takes time.
const MAX_HIDDEN: usize = 64;
const MAX_NAMED: usize = 5;

#[derive(Default)]
pub struct Veil {
    /// The shallowest first.
    pub(crate) hidden: Vec<PathBuf>,
    values: Vec<String>,
}

impl Veil {
    pub(crate) fn over(mut files: Vec<SecretFile>, hides: bool) -> Self {
        files.sort_by_key(|file| file.path.components().count());
        let values = files.iter().flat_map(|file| file.values.iter().cloned()).collect();
        let hidden = files.into_iter().filter(|file| hides && file.can_be_hidden).map(|file| file.path);
        Self { hidden: hidden.take(MAX_HIDDEN).collect(), values }
    }

    /// A program that cannot open its `.env` often says nothing of that, and fails later.
    pub(crate) fn hint(&self, output: &str, has_failed: bool, view: &View) -> Option<String> {
        let is_named = |path: &Path| path.file_name().is_some_and(|name| output.contains(&*name.to_string_lossy()));
        let (named, others): (Vec<_>, Vec<_>) = self.hidden.iter().partition(|path| is_named(path));
        let files = if named.is_empty() && has_failed { others } else { named };
        let names = Vec::from_iter(files.iter().take(MAX_NAMED).map(|path| view.show(path).to_string())).join(", ");
        (!names.is_empty()).then(|| {
            format!("[The sandbox hides {names}. Only if the command needs one, put its path in `sandbox`, which asks the user.]")
        })
    }
}

impl View {
    /// What is masked in this call's output.
    pub(crate) fn secrets(&self) -> Secrets {
        self.context.secrets.and(&self.veil.values)
    }
}
