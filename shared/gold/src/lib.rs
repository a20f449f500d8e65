//! Gold: tables that unite SQL sources, mapped and enriched, each changed in one commit.
//!
//! Each source's own rows are kept beside the table, with a fingerprint of its SQL and of the versions
//! that it read. The table is a function of those rows, so refreshing one source never depends on what
//! a mapping or an enrichment did to another. A table that fails keeps its last good rows, and holds
//! back only the tables that read it.
//!
//! # Example
//!
//! `fato_receita` has the sources `direto` and `agencias`, and a mapping of states to regions. A tick
//! changes the one silver table that `direto` reads. [`run`] does this:
//!
//! | Step | Module | What happens |
//! |---|---|---|
//! | 1 | `refresh` | Goes through the tables, each after those that it reads |
//! | 2 | `table` | Finds that only the fingerprint of `direto` changed, and runs its SQL |
//! | 3 | `assemble` | Maps the new rows, and writes them. The files of `agencias` stay |
//! | 4 | `entry` | Claims one entry with the commits of all the tables |

mod assemble;
mod damage;
mod entry;
mod events;
mod lineage;
mod refresh;
mod request;
mod run;
mod table;
mod upkeep;
mod write;

pub use entry::recover_head;
pub use request::{GoldRequest, GoldResult, Movement, StepResult};
pub use run::{run, run_steps};
pub use upkeep::claim_empty_entry;
