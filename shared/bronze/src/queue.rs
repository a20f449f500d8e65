//! Chooses the ticks of the next batch, so that one which kills its worker blocks no other.
//!
//! When a worker dies with ticks A, B and C, all three become *suspects*. Suspects are loaded one at
//! a time, after all other ticks. A and B then go through, C kills a worker alone, and after
//! [`MAX_DEATHS`] of those it is recorded as failed.

use crate::{erased_keys, holds};
use std::collections::BTreeMap;
use ticklake_core::store::journal::Done;

use ticklake_context::{Context, Result, concurrently};
use ticklake_core::model::tick::TickRecord;
use ticklake_core::store::pending::{self, Marker};
use ticklake_core::ticks::attempts::LatestAttempt;
use ticklake_core::ticks::retry;
use ticklake_core::{Stage, TickId};
use ticklake_journal::clear_markers;

use crate::entry::recover_head;

pub(crate) const MAX_DEATHS: usize = 5;
/// These bound the work that a lost race or a death throws away.
const MAX_TICKS: usize = 500;
const MAX_BYTES: u64 = 4 << 30;

pub(crate) struct WaitingTick {
    pub record: TickRecord,
    /// How many workers died with this tick alone.
    pub deaths: usize,
}

/// A tick with all of the markers that name it.
struct MarkedTick {
    tick: TickId,
    markers: Vec<Marker>,
}

impl MarkedTick {
    fn is_marked_as_waiting(&self) -> bool {
        self.markers.iter().any(Marker::is_work)
    }

    fn is_suspect(&self) -> bool {
        !self.markers.iter().all(Marker::is_work)
    }

    fn deaths(&self) -> usize {
        self.markers.iter().filter(|marker| matches!(marker, Marker::Death(..))).count()
    }
}

/// The ticks that no worker has died with, in order; else the one suspect with the fewest deaths.
pub(crate) async fn next_ticks(cx: &Context, markers: Vec<Marker>) -> Result<Vec<WaitingTick>> {
    let mut marked = group_by_tick(markers);
    marked.sort_by_key(|tick| (tick.is_suspect(), tick.deaths()));
    for page in marked.chunks(MAX_TICKS) {
        let records = concurrently(page.iter().map(|tick| record_if_waiting(cx, tick))).await?;
        let mut chosen = Vec::new();
        let mut bytes = 0;
        for (tick, record) in page.iter().zip(records) {
            let Some(record) = record else { continue };
            bytes += record.zip_bytes;
            if !chosen.is_empty() && (tick.is_suspect() || bytes > MAX_BYTES) {
                break;
            }
            chosen.push(WaitingTick { record, deaths: tick.deaths() });
        }
        if !chosen.is_empty() {
            return Ok(without_those_behind_the_future(chosen));
        }
    }
    Ok(Vec::new())
}

/// A batch is decided in id order. A tick that arrived after one from the future waits for the next
/// batch, where it meets that one in bronze and is held.
fn without_those_behind_the_future(mut ticks: Vec<WaitingTick>) -> Vec<WaitingTick> {
    let records = ticks.iter().map(|tick| &tick.record);
    let ahead: Vec<_> =
        records.filter(|record| holds::is_from_the_future(record)).cloned().collect();
    ticks.retain(|tick| !ahead.iter().any(|ahead| holds::is_wrongly_ahead(ahead, &tick.record)));
    ticks
}

/// Clears the markers of the definitions and batches that `head` has dealt with, and returns
/// bronze's others.
pub(crate) async fn list_markers(cx: &Context, head: &Done) -> Result<Vec<Marker>> {
    let listed = pending::list(cx.lake(), &cx.scope, Stage::Bronze).await?;
    let is_spent = |marker: &Marker| match marker {
        Marker::Definition(version) => *version <= head.progress.definition,
        Marker::Batch(number) => *number <= head.number,
        _ => false,
    };
    let (spent, others) = listed.into_iter().map(|listed| listed.marker).partition(is_spent);
    clear_markers(cx, Stage::Bronze, spent).await?;
    Ok(others)
}

/// In the ticks' order.
fn group_by_tick(markers: Vec<Marker>) -> Vec<MarkedTick> {
    let mut by_tick: BTreeMap<TickId, Vec<Marker>> = BTreeMap::new();
    for marker in markers {
        if let Some(tick) = marker.tick() {
            by_tick.entry(tick.clone()).or_default().push(marker);
        }
    }
    by_tick.into_iter().map(|(tick, markers)| MarkedTick { tick, markers }).collect()
}

/// A marker alone proves nothing, since a replay can mark a tick just as a worker finishes it. The
/// markers of a tick that no longer waits are cleared.
async fn record_if_waiting(cx: &Context, marked: &MarkedTick) -> Result<Option<TickRecord>> {
    for marker in &marked.markers {
        retry::complete(cx.lake(), &cx.scope, marker).await?;
    }
    let latest = LatestAttempt::read(cx.lake(), &cx.scope, &marked.tick).await?;
    if marked.is_marked_as_waiting() {
        if let Some(attempt) = latest.filter(LatestAttempt::is_waiting) {
            return Ok(Some(attempt.record));
        }
        // The outcome may come from a batch that is being finished right now. Its ticks' markers
        // must outlive a death of its finisher, so that batch is finished before any of them goes.
        let head = recover_head(cx).await?;
        erased_keys::scrub_unloaded_zip(cx, &head, &marked.tick).await?;
    }
    clear_markers(cx, Stage::Bronze, marked.markers.clone()).await?;
    Ok(None)
}
