//! The two ways to a server: a process under the reaper, and streamable HTTP.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Context;
use cinnabar_os::process::Shell;
use cinnabar_session::text;
use reqwest::{
    Url,
    header::{HeaderName, HeaderValue},
};
use rmcp::{
    RoleClient, serve_client,
    service::RunningService,
    transport::{
        StreamableHttpClientTransport, async_rw::AsyncRwTransport, auth::AuthClient,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::{net::UnixStream, sync::watch, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{hub::Shared, link::Fault, listener::Listener, oauth, tokens::TokenFile};

pub(crate) type Service = RunningService<RoleClient, Listener>;

/// The cap on one message from a server.
const MESSAGE_BYTES: usize = 64 * 1024 * 1024;
/// How much of the end of a server's standard error is kept, to say why it failed.
const STDERR_BYTES: usize = 2048;
const STDERR_CHARS: usize = 300;
/// How long a process has to leave by itself once its connection has closed.
const EXIT_PATIENCE: Duration = Duration::from_millis(200);

pub(crate) async fn http(
    shared: &Shared,
    name: &str,
    url: &str,
    headers: &BTreeMap<String, String>,
    listener: Listener,
) -> Result<Service, Fault> {
    let parsed: Url = url.parse().context("its URL is not valid")?;
    let client = cinnabar_os::http::client(&parsed).context("cannot make an HTTP client")?;
    let mut config = StreamableHttpClientTransportConfig::with_uri(url);
    config.custom_headers = header_map(headers)?;
    (config.max_json_response_size, config.max_sse_event_size) = (MESSAGE_BYTES, MESSAGE_BYTES);
    let tokens = TokenFile::new(&shared.options, name, url);
    if has_own_credentials(headers) || !tokens.exists() {
        return Ok(serve_client(listener, StreamableHttpClientTransport::with_client(client, config)).await?);
    }
    let mut manager = oauth::manager(url, tokens).await?;
    manager.initialize_from_store().await.context("cannot use the saved sign-in")?;
    let client = AuthClient::new(client, manager);
    Ok(serve_client(listener, StreamableHttpClientTransport::with_client(client, config)).await?)
}

pub(crate) fn has_own_credentials(headers: &BTreeMap<String, String>) -> bool {
    headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
}

fn header_map(headers: &BTreeMap<String, String>) -> anyhow::Result<HashMap<HeaderName, HeaderValue>> {
    let parse = |name: &str, value: &str| {
        let mut value: HeaderValue = value.parse().ok()?;
        value.set_sensitive(true);
        Some((name.parse().ok()?, value))
    };
    headers
        .iter()
        .map(|(name, value)| parse(name, value).with_context(|| format!("its header {name} is not valid")))
        .collect()
}

/// A stdio server's process, which a task of its own watches.
pub(crate) struct Process {
    seen: watch::Receiver<Seen>,
    stop: DropGuard,
    /// Set once it has been cut off for a message over the limit.
    overran: Arc<OnceLock<()>>,
}

#[derive(Default)]
struct Seen {
    stderr: Vec<u8>,
    /// How it ended.
    exit: Option<String>,
}

impl Process {
    pub async fn start(
        shared: &Shared,
        command: &str,
        args: &[String],
        env: &BTreeMap<String, String>,
    ) -> anyhow::Result<(Self, UnixStream)> {
        let words: Vec<&str> = std::iter::once(command).chain(args.iter().map(String::as_str)).collect();
        let mut shell = shared.supervisor.shell().context("cannot start it")?;
        let socket = shell.serve(&shared.options.folder, &words, env).await.context("cannot start it")?;
        let ((sender, seen), stop) = (watch::channel(Seen::default()), CancellationToken::new());
        tokio::spawn(watch_over(shell, sender, stop.clone()));
        Ok((Self { seen, stop: stop.drop_guard(), overran: Arc::default() }, socket))
    }

    pub async fn open(&self, socket: UnixStream, listener: Listener) -> Result<Service, Fault> {
        let (read, write) = socket.into_split();
        let (mended, sink) = tokio::io::duplex(64 * 1024);
        tokio::spawn(mend_lines(read, sink, Arc::clone(&self.overran)));
        let transport = AsyncRwTransport::new_client(mended, write).with_max_line_length(MESSAGE_BYTES);
        Ok(serve_client(listener, transport).await?)
    }

    /// The fault, or better the way the process ended, with its last words.
    pub async fn explain(&self, fault: &Fault) -> String {
        if self.overran.get().is_some() {
            return format!("it sent a message over the limit of {} MiB", MESSAGE_BYTES >> 20);
        }
        if matches!(fault, Fault::Closed | Fault::Broken(_)) {
            self.exited(EXIT_PATIENCE).await;
        }
        let seen = self.seen.borrow();
        let why = seen.exit.as_ref().map_or_else(|| fault.to_string(), |exit| format!("it ended ({exit})"));
        let stderr = String::from_utf8_lossy(&seen.stderr);
        let words = stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        match words.char_indices().nth_back(STDERR_CHARS) {
            _ if words.is_empty() => why,
            // Cut between words, since half a key could not be masked.
            Some((start, _)) => {
                let rest = words[start..].split_once(' ').map_or("", |(_, rest)| rest);
                format!("{why}: … {}", text::headline(rest, STDERR_CHARS))
            }
            None => format!("{why}: {words}"),
        }
    }

    /// Ends once the process has, and its last answers have had time to be read. A child that it left may keep the
    /// socket open, so the socket's end is not enough.
    pub async fn gone(&self) {
        self.exited(Duration::MAX).await;
        tokio::time::sleep(EXIT_PATIENCE).await;
    }

    pub async fn end(self) {
        self.exited(EXIT_PATIENCE).await;
        let Self { mut seen, stop, .. } = self;
        drop(stop);
        // Stopping a shell has a deadline of its own.
        drop(seen.wait_for(|seen| seen.exit.is_some()).await);
    }

    async fn exited(&self, patience: Duration) -> bool {
        timeout(patience, self.seen.clone().wait_for(|seen| seen.exit.is_some())).await.is_ok()
    }
}

async fn watch_over(mut shell: Shell, seen: watch::Sender<Seen>, stop: CancellationToken) {
    let mut keep = |bytes: &[u8]| {
        seen.send_modify(|seen| {
            seen.stderr.extend(bytes);
            seen.stderr.drain(..seen.stderr.len().saturating_sub(STDERR_BYTES));
        });
    };
    let exit = match stop.run_until_cancelled(shell.wait(&mut keep)).await {
        Some(exit) => exit,
        None => shell.stop(&mut keep).await,
    };
    let exit = exit.map_or_else(|error| error.to_string(), |exit| exit.to_string());
    seen.send_modify(|seen| seen.exit = Some(exit));
}

/// The library passes over a line that it cannot parse, which would leave a call waiting for its deadline.
async fn mend_lines(
    source: impl AsyncRead + Unpin,
    mut sink: DuplexStream,
    overran: Arc<OnceLock<()>>,
) -> std::io::Result<()> {
    let mut source = BufReader::new(source);
    loop {
        let mut line = Vec::new();
        if (&mut source).take(MESSAGE_BYTES as u64).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        if line.len() == MESSAGE_BYTES && !line.ends_with(b"\n") {
            overran.get_or_init(|| ());
            return Ok(());
        }
        text::mend_surrogates(&mut line);
        sink.write_all(&line).await?;
    }
}
