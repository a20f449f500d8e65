//! Holds a tick that looks like an accident, whatever its contracts say. `retry --force` passes it.

use std::sync::Arc;

use chrono::TimeDelta;
use ticklake_context::{Error, Result};
use ticklake_core::model::layout;
use ticklake_core::model::table_id::Layer;
use ticklake_core::model::tick::{Arrival, TickRecord};
use ticklake_core::{Mode, TableName, TickId};
use ticklake_definition::{Contract, Definition};
use ticklake_state::columns;

use crate::limits::LimitCheck;
use crate::schema::LikelyRename;
use crate::tick::{StagedTable, StagedTick};

/// By how much two right clocks may differ.
const CLOCK_SLACK: TimeDelta = TimeDelta::minutes(1);

/// An [`Error::Data`] for a tick that is held.
pub(crate) async fn enforce(
    check: &LimitCheck<'_>,
    record: &TickRecord,
    definition: &Definition,
    staged: &StagedTick,
) -> Result<()> {
    for (name, table) in &staged.tables {
        refuse_if_masked(check, record, name, table).await?;
        // Elsewhere a delta's id decides nothing: a watermark does, or all rows are kept.
        let ids_decide = |contract: &Arc<Contract>| {
            !contract.primary_key.is_empty() && contract.watermark.is_none()
        };
        if staged.loaded.mode == Mode::Full
            || definition.contracts.get(name).is_some_and(ids_decide)
        {
            refuse_if_outranked(check, record, name, table).await?;
        }
        for rename in &table.likely_renames {
            refuse_if_it_had_values(check, name, table, rename).await?;
        }
    }
    Ok(())
}

pub(crate) fn is_from_the_future(record: &TickRecord) -> bool {
    record.tick.time() > record.queued_at + CLOCK_SLACK
}

/// Whether `ahead` sorts after `tick` only because its sender's clock ran ahead.
pub(crate) fn is_wrongly_ahead(ahead: &TickRecord, tick: &TickRecord) -> bool {
    let is_full =
        matches!(&ahead.arrival, Arrival::Admitted(envelope) if envelope.mode == Mode::Full);
    // Deltas from one fast clock are in the right order among themselves.
    let was_made_later =
        !is_from_the_future(tick) && tick.tick.time() + CLOCK_SLACK >= ahead.queued_at;
    ahead.tick > tick.tick
        && is_from_the_future(ahead)
        && ahead.queued_at <= tick.queued_at
        && (is_full || was_made_later)
}

async fn is_behind(check: &LimitCheck<'_>, tick: &TickId, other: &TickId) -> Result<bool> {
    if other <= tick {
        return Ok(false);
    }
    let cx = &check.staging.cx;
    let arrival =
        async |tick| cx.lake().require::<TickRecord>(&layout::tick_record(&cx.scope, tick)).await;
    let (other, own) = tokio::try_join!(arrival(other), arrival(tick))?;
    Ok(is_wrongly_ahead(&other, &own))
}

/// A full tick supersedes every tick with a lower id. One from a clock that runs ahead would so hide
/// the ticks that were made after it, until the clocks had caught up.
async fn refuse_if_masked(
    check: &LimitCheck<'_>,
    record: &TickRecord,
    name: &TableName,
    table: &StagedTable,
) -> Result<()> {
    let tick = &record.tick;
    if let Some(full) = &table.state.newest_full
        && is_behind(check, tick, full).await?
    {
        return Err(Error::Data(format!(
            "{name}: the full tick {full} arrived earlier, dated in the future, and would mask this one. Correct its sender's clock, and run `ticklake undo {full}` and `ticklake retry {tick}`; if this tick is the older one, run `ticklake retry {tick} --force`"
        )));
    }
    Ok(())
}

/// The rows of a delta from a clock that runs ahead would outrank later changes to them, and
/// outlive a later full tick.
async fn refuse_if_outranked(
    check: &LimitCheck<'_>,
    record: &TickRecord,
    name: &TableName,
    table: &StagedTable,
) -> Result<()> {
    let tick = &record.tick;
    if let Some(ahead) = &table.state.newest_tick
        && is_behind(check, tick, ahead).await?
    {
        return Err(Error::Data(format!(
            "{name}: the tick {ahead} arrived earlier, dated in the future, and its rows would win over this one's. Correct its sender's clock, run `ticklake undo {ahead}` and `ticklake retry {tick}`, and send the undone rows again; to load this tick as the older one, run `ticklake retry {tick} --force`"
        )));
    }
    Ok(())
}

/// A column that the source has renamed would be null from this tick on.
async fn refuse_if_it_had_values(
    check: &LimitCheck<'_>,
    name: &TableName,
    table: &StagedTable,
    rename: &LikelyRename,
) -> Result<()> {
    let LikelyRename { file, missing, new } = rename;
    let fields = table.state.stored_fields();
    for column in missing {
        let names = std::iter::once(&column.name).chain(&column.previous_names);
        let stored = names.filter_map(|name| columns::position(&fields, name));
        if !has_values(check, name, stored.map(|at| fields[at].name().clone()).collect()).await? {
            continue;
        }
        return Err(Error::Data(format!(
            "{name}: {file} lacks the column {old}, which has had values, and brings {all_new}, never seen before. If the source renamed it, declare `{{name: {first}, previous_names: [{old}]}}` in the contract, deploy, and run `ticklake retry {tick}`; if not, run `ticklake retry {tick} --force`",
            old = column.name,
            all_new = new.join(", "),
            first = new[0],
            tick = check.tick,
        )));
    }
    Ok(())
}

/// Whether an accepted row has a value in one of the columns. The files' statistics usually say.
async fn has_values(check: &LimitCheck<'_>, table: &TableName, names: Vec<String>) -> Result<bool> {
    let folder = check.staging.cx.folder(&Layer::Bronze.table(table));
    let files = check.table_files(table).await?;
    let staging = check.staging.clone();
    let search = move || {
        for file in files.iter().rev() {
            for name in &names {
                let nulls = match file.statistic("nullCount", name).and_then(|count| count.as_u64())
                {
                    Some(count) => count,
                    None => {
                        let column = staging.fetch(&folder, file)?.column(name, None)?;
                        column.map_or(file.rows, |column| column.logical_null_count() as u64)
                    }
                };
                if nulls < file.rows {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    };
    check.staging.cx.pool.spawn(search).await
}
