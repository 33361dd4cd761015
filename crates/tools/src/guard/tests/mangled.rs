//! Rules and shell lines that no one meant to write.

use cinnabar_protocol::Mode::{Apollo, Default, Flow, Sovereign};
use cinnabar_session::Rule;
use cinnabar_testkit::fuzz;

use super::{JOINS, world};
use crate::guard::{Guard, Verdict};

#[test]
fn a_mangled_rule_is_refused_or_reads_back_the_same_and_only_ever_denies() {
    let samples = [
        "Bash(git push *), Read(src/**/*.{rs,md}), mcp__notes",
        "Bash(echo 'a b' \"$c\":*)",
        "Edit(~/notes/[a-z]?/)",
        "Read(./secret/**)",
        "WebFetch(domain:*.example.com)",
        "Skill(release*)",
    ];
    let mut world = world(Default, &[]);
    for list in fuzz::text(400, &samples) {
        for rule in Rule::split(&list).filter_map(|text| Rule::parse(text, "test").ok()) {
            assert_eq!(Rule::parse(&rule.to_string(), "test").as_ref(), Ok(&rule));
            let zones = world.guard.zones.clone();
            let Ok(guard) = Guard::new(Default, zones, &[], &[], &[rule]) else { continue };
            world.guard = guard;
            for call in ["Edit src/a.rs", "cat src/a.rs secret/* && git push -f", "Read ../other/file"] {
                assert_ne!(world.judge(call), Verdict::Allow, "{call}");
            }
        }
    }
}

#[test]
fn a_mangled_line_gets_a_verdict_and_hides_no_command_before_it() {
    let more = ["git -C src log -n1 'a'* 2>&1 | sed -n 1p >out", "find . -name a -exec cat {} + && cd ~ && rm -r a"];
    let samples = Vec::from_iter(JOINS.iter().chain(&more).map(|line| line.replace("CMD", "cat src/*.rs")));
    let (denying, others) = (world(Sovereign, &["-Bash(touch *)"]), [Default, Flow, Apollo].map(|it| world(it, &[])));
    // A line that names the root would have the guard look through the whole machine.
    let is_local = |line: &str| !line.split("src/").any(|part| part.contains('/') || part.contains(".."));
    for line in fuzz::text(400, &samples).filter(|line| is_local(line)) {
        others.iter().for_each(|world| drop(world.judge(&line)));
        assert!(matches!(denying.judge(&format!("touch marker\n{}", *line)), Verdict::Deny { .. }));
    }
}
