//! The Bash tool, and the processes that it leaves.

use cinnabar_testkit::{Reply, wait_for};
use rustix::process::Signal;
use serde_json::json;

use crate::world::{KEY, World, finish, has, signal};

const STUBBORN: &str = "(trap '' TERM HUP; setsid bash -c 'touch started; while :; do sleep 1; done' &); until [ -e started ]; do sleep 0.01; done";

fn background(command: &str) -> Reply {
    Reply::call("Bash", json!({"command": command, "run_in_background": true}))
}

#[test]
fn a_command_reports_its_output_and_how_it_ended() {
    let commands = [
        "echo out; echo err >&2",
        "echo no; exit 3",
        "kill -9 $$",
        "cat; echo \"$0 $#\"",
        "if",
        "cat <<E\n'a' \\\\ 語\nE",
    ];
    let results = World::new().results(commands.map(Reply::bash));
    assert_eq!(results[..4], ["out\nerr", "no\n[exit code 3]", "[killed by signal 9]", "bash 0"]);
    has(&results[4], "syntax error");
    assert_eq!(results[5], "'a' \\ 語");
}

#[test]
fn the_folder_carries_over_between_calls_and_runs_until_it_is_gone() {
    let world = World::new();
    world.write("a b/file", "inside");
    let results = world.results([
        Reply::bash("export A=1; cd 'a b'; exit 1"),
        Reply::bash("echo [$A]"),
        Reply::call("Read", json!({"file_path": "file"})),
    ]);
    has(&results[0], "[the current folder is now");
    assert_eq!(results[1..], ["[]", "1\tinside"]);
    let results = world.results_with(&["-c"], ["cat file; rm -r \"$PWD\"", "touch stray", "pwd"].map(Reply::bash));
    has(&results[3], "inside");
    has(&results[4], "Not run: the current folder");
    assert_eq!((&results[5][..], world.has("stray")), (world.project.to_str().unwrap(), false));
}

#[test]
fn a_timeout_ends_the_command_and_all_below_it() {
    let world = World::new();
    let slow = json!({"command": "echo so far; trap '' TERM; setsid sleep 600 & echo $! > pid; wait", "timeout": 1000});
    let results = world
        .results([Reply::call("Bash", slow), Reply::bash("while kill -0 $(cat pid) 2>/dev/null; do sleep 0.01; done")]);
    assert_eq!(
        results,
        ["so far\n[timed out after 1s; give a longer timeout, or use run_in_background]", "(no output)"]
    );
}

#[test]
fn long_output_keeps_its_head_and_tail_and_the_model_can_read_the_rest() {
    let world = World::new();
    world.server.script(|request| match request.results()[..] {
        [] => Reply::bash("seq 100000"),
        [long] => Reply::call(
            "Read",
            json!({"file_path": long.split(' ').find(|word| word.ends_with(".txt")), "offset": 50_000, "limit": 1}),
        ),
        _ => Reply::text("done"),
    });
    world.run(&["go"]).ok();
    let request = world.server.last();
    let [long, middle] = request.results()[..] else { panic!("{request:?}") };
    assert!(long.starts_with("1\n2\n") && long.ends_with("\n99999\n100000") && long.len() < 31_000);
    assert!(middle.starts_with("50000\t50000\n"), "{middle}");
}

#[test]
#[cfg(target_os = "linux")]
fn memory_stays_fixed_however_much_a_command_prints() {
    let world = World::new();
    world.server.replies([Reply::bash("head -c 300000000 /dev/zero | tr '\\0' x")]);
    world.run_limited("-d 100000", &["--sovereign", "go"]).ok();
    has(world.server.last().results()[0], "[299970000 bytes left out.");
}

#[test]
fn a_background_shell_reports_once_when_it_ends() {
    let world = World::new();
    world.server.script(|request| match request.results().len() {
        0 => background("until [ -e go ]; do sleep 0.01; done; echo finished; exit 4"),
        _ if request.said().len() == 1 => Reply::bash("touch go"),
        _ => Reply::text("done"),
    });
    world.run(&["--sovereign", "go"]).ok();
    world.run(&["-c", "again"]).ok();
    let request = world.server.last();
    let ["go", note, "again"] = request.said()[..] else { panic!("{:?}", request.said()) };
    has(note, "has ended: exit code 4");
    has(note, "ends:\nfinished");
}

#[test]
fn nothing_outlives_a_run_that_ends_and_the_next_run_is_told() {
    let world = World::new();
    world.results([background("sleep 600"), Reply::bash(STUBBORN)]);
    assert_eq!(world.processes(), [""; 0]);
    world.run(&["-c", "again"]).ok();
    has(&world.server.last().said().concat(), "`sleep 600` was stopped when the last run ended");
}

#[test]
#[cfg(target_os = "linux")]
fn nothing_outlives_a_run_that_is_killed() {
    let world = World::new();
    world.server.replies([Reply::bash(&format!("{STUBBORN}; sleep 600"))]);
    let child = world.spawn(&["--sovereign", "go"]);
    wait_for("the grandchild", || world.has("started"));
    assert!(world.processes().iter().any(|command| command.contains("while :")));
    signal(&child, Signal::KILL);
    finish(child);
    wait_for("every process to end", || world.processes().is_empty());
}

#[test]
fn a_session_goes_on_after_its_reaper_is_killed() {
    let results = World::new().results(["kill -9 $PPID", "echo alive"].map(Reply::bash));
    has(&results[0], "check what the command did");
    assert_eq!(results[1], "alive");
}

#[test]
fn keys_reach_no_command_no_log_and_no_model() {
    let world = World::new();
    world.write(".env", format!("KEY={KEY}\nOTHER=1\n"));
    let rewrite = Reply::call("Write", json!({"file_path": ".env", "content": "KEY=[masked key]\nOTHER=2\n"}));
    let flood = "for n in $(seq 3000); do cat .env; done";
    world.server.replies([
        Reply::bash("env | grep -c _API_KEY"),
        Reply::call("Read", json!({"file_path": ".env"})),
        rewrite,
        Reply::bash(flood),
    ]);
    world.run(&["--sovereign", &format!("my key is {KEY}")]).ok();
    let request = world.server.last();
    assert_eq!(request.results()[..2], ["0\n[exit code 1]", "1\tKEY=[masked key]\n2\tOTHER=1"]);
    has(request.results()[2], "Not written");
    assert!(!request.body.to_string().contains(&KEY[..10]));
    assert_eq!(world.program("grep", &["-r", &KEY[..10], "../home"]).output().unwrap().status.code(), Some(1));
}
