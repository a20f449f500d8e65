//! The keys that a full tick lost to quarantine.
//!
//! Say that silver has key 7, and a snapshot sends it with a value that fails a rule. The snapshot
//! supersedes the old row and the new one is set aside, so the key is gone although its source has
//! it. It counts as lost until a valid row brings it back, or a snapshot no longer has it.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use ticklake_context::{Result, unless_damaged};
use ticklake_state::{LostKeys, SilverTableState, StaleKeys};
use ticklake_tables::DataFile;

use super::read_ranks;
use super::suspects::Suspects;
use crate::inputs::BronzeReader;
use crate::ranks::Ranks;
use crate::update::TableUpdate;

/// `before` is the table as it was, and `stale` has its quarantined keys as they are now.
pub(crate) async fn update(
    update: &TableUpdate<'_>,
    reader: &BronzeReader,
    before: &SilverTableState,
    stale: &StaleKeys,
) -> Result<LostKeys> {
    let compiled = &update.compiled;
    let has_new_snapshot = before.newest_full != update.bronze.newest_full
        && before.fingerprint == compiled.fingerprint;
    if stale.files.is_empty() || (before.lost.files.is_empty() && !has_new_snapshot) {
        return Ok(LostKeys::default());
    }
    if stale.files == before.stale.files {
        return Ok(before.lost.clone());
    }
    let ranks = Arc::new(Ranks::new(reader, StaleKeys::SERVED)?);
    let keeps_types =
        |at: usize| before.schema.0.fields()[..].contains(&compiled.schema.fields()[at]);
    if !compiled.tombstone_columns().into_iter().all(keeps_types) {
        return Ok(LostKeys::default());
    }
    let old_index = before.index.as_ref().filter(|_| has_new_snapshot);
    // A rebuild must get past damage in what it replaces.
    let found = unless_damaged(find(&ranks, &before.lost, old_index, stale).await)?;
    Ok(found.unwrap_or_default())
}

/// Of the quarantined keys that silver lacks, those that were lost already or are in `old_index`.
async fn find(
    ranks: &Arc<Ranks>,
    before: &LostKeys,
    old_index: Option<&DataFile>,
    stale: &StaleKeys,
) -> Result<LostKeys> {
    let mut lost_before = HashSet::new();
    for file in &before.files {
        let keys = ranks.keys(read(ranks, file).await?.columns())?;
        lost_before.extend(keys.iter().map(|key| key.owned()));
    }
    let mut files = Vec::new();
    for file in &stale.files {
        let listed = read(ranks, file).await?;
        let absent = filter_record_batch(&listed, &not(Ranks::flags(&listed))?)?;
        let keys = ranks.keys(absent.columns())?;
        let were_served = Suspects::served_by(ranks, absent.clone(), old_index).await?;
        let is_lost = keys
            .iter()
            .zip(were_served)
            .map(|(key, was_served)| was_served || lost_before.contains(&key.owned()));
        let lost = filter_record_batch(&absent, &BooleanArray::from(Vec::from_iter(is_lost)))?;
        if lost.num_rows() > 0 {
            let table = ranks.table.clone();
            let store = move || table.staging.put_batch(&table.state_folder, &lost);
            files.push(ranks.table.staging.cx.pool.spawn(store).await?.without_stats());
        }
    }
    Ok(LostKeys { files })
}

async fn read(ranks: &Arc<Ranks>, file: &DataFile) -> Result<RecordBatch> {
    let job = ranks.clone();
    let file = file.clone();
    ranks
        .table
        .staging
        .cx
        .pool
        .spawn(move || read_ranks(&job, &job.table.state_folder, &file))
        .await
}
