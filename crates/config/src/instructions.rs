//! Standing instructions for the model, such as `AGENTS.md`.

use std::path::PathBuf;

use cinnabar_os::{file, path};

use crate::{Loader, places::INSTRUCTION_FILES};

const MAX_BYTES: u64 = 256 * 1024;

pub struct Instructions {
    pub path: PathBuf,
    pub text: String,
}

impl Loader<'_> {
    /// The user's own, and then one file for each folder from the repository's root down.
    pub fn instructions(&mut self) -> Vec<Instructions> {
        let (places, mut found) = (self.places, Vec::<Instructions>::new());
        for (folder, author) in places.instruction_folders() {
            let Some(path) = path::find_file(folder, &INSTRUCTION_FILES) else { continue };
            if found.iter().any(|earlier| earlier.path == path) || !self.may_send(&path, author) {
                continue;
            }
            match file::read_text(&path, MAX_BYTES) {
                Ok(text) if text.trim().is_empty() => {}
                Ok(text) => found.push(Instructions { path, text: text.trim().to_owned() }),
                Err(error) => self.warnings.push(format!("{} is not read: {error}", path.display())),
            }
        }
        found
    }
}
