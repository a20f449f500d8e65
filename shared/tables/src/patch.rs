//! Replaces a few values of a text column without decoding the others.
//!
//! Every update changes a row's hash and its tick id, and decoding and encoding those two would be
//! most of the work of rewriting a file.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, FieldRef, Int32Type};
use parquet::basic::{Compression, Encoding};
use parquet::column::page::Page;
use parquet::file::metadata::ColumnChunkMetaData;

use crate::pages::Pages;
use crate::{Chunk, Result, StoredFile, Summary};

/// A larger dictionary is worth compressing, which is left to the encoder.
const MAX_DICTIONARY_BYTES: usize = 8 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();

impl StoredFile {
    /// The column with `values` in the ascending `rows`; `None` where it would have to be decoded.
    pub fn patch(
        &self,
        field: &FieldRef,
        rows: &[usize],
        values: &ArrayRef,
    ) -> Result<Option<Chunk>> {
        let (Some(chunk), Some(values)) =
            (self.chunk_of_type(field.name(), field), values.as_string_opt::<i32>())
        else {
            return Ok(None);
        };
        if values.null_count() > 0 || self.null_count(field.name()) != Some(0) {
            return Ok(None);
        }
        match chunk.dictionary_page_offset() {
            Some(start) if chunk.data_page_offset() - start <= MAX_DICTIONARY_BYTES as i64 => {
                self.patch_dictionary(field, rows, values)
            }
            None if is_random_text(chunk) => self.overwrite(field, chunk, rows, values),
            _ => Ok(None),
        }
    }

    fn patch_dictionary(
        &self,
        field: &FieldRef,
        rows: &[usize],
        values: &StringArray,
    ) -> Result<Option<Chunk>> {
        let kind = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
        let Some(stored) = self.column_as(field.name(), kind)? else { return Ok(None) };
        let stored = stored.as_dictionary::<Int32Type>();
        let texts = stored.values().as_string::<i32>();
        let mut entries = Vec::from_iter((0..texts.len()).map(|at| texts.value(at)));
        let mut keys = Vec::from_iter(stored.keys().values().iter().map(|key| *key as u32));

        let mut key_of: HashMap<&str, u32> = entries.iter().copied().zip(0..).collect();
        for (row, value) in rows.iter().zip(values.iter().flatten()) {
            keys[*row] = *key_of.entry(value).or_insert_with(|| {
                entries.push(value);
                entries.len() as u32 - 1
            });
        }
        let entries = without_unused(entries, &mut keys);
        if entries.value_data().len() + entries.len() * LENGTH_BYTES > MAX_DICTIONARY_BYTES {
            return Ok(None);
        }
        let mut summary = Summary::default();
        summary.add(&entries);
        Pages::by_dictionary(&entries, &keys)?.finish(field, &summary).map(Some)
    }

    /// Where all values, old and new, have one length, each row's place in its page is known.
    fn overwrite(
        &self,
        field: &FieldRef,
        chunk: &ColumnChunkMetaData,
        rows: &[usize],
        values: &StringArray,
    ) -> Result<Option<Chunk>> {
        let Some(length) = values.iter().flatten().next().map(str::len) else { return Ok(None) };
        if values.iter().flatten().any(|value| value.len() != length) {
            return Ok(None);
        }
        let mut updates = rows.iter().zip(values.iter().flatten()).peekable();
        let mut pages = Pages::default();
        let mut first_row = 0;
        for page in self.pages(chunk)? {
            let Page::DataPage { buf, num_values, encoding: Encoding::PLAIN, .. } = page? else {
                return Ok(None);
            };
            let count = num_values as usize;
            let Some(start) = start_of_values(&buf, count, length) else { return Ok(None) };
            let mut data = buf.to_vec();
            while let Some((row, value)) = updates.next_if(|(row, _)| **row < first_row + count) {
                let at = start + (row - first_row) * (LENGTH_BYTES + length) + LENGTH_BYTES;
                data[at..at + length].copy_from_slice(value.as_bytes());
            }
            pages.add_data(data, count, Encoding::PLAIN)?;
            first_row += count;
        }
        pages.finish(field, &Summary::unbounded()).map(Some)
    }
}

/// Whether it is as [`crate::Encoder::random`] writes it.
fn is_random_text(chunk: &ColumnChunkMetaData) -> bool {
    chunk.compression() == Compression::UNCOMPRESSED
        && chunk.column_descr().max_def_level() == 1
        && chunk.statistics().is_some_and(|statistics| statistics.min_bytes_opt().is_none())
}

/// Where a page's values begin, after its levels, if it has `count` of them and all have `length`.
fn start_of_values(page: &[u8], count: usize, length: usize) -> Option<usize> {
    let start = LENGTH_BYTES + u32::from_le_bytes(*page.first_chunk()?) as usize;
    let values = page.get(start..)?;
    let width = LENGTH_BYTES + length;
    let stated = (length as u32).to_le_bytes();
    let are_even = values.len() == count * width
        && values.chunks_exact(width).all(|value| value.starts_with(&stated));
    are_even.then_some(start)
}

/// A replaced value must not stay behind in the dictionary, where an erasure would not look for it.
fn without_unused(entries: Vec<&str>, keys: &mut [u32]) -> StringArray {
    let mut new_keys = vec![None; entries.len()];
    let mut used = Vec::new();
    for key in keys {
        *key = *new_keys[*key as usize].get_or_insert_with(|| {
            used.push(entries[*key as usize]);
            used.len() as u32 - 1
        });
    }
    used.into()
}
