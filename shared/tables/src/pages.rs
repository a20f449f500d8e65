//! Chunks whose pages are written directly, where Parquet's general encoder would waste time: a
//! constant is one run however many rows it has, and a hash has nothing to compress.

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
        pages.add(Page::DictionaryPage {
            buf: plain.into(),
            num_values: 1,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        })?;
        pages.dictionary_bytes = Some(pages.bytes());
        let bit_width = 1;
        data.push(bit_width);
        data.extend(run(rows, 0));
        pages.add_data(data, rows, Encoding::RLE_DICTIONARY)?;
        Ok(pages)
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

    fn add_data(&mut self, data: Vec<u8>, rows: usize, encoding: Encoding) -> Result<()> {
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
        let size = page.buffer().len();
        let mut sink = TrackedWrite::new(Vec::with_capacity(size + 64));
        SerializedPageWriter::new(&mut sink).write_page(CompressedPage::new(page, size))?;
        self.pages.push(sink.into_inner()?.into());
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

/// One run of Parquet's RLE encoding: twice the count as a varint, then the value.
fn run(count: usize, value: u8) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut header = count << 1;
    while header >= 0x80 {
        bytes.push(header as u8 | 0x80);
        header >>= 7;
    }
    bytes.extend([header as u8, value]);
    bytes
}
