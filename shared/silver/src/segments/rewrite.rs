//! Writes the result of a merge, keeping every file, and every column chunk, that did not change.

use std::fmt::Debug;
use std::ops::Range;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::{interleave, take};
use ticklake_context::Result;
use ticklake_state::{encoder, read_as};
use ticklake_tables::{Chunk, DataFile, EncodedFile};

use crate::segments::{MergeJob, Origin, Segment, SegmentedTable, Sides};

/// The row that stands for a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Winner {
    pub origin: Origin,
    pub row: usize,
    /// Whether it goes among the tombstones, and not into the table.
    pub deleted: bool,
}

/// The segments that hold `winners`, which are in key order.
pub(super) fn rewrite(
    table: &SegmentedTable,
    job: &MergeJob,
    sides: &Sides,
    winners: &[Winner],
) -> Result<Vec<Segment>> {
    let writer = SegmentWriter { table, sides, winners };
    let (live, deleted): (Vec<Winner>, Vec<Winner>) =
        winners.iter().partition(|winner| !winner.deleted);
    let in_one_piece = || std::iter::once(0..winners.len()).collect::<Vec<_>>();

    let (pieces, files) = match &job.segment {
        Some(segment) if writer.is_unchanged(&live, Origin::Table) => {
            (in_one_piece(), vec![segment.file.clone()])
        }
        _ if writer.has_same_keys(&live) => (in_one_piece(), vec![Some(writer.patch(&live)?)]),
        _ => {
            let pieces = writer.pieces(job.is_tail);
            let files = writer.write(&pieces, Origin::Table)?;
            (pieces, files)
        }
    };
    let tombstones = match &job.segment {
        Some(segment)
            if pieces.len() == 1
                && !segment.superseded
                && writer.is_unchanged(&deleted, Origin::Tombstones) =>
        {
            vec![segment.tombstones.clone()]
        }
        _ => writer.write(&pieces, Origin::Tombstones)?,
    };

    let key = |at: usize| sides.key(winners[at].origin, winners[at].row).owned();
    let mut segments = Vec::new();
    for ((piece, file), tombstones) in pieces.into_iter().zip(files).zip(tombstones) {
        segments.push(Segment::new(key(piece.start), key(piece.end - 1), file, tombstones));
    }
    Ok(segments)
}

struct SegmentWriter<'a> {
    table: &'a SegmentedTable,
    sides: &'a Sides<'a>,
    winners: &'a [Winner],
}

impl SegmentWriter<'_> {
    /// Whether `rows` are exactly those that one of the segment's files has.
    fn is_unchanged(&self, rows: &[Winner], file: Origin) -> bool {
        rows.len() == self.sides.get(file).row_count() && rows.iter().all(|row| row.origin == file)
    }

    /// Whether the live keys are exactly those of the segment's file, so that rows were only updated.
    fn has_same_keys(&self, live: &[Winner]) -> bool {
        let stored = &self.sides.table;
        let is_in_place = |(at, winner): (usize, &Winner)| match winner.origin {
            Origin::Table => winner.row == at,
            other => self.sides.key(other, winner.row) == stored.keys.row(at),
        };
        !live.is_empty()
            && live.len() == stored.row_count()
            && live.iter().enumerate().all(is_in_place)
    }

    /// Even ranges of the winners, each of at most a file's size, and then the table's small tail.
    fn pieces(&self, is_tail: bool) -> Vec<Range<usize>> {
        let all = self.winners.len();
        let body = self.table.rows_before_tail(all, is_tail);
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
            picks(
                self.winners[piece.clone()]
                    .iter()
                    .filter(|winner| winner.deleted == is_for_tombstones),
            )
        };
        let picks: Vec<_> = pieces.iter().map(picks_of).collect();
        if picks.iter().all(Vec::is_empty) {
            return Ok(vec![None; pieces.len()]);
        }
        let (columns, folder) = if is_for_tombstones {
            (self.table.compiled.tombstone_columns(), &self.table.state_folder)
        } else {
            ((0..self.table.compiled.column_count()).collect(), &self.table.folder)
        };

        let mut files: Vec<Vec<Chunk>> = pieces.iter().map(|_| Vec::new()).collect();
        for column in columns {
            let sources = self.sources(target, column)?;
            for (chunks, picks) in files.iter_mut().zip(&picks) {
                if !picks.is_empty() {
                    chunks.push(self.encode(column, &sources, picks)?);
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

    /// The segment's file with some rows updated. A column in which none of them changed is copied.
    fn patch(&self, live: &[Winner]) -> Result<DataFile> {
        let updated =
            || live.iter().enumerate().filter(|(_, winner)| winner.origin == Origin::Incoming);
        let old_rows: Vec<_> = updated().map(|(row, _)| row..row + 1).collect();
        let new_rows =
            UInt32Array::from_iter_values(updated().map(|(_, winner)| winner.row as u32));
        let picks = picks(live.iter());
        let mut chunks = Vec::new();
        for column in 0..self.table.compiled.column_count() {
            chunks.push(match self.unchanged_chunk(column, &old_rows, &new_rows)? {
                Some(chunk) => chunk,
                None => self.encode(column, &self.sources(Origin::Table, column)?, &picks)?,
            });
        }
        self.table.staging.put(&self.table.folder, EncodedFile::assemble(chunks)?)
    }

    /// The stored chunk, if the incoming `new_rows` have in this column what its `old_rows` have.
    fn unchanged_chunk(
        &self,
        column: usize,
        old_rows: &[Range<usize>],
        new_rows: &UInt32Array,
    ) -> Result<Option<Chunk>> {
        let compiled = &self.table.compiled;
        let field = &compiled.schema.fields()[column];
        let Some(file) = &self.sides.table.file else { return Ok(None) };
        // An update nearly always changes the hash, and never the key, so neither is compared.
        if column == compiled.row_hash_column() {
            return Ok(None);
        }
        if !compiled.keys.contains(&column) {
            let old = read_as(file, field, Some(old_rows))?;
            let new = take(&self.sides.incoming.column(column)?, new_rows, None)?;
            if old.to_data() != new.to_data() {
                return Ok(None);
            }
        }
        Ok(file.copy(field.name(), field)?)
    }

    /// A column of one of the segment's files, and the same of the incoming rows.
    fn sources(&self, stored: Origin, column: usize) -> Result<[ArrayRef; 2]> {
        Ok([self.sides.get(stored).column_once(column)?, self.sides.incoming.column(column)?])
    }

    fn encode(
        &self,
        column: usize,
        sources: &[ArrayRef; 2],
        picks: &[(usize, usize)],
    ) -> Result<Chunk> {
        let mut encoder = encoder(&self.table.compiled.schema.fields()[column]);
        encoder.write(&interleave(&[&sources[0], &sources[1]], picks)?)?;
        Ok(encoder.finish()?)
    }
}

/// For each winner, which of [`SegmentWriter::sources`] has it, and in which row.
fn picks<'a>(winners: impl Iterator<Item = &'a Winner>) -> Vec<(usize, usize)> {
    winners.map(|winner| (usize::from(winner.origin == Origin::Incoming), winner.row)).collect()
}
