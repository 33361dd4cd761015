//! The hub against a scripted HTTP server. Stdio needs the reaper, so the binary's tests cover it.

mod mock;
mod schemas;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use cinnabar_session::mcp::ServerSpec;
use mock::{Mock, soon, tools};
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

use crate::{Elicitation, ElicitationAnswer, ElicitationKind, Elicitor, Hub, HubOptions, McpOutput, ServerState};

const KEY: &str = "key-0123456789abcdef";
const LONG: Duration = Duration::from_secs(20);

struct Rig {
    hub: Hub,
    mock: Mock,
    secrets: Arc<Mutex<Vec<String>>>,
    questions: mpsc::UnboundedReceiver<Question>,
    _state: tempfile::TempDir,
}

type Question = (Elicitation, oneshot::Sender<ElicitationAnswer>);

struct User(mpsc::UnboundedSender<Question>);

#[async_trait::async_trait]
impl Elicitor for User {
    async fn elicit(&self, request: Elicitation) -> ElicitationAnswer {
        let (sender, answer) = oneshot::channel();
        self.0.send((request, sender)).unwrap();
        answer.await.unwrap()
    }

    fn completed(&self, _: &str, _: &str) {}
}

impl Rig {
    async fn start(env: &[(&str, &str)]) -> Self {
        let (mock, state, secrets) =
            (Mock::start().await, tempfile::tempdir().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let headers = [("Authorization".to_owned(), format!("Bearer {KEY}"))].into();
        let ((user, questions), seen) = (mpsc::unbounded_channel(), secrets.clone());
        let options = HubOptions {
            env: env.iter().copied().collect(),
            folder: state.path().to_owned(),
            state: state.path().to_owned(),
            on_secret: Arc::new(move |secret| seen.lock().unwrap().push(secret.to_owned())),
            elicitor: Some(Arc::new(User(user))),
        };
        let hub = Hub::start([("s".to_owned(), ServerSpec::Http { url: mock.url.clone(), headers })].into(), options);
        Self { hub, mock, secrets, questions, _state: state }
    }

    async fn greeted() -> Self {
        let mut rig = Self::start(&[]).await;
        rig.mock.greet(json!({ "tools": {} })).await;
        rig
    }

    /// Connected, with the one tool `t`.
    async fn ready(env: &[(&str, &str)]) -> Self {
        let mut rig = Self::start(env).await;
        rig.mock.greet(json!({ "tools": {} })).await;
        rig.mock.offer(&["t"]).await;
        rig.hub.settled(LONG).await;
        rig
    }

    async fn names(&self) -> Vec<String> {
        self.hub.settled(LONG).await;
        self.hub.tools().into_iter().map(|tool| tool.name).collect()
    }

    fn call(&self, tool: &str, input: Value) -> Call {
        let (hub, name, cancel) = (self.hub.clone(), format!("mcp__s__{tool}"), CancellationToken::new());
        let ((sender, progress), token) = (mpsc::unbounded_channel(), cancel.clone());
        let report = Arc::new(move |progress| sender.send(progress).unwrap());
        let task =
            tokio::spawn(async move { hub.call(&name, input.as_object().unwrap().clone(), report, token).await });
        Call { task, cancel, progress }
    }
}

struct Call {
    task: JoinHandle<anyhow::Result<McpOutput>>,
    cancel: CancellationToken,
    progress: mpsc::UnboundedReceiver<crate::Progress>,
}

impl Call {
    async fn output(self) -> McpOutput {
        soon(self.task).await.unwrap().unwrap()
    }

    async fn fails(self, reason: &str) {
        let error = soon(self.task).await.unwrap().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

fn is_cancellation(message: &Value) -> bool {
    message["method"] == "notifications/cancelled"
}

#[tokio::test]
async fn a_tool_that_providers_cannot_take_is_adapted_or_left_out_by_name_and_the_rest_work() {
    let (mut rig, long) = (Rig::greeted().await, "x".repeat(80));
    let object = |name: &str| json!({ "type": "object", "properties": { name: { "type": "string" } } });
    rig.mock.next("tools/list").await.answer(json!({ "tools": [
        { "name": "plain", "inputSchema": object("a"), "annotations": { "readOnlyHint": true } },
        { "name": "refs", "inputSchema": { "$ref": "#/$defs/In", "$defs": { "In": object("a") } } },
        { "name": "union", "inputSchema": { "oneOf": [object("a"), object("b")] } },
        { "name": long, "inputSchema": object("a") },
        { "name": "dangling", "inputSchema": { "$ref": "#/$defs/Nothing" } },
        { "name": "malformed", "inputSchema": 7 },
    ] }));
    assert_eq!(rig.names().await, ["plain", "refs", "union", &long]);
    let (tools, error) = (rig.hub.tools(), rig.hub.status().remove(0).error.unwrap());
    assert!(error.contains("dangling is left out") && error.contains("malformed is left out"), "{error}");
    assert_eq!((&tools[1].schema, tools[0].read_only, tools[1].read_only), (&object("a"), true, false));
    assert_eq!(tools[3].registered_as.len(), 64);
    let call = rig.call(tools[3].registered_as.strip_prefix("mcp__s__").unwrap(), json!({ "a": "1" }));
    let request = rig.mock.next("tools/call").await;
    assert_eq!(request.message["params"]["name"], long);
    assert_eq!(request.message["params"]["arguments"], json!({ "a": "1" }));
    request.say("done");
    assert_eq!(call.output().await.text, "done");
}

#[tokio::test]
async fn a_silent_server_blocks_nothing_and_its_calls_fail_within_a_deadline() {
    let rig = Rig::start(&[("CINNABAR_MCP_CONNECT_TIMEOUT_MS", "100")]).await;
    assert_eq!(rig.hub.status()[0].state, ServerState::Pending);
    assert!(rig.hub.may_offer("mcp__s__t") && !rig.hub.may_offer("mcp__other__t"));
    rig.call("t", json!({})).fails("no answer within 100ms").await;
    assert_eq!(rig.hub.status()[0].state, ServerState::Failed);
    assert!(!rig.hub.may_offer("mcp__s__t"));
}

#[tokio::test]
async fn a_server_that_dies_during_a_call_fails_it_and_the_next_call_works() {
    let mut rig = Rig::ready(&[]).await;
    let call = rig.call("t", json!({}));
    drop(rig.mock.next("tools/call").await);
    call.fails("The MCP server s failed the call").await;
    let call = rig.call("t", json!({}));
    rig.mock.next("tools/call").await.say("back");
    assert_eq!(call.output().await.text, "back");
}

#[tokio::test]
async fn a_server_that_has_gone_is_shown_as_failed_and_keeps_its_tools() {
    let mut rig = Rig::ready(&[]).await;
    rig.mock.stop().await;
    rig.call("t", json!({})).fails("Nothing was run").await;
    assert_eq!((rig.hub.status()[0].state, rig.hub.tools().len()), (ServerState::Failed, 1));
}

#[tokio::test]
async fn all_pages_are_read_and_a_repeating_cursor_ends_the_loop() {
    let mut rig = Rig::greeted().await;
    for (asked, name, next) in [(Value::Null, "a", "2"), (json!("2"), "b", "3"), (json!("3"), "b", "2")] {
        let request = rig.mock.next("tools/list").await;
        assert_eq!(request.message["params"]["cursor"], asked);
        request.answer(json!({ "tools": tools(&[name]), "nextCursor": next }));
    }
    assert_eq!(rig.names().await, ["a", "b"]);
}

#[tokio::test]
async fn a_call_waits_for_a_server_that_is_connecting_and_carries_its_headers() {
    let mut rig = Rig::start(&[]).await;
    assert!(rig.secrets.lock().unwrap().contains(&KEY.to_owned()));
    let call = rig.call("t", json!({}));
    rig.mock.greet(json!({ "tools": {} })).await;
    rig.mock.offer(&["t"]).await;
    let large = "x".repeat(10 << 20);
    rig.mock.next("tools/call").await.answer(json!({ "isError": true, "content": [
        { "type": "text", "text": large },
        { "type": "image", "mimeType": "image/png", "data": "AQID" },
    ] }));
    assert!(call.output().await == McpOutput { text: large, images: vec![vec![1, 2, 3]], is_error: true });
    let head = rig.mock.hears(Value::is_string).await.to_string();
    assert!(head.contains(&format!("authorization: Bearer {KEY}")) && !head.contains("origin:"), "{head}");
}

#[tokio::test]
async fn progress_arrives_and_cancellation_reaches_the_server_even_at_closing() {
    let mut rig = Rig::ready(&[]).await;
    let mut call = rig.call("t", json!({}));
    let request = rig.mock.next("tools/call").await;
    let params =
        json!({ "progressToken": request.message["params"]["_meta"]["progressToken"], "progress": 1, "total": 4 });
    request.send(json!({ "method": "notifications/progress", "params": params }));
    assert_eq!(soon(call.progress.recv()).await.unwrap().total, Some(4.0));
    call.cancel.cancel();
    call.fails("cancelled").await;
    rig.hub.close().await;
    assert_eq!(rig.mock.hears(is_cancellation).await["params"]["requestId"], request.message["id"]);
}

#[tokio::test]
async fn the_deadline_cancels_a_call_but_not_while_a_question_is_open() {
    let env = [("CINNABAR_MCP_CALL_TIMEOUT_MS", "1000")];
    let mut rig = Rig::ready(&env).await;
    let call = rig.call("t", json!({}));
    let request = rig.mock.next("tools/call").await;
    let schema = json!({ "type": "object", "properties": { "name": { "type": "string" } } });
    let params = json!({ "message": "Who?", "requestedSchema": schema });
    request.send(json!({ "id": "q", "method": "elicitation/create", "params": params }));
    let (question, answer) = soon(rig.questions.recv()).await.unwrap();
    assert_eq!((&question.message[..], question.kind), ("Who?", ElicitationKind::Form { schema }));
    // A second hub with the same deadline is the clock: once its later call has timed out, so would this one have.
    let mut clock = Rig::ready(&env).await;
    let late = clock.call("t", json!({}));
    let _unanswered = clock.mock.next("tools/call").await;
    late.fails("no answer within 1s").await;
    assert!(!call.task.is_finished());
    answer.send(ElicitationAnswer::Accept(json!({ "name": "Ada" }).as_object().cloned())).unwrap();
    let heard = rig.mock.hears(|message| message["id"] == "q").await;
    assert_eq!(heard["result"], json!({ "action": "accept", "content": { "name": "Ada" } }));
    call.fails("no answer within 1s").await;
    rig.mock.hears(is_cancellation).await;
}

#[tokio::test]
async fn a_question_is_withdrawn_when_its_call_is_cancelled() {
    let mut rig = Rig::ready(&[]).await;
    let call = rig.call("t", json!({}));
    let request = rig.mock.next("tools/call").await;
    let params = json!({ "mode": "url", "message": "Visit", "url": rig.mock.url, "elicitationId": "e" });
    request.send(json!({ "id": "q", "method": "elicitation/create", "params": params }));
    let (question, mut answer) = soon(rig.questions.recv()).await.unwrap();
    assert_eq!(question.kind, ElicitationKind::Url { url: rig.mock.url.clone(), elicitation_id: "e".to_owned() });
    call.cancel.cancel();
    soon(answer.closed()).await;
}

#[tokio::test]
async fn a_list_change_counts_only_if_the_tools_differ() {
    let mut rig = Rig::greeted().await;
    rig.mock.offer(&["a", "b"]).await;
    assert_eq!(rig.names().await, ["a", "b"]);
    let (before, _call) = (rig.hub.revision(), rig.call("a", json!({})));
    let request = rig.mock.next("tools/call").await;
    for names in [&["b", "a"][..], &["c", "a"]] {
        request.send(json!({ "method": "notifications/tools/list_changed" }));
        rig.mock.offer(names).await;
    }
    soon(rig.hub.shared.until(|_| rig.hub.may_offer("mcp__s__c"))).await;
    assert_eq!((rig.hub.revision(), rig.names().await), (before + 1, vec!["a".to_owned(), "c".to_owned()]));
    rig.call("b", json!({})).fails("does not offer mcp__s__b").await;
}

#[tokio::test]
async fn resources_are_listed_and_read_through_tools() {
    let mut rig = Rig::start(&[]).await;
    rig.mock.greet(json!({ "resources": {} })).await;
    let refuse = |request: mock::Request| {
        request.send(json!({ "id": request.message["id"], "error": { "code": -32601, "message": "no" } }));
    };
    refuse(rig.mock.next("tools/list").await);
    assert_eq!(rig.names().await, ["list_resources", "read_resource"]);
    let call = rig.call("list_resources", json!({}));
    rig.mock.next("resources/list").await.answer(json!({ "resources": [{ "uri": "note://a", "name": "A" }] }));
    refuse(rig.mock.next("resources/templates/list").await);
    assert_eq!(call.output().await.text, "note://a | A");
    let call = rig.call("read_resource", json!({ "uri": "note://a" }));
    rig.mock.next("resources/read").await.answer(json!({ "contents": [{ "uri": "note://a", "text": "hello" }] }));
    assert_eq!(call.output().await.text, "hello");
}

#[tokio::test]
async fn a_server_is_switched_off_and_on() {
    let mut rig = Rig::ready(&[]).await;
    let change = rig.hub.set_enabled(&["typo".to_owned()]).await;
    assert_eq!(
        (change.disconnected, change.errors.into_keys().collect()),
        (vec!["s".to_owned()], vec!["typo".to_owned()])
    );
    assert_eq!((rig.hub.tools().len(), rig.hub.status()[0].state), (0, ServerState::Disabled));
    rig.call("t", json!({})).fails("switched off").await;
    let serve = async {
        rig.mock.greet(json!({ "tools": {} })).await;
        rig.mock.offer(&["t"]).await;
    };
    let names = ["s".to_owned()];
    assert_eq!(tokio::join!(rig.hub.set_enabled(&names), serve).0.connected, names);
    assert_eq!(rig.names().await, ["t"]);
}
