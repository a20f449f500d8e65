//! Erases a key: the one exception to append-only bronze.
//!
//! One batch takes the key's rows out of bronze and puts its hash on the list, and from then on no
//! worker loads such a row. All that follows needs only the list, so anyone can complete it: the
//! kept ZIPs, silver and gold, old versions, and the records that quote values.

mod bronze;
mod downstream;
mod records;
mod request;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use ticklake_bronze::erased_keys::{ErasedKeys, Erasure, KeyFilter, rows_with_keys};
use ticklake_context::{Context, Result};
use ticklake_core::TableName;
use ticklake_core::model::layout::{self, Layer, TableId};
use ticklake_core::ticks::archive::Entry;
use ticklake_definition::Definition;
use ticklake_journal::JournalHead;
use ticklake_state::BronzeState;
use ticklake_tickfile::{FileSlice, TickFile};

use self::bronze::{Search, Target};

pub use self::request::EraseRequest;

const ZIPS_AT_ONCE: usize = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Erased {
    pub bronze_rows: u64,
    /// The kept ZIPs that have rows of the key, and those rows.
    pub zips: Vec<String>,
    pub zip_rows: u64,
    /// The data files of old versions that were deleted.
    pub old_files: u64,
    /// Tables that have left the definition, and so are emptied rather than made again.
    pub emptied: BTreeSet<TableId>,
    /// ZIPs, or files in them, that were not searched: not readable Parquet, or without the key.
    pub unread: Vec<String>,
    /// Why the erasure is not complete: the failures of tables that must be made again.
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
        // The file is in no ZIP, so its entry says nothing but its table.
        let entry = Entry {
            index: 0,
            path: String::new(),
            table: self.table.clone(),
            size: 0,
            crc32: 0,
            modified: None,
            listed: None,
        };
        let search =
            move || rows_with_keys(&TickFile::open(FileSlice::whole(parquet)?, entry)?, &filters);
        Ok(self.cx.pool.spawn(search).await?.len() as u64)
    }
}

/// What [`crate::Engine::erase`] would take out. It writes nothing.
pub async fn plan_erasure(cx: &Context, request: &EraseRequest) -> Result<(Erased, KeySearch)> {
    let head = JournalHead::<BronzeState>::newest(cx).await?;
    let definition = cx.current_definition().await?;
    let mut list = ErasedKeys::unstored();
    list.all.push(request.resolve(&definition, head.state(), &list)?);
    let target = Target::of(&definition, &list);
    let removal = Search::default().run(&head.staging(cx), &head, &target, false).await?;

    let names = target.tables.iter().map(|id| id.name.clone()).collect();
    let mut plan = scrub_zips(cx, &definition, &Arc::new(list), false).await?;
    plan.bronze_rows = removal.rows;
    plan.emptied = downstream::abandoned(cx, &names).await?;
    Ok((plan, key_search(cx, target)))
}

pub(crate) async fn erase(cx: &Context, request: &EraseRequest) -> Result<(Erased, KeySearch)> {
    let (bronze_rows, target) = erase_from_bronze(cx, request).await?;
    let elsewhere = complete(cx).await?.unwrap_or_default();
    Ok((Erased { bronze_rows, ..elsewhere }, key_search(cx, target)))
}

/// The audit trail, oldest first.
pub async fn erasures(cx: &Context) -> Result<Vec<Audited>> {
    let list = ErasedKeys::load(cx, JournalHead::<BronzeState>::newest(cx).await?.state()).await?;
    let mut trail = Vec::new();
    let mut completed_at = None;
    // Newest first, since a completion covers the earlier erasures too.
    for erasure in list.all.iter().rev().cloned() {
        completed_at = completion(cx, &erasure).await?.or(completed_at);
        trail.push(Audited { erasure, completed_at });
    }
    trail.reverse();
    Ok(trail)
}

fn key_search(cx: &Context, target: Target) -> KeySearch {
    KeySearch { cx: cx.clone(), table: target.tables[0].name.clone(), filters: target.filters }
}

/// Claims the batch that takes the key's rows out and puts it on the list. Returns how many rows.
async fn erase_from_bronze(cx: &Context, request: &EraseRequest) -> Result<(u64, Target)> {
    let mut search = Search::default();
    let mut searched_under = None;
    loop {
        ticklake_bronze::adopt_definition(cx).await?;
        let head = ticklake_bronze::recover_head(cx).await?;
        let version = head.done.progress.definition;
        let definition = cx.definition(version).await?;
        // A mistyped request is refused before the scope's secret is made.
        request.resolve(&definition, head.state(), &ErasedKeys::unstored())?;
        let mut own = ErasedKeys::under_secret(cx).await?;
        own.all.push(request.resolve(&definition, head.state(), &own)?);
        let target = Target::of(&definition, &own);

        // Another definition may find the key in files where the last one did not.
        if searched_under.replace(version) != Some(version) {
            search = Search::default();
        }
        let staging = head.staging(cx);
        let removal = search.run(&staging, &head, &target, true).await?;

        let batch = head.next_number();
        let mut all = ErasedKeys::load(cx, head.state()).await?.all.clone();
        all.push(Erasure { batch, bronze_rows: removal.rows, ..own.all.remove(0) });
        let mut new = head.next_entry(removal.commits, head.state().for_next_entry());
        new.state.erasures = Some(ErasedKeys::store(cx, all).await?);
        new.state.wakes_silver = true;
        if let Some(table) = new.state.tables.get_mut(&target.tables[0].name) {
            table.rows = table.rows.saturating_sub(removal.rows);
            table.live_rows = table.live_rows.saturating_sub(removal.live_rows);
            table.rewritten_in = batch;
        }
        ticklake_bronze::record_lineage(cx, batch, &definition, &mut new).await?;
        if ticklake_bronze::claim(&head, &staging, new).await?.is_won() {
            return Ok((removal.rows, target));
        }
    }
}

/// Takes the listed keys out of all but bronze's current files. `None` where that has been done.
pub(crate) async fn complete(cx: &Context) -> Result<Option<Erased>> {
    let head = ticklake_bronze::recover_head(cx).await?;
    let list = ErasedKeys::load(cx, head.state()).await?;
    let definition = cx.definition(head.done.progress.definition).await?;
    let names = tables_of_incomplete_erasures(cx, &definition, &list).await?;
    let Some(newest) = list.all.last().filter(|_| !names.is_empty()) else { return Ok(None) };

    let mut erased = scrub_zips(cx, &definition, &list, true).await?;
    erased.emptied = downstream::abandoned(cx, &names).await?;
    let purged = downstream::purge(cx, &head, &names).await?;
    erased.old_files = purged.files;
    erased.blocked = purged.blocked;
    if erased.blocked.is_empty() {
        let key = layout::erasure_completion(&cx.scope, newest.batch);
        cx.lake().put(&key, &Completion { at: cx.now() }).await?;
    }
    Ok(Some(erased))
}

/// Under all of their names.
async fn tables_of_incomplete_erasures(
    cx: &Context,
    definition: &Definition,
    list: &ErasedKeys,
) -> Result<BTreeSet<TableName>> {
    let mut names = BTreeSet::new();
    for erasure in list.all.iter().rev() {
        if completion(cx, erasure).await?.is_some() {
            break;
        }
        for name in &erasure.tables {
            let ids = definition.table_names(&Layer::Bronze.table(name));
            names.extend(ids.into_iter().map(|id| id.name));
        }
    }
    Ok(names)
}

async fn completion(cx: &Context, erasure: &Erasure) -> Result<Option<DateTime<Utc>>> {
    let key = layout::erasure_completion(&cx.scope, erasure.batch);
    Ok(cx.lake().get::<Completion>(&key).await?.map(|completion| completion.at))
}

async fn scrub_zips(
    cx: &Context,
    definition: &Definition,
    list: &Arc<ErasedKeys>,
    write: bool,
) -> Result<Erased> {
    let mut scrubs = Vec::new();
    let mut erased = Erased::default();
    for folder in [layout::uploads, layout::corrected_zips, layout::incoming_zips] {
        for object in cx.lake().list(&folder(&cx.scope)).await? {
            scrubs.push(async move {
                let scrubbed = list.scrub(cx, definition, &object.location, write).await;
                scrubbed.map(|scrubbed| (object.location, scrubbed))
            });
        }
    }
    let mut scrubs = futures::stream::iter(scrubs).buffered(ZIPS_AT_ONCE);
    while let Some((key, scrubbed)) = scrubs.try_next().await? {
        erased.zips.extend((scrubbed.rows > 0).then(|| cx.lake().full_key(&key)));
        erased.zip_rows += scrubbed.rows;
        erased.unread.extend(scrubbed.unread);
    }
    Ok(erased)
}
