//! What Cinnabar asks of the operating system. Every Unix-only call lives here.

pub mod browser;
pub mod build;
pub mod clock;
pub mod endpoint;
mod env;
pub mod file;
pub mod git;
mod home;
pub mod http;
pub mod keyboard;
pub mod lock;
pub mod machine;
pub mod node;
pub mod path;
pub mod process;
pub mod sandbox;
mod scratch;
pub mod screen;
pub mod signal;
pub mod socket;
pub mod stdio;
pub mod terminal;
pub mod usage;
pub mod watch;

pub use clock::Clock;
pub use env::Env;
pub use home::{Database, Home};
pub use scratch::Scratch;
