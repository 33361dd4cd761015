//! The hooks that settings name, by event.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{Claim, SCHEMA, Settings, shape::Checker};

/// A command that runs when something happens.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Hook {
    /// A bash command. It reads one line of JSON.
    pub run: String,
    /// The tools, roles or triggers that it is for, with `|` between them. `*` stands for any text.
    #[serde(rename = "match")]
    pub only: Option<String>,
    /// In seconds.
    #[schemars(range(min = 0.01, max = 3600))]
    pub timeout: Option<f64>,
    /// Whether a hook that fails, hangs or prints junk counts as one that blocks.
    pub fail_closed: Option<bool>,
}

macro_rules! events {
    ($($variant:ident $field:ident $name:literal;)+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Event {
            $($variant),+
        }

        /// The lists of all layers add up, so that a project cannot switch a user's hook off.
        #[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct Hooks {
            $(
                #[serde(rename = $name)]
                #[schemars(extend("format" = "hooks"))]
                $field: Vec<Hook>
            ),+
        }

        impl Event {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),+
                }
            }
        }

        impl Hooks {
            pub fn of(&self, event: Event) -> &[Hook] {
                match event {
                    $(Event::$variant => &self.$field),+
                }
            }
        }
    };
}

events! {
    SessionStart session_start "session.start";
    SessionEnd session_end "session.end";
    TurnStart turn_start "turn.start";
    TurnEnd turn_end "turn.end";
    ToolBefore tool_before "tool.before";
    ToolAfter tool_after "tool.after";
    PermissionAsk permission_ask "permission.ask";
    CrewmateStart crewmate_start "crewmate.start";
    CrewmateEnd crewmate_end "crewmate.end";
    CompactionBefore compaction_before "compaction.before";
    CompactionAfter compaction_after "compaction.after";
}

impl Event {
    /// Whether a hook can keep something from happening. The other events tell of what has happened.
    pub fn can_block(self) -> bool {
        use Event::*;
        matches!(self, TurnStart | TurnEnd | ToolBefore | PermissionAsk | CrewmateStart | CompactionBefore)
    }
}

impl Hook {
    /// The patterns of `match`. `.*` is how other agents write `*`.
    pub fn patterns(&self) -> Vec<String> {
        let patterns = self.only.iter().flat_map(|only| only.split(['|', ',']));
        patterns.map(|pattern| pattern.trim().replace(".*", "*")).filter(|pattern| !pattern.is_empty()).collect()
    }
}

impl Claim {
    /// A line for each hook that approving it would run. Its text alone could bury or disguise one.
    pub fn hooks(&self) -> Vec<String> {
        let read = || {
            let schema: Value = serde_json::from_str(SCHEMA).ok()?;
            let layer = Checker { source: "", text: &self.content, warnings: &mut Vec::new() }.check(&schema).ok()?;
            serde_json::from_value::<Settings>(layer).ok()
        };
        let hooks = read().unwrap_or_default().events.hooks;
        let lines = |event: &Event| {
            let name = event.name();
            hooks.of(*event).iter().map(move |hook| format!("On {name}, it runs: {}", hook.run))
        };
        Event::ALL.iter().flat_map(lines).collect()
    }
}
