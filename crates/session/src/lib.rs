//! A session's log records, and the state that they fold to. Nothing here does I/O.

mod boundary;
mod brief;
mod check;
mod contract;
pub mod crew;
pub mod diagnosis;
mod import;
pub mod mcp;
mod message;
mod meta;
pub mod model;
mod naming;
mod record;
mod rule;
mod sandbox;
pub mod schedule;
pub mod search;
mod secrets;
mod sight;
pub mod size;
mod skill;
mod state;
pub mod store;
pub mod text;
mod transcript;
pub mod workflow;

pub use boundary::{Boundary, Cause, Kept, Lore, Receipt};
pub use brief::{Brief, Fact, ToolSpec, Topic};
pub use check::Check;
pub use contract::Contract;
pub use import::Import;
pub use message::{BlobId, Block, Call, Fields, Image, Origin, Part, Reply};
pub use meta::Meta;
pub use naming::{Naming, WrittenTitle};
pub use record::{
    Config, Effect, Entry, FORMAT, Header, Prune, Queued, Record, SessionRules, Shown, Todo, ToolResult, Work,
};
pub use rule::Rule;
pub use sandbox::{SandboxChoice, SandboxSpec};
pub use secrets::Secrets;
pub use sight::Sight;
pub use skill::{Pages, SkillText};
pub use state::{Carry, Recap, State, Totals};
pub use transcript::{Message, Transcript, UserPart};
