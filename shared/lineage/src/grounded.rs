//! Which nodes lineage accounts for.

use std::collections::{HashMap, HashSet};

use crate::{Graph, Node, Role, Zone};

impl Graph {
    /// The nodes whose values have a path from a source, a mapping or a constant. An edge that only
    /// picks rows, as a filter or a join does, is no part of one: every column has those.
    pub fn grounded(&self) -> HashSet<Node> {
        let between_tables = self.table_edges();
        let mut leaving: HashMap<&Node, Vec<&Node>> = HashMap::new();
        for edge in self.edges().filter(|edge| edge.role <= Role::Window).chain(&between_tables) {
            leaving.entry(&edge.from).or_default().push(&edge.to);
        }
        let is_origin = |node: &&&Node| {
            matches!(node.zone(), Some(Zone::Source | Zone::Mappings | Zone::Reference))
        };
        let mut waiting: Vec<Node> =
            leaving.keys().filter(is_origin).map(|n| (*n).clone()).collect();
        for table in self.tables.values().filter(|table| !table.constants.is_empty()) {
            waiting.extend(table.constants.keys().map(|column| Node::column(&table.table, column)));
            // A table of nothing but literals is the origin of its own rows, which others may count.
            if table.edges.iter().all(|edge| edge.from.table == table.table) {
                waiting.push(Node::table(&table.table));
            }
        }
        let mut grounded = HashSet::new();
        while let Some(node) = waiting.pop() {
            if !grounded.contains(&node) {
                waiting.extend(leaving.get(&node).into_iter().flatten().map(|to| (*to).clone()));
                grounded.insert(node);
            }
        }
        grounded
    }
}
