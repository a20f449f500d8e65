//! Finds the tables that a reader would fail on, because a file was deleted or zeroed.

use std::collections::BTreeMap;

use ticklake_context::{Context, Error, Result, concurrently};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_journal::{JournalHead, StageState};
use ticklake_state::{BronzeState, GoldState, GoldTableState, SilverState};
use ticklake_tables::DataFile;

/// What is wrong with each such table.
pub(super) async fn find(cx: &Context) -> Result<BTreeMap<TableId, String>> {
    let mut damaged = of_stage::<BronzeState>(cx, |_, _| Vec::new()).await?;
    damaged.extend(of_stage(cx, silver_state_files).await?);
    damaged.extend(of_stage(cx, gold_state_files).await?);
    Ok(damaged)
}

fn silver_state_files(silver: &SilverState, id: &TableId) -> Vec<DataFile> {
    let Some(table) = silver.tables.get(&id.name).filter(|_| id.layer == Layer::Silver) else {
        return Vec::new();
    };
    table.indexes.files().chain(&table.stale.files).chain(&table.lost.files).cloned().collect()
}

fn gold_state_files(gold: &GoldState, id: &TableId) -> Vec<DataFile> {
    gold.tables.get(&id.name).map(GoldTableState::hidden_files).unwrap_or_default()
}

async fn of_stage<S: StageState>(
    cx: &Context,
    state_files: fn(&S, &TableId) -> Vec<DataFile>,
) -> Result<BTreeMap<TableId, String>> {
    let mut head = JournalHead::<S>::newest(cx).await?;
    loop {
        let state = head.state();
        let checks = head.done.versions.iter().map(|(id, version)| async move {
            let check = async {
                cx.check_table(id, *version).await?;
                cx.check_files(&cx.state_folder(id), &state_files(state, id)).await
            };
            match check.await {
                Err(damage @ Error::Damaged(_)) => Ok(Some((id.clone(), damage.to_string()))),
                other => other.map(|()| None),
            }
        });
        let damaged: BTreeMap<_, _> = concurrently(checks).await?.into_iter().flatten().collect();
        if damaged.is_empty() {
            return Ok(damaged);
        }
        // Another cleanup may have removed the files of an entry that is no longer the newest.
        let newer = JournalHead::<S>::newest(cx).await?;
        if newer.done.number == head.done.number {
            return Ok(damaged);
        }
        head = newer;
    }
}
