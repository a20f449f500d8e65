//! Cuts sorted rows into jobs that can be merged side by side: at each segment's start, and
//! wherever one segment would get more than a file's worth at once.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt32Type;
use arrow::row::{OwnedRow, Row};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use ticklake_context::{FileSizes, Result};

use super::index::{self, RANGED};
use crate::segments::{Segment, SegmentedTable};

/// Incoming rows in key order, and the part of the table that they fall in.
pub(crate) struct MergeJob {
    pub incoming: Vec<RecordBatch>,
    pub group: u32,
    /// The segment that they are merged with; `None` for rows that only make new segments.
    pub segment: Option<Segment>,
    /// That segment's position in the table's list.
    pub replaces: Option<usize>,
    /// Where several jobs share a segment, this one has its keys from `lower` up to, and without,
    /// `upper`.
    lower: Option<OwnedRow>,
    upper: Option<OwnedRow>,
    /// Whether these are the last keys of the ranged group.
    pub is_tail: bool,
}

impl MergeJob {
    /// For a segment that has to be looked at although no row falls in it.
    pub fn without_rows(segment: Segment, position: usize) -> Self {
        Self {
            incoming: Vec::new(),
            group: segment.group,
            segment: Some(segment),
            replaces: Some(position),
            lower: None,
            upper: None,
            is_tail: false,
        }
    }

    /// Whether one of the segment's keys is this job's.
    pub fn covers(&self, key: Row) -> bool {
        self.lower.as_ref().is_none_or(|lower| lower.row() <= key)
            && self.upper.as_ref().is_none_or(|upper| key < upper.row())
    }

    /// How many of its resulting `rows` go into segments of the usual size. The rest, at the table's
    /// end, get a small segment of their own, since the next tick will probably rewrite that one.
    pub fn rows_before_tail(&self, rows: usize, sizes: FileSizes) -> usize {
        let tail = sizes.tail_for(self.incoming.iter().map(RecordBatch::num_rows).sum());
        if self.is_tail && rows > 2 * tail { rows - tail } else { rows }
    }

    pub fn covers_whole_segment(&self) -> bool {
        self.lower.is_none() && self.upper.is_none()
    }
}

/// The columns are positions in the `sorted` batches. Rows without a group are the ranged one's.
/// All rows of a key go to one job.
pub(crate) fn split_into_jobs(
    sorted: BoxStream<'static, Result<RecordBatch>>,
    table: Arc<SegmentedTable>,
    group_column: Option<usize>,
    key_columns: Vec<usize>,
    segments: Vec<Segment>,
) -> BoxStream<'static, Result<MergeJob>> {
    let mut splitter = Splitter { table, group_column, key_columns, segments, open: None };
    // A last `None` closes the job that is still open.
    let batches = sorted.map_ok(Some).chain(futures::stream::iter([Ok(None)]));
    let finished = batches.map(move |batch| match batch? {
        Some(batch) => splitter.push(&batch),
        None => Ok(Vec::from_iter(splitter.close(None))),
    });
    finished.map_ok(|jobs| futures::stream::iter(jobs.into_iter().map(Ok))).try_flatten().boxed()
}

struct Splitter {
    table: Arc<SegmentedTable>,
    group_column: Option<usize>,
    key_columns: Vec<usize>,
    segments: Vec<Segment>,
    open: Option<OpenJob>,
}

/// Where a row falls.
#[derive(Clone, Copy, PartialEq)]
struct Target {
    group: u32,
    /// Of its segment; `None` in a group that has none yet.
    position: Option<usize>,
}

/// A job that can still take rows.
struct OpenJob {
    target: Target,
    /// Its first key, if the job before it was for the same segment.
    lower: Option<OwnedRow>,
    first: OwnedRow,
    last: OwnedRow,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl OpenJob {
    fn new(target: Target, first: Row, lower: Option<OwnedRow>) -> Self {
        Self {
            target,
            lower,
            first: first.owned(),
            last: first.owned(),
            batches: Vec::new(),
            rows: 0,
            bytes: 0,
        }
    }

    /// Whether `key` is its first one after `end`.
    fn passes(&self, end: Option<&OwnedRow>, key: Row) -> bool {
        end.is_some_and(|end| self.last <= *end && end.row() < key)
    }

    /// A full job still takes further rows of its last key.
    fn is_full_before(&self, key: Row, sizes: FileSizes) -> bool {
        (self.rows >= sizes.file_rows || self.bytes >= FileSizes::FILE_BYTES)
            && self.last.row() < key
    }
}

impl Splitter {
    /// Returns the jobs that the batch completes.
    fn push(&mut self, batch: &RecordBatch) -> Result<Vec<MergeJob>> {
        let sizes = self.table.sizes();
        let keys = self
            .table
            .keys
            .encode(self.key_columns.iter().map(|at| Ok(batch.column(*at).clone())))?;
        let groups = self.group_column.map(|at| batch.column(at).as_primitive::<UInt32Type>());
        let group_of = |row: usize| groups.map_or(RANGED, |groups| groups.value(row));
        let count = batch.num_rows();
        let row_bytes = batch.get_array_memory_size() / count.max(1);
        let mut finished = Vec::new();
        let mut start = 0;
        while start < count {
            let key = keys.row(start);
            let group = group_of(start);
            let target = Target { group, position: index::segment_for(&self.segments, group, key) };
            let end = self.end_of_large_last_segment(target);
            let mut lower = None;
            match &self.open {
                Some(open) if open.target != target => finished.extend(self.close(None)),
                Some(open) if open.is_full_before(key, sizes) || open.passes(end.as_ref(), key) => {
                    lower = Some(key.owned());
                    finished.extend(self.close(lower.clone()));
                }
                _ => {}
            }

            let open = self.open.get_or_insert_with(|| OpenJob::new(target, key, lower));
            let next = next_in_group(&self.segments, target);
            let is_in_segment = |row: &usize| {
                let own = keys.row(*row);
                group_of(*row) == group
                    && next.is_none_or(|next| own < next.first.row())
                    && end.as_ref().is_none_or(|end| end.row() < key || own <= end.row())
            };
            let room = sizes.file_rows.saturating_sub(open.rows).max(1);
            let length = (start..count).take(room).take_while(is_in_segment).count();
            open.batches.push(batch.slice(start, length));
            open.rows += length;
            open.bytes += length * row_bytes;
            start += length;
            open.last = keys.row(start - 1).owned();
        }
        Ok(finished)
    }

    /// Rows after it get a job of their own, so that the segment is only patched with its updates.
    fn end_of_large_last_segment(&self, target: Target) -> Option<OwnedRow> {
        let segment = &self.segments[target.position?];
        let is_last = next_in_group(&self.segments, target).is_none();
        (is_last && !segment.is_small(self.table.sizes())).then(|| segment.last.clone())
    }

    /// `next_key` is that of the next row, where that row falls in the same segment.
    fn close(&mut self, next_key: Option<OwnedRow>) -> Option<MergeJob> {
        let open = self.open.take()?;
        let Target { group, position } = open.target;
        let is_last_segment = next_in_group(&self.segments, open.target).is_none();
        let mut job = MergeJob {
            incoming: open.batches,
            group,
            segment: None,
            replaces: None,
            lower: None,
            upper: None,
            is_tail: group == RANGED && is_last_segment && next_key.is_none(),
        };
        let Some(segment) = position.map(|at| &self.segments[at]) else { return Some(job) };

        // Rows past the group's end leave its last segment alone, once that is no longer small.
        let only_appends = is_last_segment
            && segment.last < open.first
            && segment.entries() >= self.table.sizes().tail_for(open.rows);
        let earlier_job_had_all_keys =
            open.lower.as_ref().is_some_and(|lower| segment.last < *lower);
        if !only_appends && !earlier_job_had_all_keys {
            job.segment = Some(segment.clone());
            job.replaces = position;
            job.lower = open.lower;
            job.upper = next_key.filter(|next| *next <= segment.last);
        }
        Some(job)
    }
}

fn next_in_group(segments: &[Segment], target: Target) -> Option<&Segment> {
    segments.get(target.position? + 1).filter(|next| next.group == target.group)
}
