//! What each gold table reads, directly and through views, and the order that follows from it.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use ticklake_context::{Error, Result};
use ticklake_core::TableName;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::{Definition, GoldRule, GoldTable, OnFail, Sql};

use crate::gold_plan::parse;

/// The view that a name in SQL stands for.
pub fn view_called<'d>(definition: &'d Definition, name: &str) -> Option<&'d GoldTable> {
    let id = TableId::parse(name).filter(|id| id.layer == Layer::Gold)?;
    let table = definition.gold.get(&definition.current(&id).name)?;
    table.is_view.then_some(table)
}

/// The names in some SQL. What does not parse has none, and is reported when it is planned.
pub fn names_in<'s>(queries: impl IntoIterator<Item = &'s Sql>) -> Vec<String> {
    let parsed = queries.into_iter().filter_map(|sql| parse(sql).ok());
    parsed.flat_map(|query| query.tables()).collect()
}

/// The names that a rule reads: its own table's, and any in its SQL.
pub fn names_in_rule(table: &GoldTable, rule: &GoldRule) -> Vec<String> {
    let mut names = names_in([&rule.failing_rows]);
    names.push(Layer::Gold.table(&table.table).to_string());
    names
}

/// Each of `names` once, with all that the views among them read. A view comes after what it reads.
/// One for which `is_given` is true is not looked into.
pub(crate) fn through_views(
    definition: &Definition,
    names: Vec<String>,
    is_given: impl Fn(&str) -> bool,
) -> Vec<String> {
    let mut ordered = Vec::new();
    let mut seen = BTreeSet::new();
    let mut to_visit: Vec<_> = names.into_iter().rev().map(|name| (name, false)).collect();
    while let Some((name, has_its_inputs)) = to_visit.pop() {
        if has_its_inputs {
            ordered.push(name);
        } else if seen.insert(name.clone()) {
            let view = view_called(definition, &name).filter(|_| !is_given(&name));
            let inputs = names_in(view.into_iter().flat_map(GoldTable::all_sql));
            to_visit.push((name, true));
            to_visit.extend(inputs.into_iter().rev().map(|input| (input, false)));
        }
    }
    ordered
}

/// The tables and views of a layer that are behind `names`, by their current names.
pub fn tables_behind(
    definition: &Definition,
    names: Vec<String>,
    layer: Layer,
) -> BTreeSet<TableName> {
    in_layer(definition, &through_views(definition, names, |_| false), layer)
}

fn in_layer(definition: &Definition, names: &[String], layer: Layer) -> BTreeSet<TableName> {
    let ids = names.iter().filter_map(|name| TableId::parse(name)).filter(|id| id.layer == layer);
    let current = |id: TableId| match definition.history_of(&id) {
        // A history table is written, and fails, with its table.
        Some(contract) => contract.table.clone(),
        None => definition.current(&id).name,
    };
    ids.map(current).collect()
}

/// The tables and views of a layer that a gold table's rows are made from.
pub fn tables_read(
    definition: &Definition,
    table: &GoldTable,
    layer: Layer,
) -> BTreeSet<TableName> {
    tables_behind(definition, names_in(table.all_sql()), layer)
}

/// Those that must be up to date before it is published: also the ones that its `reject` rules read.
pub fn tables_needed(
    definition: &Definition,
    table: &GoldTable,
    layer: Layer,
) -> BTreeSet<TableName> {
    let rules = table.rules.iter().filter(|rule| rule.on_fail == OnFail::Reject);
    let all_sql = table.all_sql().chain(rules.map(|rule| &rule.failing_rows));
    tables_behind(definition, names_in(all_sql), layer)
}

/// The gold tables and views, each after those that it reads, and otherwise by name.
pub fn in_dependency_order(definition: &Definition) -> Result<Vec<&GoldTable>> {
    let named = |table: &GoldTable| in_layer(definition, &names_in(table.all_sql()), Layer::Gold);
    let mut ordered = Vec::new();
    for group in cycles(definition, named) {
        let table = group[0];
        if group.len() > 1 || named(table).contains(&table.table) {
            let names: Vec<_> = group.iter().map(|table| format!("gold.{}", table.table)).collect();
            return Err(Error::Data(format!(
                "{}: there is a cycle among {}; in an enrichment, read the table itself as `this`",
                table.file,
                names.join(", ")
            )));
        }
        ordered.push(table);
    }
    Ok(ordered)
}

/// The gold tables and views that each one needs.
type Needs = BTreeMap<TableName, BTreeSet<TableName>>;

/// The tables in *groups*, each after those that it needs. A group is one table, unless rules tie
/// several together: a rule of `orders` may read `customers`, which is made from `orders`. Neither
/// can then be published without the other.
fn in_groups<'d>(definition: &'d Definition, needs: &Needs) -> Result<Vec<Vec<&'d GoldTable>>> {
    let ordered = in_dependency_order(definition)?;
    let positions: BTreeMap<_, _> = ordered.iter().map(|table| &table.table).zip(0..).collect();
    let mut groups = cycles(definition, |table| needs[&table.table].clone());
    for group in &mut groups {
        group.sort_by_key(|table| positions[&table.table]);
    }
    Ok(groups)
}

/// The groups in *waves*: a group needs only groups of earlier waves.
pub fn in_waves(definition: &Definition) -> Result<Vec<Vec<Vec<&GoldTable>>>> {
    let needed_by = |table| tables_needed(definition, table, Layer::Gold);
    let tables = definition.gold.values();
    let needs: Needs = tables.map(|table| (table.table.clone(), needed_by(table))).collect();
    let mut waves = Vec::new();
    let mut wave_of = BTreeMap::new();
    for group in in_groups(definition, &needs)? {
        let needed = group.iter().flat_map(|table| &needs[&table.table]);
        let last_needed = needed.filter_map(|name| wave_of.get(name)).max();
        let wave = last_needed.map_or(0, |wave| wave + 1);
        wave_of.extend(group.iter().map(|table| (table.table.clone(), wave)));
        if wave == waves.len() {
            waves.push(Vec::new());
        }
        waves[wave].push(group);
    }
    Ok(waves)
}

/// `table`, and every gold table and view that leads to it by `inputs`.
pub fn upstream_of(
    definition: &Definition,
    table: &TableName,
    inputs: impl Fn(&GoldTable) -> BTreeSet<TableName>,
) -> BTreeSet<TableName> {
    let mut found = BTreeSet::new();
    let mut to_visit = vec![table.clone()];
    while let Some(name) = to_visit.pop() {
        if let Some(table) = definition.gold.get(&name).filter(|_| found.insert(name.clone())) {
            to_visit.extend(inputs(table));
        }
    }
    found
}

/// Tarjan's algorithm gives each group of tables that lead to each other after all that it reads.
fn cycles(
    definition: &Definition,
    inputs: impl Fn(&GoldTable) -> BTreeSet<TableName>,
) -> Vec<Vec<&GoldTable>> {
    let mut reads = DiGraphMap::<&TableName, ()>::new();
    for (name, table) in &definition.gold {
        reads.add_node(name);
        for input in inputs(table) {
            // A name that the definition lacks is reported when the SQL is planned.
            if let Some((input, _)) = definition.gold.get_key_value(&input) {
                reads.add_edge(name, input, ());
            }
        }
    }
    let tables = |mut group: Vec<&TableName>| {
        group.sort();
        group.into_iter().map(|name| definition.gold[name].as_ref()).collect()
    };
    tarjan_scc(&reads).into_iter().map(tables).collect()
}
