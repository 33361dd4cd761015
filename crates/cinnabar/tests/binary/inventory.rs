//! The inventory and its actions, on rows that are fresh and rows that are stale.

mod command_line;

use base64::{Engine, prelude::BASE64_STANDARD};
use cinnabar_testkit::{Reply, wait_for};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    board::age,
    crew::{agent, cast, hurry},
    screens::check,
    window::{DOWN, END, ENTER, ESC, LEFT, Window},
    worktrees::{git, repository},
    world::{World, has, kill},
};

const RIGHT: &str = "\x1b[C";

fn listed(world: &World, args: &[&str]) -> Vec<Value> {
    serde_json::from_str(&world.cinnabar(&[&["sessions"], args, &["--json"]].concat()).ok().stdout).unwrap()
}

/// Returns its id.
fn saved(world: &World, title: &str, reply: &str) -> String {
    world.server.replies([Reply::text(reply)]);
    world.run(&["--title", title, "go"]).ok();
    world.ids().pop().unwrap()
}

fn inventory(world: &World, selected: &str) -> Window {
    let window = world.window(&["sessions"]);
    window.shows(&format!("> {selected}"));
    window
}

#[test]
fn each_kind_of_run_has_its_tab_and_is_inspected_without_a_runner() {
    let world = World::new();
    cast(&world, |who, results, _| match (who, results) {
        ("lead", 0) => agent("finder", json!({})),
        ("finder", _) => Reply::text("It is in the cellar."),
        _ => Reply::text("done"),
    });
    world.run(&["--sovereign", "lead"]).ok();
    world.chat(&[]).say("a chat", "done").exit();
    world.store_key("anthropic", crate::world::KEY).ok();
    world.cinnabar(&["schedule", "add", "--in", "1s", "nightly"]).ok();
    wait_for("the fire", || listed(&world, &["--tab", "scheduled"]).iter().any(|row| row["live"] == false));
    wait_for("the daemon to leave", || world.daemons().is_empty());
    let window = inventory(&world, "a chat");
    check("inventory", window.shows("Chats 1   Scheduled 1   Child 1   Other 1"));
    window.press(RIGHT).shows("> Scheduled: nightly").press(RIGHT).shows("> finder");
    window.press("d").shows("can only be inspected").press(ENTER).shows("INSPECT  finder").shows("in the cellar");
    window.press(ESC).press(RIGHT).shows("> lead").press(ENTER).shows("INSPECT  lead").shows("done");
    assert_eq!((world.runners().len(), world.ids().len()), (0, 3));
    assert_eq!(window.press(ESC).press(ESC).closes(), Some(0));

    world.run(&["-c", "go on"]).ok();
    assert_eq!(world.server.last().said()[0], "a chat", "a scheduled run is not where the user left off");
}

#[test]
fn a_row_is_copied_renamed_forked_continued_and_deleted() {
    let world = World::new();
    let (doomed, id) = (saved(&world, "Doomed", "Soon gone."), saved(&world, "Kept", "The first reply."));
    let window = inventory(&world, "Kept");
    window.press("y").until("the id", |window| window.output().contains(&BASE64_STANDARD.encode(&id)));
    window.press("r").send(crate::world::KEY).shows("holds one of your keys");
    window.press("r").send("Renamed").shows("> Renamed").hides("Renaming");
    let log = || std::fs::read(world.sessions_folder().join(&id).join("session.jsonl")).unwrap();
    let before = log();
    window.press("f").shows("This is a fork").shows("The first reply.").say("in the fork", "done");
    assert_eq!(world.server.last().said()[0], "go");
    assert!(log() == before && listed(&world, &[])[0]["forked_from"] == id[..]);

    window.send("/sessions").shows("Chats 0").shows("> Renamed").press(DOWN).shows("> Doomed");
    window.press("d").shows("Delete this session?").press(ENTER).hides("Delete this session?");
    assert!(world.ids().contains(&doomed));
    window.press("d").shows("Delete this session?").press("2").shows("Deleted 1 session").hides("Doomed");
    assert!(!world.ids().contains(&doomed));
    window.shows("> Renamed").press("c").shows("context left").hides("in the fork").say("in the original", "done");
    has(&String::from_utf8(log()).unwrap(), "in the original");
}

#[test]
fn no_action_on_a_stale_row_makes_or_loses_anything() {
    let world = World::new();
    saved(&world, "Witness", "Here.");
    let cases = [
        ("i".to_owned(), "Cannot inspect it: there is no session"),
        ("f".to_owned(), "Not forked: no session is named"),
        (format!("rx{ENTER}"), "Not renamed: there is no session"),
        ("d2".to_owned(), "there is no session"),
        ("c".to_owned(), "that session has been deleted"),
    ];
    let window = world.chat(&[]);
    // A row stays as it is until something is done, once the second listing has come with this count.
    let stale = |change: &dyn Fn(&str)| {
        let id = saved(&world, "Stale", "Here.");
        window.send("/sessions").shows("> Stale").press(LEFT).shows("No saved").press(RIGHT).shows("> Stale");
        change(&id);
        id
    };
    let id = stale(&|id| drop(world.run(&["-r", id, "more"]).ok()));
    window.press("d2").shows("has changed since it was listed").press(ESC).press(ESC);
    world.cinnabar(&["sessions", "delete", &id, "--yes"]).ok();

    let other = std::cell::OnceCell::new();
    let id = stale(&|id| _ = other.get_or_init(|| world.chat(&["-r", id])));
    window.press("d2").shows("is live").press(ESC).press(ESC);
    other.get().unwrap().send("/clear").shows("is parked");
    wait_for("it to park", || world.cinnabar(&["sessions", "delete", &id, "--yes"]).code == Some(0));

    for (keys, refusal) in cases {
        let id = stale(&|id| drop(world.cinnabar(&["sessions", "delete", id, "--yes"]).ok()));
        window.press(&keys).shows(refusal).press(&ESC.repeat(if keys == "d2" { 2 } else { 1 }));
        assert!(!world.ids().contains(&id));
    }
    assert_eq!(listed(&world, &["--tab", "other"]).len(), 1);
    assert!(listed(&world, &[]).iter().all(|row| row["forked_from"].is_null()));
}

#[test]
fn a_search_opens_at_its_hit_even_before_a_clear() {
    let world = World::new();
    let filler = || (0..12).map(|_| Reply::bash("seq 4000"));
    world.server.replies(filler().chain([Reply::bash("echo the wombat $((6*7)) burrows")]).chain(filler()));
    world.run(&["--sovereign", "--title", "Digging", "go"]).ok();
    world.run(&["-c", "/clear"]).ok();
    world.server.replies([Reply::text("The very end.")]);
    world.run(&["-c", "afresh"]).ok();
    let other = saved(&world, "Other", "No such animal.");
    let window = inventory(&world, "Other");
    window.press("/").paste("\"*(").shows("a search needs a word").press(ESC);
    window.press("/").paste(&other[..35]).shows("1 session").shows("> Other").press(ESC);
    window.press("/").send("BURROW 42 womb").shows("INSPECT  Digging").shows("the wombat 42 burrows");
    window.press("G").shows("The very end.").shows("cleared here").press("g").shows("> go");
    window.press("/").send("very end").shows("No earlier match").press("N").shows("The very end.");
    window.press(ESC).row(&["> Digging", "other"]).shows("    the wombat 42 burrows").hides("Other");
    window.press("\t").press("c").shows("context left").shows("> afresh");
}

#[test]
fn a_hit_in_a_result_is_shown_though_its_call_is_on_an_earlier_page() {
    let world = World::new();
    let calls = (0..12).fold(Reply::bash("seq 4000"), |reply, _| reply.and_bash("seq 4000"));
    world.server.replies([calls.and_bash("echo wombat$((6*7)); seq 100")]);
    world.run(&["--sovereign", "go"]).ok();
    inventory(&world, "go").press("/").send("wombat42").shows("INSPECT").shows("wombat42");
}

#[test]
fn a_new_title_shows_before_the_runner_has_answered() {
    let world = World::new();
    let window = world.chat(&["--title", "Before"]);
    kill(&world.runners(), Signal::STOP);
    window.send("/title After").until("the new title", |window| window.output().contains("]2;After"));
    kill(&world.runners(), Signal::CONT);
    wait_for("it to be stored", || listed(&world, &[]).iter().any(|row| row["title"] == "After"));
}

#[test]
fn a_long_inventory_comes_in_pages_and_is_optimized_and_cleaned_up() {
    let world = World::new();
    let first = saved(&world, "Oldest", "Here.");
    let log = std::fs::read(world.log()).unwrap();
    saved(&world, "Newest", "Here.");
    age(&world, &first, 400);
    for number in 0..250 {
        let id = format!("00000000-0000-4000-8000-{number:012}");
        world.write(&format!("{}/{id}/session.jsonl", world.sessions_folder().display()), &log);
        age(&world, &id, if number < 220 { 40 } else { 2 });
    }
    let window = inventory(&world, "Newest");
    window.shows("252 sessions").until("the last page", |window| {
        window
            .press(END)
            .screen()
            .lines()
            .any(|row| row.starts_with(" > Oldest") && !row.ends_with(" 40d") && !row.ends_with(" 2d"))
    });
    window.press("x").shows("Unused for a year").send("30").shows("221 sessions would go").press(ENTER);
    assert_eq!(world.ids().len(), 252);
    window.press("x").shows("Unused for a year").send("30").shows("221 sessions would go");
    world.run(&["-r", &first, "back in use"]).ok();
    window.press("2").shows("Deleted 220 sessions").shows("has changed since").press(ESC).shows("32 sessions");
    window.press("o").shows("Optimize storage").press(ENTER).shows("Compressed 32 sessions");
    assert!(!world.log().exists() && world.ids().contains(&first));
}

#[test]
fn worktrees_takes_a_copy_of_the_chat_elsewhere_and_a_stale_selector_leaves_it_be() {
    let world = repository();
    let window = world.chat(&["--sovereign"]);
    window.say("the history", "done").send("/worktrees").shows("no other worktree");
    for name in ["gone", "next"] {
        git(&world, &format!("worktree add -q .cinnabar/worktrees/{name}"));
    }
    window.send("/worktrees").shows("> gone");
    git(&world, "worktree remove .cinnabar/worktrees/gone");
    window.press(ENTER).shows("the worktree gone is gone").shows("> next");
    kill(&world.runners(), Signal::KILL);
    wait_for("the runner's end", || world.runners().is_empty());
    window.shows("crashed").press(ENTER).shows("has expired").shows("> next");
    assert_eq!(world.ids().len(), 1);
    window.press(ENTER).shows("This copy works in next").shows("> the history").say("!pwd", "worktrees/next\n");
    window.send("/worktrees").shows("> the main checkout").press(ENTER).shows("works in the main checkout");
    window.say("!pwd", "/project\n");
    world.server.replies([Reply::text("Still me.")]);
    window.say("who", "Still me.");
    assert_eq!((world.server.last().said()[0], world.ids().len()), ("the history", 3));
}

#[test]
fn a_selector_expires_with_time() {
    let mut world = repository();
    git(&world, "worktree add -q .cinnabar/worktrees/next");
    hurry(&mut world, 1_000_000);
    world.chat(&[]).send("/worktrees").shows("> next").press(ENTER).shows("has expired");
}
