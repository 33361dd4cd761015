//! The one table of tools, and the way from a model's call to something that can run.

use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, bail};
use cinnabar_protocol::row::ToolStatus;
use cinnabar_session::{Call, Rule, ToolSpec, text};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{
    Access, Action, Output, View,
    builtin::{bash, edit, glob, grep, read, skill, todo_write, tool_search, web_fetch, write},
    capture::Capture,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tier {
    /// Listed even under `--lean`.
    Lean,
    Everyday,
    /// Reached through ToolSearch, so that it costs other requests nothing.
    Deferred,
}

pub(crate) struct Tool {
    pub name: &'static str,
    tier: Tier,
    pub description: &'static str,
    schema: &'static str,
    parse: fn(Value) -> Result<Box<dyn Action>>,
}

macro_rules! tool {
    ($name:literal, $module:ident, $tier:ident) => {
        Tool {
            name: $name,
            tier: Tier::$tier,
            description: include_str!(concat!("../text/", stringify!($module), ".md")).trim_ascii(),
            schema: include_str!(concat!("../text/", stringify!($module), ".json")),
            parse: parse::<$module::Input>,
        }
    };
}

static TOOLS: [Tool; 10] = [
    tool!("Bash", bash, Lean),
    tool!("Read", read, Lean),
    tool!("Edit", edit, Lean),
    tool!("Write", write, Lean),
    tool!("Grep", grep, Everyday),
    tool!("Glob", glob, Everyday),
    tool!("TodoWrite", todo_write, Everyday),
    tool!("Skill", skill, Everyday),
    tool!("ToolSearch", tool_search, Everyday),
    tool!("WebFetch", web_fetch, Deferred),
];

const SEARCH: &str = "ToolSearch";

fn parse<T: Action + DeserializeOwned + 'static>(input: Value) -> Result<Box<dyn Action>> {
    Ok(Box::new(serde_path_to_error::deserialize::<_, T>(input)?))
}

impl Tool {
    pub fn spec(&self) -> ToolSpec {
        let schema = serde_json::from_str(self.schema).expect("a test parses every schema");
        ToolSpec { name: self.name.to_owned(), description: self.description.to_owned(), schema }
    }

    /// For a model that is told of the tool in text.
    pub fn definition(&self) -> String {
        format!("{}: {}\nInput: {}", self.name, self.description, self.spec().schema)
    }
}

/// The tools that a session offers.
pub struct Roster(Vec<&'static Tool>);

impl Roster {
    /// `toolset` is the exact roster. Without one, a tool that would have nothing to do is left out.
    pub fn new(lean: bool, toolset: Option<&[String]>, has_skills: bool) -> Result<Self> {
        let Some(names) = toolset else {
            let is_useful =
                |tool: &&Tool| if lean { tool.tier == Tier::Lean } else { has_skills || tool.name != "Skill" };
            return Ok(Self(TOOLS.iter().filter(is_useful).collect()));
        };
        let all = Self(TOOLS.iter().collect());
        if let Some(unknown) = names.iter().find(|name| all.find(name).is_none()) {
            bail!("--toolset names `{unknown}`, which is not a tool; the tools are {}", all.names().join(", "));
        }
        Ok(Self(TOOLS.iter().filter(|tool| names.iter().any(|name| name.eq_ignore_ascii_case(tool.name))).collect()))
    }

    /// A warning, if a rule can never apply because it names no tool.
    pub fn misnamed(rule: &Rule) -> Option<String> {
        let names = || TOOLS.iter().map(|tool| tool.name);
        let is_known = rule.tool.starts_with("mcp__")
            || rule.tool.contains('*')
            || names().any(|name| name.eq_ignore_ascii_case(&rule.tool));
        (!is_known).then(|| {
            format!("the rule {rule} in {} names no tool{}", rule.source, text::did_you_mean(&rule.tool, names()))
        })
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|tool| keep(tool.name));
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.0.iter().map(|tool| tool.name).collect()
    }

    /// The tools that a new session's requests list.
    pub fn listed(&self) -> Vec<ToolSpec> {
        let can_defer = self.find(SEARCH).is_some();
        self.0.iter().filter(|tool| tool.tier != Tier::Deferred || !can_defer).map(|tool| tool.spec()).collect()
    }

    /// What the model must be told beyond `listed`, the tools that its requests list.
    pub fn beyond(&self, listed: &[ToolSpec]) -> String {
        let is_listed = |name: &str| listed.iter().any(|spec| spec.name == name);
        let can_search = is_listed(SEARCH) && self.find(SEARCH).is_some();
        let describe = |tool: &&Tool| {
            let purpose = tool.description.split_inclusive(". ").next().unwrap_or_default().trim();
            if can_search { format!("- {}: {purpose}", tool.name) } else { format!("- {}", tool.definition()) }
        };
        let more: Vec<String> = self.0.iter().filter(|tool| !is_listed(tool.name)).map(describe).collect();
        let gone: Vec<&str> =
            listed.iter().map(|spec| &spec.name[..]).filter(|name| self.find(name).is_none()).collect();
        let sections = [
            (!more.is_empty()).then(|| format!("# More tools\n{}", more.join("\n"))),
            (!gone.is_empty()).then(|| format!("These tools are switched off: {}.", gone.join(", "))),
        ];
        sections.into_iter().flatten().collect::<Vec<_>>().join("\n")
    }

    pub(crate) fn tools(&self) -> &[&'static Tool] {
        &self.0
    }

    fn find(&self, name: &str) -> Option<&'static Tool> {
        self.0.iter().copied().find(|tool| tool.name.eq_ignore_ascii_case(name))
    }

    /// Checks a call. One made through ToolSearch becomes a call of the tool that it names, rules and all.
    pub fn prepare(&self, call: &Call, view: &View) -> Result<Prepared> {
        if let Some(broken) = &call.broken {
            let why = serde_json::from_str::<Map<String, Value>>(broken).err().context("the input is broken")?;
            bail!(
                "Not run: the input is not a JSON object ({why}). Send it again; if it was cut off, in smaller parts."
            );
        }
        let offered = |name: &str| {
            let names = || self.names().join(", ");
            self.find(name)
                .ok_or_else(|| anyhow!("There is no tool named {}. Use one of: {}.", text::headline(name, 64), names()))
        };
        let (mut tool, mut input) = (offered(&call.name)?, call.input());
        if tool.name == SEARCH
            && let Some(name) = input.get("tool").and_then(Value::as_str).filter(|name| !name.is_empty())
        {
            tool = offered(name)?;
            input = input.get("input").and_then(Value::as_object).cloned().unwrap_or_default();
        }
        let action = (tool.parse)(input.clone().into()).map_err(|error| {
            let error = text::headline(&error.to_string(), 300);
            anyhow!("Not run: the input does not fit {} ({error}). Its schema is {}", tool.name, tool.spec().schema)
        })?;
        Ok(Prepared { tool: tool.name, input, access: action.access(view)?, action })
    }
}

pub struct Prepared {
    pub tool: &'static str,
    pub input: Map<String, Value>,
    pub access: Access,
    action: Box<dyn Action>,
}

impl Prepared {
    /// Runs the call, and caps what it says.
    pub async fn run(self, view: View) -> Output {
        let (context, cancel) = (Arc::clone(&view.context), view.cancel.clone());
        let ran = async {
            if !self.access.is_read_only() {
                context.scratch.make().context("Cannot make the session's temporary folder")?;
                // What changes things sees to its own stopping, so that its result is true.
                return self.action.run(view).await;
            }
            let stopped = Output { status: ToolStatus::Aborted, ..Output::ok("Interrupted.") };
            cancel
                .run_until_cancelled(self.action.run(view))
                .await
                .filter(|_| !cancel.is_cancelled())
                .unwrap_or(Ok(stopped))
        };
        let output =
            ran.await.unwrap_or_else(|error| Output { status: ToolStatus::Error, ..Output::ok(format!("{error:#}")) });
        Output { text: Capture::cap(&context, output.text), ..output }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A value of the type that `schema` describes, or else of one that it does not.
    fn example(schema: &Value, right: bool) -> Value {
        match (schema["type"].as_str().unwrap(), right) {
            ("array" | "object", false) => json!(1),
            (_, false) => json!([[]]),
            ("string", _) => schema["enum"].get(0).cloned().unwrap_or(json!("text")),
            ("integer", _) => json!(1),
            ("boolean", _) => json!(true),
            ("array", _) => json!([example(&schema["items"], true)]),
            _ => schema["properties"].as_object().into_iter().flatten().map(|(k, v)| (k, example(v, true))).collect(),
        }
    }

    #[test]
    fn each_schema_says_what_its_tool_reads() {
        // ToolSearch's `tool` and `input` are read by `prepare`, and Bash's `description` by whoever shows the call.
        for tool in TOOLS.iter().filter(|tool| tool.name != SEARCH) {
            let schema = tool.spec().schema;
            let whole = example(&schema, true);
            assert!((tool.parse)(whole.clone()).is_ok(), "{}", tool.name);
            for (key, field) in
                schema["properties"].as_object().unwrap().iter().filter(|(key, _)| *key != "description")
            {
                let (mut wrong, mut without) = (whole.clone(), whole.clone());
                wrong[key] = example(field, false);
                assert!((tool.parse)(wrong).is_err(), "{} ignores {key}", tool.name);
                without.as_object_mut().unwrap().shift_remove(key);
                let required = schema["required"].as_array().unwrap().contains(&json!(key));
                assert_eq!((tool.parse)(without).is_err(), required, "{} {key}", tool.name);
            }
        }
    }
}
