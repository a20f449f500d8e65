//! Stages one tick: all of its files, or an error that rejects it.

use crate::census::Census;
use crate::limits;
use crate::schema::LikelyRename;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::FieldRef;
use chrono::{DateTime, Utc};
use ticklake_context::{Context, Error, Result};
use ticklake_core::model::table_id::Layer;
use ticklake_core::model::tick::{Loaded, TableCounts};
use ticklake_core::{Mode, TableName, TickId};
use ticklake_definition::names::folded;
use ticklake_definition::{Contract, Definition, OnFail};
use ticklake_journal::Staging;
use ticklake_rules::compile_reject_rule;
use ticklake_sql::Expression;
use ticklake_state::columns::{
    self, INGESTION_ID, LOAD_MODE, LOADED_AT, PRIMARY_KEY, SOURCE_FILE, SOURCE_SYSTEM,
    SOURCE_TABLE, TICK_ID, WATERMARK_COLUMN,
};
use ticklake_state::{BronzeTableState, processed_files};
use ticklake_tables::DataFile;
use ticklake_tickfile::TickFile;
use ticklake_values::{Inferred, Reading, arrow_type};

use crate::load::{self, FilePlan, LoadJob};
use crate::schema;
use crate::unpack::UnpackedTick;

pub(crate) struct StagedTick {
    /// Without its tables' counts, which depend on the batch.
    pub loaded: Loaded,
    pub tables: BTreeMap<TableName, StagedTable>,
    pub processed_files: Vec<processed_files::Row>,
}

pub(crate) struct StagedTable {
    /// With the tick's columns, but not yet its rows.
    pub state: BronzeTableState,
    pub files: Vec<DataFile>,
    pub counts: TableCounts,
    /// The rows of the whole snapshot, where a full tick says that it has only some of them.
    pub total_rows: Option<u64>,
    /// The rows of the files that mark deletions.
    pub deletions: u64,
    pub likely_renames: Vec<LikelyRename>,
    /// For a full tick that the default `max_shrink` applies to.
    pub census: Option<Arc<Census>>,
}

/// Whether an error from unpacking or staging would come again, and so rejects the tick.
pub(crate) fn is_ticks_fault(error: &Error) -> bool {
    matches!(error, Error::Data(_) | Error::Lake(ticklake_core::Error::Refused(_)))
}

/// `known` are bronze's tables before this tick.
pub(crate) async fn stage(
    staging: &Staging,
    definition: &Definition,
    known: &BTreeMap<TableName, BronzeTableState>,
    tick: &TickId,
    mut unpacked: UnpackedTick,
) -> Result<StagedTick> {
    let cx = &staging.cx;
    let files_by_table = group_by_table(definition, std::mem::take(&mut unpacked.files));
    let planner = TickPlanner { cx, definition, tick, unpacked: &unpacked, now: cx.now() };

    let mut tables = BTreeMap::new();
    let mut processed_files = Vec::new();
    let mut jobs = Vec::new();
    for (name, files) in files_by_table {
        let table = planner.plan_table(&name, known.get(&name), &files)?;
        processed_files.extend(files.iter().map(|file| planner.processed_file(file)));
        jobs.extend(planner.load_jobs(&name, &table, files)?);
        tables.insert(name, table);
    }

    let job_staging = staging.clone();
    for done in cx.pool.map(jobs, move |job| job.load(&job_staging)).await? {
        if let Some(table) = tables.get_mut(&done.table) {
            table.files.extend(done.files);
            table.counts.rescued += done.rescued;
        }
    }
    let loaded = Loaded {
        mode: unpacked.envelope.mode,
        project_id: unpacked.envelope.project_id,
        tables: BTreeMap::new(),
        ignored_files: unpacked.ignored,
        snapshot: Vec::new(),
        split: tables.values().any(|table| table.total_rows.is_some()),
    };
    Ok(StagedTick { loaded, tables, processed_files })
}

/// A file that comes under a table's previous name goes to the current one.
fn group_by_table(
    definition: &Definition,
    files: Vec<TickFile>,
) -> BTreeMap<TableName, Vec<Arc<TickFile>>> {
    let mut by_table: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for mut file in files {
        file.entry.table = definition.current(&Layer::Bronze.table(&file.entry.table)).name;
        by_table.entry(file.entry.table.clone()).or_default().push(Arc::new(file));
    }
    by_table
}

/// Works out what is to be done with a tick's files, from their footers alone.
struct TickPlanner<'a> {
    cx: &'a Context,
    definition: &'a Definition,
    tick: &'a TickId,
    unpacked: &'a UnpackedTick,
    now: DateTime<Utc>,
}

impl TickPlanner<'_> {
    fn contract(&self, name: &TableName) -> Option<&Contract> {
        self.definition.contracts.get(name).map(Arc::as_ref)
    }

    /// The table with the files' columns, and none of their data yet.
    fn plan_table(
        &self,
        name: &TableName,
        before: Option<&BronzeTableState>,
        files: &[Arc<TickFile>],
    ) -> Result<StagedTable> {
        let before = before.cloned().unwrap_or_default();
        let contract = self.contract(name);
        let likely_renames = files
            .iter()
            .filter_map(|file| schema::likely_rename(&before, contract, file))
            .collect();
        let mut state = schema::evolve(before, contract, files)?;
        if let Some(reached) = self.unpacked.provenance.watermarks.get(name) {
            state.watermark.note(reached, self.now);
        }
        let rows = files.iter().map(|file| file.rows).sum();
        let all_names = self.definition.table_names(&Layer::Bronze.table(name));
        let erased =
            all_names.iter().filter_map(|id| self.unpacked.erased_rows.get(&id.name)).sum();
        let counts =
            TableCounts { files: files.len() as u64, rows, erased, ..TableCounts::default() };

        let stated_total = all_names.iter().find_map(|id| self.unpacked.total_rows.get(&id.name));
        let is_full = self.unpacked.envelope.mode == Mode::Full;
        let total_rows = stated_total.copied().filter(|total| is_full && *total > rows);
        let census = match contract {
            Some(contract) if is_full => limits::start_census(self.cx, contract, &state)?,
            _ => None,
        };
        let marking = files.iter().filter(|file| schema::has_deletions(file));
        let deletions = marking.map(|file| file.rows).sum();
        let files = Vec::new();
        Ok(StagedTable { state, files, counts, total_rows, deletions, likely_renames, census })
    }

    fn load_jobs(
        &self,
        name: &TableName,
        table: &StagedTable,
        files: Vec<Arc<TickFile>>,
    ) -> Result<Vec<LoadJob>> {
        let contract = self.contract(name);
        let rules = match contract {
            Some(contract) if table.counts.rows > 0 => self.reject_rules(contract, &table.state)?,
            _ => Vec::new(),
        };
        self.cx.settings.observer.expect(&format!("bronze {}", self.tick), table.counts.rows);
        let mut jobs = Vec::new();
        for file in files {
            let plan = FilePlan {
                folder: self.cx.folder(&Layer::Bronze.table(name)),
                columns: schema::column_plans(&table.state, contract, &file),
                zone: contract.map_or(Reading::EXACT.zone, |contract| contract.timezone),
                constants: constants(contract, &file, self.tick, self.now),
                rules: rules.clone(),
                census: table.census.clone(),
                file,
            };
            jobs.extend(load::jobs(Arc::new(plan), self.cx.settings.sizes));
        }
        Ok(jobs)
    }

    /// Each with its name. A rule sees a column in the contract's type, which the table may lack.
    fn reject_rules(
        &self,
        contract: &Contract,
        table: &BronzeTableState,
    ) -> Result<Vec<(String, Expression)>> {
        let mut compiled = Vec::new();
        for rule in contract.rules.iter().filter(|rule| rule.on_fail == OnFail::Reject) {
            let fields =
                table.source_fields().into_iter().map(|field| as_intended(field, contract, table));
            let place = format!("{}: rule {}", rule.check.origin, rule.name);
            let expression =
                compile_reject_rule(self.cx.session()?, contract, rule, fields.collect())
                    .map_err(|error| Error::from(error).at(place))?;
            compiled.push((rule.name.clone(), expression));
        }
        Ok(compiled)
    }

    /// A file that `land` took is shown where it lay, and any other where it lies in its ZIP.
    fn processed_file(&self, file: &TickFile) -> processed_files::Row {
        let entry = &file.entry;
        let (path, modified) = match self.unpacked.provenance.landed.get(&entry.path) {
            Some(landed) => (landed.path.clone(), Some(landed.modified)),
            None => {
                let path = format!("{}/{}", self.unpacked.zip_key, entry.path);
                (path, entry.modified.map(|time| time.and_utc()))
            }
        };
        processed_files::Row {
            source_system: self
                .contract(&entry.table)
                .and_then(|contract| contract.source_system.clone()),
            table: entry.table.to_string(),
            path,
            modified,
            size: entry.size,
            ingestion_id: self.tick.to_string(),
            processed_at: self.now,
        }
    }
}

fn as_intended(field: FieldRef, contract: &Contract, table: &BronzeTableState) -> FieldRef {
    let declared =
        contract.columns.iter().find(|column| folded(&column.name) == folded(field.name()));
    let inferred = || table.inferred.get(field.name()).map(Inferred::column_type);
    match declared.and_then(|column| column.kind.clone()).or_else(inferred) {
        Some(kind) => columns::field(field.name(), arrow_type(&kind)),
        None => field,
    }
}

/// The audit columns that have one value for a whole file.
fn constants(
    contract: Option<&Contract>,
    file: &TickFile,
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
        (SOURCE_TABLE, text(Some(file.entry.table.as_str()))),
        (PRIMARY_KEY, text(key.as_deref())),
        (WATERMARK_COLUMN, text(contract.and_then(|contract| contract.watermark.as_deref()))),
        (LOAD_MODE, text(Some("append_only"))),
        (TICK_ID, text(Some(tick.as_str()))),
        (SOURCE_FILE, text(Some(&file.entry.path))),
    ])
}
