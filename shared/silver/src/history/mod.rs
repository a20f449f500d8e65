//! `silver.<table>_history`: every version of each key, with when it was valid.
//!
//! It is made from bronze, not from silver, and so depends on the set of ticks alone. Like a silver
//! table it is a list of segments with an index, and a tick rewrites only those that it changes.
//!
//! `timeline` has the rules for one key, and `segment` applies them to a segment's keys. A snapshot
//! ends the versions of the keys that it lacks.

mod segment;
mod timeline;

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use ticklake_context::{Error, Result, fingerprint};
use ticklake_core::model::table_id::Layer;
use ticklake_core::{TableName, TickId};
use ticklake_definition::history::column_clash;
use ticklake_rules::CompiledContract;
use ticklake_state::lineage::Operation;
use ticklake_state::{ChangeSet, Indexes, RuleCounts, SilverTableState, columns};
use ticklake_tables::{Commit, DeltaSchema};

pub(crate) use self::timeline::Replay;
use crate::inputs::{BronzeReader, Quarantining};
use crate::segments::{self, Delivery, Holds, Scope, SegmentedTable};
use crate::update::{Changes, TableUpdate, WriteMode, rows_after};
use crate::{cluster, lineage};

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
    let (indexes, change_set) = match continued {
        Some(table) if ticks.is_empty() => (table.indexes.clone(), Some(ChangeSet::default())),
        _ => take_in_ticks(update, &name, continued, ticks.first(), &mut commit).await?,
    };

    let state = SilverTableState {
        fingerprint,
        schema,
        newest_tick: update.bronze.newest_tick.clone(),
        indexes,
        rows: rows_after(before.map_or(0, |before| before.rows), &commit),
        rule_counts: RuleCounts { entry: update.head.next_number(), ..RuleCounts::default() },
        history_of: Some(update.name().clone()),
        ..SilverTableState::default()
    };
    changes.add_commit(&name, commit, change_set);
    changes.tables.insert(name, state);
    let operation = if continued.is_some() { Operation::Upsert } else { Operation::Rebuild };
    lineage::record_history(update, id, operation, ticks, changes).await
}

fn schema(compiled: &CompiledContract) -> SchemaRef {
    let fields = compiled.schema.fields().iter().cloned().chain(columns::history_fields());
    Arc::new(Schema::new(Vec::from_iter(fields)))
}

/// Adds what the ticks change to `commit`, and returns the table's new indexes and its change set.
async fn take_in_ticks(
    update: &TableUpdate<'_>,
    name: &TableName,
    continued: Option<&SilverTableState>,
    first_new_tick: Option<&TickId>,
    commit: &mut Commit,
) -> Result<(Indexes, Option<ChangeSet>)> {
    let from = continued.and(first_new_tick);
    // Ticks are folded in id order, so a late one has all the ticks after it folded again.
    let goes_back = continued.is_none_or(|table| table.newest_tick.as_ref() >= from);
    let replay = plan_replay(update, from, goes_back).await?;
    let files = update.bronze_files(replay.from.as_ref(), goes_back).await?;
    update.cx().settings.observer.expect("history", files.iter().map(|file| file.rows).sum());

    let scope = if replay.reaches_every_key() {
        Scope::EveryKey
    } else if goes_back {
        // Even a re-send may now be the first tick that brought its version.
        Scope::DeliveredKeys
    } else {
        Scope::ChangedKeys
    };
    let (staging, compiled) = (update.staging, &update.compiled);
    let from = replay.from.as_ref();
    let delivery = Delivery {
        reader: BronzeReader::new(staging, compiled, update.name(), from, Quarantining::Nothing),
        files,
        bronze: update.bronze.clone(),
        indexes: continued.map(|table| table.indexes.clone()).unwrap_or_default(),
        scope,
        records_changes: continued.is_some(),
    };
    let table = SegmentedTable::new(staging, compiled, name, Holds::Versions)?;
    let table = Arc::new(table);
    let on_cluster = cluster::take_in(update, &table, &delivery, Some(&replay), commit);
    let taken_in = match Box::pin(on_cluster).await? {
        Some(taken_in) => taken_in,
        None => Box::pin(segments::take_in(table, delivery, Box::new(replay), commit)).await?,
    };
    Ok((taken_in.indexes, taken_in.changes))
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
