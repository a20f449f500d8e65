//! A run's Parquet file. The key's columns have their own names, so that an erasure finds them.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringBuilder,
};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::path::Path;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::{ArrowWriter, ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::statistics::Statistics;
use ticklake_core::Scratch;

use super::object::StoredObject;
use super::{Doubt, Entry, Hashes};
use crate::extract::key::Key;
use crate::{Error, Result};

/// The least that is read to find a key.
const GROUP_KEYS: usize = 64 << 10;

/// Before the key's columns.
const COLUMNS: [(&str, DataType); 5] = [
    ("_metadata_key_hash", DataType::Int64),
    ("_metadata_change", DataType::Int64),
    ("_metadata_rank", DataType::Int64),
    ("_metadata_was_lowered", DataType::Boolean),
    ("_metadata_is_gone", DataType::Boolean),
];
const HASH: usize = 0;
const CHANGE: usize = 1;
const RANK: usize = 2;
const WAS_LOWERED: usize = 3;
const IS_GONE: usize = 4;

pub(in crate::extract) struct RunWriter {
    path: PathBuf,
    schema: SchemaRef,
    writer: ArrowWriter<File>,
    keys: u64,
}

impl RunWriter {
    pub fn new(scratch: &Scratch, key_names: &[String]) -> Result<Self> {
        let own = COLUMNS.into_iter().map(|(name, kind)| Field::new(name, kind, false));
        let key = key_names.iter().map(|name| Field::new(name, DataType::Utf8, true));
        let schema = Arc::new(Schema::new(Vec::from_iter(own.chain(key))));
        // A few scattered keys have every group read. So nothing is compressed: hashes would not
        // shrink, and the rest has encodings that are quick to decode.
        let mut properties = WriterProperties::builder()
            .set_column_encoding(COLUMNS[RANK].0.into(), Encoding::DELTA_BINARY_PACKED)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_column_statistics_enabled(COLUMNS[HASH].0.into(), EnabledStatistics::Chunk)
            .set_max_row_group_row_count(Some(GROUP_KEYS));
        for name in key_names {
            properties = properties
                .set_column_encoding(name.as_str().into(), Encoding::DELTA_LENGTH_BYTE_ARRAY);
        }
        let path = scratch.file(&format!("{}.digests", uuid::Uuid::new_v4()));
        let writer =
            ArrowWriter::try_new(File::create(&path)?, schema.clone(), Some(properties.build()))?;
        Ok(Self { path, schema, writer, keys: 0 })
    }

    /// In order, and after those of the last call.
    pub fn write(&mut self, entries: &[Entry]) -> Result<()> {
        let numbers =
            |of: fn(&Entry) -> i64| Arc::new(Int64Array::from_iter_values(entries.iter().map(of)));
        let flags = |of: fn(&Entry) -> bool| {
            Arc::new(BooleanArray::from(Vec::from_iter(entries.iter().map(of))))
        };
        let mut columns: Vec<ArrayRef> = vec![
            numbers(|entry| entry.hash),
            numbers(|entry| entry.change),
            numbers(|entry| entry.rank),
            flags(|entry| entry.was_lowered),
            flags(|entry| entry.is_gone),
        ];
        let mut parts: Vec<_> =
            (COLUMNS.len()..self.schema.fields().len()).map(|_| StringBuilder::new()).collect();
        for entry in entries {
            parts
                .iter_mut()
                .zip(entry.key.parts())
                .for_each(|(part, text)| part.append_option(text));
        }
        columns.extend(parts.iter_mut().map(|part| Arc::new(part.finish()) as ArrayRef));
        self.keys += entries.len() as u64;
        Ok(self.writer.write(&RecordBatch::try_new(self.schema.clone(), columns)?)?)
    }

    /// The file, and how many keys it has.
    pub(super) fn finish(self) -> Result<(PathBuf, u64)> {
        self.writer.close()?;
        Ok((self.path, self.keys))
    }
}

pub(super) struct RunReader {
    key: Path,
    file: StoredObject,
    metadata: ArrowReaderMetadata,
    /// The hashes in each row group.
    groups: Vec<Hashes>,
    /// The row group that was read last.
    held: Option<(usize, RecordBatch)>,
    pub doubt: Doubt,
}

impl RunReader {
    pub async fn open(store: Arc<dyn ObjectStore>, key: Path, doubt: Doubt) -> Result<Self> {
        let mut file = StoredObject { store, key: key.clone() };
        let metadata = ArrowReaderMetadata::load_async(&mut file, Default::default()).await;
        let metadata = metadata.map_err(|error| unreadable(&key, error))?;
        let kinds = metadata.schema().fields().iter().map(|field| field.data_type().clone());
        let expected =
            COLUMNS.into_iter().map(|(_, kind)| kind).chain(std::iter::repeat(DataType::Utf8));
        let is_ours =
            kinds.len() > COLUMNS.len() && kinds.zip(expected).all(|(own, kind)| own == kind);
        let groups = metadata.metadata().row_groups().iter().map(hashes_of);
        let groups = is_ours.then(|| groups.collect::<Option<_>>()).flatten();
        let groups = groups
            .ok_or_else(|| unreadable(&key, ParquetError::General("other columns".into())))?;
        Ok(Self { key, file, metadata, groups, held: None, doubt })
    }

    pub async fn for_each_change(&mut self, mut see: impl FnMut(i64, i64)) -> Result<()> {
        let columns = ProjectionMask::roots(self.metadata.parquet_schema(), [HASH, CHANGE]);
        let batches = self.builder().with_projection(columns).build();
        let mut batches = batches.map_err(|error| unreadable(&self.key, error))?;
        while let Some(batch) =
            batches.try_next().await.map_err(|error| unreadable(&self.key, error))?
        {
            let pairs = numbers(&batch, HASH).iter().zip(numbers(&batch, CHANGE));
            pairs.for_each(|(hash, change)| see(*hash, *change));
        }
        Ok(())
    }

    /// Adds the entries in `range` to `found`.
    pub async fn read(&mut self, range: &Hashes, found: &mut Vec<Entry>) -> Result<()> {
        let first = self.groups.partition_point(|group| group.end() < range.start());
        let end = self.groups.partition_point(|group| group.start() <= range.end());
        for group in first..end {
            if self.held.as_ref().is_none_or(|(held, _)| *held != group) {
                let batch =
                    self.fetch(group).await.map_err(|error| unreadable(&self.key, error))?;
                self.held = batch.map(|batch| (group, batch));
            }
            let Some((_, batch)) = &self.held else { continue };
            let hashes = numbers(batch, HASH);
            let start = hashes.partition_point(|hash| hash < range.start());
            let rows = (start..hashes.len()).take_while(|row| hashes[*row] <= *range.end());
            found.extend(rows.map(|row| entry(batch, row, self.doubt)));
        }
        Ok(())
    }

    async fn fetch(&self, group: usize) -> Result<Option<RecordBatch>, ParquetError> {
        self.builder().with_row_groups(vec![group]).build()?.try_next().await
    }

    fn builder(&self) -> ParquetRecordBatchStreamBuilder<StoredObject> {
        ParquetRecordBatchStreamBuilder::new_with_metadata(self.file.clone(), self.metadata.clone())
            .with_batch_size(GROUP_KEYS)
    }
}

fn hashes_of(group: &RowGroupMetaData) -> Option<Hashes> {
    let Statistics::Int64(hashes) = group.column(HASH).statistics()? else { return None };
    Some(*hashes.min_opt()?..=*hashes.max_opt()?)
}

fn numbers(batch: &RecordBatch, column: usize) -> &[i64] {
    batch.column(column).as_primitive::<Int64Type>().values()
}

fn entry(batch: &RecordBatch, row: usize, doubt: Doubt) -> Entry {
    let parts = batch.columns()[COLUMNS.len()..].iter().map(|part| part.as_string::<i32>());
    Entry {
        hash: numbers(batch, HASH)[row],
        key: Key::of(parts.map(|part| part.is_valid(row).then(|| part.value(row)))),
        change: numbers(batch, CHANGE)[row],
        rank: numbers(batch, RANK)[row],
        was_lowered: batch.column(WAS_LOWERED).as_boolean().value(row),
        is_gone: batch.column(IS_GONE).as_boolean().value(row),
        doubt,
    }
}

/// An outage of the store is told from a file that is missing or damaged.
fn unreadable(key: &Path, error: ParquetError) -> Error {
    let is_outage = match &error {
        ParquetError::External(cause) => cause
            .downcast_ref()
            .is_some_and(|cause| !matches!(cause, object_store::Error::NotFound { .. })),
        _ => false,
    };
    if is_outage {
        Error::Unavailable(format!(
            "{key} could not be read ({error}): nothing is lost; run it again"
        ))
    } else {
        Error::Refused(format!(
            "{key}, which says what earlier extracts delivered, is missing or damaged"
        ))
    }
}
