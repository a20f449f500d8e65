//! Removes a stage's markers of unfinished work, once an entry has dealt with that work.

use ticklake_context::{Context, Result};
use ticklake_core::Stage;
use ticklake_core::store::pending::{self, Marker};

pub async fn clear_markers(cx: &Context, stage: Stage, markers: Vec<Marker>) -> Result<()> {
    Ok(pending::clear_all(cx.lake(), &cx.scope, stage, &markers).await?)
}

/// Removes silver's or gold's markers for the bronze batches up to `through`.
pub async fn clear_batch_markers(cx: &Context, stage: Stage, through: u64) -> Result<()> {
    let listed = pending::list(cx.lake(), &cx.scope, stage).await?;
    let markers = listed.into_iter().map(|listed| listed.marker);
    let is_dealt_with =
        |marker: &Marker| matches!(marker, Marker::Batch(batch) if *batch <= through);
    clear_markers(cx, stage, markers.filter(is_dealt_with).collect()).await
}
