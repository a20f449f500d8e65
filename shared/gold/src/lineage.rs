//! The lineage of gold: a record for each source as it last ran, and one for what follows them.

use std::collections::{BTreeMap, BTreeSet};

use ticklake_catalog::{Catalog, gold_plan, graph, require_plan};
use ticklake_context::Result;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::{TableName, TickId};
use ticklake_definition::names::{folded, stored};
use ticklake_definition::{Definition, GoldTable, Lookup, Renamed, Source};
use ticklake_journal::{Commits, JournalHead};
use ticklake_lineage::{Edge, Node, Role, THIS, TableLineage};
use ticklake_sql::Relation;
use ticklake_state::columns::ORIGEM;
use ticklake_state::lineage::{self, LastWrite, LastWrites, Operation};
use ticklake_state::{GoldState, ViewState};
use ticklake_tables::DeltaSchema;

use crate::inputs::News;

/// Stores the lineage of a source whose SQL was planned as `result`, and returns its digest.
pub(crate) async fn store_source(
    catalog: &Catalog<'_>,
    table: &GoldTable,
    source: &Source,
    result: &Relation,
) -> Result<String> {
    let query = gold_plan::parse(&source.sql)?;
    let is_view = |name: &String| graph::view_called(&catalog.definition, name).is_some();
    let mut result = result.clone();
    if query.tables().iter().any(is_view) {
        result = require_plan(catalog.plan_up_to_views(&query, None).await?)?;
    }
    let mut lineage = of_query(table, &result, renamed(table, &result)).in_step(&source.step);
    if table.has_origem() && result.column(ORIGEM).is_none() {
        lineage.add_column(ORIGEM, Vec::new(), BTreeSet::from([literal(&source.origens.concat())]));
    }
    let known = catalog.gold.get(&table.table).and_then(|state| state.sources.get(&source.step));
    lineage::store(catalog.cx, vec![lineage], known.map(|output| &output.lineage)).await
}

/// `known` is the digest that the view had before.
pub(crate) async fn store_view(
    catalog: &Catalog<'_>,
    view: &GoldTable,
    known: Option<&String>,
) -> Result<String> {
    let mut steps = Vec::new();
    for source in &view.sources {
        let planned = catalog.plan_up_to_views(&gold_plan::parse(&source.sql)?, None).await?;
        let result = require_plan(planned)?;
        steps.push(of_query(view, &result, renamed(view, &result)).in_step(&source.step));
    }
    lineage::store(catalog.cx, steps, known).await
}

/// Stores the lineage of the mappings and enrichments, which turn `united` into `schema`.
pub(crate) async fn store_assembly(
    catalog: &Catalog<'_>,
    table: &GoldTable,
    united: &Relation,
    schema: &DeltaSchema,
) -> Result<String> {
    let mut steps = Vec::new();
    let mut this = united.clone();
    for lookup in &table.lookups {
        this = gold_plan::with_mappings(std::slice::from_ref(lookup), &this)?;
        steps.push(of_lookup(&catalog.definition, table, lookup, &this));
    }
    for enrichment in &table.enrichments {
        // Planned over a bare `this`, so that its edges end at the table's own columns.
        let bare = Relation::empty(THIS, this.fields())?;
        let planned =
            catalog.plan_up_to_views(&gold_plan::parse(&enrichment.sql)?, Some(&bare)).await?;
        this = planned.unwrap_or(bare);
        steps.push(of_query(table, &this, names(&this)).in_step(&enrichment.step));
    }
    let mut last = TableLineage::new(Layer::Gold.table(&table.table));
    for (before, field) in names(&this).iter().zip(schema.0.fields()) {
        last.carry_column(before, field.name());
    }
    steps.push(last);
    lineage::store(catalog.cx, steps, catalog.gold.get(&table.table).map(|state| &state.lineage))
        .await
}

fn names(result: &Relation) -> Vec<String> {
    result.fields().iter().map(|field| stored(field.name())).collect()
}

/// A source may still select a column under an earlier name.
fn renamed(table: &GoldTable, result: &Relation) -> Vec<String> {
    let current = |name: String| {
        let current = Renamed::current_of(&table.renamed_columns, &name);
        current.filter(|current| result.column(current).is_none()).cloned().unwrap_or(name)
    };
    names(result).into_iter().map(current).collect()
}

fn of_query(table: &GoldTable, result: &Relation, columns: Vec<String>) -> TableLineage {
    ticklake_lineage::trace(
        result.as_written(),
        &Layer::Gold.table(&table.table).to_string(),
        columns,
    )
}

/// `mapped` is the table with the columns that `lookup` adds.
fn of_lookup(
    definition: &Definition,
    table: &GoldTable,
    lookup: &Lookup,
    mapped: &Relation,
) -> TableLineage {
    let id = Layer::Gold.table(&table.table);
    let mapping = &lookup.mapping;
    let stem = definition.mappings.iter().find(|(_, known)| known.file == mapping.file);
    let stem = folded(stem.map_or(&mapping.file, |(stem, _)| stem));
    let node = |at: usize| Node::column(format_args!("mappings.{stem}"), &mapping.columns[at]);
    let mut lineage = TableLineage::new(&id);
    for field in &mapped.fields() {
        let name = field.name();
        let Some(added) = lookup.add.iter().find(|added| folded(&added.name) == folded(name))
        else {
            lineage.carry_column(name, name);
            continue;
        };
        let edge = |from, role, text: &str| Edge::new(from, Node::column(&id, name), role, text);
        let value = format!("{stem}.{}", mapping.columns[added.column]);
        let mut edges = vec![edge(node(added.column), Role::Identity, &value)];
        for (key, at) in &lookup.on {
            let on = format!("normalize({key}) = normalize({stem}.{})", mapping.columns[*at]);
            edges
                .extend([Node::column(THIS, key), node(*at)].map(|key| edge(key, Role::Join, &on)));
        }
        lineage.add_column(
            name,
            edges,
            added.default.as_deref().map(literal).into_iter().collect(),
        );
    }
    lineage.in_step(&mapping.file)
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The last write to each table, for the entry after `head`, which leaves gold as `catalog` has it.
pub(crate) async fn last_writes(
    head: &JournalHead<GoldState>,
    news: &News<'_>,
    catalog: &Catalog<'_>,
    views: &BTreeMap<TableName, ViewState>,
    commits: &Commits,
) -> Result<LastWrites> {
    let entry = head.next_number();
    let mut writes = lineage::carried(&head.state().lineage);
    writes.retain(|id, _| catalog.gold.contains_key(&id.name) || views.contains_key(&id.name));
    for (name, view) in views {
        let id = Layer::Gold.table(name);
        if writes.get(&id).is_none_or(|known| known.record != view.lineage) {
            let write = LastWrite {
                entry,
                operation: Operation::Refresh,
                ticks: Vec::new(),
                record: view.lineage.clone(),
                sources: Vec::new(),
                bronze_version: None,
            };
            writes.insert(id, write);
        }
    }
    let mut new_ticks = new_ticks_in_silver(news).await?;
    for table in graph::in_dependency_order(&catalog.definition)? {
        let id = Layer::Gold.table(&table.table);
        let Some(state) = catalog.gold.get(&table.table) else { continue };
        let sources = state.sources.values().map(|output| output.lineage.clone());
        let sources: Vec<_> = sources.filter(|digest| !digest.is_empty()).collect();
        let has_same_edges = writes
            .get(&id)
            .is_some_and(|known| known.record == state.lineage && known.sources == sources);
        if state.lineage.is_empty() || (has_same_edges && !commits.contains_key(&id)) {
            continue;
        }

        // A write takes in the new ticks of the inputs of the steps that ran. Without any, it is
        // shown with the newest tick that the table reflects.
        let mut ticks = BTreeSet::new();
        let mut newest = None;
        for inputs in state.all_inputs() {
            let ran_now = inputs.entry == entry;
            for input in inputs.silver.keys().chain(&inputs.gold) {
                let mut last_write = writes.get(&id);
                if ran_now {
                    ticks.extend(new_ticks.get(input).cloned().unwrap_or_default());
                    last_write = news.silver.state().lineage.get(input).or(writes.get(input));
                }
                newest = newest.max(last_write.and_then(|write| write.ticks.last()).cloned());
            }
        }
        new_ticks.insert(id.clone(), ticks.clone());
        let write = LastWrite {
            entry,
            operation: Operation::Refresh,
            ticks: if ticks.is_empty() { Vec::from_iter(newest) } else { Vec::from_iter(ticks) },
            record: state.lineage.clone(),
            sources,
            bronze_version: None,
        };
        writes.insert(id, write);
    }
    Ok(writes)
}

/// The ticks that each silver table has taken in since gold last read it.
async fn new_ticks_in_silver(news: &News<'_>) -> Result<BTreeMap<TableId, BTreeSet<TickId>>> {
    let mut ticks: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for entry in news.silver_entries().await? {
        let writes = entry.state.lineage.iter();
        for (table, write) in writes.filter(|(_, write)| write.entry == entry.number) {
            ticks.entry(table.clone()).or_default().extend(write.ticks.iter().cloned());
        }
    }
    Ok(ticks)
}
