//! Bronze's side of the journal: what every batch records, and what follows once it is committed.

use ticklake_context::{Context, FileSizes, Result, concurrently};
use ticklake_core::Stage;
use ticklake_core::model::layout;
use ticklake_core::model::message::{BronzeCompleted, Message, Subject};
use ticklake_core::model::table_id::Layer;
use ticklake_core::model::table_id::TableId;
use ticklake_core::model::tick::TickOutcome;
use ticklake_core::model::tick::Undo;
use ticklake_core::store::journal::Done;
use ticklake_core::store::pending::{self, Marker};
use ticklake_core::ticks::failed_ticks;
use ticklake_journal::{Claim, Entry, JournalHead, NewEntry, StageWriter, Staging, clear_markers};
use ticklake_openlineage::record_events;
use ticklake_state::UndoneTick;
use ticklake_state::{BronzeState, DecidedTick, compact};

use crate::events::BronzeRuns;
use crate::{arrivals, export};

struct Bronze;

/// Bronze's newest batch, finished first if its claimer has not got that far.
pub async fn recover_head(cx: &Context) -> Result<JournalHead<BronzeState>> {
    ticklake_journal::recover_head::<Bronze>(cx).await
}

/// Claims the batch after `head`, once the bookkeeping that every batch has is added to `new`.
pub(crate) async fn claim(
    head: &JournalHead<BronzeState>,
    staging: &Staging,
    mut new: NewEntry<BronzeState>,
) -> Result<Claim<BronzeState>> {
    let cx = &staging.cx;
    if new.progress.exports && new.state.wakes_silver && new.state.ticks.is_empty() {
        // An operator's machine may lack DuckDB, and a claimed entry would hold up the workers.
        export::check_possible(cx, head.done.number).await?;
    }
    retire_tables(cx, head, &mut new).await?;
    track_small_files(&mut new, cx.settings.sizes);
    let definition = cx.definition(new.progress.definition).await?;
    let number = head.next_number();
    arrivals::update(&mut new.progress.arrivals, &new.state, number, &definition, cx.now());
    new.progress.through = number;
    new.progress.exports = definition.duckdb_export;
    new.state.ends_export = head.done.progress.exports && !definition.duckdb_export;
    ticklake_journal::claim::<Bronze>(head, staging, new).await
}

/// The same for a batch that no marker stands for. If its claimer dies halfway, the marker that is
/// written here has a worker finish it.
pub(crate) async fn claim_as_operator(
    head: &JournalHead<BronzeState>,
    staging: &Staging,
    new: NewEntry<BronzeState>,
) -> Result<Claim<BronzeState>> {
    let cx = &staging.cx;
    let marker = Marker::Batch(head.next_number());
    pending::mark(cx.lake(), &cx.scope, Stage::Bronze, &marker).await?;
    let claimed = claim(head, staging, new).await?;
    if !claimed.is_won() {
        // The winner may be another operator, who counts on the same marker.
        recover_head(cx).await?;
    }
    clear_markers(cx, Stage::Bronze, vec![marker]).await?;
    Ok(claimed)
}

/// A table that was renamed, or whose only ticks were undone, must not go on serving its rows.
async fn retire_tables(
    cx: &Context,
    head: &JournalHead<BronzeState>,
    new: &mut NewEntry<BronzeState>,
) -> Result<()> {
    let BronzeState { tables, small_files, lineage, .. } = &mut new.state;
    let is_kept = |id: &TableId| id.layer == Layer::Control || tables.contains_key(&id.name);
    new.commits.retain(|id, _| is_kept(id));
    new.commits.extend(head.commits_that_retire(cx, is_kept).await?);
    small_files.retain(|id, _| is_kept(id));
    lineage.retain(|id, _| is_kept(id));
    Ok(())
}

fn track_small_files(new: &mut NewEntry<BronzeState>, sizes: FileSizes) {
    for (table, commit) in &new.commits {
        if !commit.retires() {
            compact::track(new.state.small_files.entry(table.clone()).or_default(), commit, sizes);
        }
    }
}

impl StageWriter for Bronze {
    type State = BronzeState;

    async fn announce(cx: &Context, entry: &Entry<BronzeState>, done: &Done) -> Result<()> {
        record_events::<BronzeRuns>(cx, entry, done).await?;
        let has_export = export::update(cx, entry, done).await?;
        tokio::try_join!(
            write_outcomes(cx, entry),
            write_undos(cx, entry),
            wake_silver(cx, entry)
        )?;
        publish_messages(cx, entry, has_export).await?;

        let decided = entry.state.ticks.iter().map(|decided| (&decided.tick, decided.retry));
        let parked =
            entry.state.parked.iter().filter(|(_, parked)| parked.parked_in == entry.number);
        let ticks = decided.chain(parked.map(|(tick, parked)| (tick, parked.retry)));
        let markers = ticks.map(|(tick, retry)| Marker::waiting(tick.clone(), retry));
        clear_markers(cx, Stage::Bronze, markers.chain([Marker::Worker(entry.id)]).collect()).await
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

async fn write_undos(cx: &Context, entry: &Entry<BronzeState>) -> Result<()> {
    let undone = &entry.state.undone;
    let undo =
        &Undo { batch: entry.number, ticks: undone.iter().map(|one| one.tick.clone()).collect() };
    let writes = undone.iter().map(|UndoneTick { tick, retry }| async move {
        Ok(cx.lake().put(&layout::attempt_undo(&cx.scope, tick, *retry), undo).await?)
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
