//! Stores the events of a finished entry in the lake.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use ticklake_context::{Context, Result};
use ticklake_core::Stage;
use ticklake_core::control::outbox;
use ticklake_core::model::table_id::TableId;
use ticklake_core::store::journal::Done;
use ticklake_journal::{Entry, StageState};
use ticklake_state::lineage::{HasLineage, LineageCache};

use crate::event::EventBuilder;
use crate::finished::FinishedEntry;
use crate::run::Run;

/// How a stage describes its entries.
pub trait DescribesRuns {
    type State: HasLineage;

    /// The tables that the entry worked on, even where that changed nothing.
    fn tables_worked_on(entry: &Entry<Self::State>) -> BTreeSet<TableId>;

    fn runs(
        cx: &Context,
        finished: &FinishedEntry<Self::State>,
    ) -> impl Future<Output = Result<Vec<Run>>> + Send;
}

/// Only an outage is an error. The journal cannot go on until this succeeds, so an entry that
/// cannot be described is logged and passed.
pub async fn record_events<D: DescribesRuns>(
    cx: &Context,
    entry: &Entry<D::State>,
    done: &Done,
) -> Result<()> {
    let runs = match describe::<D>(cx, entry, done).await {
        Err(error) if !error.retry_helps() => {
            tracing::error!(%error, entry = entry.number, "the entry has no OpenLineage events");
            return Ok(());
        }
        runs => runs?,
    };
    let builder = EventBuilder {
        cx,
        stage: D::State::STAGE,
        entry: Some(entry.number),
        definition: entry.progress.definition,
        started_at: entry.started_at,
        ended_at: entry.claimed_at,
    };
    store(&builder, &entry.number.to_string(), &runs).await
}

/// For a requested gold step that fails, and so changes nothing and has no entry.
pub async fn record_failed_request(
    cx: &Context,
    table: &TableId,
    definition: u64,
    started_at: DateTime<Utc>,
    reason: String,
) -> Result<()> {
    let builder = EventBuilder {
        cx,
        stage: Stage::Gold,
        entry: None,
        definition,
        started_at,
        ended_at: cx.now(),
    };
    let run = Run { job: table.to_string(), error: Some(reason), ..Run::default() };
    store(&builder, &uuid::Uuid::new_v4().simple().to_string(), &[run]).await
}

async fn describe<D: DescribesRuns>(
    cx: &Context,
    entry: &Entry<D::State>,
    done: &Done,
) -> Result<Vec<Run>> {
    let tables = D::tables_worked_on(entry);
    let writes = entry.state.last_writes().iter();
    let writes: Vec<_> = writes.filter(|(table, _)| tables.contains(table)).collect();
    let mut cache = LineageCache::default();
    let (definition, ()) = tokio::try_join!(
        cx.definition(entry.progress.definition),
        cache.fetch(cx, writes.clone())
    )?;
    let lineage = writes.into_iter().map(|(table, write)| (table.clone(), cache.get(write)));
    D::runs(cx, &FinishedEntry { entry, done, definition, lineage: lineage.collect() }).await
}

/// `id` tells the file from others of its stage and time.
async fn store(builder: &EventBuilder<'_>, id: &str, runs: &[Run]) -> Result<()> {
    if runs.is_empty() {
        return Ok(());
    }
    let cx = builder.cx;
    let events: Vec<_> = runs.iter().flat_map(|run| builder.events(run)).collect();
    let name = outbox::file_name(builder.ended_at, builder.stage, id);
    let to_post = cx.settings.collector.is_some();
    Ok(outbox::store_events(cx.lake(), &cx.scope, &name, &events, to_post).await?)
}
