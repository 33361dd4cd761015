//! `serve` and `connect`. The server and the client each have a world of their own.

mod draining;
mod namespaces;
mod proxy;
mod refusals;

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Child,
    sync::Arc,
};

use cinnabar_testkit::{Reply, wait_for};
use serde_json::{Value, json};

use self::proxy::Proxy;
use crate::{
    limits::rig::under_cap,
    window::{DOWN, ENTER, ESC, LEFT, Window, ctrl},
    world::{BINARY, KEY, World, has},
};

const CLIENT_KEY: &str = "sk-client-fedcba9876543210";
const WIDE: (u16, u16) = (160, 40);

/// A running `cinnabar serve`.
pub struct Served {
    child: Child,
    address: String,
    token: String,
    printed: String,
    log: PathBuf,
}

impl World {
    pub fn serve(&self, address: &str, flags: &[&str]) -> Served {
        self.serve_with(BINARY, address, flags)
    }

    pub fn serve_capped(&self) -> Served {
        self.write("../capped", format!("#!/bin/bash\n{}", under_cap(&format!("exec {BINARY} \"$@\""))));
        assert!(self.program("chmod", &["+x", "../capped"]).status().unwrap().success());
        self.serve_with(self.root.join("capped").to_str().unwrap(), "127.0.0.1:0", &[])
    }

    fn serve_with(&self, program: &str, address: &str, flags: &[&str]) -> Served {
        self.has_daemon.get_or_init(|| ());
        let [out, log] = ["out", "log"].map(|name| self.root.join(format!("serve.{name}")));
        let mut command = self.program(program, &[&["serve", "--listen", address], flags].concat());
        let mut child =
            command.stdout(File::create(&out).unwrap()).stderr(File::create(&log).unwrap()).spawn().unwrap();
        let read = |path| fs::read_to_string(path).unwrap();
        wait_for("the server", || read(&out).contains("Whoever") || child.try_wait().unwrap().is_some());
        let printed = read(&out);
        let address = printed.lines().next().unwrap_or_else(|| panic!("{}", read(&log))).rsplit(' ').next().unwrap();
        let (address, token) = (address.trim_end_matches('.').to_owned(), self.token_file("default"));
        Served { child, address, token, printed, log }
    }

    fn token_file(&self, name: &str) -> String {
        format!("{}/.local/state/cinnabar/remote/tokens/{name}", self.env["HOME"])
    }

    /// It has a key and a model server of its own, which no remote session may use.
    pub fn client() -> Self {
        let mut world = Self::new();
        world.set("ANTHROPIC_API_KEY", CLIENT_KEY);
        world.set("WHERE", "the-client");
        world.server.script(|_| panic!("the client's model was asked"));
        world
    }

    fn connect(&self, address: &str, token: &str, flags: &[&str]) -> Window {
        self.window_of(BINARY, &[&["connect", address, "--token-file", token], flags].concat(), WIDE)
    }

    fn meta(&self, number: usize) -> Value {
        let path = self.sessions_folder().join(&self.ids()[number]).join("meta.json");
        serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
    }

    /// How often the model's last request holds this prompt.
    fn heard(&self, prompt: &str) -> usize {
        self.server.last().body.to_string().matches(prompt).count()
    }
}

impl Served {
    pub fn pid(&self) -> rustix::process::Pid {
        rustix::process::Pid::from_child(&self.child)
    }

    pub fn window(&self, client: &World, flags: &[&str]) -> Window {
        client.connect(&self.address, &self.token, flags)
    }

    fn chat(&self, client: &World, flags: &[&str]) -> Window {
        let window = self.window(client, &[&["--chat"], flags].concat());
        window.shows("context left");
        window
    }

    fn secret(&self) -> String {
        fs::read_to_string(&self.token).unwrap().trim().to_owned()
    }

    #[track_caller]
    fn logs(&self, words: &str) {
        wait_for(words, || fs::read_to_string(&self.log).unwrap().contains(words));
    }

    /// All that comes back for these bytes, until the server closes.
    pub fn exchange(&self, bytes: &[u8]) -> String {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket.write_all(bytes).unwrap();
        rest(socket)
    }

    fn get(&self, path: &str) -> String {
        self.exchange(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes())
    }
}

fn rest(mut socket: TcpStream) -> String {
    let mut answer = Vec::new();
    // A reset may follow the answer.
    drop(socket.read_to_end(&mut answer));
    String::from_utf8_lossy(&answer).into_owned()
}

impl Drop for Served {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[test]
fn a_remote_chat_has_the_servers_environment_and_no_key_crosses_the_link() {
    let (mut world, client) = (World::new(), World::client());
    world.set("WHERE", "the-server");
    let served = world.serve("127.0.0.1:0", &[]);
    has(&served.printed, &format!("cinnabar connect {} --token-file {}\n", served.address, served.token));
    assert!(!served.printed.contains(&served.secret()));
    for secret in [served.token.clone(), served.token.replace("tokens/default", "identity.pem")] {
        assert_eq!(fs::metadata(secret).unwrap().permissions().mode() & 0o777, 0o600);
    }
    world.server.replies([Reply::bash("echo $WHERE > made"), Reply::text("it is made")]);
    let proxy = Proxy::before(&served.address);
    let window = client.connect(&proxy.address, &served.token, &["--prompt", "make it"]);
    window.answer("1").shows("it is made").hides("esc stops").shows(&proxy.address);
    assert_eq!((&world.read("made")[..], client.has("made")), ("the-server\n", false));
    window
        .say(&served.secret(), "[masked key]")
        .press(LEFT)
        .shows("CONCOURSE")
        .row(&["make it"])
        .press(DOWN)
        .press(ENTER);
    let farewell = window.shows("context left").exit().replace('\n', "");
    has(&farewell, &format!("cinnabar connect {} --token-file {} -r {}", proxy.address, served.token, world.ids()[0]));
    let packed = cinnabar_os::Env::from_iter(client.env.clone()).pack();
    for private in [CLIENT_KEY, KEY, "the-client", &client.env["HOME"], &packed[..60]] {
        assert!(!proxy.carried().contains(private), "{private}");
    }
    has(&proxy.carried(), "it is made");
    assert!(!client.read("../home/.local/state/cinnabar/history.jsonl").contains(&served.secret()));
    assert!(client.ids().is_empty() && client.daemons().is_empty());
    // It outlasts the window, and comes back by its flags.
    assert_eq!(world.runners().len(), 1);
    client.connect(&served.address, &served.token, &["-c"]).shows("it is made").exit();
}

#[test]
fn the_setup_and_the_files_are_the_servers_and_the_terminals_things_are_the_clients() {
    let (world, client) = (World::new(), World::client());
    world.write("../home/other/.cinnabar/settings.json", r#"{"guardrails": {"mode": "flow"}}"#);
    world.write("../home/other/only-there.txt", "");
    client.write("brief.txt", "A brief from the client.");
    image::RgbImage::new(3, 2).save(client.project.join("shot.png")).unwrap();
    let served = world.serve("127.0.0.1:0", &[]);
    let flags = ["--chat", "--project", "~/other", "--brief-add-file", "brief.txt"];
    let window = client.connect(&served.address, &served.token, &flags);
    window.shows("Trust other?").press(DOWN).until("the approval", |window| {
        !window.screen().contains("Trust other?") || window.press(ENTER).screen().is_empty()
    });
    window.shows("context left").shows(" flow ·").press("@only").shows("only-there.txt").press(&ctrl('u'));
    window.paste("shot.png").say("look", "done");
    assert_eq!(world.server.last().images(), [(3, 2)]);
    has(&world.server.last().system, "A brief from the client.");
    window.send("/export notes.txt").shows("The conversation is in");
    window.send("/agents").shows("── Agent Studio").press(DOWN).press("c").shows("This project").press(ENTER);
    window.shows("name >").send("finder").shows("finder is made").press(ESC).hides("Agent Studio");
    assert!(world.has("../home/other/notes.txt") && world.has("../home/other/.cinnabar/agents/finder.md"));
    window.send("/logins deepseek").shows("run: cinnabar login --key deepseek").exit();
    let lost = client.connect(&served.address, &served.token, &["--project", "absent"]);
    assert_eq!(lost.closes(), Some(2));
    has(&lost.screen().replace('\n', ""), "cannot use the folder");
}

#[test]
fn sessions_record_the_name_of_their_token_and_a_removed_token_admits_no_one() {
    let (world, mut client) = (World::new(), World::client());
    client.set("CINNABAR_LINK_PATIENCE_SECONDS", "1");
    let served = world.serve("127.0.0.1:0", &[]);
    let token = world.token_file("night-shift");
    has(&world.cinnabar(&["serve", "--add-token", "night-shift"]).ok().stdout, &token);
    world.cinnabar(&["serve", "--add-token", "night-shift"]).fails(2, "exists already");
    world.cinnabar(&["serve", "--add-token", "../out"]).fails(2, "a token's name has");
    // With neither a file nor the variable, it is asked for.
    let (window, secret) =
        (client.window_of(BINARY, &["connect", &served.address, "--chat"], WIDE), world.read(&token));
    window.shows("Paste the token").press(&secret).shows("context left").say("mine", "done");
    assert!(!window.output().contains(secret.trim()));
    assert_eq!(world.meta(0)["owner"], "night-shift");
    // Another token reaches that session, and its successor keeps the owner.
    let other = client.connect(&served.address, &served.token, &["-c"]);
    other.shows("done").shows("context left").send("/session").row(&["Owner", "night-shift"]).press(ESC).hides("Owner");
    other.send("/clear").shows("The last session is parked").say("next", "done").exit();
    assert_eq!(world.meta(1)["owner"], "night-shift");
    fs::remove_file(&token).unwrap();
    window.shows("the token is wrong");
    served.logs("its token has been removed");
}

#[test]
fn the_inventory_and_the_debugger_reach_the_servers_sessions() {
    let (world, client) = (World::new(), World::client());
    world.server.replies([Reply::text("a rare answer")]);
    world.run(&["--title", "Stored there", "hello"]).ok();
    let (served, id) = (world.serve("127.0.0.1:0", &["--perf"]), world.ids().remove(0));
    served.logs("the admin socket is");
    let listed = client.cinnabar(&["connect", &served.address, "sessions", "--token-file", &served.token]).ok();
    assert_eq!(listed.stdout, world.cinnabar(&["sessions"]).ok().stdout);
    has(&listed.stdout, "Stored there");
    let inventory = client.connect(&served.address, &served.token, &["sessions"]);
    inventory.shows("Stored there").press(ENTER).shows("a rare answer");
    drop(inventory);
    world.server.replies([Reply::call("InspectSession", json!({"view": "transcript"})), Reply::text("nothing failed")]);
    let debugger = client.connect(&served.address, &served.token, &["debug", &id]);
    debugger.shows("DEBUG target").shows("nothing failed").hides("esc stops").send("/session").shows("admin.sock");
    has(&debugger.output(), "Running this command is your consent");
    has(world.server.last().results()[0], "a rare answer");
    let listed = client.cinnabar(&["connect", &served.address, "sessions", "--json", "--token-file", &served.token]);
    assert_eq!(serde_json::from_str::<Value>(&listed.ok().stdout).unwrap()[0]["title"], format!("Debug {}", &id[..12]));
}

#[test]
fn a_remote_chat_restarts_on_the_build_that_is_installed_there() {
    let (world, client) = (World::new(), World::client());
    let installed = world.root.join("cinnabar");
    // Another process writes it, so that no child of this one holds it open.
    let install = |more: &str| {
        let lines = format!("{{ cat {BINARY}; printf '{more}'; }} > new; chmod +x new; mv new {}", installed.display());
        assert!(world.program("sh", &["-ec", &lines]).status().unwrap().success());
    };
    install("");
    let served = world.serve_with(installed.to_str().unwrap(), "127.0.0.1:0", &[]);
    let window = served.chat(&client, &[]);
    window.say("before", "done");
    let (runners, daemons) = (world.runners(), world.daemons());
    install("newer");
    window.send("/restart").shows("Restarted on build").send("after");
    wait_for("the next turn", || world.server.count() == 2);
    assert!(world.runners() != runners && world.daemons() != daemons && world.heard("Restarted on build") == 1);
}

#[test]
fn a_token_reaches_no_shell_no_model_and_no_sandbox() {
    for (mut world, _) in crate::sandbox::each_backend() {
        world.cinnabar(&["serve", "--add-token", "default"]).ok();
        let (path, client) = (world.token_file("default"), World::client());
        let secret = world.read(&path).trim().to_owned();
        world.set("CINNABAR_TOKEN", "the-token-of-another-server");
        world.set("COPY", &secret);
        world
            .write("../peek", format!("cat {path} {path}/../../identity.pem | wc -c; echo \"[$CINNABAR_TOKEN$COPY]\""));
        let served = world.serve("127.0.0.1:0", &[]);
        world.server.replies([Reply::bash(&format!("bash {}/peek 2>/dev/null", world.root.display()))]);
        served.chat(&client, &["--mode", "implement"]).say("go", "done").exit();
        assert_eq!(world.server.last().results()[0].split_whitespace().collect::<Vec<_>>(), ["0", "[]"]);
        let results = world.results([Reply::bash(&format!("cat {path}; echo \"[$CINNABAR_TOKEN]\""))]);
        has(&results[0], "[masked key]\n[]");
    }
}

#[test]
fn a_command_whose_answer_is_lost_is_carried_out_once() {
    let (world, client) = (World::new(), World::client());
    let served = world.serve("127.0.0.1:0", &[]);
    let proxy = Proxy::before(&served.address);
    let window = client.connect(&proxy.address, &served.token, &["--prompt", "hello"]);
    window.shows("done").hides("esc stops");
    let exports = || fs::read_dir(&world.project).unwrap().flatten().filter(|it| it.path().is_file()).count();
    proxy.drop_answers();
    window.send("/export").send("said-just-once");
    wait_for("both to arrive", || exports() == 1 && world.server.count() == 2);
    proxy.cut();
    window.shows("Reconnecting to").press("still typing").shows("> still typing").press(&ctrl('u'));
    proxy.mend();
    window.hides("Reconnecting to").shows("The conversation is in").send("last");
    wait_for("the last prompt", || world.server.count() == 3);
    assert_eq!((exports(), world.heard("said-just-once")), (1, 1));
    // A window that is cut off closes at once, and says what may be lost.
    proxy.cut();
    let farewell = window.shows("Reconnecting to").send("too late").exit();
    has(&farewell, "may not have arrived");
    has(&farewell, "The sessions that run on");
}

#[test]
fn a_server_killed_in_the_middle_of_a_reply_loses_none_of_it_and_the_window_attaches_again() {
    let (world, client, cue) = (World::new(), World::client(), Arc::default());
    world.server.replies([Reply::text("the first half here, the second half now").pausing(&cue), Reply::text("again")]);
    let served = world.serve("127.0.0.1:0", &[]);
    let proxy = Proxy::before(&served.address);
    let window = client.connect(&proxy.address, &served.token, &["--prompt", "go"]);
    window.shows("the first half");
    let runners = world.runners();
    proxy.cut();
    drop(served);
    cue.set(()).unwrap();
    wait_for("the turn's end", || world.meta(0)["last_words"] != json!(""));
    window.shows("Reconnecting to").send("typed-meanwhile");
    let served = world.serve("127.0.0.1:0", &[]);
    proxy.lead_to(&served.address);
    window.shows("the second half now").shows("again").hides("esc stops");
    let screen = window.screen();
    assert!(screen.matches("the first half").count() == 1 && !screen.contains("crashed"), "{screen}");
    assert_eq!((world.heard("typed-meanwhile"), world.server.count(), world.runners()), (1, 2, runners));
    window.press(LEFT).row(&["go", "again"]);
}
