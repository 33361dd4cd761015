//! Windows and programs on other machines.
//!
//! A client's stay on a server is a **visit**. It has one [`tunnel`], whose channels lead to the daemon, to runners and
//! to the server's desk, and which outlasts the connections that carry it.

mod client;
mod dial;
mod greeting;
mod porch;
mod relay;
mod ssh;
mod tls;
mod tunnel;
mod visit;

pub use client::{Client, Contact};
pub use dial::{Dial, Route};
pub use greeting::Target;
pub use relay::Host;
pub use tls::{Fingerprint, Identity, Trust, new_token};
pub use visit::{Desks, Gateway};

/// Goes on until its future is dropped.
type Never = std::convert::Infallible;
