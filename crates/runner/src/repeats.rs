//! Noticing an agent that repeats a failing call.

use std::collections::{HashMap, HashSet};

use cinnabar_session::{Call, text};

pub const WARN_AT: u32 = 3;
pub const STOP_AT: u32 = 5;

/// Counts how often each call has failed since anything new last succeeded. Running a failing test after each edit is
/// therefore no loop, and alternating it with the same read is one.
#[derive(Default)]
pub struct Repeats {
    /// How many steps each call has failed in, and the last of them.
    failures: HashMap<String, (u32, u32)>,
    successes: HashSet<String>,
}

impl Repeats {
    /// Returns in how many steps this call has now failed.
    pub fn note(&mut self, call: &Call, step: u32, succeeded: bool) -> u32 {
        let mut input = call.input();
        input.shift_remove("description");
        input.sort_keys();
        let key = text::digest(format!("{} {}", call.name, serde_json::Value::from(input)).as_bytes());
        if succeeded {
            self.failures.remove(&key);
            if self.successes.insert(key) {
                self.failures.clear();
            }
            return 0;
        }
        // Within one step the model has not seen the failure yet.
        let (count, last) = self.failures.entry(key).or_default();
        *count += u32::from(std::mem::replace(last, step) != step);
        *count
    }
}
