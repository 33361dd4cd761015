//! Crewmates in folders and worktrees of their own.

use std::fs;

use cinnabar_testkit::Reply;
use serde_json::json;

use super::{agent, cast, heard, last_of, order, requests_of, send};
use crate::{
    sandbox::each_backend,
    worktrees::{git, repository},
    world::{World, finish, has},
};

#[test]
fn eight_launches_from_two_sessions_each_commit_in_their_own_worktree() {
    let world = repository();
    world.write("src/a.txt", "the user's\n");
    let (head, parents) = (git(&world, "rev-parse HEAD"), world.project.join("src/a.txt"));
    cast(&world, move |who, results, _| match (who, results) {
        ("x" | "y", 0) => (0..4).fold(Reply::default(), |reply, number| {
            reply.and_call("Agent", order(&format!("{who}{number}"), json!({"isolation": "worktree"})))
        }),
        (_, 0) => Reply::bash(&format!("echo {who} >> src/a.txt && git commit -qam {who} && touch loose"))
            .and_call("Read", json!({"file_path": parents}))
            .and_call("Write", json!({"file_path": parents, "content": "lost"})),
        _ => Reply::text("done"),
    });
    for child in ["x", "y"].map(|prompt| world.spawn(&["--sovereign", prompt])) {
        finish(child).ok();
    }
    for (lead, number) in ["x", "y"].into_iter().flat_map(|lead| (0..4).map(move |number| (lead, number))) {
        let (name, request) = (format!("{lead}{number}"), last_of(&world, lead));
        has(last_of(&world, &name).results()[2], "you are isolated in");
        let branch = git(&world, &format!("branch --list worktree-{name}-* --format=%(refname:short)"));
        assert_eq!(git(&world, &format!("show {branch}:src/a.txt")), format!("one\n{name}"));
        for part in [
            "Its worktree stays at",
            &branch,
            "1 unmerged commit and 1 uncommitted file",
            "src/a.txt | 1 +",
            "loose | untracked",
        ] {
            has(request.results()[number], part);
        }
    }
    assert_eq!((git(&world, "rev-parse HEAD"), world.read("src/a.txt")), (head, "the user's\n".to_owned()));
}

#[test]
fn a_worktree_that_cannot_be_made_stops_the_launch_and_leaves_no_branch() {
    let world = repository();
    let results = world.results([agent("mate", json!({"isolation": "worktree", "worktree_at": "--help"}))]);
    has(&results[0], "has no commit `--help`");
    assert_eq!((git(&world, "branch --format=%(refname:short)"), world.has(".cinnabar")), ("main".to_owned(), false));
    git(&world, "checkout -q --orphan empty");
    has(&world.results([agent("mate", json!({"isolation": "worktree"}))])[0], "no commit yet");
}

#[test]
fn a_crewmates_worktree_starts_at_its_parents_commit() {
    let world = repository();
    cast(&world, |who, results, _| match (who, results) {
        ("go", 0) => Reply::bash("echo two > src/a.txt && git commit -qam two"),
        ("go", 1) => agent("mate", json!({"isolation": "worktree"})),
        ("mate", 0) => Reply::bash("cat src/a.txt"),
        _ => Reply::text("done"),
    });
    world.run(&["--sovereign", "--worktree=own", "go"]).ok();
    assert_eq!(last_of(&world, "mate").results(), ["two"]);
}

#[test]
fn a_frozen_review_changes_only_the_receipts_review_section() {
    let world = repository();
    let commit = git(&world, "rev-parse HEAD");
    world.write("src/a.txt", "later\n");
    git(&world, "commit -qam later");
    world.write("receipt.md", "# Job\r\n\r\n## Review\r\npending\r\n## Notes\r\nmine\r\n");
    cast(&world, move |who, results, _| match (who, results) {
        ("go", 0) => {
            agent("reviewer", json!({"isolation": "worktree", "worktree_at": commit, "review_receipt": "receipt.md"}))
        }
        ("reviewer", 0) => Reply::bash("cat src/a.txt").and_bash("echo x > src/a.txt").and_bash("cat src/a.txt"),
        _ => Reply::text("src/a.txt:1 is odd.\nREVIEW: FINDINGS 1"),
    });
    world.run(&["--sovereign", "go"]).ok();
    let request = last_of(&world, "reviewer");
    assert_eq!((request.results()[0], request.results()[2]), ("one", "one"));
    let filed = "# Job\r\n\r\n## Review\r\n\r\nsrc/a.txt:1 is odd.\r\nREVIEW: FINDINGS 1\r\n\r\n## Notes\r\nmine\r\n";
    assert_eq!(world.read("receipt.md"), filed);
}

#[test]
fn a_folder_outside_asks_and_one_that_is_gone_gives_way_to_the_sessions() {
    let world = World::new();
    let outside = world.root.join("outside");
    fs::create_dir(&outside).unwrap();
    let cwd = outside.clone();
    cast(&world, move |who, results, request| match (who, results) {
        ("go", 0) => agent("mate", json!({"cwd": cwd})),
        ("go", 1) if heard(request).contains("again") => send("mate", "once more"),
        ("mate", 0) => Reply::bash("pwd; cd /"),
        ("mate", 1) if heard(request).contains("once more") => Reply::bash("pwd"),
        _ => Reply::text("done"),
    });
    has(&world.run(&["--mode", "flow", "--format", "json", "go"]).ends("blocked", "blocked"), "outside the project");
    assert!(requests_of(&world, "mate").is_empty());
    world.run(&["--sovereign", "go"]).ok();
    fs::remove_dir(&outside).unwrap();
    world.run(&["-c", "again"]).ok();
    let (outside, project, mate) = (outside.display(), world.project.display(), last_of(&world, "mate"));
    has(last_of(&world, "go").results()[1], &format!("Its folder {outside} is gone, so it works in {project}."));
    assert!(mate.results()[0].starts_with(&outside.to_string()) && mate.results()[1] == project.to_string());
}

#[test]
fn a_crewmate_whose_worktree_is_gone_goes_on_in_the_checkout_and_only_reads() {
    let world = repository();
    cast(&world, |who, results, request| match (who, results) {
        ("go", 0) => agent("mate", json!({"isolation": "worktree"})),
        ("go", 1) if heard(request).contains("again") => send("mate", "once more"),
        ("mate", 0) if heard(request).contains("once more") => Reply::bash("cat src/a.txt")
            .and_bash("bash -c 'echo lost > src/a.txt'")
            .and_call("Write", json!({"file_path": "new", "content": ""})),
        _ => Reply::text("done"),
    });
    world.run(&["--sovereign", "go"]).ok();
    fs::remove_dir_all(world.project.join(".cinnabar/worktrees")).unwrap();
    world.run(&["-c", "again"]).ok();
    let (lead, mate) = (last_of(&world, "go"), last_of(&world, "mate"));
    has(lead.results()[1], &format!("is gone, so it works in {}, where it can only read.", world.project.display()));
    assert_eq!((mate.results()[0], world.read("src/a.txt"), world.has("new")), ("one", "one\n".to_owned(), false));
}

#[test]
fn a_review_without_its_last_line_is_asked_for_it_and_filed_whole() {
    let world = repository();
    let review = json!({"isolation": "worktree", "worktree_at": "HEAD", "review_receipt": "receipt.md"});
    world.results([agent("reviewer", review), Reply::text("Nothing is odd."), Reply::text("REVIEW: CLEAN")]);
    assert_eq!(world.read("receipt.md"), "## Review\n\nNothing is odd.\n\nREVIEW: CLEAN\n");
}

#[test]
fn the_sandbox_keeps_an_isolated_crewmates_commands_out_of_the_checkout() {
    for (mode, (world, backend)) in
        ["flow", "sovereign", "implement"].into_iter().flat_map(|mode| std::iter::repeat(mode).zip(each_backend()))
    {
        let project = world.project.clone();
        cast(&world, move |who, results, _| match (who, results) {
            ("go", 0) => agent("mate", json!({"isolation": "worktree"})),
            ("mate", 0) => Reply::bash("bash -c 'echo lost > ../../../src/a.txt'")
                .and_call("Bash", json!({"command": "touch ../../../off", "sandbox": ["off"], "reason": "need"}))
                .and_call("Bash", json!({"command": "touch ../../../more", "sandbox": [project], "reason": "need"}))
                .and_bash("echo two > src/a.txt && git commit -qam two && git log -1 --format=%s"),
            _ => Reply::text("done"),
        });
        world.run(&["--mode", mode, "go"]).ok();
        let request = last_of(&world, "mate");
        request.results()[1..3].iter().for_each(|result| has(result, "stay in its sandbox"));
        assert_eq!((request.results()[3], world.read("src/a.txt")), ("two", "one\n".to_owned()), "{backend} {mode}");
        assert_eq!(git(&world, "status --porcelain"), "");
    }
}

#[test]
fn the_prepare_command_runs_with_no_sandbox_so_implement_asks_first() {
    let world = repository();
    world.user_settings(json!({"workspace": {"worktree": {"prepare": "touch $CINNABAR_CHECKOUT/prepared"}}}));
    let calls = [agent("mate", json!({"isolation": "worktree"})), Reply::call("EnterWorktree", json!({}))];
    world.results_with(&["--mode", "implement"], calls).iter().for_each(|result| has(result, "with no sandbox"));
    assert!(!world.has("prepared"));
}

#[test]
fn a_crewmates_temporary_files_stay_until_the_session_ends() {
    let world = World::new();
    cast(&world, |who, results, request| {
        let folder = request.system.split("temporary files in ").nth(1).unwrap().split(',').next().unwrap();
        match (who, results) {
            ("go", 0) => agent("mate", json!({})),
            ("go", 1) => Reply::call("Read", json!({"file_path": request.results()[0].lines().last()})),
            ("mate", 0) => Reply::call("Write", json!({"file_path": format!("{folder}/notes"), "content": "kept"})),
            _ => Reply::text(format!("{folder}/notes")),
        }
    });
    world.run(&["go"]).ok();
    let lead = last_of(&world, "go");
    assert!(lead.results()[1] == "1\tkept" && !fs::exists(lead.results()[0].lines().last().unwrap()).unwrap());
}
