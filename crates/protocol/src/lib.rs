//! The types that cross Cinnabar's boundary: what a run prints and what its options mean.

mod choice;
mod id;
mod outcome;
pub mod row;
mod usage;

pub use choice::{Effort, Mode, ReasoningMode};
pub use id::{MessageId, SessionId, TurnId};
pub use outcome::{Denial, ErrorClass, Failure, Outcome, Status, Stop};
pub use row::{Envelope, Row};
pub use usage::{ModelUsage, Usage};
