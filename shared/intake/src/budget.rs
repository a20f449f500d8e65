//! Bounds the memory that request bodies hold, however many arrive at once. One org gets at most
//! half of it, so its slow uploads cannot shut out the others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use ticklake_core::OrgId;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Permits stand for KiB, because a semaphore hands out at most `u32::MAX` at a time.
const UNIT: usize = 1024;

#[derive(Debug)]
pub(crate) struct Budget {
    all: Arc<Semaphore>,
    share: usize,
    /// Only orgs that have proved who they are get an entry.
    orgs: Mutex<HashMap<OrgId, Arc<Semaphore>>>,
}

/// Leave to hold some bytes, until it is dropped.
#[derive(Debug)]
pub(crate) struct Lease {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        let share = (bytes / 2).div_ceil(UNIT).max(1);
        Self { all: Arc::new(Semaphore::new(2 * share)), share, orgs: Mutex::default() }
    }

    /// Waits for room, in order of arrival.
    pub async fn lease(&self, org: &OrgId, bytes: usize) -> Option<Lease> {
        let units = u32::try_from(bytes.div_ceil(UNIT).min(self.share)).ok()?;
        let own = {
            let mut orgs = self.orgs.lock().unwrap_or_else(PoisonError::into_inner);
            orgs.entry(org.clone()).or_insert_with(|| Arc::new(Semaphore::new(self.share))).clone()
        };
        let own = own.acquire_many_owned(units).await.ok()?;
        let all = self.all.clone().acquire_many_owned(units).await.ok()?;
        Some(Lease { _permits: [own, all] })
    }
}
