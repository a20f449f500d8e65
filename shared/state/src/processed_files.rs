//! `control.processed_files`: a row for each file that bronze has loaded.

use std::sync::Arc;
use ticklake_core::model::table_id::TableId;
use ticklake_journal::Staging;
use ticklake_tables::DataFile;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use ticklake_context::Result;

/// The column that has the id of a file's tick.
pub const TICK_ID: &str = "ingestion_id";

pub struct Row {
    pub source_system: Option<String>,
    pub table: String,
    pub path: String,
    pub modified: Option<DateTime<Utc>>,
    pub size: u64,
    pub ingestion_id: String,
    pub processed_at: DateTime<Utc>,
}

pub fn schema() -> SchemaRef {
    let fields = columns(&[])
        .into_iter()
        .map(|(name, column)| crate::columns::field(name, column.data_type().clone()));
    Arc::new(arrow::datatypes::Schema::new(fields.collect::<Vec<_>>()))
}

/// Stages a file of the table.
pub async fn stage(staging: &Staging, rows: Vec<Row>) -> Result<DataFile> {
    let job = staging.clone();
    let folder = staging.cx.folder(&TableId::processed_files());
    staging.cx.pool.spawn(move || job.put_batch(&folder, &batch(&rows)?)).await
}

fn batch(rows: &[Row]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(
        schema(),
        columns(rows).into_iter().map(|(_, column)| column).collect(),
    )?)
}

fn columns(rows: &[Row]) -> Vec<(&'static str, ArrayRef)> {
    let text = |value: fn(&Row) -> Option<String>| {
        Arc::new(rows.iter().map(value).collect::<StringArray>()) as ArrayRef
    };
    let time = |value: fn(&Row) -> Option<DateTime<Utc>>| {
        let micros: TimestampMicrosecondArray =
            rows.iter().map(|row| Some(value(row)?.timestamp_micros())).collect();
        Arc::new(micros.with_data_type(ticklake_values::timestamp())) as ArrayRef
    };
    vec![
        ("source_system", text(|row| row.source_system.clone())),
        ("source_table", text(|row| Some(row.table.clone()))),
        ("source_file_path", text(|row| Some(row.path.clone()))),
        ("source_file_name", text(|row| row.path.rsplit('/').next().map(str::to_owned))),
        ("file_modification_time", time(|row| row.modified)),
        ("file_size", Arc::new(rows.iter().map(|row| row.size as i64).collect::<Int64Array>())),
        (TICK_ID, text(|row| Some(row.ingestion_id.clone()))),
        ("processed_at", time(|row| Some(row.processed_at))),
        ("target_table", text(|row| Some(format!("bronze.{}", row.table)))),
        ("status", text(|_| Some("SUCCESS".into()))),
        ("created_at", time(|row| Some(row.processed_at))),
    ]
}
