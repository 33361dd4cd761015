//! Input that was accepted runs exactly once, in its order, whatever happens to the runner.

use cinnabar_testkit::{Fault, Reply, wait_for};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    host::{Host, hello},
    world::{BINARY, World, has, signal},
};

#[test]
fn input_that_a_dead_runner_never_read_runs_as_the_next_turn() {
    let world = World::new();
    world.server.replies([Reply::text("slow").fault(Fault::Hang)]);
    let mut host = Host::connect(&world, &[], json!({}));
    host.add("first", "next");
    wait_for("the request", || world.server.count() == 1);
    [("third", "later"), ("second", "next"), ("never", "next")]
        .into_iter()
        .for_each(|(text, priority)| host.add(text, priority));
    assert_eq!(host.call("queue/withdraw", json!({"id": "never"})), json!({"withdrawn": true, "text": "never"}));
    signal(&host.child, Signal::KILL);
    host.close();
    world.run(&["-c", "--fork", "--ephemeral", "aside"]).ok();
    assert!(!world.server.last().said().contains(&"second"));
    let ran = world.run(&["-c", "--format", "rows", "fourth"]).ok();
    assert_eq!(
        (ran.rows_of("outcome").len(), world.server.last().said()),
        (1, vec!["first", "second", "third", "fourth"])
    );
    let mut host = Host::connect(&world, &["-c"], json!({}));
    assert_eq!(
        host.call("queue/add", json!({"type": "prompt", "content": "x", "id": "second"}))["reason"],
        "duplicate"
    );
    host.close().ok();
}

#[test]
fn under_random_input_and_kills_each_accepted_input_is_taken_once() {
    for seed in 0..4 {
        let (world, mut rng, mut accepted) = (World::new(), fastrand::Rng::with_seed(seed), Vec::new());
        let mut dice = rng.fork();
        world.server.script(move |_| if dice.bool() { Reply::bash("ls").thinking("hm") } else { Reply::text("done") });
        for life in 0..4 {
            let mut host = Host::connect(&world, &["--resume-latest"], json!({}));
            for number in 0..rng.usize(2..12) {
                let (id, priority) =
                    (format!("<{life}.{number}>"), rng.choice(["now", "next", "next", "later"]).unwrap());
                if number > 0 && rng.u8(..5) == 0 {
                    host.call(
                        "queue/add",
                        json!({"type": "shell", "command": format!("echo '{id}' >> marks"), "priority": priority}),
                    );
                    continue;
                }
                host.add(&id, priority);
                let withdrawn = number > 0
                    && rng.u8(..4) == 0
                    && host.call("queue/withdraw", json!({"id": id}))["withdrawn"] == true;
                accepted.push((id, usize::from(!withdrawn)));
            }
            signal(&host.child, Signal::KILL);
            host.close();
        }
        world.run(&["-c", "finish"]).ok();
        let request = world.server.last();
        for (id, times) in accepted {
            assert_eq!(request.said().iter().filter(|said| **said == id).count(), times, "seed {seed}: {id}");
        }
        let marks = std::fs::read_to_string(world.project.join("marks")).unwrap_or_default();
        assert!(marks.lines().all(|mark| marks.matches(mark).count() == 1), "seed {seed}: {marks}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn input_is_synced_before_it_is_accepted() {
    let world = World::new();
    world.server.replies([Reply::text("slow").fault(Fault::Hang)]);
    let traced = ["-f", "-s", "999", "-e", "trace=write,pwrite64,fdatasync", "-o", "../trace", BINARY, "runner"];
    let mut host = Host::over(world.program("strace", &traced));
    host.call("initialize", hello(json!({})));
    host.add("first", "next");
    wait_for("the request", || world.server.count() == 1);
    host.add("WAITING", "later");
    host.call("turn/interrupt", json!({}));
    host.close().ok();
    let trace = world.read("../trace");
    let between = trace.split_once("WAITING").unwrap().1.split_once("accepted").unwrap().0;
    assert!(between.lines().any(|line| line.contains("fdatasync") && line.ends_with("= 0")), "{between}");
}

#[test]
fn rows_on_standard_input_each_get_an_outcome_and_a_bad_one_ends_the_input() {
    let world = World::new();
    let flags = ["--input", "rows", "--format", "json"];
    let prompt = |text| json!({"type": "prompt", "content": text});
    let rows = format!(
        "\u{feff}{}\r\n\r\n{}\r\n{}",
        prompt("one"),
        json!({"type": "shell", "command": "echo hi"}),
        prompt("two")
    );
    let outcomes = world.run_piped(&flags, rows.as_bytes()).ok().rows();
    assert_eq!(
        Vec::from_iter(outcomes.iter().map(|row| json!([row["turn"], row["answer"]]))),
        [json!([1, "done"]), json!([2, "hi"]), json!([3, "done"])]
    );
    has(&world.server.last().said().concat(), "echo hi\n</system-reminder><system-reminder>\nIt printed:\nhi");
    let ran = world
        .run_piped(&flags, format!("{}\nnot json\n{}", prompt("kept"), prompt("dropped")).as_bytes())
        .fails(2, "input row 2");
    assert_eq!((ran.rows().len(), world.server.last().said()), (1, vec!["kept"]));
    assert_eq!((world.run_piped(&flags, b"").ok().stdout, world.ids().len()), (String::new(), 2));
}

#[test]
fn when_the_host_goes_no_waiting_input_starts_and_an_open_ask_interrupts_the_turn() {
    let world = World::new();
    world.server.replies([Reply::bash("touch asked")]);
    let mut host = Host::connect(&world, &[], json!({"holds_asks": true}));
    host.add("first", "next");
    host.until(|message| message["method"] == "permission/request");
    host.call(
        "queue/add",
        json!({"type": "prompt", "content": "shaped", "priority": "later", "schema": {"type": "array"}}),
    );
    host.call("queue/add", json!({"type": "shell", "command": "touch typed", "priority": "later"}));
    host.close().ok();
    assert_eq!((world.server.count(), world.has("typed")), (1, false));
    world.server.replies([Reply::text("[]")]);
    let outcomes = world.run(&["-c", "--format", "json", "plain"]).ok().rows();
    assert_eq!(Vec::from_iter(outcomes.iter().map(|row| row.get("structured"))), [Some(&json!([])), None, None]);
    assert!(world.has("typed") && !world.has("asked"));
}

#[test]
fn an_interrupt_sent_with_its_prompt_finds_the_turn() {
    let world = World::new();
    world.server.replies([Reply::text("slow").fault(Fault::Hang)]);
    let mut host = Host::connect(&world, &[], json!({}));
    let add =
        r#"{"jsonrpc": "2.0", "id": 8, "method": "queue/add", "params": {"type": "prompt", "content": "caf\udce9"}}"#;
    host.send(format!("{add}\n{}", json!({"jsonrpc": "2.0", "id": 9, "method": "turn/interrupt"})));
    assert_eq!(host.row("outcome")["status"], "interrupted");
    host.close().ok();
    world.server.replies([]);
    world.run(&["-c", "again"]).ok();
    assert_eq!(world.server.last().said(), ["caf\u{fffd}", "again"]);
}

#[test]
fn a_folded_prompt_is_acknowledged_and_passes_no_earlier_command() {
    let world = World::new();
    world.server.replies([Reply::bash("touch a"), Reply::default()]);
    let mut host = Host::connect(&world, &[], json!({"holds_asks": true}));
    host.add("first", "next");
    host.row("tool_call");
    host.add("joins", "next");
    host.call("queue/add", json!({"type": "shell", "command": "echo log"}));
    host.add("explain that", "next");
    host.add("withdrawn", "next");
    host.call("queue/withdraw", json!({"id": "withdrawn"}));
    assert_eq!(
        host.call("queue/add", json!({"type": "prompt", "content": "x", "id": "withdrawn"}))["reason"],
        "duplicate"
    );
    host.answer("permission/request", json!({"outcome": "allow"}));
    let acknowledged = host.row("text")["in_reply_to"].take();
    assert_eq!((&acknowledged[0]["id"], acknowledged.get(1)), (&json!("joins"), None));
    assert_eq!([(); 3].map(|()| host.row("outcome")["answer"].take()), ["", "log", "done"]);
    host.close().ok();
}

#[test]
fn changes_that_wait_for_a_turns_end_outlive_a_crash_and_then_give_way() {
    let world = World::new();
    world.server.replies([Reply::bash("touch began; sleep 600")]);
    let mut host = Host::connect(&world, &["--sovereign"], json!({}));
    host.add("go", "next");
    wait_for("the command", || world.has("began"));
    host.call("session/set_effort", json!({"effort": "low"}));
    assert_eq!(host.call("session/set_spawn_switch", json!({"switch": "subagents", "on": false}))["at"], "turn_end");
    host.child.kill().unwrap();
    host.close();
    has(&world.run(&["-c", "/subagents"]).ok().stdout, "Crewmates are off");
    has(&world.run(&["-c", "/effort"]).ok().stdout, "The effort is low");
    world.run(&["-c", "/effort high"]).ok();
    has(&world.run(&["-c", "/effort"]).ok().stdout, "The effort is high");
}
