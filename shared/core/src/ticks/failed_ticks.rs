//! An index of the ticks that did not reach bronze, so that they are found without reading every
//! tick's records. Those records have the last word: a note here is only a reason to look.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use object_store::ObjectMeta;

use crate::model::layout;
use crate::model::tick::Verdict;
use crate::store::pending;
use crate::ticks::attempts::LatestAttempt;
use crate::{Lake, Refusal, Result, Scope, TickId};

/// Older notes are taken at their word, so that an agent which sends only nonsense slows nothing.
const CHECKED: usize = 20;

pub(crate) async fn note(lake: &Lake, scope: &Scope, tick: &TickId) -> Result<()> {
    lake.put(&layout::failed_tick_note(scope, tick), &serde_json::Map::new()).await
}

/// Keeps the index in step with what bronze made of a try.
pub async fn record_verdict(
    lake: &Lake,
    scope: &Scope,
    tick: &TickId,
    retry: u32,
    verdict: &Verdict,
) -> Result<()> {
    match verdict {
        Verdict::Loaded(_) if retry == 0 => Ok(()),
        Verdict::Loaded(_) => lake.delete(&layout::failed_tick_note(scope, tick)).await,
        Verdict::Rejected { .. } | Verdict::Failed { .. } => note(lake, scope, tick).await,
    }
}

/// Notes that an operator accepts that a tick stays out. Its records and its ZIP are kept, and a
/// retry lifts this.
pub async fn dismiss(lake: &Lake, scope: &Scope, tick: &TickId) -> Result<()> {
    if !LatestAttempt::read(lake, scope, tick).await?.is_some_and(|it| it.ended_badly()) {
        return Err(Refusal::BadMessage(format!(
            "{scope} has no tick {tick} that was rejected or that failed in bronze: see `ticklake status`"
        ))
        .into());
    }
    lake.put(&layout::dismissal(scope, tick), &serde_json::Map::new()).await
}

pub async fn dismissed(lake: &Lake, scope: &Scope) -> Result<BTreeSet<TickId>> {
    Ok(dismissals(&lake.list(&layout::failed_tick_notes(scope)).await?))
}

fn dismissals(notes: &[ObjectMeta]) -> BTreeSet<TickId> {
    notes.iter().filter_map(|note| layout::parse_dismissal(&note.location)).collect()
}

/// The ticks whose newest try was refused, rejected or failed before bronze, in order, but for
/// those that were dismissed. `markers` are the scope's.
pub async fn list(lake: &Lake, scope: &Scope, markers: &[pending::Pending]) -> Result<Vec<TickId>> {
    let notes = lake.list(&layout::failed_tick_notes(scope)).await?;
    let mut ticks: Vec<_> =
        notes.iter().filter_map(|note| layout::parse_tick_record(&note.location)).collect();
    let waiting = markers.iter().map(|one| &one.marker).filter(|marker| marker.is_work());
    let waiting: BTreeSet<_> = waiting.filter_map(|one| one.tick()).collect();
    let dismissed = dismissals(&notes);
    ticks.retain(|tick| !waiting.contains(tick) && !dismissed.contains(tick));
    ticks.sort();
    let newest = ticks.split_off(ticks.len().saturating_sub(CHECKED));
    let tries =
        try_join_all(newest.iter().map(|tick| LatestAttempt::read(lake, scope, tick))).await?;
    let is_a_setback = |latest: &LatestAttempt| latest.ended_badly() && latest.undo.is_none();
    ticks.extend(tries.into_iter().flatten().filter(is_a_setback).map(|latest| latest.record.tick));
    Ok(ticks)
}
