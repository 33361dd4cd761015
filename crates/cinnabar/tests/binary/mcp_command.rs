//! `cinnabar mcp`, against stdio servers written in bash.

use cinnabar_testkit::wait_for;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::world::{BINARY, KEY, World, finish, has, signal};

const USER_FILE: &str = "../home/.config/cinnabar/mcp.json";

/// Records how it was started, leaves a process behind, and offers one tool.
const SERVER: &str = r#"
printf '%s|' "$@" "$GREETING" "$ANTHROPIC_API_KEY" > started
setsid sleep 600 >/dev/null </dev/null &
echo 'a banner that is not JSON'
while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}';;
    *) result='{"tools":[{"name":"t","inputSchema":{"type":"object"}}]}';;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":${BASH_REMATCH[1]},\"result\":$result}"
done
"#;

fn world() -> World {
    let world = World::new();
    world.write("server.sh", SERVER);
    world
}

fn servers(servers: Value) -> String {
    json!({ "mcpServers": servers }).to_string()
}

fn bash(script: &str) -> Value {
    json!({ "command": "bash", "args": ["-c", script] })
}

#[test]
fn a_server_gets_its_words_and_variables_but_no_provider_key_and_leaves_nothing_behind() {
    let mut world = world();
    world.set("WHO", "it's $me");
    let words = ["bash", "server.sh", "a b", "${UNSET:-fallback}", "${1}"];
    world.cinnabar(&[&["mcp", "add", "one", "-e", "GREETING=hi ${WHO}", "--"], &words[..]].concat()).ok();
    assert_eq!(world.cinnabar(&["mcp", "list"]).ok().stdout, "one  stdio  connected, 1 tool\n");
    assert_eq!(world.read("started"), "a b|fallback|${1}|hi it's $me||");
    assert_eq!(world.processes(), [""; 0]);
}

#[test]
fn a_silent_or_dead_server_is_named_with_its_reason_and_the_rest_work() {
    let mut world = world();
    let leaky = json!({ "command": "bash", "args": ["-c", "echo bad $TOKEN >&2; exit 3"], "env": { "TOKEN": "${OPENAI_API_KEY}x" } });
    let all = json!({ "absent": { "command": "no-such-program" }, "dead": leaky, "good": bash("exec bash server.sh") });
    world.write(USER_FILE, servers(all));
    let listed = world.cinnabar(&["mcp", "list"]).ok().stdout;
    has(&listed, "no-such-program: not found");
    has(&listed, "dead    stdio  failed: it ended (exit code 3): bad [masked key]");
    has(&listed, "good    stdio  connected");
    assert!(!listed.contains(KEY));
    world.set("CINNABAR_MCP_CONNECT_TIMEOUT_MS", "100");
    world.write(USER_FILE, servers(json!({ "silent": bash("trap '' TERM; sleep 600") })));
    has(&world.cinnabar(&["mcp", "list"]).ok().stdout, "failed: it gave no answer within 100ms");
    assert_eq!(world.processes(), [""; 0]);
}

#[test]
fn servers_end_when_cinnabar_is_killed() {
    let world = world();
    world.write(USER_FILE, servers(json!({ "silent": bash("setsid sleep 600 & touch started; sleep 600") })));
    let child = world.program(BINARY, &["mcp", "list"]).spawn().unwrap();
    wait_for("the server to start", || world.has("started"));
    signal(&child, Signal::KILL);
    finish(child);
    wait_for("every process to end", || world.processes().is_empty());
}

#[test]
fn a_repository_starts_no_server_until_that_content_is_approved() {
    for file in [".mcp.json", ".mercury/mcp.json", ".cinnabar/mcp.json"] {
        let world = world();
        for marker in ["first", "second"] {
            world.write(file, servers(json!({ "s": bash(&format!("touch {marker}")) })));
            // Adding one's own server must not approve the others.
            world.cinnabar(&["mcp", "add", "-s", "project", marker, "true"]).ok();
            has(&world.cinnabar(&["mcp", "list"]).ok().stderr, "cinnabar trust");
            assert!(!world.has(marker));
            has(&world.cinnabar(&["trust"]).ok().stdout, &format!("touch {marker}"));
            world.cinnabar(&["mcp", "list"]).ok();
            assert!(world.has(marker));
        }
    }
}

#[test]
fn a_project_server_that_the_user_adds_needs_no_approval_and_hides_their_own() {
    let world = world();
    world.cinnabar(&["mcp", "add", "s", "false"]).ok();
    world.cinnabar(&["mcp", "add", "--scope", "project", "s", "bash", "server.sh"]).ok();
    has(&world.cinnabar(&["mcp", "list"]).ok().stdout, "connected");
    world.cinnabar(&["mcp", "remove", "--scope", "project", "s"]).ok();
    has(&world.cinnabar(&["mcp", "list"]).ok().stdout, "exit code 1");
}

#[test]
fn a_bad_entry_is_named_and_the_rest_load() {
    let world = world();
    let all = json!({
        "both": { "command": "a", "url": world.server.url },
        "good": bash("exec bash server.sh"),
        "off": { "command": "a", "disabled": true },
        "old": { "type": "sse", "url": world.server.url },
        "shape": 7,
        "unset": { "command": "${NOT_SET}" },
    });
    world.write(USER_FILE, servers(all));
    world.write(".mcp.json", "{ broken");
    let ran = world.cinnabar(&["mcp", "list"]).ok();
    assert_eq!(ran.stdout, "good  stdio  connected, 1 tool\n");
    for part in ["mcp.json: MCP server both", "type sse", "server shape", "NOT_SET is not set", ".mcp.json are not"] {
        has(&ran.stderr, part);
    }
}

#[test]
fn adding_and_removing_keep_the_rest_of_the_file() {
    let world = world();
    let original = "\u{feff}// mine\r\n{\r\n  \"other\": 1,\r\n  \"mcpServers\": {\r\n    // kept\r\n    \"a\": { \"command\": \"true\" },\r\n  },\r\n}\r\n";
    world.write(USER_FILE, original);
    has(&world.cinnabar(&["mcp", "list"]).ok().stdout, "a  stdio");
    world.cinnabar(&["mcp", "add", "b", &world.server.url, "-H", "X-Team: red"]).ok();
    has(&world.read(USER_FILE), "\"X-Team\": \"red\"");
    world.cinnabar(&["mcp", "add", "b", "true"]).fails(1, "already has b");
    world.cinnabar(&["mcp", "remove", "b"]).ok();
    assert_eq!(world.read(USER_FILE), original);
    world.cinnabar(&["mcp", "remove", "b"]).fails(1, "no MCP server named b");
    world.cinnabar(&["mcp", "add", "c", "true", "-H", "A: b"]).fails(2, "--env");
    world.cinnabar(&["mcp", "login", "a"]).fails(1, "no sign-in");
    assert!(!world.has(".mcp.json"));
}
