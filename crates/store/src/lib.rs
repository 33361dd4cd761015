//! Where sessions are kept: in files, or in memory for a run that records nothing.

#[cfg(test)]
mod conformance;
mod files;
mod memory;

pub use files::FileStore;
pub use memory::MemoryStore;
