//! A column with one value, written in constant time: a dictionary of one entry and a single run.
//! Parquet's own writer would visit every row, and bronze has ten such columns.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef, TimeUnit, TimestampMicrosecondType};
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};

use crate::chunk::{flat_descriptor, parquet_root};
use crate::{Chunk, Result, Summary};

impl Chunk {
    /// `rows` times the first value of `value`, which may be null.
    pub fn constant(field: &FieldRef, value: &ArrayRef, rows: usize) -> Result<Self> {
        let repeat = || Self::encode(field, &take(value, &UInt32Array::from(vec![0; rows]), None)?);
        let plain = match value.data_type() {
            kind if kind.is_nested() || !field.is_nullable() || rows == 0 => return repeat(),
            _ if value.is_null(0) => None,
            DataType::Utf8 => Some(with_length(value.as_string::<i32>().value(0).as_bytes())),
            DataType::Timestamp(TimeUnit::Microsecond, _) => Some(
                value.as_primitive::<TimestampMicrosecondType>().value(0).to_le_bytes().to_vec(),
            ),
            _ => return repeat(),
        };
        let has_value = plain.is_some();
        let mut sink = TrackedWrite::new(Vec::new());
        let mut writer = SerializedPageWriter::new(&mut sink);
        let mut write = |page: Page| {
            let size = page.buffer().len();
            writer.write_page(CompressedPage::new(page, size))
        };
        let mut data = with_length(&run(rows, u8::from(has_value)));
        if let Some(plain) = plain {
            write(Page::DictionaryPage {
                buf: plain.into(),
                num_values: 1,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            })?;
            let bit_width = 1;
            data.push(bit_width);
            data.extend(run(rows, 0));
        }
        let encoding = if has_value { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN };
        let data_page = write(Page::DataPage {
            buf: data.into(),
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        let pages = sink.into_inner()?;
        let descriptor = flat_descriptor(parquet_root(field)?.get_fields()[0].clone(), 1);
        let metadata = ColumnChunkMetaData::builder(descriptor.clone())
            .set_compression(Compression::UNCOMPRESSED)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
            .set_total_compressed_size(pages.len() as i64)
            .set_total_uncompressed_size(pages.len() as i64)
            .set_num_values(rows as i64)
            .set_dictionary_page_offset(has_value.then_some(0))
            .set_data_page_offset(data_page.offset as i64)
            .set_statistics(Summary::constant(&value.slice(0, 1), rows).to_parquet(&descriptor));
        Ok(Self::from_pages(field, pages.into(), metadata.build()?))
    }
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

/// One run of Parquet's RLE encoding: twice the count as a varint, then the value.
fn run(count: usize, value: u8) -> Vec<u8> {
    let (mut bytes, mut header) = (Vec::new(), count << 1);
    while header >= 0x80 {
        bytes.push(header as u8 | 0x80);
        header >>= 7;
    }
    bytes.extend([header as u8, value]);
    bytes
}
