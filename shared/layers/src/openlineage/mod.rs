//! OpenLineage events for each journal entry: a START, and a COMPLETE or a FAIL, for each table.
//!
//! They are a function of the finished entry, so whoever finishes it, however often, writes the same
//! ones, and no run is left open by a worker that died or lost a race.

mod columns;
mod event;
mod runs;

use chrono::{DateTime, Utc};
use ticklake_core::Stage;
use ticklake_core::journal::Done;
use ticklake_core::layout::TableId;
use ticklake_core::outbox;

use self::event::{Occasion, Run};
use self::runs::Finished;
pub(crate) use self::runs::Runs;
use crate::Result;
use crate::engine::Context;
use crate::journal::{Body, Entry};
use crate::lineage::Library;

/// Only an outage is an error, since the entry cannot be passed until this succeeds.
pub(crate) async fn record<B: Body>(cx: &Context, entry: &Entry<B>, done: &Done) -> Result<()> {
    let runs = match runs_of(cx, entry, done).await {
        Err(error) if !error.retry_helps() => {
            tracing::error!(%error, entry = entry.number, "the entry has no OpenLineage events");
            return Ok(());
        }
        runs => runs?,
    };
    let occasion = Occasion {
        cx,
        stage: B::STAGE,
        entry: Some(entry.number),
        definition: entry.progress.definition,
        started_at: entry.started_at,
        ended_at: entry.claimed_at,
    };
    keep(&occasion, &entry.number.to_string(), &runs).await
}

async fn runs_of<B: Body>(cx: &Context, entry: &Entry<B>, done: &Done) -> Result<Vec<Run>> {
    let tables = B::worked_on(entry);
    let mut library = Library::default();
    let written = entry.body.written().iter().filter(|(table, _)| tables.contains(table));
    let written: Vec<_> = written.collect();
    let definition = cx.definition(entry.progress.definition);
    let (definition, ()) = tokio::try_join!(definition, library.fetch(cx, written.clone()))?;
    let lineage = written.into_iter().map(|(table, one)| (table.clone(), library.get(one)));
    let finished = Finished { entry, done, definition, lineage: lineage.collect() };
    B::runs(cx, &finished).await
}

/// A requested gold step that fails changes nothing, and so has no entry.
pub(crate) async fn record_failed_request(
    cx: &Context,
    table: &TableId,
    (definition, started_at): (u64, DateTime<Utc>),
    reason: &str,
) -> Result<()> {
    let ended_at = cx.services.clock.now();
    let occasion =
        Occasion { cx, stage: Stage::Gold, entry: None, definition, started_at, ended_at };
    let run = Run { job: table.to_string(), error: Some(reason.to_owned()), ..Run::default() };
    keep(&occasion, &uuid::Uuid::new_v4().simple().to_string(), &[run]).await
}

async fn keep(occasion: &Occasion<'_>, id: &str, runs: &[Run]) -> Result<()> {
    if runs.is_empty() {
        return Ok(());
    }
    let events: Vec<_> = runs.iter().flat_map(|run| occasion.events(run)).collect();
    let cx = occasion.cx;
    let name = (occasion.ended_at, occasion.stage, id);
    Ok(outbox::keep(cx.lake(), &cx.scope, name, &events, cx.settings.collector.is_some()).await?)
}
