//! One trial for each row under "Refused" in `docs/limits.md`.
//!
//! A trial passes its limit under a cap on memory, and returns what was said. That must name the row's limit.

pub mod rig;

use std::{fs, sync::Arc};

use cinnabar_testkit::Reply;
use rig::{HUGE, call, capped, flooding, huge, page, rpc, shell, told, workflow, x};
use serde_json::json;

use crate::{
    crew::{agent, cast, last_of, order},
    host::Host,
    mcp_session::{SERVER, servers},
    world::World,
};

macro_rules! limits {
    ($($test:ident $row:literal => $trial:expr;)+) => {
        $(
            #[test]
            fn $test() {
                rig::check($row, $trial);
            }
        )+

        #[test]
        fn the_page_has_these_rows_and_no_other() {
            let (mut listed, mut tried) = (Vec::from_iter(page().map(|(row, _)| row)), [$($row),+]);
            listed.sort_unstable();
            tried.sort_unstable();
            assert_eq!(listed, tried);
        }
    };
}

const CONFIG: &str = "../home/.config/cinnabar";

/// The project's `MEMORY.md`.
fn facts(world: &World) -> String {
    call(world, "Retain", json!({"fact": "One."}));
    shell(world, "echo -n ~/.local/state/cinnabar/memory/*/MEMORY.md")
}

fn define(world: &World, name: &str, description: &str) -> String {
    shell(
        world,
        &format!("cinnabar run --agent-defs '{}' go", json!({name: {"description": description, "prompt": "p"}})),
    )
}

fn serve(world: &World, script: &str) -> String {
    world.write(&format!("{CONFIG}/mcp.json"), servers(script));
    shell(world, "cinnabar mcp list")
}

/// The lead makes the call `times` over in one reply, and the run ends with its crew still waiting for the model.
fn crowd(world: &World, first: Reply, times: usize, tool: &'static str, input: serde_json::Value) -> String {
    let reply = (0..times).fold(first, |reply, _| reply.and_call(tool, input.clone()));
    let (said, never) = (Arc::new(std::sync::OnceLock::new()), Arc::default());
    let heard = Arc::clone(&said);
    cast(world, move |who, _, request| match (who, request.results().last()) {
        ("go", None) => reply.clone(),
        ("go", Some(last)) => {
            heard.get_or_init(|| (*last).to_owned());
            Reply::error(400, "enough")
        }
        _ => Reply::text("late").after(&never),
    });
    shell(world, "cinnabar run --sovereign go");
    said.get().cloned().unwrap_or_default()
}

limits! {
    piped_input "Piped input" => |it| shell(it, &format!("{HUGE} | cinnabar run go"));
    brief "A brief's file" => |it| shell(it, "cinnabar run --brief-add-file /dev/zero go");
    key "A key" => |it| shell(it, &format!("{HUGE} | cinnabar login --key anthropic"));
    schema "An answer's schema" => |it| rpc(it, json!({"schema": {"title": x(256 << 10)}}));
    nesting "Nesting of JSON" => |it| {
        rpc(it, json!({"schema": (0..101).fold(json!(true), |all, _| json!({"not": all}))}))
    };
    protocol_line "A line of the protocol" => |it| shell(it, &format!("{{ {HUGE}; echo; }} | cinnabar runner"));
    input_id "An input's id" => |it| rpc(it, json!({"id": x(257)}));
    waiting_inputs "Waiting inputs" => |it| {
        let mut host = Host::over(capped(it, "exec $0 runner"));
        host.call("initialize", crate::host::hello(json!({})));
        it.server.replies([Reply::text("late").after(&Arc::default())]);
        host.add("first", "next");
        host.row("turn");
        (0..1000).for_each(|number| host.add(&number.to_string(), "later"));
        let refusal = host.error("queue/add", json!({"type": "prompt", "content": "more"}));
        host.close();
        refusal.to_string()
    };
    draft "A draft" => |it| {
        let window = it.window_of("bash", &["-c", &rig::under_cap("exec $0 --chat"), crate::world::BINARY], (200, 24));
        window.shows("context left").paste(&x(17 << 20)).shows("That paste").screen()
    };
    agreement "A work agreement" => |it| shell(it, &format!("cinnabar run '/contract {}'", x(17 << 10)));
    worktree_name "A worktree's name" => |it| shell(it, &format!("git init -q; cinnabar run -w {} go", x(65)));

    settings "A settings file" => |it| huge(it, &format!("{CONFIG}/settings.json"), "run go");
    mcp_file "An MCP file" => |it| huge(it, ".mcp.json", "run go");
    logins "The file of logins" => |it| {
        huge(it, "../home/.local/state/cinnabar/credentials/logins.json", "--version");
        shell(it, "ANTHROPIC_API_KEY= cinnabar run go")
    };
    instructions "An instruction file" => |it| huge(it, "AGENTS.md", "run go");
    skill "A skill" => |it| huge(it, ".cinnabar/skills/big/SKILL.md", "run go");
    role "A role" => |it| huge(it, ".cinnabar/agents/big.md", "run go");
    role_name "An inline role's name" => |it| define(it, &x(65), "d");
    role_description "An inline role's description" => |it| define(it, "r", &x(1025));
    memory "The project's memory" => |it| huge(it, &facts(it), "run go");
    full_memory "The memory that Retain adds to" => |it| {
        fs::write(facts(it), x(64 << 10)).unwrap();
        call(it, "Retain", json!({"fact": "Two."}))
    };
    fact "A fact" => |it| call(it, "Retain", json!({"fact": x(601)}));
    report "A report on the agreement" => |it| {
        shell(it, "cinnabar run --title agreed '/contract Be brief.'");
        told(it, "-r agreed", [Reply::call("Contract", json!({"op": "report", "text": x(4097)}))])
    };
    plan "A plan" => |it| {
        let id = "01900000-0000-7000-8000-000000000001";
        huge(it, &format!("../home/.local/state/cinnabar/plans/{id}.md"), "--version");
        told(it, &format!("--mode apollo --session-id {id}"), [Reply::call("ExitPlanMode", json!({}))])
    };

    command "A command" => |it| call(it, "Bash", json!({"command": format!(": {}", x(1 << 20))}));
    shell_nesting "Nesting of a shell line" => |it| {
        let nested = |depth| Reply::bash(&format!("{}ls{}", "{ ".repeat(depth), "; }".repeat(depth)));
        told(it, "", (1..=12).chain([100_000]).map(nested));
        let request = it.server.last();
        assert!(request.results()[12].contains("needs approval"));
        format!("{} levels", request.results().iter().filter(|result| !result.contains("needs approval")).count())
    };
    wishes "Entries in a call's `sandbox`" => |it| {
        told(it, "", [Reply::call("Bash", json!({"command": "true", "sandbox": vec!["network"; 17], "reason": "r"}))])
    };
    edited_file "A file to edit or write" => |it| {
        huge(it, "big", "--version");
        call(it, "Edit", json!({"file_path": "big", "old_string": "a", "new_string": "b"}))
    };
    image "An image" => |it| {
        it.write("wide.gif", b"GIF89a\xff\xff\xff\xff\x80\0\0\0\0\0\0\0\0,\0\0\0\0\xff\xff\xff\xff\0\x02\x02\x44\x01\0;");
        call(it, "Read", json!({"file_path": "wide.gif"}))
    };
    grep "Grep's offset" => |it| call(it, "Grep", json!({"pattern": "a", "offset": 100_001}));
    web_page "A web page" => |it| rig::fetch(it, Reply::plain(200, "text/plain", x(11 << 20)));
    redirects "Redirects" => |it| rig::fetch(it, Reply::plain(302, "text/plain", "").header("location", "/page"));
    typed_keys "Keys typed on a terminal" => |it| {
        call(it, "mcp__cinnabar__render_tui", json!({"command": "true", "keys": vec!["a"; 101]}))
    };
    sleep "Sleep" => |it| call(it, "Sleep", json!({"seconds": 3601}));
    monitor_timeout "A monitor's `timeout_ms`" => |it| {
        call(it, "Monitor", json!({"command": "true", "description": "d", "timeout_ms": 3_600_001}))
    };
    monitor_lines "A monitor's lines in a minute" => |it| flooding(it, "yes");
    monitor_bytes "A monitor's output in a minute" => |it| flooding(it, &format!("yes {}", x(900)));
    service_wait "A service's `timeout_ms`" => |it| {
        call(it, "Service", json!({"op": "start", "name": "s", "command": "true", "timeout_ms": 600_001}))
    };
    ready_log "A service's `ready_log`" => |it| {
        call(it, "Service", json!({"op": "start", "name": "s", "command": "true", "ready_log": x(1001)}))
    };
    services "Services in a project" => |it| {
        let start = |name| json!({"op": "start", "name": name, "command": "echo up; sleep 600", "ready_log": "up"});
        told(it, "--sovereign", (0..33).map(|number| Reply::call("Service", start(format!("s{number}")))))
    };
    hook "A hook's output" => |it| {
        it.user_settings(json!({"events": {"hooks": {"turn.start": [{"run": HUGE}]}}}));
        shell(it, "cinnabar run go")
    };
    mcp_message "A message from an MCP server" => |it| serve(it, &format!("{HUGE}; sleep 600"));
    mcp_schema "An MCP tool's schema" => |it| {
        let schema = r#"{"type":"object","properties":{"a":{"description":"'$(seq -s- 40000)'"}}}"#;
        serve(it, &SERVER.replace(r#"{"type":"object"}"#, schema))
    };
    reply "A reply" => |it| {
        it.server.replies([Reply::text(x(13 << 20))]);
        shell(it, "cinnabar run go")
    };
    event "One event of a reply" => |it| {
        it.server.replies([Reply::plain(200, "text/event-stream", x(65 << 20))]);
        shell(it, "cinnabar run go")
    };

    crewmate_name "A crewmate's name" => |it| call(it, "Agent", order("mate", json!({"name": x(41)})));
    letter "A crewmate's prompt or message" => |it| {
        call(it, "Agent", order("mate", json!({"prompt": x((1 << 20) + 1)})))
    };
    depth "Depth below the lead" => |it| {
        cast(it, |who, results, _| match results {
            0 => agent(&format!("{who}o"), json!({})),
            _ => Reply::text("done"),
        });
        shell(it, "cinnabar run g");
        crate::world::has(last_of(it, "gooo").results()[0], "denies it");
        (it.server.count() / 2 - 1).to_string()
    };
    crewmates "Crewmates running or waiting" => |it| {
        crowd(it, Reply::default(), 1001, "Agent", order("mate", json!({"run_in_background": true})))
    };
    unread "Unread messages for one agent" => |it| {
        crowd(it, crate::crew::background("mate"), 1200, "SendMessage", json!({"to": "mate", "message": "m"}))
    };
    leases "Files that an agent leases" => |it| {
        call(it, "mcp__cinnabar__lease_take", json!({"paths": Vec::from_iter((0..1001).map(|it| it.to_string()))}))
    };
    script "A workflow's script and `args`" => |it| workflow(it, &";".repeat((512 << 10) + 1));
    script_memory "A workflow's memory" => |it| workflow(it, "const all = []; for (;;) all.push(new Uint8Array(1e6))");
    script_time "A workflow's computing" => |it| workflow(it, "for (;;) {}");
    script_calls "A workflow's calls of `agent`" => |it| workflow(it, "for (;;) agent('x')");
    workflows "Workflows at once" => |it| {
        crowd(it, Reply::default(), 17, "Workflow", json!({"script": "await agent('x')"}))
    };

    schedules "Pending schedules" => |it| rig::schedule(it, "for _ in {0..100}; do add --in 1h go; done");
    schedule_prompt "A schedule's prompt" => |it| rig::schedule(it, &format!("add --in 1h {}", x((64 << 10) + 1)));
    cron "A cron line" => |it| rig::schedule(it, &format!("add --cron '{}1 * * * *' go", "1,".repeat(200)));
    delay "A schedule's delay" => |it| rig::schedule(it, "add --in 367d go");

    search "The words of a search" => |it| shell(it, &format!("cinnabar sessions search {}", x(1001)));
    imported_line "A line of an imported transcript" => |it| {
        shell(it, "truncate -s 300M big.jsonl; cinnabar sessions import pi big.jsonl")
    };
    token "A token's file" => |it| huge(it, "token", "connect 127.0.0.1:0 --token-file token runner");
    greeting "A remote client's greeting" => |it| it.serve_capped().exchange(&[b'{'; 5000]);
    frame "A remote client's frame" => |it| it.serve_capped().oversized_frame();
}
