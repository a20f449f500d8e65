//! The keys that silver serves in an older version, because their newest is in quarantine.
//!
//! Say that key 7 arrives valid, and then with a newer watermark and a value that fails a rule. Silver
//! goes on showing the first row, and key 7 is *stale* until a valid row outranks the second.
//!
//! Comparing silver with its quarantine cannot tell: a re-send that outranks a quarantined row leaves
//! no trace in silver. So the quarantined rows that no valid row outranks are listed beside the table,
//! by key and order alone, each with whether silver has its key. Once outranked, a row stays so until
//! the next full tick, which starts the list afresh.

pub(crate) mod lost;
mod suspects;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{concat_batches, take_record_batch};
use futures::TryStreamExt;
use object_store::path::Path;
use ticklake_context::Result;
use ticklake_core::model::table_id::Layer;
use ticklake_state::{Indexes, SilverTableState, StaleKeys, read_as};
use ticklake_tables::DataFile;

use self::suspects::Suspects;
use crate::inputs::BronzeReader;
use crate::ranks::Ranks;
use crate::update::WriteMode;

/// `table` has its new indexes, and its stale keys from before. Its update read `bronze_files`, and
/// adds `quarantined` to the quarantine.
pub(crate) async fn update(
    reader: &BronzeReader,
    table: &SilverTableState,
    mode: WriteMode,
    bronze_files: &[DataFile],
    quarantined: &[DataFile],
) -> Result<StaleKeys> {
    let before = match mode {
        WriteMode::Increment => table.stale.clone(),
        WriteMode::Snapshot | WriteMode::Rebuild => StaleKeys::default(),
    };
    let has_no_suspects = before.files.is_empty() && quarantined.is_empty();
    if has_no_suspects || bronze_files.is_empty() || reader.compiled.keys.is_empty() {
        return Ok(before);
    }
    let mut review = Review {
        ranks: Arc::new(Ranks::new(reader, StaleKeys::SERVED)?),
        reader: reader.without_quarantining(),
        indexes: &table.indexes,
        mode,
        bronze_files,
        result: StaleKeys::default(),
    };
    if quarantined.is_empty() {
        review.review_list(&before.files).await?;
    } else {
        review.review_list_with(&before.files, quarantined).await?;
    }
    Ok(review.result)
}

/// Holds the listed rows against one update of the table.
struct Review<'a> {
    ranks: Arc<Ranks>,
    reader: Arc<BronzeReader>,
    indexes: &'a Indexes,
    mode: WriteMode,
    bronze_files: &'a [DataFile],
    result: StaleKeys,
}

impl Review<'_> {
    /// With no new suspect, the list's files are reviewed one by one, and an unchanged one stays.
    async fn review_list(&mut self, list: &[DataFile]) -> Result<()> {
        for file in list {
            let ranks = self.ranks.clone();
            let listed = file.clone();
            let read = move || read_ranks(&ranks, &ranks.table.state_folder, &listed);
            let rows = self.reader.staging.cx.pool.spawn(read).await?;
            self.review(rows, Some(file)).await?;
        }
        Ok(())
    }

    /// New suspects are sorted in with the listed ones, and only the best of each key is kept.
    async fn review_list_with(
        &mut self,
        list: &[DataFile],
        quarantined: &[DataFile],
    ) -> Result<()> {
        let listed: HashSet<_> = list.iter().map(|file| file.path.clone()).collect();
        let ranks = self.ranks.clone();
        let quarantine = self.reader.folder(Layer::Quarantine);
        let read = move |file: DataFile| {
            let folder =
                if listed.contains(&file.path) { &ranks.table.state_folder } else { &quarantine };
            Ok(vec![read_ranks(&ranks, folder, &file)?])
        };
        let mut parts = self.ranks.sorted_parts([list, quarantined].concat(), read).await?;
        while let Some(part) = parts.try_next().await? {
            let rows = concat_batches(&self.ranks.schema, &part.incoming)?;
            let best = take_record_batch(&rows, &self.ranks.winners(&rows)?)?;
            self.review(best, None).await?;
        }
        Ok(())
    }

    /// `stored` is the file that has just these rows, if there is one.
    async fn review(&mut self, rows: RecordBatch, stored: Option<&DataFile>) -> Result<()> {
        let mut suspects = Suspects::new(&self.ranks, rows)?;
        suspects.review(&self.reader, self.indexes, self.mode, self.bronze_files).await?;
        self.result.keys += suspects.served();
        let file = match stored {
            Some(stored) if suspects.is_unchanged() => Some(stored.clone()),
            _ => self.reader.staging.cx.pool.spawn(move || suspects.store()).await?,
        };
        self.result.files.extend(file);
        Ok(())
    }
}

/// The quarantine's files lack the flag, so there it reads as null: not known yet.
fn read_ranks(ranks: &Ranks, folder: &Path, file: &DataFile) -> Result<RecordBatch> {
    let file = ranks.table.staging.fetch(folder, file)?;
    let columns = ranks.schema.fields().iter().map(|field| read_as(&file, field, None));
    Ok(RecordBatch::try_new(ranks.schema.clone(), columns.collect::<Result<_>>()?)?)
}
