//! Sorts failures by what the stage does next: retry, record, or hand over.

use std::fmt::{Debug, Display};

use datafusion::error::DataFusionError;
use ticklake_definition::Sql;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Lake(#[from] ticklake_core::Error),
    /// The same data and definition would fail the same way, so a stage records it and goes on.
    #[error("{0}")]
    Data(String),
    /// A stage records it, as it does a fault in the data. A reader may also have been overtaken
    /// by a cleanup, so for a reader a retry can help.
    #[error("{0}: `ticklake rebuild --from zips` restores its table")]
    Damaged(String),
    #[error("{0}: the work does not fit in memory; raise TICKLAKE_MEMORY_BYTES or the task's size")]
    Memory(String),
    #[error(
        "the work is larger than this function takes: run it with `ticklake`, or as an ECS task"
    )]
    TooLarge,
}

impl Error {
    pub fn retry_helps(&self) -> bool {
        match self {
            Self::Lake(error) => error.retry_helps(),
            Self::Damaged(_) => true,
            Self::Data(_) | Self::Memory(_) | Self::TooLarge => false,
        }
    }

    /// Says where a fault in the data or the definition lies.
    pub fn at(self, place: impl Display) -> Self {
        match self {
            Self::Data(reason) => Self::Data(format!("{place}: {reason}")),
            Self::Memory(reason) => Self::Memory(format!("{place}: {reason}")),
            Self::Damaged(reason) => Self::Damaged(format!("{place}: {reason}")),
            other => other,
        }
    }

    /// Says which SQL is at fault, unless the reason names a line of it already.
    pub fn in_sql(self, sql: &Sql) -> Self {
        let file = sql.origin.trim_end_matches(|digit: char| digit.is_ascii_digit());
        match &self {
            Self::Data(reason) if reason.starts_with(file) => self,
            _ => self.at(&sql.origin),
        }
    }

    /// Libraries wrap a failure of the store or the disk in their own errors, and it must not be
    /// taken for bad data.
    fn classify(error: &(dyn std::error::Error + 'static), text: String) -> Self {
        let outage = std::iter::successors(Some(error), |error| error.source()).any(|cause| {
            cause.is::<object_store::Error>()
                || cause
                    .downcast_ref::<std::io::Error>()
                    .is_some_and(|io| io.raw_os_error().is_some())
        });
        if outage { Self::outage(text) } else { Self::Data(text) }
    }

    /// A cluster's own failure, which is no fault of the data.
    pub fn of_cluster(reason: impl Display) -> Self {
        ticklake_core::Error::Service { service: "the cluster", reason: reason.to_string() }.into()
    }

    fn outage(reason: String) -> Self {
        ticklake_core::Error::Service { service: "storage", reason }.into()
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        Self::Lake(error.into())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Lake(error.into())
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::classify(&error, error.to_string())
    }
}

impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        Self::classify(&error, error.to_string())
    }
}

impl From<ticklake_tables::Error> for Error {
    fn from(error: ticklake_tables::Error) -> Self {
        match error {
            ticklake_tables::Error::Store(error) => error.into(),
            ticklake_tables::Error::Parquet(error) => error.into(),
            ticklake_tables::Error::Arrow(error) => error.into(),
            damaged @ ticklake_tables::Error::Damaged { .. } => Self::Damaged(damaged.to_string()),
            log @ ticklake_tables::Error::Log { .. } => Self::outage(log.to_string()),
        }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        if let Some(fault) = ticklake_sql::Fault::of(&error) {
            return Self::Data(fault.to_string());
        }
        match error.find_root() {
            DataFusionError::ResourcesExhausted(_) => Self::Memory("SQL".into()),
            DataFusionError::External(inner) if inner.is::<Self>() => match inner.downcast_ref() {
                Some(Self::Lake(lake)) => Self::outage(lake.to_string()),
                _ => Self::Data(inner.to_string()),
            },
            // SQL reads only ticklake's own files, and DataFusion keeps no more than the text of a
            // store's error in reading one.
            DataFusionError::ParquetError(cause) => Self::outage(cause.to_string()),
            DataFusionError::Plan(reason) => Self::Data(reason.clone()),
            DataFusionError::SQL(reason, _) => Self::Data(reason.to_string()),
            root => Self::classify(&error, root.strip_backtrace()),
        }
    }
}

/// `None` in place of an [`Error::Damaged`].
pub fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Damaged(_)) => Ok(None),
        other => other.map(Some),
    }
}
