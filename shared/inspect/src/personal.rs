//! Where the columns that contracts call `personal` flow.

use std::collections::{BTreeMap, BTreeSet};

use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::Definition;
use ticklake_definition::names::folded;
use ticklake_lineage::{Direction, Edge, Graph, Kind, Node, Role, Walk};

/// Each column and consumer, with the personal columns that feed it, as `table.column`. With
/// `direct_only`, not what those merely filter, join or group.
pub fn fed_by_personal(
    graph: &Graph,
    definition: &Definition,
    direct_only: bool,
) -> BTreeMap<Node, BTreeSet<String>> {
    let graph = &with_lookups_direct(graph);
    let walk = Walk { direction: Direction::Downstream, depth: None, direct_only };
    let mut fed: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    let own = definition.contracts.values().map(|it| (it, &["bronze", "silver"][..]));
    let reference = definition.reference.values().map(|it| (it, &["reference"][..]));
    for (contract, zones) in own.chain(reference) {
        let table = &contract.table;
        for column in &contract.privacy.personal {
            let starts =
                zones.iter().map(|zone| graph.resolve(&format!("{zone}.{table}.{column}")));
            // A table that no tick has brought feeds nothing.
            for start in starts.flatten() {
                let reached = graph.walk(&start, walk).into_iter().map(|hop| hop.edge.to);
                for node in reached.chain([start]) {
                    fed.entry(node).or_default().insert(format!("{table}.{column}"));
                }
            }
        }
    }
    fed
}

/// The columns that were made from a column which is no longer there, as in a table that has failed
/// since a rename. Nothing says any more whether that was personal.
pub fn fed_by_lost_columns(graph: &Graph, definition: &Definition) -> BTreeSet<Node> {
    let is_lost = |node: &Node| {
        let (Some(id), Some(column)) = (TableId::parse(&node.table), &node.column) else {
            return false;
        };
        let is_defined = match id.layer {
            Layer::Silver => {
                let mut histories = definition.contracts.values().map(|it| it.history_table());
                definition.contracts.contains_key(&id.name)
                    || histories.any(|name| name.as_ref() == Some(&id.name))
            }
            Layer::Gold => definition.gold.contains_key(&id.name),
            Layer::Reference => definition.reference.contains_key(&id.name),
            Layer::Bronze | Layer::Quarantine | Layer::Control => return false,
        };
        match graph.tables.get(&node.table) {
            Some(table) => !table.columns.iter().any(|it| folded(it) == folded(column)),
            // One that is defined waits for its first tick.
            None => !is_defined,
        }
    };
    let graph = with_lookups_direct(graph);
    let walk = Walk { direction: Direction::Downstream, depth: None, direct_only: true };
    let inputs = graph.tables.values().flat_map(|table| &table.edges).map(|edge| &edge.from);
    let lost = BTreeSet::from_iter(inputs).into_iter().filter(|node| is_lost(node));
    lost.flat_map(|node| graph.walk(node, walk)).map(|hop| hop.edge.to).collect()
}

/// What a mapping gives for a name may tell as much as the name. So the key counts as flowing into it.
fn with_lookups_direct(graph: &Graph) -> Graph {
    let mut graph = graph.clone();
    for table in graph.tables.values_mut() {
        let is_mapped =
            |edge: &&Edge| edge.kind == Kind::Direct && edge.from.table.starts_with("mappings.");
        let mapped = BTreeSet::from_iter(table.edges.iter().filter(is_mapped).map(|it| &it.to));
        let keys = table.edges.iter().filter(|it| it.role == Role::Join && mapped.contains(&it.to));
        let direct = Vec::from_iter(keys.map(|edge| Edge { kind: Kind::Direct, ..edge.clone() }));
        table.edges.extend(direct);
    }
    graph
}
