//! The keys that silver serves in an older version, because their newest is in quarantine.
//!
//! Comparing silver with its quarantine cannot tell: a re-send that outranks a quarantined row leaves
//! no trace in silver. So the quarantined rows that no valid row outranks are kept beside the table,
//! by key and order alone, each with whether silver has its key. Once outranked, a row stays so until
//! the next full tick, which starts the list afresh.

mod suspects;
mod view;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{concat_batches, take_record_batch};
use futures::TryStreamExt;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use ticklake_core::layout::Layer;
use ticklake_tables::DataFile;

use self::suspects::Suspects;
pub(crate) use self::view::named;
use super::SilverTable;
use super::inputs::Reader;
use super::ranks::Ranks;
use super::table::Extent;
use crate::compact::read_as;
use crate::{Result, pool};

/// Whether silver has a row for the key. The quarantine's files lack it, so there it reads as null.
const SERVED: &str = "_metadata_served";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stale {
    pub keys: u64,
    /// In the silver table's state folder. Each is sorted by key, and no two share one.
    pub files: Vec<DataFile>,
}

/// What an update of a silver table did.
pub(super) struct Change<'a> {
    pub extent: Extent,
    /// The bronze files that it read.
    pub files: &'a [DataFile],
    /// The files that it adds to the quarantine.
    pub quarantined: &'a [DataFile],
}

/// `table` has its new index, and its stale keys from before.
pub(super) async fn update(
    reader: &Reader,
    table: &SilverTable,
    change: Change<'_>,
) -> Result<Stale> {
    let known = match change.extent {
        Extent::Increment => table.stale.clone(),
        Extent::Snapshot | Extent::Rebuild => Stale::default(),
    };
    let has_none = known.files.is_empty() && change.quarantined.is_empty();
    if has_none || change.files.is_empty() || reader.shape.keys.is_empty() {
        return Ok(known);
    }
    let cx = &reader.staging.cx;
    let ranks = Arc::new(Ranks::new(reader, SERVED)?);
    let reader =
        Reader::passive(&reader.staging, &reader.shape, &reader.table, reader.from.as_ref());
    let mut stale = Stale::default();
    let mut review = async |rows: RecordBatch, stored: Option<&DataFile>| {
        let mut suspects = Suspects::new(&ranks, rows)?;
        suspects.review(&reader, table.index.as_ref(), &change).await?;
        stale.keys += suspects.served();
        let file = match stored.filter(|_| suspects.is_unchanged()) {
            Some(stored) => Some(stored.clone()),
            None => pool::spawn(cx, move || suspects.store()).await?,
        };
        stale.files.extend(file);
        Ok::<_, crate::Error>(())
    };
    if change.quarantined.is_empty() {
        for file in &known.files {
            let job = ranks.clone();
            let listed = file.clone();
            let rows = pool::spawn(cx, move || read(&job, &job.merger.state_folder, &listed));
            review(rows.await?, Some(file)).await?;
        }
        return Ok(stale);
    }
    let listed: HashSet<_> = known.files.iter().map(|file| file.path.clone()).collect();
    let job = ranks.clone();
    let quarantine = reader.folder(Layer::Quarantine);
    let either = move |file: DataFile| {
        let folder =
            if listed.contains(&file.path) { &job.merger.state_folder } else { &quarantine };
        Ok(vec![read(&job, folder, &file)?])
    };
    let mut parts = ranks.parts([&known.files, change.quarantined].concat(), either).await?;
    while let Some(part) = parts.try_next().await? {
        let rows = concat_batches(&ranks.schema, &part.incoming)?;
        review(take_record_batch(&rows, &ranks.winners(&rows)?)?, None).await?;
    }
    Ok(stale)
}

fn read(ranks: &Ranks, folder: &Path, file: &DataFile) -> Result<RecordBatch> {
    let file = ranks.merger.staging.fetch(folder, file)?;
    let columns = ranks.schema.fields().iter().map(|field| read_as(&file, field, None));
    Ok(RecordBatch::try_new(ranks.schema.clone(), columns.collect::<Result<_>>()?)?)
}
