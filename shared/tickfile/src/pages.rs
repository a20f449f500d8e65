//! Holds a file's pages to their limits, and learns how large a row can be once it is decoded.
//!
//! The parquet crate allocates whatever a page states or expands to, and a failed allocation cannot
//! be caught. So whatever could make a small file enormous is looked at here first.

use std::fmt::Debug;
use std::io::Read;
use std::sync::Arc;

use parquet::basic::{Compression, Type as Physical};
use parquet::column::page::Page;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;
use ticklake_context::{Error, Result};

use crate::decoding::{decoding, unreadable};
use crate::runs::{self, RowLengths};
use crate::slice::FileSlice;
use crate::thrift;

const MAX_PAGE_BYTES: i64 = 256 << 20;
/// The decoder holds a page and the dictionary of every column at once.
const MAX_OPEN_BYTES: i64 = 1 << 30;
const MAX_ROW_BYTES: i64 = 256 << 20;
/// What a decoded value takes beside its own bytes: a number or an offset, and its levels.
const SLOT_BYTES: i64 = 16;
/// A dictionary up to this size is not read: no entry is longer than the whole.
const SMALL_DICTIONARY_BYTES: i64 = 1024;
const MAX_DEFLATE_RATIO: i64 = 1032;
const LZ4_FRAME_MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];

/// Values of `Encoding` in parquet.thrift.
const DELTA_LENGTH_BYTE_ARRAY: i64 = 6;
const DELTA_BYTE_ARRAY: i64 = 7;

/// Upper bounds on what a row group's encodings hide: a dictionary or a run stores once what the
/// decoder repeats.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expansion {
    pub row_bytes: i64,
    /// The largest share of one column in `row_bytes`.
    pub cell_bytes: i64,
}

pub(crate) fn check(file: &FileSlice, group: &RowGroupMetaData) -> Result<Expansion> {
    let chunks = if group.num_rows() > 0 { group.columns() } else { &[] };
    let within = |chunk: &ColumnChunkMetaData, error: Error| {
        error.at(format_args!("column {}", chunk.column_path().string()))
    };
    let all_headers =
        chunks.iter().map(|chunk| read_headers(file, chunk).map_err(|e| within(chunk, e)));
    let all_headers = all_headers.collect::<Result<Vec<_>>>()?;
    let open = all_headers.iter().map(|pages| pages.dictionary_bytes + pages.largest_bytes);
    if open.sum::<i64>() > MAX_OPEN_BYTES {
        return Err(Error::Data(format!(
            "a page of each column adds up to more than the limit of {} GiB unpacked; write smaller row groups",
            MAX_OPEN_BYTES >> 30
        )));
    }
    let mut expansion = Expansion::default();
    let mut least_bytes = 0i64;
    for (chunk, headers) in chunks.iter().zip(&all_headers) {
        let (items, longest) = decoding(|| measure_values(file, chunk, group.num_rows(), headers))
            .map_err(|error| within(chunk, error))?;
        let width = match chunk.column_type() {
            Physical::FIXED_LEN_BYTE_ARRAY => {
                SLOT_BYTES.max(chunk.column_descr().type_length().into())
            }
            _ => SLOT_BYTES,
        };
        least_bytes = least_bytes.saturating_add(items.saturating_mul(width));
        if least_bytes > MAX_ROW_BYTES {
            let reason = format!(
                "a row is over the limit of {} MiB decoded; spread its items over several rows",
                MAX_ROW_BYTES >> 20
            );
            return Err(within(chunk, Error::Data(reason)));
        }
        let cell_bytes = items * (width + longest);
        expansion.row_bytes += cell_bytes;
        expansion.cell_bytes = expansion.cell_bytes.max(cell_bytes);
    }
    Ok(expansion)
}

/// What the headers of a chunk's pages say.
#[derive(Default)]
struct PageHeaders {
    dictionary_bytes: i64,
    largest_bytes: i64,
    /// Whether a page has one of the two delta encodings of text.
    has_lengths: bool,
    /// The largest page in which a value may repeat the start of the one before it.
    prefixed_bytes: i64,
}

fn read_headers(file: &FileSlice, chunk: &ColumnChunkMetaData) -> Result<PageHeaders> {
    let mut at = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
    let end = at.saturating_add(chunk.compressed_size());
    if at < 0 || end < at || end as u64 > parquet::file::reader::Length::len(file) {
        return unreadable("its pages lie outside the file");
    }
    let mut headers = PageHeaders::default();
    let mut values = 0;
    while at < end {
        let Some(page) = header(file, at, end)? else {
            return unreadable("a page header is damaged");
        };
        let sizes = [page.plain_bytes, page.stored_bytes, page.values, page.entries];
        let mut sizes = sizes.into_iter().chain(page.level_bytes);
        // A dictionary's entries take a bit each at the very least.
        if sizes.any(|size| !(0..=i64::from(i32::MAX)).contains(&size))
            || page.entries > page.plain_bytes * 8
            || page.values > chunk.num_values().saturating_sub(values)
        {
            return unreadable("a page header states an impossible size");
        }
        if page.plain_bytes.max(page.stored_bytes) > MAX_PAGE_BYTES {
            return Err(Error::Data(format!(
                "a page is over the limit of {} MiB unpacked; write smaller pages",
                MAX_PAGE_BYTES >> 20
            )));
        }
        at += page.header_bytes;
        if overflows(file, chunk.compression(), at, &page)? {
            return unreadable("a page unpacks to more than its header states");
        }
        let held = match page.entries {
            0 => &mut headers.largest_bytes,
            _ => &mut headers.dictionary_bytes,
        };
        *held = page.plain_bytes.max(*held);
        headers.has_lengths |= matches!(page.encoding, DELTA_LENGTH_BYTE_ARRAY | DELTA_BYTE_ARRAY);
        if page.encoding == DELTA_BYTE_ARRAY {
            headers.prefixed_bytes = headers.prefixed_bytes.max(page.plain_bytes);
        }
        values += page.values;
        at += page.stored_bytes;
    }
    Ok(headers)
}

/// The crate unpacks these three codecs to their end, whatever the header says. Other damage is
/// left for it to find.
fn overflows(file: &FileSlice, codec: Compression, at: i64, page: &Header) -> Result<bool> {
    let levels = page.level_bytes.iter().sum::<i64>().min(page.stored_bytes);
    let streams = match codec {
        Compression::GZIP(_) => page.stored_bytes * MAX_DEFLATE_RATIO > MAX_PAGE_BYTES,
        other => matches!(other, Compression::BROTLI(_) | Compression::LZ4),
    };
    if !streams {
        return Ok(false);
    }
    let bytes = decoding(|| {
        Ok(file.get_bytes((at + levels) as u64, (page.stored_bytes - levels) as usize)?)
    })?;
    let plain: Box<dyn Read> = match codec {
        Compression::GZIP(_) => Box::new(flate2::bufread::MultiGzDecoder::new(&bytes[..])),
        Compression::BROTLI(_) => Box::new(brotli::Decompressor::new(&bytes[..], 64 << 10)),
        _ if bytes.starts_with(&LZ4_FRAME_MAGIC) => {
            Box::new(lz4_flex::frame::FrameDecoder::new(&bytes[..]))
        }
        _ => return Ok(false),
    };
    let stated = page.plain_bytes as u64;
    Ok(std::io::copy(&mut plain.take(stated + 1), &mut std::io::sink()).is_ok_and(|n| n > stated))
}

/// The most values that a row has, and the longest value that may be stored once for many. Pages
/// are unpacked only where their headers cannot tell.
fn measure_values(
    file: &FileSlice,
    chunk: &ColumnChunkMetaData,
    rows: i64,
    headers: &PageHeaders,
) -> Result<(i64, i64)> {
    let column = chunk.column_descr();
    let is_text = chunk.column_type() == Physical::BYTE_ARRAY;
    let mut entry_bytes = if is_text { headers.dictionary_bytes } else { 0 };
    let reads_all = column.max_rep_level() > 0 || headers.has_lengths;
    let mut lengths = RowLengths::default();
    if reads_all || entry_bytes > SMALL_DICTIONARY_BYTES {
        let pages = SerializedPageReader::new(Arc::new(file.clone()), chunk, rows as usize, None)?;
        for page in pages.take(if reads_all { usize::MAX } else { 1 }) {
            match page? {
                Page::DictionaryPage { buf, .. } if is_text => entry_bytes = runs::longest(&buf),
                Page::DictionaryPage { .. } => {}
                page => runs::check(&page, column, &mut lengths)
                    .ok_or_else(|| Error::Data("a page states an impossible count".into()))?,
            }
        }
    }
    let prefixed_bytes = if is_text { headers.prefixed_bytes } else { 0 };
    Ok((lengths.longest().max(1), entry_bytes.max(prefixed_bytes)))
}

#[derive(Default)]
struct Header {
    header_bytes: i64,
    plain_bytes: i64,
    stored_bytes: i64,
    /// The start of a version 2 page, which is not compressed.
    level_bytes: [i64; 2],
    values: i64,
    entries: i64,
    encoding: i64,
}

fn header(file: &FileSlice, at: i64, end: i64) -> Result<Option<Header>> {
    // A header is short unless it has statistics of long values.
    for length in [256, 64 << 10, 64 << 20] {
        let mut page = Header::default();
        let bytes = file.get_bytes(at as u64, length.min(end - at) as usize)?;
        let walked = thrift::walk(&bytes, &mut |path, _, integer| {
            let size = match path {
                [2] => &mut page.plain_bytes,
                [3] => &mut page.stored_bytes,
                [5 | 8, 1] => &mut page.values,
                [5, 2] | [8, 4] => &mut page.encoding,
                [7, 1] => &mut page.entries,
                [8, 5] => &mut page.level_bytes[0],
                [8, 6] => &mut page.level_bytes[1],
                _ => return,
            };
            *size = integer.unwrap_or(-1);
        });
        if let Some(header_bytes) = walked {
            return Ok(Some(Header { header_bytes: header_bytes as i64, ..page }));
        }
    }
    Ok(None)
}
