//! What is turned away, and by which words.

use std::{io::Write, net::TcpStream};

use cinnabar_protocol::SessionId;
use serde_json::json;

use super::{Served, rest};
use crate::world::{Ran, World, has};

/// Attaches as a program that has nothing to say.
fn attach(client: &World, address: &str, flags: &[&str]) -> Ran {
    client.cinnabar(&[&["connect", address], flags, &["runner"]].concat())
}

fn greeting(served: &Served, patience_ms: u64) -> Vec<u8> {
    let visit = SessionId::generate();
    cinnabar_link::line(&json!({"protocol": 1, "token": served.secret(), "visit": visit, "patience_ms": patience_ms}))
}

fn head(kind: u8, number: u64, len: usize) -> Vec<u8> {
    [&[kind][..], &number.to_be_bytes(), &1u32.to_be_bytes(), &(len as u32).to_be_bytes()].concat()
}

impl Served {
    pub fn oversized_frame(&self) -> String {
        self.exchange(&[greeting(self, 9000), head(2, 1, 1 << 30)].concat())
    }
}

#[test]
fn bad_greetings_and_frames_are_refused_by_name_while_a_chat_goes_on() {
    let (mut world, mut client) = (World::new(), World::client());
    world.set("CINNABAR_LINK_PATIENCE_SECONDS", "2");
    let served = world.serve("127.0.0.1:0", &[]);
    let (window, mut slow) = (served.chat(&client, &[]), TcpStream::connect(&served.address).unwrap());
    slow.write_all(b"{\"protocol\":").unwrap();

    attach(&client, &served.address, &[]).fails(2, "needs a token");
    client.set("CINNABAR_TOKEN", "not-the-token-of-this-server");
    attach(&client, &served.address, &[]).fails(1, "the token is wrong");
    served.logs("the token is wrong");
    client.write("token", format!("\u{feff}{}\r\n\r\n", served.secret()));
    attach(&client, &served.address, &["--token-file", "token"]).ok();
    let tokenless = json!({"protocol": 1, "visit": SessionId::generate(), "patience_ms": 1000});
    has(&served.exchange(&cinnabar_link::line(&tokenless)), "the token is wrong");
    has(&served.exchange(b"{\"protocol\":9}\n"), "speaks protocol 1, not 9");
    has(&served.exchange(b"[1]\n"), "not the greeting");
    has(&served.exchange(&[b'{'; 5000]), "over the limit of 4096 bytes");

    has(&served.oversized_frame(), "over the limit of 16384");
    has(&served.exchange(&[greeting(&served, 9000), head(2, 7, 0)].concat()), "a frame is missing");
    served.exchange(&[greeting(&served, 100), head(2, 1, 10)].concat());
    served.logs("a frame took longer than 100ms");
    let target = cinnabar_link::line(&json!({"runner": world.root.join("own.sock")}));
    let ping = cinnabar_link::line(&json!({"id": 1, "method": "session/ping"}));
    let frames = [greeting(&served, 1000), head(1, 1, target.len()), target, head(2, 2, ping.len()), ping];
    has(&served.exchange(&frames.concat()), "no admission has named that socket");

    has(&rest(slow), "the greeting took longer than 2s");
    window.say("still there?", "done").exit();
    assert!(!world.read("../serve.log").contains(&served.secret()));
}

#[test]
fn a_crowd_of_silent_connections_shuts_no_one_out() {
    let (world, client) = (World::new(), World::client());
    let served = world.serve("127.0.0.1:0", &[]);
    let mut crowd = Vec::from_iter((0..100).map(|_| TcpStream::connect(&served.address).unwrap()));
    has(&rest(crowd.remove(0)), "over 64 connections have yet to show a token");
    attach(&client, &served.address, &["--token-file", &served.token]).ok();
    has(&served.get("/healthz"), "200 OK");
}

#[test]
fn a_certificate_is_trusted_by_its_authority_or_its_fingerprint_and_not_otherwise() {
    let (world, mut client) = (World::new(), World::client());
    for name in ["own", "other"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        world.write(&format!("{name}.key"), made.signing_key.serialize_pem());
        for world in [&world, &client] {
            world.write(&format!("{name}.pem"), made.cert.pem().replace('\n', "\r\n"));
        }
    }
    let serve = |cert, key| world.cinnabar(&["serve", "--listen", "127.0.0.1:0", "--cert", cert, "--key", key]);
    serve("own.pem", "other.key").fails(1, "does not suit the certificate");
    serve("own.key", "own.key").fails(1, "holds no certificate");
    let served = world.serve("127.0.0.1:0", &["--cert", "own.pem", "--key", "own.key"]);
    world.cinnabar(&["serve", "--listen", &served.address]).fails(1, "cannot listen on");
    client.set("CINNABAR_TOKEN", &served.secret());
    attach(&client, &served.address, &["--ca", "other.pem"]).fails(1, "its certificate is not trusted");
    attach(&client, &served.address, &["--fingerprint", &"0".repeat(64)]).fails(1, "not the one that --fingerprint");
    assert!(world.ids().is_empty());
    attach(&client, &served.address, &["--ca", "own.pem"]).ok();
}

#[test]
fn a_command_line_that_cannot_connect_says_why() {
    let (world, mut client) = (World::new(), World::client());
    client.set("CINNABAR_TOKEN", "a-token-for-no-server-at-all");
    attach(&client, "https://127.0.0.1", &[]).fails(2, "must be HOST:PORT");
    attach(&client, "127.0.0.1:1", &["--block-tools=Bash"]).fails(2, "--block-tools comes before `runner`");
    attach(&client, "127.0.0.1:1", &["--fingerprint", "abc"]).fails(2, "64 hexadecimal digits");
    attach(&client, "ssh://127.0.0.1", &["--ca", "x", "--ssh", "false"]).fails(2, "ssh checks both ends");
    client.cinnabar(&["connect", "127.0.0.1:1"]).fails(2, "needs a terminal");
    // This stands for ssh, and runs the last argument as a login's shell would.
    world.write("login", "for last; do :; done; printf 'a banner\\nwith no end'; exec sh -c \"$last\"");
    let login = format!("sh {}/login", world.project.display());
    attach(&client, "ssh://127.0.0.1", &["--ssh", &login, "--remote-binary", "absent"])
        .fails(1, "with --remote-binary");
    attach(&client, "ssh://127.0.0.1", &["--ssh", &login, "--remote-binary", crate::world::BINARY]).ok();
    client.has_daemon.get_or_init(|| ());
}
