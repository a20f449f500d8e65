//! Keeps erased keys out of bronze, for good.
//!
//! An erasure leaves a keyed hash of the key on a list, which each batch names. Before a tick is
//! loaded, its files are searched for those keys. If one is there, the tick's ZIP is written again
//! without those rows, and that is what bronze loads.

mod list;
mod parquet;
mod zips;

pub use self::list::{ErasedKeys, Erasure, KeyFilter, canonical_text, spellings_of};
pub use self::parquet::rows_with_keys;
pub use self::zips::Scrubbed;
