//! Finds values that a Parquet file holds although none of its rows has them.
//!
//! A writer such as pandas keeps all of a column's categories in its dictionary page, even once the
//! rows that had some of them were filtered out. An erasure has to write such a file again.

use std::collections::HashSet;
use std::sync::Arc;

use parquet::basic::Type as Physical;
use parquet::column::page::{Page, PageReader};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{
    AsBytes, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type,
    Int64Type,
};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;

use crate::Result;

const BATCH_ROWS: usize = 8192;

pub fn has_unused_entries<R: ChunkReader + 'static>(
    file: R,
    metadata: &ParquetMetaData,
) -> Result<bool> {
    let file = Arc::new(file);
    for group in metadata.row_groups() {
        for chunk in group.columns() {
            let pages =
                || SerializedPageReader::new(file.clone(), chunk, group.num_rows() as usize, None);
            let Some(Page::DictionaryPage { buf, .. }) = pages()?.get_next_page()? else {
                continue;
            };
            let (width, leaves_unused): (_, fn(_, _, _) -> _) = match chunk.column_type() {
                Physical::BOOLEAN | Physical::INT96 => continue,
                Physical::INT32 => (Some(4), leaves_unused::<Int32Type>),
                Physical::INT64 => (Some(8), leaves_unused::<Int64Type>),
                Physical::FLOAT => (Some(4), leaves_unused::<FloatType>),
                Physical::DOUBLE => (Some(8), leaves_unused::<DoubleType>),
                Physical::BYTE_ARRAY => (None, leaves_unused::<ByteArrayType>),
                Physical::FIXED_LEN_BYTE_ARRAY => {
                    let width = chunk.column_descr().type_length().max(1) as usize;
                    (Some(width), leaves_unused::<FixedLenByteArrayType>)
                }
            };
            if leaves_unused(chunk, Box::new(pages()?), entries(&buf, width))? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The values of a dictionary page. Without a `width`, each is preceded by its length.
fn entries(mut page: &[u8], width: Option<usize>) -> HashSet<&[u8]> {
    if let Some(width) = width {
        return page.chunks_exact(width).collect();
    }
    let mut entries = HashSet::new();
    while let Some((length, rest)) = page.split_first_chunk()
        && let Some((value, rest)) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)
    {
        entries.insert(value);
        page = rest;
    }
    entries
}

fn leaves_unused<T: DataType>(
    chunk: &ColumnChunkMetaData,
    pages: Box<dyn PageReader>,
    mut unused: HashSet<&[u8]>,
) -> Result<bool> {
    let mut reader = ColumnReaderImpl::<T>::new(chunk.column_descr_ptr(), pages);
    while !unused.is_empty() {
        let mut values = Vec::new();
        let (rows, ..) = reader.read_records(
            BATCH_ROWS,
            Some(&mut Vec::new()),
            Some(&mut Vec::new()),
            &mut values,
        )?;
        if rows == 0 {
            return Ok(true);
        }
        for value in &values {
            unused.remove(value.as_bytes());
        }
    }
    Ok(false)
}
