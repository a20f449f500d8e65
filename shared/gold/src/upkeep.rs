//! A gold entry that refreshes nothing, and only takes a number.

use ticklake_context::{Context, Result};
use ticklake_journal::Commits;
use ticklake_state::lineage;

use crate::entry::{claim, recover_head};

/// Claims an entry that changes no table. Losing the race uses up its number just as well.
pub async fn claim_empty_entry(cx: &Context) -> Result<()> {
    let head = recover_head(cx).await?;
    let mut state = head.state().clone();
    state.lineage = lineage::carried(&state.lineage);
    let _ = claim(&head, &head.staging(cx), head.next_entry(Commits::new(), state)).await?;
    Ok(())
}
