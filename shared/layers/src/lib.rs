//! The engine: bronze, silver and gold over a lake.
//!
//! Every stage works the same way. It finishes the head of its journal, stages data files that no
//! table refers to yet, and claims the next entry, which names them. The claim is the commit point:
//! anyone can then finish it, any number of times. `docs/architecture.md` has the reasoning.

mod activity;
mod bronze;
mod catalog;
mod check;
pub mod columns;
mod compact;
mod consumers;
mod coverage;
mod engine;
mod erase;
mod error;
mod export;
mod gold;
mod health;
mod journal;
mod lineage;
mod maintain;
mod openlineage;
mod overview;
mod pool;
mod query;
mod rebuild;
mod registration;
mod renames;
mod rollout;
mod silver;
mod staging;
pub mod trial;
mod watermarks;
pub mod why;

pub use activity::{RuleResult, TimedTick};
pub use bronze::{Reloaded, read_metadata};
pub use check::{Checked, check};
pub use consumers::{Consumed, changes as consumer_changes};
pub use coverage::{Coverage, ForeignCommit};
pub use engine::{Engine, Observer, Outcome, Report, Settings, Sizes};
pub use erase::{Audited, EraseRequest, Erased, Erasure, KeySearch};
pub use error::{Error, Result};
pub use export::DuckDb;
pub use gold::{GoldRequest, GoldResult, Movement, StepResult, Unmatched};
pub use health::Health;
pub use lineage::{Input, Operation, Run, Write};
pub use maintain::{Amount, Maintained, Upkeep};
pub use overview::{Overview, TableOverview};
pub use pool::guarded;
pub use query::Answer;
pub use registration::Registered;
