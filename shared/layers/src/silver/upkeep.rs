//! Silver entries that take in no batch: they merge files, empty tables, or only take a number.

use std::collections::BTreeSet;

use ticklake_core::layout::{Layer, TableId};

use super::{SilverBody, quarantine_schema};
use crate::compact::{self, Zeal};
use crate::engine::Context;
use crate::journal::{Commits, Position};
use crate::{Result, lineage};

fn unchanged(position: &Position<SilverBody>) -> SilverBody {
    let body = position.body();
    SilverBody { ticks: Vec::new(), lineage: lineage::carried(&body.lineage), ..body.clone() }
}

pub(crate) async fn pass(cx: &Context) -> Result<()> {
    let position = Position::<SilverBody>::settle(cx).await?;
    if position.done.number > 0 {
        let progress = position.done.progress.clone();
        let body = unchanged(&position);
        position.claim(&position.staging(cx), progress, Commits::new(), body).await?;
    }
    Ok(())
}

/// Of quarantines and of tables without a key; returns how many files were merged.
pub(crate) async fn merge_small(cx: &Context) -> Result<u64> {
    let position = Position::<SilverBody>::settle(cx).await?;
    let staging = position.staging(cx);
    let mut body = unchanged(&position);
    let mut commits = Commits::new();
    for (name, table) in &mut body.tables {
        let rejects = quarantine_schema(&table.schema.0);
        for (id, schema, small) in [
            (Layer::Silver.table(name), &table.schema.0, &mut table.small),
            (Layer::Quarantine.table(name), &rejects, &mut table.small_quarantine),
        ] {
            let fields = schema.fields().to_vec();
            let commit = compact::plan(&staging, cx.folder(&id), fields, small, Zeal::All).await?;
            compact::track(small, &commit, cx.settings.sizes);
            commits.insert(id, commit);
        }
    }
    let merged: usize = commits.values().map(|commit| commit.remove.len()).sum();
    let progress = position.done.progress.clone();
    let claimed = merged > 0 && position.claim(&staging, progress, commits, body).await?.is_some();
    Ok(if claimed { merged as u64 } else { 0 })
}

/// Empties tables that no contract keeps up any more. `None` if another worker got the entry.
pub(crate) async fn retire(
    cx: &Context,
    position: &Position<SilverBody>,
    tables: &BTreeSet<TableId>,
) -> Result<Option<Position<SilverBody>>> {
    let mut body = unchanged(position);
    let commits = position.emptying(cx, tables).await?;
    body.tables.retain(|name, _| !tables.contains(&Layer::Silver.table(name)));
    body.lineage.retain(|table, _| !tables.contains(table));
    position.claim(&position.staging(cx), position.done.progress.clone(), commits, body).await
}
