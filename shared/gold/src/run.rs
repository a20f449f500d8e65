//! Gold's two ways in: after silver, and at an operator's request.

use chrono::{DateTime, Utc};
use ticklake_context::{Context, Result, StageReport};
use ticklake_core::store::journal::Progress;
use ticklake_core::{Stage, TableName};
use ticklake_journal::{JournalHead, settle_markers};
use ticklake_state::{GoldState, SilverState};

use crate::entry::recover_head;
use crate::refresh::Refresh;
use crate::request::{GoldRequest, GoldResult};

/// Refreshes whatever silver's newest entry or the clock has outdated, and tries the failing tables again.
pub async fn run(cx: &Context) -> Result<StageReport> {
    loop {
        let now = cx.now();
        let (head, silver) = read_heads(cx).await?;
        let before = &head.done.progress;
        let has_news = head.state().partial
            || head.state().silver_entry != silver.done.number
            || before.due_at.is_some_and(|due_at| due_at <= now);
        if !has_news && before.failures.is_empty() {
            return nothing_to_do(cx, before, now).await;
        }

        // A run of chosen steps may have taken gold to a newer definition than silver has.
        let version = before.definition.max(silver.done.progress.definition);
        let mut refresh = Refresh::new(cx, &head, &silver, version).await?;
        let refreshed = refresh.refresh_all().await;
        refresh.staging.discard_on_error(refreshed).await?;
        let failures = &refresh.progress.failures;
        // No entry is spent on saying that the same tables still fail.
        if !has_news && failures.keys().eq(before.failures.keys()) {
            refresh.staging.discard().await;
            return nothing_to_do(cx, before, now).await;
        }
        let report = StageReport { failed: failures.len() as u64, ..StageReport::default() };
        if refresh.claim().await?.is_won() {
            return Ok(report);
        }
    }
}

/// Runs the requested steps under the current definition, whether or not their inputs changed.
/// If one fails, no table changes.
pub async fn run_steps(cx: &Context, request: &GoldRequest) -> Result<GoldResult> {
    loop {
        let (head, silver) = read_heads(cx).await?;
        let version = cx.current_definition_version().await?;
        let mut refresh = Refresh::new(cx, &head, &silver, version).await?;
        let ran = Box::pin(refresh.run_requested(request)).await;
        let result = refresh.staging.discard_on_error(ran).await?;
        if matches!(result, GoldResult::Error { .. }) {
            refresh.staging.discard().await;
            return Ok(result);
        }
        if refresh.claim().await?.is_won() {
            return Ok(result);
        }
    }
}

/// For a preview, in a draft of the lake that has no other writer: builds one table and those that it
/// needs. Their rules are evaluated, and hold nothing back.
pub async fn run_draft(cx: &Context, table: &TableName) -> Result<()> {
    let (head, silver) = read_heads(cx).await?;
    let mut refresh = Refresh::new(cx, &head, &silver, silver.done.progress.definition).await?;
    Box::pin(refresh.refresh_draft(table)).await?;
    refresh.claim().await.map(drop)
}

/// Gold's is read first, so that silver is never older than what gold has already read.
async fn read_heads(cx: &Context) -> Result<(JournalHead<GoldState>, JournalHead<SilverState>)> {
    let gold = recover_head(cx).await?;
    let silver = if gold.state().partial {
        JournalHead::newest(cx).await?
    } else {
        JournalHead::of_this_pass(cx, gold.state().silver_entry).await?
    };
    Ok((gold, silver))
}

/// A marker may be left from a message that came twice.
async fn nothing_to_do(
    cx: &Context,
    progress: &Progress,
    seen_at: DateTime<Utc>,
) -> Result<StageReport> {
    settle_markers(cx, Stage::Gold, progress, seen_at).await?;
    Ok(StageReport::default())
}
