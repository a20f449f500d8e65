//! Delta tables at reader version 1 and writer version 2.
//!
//! A data file is one row group, put together in memory from a [`Chunk`] for each column. A chunk
//! is encoded, constant, or copied from another file as it is, which is where the speed comes from.

mod authorship;
mod chunk;
mod encoder;
mod file;
mod listing;
mod log;
mod log_store;
mod pages;
mod read;
mod schema;
mod stats;

pub use authorship::{Authorship, authorship};
pub use chunk::Chunk;
pub use encoder::Encoder;
pub use file::{DataFile, EncodedFile, staged_for};
pub use listing::{LOG_FOLDER, LogListing};
pub use log::{Commit, Snapshot, Table, Txn};
pub use read::StoredFile;
pub use schema::DeltaSchema;
pub use stats::Summary;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] object_store::Error),
    #[error("the Delta log of {table} could not be read or written: {source}")]
    Log { table: String, source: Box<deltalake::DeltaTableError> },
    #[error(transparent)]
    Parquet(#[from] parquet::errors::ParquetError),
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
}
