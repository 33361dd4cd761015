//! Choosing a model, and what each provider is sent.

use cinnabar_testkit::{Dialect, Reply, Request};
use serde_json::{Value, json};

use crate::world::{CLAUDE, GEMINI, GPT, KEY, World, has};

fn request(world: &World, flags: &[&str]) -> Request {
    world.run(&[flags, &["--", "go"]].concat()).ok();
    world.server.last()
}

fn json_page(value: Value) -> Reply {
    Reply::plain(200, "application/json", value.to_string())
}

#[test]
fn with_no_model_named_settings_come_first_then_a_key_then_a_local_server() {
    let mut world = World::new();
    world.env.retain(|name, _| name != "CINNABAR_MODEL" && !name.ends_with("_API_KEY"));
    world.run(&["go"]).fails(1, "set one of ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY");
    world.run(&["--model", GPT, "go"]).fails(1, "needs a key; set OPENAI_API_KEY");
    world.run(&["--model", GPT, "--format", "json", "go"]).ends("failed", "auth");
    assert_eq!(world.ids().len(), 0);
    world.server.page("/lmstudio/v1/models", json_page(json!({"data": [{"id": "text-embed"}, {"id": "org/coder"}]})));
    assert_eq!(request(&world, &[]).body["model"], "org/coder");
    world.set("DEEPSEEK_API_KEY", KEY);
    assert_eq!(request(&world, &[]).body["model"], "deepseek-v4-pro");
    world.user_settings(json!({"engine": {"model": "deepseek-flash"}}));
    assert_eq!(request(&world, &[]).body["model"], "deepseek-flash");
    world.set("MERCURY_MODEL", "deepseek/unlisted");
    assert_eq!(request(&world, &[]).body["model"], "unlisted");
}

#[test]
fn effort_and_reasoning_take_each_providers_form() {
    let world = World::new();
    let check = |model, flags: &[&str], expected: Value| {
        let body = request(&world, &[&["--model", model], flags].concat()).body;
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&body[key], value, "{key} for {model} {flags:?}");
        }
    };
    let (adaptive, off, max) =
        (json!({"type": "adaptive", "display": "summarized"}), ["--reasoning-mode", "disabled"], ["--effort", "MAX"]);
    check(CLAUDE, &max, json!({"thinking": adaptive, "output_config": {"effort": "max"}, "max_tokens": 128_000}));
    check(CLAUDE, &off, json!({"thinking": adaptive}));
    check("claude-sonnet-4-6", &off, json!({"thinking": {"type": "disabled"}}));
    check(
        "claude-haiku-4-5",
        &["--effort", "low"],
        json!({"thinking": {"type": "enabled", "budget_tokens": 2048}, "output_config": null}),
    );
    check("anthropic/unlisted", &[], json!({"thinking": null, "max_tokens": 32_000}));
    check(
        GPT,
        &max,
        json!({"reasoning": {"effort": "max", "summary": "auto"}, "include": ["reasoning.encrypted_content"]}),
    );
    check("gpt-6-luna", &off, json!({"reasoning": {"effort": "none"}}));
    check("gpt-4.1", &max, json!({"reasoning": null}));
    check(GEMINI, &max, json!({"reasoning_effort": "high", "stream_options": {"include_usage": true}}));
    check("deepseek-flash", &off, json!({"thinking": {"type": "disabled"}}));
    check("openrouter/a/b", &max, json!({"model": "a/b", "reasoning": {"effort": "max"}, "max_tokens": null}));
    check("vllm/m", &off, json!({"chat_template_kwargs": {"enable_thinking": false}}));
    has(&world.run(&["--model", GEMINI, "--effort", "max", "go"]).stderr, "has no max effort, so it uses high");
}

#[test]
fn keys_and_previews_go_in_each_providers_headers() {
    let mut world = World::new();
    world.set("OPENAI_ORG_ID", "org");
    let headers = request(&world, &["--provider-preview", "a,b", "c"]).headers;
    assert_eq!((&headers["x-api-key"][..], &headers["anthropic-beta"][..]), (KEY, "a,b,c"));
    let sent = request(&world, &["--model", GPT]);
    assert_eq!(
        (&sent.headers["authorization"], &sent.headers["openai-organization"][..]),
        (&format!("Bearer {KEY}"), "org")
    );
    assert_eq!(sent.body["prompt_cache_key"], world.ids()[1]);
    world.env.remove("ANTHROPIC_API_KEY");
    world.set("ANTHROPIC_AUTH_TOKEN", "token\r\n");
    assert_eq!(request(&world, &[]).headers["authorization"], "Bearer token");
}

#[test]
fn cache_marks_cover_the_tools_the_system_prompt_and_the_last_two_requests() {
    let world = World::new();
    world.results([Reply::bash("ls"), Reply::bash("pwd"), Reply::bash("id")]);
    let body = world.server.last().body;
    let is_marked =
        |blocks: &Value| blocks.as_array().unwrap().last().unwrap()["cache_control"] == json!({"type": "ephemeral"});
    let marked: Vec<bool> =
        body["messages"].as_array().unwrap().iter().map(|message| is_marked(&message["content"])).collect();
    assert!(is_marked(&body["tools"]) && is_marked(&body["system"]));
    assert_eq!(marked, [false, false, false, false, true, false, true]);
    let routed = request(&world, &["--model", "openrouter/anthropic/claude-sonnet-5.6"]).body;
    assert!(is_marked(&routed["messages"][0]["content"]) && is_marked(&routed["messages"][1]["content"]));
    assert!(!request(&world, &["--model", "openrouter/other/model"]).body.to_string().contains("cache_control"));
}

#[test]
fn deepseek_gets_a_reasoning_field_on_every_assistant_message() {
    let world = World::new();
    world.results_with(&["--model", "deepseek-flash"], [Reply::bash("ls").thinking("hm"), Reply::bash("pwd")]);
    let messages = &world.server.last().body["messages"];
    assert_eq!([&messages[2]["reasoning_content"], &messages[4]["reasoning_content"]], ["hm", ""]);
}

#[test]
fn an_unknown_price_is_unknown_until_settings_give_one() {
    let world = World::new();
    world.server.script(|_| Reply::text("done").input_tokens(1_000_000));
    let cost = |model| {
        world.run(&["--format", "json", "--model", model, "go"]).ok().outcome().get("cost_usd").and_then(Value::as_f64)
    };
    assert_eq!(cost("openai/unlisted"), None);
    assert_eq!(cost(GPT), Some(((500_000.0 * 2.0 + 500_000.0 * 0.1) * 2.0 + 10.0 * 10.0 * 1.5) / 1e6));
    world.user_settings(
        json!({"models": {"unlisted": {"prices": {"input": 3, "output": 0}}, GPT: {"maxOutputTokens": 99}}}),
    );
    assert_eq!(cost("openai/unlisted"), Some(3.0));
    assert_eq!(request(&world, &["--model", GPT]).body["max_output_tokens"], 99);
}

#[test]
fn users_add_providers_of_their_own() {
    let world = World::new();
    world.write("../key", "from-a-command-0123\n");
    let provider = json!({
        "baseUrl": format!("{}/own", world.server.url),
        "dialect": "responses",
        "headers": {"X-Team": "blue"},
        "keyCommand": "echo noise >&2; cat ../key",
        "models": {"big": {"maxOutputTokens": 500}},
    });
    world.user_settings(json!({"compatProvider": {"own": provider, "lost": {"baseUrl": world.server.url, "keyCommand": "exit 3"}, "bad": {}}}));
    assert_eq!(world.results_with(&["--sovereign", "--model", "big"], [Reply::bash("cat ../key")]), ["[masked key]"]);
    let sent = world.server.last();
    assert_eq!(
        (&sent.path[..], sent.dialect, &sent.body["max_output_tokens"]),
        ("/own/responses", Some(Dialect::Responses), &json!(500))
    );
    assert_eq!(
        (&sent.headers["authorization"][..], &sent.headers["x-team"][..]),
        ("Bearer from-a-command-0123", "blue")
    );
    world.run(&["--model", "lost/m", "go"]).fails(1, "gave no key (exit code 3)");
    world.run(&["--model", "bad/m", "go"]).fails(1, "compatProvider.bad.baseUrl must be an http or https URL");
}

#[test]
fn a_server_that_drops_input_is_noticed() {
    let (world, long) = (World::new(), "word ".repeat(12_000));
    world.server.replies([Reply::text("done").input_tokens(2000)]);
    has(&world.run(&["--model", "ollama/m", &long]).ok().stderr, "read 2000 tokens of about 1");
    let loaded =
        json!({"models": [{"name": "other", "context_length": 99_999}, {"name": "m:latest", "context_length": 4096}]});
    world.server.page("/ollama/api/ps", json_page(loaded));
    has(&world.run(&["--model", "ollama/m", &long]).ok().stderr, "has a window of 4096 tokens");
    assert_eq!(world.run(&["--model", "ollama/m", "short"]).ok().stderr, "");
}
