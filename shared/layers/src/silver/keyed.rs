//! Upserts bronze rows into a table with a key.
//!
//! A large bronze file that is already in key order, in a range that silver does not have, becomes a
//! segment as it is. All other rows are sorted, spilling if need be, cut at the segments' bounds,
//! and merged into the segments that they touch. No other file is read.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use arrow::row::OwnedRow;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use ticklake_core::TickId;
use ticklake_tables::{Commit, DataFile};

use super::index::{self, Segment};
use super::inputs::Reader;
use super::merge::{Merger, Work};
use super::rows::Rows;
use super::sort;
use super::table::Extent;
use crate::{Error, Result, Sizes, columns, compact, pool};

pub(super) struct Upsert {
    pub reader: Arc<Reader>,
    /// See [`crate::bronze::BronzeTable::other_basis_through`].
    pub untrusted_through: Option<TickId>,
}

impl Upsert {
    /// Adds the changes to `commit`, and returns the table's new index.
    pub async fn run(
        self,
        index: Option<&DataFile>,
        files: Vec<DataFile>,
        extent: Extent,
        commit: &mut Commit,
    ) -> Result<Option<DataFile>> {
        let reader = self.reader.clone();
        let cx = self.reader.staging.cx.clone();
        let merger = Arc::new(Merger {
            untrusted_through: self.untrusted_through,
            ..Merger::new(&reader, &reader.table)?
        });
        let mut before = merger.segments(index).await?;
        before.iter_mut().for_each(|segment| segment.superseded = extent == Extent::Snapshot);
        let adopter = Arc::new(Adopter {
            reader,
            merger: merger.clone(),
            segments: Mutex::new(before.clone()),
        });
        let job = adopter.clone();
        let keys = merger.shape.keys.clone();
        let sorted = sort::sorted(&merger, keys, files, move |file| job.take(&file)).await?;
        let segments = adopter.segments().clone();
        let job = merger.clone();
        let works = cut(sorted, merger.clone(), merger.shape.keys.clone(), segments.clone());
        let merged = pool::stream(&cx, works, move |work| Ok((work.owner, job.merge(work)?)));
        let merged: Vec<_> = merged.try_collect().await?;
        let touched: HashSet<_> = merged.iter().filter_map(|(owner, _)| *owner).collect();
        let untouched = segments
            .into_iter()
            .enumerate()
            .filter(|(at, segment)| !touched.contains(at) && !segment.superseded);
        let after: Vec<_> = untouched
            .map(|(_, segment)| segment)
            .chain(merged.into_iter().flat_map(|(_, segments)| segments))
            .collect();
        let fields = merger.shape.schema.fields().to_vec();
        let tombstones =
            merger.shape.tombstone().into_iter().map(|at| fields[at].clone()).collect();
        conclude(merger, [fields, tombstones], (index, &before), after, commit).await
    }
}

/// Adds the change from `before` to `after` to `commit`, and returns the index of `after`.
/// `fields` are those of the segments' files, and of their tombstones.
pub(super) async fn conclude(
    merger: Arc<Merger>,
    fields: [Vec<FieldRef>; 2],
    (index, before): (Option<&DataFile>, &[Segment]),
    mut after: Vec<Segment>,
    commit: &mut Commit,
) -> Result<Option<DataFile>> {
    let cx = merger.staging.cx.clone();
    let job = merger.clone();
    after.sort_by(|a, b| a.first.cmp(&b.first));
    let after = pool::spawn(&cx, move || join_small(&job, &fields, after)).await?;
    record(commit, before, &after);
    let names = |segment: &Segment| {
        [&segment.file, &segment.tombstones].map(|file| file.as_ref().map(|file| file.path.clone()))
    };
    if before.iter().map(names).eq(after.iter().map(names)) {
        return Ok(index.cloned());
    }
    let write =
        move || merger.staging.put_batch(&merger.state_folder, &merger.keys.write_index(&after)?);
    Ok(Some(pool::spawn(&cx, write).await?.without_stats()))
}

fn record(commit: &mut Commit, before: &[Segment], after: &[Segment]) {
    let files = |segments: &[Segment]| -> BTreeMap<String, DataFile> {
        segments
            .iter()
            .filter_map(|segment| segment.file.clone())
            .map(|file| (file.path.clone(), file))
            .collect()
    };
    let before = files(before);
    let after = files(after);
    commit.remove.extend(before.values().filter(|file| !after.contains_key(&file.path)).cloned());
    commit.add.extend(after.into_values().filter(|file| !before.contains_key(&file.path)));
}

/// Joins runs of the small segments that a growing table leaves behind its last ones.
fn join_small(
    merger: &Merger,
    [fields, tombstone_fields]: &[Vec<FieldRef>; 2],
    mut segments: Vec<Segment>,
) -> Result<Vec<Segment>> {
    let sizes = merger.staging.cx.settings.sizes;
    let busy = segments.split_off(segments.len().saturating_sub(2));
    let is_small = |segment: &Segment| {
        segment.entries() < 2 * sizes.tail_rows()
            && segment.file.as_ref().is_none_or(|file| file.bytes < 4 << 20)
    };
    let run_length = (sizes.file_rows / (2 * sizes.tail_rows()) + 1).max(2);
    let mut joined = Vec::new();
    for run in
        segments.chunk_by(|a, b| is_small(a) && is_small(b)).flat_map(|run| run.chunks(run_length))
    {
        if run.len() < run_length {
            joined.extend_from_slice(run);
            continue;
        }
        let join = |folder, fields: &[_], files: Vec<DataFile>| {
            (!files.is_empty())
                .then(|| compact::concatenate(&merger.staging, folder, fields, &files))
                .transpose()
        };
        joined.push(Segment {
            first: run[0].first.clone(),
            last: run[run_length - 1].last.clone(),
            file: join(
                &merger.folder,
                fields,
                run.iter().filter_map(|segment| segment.file.clone()).collect(),
            )?,
            tombstones: join(
                &merger.state_folder,
                tombstone_fields,
                run.iter().filter_map(|segment| segment.tombstones.clone()).collect(),
            )?,
            superseded: false,
        });
    }
    joined.extend(busy);
    Ok(joined)
}

struct Adopter {
    reader: Arc<Reader>,
    merger: Arc<Merger>,
    segments: Mutex<Vec<Segment>>,
}

impl Adopter {
    fn segments(&self) -> std::sync::MutexGuard<'_, Vec<Segment>> {
        self.segments.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Silver's columns, then whether the row deletes its key.
    fn schema(&self) -> SchemaRef {
        let fields = self.reader.shape.schema.fields().iter().cloned();
        Arc::new(Schema::new(
            fields
                .chain([columns::field("_metadata_deleted", DataType::Boolean)])
                .collect::<Vec<_>>(),
        ))
    }

    /// Adopts what it can of a bronze file, and returns the other valid rows.
    fn take(&self, file: &DataFile) -> Result<Vec<RecordBatch>> {
        let mut rest = Vec::new();
        self.reader.read(file, |rows, valid| {
            if !self.adopt(rows, &valid)? {
                let mut columns = rows.columns(&valid)?;
                let deleted: BooleanArray =
                    valid.values().iter().map(|row| Some(rows.is_deleted(*row as usize))).collect();
                columns.push(Arc::new(deleted));
                rest.push(RecordBatch::try_new(self.schema(), columns)?);
            }
            Ok(())
        })?;
        Ok(rest)
    }

    fn adopt(&self, rows: &Rows, valid: &UInt32Array) -> Result<bool> {
        let staging = &self.reader.staging;
        if valid.len() < staging.cx.settings.sizes.tail_rows()
            || rows.deleted.as_ref().is_some_and(BooleanArray::has_true)
        {
            return Ok(false);
        }
        let keys = self.merger.keys.of(self
            .reader
            .shape
            .keys
            .iter()
            .map(|at| rows.pick(&rows.column(*at)?, valid)))?;
        if !keys.iter().is_sorted_by(|a, b| a < b) {
            return Ok(false);
        }
        let first = keys.row(0);
        let last = keys.row(valid.len() - 1);
        {
            let mut segments = self.segments();
            let Some(at) = index::vacancy(&segments, first, last) else { return Ok(false) };
            segments.insert(
                at,
                Segment {
                    first: first.owned(),
                    last: last.owned(),
                    file: None,
                    tombstones: None,
                    superseded: false,
                },
            );
        }
        let file = staging.put(&self.merger.folder, rows.to_file(valid)?)?;
        let mut segments = self.segments();
        let at = index::owner(&segments, first);
        segments[at].file = Some(file);
        Ok(true)
    }
}

/// Cuts sorted rows into work: at each segment's start, and where one would get too many at once.
pub(super) fn cut(
    sorted: BoxStream<'static, Result<RecordBatch>>,
    merger: Arc<Merger>,
    keys: Vec<usize>,
    segments: Vec<Segment>,
) -> BoxStream<'static, Result<Work>> {
    let mut cutter =
        Cutter { sizes: merger.staging.cx.settings.sizes, merger, keys, segments, open: None };
    let with_end = sorted.map_ok(Some).chain(futures::stream::iter([Ok(None)]));
    let works = with_end.map(move |batch| match batch? {
        Some(batch) => cutter.push(&batch),
        None => Ok(cutter.close(None).into_iter().collect()),
    });
    works.map_ok(|works| futures::stream::iter(works.into_iter().map(Ok))).try_flatten().boxed()
}

struct Cutter {
    merger: Arc<Merger>,
    keys: Vec<usize>,
    sizes: Sizes,
    segments: Vec<Segment>,
    open: Option<Open>,
}

struct Open {
    owner: usize,
    lower: Option<OwnedRow>,
    first: OwnedRow,
    last: OwnedRow,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl Cutter {
    fn push(&mut self, batch: &RecordBatch) -> Result<Vec<Work>> {
        let key_columns =
            self.keys.iter().map(|at| Ok::<ArrayRef, Error>(batch.column(*at).clone()));
        let keys = self.merger.keys.of(key_columns)?;
        let count = batch.num_rows();
        let row_bytes = batch.get_array_memory_size() / count.max(1);
        let mut works = Vec::new();
        let mut start = 0;
        while start < count {
            let key = keys.row(start);
            let mut lower = None;
            let owner = index::owner(&self.segments, key);
            let is_full = |open: &Open| {
                (open.rows >= self.sizes.file_rows || open.bytes >= Sizes::FILE_BYTES)
                    && open.last.row() < key
            };
            if let Some(open) =
                self.open.as_ref().filter(|open| open.owner != owner || is_full(open))
            {
                lower = (open.owner == owner).then(|| key.owned());
                works.extend(self.close(lower.clone()));
            }
            let open = self.open.get_or_insert_with(|| Open {
                owner,
                lower,
                first: key.owned(),
                last: key.owned(),
                batches: Vec::new(),
                rows: 0,
                bytes: 0,
            });
            let next = self.segments.get(owner + 1).map(|segment| segment.first.row());
            let room = self.sizes.file_rows.saturating_sub(open.rows).max(1);
            let length = (start..count)
                .take(room)
                .take_while(|row| next.is_none_or(|next| keys.row(*row) < next))
                .count();
            open.batches.push(batch.slice(start, length));
            start += length;
            open.last = keys.row(start - 1).owned();
            open.rows = open.rows + length;
            open.bytes = open.bytes + length * row_bytes;
        }
        Ok(works)
    }

    /// `upper` is the next row's key, where that row belongs to the same segment.
    fn close(&mut self, upper: Option<OwnedRow>) -> Option<Work> {
        let Open { owner, lower, first, batches, .. } = self.open.take()?;
        let is_last = owner + 1 >= self.segments.len();
        let segment = self.segments.get(owner).filter(|segment| {
            let appends =
                is_last && segment.last < first && segment.entries() >= self.sizes.tail_rows();
            !appends && lower.as_ref().is_none_or(|lower| *lower <= segment.last)
        });
        Some(Work {
            owner: segment.map(|_| owner),
            upper: upper
                .clone()
                .filter(|upper| segment.is_some_and(|segment| *upper <= segment.last)),
            lower: lower.filter(|_| segment.is_some()),
            is_tail: is_last && upper.is_none(),
            segment: segment.cloned(),
            incoming: batches,
        })
    }
}
