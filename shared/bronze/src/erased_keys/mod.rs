//! Keeps erased keys out of bronze, for good.
//!
//! An erasure leaves a keyed hash of the key on a list, which each batch names. Before a tick is
//! loaded, its files are searched for those keys. If one is there, the tick's ZIP is written again
//! without those rows, and that is what bronze loads.
//!
//! Anonymising empties some of those rows' values instead. `protect` leaves a column out of all rows,
//! or puts hashes in its place. They take the same way.

mod archive;
mod cuts;
mod digests;
mod edit;
mod filter;
mod list;
mod new_zip;
mod parquet;
mod protection;
mod purge;
mod replacement;
mod request;
mod search;
mod secret;
mod silver_rows;
mod tables;
mod zips;

pub use self::edit::Edit;
pub use self::filter::KeyFilter;
pub use self::list::{ErasedKeys, Erasure};
pub use self::parquet::rows_with_keys;
pub use self::purge::{ProtectionChange, protection_change};
pub(crate) use self::purge::{purge, purge_is_due};
pub use self::request::EraseRequest;
pub use self::search::{Found, FoundRows};
pub use self::secret::seal_secret;
pub use self::silver_rows::SilverSearch;
pub use self::tables::{erase, find, lift};
pub(crate) use self::tables::{search_again, search_is_due};
pub(crate) use self::zips::scrub_unloaded_zip;
pub use self::zips::{ScrubMode, Scrubbed};
