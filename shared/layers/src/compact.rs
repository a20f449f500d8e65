//! Merges small files, so that a table's file count follows its size and not its number of ticks.
//!
//! Files are merged only with others of about their size, so a row is rewritten a few times in all.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::FieldRef;
use object_store::path::Path;
use ticklake_tables::{Commit, DataFile, EncodedFile, Encoder, StoredFile};
use ticklake_values::{Reading, convert};

use crate::engine::Sizes;
use crate::journal::together;
use crate::staging::Staging;
use crate::{Error, Result, columns, pool};

const SMALL_BYTES: u64 = 2 << 20;

/// Keeps `small`, a table's list of files that are worth merging, in step with a commit.
pub(crate) fn track(small: &mut Vec<DataFile>, commit: &Commit, sizes: Sizes) {
    let removed: std::collections::HashSet<_> =
        commit.remove.iter().map(|file| &file.path).collect();
    small.retain(|file| !removed.contains(&file.path));
    let is_small =
        |file: &&DataFile| file.bytes < SMALL_BYTES && file.rows <= sizes.tail_rows() as u64;
    small.extend(commit.add.iter().filter(is_small).map(DataFile::without_stats));
}

/// Which small files are merged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Zeal {
    /// Those of a size that has enough of them.
    Due,
    All,
}

/// The groups of `small` that are to become one file each.
pub(crate) fn due(small: &[DataFile], sizes: Sizes, zeal: Zeal) -> Vec<Vec<DataFile>> {
    let mut tiers: BTreeMap<u32, Vec<DataFile>> = BTreeMap::new();
    for file in small {
        let tier = file.rows.max(1).ilog(sizes.merge_files as u64);
        tiers.entry(if zeal == Zeal::All { 0 } else { tier }).or_default().push(file.clone());
    }
    let mut groups = Vec::new();
    for tier in
        tiers.into_values().filter(|tier| zeal == Zeal::All || tier.len() >= sizes.merge_files)
    {
        let mut rows = u64::MAX;
        let mut bytes = 0;
        for file in tier {
            if rows >= sizes.file_rows as u64 || bytes >= 8 * SMALL_BYTES {
                groups.push(Vec::new());
                rows = 0;
                bytes = 0;
            }
            rows = rows + file.rows;
            bytes = bytes + file.bytes;
            groups.last_mut().into_iter().for_each(|group| group.push(file.clone()));
        }
    }
    groups.retain(|group| group.len() > 1);
    groups
}

/// The commit that merges what is due in `small`; empty if nothing is.
pub(crate) async fn plan(
    staging: &Staging,
    folder: Path,
    fields: Vec<FieldRef>,
    small: &[DataFile],
    zeal: Zeal,
) -> Result<Commit> {
    let groups = due(small, staging.cx.settings.sizes, zeal);
    let remove = groups.concat();
    let job = staging.clone();
    let add =
        pool::map(&staging.cx, groups, move |group| concatenate(&job, &folder, &fields, &group))
            .await?;
    Ok(Commit { schema: None, add, remove, compacts: true })
}

/// Adds the merging of small files to a commit on a table that is not append-only.
pub(crate) async fn fold_into(
    commit: &mut Commit,
    staging: &Staging,
    folder: Path,
    fields: Vec<FieldRef>,
    small: &mut Vec<DataFile>,
) -> Result<()> {
    let sizes = staging.cx.settings.sizes;
    track(small, commit, sizes);
    let merge = plan(staging, folder, fields, small, Zeal::Due).await?;
    track(small, &merge, sizes);
    merge.add.into_iter().for_each(|file| commit.add.push(file));
    merge.remove.into_iter().for_each(|file| withdraw(commit, file));
    Ok(())
}

/// Takes a file out of the table, whether the table has it or this commit was to add it.
pub(crate) fn withdraw(commit: &mut Commit, file: DataFile) {
    match commit.add.iter().position(|added| added.path == file.path) {
        Some(at) => drop(commit.add.remove(at)),
        None => commit.remove.push(file.without_stats()),
    }
}

/// One file with the rows of `files`, in order.
pub(crate) fn concatenate(
    staging: &Staging,
    folder: &Path,
    fields: &[FieldRef],
    files: &[DataFile],
) -> Result<DataFile> {
    let fetches = files
        .iter()
        .map(|file| async { Ok(StoredFile::fetch(staging.cx.store(), folder, file).await?) });
    let files = pool::wait(together(fetches))?;
    let chunks = fields.iter().map(|field| {
        let mut encoder = encoder(field);
        for file in &files {
            encoder.write(&read_as(file, field, None)?)?;
        }
        Ok(encoder.finish()?)
    });
    staging.put(folder, EncodedFile::assemble(chunks.collect::<Result<_>>()?)?)
}

pub(crate) fn encoder(field: &FieldRef) -> Encoder {
    if field.name() == columns::ROW_HASH { Encoder::random(field) } else { Encoder::new(field) }
}

/// A column of a table's file as the table has it now: the file may be older than the column, or
/// than a field of its struct.
pub(crate) fn read_as(
    file: &StoredFile,
    field: &FieldRef,
    rows: Option<&[Range<usize>]>,
) -> Result<ArrayRef> {
    let Some(stored) = file.column(field.name(), rows)? else {
        let count = rows.map_or(file.rows(), |rows| rows.iter().map(Range::len).sum());
        return Ok(new_null_array(field.data_type(), count));
    };
    let converted = convert(&stored, field.data_type(), Reading::EXACT)?;
    if converted.lost.is_empty() {
        Ok(converted.array)
    } else {
        Err(Error::Data(format!(
            "a stored file's column {} does not have its table's type",
            field.name()
        )))
    }
}
