//! Finds what a source's Parquet file has of erased keys and of protected columns.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::ArrayRef;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::RowGroupMetaData;
use rayon::prelude::*;
use ticklake_context::Result;
use ticklake_definition::Column;
use ticklake_definition::names::folded;
use ticklake_tickfile::{TextReading, TickFile};

use super::cuts::Cuts;
use super::filter::{KeyFilter, ReadColumn};
use super::protection::{HashedColumn, Protection, is_hashed};

const BATCH_ROWS: usize = 8192;

/// The positions of the file's columns that are in a key.
pub(super) fn key_columns(file: &TickFile, filters: &[KeyFilter]) -> Vec<usize> {
    let is_key = |name: String| filters.iter().any(|filter| filter.reads(&name));
    (0..file.fields().len()).filter(|at| is_key(folded(file.fields()[*at].name()))).collect()
}

/// The rows that have an erased key, in order.
pub fn rows_with_keys(file: &TickFile, filters: &[KeyFilter]) -> Result<Vec<u64>> {
    let mut found = Vec::new();
    let mut first = 0;
    search(file, filters, &key_columns(file, filters), |hits, _| {
        found.extend((first..).zip(hits).filter(|(_, hit)| **hit).map(|(row, _)| row));
        first += hits.len() as u64;
        Ok(())
    })?;
    Ok(found)
}

/// The hash that `key` gives each of those rows.
pub(super) fn keys_of_rows(
    file: &TickFile,
    filters: &[KeyFilter],
    key: &KeyFilter,
) -> Result<Vec<String>> {
    let columns = key_columns(file, &[filters, std::slice::from_ref(key)].concat());
    let mut found = Vec::new();
    search(file, filters, &columns, |hits, read| {
        found.extend(key.hash_hits(hits, read)?);
        Ok(())
    })?;
    Ok(found)
}

/// Reads the columns at `roots`, and tells `visit` which rows of each batch have an erased key.
fn search(
    file: &TickFile,
    filters: &[KeyFilter],
    roots: &[usize],
    mut visit: impl FnMut(&[bool], &ReadColumn) -> Result<()>,
) -> Result<()> {
    if roots.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = file.fields().iter().map(|field| folded(field.name())).collect();
    for batch in batches(file, 0..file.groups().len(), roots)? {
        let batch = batch?;
        let read = |name: &str| {
            let at = roots.iter().position(|root| names[*root] == name);
            let declared = filters.iter().find_map(|filter| filter.declaration(name));
            at.iter().map(|at| as_loaded(file, roots[*at], batch.column(*at), declared)).collect()
        };
        let mut hits = vec![false; batch.num_rows()];
        filters.iter().try_for_each(|filter| filter.mark(&mut hits, &read))?;
        visit(&hits, &read)?;
    }
    Ok(())
}

/// Of the columns at `roots`.
pub(super) fn batches(
    file: &TickFile,
    groups: Range<usize>,
    roots: &[usize],
) -> Result<ParquetRecordBatchReader> {
    let mask = ProjectionMask::roots(file.metadata.parquet_schema(), roots.iter().copied());
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
        file.bytes.clone(),
        file.metadata.clone(),
    );
    let rows = file.batch_rows(groups.clone()).min(BATCH_ROWS);
    Ok(reader
        .with_row_groups(groups.collect())
        .with_projection(mask)
        .with_batch_size(rows)
        .build()?)
}

/// The values of the column at `root`, as bronze would read them before it converts them.
pub(super) fn as_loaded(
    file: &TickFile,
    root: usize,
    values: &ArrayRef,
    declared: Option<&Column>,
) -> Result<ArrayRef> {
    // A file that bronze refuses is read as it is written.
    let reading = TextReading::of("", file.written.get(&root).copied(), declared);
    reading.unwrap_or_default().apply_leniently(&file.spellings[root].apply(values)?)
}

/// Whether the column at `root` has been replaced by its hashes.
fn has_only_hashes(file: &TickFile, root: usize) -> Result<bool> {
    let has_values = AtomicBool::new(false);
    let is_group_hashed = |group: usize| -> Result<bool> {
        for batch in batches(file, group..group + 1, &[root])? {
            let values = batch?.column(0).clone();
            if !is_hashed(&values) {
                return Ok(false);
            }
            has_values.fetch_or(values.null_count() < values.len(), Ordering::Relaxed);
        }
        Ok(true)
    };
    let groups = (0..file.groups().len()).into_par_iter().map(is_group_hashed);
    if let Some(other) = groups.find_any(|found| !matches!(found, Ok(true))) {
        return other;
    }
    // A column without values may still have a dictionary of them.
    let schema = file.metadata.parquet_schema();
    let has_dictionary = |group: &RowGroupMetaData| {
        let mut chunks = group.columns().iter().enumerate();
        chunks.any(|(leaf, chunk)| {
            schema.get_column_root_idx(leaf) == root && chunk.dictionary_page_offset().is_some()
        })
    };
    Ok(has_values.into_inner() || !file.groups().iter().any(has_dictionary))
}

/// See [`ticklake_tables::has_unused_entries`].
fn has_unused_entries(file: &TickFile) -> Result<bool> {
    Ok(ticklake_tables::has_unused_entries(file.bytes.clone(), file.metadata.metadata())?)
}

/// What the file is to lose, by `filters` and by `protection`.
pub(super) fn cuts(
    file: &TickFile,
    filters: &[KeyFilter],
    protection: &Protection,
) -> Result<Cuts> {
    let names: Vec<_> = file.fields().iter().map(|field| folded(field.name())).collect();
    let among = |wanted: &[String]| {
        Vec::from_iter((0..names.len()).filter(|at| wanted.contains(&names[*at])))
    };
    let (removing, emptying): (Vec<_>, Vec<_>) =
        filters.iter().cloned().partition(|filter| filter.empties.is_none());
    let mut cuts = Cuts {
        rows: rows_with_keys(file, &removing)?,
        columns: among(&protection.dropped),
        ..Cuts::default()
    };
    for (root, name) in names.iter().enumerate() {
        if let Some(column) = HashedColumn::among(&protection.hashed, name)
            && !has_only_hashes(file, root)?
        {
            cuts.hashed.insert(root, column.clone());
        }
    }
    for filter in emptying.chunks(1) {
        let emptied = among(filter[0].empties.as_deref().unwrap_or_default());
        let roots =
            BTreeSet::from_iter(key_columns(file, filter).into_iter().chain(emptied.clone()));
        let mut first = 0;
        search(file, filter, &Vec::from_iter(roots), |hits, read| {
            for root in emptied.iter().filter(|_| hits.contains(&true)) {
                for nulls in read(&names[*root])?.iter().map(|values| values.logical_nulls()) {
                    let has_value = |row: &usize| nulls.as_ref().is_none_or(|it| it.is_valid(*row));
                    for row in (0..hits.len()).filter(|row| hits[*row]).filter(has_value) {
                        cuts.values.entry(*root).or_default().insert(first + row as u64);
                    }
                }
            }
            first += hits.len() as u64;
            Ok(())
        })?;
    }
    // Where a row changes, all is encoded anyway, and the look would read every dictionary for nothing.
    let changes_no_row = cuts.rows.is_empty() && cuts.values.is_empty();
    cuts.encodes_all = changes_no_row && !filters.is_empty() && has_unused_entries(file)?;
    Ok(cuts)
}
