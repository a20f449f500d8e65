//! Bronze's work, from the waiting ticks to a claimed batch.

use crate::erased_keys;
use ticklake_context::{Context, Result, StageReport};
use ticklake_core::Stage;
use ticklake_core::model::tick::Verdict;
use ticklake_core::store::pending::{self, Marker, RunningWorker};
use ticklake_journal::{Claim, Commits, JournalHead, Staging, clear_markers};
use ticklake_rules::RowCounter;
use ticklake_state::compact::CompactionMode;
use ticklake_state::{BronzeState, DecidedTick};

use crate::batch::{self, Ticks};
use crate::entry::{claim, recover_head};
use crate::queue::{self, WaitingTick};
use crate::upkeep::merge_small_files;
use crate::{export, rename};

/// Loads all that waits, a batch at a time.
pub async fn run(cx: &Context, counter: &dyn RowCounter) -> Result<StageReport> {
    let mut report = StageReport::default();
    let mut head = recover_head(cx).await?;
    loop {
        // Only after the head is finished do the ticks' outcomes say which ones still wait.
        let adopted = head.done.progress.definition;
        let (markers, deployed) =
            tokio::try_join!(queue::list_markers(cx, &head.done), newest_definition(cx, adopted))?;
        // An operator has died before its claim or after it. Taking that number settles which.
        let has_open_claim = markers.iter().any(|marker| matches!(marker, Marker::Batch(_)));
        if markers.iter().any(|marker| matches!(marker, Marker::Reference(_))) {
            pass_on_reference(cx).await?;
            head = recover_head(cx).await?;
            continue;
        }
        let ticks = queue::next_ticks(cx, markers.clone()).await?;
        if ticks.is_empty() && deployed <= adopted && !has_open_claim {
            break;
        }
        let ticks = Some(Ticks { waiting: ticks, counter });
        let Claim::Won(new_head) = load_batch(cx, &head, deployed.max(adopted), ticks).await?
        else {
            head = recover_head(cx).await?;
            continue;
        };
        head = *new_head;
        add_to_report(&mut report, &head.state().ticks);
        // A tick that has come since has a message of its own.
        if markers.iter().all(|marker| is_settled(marker, head.state())) && !markers.is_empty() {
            break;
        }
    }
    merge_small_files(cx, &head, CompactionMode::Tiered).await?;
    Ok(report)
}

async fn newest_definition(cx: &Context, adopted: u64) -> Result<u64> {
    match adopted {
        0 => cx.current_definition_version().await,
        known => cx.definition_version_from(known).await,
    }
}

/// Whether `batch` has left a marker nothing to stand for.
fn is_settled(marker: &Marker, batch: &BronzeState) -> bool {
    match marker {
        Marker::Tick(tick) => {
            batch.ticks.iter().any(|decided| decided.tick == *tick && decided.retry == 0)
        }
        // On AWS, this very worker has one.
        Marker::Worker(_) => !batch.ticks.is_empty(),
        _ => false,
    }
}

/// Brings the current definition into force through a batch with no ticks, and returns whether it
/// was new to this scope. Silver takes it up from that batch.
pub async fn adopt_definition(cx: &Context) -> Result<bool> {
    let mut was_new = false;
    loop {
        let head = recover_head(cx).await?;
        let adopted = head.done.progress.definition;
        let deployed = cx.current_definition_version().await?;
        if deployed <= adopted && !erased_keys::search_is_due(head.state(), adopted) {
            queue::list_markers(cx, &head.done).await?;
            return Ok(was_new);
        }
        was_new |= load_batch(cx, &head, deployed.max(adopted), None).await?.is_won()
            && deployed > adopted;
    }
}

/// Wakes silver, through a batch with no ticks, if the reference data has changed. Silver reads the
/// newest, so one batch that is claimed after the markers were listed stands for all of them.
pub async fn pass_on_reference(cx: &Context) -> Result<()> {
    let listed = pending::list(cx.lake(), &cx.scope, Stage::Bronze).await?.into_iter();
    let markers = listed.map(|listed| listed.marker);
    let markers = Vec::from_iter(markers.filter(|marker| matches!(marker, Marker::Reference(_))));
    if markers.is_empty() {
        return Ok(());
    }
    loop {
        let head = recover_head(cx).await?;
        let state = BronzeState { wakes_silver: true, ..head.state().for_next_entry() };
        if claim(&head, &head.staging(cx), head.next_entry(Commits::new(), state)).await?.is_won() {
            return clear_markers(cx, Stage::Bronze, markers).await;
        }
    }
}

/// Stages and claims one batch, under the definition's `version`.
async fn load_batch(
    cx: &Context,
    head: &JournalHead<BronzeState>,
    version: u64,
    ticks: Option<Ticks<'_>>,
) -> Result<Claim<BronzeState>> {
    let definition = head.state().with_remembered_names(cx.definition(version).await?);
    // A rename gets a batch of its own, as does a purge, or a search for erased keys under new
    // names. The ticks join the next, and so meet every row under one name.
    let is_upkeep = !rename::due(head.state(), &definition).is_empty()
        || erased_keys::search_is_due(head.state(), version)
        || (head.done.number > 0 && erased_keys::purge_is_due(head.state(), &definition));
    let ticks = ticks.filter(|_| !is_upkeep);
    if definition.duckdb_export {
        export::check_possible(cx, head.done.number).await?;
    }
    let waiting = ticks.as_ref().map_or(&[][..], |ticks| &ticks.waiting);
    cx.check_size(waiting.iter().map(|tick| tick.record.zip_bytes).sum())?;

    // If this worker dies while it stages, the marker says which ticks may have killed it.
    let staging = head.staging(cx);
    let marker = note_loading_worker(&staging, waiting).await?;
    let load = async {
        let staged = batch::stage(&staging, head, &definition, version, ticks).await;
        let mut new = staging.discard_on_error(staged).await?;
        new.state.wakes_silver |= version != head.done.progress.definition;
        new.progress.definition = version;
        claim(head, &staging, new).await
    };
    let claimed = load.await;
    if !claimed.as_ref().is_ok_and(Claim::is_won) {
        pending::clear(cx.lake(), &cx.scope, Stage::Bronze, &marker).await?;
    }
    claimed
}

async fn note_loading_worker(staging: &Staging, ticks: &[WaitingTick]) -> Result<Marker> {
    let cx = &staging.cx;
    let worker = RunningWorker {
        worker: cx.settings.worker.clone(),
        ticks: ticks.iter().map(|tick| tick.record.tick.clone()).collect(),
        started_at: cx.now(),
    };
    Ok(pending::note_loading_worker(cx.lake(), &cx.scope, staging.id, &worker).await?)
}

fn add_to_report(report: &mut StageReport, ticks: &[DecidedTick]) {
    for decided in ticks {
        report.ticks.push(decided.tick.clone());
        match decided.verdict {
            Verdict::Loaded(_) => {}
            Verdict::Rejected { .. } => report.rejected += 1,
            Verdict::Failed { .. } => report.failed += 1,
        }
    }
}
