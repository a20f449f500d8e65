//! A stage as its newest finished entry left it.

use std::collections::BTreeSet;
use std::fmt::Debug;

use ticklake_context::{Context, Result};
use ticklake_core::model::layout::TableId;
use ticklake_core::store::journal::{Done, newest_done};
use ticklake_tables::{Commit, DataFile};

use crate::entry::{Commits, Entry, NewEntry, StageState, read_entry};
use crate::staging::Staging;

#[derive(Debug, Default)]
pub struct JournalHead<S> {
    pub done: Done,
    pub entry: Entry<S>,
}

impl<S: StageState> JournalHead<S> {
    /// For a reader. It writes nothing, and passes over an entry that is claimed but not finished.
    pub async fn newest(cx: &Context) -> Result<Self> {
        let done = newest_done(cx.lake(), &cx.scope, S::STAGE).await?;
        let entry = read_entry(cx, done.number).await?;
        Ok(Self { done, entry })
    }

    pub fn state(&self) -> &S {
        &self.entry.state
    }

    /// The number of the one entry that can be claimed from here.
    pub fn next_number(&self) -> u64 {
        self.done.number + 1
    }

    /// For the files of that entry.
    pub fn staging(&self, cx: &Context) -> Staging {
        Staging::new(cx, self.next_number())
    }

    /// That entry with the progress of this one, for upkeep that takes in nothing new.
    pub fn next_entry(&self, commits: Commits, state: S) -> NewEntry<S> {
        NewEntry { progress: self.done.progress.clone(), commits, state }
    }

    /// The data files of one of the stage's tables; none if it has never been written.
    pub async fn files(&self, cx: &Context, table: &TableId) -> Result<Vec<DataFile>> {
        match self.done.versions.get(table) {
            Some(version) => cx.files_at(table, *version).await,
            None => Ok(Vec::new()),
        }
    }

    /// The commit that leaves a table without rows.
    pub async fn commit_that_empties(&self, cx: &Context, table: &TableId) -> Result<Commit> {
        let files = self.files(cx, table).await?;
        let remove = files.iter().map(DataFile::without_stats).collect();
        Ok(Commit { remove, ..Commit::default() })
    }

    /// The same for each of `tables`.
    pub async fn commits_that_empty(
        &self,
        cx: &Context,
        tables: &BTreeSet<TableId>,
    ) -> Result<Commits> {
        let mut commits = Commits::new();
        for table in tables {
            commits.insert(table.clone(), self.commit_that_empties(cx, table).await?);
        }
        Ok(commits)
    }
}
