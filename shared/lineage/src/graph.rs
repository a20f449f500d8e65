//! The lineage of all of a scope's tables, and walks through it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use ticklake_core::model::spelling::nearest;
use ticklake_definition::names::folded;

use crate::{Edge, Kind, Node, TableLineage, Zone};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Graph {
    /// By table, such as `silver.reservas`. Sources and mappings have no entry: nothing leads there.
    pub tables: BTreeMap<String, TableLineage>,
    /// Nodes that exist although no edge may touch them, such as a mapping's unused columns.
    pub declared: BTreeSet<Node>,
    /// Other names of tables and columns. A table's also holds for its columns.
    pub aliases: BTreeMap<String, Node>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    #[default]
    Upstream,
    Downstream,
}

impl Direction {
    /// The end of an edge at which a walk enters it, and the end at which it leaves.
    pub fn ends(self, edge: &Edge) -> (&Node, &Node) {
        match self {
            Self::Upstream => (&edge.to, &edge.from),
            Self::Downstream => (&edge.from, &edge.to),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Walk {
    pub direction: Direction,
    /// The most hops; all where `None`.
    pub depth: Option<usize>,
    pub direct_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop {
    /// 1 for an edge that touches the start; the shortest way counts.
    pub hop: usize,
    pub edge: Edge,
}

impl Graph {
    /// The edges between columns, and those that have a table at one end.
    pub fn edges(&self) -> impl Iterator<Item = &Edge> {
        self.tables.values().flat_map(|table| &table.edges)
    }

    /// The edges between tables.
    pub fn table_edges(&self) -> Vec<Edge> {
        self.tables.values().flat_map(TableLineage::table_edges).collect()
    }

    /// Every table and column.
    pub fn nodes(&self) -> BTreeSet<Node> {
        let mut nodes = self.declared.clone();
        for TableLineage { table, columns, edges, .. } in self.tables.values() {
            nodes.insert(Node::table(table));
            nodes.extend(columns.iter().map(|column| Node::column(table, column)));
            nodes.extend(edges.iter().map(|edge| edge.from.clone()));
        }
        let tables: Vec<_> = nodes.iter().map(Node::whole).collect();
        nodes.extend(tables);
        nodes
    }

    /// The node of this name or alias, in any letter case. The error says what to write instead.
    pub fn resolve(&self, name: &str) -> Result<Node, String> {
        let nodes = self.nodes();
        let known: HashMap<_, _> = nodes.iter().map(|n| (folded(&n.to_string()), n)).collect();
        // A table's old name and a column's may be used together, so aliases apply in turn.
        let mut tried = HashSet::new();
        let mut names = VecDeque::from([folded(name)]);
        while let Some(name) = names.pop_front() {
            if let Some(node) = known.get(&name) {
                return Ok((*node).clone());
            }
            for (alias, node) in &self.aliases {
                let rest = name.strip_prefix(&folded(alias));
                if let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with('.'))
                    && tried.insert(alias)
                {
                    names.push_back(folded(&format!("{node}{rest}")));
                }
            }
        }
        Err(unknown(name, &nodes))
    }

    /// Every edge on a path from `start`, once, nearest first. From a table it goes by tables, and
    /// from a column or a consumer by columns.
    pub fn walk(&self, start: &Node, walk: Walk) -> Vec<Hop> {
        let between_tables = self.table_edges();
        let by_columns = start.column.is_some() || start.zone() == Some(Zone::External);
        let mut edges: Vec<_> = self.edges().filter(|_| by_columns).collect();
        // Upstream, a column such as `count(*)` leads to a table, and the walk goes on from there.
        if !by_columns || walk.direction == Direction::Upstream {
            edges.extend(between_tables.iter().filter(|edge| !by_columns || edge.to != *start));
        }
        let mut leaving: HashMap<&Node, Vec<&Edge>> = HashMap::new();
        for edge in edges.into_iter().filter(|e| !walk.direct_only || e.kind == Kind::Direct) {
            leaving.entry(walk.direction.ends(edge).0).or_default().push(edge);
        }
        let mut hops = Vec::new();
        let mut seen = HashSet::from([start]);
        let mut waiting = VecDeque::from([(start, 1)]);
        while let Some((node, hop)) = waiting.pop_front()
            && walk.depth.is_none_or(|depth| hop <= depth)
        {
            for edge in leaving.get(node).into_iter().flatten() {
                hops.push(Hop { hop, edge: (*edge).clone() });
                let next = walk.direction.ends(edge).1;
                if seen.insert(next) {
                    waiting.push_back((next, hop + 1));
                }
            }
        }
        hops
    }

    /// The expressions of a column that read no other.
    pub fn constants(&self, node: &Node) -> impl Iterator<Item = &String> {
        let table = self.tables.get(&node.table);
        table.zip(node.column.as_ref()).and_then(|(t, c)| t.constants.get(c)).into_iter().flatten()
    }
}

fn unknown(name: &str, nodes: &BTreeSet<Node>) -> String {
    let wanted = folded(name);
    let tables = || nodes.iter().filter(|node| node.column.is_none());
    let parent = tables().rfind(|table| wanted.starts_with(&format!("{}.", folded(&table.table))));
    let remedy = match (nearest(name, nodes.iter().map(Node::to_string)), parent) {
        _ if nodes.is_empty() => {
            "lineage is captured as tables are written, so run a tick first".to_owned()
        }
        (Some(nearest), _) => format!("did you mean {nearest}?"),
        (_, Some(parent)) => {
            let columns = nodes.iter().filter(|node| node.table == parent.table);
            let columns: Vec<_> = columns.filter_map(|node| node.column.as_deref()).collect();
            format!("the columns of {parent} are {}", columns.join(", "))
        }
        _ => {
            let tables: Vec<_> = tables().map(|node| node.table.as_str()).collect();
            format!("name one of {}, or a column of it", tables.join(", "))
        }
    };
    format!("the lineage has no {name}: {remedy}")
}
