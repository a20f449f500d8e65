//! Writes rows of text as Parquet.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayBuilder, RecordBatch, StringBuilder};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use parquet::file::properties::WriterProperties;
use ticklake_tickfile::Written;

use super::notation::{self, Judge, Source};

const MARK: &str = "ticklake.converted_from";
const BATCH_ROWS: usize = 8_192;
const GROUP_BYTES: usize = 64 << 20;

/// Whether a file's columns are text only because it was CSV or a workbook.
pub(crate) fn is_converted(footer: &ParquetMetaData) -> bool {
    footer.file_metadata().key_value_metadata().into_iter().flatten().any(|pair| pair.key == MARK)
}

pub(super) struct Table {
    schema: SchemaRef,
    columns: Vec<StringBuilder>,
    judges: Vec<Judge>,
    writer: ArrowWriter<File>,
}

impl Table {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Result<Self, ParquetError> {
        let fields: Fields = names.map(|name| Field::new(name, DataType::Utf8, true)).collect();
        let schema = Arc::new(Schema::new(fields.clone()));
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let writer = ArrowWriter::try_new(tempfile::tempfile()?, schema.clone(), Some(properties))?;
        let columns = fields.iter().map(|_| StringBuilder::new()).collect();
        Ok(Self { schema, columns, judges: vec![Judge::default(); fields.len()], writer })
    }

    /// An empty value is a null.
    pub fn push(&mut self, values: &[&str]) -> Result<(), ParquetError> {
        for ((column, judge), value) in self.columns.iter_mut().zip(&mut self.judges).zip(values) {
            judge.add(value);
            column.append_option(Some(value).filter(|value| !value.is_empty()));
        }
        let large = self.columns.iter().any(|column| column.values_slice().len() > GROUP_BYTES);
        if large || self.columns[0].len() == BATCH_ROWS { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), ParquetError> {
        let columns = self.columns.iter_mut().map(ArrayBuilder::finish).collect();
        self.writer.write(&RecordBatch::try_new(self.schema.clone(), columns)?)?;
        if self.writer.in_progress_size() > GROUP_BYTES { self.writer.flush() } else { Ok(()) }
    }

    pub fn finish(mut self, source: Source) -> Result<File, ParquetError> {
        self.flush()?;
        let format = if source == Source::Workbook { "excel" } else { "csv" };
        self.writer.append_key_value_metadata(KeyValue::new(MARK.into(), format.to_owned()));
        self.writer.append_key_value_metadata(Written::to_footer(&notation::verdicts(
            &self.judges,
            source,
        )));
        self.writer.into_inner()
    }
}
