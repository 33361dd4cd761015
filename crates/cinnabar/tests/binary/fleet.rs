//! Three hosts on one database, each with a home, a `serve`, a daemon and a model server of its own.

mod failures;
mod relay;
mod schedules;

use std::sync::Arc;

use cinnabar_testkit::{Postgres, Reply, wait_for};
use rustix::process::{Pid, Signal};

use crate::{
    board::{ARMED, board},
    chat::{sent, write},
    remote::Served,
    window::{DOWN, ENTER, LEFT, Window},
    world::{World, has, kill},
};

const NAMES: [&str; 3] = ["ash", "birch", "cedar"];
/// With such a lease no host looks for itself during a test, so all that it learns has been notified.
const LONG: u32 = 3600;
const SHORT: u32 = 2;

struct Fleet<'a> {
    /// They go first, since each would start its daemon again.
    served: Vec<Served>,
    hosts: [World; 3],
    server: &'a Postgres,
    url: String,
}

impl<'a> Fleet<'a> {
    /// They all have the project of the last, which is dropped last. No daemon is up yet.
    fn down(server: &'a Postgres, lease_seconds: u32) -> Self {
        let (url, mut hosts) =
            (format!("{}?lease_seconds={lease_seconds}", server.database()), NAMES.map(|_| World::new()));
        let project = hosts[2].project.clone();
        for (host, name) in hosts.iter_mut().zip(NAMES) {
            host.project.clone_from(&project);
            host.set("CINNABAR_STORE", &url);
            host.set("CINNABAR_HOST_NAME", name);
            host.has_daemon.get_or_init(|| ());
        }
        Self { served: Vec::new(), hosts, server, url }
    }

    fn up(mut self) -> Self {
        self.served = self.hosts.iter().map(|host| host.serve("127.0.0.1:0", &[])).collect();
        self
    }

    /// With nothing that would start a daemon again.
    fn of_daemons(server: &'a Postgres, lease_seconds: u32) -> Self {
        let fleet = Self::down(server, lease_seconds);
        fleet.hosts.iter().for_each(|host| drop(host.cinnabar(&["daemon", "start"]).ok()));
        fleet
    }

    /// A host's `serve`, daemon and runners.
    fn machine(&self, number: usize) -> Vec<Pid> {
        [vec![self.served[number].pid()], everything(&self.hosts[number])].concat()
    }

    fn new(server: &'a Postgres, lease_seconds: u32) -> Self {
        Self::down(server, lease_seconds).up()
    }

    #[track_caller]
    fn sql(&self, sql: &str) -> String {
        self.server.sql(&self.url, sql)
    }

    /// How many records of this kind hold `text`.
    fn records(&self, kind: &str, text: &str) -> usize {
        let sql = format!("SELECT count(*) FROM records WHERE record LIKE '{{\"{kind}\":%{text}%'");
        self.sql(&sql).parse().unwrap()
    }

    /// The host that holds the only session.
    fn holder(&self) -> String {
        self.sql("SELECT name FROM sessions JOIN living ON living.id = holder")
    }

    #[track_caller]
    fn assert_no_log_has_a_gap(&self) {
        let gaps = "SELECT id FROM sessions WHERE last_seq <> (SELECT count(*) FROM records WHERE session = key)";
        assert_eq!(self.sql(gaps), "");
    }
}

fn everything(host: &World) -> Vec<Pid> {
    [host.daemons(), host.runners()].concat()
}

/// Opens the first row of a host's board, once that has all of `parts`.
#[track_caller]
fn open_row(window: &Window, parts: &[&str]) {
    window.row(parts).press(DOWN).press(ENTER);
}

#[test]
fn a_session_is_watched_answered_prompted_renamed_and_stopped_from_other_hosts() {
    let (fleet, cue) = (Fleet::new(Postgres::shared(), LONG), Arc::default());
    let [ash, birch, cedar] = &fleet.hosts;
    ash.server.replies([
        Reply::text("the first half here, the second half now").pausing(&cue),
        write("a"),
        Reply::text("written"),
        write("b"),
        Reply::text("refused"),
    ]);
    let client = World::client();
    let (second, third) = (fleet.served[1].window(&client, &[]), board(cedar));
    second.shows("New Session").press(LEFT).shows("+ New session");
    let first = ash.chat(&[]);
    first.send("go");
    third.row(&["*", "go", "on ash"]).shows("1 running");
    open_row(&second, &["go", "on ash"]);
    second.shows("the first half").row(&["go", "on ash", "2 windows"]);
    cue.set(()).unwrap();
    second.shows("the second half now").hides("esc stops").send("from birch");
    first.shows("> from birch").shows("Wants to write a");
    third.shows("NEEDS YOU").row(&["!", "go", "on ash"]);
    second.answer("1").shows("written").hides("esc stops");
    third.hides("NEEDS YOU").row(&["go", "written"]);
    assert!(!first.screen().contains("on ash"));

    second.send("again").shows("Wants to write b");
    third.shows("NEEDS YOU").press(DOWN).coloured("1 Allow once", ARMED).press("3");
    third.row(&["go", "refused"]).press("r").shows("rename >").send("Far away");
    first.row(&["──", "Far away"]);
    third.row(&["Far away", "on ash"]).press("\x18\x18").row(&["Far away", "stopped"]).hides("on ash");
    second.shows("This session is parked");
    wait_for("its runner to go", || ash.runners().is_empty());
    assert!(ash.has("a") && !ash.has("b") && birch.runners().is_empty() && birch.server.count() == 0);

    // What has no runner changes on every board too.
    second.press(LEFT).row(&["Far away", "stopped"]);
    third.press("\x18\x18");
    second.shows("PARKED").hides("stopped");
    ash.cinnabar(&["sessions", "delete", "--yes", "Far away"]).ok();
    second.hides("Far away");
    assert_eq!(fleet.sql("SELECT count(*) FROM cards"), "0");
}

#[test]
fn boards_and_chats_are_right_again_after_every_connection_is_cut() {
    let fleet = Fleet::new(Postgres::shared(), LONG);
    let [ash, birch, cedar] = &fleet.hosts;
    ash.server.replies([Reply::text("one"), Reply::text("two"), Reply::text("three")]);
    let (first, second, third) = (ash.chat(&[]), board(birch), board(cedar));
    first.say("go", "one");
    open_row(&second, &["go", "on ash"]);
    second.shows("2 windows");
    let stations = fleet.sql("SELECT max(id) FROM stations");
    // No news reaches a host that is paused, and none waits for it, since it has stopped listening by then.
    kill(&cedar.daemons(), Signal::STOP);
    fleet.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'cinnabar'",
    );
    first.say("unheard", "two");
    wait_for("two new stations", || fleet.sql(&format!("SELECT count(*) FROM stations WHERE id > {stations}")) == "2");
    kill(&cedar.daemons(), Signal::CONT);
    third.row(&["go", "two", "on ash"]).hides("Waiting for the database");
    second.shows("two").row(&["on ash", "2 windows"]).say("still here", "three");
    assert_eq!((sent(ash).matches("still here").count(), birch.runners().len()), (1, 0));
}

#[test]
fn a_far_window_that_stops_reading_stalls_no_turn_and_catches_up() {
    let (fleet, cue) = (Fleet::new(Postgres::shared(), LONG), Arc::default());
    let [ash, birch, _] = &fleet.hosts;
    let long = Reply::text("a long reply\n\n".repeat(200_000)).and_bash("true");
    ash.server.replies([long.after(&cue), Reply::bash("true"), Reply::text("all over")]);
    ash.chat(&["--sovereign"]).send("go").shows("esc stops");
    let window = board(birch);
    open_row(&window, &["go", "on ash"]);
    window.shows("> go").signal(Signal::STOP);
    cue.set(()).unwrap();
    wait_for("the turn's end", || fleet.records("replied", "all over") == 1);
    window.signal(Signal::CONT);
    window.shows("all over").hides("esc stops");
    assert!(!window.output().contains("Lost the link"));
    wait_for("the mail to be taken", || fleet.sql("SELECT count(*) FROM mail") == "0");
}

#[test]
fn a_session_that_keeps_no_record_stays_out_of_the_database() {
    let fleet = Fleet::new(Postgres::shared(), LONG);
    let [ash, birch, _] = &fleet.hosts;
    let (private, public) = (ash.chat(&["--ephemeral"]), ash.chat(&[]));
    private.say("hush", "done");
    public.say("aloud", "done");
    board(birch).row(&["aloud", "done", "on ash"]);
    has(&fleet.sql("SELECT card FROM cards"), "aloud");
    assert_eq!(fleet.sql("SELECT count(*) FROM cards"), "1");
}
