//! Merges bronze rows into a table with a key.
//!
//! A large bronze file that is already in key order, in a range that silver does not have, becomes a
//! segment as it is. All other rows are sorted, and merged into the segments that they touch. No other
//! file is read.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use ticklake_state::SilverTableState;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::row::Row;
use futures::TryStreamExt;
use ticklake_context::Result;
use ticklake_rules::CheckedRows;
use ticklake_tables::{Commit, DataFile};

use crate::inputs::BronzeReader;
use crate::segments::{self, Segment, SegmentFields, SegmentedTable, index};
use crate::update::{TableUpdate, WriteMode};

/// Adds what the bronze `files` change to `commit`, and gives `state` its new index.
pub(crate) async fn merge_by_key(
    update: &TableUpdate<'_>,
    reader: &Arc<BronzeReader>,
    state: &mut SilverTableState,
    files: Vec<DataFile>,
    commit: &mut Commit,
) -> Result<()> {
    let old_index = state.index.take();
    let old_index = old_index.as_ref();
    let table = Arc::new(SegmentedTable::new(update.staging, &update.compiled, update.name())?);
    let mut before = table.read_index(old_index).await?;
    // Readers need them all, although the merge reads only some.
    let stored: Vec<_> = before.iter().filter_map(|segment| segment.file.clone()).collect();
    update.cx().check_files(&table.folder, &stored).await?;
    for segment in &mut before {
        segment.superseded = update.mode == WriteMode::Snapshot;
    }

    // Sorting reads every file, and meanwhile those that are in order already become segments.
    let router = Arc::new(FileRouter {
        reader: reader.clone(),
        table: table.clone(),
        segments: Mutex::new(before.clone()),
    });
    let job = router.clone();
    let keys = update.compiled.keys.clone();
    let sorted =
        segments::sort_by_key(&table, keys.clone(), files, move |file| job.route(&file)).await?;
    let segments = router.segments().clone();

    let jobs = segments::split_into_jobs(sorted, table.clone(), keys, segments.clone());
    let job_table = table.clone();
    let bronze = update.bronze.clone();
    let merged = update.cx().pool.stream(jobs, move |job| {
        let replaced = job.replaces;
        Ok((replaced, segments::merge(&job_table, job, &bronze)?))
    });
    let merged: Vec<_> = merged.try_collect().await?;

    let replaced: HashSet<usize> = merged.iter().filter_map(|(replaced, _)| *replaced).collect();
    if update.mode != WriteMode::Increment {
        state.duplicate_keys = merged.iter().map(|(_, merged)| merged.duplicate_keys).sum();
    }
    let mut after: Vec<Segment> =
        merged.into_iter().flat_map(|(_, merged)| merged.segments).collect();
    for (at, segment) in segments.into_iter().enumerate() {
        // A full tick that has no row in a segment's range has removed all of its keys.
        if !replaced.contains(&at) && !segment.superseded {
            after.push(segment);
        }
    }
    let fields = update.compiled.schema.fields();
    let fields = SegmentFields {
        rows: fields.to_vec(),
        tombstones: update
            .compiled
            .tombstone_columns()
            .into_iter()
            .map(|at| fields[at].clone())
            .collect(),
    };
    state.index =
        segments::commit_segments(table, fields, old_index, &before, after, commit).await?;
    Ok(())
}

/// Sends each slice of a bronze file one of two ways: into the table as it is, or to the sort.
struct FileRouter {
    reader: Arc<BronzeReader>,
    table: Arc<SegmentedTable>,
    /// The table's, and those that have been made of whole slices so far.
    segments: Mutex<Vec<Segment>>,
}

impl FileRouter {
    fn segments(&self) -> MutexGuard<'_, Vec<Segment>> {
        self.segments.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the valid rows that have to be sorted.
    fn route(&self, file: &DataFile) -> Result<Vec<RecordBatch>> {
        let mut to_sort = Vec::new();
        self.reader.read(file, |rows, valid| {
            if !self.try_add_as_segment(rows, &valid)? {
                to_sort.push(
                    self.table.incoming_batch(rows.columns(&valid)?, rows.deletions(&valid))?,
                );
            }
            Ok(())
        })?;
        Ok(to_sort)
    }

    fn try_add_as_segment(&self, rows: &CheckedRows, valid: &UInt32Array) -> Result<bool> {
        let table = &self.table;
        if valid.len() < table.sizes().tail_rows() || rows.has_deletions() {
            return Ok(false);
        }
        let keys =
            table.keys.encode(table.compiled.keys.iter().map(|at| rows.column_of(*at, valid)))?;
        if !keys.iter().is_sorted_by(|a, b| a < b) {
            return Ok(false);
        }
        let first = keys.row(0);
        let last = keys.row(valid.len() - 1);
        // The range is reserved before the file is written, so that the lock is not held meanwhile.
        if !self.reserve(first, last) {
            return Ok(false);
        }
        let file = table.staging.put(&table.folder, rows.to_silver_file(valid)?)?;
        let mut segments = self.segments();
        let at = index::segment_for(&segments, first);
        segments[at].file = Some(file);
        Ok(true)
    }

    /// False where another segment has a key in that range.
    fn reserve(&self, first: Row, last: Row) -> bool {
        let mut segments = self.segments();
        let Some(at) = index::free_place(&segments, first, last) else { return false };
        segments.insert(at, Segment::new(first.owned(), last.owned(), None, None));
        true
    }
}
