//! The files that name MCP servers: reading them in order, and editing one entry.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cinnabar_os::{Env, file};
use cinnabar_session::mcp::ServerSpec;
use jsonc_parser::{ParseOptions, cst::CstObject};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    Claim, Inline, Loader,
    jsonc::{Document, syntax},
    places::Author,
};

const FILE: &str = "mcp.json";
/// From weakest to strongest. New entries go in the first, which other agents read too.
const PROJECT_FILES: [&str; 3] = [".mcp.json", ".mercury/mcp.json", ".cinnabar/mcp.json"];
const SERVERS: &str = "mcpServers";
const MAX_BYTES: u64 = 1024 * 1024;

/// Whose servers an edit changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    User,
    Project,
}

/// Other agents keep keys of their own in these files, so unknown ones pass.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with `command` or `url`")]
struct Entry {
    r#type: Option<String>,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    disabled: bool,
}

impl Loader<'_> {
    /// Of two servers with one name, the later wins: the user's, the project's, an extension's, then `inline`.
    pub fn mcp_servers(
        &mut self,
        env: &Env,
        inline: &[Inline],
        only_inline: bool,
    ) -> Result<BTreeMap<String, ServerSpec>> {
        let mut servers = self.in_files(if only_inline { Vec::new() } else { self.mcp_files() }, env);
        for Inline { source, text } in inline {
            for (name, entry) in entries(text).with_context(|| source.clone())? {
                let spec = spec(entry, env).map_err(|error| anyhow!("{source}: MCP server {name}: {error:#}"))?;
                servers.insert(name, spec);
            }
        }
        Ok(switched_on(servers))
    }

    /// Those of the user's own file, which no project and no flag can add to or replace.
    pub fn users_mcp_servers(&mut self, env: &Env) -> BTreeMap<String, ServerSpec> {
        switched_on(self.in_files(vec![(self.places.home.config.join(FILE), Author::User)], env))
    }

    fn in_files(&mut self, files: Vec<(PathBuf, Author)>, env: &Env) -> BTreeMap<String, Option<ServerSpec>> {
        let mut servers = BTreeMap::new();
        for (path, author) in files {
            let source = path.display().to_string();
            let entries = self.admitted_entries(path, author).unwrap_or_else(|error| {
                self.warnings.push(format!("the MCP servers of {source} are not loaded: {error:#}"));
                Map::new()
            });
            for (name, entry) in entries {
                match spec(entry, env) {
                    Ok(spec) => drop(servers.insert(name, spec)),
                    Err(error) => self.warnings.push(format!("{source}: MCP server {name} is not loaded: {error:#}")),
                }
            }
        }
        servers
    }

    /// A role's own servers. A bad entry costs only that server.
    pub fn role_servers(&mut self, env: &Env, role: &crate::Role) -> BTreeMap<String, ServerSpec> {
        let mut servers = BTreeMap::new();
        for (name, entry) in &role.servers {
            match spec(entry.clone(), env) {
                Ok(spec) => servers.extend(spec.map(|spec| (name.clone(), spec))),
                Err(error) => {
                    self.warnings.push(format!("the role {}: MCP server {name} is not loaded: {error:#}", role.name))
                }
            }
        }
        servers
    }

    /// Returns the file that now holds the server.
    pub fn add_mcp_server(&mut self, scope: Scope, name: &str, entry: Value) -> Result<PathBuf> {
        let path = self.scope_files(scope).remove(0);
        self.edit(&path, scope, |servers| {
            ensure!(servers.get(name).is_none(), "it already has {name}; run `cinnabar mcp remove {name}` first");
            servers.append(name, syntax(entry));
            Ok(true)
        })?;
        Ok(path)
    }

    /// Returns the files that held the server.
    pub fn remove_mcp_server(&mut self, scope: Scope, name: &str) -> Result<Vec<PathBuf>> {
        let mut changed = Vec::new();
        for path in self.scope_files(scope) {
            if self.edit(&path, scope, |servers| Ok(servers.get(name).map(|entry| entry.remove()).is_some()))? {
                changed.push(path);
            }
        }
        Ok(changed)
    }

    fn scope_files(&self, scope: Scope) -> Vec<PathBuf> {
        match scope {
            Scope::User => vec![self.places.home.config.join(FILE)],
            Scope::Project => PROJECT_FILES.iter().map(|name| self.places.project.join(name)).collect(),
        }
    }

    fn mcp_files(&self) -> Vec<(PathBuf, Author)> {
        let user = self.places.home.config.join(FILE);
        let project = self.scope_files(Scope::Project).into_iter().filter(|path| *path != user);
        std::iter::once((user.clone(), Author::User))
            .chain(project.map(|path| (path, Author::Repository)))
            .chain(self.places.extensions.iter().map(|folder| (folder.join(FILE), Author::User)))
            .collect()
    }

    fn admitted_entries(&mut self, path: PathBuf, author: Author) -> Result<Map<String, Value>> {
        let Some(content) = file::absent_is_none(file::read_text(&path, MAX_BYTES))? else { return Ok(Map::new()) };
        let entries = entries(&content)?;
        let admitted = author == Author::User || entries.is_empty() || self.trust.admits(Claim { path, content });
        ensure!(admitted, "they wait for you to run `cinnabar trust`");
        Ok(entries)
    }

    /// Saves the file if `change` returns true, with every other byte as it was.
    fn edit(&mut self, path: &Path, scope: Scope, change: impl FnOnce(&CstObject) -> Result<bool>) -> Result<bool> {
        let edited = (|| {
            let document = Document::open(path)?;
            let servers = document.object().and_then(|root| root.object_value_or_create(SERVERS));
            if !change(&servers.with_context(expected_shape)?)? {
                return Ok(false);
            }
            document.save(if scope == Scope::User { Author::User } else { Author::Repository })?;
            // The user's own edit needs no approval, but it must not approve what someone else wrote.
            let claim = |content| Claim { path: path.to_owned(), content };
            let was_empty = entries(&document.before()).is_ok_and(|entries| entries.is_empty());
            if scope == Scope::Project && (was_empty || self.trust.is_approved(&claim(document.before()))) {
                self.trust.approve(&claim(document.after()))?;
            }
            anyhow::Ok(true)
        })();
        edited.with_context(|| format!("cannot change {}", path.display()))
    }
}

fn switched_on(servers: BTreeMap<String, Option<ServerSpec>>) -> BTreeMap<String, ServerSpec> {
    servers.into_iter().filter_map(|(name, spec)| Some((name, spec?))).collect()
}

fn expected_shape() -> String {
    format!("expected {{\"{SERVERS}\": {{NAME: {{…}}}}}}")
}

fn entries(text: &str) -> Result<Map<String, Value>> {
    let parsed: Value = jsonc_parser::parse_to_serde_value(text, &ParseOptions::default())?;
    match parsed {
        Value::Null => Ok(Map::new()),
        Value::Object(root) if root.is_empty() => Ok(root),
        mut root => match root.get_mut(SERVERS).map(Value::take) {
            Some(Value::Object(entries)) => Ok(entries),
            _ => bail!(expected_shape()),
        },
    }
}

/// `None` for a server that is switched off, which hides an earlier one of its name.
fn spec(entry: Value, env: &Env) -> Result<Option<ServerSpec>> {
    let entry: Entry = serde_json::from_value(entry)?;
    if entry.disabled {
        return Ok(None);
    }
    let expand_values = |named: BTreeMap<String, String>| {
        named.into_iter().map(|(name, value)| Ok((name, expand(&value, env)?))).collect::<Result<_>>()
    };
    Ok(Some(match (entry.r#type.as_deref(), entry.command, entry.url) {
        (None | Some("stdio"), Some(command), None) => {
            if let Some(name) = entry.env.keys().find(|name| !is_variable_name(name)) {
                bail!("{name:?} cannot name an environment variable");
            }
            let args = entry.args.iter().map(|arg| expand(arg, env)).collect::<Result<_>>()?;
            ServerSpec::Stdio { command: expand(&command, env)?, args, env: expand_values(entry.env)? }
        }
        (None | Some("http" | "streamable-http"), None, Some(url)) => {
            let url = expand(&url, env)?;
            ensure!(
                url.starts_with("http://") || url.starts_with("https://"),
                "`url` must start with http:// or https://"
            );
            ServerSpec::Http { url, headers: expand_values(entry.headers)? }
        }
        (None | Some("stdio" | "http" | "streamable-http"), ..) => {
            bail!("give either `command`, for type stdio, or `url`, for type http")
        }
        (Some(other), ..) => bail!("the type {other} is not supported; use stdio or http"),
    }))
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Replaces `${NAME}` and `${NAME:-default}`. Other braces stay, for the shell that may read them.
fn expand(mut text: &str, env: &Env) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((inside, after)) = rest.split_once('}')
    {
        expanded += before;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        if is_variable_name(name) {
            expanded += env.get(name).or(default).with_context(|| format!("the variable {name} is not set"))?;
            text = after;
        } else {
            expanded += "${";
            text = rest;
        }
    }
    Ok(expanded + text)
}
