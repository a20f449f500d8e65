//! Bronze: every row of every accepted tick, once, as it came.

mod arrivals;
mod batch;
mod footer;
mod limits;
mod load;
mod pages;
mod parquet;
pub(crate) mod processed_files;
mod queue;
mod reload;
mod rename;
mod runs;
mod schema;
pub(crate) mod sift;
mod spelling;
mod thrift;
mod tick;
pub(crate) mod unpack;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use ticklake_core::journal::{Done, Progress};
use ticklake_core::layout::{self, Layer, TableId};
use ticklake_core::message::{BronzeCompleted, Message, Subject};
use ticklake_core::pending::{self, Attempt, Marker};
use ticklake_core::tick::{TickOutcome, Verdict};
use ticklake_core::{Stage, TableName, TickId, setbacks};
use ticklake_tables::{DataFile, DeltaSchema};

use self::batch::Batch;
pub(crate) use self::parquet::Source;
pub use self::parquet::read_metadata;
pub use self::reload::Reloaded;
pub(crate) use self::reload::reload;
pub(crate) use self::unpack::{Unpacked, Window};
use crate::compact::Zeal;
use crate::engine::{Context, Report};
use crate::journal::{self, Body, Commits, Entry, Position, together};
use crate::lineage::Ledger;
use crate::staging::Staging;
use crate::{Result, columns, compact, export};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct BronzeBody {
    pub ticks: Vec<BatchTick>,
    /// Whether silver has anything to do for this batch.
    pub wakes_silver: bool,
    pub tables: BTreeMap<TableName, BronzeTable>,
    /// The files that are worth merging, by table.
    pub small: BTreeMap<TableId, Vec<DataFile>>,
    #[serde(default)]
    pub lineage: Ledger,
    /// The name of the list of erased keys, where there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erasures: Option<String>,
}

impl BronzeBody {
    /// The start of the next entry's body.
    pub fn without_ticks(&self) -> Self {
        Self { ticks: Vec::new(), wakes_silver: false, ..self.clone() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BatchTick {
    pub tick: TickId,
    /// Which try it decides: 0, or a retry's number.
    #[serde(default)]
    pub retry: u32,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct BronzeTable {
    pub schema: DeltaSchema,
    /// Columns that have had no value yet. No file has them, so their types can still change.
    pub unsettled: BTreeSet<String>,
    /// What `control.ingestion_watermark` shows.
    #[serde(default, skip_serializing_if = "crate::watermarks::Shown::is_empty")]
    pub watermark: crate::watermarks::Shown,
    pub newest_full: Option<TickId>,
    pub newest_tick: Option<TickId>,
    pub rows: u64,
    /// The rows from the newest full tick onward.
    pub live_rows: u64,
    /// Which columns, of which types, the newest row hashes cover.
    pub hash_basis: String,
    /// Up to this tick, equal hashes may hide a difference in a column that was not yet declared.
    pub other_basis_through: Option<TickId>,
    /// The newest batch that brought it the rows of a previous name; 0 where none has.
    #[serde(default)]
    pub renamed_in: u64,
    /// The names whose rows it took over, and in which batch, so that a rollback can give them back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub former_names: BTreeMap<TableName, u64>,
    /// Folded names that a contract has given one column, so that an erasure knows them all even
    /// after the contract has stopped listing them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub aliases: BTreeSet<Vec<String>>,
    /// The newest batch that changed or removed rows which it had; 0 where none has.
    #[serde(default)]
    pub rewritten_in: u64,
}

impl BronzeTable {
    /// Names that `contract` gives to two columns are aliases no longer.
    fn note_aliases(&mut self, contract: &ticklake_definition::Contract) {
        let columns = Vec::from_iter(contract.columns.iter().map(crate::erase::spellings_of));
        self.aliases.retain(|names| {
            columns.iter().filter(|column| column.iter().any(|name| names.contains(name))).count()
                < 2
        });
        self.aliases.extend(columns.into_iter().filter(|names| names.len() > 1));
    }

    /// The columns that come from the source.
    pub fn source_fields(&self) -> Vec<arrow::datatypes::FieldRef> {
        self.schema
            .0
            .fields()
            .iter()
            .filter(|field| !columns::is_added(field.name()))
            .cloned()
            .collect()
    }

    /// The columns that its files are written with.
    fn stored_fields(&self) -> Vec<arrow::datatypes::FieldRef> {
        self.schema
            .0
            .fields()
            .iter()
            .filter(|field| !self.unsettled.contains(field.name()))
            .cloned()
            .collect()
    }
}

/// The first and last tick in a bronze file, where its statistics say.
pub(crate) fn tick_range(file: &DataFile) -> Option<(TickId, TickId)> {
    let stats: serde_json::Value = serde_json::from_str(file.stats.as_ref()?).ok()?;
    let bound = |side: &str| stats[side][columns::TICK_ID].as_str()?.parse().ok();
    bound("minValues").zip(bound("maxValues"))
}

impl Body for BronzeBody {
    const STAGE: Stage = Stage::Bronze;

    async fn announce(entry: &Entry<Self>, done: &Done, cx: &Context) -> Result<()> {
        let exported = export::follow(cx, entry, done).await?;
        let db_file = cx.lake().full_key(&layout::db_file(&cx.scope, exported));
        let outcomes =
            entry.body.ticks.iter().map(|BatchTick { tick, retry, verdict }| async move {
                let outcome = TickOutcome {
                    tick: tick.clone(),
                    batch: entry.number,
                    verdict: verdict.clone(),
                };
                setbacks::follow(cx.lake(), &cx.scope, tick, *retry, verdict).await?;
                Ok(cx
                    .lake()
                    .create(&layout::try_outcome(&cx.scope, tick, *retry), &outcome)
                    .await
                    .map(drop)?)
            });
        let wake = async {
            if entry.body.wakes_silver && !cx.settings.external_silver {
                pending::mark(cx.lake(), &cx.scope, Stage::Silver, &Marker::Batch(entry.number))
                    .await?;
            }
            Ok(())
        };
        tokio::try_join!(together(outcomes), wake)?;
        let messages: Vec<_> =
            entry.body.ticks.iter().filter_map(|tick| completed(cx, tick, &db_file)).collect();
        if !messages.is_empty() {
            cx.services.queue.publish(&messages).await?;
        }
        journal::clear(
            cx,
            Stage::Bronze,
            entry
                .body
                .ticks
                .iter()
                .map(|tick| Marker::waiting(tick.tick.clone(), tick.retry))
                .collect(),
        )
        .await
    }
}

fn completed(
    cx: &Context,
    BatchTick { tick, verdict, .. }: &BatchTick,
    db_file: &str,
) -> Option<Message> {
    let Verdict::Loaded(loaded) = verdict else { return None };
    Some(Message::BronzeCompleted(BronzeCompleted {
        subject: Subject {
            scope: cx.scope.clone(),
            tick: tick.clone(),
            project_id: loaded.project_id.clone(),
        },
        db_file: db_file.to_owned(),
        mode: loaded.mode,
        rows_inserted: loaded.tables.values().map(|counts| counts.rows).sum(),
        rows_replaced: loaded.tables.values().map(|counts| counts.replaced).sum(),
        emitted_at: cx.services.clock.now(),
    }))
}

pub(crate) async fn run(cx: &Context) -> Result<Report> {
    let mut report = Report::default();
    let mut finished = None;
    loop {
        let position = match finished.take() {
            Some(position) => position,
            None => Position::<BronzeBody>::settle(cx).await?,
        };
        // Only after the head is finished do the ticks' outcomes say which ones are still pending.
        let (waiting, version) = tokio::try_join!(
            queue::next(cx, position.done.progress.definition),
            cx.current_definition()
        )?;
        if waiting.is_empty() && version <= position.done.progress.definition {
            compact(cx, &position, Zeal::Due).await?;
            return Ok(report);
        }
        finished = load(cx, &position, waiting, version).await?;
        for BatchTick { tick, verdict, .. } in
            finished.iter().flat_map(|position| &position.body().ticks)
        {
            report.ticks.push(tick.clone());
            report.rejected += u64::from(matches!(verdict, Verdict::Rejected { .. }));
            report.failed += u64::from(matches!(verdict, Verdict::Failed { .. }));
        }
    }
}

/// Whether the current definition was new to this scope.
pub(crate) async fn adopt_definition(cx: &Context) -> Result<bool> {
    let mut adopted = false;
    loop {
        let position = Position::<BronzeBody>::settle(cx).await?;
        let version = cx.current_definition().await?;
        if version <= position.done.progress.definition {
            queue::markers(cx, position.done.progress.definition).await?;
            return Ok(adopted);
        }
        adopted |= load(cx, &position, Vec::new(), version).await?.is_some();
    }
}

async fn load(
    cx: &Context,
    position: &Position<BronzeBody>,
    mut waiting: Vec<queue::Waiting>,
    version: u64,
) -> Result<Option<Position<BronzeBody>>> {
    let version = version.max(position.done.progress.definition);
    let definition = cx.definition(version).await?;
    if !rename::due(position.body(), &definition).is_empty() {
        // They join the next batch, so that they meet every row under one name.
        waiting.clear();
    }
    if definition.duckdb_export {
        export::prepare(cx, position.done.number).await?;
    }
    cx.check_size(waiting.iter().map(|tick| tick.record.zip_bytes).sum())?;
    let attempt = Attempt {
        worker: cx.settings.worker.clone(),
        ticks: waiting.iter().map(|tick| tick.record.tick.clone()).collect(),
        started_at: cx.services.clock.now(),
    };
    let marker = pending::begin_attempt(cx.lake(), &cx.scope, &attempt).await?;
    let staging = position.staging(cx);
    let staged = Batch::stage(&staging, position, &definition, waiting).await;
    let cleared = pending::clear(cx.lake(), &cx.scope, Stage::Bronze, &marker).await;
    let (commits, mut body) = match staged.and_then(|staged| Ok(cleared.map(|()| staged)?)) {
        Ok(staged) => staged,
        Err(error) => {
            staging.discard().await;
            return Err(error);
        }
    };
    body.wakes_silver |= version != position.done.progress.definition;
    let progress = Progress { definition: version, ..position.done.progress.clone() };
    claim(&staging, position, progress, commits, body).await
}

/// Claims a batch that changes no table.
pub(crate) async fn pass(
    cx: &Context,
    position: &Position<BronzeBody>,
    wakes_silver: bool,
) -> Result<()> {
    let progress = position.done.progress.clone();
    let body = BronzeBody { wakes_silver, ..position.body().without_ticks() };
    claim(&position.staging(cx), position, progress, Commits::new(), body).await.map(drop)
}

/// Claims a batch after which silver and gold start afresh; `false` if another worker got it.
pub(crate) async fn claim_rebuild(
    staging: &Staging,
    position: &Position<BronzeBody>,
    commits: Commits,
    body: BronzeBody,
) -> Result<bool> {
    let progress = Progress { rebuilt: position.done.number + 1, ..position.done.progress.clone() };
    let body = BronzeBody { wakes_silver: true, ..body };
    Ok(claim(staging, position, progress, commits, body).await?.is_some())
}

pub(crate) async fn claim(
    staging: &Staging,
    position: &Position<BronzeBody>,
    progress: Progress,
    commits: Commits,
    mut body: BronzeBody,
) -> Result<Option<Position<BronzeBody>>> {
    if progress.exports && body.wakes_silver && body.ticks.is_empty() {
        // An operator's machine may lack DuckDB, and a claimed entry would hold up the workers.
        export::prepare(&staging.cx, position.done.number).await?;
    }
    // A table that was renamed away has no state, and its files are never merged.
    let is_kept_up =
        |table: &TableId| table.layer == Layer::Control || body.tables.contains_key(&table.name);
    for (table, commit) in commits.iter().filter(|(table, _)| is_kept_up(table)) {
        compact::track(
            body.small.entry(table.clone()).or_default(),
            commit,
            staging.cx.settings.sizes,
        );
    }
    let definition = staging.cx.definition(progress.definition).await?;
    let now = staging.cx.services.clock.now();
    let arrivals = arrivals::after(progress.arrivals.clone(), &body, &definition, now);
    let exports = definition.duckdb_export;
    let progress = Progress { through: position.done.number + 1, arrivals, exports, ..progress };
    position.claim(staging, progress, commits, body).await
}

/// Merges small files in a batch of its own, since an append-only table takes no other removal.
/// Returns how many.
pub(crate) async fn compact(
    cx: &Context,
    position: &Position<BronzeBody>,
    zeal: Zeal,
) -> Result<u64> {
    let body = position.body();
    let staging = position.staging(cx);
    let mut commits = Commits::new();
    for (table, small) in body
        .small
        .iter()
        .filter(|(_, small)| !compact::due(small, cx.settings.sizes, zeal).is_empty())
    {
        let fields = match body.tables.get(&table.name).filter(|_| table.layer == Layer::Bronze) {
            Some(bronze) => bronze.stored_fields(),
            None => processed_files::schema().fields().to_vec(),
        };
        let part = staging.part();
        let planned = compact::plan(&part, cx.folder(table), fields, small, zeal).await;
        match staging.settle(part, planned).await {
            Ok(commit) => drop(commits.insert(table.clone(), commit)),
            Err(error) => {
                tracing::warn!(%table, %error, "small files were not merged; the next batch tries again")
            }
        }
    }
    let merged: usize = commits.values().map(|commit| commit.remove.len()).sum();
    let progress = position.done.progress.clone();
    let claimed = merged > 0
        && claim(&staging, position, progress, commits, body.without_ticks()).await?.is_some();
    Ok(if claimed { merged as u64 } else { 0 })
}
