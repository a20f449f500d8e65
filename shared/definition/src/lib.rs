//! A pipeline's definition: contracts, gold tables, mappings and settings.

mod model;
pub mod names;
mod types;

pub use model::*;
pub use types::ColumnType;
