//! Delta tables at reader version 1 and writer version 2.
//!
//! A data file is one row group, put together in memory from a [`Chunk`] for each column. A chunk
//! is encoded, constant, or copied from another file as it is, which is where the speed comes from.
//!
//! A commit lands once, however often and by however many workers it is tried.
//!
//! # Example
//!
//! ```text
//! let file = EncodedFile::from_batch(&rows)?.store(store, &folder, entry).await?;
//! let commit = Commit { add: vec![file], ..Commit::default() };
//! let version = table.commit(&commit, txn).await?;   // again with the same `txn` adds nothing
//! let files = table.snapshot(version).await?.files;
//! ```

mod authorship;
mod chunk;
mod commit;
mod committer;
mod constant;
mod damage;
mod dictionary;
mod encoder;
mod error;
mod file;
mod key_file;
mod listing;
mod log;
mod log_store;
mod pages;
mod patch;
mod read;
mod schema;
mod stats;

pub use authorship::{Authorship, authorship};
pub use chunk::Chunk;
pub use commit::{Commit, Reset, Txn};
pub use damage::{Scrutiny, check_files};
pub use dictionary::has_unused_entries;
pub use encoder::{Encoder, repeats};
pub use error::{Error, Result};
pub use file::{DataFile, EncodedFile, staged_for};
pub use key_file::{KeyEntry, KeyFile, KeyHash};
pub use listing::{LOG_FOLDER, LogListing};
pub use log::{Snapshot, Table};
pub use read::StoredFile;
pub use schema::DeltaSchema;
pub use stats::Summary;
