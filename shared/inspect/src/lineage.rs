//! A scope's lineage graph, as it is now or as a tick left it.

use std::collections::BTreeSet;

use ticklake_context::{Context, Result};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::{Stage, TickId};
use ticklake_definition::names::folded;
use ticklake_definition::{Consumer, Definition, Renamed};
use ticklake_journal::{JournalHead, read_done, read_entry};
use ticklake_lineage::{Edge, Graph, Node, Role, TableLineage};
use ticklake_state::lineage::{HasLineage, LastWrites, LineageCache, source_of, source_table};
use ticklake_state::{BronzeState, GoldState, SilverState};

use crate::moment::{first_entry, load_of};

/// Each table's lineage as of its newest write, or of its newest once every stage had taken in
/// the tick `at`. Consumers are those of the current definition, or of that tick's.
pub async fn lineage(cx: &Context, at: Option<&TickId>) -> Result<Graph> {
    let batch = match at {
        Some(tick) => Some(load_of(cx, tick).await?.0),
        None => None,
    };
    let version = match batch {
        Some(batch) => read_done(cx, Stage::Bronze, batch).await?.progress.definition,
        None => cx.current_definition_version().await?,
    };
    let (bronze, silver, gold, definition) = tokio::try_join!(
        last_writes::<BronzeState>(cx, batch),
        last_writes::<SilverState>(cx, batch),
        last_writes::<GoldState>(cx, batch),
        cx.definition(version)
    )?;
    let writes: Vec<_> = bronze.iter().chain(&silver).chain(&gold).collect();
    let mut graph = Graph::default();
    let mut cache = LineageCache::default();
    cache.fetch(cx, writes.clone()).await?;
    for (table, write) in writes {
        graph.tables.insert(table.to_string(), cache.get(write).as_ref().clone());
    }
    add_declared(&mut graph, &definition);
    if at.is_some() {
        // Names that were given since then lead to what the tick knew, too.
        let current = cx.current_definition().await?;
        let tables: Vec<_> = graph.tables.keys().filter_map(|name| TableId::parse(name)).collect();
        tables.iter().for_each(|table| add_other_names(&mut graph, &current, table));
    }
    Ok(graph)
}

/// Of a stage's first entry that reaches `batch`, else of its newest.
async fn last_writes<S: HasLineage>(cx: &Context, batch: Option<u64>) -> Result<LastWrites> {
    let mut number = None;
    if let Some(batch) = batch {
        let reaches_it = |number| async move {
            Ok(read_done(cx, S::STAGE, number).await?.progress.through >= batch)
        };
        number = first_entry(cx, S::STAGE, reaches_it).await?;
    }
    let entry = match number {
        Some(number) => read_entry::<S>(cx, number).await?,
        None => JournalHead::<S>::newest(cx).await?.entry,
    };
    Ok(entry.state.last_writes().clone())
}

/// Adds what the definition says and no write does: other names, mappings and consumers.
fn add_declared(graph: &mut Graph, definition: &Definition) {
    for (name, contract) in &definition.contracts {
        let source = Node::table(source_of(Some(contract), name));
        for name in std::iter::once(name).chain(&contract.previous_names) {
            graph.aliases.insert(source_table(Some(contract), name.as_str()), source.clone());
        }
        if let Some(alias) = &contract.bronze_alias {
            graph.aliases.insert(alias.clone(), Node::table(Layer::Bronze.table(name)));
        }
        for layer in [Layer::Bronze, Layer::Silver, Layer::Quarantine] {
            add_other_names(graph, definition, &layer.table(name));
        }
        if let Some(history) = contract.history_table() {
            add_other_names(graph, definition, &Layer::Silver.table(&history));
        }
    }
    for name in definition.gold.keys() {
        add_other_names(graph, definition, &Layer::Gold.table(name));
    }
    for (stem, mapping) in &definition.mappings {
        let table = format!("mappings.{}", folded(stem));
        graph.declared.extend(mapping.columns.iter().map(|column| Node::column(&table, column)));
    }
    let consumers: Vec<_> = definition.consumers.iter().map(|c| of_consumer(graph, c)).collect();
    graph.tables.extend(consumers.into_iter().map(|lineage| (lineage.table.clone(), lineage)));
}

/// A renamed table stands once, under the newest name that has been written, and answers to all.
fn add_other_names(graph: &mut Graph, definition: &Definition, table: &TableId) {
    let names: Vec<_> = definition.table_names(table).iter().map(TableId::to_string).collect();
    let Some(stored) = names.iter().find(|name| graph.tables.contains_key(*name)) else { return };
    for name in names.iter().filter(|name| *name != stored) {
        graph.tables.remove(name);
        graph.aliases.insert(name.clone(), Node::table(stored));
    }
    for Renamed { previous, current } in definition.renamed_columns(table) {
        for (alias, name) in [(&previous, &current), (&current, &previous)] {
            if graph.tables[stored].columns.iter().any(|column| folded(column) == folded(name)) {
                graph.aliases.insert(format!("{stored}.{alias}"), Node::column(stored, name));
            }
        }
    }
}

/// A consumer of a whole table reads each of its columns.
fn of_consumer(graph: &Graph, consumer: &Consumer) -> TableLineage {
    let to = Node::table(format_args!("external.{}", consumer.name));
    let mut read = BTreeSet::new();
    for wanted in &consumer.reads {
        let named = Node { table: wanted.table.to_string(), column: wanted.column.clone() };
        let node = graph.resolve(&named.to_string()).unwrap_or(named);
        match graph.tables.get(&node.table).filter(|_| node.column.is_none()) {
            Some(table) => read.extend(table.columns.iter().map(|c| Node::column(&node.table, c))),
            None => drop(read.insert(node)),
        }
    }
    let text = format!("{}, owned by {}", consumer.kind, consumer.owner);
    let edges = read.into_iter().map(|from| Edge::new(from, to.clone(), Role::Identity, &text));
    TableLineage { edges: edges.collect(), ..TableLineage::new(&to) }
}
