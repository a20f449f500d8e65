//! Read-only answers about a lake or a definition: `query`, `why`, `lineage`, `status` and `check`.
//!
//! Each is a function of a [`ticklake_context::Context`]. It reads the stages' newest finished journal
//! entries, so it is safe beside running workers and never sees half of a tick. It imports no stage,
//! and cannot change a table. The one record that it writes is an operator's, in [`accept_commits`].
//!
//! # Example
//!
//! ```text
//! let cx = engine.context(&scope);
//! let answer = ticklake_inspect::query(&cx, "select count(*) from silver.reservas").await?;
//! let overview = ticklake_inspect::overview(&cx).await?;   // rows by layer, from no data file
//! ```
//!
//! The first reads three journals' heads, plans the SQL over the versions that they give, and streams
//! the result. The second needs only those heads, which is why `status` is quick on any lake.

mod check;
mod compare;
mod coverage;
mod health;
mod lineage;
mod moment;
mod overview;
mod personal;
mod quality;
mod query;
mod runs;
mod timings;
mod troubles;
mod unit_tests;
pub mod why;

pub use check::{
    Checked, Consumed, GoldFault, PlannedRefresh, check, check_with, consumer_changes,
    describe_consumer,
};
pub use coverage::{Coverage, ForeignCommit, accept_commits, coverage};
pub use health::{Health, health};
pub use lineage::lineage;
pub use moment::done_together_with;
pub use overview::{Overview, TableOverview, overview};
pub use personal::{fed_by_lost_columns, fed_by_personal};
pub use quality::{RuleResult, gold_quality, quality};
pub use query::{Answer, query, query_all_orgs, query_at, type_name};
pub use runs::{Input, Run, Write, runs};
pub use timings::{TimedTick, timed_ticks};
pub use troubles::Trouble;
pub use unit_tests::{TestOutcome, run_unit_tests};
