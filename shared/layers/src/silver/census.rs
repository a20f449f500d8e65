//! Counts what silver would make of bronze files, and writes nothing.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::concat_batches;
use futures::TryStreamExt;
use ticklake_core::{TableName, TickId};
use ticklake_tables::DataFile;

use super::Shape;
use super::inputs::Reader;
use super::ranks::Ranks;
use crate::staging::Staging;
use crate::{Result, pool};

pub(crate) struct Census(Arc<Reader>);

impl Census {
    /// Of a table's rows from the tick `from` onward.
    pub fn new(
        staging: &Staging,
        shape: &Arc<Shape>,
        table: &TableName,
        from: Option<&TickId>,
    ) -> Self {
        Self(Reader::passive(staging, shape, table, from))
    }

    /// The rows that would not go to quarantine.
    pub async fn valid(&self, files: Vec<DataFile>) -> Result<u64> {
        self.count(files, true).await
    }

    /// The rows that the silver table would have.
    pub async fn live(&self, files: Vec<DataFile>) -> Result<u64> {
        if self.0.shape.keys.is_empty() {
            return self.count(files, false).await;
        }
        self.expect(&files);
        let ranks = Arc::new(Ranks::new(&self.0, "_metadata_deleted")?);
        let reader = self.0.clone();
        let job = ranks.clone();
        let read = move |file| {
            let mut batches = Vec::new();
            reader.read(&file, |rows, valid| {
                batches.push(job.cut_down(rows, &valid)?);
                Ok(())
            })?;
            Ok(batches)
        };
        let parts = ranks.parts(files, read).await?;
        let counts = pool::stream(&self.0.staging.cx, parts, move |part| {
            let rows = concat_batches(&ranks.schema, &part.incoming)?;
            let winners = ranks.winners(&rows)?;
            let deleted = rows.column(rows.num_columns() - 1).as_boolean();
            Ok(winners.values().iter().filter(|row| !deleted.value(**row as usize)).count() as u64)
        });
        Ok(counts.try_collect::<Vec<_>>().await?.into_iter().sum())
    }

    async fn count(&self, files: Vec<DataFile>, with_deletions: bool) -> Result<u64> {
        self.expect(&files);
        let reader = self.0.clone();
        let counts = pool::map(&self.0.staging.cx, files, move |file| {
            let mut count = 0;
            reader.read(&file, |rows, valid| {
                let counts = |row: &&u32| with_deletions || !rows.is_deleted(**row as usize);
                count += valid.values().iter().filter(counts).count() as u64;
                Ok(())
            })?;
            Ok(count)
        });
        Ok(counts.await?.into_iter().sum())
    }

    fn expect(&self, files: &[DataFile]) {
        let observer = &self.0.staging.cx.settings.observer;
        observer.expect("limits", files.iter().map(|file| file.rows).sum());
    }
}
