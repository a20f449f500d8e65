//! Takes erased keys' rows out of a kept ZIP, which is replaced in one write and stays the same tick.

use super::parquet::has_unused_entries;
use super::parquet::keys_of_rows;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::{Cursor, Read, Write};
use std::sync::Arc;
use ticklake_context::concurrently;
use ticklake_core::model::layout;
use ticklake_core::model::manifest::ERASED_KEY;
use ticklake_core::model::manifest::Erased;
use ticklake_core::model::provenance::Provenance;
use ticklake_core::ticks::attempts::{LatestAttempt, all_ticks};
use ticklake_core::{TableName, TickId};
use ticklake_journal::JournalHead;
use ticklake_state::BronzeState;

use object_store::path::Path;
use object_store::{PutMode, PutPayload, UpdateVersion};
use serde_json::Value;
use sha2::{Digest, Sha256};
use ticklake_context::{Context, Error, Result, pool};
use ticklake_core::model::tick::TickRecord;
use ticklake_core::ticks::archive::{self, Archive, Entry};
use ticklake_definition::Definition;
use ticklake_tickfile::{FileSlice, TickFile};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::parquet::{key_columns, rows_with_keys, without_rows};
use crate::entry::recover_head;
use crate::erased_keys::{ErasedKeys, KeyFilter};
use crate::unpack::{self, UnpackedTick};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScrubMode {
    /// Nothing is written.
    Count,
    Remove,
    /// A file that cannot be searched is emptied as well, and a ZIP that cannot be read is deleted.
    DiscardUnreadable,
}

#[derive(Debug, Default)]
pub struct Scrubbed {
    pub rows: u64,
    /// The ZIP, or files in it, that could not be read, and so may have the key.
    pub unreadable: Vec<String>,
    /// The files that are not Parquet, in a ZIP that carries a table with erased keys.
    pub ignored: Vec<String>,
    /// The table's files that have no column of the key.
    pub keyless: Vec<String>,
}

/// What becomes of a ZIP.
enum Fate {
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

/// The hashes that `key` gives the rows with an erased key, in the ticks that bronze does not have.
pub(super) async fn keys_outside_bronze(
    cx: &Context,
    tables: &[TableName],
    filters: &[KeyFilter],
    key: &KeyFilter,
) -> Result<Vec<String>> {
    let ticks = all_ticks(cx.lake(), &cx.scope).await?;
    let reads = ticks
        .iter()
        .map(|tick| async { Ok(LatestAttempt::read(cx.lake(), &cx.scope, tick).await?) });
    let mut found = Vec::new();
    for latest in
        concurrently(reads).await?.into_iter().flatten().filter(|latest| latest.loaded().is_none())
    {
        let Some((whole, _)) = unpack::download(cx, &latest.record.zip_key(&cx.scope)).await?
        else {
            continue;
        };
        let tables = tables.to_vec();
        let filters = filters.to_vec();
        let key = key.clone();
        let search = move || {
            let (archive, zip) = Archive::read(whole.clone())?;
            let mut keys = Vec::new();
            for entry in archive.entries.iter().filter(|entry| tables.contains(&entry.table)) {
                let of_file = || keys_of_rows(&open(&zip, &whole, entry)?, &filters, &key);
                keys.extend(readable(pool::guarded(of_file))?.unwrap_or_default());
            }
            Ok(keys)
        };
        found.extend(readable(cx.pool.spawn(search).await)?.unwrap_or_default());
    }
    Ok(found)
}

/// For a tick that does not wait for bronze, although its ZIP may just have arrived.
pub(crate) async fn scrub_unloaded_zip(
    cx: &Context,
    head: &JournalHead<BronzeState>,
    tick: &TickId,
) -> Result<()> {
    let list = ErasedKeys::load(cx, head.state()).await?;
    if list.all.is_empty() {
        return Ok(());
    }
    let definition = cx.definition(head.done.progress.definition).await?;
    for name in [layout::zip_name(tick), format!("bronze_{}", layout::zip_name(tick))] {
        list.scrub(cx, &definition, &layout::incoming(&cx.scope, &name), ScrubMode::Remove).await?;
    }
    Ok(())
}

/// A Parquet entry without some of its rows.
struct Replacement {
    content: Vec<u8>,
    /// What the manifest should say of it now. A claim that was false is left so.
    claims: Vec<(&'static str, Value)>,
}

impl ErasedKeys {
    /// A tick's files, once neither they nor its ZIP have an erased key.
    pub(crate) async fn unpack(
        self: &Arc<Self>,
        cx: &Context,
        definition: &Definition,
        record: &TickRecord,
    ) -> Result<UnpackedTick> {
        let unpacked = unpack::unpack(cx, record).await;
        if self.all.is_empty() || unpacked.as_ref().is_err_and(Error::retry_helps) {
            return unpacked;
        }
        if let Ok(zip) = unpacked
            && let (zip, false) = self.has_any(cx, definition, zip).await?
        {
            return Ok(zip);
        }
        self.scrub(cx, definition, &record.zip_key(&cx.scope), ScrubMode::Remove).await?;
        match self.has_any(cx, definition, unpack::unpack(cx, record).await?).await? {
            (zip, false) => Ok(zip),
            (zip, true) => Err(Error::Data(format!(
                "{} has rows of an erased key in a file that cannot be rewritten: send the tick again without them, under a new id, and delete this ZIP",
                zip.zip_key
            ))),
        }
    }

    /// A file that cannot be searched counts as having one.
    async fn has_any(
        &self,
        cx: &Context,
        definition: &Definition,
        zip: UnpackedTick,
    ) -> Result<(UnpackedTick, bool)> {
        let filters: Vec<_> =
            zip.files.iter().map(|file| self.filters_for(definition, &file.entry.table)).collect();
        let has_watermark = !self.watermarks_with_keys(definition, &zip.provenance)?.is_empty();
        cx.pool
            .spawn(move || {
                let mut any = has_watermark;
                for (file, filters) in
                    zip.files.iter().zip(&filters).filter(|(_, filters)| !filters.is_empty())
                {
                    let is_clean = || {
                        Ok(rows_with_keys(file, filters)?.is_empty() && !has_unused_entries(file)?)
                    };
                    any |= readable(pool::guarded(is_clean))? != Some(true);
                }
                Ok((zip, any))
            })
            .await
    }

    /// The tables whose watermark, as `extract` notes it in a manifest, is an erased key.
    fn watermarks_with_keys(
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

    /// Searches the ZIP at `key` for the erased keys.
    pub async fn scrub(
        self: &Arc<Self>,
        cx: &Context,
        definition: &Definition,
        key: &Path,
        mode: ScrubMode,
    ) -> Result<Scrubbed> {
        let mut is_accepted = false;
        if let Some(tick) = layout::parse_zip(key) {
            let latest = LatestAttempt::read(cx.lake(), &cx.scope, &tick).await?;
            is_accepted = latest.is_some_and(|latest| !latest.ended_badly());
        }
        let mut list = self.clone();
        let mut rows = 0;
        loop {
            let Some((whole, object)) = unpack::download(cx, key).await? else {
                return Ok(Scrubbed::default());
            };
            let job = list.clone();
            let definition = definition.clone();
            let shown = cx.lake().full_key(key);
            let (mut scrubbed, fate) = cx
                .pool
                .spawn(move || job.rewrite(&definition, whole, &shown, mode, is_accepted))
                .await?;
            let content = match fate {
                Fate::Replaced(content) => PutPayload::from(content),
                Fate::Deleted => return Ok(cx.lake().delete(key).await.map(|()| scrubbed)?),
                Fate::Stays => {
                    scrubbed.rows += rows;
                    return Ok(scrubbed);
                }
            };
            let read = UpdateVersion { e_tag: object.e_tag, version: object.version };
            match cx.store().put_opts(key, content.clone(), PutMode::Update(read).into()).await {
                Ok(_) => return Ok(scrubbed),
                Err(
                    object_store::Error::Precondition { .. } | object_store::Error::NotFound { .. },
                ) => continue,
                Err(object_store::Error::NotImplemented { .. }) => {}
                Err(error) => return Err(error.into()),
            }
            // A directory has no conditional replacement, so this write may undo a later erasure's.
            cx.store().put_opts(key, content, PutMode::Overwrite.into()).await?;
            let head = recover_head(cx).await?;
            if head.state().erasures == list.digest {
                scrubbed.rows += rows;
                return Ok(scrubbed);
            }
            list = Self::load(cx, head.state()).await?;
            rows += scrubbed.rows;
        }
    }

    fn rewrite(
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
            scrubbed.unreadable.extend((!discards).then(|| shown.to_owned()));
            return Ok((scrubbed, if discards { Fate::Deleted } else { Fate::Stays }));
        };
        let mut changes = Changes::default();
        let mut unreadable = Vec::new();
        let mut ignored = Vec::new();
        for entry in &archive.entries {
            let filters = self.filters_for(definition, &entry.table);
            if filters.is_empty() {
                continue;
            }
            ignored = archive.ignored.iter().zip(archive.ignored_indexes.iter().copied()).collect();
            match readable(pool::guarded(|| search(&zip, &whole, entry, &filters, mode)))? {
                None => unreadable.push((&entry.path, entry.index)),
                // Its tick may have been rejected because the source had renamed that column.
                Some(Searched::Keyless) if !is_accepted => {
                    unreadable.push((&entry.path, entry.index))
                }
                Some(Searched::Keyless) => scrubbed.keyless.push(format!("{shown}/{}", entry.path)),
                Some(Searched::Rows(rows, replacement)) => {
                    scrubbed.rows += rows;
                    *changes.rows.entry(entry.table.clone()).or_default() += rows;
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
        Ok((scrubbed, Fate::Replaced(assemble(&archive, zip, &changes)?)))
    }
}

enum Searched {
    Keyless,
    /// How many have an erased key, and the file without them if it has to be written again.
    Rows(u64, Option<Replacement>),
}

/// `None` for damaged input; only an outage is an error.
fn readable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if !error.retry_helps() => Ok(None),
        other => other.map(Some),
    }
}

/// A file that contradicts its manifest can still be read, so it is still searched.
fn open(zip: &ZipArchive<FileSlice>, whole: &FileSlice, entry: &Entry) -> Result<TickFile> {
    let unchecked = Entry { listed: None, ..entry.clone() };
    let bytes = unpack::verify(zip.clone(), whole, FileSlice::scratch(entry.size)?, &unchecked)?;
    TickFile::open(bytes, unchecked)
}

fn search(
    zip: &ZipArchive<FileSlice>,
    whole: &FileSlice,
    entry: &Entry,
    filters: &[KeyFilter],
    mode: ScrubMode,
) -> Result<Searched> {
    let file = open(zip, whole, entry)?;
    let erased = rows_with_keys(&file, filters)?;
    let count = erased.len() as u64;
    if mode == ScrubMode::Count || (count == 0 && !has_unused_entries(&file)?) {
        let is_keyless = file.rows > 0 && key_columns(&file, filters).is_empty();
        return Ok(if is_keyless { Searched::Keyless } else { Searched::Rows(count, None) });
    }
    let content = without_rows(&file, &erased)?;
    let mut claims = Vec::new();
    if let Some(listed) = &entry.listed {
        if listed.rows == Some(file.rows) {
            claims.push(("rows", (file.rows - count).into()));
        }
        let checked = || unpack::verify(zip.clone(), whole, FileSlice::scratch(entry.size)?, entry);
        if listed.sha256.is_some() && readable(checked())?.is_some() {
            claims.push(("sha256", hex::encode(Sha256::digest(&content)).into()));
        }
    }
    Ok(Searched::Rows(count, Some(Replacement { content, claims })))
}

fn assemble(
    archive: &Archive,
    mut zip: ZipArchive<FileSlice>,
    changes: &Changes,
) -> Result<Vec<u8>> {
    let failed = |error| Error::from(archive::zip_error("the ZIP cannot be rewritten", error));
    let mut manifest = Vec::new();
    zip.by_index(archive.manifest_index).map_err(failed)?.read_to_end(&mut manifest)?;
    let mut erased =
        Erased { content_digest: archive.content_digest(&mut zip)?, rows: archive.erased_rows() };
    for (table, rows) in &changes.rows {
        *erased.rows.entry(table.clone()).or_default() += rows;
    }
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
    let mut json = ticklake_core::model::json::parse(&ticklake_core::model::text::decode(manifest))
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
