//! Where the columns that contracts call `personal` flow.

use std::collections::{BTreeMap, BTreeSet};

use ticklake_definition::Definition;
use ticklake_lineage::{Direction, Graph, Node, Walk};

/// Each column and consumer, with the personal columns that feed it, as `table.column`. With
/// `direct_only`, not what those merely filter, join or group.
pub fn fed_by_personal(
    graph: &Graph,
    definition: &Definition,
    direct_only: bool,
) -> BTreeMap<Node, BTreeSet<String>> {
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
