//! Housekeeping: merges small files, writes checkpoints, and removes what nothing needs any more.

mod damage;
mod expire;
pub(crate) mod vacuum;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use ticklake_core::ticks::replay;

use chrono::{DateTime, TimeDelta, Utc};
use object_store::ObjectMeta;
use serde::Serialize;
use ticklake_context::{Context, Result};
use ticklake_core::Stage;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::store::directory;
use ticklake_journal::{JournalHead, StageState, read_done, read_entry};
use ticklake_state::compact::CompactionMode;
use ticklake_state::{GoldState, SilverState, with_indirect_inputs};

use self::vacuum::{Garbage, Keep, pinned_files};

/// After this long, a file that is staged and not claimed is taken for a dead worker's.
const STAGING_LIFETIME: TimeDelta = TimeDelta::days(1);

#[derive(Clone, Copy, Debug)]
pub struct MaintainOptions {
    /// How long a version stays readable after it was replaced.
    pub keep: TimeDelta,
    /// Otherwise nothing is deleted, and the report says what would be.
    pub delete: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Amount {
    pub files: u64,
    pub bytes: u64,
}

impl Amount {
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a ObjectMeta>) -> Self {
        let mut amount = Self::default();
        amount.add(objects);
        amount
    }

    fn add<'a>(&mut self, objects: impl IntoIterator<Item = &'a ObjectMeta>) {
        for object in objects {
            self.files += 1;
            self.bytes += object.size;
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Maintained {
    /// The small files that were merged into others.
    pub merged_files: u64,
    pub checkpoints: u64,
    /// Of old versions, and staged but never claimed.
    pub data_files: Amount,
    pub log_files: Amount,
    pub zips: Amount,
    /// For each table with a file that is missing or zeroed, the first. Such a table is left alone.
    pub damaged: BTreeMap<TableId, String>,
}

pub(crate) async fn maintain(cx: &Context, options: MaintainOptions) -> Result<Maintained> {
    let mut report = Maintained::default();
    if options.delete && directory::check_room(cx.lake()).await.is_err() {
        report.data_files = Box::pin(make_room(cx, options)).await?;
    }
    report.merged_files = merge_small_files(cx).await?;
    report.damaged = damage::find(cx).await?;
    ticklake_core::store::damage::write(cx.lake(), &cx.scope, report.damaged.clone()).await?;
    let is_whole = |table: &TableId| !report.damaged.contains_key(table);
    let abandoned_after = options.keep.min(STAGING_LIFETIME);
    let mut garbage = find_garbage(cx, options, &is_whole).await?;
    if options.delete && fence_abandoned_files(cx, &garbage, abandoned_after).await? {
        garbage = find_garbage(cx, options, &is_whole).await?;
    }
    for of_stage in &garbage {
        report.checkpoints += of_stage.checkpoint(cx).await?;
        report.data_files.add(&of_stage.files);
        report.log_files.add(&of_stage.log_files);
        if options.delete {
            of_stage.remove(cx).await?;
        }
    }

    let definition = cx.current_definition().await?;
    let mut expired = expire::zips(cx, &definition).await?;
    if !report.damaged.is_empty() {
        // A repair needs them.
        expired.clear();
    }
    if options.delete {
        for zip in &expired {
            replay::note_expiry(cx.lake(), &cx.scope, &zip.location).await?;
        }
    }
    let zips = [expired, expire::uploads(cx).await?].concat();
    report.zips.add(&zips);
    if options.delete {
        vacuum::delete_shared_copies(cx).await?;
        cx.lake().delete_all(zips.into_iter().map(|zip| zip.location).collect()).await?;
        directory::remove_partial_files(
            cx.lake(),
            &cx.scope,
            abandoned_after.to_std().unwrap_or_default(),
        )?;
    }
    Ok(report)
}

/// On a full disk: deletes what can go without anything being written first.
async fn make_room(cx: &Context, options: MaintainOptions) -> Result<Amount> {
    let abandoned_after = options.keep.min(STAGING_LIFETIME).to_std().unwrap_or_default();
    directory::remove_partial_files(cx.lake(), &cx.scope, abandoned_after)?;
    let damaged = damage::find(cx).await?;
    let garbage = find_garbage(cx, options, &|table| !damaged.contains_key(table)).await?;
    let files = garbage.iter().flat_map(|of_stage| &of_stage.files);
    cx.lake().delete_all(files.clone().map(|file| file.location.clone()).collect()).await?;
    Ok(Amount::of(files))
}

/// Merges small files, and has the later stages let go of the ones that were replaced.
async fn merge_small_files(cx: &Context) -> Result<u64> {
    let bronze = ticklake_bronze::recover_head(cx).await?;
    let mut merged = ticklake_bronze::merge_small_files(cx, &bronze, CompactionMode::All).await?;
    let Some(silver) = own_silver(cx).await? else { return Ok(merged) };
    let bronze = ticklake_bronze::recover_head(cx).await?;
    if silver.done.progress.through < bronze.done.number {
        ticklake_silver::run(cx).await?;
    }
    // A batch that only merged files does not wake silver, whose `why` reads the one before.
    if ticklake_silver::recover_head(cx).await?.done.progress.through < bronze.done.number {
        ticklake_bronze::claim_empty_batch(cx, &bronze, true).await?;
        ticklake_silver::run(cx).await?;
    }
    merged += ticklake_silver::merge_small_files(cx).await?;
    ticklake_gold::run(cx).await?;
    Ok(merged)
}

/// `None` where ticklake's silver has never run, and so needs nothing of bronze's past.
async fn own_silver(cx: &Context) -> Result<Option<JournalHead<SilverState>>> {
    let silver = ticklake_silver::recover_head(cx).await?;
    Ok((silver.done.number > 0 && !cx.settings.external_silver).then_some(silver))
}

/// Files that were staged for a stage's next entry may be a live worker's, however old they look.
/// Taking that entry with no change makes sure that they can never be claimed, and so can go.
/// Returns whether any entry was taken.
async fn fence_abandoned_files(
    cx: &Context,
    garbage: &[Garbage; 3],
    age: TimeDelta,
) -> Result<bool> {
    let abandoned_by = cx.now() - age;
    let mut fenced = false;
    for (stage, of_stage) in Stage::ALL.into_iter().zip(garbage) {
        if !of_stage.undecided.iter().any(|file| file.last_modified <= abandoned_by) {
            continue;
        }
        match stage {
            Stage::Bronze => {
                let head = ticklake_bronze::recover_head(cx).await?;
                ticklake_bronze::claim_empty_batch(cx, &head, false).await?
            }
            Stage::Silver => ticklake_silver::claim_empty_entry(cx).await?,
            Stage::Gold => ticklake_gold::claim_empty_entry(cx).await?,
        }
        fenced = true;
    }
    if fenced && own_silver(cx).await?.is_some() {
        Box::pin(ticklake_silver::run(cx)).await?;
        Box::pin(ticklake_gold::run(cx)).await?;
    }
    Ok(fenced)
}

/// Of bronze, silver and gold.
async fn find_garbage(
    cx: &Context,
    options: MaintainOptions,
    only: &(dyn Fn(&TableId) -> bool + Sync),
) -> Result<[Garbage; 3]> {
    let readable_since = cx.now() - options.keep;
    // Later stages are read first, so that each needs no less than is kept for it.
    let gold = ticklake_gold::recover_head(cx).await?;
    let silver = ticklake_silver::recover_head(cx).await?;
    let bronze = ticklake_bronze::recover_head(cx).await?;

    // A stage keeps the entry that stood then, or an earlier one that the next stage still reads.
    let mut bronze_floor = entry_at(cx, &bronze, readable_since).await?;
    let mut silver_floor = entry_at(cx, &silver, readable_since).await?;
    let gold_floor = entry_at(cx, &gold, readable_since).await?;
    if !cx.settings.external_silver {
        if silver.done.number > 0 {
            bronze_floor = bronze_floor.min(silver.done.progress.through);
        }
        if gold.done.number > 0 {
            silver_floor = silver_floor.min(gold.state().silver_entry);
        }
    }

    let staged_after = cx.now() - options.keep.min(STAGING_LIFETIME);
    let pinned = &pinned_files(cx).await?;
    let keep = |floor, versions| Keep { floor, versions, pinned, staged_after, only };
    Ok([
        Garbage::find(cx, &bronze, keep(bronze_floor, read_by_failing(cx, &silver).await?)).await?,
        Garbage::find(cx, &silver, keep(silver_floor, read_by_gold(cx, &gold).await?)).await?,
        Garbage::find(cx, &gold, keep(gold_floor, BTreeMap::new())).await?,
    ])
}

/// The newest entry that had been claimed by `time`.
async fn entry_at<S: StageState>(
    cx: &Context,
    head: &JournalHead<S>,
    time: DateTime<Utc>,
) -> Result<u64> {
    if head.entry.claimed_at <= time {
        return Ok(head.done.number);
    }
    let mut low = 0;
    let mut high = head.done.number;
    while low + 1 < high {
        let middle = low.midpoint(high);
        if read_entry::<S>(cx, middle).await?.claimed_at <= time {
            low = middle
        } else {
            high = middle
        }
    }
    Ok(low)
}

/// The silver versions at which `why` runs gold's SQL again.
async fn read_by_gold(
    cx: &Context,
    gold: &JournalHead<GoldState>,
) -> Result<BTreeMap<TableId, BTreeSet<u64>>> {
    let definition = cx.definition(gold.done.progress.definition).await?;
    let defined =
        gold.state().tables.iter().filter(|(name, _)| definition.gold.contains_key(*name));
    let reads = defined.flat_map(|(_, state)| state.all_inputs().cloned()).collect();
    let mut versions_read: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (table, version) in
        with_indirect_inputs(cx, reads).await?.into_iter().flat_map(|inputs| inputs.silver)
    {
        versions_read.entry(table).or_default().insert(version);
    }
    Ok(versions_read)
}

/// The bronze versions from which `why` explains the silver tables that are failing.
async fn read_by_failing(
    cx: &Context,
    silver: &JournalHead<SilverState>,
) -> Result<BTreeMap<TableId, BTreeSet<u64>>> {
    let mut versions_read = BTreeMap::new();
    for (name, failure) in
        silver.done.progress.failures.iter().filter(|(_, failure)| failure.since > 1)
    {
        let table = Layer::Bronze.table(name);
        let last = failure.since - 1;
        let version = read_done(cx, Stage::Bronze, last).await?.versions.get(&table).copied();
        versions_read.extend(version.map(|version| (table, BTreeSet::from([version]))));
    }
    Ok(versions_read)
}
