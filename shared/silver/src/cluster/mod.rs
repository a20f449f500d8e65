//! Hands the rebuild of a table, or of its history, to a cluster.
//!
//! The functions here return `None` where the caller has to do the work itself. `work` has what the
//! cluster's machines do.

mod work;

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ticklake_context::Result;
use ticklake_core::model::table_id::Layer;
use ticklake_core::{Stage, TableName, TickId};
use ticklake_jobs::is_large;
use ticklake_state::BronzeTableState;
use ticklake_tables::{Commit, DataFile};

pub use self::work::work_of;
use crate::history::Replay;
use crate::inputs::{BronzeReader, Findings};
use crate::segments::by_range::{self, Key, MergedRanges};
use crate::segments::{Delivery, SegmentedTable, TakenIn};
use crate::update::{TableUpdate, WriteMode};

/// Each range ends in a file that is not full, so it should have several that are.
const FILES_PER_RANGE: usize = 4;
/// The scheduler keeps a note for each pair of a reading and a merging task.
const MAX_RANGES: usize = 512;
const SAMPLED_FILES_PER_RANGE: usize = 2;
const SAMPLED_KEYS_PER_RANGE: usize = 64;

#[derive(Serialize, Deserialize)]
struct Order {
    definition: u64,
    table: TableName,
    bronze: BronzeTableState,
    /// Of the compiled contract, which every machine must arrive at.
    fingerprint: String,
    /// Rows of earlier ticks are passed over.
    from: Option<TickId>,
    /// Where it is the table's history that is made.
    history: Option<Replay>,
    task: Task,
}

#[derive(Serialize, Deserialize)]
enum Task {
    /// For a table without a key.
    Append,
    Sample {
        every: usize,
    },
    Merge {
        bounds: Vec<Key>,
        rows_per_range: usize,
    },
}

/// The files of a table without a key.
pub(crate) async fn append(
    update: &TableUpdate<'_>,
    reader: &BronzeReader,
    files: &[DataFile],
) -> Result<Option<Vec<DataFile>>> {
    if update.mode != WriteMode::Rebuild || !is_large(update.cx(), files) {
        return Ok(None);
    }
    let sender = Sender { update, reader, history: None };
    let results = sender.send::<(Vec<DataFile>, Findings)>(Task::Append, files).await?;
    let Some(results) = results else { return Ok(None) };
    let mut all = Vec::new();
    for (written, findings) in results {
        update.staging.adopt(&reader.folder(Layer::Silver), &written);
        reader.add_findings(findings);
        all.extend(written);
    }
    Ok(Some(all))
}

/// As [`crate::segments::take_in`], for a table that is made again.
pub(crate) async fn take_in(
    update: &TableUpdate<'_>,
    table: &Arc<SegmentedTable>,
    delivery: &Delivery,
    history: Option<&Replay>,
    commit: &mut Commit,
) -> Result<Option<TakenIn>> {
    if delivery.records_changes || !is_large(update.cx(), &delivery.files) {
        return Ok(None);
    }
    let sender = Sender { update, reader: &delivery.reader, history };
    let rows = delivery.rows();
    let ranges = (rows / (FILES_PER_RANGE * table.sizes().file_rows)).clamp(1, MAX_RANGES);
    let bounds = sender.find_bounds(&delivery.files, ranges).await?;
    let task = Task::Merge { rows_per_range: rows / (bounds.len() + 1), bounds };
    let results = sender.send::<(MergedRanges, Vec<Findings>)>(task, &delivery.files).await?;
    let Some(results) = results else { return Ok(None) };
    let (merged, findings): (Vec<_>, Vec<_>) = results.into_iter().unzip();
    findings.into_iter().flatten().for_each(|findings| delivery.reader.add_findings(findings));
    update.cx().settings.observer.advance(rows as u64);
    by_range::commit(table, merged, commit).await.map(Some)
}

struct Sender<'a> {
    update: &'a TableUpdate<'a>,
    reader: &'a BronzeReader,
    history: Option<&'a Replay>,
}

impl Sender<'_> {
    /// Any bounds give the same rows. Good ones give tasks of one size.
    async fn find_bounds(&self, files: &[DataFile], ranges: usize) -> Result<Vec<Key>> {
        if ranges == 1 {
            return Ok(Vec::new());
        }
        let files = evenly_by_rows(files, SAMPLED_FILES_PER_RANGE * ranges);
        let rows: usize = files.iter().map(|file| file.rows as usize).sum();
        let every = (rows / (SAMPLED_KEYS_PER_RANGE * ranges)).max(1);
        let sampled = self.send::<Vec<Key>>(Task::Sample { every }, &files).await?;
        Ok(by_range::bounds(sampled.unwrap_or_default().concat(), ranges))
    }

    async fn send<T: DeserializeOwned>(
        &self,
        task: Task,
        files: &[DataFile],
    ) -> Result<Option<Vec<T>>> {
        let update = self.update;
        let order = Order {
            definition: update.upstream.bronze.done.progress.definition,
            table: update.name().clone(),
            bronze: update.bronze.clone(),
            fingerprint: update.compiled.fingerprint.clone(),
            from: self.reader.from.clone(),
            history: self.history.cloned(),
            task,
        };
        let files = [(update.name().to_string(), files.to_vec())].into();
        ticklake_jobs::run(update.staging, Stage::Silver, &order, files).await
    }
}

/// About `count` of the files, in which a large one is likelier than a small one.
fn evenly_by_rows(files: &[DataFile], count: usize) -> Vec<DataFile> {
    let stride = (files.iter().map(|file| file.rows).sum::<u64>() / count as u64).max(1);
    let mut rows = 0;
    let crosses_a_stride = |file: &&DataFile| {
        let before = rows / stride;
        rows += file.rows;
        rows / stride > before
    };
    files.iter().filter(crosses_a_stride).cloned().collect()
}
