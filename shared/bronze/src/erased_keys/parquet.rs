//! Finds erased keys in a source's Parquet file, and writes the file again without their rows.
//!
//! The rewrite copies stored values and levels, below any conversion, so that the rest of the file
//! loads exactly as it did.

use std::ops::Range;
use std::sync::Arc;

use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, Type as Physical};
use parquet::column::page::PageReader;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type,
    Int64Type, Int96Type,
};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::WriterProperties;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use ticklake_context::{Error, Result};
use ticklake_definition::names::folded;
use ticklake_tickfile::{TextReading, TickFile, decides_reading};

use super::filter::{KeyFilter, ReadColumn};

const BATCH_ROWS: usize = 8192;

/// The positions of the file's columns that are in a key.
pub(super) fn key_columns(file: &TickFile, filters: &[KeyFilter]) -> Vec<usize> {
    let is_key = |name: String| filters.iter().any(|filter| filter.reads(&name));
    (0..file.fields().len()).filter(|at| is_key(folded(file.fields()[*at].name()))).collect()
}

/// The rows that have an erased key, in order.
pub fn rows_with_keys(file: &TickFile, filters: &[KeyFilter]) -> Result<Vec<u64>> {
    let mut found = Vec::new();
    let mut first = 0;
    search(file, filters, &key_columns(file, filters), |hits, _| {
        found.extend((first..).zip(hits).filter(|(_, hit)| **hit).map(|(row, _)| row));
        first += hits.len() as u64;
        Ok(())
    })?;
    Ok(found)
}

/// The hash that `key` gives each of those rows.
pub(super) fn keys_of_rows(
    file: &TickFile,
    filters: &[KeyFilter],
    key: &KeyFilter,
) -> Result<Vec<String>> {
    let columns = key_columns(file, &[filters, std::slice::from_ref(key)].concat());
    let mut found = Vec::new();
    search(file, filters, &columns, |hits, read| {
        found.extend(key.hash_hits(hits, read)?);
        Ok(())
    })?;
    Ok(found)
}

/// Reads the columns at `roots`, and tells `visit` which rows of each batch have an erased key.
fn search(
    file: &TickFile,
    filters: &[KeyFilter],
    roots: &[usize],
    mut visit: impl FnMut(&[bool], &ReadColumn) -> Result<()>,
) -> Result<()> {
    if roots.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = file.fields().iter().map(|field| folded(field.name())).collect();
    let mask = ProjectionMask::roots(file.metadata.parquet_schema(), roots.iter().copied());
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
        file.bytes.clone(),
        file.metadata.clone(),
    );
    let rows = file.batch_rows(0..file.groups().len()).min(BATCH_ROWS);
    for batch in reader.with_projection(mask).with_batch_size(rows).build()? {
        let batch = batch?;
        let read = |name: &str| {
            let at = roots.iter().position(|root| names[*root] == name);
            let as_loaded = |at: &usize| {
                let written = file.written.get(&roots[*at]).copied();
                let declared = filters.iter().find_map(|filter| filter.declaration(name));
                // A file that bronze refuses is searched as it is written.
                let reading = TextReading::of(name, written, declared).unwrap_or_default();
                reading.apply_leniently(&file.spellings[roots[*at]].apply(batch.column(*at))?)
            };
            at.iter().map(as_loaded).collect()
        };
        let mut hits = vec![false; batch.num_rows()];
        filters.iter().try_for_each(|filter| filter.mark(&mut hits, &read))?;
        visit(&hits, &read)?;
    }
    Ok(())
}

/// See [`ticklake_tables::has_unused_entries`].
pub(super) fn has_unused_entries(file: &TickFile) -> Result<bool> {
    Ok(ticklake_tables::has_unused_entries(file.bytes.clone(), file.metadata.metadata())?)
}

/// The file without the rows that [`rows_with_keys`] gave.
pub(super) fn without_rows(file: &TickFile, erased: &[u64]) -> Result<Vec<u8>> {
    let footer = file.metadata.metadata().file_metadata();
    let mut extras = footer.key_value_metadata().cloned().unwrap_or_default();
    extras.retain(|extra| decides_reading(&extra.key));
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_key_value_metadata(Some(extras));
    let schema = file.groups().first().map_or(footer.schema_descr(), |group| group.schema_descr());
    let mut writer =
        SerializedFileWriter::new(Vec::new(), schema.root_schema_ptr(), properties.build().into())?;
    let bytes = Arc::new(file.bytes.clone());
    let mut first = 0;
    for group in file.groups() {
        let rows = first..first + group.num_rows() as u64;
        first = rows.end;
        let kept = kept(rows.clone(), erased);
        if kept.is_empty() {
            continue;
        }
        let mut out = writer.next_row_group()?;
        for chunk in group.columns() {
            let pages =
                SerializedPageReader::new(bytes.clone(), chunk, group.num_rows() as usize, None)?;
            let Some(mut column) = out.next_column()? else { break };
            let copy = match chunk.column_type() {
                Physical::BOOLEAN => copy::<BoolType>,
                Physical::INT32 => copy::<Int32Type>,
                Physical::INT64 => copy::<Int64Type>,
                Physical::INT96 => copy::<Int96Type>,
                Physical::FLOAT => copy::<FloatType>,
                Physical::DOUBLE => copy::<DoubleType>,
                Physical::BYTE_ARRAY => copy::<ByteArrayType>,
                Physical::FIXED_LEN_BYTE_ARRAY => copy::<FixedLenByteArrayType>,
            };
            copy(chunk, Box::new(pages), &mut column, &kept)?;
            column.close()?;
        }
        out.close()?;
    }
    Ok(writer.into_inner()?)
}

/// The runs of `rows` that are not erased, counted from its start.
fn kept(rows: Range<u64>, erased: &[u64]) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    let mut start = rows.start;
    for end in erased.iter().copied().filter(|row| rows.contains(row)).chain([rows.end]) {
        runs.extend(
            (start < end).then(|| (start - rows.start) as usize..(end - rows.start) as usize),
        );
        start = end + 1;
    }
    runs
}

fn copy<T: DataType>(
    chunk: &ColumnChunkMetaData,
    pages: Box<dyn PageReader>,
    column: &mut SerializedColumnWriter,
    kept: &[Range<usize>],
) -> Result<()> {
    let leaf = chunk.column_descr_ptr();
    let mut at = 0;
    let mut reader = ColumnReaderImpl::<T>::new(leaf.clone(), pages);
    for run in kept {
        while at < run.end {
            let wanted = (if at < run.start { run.start } else { run.end } - at).min(BATCH_ROWS);
            let mut defined = Vec::new();
            let mut repeated = Vec::new();
            let mut values = Vec::new();
            let (rows, ..) = reader.read_records(
                wanted,
                Some(&mut defined),
                Some(&mut repeated),
                &mut values,
            )?;
            if rows == 0 {
                return Err(Error::Data(
                    "its pages do not hold the rows that its footer counts".into(),
                ));
            }
            if at >= run.start {
                let defined = (leaf.max_def_level() > 0).then_some(&defined[..]);
                let repeated = (leaf.max_rep_level() > 0).then_some(&repeated[..]);
                column.typed::<T>().write_batch(&values, defined, repeated)?;
            }
            at += rows;
        }
    }
    Ok(())
}
