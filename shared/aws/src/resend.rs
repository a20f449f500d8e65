//! Lets object_store send any request again after its connection broke.
//!
//! By itself it gives up on a conditional write, which may have landed. Every one of ticklake's
//! recognises its own first try, and MinIO drops the connection after each that it refuses.

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

#[derive(Debug)]
pub(crate) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Resending(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Resending(HttpClient);

#[async_trait]
impl HttpService for Resending {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.0.execute(request).await.map_err(|error| match error.kind() {
            // This is the kind that object_store always retries.
            HttpErrorKind::Interrupted | HttpErrorKind::Unknown => {
                HttpError::new(HttpErrorKind::Request, error)
            }
            _ => error,
        })
    }
}
