//! The lineage of gold: a record for each source as it last ran, and one for what follows them.

use std::collections::{BTreeMap, BTreeSet};

use ticklake_core::TickId;
use ticklake_core::layout::Layer;
use ticklake_definition::names::{folded, stored};
use ticklake_definition::{Definition, GoldTable, Lookup, Renamed, Source};
use ticklake_lineage::{Edge, Node, Role, THIS, TableLineage};
use ticklake_sql::Relation;
use ticklake_tables::DeltaSchema;

use super::{Ledger, Operation, Written, carried, store};
use crate::Result;
use crate::catalog::Catalog;
use crate::columns::ORIGEM;
use crate::engine::Context;
use crate::gold::{GoldBody, plan};
use crate::journal::{self, Commits, Position, together};
use crate::silver::SilverBody;

/// Stores the lineage of a source whose SQL was planned as `result`, and returns its digest.
pub(crate) async fn source(
    cx: &Context,
    catalog: &Catalog<'_>,
    table: &GoldTable,
    source: &Source,
    result: &Relation,
) -> Result<String> {
    let mut lineage = of_query(table, result, renamed(table, result)).in_step(&source.step);
    if result.column(ORIGEM).is_none() {
        lineage.add_column(ORIGEM, Vec::new(), BTreeSet::from([literal(&source.origens.concat())]));
    }
    let held = catalog.gold.get(&table.table).and_then(|state| state.parts.get(&source.step));
    store(cx, vec![lineage], held.map(|part| &part.lineage)).await
}

/// Stores the lineage of the mappings and enrichments, which turn `united` into `schema`.
pub(crate) async fn finish(
    cx: &Context,
    catalog: &Catalog<'_>,
    table: &GoldTable,
    united: &Relation,
    schema: &DeltaSchema,
) -> Result<String> {
    let mut steps = Vec::new();
    let mut this = united.clone();
    for lookup in &table.lookups {
        this = plan::mapped(std::slice::from_ref(lookup), &this)?;
        steps.push(of_lookup(&catalog.definition, table, lookup, &this));
    }
    for enrichment in &table.enrichments {
        // Planned over a bare `this`, so that its edges end at the table's own columns.
        let bare = Relation::empty(THIS, this.fields())?;
        let planned = catalog.plan(&plan::parse(&enrichment.sql)?, Some(&bare)).await?;
        this = planned.unwrap_or(bare);
        steps.push(of_query(table, &this, names(&this)).in_step(&enrichment.step));
    }
    let mut last = TableLineage::new(Layer::Gold.table(&table.table));
    for (before, field) in names(&this).iter().zip(schema.0.fields()) {
        last.carry_column(before, field.name());
    }
    steps.push(last);
    store(cx, steps, catalog.gold.get(&table.table).map(|state| &state.lineage)).await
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

/// The ledger of the entry that follows `position`, which leaves gold as `catalog` has it.
pub(crate) async fn ledger(
    cx: &Context,
    position: &Position<GoldBody>,
    silver: &Position<SilverBody>,
    catalog: &Catalog<'_>,
    commits: &Commits,
) -> Result<Ledger> {
    let entry = position.done.number + 1;
    let mut ledger = carried(&position.body().lineage);
    let skipped = (position.body().silver_entry + 1..silver.done.number).map(|number| async move {
        Ok((number, journal::read::<SilverBody>(cx, number).await?.body.lineage))
    });
    let mut unseen = together(skipped).await?;
    if silver.done.number > position.body().silver_entry {
        unseen.push((silver.done.number, silver.body().lineage.clone()));
    }
    let mut news: BTreeMap<_, BTreeSet<TickId>> = BTreeMap::new();
    for (number, ledger) in unseen {
        for (table, written) in ledger.into_iter().filter(|(_, written)| written.entry == number) {
            news.entry(table).or_default().extend(written.ticks);
        }
    }
    for table in plan::in_order(&catalog.definition)? {
        let id = Layer::Gold.table(&table.table);
        let Some(state) = catalog.gold.get(&table.table) else { continue };
        let sources = state.parts.values().map(|part| part.lineage.clone());
        let sources: Vec<_> = sources.filter(|digest| !digest.is_empty()).collect();
        let same = |known: &Written| known.record == state.lineage && known.sources == sources;
        if state.lineage.is_empty()
            || (!commits.contains_key(&id) && ledger.get(&id).is_some_and(same))
        {
            continue;
        }
        let reads = state.parts.values().map(|part| &part.read).chain([&state.read]);
        let inputs = reads.flat_map(|read| {
            read.silver.keys().chain(&read.gold).map(|input| (input, read.entry == entry))
        });
        let mut ticks = BTreeSet::new();
        let mut newest = None;
        for (input, ran) in inputs {
            ticks.extend(news.get(input).filter(|_| ran).into_iter().flatten().cloned());
            let written = if ran {
                silver.body().lineage.get(input).or(ledger.get(input))
            } else {
                ledger.get(&id)
            };
            newest = newest.max(written.and_then(|written| written.ticks.last()).cloned());
        }
        news.insert(id.clone(), ticks.clone());
        let written = Written {
            entry,
            operation: Operation::Refresh,
            ticks: if ticks.is_empty() { Vec::from_iter(newest) } else { Vec::from_iter(ticks) },
            record: state.lineage.clone(),
            sources,
            bronze_version: None,
        };
        ledger.insert(id, written);
    }
    Ok(ledger)
}
