//! Writes the result of a merge, keeping every file, and every column chunk, that did not change.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{interleave, take};
use ticklake_tables::{Chunk, DataFile, EncodedFile};

use super::index::Segment;
use super::merge::{From, Merged, Merger, Winner, Work};
use crate::compact::{encoder, read_as};
use crate::{Result, Sizes};

impl Merger {
    pub(super) fn rewrite(&self, work: &Work, merged: &Merged) -> Result<Vec<Segment>> {
        let (live, dead): (Vec<Winner>, Vec<Winner>) =
            merged.winners.iter().partition(|winner| !winner.deleted);
        let is_all_of = |winners: &[Winner], from: From| {
            winners.len() == merged.sides[from as usize].keys.num_rows()
                && winners.iter().all(|winner| winner.from == from)
        };
        let kept = work.segment.as_ref().filter(|_| is_all_of(&live, From::Table));
        let in_place = updates_in_place(merged, &live);
        let whole = kept.is_some() || in_place;
        let pieces = if whole {
            std::iter::once(0..merged.winners.len()).collect()
        } else {
            self.pieces(work, merged)
        };
        let files = match kept {
            Some(segment) => vec![segment.file.clone()],
            None if in_place => vec![Some(self.patch(merged, &live)?)],
            None => self.write(merged, &pieces, false)?,
        };
        let tombstones = match work.segment.as_ref().filter(|segment| {
            pieces.len() == 1 && !segment.superseded && is_all_of(&dead, From::Tombstones)
        }) {
            Some(segment) => vec![segment.tombstones.clone()],
            None => self.write(merged, &pieces, true)?,
        };
        let key = |at: usize| {
            merged.sides[merged.winners[at].from as usize].keys.row(merged.winners[at].row).owned()
        };
        let segments = pieces.into_iter().zip(files.into_iter().zip(tombstones));
        Ok(segments
            .map(|(piece, (file, tombstones))| Segment {
                first: key(piece.start),
                last: key(piece.end - 1),
                file,
                tombstones,
                superseded: false,
            })
            .collect())
    }

    /// Even pieces of at most a file's size. The table's last piece is kept small, since the next
    /// tick will probably rewrite it.
    fn pieces(&self, work: &Work, merged: &Merged) -> Vec<Range<usize>> {
        let sizes = self.staging.cx.settings.sizes;
        let all = merged.winners.len();
        let body =
            if work.is_tail && all > 2 * sizes.tail_rows() { all - sizes.tail_rows() } else { all };
        let stored_bytes = merged.sides[From::Table as usize]
            .file
            .as_ref()
            .map_or(0, |file| file.plain_bytes() as usize);
        let count = body
            .div_ceil(sizes.max_rows())
            .max(stored_bytes.div_ceil(Sizes::FILE_BYTES))
            .clamp(1, body);
        let mut pieces: Vec<_> =
            (0..count).map(|piece| piece * body / count..(piece + 1) * body / count).collect();
        pieces.extend((body < all).then_some(body..all));
        pieces
    }

    /// For each piece, a file of its live rows or of its deleted keys, if it has any.
    fn write(
        &self,
        merged: &Merged,
        pieces: &[Range<usize>],
        deleted: bool,
    ) -> Result<Vec<Option<DataFile>>> {
        let picks = |piece: &Range<usize>| {
            picks(merged.winners[piece.clone()].iter().filter(|winner| winner.deleted == deleted))
        };
        let picks: Vec<_> = pieces.iter().map(picks).collect();
        let (columns, folder) = if deleted {
            (self.shape.tombstone(), &self.state_folder)
        } else {
            ((0..self.shape.cells.len()).collect(), &self.folder)
        };
        let mut files: Vec<Vec<Chunk>> = picks.iter().map(|_| Vec::new()).collect();
        let held = if deleted { From::Tombstones } else { From::Table };
        for at in columns.into_iter().filter(|_| picks.iter().any(|picks| !picks.is_empty())) {
            let sources = self.sources(merged, held, at)?;
            for (chunks, picks) in
                files.iter_mut().zip(&picks).filter(|(_, picks)| !picks.is_empty())
            {
                chunks.push(self.encode(at, &sources, picks)?);
            }
        }
        let store = |chunks: Vec<Chunk>| {
            (!chunks.is_empty())
                .then(|| self.staging.put(folder, EncodedFile::assemble(chunks)?))
                .transpose()
        };
        files.into_iter().map(store).collect()
    }

    /// The segment's file with some rows updated: a column in which none of them changed is copied.
    fn patch(&self, merged: &Merged, live: &[Winner]) -> Result<DataFile> {
        let updated =
            || live.iter().enumerate().filter(|(_, winner)| winner.from == From::Incoming);
        let old_rows: Vec<_> = updated().map(|(row, _)| row..row + 1).collect();
        let new_rows =
            UInt32Array::from_iter_values(updated().map(|(_, winner)| winner.row as u32));
        let picks = picks(live.iter());
        let chunk = |(at, field): (usize, &arrow::datatypes::FieldRef)| {
            if let Some(file) =
                merged.sides[From::Table as usize].file.as_ref().filter(|_| at != self.shape.hash())
            {
                let new = || {
                    take(
                        &merged.sides[From::Incoming as usize].column(&self.shape, at)?,
                        &new_rows,
                        None,
                    )
                    .map_err(crate::Error::from)
                };
                let same = self.shape.keys.contains(&at)
                    || read_as(file, field, Some(&old_rows))?.to_data() == new()?.to_data();
                if same && let Some(chunk) = file.copy(field.name(), field)? {
                    return Ok(chunk);
                }
            }
            self.encode(at, &self.sources(merged, From::Table, at)?, &picks)
        };
        let chunks =
            self.shape.schema.fields().iter().enumerate().map(chunk).collect::<Result<_>>()?;
        self.staging.put(&self.folder, EncodedFile::assemble(chunks)?)
    }

    fn sources(&self, merged: &Merged, held: From, at: usize) -> Result<[ArrayRef; 2]> {
        Ok([
            merged.sides[held as usize].decode(&self.shape, at)?,
            merged.sides[From::Incoming as usize].column(&self.shape, at)?,
        ])
    }

    fn encode(
        &self,
        at: usize,
        sources: &[ArrayRef; 2],
        picks: &[(usize, usize)],
    ) -> Result<Chunk> {
        let mut encoder = encoder(&self.shape.schema.fields()[at]);
        encoder.write(&interleave(&[&sources[0], &sources[1]], picks)?)?;
        Ok(encoder.finish()?)
    }
}

/// Positions in [`Merger::sources`].
fn picks<'a>(winners: impl Iterator<Item = &'a Winner>) -> Vec<(usize, usize)> {
    winners.map(|winner| (usize::from(winner.from == From::Incoming), winner.row)).collect()
}

/// Whether the live keys are exactly those that the segment's file has.
fn updates_in_place(merged: &Merged, live: &[Winner]) -> bool {
    let held = &merged.sides[From::Table as usize].keys;
    let stays = |(at, winner): (usize, &Winner)| match winner.from {
        From::Table => winner.row == at,
        from => merged.sides[from as usize].keys.row(winner.row) == held.row(at),
    };
    !live.is_empty() && live.len() == held.num_rows() && live.iter().enumerate().all(stays)
}
