//! Counts a table's rows from some tick onward, such as those that a full tick leaves standing.
//! Most files have one tick's rows, or lie wholly on one side, so this seldom reads anything.

use std::ops::{Bound, RangeBounds};

use arrow::array::AsArray;
use ticklake_context::Result;
use ticklake_core::model::table_id::Layer;
use ticklake_core::{TableName, TickId};
use ticklake_journal::Staging;
use ticklake_state::{columns, read_as, tick_range};
use ticklake_tables::DataFile;

/// Among `files`, of the table `name`.
pub(crate) async fn count(
    staging: &Staging,
    name: &TableName,
    files: Vec<DataFile>,
    from: Bound<&TickId>,
) -> Result<u64> {
    let job = staging.clone();
    let folder = staging.cx.folder(&Layer::Bronze.table(name));
    let from = from.map(TickId::to_string);
    let count = move |file: DataFile| {
        let counted = (from.as_ref().map(String::as_str), Bound::Unbounded);
        let counts = |tick: &str| RangeBounds::<str>::contains(&counted, tick);
        match tick_range(&file) {
            Some((_, last)) if !counts(last.as_str()) => Ok(0),
            Some((first, _)) if counts(first.as_str()) => Ok(file.rows),
            _ => {
                let ticks =
                    read_as(&job.fetch(&folder, &file)?, &columns::added(columns::TICK_ID), None)?;
                Ok(ticks.as_string::<i32>().iter().flatten().filter(|tick| counts(tick)).count()
                    as u64)
            }
        }
    };
    Ok(staging.cx.pool.map(files, count).await?.into_iter().sum())
}
