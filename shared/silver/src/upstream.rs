//! Bronze as silver reads it: at its newest finished batch, with the batches that led there.

use std::collections::BTreeSet;
use std::ops::Range;

use ticklake_context::{Context, Result, concurrently};
use ticklake_core::model::table_id::Layer;
use ticklake_core::{TableName, TickId};
use ticklake_journal::{Entry, JournalHead, read_entry};
use ticklake_state::{BronzeState, may_have_ticks_from};
use ticklake_tables::DataFile;

pub(crate) struct Upstream {
    pub bronze: JournalHead<BronzeState>,
    /// The batches after the last that silver took in, and before the newest.
    earlier: Vec<Entry<BronzeState>>,
    /// Whether silver has yet to take in the newest.
    newest_is_new: bool,
}

impl Upstream {
    /// `through` is the last batch that silver took in.
    pub async fn read(cx: &Context, through: u64) -> Result<Self> {
        let bronze = JournalHead::<BronzeState>::of_this_pass(cx, through).await?;
        let earlier = read_batches(cx, through + 1..bronze.done.number).await?;
        Ok(Self { newest_is_new: bronze.done.number > through, bronze, earlier })
    }

    pub fn new_batches(&self) -> impl Iterator<Item = &Entry<BronzeState>> {
        self.earlier.iter().chain(self.newest_is_new.then_some(&self.bronze.entry))
    }

    /// False where the new batches only merged files or rejected ticks.
    pub fn wakes_silver(&self) -> bool {
        self.new_batches().any(|batch| batch.state.wakes_silver)
    }

    /// The ticks of the new batches that carry `table`.
    pub fn new_ticks(&self, table: &TableName) -> BTreeSet<TickId> {
        self.new_batches().flat_map(|batch| batch.state.ticks_carrying(table)).cloned().collect()
    }

    /// Of the files that the new batches added to `table`, those that may have rows of ticks from
    /// `from` onward. The entries name them, so this reads nothing.
    pub fn new_files(&self, table: &TableName, from: Option<&TickId>) -> Vec<DataFile> {
        let id = Layer::Bronze.table(table);
        let commits = self.new_batches().filter_map(|batch| batch.commits.get(&id));
        let added = commits.filter(|commit| !commit.compacts).flat_map(|commit| &commit.add);
        added.filter(|file| may_have_ticks_from(file, from)).cloned().collect()
    }

    /// The same among all of the table's files.
    pub async fn all_files(
        &self,
        cx: &Context,
        table: &TableName,
        from: Option<&TickId>,
    ) -> Result<Vec<DataFile>> {
        let mut files = self.bronze.files(cx, &Layer::Bronze.table(table)).await?;
        files.retain(|file| may_have_ticks_from(file, from));
        Ok(files)
    }

    /// The Delta version at which a bronze table is read.
    pub fn version(&self, table: &TableName) -> Option<u64> {
        self.bronze.done.versions.get(&Layer::Bronze.table(table)).copied()
    }
}

/// Only the ticks and commits are kept, since a long backlog would repeat every table's state.
pub(crate) async fn read_batches(
    cx: &Context,
    numbers: Range<u64>,
) -> Result<Vec<Entry<BronzeState>>> {
    let reads = numbers.map(|number| async move {
        let mut entry = read_entry::<BronzeState>(cx, number).await?;
        entry.state.tables.clear();
        entry.state.small_files.clear();
        entry.state.lineage.clear();
        Ok(entry)
    });
    concurrently(reads).await
}
