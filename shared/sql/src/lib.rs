//! SQL that can only read, and only the relations that it is handed.
//!
//! DataFusion compares names exactly, so every name is folded on its way in, in the SQL and in the
//! relations alike, and each result column gets its spelling back on the way out.

mod expression;
mod files;
mod functions;
mod parse;
mod relation;
mod session;
pub mod trace;

pub use datafusion::error::{DataFusionError as Error, Result};
pub use expression::{Evaluated, Expression};
pub use functions::lookup;
pub use parse::{Query, parse_expression};
pub use relation::Relation;
pub use session::Session;
