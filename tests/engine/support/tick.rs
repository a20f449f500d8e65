//! Builds ticks in memory.

use std::io::{Cursor, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use ticklake_core::{Mode, TickId};

pub fn id(number: usize) -> TickId {
    format!("20260508T000000__t{number:05}").parse().unwrap()
}

pub fn longs<T: Into<Option<i64>>>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<Int64Array>())
}

pub fn texts<'a, T: Into<Option<&'a str>>>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<StringArray>())
}

pub fn batch(columns: impl IntoIterator<Item = (&'static str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

pub fn parquet(rows: &RecordBatch, group_rows: usize) -> Vec<u8> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(group_rows));
    let mut writer =
        ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap()
}

#[derive(Clone, Debug)]
pub struct Tick {
    pub id: TickId,
    pub mode: Mode,
    pub files: Vec<(String, Vec<u8>)>,
    pub total_rows: serde_json::Value,
    pub continues: Option<TickId>,
}

impl Tick {
    pub fn delta(number: usize) -> Self {
        Self {
            id: id(number),
            mode: Mode::Delta,
            files: Vec::new(),
            total_rows: Default::default(),
            continues: None,
        }
    }

    pub fn full(number: usize) -> Self {
        Self { mode: Mode::Full, ..Self::delta(number) }
    }

    pub fn with(
        self,
        table: &str,
        columns: impl IntoIterator<Item = (&'static str, ArrayRef)>,
    ) -> Self {
        self.with_file(&format!("{table}.parquet"), parquet(&batch(columns), 1 << 20))
    }

    pub fn with_file(mut self, path: &str, bytes: Vec<u8>) -> Self {
        self.files.push((path.into(), bytes));
        self
    }

    pub fn zip(&self) -> Bytes {
        let Self { id, mode, total_rows, continues, .. } = self;
        let manifest = serde_json::json!({"tick_id": id, "mode": mode, "total_rows": total_rows, "continues": continues});
        let manifest = manifest.to_string();
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let stored = zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored);
        for (path, bytes) in
            [("_manifest.json".into(), manifest.into_bytes())].iter().chain(&self.files)
        {
            zip.start_file(path, stored).unwrap();
            zip.write_all(bytes).unwrap();
        }
        zip.finish().unwrap().into_inner().into()
    }
}
