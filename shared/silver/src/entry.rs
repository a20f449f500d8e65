//! Silver's side of the journal: what follows once an entry is committed.

use ticklake_context::{Context, Result};
use ticklake_core::Stage;
use ticklake_core::model::message::{Message, SilverCompleted, Subject};
use ticklake_core::store::journal::Done;
use ticklake_core::store::pending::{self, Marker};
use ticklake_journal::{Claim, Entry, JournalHead, NewEntry, StageWriter, Staging, settle_markers};
use ticklake_openlineage::record_events;
use ticklake_state::{CompletedTick, SilverState};

use crate::events::SilverRuns;

struct Silver;

/// Silver's newest entry, finished first if its claimer has not got that far.
pub async fn recover_head(cx: &Context) -> Result<JournalHead<SilverState>> {
    ticklake_journal::recover_head::<Silver>(cx).await
}

pub(crate) async fn claim(
    head: &JournalHead<SilverState>,
    staging: &Staging,
    new: NewEntry<SilverState>,
) -> Result<Claim<SilverState>> {
    ticklake_journal::claim::<Silver>(head, staging, new).await
}

impl StageWriter for Silver {
    type State = SilverState;

    async fn announce(cx: &Context, entry: &Entry<SilverState>, done: &Done) -> Result<()> {
        record_events::<SilverRuns>(cx, entry, done).await?;
        crate::reference::wake_readers(cx, entry).await?;
        let batch = entry.progress.through;
        pending::mark(cx.lake(), &cx.scope, Stage::Gold, &Marker::Batch(batch)).await?;
        let messages: Vec<_> = entry.state.ticks.iter().map(|tick| message(cx, tick)).collect();
        if !messages.is_empty() {
            cx.services.queue.publish(&messages).await?;
        }
        settle_markers(cx, Stage::Silver, &entry.progress, entry.started_at).await
    }
}

fn message(cx: &Context, completed: &CompletedTick) -> Message {
    Message::SilverCompleted(SilverCompleted {
        subject: Subject {
            scope: cx.scope.clone(),
            tick: completed.tick.clone(),
            project_id: completed.project_id.clone(),
        },
        tables: completed.changed.clone(),
        emitted_at: cx.now(),
    })
}
