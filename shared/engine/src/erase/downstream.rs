//! Sees that silver and gold have been made again without the erased rows, and removes the old
//! versions of every table that could have had them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use ticklake_core::store::journal::Failure;

use chrono::{DateTime, Utc};
use ticklake_bronze::erased_keys::ErasedKeys;
use ticklake_context::{Context, Result};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::{PinName, TableName};
use ticklake_journal::JournalHead;
use ticklake_state::{BronzeState, GoldState, GoldTableState, SilverState, with_indirect_inputs};

use crate::erase::{pins, records};
use crate::maintain::vacuum::{Garbage, HasIndexes, Keep, delete_shared_copies, pinned_files};

#[derive(Debug, Default)]
pub(super) struct Purged {
    pub files: u64,
    pub pins: Vec<PinName>,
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
    list: &ErasedKeys,
    names: &BTreeSet<TableName>,
) -> Result<Purged> {
    let mut purged = Purged::default();
    let tables = made_from(names);
    let is_affected = |table: &TableId| table.layer == Layer::Gold || tables.contains(table);
    let mut floor = bronze.done.number;
    if !cx.settings.external_silver {
        let silver = clean_silver(cx, names, &mut purged.blocked).await?;
        let gold = clean_gold(cx, &tables, &mut purged.blocked).await?;
        purged.pins = pins::erase(cx, list, &tables).await?;
        purged.files += delete_old_versions(cx, &gold, gold.done.number, &is_affected).await?;
        purged.files += delete_old_versions(cx, &silver, silver.done.number, &is_affected).await?;
        delete_shared_copies(cx).await?;
        floor = floor.min(silver.done.progress.through);
    }
    purged.files += delete_old_versions(cx, bronze, floor, &is_affected).await?;
    records::redact_events(cx).await?;
    Ok(purged)
}

async fn delete_old_versions<S: HasIndexes>(
    cx: &Context,
    head: &JournalHead<S>,
    floor: u64,
    only: &(dyn Fn(&TableId) -> bool + Sync),
) -> Result<u64> {
    let pinned = &pinned_files(cx).await?;
    let staged_after = DateTime::<Utc>::MAX_UTC;
    let keep = Keep { floor, versions: BTreeMap::new(), pinned, staged_after, only };
    let garbage = Garbage::find(cx, head, keep).await?;
    garbage.checkpoint(cx).await?;
    garbage.remove(cx).await?;
    records::redact_journal(cx, S::STAGE, floor).await?;
    Ok(garbage.files.len() as u64)
}

async fn clean_silver(
    cx: &Context,
    names: &BTreeSet<TableName>,
    blocked: &mut Vec<String>,
) -> Result<JournalHead<SilverState>> {
    Box::pin(ticklake_silver::run(cx)).await?;
    let head = ticklake_silver::recover_head(cx).await?;
    let failures = names.iter().filter_map(|name| head.done.progress.failures.get(name));
    blocked.extend(failures.map(still_has_rows));
    Ok(head)
}

/// After a full refresh, only the tables that fail are behind silver.
async fn clean_gold(
    cx: &Context,
    tables: &BTreeSet<TableId>,
    blocked: &mut Vec<String>,
) -> Result<JournalHead<GoldState>> {
    let head = loop {
        Box::pin(ticklake_gold::run(cx)).await?;
        let head = ticklake_gold::recover_head(cx).await?;
        if !head.state().partial {
            break head;
        }
    };
    let definition = cx.definition(head.done.progress.definition).await?;
    for (name, state) in &head.state().tables {
        let current = definition.current(&Layer::Gold.table(name)).name;
        if let Some(failure) = head.done.progress.failures.get(&current)
            && is_made_from(cx, state, tables).await?
        {
            blocked.push(still_has_rows(failure));
        }
    }
    Ok(head)
}

fn still_has_rows(failure: &Failure) -> String {
    format!(
        "a table still has the rows, since it cannot be made again: mend it and run `ticklake maintain --yes`. {}",
        failure.reason
    )
}

async fn is_made_from(
    cx: &Context,
    state: &GoldTableState,
    tables: &BTreeSet<TableId>,
) -> Result<bool> {
    let reads = with_indirect_inputs(cx, state.all_inputs().cloned().collect()).await?;
    Ok(reads.iter().flat_map(|inputs| inputs.silver.keys()).any(|id| tables.contains(id)))
}
