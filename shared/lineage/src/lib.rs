//! Where each column comes from: the graph, and how it is read off a logical plan. No I/O.

mod edge;
mod graph;
mod node;

pub use edge::{Edge, Kind, Role, TableLineage};
pub use graph::{Direction, Graph, Hop, Walk};
pub use node::{Node, Zone};
