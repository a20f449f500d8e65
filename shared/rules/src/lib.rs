//! A contract, compiled and applied to rows.
//!
//! This is the one place that says what a contract makes of a bronze row. Silver writes the result,
//! bronze's limits count it, the export ranks by it and `why` explains it, so they cannot disagree.
//! Nothing here writes a table.
//!
//! # Example
//!
//! ```yaml
//! primary_key: [id]
//! schema: [{name: id, type: long}, {name: total, type: double, previous_names: [amount]}]
//! quality: [{name: positive, check: "total > 0"}]
//! ```
//!
//! [`CompiledContract::compile`] finds that `total` comes from bronze's `total` or `amount`, and plans
//! the rule. [`CheckedRows::read`] then applies that to a bronze file:
//!
//! | Bronze | Silver's `total` | Fails |
//! |---|---|---|
//! | `id: 1, amount: 5` | 5.0 | |
//! | `id: 2, total: -1` | -1.0 | `positive` |
//! | `id: 3, total: "n/a"` | null | `type:total` |
//! | `id: null, total: 2` | 2.0 | `primary_key` |

mod computed;
mod contract;
mod judged_file;
mod ranking;
mod reject;
mod row_counter;
mod rows;
mod sources;
mod visible;

pub use computed::ComputedColumns;
pub use contract::{CompiledContract, Formula};
pub use judged_file::JudgedFile;
pub use ranking::Ranking;
pub use reject::compile_reject_rule;
pub use row_counter::{BronzeRows, RowCounter};
pub use rows::CheckedRows;
pub use sources::declared_fields;
