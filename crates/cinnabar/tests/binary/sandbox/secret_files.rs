//! A program that opens one of the project's secret files by itself.

use cinnabar_testkit::Reply;
use serde_json::json;

use super::{IMPLEMENT, each_backend, script};
use crate::{
    host::Host,
    worktrees::git,
    world::{World, has},
};

const TOKEN: &str = "tok-5f1d0c9a7b3e4d2f";
const LOADS: &str = "grep -q PORT api/.env && cat api/.env";

fn plant(world: &World) {
    world.write("api/.env", format!("\u{feff}PORT=8080\r\nAPI_TOKEN={TOKEN}\r\n"));
    world.write("load", LOADS);
}

#[test]
fn it_gets_nothing_to_the_model_until_the_user_agrees() {
    for (world, backend) in each_backend() {
        plant(&world);
        let asking = json!({"command": "bash load", "sandbox": ["api/.env"], "reason": "to start the server"});
        world.server.replies([Reply::bash("bash load"), Reply::call("Bash", asking), Reply::bash("bash load")]);
        let mut host = Host::connect(&world, IMPLEMENT, json!({"holds_asks": true}));
        host.add("go", "next");
        let ask = host.answer("permission/request", json!({"outcome": "allow"}));
        assert_eq!(ask["reason"], "api/.env may hold secrets, which the model would see: to start the server");
        host.row("outcome");
        let last = world.server.last();
        let [before, allowed, after] = last.results()[..] else { panic!("{:?}", last.results()) };
        has(allowed, TOKEN);
        assert_eq!(before, after);
        assert!(!before.contains(TOKEN), "{before}");
        has(before, if backend == "landlock" { "PORT=8080" } else { "The sandbox hides api/.env." });
    }
}

#[test]
fn one_that_appears_later_or_is_moved_is_covered_and_a_rule_that_names_it_lifts_that() {
    for (world, _) in each_backend() {
        world.write("../source", format!("API_TOKEN={TOKEN}"));
        let made = script(&world, "mkdir -p a/b && cp ../source a/b/prod.env");
        let results = world.results_with(IMPLEMENT, [made, Reply::bash("mv a c"), script(&world, "cat c/b/* 2>&1")]);
        assert_eq!(results[..2], ["(no output)"; 2]);
        assert!(!results[2].contains(TOKEN), "{results:?}");
        let flags = [IMPLEMENT, &["--allowed-tools", "Read(*.env)"]].concat();
        has(world.results_with(&flags, [script(&world, "cat c/b/*")]).last().unwrap(), TOKEN);
    }
}

#[test]
fn lines_that_name_it_work_as_judged_and_git_does_not_stage_it() {
    for (world, backend) in each_backend() {
        plant(&world);
        let flags = [IMPLEMENT, &["--allowed-tools", "Bash(cat api/.env)"]].concat();
        let calls = ["echo MORE=1 >> api/.env", "cat api/.env", "git add -A; git diff --cached"].map(Reply::bash);
        let results = world.results_with(&flags, calls);
        has(&results[1], &format!("{TOKEN}\r\nMORE=1"));
        assert!(!results[2].contains(TOKEN), "{results:?}");
        assert_eq!(git(&world, "ls-files api").is_empty(), backend != "landlock");
    }
}

#[test]
fn with_no_sandbox_or_once_it_is_tracked_its_credentials_are_masked() {
    for (world, _) in each_backend() {
        plant(&world);
        let flow = world.results_with(&["--mode", "flow"], [Reply::bash("bash load")]);
        has(flow.last().unwrap(), "PORT=8080\r\n[masked key]");
        git(&world, "add -A");
        git(&world, "commit -qm all");
        let results = world.results_with(IMPLEMENT, [Reply::bash("git status --short; git show | tail -12")]);
        let shown = results.last().unwrap();
        assert!(shown.contains("+[masked key]") && !shown.contains(TOKEN) && !shown.contains(" M "), "{shown}");
    }
}
