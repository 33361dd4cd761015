//! `--perf`: each process's metrics and profile, on its own socket.

use std::{
    fs,
    io::{Read, Write},
    os::unix::{fs::PermissionsExt, net::UnixStream},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use cinnabar_testkit::{Reply, wait_for};
use pprof::protos::{Message, Profile};
use serde_json::json;

use crate::{
    host::Host,
    world::{World, finish, has},
};

/// The admin socket of each process that has one.
pub fn sockets(world: &World) -> Vec<PathBuf> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let folders = entries(world.root.join("home/.local/state/cinnabar/run")).filter(|link| link.is_symlink());
    let sockets = folders.flat_map(entries).filter_map(|folder| folder.join("admin.sock").canonicalize().ok());
    sockets.collect()
}

fn get(socket: &Path, path: &str) -> (u16, Vec<u8>) {
    let (mut stream, mut answer) = (UnixStream::connect(socket).unwrap(), Vec::new());
    write!(stream, "GET {path} HTTP/1.1\r\nhost: cinnabar\r\n\r\n").unwrap();
    stream.read_to_end(&mut answer).unwrap();
    let body = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4;
    (str::from_utf8(&answer[9..12]).unwrap().parse().unwrap(), answer.split_off(body))
}

fn metric(socket: &Path, name: &str) -> f64 {
    let text = String::from_utf8(get(socket, "/metrics").1).unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).expect(&text).parse().unwrap()
}

#[test]
fn a_run_counts_its_work_on_an_owner_only_socket_that_goes_with_it() {
    let (world, cue) = (World::new(), Arc::default());
    world.run(&["what a fork copies is not counted"]).ok();
    let busy = Reply::error(529, "busy").header("retry-after-ms", "1");
    world.server.replies([
        Reply::bash("true").and_bash("false").input_tokens(900),
        busy,
        Reply::text("ok").after(&cue),
    ]);
    let running = world.spawn(&["--perf", "--sovereign", "-c", "--fork", "go"]);
    wait_for("the last request", || world.server.count() == 4);
    let [socket] = &sockets(&world)[..] else { panic!("there is not one socket") };
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(socket), mode(socket.parent().unwrap())), (0o600, 0o700));
    for (name, value) in [
        ("cinnabar_steps_total", 1.0),
        ("cinnabar_tool_calls_total{status=\"ok\"}", 1.0),
        ("cinnabar_tool_calls_total{status=\"error\"}", 1.0),
        ("cinnabar_tokens_total{kind=\"input\"}", 900.0),
        ("cinnabar_failed_requests_total{class=\"server\"}", 1.0),
        ("cinnabar_retries_total", 1.0),
        ("cinnabar_request_seconds_bucket{le=\"+Inf\"}", 2.0),
    ] {
        assert_eq!(metric(socket, name), value, "{name}");
    }
    assert!(metric(socket, "cinnabar_sync_seconds_count") >= 3.0 && metric(socket, "process_open_fds") > 3.0);
    assert!(metric(socket, "process_resident_memory_bytes") > 1e6);
    for (path, status) in
        [("/", 404), ("/debug/pprof/profile?seconds=121", 400), ("/debug/pprof/profile?seconds=x", 400)]
    {
        assert_eq!(get(socket, path).0, status);
    }
    cue.set(()).unwrap();
    has(&finish(running).ok().stderr, &format!("the admin socket is {}", socket.display()));
    assert!(!socket.parent().unwrap().exists() && !world.server.last().body.to_string().contains("admin.sock"));
}

#[test]
fn a_profile_names_the_functions_of_a_busy_runner_and_one_is_taken_at_a_time() {
    let world = World::new();
    let mut host = Host::connect(&world, &["--perf"], json!({}));
    let socket = &sockets(&world)[0];
    let mut answers = thread::scope(|scope| {
        let asking = [(); 2].map(|()| scope.spawn(|| get(socket, "/debug/pprof/profile?seconds=1")));
        while !asking.iter().all(|thread| thread.is_finished()) {
            host.error("session/set_mode", json!({"mode": "é".repeat(100_000)}));
        }
        asking.map(|thread| thread.join().unwrap())
    });
    answers.sort();
    assert_eq!([answers[0].0, answers[1].0], [200, 409]);
    let profile = Profile::parse_from_bytes(&answers[0].1).unwrap();
    assert!(!profile.sample.is_empty() && profile.string_table.iter().any(|name| name.contains("cinnabar_runner")));
    assert!(metric(socket, "process_cpu_seconds_total") > 0.0);
    host.close().ok();
}

#[test]
fn a_chat_has_a_socket_for_its_window_and_one_for_its_runner_and_none_without_the_flag() {
    let world = World::new();
    let plain = world.chat(&[]);
    assert!(sockets(&world).is_empty());
    let window = world.chat(&["--perf"]);
    window.say("hello", "done").resize(160, 24).send("/session");
    let (sockets, runners) = (sockets(&world), world.runners());
    assert_eq!(sockets.len(), 2);
    for socket in &sockets {
        let is_runner =
            runners.iter().any(|pid| socket.parent().unwrap().ends_with(format!("{}.perf", pid.as_raw_pid())));
        window.row(&[if is_runner { "Runner" } else { "Window" }, socket.to_str().unwrap()]);
        assert_eq!(metric(socket, "cinnabar_steps_total"), f64::from(is_runner));
    }
    window.press(crate::window::ESC).hides("admin.sock").exit();
    plain.exit();
    wait_for("the sockets to go", || sockets.iter().all(|socket| !socket.exists()));
}
