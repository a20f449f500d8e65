//! Writes a tick from Parquet files, with a manifest that vouches for each of them.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};

use serde::Serialize;
use sha2::{Digest, Sha256};
use ticklake_core::manifest::{self, ListedFile, Manifest};
use ticklake_core::provenance::Provenance;
use ticklake_core::{Mode, Scope, TableName, TickId};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::Result;

pub(crate) struct TickZip<'a> {
    zip: ZipWriter<BufWriter<&'a File>>,
    manifest: Manifest,
}

impl<'a> TickZip<'a> {
    pub fn new(output: &'a File, scope: &Scope, tick: &TickId, mode: Mode) -> Self {
        let manifest = Manifest {
            tick_id: Some(tick.clone()),
            mode,
            dt: Some(tick.dt()),
            project_id: None,
            org_id: Some(scope.org.to_string()),
            pipeline: Some(scope.pipeline.to_string()),
            files: Vec::new(),
            total_rows: Default::default(),
            continues: None,
        };
        Self { zip: ZipWriter::new(BufWriter::new(output)), manifest }
    }

    pub fn add(
        &mut self,
        path: &str,
        table: &TableName,
        rows: Option<u64>,
        mut file: File,
    ) -> Result<()> {
        // Parquet is compressed already.
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(file.metadata()?.len() >= u32::MAX.into());
        self.zip.start_file(path, options)?;
        file.rewind()?;
        let mut file = BufReader::with_capacity(256 << 10, file);
        let mut digest = Sha256::new();
        while let block @ [_, ..] = file.fill_buf()? {
            let length = block.len();
            digest.update(block);
            self.zip.write_all(block)?;
            file.consume(length);
        }
        self.manifest.files.push(ListedFile {
            path: path.to_owned(),
            table: Some(table.clone()),
            rows,
            sha256: Some(hex::encode(digest.finalize())),
        });
        Ok(())
    }

    /// Tells a contract's limit on shrinking that more of a full tick's table follows in deltas.
    pub fn announce(&mut self, table: &TableName, total_rows: u64) {
        self.manifest.total_rows.insert(table.clone(), total_rows);
    }

    /// Has this delta rejected if the full tick whose snapshot it completes was.
    pub fn continue_from(&mut self, full: &TickId) {
        self.manifest.continues = Some(full.clone());
    }

    pub fn finish(mut self, provenance: Provenance) -> Result<()> {
        #[derive(Serialize)]
        struct Whole {
            #[serde(flatten)]
            manifest: Manifest,
            provenance: Provenance,
        }
        let json = serde_json::to_vec(&Whole { manifest: self.manifest, provenance });
        self.zip.start_file(manifest::FILE_NAME, SimpleFileOptions::default())?;
        self.zip.write_all(&json.map_err(std::io::Error::from)?)?;
        Ok(self.zip.finish()?.flush()?)
    }
}
