//! Where each column comes from: the graph, and how it is read off a logical plan. No I/O.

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
