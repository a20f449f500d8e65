//! Traces gold rows, and checks the trace against the rows that are stored.

use std::collections::BTreeSet;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, UInt64Type};
use ticklake_context::{Error, Result};
use ticklake_core::model::layout::TableId;
use ticklake_definition::{Lookup, Mapping};
use ticklake_journal::JournalHead;
use ticklake_sql::Relation;
use ticklake_state::columns::{self, ORIGEM};
use ticklake_state::{GoldState, GoldTableState};
use ticklake_values::text_at;

use super::replay::{Leaf, Replay, stopped};
use super::{Inquiry, MappingUse, SourceRow, Why, names, object, objects};

/// Floats that are added up in another order differ in their last digits, by this share at most.
const DOUBLE_SLACK: f64 = 1e-9;
const FLOAT_SLACK: f64 = 1e-5;

/// Also returns the sources that gave none of the rows.
pub(super) async fn explain(inquiry: &Inquiry<'_>) -> Result<(Why, BTreeSet<String>)> {
    let tables = JournalHead::<GoldState>::newest(inquiry.cx).await?.entry.state.tables;
    let found = inquiry.names.iter().find_map(|id| Some((id, tables.get(&id.name)?)));
    let (id, state) = found.ok_or_else(|| inquiry.unknown(tables.keys()))?;
    let schema = state.schema.0.clone();
    let folder = inquiry.cx.folder(id);
    let names = names(schema.fields());
    let column = inquiry.column(schema.fields())?;
    let stored = Relation::of_files(&id.to_string(), schema, &folder, &state.all_files())?;
    let stored = inquiry.matching(&stored).await?;
    let mut why = Why {
        table: id.to_string(),
        rows: objects(&names, &stored),
        column: column.map(|at| names[at].clone()),
        exact: true,
        ..Why::default()
    };
    if why.rows.is_empty() {
        return Ok((why, BTreeSet::new()));
    }
    let mut replay = Replay::new(inquiry.cx);
    let table = replay.declared(id, &state.inputs).await?;
    let gave =
        |origem: &String| why.rows.iter().any(|row| row.get(ORIGEM).is_some_and(|v| v == origem));
    let idle = table.sources.iter().filter(|source| !source.origens.iter().any(gave));
    let idle = idle.map(|source| source.step.clone()).collect();
    match trace(inquiry, replay, (id, state), column, &stored).await {
        Ok(found) => (why.sources, why.mappings, why.other_columns) = found,
        Err(Error::Data(reason)) => (why.exact, why.reason) = (false, Some(reason)),
        Err(error) => return Err(error),
    }
    Ok((why, idle))
}

/// [`Error::Data`] says why there is no exact answer.
async fn trace(
    inquiry: &Inquiry<'_>,
    mut replay: Replay<'_>,
    (id, state): (&TableId, &GoldTableState),
    column: Option<usize>,
    stored: &[RecordBatch],
) -> Result<(Vec<SourceRow>, Vec<MappingUse>, Vec<String>)> {
    let table = replay.table(id, state).await?;
    let fields = state.schema.0.fields();
    let positions = columns::Positions::of(fields);
    let own = table.own_columns.iter().filter_map(|name| positions.get(name));
    let followed: Vec<_> = column.map_or_else(|| own.collect(), |at| vec![at]);
    let session = inquiry.cx.session()?;
    let condition = inquiry.condition(&table.relation)?;
    let found =
        ticklake_trace::trace(session, &table.relation, &replay.leaves, &condition, &followed)
            .await;
    let found = found.map_err(stopped)?;

    let mut sources = Vec::new();
    let mut mappings = Vec::new();
    for (name, rows) in &found.leaves {
        match &replay.meanings[name] {
            Leaf::Opaque(reason) => return Err(Error::Data(reason.clone())),
            Leaf::Silver { table, version, key } => {
                sources.extend(SourceRow::all(table, *version, key, rows));
            }
            Leaf::Mapping { mapping, definition } => {
                let positions = rows[0].as_primitive::<UInt64Type>().values().iter();
                mappings.extend(positions.map(|at| joined(mapping, *definition, *at as usize)));
            }
            Leaf::Lookup { lookup, definition } => {
                mappings
                    .extend((0..rows[0].len()).map(|at| looked_up(lookup, *definition, rows, at)));
            }
        }
    }
    let compared: Vec<_> =
        (0..fields.len()).filter(|at| !found.unrepeatable.contains(at)).collect();
    if !same_rows(&comparable(stored, &compared)?, &comparable(&found.rows, &compared)?) {
        return Err(Error::Data(
            "its SQL, run again on the versions that it read, does not give these rows".into(),
        ));
    }
    mappings.sort_by(|a, b| (&a.file, a.definition, a.line).cmp(&(&b.file, b.definition, b.line)));
    let others = found.unfollowed.iter().filter(|_| column.is_none());
    Ok((sources, mappings, others.map(|at| fields[*at].name().clone()).collect()))
}

fn joined(mapping: &Mapping, definition: u64, position: usize) -> MappingUse {
    let row = &mapping.rows[position];
    let values = mapping.columns.iter().cloned().zip(row.values.iter().cloned().map(Into::into));
    MappingUse {
        file: mapping.file.clone(),
        definition,
        line: Some(row.line),
        matched: Default::default(),
        values: values.collect(),
    }
}

fn looked_up(lookup: &Lookup, definition: u64, found: &[ArrayRef], at: usize) -> MappingUse {
    let line = text_at(&found[0], at).and_then(|line| line.parse().ok());
    let rows = &lookup.mapping.rows;
    let row = line.and_then(|line| rows.get(rows.partition_point(|row| row.line < line)));
    let values = lookup.add.iter().map(|added| {
        let value = row.map_or(&added.default, |row| &row.values[added.column]);
        (added.name.clone(), value.clone().into())
    });
    let on: Vec<_> = lookup.on.iter().map(|(name, _)| name.clone()).collect();
    MappingUse {
        file: lookup.mapping.file.clone(),
        definition,
        line,
        matched: object(&on, &found[1..], at),
        values: values.collect(),
    }
}

/// A row's exact values as text, and its floats, each with its slack.
type Comparable = (Vec<Option<String>>, Vec<(f64, f64)>);

fn comparable(batches: &[RecordBatch], columns: &[usize]) -> Result<Vec<Comparable>> {
    let mut all = Vec::new();
    for batch in batches {
        let mut rows = vec![Comparable::default(); batch.num_rows()];
        for column in columns.iter().map(|at| batch.column(*at)) {
            let slack = match column.data_type() {
                DataType::Float64 => DOUBLE_SLACK,
                DataType::Float32 => FLOAT_SLACK,
                _ => {
                    rows.iter_mut()
                        .enumerate()
                        .for_each(|(at, row)| row.0.push(text_at(column, at)));
                    continue;
                }
            };
            let doubles = cast(column, &DataType::Float64)?;
            for (row, value) in rows.iter_mut().zip(doubles.as_primitive::<Float64Type>()) {
                match value.filter(|value| value.is_finite()) {
                    Some(value) => {
                        row.0.push(Some(String::new()));
                        row.1.push((value, slack));
                    }
                    None => row.0.push(value.map(|value| value.to_string())),
                }
            }
        }
        all.extend(rows);
    }
    all.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    Ok(all)
}

fn same_rows(a: &[Comparable], b: &[Comparable]) -> bool {
    let near = |((a, slack), (b, _)): (&(f64, f64), &(f64, f64))| {
        (a - b).abs() <= slack * a.abs().max(b.abs()).max(1.0)
    };
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && a.1.iter().zip(&b.1).all(near))
}
