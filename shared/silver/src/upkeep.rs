//! Silver entries that take in no batch: they merge files, or only take a number.

use std::sync::Arc;

use ticklake_context::{Context, Result, unless_damaged};
use ticklake_core::model::table_id::Layer;
use ticklake_journal::{Commits, JournalHead, NewEntry, Staging, read_entry};
use ticklake_rules::CompiledContract;
use ticklake_sql::MEANING;
use ticklake_state::compact::{self, CompactionMode};
use ticklake_state::{BronzeState, SilverState, columns};

use crate::entry::{claim, recover_head};
use crate::segments::{Holds, SegmentedTable, join_small_segments};

/// Claims an entry that changes no table. Losing the race uses up its number just as well.
pub async fn claim_empty_entry(cx: &Context) -> Result<()> {
    let head = recover_head(cx).await?;
    if head.done.number > 0 {
        let new = head.next_entry(Commits::new(), head.state().for_next_entry());
        let _ = claim(&head, &head.staging(cx), new).await?;
    }
    Ok(())
}

/// Returns how many files were merged.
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
    Box::pin(join_segments(&head, &staging, &mut new)).await?;
    let merged: u64 = new.commits.values().map(|commit| commit.remove.len() as u64).sum();
    let is_claimed = merged > 0 && claim(&head, &staging, new).await?.is_won();
    Ok(if is_claimed { merged } else { 0 })
}

/// Of the tables with a key, and their histories.
async fn join_segments(
    head: &JournalHead<SilverState>,
    staging: &Staging,
    new: &mut NewEntry<SilverState>,
) -> Result<()> {
    let cx = &staging.cx;
    let progress = &head.done.progress;
    let bronze = read_entry::<BronzeState>(cx, progress.through).await?.state;
    let definition = bronze.with_remembered_names(cx.definition(progress.definition).await?);
    for (name, table) in &mut new.state.tables {
        let source = table.history_of.as_ref().unwrap_or(name);
        let (Some(contract), Some(source_table), Some(_)) =
            (definition.contracts.get(source), bronze.tables.get(source), &table.indexes.segments)
        else {
            continue;
        };
        if progress.failures.contains_key(source) || head.state().sql_meaning != MEANING {
            continue;
        }
        let compiled = Arc::new(CompiledContract::for_table(cx, contract, source_table)?);
        let holds = if table.history_of.is_some() { Holds::Versions } else { Holds::Winners };
        let id = Layer::Silver.table(name);
        let join = async {
            head.check_log(cx, &id).await?;
            let segments = SegmentedTable::new(staging, &compiled, name, holds)?;
            join_small_segments(segments, &mut table.indexes).await
        };
        if let Some(commit) = unless_damaged(join.await)? {
            new.commits.insert(id, commit);
        }
    }
    Ok(())
}
