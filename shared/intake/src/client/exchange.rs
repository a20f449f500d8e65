//! One request and its answer. A ZIP is streamed from disk, and an exchange is given up when
//! nothing moves, never for being long.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use reqwest::header::{CONTENT_LENGTH, HeaderMap, RETRY_AFTER};
use reqwest::{Body, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use tokio::sync::Notify;
use tokio_util::io::ReaderStream;

use super::tick_zip::{TickZip, unreadable};
use super::{AttemptFailure, Event, Observer};
use crate::http;
use crate::wire::ErrorBody;

const READ_BYTES: usize = 256 << 10;
const MAX_ANSWER_BYTES: usize = 16 << 20;

pub(super) struct Answer {
    pub status: StatusCode,
    retry_after: Option<Duration>,
    body: Vec<u8>,
}

impl Answer {
    pub fn json<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&self.body).ok()
    }

    /// 408 and 429 are no verdict on the tick: a Function URL throttles with 429.
    pub fn is_transient(&self) -> bool {
        self.status.is_server_error() || matches!(self.status.as_u16(), 408 | 429)
    }

    /// What `who` answered, safe to print on a terminal.
    pub fn describe(&self, who: &str) -> String {
        let text = String::from_utf8_lossy(&self.body);
        // The rest of an S3 error repeats the signed request.
        let s3_code = || Some(text.split_once("<Code>")?.1.split_once("</Code>")?.0.to_owned());
        let detail = self.json().map(|body: ErrorBody| body.message).or_else(s3_code);
        let detail = detail.unwrap_or_else(|| text.chars().take(200).collect());
        let detail = detail.replace(char::is_control, " ");
        match detail.trim() {
            "" => format!("{who} answered {}", self.status),
            detail => format!("{who} answered {}: {detail}", self.status),
        }
    }

    pub fn retry(&self, who: &str) -> AttemptFailure {
        AttemptFailure::Retry { reason: self.describe(who), after: self.retry_after }
    }
}

/// Sends `request`, with `zip` as its body if there is one.
pub(super) async fn exchange(
    request: RequestBuilder,
    zip: Option<(&TickZip, &Observer)>,
    stall: Duration,
) -> Result<Answer, AttemptFailure> {
    let moved = Arc::new(Notify::new());
    let (length, body) = match zip {
        Some((zip, observer)) => (zip.bytes, stream(zip, observer.clone(), moved.clone()).await?),
        None => (0, Body::from("")),
    };
    let length = HeaderMap::from_iter([(CONTENT_LENGTH, length.into())]);
    let stalled = async { while tokio::time::timeout(stall, moved.notified()).await.is_ok() {} };
    let reason = tokio::select! {
        answer = read(request.headers(length).body(body)) => match answer {
            Ok(answer) => return Ok(answer),
            Err(error) => format!("the request failed: {}", http::why(error)),
        },
        () = stalled => format!("nothing was sent or answered for {stall:?}"),
    };
    Err(AttemptFailure::Retry { reason, after: None })
}

async fn stream(
    zip: &TickZip,
    observer: Observer,
    moved: Arc<Notify>,
) -> Result<Body, AttemptFailure> {
    let file = tokio::fs::File::open(&zip.path).await.map_err(unreadable)?;
    let mut sent = 0;
    let blocks = ReaderStream::with_capacity(file.take(zip.bytes), READ_BYTES);
    Ok(Body::wrap_stream(blocks.inspect_ok(move |block| {
        sent += block.len() as u64;
        moved.notify_one();
        observer(Event::Sent { bytes: sent });
    })))
}

async fn read(request: RequestBuilder) -> reqwest::Result<Answer> {
    let mut response = request.send().await?;
    let seconds = response.headers().get(RETRY_AFTER).and_then(|v| v.to_str().ok()?.parse().ok());
    let mut body = Vec::new();
    while body.len() < MAX_ANSWER_BYTES
        && let Some(block) = response.chunk().await?
    {
        body.extend_from_slice(&block);
    }
    Ok(Answer { status: response.status(), retry_after: seconds.map(Duration::from_secs), body })
}
