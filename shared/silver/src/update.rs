//! What the steps of one table's update share: what they read, and what they add to the entry.

use std::collections::BTreeMap;
use std::sync::Arc;
use ticklake_core::model::table_id::Layer;

use ticklake_context::{Context, Result};
use ticklake_core::{TableName, TickId};
use ticklake_definition::Contract;
use ticklake_journal::{Commits, JournalHead, Staging};
use ticklake_rules::CompiledContract;
use ticklake_state::lineage::LastWrites;
use ticklake_state::{BronzeTableState, ChangeSet, SilverState, SilverTableState};
use ticklake_tables::{Commit, DataFile};

use crate::upstream::Upstream;

/// How much of a table is made again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteMode {
    /// New ticks change what is there.
    Increment,
    /// A new full tick supersedes what is there; a file with the same rows may stay.
    Snapshot,
    /// The definition or bronze's past changed, or an operator asked, so no file can stay.
    Rebuild,
}

pub(crate) struct TableUpdate<'a> {
    pub staging: &'a Staging,
    pub head: &'a JournalHead<SilverState>,
    pub upstream: &'a Upstream,
    pub contract: &'a Contract,
    pub compiled: Arc<CompiledContract>,
    /// The table in bronze, after the new batches.
    pub bronze: &'a BronzeTableState,
    pub mode: WriteMode,
}

impl TableUpdate<'_> {
    pub fn cx(&self) -> &Context {
        &self.staging.cx
    }

    pub fn name(&self) -> &TableName {
        &self.contract.table
    }

    /// The bronze files that may have rows of ticks from `from` onward. Only with `reread` are those
    /// of earlier batches among them.
    pub async fn bronze_files(&self, from: Option<&TickId>, reread: bool) -> Result<Vec<DataFile>> {
        let files = if reread {
            self.upstream.all_files(self.cx(), self.name(), from).await?
        } else {
            self.upstream.new_files(self.name(), from)
        };
        self.cx().check_size(files.iter().map(|file| file.bytes).sum())?;
        Ok(files)
    }
}

/// One contract's share of a silver entry: its table, its quarantine and its history.
#[derive(Default)]
pub(crate) struct Changes {
    pub tables: BTreeMap<TableName, SilverTableState>,
    pub commits: Commits,
    pub lineage: LastWrites,
    pub change_sets: BTreeMap<TableName, ChangeSet>,
}

impl Changes {
    /// For the silver table or its history.
    pub fn add_commit(&mut self, name: &TableName, commit: Commit, change_set: Option<ChangeSet>) {
        let change_set = change_set.filter(|_| !commit.is_empty());
        self.change_sets.extend(change_set.map(|set| (name.clone(), set)));
        self.commits.insert(Layer::Silver.table(name), commit);
    }
}

/// The rows of a table that had `rows`, once it has `commit`.
pub(crate) fn rows_after(rows: u64, commit: &Commit) -> u64 {
    let total = |files: &[DataFile]| files.iter().map(|file| file.rows).sum::<u64>();
    let rows = if commit.reset.is_some() { 0 } else { rows };
    (rows + total(&commit.add)).saturating_sub(total(&commit.remove))
}
