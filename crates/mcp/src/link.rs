//! Requests to a connected server, each with a deadline, and the ways in which they fail.

use std::{collections::HashSet, error::Error, fmt, time::Duration};

use cinnabar_session::{mcp::ServerSpec, text};
use rmcp::{
    ErrorData, Peer, RoleClient, ServiceError,
    model::{ClientRequest, CustomRequest, ServerCapabilities},
    service::{ClientInitializeError, PeerRequestOptions, RequestHandle},
    transport::{DynamicTransportError, streamable_http_client::StreamableHttpError},
};
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};

use crate::{OnProgress, board::Phase, listener::Listener, transport};

const MAX_PAGES: usize = 1000;
const MAX_ITEMS: usize = 10_000;
const MESSAGE_CHARS: usize = 2000;
const CANCEL_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Link {
    peer: Peer<RoleClient>,
    pub listener: Listener,
    patience: Duration,
    /// Each cancellation that is on its way holds a receiver.
    cancelling: watch::Sender<()>,
}

#[derive(Debug)]
pub(crate) enum Fault {
    /// With the server's `WWW-Authenticate` header.
    Unauthorized(Option<String>),
    /// The server answered with an error.
    Refused(ErrorData),
    Silent(Duration),
    Closed,
    /// No connection could be made, so nothing was sent.
    Unreachable(String),
    /// The request or its answer was lost on the way.
    Broken(String),
    Other(String),
}

impl Link {
    pub fn new(peer: Peer<RoleClient>, listener: Listener, patience: Duration) -> Self {
        Self { peer, listener, patience, cancelling: watch::Sender::default() }
    }

    /// Waits until the server has been told of every cancellation.
    pub async fn flush(&self) {
        self.cancelling.closed().await;
    }

    pub fn capabilities(&self) -> ServerCapabilities {
        self.peer.peer_info().map(|info| info.capabilities.clone()).unwrap_or_default()
    }

    /// Results stay plain JSON, so that one malformed item costs only itself. If this is dropped before the answer, the
    /// server is told to stop.
    pub async fn request(&self, method: &str, params: Value, progress: Option<OnProgress>) -> Result<Value, Fault> {
        let request = ClientRequest::CustomRequest(CustomRequest::new(method, Some(params)));
        let sent = self.peer.send_cancellable_request(request, PeerRequestOptions::no_options());
        let mut open = Open { link: self, handle: None };
        let handle = open.handle.insert(timeout(self.patience, sent).await.map_err(|_| Fault::Silent(self.patience))??);
        let watched = self.listener.watch(handle.progress_token.clone(), progress);
        let answer = tokio::select! {
            biased;
            answer = &mut handle.rx => answer,
            () = watched.silence(self.patience) => return Err(Fault::Silent(self.patience)),
        };
        open.handle = None;
        let result = answer.map_err(|_| Fault::Closed)??;
        serde_json::to_value(result).map_err(|error| Fault::Other(error.to_string()))
    }

    /// The items under `key` on every page.
    pub async fn list(&self, method: &str, key: &str) -> Result<Vec<Value>, Fault> {
        let (mut items, mut cursors, mut params) = (Vec::new(), HashSet::new(), json!({}));
        while cursors.len() < MAX_PAGES && items.len() < MAX_ITEMS {
            let mut page = self.request(method, params, None).await?;
            if let Some(Value::Array(more)) = page.get_mut(key) {
                items.append(more);
            }
            match page["nextCursor"].as_str() {
                Some(cursor) if !cursor.is_empty() && cursors.insert(text::digest(cursor.as_bytes())) => {
                    params = json!({ "cursor": cursor });
                }
                _ => break,
            }
        }
        items.truncate(MAX_ITEMS);
        Ok(items)
    }
}

/// A request that has had no answer, and is cancelled when this is dropped.
struct Open<'a> {
    link: &'a Link,
    handle: Option<RequestHandle<RoleClient>>,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        let (Some(handle), Ok(runtime)) = (self.handle.take(), tokio::runtime::Handle::try_current()) else { return };
        let under_way = self.link.cancelling.subscribe();
        runtime.spawn(async move {
            let sent = timeout(CANCEL_PATIENCE, handle.cancel(Some("the client stopped waiting".to_owned()))).await;
            tracing::debug!(delivered = matches!(sent, Ok(Ok(()))), "cancelled an MCP request");
            drop(under_way);
        });
    }
}

impl Fault {
    /// Where this leaves a server.
    pub fn phase(self, spec: &ServerSpec) -> Phase {
        match (self, spec) {
            (Self::Unauthorized(_), ServerSpec::Http { headers, .. }) if transport::has_own_credentials(headers) => {
                Phase::Failed("it refused its Authorization header; mend that, or remove it and sign in".to_owned())
            }
            (Self::Unauthorized(challenge), _) => Phase::NeedsAuth(challenge),
            (fault, _) => Phase::Failed(fault.to_string()),
        }
    }

    /// Keeps the innermost cause, since the outer ones hold type names and the URL, which may hold a key.
    fn transport(error: &DynamicTransportError) -> Self {
        let (mut cause, unreachable): (&dyn Error, _) =
            match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
                Some(StreamableHttpError::Client(error)) => (error, error.is_connect()),
                _ => (&*error.error, false),
            };
        while let Some(source) = cause.source() {
            cause = source;
        }
        let why = text::headline(&cause.to_string(), MESSAGE_CHARS / 10);
        if unreachable { Self::Unreachable(why) } else { Self::Broken(why) }
    }
}

impl From<ServiceError> for Fault {
    fn from(error: ServiceError) -> Self {
        if error.is_authorization_required() || error.auth_challenge().is_some() {
            return Self::Unauthorized(error.auth_challenge().map(str::to_owned));
        }
        match error {
            ServiceError::McpError(error) => Self::Refused(error),
            ServiceError::TransportSend(error) => Self::transport(&error),
            ServiceError::TransportClosed => Self::Closed,
            ServiceError::ResponseTooLarge { max_line_length } => Self::Other(format!(
                "its answer is over the limit of {}",
                cinnabar_os::file::size(max_line_length as u64)
            )),
            error => Self::Other(error.to_string()),
        }
    }
}

impl From<ClientInitializeError> for Fault {
    fn from(error: ClientInitializeError) -> Self {
        if error.is_authorization_required() || error.auth_challenge().is_some() {
            return Self::Unauthorized(error.auth_challenge().map(str::to_owned));
        }
        match error {
            ClientInitializeError::JsonRpcError(error) => Self::Refused(error),
            ClientInitializeError::TransportError { error, .. } => Self::transport(&error),
            ClientInitializeError::ConnectionClosed(_) => Self::Closed,
            error => Self::Other(text::headline(&error.to_string(), MESSAGE_CHARS / 10)),
        }
    }
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Self::Other(format!("{error:#}"))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unauthorized(_) => f.write_str("it refused the credentials"),
            Self::Refused(ErrorData { code, message, data }) => {
                let data = data.as_ref().map(|data| format!(" {data}")).unwrap_or_default();
                write!(f, "error {}: {:.MESSAGE_CHARS$}", code.0, format!("{message}{data}"))
            }
            Self::Silent(patience) => write!(f, "it gave no answer within {patience:?}"),
            Self::Closed => f.write_str("it closed the connection"),
            Self::Unreachable(why) | Self::Broken(why) | Self::Other(why) => f.write_str(why),
        }
    }
}
