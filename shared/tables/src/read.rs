//! A table's data file in memory, from which columns are decoded or copied one at a time.

use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use bytes::Bytes;
use object_store::path::Path;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, RowGroupMetaData,
};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::{SchemaDescriptor, Type};

use crate::{Chunk, DataFile, Error, Result};

#[derive(Clone, Debug)]
pub struct StoredFile {
    content: Bytes,
    metadata: ArrowReaderMetadata,
    places: Arc<HashMap<String, Place>>,
}

/// Where a column is among the file's, and among the leaves of its Parquet schema.
#[derive(Debug)]
struct Place {
    root: usize,
    leaves: Range<usize>,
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
        let metadata = ArrowReaderMetadata::load(&content, Default::default())?;
        let schema = metadata.parquet_schema();
        let mut places = HashMap::new();
        for leaf in 0..schema.num_columns() {
            let place = Place { root: schema.get_column_root_idx(leaf), leaves: leaf..leaf };
            let name = schema.get_column_root(leaf).name().to_owned();
            places.entry(name).or_insert(place).leaves.end = leaf + 1;
        }
        Ok(Self { metadata, content, places: Arc::new(places) })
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
    pub fn column(&self, name: &str, rows: Option<&[Range<usize>]>) -> Result<Option<ArrayRef>> {
        let Some(place) = self.places.get(name) else { return Ok(None) };
        self.decode(place, self.schema().field(place.root), rows).map(Some)
    }

    /// A whole column in another form than its own, which Parquet's reader must have for it.
    pub(crate) fn column_as(&self, name: &str, kind: DataType) -> Result<Option<ArrayRef>> {
        let Some(place) = self.places.get(name) else { return Ok(None) };
        let field = self.schema().field(place.root).clone().with_data_type(kind);
        self.decode(place, &field, None).map(Some)
    }

    fn decode(
        &self,
        place: &Place,
        field: &Field,
        rows: Option<&[Range<usize>]>,
    ) -> Result<ArrayRef> {
        let mut reader = self.reader(place, field)?;
        if let Some(rows) = rows {
            reader = reader.with_row_selection(RowSelection::from_consecutive_ranges(
                rows.iter().cloned(),
                self.rows(),
            ));
        }
        let batches = reader.build()?.collect::<Result<Vec<RecordBatch>, _>>()?;
        Ok(match &batches[..] {
            [] => new_empty_array(field.data_type()),
            [only] => only.column(0).clone(),
            _ => concat(&batches.iter().map(|batch| batch.column(0).as_ref()).collect::<Vec<_>>())?,
        })
    }

    pub(crate) fn pages(&self, chunk: &ColumnChunkMetaData) -> Result<SerializedPageReader<Bytes>> {
        Ok(SerializedPageReader::new(Arc::new(self.content.clone()), chunk, self.rows(), None)?)
    }

    /// See [`crate::has_unused_entries`].
    pub fn has_unused_entries(&self) -> Result<bool> {
        crate::has_unused_entries(self.content.clone(), self.metadata.metadata())
    }

    /// How many nulls the file's statistics give a flat column.
    pub fn null_count(&self, name: &str) -> Option<u64> {
        self.flat_chunk(name)?.statistics()?.null_count_opt()
    }

    /// The least and the greatest value of a flat column, or nulls where its statistics lack them.
    pub fn range(&self, name: &str) -> Result<ArrayRef> {
        let statistics =
            StatisticsConverter::try_new(name, self.schema(), self.metadata.parquet_schema())?;
        let only_group = || self.metadata.metadata().row_groups().iter().take(1);
        let least = statistics.row_group_mins(only_group())?;
        Ok(concat(&[&least, &statistics.row_group_maxes(only_group())?])?)
    }

    /// The column `name` as it is stored, as `field`; `None` where it would have to be decoded.
    pub fn copy(&self, name: &str, field: &FieldRef) -> Result<Option<Chunk>> {
        let Some(chunk) = self.chunk_of_type(name, field) else { return Ok(None) };
        let (start, length) = chunk.byte_range();
        Chunk::copy(
            field,
            chunk,
            self.content.slice(start as usize..(start + length) as usize),
            None,
        )
        .map(Some)
    }

    /// It is shown a footer that has this column alone. Projecting the whole footer would take as long
    /// for each column as the file is wide.
    fn reader(
        &self,
        place: &Place,
        field: &Field,
    ) -> Result<ParquetRecordBatchReaderBuilder<Bytes>> {
        let column = self.metadata.parquet_schema().root_schema().get_fields()[place.root].clone();
        let root = Type::group_type_builder("schema").with_fields(vec![column]).build()?;
        let schema = Arc::new(SchemaDescriptor::new(Arc::new(root)));
        let mut groups = Vec::new();
        for group in self.metadata.metadata().row_groups() {
            let chunks = group.columns()[place.leaves.clone()].to_vec();
            let narrow = RowGroupMetaData::builder(schema.clone()).set_num_rows(group.num_rows());
            groups.push(narrow.set_column_metadata(chunks).build()?);
        }
        let file = FileMetaData::new(1, self.rows() as i64, None, None, schema, None);
        let footer = Arc::new(ParquetMetaData::new(file, groups));
        let options =
            ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(vec![field.clone()])));
        let metadata = ArrowReaderMetadata::try_new(footer, options)?;
        let reader =
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.content.clone(), metadata);
        Ok(reader.with_batch_size(self.rows().max(1)))
    }

    /// The flat column `name`, if it has the type of `field`.
    pub(crate) fn chunk_of_type(&self, name: &str, field: &Field) -> Option<&ColumnChunkMetaData> {
        let stored = self.schema().field(self.places.get(name)?.root);
        self.flat_chunk(name).filter(|_| stored.data_type() == field.data_type())
    }

    fn flat_chunk(&self, name: &str) -> Option<&ColumnChunkMetaData> {
        let [group] = self.metadata.metadata().row_groups() else { return None };
        let chunk = group.column(self.places.get(name)?.leaves.start);
        (chunk.column_path().parts() == [name]).then_some(chunk)
    }
}
