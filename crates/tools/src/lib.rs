//! The built-in tools, and the guard that judges each call before it runs.

mod action;
mod builtin;
mod capture;
mod context;
mod guard;
mod roster;
mod shells;

pub use action::{Access, Action, Output, Picture};
pub use builtin::skill::expand as expand_skill;
pub use context::{Context, Spill, View};
pub use guard::{Guard, Verdict, Zones};
pub use roster::{Prepared, Roster};
pub use shells::{ShellEnd, Shells};
