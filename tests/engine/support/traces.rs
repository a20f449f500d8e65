//! Decodes every object of a lake, whether or not a table refers to it, and looks for a text.

use std::io::{Cursor, Read};

use bytes::Bytes;
use object_store::path::Path;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::reader::{FileReader, SerializedFileReader};
use ticklake_core::Lake;
use ticklake_values::text_at;

/// The keys of the objects that have `text`, in any letter case.
pub async fn traces(lake: &Lake, text: &str) -> Vec<String> {
    let mut found = Vec::new();
    for object in lake.list(&Path::default()).await.unwrap() {
        let bytes = lake.get_bytes(&object.location).await.unwrap().unwrap();
        if has(bytes, &text.to_lowercase()) {
            found.push(object.location.to_string());
        }
    }
    found
}

fn has(bytes: Bytes, text: &str) -> bool {
    let spells = |seen: &str| seen.to_lowercase().contains(text);
    if spells(&String::from_utf8_lossy(&bytes)) {
        return true;
    }
    if let Ok(mut zip) = zip::ZipArchive::new(Cursor::new(bytes.clone())) {
        return (0..zip.len()).any(|index| {
            let mut content = Vec::new();
            zip.by_index(index).unwrap().read_to_end(&mut content).unwrap();
            has(content.into(), text)
        });
    }
    let Ok(reader) = ParquetRecordBatchReaderBuilder::try_new(bytes.clone()) else { return false };
    if pages(bytes).iter().any(|page| spells(&String::from_utf8_lossy(page))) {
        return true;
    }
    reader.build().unwrap().map(Result::unwrap).any(|batch| {
        let has_it = |column: &arrow::array::ArrayRef| {
            (0..batch.num_rows()).filter_map(|row| text_at(column, row)).any(|seen| spells(&seen))
        };
        batch.columns().iter().any(has_it)
    })
}

/// Every page of a Parquet file, decompressed. A dictionary may have entries that no row uses.
fn pages(file: Bytes) -> Vec<Bytes> {
    let reader = SerializedFileReader::new(file).unwrap();
    let mut pages = Vec::new();
    for group in (0..reader.num_row_groups()).map(|at| reader.get_row_group(at).unwrap()) {
        for column in 0..group.num_columns() {
            let of_column = group.get_column_page_reader(column).unwrap();
            pages.extend(of_column.map(|page| page.unwrap().buffer().clone()));
        }
    }
    pages
}
