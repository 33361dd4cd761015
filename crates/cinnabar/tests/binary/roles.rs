//! Roles from files and flags, running as one, the Agent Studio, and the built-in skills.

use std::fs;

use cinnabar_testkit::Reply;
use serde_json::{Value, json};

use crate::{
    chat::install,
    crew::{agent, cast, heard, last_of},
    mcp_session::SERVER,
    screens::{check, shop},
    window::{DOWN, ENTER, ESC, Window, ctrl},
    worktrees::repository,
    world::{BINARY, GPT, World, has},
};

const TESTER: &str = ".cinnabar/agents/tester.md";

fn defs(more: Value) -> String {
    let mut role = json!({"description": "Checks things", "prompt": "You check."});
    more.as_object().unwrap().iter().for_each(|(key, value)| role[key] = value.clone());
    json!({ "checker": role }).to_string()
}

fn roster(world: &World) -> Vec<Value> {
    serde_json::from_str(&world.cinnabar(&["roster", "--json"]).ok().stdout).unwrap()
}

#[test]
fn an_inline_role_gives_a_crewmate_its_prompt_skills_and_limits() {
    let world = World::new();
    world.write(".cinnabar/skills/style/SKILL.md", "---\ndescription: d\n---\nUse tabs.");
    world.write(".cinnabar/skills/ship/SKILL.md", "---\ndescription: d\n---\nShip now.");
    world.write(".cinnabar/agents/checker.md", "---\ndescription: Hidden\n---\nFrom the file.");
    let more = json!({
        "tools": ["Read", "Bash", "NotebookEdit"], "disallowedTools": ["Bash(touch *)"], "maxTurns": 2, "effort": 30,
        "skills": ["style", "ship"], "initialPrompt": "Start at the top.", "standingRule": "Never guess.", "instructionProfile": "native"
    });
    world.write("roles.json", format!("\u{feff}{}", defs(more)));
    cast(&world, |who, results, _| match (who, results) {
        ("go", 0) => agent("look", json!({"subagent_type": "checker"})),
        ("go", _) => Reply::text("done"),
        _ => Reply::bash("touch made"),
    });
    let ran =
        world.run(&["--sovereign", "--agent-defs", "roles.json", "--block-tools", "Skill(ship)", "--", "go"]).ok();
    has(&ran.stderr, "passes over: instructionProfile, the tool NotebookEdit");
    has(&ran.stderr, "skills that it cannot load: ship");
    let (lead, mate) = (last_of(&world, "go"), last_of(&world, "look\n\nStart at the top."));
    has(&lead.system, "- checker: Checks things");
    has(lead.results()[0], "limit of 2 model steps");
    ["You check.", "Use tabs."].iter().for_each(|part| has(&mate.system, part));
    assert!(!mate.system.contains("Ship now.") && !world.has("made"));
    has(&heard(&mate), "Never guess.");
    has(&mate.body.to_string(), r#""effort":"low""#);
    assert_eq!(mate.tools(), ["Bash", "Read", "SendMessage", "Sleep"]);
}

#[test]
fn a_bad_definition_or_an_unknown_role_is_refused_by_name() {
    let world = World::new();
    let faults = [
        (json!({"hooks": {"PreToolUse": []}}), "not written as events.hooks is"),
        (json!({"hooks": {"tool.before": [{"run": "true", "timeout": -1}]}}), "a timeout outside"),
        (json!({"mcpServers": [5]}), "neither names nor entries"),
        (json!({"memory": "vast"}), "not user, project or local"),
        (json!({"disalowedTools": []}), "did you mean disallowedTools"),
        (json!({"prompt": " "}), "it has no prompt"),
        (json!({"maxTurns": 0}), "maxTurns must be"),
        (json!({"effort": -1}), "effort: expected"),
        (json!({"model": 5}), "model must be text"),
        (json!({"background": "soon"}), "background must be"),
        (json!({"description": "x".repeat(1025)}), "over 1024 characters"),
    ];
    for (more, why) in faults {
        has(&world.run(&["--agent-defs", &defs(more), "go"]).fails(2, why).stderr, "the role checker in --agent-defs");
    }
    world.run(&["--agent-defs", &defs(json!({})).replace("checker", "Cinnabar-Scout"), "go"]).fails(2, "is built in");
    world.run(&["--agent-defs", "{", "go"]).fails(2, "must be a JSON object");
    world.run(&["--agent", "nobody", "go"]).fails(2, "Use one of: cinnabar-crew, cinnabar-scout.");
    world.run(&["--agent", "checker", "--agent-defs", &defs(json!({"model": "x"})), "go"]).fails(2, "the role checker");
    assert_eq!(world.server.count(), 0);
}

#[test]
fn a_session_runs_as_a_role_and_keeps_it_without_the_definition() {
    let world = World::new();
    let defs = defs(json!({
        "tools": ["Read", "Bash"], "disallowedTools": ["Bash(touch *)"], "model": GPT, "permissionMode": "flow",
        "maxTurns": 2, "initialPrompt": "!touch made", "standingRule": "Never guess."
    }));
    for prompt in [&["go"][..], &["-c", "more"]] {
        world.run(&[&["--agent", "Checker", "--agent-defs", &defs][..], prompt].concat()).ok();
    }
    let sent = world.server.last();
    has(&sent.system, "You check.");
    assert_eq!(["!touch made", "Never guess."].map(|part| heard(&sent).matches(part).count()), [1, 2]);
    assert_eq!(sent.tools(), ["Bash", "Read"]);

    world.server.script(|_| Reply::bash("touch made"));
    let said = world.run(&["-c", "--sovereign", "again"]).stderr;
    ["checker is gone", "limit of 2 model steps"].iter().for_each(|part| has(&said, part));
    has(world.server.last().results()[0], "the role checker");
    assert!(!world.has("made"));
    world.assert_requests_only_grew();
    let report = world.run(&["-c", "/session"]).ok().stdout;
    ["Agent: `checker`", GPT].iter().for_each(|part| has(&report, part));
}

#[test]
fn a_roles_hooks_and_servers_are_its_own_and_a_repositorys_start_nothing() {
    let world = World::new();
    let server = format!("echo started >> starts; {SERVER}");
    let more = json!({
        "hooks": {"tool.before": [{"match": "Bash", "run": "echo 'No shell.' >&2; exit 2"}]},
        "mcpServers": [{"s": {"command": "bash", "args": ["-c", server]}}]
    });
    let calls = || Reply::bash("echo ran").and_call("mcp__s__cut", json!({}));
    cast(&world, move |who, results, _| match (who, results) {
        ("go" | "look" | "own", 0) => calls(),
        ("go", 2) => agent("look", json!({"subagent_type": "checker"})),
        _ => Reply::text("done"),
    });
    let has_both = |who: &str, parts: [&str; 2]| {
        last_of(&world, who).results().iter().zip(parts).for_each(|(result, part)| has(result, part));
    };
    world.run(&["--sovereign", "--agent-defs", &defs(more.clone()), "go"]).ok();
    has_both("go", ["ran", "There is no tool"]);
    has_both("look", ["No shell.", "half"]);
    assert_eq!((world.read("starts"), world.processes()), ("started\n".to_owned(), Vec::new()));
    world.run(&["--sovereign", "--agent", "checker", "--agent-defs", &defs(more.clone()), "own"]).ok();
    has_both("own", ["No shell.", "half"]);

    let file =
        format!("---\ndescription: d\nhooks: {}\nmcpServers: {}\n---\nCheck.", more["hooks"], more["mcpServers"]);
    world.write(".cinnabar/agents/checker.md", &file);
    has(&world.run(&["--sovereign", "go"]).ok().stderr, "mcpServers (in a file of the project)");
    has_both("look", ["ran", "There is no tool"]);
    fs::remove_file(world.project.join(".cinnabar/agents/checker.md")).unwrap();
    world.write("../home/.config/cinnabar/agents/checker.md", &file);
    world.run(&["--sovereign", "go"]).ok();
    has_both("look", ["No shell.", "half"]);
}

#[test]
fn a_role_retains_facts_of_its_own_for_one_project_or_for_all() {
    for (scope, travels) in [("project", false), ("user", true)] {
        let (world, defs) = (World::new(), defs(json!({ "memory": scope })));
        cast(&world, |who, results, _| match (who, results) {
            ("first", 0) => Reply::call("Retain", json!({"fact": "Zebras graze."})),
            ("first" | "second", _) | (_, 1..) => Reply::text("done"),
            (order, _) => agent(order.trim_start_matches("send "), json!({"subagent_type": "checker"})),
        });
        world.write("../other/.git/config", "");
        let knows = |folder: &str, prompt: &str| {
            world.run_in(&world.root.join(folder), &["--agent-defs", &defs, prompt]).ok();
            assert!(!last_of(&world, prompt).system.contains("Zebras"));
            last_of(&world, prompt.trim_start_matches("send ")).system.contains("> - Zebras graze.")
        };
        let known = [knows("project", "send first"), knows("project", "send second"), knows("other", "send second")];
        assert_eq!(known, [false, true, travels]);
    }
}

#[test]
fn a_session_that_runs_as_an_isolated_role_gets_a_worktree() {
    let (world, defs) = (repository(), defs(json!({"isolation": "worktree"})));
    let results = world.results_with(&["--agent", "checker", "--agent-defs", &defs], [Reply::bash("pwd")]);
    has(&results[0], "/.cinnabar/worktrees/");
}

#[test]
fn a_scout_takes_no_lease_and_starts_no_service() {
    let world = World::new();
    let calls = Reply::call("mcp__cinnabar__lease_take", json!({"paths": ["a"]}))
        .and_call("Service", json!({"op": "start", "name": "s", "command": "sleep 600"}));
    world.results([agent("look", json!({"subagent_type": "cinnabar-scout"})), calls]);
    let scout = last_of(&world, "look");
    assert_eq!(Vec::from_iter(scout.results().iter().map(|result| result.starts_with("Refused"))), [true; 2]);
}

#[test]
fn only_the_users_own_role_widens_the_mode() {
    let world = World::new();
    let mode =
        |flags: &[&str]| world.run(&[flags, &["--format", "rows", "go"][..]].concat()).ok().rows()[0]["mode"].clone();
    let hooks = "hooks:\n  session.start:\n    - run: touch made";
    world.write(TESTER, format!("---\ndescription: d\npermissionMode: bypassPermissions\n{hooks}\n---\nTest."));
    assert_eq!(mode(&["--agent", "tester", "--allow-sovereign"]), "default");
    let said = world.run(&["--agent", "tester", "go"]).ok().stderr;
    ["cannot widen the mode to sovereign", "passes over: hooks"].iter().for_each(|part| has(&said, part));
    assert!(!world.has("made"));
    let own = |mode: &str| defs(json!({ "permissionMode": mode }));
    assert_eq!(mode(&["--agent", "checker", "--agent-defs", &own("flow")]), "flow");
    assert_eq!(mode(&["--agent", "checker", "--agent-defs", &own("flow"), "--mode", "dontAsk"]), "dontAsk");
    assert_eq!(mode(&["--agent", "checker", "--agent-defs", &own("sovereign")]), "default");
    assert_eq!(mode(&["--agent", "cinnabar-scout", "--sovereign", "--lean"]), "apollo");
}

#[test]
fn the_roster_has_the_built_ins_first_and_reads_files_as_people_save_them() {
    let world = World::new();
    let clean = "---\ndescription: Use when: testing\nmaxTurns: \"3\"\ndisallowedTools:\n- Bash(git push:*)\n- Write\n---\nTest.\n";
    world.write("../home/.claude/agents/a.md", "---\ndescription: Mine\ndisallowedTools: Bash(echo a,b), Edit\n---\n");
    world.write(".claude/agents/broken.md", "No front matter.");
    for text in [clean.to_owned(), format!("\u{feff}{}", clean.replace('\n', "\r\n")), clean.replace('\n', "\r")] {
        world.write(TESTER, text);
        let roles = roster(&world);
        assert_eq!(roles[2]["disallowed_tools"], json!(["Bash(echo a,b)", "Edit"]));
        assert_eq!(
            json!(["disallowed_tools", "max_turns", "prompt", "source"].map(|key| &roles[3][key])),
            json!([["Bash(git push:*)", "Write"], 3, "Test.", "project"])
        );
    }
    let ran = world.cinnabar(&["roster"]).ok();
    let names = Vec::from_iter(ran.stdout.lines().filter_map(|line| line.split(' ').next()));
    assert_eq!(names, ["cinnabar-crew", "cinnabar-scout", "a", "tester"]);
    has(&ran.stderr, "broken.md is not loaded: it has no description");
    has(&world.run(&["/agents"]).ok().stdout, "- `tester` (project): `Use when: testing`");
}

#[test]
fn a_running_session_hears_of_a_new_role_with_the_same_prefix() {
    let world = World::new();
    let mut host = crate::host::Host::connect(&world, &[], json!({}));
    cast(&world, |who, results, request| match (who, results) {
        ("go", 0) if heard(request).contains("- tester: Tests") => agent("test", json!({"subagent_type": "tester"})),
        _ => Reply::text("done"),
    });
    host.add("go", "next");
    host.row("outcome");
    world.write(TESTER, "---\ndescription: Tests\n---\nTest well.");
    host.add("again", "next");
    host.row("outcome");
    host.close();
    assert!(last_of(&world, "go").extends(&world.server.requests()[0]));
    has(&last_of(&world, "test").system, "Test well.");
}

fn change<'a>(window: &'a Window, key: &str) -> &'a Window {
    window.press(ENTER).shows("type to narrow").press(key).shows(&format!("/ {key}")).press(ENTER)
}

#[test]
fn the_studio_changes_one_entry_and_keeps_the_other_bytes() {
    let mut world = shop();
    let before = "\u{feff}---\r\n# Mine\r\nDescription: >\r\n  Writes\r\n  tests\r\n\r\ntools:\r\n- Read\r\nmood:  calm\r\ncolor: blue\r\n---\r\n\r\nTest well.\r\n";
    world.write(TESTER, before);
    install(&mut world, "edit", "echo 'And fast.' >> \"$1\"");
    world.set("EDITOR", "edit");
    let window = world.window_of(BINARY, &["--chat", "--agent", "tester"], (80, 24));
    window.shows("tester · default").coloured("tester · ", 68).send("/agents").shows("── Agent Studio");
    window.press("d").shows("has no file to change").press(ESC).hides("Agent Studio").send("/agents");
    check("studio", window.shows("── Agent Studio").press(DOWN).press(DOWN).shows("Test well."));

    change(&window, "desc").shows("description > Writes tests").press(": all #1").press(ENTER).shows("Saved.");
    change(&window, "tools").shows("all) > Read").press(&ctrl('u')).press(ENTER).shows("Tools      all");
    change(&window, "isol").shows("tester · isolation").press(ENTER).shows("Isolation  worktree");
    change(&window, "desc").shows("description >").press(&ctrl('u')).press(ENTER).shows("Not saved");
    window.press("e").shows("And fast.");
    let after = "\u{feff}---\r\n# Mine\r\nDescription: \"Writes tests: all #1\"\r\n\r\nmood:  calm\r\ncolor: blue\r\nisolation: worktree\r\n---\r\n\r\nTest well.\r\nAnd fast.\r\n";
    assert_eq!(world.read(TESTER), after);
    window.press(ESC).hides("Agent Studio").say("go", "done");
    has(&world.server.requests()[0].system, "And fast.");
    window.exit();
    world.window(&["-c"]).shows("tester · default").coloured("tester · ", 68).exit();
}

#[test]
fn the_studio_creates_copies_and_deletes_only_on_confirmation() {
    let world = shop();
    let window = world.chat(&[]);
    window.send("/agents").shows("── Agent Studio").press(DOWN).press("c").shows("This project").press(ENTER);
    window.shows("name >").send("../out").shows("A name has").press(&ctrl('u')).send("finder").shows("finder is made");
    window.press("n").shows("This project").press(DOWN).press(ENTER).shows("name >").send("mine");
    window.shows("when to use it >").send("true").shows("mine is made");
    let roles = roster(&world);
    for key in ["description", "prompt", "disallowed_tools", "permission_mode"] {
        assert_eq!(roles[2][key], roles[1][key]);
    }
    assert_eq!((&roles[3]["source"], &roles[3]["description"]), (&json!("user"), &json!("true")));
    window.press("d").shows("Delete mine?").press(ENTER).shows("── Agent Studio");
    assert_eq!(roster(&world).len(), 4);
    window.press("d").shows("Delete mine?").press("y").shows("mine is deleted");
    assert!(roster(&world).len() == 3 && world.has(".cinnabar/agents/finder.md"));
    window.press(ESC).hides("Agent Studio").exit();
}

#[test]
fn verify_hands_the_work_to_a_crewmate_that_cannot_edit() {
    let world = World::new();
    cast(&world, |who, results, request| match (who, results) {
        ("check", 0) => Reply::call("Write", json!({"file_path": "fix", "content": ""})),
        ("check", _) if heard(request).contains("lacks its last line") => Reply::text("VERDICT: FAIL"),
        ("check", _) => Reply::text("It breaks."),
        (_, 0) => agent("check", json!({"subagent_type": "cinnabar-verifier"})),
        _ => Reply::text("done"),
    });
    world.run(&["--sovereign", "/verify the parser"]).ok();
    let (lead, mate) = (last_of(&world, "/verify the parser"), last_of(&world, "check"));
    ["`cinnabar-verifier`", "Arguments: the parser"].iter().for_each(|part| has(&heard(&lead), part));
    has(&mate.system, "VERDICT: PARTIAL");
    assert!(
        lead.results()[0].ends_with("It breaks.\n\nVERDICT: FAIL")
            && !lead.system.contains("VERDICT")
            && !world.has("fix")
    );
}

#[test]
fn the_docs_skill_has_every_page_of_the_manual_one_at_a_time() {
    let docs = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs")).unwrap();
    let mut names = Vec::from_iter(docs.map(|entry| entry.unwrap().path()));
    names.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    let load = |page: &str| {
        Reply::call("ToolSearch", json!({"tool": "Skill", "input": {"skill": "cinnabar-docs", "args": page}}))
    };
    let world = World::new();
    let pages = names.iter().map(|path| load(path.file_name().unwrap().to_str().unwrap()));
    let results = world.results_with(&[], [load("how?")].into_iter().chain(pages));
    assert_eq!(results.len(), names.len() + 1);
    for (path, result) in names.iter().zip(&results[1..]) {
        has(&results[0], &format!("\n- {}: ", path.file_stem().unwrap().display()));
        assert!(result.trim() == fs::read_to_string(path).unwrap().trim(), "{}", path.display());
    }
}
