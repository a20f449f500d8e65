//! Answers a link: with the file's bytes, or with a way to S3.

use std::time::Duration;

use aws_sdk_s3::error::DisplayErrorContext;
use aws_sdk_s3::presigning::PresigningConfig;
use axum::body::Body;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use object_store::path::Path;
use object_store::{GetOptions, GetRange};
use ticklake_aws::{S3Location, sdk_config};
use ticklake_core::{Error, Lake};
use tokio::sync::OnceCell;

use crate::problem::{Answer, Problem};

/// A reader follows it at once, and nothing can revoke it.
const REDIRECT_LIFETIME: Duration = Duration::from_secs(60);

/// For Lambda, whose answers end at 6 MB.
#[derive(Debug)]
pub struct Redirects {
    location: S3Location,
    client: OnceCell<aws_sdk_s3::Client>,
}

impl Redirects {
    pub fn new(location: S3Location) -> Self {
        Self { location, client: OnceCell::new() }
    }

    async fn to(&self, key: String) -> Result<Response, Error> {
        let connect = async || sdk_config().await.map(|sdk| self.location.client(sdk.into()));
        let client = self.client.get_or_try_init(connect).await.map_err(presigning)?;
        let lifetime = PresigningConfig::expires_in(REDIRECT_LIFETIME).map_err(presigning)?;
        let get = client.get_object().bucket(&self.location.bucket).key(key);
        let signed = get.presigned(lifetime).await.map_err(presigning)?;
        Ok(Redirect::temporary(signed.uri()).into_response())
    }
}

fn presigning(error: impl std::error::Error) -> Error {
    Error::Service { service: "presigning", reason: DisplayErrorContext(error).to_string() }
}

pub(crate) async fn answer(
    lake: &Lake,
    redirects: Option<&Redirects>,
    key: &Path,
    method: &Method,
    headers: &HeaderMap,
) -> Answer<Response> {
    if let Some(redirects) = redirects.filter(|_| method == Method::GET) {
        return Ok(redirects.to(lake.full_key(key)).await?);
    }
    let size = lake.head(key).await?.ok_or(Problem::NotFound)?.size;
    let asked = headers.get(header::RANGE).filter(|_| method == Method::GET);
    let range = match asked {
        Some(asked) => asked.to_str().ok().and_then(parse_range).ok_or(Problem::BadRange)?,
        None => GetRange::Offset(0),
    };
    let bytes = range.as_range(size).ok().filter(|it| !it.is_empty()).ok_or(Problem::BadRange)?;
    let mut answer = Response::builder()
        .header(header::CONTENT_TYPE, "application/vnd.apache.parquet")
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::ACCEPT_RANGES, "bytes")
        .header(header::CONTENT_LENGTH, bytes.end - bytes.start);
    if asked.is_some() {
        let part = format!("bytes {}-{}/{size}", bytes.start, bytes.end - 1);
        answer = answer.status(StatusCode::PARTIAL_CONTENT).header(header::CONTENT_RANGE, part);
    }
    let mut body = Body::empty();
    if method == Method::GET {
        let options = GetOptions { range: Some(bytes.into()), ..GetOptions::default() };
        body = Body::from_stream(lake.store().get_opts(key, options).await?.into_stream());
    }
    Ok(answer.body(body).map_err(std::io::Error::other)?)
}

fn parse_range(text: &str) -> Option<GetRange> {
    Some(match text.trim().strip_prefix("bytes=")?.split_once('-')? {
        ("", length) => GetRange::Suffix(length.parse().ok()?),
        (first, "") => GetRange::Offset(first.parse().ok()?),
        (first, last) => {
            GetRange::Bounded(first.parse().ok()?..last.parse::<u64>().ok()?.saturating_add(1))
        }
    })
}
