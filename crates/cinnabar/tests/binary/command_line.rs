//! Flags, prompts and limits.

use cinnabar_testkit::Reply;
use serde_json::json;

use crate::world::{KEY, World, has};

#[test]
fn a_bad_command_line_gets_one_line_and_exit_code_2() {
    let world = World::new();
    let cases: &[(&[&str], &str)] = &[
        (&["--sovereing", "x"], "did you mean --sovereign?"),
        (&["--model", "claude-sonet-5-6", "x"], "did you mean claude-sonnet-5-6?"),
        (&["--model", "nowhere/model", "x"], "unknown model"),
        (&["--effort", "huge", "x"], "expected one of low, medium"),
        (&["--session-id", "7", "x"], "expected a UUID"),
        (&["--max-turns", "0", "x"], "--max-turns"),
        (&["--budget", "-1", "x"], "above zero"),
        (&["--max-time", "soon", "x"], "such as 90s"),
        (&["--fork", "x"], "--continue"),
        (&["-c", "-r", "a", "x"], "cannot be used with"),
        (&["--partial", "x"], "needs --format rows"),
        (&["--sovereign", "--mode", "flow", "x"], "disagree"),
        (&["--allowed-tools", "Bash(ls", "--", "x"], "is not a rule"),
        (&["--allowed-tools", "Bash", "fix it"], "put -- before a prompt"),
        (&["--toolset", "Reed", "--", "x"], "is not a tool"),
        (&["--brief-file", "absent", "x"], "cannot read absent"),
        (&["--config-layers", "all", "x"], "expected user, project or local"),
        (&["--project", "absent", "x"], "cannot use the folder absent"),
        (&["--budget", "1", "--model", "openai/unlisted", "x"], "needs the price of openai/unlisted"),
        (&["--advise", "x"], "--advise is not supported"),
        (&["--meter-tag=a", "x"], "--meter-tag is not supported"),
        (&["-w", "../x", "x"], "cannot name a worktree"),
        (&[" "], "there is no prompt"),
    ];
    for (args, reason) in cases {
        assert_eq!(world.run(args).fails(2, reason).stdout, "");
    }
    world.cinnabar(&[]).fails(2, "cinnabar run");
    world.cinnabar(&["--block-tools=Bash", "run", "x"]).fails(2, "--block-tools comes before `run`");
    world.cinnabar(&["--multiplex"]).fails(2, "--worktree");
    assert_eq!((world.server.count(), world.ids().len()), (0, 0));
}

#[test]
fn every_spelling_of_version_works() {
    for flag in ["-v", "-V", "--version"] {
        assert_eq!(World::new().cinnabar(&[flag]).ok().stdout, concat!("cinnabar ", env!("CARGO_PKG_VERSION"), "\n"));
    }
}

#[test]
fn piped_input_is_added_to_the_prompt() {
    let world = World::new();
    world.run_piped(&["--prompt", "-explain"], b"\xef\xbb\xbfone\r\ntwo").ok();
    assert_eq!(world.server.last().said(), ["-explain\n\none\ntwo"]);
    world.run_piped(&[], b"alone").ok();
    assert_eq!(world.server.last().said(), ["alone"]);
    world.run_piped(&["x"], &vec![b'x'; 32 * 1024 * 1024 + 1]).fails(2, "over the limit of 32 MiB");
}

#[test]
fn the_roster_follows_lean_toolset_and_blocked_tools() {
    let world = World::new();
    let tools = |flags: &[&str]| {
        world.run(&[flags, &["--", "go"]].concat()).ok();
        world.server.last().tools().join(" ")
    };
    assert_eq!(tools(&[]), "Bash Read Edit Write Grep Glob TodoWrite Agent ToolSearch");
    assert!(world.server.last().size < 12_000);
    assert_eq!(tools(&["--lean"]), "Bash Read Edit Write");
    assert!(world.server.last().size < 3000);
    tools(&["--lean", "--mode", "implement"]);
    assert!(world.server.last().size < 3000);
    assert_eq!(tools(&["--toolset", "grep,WebFetch", "Read"]), "Read Grep WebFetch");
    assert_eq!(tools(&["--toolset", ""]), "");
    assert_eq!(tools(&["--lean", "--block-tools", "Write,Bash(echo a,b)"]), "Bash Read Edit");
    let session = &world.run(&["--format", "rows", "--block-tools", "Bash", "--", "go"]).rows()[0];
    assert_eq!(session["tools_withheld"], json!([{"tool": "Bash", "rule": "Bash", "source": "--block-tools"}]));
}

#[test]
fn a_brief_replaces_or_adds_to_the_system_prompt() {
    let world = World::new();
    world.write("more.md", "\u{feff}From a file.\r\n");
    world.run(&["--brief-add", "-Added.", "--brief-add-file", "more.md", "go"]).ok();
    has(&world.server.last().system, "You are Cinnabar");
    has(&world.server.last().system, "\n\n-Added.\n\nFrom a file.\n\n");
    world.run(&["--brief-file", "more.md", "go"]).ok();
    assert!(world.server.last().system.starts_with("From a file.\n\n#"));
}

#[test]
fn each_limit_ends_the_turn_with_its_own_status() {
    let mut world = World::new();
    world.set("CINNABAR_COMPACT", "0");
    world.server.script(|_| Reply::bash("true").input_tokens(1_000_000));
    let ran = world.run(&["--format", "json", "--max-turns", "2", "go"]);
    ran.ends("turn_limit", "turn_limit");
    assert_eq!((ran.outcome()["steps"].as_u64(), world.server.count()), (Some(2), 2));
    has(&world.run(&["--format", "json", "--budget", "3", "go"]).ends("budget_limit", "budget_limit"), "$3.1503");
    world.server.script(|_| Reply::bash("sleep 600"));
    world.run(&["--format", "json", "--max-time", "300ms", "go"]).ends("time_limit", "time_limit");
    assert_eq!(world.processes(), [""; 0]);
}

#[test]
fn an_agent_that_repeats_a_failing_call_is_stopped() {
    let world = World::new();
    world.server.script(|_| Reply::bash("ls").and_bash("false"));
    world.run(&["--format", "json", "go"]).ends("loop_stopped", "loop_stopped");
    assert_eq!(world.server.count(), 5);
    has(world.server.last().results()[5], "has failed 3 times");
    let progress = (0..7).map(|edit| Reply::bash(&format!("echo {edit}")).and_bash("false"));
    assert_eq!(world.results(progress).len(), 14);
}

#[test]
fn the_debug_log_goes_where_it_is_sent_and_holds_no_key() {
    let world = World::new();
    has(&world.run(&["--log-stderr", "go"]).ok().stderr, "request");
    world.run(&["--log-file", "../debug.log", "--debug", "trace", "go"]).ok();
    let log = world.read("../debug.log");
    assert!(log.contains("request") && !log.contains(KEY), "{log}");
    let said = world.run(&["-d", "--", "go"]).ok().stderr;
    has(&world.read(said.trim().rsplit(' ').next().unwrap()), "request");
}

#[test]
fn it_prints_completions_a_man_page_and_its_licences() {
    let world = World::new();
    world.write("completions", world.cinnabar(&["completions", "bash"]).ok().stdout);
    let line = "source completions; COMP_WORDS=(cinnabar run --sov); COMP_CWORD=2; _cinnabar cinnabar --sov run; \
                echo $COMPREPLY";
    assert_eq!(world.program("bash", &["-c", line]).output().unwrap().stdout, b"--sovereign\n");
    let page = world.cinnabar(&["man"]).ok().stdout;
    for part in [".TH cinnabar 1", ".SH \"cinnabar schedule add\"", r"\-\-cron"] {
        has(&page, part);
    }
    assert_eq!(page.matches(r"\-\-log\-stderr").count(), 1);
    let licences = world.cinnabar(&["licenses"]).ok().stdout;
    ["Apache License", "models.dev", "two-face"].into_iter().for_each(|part| has(&licences, part));
}
