//! Joins small segments, so that a table's file count follows its size and not its number of ticks.
//!
//! Neighbours in a group can be joined, and so can neighbouring groups that have one segment each.

use std::sync::Arc;

use arrow::array::{Array, UInt32Array};
use arrow::compute::{concat, take};
use arrow::datatypes::FieldRef;
use object_store::path::Path;
use ticklake_context::{FileSizes, Result};
use ticklake_state::{encoder, read_as};
use ticklake_tables::{DataFile, EncodedFile, StoredFile};

use super::index::{self, RANGED};
use crate::segments::{Segment, SegmentedTable};

/// The last segments of a growing table, which the next ticks will probably rewrite anyway.
pub(super) const BUSY_SEGMENTS: usize = 2;
/// A joined file is put together in memory.
const JOINED_BYTES: u64 = 24 << 20;

#[derive(Clone, Copy)]
pub(super) enum Joining {
    /// A growing table leaves a trail of small segments, each of which was once its last. They are
    /// joined once enough of them stand in a row to fill a file.
    Trail,
    /// Any that fit in one file.
    All,
}

/// The result is in the index's order.
pub(super) async fn join(
    table: &Arc<SegmentedTable>,
    mut segments: Vec<Segment>,
    joining: Joining,
) -> Result<Vec<Segment>> {
    index::sort(&mut segments);
    let indexed = segments.split_off(index::of_group(&segments, RANGED).end);
    let sets = [segments, indexed].map(|segments| sets_to_join(segments, joining, table.sizes()));
    let (mut alone, together): (Vec<_>, Vec<_>) =
        sets.concat().into_iter().partition(|set| set.len() == 1);
    let job = table.clone();
    alone.push(table.staging.cx.pool.map(together, move |set| join_set(&job, &set)).await?);
    let mut joined = alone.concat();
    index::sort(&mut joined);
    Ok(joined)
}

/// Each set is to become one segment.
fn sets_to_join(segments: Vec<Segment>, joining: Joining, sizes: FileSizes) -> Vec<Vec<Segment>> {
    let is_whole_group = |segment: &Segment| index::of_group(&segments, segment.group).len() == 1;
    let are_neighbours =
        |a: &Segment, b: &Segment| a.group == b.group || (is_whole_group(a) && is_whole_group(b));
    let busy = match joining {
        Joining::Trail => BUSY_SEGMENTS,
        Joining::All => 1,
    };
    let (settled, busy) = segments.split_at(segments.len().saturating_sub(busy));
    let mut sets: Vec<Vec<Segment>> = Vec::new();
    match joining {
        Joining::Trail => {
            let enough = (sizes.file_rows / (2 * sizes.tail_rows()) + 1).max(2);
            let are_small = |a: &Segment, b: &Segment| a.is_small(sizes) && b.is_small(sizes);
            for run in settled.chunk_by(|a, b| are_small(a, b) && are_neighbours(a, b)) {
                let full = run.chunks_exact(enough);
                sets.extend(full.clone().chain(full.remainder().chunks(1)).map(<[_]>::to_vec));
            }
        }
        Joining::All => {
            for segment in settled {
                match sets.last_mut() {
                    Some(set) if are_neighbours(&set[0], segment) && has_room(set, segment, sizes) => {
                        set.push(segment.clone())
                    }
                    _ => sets.push(vec![segment.clone()]),
                }
            }
        }
    }
    sets.extend(busy.chunks(1).map(<[_]>::to_vec));
    sets
}

fn has_room(set: &[Segment], next: &Segment, sizes: FileSizes) -> bool {
    let all = || set.iter().chain([next]);
    let bytes: u64 = all().filter_map(|segment| segment.file.as_ref()).map(|file| file.bytes).sum();
    all().map(Segment::entries).sum::<usize>() <= sizes.file_rows && bytes <= JOINED_BYTES
}

fn join_set(table: &SegmentedTable, set: &[Segment]) -> Result<Segment> {
    let files = set.iter().filter_map(|segment| segment.file.as_ref());
    let tombstones = set.iter().filter_map(|segment| segment.tombstones.as_ref());
    let mut joined = Segment {
        file: join_files(table, &table.folder, &table.row_fields(), files)?,
        tombstones: join_files(table, &table.state_folder, &table.tombstone_fields(), tombstones)?,
        ..set[0].clone()
    };
    for segment in set {
        joined.first = joined.first.min(segment.first.clone());
        joined.last = joined.last.max(segment.last.clone());
    }
    Ok(joined)
}

/// In key order. The rows of one key keep theirs.
fn join_files<'a>(
    table: &SegmentedTable,
    folder: &Path,
    fields: &[FieldRef],
    files: impl Iterator<Item = &'a DataFile>,
) -> Result<Option<DataFile>> {
    let files: Vec<StoredFile> =
        files.map(|file| table.staging.fetch(folder, file)).collect::<Result<_>>()?;
    if files.is_empty() {
        return Ok(None);
    }
    let column = |field: &FieldRef| {
        let parts = files.iter().map(|file| read_as(file, field, None)).collect::<Result<Vec<_>>>()?;
        Ok(concat(&Vec::from_iter(parts.iter().map(|part| part as &dyn Array)))?)
    };
    let key_fields = table.compiled.keys.iter().map(|at| &table.compiled.schema.fields()[*at]);
    let keys = table.keys.encode(key_fields.map(column))?;
    let mut order = Vec::from_iter(0..keys.num_rows() as u32);
    order.sort_by_key(|row| keys.row(*row as usize));
    let order = UInt32Array::from(order);

    let mut chunks = Vec::new();
    for field in fields {
        let mut encoder = encoder(field);
        encoder.write(&take(&column(field)?, &order, None)?)?;
        chunks.push(encoder.finish()?);
    }
    table.staging.put(folder, EncodedFile::assemble(chunks)?).map(Some)
}
