//! SQL that gives PostgreSQL's answers, can only read, and reads only the relations that it is handed.
//!
//! DataFusion plans and runs it. Where the two differ, one of the `corrections` steps in.
//!
//! DataFusion compares names exactly, so every name is folded on its way in, in the SQL and in the
//! relations alike, and each result column gets its spelling back on the way out.
//!
//! # Example
//!
//! ```text
//! let query = Query::parse("select sum(cents) from silver.sales")?;
//! let tables = [("silver.sales".into(), Relation::of_files(name, schema, &folder, &files)?)].into();
//! let relation = session.plan(&query, &tables, &zone)?;
//! let batches = session.run(&relation).await?;
//! ```
//!
//! While that is planned, the correction `aggregates` widens `cents`, so that the sum cannot wrap
//! around. `corrections/mod.rs` lists them all. PostgreSQL's own types and arithmetic are in
//! `ticklake_pg`.

mod chunk_cache;
mod corrections;
mod declared;
mod distinct_counts;
mod distributed;
mod expression;
mod files;
mod functions;
mod join_order;
mod kept_rows;
mod memory;
mod operator;
pub mod pack;
mod partial_totals;
mod planner;
pub mod plans;
mod provider;
mod relation;
mod session;
mod size;
mod storage;
mod text_views;
mod tuning;
mod wide;
mod windows;

pub use corrections::{MEANING, OUTER_VALUES};
pub use datafusion::error::{DataFusionError as Error, Result};
pub use declared::{column_cast, common_type};
pub use expression::{Evaluated, Expression};
pub use files::Files;
pub use functions::lookup;
pub use relation::Relation;
pub use session::{Session, located, with_own_operators};
pub use ticklake_pg::fault::{Fault, unknown_column};
pub use ticklake_pg::syntax::parse::{Query, parse_expression};
pub use ticklake_pg::typed::types::stored as stored_type;
