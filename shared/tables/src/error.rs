//! Failures of the store, of a Delta log, or of a Parquet file.

use object_store::path::Path;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] object_store::Error),
    #[error("the Delta log of {table} could not be read or written: {source}")]
    Log { table: String, source: Box<deltalake::DeltaTableError> },
    #[error("{key} is {damage}")]
    Damaged { key: String, damage: &'static str },
    #[error(transparent)]
    Parquet(#[from] parquet::errors::ParquetError),
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
}

impl Error {
    pub(crate) fn missing(key: &Path) -> Self {
        Self::Damaged { key: key.to_string(), damage: "missing" }
    }

    pub(crate) fn unreadable(key: &Path) -> Self {
        Self::Damaged { key: key.to_string(), damage: "damaged" }
    }
}
