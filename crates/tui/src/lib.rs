//! The window: the home screen, the chat, the board and the pickers. It knows sessions only through the protocol.
//!
//! [`app::App`] holds all that is drawn, and changes at once on each key. What must wait for a runner or the daemon is
//! a flow, which borrows the app between its waits.

mod app;
mod board;
mod chat;
mod crew;
mod dialog;
mod draw;
mod flows;
mod home;
mod inventory;
mod keys;
mod opening;
mod picker;
mod studio;
mod terminal;
#[cfg(test)]
mod tests;
mod welcome;
mod window;

pub use opening::{Alert, Farewell, First, Opening, RESTART_VARIABLE, Restart, Setup, Survey};
pub use window::run;
