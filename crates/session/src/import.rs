//! Where an imported conversation came from.

use serde::{Deserialize, Serialize};

use crate::Todo;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Import {
    /// The other agent's name.
    pub agent: String,
    /// The path of its transcript.
    pub source: String,
    /// A digest of each turn and the number of its first record, by which the next import finds what is new.
    pub turns: Vec<(String, u64)>,
    pub todos: Vec<Todo>,
}
