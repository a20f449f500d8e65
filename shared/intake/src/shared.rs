//! What all requests share: the lake, the credentials and the limits.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use ticklake_core::Refusal;
use ticklake_core::ports::Services;
use ticklake_core::ticks::admission::DEFAULT_MAX_ZIP_BYTES;
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

use crate::Presigner;
use crate::budget::Budget;
use crate::credentials::Credentials;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    pub max_zip_bytes: u64,
    /// The size of a multipart part. A body that fits in one is written by a single PUT.
    pub chunk_bytes: usize,
    /// How long a body may send nothing, or wait for memory.
    pub stall: Duration,
    /// The memory for all bodies together.
    pub buffer_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_zip_bytes: DEFAULT_MAX_ZIP_BYTES,
            chunk_bytes: 5 << 20,
            stall: Duration::from_secs(60),
            buffer_bytes: 256 << 20,
        }
    }
}

impl Limits {
    pub(crate) fn check_size(&self, bytes: u64) -> Result<(), Refusal> {
        let limit = self.max_zip_bytes;
        if bytes > limit { Err(Refusal::TooLarge { bytes, limit }) } else { Ok(()) }
    }
}

#[derive(Debug)]
pub(crate) struct Shared {
    pub services: Services,
    pub credentials: Credentials,
    pub presigner: Option<Arc<dyn Presigner>>,
    pub limits: Limits,
    pub budget: Budget,
    /// Tells the requests that are still receiving to give up.
    pub abandon: CancellationToken,
    /// Every running request holds this for reading.
    pub running: Arc<RwLock<()>>,
}

pub(crate) type SharedState = State<Arc<Shared>>;
