//! Sees that silver and gold have been made again without the erased rows, and removes the old
//! versions of every table that could have had them.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use ticklake_core::TableName;
use ticklake_core::layout::{Layer, TableId};

use super::records;
use crate::Result;
use crate::bronze::BronzeBody;
use crate::engine::Context;
use crate::gold::{self, GoldBody, GoldState};
use crate::journal::{Body, Position};
use crate::maintain::vacuum::{Garbage, Keep};
use crate::silver::{self, SilverBody, SilverTable};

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
    bronze: &Position<BronzeBody>,
    names: &BTreeSet<TableName>,
) -> Result<Purged> {
    let mut purged = Purged::default();
    let tables = made_from(names);
    let is_affected = |table: &TableId| table.layer == Layer::Gold || tables.contains(table);
    let mut floor = bronze.done.number;
    if !cx.settings.external_silver {
        let silver = clean_silver(cx, names, &mut purged.blocked).await?;
        let gold = clean_gold(cx, &tables, &mut purged.blocked).await?;
        purged.files += forget(cx, &gold, gold.done.number, &is_affected).await?;
        purged.files += forget(cx, &silver, silver.done.number, &is_affected).await?;
        floor = floor.min(silver.done.progress.through);
    }
    purged.files += forget(cx, bronze, floor, &is_affected).await?;
    records::redact_events(cx).await?;
    ticklake_core::directory::remove_partial_files(
        cx.lake(),
        &cx.scope,
        std::time::Duration::ZERO,
    )?;
    Ok(purged)
}

async fn forget<B: Body>(
    cx: &Context,
    head: &Position<B>,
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
    records::redact_journal(cx, B::STAGE, floor).await?;
    Ok(garbage.files.len() as u64)
}

/// A table that no contract keeps up cannot be made again, so it is emptied.
async fn clean_silver(
    cx: &Context,
    names: &BTreeSet<TableName>,
    blocked: &mut Vec<String>,
) -> Result<Position<SilverBody>> {
    loop {
        Box::pin(silver::run(cx)).await?;
        let position = Position::<SilverBody>::settle(cx).await?;
        let definition = cx.definition(position.done.progress.definition).await?;
        let held = names.iter().filter(|name| position.body().tables.contains_key(*name));
        let (kept_up, left): (BTreeSet<_>, BTreeSet<_>) =
            held.cloned().partition(|name| definition.contracts.contains_key(name));
        if !left.is_empty() {
            // A table may be called like a history and be none.
            let is_history = |name| {
                position
                    .body()
                    .tables
                    .get(name)
                    .is_some_and(|table: &SilverTable| table.history_of.is_some())
            };
            let tables = made_from(&left);
            let tables = tables.iter().filter(|id| left.contains(&id.name) || is_history(&id.name));
            silver::upkeep::retire(cx, &position, &tables.cloned().collect()).await?;
            continue;
        }
        let failures = kept_up.iter().filter_map(|name| position.done.progress.failures.get(name));
        blocked.extend(failures.map(|failure| failure.reason.clone()));
        return Ok(position);
    }
}

/// After a full refresh, only tables that fail or have left the definition are behind silver.
async fn clean_gold(
    cx: &Context,
    tables: &BTreeSet<TableId>,
    blocked: &mut Vec<String>,
) -> Result<Position<GoldBody>> {
    loop {
        Box::pin(gold::run(cx)).await?;
        let position = Position::<GoldBody>::settle(cx).await?;
        if position.body().partial {
            continue;
        }
        let (failing, left) = behind(cx, &position, tables).await?;
        if !left.is_empty() {
            gold::upkeep::retire(cx, &position, &left).await?;
            continue;
        }
        blocked.extend(failing);
        return Ok(position);
    }
}

/// Of the gold tables that were made from `tables`: why some fail, and those that have left the
/// definition.
async fn behind(
    cx: &Context,
    gold: &Position<GoldBody>,
    tables: &BTreeSet<TableId>,
) -> Result<(Vec<String>, BTreeSet<TableId>)> {
    let definition = cx.definition(gold.done.progress.definition).await?;
    let progress = &gold.done.progress;
    let mut failing = Vec::new();
    let mut left = BTreeSet::new();
    for (name, state) in &gold.body().tables {
        let is_defined = definition.gold.contains_key(name);
        let failure = progress.failures.get(name);
        if (is_defined && failure.is_none()) || !is_made_from(cx, state, tables).await? {
            continue;
        }
        match failure.filter(|_| is_defined) {
            Some(failure) => failing.push(failure.reason.clone()),
            None => drop(left.insert(Layer::Gold.table(name))),
        }
    }
    Ok((failing, left))
}

async fn is_made_from(cx: &Context, state: &GoldState, tables: &BTreeSet<TableId>) -> Result<bool> {
    let reads = gold::with_indirect(cx, state.reads().cloned().collect()).await?;
    Ok(reads.iter().flat_map(|read| read.silver.keys()).any(|id| tables.contains(id)))
}

/// The tables that [`purge`] would empty, since nothing makes them again.
pub(super) async fn abandoned(
    cx: &Context,
    names: &BTreeSet<TableName>,
) -> Result<BTreeSet<TableId>> {
    let silver = Position::<SilverBody>::newest(cx).await?;
    let definition = cx.definition(silver.done.progress.definition).await?;
    let (_, mut tables) = behind(cx, &Position::newest(cx).await?, &made_from(names)).await?;
    let is_left = |name: &&TableName| {
        silver.body().tables.contains_key(*name) && !definition.contracts.contains_key(*name)
    };
    tables.extend(names.iter().filter(is_left).map(|name| Layer::Silver.table(name)));
    Ok(tables)
}
