//! Erases a key: the one exception to append-only bronze.
//!
//! One batch takes the key's rows out of bronze and puts its hash on the list, and from then on no
//! worker loads such a row. All that follows needs only the list, so anyone can complete it: the
//! kept ZIPs, silver and gold, old versions, and the records that quote values.

mod bronze;
mod downstream;
mod list;
mod records;
mod request;
mod source;
mod zips;

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use ticklake_core::archive::Entry;
use ticklake_core::layout::{self, Layer, TableId};
use ticklake_core::{Scope, TableName};
use ticklake_definition::Definition;

pub use self::list::Erasure;
use self::list::Sought;
pub(crate) use self::list::{Erasures, spellings_of};
pub use self::request::EraseRequest;
use crate::bronze::{BronzeBody, Source, Window};
use crate::engine::Context;
use crate::journal::Position;
use crate::{Engine, Result, lineage, pool};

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
    sought: Vec<Sought>,
    /// The table under its current name.
    pub table: TableName,
}

impl KeySearch {
    pub async fn rows_in(&self, parquet: std::fs::File) -> Result<u64> {
        let sought = self.sought.clone();
        let table = self.table.clone();
        let entry = Entry {
            index: 0,
            path: String::new(),
            table,
            size: 0,
            crc32: 0,
            modified: None,
            listed: None,
        };
        let search = move || source::find(&Source::open(Window::whole(parquet)?, entry)?, &sought);
        Ok(pool::spawn(&self.cx, search).await?.len() as u64)
    }
}

impl Engine {
    /// What [`Self::erase`] would take out. It writes nothing.
    pub async fn plan_erasure(
        &self,
        scope: &Scope,
        request: &EraseRequest,
    ) -> Result<(Erased, KeySearch)> {
        let cx = &self.context(scope);
        let position = Position::<BronzeBody>::newest(cx).await?;
        let definition = cx.definition(cx.current_definition().await?).await?;
        let mut list = Erasures::unstored();
        list.all.push(request.resolve(&definition, position.body(), &list)?);
        let (tables, sought) = targets(&definition, &list);
        let mut search = bronze::Search::default();
        let staging = position.staging(cx);
        let removal = search.run(&staging, &position, (&tables, &sought), false).await?;
        let mut plan = scrub_zips(cx, &definition, &Arc::new(list), false).await?;
        plan.bronze_rows = removal.rows;
        plan.emptied =
            downstream::abandoned(cx, &tables.iter().map(|id| id.name.clone()).collect()).await?;
        Ok((plan, KeySearch { cx: cx.clone(), sought, table: tables[0].name.clone() }))
    }

    /// Safe beside workers, and to repeat. If it is stopped, [`Self::complete_erasures`] does the rest.
    pub async fn erase(
        &self,
        scope: &Scope,
        request: &EraseRequest,
    ) -> Result<(Erased, KeySearch)> {
        let cx = &self.context(scope);
        let erase = async {
            let (bronze_rows, search) = enlist(cx, request).await?;
            Ok((Erased { bronze_rows, ..complete(cx).await?.unwrap_or_default() }, search))
        };
        self.unless_offboarded(scope, Box::pin(erase)).await
    }

    /// `None` where all are complete.
    pub async fn complete_erasures(&self, scope: &Scope) -> Result<Option<Erased>> {
        self.unless_offboarded(scope, Box::pin(complete(&self.context(scope)))).await
    }

    /// Oldest first.
    pub async fn erasures(&self, scope: &Scope) -> Result<Vec<Audited>> {
        let cx = &self.context(scope);
        let list = Erasures::load(cx, Position::<BronzeBody>::newest(cx).await?.body()).await?;
        let mut trail = Vec::new();
        let mut completed_at = None;
        for erasure in list.all.iter().rev().cloned() {
            completed_at = completion(cx, &erasure).await?.or(completed_at);
            trail.push(Audited { erasure, completed_at });
        }
        trail.reverse();
        Ok(trail)
    }
}

/// The bronze tables of a list with one erasure, the current name first, and what to look for.
fn targets(definition: &Definition, list: &Erasures) -> (Vec<TableId>, Vec<Sought>) {
    let names = &list.all[0].tables;
    (names.iter().map(|name| Layer::Bronze.table(name)).collect(), list.of(definition, &names[0]))
}

/// Claims the batch, and returns how many rows it took out of bronze.
async fn enlist(cx: &Context, request: &EraseRequest) -> Result<(u64, KeySearch)> {
    let mut search = bronze::Search::default();
    let mut searched_for = None;
    loop {
        crate::bronze::adopt_definition(cx).await?;
        let position = Position::<BronzeBody>::settle(cx).await?;
        let version = position.done.progress.definition;
        let batch = position.done.number + 1;
        let definition = cx.definition(version).await?;
        let staging = position.staging(cx);
        request.resolve(&definition, position.body(), &Erasures::unstored())?;
        let mut own = Erasures::under_secret(cx).await?;
        own.all.push(request.resolve(&definition, position.body(), &own)?);
        if searched_for.replace(version) != Some(version) {
            search = bronze::Search::default();
        }
        let (tables, sought) = targets(&definition, &own);
        let removal = search.run(&staging, &position, (&tables, &sought), true).await?;
        let mut all = Erasures::load(cx, position.body()).await?.all.clone();
        all.push(Erasure { batch, bronze_rows: removal.rows, ..own.all.remove(0) });
        let mut body = position.body().without_ticks();
        body.erasures = Some(Erasures::store(cx, all).await?);
        body.wakes_silver = true;
        if let Some(state) = body.tables.get_mut(&tables[0].name) {
            state.rows = state.rows.saturating_sub(removal.rows);
            state.live_rows = state.live_rows.saturating_sub(removal.live_rows);
            state.rewritten_in = batch;
        }
        lineage::bronze(cx, batch, &definition, &removal.commits, &mut body).await?;
        let progress = position.done.progress.clone();
        if crate::bronze::claim(&staging, &position, progress, removal.commits, body)
            .await?
            .is_some()
        {
            return Ok((
                removal.rows,
                KeySearch { cx: cx.clone(), sought, table: tables[0].name.clone() },
            ));
        }
    }
}

async fn completion(cx: &Context, erasure: &Erasure) -> Result<Option<DateTime<Utc>>> {
    let key = layout::erasure_completion(&cx.scope, erasure.batch);
    Ok(cx.lake().get::<Completion>(&key).await?.map(|completion| completion.at))
}

async fn complete(cx: &Context) -> Result<Option<Erased>> {
    let position = Position::<BronzeBody>::settle(cx).await?;
    let list = Erasures::load(cx, position.body()).await?;
    let definition = cx.definition(position.done.progress.definition).await?;
    let mut names = BTreeSet::new();
    for erasure in list.all.iter().rev() {
        if completion(cx, erasure).await?.is_some() {
            break;
        }
        let known = erasure
            .tables
            .iter()
            .flat_map(|name| definition.table_names(&Layer::Bronze.table(name)));
        names.extend(known.map(|id| id.name));
    }
    let Some(newest) = list.all.last().filter(|_| !names.is_empty()) else { return Ok(None) };
    let mut erased = scrub_zips(cx, &definition, &list, true).await?;
    erased.emptied = downstream::abandoned(cx, &names).await?;
    let purged = downstream::purge(cx, &position, &names).await?;
    erased.old_files = purged.files;
    erased.blocked = purged.blocked;
    if erased.blocked.is_empty() {
        let completion = Completion { at: cx.services.clock.now() };
        cx.lake().put(&layout::erasure_completion(&cx.scope, newest.batch), &completion).await?;
    }
    Ok(Some(erased))
}

async fn scrub_zips(
    cx: &Context,
    definition: &Definition,
    list: &Arc<Erasures>,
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
