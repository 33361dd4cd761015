//! Slash commands through `run` and `runner`.

use std::fs;

use cinnabar_protocol::{
    chat::Patch,
    command::{COMMANDS, Place},
    row::ToolStatus,
};
use cinnabar_session::{
    Effect, Entry, Record, ToolResult,
    store::{Query, Store},
};
use cinnabar_store::FileStore;
use cinnabar_testkit::{Fault, Reply, wait_for};
use serde_json::{Value, json};

use crate::{
    host::Host,
    world::{GPT, KEY, World, has},
};

/// The answer to a command in the latest conversation.
#[track_caller]
fn answer(world: &World, line: &str) -> String {
    world.run(&["-c", line]).ok().stdout
}

fn begun() -> World {
    let world = World::new();
    world.run(&["first"]).ok();
    world
}

#[test]
fn a_command_is_a_turn_with_no_model_call_and_leaves_nothing_to_list() {
    let world = World::new();
    world.write(".cinnabar/skills/help/SKILL.md", "---\ndescription: Shadows\n---\nbody");
    world.write(".cinnabar/skills/ship/SKILL.md", "---\ndescription: Ships it\n---\nbody");
    let ran = world.run(&["--format", "rows", "/HELP"]).ok();
    let (rows, outcome) = (ran.rows(), ran.outcome());
    let kinds: Vec<&Value> = rows.iter().map(|row| &row["type"]).collect();
    assert_eq!(kinds, ["session", "turn", "command_output", "outcome"]);
    assert_eq!(
        (&rows[2]["command"], &rows[2]["text"], &outcome["steps"]),
        (&json!("/HELP"), &outcome["answer"], &json!(0))
    );
    let offered = COMMANDS.iter().filter(|entry| entry.place != Place::Window).map(|entry| entry.name);
    assert_eq!(
        rows[0]["commands"],
        json!(offered.clone().chain(["ship", "cinnabar-docs", "verifier"]).collect::<Vec<_>>())
    );
    let help = outcome["answer"].as_str().unwrap();
    offered.for_each(|name| has(help, &format!("- `/{name}")));
    assert!(help.contains("`/ship`: Ships it") && !help.contains("Shadows") && !help.contains("/exit"), "{help}");
    assert_eq!((world.server.count(), world.cinnabar(&["sessions", "list"]).ok().stdout), (0, String::new()));

    world.run(&["--no-commands", "/help"]).ok();
    assert_eq!(world.server.last().said(), ["/help"]);
}

#[test]
fn a_command_that_cannot_be_done_fails_in_one_line() {
    let world = World::new();
    for (line, reason) in [
        ("/exit", "only in the chat window"),
        ("/help me", "takes no arguments"),
        ("/model nonesuch", "unknown model"),
        ("/effort great", "expected one of low"),
        ("/mode sovereign", "--allow-sovereign"),
        ("/permissions allow Bash(", "is not a rule"),
        ("/permissions deny Bsah", "names no tool"),
        ("/permissions remove Edit", "there is no rule"),
        ("/mcp reconnect", "write /mcp"),
        ("/mcp reconnect nonesuch", "nonesuch"),
        ("/rename", "give the name"),
        ("/title auto", "no prompt"),
        ("/clear everything", "/clear here"),
        ("/export", "no conversation"),
    ] {
        world.run(&[line]).fails(1, reason);
    }
    has(&world.run(&["--format", "json", "/copy"]).ends("failed", "option"), "/copy");
    assert_eq!(world.server.count(), 0);
}

#[test]
fn the_model_effort_and_mode_change_and_the_model_reads_none_of_it() {
    let world = begun();
    for (line, expected) in [("/model gpt-6.2-sol", GPT), ("/effort LOW", "low"), ("/mode implement", "implement")] {
        has(&answer(&world, line), "is now");
        has(answer(&world, line.split(' ').next().unwrap()).split(". ").next().unwrap(), expected);
    }
    has(&answer(&world, "/session"), &world.ids()[0]);
    has(&answer(&world, "/sessions"), "KiB, this one) `first`");
    has(&answer(&world, "/mcp"), "no MCP servers");
    world.run(&["-c", "second"]).ok();
    let body = world.server.last().body;
    assert_eq!((&body["model"], &body["reasoning"]["effort"]), (&json!("gpt-6.2-sol"), &json!("low")));
    assert!(!body.to_string().contains("/effort"));
}

#[test]
fn a_queued_command_joins_no_turn_and_no_prompt_passes_it() {
    let world = World::new();
    world.server.replies([Reply::bash("touch started; until [ -e go ]; do sleep 0.01; done")]);
    let mut host = Host::connect(&world, &["--sovereign"], json!({}));
    host.add("first", "next");
    wait_for("the command", || world.has("started"));
    host.add("/model gpt-6.2-sol", "next");
    host.add("second", "next");
    world.write("go", "");
    let steps = [(); 3].map(|()| host.row("outcome")["steps"].clone());
    assert_eq!((steps, &world.server.last().body["model"]), ([json!(2), json!(0), json!(1)], &json!("gpt-6.2-sol")));
    assert!(!host.close().ok().stdout.contains("session/applied"));
}

#[test]
fn a_command_shares_no_turn_with_the_prompts_of_a_dead_runner() {
    let world = World::new();
    world.server.replies([Reply::text("never").fault(Fault::Hang)]);
    let mut host = Host::connect(&world, &[], json!({}));
    host.add("first", "next");
    wait_for("the request", || world.server.count() == 1);
    ["/rename left", "second"].into_iter().for_each(|text| host.add(text, "later"));
    host.child.kill().unwrap();
    host.close();
    let outcomes = world.run(&["-c", "--format", "rows", "/title"]).ok().rows_of("outcome");
    let answers: Vec<&Value> = outcomes.iter().map(|outcome| &outcome["answer"]).collect();
    assert_eq!(answers, ["The title is now `left`.", "done", "The title is `left`. You set it."]);
}

#[test]
fn rules_are_shown_with_their_sources_and_outlast_a_clear() {
    let world = World::new();
    world.server.replies([Reply::call("TodoWrite", json!({"todos": [{"content": "task", "status": "pending"}]}))]);
    world.run(&["--title", "Kept", "first"]).ok();
    assert!(world.log().with_file_name("todos.json").exists());
    answer(&world, "/permissions deny Bash(touch *)");
    let shown = world.run(&["-c", "--block-tools", "WebFetch", "--", "/permissions allow Bash(touch *)"]).ok().stdout;
    has(&shown, "- deny `WebFetch`, from `--block-tools`\n- allow `Bash(touch *)`, from this session\n");
    world.run(&["-c", "--block-tools", "WebFetch", "--", "/permissions remove WebFetch"]).fails(1, "change it there");

    answer(&world, "/clear here");
    world.server.replies([Reply::bash("touch made")]);
    world.run(&["-r", "Kept", "second"]).ok();
    let said = world.server.last().said().join("\n");
    assert!(world.has("made") && said.contains("second") && !said.contains("first"), "{said}");
    assert!(!world.log().with_file_name("todos.json").exists());
    has(&answer(&world, "/cost"), "in 4 steps");
    has(&answer(&world, "/permissions remove Bash(touch *)"), "There are no rules.");
}

#[test]
fn an_unknown_price_is_not_shown_as_zero() {
    let world = World::new();
    world.run(&["--model", "gemini/unlisted", "first"]).ok();
    has(&answer(&world, "/cost"), "Cost: unknown in 1 step");
}

#[test]
fn init_is_a_prompt_and_no_command_is_a_label() {
    let world = World::new();
    world.run(&["/init"]).ok();
    has(&world.server.last().said().join("\n"), "create AGENTS.md");
    world.run(&["-c", "/init keep it short"]).ok();
    world.run(&["-c", "later"]).ok();
    world.assert_requests_only_grew();
    assert!(world.cinnabar(&["sessions", "list"]).ok().stdout.ends_with("  keep it short\n"));
}

#[test]
fn an_export_is_whole_masked_and_trimmed_and_overwrites_nothing() {
    let world = World::new();
    let long = (0..12).map(|step| Reply::bash(&format!("seq {step} 5000")).thinking("private"));
    world.server.replies(long.chain([Reply::text(format!("the key is {KEY}"))]));
    world.run(&["--sovereign", "the first prompt"]).ok();
    answer(&world, "/export out/chat.JSON");
    answer(&world, "/export chat.txt");
    for text in [world.read("out/chat.JSON"), world.read("chat.txt")] {
        ["seq 0 5000", "seq 11 5000", "bytes left out", "the key is [masked key]"]
            .into_iter()
            .for_each(|part| has(&text, part));
        assert!(!text.contains("private") && text.len() < 80_000, "{}", text.len());
    }
    let json: Value = serde_json::from_str(&world.read("out/chat.JSON")).unwrap();
    assert_eq!((&json["items"][0]["text"], json["items"].as_array().unwrap().len()), (&json!("the first prompt"), 26));

    world.write("mine", "work");
    world.run(&["-c", "/export mine"]).fails(1, "exists already");
    assert_eq!(world.read("mine"), "work");
    assert_ne!(answer(&world, "/export"), answer(&world, "/export"));
}

#[test]
fn a_diff_runs_nothing_that_the_repository_names() {
    let world = begun();
    let git = |args: &str| assert!(world.program("bash", &["-ec", args]).output().unwrap().status.success(), "{args}");
    world.run(&["-c", "/diff"]).fails(1, "not a git repository");
    git("git init -q");
    has(&answer(&world, "/diff"), "no uncommitted changes");
    world.write("file", "old\n");
    world.write(".gitattributes", "* diff=theirs filter=theirs\n");
    git("git add .");
    has(&answer(&world, "/diff"), "+old");
    git("git -c user.name=a -c user.email=a@b commit -qm first");
    for key in ["core.fsmonitor", "diff.external", "diff.theirs.textconv", "filter.theirs.clean"] {
        git(&format!("git config {key} 'touch ran; cat'"));
    }
    world.write("file", format!("```\n{KEY}\n"));
    world.write("new file", "");
    let diff = answer(&world, "/diff");
    assert!(diff.starts_with("````diff\n") && !world.has("ran"), "{diff}");
    has(&diff, "-old\n+```\n+[masked key]\n````\n\nUntracked:\n\n- `new file`");
    world.write("file", "line\n".repeat(200_000));
    has(&answer(&world, "/diff"), "cut at 256 KiB");
}

#[tokio::test]
async fn outside_git_a_diff_is_of_the_recorded_edits() {
    let world = World::new();
    fs::remove_dir_all(world.project.join(".git")).unwrap();
    has(&world.run(&["/diff"]).ok().stdout, "has edited no file");
    let (store, id) = (FileStore::new(world.sessions_folder()), world.ids()[0].parse().unwrap());
    let patch =
        Patch { path: "notes".into(), added: 1, removed: 0, hunks: "@@ -0,0 +1 @@\n+fresh\n".into(), cut: false };
    let result = ToolResult { effects: vec![Effect::Changed(patch)], ..ToolResult::new("call", ToolStatus::Ok, "") };
    let seq = store.read_back(id, None).await.unwrap().entries.last().unwrap().seq + 1;
    let lease = store.open(id).await.unwrap().lease;
    store.append(lease, &[Entry { seq, at: 0, record: Record::ToolEnded(result) }]).await.unwrap();
    store.close(lease).await.unwrap();
    world.run(&["-r", &id.to_string(), "/clear"]).ok();
    let meta = store.list(Query::default()).await.unwrap().remove(0).meta;
    assert_eq!((meta.lines_added, meta.has_messages), (1, false));
    let diff = world.run(&["-r", &id.to_string(), "/diff"]).ok().stdout;
    ["```diff\n--- notes\n", "+fresh\n"].into_iter().for_each(|part| has(&diff, part));
}
