//! The manual's commands and links work.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    tidy::ROOT,
    worktrees::repository,
    world::{BINARY, Ran},
};

/// A line with one of these needs another machine, a download or the user's own data, so its arguments are only checked.
const NOT_RUN: [&str; 10] =
    ["://", "0.0.0.0", " local", "cinnabar login", "logout", "mcp login", "'#12'", "3fa9", "import claude", "~/."];

fn pages() -> Vec<(PathBuf, String)> {
    let in_docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let at_root = ["README.md", "ARCHITECTURE.md", "AGENTS.md"].map(|name| Path::new(ROOT).join(name));
    let pages = in_docs.chain(at_root).filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn commands(page: &str) -> Vec<String> {
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().replace("\\\n", ""));
    let lines =
        blocks.flat_map(|block| Vec::from_iter(block.lines().map(|line| line.split(" # ").next().unwrap().to_owned())));
    lines.filter(|line| line.split("| ").last().unwrap().split(' ').next() == Some("cinnabar")).collect()
}

#[test]
fn every_documented_command_works() {
    let mut count = 0;
    for lines in pages().iter().map(|(_, page)| commands(page)).filter(|lines| !lines.is_empty()) {
        let mut world = repository();
        world.has_daemon.set(()).unwrap();
        world.set("PATH", &format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), world.env["PATH"]));
        world.write("notes_server.py", "");
        world.run(&["--title", "release notes", "retry with backoff"]).ok();
        let mut login = world.program(BINARY, &["login", "anthropic"]);
        world.write("../key", &world.env["ANTHROPIC_API_KEY"]);
        assert!(login.stdin(fs::File::open(world.root.join("key")).unwrap()).status().unwrap().success());
        for line in lines {
            let own = &line[line.find("cinnabar").unwrap()..];
            let is_run = !NOT_RUN.iter().any(|sign| line.contains(sign));
            if is_run && own.split_whitespace().nth(1).is_none_or(|word| word.starts_with('-')) {
                let mut window = world.window_of("bash", &["-c", &format!("exec {line}")], (100, 30));
                window.shows("sonnet-5-6");
                window.hang_up();
                world.cinnabar(&["daemon", "stop"]).ok();
            } else {
                let line =
                    if is_run { line.clone() } else { format!("{} --help", own.split(['>', '|']).next().unwrap()) };
                let ran: Ran = world.program("bash", &["-c", &line]).output().unwrap().into();
                assert_eq!(ran.code, Some(0), "{line}: {ran:?}");
            }
            count += 1;
        }
    }
    assert!(count > 30);
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    let mut broken = Vec::new();
    for (path, page) in pages() {
        for link in
            page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|link| !link.contains("://"))
        {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_part = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == part);
            if !target.exists() || !(part.is_empty() || has_part(fs::read_to_string(target).unwrap())) {
                broken.push(format!("{}: {link}", path.file_name().unwrap().display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
