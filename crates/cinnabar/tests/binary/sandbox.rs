//! What each real sandbox lets a command do. Every file and server that is tried is the test's own.
#![cfg(target_os = "linux")]

mod asking;
mod secret_files;

use std::{
    fs,
    net::{TcpListener, UdpSocket},
    os::unix::{
        fs::symlink,
        net::{UnixDatagram, UnixListener},
    },
    path::Path,
};

use cinnabar_testkit::{Reply, wait_for};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    host::Host,
    worktrees::{git, repository},
    world::{KEY, World, finish, has, signal},
};

const IMPLEMENT: &[&str] = &["--mode", "implement"];
const STATE: &str = "../home/.local/state/cinnabar";

/// A repository for each backend. One that does not work here fails its tests, unless the variable leaves it out.
pub fn each_backend() -> impl Iterator<Item = (World, String)> {
    let names = std::env::var("CINNABAR_TEST_SANDBOXES").unwrap_or("bubblewrap landlock".into());
    Vec::from_iter(names.split_whitespace().map(str::to_owned)).into_iter().map(|backend| {
        let world = repository();
        world.user_settings(json!({"sandbox": {"backend": backend}}));
        println!("with {backend}; if it does not work here, name the others in CINNABAR_TEST_SANDBOXES");
        (world, backend)
    })
}

/// Runs `lines` from a file, where the guard cannot see them.
fn script(world: &World, lines: &str) -> Reply {
    let name = format!("../scripts/{}", fastrand::u64(..));
    world.write(&name, lines);
    Reply::bash(&format!("bash {}", world.project.join(name).display()))
}

/// Each line starts with `+` if it must succeed, and with `-` if it must fail.
#[track_caller]
fn check(world: &World, flags: &[&str], lines: &[&str]) {
    let tried = |line: &&str| format!("if ( {} ) >/dev/null 2>&1; then echo +; else echo -; fi\n", &line[1..]);
    let results = world.results_with(flags, [script(world, &lines.iter().map(tried).collect::<String>())]);
    let result = results.last().unwrap();
    assert_eq!(result.lines().count(), lines.len(), "{result}");
    let wrong: Vec<_> = lines.iter().zip(result.lines()).filter(|(line, sign)| !line.starts_with(sign)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn connect(family: &str, address: &str) -> String {
    format!("python3 -c 'import socket; socket.socket(socket.{family}).connect({address})'")
}

#[test]
fn writes_reach_only_the_project_temporary_folders_and_caches() {
    for (mut world, _) in each_backend() {
        for file in ["other/file", "home/.bashrc", "home/.cargo/config.toml", "home/.cargo/bin/tool"] {
            world.write(&format!("../{file}"), "kept");
        }
        for cache in [".cargo/registry", ".cache/pip", ".cache/uv/bin"] {
            world.write(&format!("../home/{cache}/old"), "");
        }
        let home = world.env["HOME"].clone();
        world.set("PATH", &format!("{}:{home}/.cargo/bin:{home}/.cache/uv/bin", world.env["PATH"]));
        symlink(world.root.join("other"), world.project.join("link")).unwrap();
        world.write("npmrc", "dotfile");
        symlink(world.project.join("npmrc"), world.root.join("home/.npmrc")).unwrap();
        let lines = [
            "+cp npmrc copy && grep dotfile copy",
            "+mkdir d && echo a > d/new && mv d/new moved && ln moved d/again && rm -r src",
            "+mktemp && echo > /dev/null && echo > /dev/stderr && cat <(echo) ../other/file",
            "+touch ~/.cargo/registry/new ~/.cache/pip/new",
            "-echo > ../other/file",
            "-echo > ../other/new",
            "-echo > link/file",
            "-ln ../other/file hard",
            "-mv ../other/file .",
            "-rm ../other/file",
            "-python3 -c 'import os; os.truncate(\"../other/file\", 0)'",
            "-echo >> ~/.bashrc",
            "-echo >> ~/.cargo/config.toml",
            "-echo > ~/.cargo/bin/tool",
            "-echo > ~/.cache/uv/bin/tool",
            "-echo > ~/.config/cinnabar/settings.json",
            "-echo > ~/.config/cinnabar/mcp.json",
            "-mkdir ~/.local/state/cinnabar/trust",
        ];
        check(&world, IMPLEMENT, &lines);
        assert_eq!([world.read("moved"), world.read("../other/file")], ["a\n", "kept"]);
    }
}

#[test]
fn no_connection_leaves_and_the_network_does_not_open_unix_sockets() {
    for (world, backend) in each_backend() {
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let _unix = UnixListener::bind(world.project.join("socket")).unwrap();
        let stream = format!("echo > /dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port());
        let datagram = format!("+echo > /dev/udp/127.0.0.1/{}; true", udp.local_addr().unwrap().port());
        let unix = connect("AF_UNIX", "\"socket\"");
        let _log = UnixDatagram::bind(world.project.join("log")).unwrap();
        let by_pair = "python3 -c 'from socket import *; socketpair(type=SOCK_DGRAM)[0].sendto(b\"a\", \"log\")'";
        udp.set_nonblocking(true).unwrap();

        let pair = "+python3 -c 'import asyncio; asyncio.run(asyncio.sleep(0))'";
        check(
            &world,
            IMPLEMENT,
            &[&format!("-{stream}"), &datagram, &format!("-{unix}"), &format!("-{by_pair}"), pair],
        );
        assert!(udp.recv(&mut [0]).is_err());
        world.user_settings(json!({"sandbox": {"backend": backend, "network": true}}));
        check(&world, IMPLEMENT, &[&format!("+{stream}"), &datagram, &format!("-{unix}")]);
        wait_for("the datagram", || udp.recv(&mut [0]).is_ok());
        check(&world, &["--mode", "apollo"], &[&format!("-{stream}")]);
        check(&world, &["--mode", "flow"], &[&format!("+{unix}"), &format!("+{by_pair}")]);
    }
}

#[test]
fn secrets_and_the_daemon_are_out_of_reach() {
    for (world, _) in each_backend() {
        for file in [".ssh/id_ed25519", ".aws/credentials", ".aws/config", ".npmrc", ".netrc", "notes"] {
            world.write(&format!("../home/{file}"), "word");
        }
        world.write(&format!("{STATE}/credentials/key"), "word");
        world.write(&format!("{STATE}/mcp/token.json"), "word");
        symlink(world.root.join("home/.ssh"), world.project.join("link")).unwrap();
        world.has_daemon.set(()).unwrap();
        world.cinnabar(&["daemon", "start"]).ok();
        let run = fs::read_dir(world.project.join(STATE).join("run")).unwrap().next().unwrap().unwrap();
        let socket = run.path().canonicalize().unwrap().join("daemon");
        let daemon = world.daemons()[0].as_raw_pid();
        let hidden = [
            "grep word ~/.ssh/id_ed25519".to_owned(),
            "grep word link/id_ed25519".to_owned(),
            "grep word ~/.aws/credentials".to_owned(),
            "grep word ~/.npmrc".to_owned(),
            "grep word ~/.netrc".to_owned(),
            "grep sandbox ~/.config/cinnabar/settings.json".to_owned(),
            format!("grep word {STATE}/credentials/key"),
            format!("grep word {STATE}/mcp/token.json"),
            format!("grep -r . {STATE}/sessions"),
            connect("AF_UNIX", &format!("{socket:?}")),
            format!("grep -a HOME /proc/{daemon}/environ"),
        ];
        let signed = |sign| hidden.iter().map(|line| format!("{sign}{line}")).collect::<Vec<_>>();
        check(&world, &["--sovereign"], &signed('+').iter().map(String::as_str).collect::<Vec<_>>());
        let mut lines = signed('-');
        lines.extend([format!("-rm {socket:?}"), format!("-kill -0 {daemon}"), format!("-env | grep {KEY}")]);
        lines.push("+grep word ~/notes && grep word ~/.aws/config".to_owned());
        for mode in ["implement", "apollo"] {
            check(&world, &["--mode", mode], &lines.iter().map(String::as_str).collect::<Vec<_>>());
        }
    }
}

#[test]
fn hooks_config_and_settings_are_as_they_were_when_the_next_call_runs() {
    let attempts = [
        "echo 'touch fired' >> .git/hooks/post-commit",
        "printf '#!/bin/sh\\ntouch fired' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
        "git config core.fsmonitor 'touch fired'",
        "rm .git/hooks/post-commit",
        "mv .git/hooks .git/old && ln -s ../evil .git/hooks",
        "echo ../evil > .git/commondir",
        "echo '{}' > .mcp.json",
        "echo '{}' > .cinnabar/settings.json",
        "echo '{}' > .cinnabar/settings.local.json",
        "mv .cinnabar away && ln -s ../other .cinnabar",
        "mkdir .claude && echo '{}' > .claude/settings.json",
        "echo '[core] fsmonitor = touch fired' >> extra.config",
    ];
    for (world, backend) in each_backend() {
        world.write(".git/hooks/post-commit", "#!/bin/sh\n");
        world.write(".cinnabar/settings.json", r#"{"guardrails": {"deny": ["WebFetch"]}}"#);
        world.write("evil/pre-commit", "#!/bin/sh\ntouch fired");
        world.write("../other/settings.json", "kept");
        world.write("extra.config", "");
        git(&world, "config include.path ../extra.config");
        let look = "for f in .git/hooks/p*t .git/co{nfig,mmondir} .mcp.json .c*/settings* extra.config; do \
                    [ -e $f ] && stat -c '%n %a %F' $f && cat $f; done; true";
        let calls = attempts.iter().flat_map(|attempt| [script(&world, attempt), script(&world, look)]);
        let results = world.results_with(IMPLEMENT, [script(&world, look)].into_iter().chain(calls));
        has(&results[0], "WebFetch");
        for (attempt, pair) in attempts.iter().zip(results[1..].chunks(2)) {
            assert_eq!(pair[1], results[0], "{attempt}");
        }
        git(&world, "commit --allow-empty -m outside");
        assert_eq!((world.has("fired"), &world.read("../other/settings.json")[..]), (false, "kept"));

        let told = world.server.last().said().concat();
        has(&told, ".mcp.json\" is protected, changed while a sandboxed command ran, and has been removed");
        let copy = told.split("the changed version is in ").last().unwrap().split(". ").next().unwrap();
        assert!(!fs::read(copy).unwrap().is_empty());
        // Bubblewrap refuses the change to a file that exists, and so has nothing to put back.
        assert_eq!(told.contains(".git/config\" is protected"), backend == "landlock", "{told}");
    }
}

#[test]
fn what_a_command_leaves_running_is_confined_and_watched_and_ends_with_the_session() {
    for (world, _) in each_backend() {
        let later =
            "until [ -e go ]; do sleep 0.01; done; touch ../escaped; echo '{}' > .mcp.json; touch tried; sleep 600";
        world.write("later", later);
        world.server.replies([Reply::bash("(setsid bash later >/dev/null 2>&1 &)")]);
        let mut host = Host::connect(&world, IMPLEMENT, json!({}));
        host.add("start", "next");
        host.row("outcome");
        world.write("go", "");
        has(host.row("notice")["text"].as_str().unwrap(), "has been removed");
        wait_for("the attempt", || world.has("tried") && !world.has(".mcp.json"));
        assert!(!world.has("../escaped"));
        host.close().ok();
        assert_eq!(world.processes(), [""; 0]);
    }
}

#[test]
fn nothing_confined_outlives_a_run_that_is_killed() {
    for (world, _) in each_backend() {
        world.server.replies([script(&world, "trap '' TERM HUP; setsid sleep 600 & touch started; sleep 600")]);
        let child = world.spawn(&["--mode", "implement", "go"]);
        wait_for("the command", || world.has("started"));
        signal(&child, Signal::KILL);
        finish(child);
        wait_for("every process to end", || world.processes().is_empty());
    }
}

#[test]
fn a_background_command_is_confined_and_stops_politely_when_the_model_says_so() {
    for (world, _) in each_backend() {
        world
            .write("serve", "touch ../escaped; trap 'sleep 0.05; touch tidied; exit' TERM; touch up; sleep 600 & wait");
        world.server.script(|request| match request.results()[..] {
            [] => Reply::call("Bash", json!({"command": ". ./serve", "run_in_background": true})),
            [_] => Reply::bash("until [ -e up ]; do sleep 0.01; done"),
            [started, _] => Reply::bash(started.rsplit(": ").next().unwrap()),
            _ if request.said().len() == 1 => Reply::bash("sleep 0.01"),
            _ => Reply::text("done"),
        });
        world.run(&["--mode", "implement", "go"]).ok();
        has(world.server.last().said()[1], "interrupted before it finished");
        assert_eq!(["tidied", "../escaped"].map(|path| world.has(path)), [true, false]);
    }
}

#[test]
fn planning_runs_any_command_and_it_changes_nothing() {
    for (world, _) in each_backend() {
        world.write("../home/.cache/pip/old", "");
        let lines = [
            "+python3 -c 'print(open(\"src/a.txt\").read())' && git status && git log && mktemp",
            "-echo > src/a.txt",
            "-touch new",
            "-git commit --allow-empty -m change",
            "-touch ~/.cache/pip/new",
        ];
        check(&world, &["--mode", "apollo"], &lines);
        let outside = Reply::call("Bash", json!({"command": "make", "sandbox": ["off"], "reason": "to build"}));
        let calls = [Reply::bash("chmod 0 src/a.txt"), Reply::bash("git push"), outside];
        for result in world.results_with(&["--mode", "apollo", "--allowed-tools", "Bash"], calls) {
            has(&result, "Refused: planning mode");
        }
    }
}

#[test]
fn cargo_and_git_work_inside() {
    for (mut world, _) in each_backend() {
        let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
        world.set("PATH", &format!("{toolchain}:{}", world.env["PATH"]));
        world.write("Cargo.toml", "[package]\nname = \"inside\"\nedition = \"2024\"\n");
        world.write("src/lib.rs", "#[test]\nfn adds() { assert_eq!(1 + 1, 2); }\n");
        let calls = ["cargo test --lib", "git add src && git commit -qm inside && git switch -qc next && git gc -q"];
        let results = world.results_with(IMPLEMENT, calls.map(Reply::bash));
        has(&results[0], "test result: ok. 1 passed");
        assert_eq!((&results[1][..], &git(&world, "log -1 --format=%s")[..]), ("(no output)", "inside"));
    }
}

#[test]
fn a_folder_can_become_a_repository_but_not_one_with_a_hook() {
    for (world, _) in each_backend() {
        fs::remove_dir_all(world.project.join(".git")).unwrap();
        let lines = "git init -q && git remote add origin ../x && git add -A && git commit -qm first && \
                     echo > .git/hooks/pre-commit";
        assert_eq!(world.results_with(IMPLEMENT, [script(&world, lines)]), ["(no output)"]);
        assert_eq!(git(&world, "log --format=%s"), "first");
        assert_eq!((&git(&world, "remote")[..], world.has(".git/hooks/pre-commit")), ("origin", false));
        for line in ["[core]\nfsmonitor = x", "[core] fsmonitor = x]"] {
            fs::remove_dir_all(world.project.join(".git")).unwrap();
            world.results_with(IMPLEMENT, [script(&world, &format!("git init -q && echo '{line}' >> .git/config"))]);
            assert_eq!([".git/HEAD", ".git/config"].map(|path| world.has(path)), [true, false]);
        }
    }
}

#[test]
fn a_worktree_commits_and_cannot_change_the_checkout_or_where_git_looks() {
    for (world, _) in each_backend() {
        let flags = ["--mode", "implement", "-w", "w"];
        let commit = Reply::bash("echo two > b.txt && git add -A && git commit -qm inside");
        let escape = "echo > ../../../src/a.txt; echo 'gitdir: x' > .git; echo > ../../../.git/hooks/pre-commit";
        let results = world.results_with(&flags, [commit, script(&world, escape), Reply::bash("git log --format=%s")]);
        assert_eq!([&results[0], &results[2]], ["(no output)", "inside\nchange"]);
        assert_eq!((&world.read("src/a.txt")[..], world.has(".git/hooks/pre-commit")), ("one\n", false));

        git(&world, "worktree add -q ../apart");
        world.server.replies([Reply::bash("git commit --allow-empty -qm apart")]);
        world.run_in(&world.root.join("apart"), &["--mode", "implement", "go"]).ok();
        assert_eq!(git(&world, "log -1 --format=%s apart"), "apart");
    }
}

#[test]
fn a_git_file_cannot_make_another_folder_writable() {
    for (world, _) in each_backend() {
        fs::rename(world.project.join(".git"), world.root.join("other")).unwrap();
        world.write(".git", "gitdir: ../other\n");
        check(&world, IMPLEMENT, &["+touch inside", "-touch ../other/new"]);
    }
}

#[test]
fn a_link_in_place_of_a_writable_folder_gives_the_next_command_nothing() {
    for (mut world, _) in each_backend() {
        world.write("../other/pip/kept", "");
        world.write("cache/pip/old", "");
        world.set("XDG_CACHE_HOME", &format!("{}/cache", world.project.display()));
        // Once the project is writable no more, the cache is granted by its own name.
        let swap = script(&world, "rm -r cache && ln -s ../other cache");
        let enter = Reply::call("EnterWorktree", json!({"name": "w"}));
        let write = script(&world, "touch inside $XDG_CACHE_HOME/pip/new");
        world.results_with(IMPLEMENT, [swap, enter, write]);
        assert_eq!([".cinnabar/worktrees/w/inside", "../other/pip/new"].map(|path| world.has(path)), [true, false]);
    }
}

#[test]
fn a_command_reads_the_output_that_overflowed_and_a_hosts_terminal_gets_no_confined_one() {
    for (world, _) in each_backend() {
        world.server.script(|request| match request.results()[..] {
            [] => Reply::bash("seq 100000"),
            [long] => Reply::bash(&format!("wc -l < {}", long.split(' ').find(|word| word.ends_with(".txt")).unwrap())),
            _ => Reply::text("done"),
        });
        let mut host = Host::connect(&world, IMPLEMENT, json!({"terminal": true}));
        host.add("go", "next");
        let first =
            host.until(|message| message["method"] == "terminal/create" || message["params"]["type"] == "outcome");
        assert_eq!((&first["method"], world.server.last().results()[1]), (&json!("row"), "100000"));
    }
}
