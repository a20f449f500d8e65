//! Erases a key: the one exception to append-only bronze.
//!
//! One batch takes the key's rows out of bronze and puts its hash on the list, and from then on no
//! worker loads such a row. All that follows needs only the list, so anyone can complete it: the
//! kept ZIPs, silver and gold, old versions, and the records that quote values.

mod downstream;
mod pins;
mod records;

use chrono::TimeDelta;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;
use ticklake_bronze::erased_keys::{self, EraseRequest, Found, FoundRows, ScrubMode};

use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use ticklake_bronze::erased_keys::{ErasedKeys, Erasure, KeyFilter, rows_with_keys};
use ticklake_context::{Context, Error, Result};
use ticklake_core::model::layout;
use ticklake_core::model::table_id::Layer;
use ticklake_core::ticks::archive::Entry;
use ticklake_core::{PinName, TableName};
use ticklake_definition::Definition;
use ticklake_journal::JournalHead;
use ticklake_state::BronzeState;
use ticklake_tickfile::{FileSlice, TickFile};

const ZIPS_AT_ONCE: usize = 2;
/// A ZIP's time is the store's, and is that of its upload's start.
const UPLOAD_SLACK: TimeDelta = TimeDelta::hours(1);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Erased {
    pub bronze_rows: u64,
    /// Those rows by table: the key's own, and each that references it.
    pub tables: Vec<FoundRows>,
    /// The kept ZIPs that have rows of the key, and those rows.
    pub zips: Vec<String>,
    pub zip_rows: u64,
    /// The data files of old versions that were deleted.
    pub old_files: u64,
    /// The pins whose rows it changes.
    pub pins: Vec<PinName>,
    /// ZIPs, or files in them, that were not searched: not readable Parquet, or without the key.
    pub unread: Vec<String>,
    /// Why the erasure is not complete: tables that cannot be made again, and unreadable files.
    pub blocked: Vec<String>,
}

/// An erasure as the audit trail shows it.
#[derive(Clone, Debug, Serialize)]
pub struct Audited {
    #[serde(flatten)]
    pub erasure: Erasure,
    pub completed_at: Option<DateTime<Utc>>,
}

/// It covers every erasure of the batch that it is kept under, and of earlier ones.
#[derive(Serialize, Deserialize)]
struct Completion {
    at: DateTime<Utc>,
    /// When the last search of the kept ZIPs began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    swept_at: Option<DateTime<Utc>>,
}

/// Looks for a key in Parquet files outside the lake.
pub struct KeySearch {
    cx: Context,
    filters: Vec<KeyFilter>,
    /// The table under its current name.
    pub table: TableName,
}

impl KeySearch {
    pub async fn rows_in(&self, parquet: std::fs::File) -> Result<u64> {
        let filters = self.filters.clone();
        let entry = Entry::loose(self.table.clone());
        let search =
            move || rows_with_keys(&TickFile::open(FileSlice::whole(parquet)?, entry)?, &filters);
        Ok(self.cx.pool.spawn(search).await?.len() as u64)
    }
}

/// What [`crate::Engine::erase`] would take out. It writes nothing.
pub async fn plan_erasure(cx: &Context, request: &EraseRequest) -> Result<(Erased, KeySearch)> {
    let found = erased_keys::find(cx, request).await?;
    let definition = cx.current_definition().await?;
    let in_zips = scrub_zips(cx, &definition, &found.list, ScrubMode::Count, None).await?;
    let names = found.list.all.iter().flat_map(|erasure| erasure.tables.clone());
    let tables = downstream::made_from(&names.collect());
    let mut list = found.list.as_ref().clone();
    for erasure in &mut list.all {
        let counted = found.tables.iter().find(|counted| counted.table == erasure.tables[0]);
        // It has no batch yet, and would come after every pin.
        (erasure.batch, erasure.bronze_rows) = (u64::MAX, counted.map_or(0, |it| it.rows));
    }
    let pins = pins::with_rows(cx, &list, &tables).await?;
    Ok(with_bronze(cx, &definition, found, Erased { pins, ..in_zips }))
}

/// See [`erased_keys::lift`]. What the erasure has yet to remove must not stay.
pub(crate) async fn lift(
    cx: &Context,
    request: &EraseRequest,
    is_confirmed: bool,
) -> Result<Vec<TableName>> {
    if erasures(cx).await?.iter().any(|audited| audited.completed_at.is_none()) {
        let reason = "an erasure is unfinished: run `ticklake maintain --yes` first";
        return Err(Error::Data(reason.into()));
    }
    erased_keys::lift(cx, request, is_confirmed).await
}

pub(crate) async fn erase(cx: &Context, request: &EraseRequest) -> Result<(Erased, KeySearch)> {
    let found = erased_keys::erase(cx, request).await?;
    let mode =
        if request.discard_unreadable { ScrubMode::DiscardUnreadable } else { ScrubMode::Remove };
    let elsewhere = complete(cx, mode).await?.unwrap_or_default();
    Ok(with_bronze(cx, &cx.current_definition().await?, found, elsewhere))
}

fn with_bronze(
    cx: &Context,
    definition: &Definition,
    found: Found,
    elsewhere: Erased,
) -> (Erased, KeySearch) {
    let Found { list, tables } = found;
    let table = tables[0].table.clone();
    let search = KeySearch { cx: cx.clone(), filters: list.filters_for(definition, &table), table };
    let bronze_rows = tables.iter().map(|found| found.rows).sum();
    (Erased { bronze_rows, tables, ..elsewhere }, search)
}

/// The audit trail, oldest first.
pub async fn erasures(cx: &Context) -> Result<Vec<Audited>> {
    let head = JournalHead::<BronzeState>::newest(cx).await?;
    audit_trail(cx, head.state(), &*ErasedKeys::load(cx, head.state()).await?).await
}

async fn audit_trail(
    cx: &Context,
    bronze: &BronzeState,
    list: &ErasedKeys,
) -> Result<Vec<Audited>> {
    let mut trail = Vec::new();
    let mut completed_at = None;
    // Newest first, since a completion covers the earlier erasures too. One from before they were
    // searched for again no longer does.
    for erasure in list.all.iter().rev().cloned() {
        let own = completion(cx, erasure.batch.max(bronze.erased_again_in)).await?;
        completed_at = own.map(|completion| completion.at).or(completed_at);
        trail.push(Audited { erasure, completed_at });
    }
    trail.reverse();
    Ok(trail)
}

/// Whether bronze has dropped a column, or looked for erased keys under new names, and the rest is yet to be done.
pub(crate) async fn was_searched_again(cx: &Context) -> Result<bool> {
    let again = JournalHead::<BronzeState>::newest(cx).await?.state().erased_again_in;
    Ok(again > 0 && completion(cx, again).await?.is_none())
}

/// Takes the listed keys out of all but bronze's current files. `None` where that has been done.
pub(crate) async fn complete(cx: &Context, mode: ScrubMode) -> Result<Option<Erased>> {
    let head = ticklake_bronze::recover_head(cx).await?;
    let list = ErasedKeys::load(cx, head.state()).await?;
    let again = head.state().erased_again_in;
    let newest = list.all.last().map_or(0, |erasure| erasure.batch).max(again);
    if newest == 0 {
        return Ok(None);
    }
    erased_keys::seal_secret(cx).await?;
    let key = layout::erasure_completion(&cx.scope, newest);
    let definition = cx.definition(head.done.progress.definition).await?;
    let started_at = sweep_time(cx).await?;
    if let Some(done) = cx.lake().get::<Completion>(&key).await? {
        // A ZIP that no message announced has been opened by nobody.
        let since = done.swept_at.unwrap_or(done.at) - UPLOAD_SLACK;
        list.scrub_digests(cx, &definition, Some(since)).await?;
        let swept = scrub_zips(cx, &definition, &list, mode, Some(since)).await?;
        if !swept.blocked.is_empty() {
            return Ok(Some(swept));
        }
        cx.lake().put(&key, &Completion { swept_at: Some(started_at), ..done }).await?;
        return Ok(None);
    }

    let trail = audit_trail(cx, head.state(), &list).await?;
    let incomplete = trail.iter().filter(|audited| audited.completed_at.is_none());
    let may_have_rows = |erasure: &&Erasure| !erasure.matched_nothing || erasure.batch < again;
    let incomplete = incomplete.map(|audited| &audited.erasure).filter(may_have_rows);
    let mut tables: Vec<_> = incomplete.flat_map(|erasure| &erasure.tables).collect();
    let mut completed = BTreeSet::from([newest]);
    for (table, batch) in &head.state().purged_in {
        if completion(cx, *batch).await?.is_none() {
            tables.push(table);
            completed.insert(*batch);
        }
    }
    let names =
        tables.into_iter().flat_map(|name| definition.table_names(&Layer::Bronze.table(name)));
    let names: BTreeSet<_> = names.map(|id| id.name).collect();

    let mut erased = scrub_zips(cx, &definition, &list, mode, None).await?;
    for table in names.iter().map(|name| Layer::Bronze.table(name)) {
        let Some(version) = head.done.versions.get(&table) else { continue };
        match cx.check_table(&table, *version).await {
            Err(error @ Error::Damaged(_)) => erased.blocked.push(format!("{table}: {error}")),
            checked => checked?,
        }
    }
    records::redact_watermarks(cx, &definition, &list, None).await?;
    list.scrub_digests(cx, &definition, None).await?;
    if !names.is_empty() {
        let purged = downstream::purge(cx, &head, &list, &names).await?;
        erased.pins = purged.pins;
        erased.old_files = purged.files;
        erased.blocked.extend(purged.blocked);
    }
    // Whatever bronze had: a killed worker may have half written a tick that it never loaded.
    ticklake_core::store::directory::remove_partial_files(cx.lake(), &cx.scope, Duration::ZERO)?;
    // In order, so that the newest, which stands for all, is the last.
    for batch in completed.into_iter().filter(|_| erased.blocked.is_empty()) {
        let completion = Completion { at: cx.now(), swept_at: Some(started_at) };
        cx.lake().put(&layout::erasure_completion(&cx.scope, batch), &completion).await?;
    }
    Ok(Some(erased))
}

/// For an extract that began at `started_at`. The source may still have an erased key, and the
/// extract has then noted it again.
pub async fn erase_after_extract(cx: &Context, started_at: DateTime<Utc>) -> Result<()> {
    let head = JournalHead::<BronzeState>::newest(cx).await?;
    let list = ErasedKeys::load(cx, head.state()).await?;
    if list.all.is_empty() {
        return Ok(());
    }
    let definition = cx.definition(head.done.progress.definition).await?;
    let since = Some(started_at - UPLOAD_SLACK);
    records::redact_watermarks(cx, &definition, &list, since).await?;
    list.scrub_digests(cx, &definition, since).await
}

async fn completion(cx: &Context, batch: u64) -> Result<Option<Completion>> {
    Ok(cx.lake().get(&layout::erasure_completion(&cx.scope, batch)).await?)
}

/// Now, unless the store's clock, which dates the ZIPs, may be behind this one.
async fn sweep_time(cx: &Context) -> Result<DateTime<Utc>> {
    let now = cx.now();
    let zips = cx.lake().list(&layout::incoming_zips(&cx.scope)).await?;
    let newest = zips.iter().map(|zip| zip.last_modified).max().unwrap_or_default();
    Ok(now.min(newest + UPLOAD_SLACK))
}

/// All kept ZIPs, or those that were written `since` a time.
async fn scrub_zips(
    cx: &Context,
    definition: &Definition,
    list: &Arc<ErasedKeys>,
    mode: ScrubMode,
    since: Option<DateTime<Utc>>,
) -> Result<Erased> {
    let mut scrubs = Vec::new();
    for folder in [layout::uploads, layout::corrected_zips, layout::incoming_zips] {
        let objects = cx.lake().list(&folder(&cx.scope)).await?.into_iter();
        for object in objects.filter(|object| Some(object.last_modified) >= since) {
            scrubs.push(async move {
                let scrubbed = list.scrub(cx, definition, &object.location, mode).await;
                scrubbed.map(|scrubbed| (object.location, scrubbed))
            });
        }
    }
    let mut erased = Erased::default();
    let mut unreadable = Vec::new();
    let mut scrubs = futures::stream::iter(scrubs).buffered(ZIPS_AT_ONCE);
    while let Some((key, scrubbed)) = scrubs.try_next().await? {
        erased.zips.extend((scrubbed.rows > 0).then(|| cx.lake().full_key(&key)));
        erased.zip_rows += scrubbed.rows;
        erased.unread.extend(scrubbed.keyless);
        unreadable.extend(scrubbed.unreadable);
        // An agent may put its log in every ZIP, which must not fail each later `maintain`.
        unreadable.extend(scrubbed.ignored.into_iter().filter(|_| since.is_none()));
    }
    if let Some(first) = unreadable.first() {
        erased.blocked.push(format!(
            "{first} could not be searched ({} such in all), and may have the key: run `ticklake erase` again with --discard-unreadable, which empties those files",
            unreadable.len()
        ));
    }
    erased.unread.extend(unreadable);
    Ok(erased)
}
