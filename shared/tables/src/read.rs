//! A table's data file in memory, from which columns are decoded or copied one at a time.

use std::io::Read;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::{FieldRef, SchemaRef};
use bytes::Bytes;
use object_store::path::Path;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;

use crate::{Chunk, DataFile, Error, Result};

#[derive(Clone, Debug)]
pub struct StoredFile {
    content: Bytes,
    metadata: ArrowReaderMetadata,
}

impl StoredFile {
    pub async fn fetch(store: &dyn ObjectStore, folder: &Path, file: &DataFile) -> Result<Self> {
        let key = file.key(folder);
        let object = match store.get(&key).await {
            Err(object_store::Error::NotFound { .. }) => return Err(Error::missing(&key)),
            other => other?,
        };
        let content = if let GetResultPayload::File(mut local, _) = object.payload {
            // Read on this thread, so that it reuses the memory which its last file had.
            let mut content = Vec::with_capacity(object.meta.size as usize);
            local.read_to_end(&mut content).map_err(ParquetError::from)?;
            content.into()
        } else {
            object.bytes().await?
        };
        Self::new(content).map_err(|_| Error::unreadable(&key))
    }

    pub fn new(content: Bytes) -> Result<Self> {
        Ok(Self { metadata: ArrowReaderMetadata::load(&content, Default::default())?, content })
    }

    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    pub fn rows(&self) -> usize {
        self.metadata.metadata().file_metadata().num_rows() as usize
    }

    /// The size of the file's pages before compression.
    pub fn plain_bytes(&self) -> u64 {
        self.metadata
            .metadata()
            .row_groups()
            .iter()
            .map(|group| group.total_byte_size() as u64)
            .sum()
    }

    /// Decodes a column, or only the given ascending rows of it; `None` where the file lacks it.
    pub fn column(
        &self,
        name: &str,
        rows: Option<&[std::ops::Range<usize>]>,
    ) -> Result<Option<ArrayRef>> {
        let Some((index, field)) = self.schema().column_with_name(name) else { return Ok(None) };
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), [index]);
        let mut reader = self.reader().with_projection(mask);
        if let Some(rows) = rows {
            reader = reader.with_row_selection(RowSelection::from_consecutive_ranges(
                rows.iter().cloned(),
                self.rows(),
            ));
        }
        let batches = reader.build()?.collect::<Result<Vec<RecordBatch>, _>>()?;
        Ok(Some(match &batches[..] {
            [] => new_empty_array(field.data_type()),
            [only] => only.column(0).clone(),
            _ => concat(&batches.iter().map(|batch| batch.column(0).as_ref()).collect::<Vec<_>>())?,
        }))
    }

    /// See [`crate::has_unused_entries`].
    pub fn has_unused_entries(&self) -> Result<bool> {
        crate::has_unused_entries(self.content.clone(), self.metadata.metadata())
    }

    /// How many nulls the file's statistics give a flat column.
    pub fn null_count(&self, name: &str) -> Option<u64> {
        self.flat_chunk(name)?.statistics()?.null_count_opt()
    }

    /// The column `name` as it is stored, as `field`; `None` where it would have to be decoded.
    pub fn copy(&self, name: &str, field: &FieldRef) -> Result<Option<Chunk>> {
        let same_type = self
            .schema()
            .field_with_name(name)
            .is_ok_and(|stored| stored.data_type() == field.data_type());
        let Some(chunk) = self.flat_chunk(name).filter(|_| same_type) else { return Ok(None) };
        let (start, length) = chunk.byte_range();
        Chunk::copy(
            field,
            chunk,
            self.content.slice(start as usize..(start + length) as usize),
            None,
        )
        .map(Some)
    }

    fn reader(&self) -> ParquetRecordBatchReaderBuilder<Bytes> {
        ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.content.clone(),
            self.metadata.clone(),
        )
        .with_batch_size(self.rows().max(1))
    }

    fn flat_chunk(&self, name: &str) -> Option<&ColumnChunkMetaData> {
        let [group] = self.metadata.metadata().row_groups() else { return None };
        group.columns().iter().find(|chunk| chunk.column_path().parts() == [name])
    }
}
