//! Closed choices that flags, settings and rows spell the same way.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        pub enum $name {
            $(#[serde(rename = $word)] $variant),+
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                [$(Self::$variant),+]
                    .into_iter()
                    .find(|choice| choice.as_str().eq_ignore_ascii_case(text))
                    .ok_or_else(|| format!("expected one of {}", [$($word),+].join(", ")))
            }
        }
    };
}

choice!(
    /// How much a session may do without asking.
    Mode {
        Default = "default",
        DontAsk = "dontAsk",
        Implement = "implement",
        Flow = "flow",
        Sovereign = "sovereign",
        Apollo = "apollo",
    }
);

choice!(
    /// How hard the model works on each step.
    Effort { Low = "low", Medium = "medium", High = "high", ExtraHigh = "xhigh", Max = "max" }
);

choice!(
    /// Whether the model thinks before it answers.
    ReasoningMode { Enabled = "enabled", Adaptive = "adaptive", Disabled = "disabled" }
);
