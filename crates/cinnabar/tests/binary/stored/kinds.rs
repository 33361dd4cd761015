//! The kinds of stored session: how the binary makes each, and what must come of it later.
//!
//! To add one, add its entry and run `cargo test --workspace stored -- --ignored`. Once a format is released, its
//! sessions are never made again.

use cinnabar_testkit::{Reply, wait_for};
use serde_json::json;

use crate::{
    crew::{agent, cast},
    history::png,
    world::{GEMINI, GPT, KEY, World, finish},
};

pub struct Kind {
    pub name: &'static str,
    pub make: fn(&World),
    /// In the listing.
    pub label: &'static str,
    /// In a window.
    pub shown: &'static [&'static str],
    /// In the next request.
    pub sent: &'static [&'static str],
    pub unsent: &'static [&'static str],
}

fn say(world: &World, flags: &[&str], prompt: &str, reply: &str) {
    world.server.replies([Reply::text(reply)]);
    world.run(&[flags, &["--", prompt]].concat()).ok();
}

pub const KINDS: &[Kind] = &[
    Kind {
        name: "chat",
        make: |world| {
            let todos = json!({"todos": [{"content": "Water the ferns", "status": "pending"}]});
            let write = json!({"file_path": "ferns.txt", "content": "café 語\n"});
            world.server.title(Reply::text("Fern notes"));
            world.server.replies([
                Reply::call("TodoWrite", todos).thinking("A list comes first."),
                Reply::call("Write", write),
                Reply::text("It is written."),
            ]);
            let window = world.chat(&[]);
            window.send("Write a note.").answer("2").shows("It is written.").hides("esc stops");
            window.say("!echo $((6 * 7))", "42").say("Thanks.", "done").shows("Fern notes").exit();
        },
        label: "Fern notes",
        shown: &["Write a note.", "ferns.txt", "It is written.", "42"],
        sent: &["Write a note.", "Water the ferns", "café 語", "It is written.", "42", "Thanks."],
        unsent: &[],
    },
    Kind {
        name: "headless",
        make: |world| {
            let calls = Reply::bash("echo $((6 * 7))").and_bash("exit 3").thinking("Two commands.");
            world.server.replies([calls, Reply::text("One failed.")]);
            world.run(&["--sovereign", "--model", GPT, "--effort", "low", "Run both."]).ok();
        },
        label: "Run both.",
        shown: &["Run both.", "exit 3", "One failed."],
        sent: &["Run both.", "42", "exit 3", "One failed."],
        unsent: &[],
    },
    Kind {
        name: "crashed",
        make: |world| {
            world.server.replies([Reply::bash("touch started; sleep 600")]);
            let mut child = world.spawn(&["--sovereign", "Wait for it."]);
            wait_for("the call", || world.has("started"));
            child.kill().unwrap();
            finish(child);
        },
        label: "Wait for it.",
        shown: &["Wait for it.", "sleep 600"],
        sent: &["Wait for it.", "its outcome is unknown"],
        unsent: &[],
    },
    Kind {
        name: "scheduled",
        make: |world| {
            world.store_key("anthropic", KEY).ok();
            world.server.replies([Reply::text("The build is green.")]);
            world.cinnabar(&["schedule", "add", "--in", "1s", "Check the build."]).ok();
            wait_for("the fire", || world.cinnabar(&["schedule", "list"]).stdout.contains("completed"));
        },
        label: "Scheduled: Check the build.",
        shown: &["Check the build.", "The build is green."],
        sent: &["Check the build.", "The build is green."],
        unsent: &[],
    },
    Kind {
        name: "crew",
        make: |world| {
            let script = "phase('Ask'); log('asking'); return `${await agent('Name a colour.')} ${args.thing}`";
            cast(world, move |who, results, _| match (who, results) {
                ("Share the work.", 0) => agent("counter", json!({})),
                ("Share the work.", 1) => Reply::call("Workflow", json!({"script": script, "args": {"thing": "door"}})),
                ("counter", 0) => Reply::bash("seq 3"),
                ("counter", _) => Reply::text("There are three."),
                ("Name a colour.", _) => Reply::text("teal"),
                _ => Reply::text("The crew has it."),
            });
            world.run(&["--sovereign", "Share the work."]).ok();
        },
        label: "Share the work.",
        shown: &["Share the work.", "counter", "teal door"],
        sent: &["There are three.", "teal door", "The crew has it."],
        unsent: &["seq 3"],
    },
    Kind {
        name: "compacted",
        make: |world| {
            let rounds = (0..12).map(|round| Reply::bash(&format!("seq -f 'round{round} %g' {}", 800 >> round.min(6))));
            world.server.replies(rounds);
            world.run(&["--sovereign", "--model", GEMINI, "Count a lot."]).ok();
            say(world, &["-c"], "/compact", "Twelve rounds were counted.");
            say(world, &["-c"], "And then?", "That was all.");
        },
        label: "Count a lot.",
        shown: &["Compacted", "And then?", "That was all."],
        sent: &["Twelve rounds were counted.", "Count a lot.", "round11 1", "That was all."],
        unsent: &["round0 1"],
    },
    Kind {
        name: "cleared",
        make: |world| {
            say(world, &["--title", "Two starts"], "An old question.", "An old answer.");
            world.run(&["-c", "/clear here"]).ok();
            say(world, &["-r", "Two starts"], "A new question.", "A new answer.");
        },
        label: "Two starts",
        shown: &["A new question.", "A new answer."],
        sent: &["A new question.", "A new answer."],
        unsent: &["An old"],
    },
    Kind {
        name: "rewound",
        make: |world| {
            say(world, &[], "Pick a road.", "There are two.");
            say(world, &["-c"], "Go left.", "A dead end.");
            world.run(&["-c", "/rewind 1"]).ok();
            say(world, &["-c"], "Go right.", "It leads home.");
        },
        label: "Pick a road.",
        shown: &["There are two.", "It leads home."],
        sent: &["Pick a road.", "There are two.", "Go right.", "It leads home."],
        unsent: &["Go left.", "A dead end."],
    },
    Kind {
        name: "forked",
        make: |world| {
            say(world, &[], "Plant a tree.", "It has a trunk.");
            say(world, &["-c", "--fork", "--title", "The branch"], "Grow a branch.", "It has leaves.");
            say(world, &["-r", &world.ids()[0]], "Grow a root.", "It is deep.");
        },
        label: "The branch",
        shown: &["It has a trunk.", "It has leaves."],
        sent: &["Plant a tree.", "It has a trunk.", "It has leaves."],
        unsent: &["Grow a root."],
    },
    Kind {
        name: "blobs",
        make: |world| {
            world.write("dots.png", png(12, 8));
            let long = Reply::text(format!("It starts.\n\n{}It ends.", "And it goes on and on.\n\n".repeat(10_200)));
            world.server.replies([Reply::call("Read", json!({"file_path": "dots.png"})), long]);
            world.run(&["Describe the dots."]).ok();
        },
        label: "Describe the dots.",
        shown: &["It ends."],
        sent: &["Describe the dots.", "Image", "It starts.", "It ends."],
        unsent: &["is lost"],
    },
    Kind {
        name: "compressed",
        make: |world| {
            say(world, &[], "Pack a bag.", "It is packed.");
            world.cinnabar(&["sessions", "optimize"]).ok();
        },
        label: "Pack a bag.",
        shown: &["Pack a bag.", "It is packed."],
        sent: &["Pack a bag.", "It is packed."],
        unsent: &[],
    },
    Kind {
        name: "imported",
        make: |world| {
            let line = |id: &str, parent: Option<&str>, role: &str, text: &str| {
                let message = json!({"role": role, "content": [{"type": "text", "text": text}]});
                let session = "507f9ae2-5c51-4069-98ec-0134774e60ac";
                json!({"type": role, "uuid": id, "parentUuid": parent, "sessionId": session, "cwd": world.project, "message": message})
            };
            let lines = [line("a", None, "user", "Name a bird."), line("b", Some("a"), "assistant", "A wren.")];
            world.write("bird.jsonl", format!("{}\n{}\n", lines[0], lines[1]));
            world.cinnabar(&["sessions", "import", "claude", "bird.jsonl"]).ok();
        },
        label: "Name a bird.",
        shown: &["Name a bird.", "A wren."],
        sent: &["Name a bird.", "A wren."],
        unsent: &[],
    },
    Kind {
        name: "debug",
        make: |world| {
            say(world, &[], "Boil an egg.", "It has cracked.");
            world
                .server
                .replies([Reply::call("InspectSession", json!({"view": "transcript"})), Reply::text("Too hot.")]);
            world.cinnabar(&["debug", &world.ids()[0], "--prompt", "Find the cause."]).ok();
        },
        label: "Debug ",
        shown: &["DEBUG target", "Too hot."],
        sent: &["Find the cause.", "It has cracked.", "Too hot."],
        unsent: &[],
    },
];
