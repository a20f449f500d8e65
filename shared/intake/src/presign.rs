//! The port through which the API has a PUT to S3 signed.

use std::fmt::Debug;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use ticklake_core::Result;

use crate::wire::Grant;

/// A PUT that must create `key`, with exactly this length, checksum and metadata.
#[derive(Clone, Debug)]
pub struct PutRequest {
    /// With the lake's prefix.
    pub key: String,
    pub bytes: u64,
    pub sha256: [u8; 32],
    pub metadata: Vec<(&'static str, String)>,
    pub from: DateTime<Utc>,
    pub lifetime: Duration,
}

#[async_trait]
pub trait Presigner: Debug + Send + Sync {
    async fn presign(&self, put: &PutRequest) -> Result<Grant>;
}
