//! Puts chunks together into a Parquet file, and stores it under a name that no commit has yet.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use serde::{Deserialize, Serialize};

use crate::chunk::{Body, properties};
use crate::stats::DeltaStats;
use crate::{Chunk, Result};

/// A stored Parquet file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataFile {
    /// Relative to its table's folder.
    pub path: String,
    pub bytes: u64,
    pub rows: u64,
    /// Delta's statistics, as JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stats: Option<String>,
}

impl DataFile {
    pub fn key(&self, folder: &Path) -> Path {
        folder.parts().chain(self.path.split('/').map(Into::into)).collect()
    }

    /// Copies the file within the store, under a name as [`EncodedFile::store`] gives them.
    pub async fn copy(
        &self,
        store: &dyn ObjectStore,
        from: &Path,
        to: &Path,
        entry: u64,
    ) -> Result<Self> {
        let copy = Self { path: staged_name(entry), ..self.clone() };
        store.copy(&self.key(from), &copy.key(to)).await?;
        Ok(copy)
    }

    /// The file as a record that only has to find it again remembers it.
    pub fn without_stats(&self) -> Self {
        Self { path: self.path.clone(), bytes: self.bytes, rows: self.rows, stats: None }
    }
}

fn staged_name(entry: u64) -> String {
    format!("part-{entry:08}-{}.parquet", uuid::Uuid::new_v4().simple())
}

#[derive(Debug)]
pub struct EncodedFile {
    pub content: Bytes,
    pub rows: u64,
    stats: String,
}

impl EncodedFile {
    pub fn from_batch(batch: &RecordBatch) -> Result<Self> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        Self::assemble(
            columns.map(|(field, column)| Chunk::encode(field, column)).collect::<Result<_>>()?,
        )
    }

    pub fn assemble(chunks: Vec<Chunk>) -> Result<Self> {
        let mut stats = DeltaStats::default();
        stats.num_records = chunks.first().map_or(0, |chunk| chunk.rows);
        let root = Type::group_type_builder("schema")
            .with_fields(chunks.iter().map(|chunk| chunk.parquet_type.clone()).collect());
        let size: usize = chunks.iter().map(|chunk| chunk.bytes() + 512).sum();
        let mut file = SerializedFileWriter::new(
            Vec::with_capacity(size + 1024),
            Arc::new(root.build()?),
            Arc::new(properties().build()),
        )?;
        let mut group = file.next_row_group()?;
        for chunk in chunks {
            if let Some(statistics) = chunk.statistics() {
                stats.add(&chunk.field, statistics);
            }
            match chunk.body {
                Body::Pages(pages, close) => group.append_column(&pages, *close)?,
                Body::Encoded(leaves) => {
                    leaves.into_iter().try_for_each(|leaf| leaf.append_to_row_group(&mut group))?
                }
            }
        }
        group.close()?;
        let json =
            serde_json::to_string(&stats).map_err(|error| ParquetError::External(error.into()))?;
        Ok(Self { content: file.into_inner()?.into(), rows: stats.num_records, stats: json })
    }

    /// The name starts with the number of the journal entry that it is staged for, so that a file
    /// which that entry did not claim can be told from one that a live worker is still staging.
    pub async fn store(
        self,
        store: &dyn ObjectStore,
        folder: &Path,
        entry: u64,
    ) -> Result<DataFile> {
        let file = DataFile {
            path: staged_name(entry),
            bytes: self.content.len() as u64,
            rows: self.rows,
            stats: Some(self.stats),
        };
        store.put(&file.key(folder), self.content.into()).await?;
        Ok(file)
    }
}
