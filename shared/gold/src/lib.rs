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
//! | 2 | `table` | Finds that only the fingerprint of `direto` changed |
//! | 3 | `inputs` | Finds silver's change sets since `direto` last ran |
//! | 4 | `step` | Has `ticklake_incremental` work out the change in its rows, or else runs its SQL whole |
//! | 5 | `update` | Rewrites the files that hold the changed rows |
//! | 6 | `assemble` | Takes that change through the mapping, by the same two steps. The files of `agencias` stay |
//! | 7 | `rule` | Takes the table's change through its rules. If one rejects it, `refresh` takes the table back |
//! | 8 | `entry` | Claims one entry with the commits of all the tables |

mod assemble;
mod cluster;
mod company;
mod damage;
mod edits;
mod entry;
mod events;
mod inputs;
mod lineage;
mod place;
mod recipe;
mod refresh;
mod report;
mod request;
mod row_encoder;
mod rule;
mod run;
mod start;
mod step;
mod table;
mod update;
mod upkeep;
mod verify;
mod view;
mod write;

pub use cluster::work_of;
pub use entry::recover_head;
pub use request::{GoldRequest, GoldResult, Movement, StepResult};
pub use run::{run, run_draft, run_steps};
pub use upkeep::claim_empty_entry;
pub use verify::{Verdict, verify};
pub use write::store_rows;
