//! Reads a request's headers. The org comes from the credentials and from nothing else, so no
//! request can name another org's keys.

use std::fmt::Display;
use std::str::FromStr;

use axum::http::HeaderMap;
use ticklake_core::ticks::admission::Headers;
use ticklake_core::{Mode, OrgId, Scope, TickId};

use crate::credentials::{Credentials, Denial};
use crate::problem::Problem;
use crate::wire;

/// The headers that both ways of sending a tick have.
#[derive(Debug)]
pub(crate) struct TickRequest {
    pub scope: Scope,
    pub tick: TickId,
    pub mode: Mode,
    pub headers: Headers,
}

impl TickRequest {
    pub async fn read(credentials: &Credentials, map: &HeaderMap) -> Result<Self, Problem> {
        let scope = scope(credentials, map).await?;
        let tick: TickId = required(map, wire::TICK_ID, "the tick's id")?;
        tracing::Span::current().record("tick", tick.as_str());
        let ProjectId(project_id) = required(map, wire::PROJECT_ID, "the project's UUID")?;
        let mode = required(map, wire::MODE, "delta or full")?;
        let headers = Headers {
            tick: Some(tick.clone()),
            mode: Some(mode),
            dt: Some(required(map, wire::DT, "the business date as YYYYMMDD")?),
            project_id: Some(project_id),
        };
        Ok(Self { scope, tick, mode, headers })
    }
}

/// The caller's org, once it has proved who it is, and the pipeline that it names.
pub(crate) async fn scope(credentials: &Credentials, map: &HeaderMap) -> Result<Scope, Problem> {
    let org = authenticate(credentials, map).await?;
    let span = tracing::Span::current();
    span.record("org", org.as_str());
    let scope = Scope { org, pipeline: required(map, wire::PIPELINE, "the pipeline's name")? };
    span.record("pipeline", scope.pipeline.as_str());
    Ok(scope)
}

async fn authenticate(credentials: &Credentials, map: &HeaderMap) -> Result<OrgId, Problem> {
    let sent = |name: &str, what: &str| match map.get(name).filter(|value| !value.is_empty()) {
        Some(value) => Ok(value.as_bytes()),
        None => Err(Problem::unauthorized(format!("header {name} is missing: send {what}"))),
    };
    let key = sent(wire::API_KEY, "the org's id")?;
    let secret = sent(wire::API_SECRET, "the org's secret")?;
    Ok(credentials.check(key, secret).await?)
}

impl From<Denial> for Problem {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Wrong => Self::unauthorized(format!(
                "{} and {} match no known org: check both",
                wire::API_KEY,
                wire::API_SECRET
            )),
            Denial::NoSource => Self::unauthorized(
                "the server has no source of credentials, so it admits nobody: its operator must \
                 set HUB_URL, CREDENTIALS_SECRET_ARN or CREDENTIALS_FILE",
            ),
            Denial::Unavailable => Self::unavailable(
                "credentials_unavailable",
                "the server cannot load its list of credentials",
            ),
        }
    }
}

pub(crate) fn required<T>(map: &HeaderMap, name: &str, what: &str) -> Result<T, Problem>
where
    T: FromStr<Err: Display>,
{
    optional(map, name)?.ok_or_else(|| Problem::bad_header(name, format!("missing: send {what}")))
}

pub(crate) fn optional<T>(map: &HeaderMap, name: &str) -> Result<Option<T>, Problem>
where
    T: FromStr<Err: Display>,
{
    let mut values = map.get_all(name).iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.any(|other| other != value) {
        return Err(Problem::bad_header(name, "sent with two values: send it once"));
    }
    let text = String::from_utf8_lossy(value.as_bytes());
    text.trim().parse().map(Some).map_err(|fault| Problem::bad_header(name, fault))
}

/// A UUID as its sender spelled it, which is how the manifest will spell it too.
struct ProjectId(String);

impl FromStr for ProjectId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fault = "not a UUID: use one such as 3f2b8c1e-7a44-4d0b-9c55-0e6f1a2b3c4d";
        uuid::Uuid::try_parse(text).map(|_| Self(text.to_owned())).map_err(|_| fault)
    }
}

/// The length of a ZIP.
pub(crate) struct Size(pub u64);

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self).map_err(|_| "not a size: use a whole number of bytes")
    }
}

pub(crate) struct Sha256(pub [u8; 32]);

impl FromStr for Sha256 {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).map_err(|_| "not a SHA-256: use 64 hex digits")?;
        Ok(Self(bytes))
    }
}

/// The one media type that a tick is sent as.
pub(crate) struct ZipType;

impl FromStr for ZipType {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let essence = text.split(';').next().unwrap_or_default().trim();
        let fault = "use application/zip, with the ZIP itself as the body";
        essence.eq_ignore_ascii_case(wire::ZIP_TYPE).then_some(Self).ok_or(fault)
    }
}
