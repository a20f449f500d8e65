//! The adapters against a server on loopback that plays AWS's JSON protocol from a script.

mod ecs;
mod settings;
mod sqs;
mod store;

use std::sync::Arc;

use aws_config::retry::RetryConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use axum::http::StatusCode;
use serde_json::Value;
use ticklake_core::ports::Mailbox;

/// A configuration that reaches only the server, and the requests that the server gets.
async fn fake_aws(
    answer: impl Fn(&Value) -> (StatusCode, Value) + Clone + Send + Sync + 'static,
) -> (SdkConfig, Arc<Mailbox<Value>>) {
    let requests = Arc::new(Mailbox::default());
    let seen = requests.clone();
    let serve = async move |body: String| {
        let request = serde_json::from_str(&body).unwrap();
        let (status, body) = answer(&request);
        seen.add([request]);
        (status, body.to_string())
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .endpoint_url(format!("http://{}", listener.local_addr().unwrap()))
        .region(Region::new("us-east-1"))
        .http_client(ticklake_aws::http_client())
        .retry_config(RetryConfig::disabled())
        .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
            "id", "key", None, None, "test",
        )))
        .build();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
    (config, requests)
}
