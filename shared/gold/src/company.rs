//! What a table may take while others are built beside it. Work that needs more ends in
//! [`Error::TooLarge`], and is done again alone, so that no table fails for another's use of memory.

use ticklake_context::{Context, Error, Result};
use ticklake_incremental::Input;
use ticklake_jobs::is_large;

/// They share the memory for joins and sorts, but each has its own file buffers.
pub(crate) const TABLES_AT_ONCE: usize = 2;
/// A whole run that reads this many times the memory, in Parquet, is likely to need all of it.
const ALONE_FROM_MEMORIES: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Company {
    Alone,
    BesideOthers,
}

impl Company {
    /// For the changed rows, and those that they reach.
    pub fn change_bytes(self, cx: &Context) -> u64 {
        let of_all_tables = cx.settings.memory_bytes / 2;
        match self {
            Self::Alone => of_all_tables as u64,
            Self::BesideOthers => (of_all_tables / TABLES_AT_ONCE) as u64,
        }
    }

    /// Before a whole run over `inputs`. A large one keeps every core busy by itself.
    pub fn check_size(self, cx: &Context, inputs: &[&Input]) -> Result<()> {
        let bytes: u64 = inputs.iter().map(|input| input.bytes()).sum();
        let fills_memory = bytes / ALONE_FROM_MEMORIES >= cx.settings.memory_bytes as u64;
        let goes_to_cluster = is_large(cx, inputs.iter().flat_map(|input| &input.files));
        if self == Self::BesideOthers && (fills_memory || goes_to_cluster) {
            return Err(Error::TooLarge);
        }
        cx.check_size(bytes)
    }

    /// The error to act on, in place of one that the build has met.
    pub fn judge(self, error: Error) -> Error {
        match (self, error) {
            (Self::BesideOthers, Error::Memory(_)) => Error::TooLarge,
            (_, error) => error,
        }
    }
}
