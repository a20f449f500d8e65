//! Posts JSON over HTTP: to a webhook, or to an OpenLineage collector, which is set up by the
//! variables that OpenLineage's own clients read.

use std::error::Error;
use std::fmt;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use reqwest::StatusCode;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use ticklake_core::ports::{Collector, ServiceError};
use url::{Host, Url};

use crate::{ConfigError, Env};

const DEFAULT_ENDPOINT: &str = "api/v1/lineage";

struct Http {
    /// For messages.
    name: &'static str,
    url: Url,
    headers: HeaderMap,
    /// Built at the first request, since that reads the system's certificates.
    client: OnceLock<reqwest::Result<reqwest::Client>>,
}

/// Shows nothing, since the URL may hold a password.
impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Http")
    }
}

/// `None` without `OPENLINEAGE_URL`.
pub fn collector(env: &Env) -> Result<Option<Arc<dyn Collector>>, ConfigError> {
    let Some(text) = env.text("OPENLINEAGE_URL") else { return Ok(None) };
    let url = web_url(text);
    let expected = "a URL that starts with https:// or http://";
    let mut url = url.ok_or(ConfigError::Unusable { name: "OPENLINEAGE_URL", expected })?;
    let endpoint = env.text("OPENLINEAGE_ENDPOINT").unwrap_or(DEFAULT_ENDPOINT);
    let endpoint = format!("/{}", endpoint.trim_matches('/'));
    let base = url.path().trim_end_matches('/').trim_end_matches(&endpoint).to_owned();
    url.set_path(&(base + &endpoint));

    let mut headers = HeaderMap::new();
    if let Some(key) = env.text("OPENLINEAGE_API_KEY") {
        let unusable = ConfigError::Unusable { name: "OPENLINEAGE_API_KEY", expected: "one line" };
        let mut value = HeaderValue::try_from(format!("Bearer {key}")).map_err(|_| unusable)?;
        value.set_sensitive(true);
        headers.insert(AUTHORIZATION, value);
    }
    Ok(Some(Arc::new(Http { name: "collector", url, headers, client: OnceLock::new() })))
}

/// `None` for text that is no URL of the web.
pub fn webhook(url: &str) -> Option<Arc<dyn Collector>> {
    let (url, headers) = (web_url(url)?, HeaderMap::new());
    Some(Arc::new(Http { name: "webhook", url, headers, client: OnceLock::new() }))
}

fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

impl Http {
    fn build_client(&self) -> reqwest::Result<reqwest::Client> {
        let is_local = match self.url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        // A redirect would turn the POST into a GET, whose success would lose the event.
        let builder = reqwest::Client::builder()
            .user_agent(concat!("ticklake/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none());
        if is_local { builder.no_proxy() } else { builder }.build()
    }

    fn unreachable(&self, error: &reqwest::Error) -> ServiceError {
        let causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        ServiceError::Unavailable(format!("the {} cannot be reached: {cause}", self.name))
    }
}

#[async_trait]
impl Collector for Http {
    async fn post(&self, event: Bytes) -> Result<(), ServiceError> {
        let client = self.client.get_or_init(|| self.build_client());
        let client = client.as_ref().map_err(|error| self.unreachable(error))?;
        let request = client.post(self.url.clone()).headers(self.headers.clone());
        let request = request.header(CONTENT_TYPE, "application/json").body(event);
        let answer =
            request.send().await.map_err(|error| self.unreachable(&error.without_url()))?;
        let status = answer.status();
        // Read to its end so that the connection is used again; the status has said it all.
        drop(answer.bytes().await);
        let reason = format!("the {} answered {status}", self.name);
        match status {
            _ if status.is_success() => Ok(()),
            StatusCode::BAD_REQUEST
            | StatusCode::CONFLICT
            | StatusCode::PAYLOAD_TOO_LARGE
            | StatusCode::UNPROCESSABLE_ENTITY => Err(ServiceError::Refused(reason)),
            _ => Err(ServiceError::Unavailable(reason)),
        }
    }
}
