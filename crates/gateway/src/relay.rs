//! From a visit's channels to the sockets of the daemon and the runners.
//!
//! Messages pass as they are, but for those that name an environment or an executable, which are the server's to give.

use std::{
    collections::HashSet,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use cinnabar_link::{Inbox, Link, daemon::reach};
use cinnabar_os::{
    Env, Home,
    socket::{Socket, Sockets},
};
use cinnabar_protocol::{
    method::Empty,
    rpc::{MAX_LINE_BYTES, Method, RpcError},
    window::{Admission, Admit, Admitted, Executable, Handover, Status},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader, DuplexStream};

use crate::{
    Gateway, Never, Target,
    greeting::{LINGER, read_line},
};

/// What the sessions of remote clients run with.
pub struct Host {
    pub home: Home,
    pub sockets: Sockets,
    pub executable: PathBuf,
    pub env: Env,
    /// For a session whose own is gone.
    pub folder: PathBuf,
    /// Their runners serve metrics.
    pub perf: bool,
}

impl Host {
    /// Starts a daemon if there is none.
    pub async fn reach<M: Method>(&self, greeting: &M::Params) -> io::Result<(Arc<Link>, Inbox)> {
        reach::<M>(&self.sockets, &self.executable, &self.env, greeting).await
    }
}

pub struct Relay {
    gateway: Arc<Gateway>,
    pub owner: String,
    /// The only sockets that the client may name.
    admitted: Mutex<HashSet<String>>,
}

/// As much of a message as is needed to tell what it is.
#[derive(Deserialize)]
struct Head {
    id: Option<u64>,
    method: Option<String>,
}

impl Gateway {
    pub(crate) async fn daemon(&self) -> io::Result<Socket> {
        let path = self.host.sockets.daemon();
        match Socket::connect(&path).await {
            Err(_) if self.draining.is_cancelled() => Err(io::Error::other("the server is shutting down")),
            Err(_) => {
                self.host.reach::<Status>(&Empty {}).await?;
                Socket::connect(&path).await
            }
            connected => connected,
        }
    }

    pub fn host(&self) -> &Host {
        &self.host
    }
}

impl Relay {
    pub fn new(gateway: Arc<Gateway>, owner: String) -> Arc<Self> {
        Arc::new(Self { gateway, owner, admitted: Mutex::default() })
    }

    fn admitted(&self) -> MutexGuard<'_, HashSet<String>> {
        self.admitted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn serve(self: &Arc<Self>, target: &[u8], mut channel: DuplexStream) {
        let (relay, target) = (Arc::clone(self), serde_json::from_slice(target));
        tokio::spawn(async move {
            let ended = match target {
                Ok(Target::Desk) => return drop(relay.gateway.desks.send(channel)),
                Ok(Target::Daemon) => match relay.gateway.daemon().await {
                    Ok(daemon) => relay.pass(channel, daemon).await.map(drop),
                    Err(error) => return refuse(channel, &format!("cannot reach the server's daemon: {error}")).await,
                },
                Ok(Target::Runner(path)) if relay.admitted().contains(&path) => match Socket::connect(&path).await {
                    Ok(mut runner) => tokio::io::copy_bidirectional(&mut channel, &mut runner).await.map(drop),
                    Err(error) => Err(error),
                },
                Ok(Target::Runner(_)) => return refuse(channel, "no admission has named that socket").await,
                Err(_) => {
                    return refuse(channel, "the server has no such channel; install the same version on both").await;
                }
            };
            if let Err(error) = ended {
                tracing::debug!(%error, "a channel has ended");
            }
        });
    }

    async fn pass(&self, channel: DuplexStream, daemon: Socket) -> io::Result<Never> {
        let ((requests, mut to_client), (answers, mut to_daemon)) = (tokio::io::split(channel), daemon.into_split());
        let (mut requests, mut answers) = (BufReader::new(requests), BufReader::new(answers));
        let admissions = Mutex::new(HashSet::new());
        let open = || admissions.lock().unwrap_or_else(PoisonError::into_inner);
        let inward = async {
            loop {
                let mut line = read_line(&mut requests, MAX_LINE_BYTES as u64).await?;
                let Head { id, method } = serde_json::from_slice(&line)?;
                if method.as_deref() == Some(Admit::NAME) {
                    open().insert(id);
                    line = amend(&line, |params| Ok(json!(self.admission(serde_json::from_value(params)?))))?;
                } else if method.as_deref() == Some(Handover::NAME) {
                    line = amend(&line, |_| Ok(json!(Executable { path: self.executable() })))?;
                }
                to_daemon.write_all(&line).await?;
            }
        };
        let outward = async {
            loop {
                let line = read_line(&mut answers, MAX_LINE_BYTES as u64).await?;
                if let Head { id, method: None } = serde_json::from_slice(&line)?
                    && open().remove(&id)
                    && let Ok(admitted) = Admitted::deserialize(&serde_json::from_slice::<Value>(&line)?["result"])
                {
                    self.admitted().insert(admitted.socket);
                }
                to_client.write_all(&line).await?;
            }
        };
        tokio::select! {
            ended = inward => ended,
            ended = outward => ended,
        }
    }

    fn executable(&self) -> String {
        self.gateway.host.executable.display().to_string()
    }

    fn admission(&self, mut admission: Admission) -> Admission {
        let Host { env, folder, perf, .. } = &self.gateway.host;
        if !admission.newborn && !Path::new(&admission.folder).is_dir() {
            admission.folder = folder.display().to_string();
        }
        if let Some(launch) = admission.launch.as_object_mut() {
            launch.insert("owner".to_owned(), json!(self.owner));
            launch.extend(perf.then(|| ("perf".to_owned(), json!(true))));
        }
        Admission { executable: self.executable(), env: env.pack(), ..admission }
    }
}

fn amend(request: &[u8], change: impl FnOnce(Value) -> io::Result<Value>) -> io::Result<Vec<u8>> {
    let mut request: serde_json::Map<String, Value> = serde_json::from_slice(request)?;
    let params = request.entry("params").or_insert(Value::Null);
    *params = change(params.take())?;
    Ok(cinnabar_link::line(&request))
}

/// Answers the requests that are on their way with the reason, and closes.
async fn refuse(channel: DuplexStream, why: &str) {
    let (link, mut inbox) = Link::over(channel);
    while let Ok(Some(incoming)) = tokio::time::timeout(LINGER, inbox.recv()).await {
        incoming.id.into_iter().for_each(|id| link.respond(id, Err(RpcError::internal(why))));
    }
}
