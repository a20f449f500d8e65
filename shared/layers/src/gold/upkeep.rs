//! Gold entries that refresh nothing: they empty tables, or only take a number.

use std::collections::BTreeSet;

use ticklake_core::layout::{Layer, TableId};

use super::GoldBody;
use crate::engine::Context;
use crate::journal::Position;
use crate::{Result, lineage};

pub(crate) async fn pass(cx: &Context) -> Result<()> {
    retire(cx, &Position::settle(cx).await?, &BTreeSet::new()).await.map(drop)
}

/// Empties tables that have left the definition. `None` if another worker got the entry.
pub(crate) async fn retire(
    cx: &Context,
    position: &Position<GoldBody>,
    tables: &BTreeSet<TableId>,
) -> Result<Option<Position<GoldBody>>> {
    let mut body = position.body().clone();
    let commits = position.emptying(cx, tables).await?;
    body.tables.retain(|name, _| !tables.contains(&Layer::Gold.table(name)));
    body.lineage = lineage::carried(&body.lineage);
    body.lineage.retain(|table, _| !tables.contains(table));
    position.claim(&position.staging(cx), position.done.progress.clone(), commits, body).await
}
