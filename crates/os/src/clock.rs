//! Wall-clock time, passed as a value.

use jiff::{Timestamp, tz::TimeZone};

/// A source of Unix time in milliseconds.
#[derive(Debug, Clone, Copy)]
pub struct Clock(pub fn() -> i64);

impl Clock {
    pub const SYSTEM: Self = Self(|| Timestamp::now().as_millisecond());

    pub fn now(self) -> i64 {
        (self.0)()
    }
}

fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

/// `2027-01-02T14:30:05.123Z`.
pub fn rfc3339(millis: i64) -> String {
    format!("{:.3}", timestamp(millis))
}

/// `2027-01-02`, in UTC.
pub fn date(millis: i64) -> String {
    timestamp(millis).strftime("%F").to_string()
}

/// `2027-01-02 15:30`, in the machine's time zone.
pub fn local(millis: i64) -> String {
    timestamp(millis).to_zoned_datetime(TimeZone::system()).strftime("%F %R").to_string()
}
