//! Writes a tick's ZIP, with a manifest that gives each file's table, rows and SHA-256.
//! `pack`, `extract`, `land` and the example generator all write their ticks through it.

use std::io::{self, BufRead, BufReader, Read, Seek, Write};

use chrono::{DateTime, Utc};
use serde::Serialize;
use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::TableName;
use crate::model::manifest::{self, ListedFile, Manifest};
use crate::model::provenance::Provenance;

const BUFFER_BYTES: usize = 256 << 10;

/// A Parquet file that is to go into a tick.
pub struct NewFile<'a> {
    /// Its name in the ZIP.
    pub path: &'a str,
    pub table: &'a TableName,
    pub rows: Option<u64>,
    pub bytes: u64,
    pub modified: Option<DateTime<Utc>>,
}

pub struct TickWriter<W: Write + Seek> {
    zip: ZipWriter<W>,
    manifest: Manifest,
}

impl<W: Write + Seek> TickWriter<W> {
    /// The files that are added are listed in `manifest`.
    pub fn new(output: W, manifest: Manifest) -> Self {
        Self { zip: ZipWriter::new(output), manifest }
    }

    pub fn add(&mut self, file: NewFile<'_>, content: impl Read) -> io::Result<()> {
        // A time that a ZIP cannot hold is left out.
        let modified = file.modified.and_then(|time| time.naive_utc().try_into().ok());
        let options = SimpleFileOptions::default()
            // Parquet is compressed already.
            .compression_method(CompressionMethod::Stored)
            .large_file(file.bytes >= u32::MAX.into())
            .last_modified_time(modified.unwrap_or_default());
        self.zip.start_file(file.path, options)?;

        let mut content = BufReader::with_capacity(BUFFER_BYTES, content);
        let mut sha256 = Sha256::new();
        while let block @ [_, ..] = content.fill_buf()? {
            let length = block.len();
            sha256.update(block);
            self.zip.write_all(block)?;
            content.consume(length);
        }
        self.manifest.files.push(ListedFile {
            path: file.path.to_owned(),
            table: Some(file.table.clone()),
            rows: file.rows,
            sha256: Some(hex::encode(sha256.finalize())),
        });
        Ok(())
    }

    /// Writes the manifest and the ZIP's directory, and returns the manifest.
    pub fn finish(mut self, provenance: Option<Provenance>) -> io::Result<Manifest> {
        #[derive(Serialize)]
        struct ManifestFile<'a> {
            #[serde(flatten)]
            manifest: &'a Manifest,
            #[serde(skip_serializing_if = "Option::is_none")]
            provenance: Option<Provenance>,
        }
        let json =
            serde_json::to_vec_pretty(&ManifestFile { manifest: &self.manifest, provenance })?;
        self.zip.start_file(manifest::FILE_NAME, SimpleFileOptions::default())?;
        self.zip.write_all(&json)?;
        self.zip.finish()?.flush()?;
        Ok(self.manifest)
    }
}
