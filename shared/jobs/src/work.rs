//! What a stage makes of a job on each machine: where the rows come from, and what becomes of them.
//!
//! A task may run twice, when an executor is lost. The result of only one run is used, and the files
//! of the other are left for cleanup, as a losing worker's are.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use serde::Serialize;
use serde_json::Value;
use ticklake_context::{Error, Result};
use ticklake_journal::Staging;
use ticklake_tables::DataFile;

pub type Rows = BoxStream<'static, Result<RecordBatch>>;

pub struct Work {
    pub source: Source,
    pub sink: Arc<dyn Sink>,
}

pub enum Source {
    /// The rows of an optimised plan.
    Query(Box<LogicalPlan>),
    /// The job's files themselves, some for each task. See [`files_in`].
    Files,
    Shuffle(Shuffle),
}

/// Rows that are read from the job's files, and then go to the sinks by the value of one column.
pub struct Shuffle {
    pub reader: Arc<dyn Reader>,
    pub schema: SchemaRef,
    pub column: usize,
    pub sinks: usize,
}

pub trait Reader: Send + Sync {
    fn read(&self, staging: &Staging, files: Vec<DataFile>) -> Result<Rows>;
}

#[async_trait]
pub trait Sink: Send + Sync {
    /// Takes one task's rows, and returns what the coordinator is to know.
    async fn take(&self, staging: &Staging, rows: Rows) -> Result<Value>;
}

/// A sink's result, as it is sent.
pub fn result(value: impl Serialize) -> Result<Value> {
    serde_json::to_value(value).map_err(Error::of_cluster)
}

/// One row for each.
pub fn files_as_rows(files: &[DataFile]) -> Result<RecordBatch> {
    let texts = files.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>();
    let texts: ArrayRef = Arc::new(StringArray::from(texts.map_err(Error::of_cluster)?));
    Ok(RecordBatch::try_from_iter([("file", texts)])?)
}

/// The reverse of [`files_as_rows`].
pub async fn files_in(mut rows: Rows) -> Result<Vec<DataFile>> {
    let mut files = Vec::new();
    while let Some(batch) = rows.try_next().await? {
        for text in batch.column(0).as_string::<i32>().iter().flatten() {
            files.push(serde_json::from_str(text).map_err(Error::of_cluster)?);
        }
    }
    Ok(files)
}
