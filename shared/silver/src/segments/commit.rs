//! Turns a table's old and new segments into a Delta commit and an index.

use std::collections::BTreeMap;
use std::sync::Arc;

use ticklake_context::Result;
use ticklake_state::Indexes;
use ticklake_tables::{Commit, DataFile};

use super::join::{Joining, join};
use crate::segments::{Segment, SegmentedTable};

/// Adds the change from `before` to `after` to `commit`, and returns the index of `after`.
pub(super) async fn commit_segments(
    table: &Arc<SegmentedTable>,
    old_index: Option<&DataFile>,
    before: &[Segment],
    after: Vec<Segment>,
    commit: &mut Commit,
) -> Result<Option<DataFile>> {
    let old_files = files_by_path(before);
    let new_files = files_by_path(&after);
    let removed = old_files.values().filter(|file| !new_files.contains_key(&file.path));
    let added = new_files.values().filter(|file| !old_files.contains_key(&file.path));
    commit.remove.extend(removed.cloned());
    commit.add.extend(added.cloned());

    if before.iter().map(identity).eq(after.iter().map(identity)) {
        return Ok(old_index.cloned());
    }
    let job = table.clone();
    let write_index =
        move || job.staging.put_batch(&job.state_folder, &job.keys.write_index(&after)?);
    Ok(Some(table.staging.cx.pool.spawn(write_index).await?.without_stats()))
}

/// As `maintain` does. Returns a commit that changes no row.
pub(crate) async fn join_small_segments(
    table: SegmentedTable,
    indexes: &mut Indexes,
) -> Result<Commit> {
    let table = Arc::new(table);
    let old_index = indexes.segments.as_ref();
    let before = table.read_index(old_index).await?;
    let after = join(&table, before.clone(), Joining::All).await?;
    let mut commit = Commit { compacts: true, ..Commit::default() };
    indexes.segments = commit_segments(&table, old_index, &before, after, &mut commit).await?;
    Ok(commit)
}

fn files_by_path(segments: &[Segment]) -> BTreeMap<String, DataFile> {
    let files = segments.iter().filter_map(|segment| segment.file.clone());
    files.map(|file| (file.path.clone(), file)).collect()
}

fn identity(segment: &Segment) -> (u32, [Option<&String>; 2]) {
    let files = [&segment.file, &segment.tombstones];
    (segment.group, files.map(|file| file.as_ref().map(|file| &file.path)))
}
