//! A chat between two network namespaces that have nothing but a wire between them.
//!
//! Each test runs itself again as the root of a user namespace, so it needs no rights, and reaches nothing outside.
#![cfg(target_os = "linux")]

use std::{
    fs,
    net::TcpStream,
    process::{Child, Command, Stdio},
    sync::{Arc, OnceLock},
};

use cinnabar_testkit::{Reply, wait_for};

use super::{Proxy, WIDE};
use crate::{
    window::Window,
    world::{BINARY, Ran, World, has},
};

const INSIDE: &str = "CINNABAR_TEST_INSIDE";
const SERVER: &str = "10.77.0.1";

/// Returns whether this is the run inside.
fn enter() -> bool {
    if std::env::var_os(INSIDE).is_some() {
        return true;
    }
    if std::env::var("CINNABAR_TEST_NAMESPACES").as_deref() != Ok("0") {
        let mut again = Command::new("unshare");
        again.args(["--map-root-user", "--net", "--mount"]).arg(std::env::current_exe().unwrap());
        again.args(["--exact", std::thread::current().name().unwrap()]).env(INSIDE, "1");
        let ran = Ran::from(
            again.env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap())).output().unwrap(),
        );
        let way_out = "without user namespaces, set CINNABAR_TEST_NAMESPACES=0";
        assert!(ran.stdout.contains(" 1 passed"), "{}\n{}\n{way_out}", ran.stdout, ran.stderr);
    }
    false
}

fn sh(lines: &str) {
    Ran::from(Command::new("sh").args(["-ec", lines]).output().unwrap()).ok();
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// The client's namespace, and the wire to it from this one.
struct Far {
    _holder: Process,
    pid: String,
    client: World,
}

impl Far {
    fn new() -> Self {
        let holder = Command::new("unshare").args(["--net", "cat"]).stdin(Stdio::piped()).spawn().unwrap();
        let (pid, mut client) = (holder.id().to_string(), World::client());
        let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
        wait_for("its namespace", || namespace(&pid) != namespace("self"));
        sh(&format!(
            "ip link add near type veth peer name far netns {pid}; ip address add {SERVER}/24 dev near; ip link set near up
             nsenter -t {pid} -n sh -ec 'ip address add 10.77.0.2/24 dev far; ip link set far up'"
        ));
        client.set("CINNABAR_LINK_PATIENCE_SECONDS", "1");
        Self { _holder: Process(holder), pid, client }
    }

    fn words<'a>(&'a self, args: &[&'a str]) -> Vec<&'a str> {
        [&["-t", &self.pid, "-n", BINARY, "connect"], args].concat()
    }

    fn attach(&self, args: &[&str]) -> Ran {
        self.client.program("nsenter", &self.words(args)).arg("runner").output().unwrap().into()
    }

    fn chat(&self, args: &[&str]) -> Window {
        let window = self.client.window_of("nsenter", &self.words(&[args, &["--chat"]].concat()), (WIDE.0, 100));
        window.shows("context left");
        window
    }
}

/// One reply is cut by closing the connection, and the next by a wire that goes dead with no word to either end.
fn survives_both_cuts(world: &World, far: &Far, proxy: &Proxy, window: &Window) {
    let cues: [Arc<OnceLock<()>>; 2] = Default::default();
    let lines = |round| (10..30).map(|number| format!("round {round} line {number}\n")).collect::<String>();
    let replies = |round: usize| [Reply::text(lines(round)).pausing(&cues[round]), Reply::text(format!("got {round}"))];
    world.server.replies([replies(0), replies(1)].into_iter().flatten());
    for (round, cue) in cues.iter().enumerate() {
        window.send("go").shows(&format!("round {round} line 18"));
        if round == 0 {
            proxy.cut();
        } else {
            sh("ip link set near down");
        }
        window.send(&format!("sent-into-cut-{round}")).shows("Reconnecting to");
        cue.set(()).unwrap();
        let end = format!("round {round} line 29");
        wait_for("the work to go on", || fs::read_to_string(world.log()).unwrap().contains(&end));
        assert!(!window.screen().contains(&end) && world.server.count() == 2 * round + 1);
        if round == 0 {
            proxy.mend();
        } else {
            // With another address, the old connection cannot come back to life.
            let moved = "ip address flush dev far; ip address add 10.77.0.3/24 dev far";
            sh(&format!("nsenter -t {} -n sh -ec '{moved}'; ip link set near up", far.pid));
        }
        window.shows(&format!("got {round}")).hides("esc stops").hides("Reconnecting to");
        let screen = window.screen();
        assert!(lines(round).lines().all(|line| screen.matches(line).count() == 1), "{screen}");
        assert_eq!(world.heard(&format!("sent-into-cut-{round}")), 1);
    }
    assert_eq!(world.server.count(), 4);
    assert!(!proxy.carried().contains("sent-into-cut"));
    window.exit();
}

#[test]
fn a_chat_over_tls_survives_cuts_in_the_middle_of_a_reply() {
    if !enter() {
        return;
    }
    sh("ip link set lo up");
    let (world, far) = (World::new(), Far::new());
    let served = world.serve(&format!("{SERVER}:0"), &[]);
    let proxy = Proxy::before(&served.address);
    let fingerprint = served.printed.split_whitespace().find(|word| word.starts_with("sha256:")).unwrap();
    let command =
        format!("cinnabar connect {} --fingerprint {fingerprint} --token-file cinnabar.token", served.address);
    has(&served.printed, &command);
    far.attach(&[&served.address, "--token-file", &served.token]).fails(1, "--fingerprint");
    has(&served.exchange(b"{\"protocol\":1}\n"), "must use TLS");
    has(&served.get("/readyz"), "200 OK");
    let window = far.chat(&[&proxy.address, "--token-file", &served.token, "--fingerprint", fingerprint]);
    survives_both_cuts(&world, &far, &proxy, &window);
}

#[test]
fn a_chat_over_a_real_sshd_survives_cuts_in_the_middle_of_a_reply() {
    if !enter() {
        return;
    }
    sh("ip link set lo up");
    let (world, far) = (World::new(), Far::new());
    world.has_daemon.get_or_init(|| ());
    let (home, root) = (&world.env["HOME"], world.root.display());
    let variables: String = world.env.iter().map(|(name, value)| format!(" \"{name}={value}\"")).collect();
    world.write("../home/.profile", "");
    world.write("../passwd", format!("root:x:0:0::{root}:/bin/sh\ntester:x:1000:1000::{home}:/bin/sh\n"));
    world.write(
        "../sshd_config",
        format!(
            "ListenAddress {SERVER}:2222\nHostKey {root}/host\nAuthorizedKeysFile {root}/user.pub\nPidFile none\n\
             StrictModes no\nSetEnv{variables}\n"
        ),
    );
    sh(&format!(
        "cd {root}; for key in host user stranger; do ssh-keygen -q -t ed25519 -N '' -f $key; done
         echo \"* $(cat host.pub)\" > known; mount --bind passwd /etc/passwd"
    ));
    // As anyone but root, sshd serves that one user and changes no ids.
    let mut sshd = Command::new("unshare");
    sshd.args([
        "--map-user=1000",
        "--map-group=1000",
        "/usr/sbin/sshd",
        "-D",
        "-e",
        "-f",
        &format!("{root}/sshd_config"),
    ]);
    let _sshd = Process(
        sshd.stdout(Stdio::null()).stderr(fs::File::create(world.root.join("sshd.log")).unwrap()).spawn().unwrap(),
    );
    wait_for("sshd", || TcpStream::connect((SERVER, 2222)).is_ok());
    let proxy = Proxy::before(&format!("{SERVER}:2222"));
    let address = format!("ssh://tester@{}", proxy.address);
    let ssh = |key| {
        format!("ssh -F none -o BatchMode=yes -o IdentitiesOnly=yes -o UserKnownHostsFile={root}/known -i {root}/{key}")
    };
    far.attach(&[&address, "--ssh", &ssh("stranger")]).fails(1, "Permission denied");
    let window = far.chat(&[&address, "--ssh", &ssh("user"), "--remote-binary", BINARY]);
    survives_both_cuts(&world, &far, &proxy, &window);
    assert_eq!(world.meta(0)["owner"], "ssh:tester");
    // It was the last window, so nothing is left running there.
    wait_for("every process to end", || world.in_role("--stdio").is_empty() && world.daemons().is_empty());
}
