//! Takes erased keys' rows out of a kept ZIP, which is replaced in one write and stays the same tick.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::{Cursor, Read, Write};
use std::sync::Arc;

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

#[derive(Debug, Default)]
pub struct Scrubbed {
    pub rows: u64,
    /// What could not be searched: the ZIP, or files in it.
    pub unread: Vec<String>,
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
        self.scrub(cx, definition, &record.zip_key(&cx.scope), true).await?;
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
        cx.pool
            .spawn(move || {
                let mut any = false;
                for (file, filters) in zip.files.iter().zip(&filters) {
                    any |= !readable(pool::guarded(|| rows_with_keys(file, filters)))?
                        .is_some_and(|rows| rows.is_empty());
                }
                Ok((zip, any))
            })
            .await
    }

    /// Counts the rows in the ZIP at `key` and, with `write`, takes them out.
    pub async fn scrub(
        self: &Arc<Self>,
        cx: &Context,
        definition: &Definition,
        key: &Path,
        write: bool,
    ) -> Result<Scrubbed> {
        let mut list = self.clone();
        let mut rows = 0;
        loop {
            let Some((whole, object)) = unpack::download(cx, key).await? else {
                return Ok(Scrubbed::default());
            };
            let job = list.clone();
            let definition = definition.clone();
            let shown = cx.lake().full_key(key);
            let (mut scrubbed, content) =
                cx.pool.spawn(move || job.rewrite(&definition, whole, &shown, write)).await?;
            let Some(content) = content.map(PutPayload::from) else {
                scrubbed.rows += rows;
                return Ok(scrubbed);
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
        write: bool,
    ) -> Result<(Scrubbed, Option<Vec<u8>>)> {
        let Some((archive, zip)) = readable(Archive::read(whole.clone()).map_err(Error::from))?
        else {
            return Ok((Scrubbed { rows: 0, unread: vec![shown.to_owned()] }, None));
        };
        let mut scrubbed = Scrubbed::default();
        let mut replacements = BTreeMap::new();
        scrubbed.unread.extend(archive.ignored.iter().map(|path| format!("{shown}/{path}")));
        for entry in &archive.entries {
            let filters = self.filters_for(definition, &entry.table);
            if filters.is_empty() {
                continue;
            }
            match readable(pool::guarded(|| replace(&zip, &whole, entry, &filters, write)))? {
                None => scrubbed.unread.push(format!("{shown}/{}", entry.path)),
                Some((rows, replacement)) => {
                    scrubbed.rows += rows;
                    replacements.extend(replacement.map(|new| (entry.path.as_str(), new)));
                }
            }
        }
        let content = (!replacements.is_empty()).then(|| assemble(&archive, zip, &replacements));
        Ok((scrubbed, content.transpose()?))
    }
}

/// `None` for damaged input; only an outage is an error.
fn readable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if !error.retry_helps() => Ok(None),
        other => other.map(Some),
    }
}

fn replace(
    zip: &ZipArchive<FileSlice>,
    whole: &FileSlice,
    entry: &Entry,
    filters: &[KeyFilter],
    write: bool,
) -> Result<(u64, Option<Replacement>)> {
    // A file that contradicts its manifest can still be read, so it is still searched.
    let unchecked = Entry { listed: None, ..entry.clone() };
    let bytes = unpack::verify(zip.clone(), whole, FileSlice::scratch(entry.size)?, &unchecked)?;
    let file = TickFile::open(bytes, unchecked)?;
    if file.rows > 0 && key_columns(&file, filters).is_empty() {
        return Err(Error::Data("it has no column of the key".into()));
    }
    let erased = rows_with_keys(&file, filters)?;
    let count = erased.len() as u64;
    if count == 0 || !write {
        return Ok((count, None));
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
    Ok((count, Some(Replacement { content, claims })))
}

fn assemble(
    archive: &Archive,
    mut zip: ZipArchive<FileSlice>,
    replacements: &BTreeMap<&str, Replacement>,
) -> Result<Vec<u8>> {
    let failed = |error| Error::from(archive::zip_error("the ZIP cannot be rewritten", error));
    let mut manifest = Vec::new();
    zip.by_index(archive.manifest_index).map_err(failed)?.read_to_end(&mut manifest)?;
    let manifest = amended(&manifest, archive, replacements);
    let mut contents = BTreeMap::from([(archive.manifest_index, manifest.as_bytes())]);
    let replaced =
        |entry: &Entry| Some((entry.index, &replacements.get(entry.path.as_str())?.content[..]));
    contents.extend(archive.entries.iter().filter_map(replaced));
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

/// The manifest with the replacements' claims, and all else as its agent wrote it.
fn amended(
    manifest: &[u8],
    archive: &Archive,
    replacements: &BTreeMap<&str, Replacement>,
) -> String {
    fn under<'a>(object: &'a mut Value, name: &'a str) -> impl Iterator<Item = &'a mut Value> {
        let keys = object.as_object_mut().into_iter().flatten();
        keys.filter(move |(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
    let mut json = ticklake_core::model::json::parse(&ticklake_core::model::text::decode(manifest))
        .unwrap_or_default();
    for file in under(&mut json, "files").filter_map(Value::as_array_mut).flatten() {
        let path = under(file, "path").find_map(|path| archive.spellings.get(path.as_str()?));
        let replacement = path.and_then(|path| replacements.get(path.as_str()));
        for (name, claim) in replacement.into_iter().flat_map(|new| &new.claims) {
            under(file, name).for_each(|stated| *stated = claim.clone());
        }
    }
    json.to_string()
}
