//! Bronze: every row of every accepted tick, once, as it came.
//!
//! A tick is loaded whole or rejected whole, and a bad one never blocks the next. Rows are only ever
//! added. The two exceptions are an operator's: an erasure, and a rebuild from the ZIPs.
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
//! | 3 | `schema` | Adds the first tick's new columns to its tables |
//! | 4 | `load` | Writes data files, with a hash and the audit columns for each row |
//! | 5 | `limits` | Holds the tick to its contracts' `limits` |
//! | 6 | `batch` | Gathers the files into one commit for each table |
//! | 7 | `entry` | Claims the batch, writes both ticks' outcomes, and wakes silver |

mod arrivals;
mod batch;
mod entry;
pub mod erased_keys;
mod events;
mod export;
mod limits;
mod lineage;
mod live_rows;
mod load;
mod queue;
mod reload;
mod rename;
mod run;
mod schema;
mod tick;
mod unpack;
mod upkeep;

pub use entry::{claim, recover_head};
pub use lineage::record_lineage;
pub use reload::{Reloaded, reload};
pub use run::{adopt_definition, run};
pub use upkeep::{claim_empty_batch, merge_small_files, request_rebuild};
