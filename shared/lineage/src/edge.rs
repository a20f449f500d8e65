//! Edges, and the set of them that leads into one table. These are stored formats.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// The value flows.
    Direct,
    /// It filters, joins, groups or orders.
    Indirect,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Indirect => "indirect",
        }
    }
}

/// What an input does: OpenLineage's transformation subtypes. The direct ones come first, in the
/// order of how much they change a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Identity,
    Transformation,
    Aggregation,
    Conditional,
    Window,
    Filter,
    Join,
    GroupBy,
    Sort,
}

impl Role {
    pub fn kind(self) -> Kind {
        if self <= Self::Aggregation { Kind::Direct } else { Kind::Indirect }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Transformation => "transformation",
            Self::Aggregation => "aggregation",
            Self::Conditional => "conditional",
            Self::Window => "window",
            Self::Filter => "filter",
            Self::Join => "join",
            Self::GroupBy => "group_by",
            Self::Sort => "sort",
        }
    }
}

/// `from` is a table where the value depends on its rows and on none of its columns, as `count(*)`
/// does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Edge {
    pub to: Node,
    pub kind: Kind,
    pub from: Node,
    pub role: Role,
    /// SQL, or the contract's words. For an indirect edge, the condition or the key.
    pub expression: String,
    /// The gold source, mapping file or enrichment that makes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
}

impl Edge {
    pub fn new(from: Node, to: Node, role: Role, expression: impl Into<String>) -> Self {
        Self { from, to, kind: role.kind(), role, expression: expression.into(), step: None }
    }
}

/// All that leads into one table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableLineage {
    /// Such as `gold.fato_receita`.
    pub table: String,
    /// In the table's order.
    pub columns: Vec<String>,
    pub edges: BTreeSet<Edge>,
    /// By column, the expressions that read no column, such as a literal or a mapping's default.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub constants: BTreeMap<String, BTreeSet<String>>,
}

impl TableLineage {
    /// An edge for each other table that this one reads, direct if any value flows from it. Its
    /// expression names the columns that are read, but for audit columns.
    pub fn table_edges(&self) -> Vec<Edge> {
        let mut inputs: BTreeMap<&str, Vec<&Edge>> = BTreeMap::new();
        for edge in self.edges.iter().filter(|edge| edge.from.table != self.table) {
            inputs.entry(&edge.from.table).or_default().push(edge);
        }
        let summary = |(table, edges): (&str, Vec<&Edge>)| {
            let direct = edges.iter().map(|edge| edge.role).filter(|r| r.kind() == Kind::Direct);
            let role = direct.max().or(edges.iter().map(|edge| edge.role).min())?;
            let columns: BTreeSet<_> =
                edges.iter().filter_map(|edge| edge.from.column.as_deref()).collect();
            let columns = columns.into_iter().filter(|name| !name.starts_with("_metadata_"));
            let columns: Vec<_> = columns.collect();
            let read = if columns.is_empty() { "*".to_owned() } else { columns.join(", ") };
            Some(Edge::new(Node::table(table), Node::table(&self.table), role, read))
        };
        inputs.into_iter().filter_map(summary).collect()
    }
}
