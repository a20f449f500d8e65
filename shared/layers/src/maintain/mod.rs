//! Housekeeping: merges small files, writes checkpoints, and removes what nothing needs any more.

mod expire;
pub(crate) mod vacuum;

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use object_store::ObjectMeta;
use serde::Serialize;
use ticklake_core::layout::{Layer, TableId};
use ticklake_core::{Scope, Stage, directory};

use self::vacuum::{Garbage, Keep};
use crate::bronze::{self, BronzeBody};
use crate::compact::Zeal;
use crate::engine::Context;
use crate::gold::{self, GoldBody};
use crate::journal::{self, Body, Position};
use crate::silver::{self, SilverBody};
use crate::{Engine, Result, lineage};

/// After this long, a file that is staged and not claimed is taken for a dead worker's.
const STAGING_LIFETIME: TimeDelta = TimeDelta::days(1);

#[derive(Clone, Copy, Debug)]
pub struct Upkeep {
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
            self.files = self.files + 1;
            self.bytes = self.bytes + object.size;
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
}

impl Engine {
    /// Safe beside workers and beside itself, and to stop at any point.
    pub async fn maintain(&self, scope: &Scope, upkeep: Upkeep) -> Result<Maintained> {
        self.unless_offboarded(scope, Box::pin(maintain(&self.context(scope), upkeep))).await
    }
}

async fn maintain(cx: &Context, upkeep: Upkeep) -> Result<Maintained> {
    let mut report = Maintained { merged_files: tidy(cx).await?, ..Maintained::default() };
    let mut garbage = find(cx, upkeep).await?;
    let stale = cx.services.clock.now() - upkeep.keep.min(STAGING_LIFETIME);
    let mut fenced = false;
    for (stage, found) in Stage::ALL.into_iter().zip(&garbage) {
        if upkeep.delete && found.undecided.iter().any(|file| file.last_modified <= stale) {
            fence(cx, stage).await?;
            fenced = true;
        }
    }
    if fenced {
        follow(cx).await?;
        garbage = find(cx, upkeep).await?;
    }
    for found in &garbage {
        report.checkpoints += found.checkpoint(cx).await?;
        report.data_files.add(&found.files);
        report.log_files.add(&found.log_files);
        if upkeep.delete {
            found.remove(cx).await?;
        }
    }
    let definition = cx.definition(cx.current_definition().await?).await?;
    let zips = [expire::zips(cx, &definition).await?, expire::uploads(cx).await?].concat();
    report.zips.add(&zips);
    if upkeep.delete {
        cx.lake().delete_all(zips.into_iter().map(|zip| zip.location).collect()).await?;
        let age = upkeep.keep.min(STAGING_LIFETIME).to_std().unwrap_or_default();
        directory::remove_partial_files(cx.lake(), &cx.scope, age)?;
    }
    Ok(report)
}

/// Merges small files, and has the later stages let go of the ones that were replaced.
async fn tidy(cx: &Context) -> Result<u64> {
    let mut merged = bronze::compact(cx, &Position::settle(cx).await?, Zeal::All).await?;
    if let Some(silver) = own_silver(cx).await? {
        let bronze = Position::<BronzeBody>::settle(cx).await?;
        if silver.done.progress.through < bronze.done.number {
            silver::run(cx).await?;
        }
        // A batch that only merged files does not wake silver, whose `why` reads the one before.
        if Position::<SilverBody>::settle(cx).await?.done.progress.through < bronze.done.number {
            bronze::pass(cx, &bronze, true).await?;
            silver::run(cx).await?;
        }
        merged += silver::upkeep::merge_small(cx).await?;
        gold::run(cx).await?;
    }
    Ok(merged)
}

/// `None` where ticklake's silver has never run, and so needs nothing of bronze's past.
async fn own_silver(cx: &Context) -> Result<Option<Position<SilverBody>>> {
    let silver = Position::<SilverBody>::settle(cx).await?;
    Ok((silver.done.number > 0 && !cx.settings.external_silver).then_some(silver))
}

/// Brings silver and gold up to bronze.
pub(crate) async fn follow(cx: &Context) -> Result<()> {
    if own_silver(cx).await?.is_some() {
        Box::pin(silver::run(cx)).await?;
        Box::pin(gold::run(cx)).await?;
    }
    Ok(())
}

/// Takes the next entry with no change, so that whatever was staged for it can never be claimed.
/// Losing the race has the same effect.
async fn fence(cx: &Context, stage: Stage) -> Result<()> {
    match stage {
        Stage::Bronze => bronze::pass(cx, &Position::settle(cx).await?, false).await,
        Stage::Silver => silver::upkeep::pass(cx).await,
        Stage::Gold => gold::upkeep::pass(cx).await,
    }
}

/// For each stage. Later stages are read first, so that each needs no less than is kept for it.
async fn find(cx: &Context, upkeep: Upkeep) -> Result<[Garbage; 3]> {
    let since = cx.services.clock.now() - upkeep.keep;
    let gold = Position::<GoldBody>::settle(cx).await?;
    let silver = Position::<SilverBody>::settle(cx).await?;
    let bronze = Position::<BronzeBody>::settle(cx).await?;
    let needed_by = |follower: u64, reads: u64| {
        if follower == 0 || cx.settings.external_silver { u64::MAX } else { reads }
    };
    let staged_after = cx.services.clock.now() - upkeep.keep.min(STAGING_LIFETIME);
    let keep = |floor, pins| Keep { floor, pins, staged_after, only: &|_| true };
    let of_bronze = standing_at(cx, &bronze, since).await?;
    let of_bronze = of_bronze.min(needed_by(silver.done.number, silver.done.progress.through));
    let of_silver = standing_at(cx, &silver, since).await?;
    let of_silver = of_silver.min(needed_by(gold.done.number, gold.body().silver_entry));
    let of_gold = standing_at(cx, &gold, since).await?;
    Ok([
        Garbage::find(cx, &bronze, keep(of_bronze, read_by_failing(cx, &silver).await?)).await?,
        Garbage::find(cx, &silver, keep(of_silver, read_by_gold(cx, &gold).await?)).await?,
        Garbage::find(cx, &gold, keep(of_gold, BTreeMap::new())).await?,
    ])
}

/// The newest entry that had been claimed by `time`.
async fn standing_at<B: Body>(
    cx: &Context,
    head: &Position<B>,
    time: DateTime<Utc>,
) -> Result<u64> {
    if head.entry.claimed_at <= time {
        return Ok(head.done.number);
    }
    let mut low = 0;
    let mut high = head.done.number;
    while low + 1 < high {
        let middle = low.midpoint(high);
        if journal::read::<B>(cx, middle).await?.claimed_at <= time {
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
    gold: &Position<GoldBody>,
) -> Result<BTreeMap<TableId, BTreeSet<u64>>> {
    let definition = cx.definition(gold.done.progress.definition).await?;
    let defined = gold.body().tables.iter().filter(|(name, _)| definition.gold.contains_key(*name));
    let reads = defined.flat_map(|(_, state)| state.reads().cloned()).collect();
    let mut pins: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (table, version) in
        gold::with_indirect(cx, reads).await?.into_iter().flat_map(|read| read.silver)
    {
        pins.entry(table).or_default().insert(version);
    }
    Ok(pins)
}

/// The bronze versions from which `why` explains the silver tables that are failing.
async fn read_by_failing(
    cx: &Context,
    silver: &Position<SilverBody>,
) -> Result<BTreeMap<TableId, BTreeSet<u64>>> {
    let mut pins = BTreeMap::new();
    for (name, failure) in silver.done.progress.failures.iter().filter(|(_, it)| it.since > 1) {
        let table = Layer::Bronze.table(name);
        let last = failure.since - 1;
        let version = lineage::done(cx, Stage::Bronze, last).await?.versions.get(&table).copied();
        pins.extend(version.map(|version| (table, BTreeSet::from([version]))));
    }
    Ok(pins)
}
