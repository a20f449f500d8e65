//! Bronze: every row of every accepted tick, once, as it came.
//!
//! A tick is loaded whole or rejected whole, and a bad one never blocks the next. Rows are only ever
//! added. The exceptions are an operator's: an undo, an erasure, and a rebuild from the ZIPs.
//!
//! # Example
//!
//! Two ticks wait, and the second has a file that is not Parquet. [`run`] makes one journal entry, or
//! *batch*, of both:
//!
//! | Step | Module | What happens |
//! |---|---|---|
//! | 1 | `queue` | Finds both ticks by their markers |
//! | 2 | `unpack` | Opens each ZIP, and checks every byte. The second tick is rejected here |
//! | 3 | `snapshot` | Parks a part of a split snapshot, until all the others have come |
//! | 4 | `tick`, `schema` | Plans each file and its constant audit columns, and adds new columns to the tables |
//! | 5 | `load` | Writes data files, with a hash and the audit columns for each row |
//! | 6 | `holds`, `limits` | Rejects a tick that would destroy a table, or passes a contract's `limits` |
//! | 7 | `batch` | Gathers the files into one commit for each table |
//! | 8 | `entry` | Claims the batch, writes both ticks' outcomes, and wakes silver |

mod arrivals;
mod batch;
mod census;
mod entry;
pub mod erased_keys;
mod events;
mod export;
mod holds;
mod limits;
mod lineage;
mod live_rows;
mod load;
mod queue;
mod reload;
mod rename;
mod rewrite;
mod run;
mod schema;
mod snapshot;
mod tick;
mod undo;
mod unpack;
mod upkeep;

pub use entry::recover_head;
pub use reload::{Reloaded, reload};
pub use run::{adopt_definition, pass_on_reference, run};
pub use snapshot::abandon_snapshot;
pub use undo::{Undone, undo};
pub use upkeep::{claim_empty_batch, merge_small_files, request_rebuild};
