//! Searches one ZIP for erased keys, and writes it again without them. Nothing here uses the store.

use std::collections::BTreeMap;
use std::path::Path;

use ticklake_context::{Error, Result, pool};
use ticklake_core::TableName;
use ticklake_core::model::provenance::Provenance;
use ticklake_core::ticks::archive::{Archive, Entry};
use ticklake_definition::Definition;
use ticklake_tickfile::{FileSlice, TickFile};
use zip::ZipArchive;

use super::new_zip::NewZip;
use super::parquet::{cuts, key_columns};
use super::protection::Protection;
use super::replacement::Replacement;
use super::zips::{ScrubMode, Scrubbed};
use super::{ErasedKeys, KeyFilter};
use crate::unpack;

/// What becomes of a ZIP.
pub(super) enum Fate {
    Stays,
    Replaced(Replacement),
    Deleted,
}

impl ErasedKeys {
    pub(super) fn rewrite(
        &self,
        definition: &Definition,
        whole: FileSlice,
        shown: &str,
        mode: ScrubMode,
        is_accepted: bool,
        folder: Option<&Path>,
    ) -> Result<(Scrubbed, Fate)> {
        let mut scrubbed = Scrubbed::default();
        let discards = mode == ScrubMode::DiscardUnreadable;
        let Some((archive, mut zip)) = readable(Archive::read(whole.clone()).map_err(Error::from))?
        else {
            // A protected column has no command to discard it with, so it holds nothing up.
            if self.all.is_empty() {
                scrubbed.keyless.push(shown.to_owned());
                return Ok((scrubbed, Fate::Stays));
            }
            scrubbed.unreadable.extend((!discards).then(|| shown.to_owned()));
            return Ok((scrubbed, if discards { Fate::Deleted } else { Fate::Stays }));
        };
        let mut new = NewZip::new(&archive, zip.clone(), whole, folder);
        let mut removed_rows = BTreeMap::<_, u64>::new();
        let mut unreadable = Vec::new();
        let mut ignored = Vec::new();
        for entry in &archive.entries {
            let filters = self.filters_for(definition, &entry.table);
            let protection = self.protection_of(definition, &entry.table);
            if filters.is_empty() && protection.is_empty() {
                continue;
            }
            if !filters.is_empty() {
                ignored =
                    archive.ignored.iter().zip(archive.ignored_indexes.iter().copied()).collect();
            }
            match readable(pool::guarded(|| search(&mut new, entry, &filters, &protection, mode)))?
            {
                None if filters.is_empty() => {
                    scrubbed.keyless.push(format!("{shown}/{}", entry.path))
                }
                None => unreadable.push((&entry.path, entry.index)),
                // Its tick may have been rejected because the source had renamed that column.
                Some(Searched::Keyless) if !is_accepted => {
                    unreadable.push((&entry.path, entry.index))
                }
                Some(Searched::Keyless) => scrubbed.keyless.push(format!("{shown}/{}", entry.path)),
                Some(Searched::Rows { changed, removed }) => {
                    scrubbed.rows += changed;
                    *removed_rows.entry(entry.table.clone()).or_default() += removed;
                }
            }
        }
        for (mut files, names) in
            [(unreadable, &mut scrubbed.unreadable), (ignored, &mut scrubbed.ignored)]
        {
            files.retain(|(_, index)| !zip.by_index_raw(*index).is_ok_and(|file| file.size() == 0));
            if discards {
                new.discarded.extend(files.iter().map(|(_, index)| *index));
            } else {
                names.extend(files.iter().map(|(path, _)| format!("{shown}/{path}")));
            }
        }
        new.watermarks = self.watermarks_with_keys(definition, &archive.provenance)?;
        if new.is_unchanged() || mode == ScrubMode::Count {
            return Ok((scrubbed, Fate::Stays));
        }
        scrubbed.removed_so_far = archive.erased_rows();
        for (table, rows) in &removed_rows {
            *scrubbed.removed_so_far.entry(table.clone()).or_default() += rows;
        }
        let replacement = new.finish(scrubbed.removed_so_far.clone())?;
        Ok((scrubbed, Fate::Replaced(replacement)))
    }

    /// The tables whose watermark, as `extract` notes it in a manifest, is an erased key.
    pub(super) fn watermarks_with_keys(
        &self,
        definition: &Definition,
        provenance: &Provenance,
    ) -> Result<Vec<TableName>> {
        let mut tables = Vec::new();
        for (table, reached) in &provenance.watermarks {
            let (Some(column), Some(value)) = (&reached.column, &reached.value) else { continue };
            for filter in self.filters_for(definition, table) {
                tables.extend(filter.has_value(Some(column), value)?.then(|| table.clone()));
            }
        }
        Ok(tables)
    }
}

enum Searched {
    Keyless,
    /// The rows that go or lose a value, and those that go.
    Rows {
        changed: u64,
        removed: u64,
    },
}

/// `None` for damaged input; only an outage is an error.
pub(super) fn readable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if !error.retry_helps() => Ok(None),
        other => other.map(Some),
    }
}

/// A file that contradicts its manifest can still be read, so it is still searched.
pub(super) fn open(
    zip: &ZipArchive<FileSlice>,
    whole: &FileSlice,
    entry: &Entry,
) -> Result<TickFile> {
    let unchecked = Entry { listed: None, ..entry.clone() };
    let bytes = unpack::verify(zip.clone(), whole, FileSlice::scratch(entry.size)?, &unchecked)?;
    TickFile::open(bytes, unchecked)
}

fn search(
    new: &mut NewZip,
    entry: &Entry,
    filters: &[KeyFilter],
    protection: &Protection,
    mode: ScrubMode,
) -> Result<Searched> {
    let file = open(&new.original, &new.whole, entry)?;
    let cuts = cuts(&file, filters, protection)?;
    let (changed, removed) = (cuts.changed_rows(), cuts.rows.len() as u64);
    if mode != ScrubMode::Count && !cuts.is_empty() {
        new.replace(entry, &file, &cuts)?;
    } else if file.rows > 0 && !filters.is_empty() && key_columns(&file, filters).is_empty() {
        return Ok(Searched::Keyless);
    }
    Ok(Searched::Rows { changed, removed })
}
