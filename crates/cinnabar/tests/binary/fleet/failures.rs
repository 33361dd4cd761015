//! A host that is killed, a host that is paused, and a database that restarts.

use std::fs;

use cinnabar_testkit::{Postgres, Reply, wait_for};
use rustix::process::Signal;

use super::{Fleet, SHORT, open_row};
use crate::{
    board::board,
    chat::{held, sent},
    window::{DOWN, ENTER, ESC},
    world::{has, kill},
};

#[test]
fn a_killed_hosts_session_needs_you_and_goes_on_in_another_folder_elsewhere() {
    let mut fleet = Fleet::new(Postgres::shared(), SHORT);
    let (lost, clone) = (fleet.hosts[0].project.clone(), fleet.hosts[1].root.join("project"));
    fleet.hosts[1].project.clone_from(&clone);
    fleet.hosts[2].project = fleet.hosts[2].root.clone();
    let [ash, birch, cedar] = &fleet.hosts;
    ash.server.replies([held()]);
    let first = ash.chat(&["--sovereign"]);
    first.send("work").shows("second").send("unread line").row(&["unread line", "queued"]);
    let (second, third) = (board(birch), board(cedar));
    third.shows("1 running");
    drop(first);
    kill(&fleet.machine(0), Signal::STOP);
    kill(&fleet.machine(0), Signal::KILL);
    fs::rename(&lost, lost.with_extension("gone")).unwrap();
    third.shows("NEEDS YOU").row(&["work", "its host ash stopped answering"]).hides("running");

    birch.server.replies([Reply::bash("pwd"), Reply::text("moved")]);
    second.shows("NEEDS YOU").row(&["work", "crashed"]).press(DOWN).press(ENTER);
    second.shows("Folder missing").shows(lost.to_str().unwrap()).press(ESC).shows("is not on this host");
    assert!(birch.runners().is_empty());
    second.press(ENTER).row(&["1", clone.to_str().unwrap()]).press("1").shows("moved").hides("esc stops");
    third.hides("NEEDS YOU");
    second.shows("outcome unknown");
    has(birch.server.last().results()[1], clone.to_str().unwrap());
    assert_eq!(
        (sent(birch).matches("unread line").count(), ash.server.count(), fleet.holder()),
        (1, 1, "birch".into())
    );
    fleet.assert_no_log_has_a_gap();
    fs::rename(lost.with_extension("gone"), &lost).unwrap();
}

#[test]
fn a_host_that_is_paused_past_its_lease_writes_nothing_more_and_stops_its_tools() {
    let fleet = Fleet::new(Postgres::shared(), SHORT);
    let [ash, birch, cedar] = &fleet.hosts;
    let tool = "echo begun; while sleep 0.02; do : endless; done";
    ash.server.replies([Reply::bash(tool), Reply::text("from the old host")]);
    let first = ash.chat(&["--sovereign"]);
    first.send("work").shows("  begun").send("acknowledged").row(&["acknowledged", "queued"]);
    let (second, third) = (board(birch), board(cedar));
    open_row(&second, &["work", "on ash"]);
    second.shows("2 windows");
    let is_tool_running = || ash.processes().iter().any(|command| command.contains("bash"));
    let paused = fleet.machine(0);
    kill(&paused, Signal::STOP);
    third.shows("NEEDS YOU").row(&["work", "its host ash stopped answering"]);

    birch.server.replies([Reply::text("from the new host"), Reply::text("still the new host")]);
    second.shows("Lost the link to ash");
    assert!(birch.runners().is_empty(), "a session moves only when someone asks");
    second.press(ENTER).shows("from the new host").hides("esc stops");
    let log = fleet.sql("SELECT seq, record FROM records ORDER BY seq");
    assert!(is_tool_running());
    kill(&paused, Signal::CONT);
    first.shows("another host has taken over");
    wait_for("its tools and its runner to end", || !is_tool_running() && ash.runners().is_empty());
    assert_eq!(fleet.sql("SELECT seq, record FROM records ORDER BY seq"), log);
    assert_eq!((fleet.holder(), fleet.sql("SELECT mark FROM marks")), ("birch".into(), "\"hosted\"".into()));

    first.say("follow it", "still the new host").shows("on birch");
    third.row(&["work", "still the new host", "on birch"]).hides("NEEDS YOU");
    assert_eq!((sent(birch).matches("acknowledged").count(), ash.server.count()), (1, 1));
    fleet.assert_no_log_has_a_gap();
}

#[test]
fn a_database_that_crashes_in_mid_turn_costs_a_visible_wait_and_nothing_else() {
    let server = Postgres::new();
    let fleet = Fleet::new(&server, SHORT);
    let [ash, birch, cedar] = &fleet.hosts;
    ash.server.replies([Reply::bash("echo ran >> count"), held(), Reply::text("all there")]);
    let (first, second, third) = (ash.chat(&["--sovereign"]), board(birch), board(cedar));
    first.send("work").shows("     second");
    open_row(&second, &["work", "on ash"]);
    second.shows("2 windows").send("from afar").row(&["from afar", "queued"]);
    let runners = ash.runners();

    server.crash();
    ash.write("go", "");
    first.shows("Waiting for the session store");
    second.shows("Lost the link to ash");
    third.shows("Waiting for the database").hides("on ash");
    assert_eq!(ash.server.count(), 2, "no request goes out before the result is stored");
    server.start();

    first.shows("all there").hides("esc stops");
    second.shows("all there").hides("esc stops").shows("on ash").say("and on", "done");
    third.row(&["work", "done", "on ash"]).hides("Waiting for the database").hides("NEEDS YOU");
    assert_eq!((ash.runners(), ash.read("count"), fleet.holder()), (runners, "ran\n".into(), "ash".into()));
    assert_eq!((fleet.records("input", "from afar"), fleet.records("tool_ended", "")), (1, 2));
    ash.assert_requests_only_grew();
    fleet.assert_no_log_has_a_gap();
}
