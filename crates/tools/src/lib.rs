//! The built-in tools, and the guard that judges each call before it runs.

mod action;
mod builtin;
mod capture;
mod context;
pub mod conversation;
pub mod crew;
mod external;
mod guard;
pub mod memory;
mod prepared;
mod roster;
pub mod sandbox;
pub mod schedules;
pub mod services;
mod shells;
mod table;
pub mod worktrees;

pub use action::{Access, Action, Move, Output, Picture};
pub use builtin::skill::expand as expand_skill;
pub use builtin::{ask_user_question::questions, image::picture};
pub use context::{Audience, Changes, Context, Spill, Swap, View};
pub use external::{Editor, ServerTool, Servers};
pub use guard::{Guard, Verdict, Zones, wildcard};
pub use prepared::Prepared;
pub use roster::{Needs, Roster};
pub use shells::{ShellEnd, Shells};
pub use table::built_in_specs;
