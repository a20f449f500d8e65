//! Makes ticks from PostgreSQL and from landing folders.
//!
//! Both claim their ticks in a numbered log before they hand them over, and learn from the ticks'
//! own records what became of them. So a run that is killed leaves the next one all that it needs.
//!
//! # Example
//!
//! The last extract read `reservas` up to 10:00, and the next one starts:
//!
//! | Step | Module | What happens |
//! |---|---|---|
//! | 1 | `log`, `extract::ledger` | The last extract's ticks were loaded, so its watermark counts |
//! | 2 | `extract::plan` | The table gets a delta, from 10:00 less the lookback |
//! | 3 | `postgres`, `extract::pieces` | Those rows become Parquet files |
//! | 4 | `extract::pack`, `log` | The files become ticks, whose ids are claimed |
//!
//! Had one of the last extract's ticks been rejected, step 1 would have gone back to the one before.

mod error;
pub mod extract;
mod ids;
pub mod landing;
mod log;
pub mod postgres;
mod spool;

pub use error::{Error, Result};
pub use spool::Spool;
