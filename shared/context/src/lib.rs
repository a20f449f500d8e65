//! What every stage works with: one scope's lake, the settings, a pool of threads and a SQL session.
//!
//! A [`Context`] belongs to one org and one pipeline, and every folder that it names lies in that
//! scope. An [`Error`] says what the stage does next: try again, record the failure, or hand the
//! work to a larger worker.
//!
//! # Example
//!
//! Counting the rows of a table's files, with the decoding off the async threads:
//!
//! ```text
//! let files = cx.files_at(&table, version).await?;
//! let (store, folder) = (cx.lake().store().clone(), cx.folder(&table));
//! let counts = cx.pool.map(files, move |file| {
//!     Ok(pool::wait(StoredFile::fetch(&store, &folder, &file))?.rows())
//! });
//! let rows: usize = counts.await?.iter().sum();
//! ```

mod cluster;
mod context;
mod duckdb;
mod error;
mod fingerprint;
pub mod pool;
mod report;
mod requests;
mod settings;

pub use cluster::Cluster;
pub use context::Context;
pub use duckdb::DuckDb;
pub use error::{Error, Result, unless_damaged};
pub use fingerprint::fingerprint;
pub use report::StageReport;
pub use requests::concurrently;
pub use settings::{FileSizes, Observer, Settings};
