//! The presigner and the Secrets Manager source. Each builds its SDK client at first use, so a
//! cold start pays for neither.

use async_trait::async_trait;
use aws_sdk_s3::error::DisplayErrorContext;
use aws_sdk_s3::presigning::PresigningConfig;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ticklake_aws::{AwsSecrets, S3Location, sdk_config};
use ticklake_core::ports::SecretsManager;
use ticklake_core::{Error, Result};
use tokio::sync::OnceCell;

use crate::credentials::Source;
use crate::wire::{self, Grant};
use crate::{Presigner, PutRequest};

#[derive(Debug)]
pub struct S3Presigner {
    location: S3Location,
    client: OnceCell<aws_sdk_s3::Client>,
}

impl S3Presigner {
    pub fn new(location: S3Location) -> Self {
        Self { location, client: OnceCell::new() }
    }

    /// Takes its credentials from `config` instead of from [`sdk_config`].
    pub fn with_config(location: S3Location, config: aws_sdk_s3::config::Builder) -> Self {
        Self { client: location.client(config).into(), location }
    }
}

#[async_trait]
impl Presigner for S3Presigner {
    async fn presign(&self, put: &PutRequest) -> Result<Grant> {
        let connect = async || sdk_config().await.map(|sdk| self.location.client(sdk.into()));
        let client = self.client.get_or_try_init(connect).await.map_err(presigning)?;
        let mut request = client
            .put_object()
            .bucket(&self.location.bucket)
            .key(&put.key)
            .content_type(wire::ZIP_TYPE)
            .content_length(i64::try_from(put.bytes).map_err(presigning)?)
            .checksum_sha256(BASE64_STANDARD.encode(put.sha256))
            .if_none_match("*");
        for (name, value) in &put.metadata {
            request = request.metadata(*name, value);
        }
        let window =
            PresigningConfig::builder().start_time(put.from.into()).expires_in(put.lifetime);
        let signed = request.presigned(window.build().map_err(presigning)?).await;
        let signed = signed.map_err(presigning)?;
        Ok(Grant {
            method: signed.method().to_owned(),
            url: signed.uri().to_owned(),
            headers: signed.headers().map(|(name, value)| (name.into(), value.into())).collect(),
            expires_at: put.from + put.lifetime,
        })
    }
}

fn presigning(error: impl std::error::Error) -> Error {
    Error::Service { service: "presigning", reason: DisplayErrorContext(error).to_string() }
}

/// The text of one secret in Secrets Manager.
#[derive(Debug)]
pub struct ManagedSecret {
    id: String,
    manager: AwsSecrets,
}

impl ManagedSecret {
    pub fn new(id: &str) -> Self {
        Self { id: id.to_owned(), manager: AwsSecrets::default() }
    }

    pub fn with_manager(self, manager: AwsSecrets) -> Self {
        Self { manager, ..self }
    }
}

#[async_trait]
impl Source for ManagedSecret {
    async fn fetch(&self) -> Result<String, String> {
        let id = &self.id;
        let found = self.manager.get(id).await.map_err(|error| error.to_string())?;
        found.ok_or_else(|| {
            format!("cannot read secret {id} (ResourceNotFoundException): give it a value")
        })
    }
}
