//! A result as JSON, CSV or Parquet. Each is streamed, so a result of any size takes little memory.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use futures::TryStreamExt;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::Value;
use ticklake_context::Error;
use ticklake_definition::names;
use ticklake_inspect::Answer;
use ticklake_values::{json_at, text_at};

use crate::failure::Result;

/// What a Parquet writer holds in memory.
const ROW_GROUP_BYTES: usize = 64 << 20;

/// An object and a Parquet file have each name once, so a repeated one gets a number.
fn distinct_names(schema: &Schema) -> Vec<String> {
    names::distinct(schema.fields().iter().map(|field| field.name().clone()).collect())
}

pub fn objects(schema: &Schema, batch: &RecordBatch) -> Vec<Value> {
    let keys = distinct_names(schema);
    let object = |row| {
        keys.iter().zip(batch.columns()).map(|(key, column)| (key, json_at(column, row))).collect()
    };
    (0..batch.num_rows()).map(object).collect()
}

pub async fn json(mut answer: Answer, out: impl Write) -> Result<()> {
    let mut out = BufWriter::new(out);
    let mut opening = "[";
    while let Some(batch) = answer.batches.try_next().await? {
        for object in objects(&answer.schema, &batch) {
            write!(out, "{}{object}", std::mem::replace(&mut opening, ",\n"))?;
        }
    }
    writeln!(out, "{}]", if opening == "[" { opening } else { "" })?;
    Ok(out.flush()?)
}

pub async fn csv(mut answer: Answer, out: impl Write) -> Result<()> {
    let failed = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    // A query that fails at once prints no header.
    let mut next = answer.batches.try_next().await?;
    let mut out = csv::Writer::from_writer(out);
    let header = answer.schema.fields().iter().map(|field| never_a_formula(field.name().clone()));
    out.write_record(header).map_err(failed)?;
    while let Some(batch) = next {
        for row in 0..batch.num_rows() {
            let cell = |column: &ArrayRef| {
                let text = text_at(column, row).unwrap_or_default();
                if column.data_type().is_numeric() { text } else { never_a_formula(text) }
            };
            out.write_record(batch.columns().iter().map(cell)).map_err(failed)?;
        }
        next = answer.batches.try_next().await?;
    }
    Ok(out.flush()?)
}

/// A spreadsheet runs a cell that starts so, quoted or not. An apostrophe marks it as text.
fn never_a_formula(text: String) -> String {
    let is_formula =
        text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}") } else { text }
}

pub async fn parquet(mut answer: Answer, out: impl Write + Send) -> Result<()> {
    let is_written_as_text =
        |kind: &DataType| matches!(kind, DataType::Interval(_) | DataType::Duration(_));
    let field = |(name, field): (String, &Arc<Field>)| match field.data_type() {
        kind if is_written_as_text(kind) => Field::new(name, DataType::Utf8, true),
        kind => Field::new(name, kind.clone(), true),
    };
    let fields = distinct_names(&answer.schema).into_iter().zip(answer.schema.fields()).map(field);
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer =
        ArrowWriter::try_new(out, schema.clone(), Some(properties)).map_err(Error::from)?;
    while let Some(batch) = answer.batches.try_next().await? {
        let mut columns = Vec::new();
        for (column, field) in batch.columns().iter().zip(schema.fields()) {
            columns.push(if is_written_as_text(column.data_type()) {
                Arc::new((0..column.len()).map(|row| text_at(column, row)).collect::<StringArray>())
            } else {
                arrow::compute::cast(column, field.data_type()).map_err(Error::from)?
            });
        }
        let batch = RecordBatch::try_new(schema.clone(), columns).map_err(Error::from)?;
        writer.write(&batch).map_err(Error::from)?;
        if writer.memory_size() > ROW_GROUP_BYTES {
            writer.flush().map_err(Error::from)?;
        }
    }
    writer.close().map_err(Error::from)?;
    Ok(())
}
