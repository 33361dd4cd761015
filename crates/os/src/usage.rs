//! What this process uses of the machine.

use std::{fs, process::Command};

use rustix::process::{Resource, getrlimit};

/// Linux gives times in these ticks, whatever the kernel's own rate.
const TICKS_PER_SECOND: f64 = 100.0;

/// Each is absent where the system does not tell it.
pub struct Usage {
    pub cpu_seconds: Option<f64>,
    pub resident_bytes: Option<u64>,
    pub threads: Option<u64>,
    pub descriptors: Option<usize>,
    pub max_descriptors: Option<u64>,
}

pub fn of_this_process() -> Usage {
    let (cpu_seconds, kibibytes, threads) = if cfg!(target_os = "macos") {
        (ps("time=").and_then(|time| seconds(&time)), ps("rss=").and_then(|size| size.parse().ok()), None)
    } else {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let field = |name: &str| status.split_once(name)?.1.split_whitespace().next()?.parse::<u64>().ok();
        (ticks().map(|ticks| ticks / TICKS_PER_SECOND), field("VmRSS:"), field("Threads:"))
    };
    Usage {
        cpu_seconds,
        resident_bytes: kibibytes.map(|kibibytes| kibibytes * 1024),
        threads,
        // The listing has a descriptor of its own.
        descriptors: fs::read_dir("/dev/fd").ok().map(|open| open.count().saturating_sub(1)),
        max_descriptors: getrlimit(Resource::Nofile).current,
    }
}

/// User and system time are the 12th and 13th fields after the program's name.
fn ticks() -> Option<f64> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2).map(|ticks| ticks.parse::<f64>().ok()).sum()
}

fn ps(column: &str) -> Option<String> {
    let printed = Command::new("/bin/ps").args(["-o", column, "-p", &std::process::id().to_string()]).output().ok()?;
    Some(str::from_utf8(&printed.stdout).ok()?.trim().to_owned())
}

/// `12:03.45`.
fn seconds(time: &str) -> Option<f64> {
    time.split(':').try_fold(0.0, |sum, part| Some(sum * 60.0 + part.parse::<f64>().ok()?))
}
