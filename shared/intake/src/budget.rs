//! Bounds the memory that request bodies hold, however many arrive at once. One org gets at most
//! half of it, so its slow uploads cannot shut out the others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ticklake_core::OrgId;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Permits stand for KiB, because a semaphore hands out at most `u32::MAX` at a time.
const UNIT: usize = 1024;
const MAX_SPARES: usize = 4;

#[derive(Debug)]
pub(crate) struct Budget {
    all: Arc<Semaphore>,
    share: usize,
    /// Only orgs that have proved who they are get an entry.
    orgs: Mutex<HashMap<OrgId, Arc<Semaphore>>>,
    chunk_bytes: usize,
    /// Empty chunks, to be filled again. The allocator keeps freed ones for a while without reusing
    /// them, which would double a large upload's memory.
    spares: Arc<Spares>,
}

type Spares = Mutex<Vec<Vec<u8>>>;

/// Counts against the budget until it is dropped.
pub(crate) struct Buffer {
    pub bytes: Vec<u8>,
    returns_to: Option<Arc<Spares>>,
    _permits: [OwnedSemaphorePermit; 2],
}

impl Budget {
    pub fn new(bytes: usize, chunk_bytes: usize) -> Self {
        let share = (bytes / 2).div_ceil(UNIT).max(1);
        let all = Arc::new(Semaphore::new(2 * share));
        Self { all, share, orgs: Mutex::default(), chunk_bytes, spares: Arc::default() }
    }

    /// Waits for room, in order of arrival.
    pub async fn buffer(&self, org: &OrgId, capacity: usize) -> Option<Buffer> {
        let units = u32::try_from(capacity.div_ceil(UNIT).min(self.share)).ok()?;
        let new_share = || Arc::new(Semaphore::new(self.share));
        let own = lock(&self.orgs).entry(org.clone()).or_insert_with(new_share).clone();
        let own = own.acquire_many_owned(units).await.ok()?;
        let all = self.all.clone().acquire_many_owned(units).await.ok()?;
        let returns_to = (capacity == self.chunk_bytes).then(|| self.spares.clone());
        let spare = returns_to.as_ref().and_then(|spares| lock(spares).pop());
        let bytes = spare.unwrap_or_else(|| Vec::with_capacity(capacity));
        Some(Buffer { bytes, returns_to, _permits: [own, all] })
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Some(mut spares) = self.returns_to.as_deref().map(lock) else { return };
        if spares.len() < MAX_SPARES {
            self.bytes.clear();
            spares.push(std::mem::take(&mut self.bytes));
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
