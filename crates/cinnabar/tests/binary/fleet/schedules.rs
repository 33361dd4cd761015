//! Each time of a schedule fires once in the whole fleet.

use std::collections::BTreeSet;

use cinnabar_testkit::{Postgres, Reply, wait_for};
use rustix::process::Signal;
use serde_json::Value;

use super::{Fleet, LONG, SHORT};
use crate::world::{KEY, World, has, kill};

/// A minute passes in a second.
fn hurry(fleet: &mut Fleet<'_>) {
    let now = jiff::Timestamp::now().as_millisecond();
    fleet.hosts.iter_mut().for_each(|host| host.set("CINNABAR_TEST_CLOCK", &format!("{now},{now},60")));
}

/// A stored key is for one endpoint, and a fire asks the one that its schedule was made with.
fn store_keys(fleet: &mut Fleet<'_>, hosts: &[usize]) {
    let endpoint = fleet.hosts[0].env["ANTHROPIC_BASE_URL"].clone();
    for &number in hosts {
        fleet.hosts[number].set("ANTHROPIC_BASE_URL", &endpoint);
        fleet.hosts[number].store_key("anthropic", KEY).ok();
    }
}

fn receipts(fleet: &Fleet<'_>) -> Vec<Value> {
    let schedule: Value = serde_json::from_str(&fleet.sql("SELECT schedule FROM schedules")).unwrap();
    schedule["receipts"].as_array().unwrap().clone()
}

fn add(host: &World, args: &[&str]) {
    host.cinnabar(&[&["schedule", "add"], args].concat()).ok();
}

#[test]
fn no_time_fires_twice_while_hosts_are_killed_and_paused_and_the_database_restarts() {
    let server = Postgres::new();
    let mut fleet = Fleet::down(&server, SHORT);
    hurry(&mut fleet);
    store_keys(&mut fleet, &[0, 1, 2]);
    let fleet = fleet.up();
    let [ash, birch, _] = &fleet.hosts;
    add(ash, &["--cron", "* * * * *", "tick"]);
    let goes_on = |when: &str| {
        let before = ash.server.count();
        wait_for(&format!("two more fires {when}"), || ash.server.count() >= before + 2);
    };
    goes_on("at first");
    let paused = birch.daemons();
    kill(&paused, Signal::STOP);
    wait_for("its lease to run out", || !fleet.sql("SELECT name FROM living").contains("birch"));
    kill(&paused, Signal::CONT);
    server.restart();
    goes_on("after the restart");
    for number in [0, 2] {
        // A runner may end by itself meanwhile.
        fleet.machine(number).into_iter().for_each(|process| _ = rustix::process::kill_process(process, Signal::KILL));
    }
    goes_on("on the last host");
    kill(&[fleet.served[1].pid()], Signal::TERM);
    wait_for("the last host to leave", || birch.daemons().is_empty());

    let due = |said: Vec<&str>| said.concat().split_once(", due ").unwrap().1.split_once('\n').unwrap().0.to_owned();
    let times = Vec::from_iter(ash.server.requests().iter().map(|request| due(request.said())));
    assert_eq!(BTreeSet::from_iter(&times).len(), times.len(), "{times:?}");
    let twice = "SELECT record::json->'input'->>'id' FROM records WHERE record LIKE '{\"input\":%' GROUP BY 1 HAVING count(*) > 1";
    assert_eq!(fleet.sql(twice), "");
    assert!(fleet.records("input", "tick") >= times.len());
    fleet.assert_no_log_has_a_gap();
}

#[test]
fn a_fire_waits_for_a_host_that_can_run_it() {
    let mut fleet = Fleet::down(Postgres::shared(), LONG);
    let now = jiff::Timestamp::now().as_millisecond();
    // Its time comes only for the hosts that did not make it.
    let later = format!("{now},{},1", now + 2 * 60 * 60 * 1000);
    fleet.hosts[1..].iter_mut().for_each(|host| host.set("CINNABAR_TEST_CLOCK", &later));
    store_keys(&mut fleet, &[0, 2]);
    let [ash, birch, cedar] = &fleet.hosts;
    add(ash, &["--in", "1h", "--sovereign", "once"]);
    ash.cinnabar(&["daemon", "stop"]).ok();
    birch.cinnabar(&["daemon", "start"]).ok();
    ash.server.replies([Reply::bash("echo $HOME")]);
    wait_for("the host with no key to try", || receipts(&fleet).first().is_some_and(|first| first["detail"] != ""));
    has(&birch.cinnabar(&["schedule", "list"]).ok().stdout, "needs");
    assert_eq!(receipts(&fleet)[0]["state"], "starting");

    cedar.cinnabar(&["daemon", "start"]).ok();
    wait_for("the fire", || receipts(&fleet)[0]["state"] == "completed");
    has(ash.server.last().results()[0], &cedar.env["HOME"]);
    assert_eq!((receipts(&fleet).len(), fleet.records("input", "once")), (1, 1));
}

#[test]
fn a_fire_reaches_its_session_on_whichever_host_that_is_live() {
    let mut fleet = Fleet::down(Postgres::shared(), LONG);
    let now = jiff::Timestamp::now().as_millisecond();
    fleet.hosts[1].set("CINNABAR_TEST_CLOCK", &format!("{now},{},1", now + 2 * 60 * 60 * 1000));
    let fleet = fleet.up();
    let [ash, birch, _] = &fleet.hosts;
    ash.store_key("anthropic", KEY).ok();
    let window = ash.chat(&["--title", "notes"]);
    window.say("first", "done");
    add(ash, &["--in", "1h", "-r", "notes", "look again"]);
    window.shows("look again");
    wait_for("the receipt", || receipts(&fleet)[0]["state"] == "completed");
    assert_eq!((fleet.records("input", "look again"), birch.runners().len()), (1, 0));
}
