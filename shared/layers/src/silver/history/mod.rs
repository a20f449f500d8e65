//! `silver.<table>_history`: every version of each key, with when it was valid.
//!
//! It is made from bronze, not from silver, and so depends on the set of ticks alone. Like a silver
//! table it is a list of segments with an index, and a tick rewrites only those that it changes.

mod fulls;
mod segment;
mod timeline;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use futures::TryStreamExt;
use ticklake_core::layout::{Layer, TableId};
use ticklake_core::{TableName, TickId};
use ticklake_definition::history::{IS_CURRENT, VALID_FROM, VALID_TO, column_clash};
use ticklake_definition::{Contract, Definition};
use ticklake_tables::{Commit, DataFile, DeltaSchema};

use self::timeline::Replay;
use super::inputs::{self, Reader};
use super::merge::{Merger, Work};
use super::table::{Extent, rows_after};
use super::{Judged, Shape, SilverBody, SilverTable, Upstream, keyed, sort};
use crate::engine::{Context, fingerprint};
use crate::journal::Position;
use crate::lineage::{self, Ledger, Operation, SilverWrite};
use crate::{Error, Result, columns, pool};

/// The columns that follow silver's.
pub(crate) fn fields() -> [FieldRef; 3] {
    let time = |name| columns::field(name, ticklake_values::timestamp());
    [time(VALID_FROM), time(VALID_TO), columns::field(IS_CURRENT, DataType::Boolean)]
}

fn schema(shape: &Shape) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(shape.schema.fields().iter().cloned().chain(fields()))))
}

/// The position of the watermark, where it is a time.
pub(crate) fn clock(shape: &Shape) -> Option<usize> {
    let kind = |at: &usize| shape.schema.field(*at).data_type();
    shape.watermark().filter(|at| matches!(kind(at), DataType::Date32 | DataType::Timestamp(..)))
}

pub(super) struct Updated {
    pub name: TableName,
    pub state: SilverTable,
    pub commit: Commit,
    pub lineage: Ledger,
}

/// `silver` and `extent` are those of the table's own update. `None` where it keeps no history.
pub(super) async fn update(
    silver: &Reader,
    contract: &Contract,
    position: &Position<SilverBody>,
    upstream: &Upstream,
    extent: Extent,
) -> Result<Option<Updated>> {
    let staging = &silver.staging;
    let cx = &silver.staging.cx;
    let shape = &silver.shape;
    let table = &silver.table;
    let Some(name) = contract.history_table() else { return Ok(None) };
    if let Some(clash) = shape.schema.fields().iter().find_map(|field| column_clash(field.name())) {
        return Err(Error::Data(clash).at(&contract.file));
    }
    let id = Layer::Silver.table(&name);
    let known = position.body().tables.get(&name);
    let fingerprint = fingerprint(&(table, &shape.fingerprint));
    let kept = known.filter(|known| extent != Extent::Rebuild && known.fingerprint == fingerprint);
    let ticks = inputs::new_ticks(upstream, table);
    let schema = DeltaSchema(schema(shape));
    let changed = known.is_none_or(|known| known.schema != schema).then(|| schema.clone());
    let mut commit = Commit { schema: changed, ..Commit::default() };
    let mut index = kept.and_then(|kept| kept.index.clone());
    if kept.is_none() {
        commit.remove = files(cx, position, &id).await?;
    }
    if kept.is_none() || !ticks.is_empty() {
        let from = kept.and(ticks.first());
        let is_late = kept.is_none_or(|kept| kept.newest_tick.as_ref() >= from);
        let replay = replay(cx, upstream, table, from, is_late).await?;
        let files = inputs::files(staging, upstream, table, replay.from.as_ref(), is_late).await?;
        cx.check_size(files.iter().map(|file| file.bytes).sum())?;
        cx.settings.observer.expect("history", files.iter().map(|file| file.rows).sum());
        let reader = Reader::passive(staging, shape, table, replay.from.as_ref());
        index = take_in(reader, &name, replay, (index, files), &mut commit).await?;
    }

    let entry = position.done.number + 1;
    let bronze = upstream.bronze.body().tables.get(table);
    let newest_tick = bronze.and_then(|bronze| bronze.newest_tick.clone());
    let write = SilverWrite {
        entry,
        operation: if kept.is_some() { Operation::Upsert } else { Operation::Rebuild },
        ticks: if ticks.is_empty() {
            Vec::from_iter(newest_tick.clone())
        } else {
            Vec::from_iter(ticks)
        },
        bronze_version: upstream.bronze.done.versions.get(&Layer::Bronze.table(table)).copied(),
        commits: [!commit.is_empty(), false],
        before: &position.body().lineage,
    };
    let lineage = lineage::history(cx, (contract, shape), id, write).await?;
    let state = SilverTable {
        fingerprint,
        schema,
        newest_tick,
        index,
        rows: rows_after(known.map_or(0, |known| known.rows), &commit),
        // Of a contract that once had this name, and whose quarantine is still there.
        quarantined: known.map_or(0, |known| known.quarantined),
        judged: Judged { entry, ..Judged::default() },
        history_of: Some(table.clone()),
        ..SilverTable::default()
    };
    Ok(Some(Updated { name, state, commit, lineage }))
}

async fn replay(
    cx: &Context,
    upstream: &Upstream,
    table: &TableName,
    from: Option<&TickId>,
    is_late: bool,
) -> Result<Replay> {
    let fulls = fulls::since(cx, &upstream.bronze.entry, table, from).await?;
    // The parts of a snapshot take back what its full tick did, so going back passes them all.
    let begun = fulls
        .iter()
        .rfind(|full| Some(&full.tick) < from)
        .filter(|full| is_late && from.is_some_and(|from| full.is_completed_by(from.as_str())));
    Ok(Replay { from: begun.map(|full| &full.tick).or(from).cloned(), fulls })
}

/// Adds what the bronze `files` change to `commit`, and returns the table's new index.
async fn take_in(
    reader: Arc<Reader>,
    name: &TableName,
    replay: Replay,
    (index, files): (Option<DataFile>, Vec<DataFile>),
    commit: &mut Commit,
) -> Result<Option<DataFile>> {
    let merger = Arc::new(Merger::new(&reader, name)?);
    let replay = Arc::new(replay);
    let cx = &merger.staging.cx;
    let shape = &merger.shape;
    let before = merger.segments(index.as_ref()).await?;
    let merge = {
        let merger = merger.clone();
        let replay = replay.clone();
        move |work| segment::merge(&merger, &replay, work)
    };
    let deleted = columns::field("_metadata_deleted", DataType::Boolean);
    let incoming = Vec::from_iter(shape.schema.fields().iter().cloned().chain([deleted]));
    let incoming = Arc::new(Schema::new(incoming));
    let read = move |file| read(&reader, &incoming, &file);
    let sorted = sort::sorted(&merger, shape.keys.clone(), files, read).await?;
    let works = keyed::cut(sorted, merger.clone(), shape.keys.clone(), before.clone());
    let mut outcomes: Vec<_> = pool::stream(cx, works, merge.clone()).try_collect().await?;
    if replay.reaches_every_key() {
        let touched: HashSet<_> = outcomes.iter().filter_map(|outcome| outcome.owner).collect();
        let others = (0..before.len()).filter(|at| !touched.contains(at)).map(|at| Work {
            incoming: Vec::new(),
            segment: Some(before[at].clone()),
            owner: Some(at),
            lower: None,
            upper: None,
            is_tail: false,
        });
        outcomes.extend(pool::map(cx, others.collect(), merge).await?);
    }
    // A segment that several works share stays only if none of them changed it.
    let changed = outcomes.iter().filter(|outcome| outcome.changed);
    let replaced: HashSet<_> = changed.filter_map(|outcome| outcome.owner).collect();
    outcomes.retain(|outcome| outcome.owner.is_none_or(|owner| replaced.contains(&owner)));
    if outcomes.is_empty() {
        return Ok(index);
    }
    let kept = (0..before.len()).filter(|at| !replaced.contains(at)).map(|at| before[at].clone());
    let after = kept.chain(outcomes.into_iter().flat_map(|outcome| outcome.segments)).collect();
    let fields = [schema(shape).fields().to_vec(), segment::tombstone_fields(shape)];
    keyed::conclude(merger.clone(), fields, (index.as_ref(), &before), after, commit).await
}

/// A bronze file's valid rows in silver's columns, then whether each deletes its key.
fn read(reader: &Reader, schema: &SchemaRef, file: &DataFile) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    reader.read(file, |rows, valid| {
        let mut columns = rows.columns(&valid)?;
        columns[reader.shape.hash()] = rows.hashes(&valid)?;
        columns.push(rows.deletions(&valid));
        batches.push(RecordBatch::try_new(schema.clone(), columns)?);
        Ok(())
    })?;
    Ok(batches)
}

/// The commits that empty each history which its contract has turned off, since its current rows
/// would otherwise go on claiming to be so. Bronze has all that it takes to fill it again.
pub(super) async fn retired(
    cx: &Context,
    definition: &Definition,
    position: &Position<SilverBody>,
) -> Result<Vec<(TableId, Commit)>> {
    let mut commits = Vec::new();
    for (name, state) in &position.body().tables {
        let id = Layer::Silver.table(name);
        let has_contract = |table: &TableName| definition.contracts.contains_key(table);
        if state.history_of.as_ref().is_some_and(has_contract)
            && definition.contract_of(&id).is_none()
        {
            let remove = files(cx, position, &id).await?;
            commits.push((id, Commit { remove, ..Commit::default() }));
        }
    }
    Ok(commits)
}

async fn files(
    cx: &Context,
    position: &Position<SilverBody>,
    id: &TableId,
) -> Result<Vec<DataFile>> {
    let Some(version) = position.done.versions.get(id) else { return Ok(Vec::new()) };
    Ok(cx.table(id).snapshot(*version).await?.files.iter().map(DataFile::without_stats).collect())
}
