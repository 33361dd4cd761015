//! Skills in the Agent Skills format: `<name>/SKILL.md`, with a name and a description in its front matter.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use cinnabar_os::{file, path};
use cinnabar_session::text;
use serde_json::Value;

use crate::Loader;

const MAX_BYTES: u64 = 256 * 1024;
const KEYS: [&str; 3] = ["name", "description", "disable-model-invocation"];
/// The format's own limits.
const NAME_CHARS: usize = 64;
const DESCRIPTION_CHARS: usize = 1024;

#[derive(Debug, Clone)]
pub struct Skill {
    pub name: String,
    pub description: String,
    pub path: PathBuf,
    /// Only the user may start it, by typing `/name`.
    pub by_hand_only: bool,
}

impl Loader<'_> {
    /// In order of name.
    pub fn skills(&mut self) -> Vec<Skill> {
        let mut skills = BTreeMap::new();
        for (folder, author) in self.places.skill_folders() {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let mut files: Vec<_> = entries.filter_map(|entry| path::find_file(&entry.path(), &["SKILL.md"])).collect();
            files.sort();
            for path in files {
                match self.may_send(&path, author).then(|| read(&path)) {
                    Some(Ok(skill)) => drop(skills.entry(skill.name.to_lowercase()).or_insert(skill)),
                    Some(Err(error)) => self.warnings.push(format!("{} is not loaded: {error:#}", path.display())),
                    None => {}
                }
            }
        }
        skills.into_values().collect()
    }
}

fn read(path: &Path) -> Result<Skill> {
    let text = file::read_text(path, MAX_BYTES)?;
    let (matter, body) = text::front_matter(&text);
    let matter: Value = serde_saphyr::from_str(&entries_as_yaml(&matter.replace('\u{a0}', " "))).map_err(|error| {
        anyhow::anyhow!("its front matter is not YAML: {}", text::headline(&error.to_string(), 200))
    })?;
    let field = |name: &str| Some(matter.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1);
    let string = |name| field(name).and_then(Value::as_str).filter(|text| !text.trim().is_empty());
    let name = string("name").or_else(|| path.parent()?.file_name()?.to_str()).context("it has no name")?;
    let description = string("description").or(body.lines().next()).context("it is empty")?;
    Ok(Skill {
        name: text::headline(name, NAME_CHARS),
        description: text::headline(&description.split_whitespace().collect::<Vec<_>>().join(" "), DESCRIPTION_CHARS),
        path: path.to_owned(),
        by_hand_only: field("disable-model-invocation").is_some_and(|value| value == true || value == "true"),
    })
}

/// The front matter's entries that Cinnabar reads, as YAML. Other agents accept `description: Use when: x` and
/// `argument-hint: [a] [b]`, which YAML does not, so many published skills have them.
fn entries_as_yaml(matter: &str) -> String {
    let (mut yaml, mut is_read) = (String::new(), false);
    for line in matter.lines() {
        let entry = line.split_once(':').filter(|_| !line.starts_with([' ', '\t', '#']));
        is_read = entry.map_or(is_read, |(key, _)| KEYS.iter().any(|read| read.eq_ignore_ascii_case(key.trim())));
        match entry.map(|(key, value)| (key, value.trim())) {
            _ if !is_read => {}
            Some((key, value)) if value.starts_with(char::is_alphabetic) && value.contains(": ") => {
                yaml += &format!("{key}: >-\n  {value}\n")
            }
            Some((key, value)) => yaml += &format!("{key}: {value}\n"),
            None => yaml += &format!("{line}\n"),
        }
    }
    yaml
}
