//! Decodes every object of a lake, whether or not a table refers to it, and looks for a text.

use std::io::{Cursor, Read};

use bytes::Bytes;
use object_store::path::Path;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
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
    let Ok(reader) = ParquetRecordBatchReaderBuilder::try_new(bytes) else { return false };
    reader.build().unwrap().map(Result::unwrap).any(|batch| {
        let has_it = |column: &arrow::array::ArrayRef| {
            (0..batch.num_rows()).filter_map(|row| text_at(column, row)).any(|seen| spells(&seen))
        };
        batch.columns().iter().any(has_it)
    })
}
