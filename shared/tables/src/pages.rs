//! Chunks whose pages are written directly, where Parquet's general encoder would waste time: a
//! constant is one run however many rows it has, and a hash has nothing to compress.

use std::io::{self, Write};

use arrow::array::{Array, StringArray};
use arrow::datatypes::FieldRef;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};

use crate::chunk::{flat_descriptor, parquet_root};
use crate::{Chunk, Result, Summary};

const PAGE_ROWS: usize = 8192;
/// Parquet packs numbers in groups of this many.
const GROUP: usize = 8;

/// The uncompressed pages of a flat, nullable column.
#[derive(Debug, Default)]
pub(crate) struct Pages {
    pages: Vec<Bytes>,
    rows: usize,
    dictionary_bytes: Option<usize>,
}

impl Pages {
    /// `rows` times one value, given in Parquet's plain encoding. `None` is null.
    pub fn constant(plain: Option<Vec<u8>>, rows: usize) -> Result<Self> {
        let mut pages = Self::default();
        let mut data = Vec::new();
        push_sized(&mut data, &run(rows, plain.is_some().into()));
        let Some(plain) = plain else {
            pages.add_data(data, rows, Encoding::PLAIN)?;
            return Ok(pages);
        };
        pages.add_dictionary(plain, 1)?;
        let bit_width = 1;
        data.push(bit_width);
        data.extend(run(rows, 0));
        pages.add_data(data, rows, Encoding::RLE_DICTIONARY)?;
        Ok(pages)
    }

    /// Text without nulls. Each of the `keys` is a position among at most 65,536 `entries`.
    pub fn by_dictionary(entries: &StringArray, keys: &[u32]) -> Result<Self> {
        let mut pages = Self::default();
        let mut plain = Vec::new();
        entries.iter().flatten().for_each(|text| push_sized(&mut plain, text.as_bytes()));
        pages.add_dictionary(plain, entries.len())?;
        let bit_width = (entries.len().max(2) - 1).ilog2() as usize + 1;
        let mut data = Vec::new();
        push_sized(&mut data, &run(keys.len(), 1));
        data.push(bit_width as u8);
        push_keys(&mut data, keys, bit_width);
        pages.add_data(data, keys.len(), Encoding::RLE_DICTIONARY)?;
        Ok(pages)
    }

    fn add_dictionary(&mut self, plain: Vec<u8>, entries: usize) -> Result<()> {
        self.add(Page::DictionaryPage {
            buf: plain.into(),
            num_values: entries as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        })?;
        self.dictionary_bytes = Some(self.bytes());
        Ok(())
    }

    pub fn add_text(&mut self, column: &StringArray) -> Result<()> {
        for start in (0..column.len()).step_by(PAGE_ROWS) {
            let texts = column.slice(start, PAGE_ROWS.min(column.len() - start));
            let levels = match texts.nulls() {
                None => run(texts.len(), 1),
                Some(nulls) => {
                    let valid: Vec<bool> = nulls.iter().collect();
                    valid
                        .chunk_by(|a, b| a == b)
                        .flat_map(|same| run(same.len(), same[0].into()))
                        .collect()
                }
            };
            let text_bytes = texts.value_offsets()[texts.len()] - texts.value_offsets()[0];
            let mut data =
                Vec::with_capacity(levels.len() + 4 * (texts.len() + 1) + text_bytes as usize);
            push_sized(&mut data, &levels);
            texts.iter().flatten().for_each(|text| push_sized(&mut data, text.as_bytes()));
            self.add_data(data, texts.len(), Encoding::PLAIN)?;
        }
        Ok(())
    }

    pub fn add_data(&mut self, data: Vec<u8>, rows: usize, encoding: Encoding) -> Result<()> {
        self.rows += rows;
        self.add(Page::DataPage {
            buf: data.into(),
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })
    }

    fn add(&mut self, page: Page) -> Result<()> {
        let data = page.buffer().clone();
        let mut sink = TrackedWrite::new(Header::default());
        SerializedPageWriter::new(&mut sink).write_page(CompressedPage::new(page, data.len()))?;
        let header_bytes = sink.bytes_written() - data.len();
        let Header(mut header) = sink.into_inner()?;
        header.truncate(header_bytes);
        self.pages.extend([header.into(), data]);
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.pages.iter().map(Bytes::len).sum()
    }

    pub fn finish(self, field: &FieldRef, summary: &Summary) -> Result<Chunk> {
        let descriptor = flat_descriptor(parquet_root(field)?.get_fields()[0].clone(), 1);
        let dictionary = self.dictionary_bytes.map(|_| Encoding::RLE_DICTIONARY);
        let metadata = ColumnChunkMetaData::builder(descriptor.clone())
            .set_compression(Compression::UNCOMPRESSED)
            .set_encodings([Encoding::PLAIN, Encoding::RLE].into_iter().chain(dictionary).collect())
            .set_total_compressed_size(self.bytes() as i64)
            .set_total_uncompressed_size(self.bytes() as i64)
            .set_num_values(self.rows as i64)
            .set_dictionary_page_offset(self.dictionary_bytes.map(|_| 0))
            .set_data_page_offset(self.dictionary_bytes.unwrap_or(0) as i64)
            .set_statistics(summary.to_parquet(&descriptor));
        Ok(Chunk::flat(field, self.pages, metadata.build()?))
    }
}

pub(crate) fn push_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

/// Keeps the start of a page, which has its header, so that its data need not be copied.
#[derive(Default)]
struct Header(Vec<u8>);

impl Write for Header {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A header without statistics has ten numbers at most.
        const MAX_BYTES: usize = 128;
        self.0.extend(bytes.iter().take(MAX_BYTES - self.0.len()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One run of Parquet's RLE encoding: twice the count, then the value.
fn run(count: usize, value: u8) -> Vec<u8> {
    let mut bytes = Vec::new();
    push_varint(&mut bytes, count << 1);
    bytes.push(value);
    bytes
}

/// The same encoding for any keys: runs where they repeat, and packed groups between those.
fn push_keys(out: &mut Vec<u8>, mut keys: &[u32], bit_width: usize) {
    // Some readers take no more groups at once.
    const MAX_GROUPS: usize = 63;
    let is_run = |group: &[u32]| group.iter().all(|key| *key == group[0]);
    while let [first, ..] = keys {
        let groups = keys.chunks(GROUP).take(MAX_GROUPS).take_while(|group| !is_run(group));
        let count = groups.clone().count();
        if count == 0 {
            let length = keys.iter().take_while(|key| *key == first).count();
            push_varint(out, length << 1);
            out.extend_from_slice(&first.to_le_bytes()[..bit_width.div_ceil(8)]);
            keys = &keys[length..];
            continue;
        }
        push_varint(out, count << 1 | 1);
        for group in groups {
            let bits = group.iter().rfold(0, |bits, key| bits << bit_width | u128::from(*key));
            out.extend_from_slice(&bits.to_le_bytes()[..bit_width]);
        }
        keys = &keys[keys.len().min(count * GROUP)..];
    }
}

fn push_varint(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
