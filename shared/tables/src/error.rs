//! Failures of the store, of a Delta log, or of a Parquet file.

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
