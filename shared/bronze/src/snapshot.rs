//! A split snapshot takes effect whole, once its last part has come.
//!
//! Say that a full tick has 3 rows, and its manifest says that the table has 9. It is *parked*: it
//! stays `queued`, and none of its rows is loaded. So is the delta that brings 4 more. The one with
//! the last 2 completes the snapshot, and all three are loaded in one batch.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use ticklake_context::{Context, Error, Result, concurrently};
use ticklake_core::model::layout;
use ticklake_core::model::table_id::Layer;
use ticklake_core::model::tick::{TickRecord, Verdict};
use ticklake_core::ticks::attempts::LatestAttempt;
use ticklake_core::ticks::{failed_ticks, snapshots};
use ticklake_core::{Mode, TableName, TickId};
use ticklake_definition::Definition;
use ticklake_journal::Commits;
use ticklake_state::{BronzeState, DecidedTick, ParkedTick};

use crate::entry::{claim_as_operator, recover_head};
use crate::unpack::UnpackedTick;

type Parked = BTreeMap<TickId, ParkedTick>;
type RowCounts = BTreeMap<TableName, u64>;

/// The full tick of the snapshot that a tick has to be loaded with; `None` if it stands alone.
pub(crate) async fn full_tick_of(
    cx: &Context,
    batch: &BronzeState,
    record: &TickRecord,
    unpacked: &UnpackedTick,
) -> Result<Option<TickId>> {
    let tick = &record.tick;
    let rows = unpacked.rows_as_sent();
    if unpacked.envelope.mode == Mode::Full {
        let expects_more =
            rows.iter().any(|(table, rows)| unpacked.total_rows.get(table) > Some(rows));
        let has_parts = batch.parked.values().any(|parked| parked.full == *tick);
        return Ok((expects_more || has_parts).then(|| tick.clone()));
    }
    let Some(full) = &unpacked.envelope.continues else {
        // A delta need not name its snapshot, if it has the same time in its id.
        let takes_it = |(full, parked): &(&TickId, &ParkedTick)| {
            full.time() == tick.time()
                && rows.keys().any(|table| parked.total_rows.contains_key(table))
        };
        return Ok(batch.parked.range(..tick).rfind(takes_it).map(|(full, _)| full.clone()));
    };
    if batch.parked.contains_key(full) {
        return require_order(full, tick).map(Some);
    }
    if record.retry.forced {
        return Ok(None);
    }
    require_order(full, tick)?;
    let is_loaded = match batch.ticks.iter().find(|decided| decided.tick == *full) {
        Some(in_this_batch) => Some(in_this_batch.loaded().is_some()),
        None => {
            let latest = LatestAttempt::read(cx.lake(), &cx.scope, full).await?;
            latest.filter(|latest| !latest.is_waiting()).map(|latest| latest.loaded().is_some())
        }
    };
    match is_loaded {
        Some(true) => Ok(None),
        Some(false) => Err(Error::Data(without_its_full_tick(full))),
        None => Ok(Some(full.clone())),
    }
}

fn require_order(full: &TickId, part: &TickId) -> Result<TickId> {
    if part <= full {
        return Err(Error::Data(format!(
            "it continues the snapshot {full}, which would supersede it: send it under an id that sorts after that one"
        )));
    }
    Ok(full.clone())
}

/// Alone, a part would be added to the snapshot before.
fn without_its_full_tick(full: &TickId) -> String {
    format!(
        "it continues the snapshot {full}, which did not reach bronze: retry that tick, or send a new snapshot"
    )
}

pub(crate) fn park(
    batch: &mut BronzeState,
    number: u64,
    record: &TickRecord,
    full: &TickId,
    unpacked: UnpackedTick,
) {
    let rows = unpacked.rows_as_sent();
    let mut total_rows = unpacked.total_rows;
    total_rows.retain(|table, _| *full == record.tick && rows.contains_key(table));
    let parked = ParkedTick {
        retry: record.retry.number,
        forced: record.retry.forced,
        full: full.clone(),
        rows,
        digest: unpacked.envelope.digest,
        total_rows,
        parked_in: number,
    };
    batch.parked.insert(record.tick.clone(), parked);
}

/// The records of a snapshot's parked ticks, in order, if nothing more is to be waited for.
pub(crate) async fn complete(
    cx: &Context,
    batch: &BronzeState,
    definition: &Definition,
    full: &TickId,
) -> Result<Option<Vec<TickRecord>>> {
    let Some(head) = batch.parked.get(full) else { return Ok(None) };
    let mut rows = rows_of_each(&batch.parked, full);
    if shortfall(head, &rows, definition).is_some() {
        let mut others = snapshots::parts(cx.lake(), &cx.scope, full).await?;
        others.retain(|other| !batch.parked.contains_key(&other.record.tick));
        // A part that does not name its snapshot, and came first, was loaded as any delta is.
        for loaded in others.iter().filter_map(LatestAttempt::loaded) {
            rows.push(
                loaded.tables.iter().map(|(name, counts)| (name.clone(), counts.rows)).collect(),
            );
        }
        let is_short = shortfall(head, &rows, definition).is_some();
        if is_short && (!head.forced || has_part_to_come(cx, full, &others).await?) {
            return Ok(None);
        }
    }
    records(cx, &batch.parked, full).await.map(Some)
}

async fn records(cx: &Context, parked: &Parked, full: &TickId) -> Result<Vec<TickRecord>> {
    let reads = members(parked, full).map(|(tick, parked)| async move {
        Ok(cx.lake().require(&layout::attempt_record(&cx.scope, tick, parked.retry)).await?)
    });
    concurrently(reads).await
}

/// A forced snapshot does without the parts that never came, and not without those being retried.
async fn has_part_to_come(cx: &Context, full: &TickId, others: &[LatestAttempt]) -> Result<bool> {
    let dismissed = failed_ticks::dismissed(cx.lake(), &cx.scope).await?;
    let is_to_come = |part: &LatestAttempt| {
        part.continues(full) && part.loaded().is_none() && !dismissed.contains(&part.record.tick)
    };
    Ok(others.iter().any(is_to_come))
}

fn members<'a>(
    parked: &'a Parked,
    full: &'a TickId,
) -> impl Iterator<Item = (&'a TickId, &'a ParkedTick)> {
    parked.iter().filter(move |(_, parked)| parked.full == *full)
}

/// A part that was sent again under another id counts once.
fn rows_of_each(parked: &Parked, full: &TickId) -> Vec<RowCounts> {
    let mut digests = BTreeSet::new();
    let distinct =
        members(parked, full).filter(|(tick, part)| *tick == full || digests.insert(&part.digest));
    distinct.map(|(_, part)| part.rows.clone()).collect()
}

/// Says of the first table that lacks rows how many have come.
fn shortfall(full: &ParkedTick, parts: &[RowCounts], definition: &Definition) -> Option<String> {
    let current = |name| definition.current(&Layer::Bronze.table(name));
    full.total_rows.iter().find_map(|(table, total)| {
        let of_table = parts.iter().flatten().filter(|(name, _)| current(name) == current(table));
        let rows: u64 = of_table.map(|(_, rows)| rows).sum();
        (rows < *total).then(|| format!("{rows} of the {total} rows of {table} have come"))
    })
}

/// For each parked tick, what it waits for and what an operator can do.
pub(crate) fn what_is_missing(
    parked: &Parked,
    definition: &Definition,
) -> BTreeMap<TickId, String> {
    let describe = |(tick, ParkedTick { full, .. }): (&TickId, &ParkedTick)| {
        let rows = rows_of_each(parked, full);
        let (missing, named) = match parked.get(full) {
            Some(head) => (shortfall(head, &rows, definition), full),
            None => (Some("its full tick has not come".into()), tick),
        };
        let missing = missing.unwrap_or_else(|| "one of its parts was rejected".into());
        let reason = format!(
            "the snapshot {full} is incomplete, and none of it is loaded: {missing}. Send the rest, or run `ticklake retry {named}` with --force to take it as it is, or with --dismiss to give it up"
        );
        (tick.clone(), reason)
    };
    parked.iter().map(describe).collect()
}

/// Rejects the parked parts of the full ticks that this batch has kept out.
pub(crate) fn reject_orphans(batch: &mut BronzeState) {
    let decided: Vec<_> = batch.ticks.iter().map(|decided| decided.tick.clone()).collect();
    for (tick, parked) in batch.parked.extract_if(.., |_, parked| decided.contains(&parked.full)) {
        let verdict = Verdict::Rejected { reason: without_its_full_tick(&parked.full) };
        batch.ticks.push(DecidedTick { tick, retry: parked.retry, verdict });
    }
}

/// The parked ticks of each snapshot that a newer one has replaced. No table would show it, whole or
/// in part, so it waits no longer. One that a history would show goes on waiting.
pub(crate) async fn superseded(
    cx: &Context,
    batch: &BronzeState,
    definition: &Definition,
) -> Result<Vec<Vec<TickRecord>>> {
    let mut snapshots = Vec::new();
    for full in BTreeSet::from_iter(batch.parked.values().map(|parked| &parked.full)) {
        let Some((last, last_part)) = members(&batch.parked, full).last() else { continue };
        let is_replaced = |name: &TableName| {
            let name = definition.current(&Layer::Bronze.table(name)).name;
            let keeps_history =
                definition.contracts.get(&name).is_some_and(|contract| contract.history);
            !keeps_history
                && batch
                    .tables
                    .get(&name)
                    .is_some_and(|table| table.newest_full.as_ref() > Some(last))
        };
        if batch.parked.get(full).unwrap_or(last_part).rows.keys().all(is_replaced) {
            snapshots.push(records(cx, &batch.parked, full).await?);
        }
    }
    Ok(snapshots)
}

/// If `tick` is parked, rejects its snapshot's ticks, so that they can be forced or dismissed, and
/// returns them.
pub async fn abandon_snapshot(cx: &Context, tick: &TickId) -> Result<Vec<TickId>> {
    loop {
        let head = recover_head(cx).await?;
        let Some(ParkedTick { full, .. }) = head.state().parked.get(tick) else {
            return Ok(Vec::new());
        };
        let mut new = head.next_entry(Commits::new(), head.state().for_next_entry());
        let mut abandoned = Vec::new();
        for (member, parked) in new.state.parked.extract_if(.., |_, parked| parked.full == *full) {
            let reason = format!("the snapshot {full} was never completed: send a new one");
            let verdict = Verdict::Rejected { reason };
            new.state.ticks.push(DecidedTick {
                tick: member.clone(),
                retry: parked.retry,
                verdict,
            });
            abandoned.push(member);
        }
        if claim_as_operator(&head, &head.staging(cx), new).await?.is_won() {
            return Ok(abandoned);
        }
    }
}
