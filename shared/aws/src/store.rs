//! Opens a lake: a directory, or a prefix in an S3 bucket. Opening one makes no request.

use std::sync::Arc;
use std::time::{Duration, SystemTime};
use ticklake_core::store::synced::SyncedDirectory;

use async_trait::async_trait;
use aws_config::meta::region::ProvideRegion;
use aws_config::profile::ProfileFileRegionProvider;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sdk_sqs::error::DisplayErrorContext;
use object_store::aws::{AmazonS3Builder, AwsCredential, S3CopyIfNotExists};
use object_store::path::Path;
use object_store::{ClientOptions, CredentialProvider, RetryConfig};
use ticklake_core::Lake;
use tokio::sync::{Mutex, OnceCell};

use crate::env::invalid;
use crate::{AwsSecrets, ConfigError, Env, sdk};

/// Covers a request's whole body, so it must let a large part cross a slow link.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);
/// After this, the queue's redelivery or the watchdog is the better retry.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(300);

/// `TICKLAKE_LAKE`, else `AWS_S3_BUCKET` with `AWS_S3_PREFIX`.
pub fn lake_location_from_env() -> Result<String, ConfigError> {
    Env::of_process().lake_location()
}

/// Opens `s3://bucket/prefix`, or a directory, which is created if need be.
pub fn open_lake(location: &str) -> Result<Lake, ConfigError> {
    open(&Env::of_process(), location)
}

pub(crate) fn open(env: &Env, location: &str) -> Result<Lake, ConfigError> {
    Ok(open_store(env, location)?.with_secrets_manager(Arc::new(AwsSecrets::default())))
}

fn open_store(env: &Env, location: &str) -> Result<Lake, ConfigError> {
    if let Some(s3) = S3Location::parse(env, location)? {
        let namespace = format!("s3://{}", s3.bucket);
        let lake = s3.open(env).map_err(|error| bad_lake(location, error))?;
        return Ok(lake.located(namespace, String::new()));
    }
    if location.is_empty() || location.contains("://") {
        return Err(bad_lake(location, "use s3://bucket/prefix or a directory"));
    }
    std::fs::create_dir_all(location)
        .map_err(|error| bad_lake(location, format!("{error}; name a writable directory")))?;
    let store = SyncedDirectory::new(location);
    let lake = Lake::new(Arc::new(store.map_err(|error| bad_lake(location, error))?));
    let root = std::fs::canonicalize(location).map_err(|error| bad_lake(location, error))?;
    Ok(lake.located("file".into(), format!("{}/", root.display())))
}

fn bad_lake(location: &str, reason: impl ToString) -> ConfigError {
    ConfigError::BadLake { location: location.to_owned(), reason: reason.to_string() }
}

/// Where a lake on S3 is, and how to reach it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct S3Location {
    pub bucket: String,
    pub prefix: Path,
    pub region: String,
    /// Set for an emulator or another maker's store, which is then addressed in path style.
    pub endpoint: Option<String>,
}

impl S3Location {
    /// `None` for a location that does not start with `s3://`.
    pub fn parse(env: &Env, location: &str) -> Result<Option<Self>, ConfigError> {
        let Some(rest) = location.strip_prefix("s3://") else { return Ok(None) };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let allowed = |b: u8| b.is_ascii_alphanumeric() || b"-._".contains(&b);
        if bucket.is_empty() || !bucket.bytes().all(allowed) {
            return Err(bad_lake(location, "a bucket's name must follow s3://"));
        }
        let prefix = Path::parse(prefix).map_err(|error| bad_lake(location, error))?;
        env.check_endpoints()?;
        let endpoint = endpoint(env)?;
        let region = (env.text("AWS_S3_REGION").or_else(|| sdk::region(env)).map(str::to_owned))
            .or_else(|| endpoint.as_ref().map(|_| "us-east-1".to_owned()))
            .or_else(profile_region)
            .ok_or(ConfigError::Missing { name: "AWS_REGION", expected: "the bucket's region" })?;
        if !region.bytes().all(allowed) {
            return Err(invalid("AWS_REGION", &region, "a region, such as us-east-1"));
        }
        Ok(Some(Self { bucket: bucket.to_owned(), prefix, region, endpoint }))
    }

    /// For what object_store cannot do.
    pub fn client(&self, mut config: aws_sdk_s3::config::Builder) -> aws_sdk_s3::Client {
        config.set_region(Some(aws_config::Region::new(self.region.clone())));
        config.set_endpoint_url(self.endpoint.clone());
        config.set_force_path_style(Some(self.endpoint.is_some()));
        aws_sdk_s3::Client::from_conf(config.build())
    }

    fn open(self, env: &Env) -> object_store::Result<Lake> {
        let options = ClientOptions::new()
            .with_timeout(REQUEST_TIMEOUT)
            .with_allow_http(self.endpoint.as_ref().is_some_and(|url| url.starts_with("http://")));
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(&self.bucket)
            .with_region(self.region)
            .with_client_options(options)
            .with_http_connector(crate::resend::Connector)
            .with_retry(RetryConfig { retry_timeout: RETRY_TIMEOUT, ..RetryConfig::default() })
            .with_copy_if_not_exists(S3CopyIfNotExists::Multipart)
            .with_credentials(credentials(env));
        builder = match self.endpoint {
            Some(endpoint) => builder.with_endpoint(endpoint),
            // S3's certificate does not cover a host name made from a bucket's name with a dot.
            None => builder.with_virtual_hosted_style_request(!self.bucket.contains('.')),
        };
        Ok(Lake::with_prefix(Arc::new(builder.build()?), self.prefix))
    }
}

fn endpoint(env: &Env) -> Result<Option<String>, ConfigError> {
    let names = ["AWS_S3_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"];
    let Some(name) = names.into_iter().find(|name| env.text(name).is_some()) else {
        return Ok(None);
    };
    let expected = "a URL that starts with https:// or http://";
    match env.parsed::<url::Url>(name, expected)? {
        Some(url) if !matches!(url.scheme(), "http" | "https") => {
            Err(invalid(name, url.as_str(), expected))
        }
        url => Ok(url.map(|url| url.as_str().trim_end_matches('/').to_owned())),
    }
}

/// The provider only reads `~/.aws/config`, so it needs no runtime.
fn profile_region() -> Option<String> {
    let provider = ProfileFileRegionProvider::new();
    futures::executor::block_on(ProvideRegion::region(&provider)).map(|region| region.to_string())
}

/// Keys in the environment, which is how Lambda gives them, need nothing of the SDK.
fn credentials(env: &Env) -> Arc<dyn CredentialProvider<Credential = AwsCredential>> {
    let text = |name| env.text(name).map(str::to_owned);
    match (text("AWS_ACCESS_KEY_ID"), text("AWS_SECRET_ACCESS_KEY")) {
        (Some(key_id), Some(secret_key)) => {
            Arc::new(object_store::StaticCredentialProvider::new(AwsCredential {
                key_id,
                secret_key,
                token: text("AWS_SESSION_TOKEN"),
            }))
        }
        _ => Arc::new(SdkCredentials::default()),
    }
}

/// Credentials from the SDK's chain, so that profiles, SSO and task roles work. The chain keeps
/// nothing, and the store asks before every request.
#[derive(Debug, Default)]
struct SdkCredentials {
    chain: OnceCell<SharedCredentialsProvider>,
    cached: Mutex<Option<(Arc<AwsCredential>, Option<SystemTime>)>>,
}

#[async_trait]
impl CredentialProvider for SdkCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut cached = self.cached.lock().await;
        if let Some((credential, expiry)) = &*cached
            && expiry.is_none_or(|expiry| SystemTime::now() + RENEW_BEFORE_EXPIRY < expiry)
        {
            return Ok(credential.clone());
        }
        let none = |reason: String| object_store::Error::Generic {
            store: "S3",
            source: format!("no AWS credentials; set AWS_PROFILE or sign in again ({reason})")
                .into(),
        };
        let load = async || {
            let config = sdk::sdk_config().await.map_err(|error| none(error.to_string()))?;
            config.credentials_provider().ok_or_else(|| none("no provider".into()))
        };
        let chain = self.chain.get_or_try_init(load).await?;
        let found = chain.provide_credentials().await;
        let found = found.map_err(|error| none(DisplayErrorContext(error).to_string()))?;
        let credential = Arc::new(AwsCredential {
            key_id: found.access_key_id().to_owned(),
            secret_key: found.secret_access_key().to_owned(),
            token: found.session_token().map(str::to_owned),
        });
        *cached = Some((credential.clone(), found.expiry()));
        Ok(credential)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use aws_credential_types::Credentials;
    use aws_credential_types::credential_fn::provide_credentials_fn;

    use super::*;

    #[tokio::test]
    async fn credentials_are_kept_until_they_are_about_to_expire() {
        let issued = AtomicUsize::new(0);
        let chain = provide_credentials_fn(move || {
            let number = issued.fetch_add(1, Ordering::Relaxed);
            let expiry = SystemTime::now() + Duration::from_secs([60, 3600][number]);
            async move { Ok(Credentials::new(number.to_string(), "key", None, Some(expiry), "test")) }
        });
        let chain = SharedCredentialsProvider::new(chain).into();
        let provider = SdkCredentials { chain, ..SdkCredentials::default() };
        for expected in ["0", "1", "1"] {
            assert_eq!(provider.get_credential().await.unwrap().key_id, expected);
        }
    }
}
