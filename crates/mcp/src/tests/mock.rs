//! A small streamable HTTP server whose answers a test scripts.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::{mpsc, watch},
    task::JoinHandle,
};

/// Its event stream stays open until it is dropped.
pub struct Request {
    pub message: Value,
    events: mpsc::UnboundedSender<Value>,
}

impl Request {
    pub fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.events.send(message).unwrap();
    }

    pub fn answer(&self, result: Value) {
        self.send(json!({ "id": self.message["id"], "result": result }));
    }

    pub fn say(&self, text: &str) {
        self.answer(json!({ "content": [{ "type": "text", "text": text }] }));
    }
}

pub struct Mock {
    pub url: String,
    task: JoinHandle<()>,
    requests: mpsc::UnboundedReceiver<Request>,
    /// Notifications and answers, and the head of every request as a string.
    heard: Arc<watch::Sender<Vec<Value>>>,
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(20), future).await.unwrap()
}

impl Mock {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let ((sender, requests), heard) = (mpsc::unbounded_channel(), Arc::new(watch::Sender::default()));
        let log = heard.clone();
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, sender.clone(), log.clone()));
            }
        });
        Self { url, task, requests, heard }
    }

    pub async fn stop(&mut self) {
        self.task.abort();
        (&mut self.task).await.unwrap_err();
    }

    pub async fn next(&mut self, method: &str) -> Request {
        let request = soon(self.requests.recv()).await.unwrap();
        assert_eq!(request.message["method"], method);
        request
    }

    pub async fn greet(&mut self, capabilities: Value) {
        let info = json!({ "name": "mock", "version": "1" });
        let result = json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities, "serverInfo": info });
        self.next("initialize").await.answer(result);
    }

    pub async fn offer(&mut self, names: &[&str]) {
        self.next("tools/list").await.answer(json!({ "tools": tools(names) }));
    }

    pub async fn hears(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        let mut heard = self.heard.subscribe();
        let all = soon(heard.wait_for(|all| all.iter().any(&wanted))).await.unwrap();
        all.iter().find(|message| wanted(message)).unwrap().clone()
    }
}

pub fn tools(names: &[&str]) -> Value {
    names.iter().map(|name| json!({ "name": name, "inputSchema": { "type": "object" } })).collect()
}

async fn serve(
    stream: TcpStream,
    requests: mpsc::UnboundedSender<Request>,
    heard: Arc<watch::Sender<Vec<Value>>>,
) -> std::io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head).await? > 2 {}
    heard.send_modify(|heard| heard.push(head.clone().into()));
    let Some(length) = head.lines().find_map(|line| line.strip_prefix("content-length: ")) else {
        return stream.write_all(b"HTTP/1.0 405 No\r\n\r\n").await;
    };
    let mut body = vec![0; length.parse().unwrap()];
    stream.read_exact(&mut body).await?;
    let message: Value = serde_json::from_slice(&body)?;
    if message["id"].is_null() || message["method"].is_null() {
        heard.send_modify(|heard| heard.push(message));
        return stream.write_all(b"HTTP/1.0 202 Accepted\r\n\r\n").await;
    }
    let (events, mut outgoing) = mpsc::unbounded_channel();
    requests.send(Request { message, events }).map_err(|_| std::io::ErrorKind::BrokenPipe)?;
    stream.write_all(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n").await?;
    while let Some(event) = outgoing.recv().await {
        stream.write_all(format!("data: {event}\n\n").as_bytes()).await?;
    }
    Ok(())
}
