//! Builds one table's lineage out of its steps: sources side by side, then one step after another.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ticklake_definition::names::folded;

use crate::{Edge, Kind, Node, Role, TableLineage};

/// In a step's edges, the table as the steps before it left it.
pub const THIS: &str = "this";

impl TableLineage {
    pub fn new(table: impl ToString) -> Self {
        Self { table: table.to_string(), ..Self::default() }
    }

    /// A key whose value flows into the column is not also listed as grouping or ordering it.
    pub fn add_column(&mut self, name: &str, mut edges: Vec<Edge>, constants: BTreeSet<String>) {
        let direct = edges.iter().filter(|edge| edge.kind == Kind::Direct);
        let flowing: BTreeSet<_> = direct.map(|edge| edge.from.clone()).collect();
        edges.retain(|edge| edge.role < Role::GroupBy || !flowing.contains(&edge.from));
        self.columns.push(name.to_owned());
        self.edges.extend(edges);
        if !constants.is_empty() {
            self.constants.insert(name.to_owned(), constants);
        }
    }

    /// Adds a column that has the values that `before` had.
    pub fn carry_column(&mut self, before: &str, name: &str) {
        let to = Node::column(&self.table, name);
        let edge = Edge::new(Node::column(THIS, before), to, Role::Identity, before);
        self.add_column(name, vec![edge], BTreeSet::new());
    }

    pub fn in_step(mut self, step: &str) -> Self {
        let stepped = |edge| Edge { step: Some(step.to_owned()), ..edge };
        self.edges = self.edges.into_iter().map(stepped).collect();
        self
    }

    /// Adds the rows of another source, whose columns match by name.
    pub fn unite(&mut self, other: &Self) {
        let mut names = spellings(&self.columns);
        for name in &other.columns {
            names.entry(folded(name)).or_insert_with(|| {
                self.columns.push(name.clone());
                name.clone()
            });
        }
        for edge in &other.edges {
            let to = Node::column(&self.table, &names[&key(&edge.to)]);
            self.edges.insert(Edge { to, ..edge.clone() });
        }
        for (name, constants) in &other.constants {
            let name = names[&folded(name)].clone();
            self.constants.entry(name).or_default().extend(constants.iter().cloned());
        }
    }

    /// The lineage after `step`, which keeps every row. A column that it leaves alone keeps its
    /// edges and is an input in its own right; one that it replaces or drops gives way to its inputs.
    pub fn then(&self, step: &Self) -> Self {
        let earlier = by_column(self);
        let later = by_column(step);
        let is_kept = |name: &&String| {
            let edges = later.get(&folded(name)).into_iter().flatten();
            let direct: Vec<_> = edges.filter(|edge| edge.kind == Kind::Direct).collect();
            let same = |edge: &&&Edge| {
                edge.role == Role::Identity
                    && edge.from.table == THIS
                    && key(&edge.from) == folded(name)
            };
            !direct.is_empty() && direct.iter().all(same) && !step.constants.contains_key(*name)
        };
        let before = Before {
            lineage: self,
            kept: spellings(step.columns.iter().filter(is_kept)),
            constants: self.constants.iter().map(|(name, all)| (folded(name), all)).collect(),
            edges: earlier,
        };
        let mut next = Self::new(&self.table);
        for name in &step.columns {
            let column = folded(name);
            let (edges, constants) = if before.kept.contains_key(&column) {
                (before.edges.get(&column), before.constants.get(&column).copied())
            } else {
                (later.get(&column), step.constants.get(name))
            };
            let mut found = Vec::new();
            let mut constants = constants.cloned().unwrap_or_default();
            for edge in edges.into_iter().flatten() {
                let edge = Edge { to: Node::column(&self.table, name), ..(*edge).clone() };
                before.resolve(edge, &mut found, &mut constants);
            }
            next.add_column(name, found, constants);
        }
        next
    }
}

/// A table before a step. Columns are keyed by their folded names.
struct Before<'a> {
    lineage: &'a TableLineage,
    edges: HashMap<String, Vec<&'a Edge>>,
    constants: HashMap<String, &'a BTreeSet<String>>,
    /// The columns that outlast the step, as it spells them.
    kept: BTreeMap<String, String>,
}

impl Before<'_> {
    /// Leads an edge back to nodes that exist after the step. A column has edges only from columns
    /// that were there before it, so this ends.
    fn resolve(&self, edge: Edge, found: &mut Vec<Edge>, constants: &mut BTreeSet<String>) {
        let table = &self.lineage.table;
        if edge.from.table != THIS && edge.from.table != *table {
            return found.push(edge);
        }
        if edge.from.column.is_none() {
            let inputs = self.lineage.table_edges().into_iter();
            return found.extend(inputs.map(|input| Edge { from: input.from, ..edge.clone() }));
        }
        let column = key(&edge.from);
        if let Some(name) = self.kept.get(&column) {
            return found.push(Edge { from: Node::column(table, name), ..edge });
        }
        if edge.kind == Kind::Direct {
            constants.extend(self.constants.get(&column).copied().into_iter().flatten().cloned());
        }
        for inner in self.edges.get(&column).into_iter().flatten() {
            let told = if edge.role.restates(inner.role) { &edge } else { *inner };
            let role = edge.role.over(inner.role);
            let joined = Edge::new(inner.from.clone(), edge.to.clone(), role, &told.expression);
            // The step is the one that read the input, since that says at which version.
            self.resolve(Edge { step: inner.step.clone(), ..joined }, found, constants);
        }
    }
}

fn key(node: &Node) -> String {
    folded(node.column.as_deref().unwrap_or_default())
}

fn spellings<'a>(names: impl IntoIterator<Item = &'a String>) -> BTreeMap<String, String> {
    names.into_iter().map(|name| (folded(name), name.clone())).collect()
}

fn by_column(lineage: &TableLineage) -> HashMap<String, Vec<&Edge>> {
    let mut edges: HashMap<_, Vec<_>> = HashMap::new();
    lineage.edges.iter().for_each(|edge| edges.entry(key(&edge.to)).or_default().push(edge));
    edges
}
