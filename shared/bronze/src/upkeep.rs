//! Batches that load no tick: they merge small files, ask for a rebuild, or only take a number.

use crate::entry::claim_as_operator;
use ticklake_context::{Context, Result};
use ticklake_core::model::table_id::Layer;
use ticklake_journal::{Claim, Commits, JournalHead, NewEntry, Staging};
use ticklake_state::compact::{self, CompactionMode};
use ticklake_state::{BronzeState, processed_files};

use crate::entry::{claim, recover_head};

/// Merges small files in a batch of its own, since an append-only table takes a removal only in a
/// commit that changes no data. Returns how many files were merged.
pub async fn merge_small_files(
    cx: &Context,
    head: &JournalHead<BronzeState>,
    mode: CompactionMode,
) -> Result<u64> {
    let staging = head.staging(cx);
    let mut commits = Commits::new();
    for (table, small_files) in &head.state().small_files {
        let fields = match head.state().tables.get(&table.name) {
            Some(bronze) if table.layer == Layer::Bronze => bronze.stored_fields(),
            _ => processed_files::schema().fields().to_vec(),
        };
        let child = staging.child();
        let planned = compact::plan(&child, cx.folder(table), fields, small_files, mode).await;
        match staging.keep_or_discard(child, planned).await {
            Ok(commit) => {
                commits.insert(table.clone(), commit);
            }
            Err(error) => {
                tracing::warn!(%table, %error, "small files were not merged; the next batch tries again")
            }
        }
    }
    let merged: u64 = commits.values().map(|commit| commit.remove.len() as u64).sum();
    if merged == 0 {
        return Ok(0);
    }
    let new = head.next_entry(commits, head.state().for_next_entry());
    Ok(if claim(head, &staging, new).await?.is_won() { merged } else { 0 })
}

/// Claims a batch that changes no table. Losing the race uses up its number just as well.
pub async fn claim_empty_batch(
    cx: &Context,
    head: &JournalHead<BronzeState>,
    wakes_silver: bool,
) -> Result<()> {
    let state = BronzeState { wakes_silver, ..head.state().for_next_entry() };
    let _ = claim(head, &head.staging(cx), head.next_entry(Commits::new(), state)).await?;
    Ok(())
}

/// Has the next runs of silver and gold start afresh from bronze. The request is a batch, so the
/// watchdog sees it through if the operator's process dies.
pub async fn request_rebuild(cx: &Context) -> Result<()> {
    loop {
        let head = recover_head(cx).await?;
        let new = head.next_entry(Commits::new(), head.state().for_next_entry());
        if claim_with_rebuild(&head, &head.staging(cx), new).await?.is_won() {
            return Ok(());
        }
    }
}

/// Claims a batch after which silver and gold start afresh.
pub(crate) async fn claim_with_rebuild(
    head: &JournalHead<BronzeState>,
    staging: &Staging,
    mut new: NewEntry<BronzeState>,
) -> Result<Claim<BronzeState>> {
    new.progress.rebuilt_in = head.next_number();
    new.state.wakes_silver = true;
    claim_as_operator(head, staging, new).await
}
