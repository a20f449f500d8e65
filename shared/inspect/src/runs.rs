//! A finished journal entry as a run: what it wrote, from what, and at which versions.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use ticklake_context::{Context, Result, concurrently};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::store::journal::{Done, Failure, newest_done};
use ticklake_core::{Stage, TableName, TickId};
use ticklake_journal::{Entry, read_done, read_entry};
use ticklake_lineage::{Edge, TableLineage};
use ticklake_state::lineage::{HasLineage, LastWrite, LineageCache, Operation};
use ticklake_state::{BronzeState, GoldState, InputVersions, SilverState};
use ticklake_tables::DataFile;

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

/// How many entries are held at once, since each describes all of its stage's tables.
const PAGE: usize = 256;

/// The finished entries of a stage's journal among `entries`, in order. They count from 1.
pub async fn runs(cx: &Context, stage: Stage, entries: RangeInclusive<u64>) -> Result<Vec<Run>> {
    let newest = newest_done(cx.lake(), &cx.scope, stage).await?.number;
    let first = 1.max(*entries.start());
    let last = newest.min(*entries.end());
    let numbers: Vec<_> = (first..=last).collect();
    match stage {
        Stage::Bronze => read_runs::<BronzeState>(cx, &numbers, |_, _, _| None).await,
        Stage::Silver => read_runs::<SilverState>(cx, &numbers, |_, _, _| None).await,
        Stage::Gold => read_runs::<GoldState>(cx, &numbers, gold_step_inputs).await,
    }
}

/// Gives what one step of a table read, in a stage whose steps run at different times.
type StepInputs<S> = for<'a> fn(&'a S, &TableId, Option<&String>) -> Option<&'a InputVersions>;

fn gold_step_inputs<'a>(
    gold: &'a GoldState,
    table: &TableId,
    step: Option<&String>,
) -> Option<&'a InputVersions> {
    let table = gold.tables.get(&table.name)?;
    let source = step.and_then(|step| table.sources.get(step));
    let inputs = source.map_or(&table.inputs, |source| &source.inputs);
    let has_run = inputs.entry > 0;
    has_run.then_some(inputs)
}

async fn read_runs<S: HasLineage>(
    cx: &Context,
    numbers: &[u64],
    step_inputs: StepInputs<S>,
) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    let mut cache = LineageCache::default();
    for page in numbers.chunks(PAGE) {
        let mut fetches = Vec::new();
        for number in page.iter().copied() {
            fetches.push(async move {
                tokio::try_join!(read_entry::<S>(cx, number), read_done(cx, S::STAGE, number))
            });
        }
        for (entry, done) in concurrently(fetches.into_iter()).await? {
            let reader = RunReader { cx, entry: &entry, done: &done, step_inputs };
            runs.push(reader.run(&mut cache).await?);
        }
    }
    Ok(runs)
}

struct RunReader<'a, S> {
    cx: &'a Context,
    entry: &'a Entry<S>,
    done: &'a Done,
    step_inputs: StepInputs<S>,
}

impl<S: HasLineage> RunReader<'_, S> {
    async fn run(&self, cache: &mut LineageCache) -> Result<Run> {
        let entry = self.entry;
        let mut own_writes = Vec::from_iter(entry.state.last_writes());
        own_writes.retain(|(_, write)| write.entry == entry.number);
        cache.fetch(self.cx, own_writes.clone()).await?;
        let mut writes = Vec::new();
        for (table, write) in own_writes {
            let Some((schema, rows)) = entry.state.schema_and_rows(table) else { continue };
            let lineage = cache.get(write);
            let added: &[DataFile] = entry.commits.get(table).map_or(&[], |commit| &commit.add);
            writes.push(Write {
                table: table.clone(),
                version: self.done.versions.get(table).copied(),
                operation: write.operation,
                ticks: write.ticks.clone(),
                rows_written: added.iter().map(|file| file.rows).sum(),
                bytes_written: added.iter().map(|file| file.bytes).sum(),
                lineage_id: write.lineage_id(),
                inputs: self.inputs(table, write, &lineage).await?,
                schema,
                rows,
                lineage,
            });
        }
        Ok(Run {
            stage: S::STAGE,
            entry: entry.number,
            claimed_at: entry.claimed_at,
            definition: entry.progress.definition,
            failures: entry.progress.failures.clone(),
            writes,
        })
    }

    /// One for each table that each step reads.
    async fn inputs(
        &self,
        table: &TableId,
        write: &LastWrite,
        lineage: &TableLineage,
    ) -> Result<Vec<Input>> {
        let from_outside = lineage.edges.iter().filter(|edge| edge.from.table != lineage.table);
        let reads: BTreeSet<_> = from_outside.map(|edge| (&edge.from.table, &edge.step)).collect();
        let mut inputs = Vec::new();
        for (input, step) in reads {
            let versions = (self.step_inputs)(&self.entry.state, table, step.as_ref());
            let version = match (TableId::parse(input), versions) {
                (None, _) => None,
                (Some(_), None) => write.bronze_version,
                (Some(id), Some(versions)) => self.version_read(&id, versions).await?,
            };
            let definition =
                versions.map_or(self.entry.progress.definition, |versions| versions.definition);
            inputs.push(Input { table: input.clone(), step: step.clone(), version, definition });
        }
        Ok(inputs)
    }

    /// A gold table was read as the entry in which the step ran left it.
    async fn version_read(&self, input: &TableId, versions: &InputVersions) -> Result<Option<u64>> {
        if input.layer != Layer::Gold {
            return Ok(versions.silver.get(input).copied());
        }
        if versions.entry == self.entry.number {
            return Ok(self.done.versions.get(input).copied());
        }
        Ok(read_done(self.cx, Stage::Gold, versions.entry).await?.versions.get(input).copied())
    }
}
