//! A scripted model server for all three dialects. It refuses what the vendors refuse, and injects faults on demand.
//!
//! It shares no code with the adapters, so that one mistake cannot be made on both sides.
#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

pub mod fuzz;
mod issuer;
mod postgres;
mod reply;
mod request;
mod server;
mod stream;
mod strict;

use std::time::{Duration, Instant};

pub use issuer::{Issuer, Ledger, visit};
pub use postgres::Postgres;
pub use reply::{Fault, Reply};
pub use request::{Dialect, Item, Request};
pub use server::Server;
pub use strict::Limits;

/// Returns once `condition` holds, and panics if it does not within 20 seconds.
#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
