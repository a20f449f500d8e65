//! SQL that can only read, and only the relations that it is handed.
//!
//! DataFusion compares names exactly, so every name is folded on its way in, in the SQL and in the
//! relations alike, and each result column gets its spelling back on the way out.

mod declared;
mod expression;
mod files;
mod functions;
mod memory;
mod micros;
mod overflow;
mod parse;
mod relation;
mod session;
mod size;
pub mod trace;

pub use datafusion::error::{DataFusionError as Error, Result};
pub use declared::declared_cast;
pub use expression::{Evaluated, Expression};
pub use functions::lookup;
pub use parse::{Query, parse_expression};
pub use relation::Relation;
pub use session::Session;

/// The column for want of which SQL could not be planned, if that is why.
pub fn unknown_column(error: &Error) -> Option<&str> {
    let Error::SchemaError(cause, _) = error.find_root() else { return None };
    let datafusion::common::SchemaError::FieldNotFound { field, .. } = cause.as_ref() else {
        return None;
    };
    Some(&field.name)
}
