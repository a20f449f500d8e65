//! Takes rows out of a table's files: the one rewrite behind an undo, an erasure and a purge.

use std::collections::HashSet;
use std::ops::Bound;

use arrow::array::BooleanArray;
use ticklake_context::{Context, Result};
use ticklake_core::TableName;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_journal::{Commits, JournalHead, NewEntry, Staging};
use ticklake_state::{BronzeState, compact, keep_rows};
use ticklake_tables::{Commit, DataFile, StoredFile};

use crate::live_rows;

/// A bronze table's files once the batch after `head` has made `commits`.
pub(crate) async fn files_after(
    cx: &Context,
    head: &JournalHead<BronzeState>,
    commits: &Commits,
    name: &TableName,
) -> Result<Vec<DataFile>> {
    let id = Layer::Bronze.table(name);
    let mut files = Vec::new();
    // The first release left files under a name that was renamed away.
    if head.state().tables.contains_key(name) {
        files = head.files(cx, &id).await?;
    }
    if let Some(commit) = commits.get(&id) {
        let removed: HashSet<_> = commit.remove.iter().map(|file| &file.path).collect();
        files.retain(|file| !removed.contains(&file.path));
        files.extend(commit.add.iter().cloned());
    }
    Ok(files)
}

/// The commit that replaces each of `files` by the rows that `select` keeps. A file for which it
/// gives `None` stays as it is.
pub(crate) async fn keep_only(
    staging: &Staging,
    table: &TableId,
    files: Vec<DataFile>,
    select: impl Fn(&StoredFile) -> Result<Option<BooleanArray>> + Send + Sync + 'static,
) -> Result<Commit> {
    let job = staging.clone();
    let folder = staging.cx.folder(table);
    let rewrite = move |stored: &StoredFile| {
        select(stored)?.map(|kept| keep_rows(&job, &folder, stored, &kept)).transpose()
    };
    replace(staging, table, files, rewrite).await
}

/// The same, where `rewrite` stages what is left of a file, if anything is.
pub(crate) async fn replace(
    staging: &Staging,
    table: &TableId,
    files: Vec<DataFile>,
    rewrite: impl Fn(&StoredFile) -> Result<Option<Option<DataFile>>> + Send + Sync + 'static,
) -> Result<Commit> {
    staging.cx.check_size(files.iter().map(|file| file.bytes).sum())?;
    let job = staging.clone();
    let folder = staging.cx.folder(table);
    let rewrite =
        move |file: DataFile| Ok(rewrite(&job.fetch(&folder, &file)?)?.map(|rest| (file, rest)));
    let mut commit = Commit::default();
    for (old, rest) in staging.cx.pool.map(files, rewrite).await?.into_iter().flatten() {
        commit.remove.push(old.without_stats());
        commit.add.extend(rest);
    }
    Ok(commit)
}

/// Adds such a commit to `new`, the batch after `head`, so that silver makes the table again.
/// Returns how many rows it takes out.
pub(crate) async fn apply(
    staging: &Staging,
    head: &JournalHead<BronzeState>,
    new: &mut NewEntry<BronzeState>,
    name: &TableName,
    removal: Commit,
) -> Result<u64> {
    let total = |files: &[DataFile]| files.iter().map(|file| file.rows).sum::<u64>();
    let removed = total(&removal.remove) - total(&removal.add);
    let commit = new.commits.entry(Layer::Bronze.table(name)).or_default();
    for file in removal.remove {
        compact::remove_file(commit, file);
    }
    commit.add.extend(removal.add);

    let files = files_after(&staging.cx, head, &new.commits, name).await?;
    if let Some(table) = new.state.tables.get_mut(name) {
        table.rows = total(&files);
        let from = table.newest_full.as_ref().map_or(Bound::Unbounded, Bound::Included);
        table.live_rows = live_rows::count(staging, name, files, from).await?;
        table.rewritten_in = head.next_number();
    }
    new.state.wakes_silver = true;
    Ok(removed)
}
