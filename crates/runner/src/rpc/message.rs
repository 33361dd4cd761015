//! Reading the host's lines.

use std::io::{self, BufRead, Read};

use cinnabar_protocol::rpc::{MAX_LINE_BYTES, RpcError};
use serde_json::Value;

/// A line as JSON, or what is wrong with it.
pub type Line = Result<Value, RpcError>;

/// The next line that is not blank, or `None` at the end of input. An overlong one is not kept.
pub fn read_line(input: &mut impl BufRead) -> io::Result<Option<Line>> {
    loop {
        let mut bytes = Vec::new();
        if input.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(None);
        }
        if bytes.len() > MAX_LINE_BYTES && !bytes.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            return Ok(Some(Err(RpcError::new(RpcError::INVALID_REQUEST, "the line is over the limit of 32 MiB"))));
        }
        cinnabar_session::text::mend_surrogates(&mut bytes);
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if !text.is_empty() {
            let not_json = |error| RpcError::new(RpcError::PARSE, format!("the line is not JSON: {error}"));
            return Ok(Some(serde_json::from_slice(text).map_err(not_json)));
        }
    }
}

/// What a protocol allows as a request's id.
pub trait Id: Clone {
    const RULE: &'static str;

    fn read(id: &Value) -> Option<Self>;
}

impl Id for u64 {
    const RULE: &'static str = "an id is a positive integer";

    fn read(id: &Value) -> Option<Self> {
        id.as_u64().filter(|&id| id > 0)
    }
}

impl Id for Value {
    const RULE: &'static str = "an id is a number or a string";

    fn read(id: &Value) -> Option<Self> {
        (id.is_number() || id.is_string()).then(|| id.clone())
    }
}

pub enum Message<I> {
    Request { id: I, method: String, params: Value },
    Notification { method: String, params: Value },
    Response { id: I, answer: Result<Value, String> },
}

impl<I: Id> Message<I> {
    /// An error comes with the line's id, if it has a usable one.
    pub fn of(line: Line) -> Result<Self, (Option<I>, RpcError)> {
        let mut line = line.map_err(|error| (None, error))?;
        let id = I::read(&line["id"]);
        let invalid = |why: &str| Err((id.clone(), RpcError::new(RpcError::INVALID_REQUEST, why)));
        let Some(fields) =
            line.as_object_mut().filter(|fields| fields.get("jsonrpc").is_some_and(|version| version == "2.0"))
        else {
            return invalid("a message is one object, with \"jsonrpc\": \"2.0\"");
        };
        let params = fields.shift_remove("params").unwrap_or_default();
        match (fields.shift_remove("method"), id.clone(), fields.shift_remove("result"), fields.get("error")) {
            (_, None, ..) if fields.contains_key("id") => invalid(I::RULE),
            (Some(Value::String(method)), Some(id), ..) => Ok(Self::Request { id, method, params }),
            (Some(Value::String(method)), None, ..) => Ok(Self::Notification { method, params }),
            (None, Some(id), Some(result), None) => Ok(Self::Response { id, answer: Ok(result) }),
            (None, Some(id), None, Some(error)) => Ok(Self::Response {
                id,
                answer: Err(format!("{:.500}", error["message"].as_str().unwrap_or("no reason"))),
            }),
            _ => invalid("a message has a method, or else an id with a result or an error"),
        }
    }
}
