//! JSON-RPC between Cinnabar's own processes: a message a line, over a socket. Either end may call the other.

pub mod daemon;
pub mod tokens;

use std::{
    collections::HashMap,
    io,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use cinnabar_os::socket::Socket;
use cinnabar_protocol::rpc::{MAX_LINE_BYTES, Method, RpcError};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    sync::{Notify, mpsc, oneshot},
};
use tokio_util::sync::CancellationToken;

/// One end of a link. Dropping it hangs up.
pub struct Link(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_output: Notify,
    written: Notify,
    closed: CancellationToken,
    max_line_bytes: usize,
}

type Answer = Result<Box<RawValue>, RpcError>;

#[derive(Default)]
struct State {
    output: Vec<u8>,
    /// The bytes that the socket has not taken, whether in `output` or on their way.
    backlog: usize,
    calls: u64,
    open: HashMap<u64, oneshot::Sender<Answer>>,
}

/// A request, which has an id, or a notification.
pub struct Incoming {
    pub id: Option<u64>,
    pub method: String,
    params: Box<RawValue>,
}

/// It closes with the link. Whoever reads it must not wait for a call on the same link meanwhile.
pub type Inbox = mpsc::Receiver<Incoming>;

#[derive(Deserialize)]
struct Received {
    id: Option<u64>,
    method: Option<String>,
    params: Option<Box<RawValue>>,
    result: Option<Box<RawValue>>,
    error: Option<RpcError>,
}

#[derive(Serialize)]
struct Sent<'a, P> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    method: &'a str,
    params: P,
}

impl Incoming {
    pub fn params<T: DeserializeOwned>(&self) -> Result<T, RpcError> {
        serde_json::from_str(self.params.get()).map_err(|error| RpcError::invalid(Vec::new(), error.to_string()))
    }
}

impl Link {
    pub async fn connect(path: &Path) -> io::Result<(Arc<Self>, Inbox)> {
        Socket::connect(path).await.map(Self::over)
    }

    pub fn over(socket: impl AsyncRead + AsyncWrite + Send + 'static) -> (Arc<Self>, Inbox) {
        Self::with_limit(socket, MAX_LINE_BYTES)
    }

    pub fn with_limit(
        socket: impl AsyncRead + AsyncWrite + Send + 'static,
        max_line_bytes: usize,
    ) -> (Arc<Self>, Inbox) {
        let (shared, (sender, inbox)) = (Arc::new(Shared { max_line_bytes, ..Shared::default() }), mpsc::channel(32));
        let link = Arc::new(Self(Arc::clone(&shared)));
        tokio::spawn(async move {
            let (input, output) = tokio::io::split(socket);
            // A failed write leaves the reader to take what the other end said before it went.
            let write = async {
                if let Err(error) = shared.write(output).await {
                    tracing::debug!(%error, "cannot write to a link");
                }
                std::future::pending().await
            };
            tokio::select! {
                Err(error) = shared.read(input, sender) => tracing::debug!(%error, "a link has ended"),
                () = shared.closed.cancelled() => {}
                () = write => {}
            }
            shared.closed.cancel();
            shared.state().open.clear();
        });
        (link, inbox)
    }

    /// The request is sent at once, so requests go in the order of these calls.
    pub fn call<M: Method>(&self, params: &M::Params) -> impl Future<Output = Result<M::Result, RpcError>> + use<M> {
        let (sender, answer) = oneshot::channel();
        let id = {
            let mut state = self.0.state();
            state.calls += 1;
            state.calls
        };
        let line = line(&Sent { jsonrpc: "2.0", id: Some(id), method: M::NAME, params });
        let (fits, limit) = (line.len() <= self.0.max_line_bytes, self.0.max_line_bytes >> 20);
        if fits && !self.0.closed.is_cancelled() {
            self.0.state().open.insert(id, sender);
            self.send(&line);
        }
        async move {
            if !fits {
                return Err(RpcError::new(
                    RpcError::INVALID_REQUEST,
                    format!("it is over the limit of {limit} MiB; send less at once"),
                ));
            }
            let result = answer.await.map_err(|_| RpcError::new(RpcError::GONE, "the connection was lost"))??;
            serde_json::from_str(result.get())
                .map_err(|error| RpcError::internal(format!("an unreadable answer: {error}")))
        }
    }

    /// The id of the latest request.
    pub fn last_call(&self) -> u64 {
        self.0.state().calls
    }

    pub fn notify(&self, method: &str, params: &impl Serialize) {
        self.send(&notification(method, params));
    }

    pub fn respond(&self, id: u64, answer: Result<Value, RpcError>) {
        self.send(&line(&match answer {
            Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
            Err(error) => json!({ "jsonrpc": "2.0", "id": id, "error": error }),
        }));
    }

    /// Never waits. Whoever sends without being asked keeps an eye on the [`backlog`](Self::backlog).
    pub fn send(&self, line: &[u8]) {
        if !self.0.closed.is_cancelled() {
            let mut state = self.0.state();
            state.output.extend_from_slice(line);
            state.backlog += line.len();
            self.0.has_output.notify_one();
        }
    }

    pub fn backlog(&self) -> usize {
        self.0.state().backlog
    }

    /// Returns once the socket has taken all that was sent, or has closed.
    pub async fn flushed(&self) {
        loop {
            let written = self.0.written.notified();
            if self.backlog() == 0 || self.0.closed.run_until_cancelled(written).await.is_none() {
                return;
            }
        }
    }

    pub fn is_closed(&self) -> bool {
        self.0.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.0.closed.cancelled().await;
    }

    pub fn hang_up(&self) {
        self.0.closed.cancel();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.hang_up();
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Only this build's relatives are at the other end, so a bad line ends the link.
    async fn read(&self, input: impl AsyncRead + Unpin, inbox: mpsc::Sender<Incoming>) -> io::Result<()> {
        let mut input = BufReader::new(input);
        loop {
            let mut line = Vec::new();
            (&mut input).take(self.max_line_bytes as u64).read_until(b'\n', &mut line).await?;
            let Received { id, method, params, result, error } = serde_json::from_slice(&line)?;
            if let Some(method) = method {
                let incoming = Incoming { id, method, params: params.unwrap_or_default() };
                if inbox.send(incoming).await.is_err() {
                    tracing::debug!("no one listens on this link");
                }
            } else if let Some(caller) = id.and_then(|id| self.state().open.remove(&id))
                && caller.send(error.map_or(Ok(result.unwrap_or_default()), Err)).is_err()
            {
                tracing::debug!("no one waits for this answer");
            }
        }
    }

    async fn write(&self, mut output: impl AsyncWrite + Unpin) -> io::Result<()> {
        loop {
            self.has_output.notified().await;
            let bytes = std::mem::take(&mut self.state().output);
            output.write_all(&bytes).await?;
            self.state().backlog -= bytes.len();
            self.written.notify_waiters();
        }
    }
}

/// A line for [`Link::send`], so that many links can share one encoding.
pub fn notification(method: &str, params: &impl Serialize) -> Vec<u8> {
    line(&Sent { jsonrpc: "2.0", id: None, method, params })
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("the keys of every wire type are strings");
    line.push(b'\n');
    line
}
