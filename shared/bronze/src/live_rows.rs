//! Counts the rows that a full tick leaves standing: those of later ticks. There are such rows only
//! when ticks arrive out of order, so this seldom reads anything.

use arrow::array::AsArray;
use ticklake_context::Result;
use ticklake_core::model::layout::Layer;
use ticklake_core::{TableName, TickId};
use ticklake_journal::{JournalHead, Staging};
use ticklake_state::{BronzeState, BronzeTableState, columns, read_as, tick_range};
use ticklake_tables::DataFile;

/// Among the rows that the table `name` has at `head`.
pub(crate) async fn committed_rows_after(
    staging: &Staging,
    head: &JournalHead<BronzeState>,
    name: &TableName,
    table: &BronzeTableState,
    tick: &TickId,
) -> Result<u64> {
    if table.newest_tick.as_ref() <= Some(tick) {
        return Ok(0);
    }
    let files = head.files(&staging.cx, &Layer::Bronze.table(name)).await?;
    rows_after(staging, name, files, tick).await
}

/// Among `files`, of the table `name`.
pub(crate) async fn rows_after(
    staging: &Staging,
    name: &TableName,
    files: Vec<DataFile>,
    tick: &TickId,
) -> Result<u64> {
    let job = staging.clone();
    let folder = staging.cx.folder(&Layer::Bronze.table(name));
    let tick = tick.clone();
    let count = move |file: DataFile| match tick_range(&file) {
        Some((_, last)) if last <= tick => Ok(0),
        Some((first, _)) if first > tick => Ok(file.rows),
        _ => {
            let ticks =
                read_as(&job.fetch(&folder, &file)?, &columns::added(columns::TICK_ID), None)?;
            let later = ticks.as_string::<i32>().iter().filter(|id| *id > Some(tick.as_str()));
            Ok(later.count() as u64)
        }
    };
    Ok(staging.cx.pool.map(files, count).await?.into_iter().sum())
}
