//! Gold's side of the journal. It is the last stage, so it has nobody to wake.

use ticklake_context::{Context, Result};
use ticklake_core::Stage;
use ticklake_core::store::journal::Done;
use ticklake_journal::{Claim, Entry, JournalHead, NewEntry, StageWriter, Staging, settle_markers};
use ticklake_openlineage::record_events;
use ticklake_state::GoldState;

use crate::events::GoldRuns;

struct Gold;

/// Gold's newest entry, finished first if its claimer has not got that far.
pub async fn recover_head(cx: &Context) -> Result<JournalHead<GoldState>> {
    ticklake_journal::recover_head::<Gold>(cx).await
}

pub(crate) async fn claim(
    head: &JournalHead<GoldState>,
    staging: &Staging,
    new: NewEntry<GoldState>,
) -> Result<Claim<GoldState>> {
    ticklake_journal::claim::<Gold>(head, staging, new).await
}

impl StageWriter for Gold {
    type State = GoldState;

    async fn announce(cx: &Context, entry: &Entry<GoldState>, done: &Done) -> Result<()> {
        record_events::<GoldRuns>(cx, entry, done).await?;
        settle_markers(cx, Stage::Gold, &entry.progress, entry.started_at).await
    }
}
