//! Words a failure to decode a file for its sender.

use ticklake_context::{Error, Result, pool};

/// Runs a step of decoding, and words its failure for the sender.
pub fn decoding<T>(step: impl FnOnce() -> Result<T>) -> Result<T> {
    pool::guarded(step).map_err(|error| match error {
        Error::Data(reason) => Error::Data(format!(
            "not a readable Parquet file ({reason}); write it again and send it under a new tick id"
        )),
        other => other,
    })
}

pub(crate) fn unreadable<T>(reason: &str) -> Result<T> {
    decoding(|| Err(Error::Data(reason.into())))
}
