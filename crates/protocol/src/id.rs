//! Typed identifiers. Each is a UUID, and new ones sort by time.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct $name(#[schemars(with = "String")] Uuid);

        impl $name {
            pub fn generate() -> Self {
                Self(Uuid::now_v7())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self).map_err(|_| "expected a UUID")
            }
        }
    };
}

id!(
    /// Names a session and its folder in the store.
    SessionId
);
id!(
    /// Names one turn: a prompt and all the work that answers it.
    TurnId
);
id!(
    /// Names one reply of the model.
    MessageId
);

impl SessionId {
    pub const HANDLE_COLUMNS: usize = 12;

    /// Its short form. A UUID has no byte that would need escaping, so that is its start.
    pub fn handle(self) -> String {
        self.to_string()[..Self::HANDLE_COLUMNS].to_owned()
    }
}

/// Names something that a host has queued. The host may choose it, so it is any text.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct InputId(pub String);

impl InputId {
    pub fn generate() -> Self {
        Self(Uuid::now_v7().to_string())
    }
}
