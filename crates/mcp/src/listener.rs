//! What a server sends of its own accord: progress, changes and questions.

use std::{collections::HashMap, sync::Arc, time::Duration};

use rmcp::{
    ClientHandler, ErrorData, RoleClient,
    model::{
        ClientConfig, CustomNotification, CustomRequest, CustomResult, ElicitRequestParams, ElicitResult, ErrorCode,
        ProgressNotificationParam, ProgressToken, ProtocolVersion,
    },
    service::{NotificationContext, RequestContext},
};
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use crate::{Elicitation, ElicitationAnswer, Elicitor};

/// How many questions a server may have open at once.
const MAX_QUESTIONS: usize = 16;

#[derive(Debug, Clone, PartialEq)]
pub struct Progress {
    pub progress: f64,
    pub total: Option<f64>,
    pub message: Option<String>,
}

pub type OnProgress = Arc<dyn Fn(Progress) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Listener(Arc<Inner>);

struct Inner {
    server: String,
    elicitor: Option<Arc<dyn Elicitor>>,
    tools_changed: Notify,
    /// The requests that wait for an answer.
    requests: watch::Sender<HashMap<ProgressToken, Watcher>>,
    /// Each open question holds a receiver.
    questions: watch::Sender<()>,
    /// Told whenever a question closes.
    answered: Notify,
}

#[derive(Clone)]
struct Watcher {
    progress: Option<OnProgress>,
    moved: Arc<Notify>,
}

/// One request's claim on its progress.
pub(crate) struct Watched<'a> {
    inner: &'a Inner,
    token: ProgressToken,
    moved: Arc<Notify>,
}

impl Listener {
    pub fn new(server: &str, elicitor: Option<Arc<dyn Elicitor>>) -> Self {
        Self(Arc::new(Inner {
            server: server.to_owned(),
            elicitor,
            tools_changed: Notify::new(),
            requests: watch::Sender::default(),
            questions: watch::Sender::default(),
            answered: Notify::new(),
        }))
    }

    pub async fn tools_changed(&self) {
        self.0.tools_changed.notified().await;
    }

    pub fn watch(&self, token: ProgressToken, progress: Option<OnProgress>) -> Watched<'_> {
        let moved = Arc::new(Notify::new());
        let watcher = Watcher { progress, moved: moved.clone() };
        self.0.requests.send_modify(|requests| drop(requests.insert(token.clone(), watcher)));
        Watched { inner: &self.0, token, moved }
    }

    async fn ask(&self, params: &Value, context: RequestContext<RoleClient>) -> Result<Value, ErrorData> {
        let inner = &self.0;
        let request = Elicitation::parse(&inner.server, params)
            .ok_or_else(|| ErrorData::invalid_params("this is not an elicitation", None))?;
        let Some(elicitor) = inner.elicitor.as_ref().filter(|_| inner.questions.receiver_count() < MAX_QUESTIONS)
        else {
            return Ok(ElicitationAnswer::Decline.into_result());
        };
        let open = inner.questions.subscribe();
        // A question does not say which call it serves, but it is moot once all that were under way have ended.
        let mut requests = inner.requests.subscribe();
        let causes: Vec<_> = requests.borrow().keys().cloned().collect();
        let moot = async { drop(requests.wait_for(|now| !causes.iter().any(|cause| now.contains_key(cause))).await) };
        let answer = tokio::select! {
            answer = elicitor.elicit(request) => answer,
            () = context.ct.cancelled() => ElicitationAnswer::Cancel,
            () = moot, if !causes.is_empty() => ElicitationAnswer::Cancel,
        };
        drop(open);
        inner.answered.notify_waiters();
        Ok(answer.into_result())
    }
}

impl Watched<'_> {
    /// Ends when `patience` has passed with no progress and no question open.
    pub async fn silence(&self, patience: Duration) {
        loop {
            let sign_of_life = async {
                tokio::select! {
                    () = self.moved.notified() => {}
                    () = self.inner.answered.notified() => {}
                }
            };
            if timeout(patience, sign_of_life).await.is_err() && self.inner.questions.is_closed() {
                return;
            }
        }
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        self.inner.requests.send_modify(|requests| drop(requests.remove(&self.token)));
    }
}

fn internal(error: serde_json::Error) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let config = json!({
            "protocolVersion": ProtocolVersion::LATEST_WITH_INITIALIZE,
            "capabilities": { "elicitation": { "form": {}, "url": {} } },
            "clientInfo": { "name": "cinnabar", "version": env!("CARGO_PKG_VERSION") },
        });
        serde_json::from_value(config).expect("every test's handshake parses this")
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let answer = self.ask(&serde_json::to_value(request).map_err(internal)?, context).await?;
        serde_json::from_value(answer).map_err(internal)
    }

    /// A form that goes beyond the protocol's subset of JSON Schema arrives here.
    async fn on_custom_request(
        &self,
        request: CustomRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<CustomResult, ErrorData> {
        if request.method != "elicitation/create" {
            return Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, request.method, None));
        }
        self.ask(&request.params.unwrap_or_default(), context).await.map(CustomResult::new)
    }

    async fn on_progress(&self, params: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        let Some(watcher) = self.0.requests.borrow().get(&params.progress_token).cloned() else { return };
        watcher.moved.notify_one();
        if let Some(report) = watcher.progress {
            report(Progress { progress: params.progress, total: params.total, message: params.message });
        }
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.tools_changed.notify_one();
    }

    async fn on_custom_notification(&self, notification: CustomNotification, _: NotificationContext<RoleClient>) {
        if notification.method == "notifications/elicitation/complete"
            && let Some(id) = notification.params.as_ref().and_then(|params| params["elicitationId"].as_str())
            && let Some(elicitor) = &self.0.elicitor
        {
            elicitor.completed(&self.0.server, id);
        }
    }
}
