//! The probes, and stopping a server.

use std::{fs, sync::Arc};

use cinnabar_testkit::{Fault, Reply, wait_for};
use rustix::process::Signal;

use super::Served;
use crate::{
    window::{ENTER, ctrl},
    world::{World, has, kill, signal},
};

impl Served {
    fn ends_parked(&mut self, world: &World) {
        wait_for("the server's end", || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
        wait_for("every process to end", || world.runners().is_empty() && world.daemons().is_empty());
    }
}

#[test]
fn it_is_ready_while_its_store_answers() {
    let world = World::new();
    world.run(&["go"]).ok();
    let served = world.serve("127.0.0.1:0", &[]);
    has(&served.get("/readyz"), "200 OK");
    has(&served.get("/other"), "404");
    let (sessions, aside) = (world.sessions_folder(), world.root.join("aside"));
    fs::rename(&sessions, &aside).and_then(|()| std::os::unix::fs::symlink(&sessions, &sessions)).unwrap();
    has(&served.get("/readyz"), "503");
    has(&served.get("/readyz"), "the store does not answer");
    has(&served.get("/healthz"), "200 OK");
    fs::remove_file(&sessions).and_then(|()| fs::rename(&aside, &sessions)).unwrap();
    has(&served.get("/readyz"), "200 OK");
    let daemons = world.daemons();
    kill(&daemons, Signal::KILL);
    wait_for("another daemon", || world.daemons().iter().any(|daemon| !daemons.contains(daemon)));
    wait_for("it to be ready", || served.get("/readyz").contains("200 OK"));
}

#[test]
fn a_signal_lets_the_running_turn_finish_starts_nothing_and_parks_all() {
    let (world, client, cue) = (World::new(), World::client(), Arc::default());
    world
        .server
        .replies([Reply::text("the first half here, the second half now").pausing(&cue), Reply::text("at last")]);
    let mut served = world.serve("127.0.0.1:0", &["--drain-time", "10m"]);
    let proxy = super::Proxy::before(&served.address);
    let window = client.connect(&proxy.address, &served.token, &["--prompt", "go"]);
    window.shows("the first half").send("queued-before");
    wait_for("it to be stored", || fs::read_to_string(world.log()).unwrap().contains("queued-before"));
    signal(&served.child, Signal::TERM);
    wait_for("the drain", || served.get("/readyz").contains("503"));
    has(&served.get("/readyz"), "draining");
    has(&served.get("/healthz"), "200 OK");
    let attach = || client.cinnabar(&["connect", &served.address, "--token-file", &served.token, "runner"]);
    wait_for("the daemon to drain", || attach().stderr.contains("starts no session"));
    window.send("too-late").shows("the server is shutting down").shows("> too-late").press(&ctrl('u'));
    cue.set(()).unwrap();
    window.shows("the second half now").shows("This session is parked");
    served.ends_parked(&world);
    assert_eq!(world.server.count(), 1);
    // What waited runs on the next server.
    window.shows("Reconnecting to");
    let served = world.serve("127.0.0.1:0", &[]);
    proxy.lead_to(&served.address);
    window.hides("Reconnecting to").press(ENTER).shows("at last");
    assert_eq!((world.heard("queued-before"), world.heard("too-late")), (1, 0));
}

#[test]
fn the_deadline_or_a_second_signal_ends_a_turn_that_goes_on() {
    for time in ["0.1", "10m"] {
        let (world, client) = (World::new(), World::client());
        world.server.replies([Reply::text("on and on").fault(Fault::Hang)]);
        let mut served = world.serve("127.0.0.1:0", &["--drain-time", time]);
        let window = served.chat(&client, &[]);
        window.send("go");
        wait_for("the turn", || world.server.count() == 1);
        signal(&served.child, Signal::TERM);
        served.logs("draining");
        if time == "10m" {
            signal(&served.child, Signal::TERM);
        }
        served.ends_parked(&world);
        window.shows("This session is parked");
    }
}
