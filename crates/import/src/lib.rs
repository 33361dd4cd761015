//! Other agents' sessions, as records.
