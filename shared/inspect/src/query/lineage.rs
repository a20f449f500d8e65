//! `lineage.table_lineage` and `lineage.column_lineage`, made from the journals when a query names
//! them.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use ticklake_context::{Context, Error, Result};
use ticklake_core::{Stage, TickId};
use ticklake_lineage::{Edge, Graph, Zone};
use ticklake_sql::{Query, Relation};

use crate::{Input, Run, Write, lineage, runs};

const TABLES: &str = "lineage.table_lineage";
const COLUMNS: &str = "lineage.column_lineage";

struct Row<'a> {
    edge: Edge,
    is_current: bool,
    /// `None` for a consumer, which is declared and not written.
    write: Option<(&'a Run, &'a Write)>,
    input: Option<&'a Input>,
    tick: Option<&'a TickId>,
    first_tick: Option<&'a TickId>,
}

/// The lineage tables that a query names.
pub(super) async fn views(cx: &Context, query: &Query) -> Result<BTreeMap<String, Relation>> {
    let mut names = query.tables();
    names.retain(|name| name.starts_with("lineage."));
    if let Some(name) = names.iter().find(|name| ![TABLES, COLUMNS].contains(&name.as_str())) {
        return Err(Error::Data(format!("there is no table {name}: read {TABLES} or {COLUMNS}")));
    }
    let mut relations = BTreeMap::new();
    if names.is_empty() {
        return Ok(relations);
    }
    let mut history = Vec::new();
    for stage in Stage::ALL {
        history.extend(runs(cx, stage, 1..=u64::MAX).await?);
    }
    let graph = lineage(cx, None).await?;
    for name in names {
        let by_column = name == COLUMNS;
        let rows = rows(&history, &graph, by_column);
        relations.insert(name.clone(), Relation::of_batch(&name, batch(&rows, by_column)?)?);
    }
    Ok(relations)
}

fn rows<'a>(history: &'a [Run], graph: &Graph, by_column: bool) -> Vec<Row<'a>> {
    let mut tables: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for run in history {
        run.writes
            .iter()
            .for_each(|write| tables.entry(&write.table).or_default().push((run, write)));
    }
    let mut rows = Vec::new();
    for (table, writes) in &tables {
        let in_graph = graph.tables.contains_key(&table.to_string());
        let mut spans = writes.chunk_by(|(_, a), (_, b)| a.lineage_id == b.lineage_id).peekable();
        while let Some(span) = spans.next() {
            let rows_of = if by_column { column_rows } else { table_rows };
            rows.extend(rows_of(span, in_graph && spans.peek().is_none()));
        }
    }
    let edges = if by_column { graph.edges().cloned().collect() } else { graph.table_edges() };
    rows.extend(edges.into_iter().filter(|edge| edge.to.zone() == Some(Zone::External)).map(
        |edge| Row {
            edge,
            is_current: true,
            write: None,
            input: None,
            tick: None,
            first_tick: None,
        },
    ));
    rows
}

/// A row for each input of each write, and each tick. `span` has writes with the same edges.
fn table_rows<'a>(span: &[(&'a Run, &'a Write)], is_last: bool) -> Vec<Row<'a>> {
    let mut rows = Vec::new();
    let edges = span[0].1.lineage.table_edges();
    for (at, (run, write)) in span.iter().copied().enumerate() {
        let ticks = write.ticks.iter().map(Some).chain(write.ticks.is_empty().then_some(None));
        for tick in ticks {
            let is_current = is_last && at + 1 == span.len() && tick == write.ticks.last();
            for edge in &edges {
                let reads = write.inputs.iter().filter(|input| input.table == edge.from.table);
                let input = reads.max_by_key(|input| (input.version, input.definition));
                let edge = edge.clone();
                let write = Some((run, write));
                rows.push(Row { edge, is_current, write, input, tick, first_tick: None });
            }
        }
    }
    rows
}

/// A row for each edge, with the last write of `span`.
fn column_rows<'a>(span: &[(&'a Run, &'a Write)], is_current: bool) -> Vec<Row<'a>> {
    let first = span[0].1;
    let (run, write) = span[span.len() - 1];
    let row = |edge: &Edge| Row {
        edge: edge.clone(),
        is_current,
        write: Some((run, write)),
        input: write.input_of(edge),
        tick: write.ticks.last(),
        first_tick: first.ticks.first(),
    };
    write.lineage.edges.iter().map(row).collect()
}

fn batch(rows: &[Row], by_column: bool) -> Result<RecordBatch> {
    let text = |value: fn(&Row) -> Option<String>| {
        Arc::new(rows.iter().map(value).collect::<StringArray>()) as ArrayRef
    };
    let number = |value: fn(&Row) -> Option<u64>| {
        Arc::new(rows.iter().map(|row| Some(value(row)? as i64)).collect::<Int64Array>())
            as ArrayRef
    };
    let mut columns = vec![
        ("from_table", text(|row| Some(row.edge.from.table.clone()))),
        ("to_table", text(|row| Some(row.edge.to.table.clone()))),
        ("kind", text(|row| Some(row.edge.kind.as_str().into()))),
        ("expression", text(|row| Some(row.edge.expression.clone()))),
    ];
    if by_column {
        let nodes = [
            ("from_node", text(|row| Some(row.edge.from.to_string()))),
            ("to_node", text(|row| Some(row.edge.to.to_string()))),
        ];
        columns.splice(0..0, nodes);
        columns.extend([
            ("from_column", text(|row| row.edge.from.column.clone())),
            ("to_column", text(|row| row.edge.to.column.clone())),
            ("role", text(|row| Some(row.edge.role.as_str().into()))),
            ("step", text(|row| row.edge.step.clone())),
            ("first_tick_id", text(|row| Some(row.first_tick?.to_string()))),
        ]);
    }
    let times: TimestampMicrosecondArray =
        rows.iter().map(|row| Some(row.write?.0.claimed_at.timestamp_micros())).collect();
    let definition =
        |row: &Row| Some(row.input.map_or(row.write?.0.definition, |input| input.definition));
    columns.extend([
        ("tick_id", text(|row| Some(row.tick?.to_string()))),
        ("definition_version", number(definition)),
        ("from_version", number(|row| row.input?.version)),
        ("to_version", number(|row| row.write?.1.version)),
        ("operation", text(|row| Some(row.write?.1.operation.as_str().into()))),
        ("written_at", Arc::new(times.with_data_type(ticklake_values::timestamp()))),
        ("lineage_id", text(|row| Some(row.write?.1.lineage_id.clone()))),
        ("is_current", Arc::new(BooleanArray::from_iter(rows.iter().map(|row| row.is_current)))),
    ]);
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, column)| (name, column, true)),
    )?)
}
