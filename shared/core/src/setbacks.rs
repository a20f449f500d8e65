//! An index of the ticks that did not reach bronze, so that they are found without reading every
//! tick's records. Those records have the last word: a note here is only a reason to look.

use futures::future::try_join_all;

use crate::tick::{Standing, Verdict};
use crate::{Lake, Result, Scope, TickId, layout, pending};

/// Older notes are taken at their word, so that an agent which sends only nonsense slows nothing.
const CHECKED: usize = 20;

pub(crate) async fn note(lake: &Lake, scope: &Scope, tick: &TickId) -> Result<()> {
    lake.put(&layout::setback(scope, tick), &serde_json::Map::new()).await
}

/// Keeps the index in step with what bronze made of a try.
pub async fn follow(
    lake: &Lake,
    scope: &Scope,
    tick: &TickId,
    retry: u32,
    verdict: &Verdict,
) -> Result<()> {
    match verdict {
        Verdict::Loaded(_) if retry == 0 => Ok(()),
        Verdict::Loaded(_) => lake.delete(&layout::setback(scope, tick)).await,
        Verdict::Rejected { .. } | Verdict::Failed { .. } => note(lake, scope, tick).await,
    }
}

/// The ticks whose newest try was refused, rejected or failed before bronze, in order. `markers`
/// are the scope's.
pub async fn standing(
    lake: &Lake,
    scope: &Scope,
    markers: &[pending::Pending],
) -> Result<Vec<TickId>> {
    let notes = lake.list(&layout::setbacks(scope)).await?;
    let mut ticks: Vec<_> =
        notes.iter().filter_map(|note| layout::parse_tick_record(&note.location)).collect();
    let waiting = markers.iter().map(|one| &one.marker).filter(|marker| marker.is_work());
    let waiting: std::collections::BTreeSet<_> = waiting.filter_map(|one| one.tick()).collect();
    ticks.retain(|tick| !waiting.contains(tick));
    ticks.sort();
    let newest = ticks.split_off(ticks.len().saturating_sub(CHECKED));
    let tries = try_join_all(newest.iter().map(|tick| Standing::read(lake, scope, tick))).await?;
    ticks.extend(tries.into_iter().flatten().filter(Standing::ended_badly).map(|t| t.record.tick));
    Ok(ticks)
}
