//! The operator in which a stage's own code runs: its reader, or its sink.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use ticklake_context::{Error, Result};
use ticklake_core::ports::Mailbox;
use ticklake_jobs::{Rows, Shuffle, Source, files_in};

use super::Operator;
use crate::failures;
use crate::jobs::OpenJob;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Phase {
    /// From a list of files to the rows that are shuffled.
    Read,
    /// From rows to the sink's result, as JSON.
    Finish,
}

#[derive(Clone)]
pub struct Task {
    pub job: Arc<OpenJob>,
    pub phase: Phase,
}

impl Task {
    fn shuffle(&self) -> Option<&Shuffle> {
        match (self.phase, &self.job.work.source) {
            (Phase::Read, Source::Shuffle(shuffle)) => Some(shuffle),
            _ => None,
        }
    }

    fn output_schema(&self) -> SchemaRef {
        let result = || Arc::new(Schema::new(vec![Field::new("result", DataType::Utf8, false)]));
        self.shuffle().map_or_else(result, |shuffle| shuffle.schema.clone())
    }

    async fn output(self, input: Rows) -> Result<Rows> {
        let staging = self.job.staging();
        if let Some(shuffle) = self.shuffle() {
            return shuffle.reader.read(&staging, files_in(input).await?);
        }
        let result = self.job.work.sink.take(&staging, input).await;
        let result = StringArray::from(vec![staging.discard_on_error(result).await?.to_string()]);
        let row = RecordBatch::try_new(self.output_schema(), vec![Arc::new(result)])?;
        Ok(stream::iter([Ok(row)]).boxed())
    }
}

impl Operator for Task {
    const NAME: &'static str = "TaskExec";

    fn schema(&self, _input: SchemaRef) -> Option<SchemaRef> {
        Some(self.output_schema())
    }

    fn run(&self, input: SendableRecordBatchStream) -> SendableRecordBatchStream {
        // An error of the input goes round the stage's code, since Ballista acts on its type.
        let of_input = Arc::new(Mailbox::<DataFusionError>::default());
        let set_aside = of_input.clone();
        let input = input.map_err(move |error| {
            set_aside.add([error]);
            Error::of_cluster("a task's input failed")
        });
        let output = stream::once(self.clone().output(input.boxed())).try_flatten();
        let output = output.map_err(move |error| {
            of_input.take().into_iter().next().unwrap_or_else(|| failures::wrapped(error))
        });
        Box::pin(RecordBatchStreamAdapter::new(self.output_schema(), output))
    }
}
