//! Silver entries that take in no batch: they merge files, or only take a number.

use ticklake_context::unless_damaged;

use ticklake_context::{Context, Result};
use ticklake_core::model::layout::Layer;
use ticklake_journal::Commits;
use ticklake_state::columns;
use ticklake_state::compact::{self, CompactionMode};

use crate::entry::{claim, recover_head};

/// Claims an entry that changes no table. Losing the race uses up its number just as well.
pub async fn claim_empty_entry(cx: &Context) -> Result<()> {
    let head = recover_head(cx).await?;
    if head.done.number > 0 {
        let new = head.next_entry(Commits::new(), head.state().for_next_entry());
        let _ = claim(&head, &head.staging(cx), new).await?;
    }
    Ok(())
}

/// Of quarantines and of tables without a key; returns how many files were merged.
pub async fn merge_small_files(cx: &Context) -> Result<u64> {
    let head = recover_head(cx).await?;
    let staging = head.staging(cx);
    let mut new = head.next_entry(Commits::new(), head.state().for_next_entry());
    for (name, table) in &mut new.state.tables {
        let quarantine_schema = columns::quarantine_schema(&table.schema.0);
        for (id, schema, small_files) in [
            (Layer::Silver.table(name), &table.schema.0, &mut table.small_files),
            (Layer::Quarantine.table(name), &quarantine_schema, &mut table.small_quarantine_files),
        ] {
            let fields = schema.fields().to_vec();
            let merge = async {
                head.check_log(cx, &id).await?;
                compact::plan(&staging, cx.folder(&id), fields, small_files, CompactionMode::All)
                    .await
            };
            let Some(commit) = unless_damaged(merge.await)? else { continue };
            compact::track(small_files, &commit, cx.settings.sizes);
            new.commits.insert(id, commit);
        }
    }
    let merged: u64 = new.commits.values().map(|commit| commit.remove.len() as u64).sum();
    let is_claimed = merged > 0 && claim(&head, &staging, new).await?.is_won();
    Ok(if is_claimed { merged } else { 0 })
}
