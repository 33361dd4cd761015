//! The chat: typing, asks, the queue, reading back, and bad input.

use std::{fs, os::unix::fs::PermissionsExt, sync::Arc};

use cinnabar_testkit::{Fault, Reply, wait_for};
use serde_json::json;

use crate::{
    window::{DOWN, ENTER, ESC, LEFT, PAGE_UP, UP, ctrl},
    world::{World, has},
};

pub fn write(path: &str) -> Reply {
    Reply::call("Write", json!({"file_path": path, "content": "new\n"}))
}

/// A command that runs until the file `go` exists.
pub fn held() -> Reply {
    Reply::bash("echo first; echo second; w() { [ -e go ] || { sleep 0.02; w; }; }; w")
}

pub fn sent(world: &World) -> String {
    world.server.last().body["messages"].to_string()
}

/// Puts a program of that name first on the PATH.
pub fn install(world: &mut World, name: &str, script: &str) {
    let path = world.root.join("bin").join(name);
    world.write(path.to_str().unwrap(), format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    world.set("PATH", &format!("{}/bin:{}", world.root.display(), world.env["PATH"]));
}

#[test]
fn typing_on_the_home_screen_starts_a_session_and_loses_no_key() {
    let world = World::new();
    let window = world.window(&["--title", "First one"]);
    window.shows("none in this project yet");
    assert!(!world.has(".cinnabar") && world.ids().is_empty(), "browsing makes nothing");
    window.press("hello there\r").shows("done").hides("esc stops").row(&["──", "First one"]);
    has(&sent(&world), "hello there");
    has(&world.server.last().system, "at the screen and may be away");
    assert!(world.has(".cinnabar"));
    let (left, id) = (window.exit(), &world.ids()[0]);
    has(&left, &format!("done\n\nResume this session with: cinnabar -r {id}\ncinnabar: final-session-id=\"{id}\"\n"));
    has(&world.run(&["-c", "again"]).ok().stdout, "done");
}

#[test]
fn an_ask_never_takes_what_is_being_typed() {
    let (mut world, cue) = (World::new(), Arc::default());
    world.set("CINNABAR_PERMISSION_ASK_EXPIRY_MINUTES", "0.0001");
    world.server.replies([write("a").after(&cue), write("b"), Reply::bash("touch c"), Reply::bash("touch d")]);
    let window = world.chat(&[]);
    window.send("go").shows("esc stops").press("use ").shows("> use");
    cue.set(()).unwrap();
    window.shows("keys go to your draft").press("1 of 2").shows("> use 1 of 2");
    assert!(!world.has("a"));
    window.press(&ctrl('s')).answer("2").shows("$ touch c").shows("> use 1 of 2");
    assert_eq!((world.read("a"), world.read("b")), ("new\n".into(), "new\n".into()));
    window.press(&ctrl('u')).answer("3").shows("why >").send("not that").row(&["$ touch d"]);
    window.answer(ESC).shows("done");
    assert_eq!(
        world.server.last().results()[2..],
        ["Refused by the user, who says: not that", "Refused by the user. Do not work around it."]
    );
    assert!(!world.has("c") && !world.has("d"));
}

#[test]
fn questions_take_one_option_several_or_the_users_own_words() {
    let (world, options) = (World::new(), json!([{"label": "red"}, {"label": "green"}, {"label": "blue"}]));
    let questions = ["One?", "Some?", "Own?"]
        .map(|text| json!({"question": text, "options": options, "multiSelect": text == "Some?"}));
    world.server.replies([Reply::call("AskUserQuestion", json!({ "questions": questions }))]);
    let window = world.chat(&[]);
    window.send("go").answer(DOWN).press(ENTER).shows("question 2 of 3").press("13").shows("[x] blue").press(ENTER);
    window.shows("question 3 of 3").press("4").shows("answer >").send("mauve").shows("done");
    let answers = "One? The user answers: green\nSome? The user answers: red, blue\nOwn? The user answers: mauve";
    assert_eq!(world.server.last().results(), [answers]);
}

#[test]
fn queued_lines_come_back_on_up_and_on_esc_and_go_at_once_on_ctrl_s_s() {
    let world = World::new();
    world.server.replies([held(), held()]);
    let window = world.chat(&["--sovereign"]);
    window.send("go").shows("     second").send("one").send("two").row(&["two", "queued · ↑ takes back"]);
    window.press(UP).row(&["one", "takes back"]).shows("\n > two\n").press(ENTER).row(&["two", "queued"]);
    window.press(ESC).shows("Interrupted").shows(" > one\n   two\n");
    assert_eq!(world.server.count(), 1);
    window.press(ENTER).shows("Running echo first").send("hurry").shows("ctrl+s s sends now").press("draft");
    window.press(&ctrl('s')).press(&ctrl('s')).shows("done").shows("1 background shell").shows("> draft");
    has(&sent(&world), "hurry");
}

#[test]
fn an_interrupted_reply_stays_on_screen_and_a_failure_says_why() {
    let world = World::new();
    world
        .server
        .replies([Reply::text("half said, and never finished").fault(Fault::Hang), Reply::error(400, "no such luck")]);
    let window = world.chat(&[]);
    window.send("go").shows("half said").press(ESC).shows("Interrupted").shows("half said");
    window.send("again").shows("no such luck");
    assert!(!sent(&world).contains("half said") && !window.screen().contains("-c"));
}

#[test]
fn a_paste_is_one_unsent_draft_with_markers_or_without_and_at_5_mb() {
    let world = World::new();
    let window = world.chat(&[]);
    window.press("first\rsecond\rthird\r").shows(" > first\n   second\n   third\n").press(&ctrl('c'));
    window.paste("one\r\ntwo\r\nthree").shows(" > one\n   two\n   three\n").press(&ctrl('u'));
    assert_eq!(world.server.count(), 0);
    let big = "a line of a very long paste, with 語 and 🦀\n".repeat(110_000);
    window.paste(&big).shows("[Pasted 1: 110").press(ENTER).shows("done");
    assert!(big.len() > 5_000_000 && sent(&world).matches("語 and 🦀").count() == 110_000);
}

#[test]
fn tool_output_cannot_act_on_the_terminal_and_any_size_is_survived() {
    let world = World::new();
    let nasty =
        r"printf '\033]0;owned\007\033[2J\033]52;c;eA==\007 語🦀\t\377\376 end\n'; head -c 3000 /dev/urandom; exit 3";
    world.server.replies([Reply::bash(nasty), Reply::text("語 👨‍👩‍👧 \x1b]0;owned\x07 done")]);
    let window = world.chat(&["--sovereign"]);
    window.say("go", "done");
    for (columns, rows) in [(1, 1), (1, 24), (3, 2), (200, 1), (80, 24)] {
        let drawn = window.output().len();
        window.resize(columns, rows).press("x").until("a frame", |window| window.output().len() > drawn);
    }
    window.shows("> xxxxx").press(&ctrl('u')).exit();
    assert!(!window.output().contains("\x1b]0;owned") && !window.output().contains("\x1b]52"));
}

#[test]
fn a_stream_never_clears_the_screen_or_moves_a_reader_and_each_line_is_there_once() {
    let (world, cue) = (World::new(), Arc::default());
    let lines: String = (100..300).map(|number| format!("line {number}\n")).collect();
    world.server.replies([Reply::text(lines).pausing(&cue)]);
    let window = world.chat(&[]);
    window.send("go").shows("line 199").press(PAGE_UP).shows("ctrl+end");
    let (reading, drawn) = (window.screen().lines().take(18).collect::<Vec<_>>().join("\n"), window.output().len());
    cue.set(()).unwrap();
    window.hides("esc stops").shows(&reading);
    assert!(window.output().len() - drawn < 2000 && !window.output().contains("\x1b[2J"));
    window.resize(50, 250).press("\x1b[1;5F").shows("line 299").shows("line 100");
    assert!((100..300).all(|number| window.screen().matches(&format!("line {number}\n")).count() == 1));
}

#[test]
fn copying_gives_the_source_by_a_program_or_else_by_the_terminal() {
    let (mut world, command) = (World::new(), format!("echo\t{}", "word ".repeat(60)));
    let reply = format!("Run **this** שלום 🦀:\n\n```sh\n{command}\n```");
    let script = format!("cat > {0}/part && mv {0}/part {0}/copied", world.project.display());
    install(&mut world, "xclip", &script);
    world.set("DISPLAY", ":0");
    world.server.replies([Reply::text(&reply), Reply::text("second reply")]);
    let window = world.chat(&[]);
    let copied = |expected: &str| wait_for(expected, || world.has("copied") && world.read("copied") == expected);
    window.say("go", "word").say("more", "second reply").press(&ctrl('x')).press("y").shows("with xclip");
    copied("second reply");
    window.send("/copy 2");
    copied(&reply);
    window.send("/copy code");
    copied(&command);
    window.press("\x1b[1;2A\x1b[1;2A").press(&ctrl('x')).press("y");
    copied("more");
    let row = window.screen().lines().position(|row| row.contains("echo")).unwrap() + 1;
    window.press(&format!("\x1b[<0;2;{row}M\x1b[<32;79;{0}M\x1b[<0;79;{0}m", row + 4));
    wait_for("the drag", || world.read("copied").trim_end() == command.trim_end());
    world.set("SSH_CONNECTION", "1 2 3 4");
    world
        .window(&["-c"])
        .shows("2 windows")
        .send("/copy")
        .shows("OSC 52")
        .until("the sequence", |window| window.output().contains("\x1b]52;c;c2Vjb25kIHJlcGx5"));
}

#[test]
fn search_reaches_folded_output_on_pages_that_were_not_loaded() {
    let world = World::new();
    world.write("notes", "the NEEDLE is here\n");
    let filler = (0..60).map(|_| Reply::bash("seq 2000"));
    world.results([Reply::call("Read", json!({"file_path": "notes"}))].into_iter().chain(filler));
    let window = world.window(&["-c"]);
    window.shows("context left").press(&ctrl('o')).press("/").send("needle is").shows("the NEEDLE is here");
    window.press("n").shows("No earlier match").press("[").shows("Enter returns").press("\r").shows("Full transcript");
    assert_eq!(window.output().matches("1999\r\n").count(), 60);
}

#[test]
fn the_composer_has_history_files_a_shell_an_editor_images_and_skills() {
    let mut world = World::new();
    world.write("src/retry.rs", "");
    world.write(".cinnabar/skills/greet/SKILL.md", "---\ndescription: Says hello\n---\nWave at them.");
    image::RgbImage::new(4, 4).save(world.project.join("shot.png")).unwrap();
    install(&mut world, "edit", "printf \" and more$ANTHROPIC_API_KEY.\\n\" >> \"$1\"");
    world.set("EDITOR", "edit");
    let window = world.chat(&[]);
    window.press("see @retr").shows("> src/retry.rs").press("\t").shows("> see @src/retry.rs");
    window.paste(&"pasted\n".repeat(40)).press(&ctrl('g')).shows("[Pasted 1: 40 lines]\n    and more.");
    window.paste(&format!("'{}/shot.png'", world.project.display())).shows("[Image 1]").press(ENTER).shows("done");
    assert_eq!(sent(&world).matches("pasted").count(), 40);
    has(&sent(&world), "image/png");
    window.say("!echo $((6 * 7))", "42").press("/gre").row(&["/greet", "Says hello"]).press(ENTER);
    wait_for("the skill", || sent(&world).contains("Wave at them."));
    window
        .shows("> /greet\n\n   done")
        .hides("esc stops")
        .send("/nonsense")
        .shows("There is no /nonsense")
        .press(&ctrl('u'))
        .exit();
    let window = world.chat(&[]);
    window
        .press(UP)
        .shows("> /exit")
        .press(&ctrl('u'))
        .press(&ctrl('r'))
        .press("6 *")
        .press(ENTER)
        .shows("shell > !echo $((6 * 7))");
}

#[test]
fn commands_and_pickers_change_the_session_and_a_title_follows() {
    let world = World::new();
    world.server.title(Reply::text("Tidy the shop"));
    world.server.replies([Reply::text("one"), Reply::text("two")]);
    let window = world.chat(&[]);
    window
        .press("\x1b[Z")
        .shows(" implement ·")
        .press("\x1b[Z")
        .shows(" flow ·")
        .press("\x1b[Z")
        .shows(" apollo ·")
        .press("\x1b[Z")
        .shows(" default ·");
    window.send("/model").shows("in use").press("opus-5-6").press(ENTER).shows("default · opus-5-6");
    window
        .send("/effort")
        .shows("Quickest")
        .press(ENTER)
        .shows("opus-5-6 low")
        .send("/mode sovereign")
        .shows("--allow-sovereign");
    window.say("first words", "one").row(&["──", "first words"]).say("more", "two").row(&["──", "Tidy the shop"]);
    assert_eq!(world.server.last().body["model"], "claude-opus-5-6");
    window.send("/rename Mine").row(&["──", "Mine"]).send("/clear here").hides("first words").row(&["──", "Mine"]);
    window.send("/session").shows(&world.ids()[0]).press("c").shows("the session's id");
    window.press(&ctrl('p')).press("concourse").press(ENTER).shows("SESSION CONCOURSE");
}

#[test]
fn clear_works_mid_ask_parks_the_session_and_hands_on_its_choices() {
    let world = World::new();
    world.server.replies([write("a"), Reply::bash("touch b"), write("c")]);
    let window = world.chat(&["--effort", "low"]);
    window.send("old talk").answer("2").shows("$ touch b").send("/clear").shows("is parked").hides("old talk");
    window.say("new talk", "done");
    assert!(
        !sent(&world).contains("old talk") && !world.has("b") && world.has("c"),
        "the grant holds, and nothing else"
    );
    wait_for("one runner", || world.runners().len() == 1);
    window.shows("sonnet-5-6 low").press(LEFT).shows("PARKED").row(&["old talk"]).press(ESC);
    window
        .send("/sessions")
        .shows("1 session")
        .press(ENTER)
        .shows("touch b")
        .send(&format!("/resume {}", &world.ids()[1]))
        .shows("> new talk");
}

#[test]
fn a_resume_keeps_its_model_unless_that_cannot_start_or_the_flags_say_otherwise() {
    let mut world = World::new();
    world.run(&["--model", crate::world::GPT, "--title", "Old", "hello"]).ok();
    world.window(&["-r", "old"]).shows("> hello").shows("· gpt-6.2-sol").exit();
    world.env.remove("OPENAI_API_KEY");
    world.window(&["-c"]).shows("cannot start here").shows("· sonnet-5-6").exit();
    world
        .window(&["-c", "--model", "claude-opus-5-6", "--prompt", "next"])
        .shows("was on anthropic/claude-sonnet-5-6")
        .shows("· opus-5-6")
        .shows("> next");
    let window = world.window(&["-r", "nothing"]);
    assert_eq!(window.closes(), Some(1));
    window.shows("no session is named");
}

#[test]
fn a_session_that_cannot_start_gives_the_line_back() {
    let mut world = World::new();
    world.env.remove("ANTHROPIC_API_KEY");
    let window = world.window(&["--chat"]);
    window.shows("needs a key").send("my words").shows("Not sent").shows("\n > my words\n");
    window
        .press(&ctrl('s'))
        .send("/model gpt-6.2-sol")
        .shows("context left")
        .shows("> my words")
        .press(ENTER)
        .shows("done");
}

#[test]
fn a_projects_settings_wait_for_trust_and_typing_never_gives_it() {
    let world = World::new();
    world.write(".cinnabar/settings.json", r#"{"guardrails": {"mode": "flow"}}"#);
    let window = world.window(&["--chat"]);
    window
        .shows("Trust project?")
        .shows("\"mode\": \"flow\"")
        .press("2 y 1")
        .press(ESC)
        .shows("> 2 y 1")
        .shows("context left")
        .shows(" default ·");
    window.press(&ctrl('u')).exit();
    let window = world.window(&["--chat"]);
    window.shows("Trust project?").press(DOWN);
    window.until("the approval", |window| {
        !window.screen().contains("Trust project?") || window.press(ENTER).screen().is_empty()
    });
    window.shows("context left").shows(" flow ·");
    has(&world.cinnabar(&["trust", "--show"]).ok().stdout, "Nothing in");
}

#[test]
fn no_color_and_the_mouse_setting_are_kept_to() {
    let mut world = World::new();
    world.set("NO_COLOR", "1");
    world.user_settings(json!({"screen": {"mouse": false}}));
    world.server.replies([Reply::text("# Head\n```rust\nfn done() {}\n```")]);
    let window = world.chat(&[]);
    window.say("go", "fn done");
    assert!(!window.output().contains("38;5") && !window.output().contains("?1002h"));
}

#[test]
fn no_sentence_held_key_or_hidden_ask_gives_an_answer() {
    let world = World::new();
    world.server.replies([Reply::bash("touch made")]);
    let window = world.chat(&[]);
    window.send("go").answer("2 things first").shows("> 2 things first").press(&ctrl('u'));
    window.answer("1.2.3 is the version").shows("> 1.2.3 is the version").press(&ctrl('u')).press(&ENTER.repeat(50));
    window.answer(&ctrl('o')).shows("esc closes").press(ENTER).press(ENTER).press("x").shows("> x").press(&ctrl('u'));
    window
        .shows("> 1 ")
        .resize(60, 5)
        .shows("needs a larger window")
        .press(ENTER)
        .press("x")
        .shows("> x")
        .press(&ctrl('u'));
    window
        .resize(80, 24)
        .send("queued")
        .shows("takes back")
        .answer(UP)
        .shows("\n > queued\n")
        .press(&ctrl('u'))
        .press(LEFT);
    window.coloured("1 Allow once", crate::board::ARMED).press("use v2 of it").press("?").shows("── Keys");
    assert!(!world.has("made") && world.cinnabar(&["daemon", "status"]).stdout.contains("asking"));
}

#[test]
fn words_never_become_a_command_and_a_guess_is_shown_before_it_runs() {
    let world = World::new();
    world.server.replies([held()]);
    world.write("README.md", "");
    let window = world.chat(&["--sovereign"]);
    window.send("go").shows("     second").send("!echo one").send("please explain").row(&["please explain", "queued"]);
    window.press(ESC).shows("!echo one has not run").shows("\n > please explain\n").press(&ctrl('u'));
    window.press("/cle").shows("Park this session").press(&ctrl('c')).hides("Park this session");
    window.press("/c").press(ENTER).shows("\n > /config\n").shows("Interrupted").press(&ctrl('u'));
    window.press("ab").press(&ctrl('x')).press("cd @README.md").shows("> README.md").press(ENTER).shows("done");
    has(&sent(&world), "abcd @README.md");
}
