//! Silver: the current, valid row of each key, and the invalid rows in quarantine.
//!
//! Of a key's rows, the one with the greatest watermark wins, and then the one from the latest tick,
//! file and row. A full tick supersedes all earlier ones. So silver depends on which ticks bronze has,
//! and never on the order in which they came. A table that fails holds back no other.
//!
//! # Example
//!
//! Silver has `reservas` in three files, with the keys 1 to 100, 101 to 200, and 201 to 230. A tick
//! updates key 150, adds key 231, and has a row that fails a rule. [`run`] does this:
//!
//! | Step | Module | What happens |
//! |---|---|---|
//! | 1 | `upstream` | Reads the bronze batches that silver has not taken in |
//! | 2 | `table` | Sees that the contract is unchanged, so only the new tick's files are needed |
//! | 3 | `inputs` | Applies the contract to them, and stages the failing row for the quarantine |
//! | 4 | `segments` | Rewrites the second and third files, and notes the change set. The first is not read |
//! | 5 | `stale`, `history` | Updates the list of stale keys, and the history table if there is one |
//! | 6 | `entry` | Claims one entry with all of those commits, and wakes gold |

mod cluster;
mod entry;
mod events;
mod history;
mod inputs;
mod lineage;
mod ranks;
mod reference;
mod row_counter;
mod run;
mod segments;
mod stale;
mod table;
mod update;
mod upkeep;
mod upstream;

pub use cluster::work_of;
pub use entry::recover_head;
pub use row_counter::SilverRowCounter;
pub use run::run;
pub use upkeep::{claim_empty_entry, merge_small_files};
