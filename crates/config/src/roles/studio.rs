//! Writing a role's file. A change replaces one entry or the prompt, and keeps every other byte.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use cinnabar_os::{file, path};
use cinnabar_protocol::role::{Change, Start};
use serde_json::{Value, json};

use super::{
    NAME_CHARS, Role,
    definition::{self, MAX_BYTES},
};
use crate::{Inline, Loader, matter};

impl Loader<'_> {
    /// Nothing is written unless the result loads.
    pub fn change_role(&mut self, inline: Option<&Inline>, name: &str, change: Change) -> Result<()> {
        let roles = self.roles(inline);
        let own = || Role::named(&roles, name)?.path.as_deref().context("It has no file; change a copy of it");
        match change {
            Change::Create { start, in_project } => {
                let path = self.place_for(&roles, name, in_project)?;
                let text = match start {
                    Start::Description(description) => render(&Role { description, ..Role::default() }),
                    Start::CopyOf(other) => {
                        let other = Role::named(&roles, &other)?;
                        other.path.as_deref().map_or_else(|| Ok(render(other)), text_of)?
                    }
                };
                let text = Sheet::of(&text)?.with_entry("name", name);
                check(&path, &text)?;
                file::create(&path, text.as_bytes()).with_context(|| format!("Cannot create {}", path.display()))
            }
            Change::Set { key, value } => rewrite(own()?, |sheet| Ok(sheet.with_entry(&key, value.trim()))),
            Change::Prompt { was, now } => {
                ensure!(Role::named(&roles, name)?.prompt == was, "Its prompt has changed meanwhile");
                rewrite(own()?, |sheet| Ok(Sheet::of(&sheet.with_entry("prompt", ""))?.with_body(&now)))
            }
            Change::Delete => fs::remove_file(own()?).context("Cannot delete its file"),
        }
    }

    fn place_for(&self, roles: &[Role], name: &str, in_project: bool) -> Result<PathBuf> {
        let is_plain = name.starts_with(char::is_alphanumeric)
            && name.chars().count() <= NAME_CHARS
            && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
        ensure!(is_plain, "A name has up to {NAME_CHARS} letters, digits, dashes and underscores");
        ensure!(roles.iter().all(|role| !role.name.eq_ignore_ascii_case(name)), "There is a role named {name} already");
        let folder =
            if in_project { self.places.project_file("agents") } else { self.places.home.config.join("agents") };
        Ok(folder.join(format!("{name}.md")))
    }
}

fn text_of(path: &Path) -> Result<String> {
    let bytes = file::read(path, MAX_BYTES).with_context(|| format!("Cannot read {}", path.display()))?;
    String::from_utf8(bytes).ok().with_context(|| format!("{} is not UTF-8; save it as that first", path.display()))
}

fn check(path: &Path, text: &str) -> Result<()> {
    ensure!(text.len() as u64 <= MAX_BYTES, "Not saved: a role may have {}", file::size(MAX_BYTES));
    definition::parse(path, &file::decode(text.as_bytes()).replace('\r', "\n")).map(drop).context("Not saved")
}

fn rewrite(path: &Path, change: impl FnOnce(&Sheet<'_>) -> Result<String>) -> Result<()> {
    let new = change(&Sheet::of(&text_of(path)?)?)?;
    check(path, &new)?;
    file::rewrite(&path::resolve(path), new.as_bytes()).with_context(|| format!("Cannot write {}", path.display()))
}

/// A file for a role that has none.
fn render(role: &Role) -> String {
    let listed = |names: &[String]| json!((!names.is_empty()).then_some(names));
    let entries = [
        ("description", json!(role.description)),
        ("tools", json!(role.tools)),
        ("disallowedTools", listed(&role.denied)),
        ("model", json!(role.model)),
        ("effort", json!(role.effort)),
        ("color", json!(role.color)),
        ("isolation", json!(role.is_isolated.then_some("worktree"))),
        ("permissionMode", json!(role.mode)),
        ("maxTurns", json!(role.steps)),
        ("background", json!(role.in_background.then_some(true))),
        ("skills", listed(&role.skills)),
        ("initialPrompt", json!(role.initial_prompt)),
        ("standingRule", json!(role.standing_rule)),
    ];
    let line = |(key, value): (&str, Value)| match value {
        Value::Null => String::new(),
        Value::String(words) => format!("{key}: {}\n", yaml(&words)),
        other => format!("{key}: {other}\n"),
    };
    let prompt: String = role.prompt.lines().map(|line| format!("{line}\n")).collect();
    format!("---\nname:\n{}---\n{prompt}", entries.map(line).concat())
}

/// With quotes only where YAML would read anything else without them.
fn yaml(words: &str) -> String {
    let is_plain =
        serde_saphyr::from_str::<Value>(&format!("key: {words}")).is_ok_and(|it| it == json!({"key": words}));
    if is_plain { words.to_owned() } else { json!(words).to_string() }
}

/// A role's file as it was saved.
struct Sheet<'a> {
    text: &'a str,
    ending: &'static str,
    /// The lines between the fences, each with its place.
    lines: Vec<(usize, &'a str)>,
    closing_fence: Range<usize>,
}

impl<'a> Sheet<'a> {
    fn of(text: &'a str) -> Result<Self> {
        let ending = ["\r\n", "\n", "\r"].into_iter().find(|ending| text.contains(ending)).unwrap_or("\n");
        let placed = text
            .split_inclusive(if ending == "\r" { '\r' } else { '\n' })
            .scan(0, |at, line| Some((std::mem::replace(at, *at + line.len()), line)));
        let mut lines = Vec::from_iter(placed.skip_while(|(_, line)| !line.contains("---")).skip(1));
        let close = lines.iter().position(|(_, line)| line.starts_with("---")).context("It has no front matter")?;
        let (at, fence) = lines[close];
        lines.truncate(close);
        Ok(Self { text, ending, lines, closing_fence: at..at + fence.len() })
    }

    /// Where the entry is, and how its key is spelt.
    fn entry(&self, key: &str) -> Option<(Range<usize>, &'a str)> {
        let spelt = |line: &'a str| Some(matter::entry(line)?.0).filter(|own| own.trim().eq_ignore_ascii_case(key));
        let first = self.lines.iter().position(|(_, line)| spelt(line).is_some())?;
        let rest = self.lines[first + 1..].iter().take_while(|(_, line)| matter::entry(line).is_none());
        let last = rest.filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#')).last();
        let ((start, line), (end, last)) = (self.lines[first], *last.unwrap_or(&self.lines[first]));
        Some((start..end + last.len(), spelt(line)?))
    }

    fn with_entry(&self, key: &str, value: &str) -> String {
        let (span, key) = self.entry(key).unwrap_or((self.closing_fence.start..self.closing_fence.start, key));
        let entry = if value.is_empty() { String::new() } else { format!("{key}: {}{}", yaml(value), self.ending) };
        [&self.text[..span.start], &entry, &self.text[span.end..]].concat()
    }

    fn with_body(&self, body: &str) -> String {
        let old = &self.text[self.closing_fence.end..];
        let gap = &old[..old.len() - old.trim_start_matches(['\r', '\n']).len()];
        let head = self.text[..self.closing_fence.end].trim_end_matches(['\r', '\n']);
        let body: String = body.trim().lines().flat_map(|line| [line, self.ending]).collect();
        [head, self.ending, gap, &body].concat()
    }
}
