//! What a cluster's machines do for a silver table that is made again.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, new_null_array};
use arrow::compute::{filter_record_batch, is_null};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use ticklake_context::{Context, Error, Result};
use ticklake_core::TableName;
use ticklake_core::ports::Mailbox;
use ticklake_jobs::{Job, Reader, Rows, Shuffle, Sink, Source, Work, files_in, result};
use ticklake_journal::Staging;
use ticklake_rules::CompiledContract;
use ticklake_state::{BronzeState, columns};
use ticklake_tables::DataFile;

use super::{Order, Task};
use crate::inputs::{BronzeReader, Findings, Quarantining};
use crate::segments::by_range::{self, Key};
use crate::segments::{Holds, MergeRules, SegmentedTable, Winners};

/// The last column of the shuffled rows. A task that reads files ends with a row that has only this,
/// its [`Findings`]. Like any other row, that arrives once however often the task runs.
const FINDINGS: &str = "_metadata_findings";
/// Ranges go to sinks by a hash, so with more sinks fewer ranges have to share one.
const SINKS_PER_RANGE: usize = 2;

#[derive(Clone)]
struct Rebuild {
    order: Arc<Order>,
    compiled: Arc<CompiledContract>,
    /// Of the silver table, or of its history.
    name: TableName,
}

/// What a machine of the cluster is to do for a job of silver's. `cx` is of the job's scope.
pub async fn work_of(cx: &Context, job: &Job) -> Result<Work> {
    let differs = || {
        Error::of_cluster(
            "it reads this contract otherwise than its coordinator; run one build of ticklake on both",
        )
    };
    let order = Order::deserialize(&job.order).map_err(Error::of_cluster)?;
    let tables = [(order.table.clone(), order.bronze.clone())].into();
    let bronze = BronzeState { tables, ..BronzeState::default() };
    let definition = bronze.with_remembered_names(cx.definition(order.definition).await?);
    let contract = definition.contracts.get(&order.table).ok_or_else(differs)?;
    let compiled = Arc::new(CompiledContract::for_table(cx, contract, &order.bronze)?);
    if compiled.fingerprint != order.fingerprint {
        return Err(differs());
    }
    let name = match order.history {
        Some(_) => contract.history_table().ok_or_else(differs)?,
        None => order.table.clone(),
    };
    let rebuild = Arc::new(Rebuild { order: Arc::new(order), compiled, name });
    let mut source = Source::Files;
    if let Task::Merge { bounds, .. } = &rebuild.order.task {
        let table = rebuild.table(&Staging::new(cx, job.entry))?;
        source = Source::Shuffle(Shuffle {
            reader: rebuild.clone(),
            schema: shuffled_schema(&table),
            column: table.group_column(),
            sinks: SINKS_PER_RANGE * (bounds.len() + 1),
        });
    }
    Ok(Work { source, sink: rebuild })
}

impl Rebuild {
    fn table(&self, staging: &Staging) -> Result<Arc<SegmentedTable>> {
        let holds = if self.order.history.is_some() { Holds::Versions } else { Holds::Winners };
        SegmentedTable::new(staging, &self.compiled, &self.name, holds).map(Arc::new)
    }

    fn reader(&self, staging: &Staging) -> Arc<BronzeReader> {
        let Order { table, from, history, task, .. } = self.order.as_ref();
        let quarantines = history.is_none() && !matches!(task, Task::Sample { .. });
        let quarantining = if quarantines { Quarantining::All } else { Quarantining::Nothing };
        BronzeReader::new(staging, &self.compiled, table, from.as_ref(), quarantining)
    }

    fn bounds(&self) -> &[Key] {
        match &self.order.task {
            Task::Merge { bounds, .. } => bounds,
            Task::Append | Task::Sample { .. } => &[],
        }
    }

    async fn merge(&self, staging: &Staging, rows: Rows, expected_rows: usize) -> Result<Value> {
        let rules: Arc<dyn MergeRules> = match &self.order.history {
            Some(replay) => Arc::new(replay.clone()),
            None => Arc::new(Winners(self.order.bronze.clone())),
        };
        let table = self.table(staging)?;
        let schema = table.incoming_schema.clone();
        let findings = Arc::new(Mailbox::<Findings>::default());
        let found = findings.clone();
        let rows = rows.map(move |batch| without_findings(&batch?, &schema, &found));
        let merged = by_range::merge(table, rules, rows.boxed(), expected_rows).await?;
        result((merged, findings.take()))
    }
}

#[async_trait]
impl Sink for Rebuild {
    async fn take(&self, staging: &Staging, rows: Rows) -> Result<Value> {
        let reader = self.reader(staging);
        match self.order.task {
            Task::Append => {
                let written = crate::table::append(&reader, files_in(rows).await?).await?;
                result((written, reader.take_findings()))
            }
            Task::Sample { every } => {
                let table = self.table(staging)?;
                let sample = move |file| by_range::sample(&table, &reader, &file, every);
                result(staging.cx.pool.map(files_in(rows).await?, sample).await?.concat())
            }
            Task::Merge { rows_per_range, .. } => self.merge(staging, rows, rows_per_range).await,
        }
    }
}

impl Reader for Rebuild {
    fn read(&self, staging: &Staging, files: Vec<DataFile>) -> Result<Rows> {
        let (table, reader) = (self.table(staging)?, self.reader(staging));
        let schema = shuffled_schema(&table);
        let last_row = {
            let (reader, schema) = (reader.clone(), schema.clone());
            stream::once(async move { findings_row(&reader.take_findings(), schema) })
        };
        let rebuild = self.clone();
        let read = move |file| by_range::in_ranges(&table, &reader, &file, rebuild.bounds());
        let batches = staging.cx.pool.stream(stream::iter(files).map(Ok), read);
        let batches = batches.map_ok(|batches| stream::iter(batches).map(Result::Ok)).try_flatten();
        let widened = batches.map(move |batch: Result<RecordBatch>| {
            let (_, mut columns, rows) = batch?.into_parts();
            columns.push(new_null_array(&DataType::Utf8, rows));
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        });
        Ok(widened.chain(last_row).boxed())
    }
}

fn shuffled_schema(table: &SegmentedTable) -> SchemaRef {
    let mut fields = table.incoming_schema.fields().to_vec();
    fields.push(columns::field(FINDINGS, DataType::Utf8));
    Arc::new(Schema::new(fields))
}

fn findings_row(findings: &Findings, schema: SchemaRef) -> Result<RecordBatch> {
    let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1));
    let mut columns: Vec<ArrayRef> = nulls.take(schema.fields().len() - 1).collect();
    columns.push(Arc::new(StringArray::from(vec![result(findings)?.to_string()])));
    Ok(RecordBatch::try_new(schema, columns)?)
}

/// The table's own rows among the shuffled ones. The others are added to `findings`.
fn without_findings(
    shuffled: &RecordBatch,
    schema: &SchemaRef,
    findings: &Mailbox<Findings>,
) -> Result<RecordBatch> {
    let (own, last) = shuffled.columns().split_at(schema.fields().len());
    for text in last[0].as_string::<i32>().iter().flatten() {
        findings.add([serde_json::from_str(text).map_err(Error::of_cluster)?]);
    }
    let rows = RecordBatch::try_new(schema.clone(), own.to_vec())?;
    Ok(filter_record_batch(&rows, &is_null(&last[0])?)?)
}
