//! Brings one silver table up to date with bronze, with its quarantine and its history.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::UInt32Array;
use ticklake_context::{Error, Result};
use ticklake_core::model::table_id::Layer;
use ticklake_core::{TableName, TickId};
use ticklake_definition::Contract;
use ticklake_journal::{JournalHead, Staging};
use ticklake_rules::CompiledContract;
use ticklake_sql::MEANING;
use ticklake_state::{
    BronzeTableState, ChangeSet, Indexes, RuleCounts, SilverState, SilverTableState, columns,
    compact,
};
use ticklake_tables::{Commit, DataFile, DeltaSchema};

use crate::inputs::{BronzeReader, Findings, Quarantining};
use crate::segments::{self, Delivery, Holds, Scope, SegmentedTable};
use crate::update::{Changes, TableUpdate, WriteMode, rows_after};
use crate::upstream::Upstream;
use crate::{cluster, history, lineage, stale};

/// The changes are empty where there is nothing to do.
pub(crate) async fn update(
    staging: &Staging,
    contract: &Contract,
    head: &JournalHead<SilverState>,
    upstream: &Upstream,
) -> Result<Changes> {
    let name = &contract.table;
    let Some(bronze) = upstream.bronze.state().tables.get(name) else {
        return Ok(Changes::default());
    };
    let mut ticks = upstream.new_ticks(name);
    if ticks.is_empty() && is_up_to_date(name, bronze, head, upstream) {
        return Ok(Changes::default());
    }
    // A tick from before the newest full one changes nothing here, though it may in the history.
    ticks.retain(|tick| Some(tick) >= bronze.newest_full.as_ref());

    let compiled = Arc::new(CompiledContract::for_table(&staging.cx, contract, bronze)?);
    let before = head.state().tables.get(name).cloned().unwrap_or_default();
    let mode = choose_write_mode(&before, &compiled, bronze, must_rebuild(bronze, head, upstream));
    let update = TableUpdate { staging, head, upstream, contract, compiled, bronze, mode };

    let (reader, files) = choose_rows(&update, &before, &ticks).await?;
    let mut state = before.clone();
    let write = write_valid_rows(&update, &reader, files.clone(), &mut state);
    let (checked, written) = tokio::join!(check_logs(&update), Box::pin(write));
    checked?;
    let (mut silver, change_set) = written?;
    let findings = reader.take_findings();
    state.stale =
        Box::pin(stale::update(&reader, &state, mode, &files, &findings.quarantine)).await?;
    state.lost = Box::pin(stale::lost::update(&update, &reader, &before, &state.stale)).await?;
    note_newest(mode, &findings, &ticks, &mut state);
    if let (Some(watermark), 2..) = (&contract.watermark, state.date_spellings.len()) {
        return Err(Error::Data(format!(
            "the watermark {watermark} is text with dates in two spellings, such as 20240302 and 20240301235959, which have no one order: convert it to a timestamp in silver.columns"
        )));
    }
    let mut quarantine = write_quarantine(&update, findings, &mut state).await?;
    update_state(&update, &mut state, &mut silver, &mut quarantine);
    if !quarantine.is_empty() && quarantine.reset.is_none() {
        check_own_log(&update, Layer::Quarantine).await?;
    }

    let mut changes = Changes::default();
    changes.tables.insert(name.clone(), state);
    changes.add_commit(name, silver, change_set);
    changes.commits.insert(Layer::Quarantine.table(name), quarantine);
    lineage::record_table(&update, ticks, &mut changes).await?;
    Box::pin(history::update(&update, &mut changes)).await?;
    Ok(changes)
}

/// Whether a table without new ticks can be passed over, without so much as compiling its contract.
fn is_up_to_date(
    name: &TableName,
    bronze: &BronzeTableState,
    head: &JournalHead<SilverState>,
    upstream: &Upstream,
) -> bool {
    head.state().tables.get(name).is_some_and(|table| !table.is_outdated())
        && head.done.progress.definition == upstream.bronze.done.progress.definition
        && head.state().sql_meaning == MEANING
        && !must_rebuild(bronze, head, upstream)
}

/// A commit on a damaged log would leave readers with wrong rows or none. A rebuild starts silver's
/// own logs afresh where it has to.
async fn check_logs(update: &TableUpdate<'_>) -> Result<()> {
    let source = Layer::Bronze.table(update.name());
    let bronze = update.upstream.bronze.check_log(update.cx(), &source);
    tokio::try_join!(bronze, check_own_log(update, Layer::Silver))?;
    Ok(())
}

async fn check_own_log(update: &TableUpdate<'_>, layer: Layer) -> Result<()> {
    match update.mode {
        WriteMode::Rebuild => Ok(()),
        _ => update.head.check_log(update.cx(), &layer.table(update.name())).await,
    }
}

fn note_newest(
    mode: WriteMode,
    findings: &Findings,
    new_ticks: &BTreeSet<TickId>,
    state: &mut SilverTableState,
) {
    if mode != WriteMode::Increment {
        state.newest_watermark = None;
        state.last_tick_rows = None;
        state.date_spellings.clear();
    }
    state.date_spellings.extend(&findings.date_spellings);
    state.newest_watermark = state.newest_watermark.max(findings.newest_watermark);
    // A bad tick must show although a good one came in the same run, or has a later id.
    let mut arrived = findings.ticks.values().filter(|rows| new_ticks.contains(&rows.tick));
    let bad = arrived.rfind(|rows| rows.is_mostly_quarantined()).cloned();
    let known = state.last_tick_rows.take().into_iter().chain(findings.ticks.values().cloned());
    state.last_tick_rows = bad.or(known.max_by(|a, b| a.tick.cmp(&b.tick)));
}

/// Whether a new batch changed the table's past, or asked for a rebuild.
fn must_rebuild(
    bronze: &BronzeTableState,
    head: &JournalHead<SilverState>,
    upstream: &Upstream,
) -> bool {
    let batch = bronze.past_changed_in().max(upstream.bronze.done.progress.rebuilt_in);
    batch > head.done.progress.through
}

fn choose_write_mode(
    before: &SilverTableState,
    compiled: &CompiledContract,
    bronze: &BronzeTableState,
    must_rebuild: bool,
) -> WriteMode {
    // Old files can stay under a schema that only adds columns, which read as null in them.
    let columns = HashSet::<_>::from_iter(compiled.schema.fields());
    let keeps_columns = before.schema.0.fields().iter().all(|field| columns.contains(field));
    if must_rebuild || before.fingerprint != compiled.fingerprint || !keeps_columns {
        WriteMode::Rebuild
    } else if before.newest_full != bronze.newest_full {
        WriteMode::Snapshot
    } else {
        WriteMode::Increment
    }
}

/// The bronze files to read, and a reader that takes the right rows from them.
async fn choose_rows(
    update: &TableUpdate<'_>,
    before: &SilverTableState,
    new_ticks: &BTreeSet<TickId>,
) -> Result<(Arc<BronzeReader>, Vec<DataFile>)> {
    let is_increment = update.mode == WriteMode::Increment;
    let from = if is_increment { new_ticks.first() } else { update.bronze.newest_full.as_ref() };
    let arrived_out_of_order = before.newest_tick.as_ref() >= from;
    let reread = match update.mode {
        // A later tick may have re-sent a row unchanged, which left no trace in silver but outranks
        // this tick's row. So bronze is read again from this tick on. Without a key, no row outranks.
        WriteMode::Increment => arrived_out_of_order && !update.compiled.keys.is_empty(),
        // The ticks after a late full tick still count, and are applied to it again.
        WriteMode::Snapshot => arrived_out_of_order,
        WriteMode::Rebuild => true,
    };
    let files = if is_increment && new_ticks.is_empty() {
        Vec::new()
    } else {
        update.bronze_files(from, reread).await?
    };
    update.cx().settings.observer.expect("silver", files.iter().map(|file| file.rows).sum());

    // An increment keeps the quarantine, which has the failing rows of earlier ticks already.
    let quarantining =
        if is_increment { Quarantining::Ticks(new_ticks.clone()) } else { Quarantining::All };
    let reader =
        BronzeReader::new(update.staging, &update.compiled, update.name(), from, quarantining);
    Ok((reader, files))
}

/// Returns the commit to the silver table, and the change set unless the table is made again.
async fn write_valid_rows(
    update: &TableUpdate<'_>,
    reader: &Arc<BronzeReader>,
    files: Vec<DataFile>,
    state: &mut SilverTableState,
) -> Result<(Commit, Option<ChangeSet>)> {
    let has_key = !update.compiled.keys.is_empty();
    let mut commit = Commit::default();
    // With a key, a snapshot is merged like any tick, so that its unchanged files stay.
    if update.mode == WriteMode::Rebuild || (update.mode == WriteMode::Snapshot && !has_key) {
        commit = emptying_commit(update, Layer::Silver, state.rows).await?;
        state.indexes = Indexes::default();
        state.duplicate_keys = 0;
        state.small_files.clear();
    }
    let changes = if !has_key {
        append_to_table(update, reader, files, state, &mut commit).await?
    } else if !files.is_empty() || update.mode != WriteMode::Increment {
        merge_by_key(update, reader, files, state, &mut commit).await?
    } else {
        Some(ChangeSet::default())
    };
    let builds_on_old_rows = update.mode != WriteMode::Rebuild && commit.reset.is_none();
    Ok((commit, changes.filter(|_| builds_on_old_rows)))
}

async fn merge_by_key(
    update: &TableUpdate<'_>,
    reader: &Arc<BronzeReader>,
    files: Vec<DataFile>,
    state: &mut SilverTableState,
    commit: &mut Commit,
) -> Result<Option<ChangeSet>> {
    let table =
        SegmentedTable::new(update.staging, &update.compiled, update.name(), Holds::Winners)?;
    let is_increment = update.mode == WriteMode::Increment;
    let delivery = Delivery {
        reader: reader.clone(),
        files,
        bronze: update.bronze.clone(),
        indexes: state.indexes.clone(),
        scope: if is_increment { Scope::ChangedKeys } else { Scope::Supersedes },
        records_changes: update.mode != WriteMode::Rebuild,
    };
    let rules = Box::new(segments::Winners(update.bronze.clone()));
    let table = Arc::new(table);
    let taken_in = match Box::pin(cluster::take_in(update, &table, &delivery, None, commit)).await?
    {
        Some(taken_in) => taken_in,
        None => Box::pin(segments::take_in(table, delivery, rules, commit)).await?,
    };
    state.indexes = taken_in.indexes;
    if !is_increment {
        state.duplicate_keys = taken_in.duplicate_keys;
    }
    Ok(taken_in.changes)
}

async fn append_to_table(
    update: &TableUpdate<'_>,
    reader: &Arc<BronzeReader>,
    files: Vec<DataFile>,
    state: &mut SilverTableState,
    commit: &mut Commit,
) -> Result<Option<ChangeSet>> {
    let folder = reader.folder(Layer::Silver);
    if update.mode == WriteMode::Increment && state.rows > 0 {
        let stored = update.head.files(update.cx(), &Layer::Silver.table(update.name())).await?;
        update.cx().check_files(&folder, &stored).await?;
    }
    commit.add = match Box::pin(cluster::append(update, reader, &files)).await? {
        Some(written) => written,
        None => append(reader, files).await?,
    };
    let changes = ChangeSet {
        removed_files: commit.remove.clone(),
        added_files: commit.add.iter().map(DataFile::without_stats).collect(),
        signed_rows: Vec::new(),
    };
    let fields = update.compiled.schema.fields().to_vec();
    compact::add_to_commit(commit, update.staging, folder, fields, &mut state.small_files).await?;
    Ok(Some(changes))
}

/// Without a key, every valid row stays, but for those that meet `deleted_when`.
pub(crate) async fn append(
    reader: &Arc<BronzeReader>,
    files: Vec<DataFile>,
) -> Result<Vec<DataFile>> {
    let job = reader.clone();
    let write = move |file| {
        let mut written = Vec::new();
        job.read(&file, |rows, valid| {
            let kept = valid.values().iter().copied().filter(|row| !rows.is_deleted(*row as usize));
            let kept = UInt32Array::from_iter_values(kept);
            if !kept.is_empty() {
                written.push(job.stage_as_silver(&file, rows, &kept)?);
            }
            Ok(())
        })?;
        Ok(written)
    };
    Ok(reader.staging.cx.pool.map(files, write).await?.concat())
}

/// Returns the commit to the quarantine, and notes how many rows failed each rule.
async fn write_quarantine(
    update: &TableUpdate<'_>,
    findings: Findings,
    state: &mut SilverTableState,
) -> Result<Commit> {
    let mut commit = Commit::default();
    if update.mode != WriteMode::Increment {
        commit = emptying_commit(update, Layer::Quarantine, state.quarantined).await?;
        state.warnings.clear();
        state.small_quarantine_files.clear();
    }
    commit.add = findings.quarantine;
    let folder = update.cx().folder(&Layer::Quarantine.table(update.name()));
    let fields = columns::quarantine_schema(&update.compiled.schema).fields().to_vec();
    compact::add_to_commit(
        &mut commit,
        update.staging,
        folder,
        fields,
        &mut state.small_quarantine_files,
    )
    .await?;

    for (rule, rows) in &findings.warnings {
        *state.warnings.entry(rule.clone()).or_default() += rows;
    }
    let failing = findings.failures.into_iter().chain(findings.warnings).collect();
    state.rule_counts = RuleCounts { entry: update.head.next_number(), failing };
    Ok(commit)
}

/// A table that is known to have no `rows`, and a whole log, is spared the reading of it.
async fn emptying_commit(update: &TableUpdate<'_>, layer: Layer, rows: u64) -> Result<Commit> {
    if rows == 0 && update.mode != WriteMode::Rebuild {
        return Ok(Commit::default());
    }
    update.head.commit_that_empties(update.cx(), &layer.table(update.name())).await
}

/// Notes what the table now reflects, and gives both commits the schema if that is new.
fn update_state(
    update: &TableUpdate<'_>,
    state: &mut SilverTableState,
    silver: &mut Commit,
    quarantine: &mut Commit,
) {
    let schema = DeltaSchema(update.compiled.schema.clone());
    if state.schema != schema || silver.reset.is_some() {
        silver.schema = Some(schema.clone());
    }
    // A table that was a history has had no quarantine.
    if state.schema != schema || quarantine.reset.is_some() || state.history_of.is_some() {
        quarantine.schema = Some(DeltaSchema(columns::quarantine_schema(&schema.0)));
    }
    state.schema = schema;
    state.fingerprint = update.compiled.fingerprint.clone();
    state.newest_full = update.bronze.newest_full.clone();
    state.newest_tick = update.bronze.newest_tick.clone();
    state.bronze_rows = update.bronze.rows;
    state.rows = rows_after(state.rows, silver);
    state.quarantined = rows_after(state.quarantined, quarantine);
    state.history_of = None;
}
