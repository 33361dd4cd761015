//! A snapshot of each screen, and the README's picture, all from the real binary.

use std::fmt::Write;

use cinnabar_testkit::Reply;
use serde_json::json;

use crate::{
    board::{ARMED, age, board},
    chat::{held, install},
    window::{DOWN, END, ENTER, ESC, HOME, LEFT, UP, Window, ctrl},
    world::{BINARY, World},
};

const RETRY: &str = "use std::time::Duration;\n\npub fn delay(n: u32) -> Duration {\n    let ms = 100 * n;\n    Duration::from_millis(ms.into())\n}\n";

/// A project in the user's home, so that no screen shows a temporary path.
pub fn shop() -> World {
    let mut world = World::new();
    world.project = world.root.join("home/shop");
    world.write(".git/HEAD", "ref: refs/heads/main\n");
    world.write("src/retry.rs", RETRY);
    world.write("src/client.rs", "");
    world.write("check", "echo first; echo second; until [ -e go ]; do sleep 0.02; done");
    world
}

/// The screen once it holds still, with what differs from run to run made the same.
#[track_caller]
pub fn check(name: &str, window: &Window) {
    // A focus report draws a frame and changes nothing, so whatever was due before it has been drawn.
    let drawn = window.output().len();
    window.press("\x1b[O").until("a frame", |window| window.output().len() > drawn);
    let steady = |word: &str| match word.strip_suffix('s').map(str::parse::<u8>) {
        Some(Ok(_)) => "Ns".to_owned(),
        _ if word.len() == 36 && word.matches('-').count() == 4 => "ID".to_owned(),
        _ if word.contains("/.tmp") => "PATH".to_owned(),
        _ => word.to_owned(),
    };
    let row = |row: &str| {
        let row = row.split(' ').map(steady).collect::<Vec<_>>().join(" ");
        // A time that is set to the right takes a space more when it has a digit less.
        let row = row.split("  Ns").map(str::trim_end).collect::<Vec<_>>().join("  Ns");
        let row = row.split_once(" KiB").map_or(row.clone(), |(left, right)| {
            format!("{}  SIZE{right}", left.trim_end_matches(|c: char| c.is_ascii_digit() || " .".contains(c)))
        });
        row.strip_suffix(" Ns")
            .filter(|left| !left.ends_with('·'))
            .map_or(row.clone(), |left| format!("{}  Ns", left.trim_end()))
    };
    let mut screen: Vec<_> = window.screen().lines().map(row).collect();
    if name == "palette" {
        // Its count grows with each command.
        screen.pop();
    }
    insta::with_settings!({ omit_expression => true, prepend_module_to_snapshot => false }, { insta::assert_snapshot!(name, screen.join("\n")) });
}

fn fixing() -> Vec<Reply> {
    let read = |path| json!({ "file_path": path });
    let todos = json!({"todos": [{"content": "Cap the delay", "status": "completed"}, {"content": "Run the tests", "status": "in_progress"}]});
    let edit = json!({"file_path": "src/retry.rs", "old_string": "100 * n", "new_string": "100 << n.min(8)"});
    let replies = [
        Reply::call("Read", read("src/retry.rs")).and_call("Read", read("src/client.rs")),
        Reply::text("The delay grows **without limit**, so I'll cap it in `delay`.")
            .and_call("Edit", edit)
            .and_call("TodoWrite", todos),
    ];
    replies.map(|reply| reply.input_tokens(20_000)).into()
}

#[test]
fn the_chat_and_all_that_opens_over_it() {
    let world = shop();
    let question = json!({"questions": [{"question": "Add jitter too?", "options": [{"label": "Yes", "description": "spreads retries out"}, {"label": "No"}]}]});
    let answer = "## Done\n\n| Try | Delay |\n|---|---|\n| 1 | 200 ms |\n| 8 | 25.6 s |\n\n```rust\nlet ms = 100 << n.min(8);\n```";
    let rest = [
        Reply::bash("echo 'error: unused import'; exit 101"),
        Reply::bash("sh check"),
        Reply::call("AskUserQuestion", question),
        Reply::text(answer),
    ];
    world.server.replies(fixing().into_iter().chain(rest.map(|reply| reply.input_tokens(30_000))));
    let window = world.window_of(BINARY, &["--chat", "--allowed-tools", "Bash"], (80, 30));
    check("chat_empty", window.shows("context left"));
    check("ask", window.send("Cap the retry delay").shows("> 1 Allow once"));
    check("chat_running", window.press("1").shows("     second").send("also the README").shows("sends now"));
    world.write("go", "");
    check("question", window.shows("> 1 Yes"));
    check("chat_done", window.press("2").shows("25.6 s").hides("esc stops"));
    check(
        "transcript",
        window
            .press(&ctrl('o'))
            .shows("Full transcript")
            .press("/")
            .shows("/ find\n")
            .send("Duration;")
            .shows("use std::time"),
    );
    check("help", window.press(ESC).press("?").shows("── Keys"));
    check("menu", window.press(ESC).press("/mo").shows("/mode "));
    check("model_picker", window.press("del").press(ENTER).shows("── Model").press("claude-son").shows("/ claude-son"));
    check("palette", window.press(ESC).press(&ctrl('p')).press("copy").shows("/ copy"));
    check("narrow", window.press(ESC).resize(34, 16).press("\x1b[1;5F").press("x").shows("> x").hides("board"));
}

#[test]
fn home_the_board_and_the_pickers() {
    let world = shop();
    world.write("../api/.git/config", "");
    for (title, reply) in [("Old idea", "Dropped."), ("Cart rounding", "Totals now match.")] {
        world.server.replies([Reply::text(reply)]);
        world.run(&["--title", title, "go"]).ok();
    }
    age(&world, &world.ids()[0], 30);
    age(&world, &world.ids()[1], 2);
    world.server.replies([
        held(),
        Reply::text("Tests pass. Pushing the branch.").and_bash("git push origin deps"),
        held(),
    ]);
    let api = world.window(&["--project", "../api", "--sovereign", "--prompt", "Migrate"]);
    api.shows("second");
    let window = board(&world);
    window.press("\t").send("Upgrade deps").coloured("1 Allow once", ARMED).shows("1 running in api");
    check("board", &window);
    check("project_picker", window.press(&ctrl('g')).shows("── Project"));
    check("home", window.press(ESC).press(ESC).row(&["Continue Last Session", "Upgrade deps"]));
    check(
        "sessions",
        window
            .press(END)
            .press(&UP.repeat(2))
            .press(ENTER)
            .shows("PROJECTS")
            .shows("> Upgrade deps")
            .press(LEFT)
            .shows("2 sessions")
            .shows("Totals now match."),
    );
    world.write(".cinnabar/settings.json", "{\n  \"guardrails\": {\"allow\": [\"Bash(cargo *)\"]}\n}\n");
    check("trust", world.window(&[]).shows("Trust shop?").shows("Upgrade deps").shows("1 needs you"));
    drop(api);
    check(
        "quit",
        window
            .press(ESC)
            .press(HOME)
            .until("to be the last", |_| world.cinnabar(&["daemon", "status"]).stdout.contains("1 window "))
            .press(&ctrl('d'))
            .shows("Quit?"),
    );
}

/// `scripts/screenshot` runs it with the picture's path.
#[test]
fn the_readmes_picture_can_be_taken() {
    let mut world = shop();
    let mut fixing = fixing().into_iter().chain([Reply::bash("cargo test").input_tokens(24_000)]);
    install(
        &mut world,
        "cargo",
        "printf 'running 14 tests\\ntest backoff_doubles ... ok\\ntest backoff_caps ... ok\\n'; sleep 600",
    );
    world.server.script(move |request| {
        let asked = request.body["messages"].to_string();
        match ["Upgrade", "rounding", "flaky"].map(|word| asked.contains(word)) {
            [true, ..] => Reply::text("All 212 tests pass on the new versions. Pushing the branch.")
                .and_bash("git push origin deps"),
            [_, true, _] => Reply::text("Totals now match to the cent."),
            [.., true] => Reply::bash("cargo test checkout"),
            _ => fixing.next().unwrap(),
        }
    });
    world.run(&["Fix cart rounding"]).ok();
    age(&world, &world.ids()[0], 2);
    let (flags, size) = (["--mode", "flow"], (92, 27));
    let chat = world.window_of(BINARY, &[&flags[..], &["--prompt", "Cap the retry delay"]].concat(), size);
    chat.shows("backoff_caps").send("then mention it in the README").shows("sends now");
    let board = world.window_of(BINARY, &flags, (size.0, 20));
    board.shows("New Session").press(LEFT).press("\t").send("Find the flaky test").shows("cargo test checkout");
    board.press("\t").send("Upgrade dependencies").coloured("1 Allow once", ARMED).shows("2 running");
    let picture = picture(&[chat.shows("1 needs you"), &board]);
    assert!(picture.contains("CONCOURSE") && picture.contains("backoff_caps"));
    std::env::var_os("CINNABAR_SCREENSHOT").into_iter().for_each(|path| std::fs::write(path, &picture).unwrap());
}

/// The windows, one under another, as SVG.
fn picture(windows: &[&Window]) -> String {
    const CELL: (usize, usize) = (9, 19);
    const MARGIN: usize = 12;
    const PAPER: &str = "#16161a";
    let colour = |colour, default: &str| match colour {
        vt100::Color::Idx(grey @ 232..) => format!("#{0:02x}{0:02x}{0:02x}", 8 + (grey - 232) * 10),
        vt100::Color::Idx(cube @ 16..) => [36, 6, 1]
            .map(|unit| format!("{:02x}", [0, 95, 135, 175, 215, 255][usize::from((cube - 16) / unit % 6)]))
            .iter()
            .fold("#".to_owned(), |hex, part| hex + part),
        _ => default.to_owned(),
    };
    let (mut body, mut top, mut width) = (String::new(), 0, 0);
    for window in windows {
        let screen = window.seen().terminal.screen().clone();
        let (rows, columns) = (screen.size().0.get(), screen.size().1.get());
        let height = usize::from(rows) * CELL.1 + 2 * MARGIN;
        width = usize::from(columns) * CELL.0 + 2 * MARGIN;
        writeln!(body, r#"<rect y="{top}" width="{width}" height="{height}" rx="8" fill="{PAPER}"/>"#).unwrap();
        for row in 0..rows {
            let cells: Vec<_> =
                (0..columns).map(|column| (usize::from(column), screen.cell(row, column).unwrap())).collect();
            let look =
                |cell: &vt100::Cell| (cell.fgcolor(), cell.bold(), cell.inverse(), cell.contents().trim().is_empty());
            for run in cells.chunk_by(|(_, a), (_, b)| look(a) == look(b)) {
                let ((column, first), y, span) = (run[0], top + MARGIN + usize::from(row) * CELL.1, run.len() * CELL.0);
                let (x, words) =
                    (MARGIN + column * CELL.0, run.iter().map(|(_, cell)| cell.contents()).collect::<String>());
                let mut ink = colour(first.fgcolor(), "#e4e4e4");
                if first.inverse() {
                    writeln!(body, r#"<rect x="{x}" y="{y}" width="{span}" height="{}" fill="{ink}"/>"#, CELL.1)
                        .unwrap();
                    ink = PAPER.to_owned();
                }
                let (words, weight) = (
                    words.trim().replace('&', "&amp;").replace('<', "&lt;"),
                    if first.bold() { r#" font-weight="bold""# } else { "" },
                );
                if !words.is_empty() {
                    writeln!(
                        body,
                        r#"<text x="{x}" y="{}" textLength="{span}" fill="{ink}"{weight}>{words}</text>"#,
                        y + 14
                    )
                    .unwrap();
                }
            }
        }
        top += height + MARGIN;
    }
    let font = r#"font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="15""#;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {}\" width=\"{width}\" {font}>\n{body}</svg>\n",
        top - MARGIN
    )
}

#[test]
fn the_settings_picker() {
    let world = shop();
    let window = world.window_of(BINARY, &["--chat"], (80, 30));
    window.shows("context left").send("/config").shows("── Settings").press(ENTER).shows("── Auto-compact");
    window.press(DOWN).press(ENTER).shows("is now").shows("false · your settings");
    check("config_picker", &window);
    window.press("days").press(ENTER).shows("> /config records.retentionDays").send("7").shows("is now 7");
    assert!(world.read("../.config/cinnabar/settings.json").contains("\"retentionDays\": 7"));
}
