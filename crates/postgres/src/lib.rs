//! The session store that several hosts share.

mod address;
mod database;
pub mod fleet;
mod host;
mod listing;
mod log;
mod schema;
mod search;
mod store;
#[cfg(test)]
mod tests;
mod tls;

pub use address::{Address, BadAddress};
pub use host::Role;
pub use store::PostgresStore;

/// Text as PostgreSQL takes it, which is without NUL. It is for what is only compared: JSON keeps the original.
fn plain(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}
