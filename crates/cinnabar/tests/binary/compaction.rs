//! A conversation outlasts any window, and a compaction that fails costs none of it.

use std::{fs, sync::Arc};

use cinnabar_testkit::{Limits, Reply, Request, wait_for};
use serde_json::json;

use crate::{
    crew::{agent, send},
    host::Host,
    world::{World, has},
};

pub fn with_window(world: World, tokens: usize) -> World {
    world.server.limit(Limits { window_tokens: tokens, ..Limits::default() });
    world.user_settings(json!({"models": {&world.env["CINNABAR_MODEL"]: {"contextWindow": tokens}}}));
    world
}

/// The model makes `rounds` calls and then answers.
fn script(world: &World, rounds: usize, call: impl Fn(usize) -> Reply + Send + 'static, summary: Reply) {
    let mut made = 0;
    world.server.script(move |request| {
        made += usize::from(!request.wants_summary());
        match made {
            _ if request.wants_summary() => summary.clone(),
            _ if made <= rounds => call(made),
            _ => Reply::text("done"),
        }
    });
}

fn print(bytes: usize) -> Reply {
    Reply::bash(&format!("printf 'x%.0s' $(seq {bytes})"))
}

fn summaries(world: &World) -> Vec<Request> {
    world.server.requests().into_iter().filter(Request::wants_summary).collect()
}

const GO: [&str; 4] = ["--sovereign", "--format", "rows", "go"];

/// `CINNABAR_TEST_ROUNDS=5000` runs the full length.
fn long_session(window: usize, lines: usize) {
    let rounds = std::env::var("CINNABAR_TEST_ROUNDS").map_or(60, |rounds| rounds.parse().unwrap());
    let world = with_window(World::new(), window);
    world.server.forget();
    world.write("file", format!("{}\n", "word ".repeat(40)).repeat(lines));
    let limit = move |round| fastrand::Rng::with_seed(round as u64).usize(1..=lines);
    let read = move |round| Reply::call("Read", json!({"file_path": "file", "limit": limit(round)}));
    script(&world, rounds, read, Reply::text("THE GIST"));
    assert_eq!(world.run(&["go"]).ok().stdout, "done\n");
    let request = world.server.last();
    has(request.said()[0], "THE GIST");
    assert_eq!(request.said()[1], "go");
    world.run(&["-c", "again"]).ok();
    assert!(world.server.last().said().contains(&"again"));
}

#[test]
fn a_long_session_on_8000_tokens() {
    long_session(8000, 12);
}

#[test]
fn a_long_session_on_200000_tokens() {
    long_session(200_000, 200);
}

#[test]
fn it_keeps_the_cache_the_rules_and_ten_rounds_and_drops_reasoning() {
    for world in World::each_dialect().map(|world| with_window(world, 40_000)) {
        world.write("AGENTS.md", "Never use tabs.");
        let call = |round| match round {
            1 => Reply::call("ToolSearch", json!({"query": "WebFetch"})),
            _ => print(4000).thinking("hm"),
        };
        script(&world, 30, call, Reply::text("THE GIST"));
        let ran = world.run(&GO).ok();
        let requests = world.server.requests();
        let place = requests.iter().position(Request::wants_summary).unwrap();
        assert!(requests[place].extends(&requests[place - 1]));
        let after = &requests[place + 1];
        assert_eq!((after.results().len(), after.thoughts().len(), after.said()[1]), (10, 0, "go"));
        has(&after.system, "Never use tabs.");
        ["THE GIST", "Loaded with ToolSearch: WebFetch", "continues below"]
            .into_iter()
            .for_each(|part| has(after.said()[0], part));
        has(ran.rows_of("compaction").pop().unwrap()["reason"].as_str().unwrap(), "Kept 10 rounds, and 1 of 1");
        has(&ran.stdout, "left before automatic compaction");
        let last = world.server.last();
        world.run(&["-c", "again"]).ok();
        assert!(world.server.last().extends(&last));
    }
}

#[test]
fn a_summariser_that_fails_declines_or_is_silent_leaves_the_context_whole() {
    let cases = [
        (Reply::error(401, "no"), 1, "failed"),
        (Reply::text("no").declined(), 2, "declined"),
        (Reply::text(""), 2, "no summary"),
    ];
    for (summary, requests, cause) in cases {
        let world = World::new();
        script(&world, 3, |_| print(4000), summary);
        world.run(&GO).ok();
        let last = world.server.last();
        has(&world.run(&["-c", "/compact"]).fails(1, "is whole").stderr, cause);
        assert_eq!(summaries(&world).len(), requests);
        world.run(&["-c", "again"]).ok();
        assert!(world.server.last().extends(&last));
    }
}

#[test]
fn with_no_count_and_no_prose_it_lands_on_its_own_record() {
    let world = with_window(World::new(), 8000);
    script(&world, 12, |_| print(3000).input_tokens(0), Reply::text(""));
    let ran = world.run(&GO).ok();
    ["from an estimated", "own record"].into_iter().for_each(|part| has(&ran.stdout, part));
    world.server.take_refusals();
}

#[test]
fn with_usage_left_out_a_labelled_estimate_drives_it() {
    let world = with_window(World::new(), 8000);
    let block = json!({"type": "tool_use", "name": "Bash", "input": {"command": "seq 700"}});
    let events = [json!({"type": "content_block_start", "content_block": block}), json!({"type": "message_stop"})];
    let stream = String::from_iter(events.map(|event| format!("data: {event}\n\n")));
    script(&world, 12, move |_| Reply::plain(200, "text/event-stream", stream.clone()), Reply::text("gist"));
    has(&world.run(&GO).ok().stdout, "from an estimated");
}

#[test]
fn the_trigger_counts_the_rules_and_the_tools() {
    let world = with_window(World::new(), 16_000);
    world.write("AGENTS.md", "Keep to the house style. ".repeat(900));
    script(&world, 0, print, Reply::text("gist"));
    for turn in 0..12 {
        world.run(&["--resume-latest", &format!("{turn} {}", "and more ".repeat(400))]).ok();
    }
    // The talk alone would have fitted, and the server has refused nothing.
    assert!(world.server.requests()[0].tokens() > 8000 && !summaries(&world).is_empty());
}

#[test]
fn an_order_that_replaced_another_follows_it_word_for_word_afterwards() {
    let (world, sent) = (with_window(World::new(), 16_000), Arc::default());
    world.write("AGENTS.md", "Never use tabs.");
    let (cue, mut steps) = (Arc::clone(&sent), 0);
    world.server.script(move |request| match request.results().len() {
        _ if request.wants_summary() => Reply::text("gist"),
        _ if request.system.contains("You are a crewmate") => {
            steps += 1;
            if steps < 20 { print(4000).after(&cue) } else { Reply::text("painted") }
        }
        0 => agent("Paint it red.", json!({"name": "painter", "run_in_background": true})),
        1 => send("painter", "No: paint it blue."),
        _ => {
            sent.get_or_init(|| ());
            Reply::text("done")
        }
    });
    world.run(&GO).ok();
    let requests = world.server.requests();
    let after = requests.iter().find(|request| request.said()[0].contains("gist")).unwrap();
    has(&after.system, "Never use tabs.");
    assert_eq!(after.said()[1..3], ["Paint it red.", "No: paint it blue."]);
}

#[test]
fn compaction_that_does_not_help_is_paused() {
    let world = with_window(World::new(), 100_000);
    script(&world, 12, |_| print(10).input_tokens(150_000), Reply::text("gist"));
    has(&world.run(&GO).ok().stdout, "automatic compaction is paused");
    assert_eq!(summaries(&world).len(), 3);
}

#[test]
fn a_history_of_several_windows_compacts_in_parts() {
    let world = World::new();
    script(&world, 80, |_| print(1500), Reply::text("gist"));
    world.run(&GO).ok();
    let world = with_window(world, 8000);
    world.run(&["-c", "the newest"]).ok();
    assert!(summaries(&world).len() > 3);
    assert_eq!(world.server.last().said().last(), Some(&"the newest"));
}

#[test]
fn the_switches_leave_recovery_or_nothing() {
    for (switch, recovers) in [("CINNABAR_AUTO_COMPACT", true), ("CINNABAR_COMPACT", false)] {
        let mut world = World::new();
        world.set(switch, "0");
        world.server.limit(Limits { window_tokens: 10_000, ..Limits::default() });
        script(&world, 12, |_| print(4000), Reply::text("gist"));
        let ran = world.run(&GO);
        assert!(!world.server.take_refusals().is_empty());
        match recovers {
            true => assert_eq!(ran.ok().rows_of("compaction")[0]["trigger"], "overflow"),
            false => has(&ran.ends("failed", "context_overflow"), switch),
        }
    }
}

#[test]
fn a_refusal_despite_the_estimate_prunes_superseded_reads() {
    let world = World::new();
    world.server.limit(Limits { body_bytes: 300_000, ..Limits::default() });
    world.write("file", format!("{}\n", "word ".repeat(40)).repeat(60));
    script(&world, 26, |_| Reply::call("Read", json!({"file_path": "file"})).thinking("hm"), Reply::text("gist"));
    has(&world.run(&GO).ok().stdout, "no summary was written");
    has(world.server.last().results()[0], "pruned");
    assert_eq!((world.server.take_refusals().len(), summaries(&world).len()), (1, 0));
}

#[test]
fn parallel_calls_share_the_room_that_is_left() {
    let world = with_window(World::new(), 12_000);
    script(
        &world,
        1,
        |_| print(25_000).and_bash("printf 'y%.0s' $(seq 25000)").and_bash("echo short"),
        Reply::text("gist"),
    );
    world.run(&GO).ok();
    has(world.server.last().results()[0], "cut to fit");
    assert_eq!(world.server.last().results()[2], "short");
}

#[test]
fn lines_are_held_while_it_runs_and_an_interrupt_loses_nothing() {
    let (world, cue) = (World::new(), Arc::default());
    script(&world, 3, |_| print(4000), Reply::text("gist").after(&cue));
    world.run(&GO).ok();
    let mut host = Host::connect(&world, &["-c"], json!({}));
    host.add("/compact", "next");
    wait_for("the summary", || summaries(&world).len() == 1);
    host.call("turn/interrupt", json!({}));
    assert_eq!(host.row("outcome")["error"]["class"], "interrupt");
    host.add("/compact tests", "next");
    wait_for("the summary", || summaries(&world).len() == 2);
    ["one", "two"].into_iter().for_each(|line| host.add(line, "next"));
    cue.set(()).unwrap();
    (0..2).for_each(|_| drop(host.row("outcome")));
    host.close().ok();
    assert_eq!(world.server.last().said()[1..], ["go", "one", "two"]);
}

#[test]
fn what_was_compacted_can_be_searched_and_replayed_to_and_outlasts_damage() {
    let world = World::new();
    script(&world, 12, |round| Reply::bash(&format!("echo needle$(({round}0))x")).thinking("hm"), Reply::text("gist"));
    let first = world.run(&GO).ok().rows_of("turn")[0]["message_ids"][0].as_str().unwrap().to_owned();
    let before = world.server.last();
    has(&world.run(&["-c", "/compact"]).ok().stdout, "Kept 10 rounds");
    has(&world.run(&["-c", "/context"]).ok().stdout, "Results of `Bash`");
    let relay = |tool, input| Reply::call("ToolSearch", json!({"tool": tool, "input": input}));
    let calls = [relay("SearchHistory", json!({"query": "NEEDLE10x"})), relay("ContextLeft", json!({}))];
    let results = world.results_with(&["-c"], calls);
    has(&results[results.len() - 2], "needle10x");
    has(&results[results.len() - 1], "left before automatic compaction");

    let (id, log) = (world.ids().remove(0), fs::read_to_string(world.log()).unwrap());
    has(&world.run(&["--resume", &id, "--replay-to", "nowhere", "x"]).stderr, "no message nowhere");
    for fork in [&["--fork"][..], &[]] {
        assert_eq!(fs::read_to_string(world.log()).unwrap(), log);
        world.run(&[&["--resume", &id, "--replay-to", &first, "then"], fork].concat()).ok();
        assert!(world.server.last().extends(&before));
        assert_eq!(world.server.last().results().len(), 12);
    }
    fs::write(world.log(), log.replace("# Summary", "# Damaged")).unwrap();
    has(&world.run(&["--resume", &id, "on"]).ok().stderr, "damaged record");
    assert_eq!(world.server.last().results()[0], "needle10x");
}

#[test]
fn any_mix_of_prompts_compactions_and_replays_keeps_the_prompts_that_stand() {
    for (seed, world) in (0..).zip(World::each_dialect()) {
        let (mut rng, mut standing) = (fastrand::Rng::with_seed(seed), Vec::<(String, String)>::new());
        world.server.script(|request| match request.wants_summary() {
            true => Reply::text("gist"),
            false => Reply::text("word ".repeat(1000)).thinking("hm"),
        });
        for number in 0..14 {
            let (prompt, mut flags) = (format!("prompt {number}"), vec!["-c".to_owned()]);
            match rng.u8(..4) {
                _ if standing.is_empty() => flags.clear(),
                0 => {
                    standing.truncate(rng.usize(1..=standing.len()));
                    flags.extend(["--replay-to".to_owned(), standing.last().unwrap().0.clone()]);
                }
                1 | 2 => drop(world.run(&["-c", "/compact"]).ok()),
                _ => {}
            }
            let args: Vec<&str> = flags.iter().map(String::as_str).chain(["--format", "rows", &prompt]).collect();
            let id = world.run(&args).ok().rows_of("turn")[0]["message_ids"][0].as_str().unwrap().to_owned();
            standing.push((id, prompt));
            let request = world.server.last();
            let said: Vec<&str> = request.said().into_iter().filter(|said| said.starts_with("prompt")).collect();
            assert_eq!(said, Vec::from_iter(standing.iter().map(|(_, prompt)| prompt)), "seed {seed}");
        }
        assert!(!summaries(&world).is_empty());
    }
}

#[test]
fn a_prompt_that_does_not_fit_is_abridged_and_no_older_one_outlives_it() {
    let world = with_window(World::new(), 16_000);
    script(&world, 0, print, Reply::text("gist"));
    world.run(&["Delete the old tables"]).ok();
    world.run(&["-c", &format!("STOP. {}Keep them.", "word ".repeat(5000))]).ok();
    world.run(&["-c", "/compact"]).ok();
    has(&world.run(&["-c", "/cost"]).ok().stdout, "in 2 steps and 1 call for a summary");
    world.run(&["-c", "on"]).ok();
    let request = world.server.last();
    ["STOP.", "left out]", "Keep them."].into_iter().for_each(|part| has(request.said()[1], part));
    assert!(!request.said().contains(&"Delete the old tables"));
}

#[test]
fn loaded_skills_outlast_compactions_or_are_named() {
    let world = with_window(World::new(), 16_000);
    for (name, body) in [("small", "Sign as Zed.".to_owned()), ("large", "word ".repeat(2500))] {
        world.write(&format!(".cinnabar/skills/{name}/SKILL.md"), format!("---\ndescription: d\n---\n{body}"));
    }
    let call = |round| match round {
        1 => Reply::call("Skill", json!({"skill": "small"})).and_call("Skill", json!({"skill": "large"})),
        _ => print(4000),
    };
    script(&world, 20, call, Reply::text("gist"));
    world.run(&GO).ok();
    assert!(summaries(&world).len() > 1);
    ["Sign as Zed.", "no room for the skill large"]
        .into_iter()
        .for_each(|part| has(world.server.last().said()[0], part));
}

#[test]
fn with_auto_off_it_starts_where_the_gauge_ends() {
    let mut world = with_window(World::new(), 16_000);
    world.set("CINNABAR_AUTO_COMPACT", "0");
    script(&world, 30, |_| print(2000), Reply::text("gist"));
    let before = world.run(&GO).ok().rows_of("compaction")[0]["tokens_before"].as_u64().unwrap();
    assert!((14_000..15_000).contains(&before), "{before}");
}
