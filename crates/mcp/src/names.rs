//! Tool names that every provider takes. Each depends on its server's name and its own alone, so it never changes.

use cinnabar_session::text;

const MAX_CHARS: usize = 64;
/// Leaves a tool at least 17 characters.
const SERVER_CHARS: usize = 40;
const HASH_CHARS: usize = 8;

/// `mcp__<server>__`, which starts no other server's prefix.
pub(crate) fn prefix(server: &str) -> String {
    // Else server `a__b` with tool `c` would meet server `a` with tool `b__c`.
    let is_ambiguous = server.contains("__") || server.ends_with('_');
    if fits(server, SERVER_CHARS) && !is_ambiguous {
        return format!("mcp__{server}__");
    }
    format!("mcp__{}__", marked(server, SERVER_CHARS).replace("__", "_-"))
}

pub(crate) fn registered(server: &str, tool: &str) -> String {
    let prefix = prefix(server);
    let room = MAX_CHARS - prefix.len();
    if fits(tool, room) { prefix + tool } else { prefix + &marked(tool, room) }
}

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn fits(name: &str, room: usize) -> bool {
    (1..=room).contains(&name.len()) && name.chars().all(is_allowed)
}

/// As much of the name as there is room for, and a hash that tells it from others that would read the same.
fn marked(name: &str, room: usize) -> String {
    let kept: String = name.chars().map(|c| if is_allowed(c) { c } else { '_' }).take(room - HASH_CHARS - 1).collect();
    format!("{kept}-{}", &text::digest(name.as_bytes())[..HASH_CHARS])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::{fits, prefix, registered};

    #[test]
    fn awkward_names_fit_and_stay_apart() {
        let (long, longer) = ("x".repeat(80), "x".repeat(81));
        let names = ["a", "a_", "_a", "a__b", "a___b", "a_b", "a.b", "a b", "b", "b__a", "語", "", &long, &longer];
        let mut seen = BTreeSet::new();
        for (server, tool) in names.iter().flat_map(|server| names.map(|tool| (*server, tool))) {
            let name = registered(server, tool);
            assert!(fits(&name, 64), "{name}");
            let owners: Vec<_> = names.into_iter().filter(|other| name.starts_with(&prefix(other))).collect();
            assert_eq!(owners, [server]);
            assert!(seen.insert(name));
        }
        assert_eq!(registered("git-hub", "list_issues"), "mcp__git-hub__list_issues");
    }
}
