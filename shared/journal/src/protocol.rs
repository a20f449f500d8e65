//! Claiming an entry, and finishing one.

use serde_json::json;
use std::collections::BTreeMap;
use ticklake_core::store::abridged::Abridger;
use ticklake_tables::Commit;

use ticklake_context::{Context, Result, concurrently};
use ticklake_core::Put;
use ticklake_core::model::layout;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::store::directory;
use ticklake_core::store::journal::{self, Done};
use ticklake_tables::{Reset, Txn};

use crate::Commits;
use crate::entry::{Entry, NewEntry, StageState, read_done, read_entry, read_with_abridger};
use crate::head::JournalHead;
use crate::staging::Staging;

/// The part of finishing an entry that is a stage's own.
pub trait StageWriter {
    type State: StageState;

    /// Tells the world of an entry whose tables are committed: events, records, markers and
    /// messages. It may run many times for one entry. It must clear the stage's markers last, since
    /// they are what brings another worker if this one dies.
    fn announce(
        cx: &Context,
        entry: &Entry<Self::State>,
        done: &Done,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// Losing the race for an entry is an ordinary result, and not an error.
#[must_use]
pub enum Claim<S> {
    /// The entry is finished, and is the journal's head.
    Won(Box<JournalHead<S>>),
    /// Another worker got that number. The staged files are deleted: start again from the new head.
    Lost,
}

impl<S> Claim<S> {
    pub fn is_won(&self) -> bool {
        matches!(self, Self::Won(_))
    }
}

/// The head of the journal, for a writer. If its claimer has not finished it, that is done first.
pub async fn recover_head<W: StageWriter>(cx: &Context) -> Result<JournalHead<W::State>> {
    let hint = journal::read_hint(cx.lake(), &cx.scope, W::State::STAGE).await?;
    let (newest, hinted) = tokio::join!(
        journal::last_claimed(cx.lake(), &cx.scope, W::State::STAGE, hint.number),
        read_with_abridger(cx, hint.number)
    );
    let newest = newest?;
    // The hint is written last, so an entry that it names has been through every step.
    if hint.number == newest {
        let (entry, abridger) = hinted?;
        return Ok(JournalHead { done: hint, entry, abridger });
    }
    let (entry, abridger) = read_with_abridger(cx, newest).await?;
    finish::<W>(cx, entry, abridger).await
}

/// Claims the entry after `head`, and only that one, and finishes it.
pub async fn claim<W: StageWriter>(
    head: &JournalHead<W::State>,
    staging: &Staging,
    new: NewEntry<W::State>,
) -> Result<Claim<W::State>> {
    let cx = &staging.cx;
    let NewEntry { mut progress, mut commits, state } = new;
    commits.retain(|_, commit| !commit.is_empty());
    progress.retired = track_retired(&head.done.progress.retired, &mut commits);
    let changes_a_schema =
        commits.values().any(|commit| commit.schema.is_some() || commit.retires());
    progress.schema_changed_in =
        if changes_a_schema { head.next_number() } else { head.done.progress.schema_changed_in };
    let entry = Entry {
        number: head.next_number(),
        id: staging.id,
        worker: cx.settings.worker.clone(),
        started_at: staging.started_at,
        claimed_at: cx.now(),
        progress,
        versions_before: head.done.versions.clone(),
        commits,
        state,
    };

    let key = layout::journal_entry(&cx.scope, W::State::STAGE, entry.number);
    let (stored, abridger) =
        Abridger::store_after(head.abridger.as_ref(), entry.number, json!(entry));
    let (entry, abridger) = match cx.lake().create(&key, &stored).await? {
        Put::Created => (entry, Some(abridger)),
        // The store's client repeated a write that had landed, and an erasure has rewritten it since.
        Put::Existing(found) if found["id"] == stored["id"] => {
            read_with_abridger(cx, entry.number).await?
        }
        Put::Existing(_) => {
            staging.discard().await;
            return Ok(Claim::Lost);
        }
    };
    let head = finish::<W>(cx, entry, abridger).await?;
    cx.note_won(W::State::STAGE, &head.done);
    Ok(Claim::Won(Box::new(head)))
}

/// The retired tables after `commits`. One that they bring back starts a new log.
fn track_retired(before: &BTreeMap<TableId, u64>, commits: &mut Commits) -> BTreeMap<TableId, u64> {
    let mut retired = before.clone();
    for (table, commit) in commits {
        if let Some(Reset::Retire { through }) = commit.reset {
            retired.insert(table.clone(), through);
        } else if let Some(through) = retired.remove(table) {
            commit.reset = Some(Reset::restart_after(through));
        }
    }
    retired
}

/// Every step can be repeated, by any worker, with the same result.
async fn finish<W: StageWriter>(
    cx: &Context,
    entry: Entry<W::State>,
    abridger: Option<Abridger>,
) -> Result<JournalHead<W::State>> {
    let committed = commit_tables(cx, &entry).await;
    // Also after a failure: a late worker may create one retired table, and fail on the next.
    take_back_late_tables(cx, &entry).await?;
    let done = write_done(cx, &entry, abridger.as_ref(), committed?).await?;
    W::announce(cx, &entry, &done).await?;
    cx.lake().put(&layout::journal_hint(&cx.scope, W::State::STAGE), &done).await?;
    Ok(JournalHead { done, entry, abridger })
}

/// Returns the Delta version of each of the stage's tables. A commit carries the entry's number as
/// its transaction, by which a table knows that it has had the commit already.
async fn commit_tables<S: StageState>(
    cx: &Context,
    entry: &Entry<S>,
) -> Result<BTreeMap<TableId, u64>> {
    let commits = entry.commits.iter().map(|(table, commit)| {
        let txn = Txn {
            app_id: S::STAGE.as_str(),
            number: entry.number,
            base: entry.versions_before.get(table).copied(),
            append_only: table.layer == Layer::Bronze,
            at: entry.claimed_at,
        };
        async move { Ok((table.clone(), cx.table(table).commit(commit, txn).await?)) }
    });
    let mut versions = entry.versions_before.clone();
    for (table, version) in concurrently(commits).await? {
        if let Some(version) = version {
            versions.insert(table, version);
        } else {
            directory::remove_empty_folder(cx.lake(), &cx.table(&table).log_folder());
            versions.remove(&table);
        }
    }
    Ok(versions)
}

/// A worker that was stalled may just have created a table again which a later entry has retired.
/// A late commit without a schema has nothing before it, and so gives no reader a row.
async fn take_back_late_tables<S: StageState>(cx: &Context, entry: &Entry<S>) -> Result<()> {
    let begins_a_log = |(table, commit): &(&TableId, &Commit)| {
        matches!(commit.reset, Some(Reset::Restart { .. }))
            || !entry.versions_before.contains_key(table)
            || commit.schema.is_some()
    };
    let begun: Vec<_> = entry.commits.iter().filter(begins_a_log).collect();
    if begun.is_empty() {
        return Ok(());
    }
    let newest = journal::newest_claimed(cx.lake(), &cx.scope, S::STAGE).await?.number;
    if newest > entry.number {
        let retired = read_entry::<S>(cx, newest).await?.progress.retired;
        for (table, _) in begun {
            if let Some(through) = retired.get(table) {
                cx.table(table).retire(*through).await?;
            }
        }
    }
    Ok(())
}

/// The first record to be written stands, so that all readers see the same versions.
async fn write_done<S: StageState>(
    cx: &Context,
    entry: &Entry<S>,
    abridger: Option<&Abridger>,
    versions: BTreeMap<TableId, u64>,
) -> Result<Done> {
    let done = Done { number: entry.number, progress: entry.progress.clone(), versions };
    let key = layout::journal_done(&cx.scope, S::STAGE, entry.number);
    let stored = abridger
        .map_or_else(|| json!(done), |abridger| abridger.store_done(done.number, json!(done)));
    match cx.lake().create(&key, &stored).await {
        Ok(Put::Created) => {}
        Ok(Put::Existing(_)) => return read_done(cx, S::STAGE, entry.number).await,
        Err(ticklake_core::Error::Damaged { .. }) => cx.lake().put(&key, &stored).await?,
        Err(error) => return Err(error.into()),
    }
    Ok(done)
}
