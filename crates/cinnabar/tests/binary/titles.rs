//! Titles, and a session that has a screen: its commands mid-turn, and its pages.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use cinnabar_os::{Clock, Env, Home};
use cinnabar_protocol::{
    Kind, Row, SessionId, Status,
    chat::Item,
    host::{PermissionAnswer, PermissionRequest, SessionApplied},
};
use cinnabar_runner::{Launch, Runner, Session, history};
use cinnabar_session::store::Store;
use cinnabar_store::FileStore;
use cinnabar_testkit::{Fault, Reply, wait_for};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{
    host::Host,
    world::{World, has},
};

const SMALL: &str = "anthropic/claude-haiku-5-5";

fn with_slot(model: &str) -> World {
    let world = World::new();
    world.user_settings(json!({"models": {"slots": {"title": model}}}));
    world
}

fn say(host: &mut Host, text: &str) -> Value {
    host.add(text, "later");
    host.row("outcome")
}

fn is_logged(world: &World, part: &str) -> bool {
    std::fs::read_to_string(world.log()).unwrap().contains(part)
}

#[test]
fn a_title_is_written_once_after_the_second_reply_and_counted_apart() {
    let world = with_slot(SMALL);
    world.server.title(Reply::text("Title: \"Mend the parser.\"\nI hope that helps."));
    let mut host = Host::connect(&world, &[], json!({}));
    say(&mut host, "/nonesuch one");
    say(&mut host, "/cost");
    let outcome = say(&mut host, "two");
    assert_eq!((&outcome["steps"], outcome["models"].get(SMALL)), (&json!(1), None));
    wait_for("the title", || is_logged(&world, "title_written"));
    say(&mut host, "three");
    assert_eq!(say(&mut host, "/title")["answer"], "The title is `Mend the parser`. A model wrote it.");
    host.close().ok();
    world.run(&["-r", "mend the parser", "four"]).ok();
    let cost = world.run(&["-c", "/cost"]).ok().stdout;
    ["in 4 steps", "Titles, apart from that: $0.0"].into_iter().for_each(|part| has(&cost, part));
    let [request] = &world.server.titles()[..] else { panic!("there was not one request") };
    assert_eq!(request.said(), ["<prompt>\none\n</prompt>\n<prompt>\ntwo\n</prompt>\n"]);
    assert!(request.tools().is_empty());
    world.assert_requests_only_grew();
}

#[test]
fn a_slow_title_delays_nothing_and_yields_to_the_users() {
    let (world, cue) = (with_slot(SMALL), Arc::new(OnceLock::new()));
    world.server.title(Reply::text("Late").after(&cue));
    for (asked, flags) in [(1, &[][..]), (2, &["-c"])] {
        let mut host = Host::connect(&world, flags, json!({}));
        for number in 0..3 {
            say(&mut host, &format!("prompt {asked}.{number}"));
        }
        wait_for("the request", || world.server.titles().len() == asked);
        if asked == 2 {
            say(&mut host, "/title Mine");
            cue.set(()).unwrap();
            wait_for("the answer", || is_logged(&world, "title_written"));
        }
        host.close().ok();
    }
    has(&world.run(&["-c", "/title"]).ok().stdout, "`Mine`. You set it.");
}

#[test]
fn a_headless_session_gets_a_title_only_on_request() {
    for world in World::each_dialect() {
        let mut host = Host::connect(&world, &[], json!({}));
        for text in ["one", "two", "three", "/rename Mine"] {
            say(&mut host, text);
        }
        host.close().ok();
        assert!(world.server.titles().is_empty());
        world.run(&["-c", "/title auto"]).fails(1, "wrote no title");
        world.server.title(Reply::text("Asked for"));
        has(&world.run(&["-c", "/title auto"]).ok().stdout, "is now `Asked for`");
        assert!(world.cinnabar(&["sessions", "list"]).ok().stdout.ends_with("  Asked for\n"));
        assert_ne!(world.server.titles()[0].body["model"], world.server.last().body["model"]);
    }
}

#[test]
fn with_the_slot_off_or_no_small_model_none_is_asked() {
    for (world, model) in [(with_slot("off"), SMALL), (World::new(), "ollama/local")] {
        world.run(&["--model", model, "one"]).ok();
        world.run(&["-c", "two"]).ok();
        world.run(&["-c", "/title auto"]).fails(1, "models.slots.title");
        assert!(world.server.titles().is_empty());
    }
}

/// Stands in for a window, which calls the session directly.
struct Screen;

#[async_trait]
impl cinnabar_runner::Host for Screen {
    fn emit(&self, _: SessionId, _: Option<u32>, _: Row) {}

    fn wants_deltas(&self) -> bool {
        false
    }

    async fn drained(&self) {}

    fn can_answer(&self) -> bool {
        false
    }

    fn has_clock(&self) -> bool {
        false
    }

    async fn ask(&self, _: &PermissionRequest, _: Option<cinnabar_protocol::chat::Patch>) -> Option<PermissionAnswer> {
        None
    }

    fn applied(&self, change: SessionApplied) {
        panic!("no request asked for {change:?}");
    }
}

async fn at_a_screen(world: &World) -> (Runner, Arc<Session>, Arc<dyn Store>) {
    let env: Env = world.env.iter().collect();
    let home = Home::locate(&env).unwrap();
    let store: Arc<dyn Store> = Arc::new(FileStore::new(home.sessions.clone()));
    let (folder, clock) = (world.project.clone(), Clock::SYSTEM);
    let around = cinnabar_runner::World { env, home, folder, clock, store: Arc::clone(&store), manual: &[] };
    let launch = Launch { kind: Kind::Oculus, commands: true, ..Launch::default() };
    let runner =
        Runner::open(&launch, &around, Arc::new(Screen), CancellationToken::new(), &mut Vec::new()).await.unwrap();
    let session = Arc::clone(runner.session());
    (runner, session, store)
}

async fn send(session: &Session, text: &str) {
    let row = serde_json::from_value(json!({"type": "prompt", "content": text, "priority": "later"}));
    session.add(row.unwrap()).await.unwrap();
}

async fn until(condition: impl FnMut() -> bool + Send + 'static) {
    tokio::task::spawn_blocking(|| wait_for("a condition", condition)).await.unwrap();
}

/// Every item, and how many pages held them.
async fn shown(store: &dyn Store, id: SessionId) -> (Vec<Item>, usize) {
    let (mut items, mut pages, mut before) = (Vec::new(), 0, None);
    while pages == 0 || before.is_some() {
        let page = history::page(store, id, before).await.unwrap();
        assert!(serde_json::to_vec(&page).unwrap().len() < 32 << 20);
        items.splice(..0, page.items.into_iter().map(|logged| logged.item));
        (pages, before) = (pages + 1, page.earlier);
    }
    (items, pages)
}

#[tokio::test]
async fn a_clear_mid_turn_comes_after_that_turn_and_before_the_next() {
    let world = Arc::new(World::new());
    world.server.replies([Reply::text("never").fault(Fault::Hang)]);
    let (mut runner, session, store) = at_a_screen(&world).await;
    send(&session, "first").await;
    send(&session, "second").await;
    let turns = tokio::spawn(async move { [runner.next_turn().await.unwrap().1, runner.next_turn().await.unwrap().1] });
    let watched = Arc::clone(&world);
    until(move || watched.server.count() == 1).await;
    session.command("/model gpt-6.2-sol").await.unwrap();
    let (items, _) = shown(&*store, session.id()).await;
    assert!(matches!(&items[1], Item::Command { text, failed: false, .. } if text.contains("once this turn ends")));

    session.command("/clear here").await.unwrap();
    assert_eq!(turns.await.unwrap().map(|outcome| outcome.status), [Status::Interrupted, Status::Completed]);
    let request = world.server.last();
    assert_eq!((request.said(), &request.body["model"]), (vec!["second"], &json!("gpt-6.2-sol")));
    let (items, _) = shown(&*store, session.id()).await;
    let prompts: Vec<&Item> = items.iter().filter(|item| matches!(item, Item::Prompt { .. })).collect();
    assert_eq!(prompts, [&Item::Prompt { text: "second".into(), images: 0 }]);
}

#[tokio::test]
async fn a_session_at_a_screen_is_titled_and_can_be_read_and_named_once_parked() {
    let world = Arc::new(World::new());
    world.server.title(Reply::text("Written"));
    world.server.replies([Reply::text("long ".repeat(240_000)), Reply::text("done"), Reply::error(402, "no credit")]);
    let (mut runner, session, store) = at_a_screen(&world).await;
    for text in ["/init", "two", "three"] {
        send(&session, text).await;
        runner.next_turn().await.unwrap();
    }
    let watched = Arc::clone(&world);
    until(move || is_logged(&watched, "\"title\":\"Written\"")).await;
    runner.close().await;

    let (items, pages) = shown(&*store, session.id()).await;
    assert_eq!((&items[0], pages), (&Item::Prompt { text: "/init".into(), images: 0 }, 2));
    assert!(matches!(&items[1], Item::Text { text } if text.contains("bytes left out")));
    let Some(Item::TurnEnded { error: Some(error), .. }) = items.last() else { panic!("the last turn did not fail") };
    assert!(error.contains("no credit") && !error.contains(" -"), "{error}");

    history::retitle(&*store, session.id(), " My\nname ", Clock::SYSTEM).await.unwrap();
    has(&world.run(&["-r", "my name", "/title"]).ok().stdout, "`My name`. You set it.");
    let log = std::fs::read_to_string(world.log()).unwrap();
    std::fs::write(world.log(), log.replace("\"three\"", "\"3\"")).unwrap();
    let (items, _) = shown(&*store, session.id()).await;
    assert!(items.iter().any(|item| matches!(item, Item::Notice { text, .. } if text.contains("2 damaged records"))));
}
