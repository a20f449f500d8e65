//! Errors, grouped by what the caller does next. None holds a password or a row's value.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The source cannot be named so.
    #[error("{0}")]
    Usage(String),
    /// The source or the definition must change first.
    #[error("{0}")]
    Refused(String),
    /// A retry may help.
    #[error("{0}")]
    Unavailable(String),
    #[error(transparent)]
    Lake(#[from] ticklake_core::Error),
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Lake(error.into())
    }
}

impl From<ticklake_core::Refusal> for Error {
    fn from(refusal: ticklake_core::Refusal) -> Self {
        Self::Lake(refusal.into())
    }
}

impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        std::io::Error::other(error).into()
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Refused(format!("rows could not be encoded: {error}"))
    }
}
