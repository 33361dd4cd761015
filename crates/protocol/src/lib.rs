//! The types that cross Cinnabar's boundary: rows, the runner protocol, and what options mean.

pub mod board;
pub mod chat;
mod choice;
pub mod command;
pub mod credential;
pub mod crew;
pub mod facts;
pub mod host;
mod id;
pub mod input;
pub mod inventory;
pub mod method;
mod outcome;
pub mod rewind;
pub mod role;
pub mod row;
pub mod rpc;
pub mod schedule;
pub mod standing;
#[cfg(test)]
mod tests;
mod usage;
pub mod window;

pub use choice::{Effort, Mode, ReasoningMode};
pub use id::{InputId, MessageId, SessionId, TurnId};
pub use outcome::{Denial, ErrorClass, Failure, Outcome, Status, Stop};
pub use row::{Envelope, Row};
pub use standing::{Kind, Standing, Worktree};
pub use usage::{ModelUsage, Usage};
