//! Reads a Parquet footer that nobody vouches for, mends what some writers get wrong, and holds the
//! file to its limits before any value is decoded.

use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::reader::ChunkReader;

use super::parquet::decoding;
use super::thrift;
use crate::{Error, Result};

const MAX_COLUMNS: usize = 10_000;
const MAX_DEPTH: usize = 32;
const MAX_ROWS: i64 = 500_000_000;
const MAX_FOOTER_BYTES: u64 = 128 << 20;
const MAX_PAGE_BYTES: i64 = 256 << 20;

/// Field ids in parquet.thrift.
const SCHEMA_NAME: [i16; 2] = [2, 4];
const SCHEMA_CHILDREN: [i16; 2] = [2, 5];
const COLUMN_METADATA: [i16; 3] = [4, 1, 3];
/// Bloom filters and size statistics: not needed here, and Dremio used their ids for its own ends.
const FIRST_UNUSED_COLUMN_FIELD: i16 = 14;

fn unreadable<T>(reason: &str) -> Result<T> {
    decoding(|| Err(Error::Data(reason.into())))
}

pub(super) fn read(file: &impl ChunkReader) -> Result<ParquetMetaData> {
    let bytes = screened(&raw(file)?)?;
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
        Some(rows @ ..=MAX_ROWS) if rows == 0 || columns > 0 => decoding(|| mended(footer, rows)),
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
fn screened(footer: &[u8]) -> Result<Vec<u8>> {
    let (mut kept, mut copied, mut children) = (Vec::with_capacity(footer.len()), 0, Vec::new());
    let walked = thrift::walk(footer, &mut |path, span, integer| match path {
        _ if path == SCHEMA_NAME => children.push(0),
        _ if path == SCHEMA_CHILDREN => {
            children.last_mut().into_iter().for_each(|count| *count = integer.unwrap_or(-1))
        }
        [within @ .., id] if within == COLUMN_METADATA && *id >= FIRST_UNUSED_COLUMN_FIELD => {
            kept.extend(&footer[copied..span.start]);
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

/// Some writers leave the file's row count at zero, or write zero for "no dictionary page".
fn mended(footer: ParquetMetaData, rows: i64) -> Result<ParquetMetaData> {
    let file = footer.file_metadata();
    let (created_by, extras) =
        (file.created_by().map(str::to_owned), file.key_value_metadata().cloned());
    let file = FileMetaData::new(
        file.version(),
        rows,
        created_by,
        extras,
        file.schema_descr_ptr(),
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

/// Refuses a page whose header would have the decoder allocate more than it can hold.
pub(super) fn check_pages(file: &impl ChunkReader, footer: &ParquetMetaData) -> Result<()> {
    let groups = footer.row_groups().iter().filter(|group| group.num_rows() > 0);
    for chunk in groups.flat_map(RowGroupMetaData::columns) {
        check_chunk(file, chunk)
            .map_err(|error| error.at(format_args!("column {}", chunk.column_path().string())))?;
    }
    Ok(())
}

fn check_chunk(file: &impl ChunkReader, chunk: &ColumnChunkMetaData) -> Result<()> {
    let mut at = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
    let end = at.saturating_add(chunk.compressed_size());
    if at < 0 || end < at || end as u64 > file.len() {
        return unreadable("its pages lie outside the file");
    }
    let mut values: i64 = 0;
    while at < end {
        let Some(page) = page_header(file, at, end)? else {
            return unreadable("a page header is damaged");
        };
        if page.plain_bytes > MAX_PAGE_BYTES {
            return Err(Error::Data(format!(
                "a page is over the limit of {} MiB unpacked; write smaller pages",
                MAX_PAGE_BYTES >> 20
            )));
        }
        // A dictionary's entries take a bit each at the very least.
        let sizes = [page.plain_bytes, page.stored_bytes, page.values, page.entries];
        if sizes.iter().any(|size| *size < 0)
            || page.entries > page.plain_bytes * 8
            || page.values > chunk.num_values() - values
        {
            return unreadable("a page header states an impossible size");
        }
        values += page.values;
        at = at.saturating_add(page.header_bytes).saturating_add(page.stored_bytes);
    }
    Ok(())
}

#[derive(Default)]
struct PageHeader {
    header_bytes: i64,
    plain_bytes: i64,
    stored_bytes: i64,
    values: i64,
    entries: i64,
}

fn page_header(file: &impl ChunkReader, at: i64, end: i64) -> Result<Option<PageHeader>> {
    // A header is short unless it has statistics of long values.
    for length in [256, 64 << 10, 64 << 20] {
        let mut page = PageHeader::default();
        let walked = thrift::walk(
            &file.get_bytes(at as u64, length.min(end - at) as usize)?,
            &mut |path, _, integer| {
                let size = match path {
                    [2] => &mut page.plain_bytes,
                    [3] => &mut page.stored_bytes,
                    [5 | 8, 1] => &mut page.values,
                    [7, 1] => &mut page.entries,
                    _ => return,
                };
                *size = integer.unwrap_or(-1);
            },
        );
        if let Some(header_bytes) = walked {
            return Ok(Some(PageHeader { header_bytes: header_bytes as i64, ..page }));
        }
    }
    Ok(None)
}
