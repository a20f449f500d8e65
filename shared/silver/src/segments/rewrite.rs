//! Writes the result of a merge, keeping every file, and every column chunk, that did not change.

use std::collections::HashSet;
use std::fmt::Debug;
use std::ops::Range;

use arrow::array::ArrayRef;
use ticklake_context::Result;
use ticklake_tables::{Chunk, DataFile, EncodedFile};

use super::patch::patch;
use super::picks::{INCOMING, Picks, STORED};
use crate::segments::{ChangeLog, MergeJob, Origin, Segment, SegmentedTable, Sides, Sign};

/// The row that stands for a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Winner {
    pub origin: Origin,
    pub row: usize,
    /// Whether it goes among the tombstones, and not into the table.
    pub deleted: bool,
}

impl Winner {
    pub fn stored(origin: Origin, row: usize) -> Self {
        Self { origin, row, deleted: origin == Origin::Tombstones }
    }
}

/// How a job changes its segment.
#[derive(Default)]
pub(super) struct Edits {
    /// A stored row or tombstone, and the incoming row that takes its place.
    pub replaced: Vec<(Winner, Winner)>,
    /// The incoming rows of new keys.
    pub inserted: Vec<Winner>,
    /// The stored rows that a full tick lacks.
    pub dropped: Vec<usize>,
    /// Whether a replaced row, or its replacement, was hashed under other columns than today's.
    pub has_old_hashes: bool,
}

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.replaced.is_empty() && self.keeps_all_keys()
    }

    fn keeps_all_keys(&self) -> bool {
        self.inserted.is_empty() && self.dropped.is_empty()
    }

    fn only_updates(&self) -> bool {
        self.keeps_all_keys() && self.replaced.iter().all(|(old, new)| !old.deleted && !new.deleted)
    }

    fn leaving(&self) -> impl Iterator<Item = Winner> {
        let dropped = self.dropped.iter().map(|row| Winner::stored(Origin::Table, *row));
        self.replaced.iter().map(|(old, _)| *old).chain(dropped)
    }

    fn entering(&self) -> impl Iterator<Item = Winner> {
        self.replaced.iter().map(|(_, new)| *new).chain(self.inserted.iter().copied())
    }
}

/// The segments that take the place of the job's.
pub(super) fn rewrite(
    table: &SegmentedTable,
    job: &MergeJob,
    sides: &Sides,
    edits: &Edits,
    log: Option<&ChangeLog>,
) -> Result<Vec<Segment>> {
    let removed = live_rows(edits.leaving());
    let values = |origin, rows: &[usize]| -> Result<Vec<ArrayRef>> {
        let fields = table.compiled.schema.fields().iter().enumerate();
        fields.map(|(at, field)| sides.get(origin).rows_of(at, field, rows)).collect()
    };
    let mut old_values = None;
    let segments = match &job.segment {
        Some(segment) if job.covers_whole_segment() && edits.only_updates() => {
            let mut kept = segment.clone();
            kept.tombstones.take_if(|_| segment.superseded);
            if !edits.is_empty() {
                let patched = patch(table, sides, edits)?;
                kept.file = Some(patched.file);
                old_values = Some(patched.old_values);
            }
            vec![kept]
        }
        _ => SegmentWriter { table, sides, winners: winners(job, sides, edits) }.write_all(job)?,
    };
    if let Some(log) = log.filter(|_| !edits.is_empty()) {
        log.record(job, &segments, removed.len(), |sign| match (sign, &old_values) {
            (Sign::Removed, Some(known)) => Ok(known.clone()),
            (Sign::Removed, None) => values(Origin::Table, &removed),
            (Sign::Added, _) => values(Origin::Incoming, &live_rows(edits.entering())),
        })?;
    }
    Ok(segments)
}

/// In ascending order.
fn live_rows(winners: impl Iterator<Item = Winner>) -> Vec<usize> {
    let mut rows = Vec::from_iter(winners.filter(|row| !row.deleted).map(|row| row.row));
    rows.sort_unstable();
    rows
}

/// Every key of the job, in order, with the row that stands for it.
fn winners(job: &MergeJob, sides: &Sides, edits: &Edits) -> Vec<Winner> {
    let key = |winner: &Winner| sides.key(winner.origin, winner.row);
    let leaving: HashSet<_, foldhash::fast::RandomState> = edits.leaving().collect();
    let mut winners = Vec::new();
    for origin in [Origin::Table, Origin::Tombstones] {
        let stored = (0..sides.get(origin).row_count()).map(|row| Winner::stored(origin, row));
        winners.extend(stored.filter(|row| job.covers(key(row)) && !leaving.contains(row)));
    }
    winners.extend(edits.entering());
    // The stable sort finds the parts that are in order, and only merges them.
    winners.sort_by_key(key);
    winners
}

struct SegmentWriter<'a> {
    table: &'a SegmentedTable,
    sides: &'a Sides<'a>,
    /// In key order.
    winners: Vec<Winner>,
}

impl SegmentWriter<'_> {
    fn write_all(&self, job: &MergeJob) -> Result<Vec<Segment>> {
        let (pieces, files) = match &job.segment {
            Some(segment) if self.is_unchanged(Origin::Table) => {
                (Vec::from_iter(std::iter::once(0..self.winners.len())), vec![segment.file.clone()])
            }
            _ => {
                let pieces = self.pieces(job);
                let files = self.write(&pieces, Origin::Table)?;
                (pieces, files)
            }
        };
        let tombstones = match &job.segment {
            Some(segment)
                if pieces.len() == 1
                    && !segment.superseded
                    && self.is_unchanged(Origin::Tombstones) =>
            {
                vec![segment.tombstones.clone()]
            }
            _ => self.write(&pieces, Origin::Tombstones)?,
        };

        let key = |at: usize| self.sides.key(self.winners[at].origin, self.winners[at].row).owned();
        let mut segments = Vec::new();
        for ((piece, file), tombstones) in pieces.into_iter().zip(files).zip(tombstones) {
            segments.push(Segment::new(key(piece.start), key(piece.end - 1), file, tombstones));
        }
        Ok(segments)
    }

    /// Whether one of the segment's files is to have exactly the rows that it has.
    fn is_unchanged(&self, file: Origin) -> bool {
        let is_tombstones = file == Origin::Tombstones;
        let mut rows = self.winners.iter().filter(|winner| winner.deleted == is_tombstones);
        rows.clone().count() == self.sides.get(file).row_count()
            && rows.all(|row| row.origin == file)
    }

    /// Even ranges of the winners, each of at most a file's size, and then the table's small tail.
    fn pieces(&self, job: &MergeJob) -> Vec<Range<usize>> {
        let all = self.winners.len();
        let body = job.rows_before_tail(all, self.table.sizes());
        let by_rows = body.div_ceil(self.table.sizes().max_rows());
        let count = by_rows.max(self.sides.files_by_size()).clamp(1, body);
        let mut pieces: Vec<_> =
            (0..count).map(|piece| piece * body / count..(piece + 1) * body / count).collect();
        if body < all {
            pieces.push(body..all);
        }
        pieces
    }

    /// For each piece, a file for `target`, the table or the tombstones, if it has rows for that.
    /// The work goes column by column, so that only one is decoded at a time.
    fn write(&self, pieces: &[Range<usize>], target: Origin) -> Result<Vec<Option<DataFile>>> {
        let is_for_tombstones = target == Origin::Tombstones;
        let picks_of = |piece: &Range<usize>| {
            let winners = self.winners[piece.clone()].iter();
            Picks::new(winners.filter(|winner| winner.deleted == is_for_tombstones).map(pick))
        };
        let picks: Vec<_> = pieces.iter().map(picks_of).collect();
        if picks.iter().all(Picks::is_empty) {
            return Ok(vec![None; pieces.len()]);
        }
        let (columns, folder) = if is_for_tombstones {
            (self.table.compiled.tombstone_columns(), &self.table.state_folder)
        } else {
            ((0..self.table.compiled.column_count()).collect(), &self.table.folder)
        };

        let mut files: Vec<Vec<Chunk>> = pieces.iter().map(|_| Vec::new()).collect();
        for column in columns {
            let field = &self.table.compiled.schema.fields()[column];
            let stored = self.sides.get(target).column_once(column)?;
            let sources = [stored, self.sides.incoming.column(column)?];
            for (chunks, picks) in files.iter_mut().zip(&picks) {
                if !picks.is_empty() {
                    chunks.push(picks.encode(field, &sources)?);
                }
            }
        }
        let store = |chunks: Vec<Chunk>| {
            if chunks.is_empty() {
                return Ok(None);
            }
            self.table.staging.put(folder, EncodedFile::assemble(chunks)?).map(Some)
        };
        files.into_iter().map(store).collect()
    }
}

fn pick(winner: &Winner) -> (usize, Range<usize>) {
    let source = if winner.origin == Origin::Incoming { INCOMING } else { STORED };
    (source, winner.row..winner.row + 1)
}
