//! The one table of built-in tools.

use anyhow::Result;
use cinnabar_session::ToolSpec;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    Action,
    builtin::{
        agent, ask_user_question, bash, context_left, contract, cron_create, cron_delete, cron_list, edit,
        enter_worktree, exit_plan_mode, exit_worktree, glob, grep, inspect_session,
        leases::{lease_list, lease_release, lease_take},
        monitor, read, recall, render_tui, retain, search_history, send_message, service, skill, sleep, task_stop,
        todo_write, tool_search, web_fetch, workflow, write,
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    /// Listed even under `--lean`.
    Lean,
    Everyday,
    /// Listed when someone can answer it. Otherwise it is not mentioned, and a call of it blocks the turn.
    Asking,
    /// Every crewmate has it, and has it listed. For the lead it is deferred.
    Crew,
    /// Reached through ToolSearch, so that it costs other requests nothing.
    Deferred,
    /// A debug session has it and no other, and no other session has it.
    Debugging,
}

pub struct Tool {
    pub name: &'static str,
    pub tier: Tier,
    description: &'static str,
    schema: &'static str,
    pub parse: fn(Value) -> Result<Box<dyn Action>>,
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

pub static TOOLS: &[Tool] = &[
    tool!("Bash", bash, Lean),
    tool!("Read", read, Lean),
    tool!("Edit", edit, Lean),
    tool!("Write", write, Lean),
    tool!("Grep", grep, Everyday),
    tool!("Glob", glob, Everyday),
    tool!("TodoWrite", todo_write, Everyday),
    tool!("Skill", skill, Everyday),
    tool!("AskUserQuestion", ask_user_question, Asking),
    tool!("ExitPlanMode", exit_plan_mode, Asking),
    tool!("Agent", agent, Everyday),
    tool!("ToolSearch", tool_search, Everyday),
    tool!("SendMessage", send_message, Crew),
    tool!("Sleep", sleep, Crew),
    tool!("TaskStop", task_stop, Deferred),
    tool!("Monitor", monitor, Deferred),
    tool!("Service", service, Deferred),
    tool!("Contract", contract, Deferred),
    tool!("Workflow", workflow, Deferred),
    tool!("WebFetch", web_fetch, Deferred),
    tool!("EnterWorktree", enter_worktree, Deferred),
    tool!("ExitWorktree", exit_worktree, Deferred),
    tool!("ContextLeft", context_left, Deferred),
    tool!("SearchHistory", search_history, Deferred),
    tool!("Retain", retain, Deferred),
    tool!("Recall", recall, Deferred),
    tool!("mcp__cinnabar__lease_take", lease_take, Deferred),
    tool!("mcp__cinnabar__lease_release", lease_release, Deferred),
    tool!("mcp__cinnabar__lease_list", lease_list, Deferred),
    tool!("mcp__cinnabar__render_tui", render_tui, Deferred),
    tool!("CronCreate", cron_create, Deferred),
    tool!("CronList", cron_list, Deferred),
    tool!("CronDelete", cron_delete, Deferred),
    tool!("InspectSession", inspect_session, Debugging),
];

pub const SEARCH: &str = "ToolSearch";

pub fn built_in_specs() -> impl Iterator<Item = ToolSpec> {
    TOOLS.iter().map(Tool::spec)
}

fn parse<T: Action + DeserializeOwned + 'static>(input: Value) -> Result<Box<dyn Action>> {
    Ok(Box::new(serde_path_to_error::deserialize::<_, T>(input)?))
}

impl Tool {
    pub fn spec(&self) -> ToolSpec {
        let schema = serde_json::from_str(self.schema).expect("a test parses every schema");
        ToolSpec { name: self.name.to_owned(), description: self.description.to_owned(), schema }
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
            ("integer" | "number", _) => json!(1),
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
            for (key, field) in schema["properties"]
                .as_object()
                .unwrap()
                .iter()
                .filter(|(key, _)| *key != "description" || tool.name != "Bash")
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
