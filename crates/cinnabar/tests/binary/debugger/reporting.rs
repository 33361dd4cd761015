//! `--debug-mcp`: the user's own HTTP servers, and a fresh approval for each call that may change something.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use cinnabar_testkit::Reply;
use serde_json::{Value, json};

use super::{TARGET, with_target};
use crate::{
    host::Host,
    world::{World, has},
};

/// The parameters of each call that the tracker has had.
type Calls = Arc<Mutex<Vec<Value>>>;

/// At `/tracker` it has two tools and resources, at `/empty` only resources, and elsewhere it is broken.
fn answer(mut stream: &TcpStream, calls: &Calls) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let message: Value = serde_json::from_slice(&body).unwrap_or_default();
    let tool =
        |name, reads| json!({"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": reads}});
    let result = match (head.split(' ').nth(1), message["method"].as_str()) {
        (Some("/broken"), _) | (_, None) => return stream.write_all(b"HTTP/1.0 405 No\r\n\r\n"),
        (_, Some("initialize")) => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}, "resources": {}},
            "serverInfo": {"name": "tracker", "version": "1"},
        }),
        (Some("/empty"), Some("tools/list")) => json!({"tools": []}),
        (_, Some("tools/list")) => json!({"tools": [tool("file", false), tool("find", true)]}),
        (_, Some("tools/call")) => {
            calls.lock().unwrap().push(message["params"]["arguments"].clone());
            json!({"content": [{"type": "text", "text": "served"}]})
        }
        _ => return stream.write_all(b"HTTP/1.0 202 Accepted\r\n\r\n"),
    };
    let body = json!({"jsonrpc": "2.0", "id": message["id"], "result": result});
    stream.write_all(format!("HTTP/1.0 200 OK\r\ncontent-type: application/json\r\n\r\n{body}").as_bytes())
}

fn with_servers() -> (World, Calls) {
    let (world, calls, listener) = (with_target(), Calls::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    let at = |path: &str| json!({"url": format!("http://{}/{path}", listener.local_addr().unwrap())});
    let program = json!({"command": "touch", "args": ["started"]});
    let own = json!({"tracker": at("tracker"), "other": at("tracker"), "empty": at("empty"), "broken": at("broken"), "program": program});
    world.write("../home/.config/cinnabar/mcp.json", json!({"mcpServers": own}).to_string());
    world.write(".mcp.json", json!({"mcpServers": {"projects": at("tracker"), "tracker": program}}).to_string());
    world.cinnabar(&["trust"]).ok();
    let heard = Arc::clone(&calls);
    thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(answer(&stream, &heard))));
    (world, calls)
}

fn file(title: &str) -> Reply {
    Reply::call("mcp__tracker__file", json!({"title": title}))
}

#[test]
fn only_a_connected_http_server_of_the_users_own_with_tools_is_taken() {
    let (world, _) = with_servers();
    for (name, why) in [
        ("trakcer", "did you mean tracker?"),
        ("projects", "your own mcp.json has no usable server"),
        (r#"{"mcpServers":{}}"#, "your own mcp.json has no usable server"),
        ("program", "is a stdio server"),
        ("empty", "empty offers no tools"),
        ("broken", "needs a server that is connected"),
    ] {
        let ran = world.cinnabar(&["debug", TARGET, "--debug-mcp", "other", "--debug-mcp", name]);
        has(&ran.stderr, why);
        assert!(ran.code != Some(0) && world.ids().len() == 1 && world.server.count() == 1, "{ran:?}");
    }
    world.cinnabar(&["debug", TARGET, "--debug-mcp", "tracker", "--debug-mcp", "tracker"]).ok();
    assert_eq!(world.server.last().tools(), ["InspectSession", "mcp__tracker__file", "mcp__tracker__find"]);
    assert!(!world.has("started"));
}

#[test]
fn with_no_window_a_change_is_refused_whatever_allows_it() {
    let (world, calls) = with_servers();
    let resources = Reply::call("mcp__tracker__list_resources", json!({}));
    world.server.replies([file("a"), resources, Reply::call("mcp__tracker__find", json!({"word": "b"}))]);
    world.cinnabar(&["debug", TARGET, "--debug-mcp", "tracker", "--mode", "sovereign"]).ok();
    let request = world.server.last();
    has(request.results()[0], "only for a user at its window");
    has(request.results()[1], "There is no tool");

    world.server.replies([file("c")]);
    let flags = ["-r", &world.ids()[1], "--allowed-tools", "mcp__tracker"];
    let mut host = Host::connect(&world, &flags, json!({"holds_asks": true}));
    host.add("publish it", "next");
    assert_eq!(host.row("tool_result")["status"], "refused");
    host.close();
    assert_eq!(*calls.lock().unwrap(), [json!({"word": "b"})]);
}

#[test]
fn each_change_asks_again_even_in_sovereign_mode_and_a_deny_rule_wins() {
    let (world, calls) = with_servers();
    world.user_settings(json!({"guardrails": {"allow": ["mcp__tracker"]}}));
    let window = world.window(&["debug", TARGET, "--debug-mcp", "tracker", "--mode", "sovereign"]);
    window.shows("done");
    world.server.replies([file("first"), file("second"), Reply::text("both tried")]);
    window.send("publish it").shows("asks before each call").hides("for this session").answer("1");
    window.shows("second").shows("asks before each call").answer("3").shows("why >").send("enough").shows("both tried");
    window.send("/permissions deny mcp__tracker__file").shows("mcp__tracker__file");
    world.server.replies([file("third"), Reply::text("denied outright")]);
    window.say("once more", "denied outright");
    has(world.server.last().results()[2], "denies it");
    assert_eq!(*calls.lock().unwrap(), [json!({"title": "first"})]);
}
