//! How a worker is set up. The command line and the functions fill these in from the environment.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ticklake_core::control::outbox;
use ticklake_core::ports::Collector;
use ticklake_core::ports::metastore::Metastore;

use crate::cluster::Cluster;
use crate::duckdb::DuckDb;

/// Told how a stage advances, so that a terminal can show it.
pub trait Observer: Debug + Send + Sync {
    /// `rows` more rows are about to be read for `what`.
    fn expect(&self, _what: &str, _rows: u64) {}
    fn advance(&self, _rows: u64) {}
    /// Something was left undone that fails no tick. It is in the log as well.
    fn warn(&self, _text: &str) {}
}

impl Observer for () {}

#[derive(Clone, Debug)]
pub struct Settings {
    /// The name under which this worker's death is traced to its ticks.
    pub worker: String,
    /// What sorts, joins and aggregates may hold before they spill to disk.
    pub memory_bytes: usize,
    /// How long one step of gold may run, and how much it may write.
    pub step_time: Duration,
    pub step_bytes: u64,
    /// With more input than this, a stage does nothing and fails with [`crate::Error::TooLarge`].
    pub max_input_bytes: Option<u64>,
    /// Another program takes over after bronze.
    pub external_silver: bool,
    pub threads: usize,
    pub sizes: FileSizes,
    pub observer: Arc<dyn Observer>,
    /// With one, OpenLineage events are marked for posting as well as kept.
    pub collector: Option<Arc<dyn Collector>>,
    /// The OpenLineage namespace of the jobs.
    pub job_namespace: String,
    /// With one, each stage ends by registering its new tables and schemas.
    pub metastore: Option<Arc<dyn Metastore>>,
    /// Writes the export of a pipeline that asks for one. `None` is for a lake in scratch space.
    pub duckdb: Option<DuckDb>,
    /// With one, large rebuilds of silver and large whole runs of gold are handed to it.
    pub cluster: Option<Arc<dyn Cluster>>,
    /// One of SQL's corrections to leave out, for the test that shows the fault which it mends.
    pub without_correction: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            worker: format!("pid-{}", std::process::id()),
            memory_bytes: 512 << 20,
            step_time: Duration::from_secs(3600),
            step_bytes: 100 << 30,
            max_input_bytes: None,
            external_silver: false,
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            sizes: FileSizes::default(),
            observer: Arc::new(()),
            collector: None,
            job_namespace: outbox::JOB_NAMESPACE.into(),
            metastore: None,
            duckdb: Some(DuckDb::new(None)),
            cluster: None,
            without_correction: None,
        }
    }
}

/// How rows are laid out in files. They change no result, and tests shrink them to reach every path.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FileSizes {
    /// The rows of a full data file.
    pub file_rows: usize,
    /// A source row group with fewer rows is encoded afresh rather than copied.
    pub copy_rows: usize,
    /// How many small files of a size are merged at once.
    pub merge_files: usize,
    /// Gold that reads fewer bytes is computed whole. At 0, sizes are never the reason for that.
    pub incremental_bytes: u64,
}

impl Default for FileSizes {
    fn default() -> Self {
        Self { file_rows: 128 << 10, copy_rows: 4096, merge_files: 16, incremental_bytes: 1 << 20 }
    }
}

impl FileSizes {
    /// What a file may take in memory, decoded, however few its rows.
    pub const FILE_BYTES: usize = 64 << 20;

    /// Writing up to this many rows costs hardly more than writing one.
    pub const FEW_ROWS: usize = 128;

    /// Rows that are split over files only beyond this, so that no split leaves a sliver.
    pub fn max_rows(self) -> usize {
        self.file_rows + self.file_rows / 4
    }

    /// A file with fewer rows is small, and is in time joined with others.
    pub fn tail_rows(self) -> usize {
        (self.file_rows / 8).max(1)
    }

    /// The size at which the last file of a silver table is closed. Most ticks rewrite that file,
    /// so it is kept in proportion to the `rows` that one brings.
    pub fn tail_for(self, rows: usize) -> usize {
        (2 * rows).max(Self::FEW_ROWS).min(self.tail_rows())
    }
}
