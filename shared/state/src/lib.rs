//! What each stage stores: the state in its journal entries, and the columns and files of its tables.
//!
//! The stages do not import each other. Silver learns what bronze did from a [`BronzeState`], and
//! gold learns of silver from a [`SilverState`]. So these types are the contract between the stages,
//! and also the lake's format: a change to one must still read every entry that a release has written.
//! A field that was renamed keeps its stored name through `serde(rename)`.
//!
//! # Example
//!
//! Bronze's entry 12 loaded one tick, which brought 40 rows of `reservas`. In part, its state is:
//!
//! ```json
//! {"ticks": [{"tick": "20260508T130000__a2", "verdict": {"loaded": {"mode": "delta"}}}],
//!  "tables": {"reservas": {"rows": 5040, "newest_full": "20260508T120000__a1"},
//!             "hoteis":   {"rows": 12,   "newest_full": "20260508T120000__a1"}}}
//! ```
//!
//! `ticks` is of this entry alone, and `tables` has every table. Silver reads from it that
//! `reservas` has news, and that none of its rows from before the tick `a1` counts any more.

mod aliases;
mod bronze;
pub mod columns;
pub mod compact;
mod descriptions;
mod extract_watermark;
mod files;
mod gold;
pub mod lineage;
mod loaded_ticks;
mod pin;
pub mod processed_files;
pub mod segment_files;
mod silver;

pub use bronze::{
    BronzeState, BronzeTableState, ColumnDrift, DecidedTick, ParkedTick, UndoneTick,
    may_have_ticks_from, tick_range,
};
pub use descriptions::{Described, describe_tables};
pub use extract_watermark::ExtractWatermark;
pub use files::{encoder, keep_rows, read_as};
pub use gold::{
    GoldState, GoldTableState, InputVersions, RefreshWay, RuleOutputs, SourceOutput, StepMemory,
    StepRefresh, StoredRows, Unmatched, ViewState, with_indirect_inputs,
};
pub use loaded_ticks::{FullTick, NewestTicks, full_ticks_since, newest_ticks_without};
pub use pin::{Pin, PinnedTable};
pub use silver::{
    ChangeSet, CompletedTick, Indexes, KeyRun, LostKeys, ReferenceCopy, RuleCounts, SilverState,
    SilverTableState, StaleKeys, TickRows,
};
