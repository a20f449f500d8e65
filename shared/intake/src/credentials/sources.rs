//! The sources that need no AWS: the Hub, a file, and a text given outright.

use std::convert::Infallible;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;
use url::Url;

use super::Source;
use crate::http;

const HUB_PATH: &str = "/api/internal/agent-credentials";

/// A text that is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub(crate) fn reveal(&self) -> &str {
        &self.0
    }
}

impl FromStr for Secret {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self::new(text))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

#[async_trait]
impl Source for Secret {
    async fn fetch(&self) -> Result<String, String> {
        Ok(self.0.clone())
    }
}

#[derive(Debug)]
pub struct File(pub PathBuf);

#[async_trait]
impl Source for File {
    async fn fetch(&self) -> Result<String, String> {
        match tokio::fs::read(&self.0).await {
            Ok(bytes) => ticklake_core::model::text::decode_unicode(&bytes)
                .map_err(|reason| format!("{}: {reason}", self.0.display())),
            Err(error) => Err(format!("cannot read {}: {error}", self.0.display())),
        }
    }
}

#[derive(Debug)]
pub struct Hub {
    url: Url,
    /// Read at every fetch, so that a rotated token needs no restart.
    token: Arc<dyn Source>,
    /// Built on first use: loading the root certificates would slow every cold start.
    client: OnceCell<reqwest::Client>,
}

impl Hub {
    pub fn new(base: &Url, token: Arc<dyn Source>) -> Self {
        Self { url: http::below(base, HUB_PATH), token, client: OnceCell::new() }
    }
}

#[async_trait]
impl Source for Hub {
    async fn fetch(&self) -> Result<String, String> {
        let failed =
            |error| format!("the Hub did not answer ({}): check HUB_URL", http::why(error));
        let client = self.client.get_or_try_init(async || http::client(&self.url));
        let (token, client) = tokio::join!(self.token.fetch(), client);
        let request = client.map_err(failed)?.get(self.url.clone()).bearer_auth(token?.trim());
        let response = request.send().await.map_err(failed)?;
        match response.status() {
            status if status.is_success() => response.text().await.map_err(failed),
            status => Err(format!("the Hub answered {status}: check it, HUB_URL and its token")),
        }
    }
}
