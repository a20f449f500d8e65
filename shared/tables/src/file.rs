//! Puts chunks together into a Parquet file, and stores it under a name that no commit has yet.

use crate::read::StoredFile;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::schema::types::{SchemaDescPtr, SchemaDescriptor, Type};
use serde::{Deserialize, Serialize};

use crate::chunk::Leaf;
use crate::stats::DeltaStats;
use crate::{Chunk, Encoder, Result};

pub(crate) const MAGIC: &[u8] = b"PAR1";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Format {
    Parquet,
    /// See [`crate::KeyFile`].
    Keys,
}

impl Format {
    pub fn of(name: &str) -> Self {
        if name.ends_with(Self::Keys.extension()) { Self::Keys } else { Self::Parquet }
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Parquet => ".parquet",
            Self::Keys => ".keys",
        }
    }

    /// The bytes that such a file ends in.
    pub fn magic(self) -> &'static [u8] {
        match self {
            Self::Parquet => MAGIC,
            Self::Keys => b"TLK1",
        }
    }
}

/// A stored file of a table, or of its state.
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
        let copy = Self { path: staged_name(entry, Format::of(&self.path)), ..self.clone() };
        store.copy(&self.key(from), &copy.key(to)).await?;
        Ok(copy)
    }

    /// What Delta's statistics say of a column under `minValues`, `maxValues` or `nullCount`.
    pub fn statistic(&self, kind: &str, column: &str) -> Option<serde_json::Value> {
        let mut stats: serde_json::Value = serde_json::from_str(self.stats.as_ref()?).ok()?;
        Some(stats.get_mut(kind)?.get_mut(column)?.take())
    }

    /// The file as a table lists it that has only the columns which are kept.
    pub fn with_stats_of(&self, is_kept: impl Fn(&str) -> bool) -> Option<Self> {
        let mut stats: DeltaStats = serde_json::from_str(self.stats.as_ref()?).ok()?;
        stats.retain(is_kept);
        Some(Self { stats: Some(serde_json::to_string(&stats).ok()?), ..self.clone() })
    }

    /// The file as a record that only has to find it again remembers it.
    pub fn without_stats(&self) -> Self {
        Self { path: self.path.clone(), bytes: self.bytes, rows: self.rows, stats: None }
    }
}

fn staged_name(entry: u64, format: Format) -> String {
    format!("part-{entry:08}-{}{}", uuid::Uuid::new_v4().simple(), format.extension())
}

/// The journal entry that a file of this name was staged for; `None` for another program's file.
pub fn staged_for(name: &str) -> Option<u64> {
    let stem = name.strip_prefix("part-")?.strip_suffix(Format::of(name).extension())?;
    let (entry, id) = stem.split_once('-')?;
    let is_ours = entry.len() >= 8 && id.len() == 32 && id.bytes().all(|c| c.is_ascii_hexdigit());
    entry.parse().ok().filter(|_| is_ours)
}

#[derive(Debug)]
pub struct EncodedFile {
    pub(crate) format: Format,
    pub(crate) content: PutPayload,
    pub rows: u64,
    pub(crate) stats: Option<String>,
}

impl EncodedFile {
    pub fn from_batch(batch: &RecordBatch) -> Result<Self> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        Self::assemble(
            columns.map(|(field, column)| Encoder::encode(field, column)).collect::<Result<_>>()?,
        )
    }

    /// Only the footer is written here: the pages go to the store from where they lie.
    pub fn assemble(chunks: Vec<Chunk>) -> Result<Self> {
        let mut stats = DeltaStats::default();
        stats.num_records = chunks.first().map_or(0, |chunk| chunk.rows);
        if chunks.iter().any(|chunk| chunk.rows != stats.num_records) {
            return Err(ParquetError::General("the columns differ in length".into()).into());
        }
        let root = Type::group_type_builder("schema")
            .with_fields(chunks.iter().map(|chunk| chunk.parquet_type.clone()).collect());
        let schema = Arc::new(SchemaDescriptor::new(Arc::new(root.build()?)));
        let mut parts = vec![Bytes::from_static(MAGIC)];
        let mut columns = Vec::new();
        let mut offset = MAGIC.len() as i64;
        for chunk in chunks {
            if let Some(statistics) = chunk.statistics() {
                stats.add(&chunk.field, statistics);
            }
            for Leaf { pages, metadata } in chunk.leaves {
                let dictionary = metadata.dictionary_page_offset();
                let data = metadata.data_page_offset();
                let moved_by = offset - dictionary.unwrap_or(data);
                let length = metadata.compressed_size();
                let placed = metadata
                    .into_builder()
                    .set_data_page_offset(data + moved_by)
                    .set_dictionary_page_offset(dictionary.map(|_| offset));
                columns.push(placed.build()?);
                parts.extend(pages);
                offset += length;
            }
        }
        parts.push(footer(schema, columns, stats.num_records as i64)?);
        let json =
            serde_json::to_string(&stats).map_err(|error| ParquetError::External(error.into()))?;
        Ok(Self {
            format: Format::Parquet,
            content: parts.into_iter().collect(),
            rows: stats.num_records,
            stats: Some(json),
        })
    }

    pub fn into_content(self) -> PutPayload {
        self.content
    }

    /// For reading it before it is stored.
    pub fn open(&self) -> Result<StoredFile> {
        StoredFile::new(self.content.clone().into())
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
            path: staged_name(entry, self.format),
            bytes: self.content.content_length() as u64,
            rows: self.rows,
            stats: self.stats,
        };
        store.put(&file.key(folder), self.content).await?;
        Ok(file)
    }
}

fn footer(schema: SchemaDescPtr, columns: Vec<ColumnChunkMetaData>, rows: i64) -> Result<Bytes> {
    let group = RowGroupMetaData::builder(schema.clone())
        .set_num_rows(rows)
        .set_total_byte_size(columns.iter().map(ColumnChunkMetaData::uncompressed_size).sum())
        .set_file_offset(MAGIC.len() as i64)
        .set_column_metadata(columns);
    let writer = concat!("ticklake version ", env!("CARGO_PKG_VERSION"));
    let file = FileMetaData::new(1, rows, Some(writer.into()), None, schema, None);
    let mut footer = Vec::new();
    ParquetMetaDataWriter::new(&mut footer, &ParquetMetaData::new(file, vec![group.build()?]))
        .finish()?;
    Ok(footer.into())
}
