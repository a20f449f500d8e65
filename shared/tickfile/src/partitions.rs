//! A folder such as `year=2024` stands for a column, which the writer has left out of the file.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema};
use parquet::arrow::add_encoded_arrow_schema_to_metadata;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::{LogicalType, Repetition, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use percent_encoding::percent_decode_str;
use ticklake_context::Result;
use ticklake_definition::names::folded;

use crate::slice::FileSlice;

/// These say when a file was landed, and nothing of its rows.
const OF_LANDING: [&str; 2] = ["ingestion_date", "batch_timestamp"];
/// Hive's and Spark's, and DuckDB's.
const NULLS: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "NULL"];
const BATCH_ROWS: usize = 8192;

pub struct Partition {
    pub name: String,
    pub value: Option<String>,
}

/// Those of the folders in `path` that are none of the file's own `fields`.
pub fn partitions(path: &str, fields: &Fields) -> Vec<Partition> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut taken: Vec<_> = fields.iter().map(|field| folded(field.name())).collect();
    taken.extend(OF_LANDING.map(String::from).into_iter().chain([String::new()]));
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders);
    let mut found = Vec::new();
    for (name, value) in folders.split('/').filter_map(|folder| folder.split_once('=')) {
        let name = decoded(name);
        if !taken.contains(&folded(&name)) {
            taken.push(folded(&name));
            found
                .push(Partition { name, value: (!NULLS.contains(&value)).then(|| decoded(value)) });
        }
    }
    found
}

/// A copy of the file with a column of text for each partition. Its own columns are not decoded.
pub(crate) fn with_columns(
    bytes: &FileSlice,
    metadata: &ArrowReaderMetadata,
    partitions: &[Partition],
) -> Result<FileSlice> {
    let footer = metadata.metadata();
    let groups = footer.row_groups();
    let root = groups
        .first()
        .map_or(metadata.parquet_schema(), RowGroupMetaData::schema_descr)
        .root_schema();
    let mut columns = root.get_fields().to_vec();
    let mut fields = metadata.schema().fields().to_vec();
    for Partition { name, .. } in partitions {
        let column = Type::primitive_type_builder(name, Physical::BYTE_ARRAY)
            .with_repetition(Repetition::OPTIONAL)
            .with_logical_type(Some(LogicalType::String));
        columns.push(Arc::new(column.build()?));
        fields.push(Arc::new(Field::new(name, DataType::Utf8, true)));
    }
    let root = Type::group_type_builder(root.name()).with_fields(columns).build()?;
    let extras = footer.file_metadata().key_value_metadata().cloned();
    // The copied columns have no page index, and the writer needs all or none to have one.
    let mut properties = WriterProperties::builder()
        .set_key_value_metadata(extras)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .build();
    add_encoded_arrow_schema_to_metadata(&Schema::new(fields), &mut properties);

    let mut writer =
        SerializedFileWriter::new(tempfile::tempfile()?, root.into(), properties.into())?;
    for group in groups {
        let mut out = writer.next_row_group()?;
        for chunk in group.columns() {
            let closed = ColumnCloseResult {
                bytes_written: chunk.compressed_size() as u64,
                rows_written: group.num_rows() as u64,
                metadata: chunk.clone(),
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            out.append_column(bytes, closed)?;
        }
        for Partition { value, .. } in partitions {
            let Some(mut column) = out.next_column()? else { break };
            repeat(value.as_deref(), group.num_rows() as usize, &mut column)?;
            column.close()?;
        }
        out.close()?;
    }
    FileSlice::whole(writer.into_inner()?)
}

fn repeat(value: Option<&str>, rows: usize, column: &mut SerializedColumnWriter) -> Result<()> {
    let values = value.map_or(Vec::new(), |value| vec![ByteArray::from(value); BATCH_ROWS]);
    let defined = [i16::from(value.is_some()); BATCH_ROWS];
    for start in (0..rows).step_by(BATCH_ROWS) {
        let count = BATCH_ROWS.min(rows - start);
        let values = &values[..count.min(values.len())];
        column.typed::<ByteArrayType>().write_batch(values, Some(&defined[..count]), None)?;
    }
    Ok(())
}
