//! SQL that gives PostgreSQL's answers, can only read, and reads only the relations that it is handed.
//!
//! DataFusion plans and runs it. Where the two differ, one of the `corrections` steps in.
//!
//! DataFusion compares names exactly, so every name is folded on its way in, in the SQL and in the
//! relations alike, and each result column gets its spelling back on the way out.

mod corrections;
mod declared;
mod dialect;
mod expression;
mod fault;
mod files;
mod functions;
mod kept_rows;
mod memory;
mod misread;
mod pack;
mod parse;
mod planner;
mod plans;
mod postgres;
mod provider;
mod relation;
mod session;
mod size;
mod syntax;
pub mod trace;
mod typed;

pub use corrections::MEANING;
pub use datafusion::error::{DataFusionError as Error, Result};
pub use declared::{column_cast, common_type};
pub use expression::{Evaluated, Expression};
pub use fault::{Fault, unknown_column};
pub use functions::lookup;
pub use parse::{Query, parse_expression};
pub use relation::Relation;
pub use session::Session;
pub use typed::types::stored as stored_type;
