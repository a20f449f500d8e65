//! Gold entries that refresh nothing: they empty tables, or only take a number.

use std::collections::BTreeSet;

use ticklake_context::{Context, Result};
use ticklake_core::model::layout::{Layer, TableId};
use ticklake_journal::{Claim, JournalHead};
use ticklake_state::{GoldState, lineage};

use crate::entry::{claim, recover_head};

/// Claims an entry that changes no table. Losing the race uses up its number just as well.
pub async fn claim_empty_entry(cx: &Context) -> Result<()> {
    let _ = empty_tables(cx, &recover_head(cx).await?, &BTreeSet::new()).await?;
    Ok(())
}

/// Empties tables that have left the definition, and forgets them.
pub async fn empty_tables(
    cx: &Context,
    head: &JournalHead<GoldState>,
    tables: &BTreeSet<TableId>,
) -> Result<Claim<GoldState>> {
    let mut state = head.state().clone();
    state.tables.retain(|name, _| !tables.contains(&Layer::Gold.table(name)));
    state.lineage = lineage::carried(&state.lineage);
    state.lineage.retain(|table, _| !tables.contains(table));
    let commits = head.commits_that_empty(cx, tables).await?;
    claim(head, &head.staging(cx), head.next_entry(commits, state)).await
}
