//! Keeps the columns that a session reads more than once, fetched and decompressed.
//!
//! Say that ten gold tables sum `amount` of `silver.sales`. The first two read its chunks from the
//! store, and the other eight from here. Decompressing is a quarter of such a query's work.
//!
//! The cache has only memory that the session's operators are not using. It is their pool too, and so
//! hears when they need more. A data file never changes, so nothing in it can be out of date.

mod layout;
mod reader;

use std::any::Any;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::path::Path;
use parquet::file::metadata::ParquetMetaData;

pub(crate) use self::reader::Readers;
use crate::Result;

/// Of the memory. The rest is left free, since file buffers and changed rows are in no pool.
const MOST_PERCENT: usize = 40;

pub(crate) struct ChunkCache {
    memory_bytes: usize,
    operators: FairSpillPool,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    files: BTreeMap<Path, KnownFile>,
    bytes: usize,
}

/// Its chunks go by their positions in the footer.
#[derive(Clone)]
struct KnownFile {
    footer: Arc<ParquetMetaData>,
    read_before: HashSet<usize>,
    decompressed: HashMap<usize, Bytes>,
    bytes: usize,
}

impl ChunkCache {
    pub fn new(memory_bytes: usize) -> Self {
        Self { memory_bytes, operators: FairSpillPool::new(memory_bytes), kept: Mutex::default() }
    }

    /// `None` where the session has another pool, as on a query's second try.
    pub fn of(runtime: &RuntimeEnv) -> Option<Arc<Self>> {
        let pool: Arc<dyn Any + Send + Sync> = runtime.memory_pool.clone();
        pool.downcast().ok()
    }

    pub fn clear(&self) {
        *self.kept() = Kept::default();
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn limit(&self) -> usize {
        let unused = self.memory_bytes.saturating_sub(self.operators.reserved());
        unused.min(self.memory_bytes / 100 * MOST_PERCENT)
    }

    /// Nothing is dropped to make room for another chunk. A table that is too large to fit would push
    /// each of its chunks out just before the next scan came to it.
    fn room(&self) -> usize {
        self.limit().saturating_sub(self.kept().bytes)
    }

    fn file(&self, path: &Path) -> Option<KnownFile> {
        self.kept().files.get(path).cloned()
    }

    fn keep_footer(&self, path: &Path, footer: Arc<ParquetMetaData>) -> KnownFile {
        let bytes = footer.memory_size();
        let (read_before, decompressed) = Default::default();
        let file = KnownFile { footer, read_before, decompressed, bytes };
        let mut kept = self.kept();
        if kept.bytes + bytes <= self.limit() && !kept.files.contains_key(path) {
            kept.bytes += bytes;
            kept.files.insert(path.clone(), file.clone());
        }
        file
    }

    fn note_read(&self, path: &Path, chunks: impl IntoIterator<Item = usize>) {
        if let Some(file) = self.kept().files.get_mut(path) {
            file.read_before.extend(chunks);
        }
    }

    fn keep_chunk(&self, path: &Path, chunk: usize, pages: Bytes) {
        let Kept { files, bytes } = &mut *self.kept();
        let Some(file) = files.get_mut(path) else { return };
        if *bytes + pages.len() <= self.limit() && !file.decompressed.contains_key(&chunk) {
            *bytes += pages.len();
            file.bytes += pages.len();
            file.decompressed.insert(chunk, pages);
        }
    }

    fn give_way(&self) {
        let mut kept = self.kept();
        while kept.bytes > self.limit()
            && let Some((_, file)) = kept.files.pop_last()
        {
            kept.bytes -= file.bytes;
        }
    }
}

/// Without the chunks, which are rows' values.
impl fmt::Debug for ChunkCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of chunks beside {:?}", self.kept().bytes, self.operators)
    }
}

impl fmt::Display for ChunkCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.operators.fmt(f)
    }
}

impl MemoryPool for ChunkCache {
    fn name(&self) -> &str {
        self.operators.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.operators.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.operators.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.operators.grow(reservation, additional);
        self.give_way();
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.operators.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        self.operators.try_grow(reservation, additional)?;
        self.give_way();
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.operators.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.operators.memory_limit()
    }
}
