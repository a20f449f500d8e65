//! Merges small files, so that a table's file count follows its size and not its number of ticks.
//!
//! Files are merged only with others of about their size. Sixteen files of 10 rows become one of
//! 160, which is left alone until fifteen more like it have come. So a row is rewritten only a few
//! times in all. Each table's state lists its small files, so that no Delta log is read to find them.

use std::collections::{BTreeMap, HashSet};

use arrow::datatypes::FieldRef;
use object_store::path::Path;
use ticklake_context::{FileSizes, Result, concurrently, pool};
use ticklake_journal::Staging;
use ticklake_tables::{Commit, DataFile, EncodedFile, StoredFile};

use crate::files::{encoder, read_as};

const SMALL_FILE_BYTES: u64 = 2 << 20;
/// A merged file is put together in memory.
const MERGED_FILE_BYTES: u64 = 8 * SMALL_FILE_BYTES;

/// Which small files are merged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CompactionMode {
    /// Those of a size that has enough of them, as a stage does after a tick.
    Tiered,
    /// All of them, as `maintain` does.
    All,
}

/// Keeps a table's list of small files in step with a commit.
pub fn track(small_files: &mut Vec<DataFile>, commit: &Commit, sizes: FileSizes) {
    let removed: HashSet<_> = commit.remove.iter().map(|file| &file.path).collect();
    small_files.retain(|file| commit.reset.is_none() && !removed.contains(&file.path));
    let is_small =
        |file: &&DataFile| file.bytes < SMALL_FILE_BYTES && file.rows <= sizes.tail_rows() as u64;
    small_files.extend(commit.add.iter().filter(is_small).map(DataFile::without_stats));
}

/// The commit that merges those of `small_files` that are due; empty if none is.
pub async fn plan(
    staging: &Staging,
    folder: Path,
    fields: Vec<FieldRef>,
    small_files: &[DataFile],
    mode: CompactionMode,
) -> Result<Commit> {
    let groups = groups_to_merge(small_files, staging.cx.settings.sizes, mode);
    let remove = groups.concat();
    let job = staging.clone();
    let merge = move |group: Vec<DataFile>| concatenate(&job, &folder, &fields, &group);
    let add = staging.cx.pool.map(groups, merge).await?;
    Ok(Commit { add, remove, compacts: true, ..Commit::default() })
}

/// Adds the merging of small files to a commit on a table that is not append-only.
pub async fn add_to_commit(
    commit: &mut Commit,
    staging: &Staging,
    folder: Path,
    fields: Vec<FieldRef>,
    small_files: &mut Vec<DataFile>,
) -> Result<()> {
    let sizes = staging.cx.settings.sizes;
    track(small_files, commit, sizes);
    let merge = plan(staging, folder, fields, small_files, CompactionMode::Tiered).await?;
    track(small_files, &merge, sizes);
    commit.add.extend(merge.add);
    for file in merge.remove {
        remove_file(commit, file);
    }
    Ok(())
}

/// Takes a file out of the table, whether the table has it or this commit was to add it.
pub fn remove_file(commit: &mut Commit, file: DataFile) {
    match commit.add.iter().position(|added| added.path == file.path) {
        Some(at) => drop(commit.add.remove(at)),
        None => commit.remove.push(file.without_stats()),
    }
}

/// Stages one file with the rows of `files`, in order.
fn concatenate(
    staging: &Staging,
    folder: &Path,
    fields: &[FieldRef],
    files: &[DataFile],
) -> Result<DataFile> {
    let fetches = files
        .iter()
        .map(|file| async { Ok(StoredFile::fetch(staging.cx.store(), folder, file).await?) });
    let files = pool::wait(concurrently(fetches))?;
    let mut chunks = Vec::new();
    for field in fields {
        let mut encoder = encoder(field);
        for file in &files {
            encoder.write(&read_as(file, field, None)?)?;
        }
        chunks.push(encoder.finish()?);
    }
    staging.put(folder, EncodedFile::assemble(chunks)?)
}

/// The groups of files that are to become one file each.
fn groups_to_merge(
    small_files: &[DataFile],
    sizes: FileSizes,
    mode: CompactionMode,
) -> Vec<Vec<DataFile>> {
    let tiers = match mode {
        CompactionMode::All => vec![small_files.to_vec()],
        CompactionMode::Tiered => full_tiers(small_files, sizes),
    };
    let groups = tiers.into_iter().flat_map(|tier| split_by_size(tier, sizes));
    groups.filter(|group| group.len() > 1).collect()
}

/// A tier is the files of one order of size: 1 to 15 rows, 16 to 255, and so on.
fn full_tiers(small_files: &[DataFile], sizes: FileSizes) -> Vec<Vec<DataFile>> {
    let mut tiers: BTreeMap<u32, Vec<DataFile>> = BTreeMap::new();
    for file in small_files {
        let tier = file.rows.max(1).ilog(sizes.merge_files as u64);
        tiers.entry(tier).or_default().push(file.clone());
    }
    tiers.into_values().filter(|tier| tier.len() >= sizes.merge_files).collect()
}

/// Runs of files, each of which ends once it would make a file of full size.
fn split_by_size(files: Vec<DataFile>, sizes: FileSizes) -> Vec<Vec<DataFile>> {
    let mut groups = Vec::new();
    let mut group = Vec::new();
    let mut rows = 0;
    let mut bytes = 0;
    for file in files {
        rows += file.rows;
        bytes += file.bytes;
        group.push(file);
        if rows >= sizes.file_rows as u64 || bytes >= MERGED_FILE_BYTES {
            groups.push(std::mem::take(&mut group));
            rows = 0;
            bytes = 0;
        }
    }
    groups.push(group);
    groups
}
