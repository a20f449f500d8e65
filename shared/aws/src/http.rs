//! Carries the SDK's requests over reqwest, which the store uses too.
//!
//! The SDK's own client does TLS with aws-lc, which seeds its random numbers before the first
//! handshake with tens of milliseconds of CPU. A small function has a fraction of a core for that.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Holds bodies in memory, so it is for API calls and not for objects.
pub fn http_client() -> SharedHttpClient {
    let client = Arc::default();
    http_client_fn(move |settings, _| {
        let connect = settings.connect_timeout().unwrap_or(CONNECT_TIMEOUT);
        let timeout = settings.read_timeout().map(|read| connect + read);
        SharedHttpConnector::new(Connector { client: Arc::clone(&client), timeout })
    })
}

#[derive(Clone, Debug)]
struct Connector {
    /// Built at the first request, since that reads the system's certificates.
    client: Arc<OnceLock<reqwest::Result<reqwest::Client>>>,
    timeout: Option<Duration>,
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let connector = self.clone();
        HttpConnectorFuture::new(async move { connector.send(request).await.map_err(classify) })
    }
}

impl Connector {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, BoxError> {
        let client = self.client.get_or_init(|| {
            // A signature holds for one address only.
            let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
            builder.http1_only().connect_timeout(CONNECT_TIMEOUT).build()
        });
        let client = client.as_ref().map_err(|error| format!("no HTTP client: {error:?}"))?;
        let body = request.body().bytes().ok_or("cannot send a streaming body")?.to_vec();
        let mut request = reqwest::Request::try_from(request.try_into_http1x()?.map(|_| body))?;
        *request.timeout_mut() = self.timeout;
        let answer = client.execute(request).await?;
        let status = answer.status();
        let headers = answer.headers().clone();
        let mut response = HttpResponse::new(status.into(), answer.bytes().await?.into());
        *response.headers_mut() = headers.try_into()?;
        Ok(response)
    }
}

/// The SDK retries timeouts and I/O errors, and nothing else.
fn classify(error: BoxError) -> ConnectorError {
    match error.downcast_ref::<reqwest::Error>() {
        Some(cause) if cause.is_timeout() => ConnectorError::timeout(error),
        Some(cause) if !cause.is_builder() => ConnectorError::io(error),
        _ => ConnectorError::other(error, None),
    }
}
