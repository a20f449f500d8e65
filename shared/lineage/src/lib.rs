//! Where each column comes from: the graph, and how it is read off a logical plan. No I/O.
//!
//! Every column of a result gets an edge from each column that bears on it, with the way in which it
//! does: its [`Role`].
//!
//! # Example
//!
//! [`trace()`] of `select hotel_id, sum(total) as revenue from silver.reservas where paid group by 1`
//! gives `revenue` three edges:
//!
//! | From | Role |
//! |---|---|
//! | `silver.reservas.total` | its value, aggregated |
//! | `silver.reservas.paid` | a filter on its rows |
//! | `silver.reservas.hotel_id` | what its rows are grouped by |
//!
//! A [`Graph`] of all tables' edges is then walked, upstream or down.

mod compose;
mod edge;
mod flow;
mod graph;
mod grounded;
mod node;
mod trace;

pub use compose::THIS;
pub use edge::{Edge, Kind, Role, TableLineage};
pub use flow::columns_read;
pub use graph::{Direction, Graph, Hop, Walk};
pub use node::{Node, Zone};
pub use trace::trace;
