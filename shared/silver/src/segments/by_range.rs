//! Makes a table afresh in ranges of its keys, each of which can be merged on a machine of its own.
//!
//! | Step | Where | What happens |
//! |---|---|---|
//! | [`sample`] | Some files | Picks keys, from which [`bounds`] makes ranges of about equal size |
//! | [`in_ranges`] | Each file | Gives every valid row the number of its range, as its group |
//! | [`merge`] | Each range | Sorts its rows and merges them, as [`super::take_in`] does |
//! | [`commit`] | Once | Lists all segments. They do not overlap, so they are the ranged group |

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use ticklake_context::{FileSizes, Result};
use ticklake_jobs::Rows;
use ticklake_state::Indexes;
use ticklake_tables::{Commit, DataFile};

use super::commit::commit_segments;
use super::index::RANGED;
use super::join::{Joining, join};
use crate::inputs::BronzeReader;
use crate::segments::{MergeRules, Segment, SegmentedTable, Sides, TakenIn, split_into_jobs};

/// In the bytes that compare as the keys do.
pub(crate) type Key = Vec<u8>;

/// What has come of some ranges.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MergedRanges {
    segments: Vec<SentSegment>,
    duplicate_keys: u64,
}

#[derive(Serialize, Deserialize)]
struct SentSegment {
    first: Key,
    last: Key,
    file: Option<DataFile>,
    tombstones: Option<DataFile>,
}

/// The key of one in `every` valid rows. Blocks, as does [`in_ranges`].
pub(crate) fn sample(
    table: &SegmentedTable,
    reader: &BronzeReader,
    file: &DataFile,
    every: usize,
) -> Result<Vec<Key>> {
    let mut sampled = Vec::new();
    reader.read(file, |rows, valid| {
        let picks = valid.values().iter().copied().step_by(every).collect();
        let keys =
            table.keys.encode(table.compiled.keys.iter().map(|at| rows.column_of(*at, &picks)))?;
        sampled.extend(keys.iter().map(|key| key.data().to_vec()));
        Ok(())
    })?;
    Ok(sampled)
}

/// The first key of each range but the first.
pub(crate) fn bounds(mut sampled: Vec<Key>, ranges: usize) -> Vec<Key> {
    sampled.sort_unstable();
    let starts = (1..ranges).map(|range| range * sampled.len() / ranges);
    let mut bounds: Vec<_> = starts.filter_map(|at| sampled.get(at).cloned()).collect();
    bounds.dedup();
    bounds
}

pub(crate) fn in_ranges(
    table: &SegmentedTable,
    reader: &BronzeReader,
    file: &DataFile,
    bounds: &[Key],
) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    reader.read(file, |rows, valid| {
        let keys =
            table.keys.encode(table.compiled.keys.iter().map(|at| rows.column_of(*at, &valid)))?;
        // None is the ranged group yet, whose last rows would be set apart as the table's tail.
        let group = |key: &[u8]| RANGED + 1 + bounds.partition_point(|it| it[..] <= *key) as u32;
        let groups = keys.iter().map(|key| group(key.data())).collect();
        batches.push(table.incoming_batch(rows, &valid, groups, vec![false; valid.len()])?);
        Ok(())
    })?;
    Ok(batches)
}

/// `rows` has all rows of its ranges, and about this many.
pub(crate) async fn merge(
    table: Arc<SegmentedTable>,
    rules: Arc<dyn MergeRules>,
    mut rows: Rows,
    expected_rows: usize,
) -> Result<MergedRanges> {
    let pool = table.staging.cx.pool.clone();
    let sorter = table.sorter(expected_rows)?;
    while let Some(run) = next_run(&table, &mut rows).await? {
        let sorter = sorter.clone();
        pool.spawn(move || sorter.add(&run)).await?;
    }
    let (group, keys) = (Some(table.group_column()), table.compiled.keys.clone());
    let jobs = split_into_jobs(sorter.into_sorted(), table.clone(), group, keys, Vec::new());
    let mut merges =
        pool.stream(jobs, move |job| rules.merge(&table, &job, &Sides::read(&table, &job)?, None));
    let mut all = MergedRanges::default();
    while let Some(merged) = merges.try_next().await? {
        all.duplicate_keys += merged.duplicate_keys;
        all.segments.extend(merged.segments.into_iter().map(|segment| SentSegment {
            first: segment.first.row().data().to_vec(),
            last: segment.last.row().data().to_vec(),
            file: segment.file,
            tombstones: segment.tombstones,
        }));
    }
    Ok(all)
}

/// About a file's worth, which is what the sort expects at a time.
async fn next_run(table: &SegmentedTable, rows: &mut Rows) -> Result<Option<RecordBatch>> {
    let mut batches = Vec::new();
    let (mut count, mut bytes) = (0, 0);
    while count < table.sizes().file_rows && bytes < FileSizes::FILE_BYTES {
        let Some(batch) = rows.try_next().await? else { break };
        count += batch.num_rows();
        // A batch that came over the network has one buffer for all of its columns.
        let sizes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size());
        bytes += sizes.sum::<Result<usize, _>>()?;
        batches.push(batch);
    }
    (count > 0).then(|| table.concat_incoming(&batches)).transpose()
}

/// Adds the whole table to `commit`.
pub(crate) async fn commit(
    table: &Arc<SegmentedTable>,
    merged: Vec<MergedRanges>,
    commit: &mut Commit,
) -> Result<TakenIn> {
    let duplicate_keys = merged.iter().map(|ranges| ranges.duplicate_keys).sum();
    let mut segments = Vec::new();
    for sent in merged.into_iter().flat_map(|ranges| ranges.segments) {
        table.staging.adopt(&table.folder, &sent.file);
        table.staging.adopt(&table.state_folder, &sent.tombstones);
        let (first, last) = (table.keys.parse(&sent.first), table.keys.parse(&sent.last));
        segments.push(Segment::new(first, last, sent.file, sent.tombstones));
    }
    let segments = join(table, segments, Joining::Trail).await?;
    let segments = commit_segments(table, None, &[], segments, commit).await?;
    let indexes = Indexes { segments, first_key: table.first_key(), ..Indexes::default() };
    Ok(TakenIn { indexes, changes: None, duplicate_keys })
}
