//! Turns a table's old and new segments into a Delta commit and an index.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use ticklake_context::Result;
use ticklake_state::compact;
use ticklake_tables::{Commit, DataFile};

use crate::segments::{Segment, SegmentedTable};

/// A segment with a larger file is not joined with others, however few its rows.
const SMALL_SEGMENT_BYTES: u64 = 4 << 20;
/// The last segments of a growing table, which the next ticks will probably rewrite anyway.
const BUSY_SEGMENTS: usize = 2;

/// The columns of a segment's two files.
pub(crate) struct SegmentFields {
    pub rows: Vec<FieldRef>,
    pub tombstones: Vec<FieldRef>,
}

/// Adds the change from `before` to `after` to `commit`, and returns the index of `after`.
pub(crate) async fn commit_segments(
    table: Arc<SegmentedTable>,
    fields: SegmentFields,
    old_index: Option<&DataFile>,
    before: &[Segment],
    mut after: Vec<Segment>,
    commit: &mut Commit,
) -> Result<Option<DataFile>> {
    let pool = table.staging.cx.pool.clone();
    after.sort_by(|a, b| a.first.cmp(&b.first));
    let job = table.clone();
    let after = pool.spawn(move || join_small_segments(&job, &fields, after)).await?;

    let old_files = files_by_path(before);
    let new_files = files_by_path(&after);
    let removed = old_files.values().filter(|file| !new_files.contains_key(&file.path));
    let added = new_files.values().filter(|file| !old_files.contains_key(&file.path));
    commit.remove.extend(removed.cloned());
    commit.add.extend(added.cloned());

    if before.iter().map(paths).eq(after.iter().map(paths)) {
        return Ok(old_index.cloned());
    }
    let write_index =
        move || table.staging.put_batch(&table.state_folder, &table.keys.write_index(&after)?);
    Ok(Some(pool.spawn(write_index).await?.without_stats()))
}

fn files_by_path(segments: &[Segment]) -> BTreeMap<String, DataFile> {
    let files = segments.iter().filter_map(|segment| segment.file.clone());
    files.map(|file| (file.path.clone(), file)).collect()
}

fn paths(segment: &Segment) -> [Option<&String>; 2] {
    [&segment.file, &segment.tombstones].map(|file| file.as_ref().map(|file| &file.path))
}

/// A growing table leaves a trail of small segments, each of which was once its tail. Once enough of
/// them stand in a row to fill a file, they are joined.
fn join_small_segments(
    table: &SegmentedTable,
    fields: &SegmentFields,
    mut segments: Vec<Segment>,
) -> Result<Vec<Segment>> {
    let small_rows = 2 * table.sizes().tail_rows();
    let is_small = |segment: &Segment| {
        segment.entries() < small_rows
            && segment.file.as_ref().is_none_or(|file| file.bytes < SMALL_SEGMENT_BYTES)
    };
    let enough = (table.sizes().file_rows / small_rows + 1).max(2);

    let busy = segments.split_off(segments.len().saturating_sub(BUSY_SEGMENTS));
    let mut joined = Vec::new();
    for run in segments.chunk_by(|a, b| is_small(a) && is_small(b)) {
        let groups = run.chunks_exact(enough);
        let too_few = groups.remainder();
        for group in groups {
            joined.push(join(table, fields, group)?);
        }
        joined.extend_from_slice(too_few);
    }
    joined.extend(busy);
    Ok(joined)
}

fn join(table: &SegmentedTable, fields: &SegmentFields, group: &[Segment]) -> Result<Segment> {
    let concatenate = |folder, fields: &[FieldRef], files: Vec<DataFile>| {
        if files.is_empty() {
            return Ok(None);
        }
        compact::concatenate(&table.staging, folder, fields, &files).map(Some)
    };
    let files = group.iter().filter_map(|segment| segment.file.clone()).collect();
    let tombstones = group.iter().filter_map(|segment| segment.tombstones.clone()).collect();
    Ok(Segment::new(
        group[0].first.clone(),
        group[group.len() - 1].last.clone(),
        concatenate(&table.folder, &fields.rows, files)?,
        concatenate(&table.state_folder, &fields.tombstones, tombstones)?,
    ))
}
