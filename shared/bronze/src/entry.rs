//! Bronze's side of the journal: what every batch records, and what follows once it is committed.

use ticklake_context::{Context, FileSizes, Result, concurrently};
use ticklake_core::Stage;
use ticklake_core::model::layout::{self, Layer};
use ticklake_core::model::message::{BronzeCompleted, Message, Subject};
use ticklake_core::model::tick::TickOutcome;
use ticklake_core::store::journal::Done;
use ticklake_core::store::pending::{self, Marker};
use ticklake_core::ticks::failed_ticks;
use ticklake_journal::{Claim, Entry, JournalHead, NewEntry, StageWriter, Staging, clear_markers};
use ticklake_openlineage::record_events;
use ticklake_state::{BronzeState, DecidedTick, compact};

use crate::events::BronzeRuns;
use crate::{arrivals, export};

struct Bronze;

/// Bronze's newest batch, finished first if its claimer has not got that far.
pub async fn recover_head(cx: &Context) -> Result<JournalHead<BronzeState>> {
    ticklake_journal::recover_head::<Bronze>(cx).await
}

/// Claims the batch after `head`, once the bookkeeping that every batch has is added to `new`.
pub async fn claim(
    head: &JournalHead<BronzeState>,
    staging: &Staging,
    mut new: NewEntry<BronzeState>,
) -> Result<Claim<BronzeState>> {
    let cx = &staging.cx;
    if new.progress.exports && new.state.wakes_silver && new.state.ticks.is_empty() {
        // An operator's machine may lack DuckDB, and a claimed entry would hold up the workers.
        export::check_possible(cx, head.done.number).await?;
    }
    track_small_files(&mut new, cx.settings.sizes);
    let definition = cx.definition(new.progress.definition).await?;
    arrivals::update(&mut new.progress.arrivals, &new.state, &definition, cx.now());
    new.progress.through = head.next_number();
    new.progress.exports = definition.duckdb_export;
    ticklake_journal::claim::<Bronze>(head, staging, new).await
}

fn track_small_files(new: &mut NewEntry<BronzeState>, sizes: FileSizes) {
    for (table, commit) in &new.commits {
        // A table that was renamed away has no state, and its files are never merged.
        if table.layer == Layer::Control || new.state.tables.contains_key(&table.name) {
            compact::track(new.state.small_files.entry(table.clone()).or_default(), commit, sizes);
        }
    }
}

impl StageWriter for Bronze {
    type State = BronzeState;

    async fn announce(cx: &Context, entry: &Entry<BronzeState>, done: &Done) -> Result<()> {
        record_events::<BronzeRuns>(cx, entry, done).await?;
        let has_export = export::update(cx, entry, done).await?;
        tokio::try_join!(write_outcomes(cx, entry), wake_silver(cx, entry))?;
        publish_messages(cx, entry, has_export).await?;

        let ticks = entry.state.ticks.iter();
        let markers = ticks.map(|decided| Marker::waiting(decided.tick.clone(), decided.retry));
        clear_markers(cx, Stage::Bronze, markers.collect()).await
    }
}

/// Gives each tick the record from which its status is read.
async fn write_outcomes(cx: &Context, entry: &Entry<BronzeState>) -> Result<()> {
    let writes = entry.state.ticks.iter().map(|DecidedTick { tick, retry, verdict }| async move {
        failed_ticks::record_verdict(cx.lake(), &cx.scope, tick, *retry, verdict).await?;
        let outcome =
            TickOutcome { tick: tick.clone(), batch: entry.number, verdict: verdict.clone() };
        // One that is there was written by another finisher of this entry.
        let _ =
            cx.lake().create(&layout::attempt_outcome(&cx.scope, tick, *retry), &outcome).await?;
        Ok(())
    });
    concurrently(writes).await?;
    Ok(())
}

async fn wake_silver(cx: &Context, entry: &Entry<BronzeState>) -> Result<()> {
    if entry.state.wakes_silver && !cx.settings.external_silver {
        pending::mark(cx.lake(), &cx.scope, Stage::Silver, &Marker::Batch(entry.number)).await?;
    }
    Ok(())
}

/// Sends a bronze-completed message for each tick that was loaded.
async fn publish_messages(
    cx: &Context,
    entry: &Entry<BronzeState>,
    has_export: bool,
) -> Result<()> {
    let db_file = cx.lake().full_key(&layout::db_file(&cx.scope, has_export));
    let mut messages = Vec::new();
    for decided in &entry.state.ticks {
        let Some(loaded) = decided.loaded() else { continue };
        messages.push(Message::BronzeCompleted(BronzeCompleted {
            subject: Subject {
                scope: cx.scope.clone(),
                tick: decided.tick.clone(),
                project_id: loaded.project_id.clone(),
            },
            db_file: db_file.clone(),
            mode: loaded.mode,
            rows_inserted: loaded.tables.values().map(|counts| counts.rows).sum(),
            rows_replaced: loaded.tables.values().map(|counts| counts.replaced).sum(),
            emitted_at: cx.now(),
        }));
    }
    if !messages.is_empty() {
        cx.services.queue.publish(&messages).await?;
    }
    Ok(())
}
