//! Shows a file to Parquet's reader as if some of its chunks had been stored without compression.
//!
//! ```text
//! stored  | id, Snappy | amount, Snappy | day, Snappy | footer |
//! shown   | id, Snappy | amount, as it is in the cache | day, Snappy |
//! ```
//!
//! That reader takes a footer and ranges of bytes, and has no other way to be handed a page.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::page::{CompressedPage, PageWriter};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnChunkMetaDataBuilder, ParquetMetaData, ParquetMetaDataBuilder,
};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};

/// Where each chunk's bytes are, by the range that the reader was told for it.
#[derive(Default)]
pub(super) struct Layout(HashMap<Range<u64>, Source>);

#[derive(Clone)]
pub(super) enum Source {
    Stored { chunk: usize, range: Range<u64> },
    Decompressed(Bytes),
}

impl Source {
    /// The chunk's position and its range in the file, unless it is in the cache.
    pub fn stored(&self) -> Option<(usize, Range<u64>)> {
        match self {
            Self::Stored { chunk, range } => Some((*chunk, range.clone())),
            Self::Decompressed(_) => None,
        }
    }
}

impl Layout {
    /// With the footer to show. Only a file of one row group may have `decompressed` chunks.
    pub fn of(
        footer: Arc<ParquetMetaData>,
        decompressed: &HashMap<usize, Bytes>,
    ) -> Result<(Self, Arc<ParquetMetaData>)> {
        let stored = |chunk, metadata| Source::Stored { chunk, range: range_of(metadata) };
        let (false, [group]) = (decompressed.is_empty(), footer.row_groups()) else {
            let chunks = footer.row_groups().iter().flat_map(|group| group.columns()).enumerate();
            let sources = chunks.map(|(at, metadata)| (range_of(metadata), stored(at, metadata)));
            return Ok((Self(sources.collect()), footer));
        };
        let mut sources = HashMap::new();
        let mut shown = Vec::new();
        // The first chunk stays where it starts. DataFusion gives each core a range of the stored
        // file, and a row group belongs to the range in which it starts.
        let mut start = range_of(group.column(0)).start;
        for (at, metadata) in group.columns().iter().enumerate() {
            let moved = starting_at(metadata, start);
            let (moved, source) = match decompressed.get(&at) {
                Some(pages) => (uncompressed(moved, pages), Source::Decompressed(pages.clone())),
                None => (moved, stored(at, metadata)),
            };
            let moved = moved.build()?;
            start = range_of(&moved).end;
            sources.insert(range_of(&moved), source);
            shown.push(moved);
        }
        let group = group.clone().into_builder().set_column_metadata(shown).build()?;
        let shown =
            ParquetMetaDataBuilder::new(footer.file_metadata().clone()).add_row_group(group);
        Ok((Self(sources), Arc::new(shown.build())))
    }

    /// Without a page index or a Bloom filter, the reader asks for nothing but whole chunks.
    pub fn source(&self, range: &Range<u64>) -> Result<Source> {
        let unknown = || ParquetError::General(format!("no chunk is at the bytes {range:?}"));
        self.0.get(range).cloned().ok_or_else(unknown)
    }
}

pub(super) fn range_of(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let (start, length) = chunk.byte_range();
    start..start + length
}

/// The same pages, with the same encoding. `stored` are the bytes of `chunk`.
pub(super) fn decompress(chunk: &ColumnChunkMetaData, rows: usize, stored: Bytes) -> Result<Bytes> {
    let alone = starting_at(chunk, 0).build()?;
    let mut sink = TrackedWrite::new(Vec::with_capacity(chunk.uncompressed_size() as usize));
    let mut writer = SerializedPageWriter::new(&mut sink);
    for page in SerializedPageReader::new(Arc::new(stored), &alone, rows, None)? {
        let page = page?;
        let bytes = page.buffer().len();
        writer.write_page(CompressedPage::new(page, bytes))?;
    }
    Ok(sink.into_inner()?.into_boxed_slice().into())
}

/// A dictionary is known by its page's header, so the footer need not say where it ends.
fn starting_at(chunk: &ColumnChunkMetaData, start: u64) -> ColumnChunkMetaDataBuilder {
    chunk.clone().into_builder().set_dictionary_page_offset(None).set_data_page_offset(start as i64)
}

fn uncompressed(chunk: ColumnChunkMetaDataBuilder, pages: &Bytes) -> ColumnChunkMetaDataBuilder {
    chunk.set_compression(Compression::UNCOMPRESSED).set_total_compressed_size(pages.len() as i64)
}
