//! Scripts that direct crewmates.

use std::sync::{Arc, OnceLock};

use cinnabar_testkit::{Fault, Reply, Request, wait_for};
use serde_json::{Value, json};

use super::{cast, heard, hurry, last_of, requests_of};
use crate::{
    host::Host,
    window::ESC,
    world::{World, has},
};

const SCRIPT_PROCESS: &str = "--run-workflow-script";

/// The lead calls Workflow once with `input`, and `agents` plays the rest.
fn direct(world: &World, input: Value, mut agents: impl FnMut(&str, &Request) -> Reply + Send + 'static) {
    cast(world, move |who, results, request| match (who, results) {
        ("go", 0) => Reply::call("Workflow", input.clone()),
        ("go", _) => Reply::text("done"),
        _ => agents(who, request),
    });
}

fn echo(who: &str, _: &Request) -> Reply {
    Reply::text(who.to_uppercase())
}

/// All that the lead has been told.
fn told(world: &World) -> String {
    let lead = last_of(world, "go");
    format!("{}\n{}", lead.results().join("\n"), heard(&lead))
}

fn run_of(host: &mut Host) -> Value {
    let facts = host.call("session/facts", json!({}));
    facts["work"].as_array().unwrap().iter().find(|work| work["kind"] == "workflow").unwrap().clone()
}

#[test]
fn a_script_directs_agents_and_only_its_result_reaches_the_model() {
    let world = World::new();
    let script = "export\u{a0}const  meta = {name: 'survey'}
        phase('Find')
        const schema = {type: 'object', properties: {files: {type: 'array'}}, required: ['files']}
        const {files} = await agent(`list ${args.folder}`, {label: 'lister', schema})
        phase('Read')
        log('reading', files.length)
        const read = await pipeline(files, file => agent(`read ${file}`), (text, file, at) => `${at}${file}:${text.length}`)
        return {read, twice: (await parallel([() => agent('same'), () => agent('same')])).length}";
    direct(&world, json!({"script": script, "name": "survey", "args": {"folder": "src"}}), |who, request| match who {
        _ if heard(request).contains("does not meet") => Reply::text(r#"{"files": ["a", "bb"]}"#),
        _ if who.contains("JSON Schema") && heard(request).contains("list src") => Reply::text("a and bb"),
        _ => echo(who, request),
    });
    let mut host = Host::connect(&world, &[], json!({}));
    host.add("go", "next");
    host.row("outcome");
    let told = told(&world);
    assert_eq!(told.matches(r#"{"read":["0a:6","1bb:7"],"twice":2}"#).count(), 1, "{told}");
    has(&told, "The end of its log:\nreading 2");
    assert!(!told.contains("READ A") && !told.contains("Report from"), "{told}");
    assert_eq!(requests_of(&world, "same").len(), 2);
    assert!(!format!("{:?}", last_of(&world, "same").body).contains("- Workflow"));

    let (run, facts) = (run_of(&mut host), host.call("session/facts", json!({})));
    let phases = run["phases"].as_array().unwrap().iter();
    let phases =
        Vec::from_iter(phases.map(|it| (it["title"].as_str().unwrap(), it["agents"].as_array().unwrap().len())));
    assert_eq!(phases, [("Find", 1), ("Read", 4)]);
    assert_eq!((&run["status"], &run["pulse"]["settled"]), (&json!("finished"), &json!(5)));
    let agents = facts["work"].as_array().unwrap().iter().filter(|work| work["kind"] == "agent");
    let tokens = |agent: &Value, kind: &str| agent[format!("{kind}_tokens")].as_u64().unwrap();
    let fresh: u64 = agents.map(|it| tokens(it, "input") - tokens(it, "cache_read") + tokens(it, "output")).sum();
    assert!(fresh > 0 && run["total_tokens"] == fresh, "{run}");
    let tasks = host.rows.iter().filter(|row| row["task_type"] == "workflow");
    assert_eq!(Vec::from_iter(tasks.map(|row| row["state"].clone())), ["started", "ended"]);
    host.close().ok();
    has(&world.run(&["-c", "/runs"]).ok().stdout, "5 of 5 agents done");
}

#[test]
fn a_bad_script_is_refused_or_ended_with_the_reason() {
    for (script, reason) in [
        ("const a = 1\nreturn (", "Not started: the script does not parse"),
        ("\nthrow new Error('boom')", "has failed: the script threw Error: boom (near line 2)"),
        ("for (;;) try { for (;;) await 0 } catch {}", "computed for more than 5 seconds"),
        ("const all = []; for (;;) all.push(new Uint8Array(1e6))", "more than 64 MiB"),
        ("const f = () => f() + 1; f()", "stack size"),
        ("try { for (;;) agent('x') } catch {}", "more than 1000 times"),
        ("await new Promise(() => {})", "nothing will settle"),
        ("return Date.now()", "has no clock"),
        ("return Math.random()", "has no randomness"),
        ("await import('fs')", "could not load module"),
        ("await agent('x', {modle: 'y'})", "no option modle"),
        ("const a = {}; a.a = a; return a", "circular"),
        (&" ;".repeat(300_000), "are over 512"),
    ] {
        let world = World::new();
        direct(&world, json!({"script": script}), echo);
        let ran = world.run(&["--format", "rows", "go"]).ok();
        has(&told(&world), reason);
        assert_eq!(ran.rows_of("task").is_empty(), told(&world).starts_with("Not started"));
        assert!(!world.log().with_file_name("subagents").exists());
        wait_for("the script's process to end", || world.processes().is_empty());
    }
}

#[test]
fn a_saved_script_runs_by_name_unless_the_switch_is_off() {
    let world = World::new();
    world.write(".claude/workflows/Greet.JS", "\u{feff}const who = args.who\r\nreturn agent(`hi ${who}`) // last\r\n");
    direct(&world, json!({"name": "greet", "script": "", "args": {"who": "you"}}), echo);
    world.run(&["go"]).ok();
    has(&told(&world), "\nHI YOU");
    has(&world.run(&["-c", "/workflows off"]).ok().stdout, "Workflows are off now.");
    direct(&world, json!({"name": "nope"}), echo);
    world.run(&["go"]).ok();
    has(&told(&world), "no workflow named nope; there are greet");
    world.user_settings(json!({"crew": {"workflows": false}}));
    world.run(&["go"]).ok();
    has(&told(&world), "Workflow is switched off");
}

#[test]
fn failures_are_counted_and_the_guard_judges_each_launch() {
    let world = World::new();
    let script = "return [await agent('bad'), await agent('fine'), await agent('far', {cwd: args.far}),
        await agent('odd', {subagent_type: 'nobody'}), await agent('near', {cwd: args.far})]";
    direct(&world, json!({"script": script, "args": {"far": world.root}}), |who, request| match who {
        "bad" => Reply::error(400, "no good"),
        _ => echo(who, request),
    });
    let mut host = Host::connect(&world, &[], json!({"holds_asks": true}));
    host.add("go", "next");
    for outcome in ["deny", "allow"] {
        has(host.answer("permission/request", json!({"outcome": outcome}))["reason"].as_str().unwrap(), "outside");
    }
    host.row("outcome");
    has(&told(&world), "[null,\"FINE\",null,null,\"NEAR\"]\n\n3 agents failed. The first was bad (");
    has(&told(&world), "no good");
    let agents = run_of(&mut host)["phases"][0]["agents"].take();
    assert_eq!(agents[2]["error"], "refused by the user");
    has(agents[3]["error"].as_str().unwrap(), "no role named nobody");
    assert!(requests_of(&world, "far").is_empty());
}

#[test]
fn a_killed_run_replays_its_journal_in_the_order_of_arrival() {
    let (world, cue) = (World::new(), Arc::new(OnceLock::new()));
    let script = "const order = []
        await parallel(['slow', 'quick'].map(name => async () => { order.push(await agent(name)); await agent(`after ${name}`) }))
        return agent(`last ${order}`)";
    direct(&world, json!({"script": script}), move |who, request| match who {
        "slow" => echo(who, request).after(&cue),
        "after quick" => {
            cue.get_or_init(|| ());
            echo(who, request)
        }
        "last QUICK,SLOW" if !heard(request).contains("restarted") => Reply::text("hm").fault(Fault::Hang),
        _ => echo(who, request),
    });
    let mut child = world.spawn(&["go"]);
    wait_for("the last agent", || !requests_of(&world, "last QUICK,SLOW").is_empty());
    assert_eq!(world.in_role(SCRIPT_PROCESS).len(), 1);
    child.kill().unwrap();
    child.wait().unwrap();
    wait_for("the script's process to end", || world.in_role(SCRIPT_PROCESS).is_empty());
    world.run(&["-c", "and?"]).ok();
    assert_eq!(told(&world).matches("\nLAST QUICK,SLOW").count(), 1, "{}", told(&world));
    assert_eq!(["slow", "quick", "after slow", "after quick"].map(|who| requests_of(&world, who).len()), [1; 4]);
    assert_eq!(std::fs::read_dir(world.log().with_file_name("subagents")).unwrap().count(), 5);
}

#[test]
fn the_result_comes_once_whenever_the_runner_is_killed() {
    for seed in 0..4 {
        let (world, mut rng) = (World::new(), fastrand::Rng::with_seed(seed));
        let script = "return `<${await pipeline([...'abcd'], it => agent(it), it => agent(it + 'x'))}>`";
        cast(&world, move |who, _, request| match who {
            "go" if request.results().iter().any(|result| result.contains("run id")) => Reply::text("done"),
            "go" => Reply::call("Workflow", json!({"script": script})),
            _ => echo(who, request),
        });
        loop {
            let (mut child, goal) = (world.spawn(&["--resume-latest", "go"]), world.server.count() + rng.usize(1..7));
            while world.server.count() < goal && child.try_wait().unwrap().is_none() {
                std::thread::yield_now();
            }
            (0..rng.u32(..3000)).for_each(|_| std::thread::yield_now());
            child.kill().unwrap();
            if let Some(code) = child.wait().unwrap().code() {
                break assert_eq!(code, 0, "seed {seed}");
            }
        }
        assert_eq!(told(&world).matches("<AX,BX,CX,DX>").count(), 1, "seed {seed}: {}", told(&world));
        assert_eq!(std::fs::read_dir(world.log().with_file_name("subagents")).unwrap().count(), 8, "seed {seed}");
    }
}

#[test]
fn a_run_is_paused_stopped_and_resumed_by_its_host() {
    let (world, cue) = (World::new(), Arc::new(OnceLock::new()));
    let held = Arc::clone(&cue);
    direct(
        &world,
        json!({"script": "return await agent('one') + await agent('two')"}),
        move |who, request| match who {
            "one" => echo(who, request).after(&held),
            _ => echo(who, request),
        },
    );
    let mut host = Host::connect(&world, &[], json!({}));
    host.add("go", "next");
    host.until(|message| message["params"]["state"] == "waiting");
    wait_for("the first agent", || requests_of(&world, "one").len() == 1);
    host.call("session/pause_gate", json!({"paused": true}));
    cue.set(()).unwrap();
    while host.call("session/pause_gate", json!({"paused": true}))["parked"] != 1 {}
    let run = json!({"agent_id": run_of(&mut host)["id"]});
    has(host.error("agent/resume", run.clone())["message"].as_str().unwrap(), "still running");
    let stopped = host.call("agent/stop", run.clone());
    assert_eq!(stopped, json!({"receipt": "applied", "kind": "workflow", "status": "stopped"}));
    host.call("session/pause_gate", json!({"paused": false}));
    host.row("outcome");
    has(&told(&world), "was stopped by the user");
    assert!(requests_of(&world, "two").is_empty());

    host.call("agent/resume", run.clone());
    host.row("outcome");
    ["has been resumed by the user", "\nONETWO"].iter().for_each(|news| has(&told(&world), news));
    has(host.error("agent/resume", run)["message"].as_str().unwrap(), "has finished");
    assert_eq!(["one", "two"].map(|who| requests_of(&world, who).len()), [1, 1]);
}

#[test]
fn a_mended_script_keeps_finished_work_and_tries_failures_again() {
    let world = World::new();
    let script = "const both = [await agent('sound'), await agent('flaky')]; return both.jion('+')";
    cast(&world, move |who, results, request| match (who, results) {
        ("go", 0) => Reply::call("Workflow", json!({"script": script})),
        ("go", 1) if heard(request).contains("has failed") => {
            let id = &request.results()[0].split_once("run id ").unwrap().1[..36];
            Reply::call("Workflow", json!({"resumeFromRunId": id, "script": script.replace("jion", "join")}))
        }
        ("flaky", _) if request.said().len() == 1 => Reply::error(400, "no good"),
        _ => echo(who, request),
    });
    world.run(&["go"]).ok();
    has(&told(&world), "\nSOUND+FLAKY");
    assert_eq!((requests_of(&world, "sound").len(), told(&world).matches("1 agent failed").count()), (1, 1));
}

#[test]
fn an_agent_that_stalls_is_resumed_and_one_that_is_pinged_is_not() {
    let mut world = World::new();
    hurry(&mut world, 300);
    let script = "agent('pinged'); return agent('silent')";
    direct(&world, json!({"script": script}), |who, request| match who {
        "pinged" => Reply::text("hm").fault(Fault::Ping),
        _ if heard(request).matches("no progress for fifteen minutes").count() == 2 => Reply::text("BACK"),
        _ => Reply::text("hm").fault(Fault::Hang),
    });
    world.run(&["go"]).ok();
    has(&told(&world), "\nBACK");
    assert_eq!(["silent", "pinged"].map(|who| requests_of(&world, who).len()), [3, 1]);
    has(&world.run(&["-c", "/crewmates"]).ok().stdout, "its workflow had ended");
}

#[test]
fn the_runs_board_pauses_one_run_while_the_lead_goes_on_and_clears_it() {
    let (world, cue) = (World::new(), Arc::new(OnceLock::new()));
    let held = Arc::clone(&cue);
    let script = "return await agent('one') + await agent('two')";
    direct(&world, json!({"script": script}), move |who, request| match who {
        "one" => echo(who, request).after(&held),
        _ => echo(who, request),
    });
    let window = world.chat(&["--sovereign"]);
    window.say("go", "done");
    wait_for("the first agent", || requests_of(&world, "one").len() == 1);
    window.send("/runs").shows("p pause it").press("p").row(&["workflow", "paused"]);
    cue.set(()).unwrap();
    window.row(&["two", "paused"]).press(ESC).hides("p pause it").send("and now?");
    wait_for("the lead's answer", || requests_of(&world, "go").len() == 3);
    assert!(requests_of(&world, "two").is_empty());

    window.send("/runs").shows("p pause it").press("r").row(&["workflow", "finished"]);
    wait_for("the result", || told(&world).contains("\nONETWO"));
    window.press("c").shows("script is cleared");
}

#[test]
fn a_scripts_launches_pass_the_tool_hooks() {
    let world = World::new();
    let before = r#"line=$(cat); case $line in
        *'"prompt":"banned"'*) echo 'Not that one.' >&2; exit 2 ;;
        *'"prompt":"vague"'*) echo '{"input": {"description": "d", "prompt": "exact"}}' ;;
    esac"#;
    let hook = |run: &str| json!([{"match": "Agent", "run": run}]);
    world
        .user_settings(json!({"events": {"hooks": {"tool.before": hook(before), "tool.after": hook("cat >> after")}}}));
    direct(&world, json!({"script": "return [await agent('banned'), await agent('vague')]"}), echo);
    world.run(&["--sovereign", "go"]).ok();
    [r#"[null,"EXACT"]"#, "Not that one."].iter().for_each(|part| has(&told(&world), part));
    assert_eq!(world.read("after").lines().count(), 1);
    has(&world.read("after"), "exact");
}
