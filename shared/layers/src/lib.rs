//! The engine: bronze, silver and gold over a lake.
//!
//! Every stage works the same way. It finishes the head of its journal, stages data files that no
//! table refers to yet, and claims the next entry, which names them. The claim is the commit point:
//! anyone can then finish it, any number of times. `docs/architecture.md` has the reasoning.

mod bronze;
mod catalog;
mod check;
pub mod columns;
mod compact;
mod engine;
mod error;
mod gold;
mod journal;
mod overview;
mod pool;
mod query;
mod silver;
mod staging;

pub use bronze::read_metadata;
pub use check::{Checked, check};
pub use engine::{Engine, Observer, Outcome, Report, Settings, Sizes};
pub use error::{Error, Result};
pub use gold::{GoldRequest, GoldResult, Movement, StepResult, Unmatched};
pub use overview::{Overview, TableOverview};
pub use pool::guarded;
pub use query::Answer;
