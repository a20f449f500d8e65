//! Holds a tick that looks like an accident, whatever its contracts say. `retry --force` passes it.

use chrono::TimeDelta;
use ticklake_context::{Error, Result};
use ticklake_core::model::layout::{self, Layer};
use ticklake_core::model::tick::{Arrival, TickRecord};
use ticklake_core::{Mode, TableName};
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
    staged: &StagedTick,
) -> Result<()> {
    for (name, table) in &staged.tables {
        refuse_if_masked(check, record, name, table).await?;
        for rename in &table.likely_renames {
            refuse_if_it_had_values(check, name, table, rename).await?;
        }
    }
    Ok(())
}

pub(crate) fn is_full_from_the_future(record: &TickRecord) -> bool {
    matches!(&record.arrival, Arrival::Admitted(envelope) if envelope.mode == Mode::Full)
        && record.tick.time() > record.queued_at + CLOCK_SLACK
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
    let Some(full) = table.state.newest_full.as_ref().filter(|full| *full > tick) else {
        return Ok(());
    };
    let cx = &check.staging.cx;
    let arrival =
        async |tick| cx.lake().require::<TickRecord>(&layout::tick_record(&cx.scope, tick)).await;
    let (of_full, own) = tokio::try_join!(arrival(full), arrival(tick))?;
    if full.time() > of_full.queued_at + CLOCK_SLACK && of_full.queued_at <= own.queued_at {
        return Err(Error::Data(format!(
            "{name}: the full tick {full} arrived earlier, dated in the future, and would mask this one. Correct its sender's clock, and run `ticklake undo {full}` and `ticklake retry {tick}`; if this tick is the older one, run `ticklake retry {tick} --force`"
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
