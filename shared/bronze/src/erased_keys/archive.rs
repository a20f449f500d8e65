//! Searches one ZIP for erased keys, and writes it again without them. Nothing here uses the store.

use std::collections::BTreeMap;
use std::io::{Cursor, Read, Write};
use ticklake_core::TableName;
use ticklake_core::model::manifest::ERASED_KEY;
use ticklake_core::model::manifest::Erased;
use ticklake_core::model::provenance::Provenance;

use serde_json::Value;
use sha2::{Digest, Sha256};
use ticklake_context::{Error, Result, pool};
use ticklake_core::ticks::archive::{self, Archive, Entry};
use ticklake_definition::Definition;
use ticklake_tickfile::{FileSlice, TickFile};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::parquet::{cuts, key_columns};
use super::protection::Protection;
use crate::erased_keys::{ErasedKeys, KeyFilter};
use crate::unpack::{self};

use super::zips::{ScrubMode, Scrubbed};

/// What becomes of a ZIP.
pub(super) enum Fate {
    Stays,
    Replaced(Vec<u8>),
    Deleted,
}

/// All that is to change in a ZIP.
#[derive(Default)]
struct Changes<'a> {
    /// By path.
    replacements: BTreeMap<&'a str, Replacement>,
    /// The positions, in the ZIP's directory, of the files to empty.
    discarded: Vec<usize>,
    /// The tables whose watermarks leave the manifest.
    watermarks: Vec<TableName>,
    rows: BTreeMap<TableName, u64>,
}

/// A Parquet entry without some of its rows.
struct Replacement {
    content: Vec<u8>,
    /// What the manifest should say of it now. A claim that was false is left so.
    claims: Vec<(&'static str, Value)>,
}

impl ErasedKeys {
    pub(super) fn rewrite(
        &self,
        definition: &Definition,
        whole: FileSlice,
        shown: &str,
        mode: ScrubMode,
        is_accepted: bool,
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
        let mut changes = Changes::default();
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
            match readable(pool::guarded(|| {
                search(&zip, &whole, entry, &filters, &protection, mode)
            }))? {
                None if filters.is_empty() => {
                    scrubbed.keyless.push(format!("{shown}/{}", entry.path))
                }
                None => unreadable.push((&entry.path, entry.index)),
                // Its tick may have been rejected because the source had renamed that column.
                Some(Searched::Keyless) if !is_accepted => {
                    unreadable.push((&entry.path, entry.index))
                }
                Some(Searched::Keyless) => scrubbed.keyless.push(format!("{shown}/{}", entry.path)),
                Some(Searched::Rows { changed, removed, replacement }) => {
                    scrubbed.rows += changed;
                    *changes.rows.entry(entry.table.clone()).or_default() += removed;
                    changes.replacements.extend(replacement.map(|new| (entry.path.as_str(), new)));
                }
            }
        }
        for (mut files, names) in
            [(unreadable, &mut scrubbed.unreadable), (ignored, &mut scrubbed.ignored)]
        {
            files.retain(|(_, index)| !zip.by_index_raw(*index).is_ok_and(|file| file.size() == 0));
            if discards {
                changes.discarded.extend(files.iter().map(|(_, index)| *index));
            } else {
                names.extend(files.iter().map(|(path, _)| format!("{shown}/{path}")));
            }
        }
        changes.watermarks = self.watermarks_with_keys(definition, &archive.provenance)?;
        let is_unchanged = changes.replacements.is_empty()
            && changes.discarded.is_empty()
            && changes.watermarks.is_empty();
        if is_unchanged || mode == ScrubMode::Count {
            return Ok((scrubbed, Fate::Stays));
        }
        scrubbed.removed_so_far = archive.erased_rows();
        for (table, rows) in &changes.rows {
            *scrubbed.removed_so_far.entry(table.clone()).or_default() += rows;
        }
        let content = assemble(&archive, zip, &changes, scrubbed.removed_so_far.clone())?;
        Ok((scrubbed, Fate::Replaced(content)))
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
    /// The rows that go or lose a value, those that go, and the file if it has to be written again.
    Rows {
        changed: u64,
        removed: u64,
        replacement: Option<Replacement>,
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
    zip: &ZipArchive<FileSlice>,
    whole: &FileSlice,
    entry: &Entry,
    filters: &[KeyFilter],
    protection: &Protection,
    mode: ScrubMode,
) -> Result<Searched> {
    let file = open(zip, whole, entry)?;
    let cuts = cuts(&file, filters, protection)?;
    let (changed, removed) = (cuts.changed_rows(), cuts.rows.len() as u64);
    if mode == ScrubMode::Count || cuts.is_empty() {
        let is_keyless =
            file.rows > 0 && !filters.is_empty() && key_columns(&file, filters).is_empty();
        return Ok(if is_keyless {
            Searched::Keyless
        } else {
            Searched::Rows { changed, removed, replacement: None }
        });
    }
    let content = cuts.apply(&file)?;
    let mut claims = Vec::new();
    if let Some(listed) = &entry.listed {
        if listed.rows == Some(file.rows) {
            claims.push(("rows", (file.rows - removed).into()));
        }
        let checked = || unpack::verify(zip.clone(), whole, FileSlice::scratch(entry.size)?, entry);
        if listed.sha256.is_some() && readable(checked())?.is_some() {
            claims.push(("sha256", hex::encode(Sha256::digest(&content)).into()));
        }
    }
    Ok(Searched::Rows { changed, removed, replacement: Some(Replacement { content, claims }) })
}

fn assemble(
    archive: &Archive,
    mut zip: ZipArchive<FileSlice>,
    changes: &Changes,
    rows: BTreeMap<TableName, u64>,
) -> Result<Vec<u8>> {
    let failed = |error| Error::from(archive::zip_error("the ZIP cannot be rewritten", error));
    let mut manifest = Vec::new();
    zip.by_index(archive.manifest_index).map_err(failed)?.read_to_end(&mut manifest)?;
    let erased = Erased { content_digest: archive.content_digest(&mut zip)?, rows };
    let manifest = amended(&manifest, archive, changes, &erased);
    let mut contents = BTreeMap::from([(archive.manifest_index, manifest.as_bytes())]);
    let replaced = |entry: &Entry| {
        Some((entry.index, &changes.replacements.get(entry.path.as_str())?.content[..]))
    };
    contents.extend(archive.entries.iter().filter_map(replaced));
    contents.extend(changes.discarded.iter().map(|index| (*index, &[][..])));
    let mut out = ZipWriter::new(Cursor::new(Vec::new()));
    for index in 0..zip.len() {
        let member = zip.by_index_raw(index).map_err(failed)?;
        let name = archive::entry_name(member.name_raw(), member.name()).map_err(failed)?;
        let Some(content) = contents.get(&index) else {
            out.raw_copy_file_rename(member, name).map_err(failed)?;
            continue;
        };
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .last_modified_time(member.last_modified().unwrap_or_default())
            .large_file(content.len() as u64 >= u64::from(u32::MAX));
        out.start_file(name, options).map_err(failed)?;
        out.write_all(content)?;
    }
    let mut written = out.finish().map_err(failed)?;
    let comment = Archive::read(&mut written)?.0.erasure_comment(&archive.digest());
    let mut out = ZipWriter::new_append(written).map_err(failed)?;
    out.set_comment(comment).map_err(failed)?;
    Ok(out.finish().map_err(failed)?.into_inner())
}

/// The manifest with the changes, and all else as its agent wrote it.
fn amended(manifest: &[u8], archive: &Archive, changes: &Changes, erased: &Erased) -> String {
    fn under<'a>(object: &'a mut Value, name: &'a str) -> impl Iterator<Item = &'a mut Value> {
        let keys = object.as_object_mut().into_iter().flatten();
        keys.filter(move |(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
    let mut json =
        ticklake_core::model::json::parse(&ticklake_core::model::manifest::text_of(manifest))
            .unwrap_or_default();
    for file in under(&mut json, "files").filter_map(Value::as_array_mut).flatten() {
        let path = under(file, "path").find_map(|path| archive.spellings.get(path.as_str()?));
        let replacement = path.and_then(|path| changes.replacements.get(path.as_str()));
        for (name, claim) in replacement.into_iter().flat_map(|new| &new.claims) {
            under(file, name).for_each(|stated| *stated = claim.clone());
        }
    }
    for table in &changes.watermarks {
        if let Some(value) = json.pointer_mut(&format!("/provenance/watermarks/{table}/value")) {
            *value = Value::Null;
        }
    }
    json[ERASED_KEY] = serde_json::json!(erased);
    json.to_string()
}
