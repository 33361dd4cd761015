//! How much of a file the model knows.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sight {
    /// Of the whole file, when the model last read or wrote it.
    pub digest: String,
    /// The numbers of the lines that it has not been shown, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<Range<usize>>,
}

impl Sight {
    /// Pages of one content add up.
    pub(crate) fn after(&self, earlier: Option<&Self>) -> Self {
        let Some(earlier) = earlier.filter(|earlier| earlier.digest == self.digest) else { return self.clone() };
        let pairs = self.unread.iter().flat_map(|own| earlier.unread.iter().map(move |other| (own, other)));
        let shared = pairs.map(|(own, other)| own.start.max(other.start)..own.end.min(other.end));
        Self { digest: self.digest.clone(), unread: shared.filter(|lines| !lines.is_empty()).collect() }
    }
}
