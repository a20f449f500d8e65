//! The AWS SDK's configuration, loaded once a process and only by those that need it.

use std::time::Duration;

use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_sqs::error::{DisplayErrorContext, ProvideErrorMetadata};
use tokio::sync::OnceCell;

use crate::{ConfigError, Env};

/// The SDK sets no limit of its own, and a call that hangs would use up a whole invocation.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(8);

/// Region, credentials and endpoints, from wherever the AWS command line would take them.
pub async fn sdk_config() -> Result<&'static SdkConfig, ConfigError> {
    static CONFIG: OnceCell<SdkConfig> = OnceCell::const_new();
    CONFIG.get_or_try_init(|| Box::pin(load())).await
}

async fn load() -> Result<SdkConfig, ConfigError> {
    let env = Env::of_process();
    env.check_endpoints()?;
    let timeouts = TimeoutConfig::builder().operation_attempt_timeout(ATTEMPT_TIMEOUT).build();
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .http_client(crate::http_client())
        .timeout_config(timeouts);
    if let Some(region) = region(&env) {
        loader = loader.region(Region::new(region.to_owned()));
    }
    if env.has_keys() {
        // The default chain would choose these too, after building clients for its other sources.
        loader = loader.credentials_provider(EnvironmentVariableCredentialsProvider::new());
    }
    Ok(loader.load().await)
}

pub(crate) fn region(env: &Env) -> Option<&str> {
    ["AWS_REGION", "AWS_DEFAULT_REGION", "AWS_S3_REGION"].iter().find_map(|name| env.text(name))
}

pub(crate) fn failed(service: &'static str, reason: impl ToString) -> ticklake_core::Error {
    ticklake_core::Error::Service { service, reason: reason.to_string() }
}

/// The service's own words where it answered, else the whole chain of causes.
pub fn describe(error: &(impl ProvideErrorMetadata + std::error::Error)) -> String {
    match error.code() {
        Some(code) => format!("{code}: {}", error.message().unwrap_or("no message")),
        None => DisplayErrorContext(error).to_string(),
    }
}
