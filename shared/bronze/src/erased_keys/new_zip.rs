//! Writes a tick's ZIP again with some of its files changed, straight into its replacement.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::panic::resume_unwind;
use std::path::Path;
use std::thread::JoinHandle;

use serde_json::Value;
use sha2::{Digest, Sha256};
use ticklake_context::{Error, Result, pool};
use ticklake_core::TableName;
use ticklake_core::model::manifest::{self, ERASED_KEY, Erased};
use ticklake_core::ticks::archive::{self, Archive, Entry};
use ticklake_tickfile::{FileSlice, TickFile};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::archive::readable;
use super::cuts::Cuts;
use super::replacement::Replacement;
use crate::unpack;

const BUFFER_BYTES: usize = 256 << 10;

pub(super) struct NewZip<'a> {
    archive: &'a Archive,
    pub original: ZipArchive<FileSlice>,
    pub whole: FileSlice,
    /// See [`Replacement::folder`].
    folder: Option<&'a Path>,
    /// The positions, in the original's directory, of the files to empty.
    pub discarded: Vec<usize>,
    /// The tables whose watermarks leave the manifest.
    pub watermarks: Vec<TableName>,
    /// By path, what the manifest should now say of each replaced file. A false claim is left so.
    claims: BTreeMap<String, Vec<(&'static str, Value)>>,
    /// Begun at the first change, since most ZIPs that are searched need none.
    output: Option<Output>,
}

struct Output {
    replacement: Replacement,
    zip: ZipWriter<BufWriter<File>>,
    /// Of the original, which is read through meanwhile.
    content_digest: JoinHandle<ticklake_core::Result<Option<String>>>,
}

impl<'a> NewZip<'a> {
    pub fn new(
        archive: &'a Archive,
        original: ZipArchive<FileSlice>,
        whole: FileSlice,
        folder: Option<&'a Path>,
    ) -> Self {
        let (discarded, watermarks, claims) = Default::default();
        Self { archive, original, whole, folder, discarded, watermarks, claims, output: None }
    }

    pub fn is_unchanged(&self) -> bool {
        self.claims.is_empty() && self.discarded.is_empty() && self.watermarks.is_empty()
    }

    /// After an error, the entry stays as it was.
    pub fn replace(&mut self, entry: &Entry, file: &TickFile, cuts: &Cuts) -> Result<()> {
        let mut claims = Vec::new();
        let mut sha256 = None;
        if let Some(listed) = &entry.listed {
            if listed.rows == Some(file.rows) {
                claims.push(("rows", (file.rows - cuts.rows.len() as u64).into()));
            }
            let room = FileSlice::scratch(entry.size)?;
            let checked = || unpack::verify(self.original.clone(), &self.whole, room, entry);
            if listed.sha256.is_some() && readable(checked())?.is_some() {
                sha256 = Some(Sha256::new());
            }
        }
        let zip = self.start_file(entry.index)?;
        let write = || Ok(cuts.apply(file, Digesting { inner: &mut *zip, sha256 })?.sha256);
        match pool::guarded(write) {
            Ok(sha256) => {
                claims.extend(sha256.map(|it| ("sha256", hex::encode(it.finalize()).into())));
                self.claims.insert(entry.path.clone(), claims);
                Ok(())
            }
            Err(error) => zip.abort_file().map_err(failed).and(Err(error)),
        }
    }

    /// `rows` are those that all erasures have taken from each table.
    pub fn finish(mut self, rows: BTreeMap<TableName, u64>) -> Result<Replacement> {
        let archive = self.archive;
        for index in self.discarded.clone() {
            self.start_file(index)?;
        }
        let replaced = archive.entries.iter().filter(|it| self.claims.contains_key(&it.path));
        let mut written = BTreeSet::from_iter(replaced.map(|entry| entry.index));
        written.extend(self.discarded.iter().chain([&archive.manifest_index]));
        let mut original = self.original.clone();
        for index in (0..original.len()).filter(|index| !written.contains(index)) {
            let member = original.by_index_raw(index).map_err(failed)?;
            let name = archive::entry_name(member.name_raw(), member.name()).map_err(failed)?;
            self.output()?.zip.raw_copy_file_rename(member, name).map_err(failed)?;
        }

        let mut manifest = Vec::new();
        original.by_index(archive.manifest_index).map_err(failed)?.read_to_end(&mut manifest)?;
        self.start_file(archive.manifest_index)?;
        let Output { replacement, mut zip, content_digest } =
            self.output.take().expect("a file is started");
        let content_digest = content_digest.join().unwrap_or_else(|it| resume_unwind(it))?;
        zip.write_all(self.amended(&manifest, &Erased { content_digest, rows }).as_bytes())?;
        let file = zip.finish().map_err(failed)?;
        let mut file = file.into_inner().map_err(io::IntoInnerError::into_error)?;

        let comment = Archive::read(&mut file)?.0.erasure_comment(&archive.digest());
        let mut zip = ZipWriter::new_append(file).map_err(failed)?;
        zip.set_comment(comment).map_err(failed)?;
        zip.finish().map_err(failed)?;
        Ok(replacement)
    }

    fn output(&mut self) -> Result<&mut Output> {
        if let Some(output) = self.output.take() {
            return Ok(self.output.insert(output));
        }
        let whole = self.whole.clone();
        let content_digest = std::thread::Builder::new().spawn(move || {
            let (archive, mut zip) = Archive::read(whole)?;
            archive.content_digest(&mut zip)
        })?;
        let replacement = Replacement::begin(self.folder)?;
        let file = BufWriter::with_capacity(BUFFER_BYTES, replacement.file.try_clone()?);
        Ok(self.output.insert(Output { replacement, zip: ZipWriter::new(file), content_digest }))
    }

    /// Under the name and the date of the original's file at `index`.
    fn start_file(&mut self, index: usize) -> Result<&mut ZipWriter<BufWriter<File>>> {
        let mut original = self.original.clone();
        let member = original.by_index_raw(index).map_err(failed)?;
        let name = archive::entry_name(member.name_raw(), member.name()).map_err(failed)?;
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .last_modified_time(member.last_modified().unwrap_or_default())
            // Its size is not known yet, and hashes can be far longer than their values.
            .large_file(true);
        let zip = &mut self.output()?.zip;
        zip.start_file(name, options).map_err(failed)?;
        Ok(zip)
    }

    /// The manifest with the changes, and all else as its agent wrote it.
    fn amended(&self, manifest: &[u8], erased: &Erased) -> String {
        fn under<'a>(object: &'a mut Value, name: &'a str) -> impl Iterator<Item = &'a mut Value> {
            let keys = object.as_object_mut().into_iter().flatten();
            keys.filter(move |(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
        }
        let mut json =
            ticklake_core::model::json::parse(&manifest::text_of(manifest)).unwrap_or_default();
        for file in under(&mut json, "files").filter_map(Value::as_array_mut).flatten() {
            let path =
                under(file, "path").find_map(|path| self.archive.spellings.get(path.as_str()?));
            let claims = path.and_then(|path| self.claims.get(path.as_str()));
            for (name, claim) in claims.into_iter().flatten() {
                under(file, name).for_each(|stated| *stated = claim.clone());
            }
        }
        for table in &self.watermarks {
            if let Some(value) = json.pointer_mut(&format!("/provenance/watermarks/{table}/value"))
            {
                *value = Value::Null;
            }
        }
        json[ERASED_KEY] = serde_json::json!(erased);
        json.to_string()
    }
}

fn failed(error: ZipError) -> Error {
    archive::zip_error("the ZIP cannot be rewritten", error).into()
}

struct Digesting<W> {
    inner: W,
    sha256: Option<Sha256>,
}

impl<W: Write> Write for Digesting<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.sha256.iter_mut().for_each(|sha256| sha256.update(&bytes[..count]));
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
