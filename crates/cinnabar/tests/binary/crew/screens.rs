//! The crew in the window.

use std::fs;

use cinnabar_testkit::{Reply, wait_for};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{agent, background, cast, heard, last_of, order, requests_of, send};
use crate::{
    logins::STORED,
    screens::{check, shop},
    window::{DOWN, END, ENTER, ESC, LEFT, UP, Window, ctrl},
    worktrees::repository,
    world::{BINARY, GPT, World, has, kill},
};

const FAINT: u8 = 244;

impl Window {
    #[track_caller]
    fn click(&self, text: &str) -> &Self {
        let screen = self.shows(text).screen();
        let place = |(row, line): (usize, &str)| Some((row + 1, line[..line.find(text)?].chars().count() + 1));
        let (row, column) = screen.lines().enumerate().find_map(place).unwrap();
        self.press(&format!("\x1b[<0;{column};{row}M\x1b[<0;{column};{row}m"))
    }
}

fn wide(world: &World, flags: &[&str]) -> Window {
    let window = world.window_of(BINARY, &[&["--chat"], flags].concat(), (110, 30));
    window.shows("context left");
    window
}

fn detached(name: &str) -> Value {
    order(name, json!({"run_in_background": true}))
}

/// `scout` reports at length, and `tests` works until the file `go` exists.
fn pair(world: &World) {
    cast(world, |who, results, request| {
        let reply = match (who, results) {
            ("go", 0) => agent("scout", json!({"description": "Find the retry code"})),
            ("go", 1) => agent("tests", json!({"run_in_background": true, "model": GPT, "effort": "low"})),
            ("go", _) if heard(request).contains("Report from tests") => Reply::text("All is in."),
            ("go", _) => Reply::text("The crew is on it."),
            ("scout", _) => Reply::text(String::from_iter((1..=20).map(|line| format!("- finding {line}.\n")))),
            (_, 0) => Reply::bash("sh check"),
            _ => Reply::text("The tests **pass**."),
        };
        reply.input_tokens(12_300)
    });
}

#[test]
fn the_rail_views_a_crewmate_and_the_composer_writes_to_it() {
    let world = shop();
    pair(&world);
    let window = wide(&world, &["--sovereign"]);
    assert!(!window.screen().contains("CREW"));
    window.say("go", "The crew is on it.").row(&["CREW", "1 at work"]).shows("to Lead >").coloured("scout  ", FAINT);
    check("crew_rail", window.shows("$0.07"));

    // What the reader has opened stays open.
    window.click("14 more lines").shows("finding 20.");
    window.press(DOWN).shows("m write to it").press(DOWN).press(ENTER).shows("     second").shows("to Lead >");
    check("crew_target", window.press("m").shows("to tests >").row(&["gpt", "low", "← Lead"]));
    window.send("also lint").shows("tests reads it at its next step");
    window.send("!echo mine > mine").shows("finding 20.").shows("to tests >");
    wait_for("the shell line", || world.has("mine"));
    window.press(DOWN).press(DOWN).press("m").shows("     second");
    world.write("go", "");
    window.shows("The tests pass.").shows("> also lint").shows("a message resumes it");
    has(&heard(&last_of(&world, "tests")), "also lint");
    window.press(ESC).shows("to Lead >").shows("« Report from tests\n").shows("All is in.");
    assert!(!heard(&last_of(&world, "go")).contains("also lint"));

    // A letter that is not the rail's starts a draft.
    window.press(DOWN).press("c").shows("scout is cleared").hides("✓ scout").press("hi").shows("to Lead > hi");
    window.click("✓ tests").shows("── tests").press("!").shows("to Lead > hi!").click("· Lead").shows("All is in.");
}

#[test]
fn a_refused_line_returns_and_one_escape_stops_nothing() {
    let world = shop();
    pair(&world);
    let window = world.chat(&["--sovereign"]);
    check(
        "crew_line",
        window.say("go", "The crew is on it.").row(&["CREW", "Lead", "scout done", "tests"]).shows("$0.07"),
    );
    window.press(DOWN).press(DOWN).press("m").shows("to tests >").shows("     second");
    window.send(&"long ".repeat(250_000)).shows("Not sent").shows("to tests > [").press(&ctrl('u'));
    window.press(ESC).shows("esc again stops tests").press(LEFT).shows("to Lead >").shows("* tests");
    window.press(LEFT).row(&["* go", "crew 1"]).shows("1 running").press(ESC).shows("to Lead >");
    window.send("/exit").shows("interrupts 1 crewmate").press(ESC).hides("Quit?");
    window.press(DOWN).press(DOWN).press("m").press(ESC).press(ESC).shows("tests has stopped").shows("by the user");
    window.press(ESC).shows("to Lead >");
}

#[test]
fn the_crew_view_stops_resumes_pauses_and_clears() {
    let world = shop();
    pair(&world);
    let window = wide(&world, &["--sovereign"]);
    window.send("/crewmates").shows("no crewmates yet").press(ESC).say("go", "The crew is on it.");
    check("crew_view", window.send("/crewmates").row(&["tests", "running · Bash", "6.2k  6.2k"]));
    check("crew_card", window.press(ENTER).shows("Crewmates · scout").shows("finding 20."));
    window.click("finding 20.").shows("MODEL").shows("The crew is on it.").press("d").shows("no worktree of its own");
    window.press(DOWN).press("c").shows("Not cleared: tests is still running");
    // Moving between the two presses disarms the first.
    window.press("x").shows("x again stops tests").press(UP).press(DOWN).hides("x again").press("x").shows("x again");
    window.press("x").shows("tests has stopped.").row(&["tests", "stopped by the user"]);
    window.press("p").shows("all paused").press("r").shows("tests is resumed.").row(&["= tests", "gpt", "paused"]);
    assert_eq!(requests_of(&world, "tests").len(), 1);
    window.press("p").row(&["tests", "finished"]).shows("All is in.").press("c").shows("tests is cleared");
    window.click("All is in.").hides("MODEL").send("/crewmates").shows("MODEL").press("m").shows("to scout >");
    window.send("/crew").row(&["scout", "cinnabar-crew, finished"]).shows("1 window attached");
}

#[test]
fn the_runs_board_stops_a_shell_and_sending_now_frees_a_turn_that_waits_for_a_crewmate() {
    let world = shop();
    cast(&world, |who, results, _| match (who, results) {
        ("go", 0) => Reply::call("Bash", json!({"command": "sleep 600", "run_in_background": true})),
        ("go", 1) => agent("slow", json!({})),
        ("go", _) => Reply::text("I hear you."),
        (_, 0) => send("main", "Halfway there."),
        _ => Reply::call("Sleep", json!({"seconds": 600})),
    });
    let window = world.chat(&["--sovereign"]);
    window.send("go").shows("Waiting for slow");
    wait_for("its message", || requests_of(&world, "slow").len() == 2);
    window.send("hello").shows("ctrl+s s sends now");
    window
        .press(&ctrl('s'))
        .press(&ctrl('s'))
        .shows("I hear you.")
        .shows("It goes on in the background.")
        .shows("« Message from slow\n")
        .hides("esc stops");
    check("runs", window.send("/tasks").row(&["slow", "agent", "running · Sleep"]));
    window.press(ENTER).row(&["Command", "sleep 600"]).press("xx").shows("sleep 600 has stopped.").shows("1 running");
    wait_for("the command to end", || world.processes().iter().all(|process| !process.contains("sleep")));
    window.press("m").shows("SendMessage to main: Halfway there.").shows("Sleep up to 600s");
}

#[test]
fn asks_name_their_crewmate_in_the_chat_and_on_the_board() {
    let world = shop();
    cast(&world, |who, results, request| match (who, results) {
        ("go", 0) => background("docs"),
        ("go", 1) if heard(request).contains("another") => background("more"),
        ("go", 2) => Reply::text("Two are out."),
        ("more" | "docs", 0) => Reply::bash(&format!("touch {who}")),
        ("go", 1) => Reply::text("Launched."),
        _ => Reply::text("done"),
    });
    let window = wide(&world, &[]);
    window.send("go").shows("docs (crewmate) wants to run a command").row(&["! docs", "asks"]).shows("Launched.");
    window.press(LEFT).row(&["go", "docs: allow Bash(touch docs)?"]).press(ESC).shows("to Lead >");
    window.send("another").shows("ask 1 of 2").shows("Two are out.");
    // While the rail has the keys, Enter is no answer.
    window.answer(&DOWN.repeat(4)).shows("keys go to the crew").press(ENTER).shows("── more").press(ESC);
    check("crew_asks", window.shows("> 3 Deny").shows("Two are out."));
    window.press("1").shows("more (crewmate) wants").hides("ask 1 of").answer("3").shows("why >").send("no");
    window.row(&["✓ more", "done"]).row(&["✓ docs", "done"]);
    assert!(world.has("docs") && !world.has("more"));
}

#[test]
fn a_worktree_is_compared_with_its_base() {
    let world = repository();
    cast(&world, |who, results, _| match (who, results) {
        ("go", 0) => agent("apart", json!({"isolation": "worktree"})),
        ("apart", 0) => {
            Reply::bash("echo two >> src/a.txt && git commit -qam two && echo three >> src/a.txt; touch new")
        }
        ("apart", _) => Reply::text("Changed."),
        _ => Reply::text("It is done."),
    });
    let window = wide(&world, &["--sovereign"]);
    window.say("go", "It is done.").send("/crewmates").row(&["apart", "finished"]).press("d");
    window.shows("against its base").shows("+two").shows("+three").shows("Untracked").press(ESC).shows("MODEL");
    fs::remove_dir_all(world.project.join(".cinnabar/worktrees")).unwrap();
    window.press("d").shows("No diff: its worktree");
}

#[test]
fn a_usage_limit_shows_its_reset_and_a_login_in_any_window_ends_the_pause() {
    let world = World::new();
    world.user_settings(json!({"engine": {"retries": 0}}));
    let mut limit = Some(Reply::error(429, "limit").header("retry-after", "9000"));
    cast(&world, move |who, results, _| match (who, results) {
        ("go", 0) => background("patient"),
        ("patient", _) => limit.take().unwrap_or_else(|| Reply::text("through")),
        _ => Reply::text("Waiting."),
    });
    let window = world.chat(&[]);
    window.say("go", "Waiting.").shows("patient paused");
    window.send("/crewmates").row(&["patient", "usage limit until", "(2h)"]).press(ESC);
    let other = world.chat(&[]);
    other.send("/logins anthropic").type_key(STORED);
    window.shows("patient done");
}

#[test]
fn a_crew_of_64_scrolls_in_the_rail_and_in_the_view() {
    let world = World::new();
    cast(&world, |who, results, _| match (who, results) {
        ("go", 0) => (1..=64).fold(Reply::default(), |reply, at| reply.and_call("Agent", detached(&format!("n{at}")))),
        ("go", _) => Reply::text("All are out."),
        _ => Reply::call("Sleep", json!({"seconds": 600})),
    });
    let window = wide(&world, &[]);
    window.say("go", "All are out.").shows("64 at work").shows("+40 · /crewmates");
    window.press(&DOWN.repeat(70)).press("m").shows("to n64 >").shows("> * n64").shows("Sleep up to 600s");
    window.resize(60, 20).row(&["CREW", "> * n64"]).send("/crewmates").shows("row 1 of 64").press(END).shows("> * n64");
}

#[test]
fn a_crash_returns_to_the_lead_and_the_crewmate_can_be_viewed_again() {
    let world = shop();
    pair(&world);
    let window = wide(&world, &["--sovereign"]);
    window.say("go", "The crew is on it.").press(DOWN).press(DOWN).press("m").shows("     second");
    kill(&world.runners(), Signal::KILL);
    window.shows("runner has crashed").row(&["tests", "cut off"]).hides("to tests >");
    window.press(DOWN).press(DOWN).press("m").shows("to tests >").shows("The tests pass.");
}

#[test]
fn a_restart_asks_before_it_interrupts_the_crew() {
    let world = shop();
    pair(&world);
    let path = world.root.join("cinnabar");
    crate::leaving::put_build(&world, BINARY, "");
    let window = world.window_of(path.to_str().unwrap(), &["--chat", "--sovereign"], (110, 30));
    window.shows("context left").say("go", "The crew is on it.");
    crate::leaving::put_build(&world, BINARY, "a newer build");
    window.send("/restart").shows("interrupts 1 crewmate").press(ENTER).hides("Restart?").shows("1 at work");
    window.send("/restart").shows("Restart?").press("2").shows("Restarted on build").row(&["tests", "cut off"]);
}

#[test]
fn clearing_asks_before_it_interrupts_the_crew() {
    let world = shop();
    pair(&world);
    let window = wide(&world, &["--sovereign"]);
    window.say("go", "The crew is on it.").send("/clear").shows("interrupts 1 crewmate").press(ENTER).hides("Clear?");
    window.shows("1 at work").send("/clear").shows("Clear?").press("2").shows("is parked").hides("CREW");
}

#[test]
fn the_home_screen_sets_the_switches_of_new_sessions() {
    let world = World::new();
    let window = world.window(&[]);
    window.row(&["Agents", "Crewmates on · Workflows on"]).press(END).press(ENTER).shows("turns off").press(ENTER);
    window.shows("turns on").press(ESC).hides("turns on").row(&["Agents", "Crewmates off · Workflows on"]);
    window.press("hi").shows("context left").press(ENTER).shows("done");
    assert!(!world.server.last().tools().contains(&"Agent"));
}
