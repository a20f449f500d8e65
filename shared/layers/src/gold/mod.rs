//! Gold: tables that unite SQL sources, mapped and enriched, each changed in one commit.
//!
//! A source's own rows are kept beside the table, as a [`Part`]. The table is a function of its
//! parts, so refreshing one source never depends on what a mapping or an enrichment did to another.

mod build;
pub(crate) mod plan;
mod request;
mod step;
pub(crate) mod upkeep;
mod write;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use ticklake_core::journal::Done;
use ticklake_core::layout::TableId;
use ticklake_core::{Scope, Stage, TableName};
use ticklake_tables::{DataFile, DeltaSchema};

pub use self::request::{GoldRequest, GoldResult, Movement, StepResult};
use self::step::Step;
pub(crate) use self::write::stored_schema;
use crate::Result;
use crate::engine::{Context, Engine, Report};
use crate::journal::{self, Body, Entry, Position};
use crate::lineage::Ledger;
use crate::silver::SilverBody;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct GoldBody {
    /// The silver entry that the last full refresh read.
    pub silver_entry: u64,
    /// Whether a run of chosen steps may have left other sources behind.
    pub partial: bool,
    pub tables: BTreeMap<TableName, GoldState>,
    #[serde(default)]
    pub lineage: Ledger,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct GoldState {
    pub schema: DeltaSchema,
    /// By step.
    pub parts: BTreeMap<String, Part>,
    /// Of the casts, mappings and enrichments, and what they read.
    pub finish: String,
    /// The table's files by the step whose rows they hold, or under `*` where enrichments mix them.
    pub files: BTreeMap<String, Vec<DataFile>>,
    pub unmatched: Vec<Unmatched>,
    /// When the table was last mapped and enriched, and what its enrichments read.
    #[serde(default)]
    pub read: Read,
    /// The digest of the lineage of its mappings and enrichments.
    #[serde(default)]
    pub lineage: String,
}

impl GoldState {
    pub fn all_files(&self) -> Vec<DataFile> {
        self.files.values().flatten().cloned().collect()
    }

    /// What its sources and its enrichments last read.
    pub fn reads(&self) -> impl Iterator<Item = &Read> {
        self.parts.values().map(|part| &part.read).chain([&self.read])
    }

    pub fn rows(&self) -> u64 {
        self.files.values().flatten().map(|file| file.rows).sum()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Part {
    /// Of the source and the versions that it read; empty where it has not run.
    pub fingerprint: String,
    pub schema: DeltaSchema,
    /// Columns that are a bare `null`, and so take another source's type.
    pub untyped: BTreeSet<String>,
    pub files: Vec<DataFile>,
    #[serde(default)]
    pub read: Read,
    /// The digest of its lineage; empty where it could not be planned.
    #[serde(default)]
    pub lineage: String,
}

/// What some SQL read when it last ran. The default stands for SQL that has not run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Read {
    /// The gold entry in which it ran.
    pub entry: u64,
    pub definition: u64,
    /// The newest batch before it that asked for a rebuild.
    #[serde(default)]
    pub rebuilt: u64,
    /// The Delta version of each silver table, but for those that had not arrived.
    pub silver: BTreeMap<TableId, u64>,
    /// The gold tables, which were read as `entry` left them.
    pub gold: BTreeSet<TableId>,
}

/// `reads`, and those of the gold tables that they read, as those were then: their SQL may have changed.
pub(crate) async fn with_indirect(cx: &Context, mut reads: Vec<Read>) -> Result<Vec<Read>> {
    let mut all = Vec::new();
    let mut seen = BTreeSet::new();
    while let Some(read) = reads.pop() {
        for input in read.gold.iter().filter(|input| seen.insert((read.entry, (*input).clone()))) {
            let then = journal::read::<GoldBody>(cx, read.entry).await?.body;
            reads.extend(
                then.tables.get(&input.name).into_iter().flat_map(GoldState::reads).cloned(),
            );
        }
        all.push(read);
    }
    Ok(all)
}

/// The values that a mapping has no row for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unmatched {
    pub mapping: String,
    pub columns: Vec<String>,
    pub rows: u64,
    pub distinct: u64,
    /// The most frequent, each with its number of rows.
    pub values: Vec<(Vec<Option<String>>, u64)>,
}

impl Body for GoldBody {
    const STAGE: Stage = Stage::Gold;

    async fn announce(entry: &Entry<Self>, _: &Done, cx: &Context) -> Result<()> {
        journal::clear_batches(cx, Stage::Gold, entry.progress.through).await
    }
}

pub(crate) async fn run(cx: &Context) -> Result<Report> {
    loop {
        // Gold first, so that silver is never older than what gold has already read.
        let position = Position::<GoldBody>::settle(cx).await?;
        let silver = Position::<SilverBody>::newest(cx).await?;
        let before = &position.done.progress;
        let moved = position.body().partial || position.body().silver_entry != silver.done.number;
        if moved || !before.failures.is_empty() {
            let mut step = Step::new(
                cx,
                &position,
                &silver,
                before.definition.max(silver.done.progress.definition),
            )
            .await?;
            let refreshed = step.refresh_all().await;
            step.or_discard(refreshed).await?;
            if moved || step.progress.failures.keys().ne(before.failures.keys()) {
                let report =
                    Report { failed: step.progress.failures.len() as u64, ..Report::default() };
                if step.claim().await? { return Ok(report) } else { continue }
            }
        }
        journal::clear_batches(cx, Stage::Gold, before.through).await?;
        return Ok(Report::default());
    }
}

impl Engine {
    /// Runs the requested steps under the current definition, whether or not their inputs changed.
    /// If one fails, no table changes.
    pub async fn gold_steps(&self, scope: &Scope, request: &GoldRequest) -> Result<GoldResult> {
        self.unless_offboarded(scope, Box::pin(run_steps(&self.context(scope), request))).await
    }
}

async fn run_steps(cx: &Context, request: &GoldRequest) -> Result<GoldResult> {
    loop {
        let position = Position::<GoldBody>::settle(cx).await?;
        let silver = Position::<SilverBody>::newest(cx).await?;
        let mut step = Step::new(cx, &position, &silver, cx.current_definition().await?).await?;
        let ran = Box::pin(step.run_requested(request)).await;
        let result = step.or_discard(ran).await?;
        if matches!(result, GoldResult::Error { .. }) {
            step.staging.discard().await;
            return Ok(result);
        }
        if step.claim().await? {
            crate::registration::follow(cx, Stage::Gold).await;
            return Ok(result);
        }
    }
}
