//! A journal entry, as it is stored.

use std::collections::BTreeMap;
use std::fmt::Debug;

use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ticklake_context::{Context, Result};
use ticklake_core::Stage;
use ticklake_core::model::layout;
use ticklake_core::model::table_id::TableId;
use ticklake_core::store::abridged::{self, Abridger};
use ticklake_core::store::journal::{self, Done, Progress};
use ticklake_tables::Commit;

/// The change that an entry makes to each table.
pub type Commits = BTreeMap<TableId, Commit>;

/// What a stage keeps in its entries. It describes all of the stage's tables, so that the newest
/// entry is all that a worker has to read.
pub trait StageState: Default + Serialize + DeserializeOwned + Send + Sync {
    const STAGE: Stage;
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Entry<S> {
    pub number: u64,
    /// Tells a claimer its own entry, even after an erasure has rewritten it.
    pub id: uuid::Uuid,
    pub(crate) worker: String,
    /// When the worker began to stage it.
    pub started_at: DateTime<Utc>,
    pub claimed_at: DateTime<Utc>,
    pub progress: Progress,
    /// The tables' Delta versions before this entry.
    #[serde(rename = "base")]
    pub versions_before: BTreeMap<TableId, u64>,
    pub commits: Commits,
    #[serde(rename = "body")]
    pub state: S,
}

/// What a stage wants its next entry to say.
pub struct NewEntry<S> {
    pub progress: Progress,
    pub commits: Commits,
    pub state: S,
}

/// Entry 0 stands for the empty journal.
pub async fn read_entry<S: StageState>(cx: &Context, number: u64) -> Result<Entry<S>> {
    Ok(read_with_abridger(cx, number).await?.0)
}

/// The same, with what the next entry may be abridged against.
pub(crate) async fn read_with_abridger<S: StageState>(
    cx: &Context,
    number: u64,
) -> Result<(Entry<S>, Option<Abridger>)> {
    if number == 0 {
        return Ok((Entry::default(), None));
    }
    let (entry, abridger) = abridged::read_entry(cx.lake(), &cx.scope, S::STAGE, number).await?;
    Ok((entry, Some(abridger)))
}

/// The record of a finished entry, which has the Delta versions that it left.
pub async fn read_done(cx: &Context, stage: Stage, number: u64) -> Result<Done> {
    let done = journal::read_done(cx.lake(), &cx.scope, stage, number).await?;
    let key = || layout::journal_done(&cx.scope, stage, number);
    Ok(done.ok_or_else(|| ticklake_core::Error::damaged(key(), "not found"))?)
}
