//! What identifies a ZIP's Parquet files, however they were compressed, ordered or wrapped.
//!
//! A ZIP that rows were erased from keeps the digests that it arrived with, and so stays the same
//! tick. Its comment vouches for that, and its manifest has what was taken out.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Seek};

use sha2::{Digest, Sha256};
use zip::ZipArchive;

use crate::ticks::archive::{Archive, Entry, read_error, zip_error};
use crate::{Error, Result, TableName};

const BUFFER_BYTES: usize = 256 << 10;

impl Archive {
    /// Of the files' paths, sizes and CRC-32s.
    pub fn digest(&self) -> String {
        self.digest_before_erasure().unwrap_or_else(|| self.directory_digest())
    }

    /// Of the files' tables.
    pub fn tables_digest(&self) -> String {
        digest_of_lines(self.entries.iter().map(|entry| (entry, entry.table.to_string())))
    }

    /// Of the files' paths, tables and SHA-256s, for which `zip` is read through. `None` for a ZIP
    /// that the first release erased rows from.
    pub fn content_digest<R: Read + Seek>(
        &self,
        zip: &mut ZipArchive<R>,
    ) -> Result<Option<String>> {
        if self.digest_before_erasure().is_some() {
            return Ok(self.manifest.erased.content_digest.clone());
        }
        let mut lines = Vec::new();
        for entry in &self.entries {
            let sha256 = match file_sha256(zip, entry) {
                Err(Error::Refused(_)) => "damaged".to_owned(),
                other => other?,
            };
            lines.push((entry, format!("{}:{sha256}", entry.table)));
        }
        Ok(Some(digest_of_lines(lines.into_iter())))
    }

    /// How many rows erasures have taken out of the ZIP, by table.
    pub fn erased_rows(&self) -> BTreeMap<TableName, u64> {
        match self.digest_before_erasure() {
            Some(_) => self.manifest.erased.rows.clone(),
            None => BTreeMap::new(),
        }
    }

    /// The ZIP comment by which this archive stands for the one that had the digest `arrived`.
    pub fn erasure_comment(&self, arrived: &str) -> String {
        format!("ticklake 1: {} is what erasure left of {arrived}", self.directory_digest())
    }

    fn digest_before_erasure(&self) -> Option<String> {
        let arrived = self.comment.strip_prefix(self.erasure_comment("").as_bytes())?;
        Some(String::from_utf8_lossy(arrived).into())
    }

    fn directory_digest(&self) -> String {
        let size_and_crc = |entry: &Entry| format!("{}:{}", entry.size, entry.crc32);
        digest_of_lines(self.entries.iter().map(|entry| (entry, size_and_crc(entry))))
    }
}

/// The SHA-256 of a line for each file: the length of its path, the path, and what is said of it.
fn digest_of_lines<'a>(lines: impl Iterator<Item = (&'a Entry, String)>) -> String {
    let mut digest = Sha256::new();
    for (Entry { path, .. }, said) in lines {
        digest.update(format!("{}:{path}:{said}\n", path.len()));
    }
    hex::encode(digest.finalize())
}

fn file_sha256<R: Read + Seek>(zip: &mut ZipArchive<R>, entry: &Entry) -> Result<String> {
    let file = zip.by_index(entry.index).map_err(|error| zip_error(&entry.path, error))?;
    // One byte past the stated size reaches the end, where the CRC is checked, and no further.
    let mut content = BufReader::with_capacity(BUFFER_BYTES, file.take(entry.size + 1));
    let mut sha256 = Sha256::new();
    let unreadable = |error: io::Error| read_error(&entry.path, error);
    while let block @ [_, ..] = content.fill_buf().map_err(unreadable)? {
        let length = block.len();
        sha256.update(block);
        content.consume(length);
    }
    Ok(hex::encode(sha256.finalize()))
}
