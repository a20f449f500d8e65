//! The keys that a full tick lost to quarantine.
//!
//! Say that silver has key 7, and a snapshot sends it with a value that fails a rule. The snapshot
//! supersedes the old row and the new one is set aside, so the key is gone although its source has
//! it. It counts as lost until a valid row brings it back, or a snapshot no longer has it.

use crate::inputs::Quarantining;
use std::collections::HashSet;
use std::sync::Arc;
use ticklake_state::tick_range;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use ticklake_context::{Result, unless_damaged};
use ticklake_state::{Indexes, LostKeys, SilverTableState, StaleKeys};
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
    let has_new_snapshot = before.newest_full != update.bronze.newest_full;
    if stale.files.is_empty() || (before.lost.files.is_empty() && !has_new_snapshot) {
        return Ok(LostKeys::default());
    }
    if stale.files == before.stale.files {
        return Ok(before.lost.clone());
    }
    let keeps_type =
        |at: usize| before.schema.0.fields()[..].contains(&compiled.schema.fields()[at]);
    let keeps_types = compiled.tombstone_columns().into_iter().all(keeps_type);
    let mut past = Past {
        lost: if keeps_types { &before.lost.files } else { &[] },
        indexes: Indexes::default(),
        unseen: Vec::new(),
        reader: BronzeReader::new(
            update.staging,
            compiled,
            update.name(),
            None,
            Quarantining::Nothing,
        ),
    };
    if has_new_snapshot {
        let full = update.bronze.newest_full.as_ref();
        let was_current = keeps_types
            && before.fingerprint == compiled.fingerprint
            && before.newest_tick.as_ref() < full;
        if was_current {
            past.indexes = before.indexes.clone();
        }
        let seen = before.newest_tick.as_ref().filter(|_| was_current);
        past.unseen = update.upstream.all_files(update.cx(), update.name(), None).await?;
        past.unseen.retain(|file| {
            tick_range(file).is_none_or(|(first, last)| Some(&first) < full && Some(&last) > seen)
        });
    }
    let ranks = Arc::new(Ranks::new(reader, StaleKeys::SERVED)?);
    // A rebuild must get past damage in what it replaces.
    Ok(unless_damaged(find(&ranks, &past, stale).await)?.unwrap_or_default())
}

/// Where a key shows that the table had before its newest full tick.
struct Past<'a> {
    lost: &'a [DataFile],
    /// Silver's, from before that tick.
    indexes: Indexes,
    /// Bronze's files from before that tick, which those do not reflect.
    unseen: Vec<DataFile>,
    reader: Arc<BronzeReader>,
}

/// Of the quarantined keys that silver lacks, those that it had in the `past`.
async fn find(ranks: &Arc<Ranks>, past: &Past<'_>, stale: &StaleKeys) -> Result<LostKeys> {
    let mut lost_before = HashSet::new();
    for file in past.lost {
        let keys = ranks.keys(read(ranks, file).await?.columns())?;
        lost_before.extend(keys.iter().map(|key| key.owned()));
    }
    let mut files = Vec::new();
    for file in &stale.files {
        let listed = read(ranks, file).await?;
        let absent = filter_record_batch(&listed, &not(Ranks::flags(&listed))?)?;
        if absent.num_rows() == 0 {
            continue;
        }
        let keys = ranks.keys(absent.columns())?;
        let were_served =
            Suspects::served_by(ranks, absent.clone(), &past.indexes, &past.reader, &past.unseen)
                .await?;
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
