//! Gathers any number of small records from many jobs, and gives them back bucket by bucket.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock};

use ticklake_context::Result;

use crate::segments::SegmentedTable;

pub(super) trait Record: Copy {
    const BYTES: usize;

    fn bucket(&self) -> usize;
    fn write(&self, out: &mut Vec<u8>);
    fn read(bytes: &[u8]) -> Self;
}

pub(super) struct Buckets<T> {
    table: Arc<SegmentedTable>,
    bucket_count: usize,
    chunks: RwLock<Vec<Chunk>>,
    records: PhantomData<fn(T) -> T>,
}

/// The records of one call of [`Buckets::add`], in the order of their buckets.
struct Chunk {
    /// How many records lie before each bucket, and lastly how many there are.
    starts: Vec<usize>,
    place: Place,
}

enum Place {
    Memory(Vec<u8>),
    Scratch { start: u64 },
}

impl<T: Record> Buckets<T> {
    pub fn new(table: &Arc<SegmentedTable>, bucket_count: usize) -> Self {
        Self { table: table.clone(), bucket_count, chunks: RwLock::default(), records: PhantomData }
    }

    pub fn add(&self, records: &[T]) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let mut starts = vec![0; self.bucket_count + 1];
        records.iter().for_each(|record| starts[record.bucket() + 1] += 1);
        for bucket in 0..self.bucket_count {
            starts[bucket + 1] += starts[bucket];
        }
        let mut next = starts.clone();
        let mut order = vec![0_u32; records.len()];
        for (record, at) in records.iter().zip(0..) {
            order[next[record.bucket()]] = at;
            next[record.bucket()] += 1;
        }
        let mut bytes = Vec::with_capacity(records.len() * T::BYTES);
        order.into_iter().for_each(|at| records[at as usize].write(&mut bytes));

        let scratch = &self.table.scratch;
        let place = if scratch.reserve(bytes.len()) {
            Place::Memory(bytes)
        } else {
            Place::Scratch { start: scratch.write(&bytes)? }
        };
        self.chunks.write().unwrap_or_else(PoisonError::into_inner).push(Chunk { starts, place });
        Ok(())
    }

    pub fn bucket_count(&self) -> usize {
        self.bucket_count
    }

    pub fn count(&self) -> usize {
        let chunks = self.chunks.read().unwrap_or_else(PoisonError::into_inner);
        chunks.iter().map(|chunk| chunk.starts[self.bucket_count]).sum()
    }

    /// The records of one bucket, in no order.
    pub fn get(&self, bucket: usize) -> Result<Vec<T>> {
        let mut records = Vec::new();
        let mut parse = |bytes: &[u8]| records.extend(bytes.chunks_exact(T::BYTES).map(T::read));
        for chunk in self.chunks.read().unwrap_or_else(PoisonError::into_inner).iter() {
            let span = chunk.starts[bucket] * T::BYTES..chunk.starts[bucket + 1] * T::BYTES;
            match &chunk.place {
                Place::Memory(bytes) => parse(&bytes[span]),
                Place::Scratch { start } => {
                    parse(&self.table.scratch.read(start + span.start as u64, span.len())?)
                }
            }
        }
        Ok(records)
    }

    /// Those of several, where the order of `key` agrees with that of the buckets.
    pub fn get_sorted<K: Ord>(
        &self,
        buckets: Range<usize>,
        key: impl Fn(&T) -> K,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for bucket in buckets {
            let mut records = self.get(bucket)?;
            records.sort_unstable_by_key(&key);
            all.append(&mut records);
        }
        Ok(all)
    }
}
