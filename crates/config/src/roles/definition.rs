//! Reading a role's definition. A file and `--agent-defs` have the same keys.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cinnabar_os::file;
use cinnabar_protocol::{
    Effort, Mode,
    role::{COLORS, Source},
};
use cinnabar_session::{Rule, text};
use serde_json::{Map, Value};

use super::{NAME_CHARS, Role, RoleMemory};
use crate::{Event, Hooks, Inline, matter::Matter};

pub const MAX_BYTES: u64 = 256 * 1024;
const DESCRIPTION_CHARS: usize = 1024;
const KEYS: [&str; 18] = [
    "name",
    "description",
    "prompt",
    "tools",
    "disallowedTools",
    "model",
    "effort",
    "color",
    "isolation",
    "permissionMode",
    "maxTurns",
    "background",
    "skills",
    "initialPrompt",
    "standingRule",
    "hooks",
    "mcpServers",
    "memory",
];
/// The SDK has this too. Cinnabar has one way of reading instruction files, so there is nothing for it to choose.
const UNUSED_KEY: &str = "instructionProfile";

impl Role {
    /// The roles of `--agent-defs`. A program wrote them, so what a file would get away with is refused.
    pub fn inline(Inline { source, text: json }: &Inline) -> Result<Vec<Self>> {
        let named: Map<String, Value> =
            serde_json::from_str(json).with_context(|| format!("{source} must be a JSON object of roles by name"))?;
        let mut roles: Vec<Self> = Vec::new();
        for (name, definition) in named {
            let place = format!("the role {} in {source}", text::headline(&name, NAME_CHARS));
            ensure!(roles.iter().all(|role| !role.name.eq_ignore_ascii_case(name.trim())), "{place} is there twice");
            roles.push(inline(name.trim(), definition).context(place)?);
        }
        Ok(roles)
    }
}

fn inline(name: &str, definition: Value) -> Result<Role> {
    ensure!(definition.to_string().len() as u64 <= MAX_BYTES, "it is over the limit of {}", file::size(MAX_BYTES));
    let Value::Object(fields) = definition else { bail!("it must be an object with a description and a prompt") };
    let matter = Matter::of_fields(fields, &KEYS);
    if let Some(key) = matter.others.iter().find(|key| *key != UNUSED_KEY) {
        // It could be what holds the role back, so the role does not run without.
        bail!("there is no key {}{}", text::headline(key, NAME_CHARS), text::did_you_mean(key, KEYS));
    }
    ensure!((1..=NAME_CHARS).contains(&name.chars().count()), "a name has 1 to {NAME_CHARS} characters");
    ensure!(words(&matter, "name")?.is_none_or(|own| own == name), "its name differs from its key");
    let length = words(&matter, "description")?.map_or(0, |description| description.chars().count());
    ensure!(length <= DESCRIPTION_CHARS, "its description is over {DESCRIPTION_CHARS} characters");
    let role = role(name, &matter, "")?;
    ensure!(!role.prompt.is_empty(), "it has no prompt");
    Ok(Role {
        source: Source::Inline,
        hooks: hooks(&matter)?,
        servers: servers(&matter)?,
        memory: memory(&matter)?,
        ..role
    })
}

pub fn read(path: &Path) -> Result<Role> {
    parse(path, &file::read_text(path, MAX_BYTES)?)
}

pub fn parse(path: &Path, text: &str) -> Result<Role> {
    let (matter, body) = Matter::of(text, &KEYS)?;
    let name = words(&matter, "name")?.or_else(|| path.file_stem()?.to_str()).context("it has no name")?;
    let mut role = role(name, &matter, body)?;
    // Other agents have forms of their own for these, and the rest of such a file is still of use.
    let mut pass_over =
        |why: anyhow::Error| role.passed_over.push(text::headline(&format!("{why:#}"), DESCRIPTION_CHARS));
    let hooks = hooks(&matter).map_err(&mut pass_over).unwrap_or_default();
    let servers = servers(&matter).map_err(&mut pass_over).unwrap_or_default();
    let memory = memory(&matter).map_err(&mut pass_over).unwrap_or_default();
    Ok(Role { path: Some(path.to_owned()), hooks, servers, memory, ..role })
}

fn role(name: &str, matter: &Matter, body: &str) -> Result<Role> {
    let name = text::headline(&text::one_line(name), NAME_CHARS);
    ensure!(!Role::is_reserved(&name), "{name} is built in; choose another name");
    let owned = |key| words(matter, key).map(|words| words.map(str::to_owned));
    let description = words(matter, "description")?.context("it has no description")?;
    let denied = names(matter, "disallowedTools")?.unwrap_or_default();
    denied
        .iter()
        .try_for_each(|rule| Rule::parse(rule, "").map(drop))
        .map_err(|why| anyhow!("disallowedTools: {why}"))?;
    let isolation = words(matter, "isolation")?;
    ensure!(isolation.is_none_or(|kind| kind.eq_ignore_ascii_case("worktree")), "isolation can only be worktree");
    let steps = scalar(matter, "maxTurns").map(|steps| steps.parse().ok().filter(|steps: &u32| *steps > 0));
    let mode = words(matter, "permissionMode")?.map(|mode| match &mode.to_lowercase()[..] {
        "plan" => Ok(Mode::Apollo),
        "acceptedits" => Ok(Mode::Implement),
        "bypasspermissions" => Ok(Mode::Sovereign),
        _ => mode.parse(),
    });
    let background = scalar(matter, "background").map(|flag| flag.to_lowercase().parse());
    let mut passed_over = Vec::from_iter(matter.others.iter().map(|key| text::headline(key, NAME_CHARS)));
    let mut color = words(matter, "color")?.map(str::to_lowercase);
    let odd = color.take_if(|color| COLORS.iter().all(|(known, _)| *known != color.as_str()));
    passed_over.extend(odd.map(|color| format!("the color {}", text::headline(&color, NAME_CHARS))));
    let prompt = words(matter, "prompt")?.into_iter().chain([body.trim()]);
    Ok(Role {
        name,
        description: text::headline(&text::one_line(description), DESCRIPTION_CHARS),
        prompt: Vec::from_iter(prompt).join("\n\n").trim().to_owned(),
        tools: names(matter, "tools")?.filter(|tools| tools.iter().all(|tool| tool != "*")),
        denied,
        model: owned("model")?,
        effort: scalar(matter, "effort").map(|level| effort(&level)).transpose()?,
        color,
        is_isolated: isolation.is_some(),
        mode: mode.transpose().map_err(|why| anyhow!("permissionMode: {why}"))?,
        steps: steps.map(|steps| steps.context("maxTurns must be a whole number above zero")).transpose()?,
        in_background: background.transpose().ok().context("background must be true or false")?.unwrap_or(false),
        skills: names(matter, "skills")?.unwrap_or_default(),
        initial_prompt: owned("initialPrompt")?,
        standing_rule: owned("standingRule")?,
        passed_over,
        ..Role::default()
    })
}

fn hooks(matter: &Matter) -> Result<Hooks> {
    let Some(value) = matter.field("hooks").filter(|value| !value.is_null()) else { return Ok(Hooks::default()) };
    let hooks: Hooks =
        serde_json::from_value(value.clone()).context("hooks that are not written as events.hooks is")?;
    let mut timeouts = Event::ALL.iter().flat_map(|event| hooks.of(*event)).filter_map(|hook| hook.timeout);
    ensure!(timeouts.all(|seconds| (0.01..=3600.0).contains(&seconds)), "hooks with a timeout outside 0.01 to 3600");
    Ok(hooks)
}

/// Entries by name, alone or in a list. A bare name is one of the session's servers, which every agent has.
fn servers(matter: &Matter) -> Result<Map<String, Value>> {
    let items = match matter.field("mcpServers") {
        None | Some(Value::Null) => &[],
        Some(Value::Array(items)) => &items[..],
        Some(other) => std::slice::from_ref(other),
    };
    ensure!(
        items.iter().all(|item| item.is_string() || item.is_object()),
        "mcpServers that are neither names nor entries"
    );
    Ok(items.iter().filter_map(Value::as_object).flat_map(Map::clone).collect())
}

fn memory(matter: &Matter) -> Result<Option<RoleMemory>> {
    match words(matter, "memory")?.map(str::to_lowercase).as_deref() {
        None => Ok(None),
        Some("project" | "local") => Ok(Some(RoleMemory::Project)),
        Some("user") => Ok(Some(RoleMemory::Everywhere)),
        Some(_) => bail!("a memory that is not user, project or local"),
    }
}

/// A level, or a number on a scale where 100 is `high`.
fn effort(level: &str) -> Result<Effort> {
    match level.parse::<u64>() {
        Ok(..=50) => Ok(Effort::Low),
        Ok(51..=85) => Ok(Effort::Medium),
        Ok(86..=100) => Ok(Effort::High),
        Ok(_) => Ok(Effort::Max),
        Err(_) => level.parse().map_err(|why| anyhow!("effort: {why}, or a whole number")),
    }
}

/// Unless it is blank.
fn words<'a>(matter: &'a Matter, key: &str) -> Result<Option<&'a str>> {
    ensure!(matter.field(key).is_none_or(|value| value.is_null() || value.is_string()), "{key} must be text");
    Ok(matter.string(key).map(str::trim))
}

/// As it is written, with or without quotes.
fn scalar(matter: &Matter, key: &str) -> Option<String> {
    let value = matter.field(key).filter(|value| !value.is_null())?;
    Some(value.as_str().map_or_else(|| value.to_string(), |word| word.trim().to_owned()))
}

/// A list, or one line with commas.
fn names(matter: &Matter, key: &str) -> Result<Option<Vec<String>>> {
    let items: Option<Vec<&str>> = match matter.field(key) {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::String(line)) => Some(Rule::split(line).collect()),
        Some(Value::Array(items)) => items.iter().map(Value::as_str).collect(),
        Some(_) => None,
    };
    let Some(items) = items else { bail!("{key} must be a list of names") };
    Ok(Some(items.into_iter().map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()))
}
