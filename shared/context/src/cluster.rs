//! The way to other machines, for work that is too large for this one. `ticklake_jobs` says what is sent.

use std::fmt::Debug;

use async_trait::async_trait;

use crate::Result;

#[async_trait]
pub trait Cluster: Debug + Send + Sync {
    /// Work that reads fewer bytes of files stays on this machine.
    fn min_bytes(&self) -> u64;

    /// Sends a job, and waits for its answer. Dropping the future cancels the job.
    async fn run(&self, job: Vec<u8>) -> Result<Vec<u8>>;
}
