//! Silver: the current, valid row of each key, and the invalid ones in quarantine.

pub(crate) mod census;
mod delivered;
pub(crate) mod history;
mod index;
mod inputs;
mod keyed;
mod merge;
mod ranking;
mod ranks;
mod rewrite;
mod rows;
mod shape;
mod sort;
pub(crate) mod stale;
mod table;
pub(crate) mod upkeep;

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use ticklake_core::journal::{Done, Failure, Progress};
use ticklake_core::layout::Layer;
use ticklake_core::message::{Message, SilverCompleted, Subject};
use ticklake_core::pending::{self, Marker};
use ticklake_core::tick::Verdict;
use ticklake_core::{Stage, TableName, TickId};
use ticklake_sql::MEANING;
use ticklake_tables::{DataFile, DeltaSchema};

pub(crate) use self::delivered::Delivered;
pub(crate) use self::ranking::Ranking;
pub(crate) use self::shape::{Formula, Shape, quarantine_schema};
use crate::Result;
use crate::bronze::{BatchTick, BronzeBody};
use crate::engine::{Context, Report};
use crate::journal::{self, Body, Commits, Entry, Position, together};
use crate::lineage::{self, Ledger};

/// Small tables mostly wait for the store, so several are brought up to date side by side.
const TABLES_AT_ONCE: usize = 4;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SilverBody {
    /// The [`MEANING`] that SQL had; 0 in an entry of the first release. Gold follows any entry,
    /// so the one that raises it has both layers computed again.
    #[serde(default)]
    pub sql_meaning: u32,
    /// The ticks that silver reflects from this entry on.
    pub ticks: Vec<CompletedTick>,
    pub tables: BTreeMap<TableName, SilverTable>,
    #[serde(default)]
    pub lineage: Ledger,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CompletedTick {
    pub tick: TickId,
    pub project_id: Option<String>,
    pub changed: Vec<TableName>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SilverTable {
    /// Of all that the table's rows depend on, but for the ticks. Empty when it is out of date.
    pub fingerprint: String,
    pub schema: DeltaSchema,
    /// As bronze had them when the table was last brought up to date.
    pub newest_full: Option<TickId>,
    pub newest_tick: Option<TickId>,
    /// The key range of each file, for a table with a key.
    pub index: Option<DataFile>,
    pub rows: u64,
    pub quarantined: u64,
    /// How many rows have failed each `warn` rule, from the newest full tick onward.
    pub warnings: BTreeMap<String, u64>,
    /// The files that are worth merging, of a table without a key and of the quarantine.
    pub small: Vec<DataFile>,
    pub small_quarantine: Vec<DataFile>,
    #[serde(default)]
    pub judged: Judged,
    /// How many rows bronze had when the table was last brought up to date.
    #[serde(default)]
    pub bronze_rows: u64,
    #[serde(default)]
    pub stale: stale::Stale,
    /// For a history table, the table whose history it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history_of: Option<TableName>,
}

/// How the rows fared that a table took in last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Judged {
    pub entry: u64,
    /// How many failed each rule, of either kind, and each check that `_metadata_failed_rules` names.
    pub failing: BTreeMap<String, u64>,
}

impl Body for SilverBody {
    const STAGE: Stage = Stage::Silver;

    async fn announce(entry: &Entry<Self>, _: &Done, cx: &Context) -> Result<()> {
        pending::mark(cx.lake(), &cx.scope, Stage::Gold, &Marker::Batch(entry.progress.through))
            .await?;
        let message = |completed: &CompletedTick| {
            Message::SilverCompleted(SilverCompleted {
                subject: Subject {
                    scope: cx.scope.clone(),
                    tick: completed.tick.clone(),
                    project_id: completed.project_id.clone(),
                },
                tables: completed.changed.clone(),
                emitted_at: cx.services.clock.now(),
            })
        };
        if !entry.body.ticks.is_empty() {
            cx.services
                .queue
                .publish(&entry.body.ticks.iter().map(message).collect::<Vec<_>>())
                .await?;
        }
        journal::clear_batches(cx, Stage::Silver, entry.progress.through).await
    }
}

/// Bronze as silver reads it: at its newest finished batch, with the batches that led there.
pub(crate) struct Upstream {
    pub bronze: Position<BronzeBody>,
    /// The batches between silver's position and the newest.
    earlier: Vec<Entry<BronzeBody>>,
    /// Whether the newest batch is one that silver has not dealt with.
    moved: bool,
}

impl Upstream {
    async fn read(cx: &Context, through: u64) -> Result<Self> {
        let bronze = Position::<BronzeBody>::newest(cx).await?;
        let earlier = batches(cx, through + 1..bronze.done.number).await?;
        Ok(Self { moved: bronze.done.number > through, bronze, earlier })
    }

    fn new_batches(&self) -> impl Iterator<Item = &Entry<BronzeBody>> {
        self.earlier.iter().chain(self.moved.then_some(&self.bronze.entry))
    }
}

/// Only the ticks and commits are kept, since a long backlog would repeat every table's state.
async fn batches(cx: &Context, numbers: std::ops::Range<u64>) -> Result<Vec<Entry<BronzeBody>>> {
    together(numbers.map(|number| async move {
        let mut entry = journal::read::<BronzeBody>(cx, number).await?;
        (entry.body.tables, entry.body.small, entry.body.lineage) = Default::default();
        Ok(entry)
    }))
    .await
}

pub(crate) async fn run(cx: &Context) -> Result<Report> {
    loop {
        let position = Position::<SilverBody>::settle(cx).await?;
        let before = &position.done.progress;
        let upstream = Upstream::read(cx, before.through).await?;
        let body = position.body();
        let is_outdated = !body.tables.is_empty() && body.sql_meaning != MEANING;
        let woken = is_outdated || upstream.new_batches().any(|batch| batch.body.wakes_silver);
        if woken || !before.failures.is_empty() {
            let staging = position.staging(cx);
            let (progress, commits, body) = match step(&staging, &position, &upstream).await {
                Ok(staged) => staged,
                Err(error) => {
                    staging.discard().await;
                    return Err(error);
                }
            };
            if woken || progress.failures.keys().ne(before.failures.keys()) {
                let ticks = body.ticks.iter().map(|completed| completed.tick.clone()).collect();
                let report = Report { ticks, rejected: 0, failed: progress.failures.len() as u64 };
                match position.claim(&staging, progress, commits, body).await? {
                    Some(_) => return Ok(report),
                    None => continue,
                }
            }
        }
        journal::clear_batches(cx, Stage::Silver, before.through).await?;
        return Ok(Report::default());
    }
}

/// Brings every table that it can up to date; one that fails holds back no other.
async fn step(
    staging: &crate::staging::Staging,
    position: &Position<SilverBody>,
    upstream: &Upstream,
) -> Result<(Progress, Commits, SilverBody)> {
    let cx = &staging.cx;
    let before = &position.done.progress;
    let mut progress =
        Progress { failures: BTreeMap::new(), ..upstream.bronze.done.progress.clone() };
    let definition = cx.definition(progress.definition).await?;
    let mut tables = position.body().tables.clone();
    let mut commits = Commits::new();
    let mut lineage = lineage::carried(&position.body().lineage);
    // A table without a contract stops following its ticks, so it is rebuilt if it gets one again.
    tables
        .iter_mut()
        .filter(|(name, _)| definition.contract_of(&Layer::Silver.table(name)).is_none())
        .for_each(|(_, table)| table.fingerprint.clear());
    for (table, commit) in history::retired(cx, &definition, position).await? {
        tables.remove(&table.name);
        lineage.remove(&table);
        commits.insert(table, commit);
    }
    let updates = definition.contracts.values().map(|contract| async move {
        let part = staging.part();
        let updated = table::update(&part, contract, position, upstream).await;
        staging.settle(part, updated).await
    });
    let updates: Vec<_> =
        futures::stream::iter(updates.collect::<Vec<_>>()).buffered(TABLES_AT_ONCE).collect().await;
    for (name, updated) in definition.contracts.keys().zip(updates) {
        match updated {
            Ok(None) => {}
            Ok(Some(updated)) => {
                tables.insert(name.clone(), updated.state);
                lineage.extend(updated.lineage);
                commits.extend([
                    (Layer::Silver.table(name), updated.silver),
                    (Layer::Quarantine.table(name), updated.quarantine),
                ]);
                if let Some(history) = updated.history {
                    commits.insert(Layer::Silver.table(&history.name), history.commit);
                    tables.insert(history.name, history.state);
                    lineage.extend(history.lineage);
                }
            }
            Err(error) => {
                let reason = cx.reason(error.at(format_args!("silver.{name}")))?;
                tracing::warn!(org = %cx.scope.org, pipeline = %cx.scope.pipeline, table = %name, "silver failed; the status has the reason");
                let since =
                    before.failures.get(name).map_or(before.through + 1, |failure| failure.since);
                progress.failures.insert(
                    name.clone(),
                    Failure { since, reason, inputs: BTreeSet::from([name.clone()]) },
                );
                tables.entry(name.clone()).and_modify(|table| table.fingerprint.clear());
            }
        }
    }
    let recovered =
        before.failures.iter().filter(|(name, _)| !progress.failures.contains_key(*name));
    let held = batches(
        cx,
        recovered.map(|(_, failure)| failure.since).min().unwrap_or(u64::MAX)..before.through + 1,
    )
    .await?;
    let held = held
        .iter()
        .flat_map(|batch| &batch.body.ticks)
        .filter(|tick| carries(tick, &before.failures));
    let ticks = held.chain(upstream.new_batches().flat_map(|batch| &batch.body.ticks));
    let ticks = ticks
        .filter(|tick| !carries(tick, &progress.failures))
        .filter_map(|tick| completed(tick, &commits))
        .collect();
    Ok((progress, commits, SilverBody { ticks, tables, lineage, sql_meaning: MEANING }))
}

fn carries(tick: &BatchTick, failures: &BTreeMap<TableName, Failure>) -> bool {
    matches!(&tick.verdict, Verdict::Loaded(loaded) if loaded.tables.keys().any(|table| failures.contains_key(table)))
}

fn completed(
    BatchTick { tick, verdict, .. }: &BatchTick,
    commits: &Commits,
) -> Option<CompletedTick> {
    let Verdict::Loaded(loaded) = verdict else { return None };
    let changed = loaded.tables.keys().filter(|name| {
        commits.get(&Layer::Silver.table(name)).is_some_and(|commit| !commit.is_empty())
    });
    Some(CompletedTick {
        tick: tick.clone(),
        project_id: loaded.project_id.clone(),
        changed: changed.cloned().collect(),
    })
}
