//! Importing other agents' sessions.
//!
//! Claude Code 2.1.358, Codex 0.177.4 and pi 1.11.0 wrote those in `import/homes`, against a scripted model. Their own
//! prose has been taken out, and the paths replaced.

use std::{
    fs,
    path::{Path, PathBuf},
};

use cinnabar_testkit::{Dialect, Item, Request, wait_for};
use serde_json::{Value, json};

use crate::{
    host::Host,
    world::{BINARY, KEY, Ran, World, has},
};

const HOMES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/binary/import/homes");
const PEERS: [(&str, &str); 3] = [
    ("claude", "507f9ae2-5c51-4069-98ec-0134774e60ac"),
    ("codex", "01a2e1b2-54fe-7721-a87b-db542bb3fbad"),
    ("pi", "01a2e1b2-5822-7286-9538-2286264aed91"),
];
const CODEX_FORK: &str = "01a2e1b2-759d-7fd3-bcda-e39d44f284ed";
const SUMMARY: &str = "the notes were counted, and the swatch is red";

/// The transcript of one of the `PEERS`, in a scratch home.
struct Transcript {
    agent: &'static str,
    id: &'static str,
    path: PathBuf,
    lines: Vec<String>,
}

impl Transcript {
    fn install(world: &World, (agent, id): (&'static str, &'static str)) -> Self {
        let (root, mut own) = (Path::new(HOMES).join(agent), None);
        for path in cinnabar_import::transcripts(&root).map(Result::unwrap) {
            let to = format!("../home/.{agent}/{}", path.strip_prefix(&root).unwrap().display());
            let text = fs::read_to_string(&path).unwrap().replace("/work/project", world.project.to_str().unwrap());
            world.write(&to, &text);
            if to.contains(id) {
                own = Some((world.project.join(to), text.lines().map(str::to_owned).collect()));
            }
        }
        let (path, lines) = own.unwrap();
        Self { agent, id, path, lines }
    }

    /// Leaves the file as it was before the first line that holds `words`.
    fn cut_before(&self, words: &str) {
        self.put(&self.lines[..self.lines.iter().position(|line| line.contains(words)).unwrap()]);
    }

    fn put(&self, lines: &[String]) {
        fs::write(&self.path, lines.join("\n") + "\n").unwrap();
    }

    fn import(&self, world: &World) -> Ran {
        world.cinnabar(&["sessions", "import", self.agent, self.path.to_str().unwrap()])
    }
}

fn go_on(world: &World, id: &str) -> Request {
    world.run(&["-r", id, "go on"]).ok();
    world.server.last()
}

fn replies(request: &Request) -> Vec<&str> {
    request
        .items
        .iter()
        .filter_map(|item| if let Item::Assistant(text) = item { Some(&text[..]) } else { None })
        .collect()
}

fn prompts(request: &Request) -> Vec<&str> {
    request.said().into_iter().filter(|text| !text.starts_with("<system-reminder>")).collect()
}

fn log(world: &World, id: &str) -> String {
    fs::read_to_string(world.sessions_folder().join(id).join("session.jsonl")).unwrap_or_default()
}

#[test]
fn each_peers_sessions_are_found_imported_once_and_continued_from_their_last_compaction() {
    for peer in PEERS {
        let world = World::new();
        let transcript = Transcript::install(&world, peer);
        let (id, before) = (transcript.id, fs::read(&transcript.path).unwrap());
        let ran = world.cinnabar(&["sessions", "import", transcript.agent]).ok();
        assert_eq!(ran.stderr, "");
        let label = if transcript.agent == "codex" { "Count the lines of the notes" } else { "Counting notes" };
        has(&ran.stdout, &format!("{id}  imported  {label}\n"));
        let all = if transcript.agent == "codex" { vec![id, CODEX_FORK] } else { vec![id] };
        assert_eq!(world.ids(), all);
        has(&world.cinnabar(&["sessions", "list"]).ok().stdout, id);
        has(&log(&world, id), "Two commands will do.");
        // A prompt, a reply and a result, each from before the compaction.
        for words in ["Wait for the kettle", "twenty-five", "marmalade"] {
            has(&world.cinnabar(&["sessions", "search", words]).ok().stdout, id);
        }

        let request = go_on(&world, id);
        has(request.said()[0], SUMMARY);
        assert_eq!(replies(&request).last(), Some(&"Only the washing up."));
        assert!(prompts(&request).ends_with(&["What is left to do?", "go on"]), "{:?}", request.said());
        assert!(request.results().is_empty() && !request.body.to_string().contains("[left out]"));
        if transcript.agent == "codex" {
            assert!(replies(&go_on(&world, CODEX_FORK)).ends_with(&["Only the washing up.", "This road leads home."]));
        } else {
            assert_eq!(replies(&request)[0], "This road leads home.");
        }

        let saved = log(&world, id);
        has(&world.cinnabar(&["sessions", "import", transcript.agent]).ok().stdout, "0 sessions imported, ");
        assert_eq!((world.ids(), log(&world, id)), (all.iter().map(|id| id.to_string()).collect(), saved));
        assert_eq!(fs::read(&transcript.path).unwrap(), before);
    }
}

#[test]
fn calls_are_paired_images_kept_and_left_branches_dropped_in_every_dialect() {
    for (peer, dialect) in PEERS.into_iter().flat_map(|peer| Dialect::ALL.map(|dialect| (peer, dialect))) {
        let world = World::speaking(dialect);
        let transcript = Transcript::install(&world, peer);
        transcript.cut_before(SUMMARY);
        transcript.import(&world).ok();
        let request = go_on(&world, transcript.id);
        let (results, said) = (request.results(), prompts(&request));
        has(results[0], "25 notes.txt");
        has(results[1], "marmalade");
        assert!(said[0].ends_with("Count the lines of the notes"), "{said:?}");
        assert!(said.contains(&"Is the kettle on?") && !said.contains(&"Take the wrong road"), "{said:?}");
        assert_eq!(request.images(), vec![(8, 8); if transcript.agent == "claude" { 1 } else { 2 }]);
        assert_eq!(request.thoughts(), [""; 0]);
        if transcript.agent != "claude" {
            has(results[4], "its outcome is unknown");
        }
        assert_eq!(
            log(&world, transcript.id)
                .lines()
                .filter(|line| line.contains("marmalade") && line.contains(r#""status":"error""#))
                .count(),
            1
        );
    }
}

#[test]
fn a_transcript_that_has_grown_brings_its_session_up_to_date() {
    for peer in PEERS {
        let (world, whole) = (World::new(), World::new());
        let transcript = Transcript::install(&world, peer);
        // In the middle of a turn, then on a branch that is left later, and then at the end.
        transcript.cut_before("25 notes.txt");
        transcript.import(&world).ok();
        has(&world.cinnabar(&["sessions", "search", "notes"]).ok().stdout, transcript.id);
        transcript.cut_before(if transcript.agent == "codex" { "Have a helper" } else { "Take the right road" });
        has(&transcript.import(&world).ok().stdout, "1 updated");
        transcript.cut_before(SUMMARY);
        has(&transcript.import(&world).ok().stdout, "1 updated");
        assert_eq!(world.ids(), [transcript.id]);
        has(&world.cinnabar(&["sessions", "search", "kettle"]).ok().stdout, transcript.id);
        let is_prompt = |line: &&str| line.contains(r#"{"input":"#) && line.contains("Is the kettle on?");
        assert_eq!(log(&world, transcript.id).lines().filter(is_prompt).count(), 1);

        let at_once = Transcript::install(&whole, peer);
        at_once.cut_before(SUMMARY);
        at_once.import(&whole).ok();
        let [grown, expected] = [&world, &whole].map(|world| go_on(world, transcript.id));
        assert_eq!((replies(&grown), grown.results().len()), (replies(&expected), expected.results().len()));

        // Now both have gone on.
        let saved = log(&world, transcript.id);
        transcript.put(&transcript.lines);
        let ran = transcript.import(&world).ok();
        has(&ran.stderr, "have both gone on");
        assert_eq!((world.ids().len(), log(&world, transcript.id)), (2, saved));
        assert_eq!(replies(&go_on(&world, &ran.stdout[..36])).last(), Some(&"Only the washing up."));
        has(&transcript.import(&world).ok().stdout, "1 unchanged");
    }
}

#[test]
fn an_open_session_is_not_written_and_an_import_is_older_than_todays_work() {
    let world = World::new();
    world.run(&["today"]).ok();
    let mut transcript = Transcript::install(&world, PEERS[2]);
    transcript.lines.iter_mut().for_each(|line| *line = line.replace("2027-01-04T", "2020-01-04T"));
    transcript.cut_before("Wait for the kettle");
    transcript.import(&world).ok();
    world.run(&["-c", "again"]).ok();
    assert_eq!(prompts(&world.server.last()), ["today", "again"]);

    let host = Host::connect(&world, &["-r", transcript.id], json!({}));
    transcript.put(&transcript.lines);
    let ran = transcript.import(&world);
    assert_eq!(ran.code, Some(1));
    has(&ran.stderr, "is open; close that, and import again");
    host.close();
    has(&transcript.import(&world).ok().stdout, "1 updated");
}

#[test]
fn damage_is_skipped_by_name_and_keys_are_masked() {
    let world = World::new();
    let mut transcript = Transcript::install(&world, PEERS[2]);
    transcript.lines[6].truncate(40);
    let leaked =
        transcript.lines.join("\r\n\r\n").replace("marmalade", KEY).replace("Counting", &format!("\\u001b[2J{KEY}"));
    fs::write(&transcript.path, format!("\u{feff}{leaked}")).unwrap();
    fs::write(transcript.path.with_file_name("noise.jsonl"), b"\x00\xff\n[1]\n").unwrap();
    fs::write(transcript.path.with_file_name("deep.jsonl"), "[".repeat(100_000)).unwrap();
    let ran = world.cinnabar(&["sessions", "import", "PI"]);
    assert_eq!((ran.code, world.ids()), (Some(1), vec![transcript.id.to_owned()]));
    has(&ran.stderr, &format!("{}.jsonl: line 13 is damaged; the rest is read", transcript.id));
    has(&ran.stderr, "noise.jsonl: line 1 is damaged, and 1 line after it cannot be read");
    has(&ran.stderr, "2 transcripts could not be imported");
    let saved = log(&world, transcript.id);
    has(&saved, "echo [masked key]; exit 3");
    has(&saved, "The notes have twenty-five lines.");
    assert!(!saved.contains(KEY) && !ran.stdout.contains(KEY) && !ran.stdout.contains('\u{1b}'));

    world.cinnabar(&["sessions", "import", "mew"]).fails(1, ".config/mew/sessions; name the folder");
    world.cinnabar(&["sessions", "import", "pi", "nowhere"]).fails(2, "cannot read nowhere");
    world.cinnabar(&["sessions", "import", "ed"]).fails(2, "expected claude, codex, pi or mew");
}

#[test]
fn a_remote_token_is_masked_as_a_key_is() {
    let (mut world, token) = (World::new(), "cinnabar-0123456789abcdef");
    world.set("CINNABAR_TOKEN", token);
    let transcript = Transcript::install(&world, PEERS[2]);
    transcript.put(&[transcript.lines.join("\n").replace("marmalade", token)]);
    transcript.import(&world).ok();
    has(&log(&world, transcript.id), "echo [masked key]; exit 3");
}

#[test]
fn a_line_too_deep_for_a_log_is_skipped_and_the_session_opens() {
    let world = World::new();
    let transcript = Transcript::install(&world, PEERS[2]);
    let deep = format!(r#""arguments":{{"deep":{}{},"#, "[".repeat(121), "]".repeat(121));
    transcript.put(&[transcript.lines.join("\n").replacen(r#""arguments":{"#, &deep, 1)]);
    has(&transcript.import(&world).stderr, "is damaged; the rest is read");
    assert!(prompts(&go_on(&world, transcript.id)).contains(&"go on"));
}

#[test]
fn any_cut_or_shuffle_of_a_transcript_imports_to_a_session_that_a_provider_accepts() {
    let mut continued = 0;
    for seed in 0..45 {
        let mut random = fastrand::Rng::with_seed(seed);
        let world = World::speaking(Dialect::ALL[random.usize(..3)]);
        let transcript = Transcript::install(&world, PEERS[seed as usize % 3]);
        // Twice, since the second import builds on the first.
        for _ in 0..2 {
            let mut lines = transcript.lines.clone();
            if random.bool() {
                lines.retain(|line| !line.contains(SUMMARY));
            }
            let count = lines.len();
            match random.u8(..4) {
                0 => random.shuffle(&mut lines),
                1 => (0..8).for_each(|_| lines.swap(random.usize(..count), random.usize(..count))),
                2 => {
                    (0..8).for_each(|_| lines[random.usize(..count)] = transcript.lines[random.usize(..count)].clone())
                }
                _ => {}
            }
            let bytes = lines.join("\n").into_bytes();
            fs::write(&transcript.path, &bytes[..random.usize(bytes.len() / 8..=bytes.len())]).unwrap();
            let ran = transcript.import(&world);
            assert!(ran.code == Some(0) || ran.code == Some(1) && ran.stdout.len() < 80, "seed {seed}: {ran:?}");
        }
        for id in world.ids() {
            let ran = world.run(&["-r", &id, "go on"]);
            assert_eq!((&ran.stdout[..], world.server.take_refusals()), ("done\n", Vec::new()), "seed {seed}: {ran:?}");
            continued += 1;
        }
    }
    assert!(continued > 30, "{continued}");
}

#[test]
fn an_import_that_is_killed_as_it_writes_leaves_nothing_and_the_next_is_whole() {
    let world = World::new();
    let (id, turns) = (PEERS[2].1, 1500);
    let line =
        |n| json!({"type": "message", "message": {"role": "user", "content": format!("{n} {}", "x".repeat(2000))}});
    world.write(&format!("{id}.jsonl"), (0..turns).map(|n| format!("{}\n", line(n))).collect::<String>());
    let args = ["sessions", "import", "pi", "."];
    let mut child = world.program(BINARY, &args).spawn().unwrap();
    let files = || fs::read_dir(world.sessions_folder().join(id)).into_iter().flatten().flatten();
    wait_for("the first bytes", || files().any(|file| file.metadata().is_ok_and(|file| file.len() > 1000)));
    child.kill().and_then(|()| child.wait()).unwrap();
    let inputs = || log(&world, id).matches(r#"{"input":"#).count();
    assert_eq!(world.cinnabar(&["sessions", "list"]).ok().stdout.contains(id), inputs() > 0);
    assert!([0, turns].contains(&inputs()), "{}", inputs());
    world.cinnabar(&args).ok();
    assert_eq!((inputs(), world.ids().len()), (turns, 1));
}

#[test]
fn a_mew_session_keeps_its_replaced_messages_blobs_tasks_and_clear() {
    let world = World::new();
    let message = |id: &str, role: &str, parts: Value| json!({"id": id, "session_id": "01JXK4", "role": role, "parts": parts, "time": {"created": 1_700_000_000_000_u64}});
    let text = |words: &str| json!({"type": "text", "text": words});
    let call =
        |id: &str, state: Value| json!({"type": "tool_call", "tool_name": "run shell", "call_id": id, "state": state});
    let file = |url: &str| json!({"type": "file", "mime": "image/png", "url": url});
    let lines = [
        message("0", "user", json!([text("forget this")])),
        message("1", "user", json!([{"type": "text", "text": "Context cleared. Start again.", "synthetic": true}])),
        message("2", "user", json!([text("summarise this")])),
        message("3", "user", json!([text("look"), file("mew-blob://ab12"), file("mew-blob://../01JXK4/meta.json")])),
        message("4", "assistant", json!([call("a", json!({"status": "running", "input": {}}))])),
        message("5", "user", json!([{"type": "tool_result", "call_id": "a"}])),
        message(
            "4",
            "assistant",
            json!([call("a", json!({"input": {}, "output": "fine"})), call("b", json!({"error": "broke"}))]),
        ),
        message("6", "assistant", json!([{"type": "compaction", "summary": "in short", "tail_start_id": "3"}])),
    ];
    let put = |path: &str, content: Vec<u8>| world.write(&format!("../home/.local/share/mew/sessions/{path}"), content);
    let session = lines.map(|line| format!("{line}\n")).concat();
    put("01JXK4/session.jsonl", session.clone().into());
    put("01JXK4/subagents/01JXK5/session.jsonl", session.replace("01JXK4", "01JXK5").into());
    put("01JXK4/meta.json", json!({"cwd": world.project, "custom_title": "From mew"}).to_string().into());
    put(
        "01JXK4/todos.json",
        json!({"items": [{"id": 1, "content": "wash up", "status": "in_progress"}]}).to_string().into(),
    );
    let mut png = std::io::Cursor::new(Vec::new());
    image::RgbImage::new(3, 2).write_to(&mut png, image::ImageFormat::Png).unwrap();
    put("blobs/ab12", png.into_inner());

    has(&world.cinnabar(&["sessions", "import", "mew"]).ok().stdout, "From mew\n1 session imported.");
    has(&fs::read_to_string(world.log().with_file_name("todos.json")).unwrap(), "wash up");
    let request = go_on(&world, "From mew");
    has(request.said()[0], "in short");
    assert_eq!(prompts(&request), ["look", "[attached: mew-blob://../01JXK4/meta.json]", "go on"]);
    assert_eq!((request.results(), request.images()), (vec!["fine", "broke"], vec![(3, 2)]));
    has(&log(&world, &world.ids()[0]), r#"{"cleared":"#);
}

#[test]
fn codex_may_have_named_rolled_back_and_compressed_a_session() {
    let world = World::new();
    let transcript = Transcript::install(&world, PEERS[1]);
    transcript.cut_before("Have a helper");
    let rollback = json!({"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 2}});
    let text = format!("{}{rollback}\n", fs::read_to_string(&transcript.path).unwrap());
    fs::remove_file(&transcript.path).unwrap();
    let packed = zstd::encode_all(text.as_bytes(), 1).unwrap();
    world.write(&format!("../home/.codex/archived_sessions/rollout-{}.jsonl.zst", transcript.id), packed);
    world.write("../home/.codex/session_index.jsonl", json!({"id": transcript.id, "thread_name": "Tally"}).to_string());
    world.cinnabar(&["sessions", "import", "codex"]).ok();
    assert_eq!(prompts(&go_on(&world, "Tally")), ["Count the lines of the notes", "go on"]);
    assert_eq!(prompts(&go_on(&world, CODEX_FORK)), ["Count the lines of the notes", "Take the other road", "go on"]);
}
