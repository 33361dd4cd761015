//! Runners reach the database through their daemon.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    time::Duration,
};

use cinnabar_testkit::{Postgres, Reply, wait_for};
use rustix::process::Signal;
use serde_json::json;

use super::{Fleet, LONG, everything, open_row};
use crate::{
    board::board,
    chat::{held, sent},
    world::{World, has, kill},
};

fn lease(path: &str) -> Reply {
    Reply::call("mcp__cinnabar__lease_take", json!({"paths": [path]}))
}

#[test]
fn each_store_has_its_own_daemon_and_no_process_shows_the_password() {
    let (mut world, server) = (World::new(), Postgres::shared());
    let (one, two) = (server.database(), server.database());
    world.set("CINNABAR_STORE", &one);
    let first = world.chat(&[]);
    first.say("in the first", "done");
    world.env.remove("CINNABAR_STORE");
    let files = world.chat(&[]);
    files.say("in files", "done");
    has(&world.cinnabar(&["daemon", "start", "--store", &two]).ok().stdout, "0 live sessions");
    has(&world.cinnabar(&["daemon", "status", "--store", &one]).ok().stdout, "in the first");
    has(&world.cinnabar(&["daemon", "status"]).ok().stdout, "in files");
    assert_eq!((world.daemons().len(), world.runners().len(), world.ids().len()), (3, 2, 1));
    for process in everything(&world) {
        for part in ["cmdline", "environ"] {
            let text = fs::read_to_string(format!("/proc/{}/{part}", process.as_raw_nonzero())).unwrap();
            assert!(!text.contains(Postgres::PASSWORD) && !text.contains("postgres://"), "{text}");
        }
    }
    has(&world.cinnabar(&["daemon", "stop", "--store", &two]).ok().stdout, "parked 0 sessions");
    assert_eq!(world.cinnabar(&["daemon", "status", "--store", &two]).code, Some(1));
    has(&world.cinnabar(&["daemon", "stop", "--store", &one]).ok().stdout, "parked 1 session");
    first.shows("The daemon has gone");
    wait_for("one daemon", || world.daemons().len() == 1);
    assert_eq!(server.sql(&one, "SELECT count(*) FROM living"), "0");

    let wrong = two.replace(Postgres::PASSWORD, "not-the-password");
    let refused = world.cinnabar(&["daemon", "start", "--store", &wrong]).fails(1, "password authentication failed");
    assert!(!refused.stderr.contains("not-the-password"));
}

#[test]
fn a_turn_waits_for_its_killed_daemon_and_the_next_one_takes_over_its_leases() {
    let fleet = Fleet::of_daemons(Postgres::shared(), LONG);
    let [ash, birch, _] = &fleet.hosts;
    ash.server.replies([lease("mine.rs"), held(), Reply::text("carried on")]);
    let (first, second) = (ash.chat(&["--sovereign"]), board(birch));
    first.send("work").shows("     second");
    open_row(&second, &["work", "on ash"]);
    second.shows("2 windows");
    let (runners, earlier) = (ash.runners(), fleet.sql("SELECT holder FROM sessions"));
    assert_eq!(fleet.sql("SELECT host FROM file_leases"), earlier);

    // A window would start the next daemon at once.
    first.signal(Signal::STOP);
    kill(&ash.daemons(), Signal::KILL);
    wait_for("the daemon's end", || ash.daemons().is_empty());
    ash.write("go", "");
    wait_for("the tool's end", || ash.processes().iter().all(|command| !command.starts_with("sleep")));
    let socket = socket(ash, &fleet.sql("SELECT id FROM sessions"));
    wait_for("the wait to show", || standing(&socket).contains("Waiting for the session store"));
    assert_eq!(ash.server.count(), 2);
    first.signal(Signal::CONT);

    first.shows("carried on").hides("esc stops");
    second.shows("carried on").shows("on ash");
    let holders = "SELECT holder FROM sessions UNION SELECT host FROM file_leases";
    wait_for("the leases to move", || !fleet.sql(holders).contains(&earlier));
    assert_eq!(
        (fleet.sql(holders).lines().count(), fleet.sql("SELECT paths FROM file_leases")),
        (1, "{mine.rs}".into())
    );
    assert_eq!((ash.runners(), fleet.records("tool_ended", "")), (runners, 2));

    // With a lease of an hour, only the daemon can have freed these.
    kill(&ash.runners(), Signal::KILL);
    wait_for("the leases to go", || fleet.sql(holders).is_empty());
    second.shows("Lost the link to ash").send("come here").shows("Runner restarted").shows("done");
    has(&sent(birch), "carried on");
}

#[test]
fn a_host_that_starts_again_frees_at_once_what_died_with_it() {
    let fleet = Fleet::of_daemons(Postgres::shared(), LONG);
    let [ash, birch, _] = &fleet.hosts;
    ash.chat(&[]).say("work", "done");
    let window = board(birch);
    window.row(&["work", "on ash"]);
    kill(&everything(ash), Signal::STOP);
    kill(&everything(ash), Signal::KILL);
    wait_for("their end", || everything(ash).is_empty());
    ash.cinnabar(&["daemon", "start"]).ok();
    window.shows("NEEDS YOU").row(&["work", "crashed"]);
    assert_eq!(fleet.holder(), "");
}

fn socket(host: &World, id: &str) -> PathBuf {
    let links = fs::read_dir(host.root.join("home/.local/state/cinnabar/run")).unwrap();
    links
        .map(|link| link.unwrap().path().join(format!("{id}.sock")))
        .find(|path| path.exists())
        .unwrap()
        .canonicalize()
        .unwrap()
}

/// How a runner says that it stands, or nothing while it is in the middle of a commit.
fn standing(socket: &Path) -> String {
    let mut link = UnixStream::connect(socket).unwrap();
    link.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    link.write_all(b"{\"id\":1,\"method\":\"session/watch\",\"params\":{}}\n").unwrap();
    BufReader::new(link).lines().next().and_then(Result::ok).unwrap_or_default()
}
