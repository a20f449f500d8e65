//! Finds files that were deleted or zeroed, in a gold table or in what it reads.

use ticklake_catalog::{Catalog, graph};
use ticklake_context::{Context, Error, Result};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_journal::JournalHead;
use ticklake_state::{GoldState, GoldTableState};
use ticklake_tables::{DataFile, staged_for};

/// Checks a table's log, and those files of `state` that are older than the entry in the making.
pub(crate) async fn check_own(
    cx: &Context,
    head: &JournalHead<GoldState>,
    id: &TableId,
    state: &GoldTableState,
) -> Result<()> {
    let is_old = |file: &DataFile| staged_for(&file.path) < Some(head.next_number());
    let files: Vec<_> = state.all_files().into_iter().filter(is_old).collect();
    let hidden: Vec<_> = state.hidden_files().into_iter().filter(is_old).collect();
    head.check_log(cx, id).await?;
    cx.check_files(&cx.folder(id), &files).await?;
    cx.check_files(&cx.state_folder(id), &hidden).await
}

/// SQL reports a file that it cannot read as an outage, which a retry would meet for ever. So this
/// gives the damage in the tables behind `names`, if that is what `error` may be.
pub(crate) async fn explain(catalog: &Catalog<'_>, names: Vec<String>, error: Error) -> Error {
    if matches!(error, Error::Lake(_))
        && let Err(damage @ Error::Damaged(_)) = check_inputs(catalog, names).await
    {
        return damage;
    }
    error
}

async fn check_inputs(catalog: &Catalog<'_>, names: Vec<String>) -> Result<()> {
    let cx = catalog.cx;
    for name in graph::tables_behind(&catalog.definition, names.clone(), Layer::Silver) {
        let history = catalog.definition.contracts.get(&name).and_then(|one| one.history_table());
        for id in std::iter::once(name).chain(history).map(|name| Layer::Silver.table(&name)) {
            if let Some(version) = catalog.version(&id) {
                cx.check_table(&id, version).await?;
            }
        }
    }
    for name in graph::tables_behind(&catalog.definition, names, Layer::Gold) {
        if let Some(state) = catalog.gold.get(&name) {
            cx.check_files(&cx.folder(&Layer::Gold.table(&name)), &state.all_files()).await?;
        }
    }
    Ok(())
}
