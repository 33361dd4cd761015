//! `cinnabar debug`: a separate session that can read one other, and do nothing else.

mod reporting;
mod views;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use cinnabar_testkit::{Reply, wait_for};
use serde_json::{Value, json};

use crate::{
    host::Host,
    window::ESC,
    world::{GPT, World, finish, has},
};

const TARGET: &str = "01900000-aaaa-7000-8000-000000000001";
const HANDLE: &str = "01900000-aaa";

fn inspect(input: Value) -> Reply {
    Reply::call("InspectSession", input)
}

fn busy(status: u16, message: &str) -> Reply {
    Reply::error(status, message).header("retry-after-ms", "1")
}

fn with_target() -> World {
    let world = World::new();
    world.run(&["--session-id", TARGET, "hello"]).ok();
    world
}

/// Has a debugger make each call, and returns what it was told.
fn told(world: &World, calls: impl IntoIterator<Item = Reply>) -> Vec<String> {
    world.server.replies(calls);
    assert_eq!(world.cinnabar(&["debug", HANDLE]).ok().stdout, "done\n");
    world.server.last().results().into_iter().map(str::to_owned).collect()
}

/// For each input, the heading and then the rows.
fn pages<const N: usize>(world: &World, inputs: [Value; N]) -> [Vec<Value>; N] {
    let lines = |page: &String| page.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    Vec::from_iter(told(world, inputs.map(inspect)).iter().map(lines)).try_into().unwrap()
}

/// Every file of the target, with its bytes and the time of its last change.
fn files(world: &World) -> BTreeMap<PathBuf, (Vec<u8>, SystemTime)> {
    fn below(path: &Path) -> BTreeMap<PathBuf, (Vec<u8>, SystemTime)> {
        match fs::read_dir(path) {
            Ok(entries) => entries.flat_map(|entry| below(&entry.unwrap().path())).collect(),
            Err(_) => [(path.into(), (fs::read(path).unwrap(), path.metadata().unwrap().modified().unwrap()))].into(),
        }
    }
    below(&world.sessions_folder().join(TARGET))
}

#[test]
fn the_cause_of_a_failed_run_is_reached_and_the_target_keeps_its_bytes() {
    for world in World::each_dialect() {
        let refusal = Reply::error(400, "tool_use ids must be unique, says http://gateway.test/v1");
        world.server.replies([Reply::bash("cat absent.toml"), busy(529, "overloaded"), refusal]);
        let flags = ["--session-id", TARGET, "--block-tools", "Bash(rm *)", "--max-turns", "9", "--format", "json"];
        world.run(&[&flags[..], &["deploy it"]].concat()).ends("failed", "invalid_request");
        let before = files(&world);

        let [status, transcript, network, activity, performance, manifest] =
            ["status", "transcript", "network", "activity", "performance", "manifest"].map(|it| json!({"view": it}));
        let [status, transcript, network, activity, performance, manifest] =
            pages(&world, [status, transcript, network, activity, performance, manifest]);
        let run = &status[0]["latest_run"];
        assert_eq!([&run["outcome"], &run["error"]["class"]], ["failed", "invalid_request"]);
        has(run["error"]["message"].as_str().unwrap(), "tool_use ids must be unique");
        assert_eq!(run["counters"]["failed_attempts"], json!({"invalid_request": 1, "server": 1}));
        assert_eq!([&status[0]["available"], &status[0]["complete"], &status[0]["live"]], [true, true, false]);

        let kinds =
            |page: &[Value]| Vec::from_iter(page[1..].iter().map(|row| row["kind"].as_str().unwrap())).join(" ");
        assert_eq!(kinds(&transcript), "prompt reply result run_ended");
        assert_eq!(transcript[3]["tool"], "Bash");
        has(transcript[3]["text"].as_str().unwrap(), "absent.toml: No such file");
        let steps = "prompt runner_started step call_started call_ended attempt_failed attempt_failed run_ended";
        assert_eq!(kinds(&activity), format!("created configured {steps}"));
        assert_eq!(kinds(&performance), "step call attempt_failed attempt_failed");
        assert_eq!(performance[0]["lifetime"]["retry_waits_ms"], 1);
        assert_eq!(kinds(&manifest), "created configured runner_started briefed");
        assert_eq!([&manifest[3]["rules"]["deny"], &manifest[3]["max_steps"]], [&json!(["Bash(rm *)"]), &json!(9)]);
        assert_eq!(manifest[4]["tools"][0], "Bash");

        let attempt = |row: &Value| json!([row["class"], row["http_status"], row["decision"]]);
        assert_eq!(attempt(&network[1]), json!(["server", 529, {"retry": {"delay_ms": 1}}]));
        assert_eq!(attempt(&network[2]), json!(["invalid_request", 400, "not_retryable"]));
        for raw in ["overloaded", "unique", "http://", "deploy", "absent.toml"] {
            assert!(!json!(network).to_string().contains(raw), "{raw}");
        }
        assert!(files(&world) == before && world.ids().len() == 2);
    }
}

#[test]
fn a_live_target_is_read_without_being_disturbed() {
    let (world, cue) = (World::new(), Arc::default());
    world.server.replies([busy(500, "down"), Reply::text("at last").after(&cue)]);
    let running = world.spawn(&["--session-id", TARGET, "wait"]);
    wait_for("the second attempt", || world.server.count() == 2);
    let before = files(&world);
    let [status, network] = pages(&world, [json!({"view": "status"}), json!({"view": "network"})]);
    assert_eq!([&status[0]["live"], &status[0]["complete"]], [true, false]);
    assert_eq!([&status[0]["latest_run"]["outcome"], &network[1]["class"]], ["no end is recorded yet", "server"]);
    assert!(files(&world) == before);
    cue.set(()).unwrap();
    assert_eq!(finish(running).ok().stdout, "at last\n");
}

#[test]
fn the_target_can_be_resumed_and_deleted_under_an_open_debugger() {
    let world = with_target();
    let window = world.window(&["debug", TARGET]);
    window.shows("done");
    world.run(&["-r", TARGET, "again"]).ok();
    world.cinnabar(&["sessions", "delete", TARGET, "--yes"]).ok();
    world.server.replies([inspect(json!({"view": "status"})), Reply::text("it is gone")]);
    window.say("and now?", "it is gone");
    has(world.server.last().results()[0], r#""available":false"#);
}

#[test]
fn the_first_turn_is_in_order_and_a_prompt_replaces_only_the_objective() {
    let world = with_target();
    let ran = world.cinnabar(&["debug", TARGET]).ok();
    has(&ran.stderr, "prompts, model output, tool arguments and results, paths and secrets");
    let usual = world.server.last().said().join("\n");
    let parts =
        ["Objective: Find out", "status view", "transcript view", "`before`", "Likely cause", "<debugger-runtime>"];
    assert!(parts.map(|part| usual.find(part).expect(part)).is_sorted() && usual.ends_with("</debugger-runtime>"));
    has(&usual, "\ntransport: in-process\n");

    let ran = world.cinnabar(&["debug", TARGET, "--prompt", "/clear or !ls?", "--format", "json", "--model", GPT]).ok();
    let focused = world.server.last().said().join("\n");
    assert_eq!(focused.split_once('\n'), Some(("Objective: /clear or !ls?", usual.split_once('\n').unwrap().1)));
    world.run(&["-r", ran.outcome()["session_id"].as_str().unwrap(), "and then?"]).ok();
    assert_eq!(world.server.last().said().last(), Some(&"and then?"));
}

#[test]
fn a_target_is_a_whole_id_or_a_handle_that_fits_one_session() {
    let (world, twin) = (with_target(), TARGET.replace("0001", "0002"));
    let refused = |target: &str, code, why: &str| {
        let (before, ran) = (world.ids(), world.cinnabar(&["debug", target]));
        assert_eq!((ran.code, world.ids()), (Some(code), before));
        has(&ran.stderr, why);
    };
    world.run(&["--title", HANDLE, "a title does not outrank a handle"]).ok();
    assert_eq!(pages(&world, [json!({"view": "status"})])[0][0]["id"], TARGET);
    refused(&twin, 1, &format!("there is no session {twin}"));
    refused(&format!("#{HANDLE}"), 1, "no session is named");
    refused("%2D\x1b]0;x\x07", 1, "no session is named");
    refused(" ", 2, "by its id or its handle");
    world.run(&["--session-id", &twin, "twin"]).ok();
    refused(HANDLE, 1, "give the whole id that /session shows");
    world.cinnabar(&["debug", &twin.to_uppercase()]).ok();

    let window = world.window(&["debug", HANDLE]);
    assert_eq!(window.closes(), Some(1));
    window.shows("fits more than one session");
}

#[test]
fn a_debug_session_has_nothing_else_however_it_comes_back() {
    let world = with_target();
    world.user_settings(json!({"events": {"hooks": {"turn.start": [{"run": "touch hooked"}]}}}));
    world.write("AGENTS.md", "a project's instruction");
    world.write(".cinnabar/skills/ship/SKILL.md", "---\ndescription: Ships it\n---\nbody");
    let server = json!({"mcpServers": {"s": {"command": "touch", "args": ["served"]}}}).to_string();
    world.write("../home/.config/cinnabar/mcp.json", &server);
    let id = world.cinnabar(&["debug", TARGET, "--format", "json"]).ok().outcome()["session_id"].take();
    let id = id.as_str().unwrap();

    let wider = ["--toolset", "Bash", "--mcp", &server, "--agent", "cinnabar-scout", "--worktree", "w"];
    for flags in [&[][..], &["--fork"], &wider] {
        let calls =
            Reply::bash("touch ran").and_call("Read", json!({"file_path": "AGENTS.md"})).and_call("Agent", json!({}));
        let results = world.results_with(&[&["--sovereign", "-r", id], flags].concat(), [calls]);
        assert!(results.len() >= 3 && results.iter().all(|result| result.ends_with("Use one of: InspectSession.")));
        let request = world.server.last();
        assert_eq!(request.tools(), ["InspectSession"]);
        for more in ["a project's instruction", "Ships it", "hello", world.project.to_str().unwrap()] {
            assert!(!request.body.to_string().contains(more), "{more}");
        }
    }
    for line in ["/clear", "/sessions", "/model", "/effort low", "/diff", "/init", "/rewind 0", "/memory", "/worktrees"]
    {
        world.run(&["-r", id, line]).fails(2, "a debug session only inspects its target");
    }
    assert!(!world.run(&["-r", id, "/help"]).ok().stdout.contains("/clear"));
    let mut host = Host::connect(&world, &["-r", id], json!({}));
    let shell = json!({"type": "shell", "command": "touch ran"});
    for (method, params) in [("queue/add", shell), ("session/set_model", json!({"model": GPT}))] {
        has(host.error(method, params)["message"].as_str().unwrap(), "a debug session only inspects its target");
    }
    host.close().ok();
    assert_eq!(["ran", "hooked", "served"].map(|name| world.has(name)), [false; 3]);

    // It is no conversation to continue, and no other session has its tool.
    has(&world.results_with(&["-c"], [inspect(json!({"view": "status"}))])[0], "There is no tool named InspectSession");
    assert!(world.server.last().said()[0] == "hello" && world.has("hooked"));

    let log = world.sessions_folder().join(id).join("session.jsonl");
    fs::write(&log, fs::read_to_string(&log).unwrap().replace("\"bound\"", "\"bouNd\"")).unwrap();
    has(&world.run(&["-r", id, "go on"]).stderr, "record of its target is damaged");
}

#[test]
fn the_window_names_its_target_and_hides_what_could_replace_it() {
    let world = with_target();
    let (window, mark) = (world.window(&["debug", HANDLE]), format!("DEBUG target {HANDLE}"));
    window.shows("done").shows(&format!(" CINNABAR  {mark}\n")).coloured(&mark, 172).shows("Objective: Find out");
    let output = window.output();
    assert!(output.find("Running this command is your consent").unwrap() < output.find("\x1b[?1049h").unwrap());
    has(&output, &format!("\x1b]2;{mark} · Cinnabar\x07"));
    has(&world.server.last().said().concat(), "\ntransport: local\n");

    window.send("/session").row(&["Target", &format!("\"{TARGET}\"")]).press("t").shows("copy the target's id");
    window
        .until("the copy", |window| window.output().contains("]52;c;MDE5MDAwMDAtYWFhYS03MDAwLTgwMDAtMDAwMDAwMDAwMDAx"));
    window.paste("/c").shows("/compact").hides("/clear").press(ESC).press("\x03").hides("> /c");
    window.send("!touch ran").shows("Not sent: a debug session").press("\x03").hides("> !touch");
    window.send("/effort").shows("There is no /effort").press("\x03").hides("> /effort");
    let id = world.ids().pop().unwrap();
    has(&window.exit().replace('\n', ""), &format!("final-session-id=\"{id}\""));
    world.window(&["-r", &id]).shows(&mark).shows("done");
    has(&world.cinnabar(&["sessions", "list", "--tab", "other"]).ok().stdout, &id);
}
