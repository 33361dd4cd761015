//! Answering the plain GET requests of probes and scrapers.

use std::{convert::Infallible, time::Duration};

use http_body_util::Full;
use hyper::{Response, StatusCode, Uri, body::Bytes, header, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

const HEAD_PATIENCE: Duration = Duration::from_secs(10);
const HEAD_BYTES: usize = 16 * 1024;

pub struct Answer {
    pub status: u16,
    pub media_type: &'static str,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn text(status: u16, text: impl Into<String>) -> Self {
        Self { status, media_type: "text/plain; charset=utf-8", body: text.into().into_bytes() }
    }
}

/// Serves one request. `answer` gets its path and its query.
pub async fn serve<F: Future<Output = Answer>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(String, String) -> F,
) {
    let respond = |uri: &Uri| {
        let answer = answer(uri.path().to_owned(), uri.query().unwrap_or_default().to_owned());
        async {
            let Answer { status, media_type, body } = answer.await;
            let mut response = Response::new(Full::new(Bytes::from(body)));
            *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(media_type));
            Ok::<_, Infallible>(response)
        }
    };
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEAD_PATIENCE).max_buf_size(HEAD_BYTES).keep_alive(false);
    let service = service_fn(|request| respond(request.uri()));
    if let Err(error) = server.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!(%error, "a request was not answered");
    }
}
