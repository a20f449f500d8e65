//! Traces gold rows, and checks the trace against the rows that are stored.

use std::collections::BTreeSet;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use ticklake_catalog::{Catalog, gold_plan, require_plan};
use ticklake_context::{Error, Result};
use ticklake_core::Stage;
use ticklake_core::model::table_id::TableId;
use ticklake_definition::{Lookup, Mapping};
use ticklake_journal::{JournalHead, read_done};
use ticklake_sql::Relation;
use ticklake_state::columns::{self, ORIGEM};
use ticklake_state::{GoldState, GoldTableState, InputVersions};
use ticklake_values::text_at;

use super::replay::{Leaf, Replay, stopped};
use super::{Inquiry, MappingUse, SourceRow, Why, names, object, objects};
use crate::compare::{comparable, same_rows};

/// What was asked about.
enum Subject {
    Table(Box<GoldTableState>),
    /// With the versions that it is read at.
    View(InputVersions),
}

/// The table or view under the name that it has in the lake, and its rows.
async fn find(inquiry: &Inquiry<'_>) -> Result<(TableId, Subject, Relation)> {
    let cx = inquiry.cx;
    let gold = JournalHead::<GoldState>::newest(cx).await?.entry;
    for id in inquiry.names.iter().cloned() {
        if let Some(state) = gold.state.tables.get(&id.name) {
            let (schema, files) = (state.schema.0.clone(), state.all_files());
            let rows = Relation::of_files(&id.to_string(), schema, &cx.folder(&id), &files)?;
            return Ok((id, Subject::Table(Box::new(state.clone())), rows));
        }
        if gold.state.views.contains_key(&id.name) {
            let inputs = InputVersions {
                entry: gold.number,
                definition: gold.progress.definition,
                silver: read_done(cx, Stage::Silver, gold.state.silver_entry).await?.versions,
                gold: [id.clone()].into(),
                ..InputVersions::default()
            };
            let definition = cx.definition(inputs.definition).await?;
            let catalog =
                Catalog::for_gold(cx, definition, inputs.silver.clone(), gold.state.tables);
            let rows = require_plan(catalog.plan_table(&id.to_string()).await?)?;
            return Ok((
                id,
                Subject::View(inputs),
                gold_plan::as_storable(&rows, &catalog.definition.session_zone)?,
            ));
        }
    }
    Err(inquiry.unknown(gold.state.tables.keys().chain(gold.state.views.keys())))
}

/// Also returns the sources that gave none of the rows.
pub(super) async fn explain(inquiry: &Inquiry<'_>) -> Result<(Why, BTreeSet<String>)> {
    let mut replay = Replay::new(inquiry.cx);
    let (id, subject, stored) = find(inquiry).await?;
    let id = &id;
    let names = names(&stored.fields());
    let column = inquiry.column(&stored.fields())?;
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
    let mut idle = BTreeSet::new();
    if let Subject::Table(state) = &subject {
        let table = replay.declared(id, &state.inputs).await?;
        let gave = |origem: &String| {
            why.rows.iter().any(|row| row.get(ORIGEM).is_some_and(|v| v == origem))
        };
        let sources = table.sources.iter().filter(|_| table.has_origem());
        idle.extend(
            sources
                .filter(|source| !source.origens.iter().any(gave))
                .map(|source| source.step.clone()),
        );
    }
    match trace(inquiry, replay, (id, &subject), column, &stored).await {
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
    (id, subject): (&TableId, &Subject),
    column: Option<usize>,
    stored: &[RecordBatch],
) -> Result<(Vec<SourceRow>, Vec<MappingUse>, Vec<String>)> {
    let table = match subject {
        Subject::Table(state) => replay.table(id, state).await?,
        Subject::View(inputs) => replay.view(id, inputs).await?,
    };
    let fields = &table.relation.fields();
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
    if !same_rows(comparable(stored, &compared)?, comparable(&found.rows, &compared)?) {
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
