//! Reads a Parquet footer that nobody vouches for, repairs what some writers get wrong, and holds the
//! file to its limits before any value is decoded.

use std::sync::Arc;

use parquet::file::metadata::{
    FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::reader::ChunkReader;
use parquet::schema::types::SchemaDescriptor;
use ticklake_context::{Error, Result};

use crate::decoding::{decoding, unreadable};
use crate::{spelling, thrift};

const MAX_COLUMNS: usize = 10_000;
const MAX_DEPTH: usize = 32;
pub(crate) const MAX_ROWS: i64 = 500_000_000;
const MAX_FOOTER_BYTES: u64 = 128 << 20;

/// Field ids in parquet.thrift.
const SCHEMA_NAME: [i16; 2] = [2, 4];
const SCHEMA_CHILDREN: [i16; 2] = [2, 5];
const COLUMN_METADATA: [i16; 3] = [4, 1, 3];
const STRUCT_LISTS: [&[i16]; 4] = [&[4], &[5], &[7], &[4, 4]];
const EMPTY_STRUCT_LIST: u8 = 0x0c;
/// Bloom filters and size statistics: not needed here, and Dremio used their ids for its own ends.
const FIRST_UNUSED_COLUMN_FIELD: i16 = 14;

pub(crate) fn read(file: &impl ChunkReader) -> Result<ParquetMetaData> {
    let bytes = checked_and_trimmed(&raw(file)?)?;
    let footer = decoding(|| Ok(ParquetMetaDataReader::decode_metadata(&bytes)?))?;
    let columns = footer.file_metadata().schema_descr().num_columns();
    if columns > MAX_COLUMNS {
        return Err(Error::Data(format!(
            "it has {columns} columns and the limit is {MAX_COLUMNS}; split the table"
        )));
    }
    let add = |sum: i64, group: &RowGroupMetaData| {
        sum.checked_add(Some(group.num_rows()).filter(|rows| *rows >= 0)?)
    };
    match footer.row_groups().iter().try_fold(0, add) {
        Some(rows @ ..=MAX_ROWS) if rows == 0 || columns > 0 => decoding(|| repaired(footer, rows)),
        Some(..=MAX_ROWS) | None => unreadable("its row count is impossible"),
        Some(rows) => Err(Error::Data(format!(
            "it has {rows} rows and the limit is {MAX_ROWS}; split the file"
        ))),
    }
}

fn raw(file: &impl ChunkReader) -> Result<bytes::Bytes> {
    let Some(end) = file.len().checked_sub(8) else { return unreadable("it is too short") };
    let tail = file.get_bytes(end, 8)?;
    let length = u64::from(u32::from_le_bytes([tail[0], tail[1], tail[2], tail[3]]));
    match &tail[4..] {
        b"PARE" => Err(Error::Data("it is encrypted; write it without encryption".into())),
        b"PAR1" if length > end => unreadable("its footer is longer than the file"),
        b"PAR1" if length > MAX_FOOTER_BYTES => Err(Error::Data(format!(
            "its footer is over the limit of {} MiB; write fewer, larger row groups",
            MAX_FOOTER_BYTES >> 20
        ))),
        b"PAR1" => Ok(file.get_bytes(end - length, length as usize)?),
        _ => unreadable("it does not end as one does, so it is cut short or of another format"),
    }
}

/// The footer without its unused column fields, if it is well formed and not nested too deeply.
fn checked_and_trimmed(footer: &[u8]) -> Result<Vec<u8>> {
    let mut kept = Vec::with_capacity(footer.len());
    let mut copied = 0;
    let mut children = Vec::new();
    let walked = thrift::walk(footer, &mut |path, span, integer| match path {
        _ if path == SCHEMA_NAME => children.push(0),
        _ if path == SCHEMA_CHILDREN => {
            children.last_mut().into_iter().for_each(|count| *count = integer.unwrap_or(-1))
        }
        [within @ .., id] if within == COLUMN_METADATA && *id >= FIRST_UNUSED_COLUMN_FIELD => {
            kept.extend(&footer[copied..span.start]);
            copied = span.end;
        }
        // fastparquet gives an empty list, such as an empty table's row groups, no item type.
        _ if STRUCT_LISTS.contains(&path) && is_empty_list(&footer[span.clone()]) => {
            kept.extend(&footer[copied..=span.start]);
            kept.push(EMPTY_STRUCT_LIST);
            copied = span.end;
        }
        _ => {}
    });
    if walked.is_none() || children.iter().any(|count| !(0..children.len() as i64).contains(count))
    {
        return unreadable("its footer is damaged");
    }
    // The schema is a tree in depth-first order; this holds how many children each open group lacks.
    let mut open: Vec<i64> = Vec::new();
    for count in children {
        while open.pop_if(|lacking| *lacking == 0).is_some() {}
        open.last_mut().into_iter().for_each(|lacking| *lacking -= 1);
        if open.len() > MAX_DEPTH {
            return Err(Error::Data(format!(
                "a column is nested past the limit of {MAX_DEPTH} levels; send it as JSON text"
            )));
        }
        open.push(count);
    }
    kept.extend(&footer[copied..]);
    Ok(kept)
}

fn is_empty_list(field: &[u8]) -> bool {
    matches!(field, [header, size] if header & 0x0f == 9 && size >> 4 == 0)
}

/// Some writers leave the file's row count at zero, or write zero for "no dictionary page".
/// Intervals lose their annotation in the file's schema, and keep it in its row groups.
fn repaired(footer: ParquetMetaData, rows: i64) -> Result<ParquetMetaData> {
    let file = footer.file_metadata();
    let created_by = file.created_by().map(str::to_owned);
    let extras = file.key_value_metadata().cloned();
    let file = FileMetaData::new(
        file.version(),
        rows,
        created_by,
        extras,
        Arc::new(SchemaDescriptor::new(spelling::with_raw_intervals(
            &file.schema_descr().root_schema_ptr(),
        )?)),
        file.column_orders().cloned(),
    );
    let mut groups = footer.into_builder().take_row_groups();
    for chunk in groups
        .iter_mut()
        .flat_map(RowGroupMetaData::columns_mut)
        .filter(|chunk| chunk.dictionary_page_offset() == Some(0))
    {
        *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    Ok(ParquetMetaData::new(file, groups))
}
