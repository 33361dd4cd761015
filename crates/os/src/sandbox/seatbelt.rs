//! A policy as a profile for macOS's `sandbox-exec`, in which the last rule that matches holds.

use std::{ffi::OsString, path::PathBuf, process::Command};

use super::{Policy, policy::Right};

const PROGRAM: &str = "/usr/bin/sandbox-exec";
const BASE: &str = include_str!("seatbelt.sb");
/// Of Unix sockets, only the one that looks names up.
const NETWORK: &str = r#"(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.networkd")
  (global-name "com.apple.trustd.agent"))
"#;

pub fn command(policy: &Policy, program: &str) -> Command {
    let (profile, paths) = profile(policy);
    let mut command = Command::new(PROGRAM);
    for (place, path) in paths.iter().enumerate() {
        command.arg(OsString::from_iter([OsString::from(format!("-DP{place}=")), path.into()]));
    }
    command.args(["-p", &profile, "--", program]);
    command
}

/// Paths are parameters, so that no name can be read as a rule.
fn profile(policy: &Policy) -> (String, Vec<PathBuf>) {
    let (mut text, mut paths) = (BASE.to_owned() + if policy.network { NETWORK } else { "" }, Vec::<PathBuf>::new());
    let mut rule = |action: &str, filter: &str, path: &std::path::Path| {
        let place = paths.iter().position(|known| known == path).unwrap_or_else(|| {
            paths.push(path.to_owned());
            paths.len() - 1
        });
        text += &format!("({action} ({filter} (param \"P{place}\")))\n");
    };
    let layers = policy.layers(|_| true);
    for (path, right) in &layers.0 {
        rule(if *right == Right::Nothing { "deny file-read-data" } else { "allow file-read-data" }, "subpath", path);
        rule(if *right == Right::Write { "allow file-write*" } else { "deny file-write*" }, "subpath", path);
    }
    policy.veiled.iter().for_each(|file| rule("deny file-read-data file-write*", "literal", file));
    let pins: std::collections::BTreeSet<_> = layers.0.iter().flat_map(|(path, _)| layers.way_to(path)).collect();
    pins.into_iter().for_each(|folder| rule("deny file-write-unlink", "literal", folder));
    (text, paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deeper_paths_come_later_and_no_path_is_in_the_text() {
        let paths = |names: &[&str]| names.iter().map(|name| format!("/absent\") /{name}").into()).collect::<Vec<_>>();
        let policy = Policy {
            writable: paths(&["project"]),
            read_only: paths(&["state/overflow"]),
            protected: paths(&["project/.git/config", "elsewhere"]),
            hidden: paths(&["state"]),
            ..Policy::default()
        };
        let (text, parameters) = profile(&policy);
        assert_eq!(parameters, paths(&["project", "project/.git/config", "state", "state/overflow", "project/.git"]));
        let rules = r#"(allow file-read-data (subpath (param "P0")))
(allow file-write* (subpath (param "P0")))
(allow file-read-data (subpath (param "P1")))
(deny file-write* (subpath (param "P1")))
(deny file-read-data (subpath (param "P2")))
(deny file-write* (subpath (param "P2")))
(allow file-read-data (subpath (param "P3")))
(deny file-write* (subpath (param "P3")))
(deny file-write-unlink (literal (param "P4")))
"#;
        assert_eq!(text, format!("{BASE}{rules}"));
        assert!(text.starts_with("(version 1)\n(deny default)") && !text.contains("network"));
        let online = profile(&Policy { network: true, ..policy }).0;
        assert!(online.contains("(allow network-outbound (remote ip)"));
        assert_eq!(online.matches('(').count(), online.matches(')').count());
    }
}
