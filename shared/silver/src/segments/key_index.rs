//! Says which group has a key, for the keys that did not arrive in order.
//!
//! The index is a list of *runs*, each sorted by the keys' hashes. An update adds a run with the
//! keys that it brought or changed, and takes in the last runs where those are not much larger. So
//! a table of a billion keys has about ten runs, and an entry is written about that many times.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use futures::{StreamExt, TryStreamExt};
use ticklake_context::{Result, pool};
use ticklake_state::{Indexes, KeyRun};
use ticklake_tables::{DataFile, EncodedFile, KeyEntry, KeyFile, KeyHash};
use ticklake_values::RowHasher;

use super::buckets::{Buckets, Record};
use super::index::{self, RANGED};
use crate::segments::SegmentedTable;

pub(super) const HASH_BUCKETS: usize = 256;
/// The digest of no row.
pub(super) const UNKNOWN: u64 = 0;
/// A run stays by itself once it is this many times the size of all that came after it.
const GROWTH: u64 = 4;

impl Record for KeyEntry {
    const BYTES: usize = KeyEntry::BYTES;

    fn bucket(&self) -> usize {
        self.hash.bucket().into()
    }

    fn write(&self, out: &mut Vec<u8>) {
        KeyEntry::write(self, out)
    }

    fn read(bytes: &[u8]) -> Self {
        KeyEntry::read(bytes)
    }
}

/// These are stored, so the columns' names must not change.
pub(super) fn hashes(key_columns: &[ArrayRef]) -> Result<Vec<KeyHash>> {
    let mut hasher = RowHasher::new(key_columns[0].len());
    for (number, column) in key_columns.iter().enumerate() {
        hasher.add(&format!("key_{number}"), column)?;
    }
    Ok(hasher.into_numbers().into_iter().map(KeyHash::new).collect())
}

/// Even ranges of the buckets, as many as give each about a file's worth of these `entries`.
pub(super) fn bucket_ranges(table: &SegmentedTable, entries: usize) -> Vec<Range<usize>> {
    even_ranges(entries.div_ceil(table.sizes().max_rows()))
}

pub(super) fn even_ranges(count: usize) -> Vec<Range<usize>> {
    let count = count.clamp(1, HASH_BUCKETS);
    (0..count).map(|at| at * HASH_BUCKETS / count..(at + 1) * HASH_BUCKETS / count).collect()
}

/// The newest entry of each of the ascending `hashes`. Blocks.
pub(super) fn look_up(
    table: &SegmentedTable,
    runs: &[KeyRun],
    hashes: &[KeyHash],
) -> Result<Vec<Option<KeyEntry>>> {
    let first_of = |bucket| hashes.partition_point(|hash| usize::from(hash.bucket()) < bucket);
    let asked = runs.iter().flat_map(files).filter_map(|(buckets, file)| {
        let span = first_of(buckets.start)..first_of(buckets.end);
        (!span.is_empty()).then_some((span, file))
    });
    let answers = asked.map(|(span, file)| async move {
        Result::<_>::Ok((span.start, open(table, file).look_up(&hashes[span]).await?))
    });
    let mut newest = vec![None; hashes.len()];
    // A disk answers at once, and each read that waits has its blocks in memory.
    let at_once = if table.staging.cx.lake().is_remote() { 16 } else { 1 };
    let answers = futures::stream::iter(answers).buffered(at_once).try_collect::<Vec<_>>();
    for (start, entries) in pool::wait(answers)? {
        for (known, entry) in newest[start..].iter_mut().zip(entries) {
            *known = entry.or(*known);
        }
    }
    Ok(newest)
}

/// For each key, the file of the only segment that can have a row of it.
pub(crate) async fn locate(
    table: &Arc<SegmentedTable>,
    indexes: &Indexes,
    key_columns: Vec<ArrayRef>,
) -> Result<Vec<Option<DataFile>>> {
    let segments = table.read_index(indexes.segments.as_ref()).await?;
    let runs = indexes.key_runs.clone();
    let job = table.clone();
    let find = move || {
        let hashes = hashes(&key_columns)?;
        let mut sorted = hashes.clone();
        sorted.sort_unstable();
        let entries = look_up(&job, &runs, &sorted)?;
        let keys = job.keys.encode(key_columns.into_iter().map(Ok))?;
        let file_of = |(key, hash)| {
            let entry = entries[sorted.partition_point(|other| *other < hash)];
            let group = entry.map_or(RANGED, |entry| index::group_for(&segments, entry.group));
            let segment = &segments[index::segment_for(&segments, group, key)?];
            segment.file.clone().filter(|_| segment.spans(key))
        };
        Ok(keys.iter().zip(hashes).map(file_of).collect())
    };
    table.staging.cx.pool.spawn(find).await
}

/// `runs`, with the `new` entries.
pub(super) async fn add(
    table: &Arc<SegmentedTable>,
    mut runs: Vec<KeyRun>,
    new: Arc<Buckets<KeyEntry>>,
) -> Result<Vec<KeyRun>> {
    let mut entries = new.count() as u64;
    if entries == 0 {
        return Ok(runs);
    }
    // Each run costs a tick a request, so the smallest are always taken in.
    let small = 2 * table.sizes().tail_for(0) as u64;
    let mut taken_in = Vec::new();
    while let Some(run) = runs.pop_if(|run| run.entries() <= small.max(GROWTH * entries)) {
        entries += run.entries();
        taken_in.push(run);
    }
    let job = table.clone();
    let write = move |buckets| write_file(&job, buckets, &new, &taken_in);
    let files = table.staging.cx.pool.map(bucket_ranges(table, entries as usize), write).await?;
    runs.push(KeyRun { files: files.into_iter().flatten().collect() });
    Ok(runs)
}

/// `older` has the newest run first.
fn write_file(
    table: &SegmentedTable,
    buckets: Range<usize>,
    new: &Buckets<KeyEntry>,
    older: &[KeyRun],
) -> Result<Option<(u8, DataFile)>> {
    let mut entries = new.get_sorted(buckets.clone(), |entry| entry.hash)?;
    for (own, file) in older.iter().flat_map(files) {
        if own.start < buckets.end && buckets.start < own.end {
            let stored = pool::wait(open(table, file).read_all())?;
            entries.extend(stored.iter().filter(|entry| buckets.contains(&entry.bucket())));
        }
    }
    // The stable sort only merges the runs, and leaves a hash's newest entry first.
    entries.sort_by_key(|entry| entry.hash);
    entries.dedup_by_key(|entry| entry.hash);
    store(table, buckets, &entries)
}

/// One file of a run, for the sorted `entries` of some buckets.
pub(super) fn store(
    table: &SegmentedTable,
    buckets: Range<usize>,
    entries: &[KeyEntry],
) -> Result<Option<(u8, DataFile)>> {
    if entries.is_empty() {
        return Ok(None);
    }
    let file = table.staging.put(&table.state_folder, EncodedFile::from_keys(entries))?;
    Ok(Some((buckets.start as u8, file)))
}

/// Each with the buckets that it may have.
fn files(run: &KeyRun) -> impl Iterator<Item = (Range<usize>, &DataFile)> {
    let ends = run.files.iter().skip(1).map(|(next, _)| usize::from(*next)).chain([HASH_BUCKETS]);
    run.files.iter().zip(ends).map(|((first, file), end)| (usize::from(*first)..end, file))
}

fn open<'a>(table: &'a SegmentedTable, file: &DataFile) -> KeyFile<'a> {
    KeyFile::new(table.staging.cx.store(), &table.state_folder, file)
}
