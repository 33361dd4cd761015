//! Behaviour, tested through the real binary against the strict scripted model. One test binary links fastest.
#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod command_line;
mod configuration;
mod crashes;
mod file_tools;
mod history;
mod mcp_command;
mod models;
mod output;
mod permissions;
mod retries;
mod search_tools;
mod sessions;
mod shell;
mod tidy;
mod world;
