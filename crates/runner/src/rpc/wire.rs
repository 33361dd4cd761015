//! This end of a JSON-RPC exchange with another program: what it sends, and the answers that it waits for.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use cinnabar_protocol::rpc::{self, Method, RpcError, notification};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::Link;

pub struct Wire {
    link: Arc<dyn Link>,
    /// The parameters that withdraw the request of that id.
    withdrawal: fn(u64) -> Value,
    exchange: Mutex<Exchange>,
}

#[derive(Default)]
struct Exchange {
    requests: u64,
    open: HashMap<u64, oneshot::Sender<Result<Value, String>>>,
    /// The host's input has ended, so no answer can come.
    hung_up: bool,
}

#[derive(Serialize)]
struct Message<'a, P> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    method: &'a str,
    params: P,
}

/// Withdraws a request that is dropped before its answer.
struct Outstanding<'a>(&'a Wire, u64);

impl Drop for Outstanding<'_> {
    fn drop(&mut self) {
        let was_open = self.0.exchange().open.remove(&self.1).is_some();
        if was_open {
            self.0.notify(notification::CANCEL, (self.0.withdrawal)(self.1));
        }
    }
}

impl Wire {
    pub fn new(link: Arc<dyn Link>, withdrawal: fn(u64) -> Value) -> Self {
        Self { link, withdrawal, exchange: Mutex::default() }
    }

    fn exchange(&self) -> MutexGuard<'_, Exchange> {
        self.exchange.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn notify(&self, method: &str, params: impl Serialize) {
        self.link.send(&super::line(&Message { jsonrpc: "2.0", id: None, method, params }));
    }

    /// `id` is null for a line whose id could not be read.
    pub fn respond(&self, id: impl Serialize, answer: Result<Value, RpcError>) {
        self.link.send(&super::line(&match answer {
            Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
            Err(error) => json!({ "jsonrpc": "2.0", "id": id, "error": error }),
        }));
    }

    /// An answer to a request that has been withdrawn is dropped.
    pub fn answered(&self, id: u64, answer: Result<Value, String>) {
        if self.exchange().open.remove(&id).is_none_or(|waiter| waiter.send(answer).is_err()) {
            tracing::debug!(id, "an answer came too late");
        }
    }

    pub fn hang_up(&self) {
        let mut exchange = self.exchange();
        exchange.hung_up = true;
        exchange.open.clear();
    }

    pub fn has_hung_up(&self) -> bool {
        self.exchange().hung_up
    }

    /// Returns once the host has room for more.
    pub async fn drained(&self) {
        self.link.drained().await;
    }

    pub async fn call<M: Method>(&self, params: &M::Params, patience: Duration) -> Result<M::Result> {
        let (sender, answer) = oneshot::channel();
        let id = {
            let mut exchange = self.exchange();
            anyhow::ensure!(!exchange.hung_up, "the host has gone");
            exchange.requests += 1;
            let id = exchange.requests;
            exchange.open.insert(id, sender);
            id
        };
        let _outstanding = Outstanding(self, id);
        let request = super::line(&Message { jsonrpc: "2.0", id: Some(id), method: M::NAME, params });
        anyhow::ensure!(request.len() <= rpc::MAX_LINE_BYTES, "it is over the 32 MiB that can be sent to the host");
        self.link.send(&request);
        let answer = tokio::time::timeout(patience, answer)
            .await
            .with_context(|| format!("the host did not answer in {patience:?}"))?;
        let result =
            answer.map_err(|_| anyhow!("the host has gone"))?.map_err(|why| anyhow!("the host says: {why}"))?;
        rpc::parse(result).map_err(|error| anyhow!("the host's answer is malformed: {}", error.message))
    }
}
