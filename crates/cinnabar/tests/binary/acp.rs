//! `cinnabar acp`, as an editor meets it. The SDK's suite drives it with the protocol's own Python client.

use std::sync::{Arc, OnceLock};

use cinnabar_testkit::{Fault, Reply, wait_for};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    host::Host,
    world::{BINARY, KEY, World, has, kill},
};

const PIXEL: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAEUlEQVR4nGN47GSCFTEMLQkA33dWQbDTnsYAAAAASUVORK5CYII=";

struct Editor {
    host: Host,
    cwd: Value,
    requests: u64,
    /// The parameters of the updates that nothing has taken yet.
    updates: Vec<Value>,
}

fn text(words: &str) -> Value {
    json!([{"type": "text", "text": words}])
}

fn of_kind(updates: &[Value], kind: &str) -> Vec<Value> {
    updates.iter().filter(|update| update["sessionUpdate"] == kind).cloned().collect()
}

fn joined(updates: &[Value], voice: &str) -> String {
    let chunks = of_kind(updates, &format!("{voice}_chunk"));
    chunks.iter().map(|chunk| chunk["content"]["text"].as_str().unwrap()).collect()
}

impl Editor {
    fn spawn(world: &World, flags: &[&str]) -> Self {
        world.has_daemon.get_or_init(|| ());
        let mut command = world.program(BINARY, &[&["acp"], flags].concat());
        command.current_dir(&world.root);
        Self { host: Host::over(command), cwd: json!(world.project), requests: 0, updates: Vec::new() }
    }

    fn connect(world: &World, flags: &[&str]) -> Self {
        let mut editor = Self::spawn(world, flags);
        assert_eq!(editor.call("initialize", json!({"protocolVersion": 1}))["protocolVersion"], 1);
        editor
    }

    fn with_session(world: &World, flags: &[&str]) -> (Self, Value) {
        let mut editor = Self::connect(world, flags);
        let session = editor.open();
        (editor, session)
    }

    fn send(&mut self, method: &str, params: Value) -> Value {
        self.requests += 1;
        let id = json!(format!("request {}", self.requests));
        self.host.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        id
    }

    #[track_caller]
    fn until(&mut self, fits: impl Fn(&Value) -> bool) -> Value {
        loop {
            let message = self.host.until(|message| fits(message) || message["method"] == "session/update");
            if message["method"] == "session/update" {
                self.updates.push(message["params"].clone());
            }
            if fits(&message) {
                return message;
            }
        }
    }

    #[track_caller]
    fn answer_to(&mut self, id: &Value) -> Value {
        self.until(|message| message["id"] == *id && message["method"].is_null())
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        let mut answer = self.answer_to(&id);
        assert!(answer["error"].is_null(), "{answer}");
        answer["result"].take()
    }

    #[track_caller]
    fn fails(&mut self, method: &str, params: Value, code: i32, reason: &str) {
        let id = self.send(method, params);
        let answer = self.answer_to(&id);
        assert_eq!(answer["error"]["code"], code, "{answer}");
        has(answer["error"]["message"].as_str().unwrap(), reason);
    }

    fn open(&mut self) -> Value {
        self.call("session/new", json!({"cwd": self.cwd, "mcpServers": []}))["sessionId"].take()
    }

    fn start(&mut self, session: &Value, words: &str) -> Value {
        self.send("session/prompt", json!({"sessionId": session, "prompt": text(words)}))
    }

    fn cancel(&mut self, session: &Value) {
        self.host.send(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": session}}));
    }

    /// Returns the session's updates, up to the answer.
    #[track_caller]
    fn finish(&mut self, session: &Value, request: &Value, reason: &str) -> Vec<Value> {
        let answer = self.answer_to(request);
        assert_eq!(answer["result"]["stopReason"], reason, "{answer}");
        self.take(session)
    }

    #[track_caller]
    fn turn(&mut self, session: &Value, words: &str) -> Vec<Value> {
        let request = self.start(session, words);
        self.finish(session, &request, "end_turn")
    }

    fn take(&mut self, session: &Value) -> Vec<Value> {
        self.updates
            .extract_if(.., |params| params["sessionId"] == *session)
            .map(|mut own| own["update"].take())
            .collect()
    }

    fn hears(&mut self, words: &str) {
        self.until(|message| message["method"] == "session/update" && message.to_string().contains(words));
    }

    fn ask(&mut self) -> Value {
        self.until(|message| message["method"] == "session/request_permission")
    }

    /// Takes the option whose name starts so, and returns the request's call.
    #[track_caller]
    fn choose(&mut self, name: &str) -> Value {
        let mut ask = self.ask();
        let options = ask["params"]["options"].as_array().unwrap();
        let option = options.iter().find(|option| option["name"].as_str().unwrap().starts_with(name));
        let outcome = json!({"outcome": "selected", "optionId": option.unwrap_or_else(|| panic!("{ask}"))["optionId"]});
        self.host.send(json!({"jsonrpc": "2.0", "id": ask["id"], "result": {"outcome": outcome}}));
        ask["params"]["toolCall"].take()
    }
}

#[test]
fn a_turn_streams_with_its_calls_diffs_plan_and_check_and_loads_again_the_same() {
    let world = World::new();
    world.write("src/a.txt", "one\ntwo");
    world.write("Makefile", "test:\n\t@echo '```'\n");
    world.server.replies([
        Reply::text("Looking.").thinking("First the tests.").and_bash("make test"),
        Reply::bash("cd src"),
        Reply::call("Read", json!({"file_path": "a.txt"})),
        Reply::call("TodoWrite", json!({"todos": [{"content": "mend", "status": "in_progress"}]})),
        Reply::call("Edit", json!({"file_path": "a.txt", "old_string": "two", "new_string": "2"})),
        Reply::text("Mended."),
    ]);
    let (mut editor, session) = Editor::with_session(&world, &[]);
    let request = editor.start(&session, &format!("mend it with {KEY}"));
    assert_eq!(editor.choose("Allow Bash(")["title"], "make test");
    let file = world.project.join("src/a.txt");
    let diff = json!({"type": "diff", "path": file, "oldText": "one\ntwo", "newText": "one\n2"});
    assert_eq!(editor.choose("Allow once")["content"].as_array().unwrap().last(), Some(&diff));
    let check = editor.answer_to(&request)["result"]["_meta"]["cinnabar"]["check"].take();
    has(check.as_str().unwrap(), "Last check: stale. `make test` passed");
    let live = editor.take(&session);
    assert_eq!(joined(&live, "agent_message"), format!("Looking.Mended.\n\n> {}", check.as_str().unwrap()));
    assert_eq!((joined(&live, "agent_thought"), joined(&live, "user_message")), ("First the tests.".into(), "".into()));
    let calls = of_kind(&live, "tool_call");
    assert_eq!(Vec::from_iter(calls.iter().map(|call| &call["kind"])), ["execute", "execute", "read", "think", "edit"]);
    assert_eq!(calls[2]["locations"], json!([{"path": file}]));
    let ends =
        |updates: &[Value]| Vec::from_iter(updates.iter().filter(|update| update["status"] == "completed").cloned());
    assert_eq!(ends(&live)[0]["content"][0]["content"]["text"], "````\n```\n````");
    assert_eq!((&ends(&live)[4]["content"], &ends(&live)[4]["locations"][0]["line"]), (&json!([diff]), &json!(1)));
    assert_eq!(
        of_kind(&live, "plan")[0]["entries"],
        json!([{"content": "mend", "priority": "medium", "status": "in_progress"}])
    );
    has(&world.cinnabar(&["daemon", "status"]).ok().stdout, session.as_str().unwrap());

    editor.host.close().ok();
    wait_for("the session to be parked", || world.processes().is_empty());
    let mut editor = Editor::connect(&world, &[]);
    let listed = editor.call("session/list", json!({"cwd": world.project}))["sessions"].take();
    assert_eq!((&listed[0]["sessionId"], &listed[0]["title"]), (&session, &json!("mend it with [masked key]")));
    assert_eq!(editor.call("session/list", json!({"cwd": world.root}))["sessions"], json!([]));
    editor.call("session/load", json!({"sessionId": session, "cwd": world.project, "mcpServers": []}));
    let replay = editor.take(&session);
    assert_eq!(joined(&replay, "user_message"), "mend it with [masked key]");
    assert_eq!(joined(&replay, "agent_message"), "Looking.Mended.");
    assert_eq!(
        (of_kind(&replay, "tool_call"), ends(&replay), of_kind(&replay, "plan")),
        (calls, ends(&live), of_kind(&live, "plan"))
    );
    has(&joined(&editor.turn(&session, "more"), "agent_message"), "done");
    world.assert_requests_only_grew();
}

#[test]
fn a_long_history_is_replayed_whole_and_a_resume_replays_none() {
    let world = World::new();
    let long = |n: usize| format!("{n} {}", "word ".repeat(20_000));
    world.server.replies((0..6).map(|n| Reply::text(long(n)).and_bash(&format!("echo {n}"))));
    world.run(&["--sovereign", "go"]).ok();
    let (mut editor, session) = (Editor::connect(&world, &[]), json!(world.ids()[0]));
    let params = json!({"sessionId": session, "cwd": world.project, "mcpServers": []});
    assert_eq!(editor.call("session/resume", params.clone())["modes"]["currentModeId"], "sovereign");
    assert_eq!(joined(&editor.take(&session), "agent_message"), "");
    editor.call("session/load", params);
    assert!(joined(&editor.take(&session), "agent_message") == (0..6).map(long).collect::<String>() + "done");
    editor.call("session/close", json!({"sessionId": session}));
    wait_for("the session to be parked", || world.runners().is_empty());
    editor.fails("session/prompt", json!({"sessionId": session, "prompt": text("hi")}), -32002, "load it first");
}

#[test]
fn an_editor_that_stops_reading_holds_up_no_turn_and_misses_nothing() {
    let world = World::new();
    let long = |n: usize| format!("{n} {}", "x".repeat(300_000));
    world.user_settings(json!({"models": {crate::world::CLAUDE: {"contextWindow": 10_000_000}}}));
    world.server.replies((0..12).map(|n| Reply::text(long(n)).and_bash(&format!("echo {n}"))));
    let (mut editor, session) = Editor::with_session(&world, &["--sovereign"]);
    let request = editor.start(&session, "go");
    wait_for("the last step", || world.server.count() == 13);
    let updates = editor.finish(&session, &request, "end_turn");
    assert!(joined(&updates, "agent_message") == (0..12).map(long).collect::<String>() + "done");
    assert_eq!(of_kind(&updates, "tool_call").len(), 12);
}

#[test]
fn sessions_run_side_by_side_and_a_cancel_ends_only_its_own() {
    let (world, cue) = (World::new(), Arc::<OnceLock<()>>::default());
    world.server.replies([Reply::text("halfway").pausing(&cue), Reply::bash("touch made"), Reply::bash("touch made")]);
    let (mut editor, first) = Editor::with_session(&world, &[]);
    let second = editor.open();
    let streaming = editor.start(&first, "stream");
    editor.hears("hal");

    let (asking, waiting) = (editor.start(&second, "ask"), editor.start(&second, "then this"));
    let ask = editor.ask();
    editor.cancel(&second);
    assert_eq!(editor.until(|message| message["method"] == "$/cancel_request")["params"]["requestId"], ask["id"]);
    editor.finish(&second, &asking, "cancelled");
    editor.finish(&second, &waiting, "cancelled");

    let asking = editor.start(&second, "ask again");
    let ask = editor.ask();
    editor.host.send(json!({"jsonrpc": "2.0", "id": ask["id"], "result": {"outcome": {"outcome": "cancelled"}}}));
    editor.finish(&second, &asking, "cancelled");

    cue.set(()).unwrap();
    assert_eq!(joined(&editor.finish(&first, &streaming, "end_turn"), "agent_message"), "halfway");
    assert_eq!((world.has("made"), world.server.count()), (false, 3));

    world.server.replies([Reply::text("never ends").fault(Fault::Hang)]);
    let hanging = editor.start(&first, "hang");
    editor.hears("never");
    editor.host.send(json!({"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": hanging}}));
    assert_eq!(joined(&editor.finish(&first, &hanging, "cancelled"), "agent_message").matches("never").count(), 1);
}

#[test]
fn modes_plans_questions_and_commands_go_both_ways() {
    let world = World::new();
    world.write("../home/.config/cinnabar/skills/ship/SKILL.md", "---\ndescription: Ship it\n---\nShip.");
    let mut editor = Editor::connect(&world, &[]);
    let opened = editor.call("session/new", json!({"cwd": world.project, "mcpServers": []}));
    let (session, modes) = (&opened["sessionId"], opened["modes"].to_string());
    assert!(modes.contains(r#""currentModeId":"default""#) && modes.contains("apollo") && !modes.contains("sovereign"));
    editor.fails("session/set_mode", json!({"sessionId": session, "modeId": "sovereign"}), -32010, "--allow-sovereign");
    editor.call("session/set_mode", json!({"sessionId": session, "modeId": "apollo"}));

    let plan = world.root.join(format!("home/.local/state/cinnabar/plans/{}.md", session.as_str().unwrap()));
    let question = |words| json!({"question": words, "options": [{"label": "Red"}, {"label": "Blue"}]});
    world.server.replies([
        Reply::call("AskUserQuestion", json!({"questions": [question("Walls?"), question("Door?")]})),
        Reply::call("Write", json!({"file_path": plan, "content": "# Paint"})),
        Reply::call("ExitPlanMode", json!({})),
    ]);
    let request = editor.start(session, "plan");
    assert_eq!([editor.choose("Blue")["title"].take(), editor.choose("Red")["title"].take()], ["Walls?", "Door?"]);
    has(&editor.choose("Approve, and ask only")["content"].to_string(), "# Paint");
    let updates = editor.finish(session, &request, "end_turn");
    has(world.server.last().results()[0], "Blue");
    let modes = of_kind(&updates, "current_mode_update");
    assert_eq!(Vec::from_iter(modes.iter().map(|mode| &mode["currentModeId"])), ["apollo", "flow"]);
    let commands = of_kind(&updates, "available_commands_update")[0].to_string();
    assert!(
        commands.contains(r#""compact""#) && commands.contains("Ship it") && !commands.contains("detach"),
        "{commands}"
    );

    let updates = editor.turn(session, "/rename Painting");
    assert_eq!(
        (&of_kind(&updates, "session_info_update")[0]["title"], joined(&updates, "user_message")),
        (&json!("Painting"), "".into())
    );
    has(&joined(&editor.turn(session, "/mode nonsense"), "agent_message"), "expected one of");
    assert_eq!(world.server.count(), 4);
}

#[test]
fn images_resources_and_the_editors_servers_reach_the_model() {
    let world = World::new();
    let mut editor = Editor::connect(&world, &["--sovereign"]);
    let script = format!("echo $WORD > started; {}", crate::mcp_session::SERVER);
    let server =
        json!({"name": "s", "command": "bash", "args": ["-c", script], "env": [{"name": "WORD", "value": "hi"}]});
    let session = editor.call("session/new", json!({"cwd": world.project, "mcpServers": [server]}))["sessionId"].take();
    world.server.replies([Reply::call("mcp__s__cut", json!({}))]);
    let prompt = json!([
        {"type": "text", "text": "compare "},
        {"type": "resource", "resource": {"uri": "file:///a.rs", "text": "unsaved"}},
        {"type": "text", "text": " with"},
        {"type": "resource_link", "name": "b.rs", "uri": "file:///b.rs"},
        {"type": "image", "mimeType": "image/png", "data": PIXEL},
    ]);
    editor.call("session/prompt", json!({"sessionId": session, "prompt": prompt}));
    let request = world.server.last();
    assert_eq!(
        request.said()[..2],
        ["compare <file:///a.rs> with <file:///b.rs>", "The editor has this for <file:///a.rs>:\n```\nunsaved\n```"]
    );
    assert_eq!((request.images(), world.read("started")), (vec![(8, 8)], "hi\n".into()));
    has(request.results()[0], "half");
    assert_eq!(joined(&editor.take(&session), "user_message"), "");
}

#[test]
fn a_crewmates_ask_and_a_retried_reply_are_shown() {
    let world = World::new();
    let mut has_been_cut = false;
    world.server.script(move |request| match (request.said()[0], request.results().len()) {
        ("go", 0) if !std::mem::replace(&mut has_been_cut, true) => Reply::text("false start").fault(Fault::Drop),
        ("go", 0) => Reply::text("Sending.").and_call("Agent", json!({"description": "maker", "prompt": "make it"})),
        (_, 0) => Reply::bash("touch made"),
        _ => Reply::text("done"),
    });
    let (mut editor, session) = Editor::with_session(&world, &["--allowed-tools", "Agent"]);
    let request = editor.start(&session, "go");
    let call = editor.choose("Allow once");
    assert_eq!(call["title"], "maker: touch made");
    let updates = editor.finish(&session, &request, "end_turn");
    has(&joined(&updates, "agent_message"), "\n\n> That reply was cut off, and starts again.\n\nSending.");
    wait_for("the crewmate's command", || world.has("made"));
    assert!(of_kind(&updates, "tool_call").iter().any(|own| own["toolCallId"] == call["toolCallId"]));
}

#[test]
fn a_window_shares_the_session_and_may_answer_its_asks() {
    let world = World::new();
    let (mut editor, session) = Editor::with_session(&world, &[]);
    world.server.replies([Reply::text("first"), Reply::bash("touch made")]);
    editor.turn(&session, "from the editor");
    let window = world.window(&["-r", session.as_str().unwrap()]);
    window.shows("from the editor").send("from the window");
    let ask = editor.ask();
    window.shows("touch made").answer("1");
    assert_eq!(editor.until(|message| message["method"] == "$/cancel_request")["params"]["requestId"], ask["id"]);
    window.shows("done");
    assert_eq!(
        (joined(&editor.turn(&session, "again"), "user_message"), world.has("made")),
        ("from the window".into(), true)
    );
}

#[test]
fn a_killed_runner_fails_its_prompt_and_the_next_goes_on_even_with_no_daemon() {
    let world = World::new();
    let (mut editor, session) = Editor::with_session(&world, &["--sovereign"]);
    world.server.replies([Reply::text("Waiting.").and_bash("echo ticking; sleep 600")]);
    let request = editor.start(&session, "wait");
    editor.hears("```\\nticking");
    kill(&[world.daemons(), world.runners()].concat(), Signal::KILL);
    has(&editor.answer_to(&request)["error"].to_string(), "runner has ended");
    let updates = editor.turn(&session, "go on");
    assert_eq!(of_kind(&updates, "tool_call_update").last().unwrap()["status"], "failed");
    assert_eq!(joined(&updates, "agent_message").matches("Waiting.").count(), 1);
    has(world.server.last().results()[0], "Interrupted");
}

#[test]
fn bad_requests_and_failed_turns_get_errors_and_the_adapter_goes_on() {
    let world = World::new();
    world.cinnabar(&["acp", "-c"]).fails(2, "the editor chooses its sessions");
    let mut editor = Editor::spawn(&world, &["--max-turns", "1"]);
    editor.fails("session/list", json!({}), -32600, "call initialize first");
    let overlong = "x".repeat(33 << 20);
    for (line, code) in [("{", -32700), ("[]", -32600), (r#"{"jsonrpc":"2.0","id":{}}"#, -32600), (&overlong, -32600)] {
        editor.host.send(line);
        assert_eq!(editor.answer_to(&Value::Null)["error"]["code"], code);
    }
    editor.host.send(r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":9}}"#);
    assert_eq!(editor.answer_to(&json!(0))["result"]["protocolVersion"], 1);
    editor.fails("session/dance", json!({}), -32601, "session/dance");
    editor.fails("session/new", json!({"mcpServers": []}), -32602, "cwd");
    editor.fails("session/new", json!({"cwd": "project", "mcpServers": []}), -32602, "absolute path");
    editor.fails("session/list", json!({"cursor": "-1"}), -32602, "cursor");
    for id in ["../x", "01a2e1b2-5822-7286-9538-2286264aed91"] {
        editor.fails("session/load", json!({"sessionId": id, "cwd": world.project, "mcpServers": []}), -32002, id);
        editor.cancel(&json!(id));
    }
    assert_eq!(world.ids(), [""; 0]);

    let session = editor.open();
    let prompt = |blocks: Value| json!({"sessionId": session, "prompt": blocks});
    editor.fails("session/prompt", prompt(json!([])), -32602, "empty");
    editor.fails(
        "session/prompt",
        prompt(json!([{"type": "audio", "mimeType": "audio/wav", "data": ""}])),
        -32602,
        "audio",
    );
    editor.fails(
        "session/prompt",
        prompt(json!([{"type": "image", "mimeType": "image/png", "data": "AAAA"}])),
        -32602,
        "PNG",
    );
    world.server.replies([Reply::error(400, "no such luck"), Reply::bash("touch made")]);
    editor.fails("session/prompt", prompt(text("fail")), -32603, "no such luck");
    let request = editor.start(&session, "ask");
    let ask = editor.ask();
    editor.host.send(
        json!({"jsonrpc": "2.0", "id": ask["id"], "result": {"outcome": {"outcome": "selected", "optionId": "?"}}}),
    );
    editor.finish(&session, &request, "max_turn_requests");
    assert!(!world.has("made"));
    assert_eq!(joined(&editor.turn(&session, "hi"), "agent_message"), "done");
}
