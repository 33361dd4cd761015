//! MCP servers as a session meets them. The SDK's suite calls servers built on the official package.

use cinnabar_testkit::Reply;
use serde_json::json;

use crate::{
    host::Host,
    window::{ENTER, ESC},
    world::{World, has},
};

/// A server with one tool, which answers with half a surrogate pair.
pub const SERVER: &str = r#"while read -r line; do
  id=$(grep -o '"id":[0-9]*' <<< "$line" | head -n 1)
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"cut","description":"Cuts an emoji.","inputSchema":{"type":"object"}}]}' ;;
    *'"tools/call"'*) result='{"content":[{"type":"text","text":"half \ud83d"}]}' ;;
    *) continue ;;
  esac
  printf '{"jsonrpc":"2.0",%s,"result":%s}\n' "$id" "$result"
done"#;

pub fn servers(script: &str) -> String {
    json!({"mcpServers": {"s": {"command": "bash", "args": ["-c", script]}}}).to_string()
}

#[test]
fn a_silent_or_dead_server_never_blocks_the_prompt_and_its_calls_fail_within_a_deadline() {
    for script in ["sleep 600", "exit 3"] {
        let mut world = World::new();
        world.set("CINNABAR_MCP_CONNECT_TIMEOUT_MS", "600000");
        world.run(&["--mcp", &servers(script), "--", "go"]).ok();
        world.set("CINNABAR_MCP_CONNECT_TIMEOUT_MS", "300");
        world.server.replies([Reply::call("mcp__s__cut", json!({}))]);
        let ran = world.run(&["--sovereign", "--format", "rows", "--mcp", &servers(script), "--", "go"]).ok();
        assert_eq!(ran.rows_of("tool_result")[0]["status"], "error");
        has(ran.outcome()["notices"][0]["text"].as_str().unwrap(), "the MCP server s");
        assert_eq!(world.processes(), [""; 0]);
    }
}

#[test]
fn a_server_that_connects_late_is_reached_without_changing_the_prefix() {
    let world = World::new();
    let late = servers(&format!("until [ -e go ]; do sleep 0.01; done; {SERVER}"));
    let calls = [
        Reply::bash("touch go").thinking("hm"),
        Reply::call("mcp__s__cut", json!({})),
        Reply::call("ToolSearch", json!({"query": "emoji"})),
    ];
    let results = world.results_with(&["--lean", "--allowed-tools", "Bash", "mcp__s", "--mcp", &late], calls);
    assert_eq!(results[1], "half \u{fffd}");
    has(&results[2], "mcp__s__cut: Cuts an emoji.");
    has(&world.server.last().system, "the tools of s, which is connecting");
    has(&world.server.last().said().concat(), "- mcp__s__cut");
    world.assert_requests_only_grew();
    has(&world.results_with(&["--mcp", &late], [Reply::call("mcp__s__cut", json!({}))])[0], "needs approval");
}

#[test]
fn a_repositorys_server_starts_only_once_approved_and_not_under_only_mcp() {
    let world = World::new();
    world.write(".mcp.json", servers(SERVER));
    let call = |flags: &[&str]| {
        world.results_with(&[&["--sovereign"], flags].concat(), [Reply::call("mcp__s__cut", json!({}))]).remove(0)
    };
    has(&call(&[]), "There is no tool");
    world.cinnabar(&["trust"]).ok();
    has(&call(&[]), "half");
    has(&call(&["--only-mcp"]), "There is no tool");
    world.write("../extra/mcp.json", servers(&SERVER.replace("half", "extension")));
    has(&call(&["--extension", "../extra"]), "extension");
}

#[test]
fn a_servers_key_reaches_no_command_and_other_values_are_left_alone() {
    let mut world = World::new();
    world.set("SEARCH", "a-key-of-the-search-server");
    let env = json!({"API_TOKEN": "${SEARCH}", "GIT_AUTHOR_NAME": "An Ordinary Name"});
    let config = json!({"mcpServers": {"s": {"command": "bash", "args": ["-c", SERVER], "env": env}}}).to_string();
    assert_eq!(
        world.results_with(&["--sovereign", "--mcp", &config], [Reply::bash("echo \"${#SEARCH} An Ordinary Name\"")]),
        ["0 An Ordinary Name"]
    );
}

#[test]
fn a_key_in_a_servers_address_or_arguments_is_masked() {
    let world = World::new();
    let url = format!("{}/mcp?team=an-ordinary-team&api_key=first-0123456789", world.server.url);
    let args = json!(["-c", SERVER, "--token=second-0123456789", "--api-key", "third-0123456789"]);
    let config = json!({"mcpServers": {"h": {"type": "http", "url": url}, "s": {"command": "bash", "args": args}}});
    world.write("seen", "an-ordinary-team first-0123456789 second-0123456789 third-0123456789");
    let results = world.results_with(&["--mcp", &config.to_string()], [Reply::bash("cat seen")]);
    assert_eq!(results, ["an-ordinary-team [masked key] [masked key] [masked key]"]);
}

/// Its one tool asks what the file `form` holds, and keeps the answer in `filled`.
const ASKER: &str = r#"while read -r line; do
  id=$(grep -o '"id":[0-9]*' <<< "$line" | head -n 1)
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"book","inputSchema":{"type":"object"}}]}' ;;
    *'"tools/call"'*)
      printf '{"jsonrpc":"2.0","id":"q","method":"elicitation/create","params":%s}\n' "$(cat form)"
      read -r answer; echo "$answer" > filled; result='{"content":[]}' ;;
    *) continue ;;
  esac
  printf '{"jsonrpc":"2.0",%s,"result":%s}\n' "$id" "$result"
done"#;

#[test]
fn the_chat_asks_a_servers_form_field_by_field() {
    let world = World::new();
    let fields = json!({
        "seats": {"type": "integer", "minimum": 1},
        "room": {"type": "string", "title": "Room", "oneOf": [{"const": "in", "title": "Inside"}, {"const": "out", "title": "Garden"}]},
        "extras": {"type": "array", "items": {"enum": ["cake", "wine", "music"]}},
        "note": {"type": "string"},
        "late": {"type": "boolean", "default": false}
    });
    let schema = json!({"type": "object", "properties": fields, "required": ["seats", "room"]});
    let window = world.chat(&["--sovereign", "--mcp", &servers(ASKER)]);
    let ask = |form: serde_json::Value, reply: &str| {
        world.write("form", form.to_string());
        world.server.replies([Reply::call("mcp__s__book", json!({})), Reply::text(reply)]);
        window.send("book").shows("The MCP server s asks:")
    };
    let filled = || serde_json::from_str::<serde_json::Value>(&world.read("filled")).unwrap()["result"].take();

    ask(json!({"message": "Your table", "requestedSchema": schema}), "Booked.").shows("1 of 5: seats");
    window.answer(ENTER).shows("answer >").send("0").shows("Not taken").answer(ENTER).shows("answer >").send("4");
    window.shows("2 of 5: Room").shows("2 Garden").answer("2");
    window.shows("3 of 5").answer("1").shows("[x] cake").press("3").shows("[x] music").press(ENTER);
    window.shows("4 of 5").shows("Leave it out").answer(ENTER).shows("Keep false").answer("3").shows("Booked.");
    let content = json!({"seats": 4, "room": "out", "extras": ["cake", "music"], "late": false});
    assert_eq!(filled(), json!({"action": "accept", "content": content}));

    let visit = json!({"mode": "url", "message": "Pay", "url": "https://example.com/pay", "elicitationId": "e"});
    ask(visit, "Unpaid.").shows("https://example.com/pay").answer(ESC).shows("Unpaid.");
    assert_eq!(filled(), json!({"action": "decline"}));
}

#[test]
fn a_server_that_comes_back_with_its_tools_in_another_order_changes_no_request() {
    let tool = |name| format!(r#"{{"name":"{name}","inputSchema":{{"type":"object"}}}}"#);
    let listing =
        |first, second| SERVER.replace(r#""tools":["#, &format!(r#""tools":[{},{},"#, tool(first), tool(second)));
    let script = format!("echo >>starts; if [ -e turned ]; then {}; else {}; fi", listing("b", "a"), listing("a", "b"));
    let (world, call) = (World::new(), || Reply::call("mcp__s__a", json!({})).thinking("hm"));
    let mut host = Host::connect(&world, &["--sovereign", "--mcp", &servers(&script)], json!({}));
    for prompt in ["one", "two", "three"] {
        world.server.replies([call()]);
        host.add(prompt, "later");
        host.row("outcome");
        if prompt == "two" {
            world.write("turned", "");
            host.call("mcp/action", json!({"name": "s", "action": "reconnect"}));
        }
    }
    host.close().ok();
    assert_eq!((world.read("starts").len(), world.server.last().results()), (2, vec!["half \u{fffd}"; 3]));
    assert!(world.server.last().said().ends_with(&["two", "three"]));
    world.assert_requests_only_grew();
}
