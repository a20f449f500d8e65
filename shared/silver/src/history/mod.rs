//! `silver.<table>_history`: every version of each key, with when it was valid.
//!
//! It is made from bronze, not from silver, and so depends on the set of ticks alone. Like a silver
//! table it is a list of segments with an index, and a tick rewrites only those that it changes.
//!
//! `timeline` has the rules for one key, and `segment` applies them to a segment's keys. A snapshot
//! ends the versions of the keys that it lacks.

mod segment;
mod timeline;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::TryStreamExt;
use ticklake_context::{Error, Result, fingerprint};
use ticklake_core::model::layout::Layer;
use ticklake_core::{TableName, TickId};
use ticklake_definition::history::column_clash;
use ticklake_rules::CompiledContract;
use ticklake_state::lineage::Operation;
use ticklake_state::{RuleCounts, SilverTableState, columns};
use ticklake_tables::{Commit, DataFile, DeltaSchema};

use self::segment::MergedSegments;
use self::timeline::Replay;
use crate::inputs::{BronzeReader, Quarantining};
use crate::lineage;
use crate::segments::{self, MergeJob, Segment, SegmentFields, SegmentedTable};
use crate::update::{Changes, TableUpdate, WriteMode, rows_after};

/// Adds the history table's share to `changes`, if the contract keeps one.
pub(crate) async fn update(update: &TableUpdate<'_>, changes: &mut Changes) -> Result<()> {
    let Some(name) = update.contract.history_table() else { return Ok(()) };
    let compiled = &update.compiled;
    if let Some(clash) =
        compiled.schema.fields().iter().find_map(|field| column_clash(field.name()))
    {
        return Err(Error::Data(clash).at(&update.contract.file));
    }
    let id = Layer::Silver.table(&name);
    let before = update.head.state().tables.get(&name);
    let fingerprint = fingerprint(&(update.name(), &compiled.fingerprint));
    // The table to add to; `None` where it has to be made from all of bronze.
    let continued = before
        .filter(|before| update.mode != WriteMode::Rebuild && before.fingerprint == fingerprint);

    let mut commit = Commit::default();
    if continued.is_none() {
        commit = update.head.commit_that_empties(update.cx(), &id).await?;
    } else {
        update.head.check_log(update.cx(), &id).await?;
    }
    let schema = DeltaSchema(schema(compiled));
    if commit.reset.is_some() || before.is_none_or(|before| before.schema != schema) {
        commit.schema = Some(schema.clone());
    }
    let ticks = update.upstream.new_ticks(update.name());
    let index = match continued {
        Some(table) if ticks.is_empty() => table.index.clone(),
        _ => take_in_ticks(update, &name, continued, ticks.first(), &mut commit).await?,
    };

    let state = SilverTableState {
        fingerprint,
        schema,
        newest_tick: update.bronze.newest_tick.clone(),
        index,
        rows: rows_after(before.map_or(0, |before| before.rows), &commit),
        rule_counts: RuleCounts { entry: update.head.next_number(), ..RuleCounts::default() },
        history_of: Some(update.name().clone()),
        ..SilverTableState::default()
    };
    changes.tables.insert(name, state);
    changes.commits.insert(id.clone(), commit);
    let operation = if continued.is_some() { Operation::Upsert } else { Operation::Rebuild };
    lineage::record_history(update, id, operation, ticks, changes).await
}

fn schema(compiled: &CompiledContract) -> SchemaRef {
    let fields = compiled.schema.fields().iter().cloned().chain(columns::history_fields());
    Arc::new(Schema::new(Vec::from_iter(fields)))
}

/// Adds what the ticks change to `commit`, and returns the table's new index.
async fn take_in_ticks(
    update: &TableUpdate<'_>,
    name: &TableName,
    continued: Option<&SilverTableState>,
    first_new_tick: Option<&TickId>,
    commit: &mut Commit,
) -> Result<Option<DataFile>> {
    let from = continued.and(first_new_tick);
    // Ticks are folded in id order, so a late one has all the ticks after it folded again.
    let goes_back = continued.is_none_or(|table| table.newest_tick.as_ref() >= from);
    let replay = Arc::new(plan_replay(update, from, goes_back).await?);
    let files = update.bronze_files(replay.from.as_ref(), goes_back).await?;
    update.cx().settings.observer.expect("history", files.iter().map(|file| file.rows).sum());

    let table = Arc::new(SegmentedTable::new(update.staging, &update.compiled, name)?);
    let old_index = continued.and_then(|table| table.index.as_ref());
    let before = table.read_index(old_index).await?;
    let merged = merge_all(update, &table, &replay, files, &before).await?;
    let Some(after) = segments_after(&before, merged) else { return Ok(old_index.cloned()) };
    let fields = SegmentFields {
        rows: schema(&update.compiled).fields().to_vec(),
        tombstones: segment::tombstone_fields(&update.compiled),
    };
    segments::commit_segments(table, fields, old_index, &before, after, commit).await
}

async fn plan_replay(
    update: &TableUpdate<'_>,
    from: Option<&TickId>,
    goes_back: bool,
) -> Result<Replay> {
    let fulls = ticklake_state::full_ticks_since(
        update.cx(),
        &update.upstream.bronze.entry,
        update.name(),
        from,
    )
    .await?;
    let mut start = from;
    // The parts of a split snapshot take back the absences that its full tick recorded. So a replay
    // that goes back into those parts has to start at that full tick.
    if goes_back
        && let Some(from) = from
        && let Some(full) = fulls.iter().rfind(|full| full.tick < *from)
        && full.is_completed_by(from.as_str())
    {
        start = Some(&full.tick);
    }
    Ok(Replay { from: start.cloned(), fulls })
}

async fn merge_all(
    update: &TableUpdate<'_>,
    table: &Arc<SegmentedTable>,
    replay: &Arc<Replay>,
    files: Vec<DataFile>,
    before: &[Segment],
) -> Result<Vec<MergedSegments>> {
    let from = replay.from.as_ref();
    let reader = BronzeReader::new(
        update.staging,
        &update.compiled,
        update.name(),
        from,
        Quarantining::Nothing,
    );
    let read_table = table.clone();
    let read = move |file| read_valid_rows(&reader, &read_table, &file);
    let keys = update.compiled.keys.clone();
    let sorted = segments::sort_by_key(table, keys.clone(), files, read).await?;
    let jobs = segments::split_into_jobs(sorted, table.clone(), keys, before.to_vec());

    let job_table = table.clone();
    let job_replay = replay.clone();
    let merge = move |job| segment::merge(&job_table, &job_replay, job);
    let pool = &update.cx().pool;
    let mut merged: Vec<_> = pool.stream(jobs, merge.clone()).try_collect().await?;
    // A full tick also bears on the segments that it has no row for.
    if replay.reaches_every_key() {
        let visited: HashSet<_> = merged.iter().filter_map(|result| result.replaces).collect();
        let others = (0..before.len()).filter(|at| !visited.contains(at));
        let jobs = others.map(|at| MergeJob::without_rows(before[at].clone(), at));
        merged.extend(pool.map(jobs.collect(), merge).await?);
    }
    Ok(merged)
}

/// `None` where nothing changed. A segment that several jobs share stays only if none changed it.
fn segments_after(before: &[Segment], mut merged: Vec<MergedSegments>) -> Option<Vec<Segment>> {
    let changed = merged.iter().filter(|result| result.changed);
    let replaced: HashSet<_> = changed.filter_map(|result| result.replaces).collect();
    merged.retain(|result| result.replaces.is_none_or(|at| replaced.contains(&at)));
    if merged.is_empty() {
        return None;
    }
    let kept = (0..before.len()).filter(|at| !replaced.contains(at)).map(|at| before[at].clone());
    Some(kept.chain(merged.into_iter().flat_map(|result| result.segments)).collect())
}

/// Versions are told apart by their hashes, so all are hashed under today's columns.
fn read_valid_rows(
    reader: &BronzeReader,
    table: &SegmentedTable,
    file: &DataFile,
) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    reader.read(file, |rows, valid| {
        let mut columns = rows.columns(&valid)?;
        columns[table.compiled.row_hash_column()] = rows.hashes(&valid)?;
        batches.push(table.incoming_batch(columns, rows.deletions(&valid))?);
        Ok(())
    })?;
    Ok(batches)
}
