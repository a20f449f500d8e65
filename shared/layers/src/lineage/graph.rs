//! A scope's lineage graph, as it is now or as a tick left it.

use std::collections::BTreeSet;

use ticklake_core::journal::newest_done;
use ticklake_core::layout::{Layer, TableId};
use ticklake_core::tick::{Standing, TickOutcome, Verdict};
use ticklake_core::{Scope, Stage, TickId};
use ticklake_definition::names::folded;
use ticklake_definition::{Consumer, Definition, Renamed};
use ticklake_lineage::{Edge, Graph, Node, Role, TableLineage};

use super::contract::{source_of, source_table};
use super::run::{Traced, done};
use super::{Ledger, Library};
use crate::bronze::BronzeBody;
use crate::engine::Context;
use crate::gold::GoldBody;
use crate::silver::SilverBody;
use crate::{Engine, Error, Result, journal};

impl Engine {
    /// Each table's lineage as of its newest write, or of its newest once every stage had taken in
    /// the tick `at`. Consumers are those of the current definition, or of that tick's.
    pub async fn lineage(&self, scope: &Scope, at: Option<&TickId>) -> Result<Graph> {
        let cx = &self.context(scope);
        let batch = match at {
            Some(tick) => Some(batch_of(cx, tick).await?),
            None => None,
        };
        let version = match batch {
            Some(batch) => done(cx, Stage::Bronze, batch).await?.progress.definition,
            None => cx.current_definition().await?,
        };
        let (bronze, silver, gold, definition) = tokio::try_join!(
            ledger::<BronzeBody>(cx, batch),
            ledger::<SilverBody>(cx, batch),
            ledger::<GoldBody>(cx, batch),
            cx.definition(version)
        )?;
        let writes: Vec<_> = bronze.iter().chain(&silver).chain(&gold).collect();
        let mut graph = Graph::default();
        let mut library = Library::default();
        library.fetch(cx, writes.clone()).await?;
        for (table, written) in writes {
            graph.tables.insert(table.to_string(), library.get(written).as_ref().clone());
        }
        declare(&mut graph, &definition);
        if at.is_some() {
            // Names that were given since then lead to what the tick knew, too.
            let current = cx.definition(cx.current_definition().await?).await?;
            let tables: Vec<_> =
                graph.tables.keys().filter_map(|name| TableId::parse(name)).collect();
            tables.iter().for_each(|table| follow_renames(&mut graph, &current, table));
        }
        Ok(graph)
    }
}

async fn batch_of(cx: &Context, tick: &TickId) -> Result<u64> {
    match Standing::read(cx.lake(), &cx.scope, tick).await?.and_then(|standing| standing.outcome) {
        Some(TickOutcome { batch, verdict: Verdict::Loaded(_), .. }) => Ok(batch),
        _ => Err(Error::Data(format!(
            "tick {tick} has not been loaded, so it has no lineage: `ticklake status` lists the ticks"
        ))),
    }
}

/// Of a stage's first entry that reaches `batch`, else of its newest.
async fn ledger<B: Traced>(cx: &Context, batch: Option<u64>) -> Result<Ledger> {
    let mut low = 1;
    let mut high = newest_done(cx.lake(), &cx.scope, B::STAGE).await?.number;
    while let Some(batch) = batch.filter(|_| low < high) {
        let middle = low + (high - low) / 2;
        if done(cx, B::STAGE, middle).await?.progress.through >= batch {
            high = middle
        } else {
            low = middle + 1
        }
    }
    Ok(journal::read::<B>(cx, high).await?.body.ledger().clone())
}

/// Adds what the definition says and no write does: other names, mappings and consumers.
fn declare(graph: &mut Graph, definition: &Definition) {
    for (name, contract) in &definition.contracts {
        let source = Node::table(source_of(Some(contract), name));
        for name in std::iter::once(name).chain(&contract.previous_names) {
            graph.aliases.insert(source_table(Some(contract), name.as_str()), source.clone());
        }
        if let Some(alias) = &contract.bronze_alias {
            graph.aliases.insert(alias.clone(), Node::table(Layer::Bronze.table(name)));
        }
        for layer in [Layer::Bronze, Layer::Silver, Layer::Quarantine] {
            follow_renames(graph, definition, &layer.table(name));
        }
        if let Some(history) = contract.history_table() {
            follow_renames(graph, definition, &Layer::Silver.table(&history));
        }
    }
    for name in definition.gold.keys() {
        follow_renames(graph, definition, &Layer::Gold.table(name));
    }
    for (stem, mapping) in &definition.mappings {
        let table = format!("mappings.{}", folded(stem));
        graph.declared.extend(mapping.columns.iter().map(|column| Node::column(&table, column)));
    }
    let consumers: Vec<_> = definition.consumers.iter().map(|c| of_consumer(graph, c)).collect();
    graph.tables.extend(consumers.into_iter().map(|lineage| (lineage.table.clone(), lineage)));
}

/// A renamed table stands once, under the newest name that has been written, and answers to all.
fn follow_renames(graph: &mut Graph, definition: &Definition, table: &TableId) {
    let names: Vec<_> = definition.table_names(table).iter().map(TableId::to_string).collect();
    let Some(held) = names.iter().find(|name| graph.tables.contains_key(*name)) else { return };
    for name in names.iter().filter(|name| *name != held) {
        graph.tables.remove(name);
        graph.aliases.insert(name.clone(), Node::table(held));
    }
    for Renamed { previous, current } in definition.renamed_columns(table) {
        for (alias, name) in [(&previous, &current), (&current, &previous)] {
            if graph.tables[held].columns.iter().any(|column| folded(column) == folded(name)) {
                graph.aliases.insert(format!("{held}.{alias}"), Node::column(held, name));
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
