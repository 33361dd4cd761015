//! Ways to pass a limit under the cap on memory. Each returns all that was said.

use std::{fs::File, process::Command};

use cinnabar_testkit::Reply;
use serde_json::{Value, json};

use crate::{
    crew::heard,
    host::{Host, hello},
    world::{BINARY, KEY, Ran, World},
};

const PAGE: &str = include_str!("../../../../../docs/limits.md");
/// A command that prints more than the cap, with no line's end.
pub const HUGE: &str = "head -c 300000000 /dev/zero";

/// Each row that is refused, and its limit.
pub fn page() -> impl Iterator<Item = (&'static str, &'static str)> {
    let section = PAGE.split("\n## ").find(|section| section.starts_with("Refused")).unwrap();
    let rows = section.lines().filter_map(|line| line.strip_prefix("| ")?.split_once(" | ")).skip(1);
    rows.map(|(name, rest)| (name, rest.split_once(" | ").unwrap().0))
}

pub fn check(row: &str, trial: fn(&World) -> String) {
    let limit = page().find(|(name, _)| *name == row).unwrap().1.replace(',', "");
    let said = trial(&World::new());
    // Digits in a path or an id are no limit.
    let padded = format!(" {said} ").replace(['\n', ';', '"', ',', ')'], " ").replace(". ", " ");
    let ending = &said[said.ceil_char_boundary(said.len().saturating_sub(1500))..];
    assert!(padded.contains(&format!(" {limit} ")), "{limit} is not named in: {ending}");
}

pub fn x(count: usize) -> String {
    "x".repeat(count)
}

/// A bash line in which `cinnabar` and `$0` are the binary.
pub fn under_cap(line: &str) -> String {
    format!("ulimit -d 262144; cinnabar() {{ \"$0\" \"$@\"; }}; {line}")
}

pub fn capped(world: &World, line: &str) -> Command {
    world.program("bash", &["-c", &under_cap(line), BINARY])
}

pub fn shell(world: &World, line: &str) -> String {
    let ran = Ran::from(capped(world, line).output().unwrap());
    assert!(matches!(ran.code, Some(0..=2)), "{ran:?}");
    ran.stdout + &ran.stderr
}

/// Runs the binary once the file at `path` has 10 GiB.
pub fn huge(world: &World, path: &str, arguments: &str) -> String {
    world.write(path, "");
    File::create(world.project.join(path)).unwrap().set_len(10 << 30).unwrap();
    shell(world, &format!("cinnabar {arguments}"))
}

/// What the model is told after these replies.
pub fn told(world: &World, flags: &str, replies: impl IntoIterator<Item = Reply>) -> String {
    world.server.replies(replies);
    // Some calls are larger than a context.
    let said = shell(world, &format!("CINNABAR_COMPACT=0 cinnabar run {flags} go"));
    let request = world.server.last();
    format!("{said}\n{}\n{}", heard(&request), request.results().join("\n"))
}

pub fn call(world: &World, tool: &str, input: Value) -> String {
    told(world, "--sovereign", [Reply::call(tool, input)])
}

pub fn workflow(world: &World, script: &str) -> String {
    call(world, "Workflow", json!({"script": script}))
}

pub fn fetch(world: &World, page: Reply) -> String {
    world.server.page("/page", page);
    call(world, "WebFetch", json!({"url": format!("{}/page", world.server.url)}))
}

pub fn flooding(world: &World, command: &str) -> String {
    let watch = Reply::call("Monitor", json!({"command": command, "description": "d"}));
    world.server.script(move |request| match request.results().len() {
        0 => watch.clone(),
        _ if heard(request).contains("flooding") => Reply::text("done"),
        steps => Reply::call("Sleep", json!({"seconds": steps as f64 / 50.0})),
    });
    shell(world, "cinnabar run --sovereign --max-time 20s go") + &heard(&world.server.last())
}

/// The refusal of a prompt that has these fields.
pub fn rpc(world: &World, mut fields: Value) -> String {
    let mut host = Host::over(capped(world, "exec $0 runner"));
    host.call("initialize", hello(json!({})));
    (fields["type"], fields["content"]) = ("prompt".into(), "go".into());
    let refusal = host.error("queue/add", fields);
    host.close().ok();
    refusal.to_string()
}

/// A line in which `add` makes a schedule.
pub fn schedule(world: &World, line: &str) -> String {
    world.has_daemon.get_or_init(|| ());
    world.store_key("anthropic", KEY).ok();
    shell(world, &format!("add() {{ cinnabar schedule add \"$@\" >/dev/null; }}; {line}"))
}
