//! Stages one tick: all of its files, or an error that rejects it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::Fields;
use chrono::{DateTime, Utc};
use ticklake_core::layout::Layer;
use ticklake_core::tick::{Loaded, TableCounts};
use ticklake_core::{Mode, TableName, TickId};
use ticklake_definition::{Contract, Definition, OnFail};
use ticklake_sql::Expression;
use ticklake_tables::DataFile;

use super::load::{self, FilePlan};
use super::parquet::Source;
use super::unpack::Unpacked;
use super::{BronzeTable, processed_files, schema};
use crate::columns::{
    INGESTION_ID, LOAD_MODE, LOADED_AT, PRIMARY_KEY, SOURCE_FILE, SOURCE_SYSTEM, SOURCE_TABLE,
    TICK_ID, WATERMARK_COLUMN,
};
use crate::staging::Staging;
use crate::{Error, Result, pool, renames};

pub(super) struct StagedTick {
    /// Without its tables' counts, which depend on the batch.
    pub loaded: Loaded,
    pub tables: BTreeMap<TableName, StagedTable>,
    pub processed: Vec<processed_files::Row>,
}

pub(super) struct StagedTable {
    /// With the tick's columns, but not yet its rows.
    pub state: BronzeTable,
    pub files: Vec<DataFile>,
    pub counts: TableCounts,
    /// The rows of the whole snapshot, where a full tick says that it has only some of them.
    pub total_rows: Option<u64>,
}

pub(super) async fn stage(
    staging: &Staging,
    definition: &Definition,
    known: &BTreeMap<TableName, BronzeTable>,
    tick: &TickId,
    zip: Unpacked,
) -> Result<StagedTick> {
    let cx = &staging.cx;
    let now = staging.cx.services.clock.now();
    let mut by_table: BTreeMap<TableName, Vec<Arc<Source>>> = BTreeMap::new();
    for mut source in zip.sources {
        source.entry.table = definition.current(&Layer::Bronze.table(&source.entry.table)).name;
        by_table.entry(source.entry.table.clone()).or_default().push(Arc::new(source));
    }
    let mut tables = BTreeMap::new();
    let mut processed = Vec::new();
    let mut units = Vec::new();
    for (name, sources) in by_table {
        let contract = definition.contracts.get(&name).map(Arc::as_ref);
        let mut state =
            schema::evolve(&known.get(&name).cloned().unwrap_or_default(), contract, &sources)?;
        state.watermark.note(zip.provenance.watermarks.get(&name), now);
        let counts = TableCounts {
            files: sources.len() as u64,
            rows: sources.iter().map(|source| source.rows).sum(),
            ..Default::default()
        };
        let rules =
            if counts.rows == 0 { Vec::new() } else { reject_rules(staging, contract, &state)? };
        cx.settings.observer.expect(&format!("bronze {tick}"), counts.rows);
        for source in sources {
            let landed = zip.provenance.landed.get(&source.entry.path);
            processed.push(processed_files::Row {
                source_system: contract.and_then(|contract| contract.source_system.clone()),
                table: name.to_string(),
                path: landed.map_or_else(
                    || format!("{}/{}", zip.zip_key, source.entry.path),
                    |file| file.path.clone(),
                ),
                modified: landed
                    .map(|file| file.modified)
                    .or(source.entry.modified.map(|time| time.and_utc())),
                size: source.entry.size,
                ingestion_id: tick.to_string(),
                processed_at: now,
            });
            let plan = FilePlan {
                folder: cx.folder(&Layer::Bronze.table(&name)),
                feeds: schema::feeds(&state, contract, &source),
                zone: contract
                    .map_or(ticklake_values::Reading::EXACT.zone, |contract| contract.timezone),
                constants: constants(contract, &source, tick, now),
                rules: rules.clone(),
                source,
            };
            units.extend(load::units(Arc::new(plan), cx.settings.sizes));
        }
        let names = definition.table_names(&Layer::Bronze.table(&name));
        let total_rows = names.iter().find_map(|id| zip.total_rows.get(&id.name).copied());
        let total_rows =
            total_rows.filter(|total| zip.envelope.mode == Mode::Full && *total > counts.rows);
        tables.insert(name, StagedTable { state, files: Vec::new(), counts, total_rows });
    }
    let job = staging.clone();
    for unit in pool::map(cx, units, move |unit| unit.load(&job)).await? {
        if let Some(table) = tables.get_mut(&unit.table) {
            table.files.extend(unit.files);
            table.counts.rescued += unit.rescued;
        }
    }
    let loaded = Loaded {
        mode: zip.envelope.mode,
        project_id: zip.envelope.project_id,
        tables: BTreeMap::new(),
        ignored_files: zip.ignored,
        split: tables.values().any(|table| table.total_rows.is_some()),
    };
    Ok(StagedTick { loaded, tables, processed })
}

fn reject_rules(
    staging: &Staging,
    contract: Option<&Contract>,
    table: &BronzeTable,
) -> Result<Vec<(String, Expression)>> {
    let Some(contract) = contract else { return Ok(Vec::new()) };
    let seen = |field: arrow::datatypes::FieldRef| {
        let same = |column: &&ticklake_definition::Column| {
            crate::columns::position(std::slice::from_ref(&field), &column.name).is_some()
        };
        match contract.columns.iter().find(same).and_then(|column| column.kind.as_ref()) {
            Some(kind) => crate::columns::field(field.name(), ticklake_values::arrow_type(kind)),
            None => field,
        }
    };
    let rules = contract.rules.iter().filter(|rule| rule.on_fail == OnFail::Reject).map(|rule| {
        let visible = table.source_fields().into_iter().map(seen).zip(0..).collect();
        let (fields, feeds): (Vec<_>, Vec<_>) =
            renames::with_previous(visible, &contract.renamed_columns()).into_iter().unzip();
        let compiled = staging.cx.session()?.condition(
            &rule.check.text,
            &Fields::from(fields),
            &contract.session_zone,
        );
        let compiled = compiled.map(|rule| rule.reading(|at| feeds[at]));
        let place = format!("{}: rule {}", rule.check.origin, rule.name);
        Ok((rule.name.clone(), compiled.map_err(|error| Error::from(error).at(place))?))
    });
    rules.collect()
}

fn constants(
    contract: Option<&Contract>,
    source: &Source,
    tick: &TickId,
    now: DateTime<Utc>,
) -> BTreeMap<&'static str, ArrayRef> {
    let text = |value: Option<&str>| Arc::new(StringArray::from(vec![value])) as ArrayRef;
    let key = contract.map(|contract| contract.primary_key.join(",")).filter(|key| !key.is_empty());
    let loaded_at = TimestampMicrosecondArray::from(vec![now.timestamp_micros()])
        .with_data_type(ticklake_values::timestamp());
    BTreeMap::from([
        (INGESTION_ID, text(Some(tick.as_str()))),
        (LOADED_AT, Arc::new(loaded_at) as ArrayRef),
        (SOURCE_SYSTEM, text(contract.and_then(|contract| contract.source_system.as_deref()))),
        (SOURCE_TABLE, text(Some(source.entry.table.as_str()))),
        (PRIMARY_KEY, text(key.as_deref())),
        (WATERMARK_COLUMN, text(contract.and_then(|contract| contract.watermark.as_deref()))),
        (LOAD_MODE, text(Some("append_only"))),
        (TICK_ID, text(Some(tick.as_str()))),
        (SOURCE_FILE, text(Some(&source.entry.path))),
    ])
}
