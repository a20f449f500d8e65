//! Sees that silver and gold have been made again without the erased rows, and removes the old
//! versions of every table that could have had them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use chrono::{DateTime, Utc};
use ticklake_context::{Context, Result};
use ticklake_core::TableName;
use ticklake_core::model::layout::{Layer, TableId};
use ticklake_journal::{JournalHead, StageState};
use ticklake_state::{
    BronzeState, GoldState, GoldTableState, SilverState, SilverTableState, with_indirect_inputs,
};

use crate::erase::records;
use crate::maintain::vacuum::{Garbage, Keep};

#[derive(Debug, Default)]
pub(super) struct Purged {
    pub files: u64,
    /// Why tables may still have the rows.
    pub blocked: Vec<String>,
}

/// The tables, of any layer but gold, that are made from source tables of these names.
pub(super) fn made_from(names: &BTreeSet<TableName>) -> BTreeSet<TableId> {
    let layers = [Layer::Bronze, Layer::Silver, Layer::Quarantine];
    let own = names.iter().flat_map(|name| layers.map(|layer| layer.table(name)));
    let histories = names.iter().filter_map(ticklake_definition::history::table_name);
    own.chain(histories.map(|name| Layer::Silver.table(&name))).collect()
}

/// `bronze` has the erasures, and `names` are their tables'.
pub(super) async fn purge(
    cx: &Context,
    bronze: &JournalHead<BronzeState>,
    names: &BTreeSet<TableName>,
) -> Result<Purged> {
    let mut purged = Purged::default();
    let tables = made_from(names);
    let is_affected = |table: &TableId| table.layer == Layer::Gold || tables.contains(table);
    let mut floor = bronze.done.number;
    if !cx.settings.external_silver {
        let silver = clean_silver(cx, names, &mut purged.blocked).await?;
        let gold = clean_gold(cx, &tables, &mut purged.blocked).await?;
        purged.files += delete_old_versions(cx, &gold, gold.done.number, &is_affected).await?;
        purged.files += delete_old_versions(cx, &silver, silver.done.number, &is_affected).await?;
        floor = floor.min(silver.done.progress.through);
    }
    purged.files += delete_old_versions(cx, bronze, floor, &is_affected).await?;
    records::redact_events(cx).await?;
    ticklake_core::store::directory::remove_partial_files(
        cx.lake(),
        &cx.scope,
        std::time::Duration::ZERO,
    )?;
    Ok(purged)
}

async fn delete_old_versions<S: StageState>(
    cx: &Context,
    head: &JournalHead<S>,
    floor: u64,
    only: &(dyn Fn(&TableId) -> bool + Sync),
) -> Result<u64> {
    let garbage = Garbage::find(
        cx,
        head,
        Keep { floor, pins: BTreeMap::new(), staged_after: DateTime::<Utc>::MAX_UTC, only },
    )
    .await?;
    garbage.checkpoint(cx).await?;
    garbage.remove(cx).await?;
    records::redact_journal(cx, S::STAGE, floor).await?;
    Ok(garbage.files.len() as u64)
}

/// A table that no contract keeps up cannot be made again, so it is emptied.
async fn clean_silver(
    cx: &Context,
    names: &BTreeSet<TableName>,
    blocked: &mut Vec<String>,
) -> Result<JournalHead<SilverState>> {
    loop {
        Box::pin(ticklake_silver::run(cx)).await?;
        let head = ticklake_silver::recover_head(cx).await?;
        let definition = cx.definition(head.done.progress.definition).await?;
        let held = names.iter().filter(|name| head.state().tables.contains_key(*name));
        let (kept_up, abandoned): (BTreeSet<_>, BTreeSet<_>) =
            held.cloned().partition(|name| definition.contracts.contains_key(name));
        if !abandoned.is_empty() {
            // A table may be called like a history and be none.
            let is_history = |name| {
                head.state()
                    .tables
                    .get(name)
                    .is_some_and(|table: &SilverTableState| table.history_of.is_some())
            };
            let tables = made_from(&abandoned);
            let tables =
                tables.iter().filter(|id| abandoned.contains(&id.name) || is_history(&id.name));
            let _ = ticklake_silver::empty_tables(cx, &head, &tables.cloned().collect()).await?;
            continue;
        }
        let failures = kept_up.iter().filter_map(|name| head.done.progress.failures.get(name));
        blocked.extend(failures.map(|failure| failure.reason.clone()));
        return Ok(head);
    }
}

/// After a full refresh, only tables that fail or have left the definition are behind silver.
async fn clean_gold(
    cx: &Context,
    tables: &BTreeSet<TableId>,
    blocked: &mut Vec<String>,
) -> Result<JournalHead<GoldState>> {
    loop {
        Box::pin(ticklake_gold::run(cx)).await?;
        let head = ticklake_gold::recover_head(cx).await?;
        if head.state().partial {
            continue;
        }
        let (failing, abandoned) = gold_behind_silver(cx, &head, tables).await?;
        if !abandoned.is_empty() {
            let _ = ticklake_gold::empty_tables(cx, &head, &abandoned).await?;
            continue;
        }
        blocked.extend(failing);
        return Ok(head);
    }
}

/// Of the gold tables that were made from `tables`: why some fail, and those that have left the
/// definition.
async fn gold_behind_silver(
    cx: &Context,
    gold: &JournalHead<GoldState>,
    tables: &BTreeSet<TableId>,
) -> Result<(Vec<String>, BTreeSet<TableId>)> {
    let definition = cx.definition(gold.done.progress.definition).await?;
    let progress = &gold.done.progress;
    let mut failing = Vec::new();
    let mut abandoned = BTreeSet::new();
    for (name, state) in &gold.state().tables {
        let is_defined = definition.gold.contains_key(name);
        let failure = progress.failures.get(name);
        if (is_defined && failure.is_none()) || !is_made_from(cx, state, tables).await? {
            continue;
        }
        match failure.filter(|_| is_defined) {
            Some(failure) => failing.push(failure.reason.clone()),
            None => drop(abandoned.insert(Layer::Gold.table(name))),
        }
    }
    Ok((failing, abandoned))
}

async fn is_made_from(
    cx: &Context,
    state: &GoldTableState,
    tables: &BTreeSet<TableId>,
) -> Result<bool> {
    let reads = with_indirect_inputs(cx, state.all_inputs().cloned().collect()).await?;
    Ok(reads.iter().flat_map(|inputs| inputs.silver.keys()).any(|id| tables.contains(id)))
}

/// The tables that [`purge`] would empty, since nothing makes them again.
pub(super) async fn abandoned(
    cx: &Context,
    names: &BTreeSet<TableName>,
) -> Result<BTreeSet<TableId>> {
    let silver = JournalHead::<SilverState>::newest(cx).await?;
    let definition = cx.definition(silver.done.progress.definition).await?;
    let (_, mut tables) =
        gold_behind_silver(cx, &JournalHead::newest(cx).await?, &made_from(names)).await?;
    let is_left = |name: &&TableName| {
        silver.state().tables.contains_key(*name) && !definition.contracts.contains_key(*name)
    };
    tables.extend(names.iter().filter(is_left).map(|name| Layer::Silver.table(name)));
    Ok(tables)
}
