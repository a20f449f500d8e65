//! A table's edges as the column lineage facet.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use ticklake_lineage::{Edge, Kind, Node, Role, TableLineage};

/// By input column, what it does and through which expression.
type Inputs<'a> = BTreeMap<&'a Node, BTreeSet<(Role, &'a str)>>;

/// `dataset` gives a table's namespace and name.
pub(crate) fn column_lineage(lineage: &TableLineage, dataset: impl Fn(&str) -> Value) -> Value {
    let mut into: BTreeMap<&Node, Vec<&Edge>> = BTreeMap::new();
    lineage.edges.iter().for_each(|edge| into.entry(&edge.to).or_default().push(edge));
    let spell = |inputs: Inputs| -> Value {
        let field = |(node, uses): (&Node, BTreeSet<(Role, &str)>)| {
            let mut field = dataset(&node.table);
            field["field"] = node.column.as_deref()?.into();
            field["transformations"] = uses.into_iter().map(transformation).collect();
            Some(field)
        };
        inputs.into_iter().filter_map(field).collect()
    };
    let mut fields = Map::new();
    for column in &lineage.columns {
        let node = Node::column(&lineage.table, column);
        let inputs = inputs(&into, &node);
        let own = into.get(&node).map_or(&[][..], Vec::as_slice);
        let (kind, description) = summary(own, &inputs, lineage.constants.get(column));
        let field = json!({
            "inputFields": spell(inputs),
            "transformationType": kind,
            "transformationDescription": description,
        });
        fields.insert(column.clone(), field);
    }
    json!({"fields": fields, "dataset": spell(inputs(&into, &Node::table(&lineage.table)))})
}

/// The facet has inputs only in other datasets, so an edge between two of the table's own columns,
/// as a mapping or an enrichment makes, is followed to where it enters the table.
fn inputs<'a>(into: &BTreeMap<&'a Node, Vec<&'a Edge>>, target: &Node) -> Inputs<'a> {
    let edges = |node: &Node| into.get(node).into_iter().flatten().copied();
    let mut waiting: Vec<_> =
        edges(target).map(|edge| (&edge.from, edge.role, edge.expression.as_str())).collect();
    let mut inputs = Inputs::new();
    let mut seen = BTreeSet::new();
    while let Some((from, role, expression)) = waiting.pop() {
        if from.table != target.table {
            inputs.entry(from).or_default().insert((role, expression));
        } else if seen.insert((from, role, expression)) {
            waiting.extend(edges(from).map(|edge| {
                if edge.role > role && role.kind() == Kind::Direct {
                    (&edge.from, edge.role, edge.expression.as_str())
                } else {
                    (&edge.from, role, expression)
                }
            }));
        }
    }
    inputs
}

fn transformation((role, expression): (Role, &str)) -> Value {
    json!({
        "type": role.kind().as_str().to_uppercase(),
        "subtype": role.as_str().to_uppercase(),
        "description": expression,
        "masking": false,
    })
}

/// The two deprecated fields, which are the ones that Marquez stores.
fn summary(
    own: &[&Edge],
    inputs: &Inputs,
    constants: Option<&BTreeSet<String>>,
) -> (String, String) {
    let computes = |role: &Role| *role <= Role::Window;
    let role = inputs.values().flatten().map(|(role, _)| *role).filter(computes).max();
    let kind = match role {
        None => "CONSTANT",
        Some(Role::Identity) if constants.is_none() => "IDENTITY",
        _ if own.iter().any(|edge| edge.role == Role::Aggregation) => "AGGREGATION",
        _ => "TRANSFORMATION",
    };
    let has_direct = own.iter().any(|edge| edge.kind == Kind::Direct);
    let said =
        own.iter().filter(|e| if has_direct { e.kind == Kind::Direct } else { computes(&e.role) });
    let expressions: BTreeSet<_> =
        said.map(|edge| &edge.expression).chain(constants.into_iter().flatten()).cloned().collect();
    (kind.to_owned(), Vec::from_iter(expressions).join("; "))
}
