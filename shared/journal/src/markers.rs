//! Removes a stage's markers of unfinished work, once an entry has dealt with that work.

use chrono::{DateTime, Utc};
use ticklake_context::{Context, Result};
use ticklake_core::Stage;
use ticklake_core::store::journal::Progress;
use ticklake_core::store::pending::{self, Marker};

pub async fn clear_markers(cx: &Context, stage: Stage, markers: Vec<Marker>) -> Result<()> {
    Ok(pending::clear_all(cx.lake(), &cx.scope, stage, &markers).await?)
}

/// Leaves silver or gold with the markers that its `progress` calls for: none for the batches that it
/// has dealt with, and an alarm for the time at which it is next due. No later entry had been
/// claimed by `seen_at`.
pub async fn settle_markers(
    cx: &Context,
    stage: Stage,
    progress: &Progress,
    seen_at: DateTime<Utc>,
) -> Result<()> {
    let listed = pending::list(cx.lake(), &cx.scope, stage).await?;
    let markers: Vec<_> = listed.into_iter().map(|listed| listed.marker).collect();
    let due = progress.due_at.map(|due_at| due_at.timestamp());
    if let Some(alarm) = due.map(Marker::Alarm).filter(|alarm| !markers.contains(alarm)) {
        pending::mark(cx.lake(), &cx.scope, stage, &alarm).await?;
    }
    // A later alarm may be a newer entry's, so it stays. At worst it wakes gold for nothing.
    let is_dealt_with = |marker: &Marker| match marker {
        Marker::Batch(batch) => *batch <= progress.through,
        Marker::Alarm(second) | Marker::Due(second) => {
            Some(*second) != due && *second <= seen_at.timestamp()
        }
        _ => false,
    };
    clear_markers(cx, stage, markers.into_iter().filter(is_dealt_with).collect()).await
}
