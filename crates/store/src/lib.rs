//! Where sessions are kept: in files, or in memory for a run that records nothing.

#[cfg(test)]
mod conformance;
mod files;
mod memory;
pub mod relay;

pub use files::FileStore;
pub use memory::MemoryStore;

/// A page that is read backwards ends with the record that takes it past this size. That fills a few screens.
const BACK_BYTES: usize = 128 * 1024;
