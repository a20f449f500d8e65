//! A finished journal entry as a run: what it wrote, from what, and at which versions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use ticklake_core::journal::{Done, Failure, newest_done};
use ticklake_core::layout::{self, Layer, TableId};
use ticklake_core::{Scope, Stage, TableName, TickId};
use ticklake_lineage::{Edge, TableLineage};
use ticklake_tables::DataFile;

use super::{Ledger, Library, Operation};
use crate::bronze::BronzeBody;
use crate::engine::Context;
use crate::gold::{GoldBody, Read};
use crate::journal::{self, Body, Entry, together};
use crate::silver::{SilverBody, quarantine_schema};
use crate::{Engine, Result};

#[derive(Clone, Debug)]
pub struct Run {
    pub stage: Stage,
    /// Its number in the stage's journal.
    pub entry: u64,
    pub claimed_at: DateTime<Utc>,
    pub definition: u64,
    /// Empty where it only merged small files, or every tick was rejected.
    pub writes: Vec<Write>,
    /// The tables that it could not bring up to date.
    pub failures: BTreeMap<TableName, Failure>,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub table: TableId,
    /// The Delta version that it left.
    pub version: Option<u64>,
    pub operation: Operation,
    /// The ticks that it took in, in order, else the newest that the table reflects.
    pub ticks: Vec<TickId>,
    pub inputs: Vec<Input>,
    pub schema: SchemaRef,
    /// The table's rows afterwards.
    pub rows: u64,
    /// Of the files that it added, which may hold rows that were there before.
    pub rows_written: u64,
    pub bytes_written: u64,
    /// Equal for two writes with the same edges.
    pub lineage_id: String,
    pub lineage: Arc<TableLineage>,
}

/// A table as one step read it. A gold source that did not run again keeps its older versions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Input {
    /// Such as `silver.reservas` or `source.neon.public.reservas`.
    pub table: String,
    pub step: Option<String>,
    /// `None` for a source, a mapping, a table that had not arrived, and a step that has not run.
    pub version: Option<u64>,
    pub definition: u64,
}

impl Write {
    /// `None` for an edge inside the table.
    pub fn input_of(&self, edge: &Edge) -> Option<&Input> {
        self.inputs.iter().find(|input| input.table == edge.from.table && input.step == edge.step)
    }
}

/// What lineage needs of a stage's entries.
pub(crate) trait Traced: Body {
    fn ledger(&self) -> &Ledger;

    /// A table's schema and number of rows.
    fn state(&self, table: &TableId) -> Option<(SchemaRef, u64)>;

    /// What a step of a gold table read.
    fn read(&self, _table: &TableId, _step: Option<&String>) -> Option<&Read> {
        None
    }
}

impl Traced for BronzeBody {
    fn ledger(&self) -> &Ledger {
        &self.lineage
    }

    fn state(&self, table: &TableId) -> Option<(SchemaRef, u64)> {
        self.tables.get(&table.name).map(|state| (state.schema.0.clone(), state.rows))
    }
}

impl Traced for SilverBody {
    fn ledger(&self) -> &Ledger {
        &self.lineage
    }

    fn state(&self, table: &TableId) -> Option<(SchemaRef, u64)> {
        self.tables.get(&table.name).map(|state| match table.layer {
            Layer::Quarantine => (quarantine_schema(&state.schema.0), state.quarantined),
            _ => (state.schema.0.clone(), state.rows),
        })
    }
}

impl Traced for GoldBody {
    fn ledger(&self) -> &Ledger {
        &self.lineage
    }

    fn state(&self, table: &TableId) -> Option<(SchemaRef, u64)> {
        self.tables.get(&table.name).map(|state| (state.schema.0.clone(), state.rows()))
    }

    fn read(&self, table: &TableId, step: Option<&String>) -> Option<&Read> {
        let state = self.tables.get(&table.name)?;
        Some(step.and_then(|step| state.parts.get(step)).map_or(&state.read, |part| &part.read))
    }
}

impl Engine {
    /// The finished entries of a stage's journal among `entries`, in order. They count from 1.
    pub async fn runs(
        &self,
        scope: &Scope,
        stage: Stage,
        entries: RangeInclusive<u64>,
    ) -> Result<Vec<Run>> {
        runs(&self.context(scope), stage, entries).await
    }
}

/// How many entries are held at once, since each describes all of its stage's tables.
const PAGE: usize = 256;

pub(crate) async fn runs(
    cx: &Context,
    stage: Stage,
    entries: RangeInclusive<u64>,
) -> Result<Vec<Run>> {
    let newest = newest_done(cx.lake(), &cx.scope, stage).await?.number;
    let numbers: Vec<_> = (*entries.start().max(&1)..=newest.min(*entries.end())).collect();
    match stage {
        Stage::Bronze => read::<BronzeBody>(cx, &numbers).await,
        Stage::Silver => read::<SilverBody>(cx, &numbers).await,
        Stage::Gold => read::<GoldBody>(cx, &numbers).await,
    }
}

async fn read<B: Traced>(cx: &Context, numbers: &[u64]) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    let mut library = Library::default();
    for page in numbers.chunks(PAGE) {
        let mut fetches = Vec::new();
        for number in page.iter().copied() {
            fetches.push(async move {
                tokio::try_join!(journal::read::<B>(cx, number), done(cx, B::STAGE, number))
            });
        }
        for (entry, done) in together(fetches.into_iter()).await? {
            runs.push(run(cx, &entry, &done, &mut library).await?);
        }
    }
    Ok(runs)
}

pub(crate) async fn done(cx: &Context, stage: Stage, number: u64) -> Result<Done> {
    Ok(cx.lake().require(&layout::journal_done(&cx.scope, stage, number)).await?)
}

pub(crate) async fn run<B: Traced>(
    cx: &Context,
    entry: &Entry<B>,
    finished: &Done,
    library: &mut Library,
) -> Result<Run> {
    let mut own = Vec::from_iter(entry.body.ledger());
    own.retain(|(_, written)| written.entry == entry.number);
    library.fetch(cx, own.clone()).await?;
    let mut writes = Vec::new();
    for (table, written) in own {
        let Some((schema, rows)) = entry.body.state(table) else { continue };
        let lineage = library.get(written);
        let mut steps: BTreeSet<_> =
            lineage.edges.iter().map(|edge| (&edge.from.table, &edge.step)).collect();
        steps.retain(|(input, _)| **input != lineage.table);
        let mut inputs = Vec::new();
        for (input, step) in steps {
            let read = entry.body.read(table, step.as_ref()).filter(|read| read.entry > 0);
            let version = match (TableId::parse(input), read) {
                (None, _) => None,
                (Some(_), None) => written.bronze_version,
                (Some(id), Some(read)) if id.layer != Layer::Gold => read.silver.get(&id).copied(),
                (Some(id), Some(read)) if read.entry == entry.number => {
                    finished.versions.get(&id).copied()
                }
                (Some(id), Some(read)) => {
                    done(cx, Stage::Gold, read.entry).await?.versions.get(&id).copied()
                }
            };
            let definition = read.map_or(entry.progress.definition, |read| read.definition);
            inputs.push(Input { table: input.clone(), step: step.clone(), version, definition });
        }
        let added: &[DataFile] = entry.commits.get(table).map_or(&[], |commit| &commit.add);
        writes.push(Write {
            table: table.clone(),
            version: finished.versions.get(table).copied(),
            operation: written.operation,
            ticks: written.ticks.clone(),
            rows_written: added.iter().map(|file| file.rows).sum(),
            bytes_written: added.iter().map(|file| file.bytes).sum(),
            lineage_id: written.lineage_id(),
            inputs,
            schema,
            rows,
            lineage,
        });
    }
    Ok(Run {
        stage: B::STAGE,
        entry: entry.number,
        claimed_at: entry.claimed_at,
        definition: entry.progress.definition,
        failures: entry.progress.failures.clone(),
        writes,
    })
}
