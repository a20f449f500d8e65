//! Claiming and finishing journal entries: the one protocol behind every write to a table.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ticklake_core::journal::{self, Done, Progress};
use ticklake_core::layout::{self, Layer, TableId};
use ticklake_core::pending::{self, Marker};
use ticklake_core::{Put, Stage};
use ticklake_tables::{Commit, DataFile, Txn};

use crate::Result;
use crate::engine::Context;
use crate::openlineage::{self, Runs};
use crate::staging::Staging;

/// How many small requests to the store are in flight at once.
const REQUESTS: usize = 32;

pub(crate) type Commits = BTreeMap<TableId, Commit>;

/// What a stage keeps in its entries. It describes all of the stage's tables, so that the newest
/// entry is all that a worker has to read.
pub(crate) trait Body: Runs + Default + Serialize + DeserializeOwned + Send + Sync {
    const STAGE: Stage;

    /// What follows once an entry is done: records, markers and messages. It may run many times.
    fn announce(
        entry: &Entry<Self>,
        done: &Done,
        cx: &Context,
    ) -> impl Future<Output = Result<()>> + Send;
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Entry<B> {
    pub number: u64,
    /// Tells a claimer its own entry, even after an erasure has rewritten it.
    #[serde(default)]
    pub id: uuid::Uuid,
    pub worker: String,
    /// When the worker began to stage it.
    #[serde(default)]
    pub started_at: DateTime<Utc>,
    pub claimed_at: DateTime<Utc>,
    pub progress: Progress,
    /// The tables' versions before this entry.
    pub base: BTreeMap<TableId, u64>,
    pub commits: Commits,
    pub body: B,
}

/// A finished entry.
#[derive(Debug, Default)]
pub(crate) struct Position<B> {
    pub done: Done,
    pub entry: Entry<B>,
}

impl<B: Body> Position<B> {
    /// The newest finished entry, for a reader.
    pub async fn newest(cx: &Context) -> Result<Self> {
        let done = journal::newest_done(cx.lake(), &cx.scope, B::STAGE).await?;
        Ok(Self { entry: read(cx, done.number).await?, done })
    }

    /// The head of the journal, finished first if its claimer has not got that far.
    pub async fn settle(cx: &Context) -> Result<Self> {
        let head = journal::head(cx.lake(), &cx.scope, B::STAGE).await?;
        let entry = read(cx, head.number).await?;
        if head.hint.number == head.number {
            return Ok(Self { done: head.hint, entry });
        }
        finish(cx, entry).await
    }

    pub fn body(&self) -> &B {
        &self.entry.body
    }

    pub fn staging(&self, cx: &Context) -> Staging {
        Staging::new(cx, self.done.number + 1)
    }

    /// Claims the next entry, and only that one, and finishes it. `None` if another worker got it.
    pub async fn claim(
        &self,
        staging: &Staging,
        mut progress: Progress,
        mut commits: Commits,
        body: B,
    ) -> Result<Option<Self>> {
        let cx = &staging.cx;
        commits.retain(|_, commit| !commit.is_empty());
        progress.reshaped = if commits.values().any(|commit| commit.schema.is_some()) {
            self.done.number + 1
        } else {
            self.done.progress.reshaped
        };
        let entry = Entry {
            number: self.done.number + 1,
            id: uuid::Uuid::new_v4(),
            worker: cx.settings.worker.clone(),
            started_at: staging.started_at,
            claimed_at: cx.services.clock.now(),
            progress,
            base: self.done.versions.clone(),
            commits,
            body,
        };
        match cx
            .lake()
            .create(&layout::journal_entry(&cx.scope, B::STAGE, entry.number), &entry)
            .await?
        {
            Put::Existing(other) if other.id != entry.id => {
                staging.discard().await;
                Ok(None)
            }
            Put::Existing(own) => finish(cx, own).await.map(Some),
            Put::Created => finish(cx, entry).await.map(Some),
        }
    }

    /// The commits that would leave these tables without rows.
    pub async fn emptying(&self, cx: &Context, tables: &BTreeSet<TableId>) -> Result<Commits> {
        let mut commits = Commits::new();
        for (table, version) in self.done.versions.iter().filter(|(id, _)| tables.contains(id)) {
            let files = cx.table(table).snapshot(*version).await?.files;
            let remove = files.iter().map(DataFile::without_stats).collect();
            commits.insert(table.clone(), Commit { remove, ..Commit::default() });
        }
        Ok(commits)
    }
}

/// Entry 0 stands for the empty journal.
pub(crate) async fn read<B: Body>(cx: &Context, number: u64) -> Result<Entry<B>> {
    if number == 0 {
        return Ok(Entry::default());
    }
    Ok(cx.lake().require(&layout::journal_entry(&cx.scope, B::STAGE, number)).await?)
}

async fn finish<B: Body>(cx: &Context, entry: Entry<B>) -> Result<Position<B>> {
    let commits = entry.commits.iter().map(|(table, commit)| {
        let txn = Txn {
            app_id: B::STAGE.as_str(),
            number: entry.number,
            base: entry.base.get(table).copied(),
            append_only: table.layer == Layer::Bronze,
            at: entry.claimed_at,
        };
        async move { Ok((table.clone(), cx.table(table).commit(commit, txn).await?)) }
    });
    let mut done = Done {
        number: entry.number,
        progress: entry.progress.clone(),
        versions: entry.base.clone(),
    };
    done.versions.extend(together(commits).await?);
    if let Put::Existing(first) =
        cx.lake().create(&layout::journal_done(&cx.scope, B::STAGE, entry.number), &done).await?
    {
        done = first;
    }
    // Before the markers go, so that a worker which dies here is followed by another.
    openlineage::record(cx, &entry, &done).await?;
    B::announce(&entry, &done, cx).await?;
    cx.lake().put(&layout::journal_hint(&cx.scope, B::STAGE), &done).await?;
    Ok(Position { done, entry })
}

/// Awaits small requests side by side, and keeps their order.
pub(crate) fn together<T, F>(
    requests: impl Iterator<Item = F>,
) -> impl Future<Output = Result<Vec<T>>>
where
    F: Future<Output = Result<T>>,
{
    futures::stream::iter(requests.collect::<Vec<_>>()).buffered(REQUESTS).try_collect()
}

/// Removes a following stage's markers for the batches that it has dealt with.
pub(crate) async fn clear_batches(cx: &Context, stage: Stage, through: u64) -> Result<()> {
    let markers =
        pending::list(cx.lake(), &cx.scope, stage).await?.into_iter().map(|pending| pending.marker);
    clear(
        cx,
        stage,
        markers
            .filter(|marker| matches!(marker, Marker::Batch(batch) if *batch <= through))
            .collect(),
    )
    .await
}

pub(crate) async fn clear(cx: &Context, stage: Stage, markers: Vec<Marker>) -> Result<()> {
    let requests = markers.into_iter().map(|marker| async move {
        Ok(pending::clear(cx.lake(), &cx.scope, stage, &marker).await?)
    });
    together(requests).await.map(drop)
}
