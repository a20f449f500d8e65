//! The lineage of a bronze table, which follows from its contract and its schema.

use std::collections::BTreeSet;
use std::collections::HashMap;

use arrow::datatypes::Fields;
use datafusion::sql::sqlparser::ast::{self, visit_expressions};
use ticklake_context::{Context, Result, concurrently};
use ticklake_core::TableName;
use ticklake_core::model::table_id::Layer;
use ticklake_definition::{Contract, Definition, OnFail};
use ticklake_journal::NewEntry;
use ticklake_lineage::{Edge, Node, Role, TableLineage};
use ticklake_state::lineage::{self, LastWrite, Operation};
use ticklake_state::{BronzeState, BronzeTableState, columns};

/// Records, in the batch `new` that will be entry number `entry`, the lineage of what it writes.
pub async fn record_lineage(
    cx: &Context,
    entry: u64,
    definition: &Definition,
    new: &mut NewEntry<BronzeState>,
) -> Result<()> {
    let mut writes = Vec::new();
    for (name, state) in &new.state.tables {
        let table = Layer::Bronze.table(name);
        let Some(commit) = new.commits.get(&table).filter(|commit| !commit.is_empty()) else {
            continue;
        };
        let operation =
            if commit.remove.is_empty() { Operation::Append } else { Operation::Rebuild };
        let ticks = new.state.ticks_carrying(name).cloned().collect();
        let edges = table_lineage(name, definition.contracts.get(name).map(AsRef::as_ref), state);
        let known = new.state.lineage.get(&table).map(|write| &write.record);
        writes.push(async move {
            let record = lineage::store(cx, vec![edges], known).await?;
            let sources = Vec::new();
            Ok((
                table,
                LastWrite { entry, operation, ticks, record, sources, bronze_version: None },
            ))
        });
    }
    let writes = concurrently(writes.into_iter()).await?;
    new.state.lineage = lineage::carried(&new.state.lineage);
    new.state.lineage.extend(writes);
    Ok(())
}

fn table_lineage(
    name: &TableName,
    contract: Option<&Contract>,
    state: &BronzeTableState,
) -> TableLineage {
    let source = lineage::source_of(contract, name);
    let table = Layer::Bronze.table(name);
    let filters = contract.map(|contract| reject_rule_inputs(contract, state)).unwrap_or_default();
    let declared = contract.into_iter().flat_map(|contract| &contract.columns);
    let declared: HashMap<_, _> = declared.map(|column| (&column.name, column)).collect();

    let mut lineage = TableLineage::new(&table);
    for name in state.schema.0.fields().iter().map(|field| field.name()) {
        let edge = |from, role, text: &str| Edge::new(from, Node::column(&table, name), role, text);
        let mut edges = vec![if columns::is_added(name) {
            edge(Node::table(&source), Role::Transformation, "added at load")
        } else {
            edge(Node::column(&source, name), Role::Identity, name)
        }];
        if let Some(column) = declared.get(name) {
            for old in &column.previous_names {
                edges.push(edge(
                    Node::column(&source, old),
                    Role::Identity,
                    &format!("{old} AS {name}"),
                ));
            }
        }
        // A `reject` rule decides whether any row arrives, and so bears on every column.
        for (column, check) in &filters {
            edges.push(edge(Node::column(&source, column), Role::Filter, check));
        }
        lineage.add_column(name, edges, BTreeSet::new());
    }
    lineage
}

/// Each column that a `reject` rule reads, with that rule's SQL.
fn reject_rule_inputs<'a>(
    contract: &'a Contract,
    state: &BronzeTableState,
) -> Vec<(String, &'a str)> {
    let fields = state.source_fields();
    let mut inputs = Vec::new();
    for rule in contract.rules.iter().filter(|rule| rule.on_fail == OnFail::Reject) {
        for name in identifiers(&rule.check.text) {
            if let Some(at) = columns::position(&fields, &name) {
                inputs.push((fields[at].name().clone(), rule.check.text.as_str()));
            }
        }
    }
    inputs
}

/// The names in an expression. Parsing needs no session, which bronze may not have started.
fn identifiers(sql: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    if let Ok(parsed) = ticklake_sql::parse_expression(sql, &Fields::empty()) {
        let _ = visit_expressions(&parsed, |expr| {
            match expr {
                ast::Expr::Identifier(name) => drop(names.insert(name.value.clone())),
                ast::Expr::CompoundIdentifier(path) => {
                    names.extend(path.first().map(|name| name.value.clone()))
                }
                _ => {}
            }
            std::ops::ControlFlow::<()>::Continue(())
        });
    }
    names
}
