//! The tables that SQL can name, and a gold table's definition as plans over them.
//!
//! A [`Catalog`] is made for one scope and resolves nothing outside it, which is what seals orgs off
//! in SQL. It reads each table at the version that a finished journal entry recorded, so a query never
//! sees half of a tick. It plans and does not run: gold, `query`, `check` and `why` all share it.
//!
//! # Example
//!
//! ```sql
//! select r.total, m.regiao from silver.reservas r join mappings.estados m using (uf)
//! ```
//!
//! [`Catalog::plan`] gives `silver.reservas` the files of its recorded Delta version, and
//! `mappings.estados` the rows of the definition's CSV file. Before the first tick, `silver.reservas`
//! is an empty table with its contract's columns, so the query can be checked with no data.
//! [`gold_plan`] then adds what a gold table does to such a result: `origem`, casts and mappings.
//! [`graph`] says which tables must come first.

mod catalog;
pub mod gold_plan;
pub mod graph;
pub mod mappings;
mod planning;
mod renames;

pub use catalog::{Catalog, Resolved};
pub use planning::require_plan;
