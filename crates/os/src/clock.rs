//! Wall-clock time, passed as a value.

use std::time::Duration;

use jiff::{Timestamp, tz::TimeZone};

use crate::Env;

/// A sleep counts no time while the machine is suspended, so a long wait looks at the clock again this often.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);

/// A source of Unix time in milliseconds. It reads `shown` at the real time `real`, and runs `speed` times as fast.
#[derive(Debug, Clone, Copy)]
pub struct Clock {
    real: i64,
    shown: i64,
    speed: u32,
}

impl Clock {
    pub const SYSTEM: Self = Self { real: 0, shown: 0, speed: 1 };
    /// The variables that say what time it is, and where the time zones are.
    pub const VARIABLES: [&str; 2] = ["CINNABAR_TEST_CLOCK", "TZDIR"];

    /// The system's, unless `CINNABAR_TEST_CLOCK` is `REAL,SHOWN,SPEED`, which every process of a test then shares.
    pub fn of(env: &Env) -> Self {
        let read = |text: &str| {
            let mut numbers = text.split(',');
            let (real, shown, speed) = (numbers.next()?, numbers.next()?, numbers.next()?);
            Some(Self {
                real: real.parse().ok()?,
                shown: shown.parse().ok()?,
                speed: speed.parse::<u32>().ok()?.max(1),
            })
        };
        env.get("CINNABAR_TEST_CLOCK").and_then(read).unwrap_or(Self::SYSTEM)
    }

    /// Another machine's, which reads `shown` now.
    pub fn showing(shown: i64) -> Self {
        Self { real: Self::SYSTEM.now(), shown, speed: 1 }
    }

    pub fn now(self) -> i64 {
        self.shown + (Timestamp::now().as_millisecond() - self.real) * i64::from(self.speed)
    }

    pub fn after(self, time: Duration) -> i64 {
        self.now().saturating_add(i64::try_from(time.as_millis()).unwrap_or(i64::MAX))
    }

    pub async fn sleep_until(self, time: i64) {
        while let Ok(left @ 1..) = u64::try_from(time.saturating_sub(self.now())) {
            tokio::time::sleep((Duration::from_millis(left) / self.speed).min(LONGEST_SLEEP)).await;
        }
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

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().or_else(|| {
        let span: jiff::Span = text.to_lowercase().parse().ok()?;
        span.total(jiff::SpanTotal::from(jiff::Unit::Second).days_are_24_hours()).ok()
    });
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a time above zero, such as 90s, 10m or 1h30m")
}
