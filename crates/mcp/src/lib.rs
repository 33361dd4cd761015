//! A session's MCP servers: connecting to them, offering their tools, and calling them.
//!
//! [`Hub`] is the way in. Each server has one task, in `connection`, that owns its transport and posts what it learns
//! on the `board`. No type of the protocol library leaves this crate.

mod board;
mod call;
mod catalogue;
mod connection;
mod elicit;
mod hub;
mod link;
mod listener;
mod names;
mod oauth;
mod output;
mod schema;
mod tokens;
mod transport;

pub use board::{ServerState, ServerStatus};
pub use catalogue::McpTool;
pub use elicit::{Elicitation, ElicitationAnswer, ElicitationKind, Elicitor};
pub use hub::{Hub, HubOptions, KitChange};
pub use listener::{OnProgress, Progress};
pub use output::McpOutput;
pub use tokens::sign_out;

#[cfg(test)]
mod tests;
