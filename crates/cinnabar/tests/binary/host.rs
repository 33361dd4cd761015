//! A program that drives `cinnabar runner`.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};

use crate::world::{BINARY, Ran, World, finish};

pub struct Host {
    pub child: Child,
    pub output: BufReader<ChildStdout>,
    requests: u64,
    /// Messages that have come, and that nothing has waited for yet.
    unread: Vec<Value>,
    /// Every row so far.
    pub rows: Vec<Value>,
}

pub fn hello(capabilities: Value) -> Value {
    let mut params = json!({"protocol": 1, "host": {"name": "test", "version": "0"}});
    params["capabilities"] = json!({"holds_asks": false, "elicitation": false, "partial_rows": false});
    capabilities.as_object().unwrap().iter().for_each(|(name, value)| params["capabilities"][name] = value.clone());
    params
}

impl Host {
    pub fn over(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        Self {
            output: BufReader::new(child.stdout.take().unwrap()),
            child,
            requests: 0,
            unread: Vec::new(),
            rows: Vec::new(),
        }
    }

    pub fn spawn(world: &World, flags: &[&str]) -> Self {
        Self::over(world.program(BINARY, &[&["runner"], flags].concat()))
    }

    pub fn connect(world: &World, flags: &[&str], capabilities: Value) -> Self {
        let mut host = Self::spawn(world, flags);
        host.call("initialize", hello(capabilities));
        host
    }

    pub fn send(&mut self, line: impl std::fmt::Display) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// The first message that fits, whether it has come already or is still to.
    #[track_caller]
    pub fn until(&mut self, fits: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(place) = self.unread.iter().position(&fits) {
                return self.unread.remove(place);
            }
            let mut line = String::new();
            assert!(self.output.read_line(&mut line).unwrap() > 0, "the runner ended after {:#?}", self.unread);
            let message: Value = serde_json::from_str(&line).unwrap();
            if message["method"] == "row" {
                self.rows.push(message["params"].clone());
                assert_eq!(message["params"]["seq"], self.rows.len());
            }
            self.unread.push(message);
        }
    }

    #[track_caller]
    pub fn row(&mut self, kind: &str) -> Value {
        self.until(|message| message["method"] == "row" && message["params"]["type"] == kind)["params"].take()
    }

    #[track_caller]
    fn exchange(&mut self, method: &str, params: Value) -> Value {
        self.requests += 1;
        let id = self.requests;
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        self.until(|message| message["id"] == id && message["method"].is_null())
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let mut answer = self.exchange(method, params);
        assert!(answer["error"].is_null(), "{answer}");
        answer["result"].take()
    }

    #[track_caller]
    pub fn error(&mut self, method: &str, params: Value) -> Value {
        let mut answer = self.exchange(method, params);
        assert!(answer["result"].is_null(), "{answer}");
        answer["error"].take()
    }

    /// Queues a prompt whose id is its text.
    #[track_caller]
    pub fn add(&mut self, text: &str, priority: &str) {
        assert_eq!(
            self.call("queue/add", json!({"type": "prompt", "content": text, "id": text, "priority": priority})),
            json!({"accepted": true})
        );
    }

    /// Waits for the runner's next request of that name, answers it, and returns its parameters.
    #[track_caller]
    pub fn answer(&mut self, method: &str, result: Value) -> Value {
        let mut request = self.until(|message| message["method"] == method);
        self.send(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}));
        request["params"].take()
    }

    pub fn close(self) -> Ran {
        finish(self.child)
    }
}
