//! Finds the ticks that make up one split snapshot: a full tick, and the deltas that complete it.

use futures::{StreamExt, TryStreamExt};

use crate::ticks::attempts::{LatestAttempt, all_ticks};
use crate::ticks::failed_ticks;
use crate::{Lake, Mode, Result, Scope, TickId};

const READS_AT_ONCE: usize = 32;

impl LatestAttempt {
    /// Whether its manifest names `full` in `continues`.
    pub fn continues(&self, full: &TickId) -> bool {
        self.envelope().is_some_and(|envelope| envelope.continues.as_ref() == Some(full))
    }

    /// The same, or else whether it is a delta that names no snapshot and has the time of `full`.
    pub fn may_be_part_of(&self, full: &TickId) -> bool {
        let names_none = self
            .envelope()
            .is_some_and(|envelope| envelope.mode == Mode::Delta && envelope.continues.is_none());
        self.continues(full) || (names_none && self.record.tick.time() == full.time())
    }
}

/// The ticks after `full` that may be parts of its snapshot, in order, however they have fared.
pub async fn parts(lake: &Lake, scope: &Scope, full: &TickId) -> Result<Vec<LatestAttempt>> {
    let mut later = all_ticks(lake, scope).await?;
    later.retain(|tick| tick > full);
    let reads = futures::stream::iter(later)
        .map(|tick| async move { LatestAttempt::read(lake, scope, &tick).await });
    let later: Vec<_> = reads.buffered(READS_AT_ONCE).try_collect().await?;
    Ok(later.into_iter().flatten().filter(|latest| latest.may_be_part_of(full)).collect())
}

/// The other ticks that have to be retried with `tick`, since a snapshot takes effect only whole.
pub async fn retried_with(lake: &Lake, scope: &Scope, tick: &TickId) -> Result<Vec<TickId>> {
    let Some(latest) = LatestAttempt::read(lake, scope, tick).await? else { return Ok(Vec::new()) };
    if let Some(undo) = latest.undo {
        return Ok(undo.ticks.into_iter().filter(|other| other != tick).collect());
    }
    if latest.envelope().is_some_and(|envelope| envelope.mode == Mode::Delta) {
        return Ok(Vec::new());
    }
    let dismissed = failed_ticks::dismissed(lake, scope).await?;
    let mut parts = parts(lake, scope, tick).await?;
    parts.retain(|part| part.continues(tick) && part.ended_badly());
    let parts = parts.into_iter().map(|part| part.record.tick);
    Ok(parts.filter(|part| !dismissed.contains(part)).collect())
}
