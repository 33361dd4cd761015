//! No item in a history may make a later request fail.

use std::io::Cursor;

use cinnabar_testkit::{Dialect, Item, Limits, Reply, wait_for};
use image::{ImageFormat, RgbImage};
use rustix::process::Signal;
use serde_json::json;

use crate::world::{CLAUDE, GEMINI, GPT, World, finish, has, signal};

pub fn png(width: u32, height: u32) -> Vec<u8> {
    let (mut rng, mut bytes) = (fastrand::Rng::with_seed(u64::from(width)), Vec::new());
    let noise = RgbImage::from_fn(width, height, |_, _| [rng.u8(..), rng.u8(..), rng.u8(..)].into());
    noise.write_to(&mut Cursor::new(&mut bytes), ImageFormat::Png).unwrap();
    bytes
}

fn read(path: &str) -> Reply {
    Reply::call("Read", json!({"file_path": path}))
}

#[test]
fn every_call_has_one_result_wherever_the_turn_was_cut() {
    for (sent, second) in [(Signal::INT, "[interrupted before it finished]"), (Signal::KILL, "its outcome is unknown")]
    {
        for world in World::each_dialect() {
            world.server.replies([Reply::bash("echo one")
                .and_bash("echo >>two; sleep 600")
                .and_bash("touch three")
                .thinking("hm")]);
            let child = world.spawn(&["--sovereign", "go"]);
            wait_for("the second call", || world.has("two"));
            signal(&child, sent);
            finish(child);
            world.run(&["-c", "again"]).ok();
            let request = world.server.last();
            assert_eq!((request.results()[0], request.thoughts()), ("one", vec!["hm"]));
            has(request.results()[1], second);
            has(request.results()[2], "Not run");
            assert_eq!((world.read("two"), world.has("three")), ("\n".to_owned(), false));
            world.assert_requests_only_grew();
        }
    }
}

#[test]
fn reasoning_goes_back_only_to_the_model_and_account_that_signed_it() {
    let mut world = World::new();
    let turn = |world: &World, model: &str| {
        world.server.replies([Reply::text("so").thinking(model).and_bash("ls")]);
        world.run(&["--resume-latest", "--model", model, "go"]).ok();
        world.server.last().thoughts().join(" ")
    };
    for model in [CLAUDE, GPT, GEMINI, "anthropic/claude-opus-5-6"] {
        assert_eq!(turn(&world, model), model);
    }
    for model in [CLAUDE, GPT, GEMINI] {
        assert_eq!(turn(&world, model), format!("{model} {model}"));
    }
    let Item::Call { proof, .. } = &world.server.last().items[2] else { panic!("no call") };
    assert_eq!(proof.as_deref(), Some("skip_thought_signature_validator"));
    world.set("ANTHROPIC_API_KEY", "another-organisation");
    assert_eq!(turn(&world, CLAUDE), CLAUDE);
}

#[test]
fn reasoning_that_the_provider_no_longer_accepts_is_dropped_for_good() {
    for world in [Dialect::Messages, Dialect::Responses].map(World::speaking) {
        let refusal = Reply::error(400, "a block is bound to a different conversation");
        world.server.replies([Reply::bash("ls").thinking("old"), refusal, Reply::bash("ls").thinking("new")]);
        has(&world.run(&["go"]).ok().stderr, "earlier reasoning is left out");
        world.run(&["-c", "again"]).ok();
        assert_eq!(world.server.last().thoughts(), ["new"]);
    }
}

#[test]
fn a_broken_call_is_not_run_and_is_replayed_in_a_valid_form() {
    for world in World::each_dialect() {
        let cut = Reply::default().and_raw_call("Bash", r#"{"command": "touch ran; echo 'un"#).out_of_tokens();
        let odd = Reply::default()
            .and_raw_call("Bash", "[1]")
            .and_raw_call("no such.tool", "")
            .and_call("Bash", json!({"command": 1}));
        let results = world.results([cut, odd]);
        for (result, part) in results.iter().zip([
            "in smaller parts",
            "not a JSON object",
            "Use one of: Bash, Read",
            "command: invalid type",
        ]) {
            has(result, part);
        }
        assert!(!world.has("ran"));
    }
}

#[test]
fn calls_without_ids_get_ids_that_stay_the_same() {
    for world in World::each_dialect() {
        for _turn in 0..2 {
            world.server.replies([Reply::bash("ls").and_bash("pwd").without_ids()]);
            world.run(&["--resume-latest", "go"]).ok();
        }
        assert_eq!(world.server.last().results().len(), 4);
        world.assert_requests_only_grew();
    }
}

#[test]
fn empty_replies_and_odd_output_leave_a_valid_history() {
    for world in World::each_dialect() {
        world.server.replies([
            Reply::text(" \n").and_bash("true").and_bash(r"printf '\0\377\033\355\240\200'"),
            Reply::default().thinking("only"),
        ]);
        assert_eq!(world.run(&["--sovereign", "go"]).ok().stdout, "");
        world.run(&["-c", "again"]).ok();
        assert_eq!(world.server.last().results(), ["(no output)", "\0\u{fffd}\x1b\u{fffd}\u{fffd}\u{fffd}"]);
    }
}

#[test]
fn a_wide_image_still_fits_once_there_are_more_than_twenty() {
    for world in World::each_dialect() {
        world.write("wide.png", png(2200, 11));
        world.write("small.jpg", png(4, 4));
        world.write("broken.png", &png(50, 50)[..900]);
        let many = (0..21).fold(Reply::default(), |reply, _| reply.and_call("Read", json!({"file_path": "small.jpg"})));
        let results = world.results([read("wide.png"), many, read("broken.png")]);
        has(&results[0], "2200x11, shown at 2000x10");
        has(&results[22], "Cannot show broken.png");
        world.run(&["-c", "--fork", "again"]).ok();
        assert_eq!(world.server.last().images(), [vec![(2000, 10)], vec![(4, 4); 21]].concat());
    }
}

#[test]
fn on_a_413_the_oldest_images_become_notes_and_the_turn_goes_on() {
    for world in World::each_dialect() {
        world.server.limit(Limits { body_bytes: 1_000_000, ..Limits::default() });
        for turn in 0..5 {
            world.write(&format!("{turn}.png"), png(316 + turn, 316));
            world.server.replies([read(&format!("{turn}.png")).thinking("look")]);
            world.run(&["--resume-latest", "go"]).ok();
        }
        let request = world.server.last();
        has(request.results()[0], "[image 0.png left out: the request was too large]");
        assert_eq!(request.images().last(), Some(&(320, 316)));
        assert!(world.server.take_refusals().iter().all(|refusal| refusal == "request_too_large"));
    }
}

#[test]
fn images_are_held_to_what_the_model_takes() {
    let world = World::new();
    world.write("a.png", png(4, 4));
    world.user_settings(json!({"models": {CLAUDE: {"maxImages": 2}}}));
    world.server.limit(Limits { images: 2, ..Limits::default() });
    let results = world.results([read("a.png").thinking("hm"), read("a.png"), read("./a.png")]);
    has(&results[0], "left out: a request may hold only 2");
    world.run(&["-c", "--model", "deepseek-v4-pro", "again"]).ok();
    has(&world.server.last().body.to_string(), "left out: this model reads only text");
    world.server.replies([Reply::error(500, "image input is not supported")]);
    has(
        &world.run(&["-c", "--model", "llamacpp/m", "again"]).ok().stderr,
        "the provider said: image input is not supported",
    );
    assert_eq!(world.server.last().images(), []);
}

#[test]
fn what_changes_between_runs_is_appended_and_the_prefix_stays() {
    for world in World::each_dialect() {
        world.write("AGENTS.md", "Use tabs.");
        world.results_with(&[], [Reply::bash("ls").thinking("hm")]);
        world.run(&["-c", "second"]).ok();
        assert_eq!(world.server.last().said(), ["go", "second"]);
        world.write("AGENTS.md", "Use spaces.");
        world.run(&["-c", "--mode", "apollo", "--brief-add", "Be brief.", "--block-tools", "Glob", "--", "third"]).ok();
        let notes = world.server.last().said().concat();
        for part in ["Use spaces.", "You are planning", "Be brief.", "switched off: Glob"] {
            has(&notes, part);
        }
        world.assert_requests_only_grew();
    }
}

#[test]
fn a_prompt_too_long_to_answer_does_not_ruin_the_session() {
    let world = World::new();
    world.server.limit(Limits { window_tokens: 10_000, ..Limits::default() });
    world.results([Reply::bash("ls").thinking("kept")]);
    world.run_piped(&["-c", "read this"], "log\n".repeat(50_000).as_bytes()).fails(1, "too long");
    has(&world.run(&["-c", "never mind"]).ok().stderr, "is left out");
    let request = world.server.last();
    assert_eq!(request.said(), ["go", "read this…\n[the rest is left out: it was too long]", "never mind"]);
    assert_eq!((request.thoughts(), world.server.take_refusals().len()), (vec!["kept"], 2));
}

#[test]
fn a_session_keeps_its_recorded_prompt_and_tools_when_the_defaults_differ() {
    let world = World::new();
    world.run(&["--brief", "The prompt of an older build.", "--toolset", "Read", "--", "go"]).ok();
    world.run(&["-c", "--toolset", "Read,Glob", "--", "again"]).ok();
    let request = world.server.last();
    assert!(request.system.starts_with("The prompt of an older build."));
    assert_eq!(request.tools(), ["Read"]);
    has(request.said()[2], "- Glob: Lists files");
    world.assert_requests_only_grew();
}
