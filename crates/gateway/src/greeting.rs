//! The line with which each end opens a connection.

use std::{
    io::{self, ErrorKind},
    time::Duration,
};

use cinnabar_protocol::SessionId;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

pub const PROTOCOL: u32 = 1;
/// All that is taken from someone whose token has not been checked.
pub const MAX_BYTES: u64 = 4096;
/// How long an end that has said its last words waits for the other to close. Closing first could destroy them.
pub const LINGER: Duration = Duration::from_secs(1);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection, by whatever route.
pub type Wire = BufReader<Box<dyn Stream>>;

pub fn wire(stream: impl Stream + 'static) -> Wire {
    BufReader::new(Box::new(stream))
}

/// Frames may follow it without waiting for the [`Welcome`].
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub protocol: u32,
    pub token: Option<String>,
    /// Any id serves. The client makes it up.
    pub visit: SessionId,
    /// The last frame that the client has heard. It is absent until the visit has been welcomed.
    pub cursor: Option<u64>,
    /// How long either end may be silent.
    pub patience_ms: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "cinnabar", content = "why", rename_all = "snake_case")]
pub enum Welcome {
    Taken,
    /// The visit is over, so the client must start another.
    Forgotten,
    /// It is no use to try again as it is.
    Refused(String),
    /// A later try may do.
    Unavailable(String),
}

/// Where a channel leads.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Daemon,
    /// The socket that an admission of this visit has returned.
    Runner(String),
    /// The server's own configuration and files.
    Desk,
}

/// A line past the limit is an error of the kind `FileTooLarge`.
pub async fn read_line(input: &mut (impl AsyncBufRead + Unpin), limit: u64) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    let len = input.take(limit).read_until(b'\n', &mut line).await?;
    match line.last() {
        Some(b'\n') => Ok(line),
        _ if len as u64 == limit => {
            Err(io::Error::new(ErrorKind::FileTooLarge, format!("its line is over the limit of {limit} bytes")))
        }
        _ => Err(ErrorKind::UnexpectedEof.into()),
    }
}

pub async fn write_line(output: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    output.write_all(&cinnabar_link::line(message)).await?;
    output.flush().await
}

impl Greeting {
    /// The error is for the client. It never quotes the line, which may hold a token.
    pub async fn read(wire: &mut Wire) -> Result<Self, String> {
        let line =
            read_line(wire, MAX_BYTES).await.map_err(|error| format!("the greeting failed: {}", cause(&error)))?;
        let fields: serde_json::Value = serde_json::from_slice(&line).unwrap_or_default();
        match fields["protocol"].as_u64() {
            Some(theirs) if theirs != u64::from(PROTOCOL) => {
                Err(format!("the server speaks protocol {PROTOCOL}, not {theirs}; install the same version on both"))
            }
            _ => {
                serde_json::from_value(fields).map_err(|_| "that is not the greeting of `cinnabar connect`".to_owned())
            }
        }
    }

    pub fn patience(&self) -> Duration {
        Duration::from_millis(self.patience_ms.clamp(100, 600_000))
    }
}

impl Welcome {
    /// Says it, and closes.
    pub async fn turn_away(self, wire: &mut Wire) {
        let said = async {
            write_line(wire, &self).await?;
            wire.shutdown().await?;
            tokio::io::copy(wire, &mut tokio::io::sink()).await
        };
        if let Ok(Err(error)) = tokio::time::timeout(LINGER, said).await {
            tracing::debug!(%error, "a client has not heard why it is turned away");
        }
    }
}

/// Why a connection has ended, for people.
pub fn cause(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
            "the connection was closed".to_owned()
        }
        _ => error.to_string(),
    }
}
