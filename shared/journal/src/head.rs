//! A stage as its newest finished entry left it.

use std::fmt::Debug;
use ticklake_core::store::abridged::Abridger;

use ticklake_context::{Context, Result, unless_damaged};
use ticklake_core::model::table_id::TableId;
use ticklake_core::store::journal::{Done, newest_done};
use ticklake_tables::{Commit, DataFile, Reset};

use crate::entry::{Commits, Entry, NewEntry, StageState, read_with_abridger};
use crate::staging::Staging;

#[derive(Debug, Default)]
pub struct JournalHead<S> {
    pub done: Done,
    pub entry: Entry<S>,
    pub(crate) abridger: Option<Abridger>,
}

impl<S: StageState> JournalHead<S> {
    /// For a reader. It writes nothing, and passes over an entry that is claimed but not finished.
    pub async fn newest(cx: &Context) -> Result<Self> {
        Self::at(cx, newest_done(cx.lake(), &cx.scope, S::STAGE).await?).await
    }

    /// The entry that this pass has won, if its number is `at_least` that; else the newest. Any
    /// later one has woken a worker of its own.
    pub async fn of_this_pass(cx: &Context, at_least: u64) -> Result<Self> {
        match cx.won(S::STAGE).filter(|done| done.number >= at_least) {
            Some(done) => Self::at(cx, done).await,
            None => Self::newest(cx).await,
        }
    }

    async fn at(cx: &Context, done: Done) -> Result<Self> {
        let (entry, abridger) = read_with_abridger(cx, done.number).await?;
        Ok(Self { done, entry, abridger })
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

    /// An [`ticklake_context::Error::Damaged`] if readers cannot open one of the stage's tables.
    pub async fn check_log(&self, cx: &Context, table: &TableId) -> Result<()> {
        match self.done.versions.get(table) {
            Some(version) => cx.check_log(table, *version).await,
            None => Ok(()),
        }
    }

    /// The commit that leaves a table without rows. If its log is damaged, that is a restart, which
    /// has to be given the table's schema.
    pub async fn commit_that_empties(&self, cx: &Context, table: &TableId) -> Result<Commit> {
        let read = async {
            self.check_log(cx, table).await?;
            self.files(cx, table).await
        };
        let Some(files) = unless_damaged(read.await)? else {
            return self.commit_that_restarts(cx, table).await;
        };
        let remove = files.iter().map(DataFile::without_stats).collect();
        Ok(Commit { remove, ..Commit::default() })
    }

    /// The commit that begins a table's log afresh, still without a schema or files.
    pub async fn commit_that_restarts(&self, cx: &Context, table: &TableId) -> Result<Commit> {
        let reset = Some(Reset::restart_after(self.last_version(cx, table).await?));
        Ok(Commit { reset, ..Commit::default() })
    }

    /// The commits that retire each of the stage's tables for which `is_kept` is false.
    pub async fn commits_that_retire(
        &self,
        cx: &Context,
        is_kept: impl Fn(&TableId) -> bool,
    ) -> Result<Commits> {
        let mut commits = Commits::new();
        for table in self.done.versions.keys() {
            if !is_kept(table) {
                let reset = Some(Reset::Retire { through: self.last_version(cx, table).await? });
                commits.insert(table.clone(), Commit { reset, ..Commit::default() });
            }
        }
        Ok(commits)
    }

    /// The log may have lost its newest version, or have gained another program's.
    async fn last_version(&self, cx: &Context, table: &TableId) -> Result<u64> {
        let recorded = self.done.versions.get(table).copied().unwrap_or(0);
        Ok(cx.table(table).list_log(recorded).await?.newest().unwrap_or(recorded))
    }
}
