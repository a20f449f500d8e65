//! Delivers ticks to the HTTP API. Success means that the server has said 202 or 409 of this very
//! tick, so the caller may delete its copy; a PUT that S3 accepted is not yet that.

mod exchange;
mod status;
mod tick_zip;

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use exchange::{Answer, exchange};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{RequestBuilder, StatusCode};
use serde::Serialize;
use ticklake_core::Scope;
use url::Url;

use crate::credentials::Secret;
use crate::http;
use crate::wire::{self, ErrorBody, Grant, Receipt};

pub use status::RemoteStatus;
pub use tick_zip::TickZip;

/// In base64, with its headers, this much still fits the 6 MB of a Lambda's request.
pub const MAX_POST_BYTES: u64 = 4 << 20;

const SERVER: &str = "the server";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// Sending the same again will not help.
    #[error("{0}")]
    Refused(String),
    #[error("not delivered after {attempts} attempts ({reason}): keep the ZIP and send it again")]
    GaveUp { attempts: u32, reason: String },
}

/// How a ZIP travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    Post,
    Presigned,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Delivery {
    #[serde(flatten)]
    pub receipt: Receipt,
    /// Whether the lake already had the tick.
    pub replay: bool,
    pub via: Route,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// `None` chooses by size, and takes the other route if the server cannot do the first.
    pub route: Option<Route>,
    pub retries: u32,
    /// Pauses double from this up to `longest_pause`, each cut by up to half at random.
    pub first_pause: Duration,
    pub longest_pause: Duration,
    /// How long an exchange may stand still.
    pub stall: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            route: None,
            retries: 6,
            first_pause: Duration::from_millis(500),
            longest_pause: Duration::from_secs(30),
            stall: Duration::from_secs(120),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// So much of the ZIP has gone out in this attempt.
    Sent {
        bytes: u64,
    },
    Retrying {
        reason: String,
        pause: Duration,
    },
}

pub type Observer = Arc<dyn Fn(Event) + Send + Sync>;

/// Why an attempt did not deliver the tick.
enum AttemptFailure {
    Retry {
        reason: String,
        after: Option<Duration>,
    },
    /// This server cannot take it by this route.
    WrongRoute(String),
    Final(SendError),
}

impl From<SendError> for AttemptFailure {
    fn from(error: SendError) -> Self {
        Self::Final(error)
    }
}

#[derive(Debug)]
pub struct Client {
    http: reqwest::Client,
    url: Url,
    scope: Scope,
    secret: HeaderValue,
    options: Options,
}

/// What the attempts at one tick remember.
struct Job<'a> {
    zip: &'a TickZip,
    observer: &'a Observer,
    digests: Option<tick_zip::Digests>,
    /// Whether S3 has taken this job's PUT.
    uploaded: bool,
}

impl Client {
    /// `url` is the server's base address, or that of its `/v1/ingest`.
    pub fn new(
        mut url: Url,
        scope: Scope,
        secret: &Secret,
        options: Options,
    ) -> Result<Self, SendError> {
        if let Some(base) = url.path().trim_end_matches('/').strip_suffix(wire::INGEST) {
            let base = base.to_owned();
            url.set_path(&base);
        }
        let mut secret = HeaderValue::from_str(secret.reveal().trim()).map_err(|_| {
            SendError::Refused("the secret has a control character: check how it was copied".into())
        })?;
        secret.set_sensitive(true);
        let http = http::client(&url).map_err(|error| {
            SendError::Refused(format!("cannot set up HTTP: {}", http::why(error)))
        })?;
        Ok(Self { http, url, scope, secret, options })
    }

    pub async fn send(&self, zip: &TickZip, observer: &Observer) -> Result<Delivery, SendError> {
        let (by_size, other) = match zip.bytes {
            ..=MAX_POST_BYTES => (Route::Post, Route::Presigned),
            _ => (Route::Presigned, Route::Post),
        };
        let mut route = self.options.route.unwrap_or(by_size);
        let mut fallback = self.options.route.is_none().then_some(other);
        let mut job = Job { zip, observer, digests: None, uploaded: false };
        let mut attempts = 0;
        let mut pauses = self.pauses();
        loop {
            let attempt = match route {
                Route::Post => self.post(&job).await,
                Route::Presigned => self.upload(&mut job).await,
            };
            match attempt {
                Ok(delivery) => return Ok(delivery),
                Err(AttemptFailure::Final(error)) => return Err(error),
                Err(AttemptFailure::WrongRoute(reason)) => {
                    route = fallback.take().ok_or(SendError::Refused(reason))?;
                }
                Err(AttemptFailure::Retry { reason, after }) => {
                    attempts += 1;
                    let Some(pause) = pauses.next() else {
                        return Err(SendError::GaveUp { attempts, reason });
                    };
                    // A server's Retry-After may lengthen a pause, up to the longest.
                    let pause =
                        pause.max(after.unwrap_or_default()).min(self.options.longest_pause);
                    observer(Event::Retrying { reason, pause });
                    tokio::time::sleep(pause).await;
                }
            }
        }
    }

    /// One for each retry. Jitter adds up to as much again, so the builder gets half of each time.
    fn pauses(&self) -> ExponentialBackoff {
        ExponentialBuilder::new()
            .with_min_delay(self.options.first_pause / 2)
            .with_max_delay(self.options.longest_pause / 2)
            .with_jitter()
            .with_max_times(self.options.retries as usize)
            .build()
    }

    async fn post(&self, job: &Job<'_>) -> Result<Delivery, AttemptFailure> {
        let request = self.request(wire::INGEST, job.zip).header(CONTENT_TYPE, wire::ZIP_TYPE);
        let answer = exchange(request, Some((job.zip, job.observer)), self.options.stall).await?;
        // A 413 in other words than the API's comes from a Function URL or a proxy in front of it.
        if answer.status == StatusCode::PAYLOAD_TOO_LARGE && answer.json::<ErrorBody>().is_none() {
            return Err(AttemptFailure::WrongRoute(answer.describe(SERVER)));
        }
        verdict(&answer, job, Route::Post)
    }

    async fn upload(&self, job: &mut Job<'_>) -> Result<Delivery, AttemptFailure> {
        let mut answer = self.ask(job).await?;
        if answer.status == StatusCode::OK {
            let grant = answer.json().ok_or_else(|| not_the_api(&answer))?;
            self.put(job, grant).await?;
            answer = self.ask(job).await?;
        }
        match answer.status {
            StatusCode::OK => {
                let reason = "the server does not see the uploaded ZIP".into();
                Err(AttemptFailure::Retry { reason, after: None })
            }
            StatusCode::NOT_FOUND => Err(AttemptFailure::WrongRoute(answer.describe(SERVER))),
            _ => verdict(&answer, job, Route::Presigned),
        }
    }

    async fn ask(&self, job: &mut Job<'_>) -> Result<Answer, AttemptFailure> {
        let digests = match &job.digests {
            Some(known) => known,
            None => job.digests.insert(job.zip.digests().await?),
        };
        let mut request = self
            .request(wire::UPLOADS, job.zip)
            .header(wire::ZIP_SIZE, job.zip.bytes)
            .header(wire::ZIP_SHA256, &digests.zip);
        if let Some(entries) = &digests.entries {
            request = request.header(wire::ENTRIES_DIGEST, entries);
        }
        exchange(request, None, self.options.stall).await
    }

    async fn put(&self, job: &mut Job<'_>, grant: Grant) -> Result<(), AttemptFailure> {
        let add = |request: RequestBuilder, (name, value)| request.header(name, value);
        let request = grant.headers.into_iter().fold(self.http.put(grant.url), add);
        let answer = exchange(request, Some((job.zip, job.observer)), self.options.stall).await?;
        match answer.status {
            status if status.is_success() => job.uploaded = true,
            // A ZIP is in place, perhaps from an attempt whose answer was lost. The server knows.
            StatusCode::PRECONDITION_FAILED => {}
            // The tick is not at fault: a grant expired or raced, or bytes were damaged on the way.
            _ => return Err(answer.retry("S3")),
        }
        Ok(())
    }

    fn request(&self, path: &str, zip: &TickZip) -> RequestBuilder {
        self.http
            .post(http::below(&self.url, path))
            .header(wire::API_KEY, self.scope.org.as_str())
            .header(wire::API_SECRET, self.secret.clone())
            .header(wire::PIPELINE, self.scope.pipeline.as_str())
            .header(wire::TICK_ID, zip.tick.as_str())
            .header(wire::PROJECT_ID, &zip.project_id)
            .header(wire::MODE, zip.mode.to_string())
            .header(wire::DT, zip.dt.as_str())
    }
}

fn verdict(answer: &Answer, job: &Job<'_>, via: Route) -> Result<Delivery, AttemptFailure> {
    match answer.status {
        StatusCode::ACCEPTED | StatusCode::CONFLICT => {
            let receipt = answer.json().filter(|found: &Receipt| found.tick_id == job.zip.tick);
            // The S3 event may admit an uploaded ZIP before its sender asks again.
            let replay = answer.status == StatusCode::CONFLICT && !job.uploaded;
            Ok(Delivery { receipt: receipt.ok_or_else(|| not_the_api(answer))?, replay, via })
        }
        _ if answer.is_transient() => Err(answer.retry(SERVER)),
        _ if answer.json::<ErrorBody>().is_none() => Err(not_the_api(answer)),
        _ => Err(SendError::Refused(answer.describe(SERVER)).into()),
    }
}

fn not_the_api(answer: &Answer) -> AttemptFailure {
    let reason = answer.describe(SERVER);
    SendError::Refused(format!("{reason}; that is not the intake API's answer: check the URL"))
        .into()
}
