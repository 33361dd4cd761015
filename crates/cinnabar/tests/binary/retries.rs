//! Providers that fail.

use cinnabar_testkit::{Fault, Limits, Reply};
use serde_json::json;

use crate::world::{CLAUDE, GPT, KEY, World, has};

fn busy(status: u16) -> Reply {
    Reply::error(status, "busy").header("retry-after-ms", "1")
}

#[test]
fn a_refused_key_fails_at_once_and_is_not_printed() {
    let world = World::new();
    world.server.script(|_| Reply::error(401, &format!("bad key {KEY}")));
    let message = world.run(&["--format", "json", "go"]).ends("failed", "auth");
    has(&message, "HTTP 401: bad key [masked key]); check ANTHROPIC_API_KEY");
    assert_eq!(world.server.count(), 1);
    world.run(&["go"]).fails(1, "HTTP 401");
}

#[test]
fn a_server_that_never_recovers_fails_after_visible_waits() {
    let world = World::new();
    world.server.script(|_| busy(500));
    let ran = world.run(&["--format", "rows", "go"]);
    has(&ran.ends("failed", "server"), "after 7 tries");
    let last = ran.rows_of("wait").pop().unwrap();
    assert_eq!([&last["attempt"], &last["of"], &last["http_status"], &last["delay_ms"]], [6, 6, 500, 1]);
}

#[test]
fn a_short_wait_is_honoured_and_a_long_one_ends_with_the_reset_time() {
    let world = World::new();
    world.server.replies([Reply::error(429, "slow down").header("retry-after", "0.2")]);
    let ran = world.run(&["--format", "json", "go"]).ok();
    has(&ran.stderr, "HTTP 429: slow down; retry 1 of 6 in 0.2 s");
    assert!(ran.outcome()["wall_ms"].as_u64() >= Some(200));
    for (wait, reset) in
        [("86400", "it resets at 2"), ("Thu, 01 Jan 2099 00:00:00 GMT", "it resets at 2099-01-01T00:00")]
    {
        world.server.replies([Reply::error(429, "spent").header("retry-after", wait)]);
        has(&world.run(&["--format", "json", "go"]).ends("failed", "rate_limit"), reset);
    }
}

#[test]
fn a_broken_stream_is_retried_and_none_of_it_is_replayed() {
    for world in World::each_dialect() {
        for fault in [Fault::End, Fault::Drop, Fault::Error] {
            let partial = || Reply::text("partial").thinking("unsigned").and_bash("touch ran").fault(fault);
            world.server.replies([partial()]);
            let class = if fault == Fault::Error { "server" } else { "cut" };
            world
                .run(&["--sovereign", "--format", "json", "--config", r#"{"engine":{"retries":0}}"#, "go"])
                .ends("failed", class);
            world.server.replies([partial()]);
            assert_eq!(world.run(&["-c", "again"]).ok().stdout, "done\n");
            assert_eq!((world.server.last().items.len(), world.has("ran")), (2, false));
        }
    }
}

#[test]
fn silence_ends_an_attempt_with_or_without_pings() {
    let world = World::new();
    world.user_settings(json!({"engine": {"idleSeconds": 0.2, "retries": 0}}));
    for fault in [Fault::Hang, Fault::Ping] {
        world.server.replies([Reply::text("one piece").fault(fault)]);
        has(&world.run(&["--format", "json", "go"]).ends("failed", "idle_timeout"), "engine.idleSeconds");
    }
}

#[test]
fn the_backup_serves_when_the_model_is_overloaded_and_only_for_that_turn() {
    let world = World::new();
    world.server.replies([
        Reply::bash("ls").thinking("mine"),
        busy(529),
        busy(529),
        Reply::bash("ls").thinking("theirs"),
    ]);
    let outcome = world.run(&["--format", "json", "--backup-model", GPT, "go"]).ok().outcome();
    assert_eq!(outcome["models"].as_object().unwrap().keys().collect::<Vec<_>>(), [CLAUDE, GPT]);
    has(outcome["notices"][0]["text"].as_str().unwrap(), "so openai/gpt-6.2-sol serves");
    assert_eq!(world.server.last().thoughts(), ["theirs"]);
    world.run(&["-c", "again"]).ok();
    assert_eq!(world.server.last().thoughts(), ["mine"]);
}

#[test]
fn an_unreachable_model_fails_or_falls_back() {
    let mut world = World::new();
    // A socket that is bound and not listening refuses connections, and no one else can take its port.
    let socket = rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &std::net::SocketAddrV4::new(std::net::Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = std::net::SocketAddr::try_from(rustix::net::getsockname(&socket).unwrap()).unwrap();
    world.set("ANTHROPIC_BASE_URL", &format!("http://{address}"));
    world.user_settings(json!({"engine": {"retries": 0}}));
    world.run(&["go"]).fails(1, &format!("cannot reach http://{address}"));
    world.user_settings(json!({"engine": {"retries": 0, "backups": ["unheard-of", GPT]}}));
    has(&world.run(&["go"]).ok().stderr, "a backup model is passed over");
}

#[test]
fn an_overflow_is_not_retried_and_says_what_to_do() {
    let world = World::new();
    world.server.limit(Limits { window_tokens: 100, ..Limits::default() });
    has(&world.run(&["--format", "json", "go"]).ends("failed", "context_overflow"), "larger window");
    assert_eq!(world.server.take_refusals().len(), 1);
}

#[test]
fn a_reply_that_runs_out_of_tokens_goes_on_a_few_times() {
    for world in World::each_dialect() {
        world.server.replies([Reply::text("first ha").out_of_tokens(), Reply::text("lf")]);
        assert_eq!(world.run(&["go"]).ok().stdout, "first half\n");
        world.server.script(|_| Reply::text("a").out_of_tokens());
        let ran = world.run(&["--format", "json", "go"]);
        ran.ends("failed", "output_limit");
        assert_eq!(ran.outcome()["answer"], "aaaa");
    }
}

#[test]
fn a_model_that_declines_has_none_of_its_calls_run() {
    for world in World::each_dialect() {
        world.server.replies([Reply::bash("touch ran").declined()]);
        world.run(&["--sovereign", "--format", "json", "go"]).ends("failed", "model");
        world.run(&["-c", "again"]).ok();
        assert!(!world.has("ran"));
    }
}
